"""Resolve the variables that options such as `--covariates` and `--where` name."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

import pandas as pd

from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.study.cohort import QUALITY_COLUMNS
from asd_bidsapp.study.columns import format_list, normalise_categories
from asd_bidsapp.study.phenotypes import Phenotypes
from asd_bidsapp.utils.numbers import (
    is_number,
    require_numbers,
)
from asd_bidsapp.utils.text import normalise_name

BUILTIN_VARIABLES = ["age", "sex", "site", *QUALITY_COLUMNS]
PHENOTYPE_COLUMN_PREFIX = "phenotype:"
"""Distinguishes a phenotype column from the built-in columns of the cohort table."""
MAX_CATEGORIES = 50
NUMBER_WITH_UNIT_PATTERN = re.compile(r"-?\d+[.,]\d+ ?[^\W\d]{1,6}")


@dataclass(frozen=True)
class VariableResolver:
    """Looks up a variable by name, in the built-in columns of `cohort` and in `phenotypes`."""

    cohort: pd.DataFrame
    phenotypes: Phenotypes

    def find_matching_columns(self, name: str) -> list[pd.Series]:
        """Return the built-in and the raw phenotype columns whose normalised name matches `name`.

        Exact matches come first. Each column has the index of `cohort`.

        Raises
        ------
        UsageError
            If no column matches.
        """
        columns = self._list_columns()
        matches = [column for column in columns if _has_name(column, name)]
        if not matches:
            names = list(dict.fromkeys(str(column.name) for column in columns))
            close_matches = get_close_matches(name.upper(), [other.upper() for other in names], 5)
            similar = [other for other in names if other.upper() in close_matches]
            hint = (
                f"Do you mean {format_list(similar)}?"
                if similar
                else f"There are: {format_list(names)}."
            )
            raise UsageError(f"The phenotypes have no column '{name}'. {hint}")
        matches.sort(key=lambda column: column.name != name)
        return [column.reindex(self.cohort.index) for column in matches]

    def has_variable(self, name: str) -> bool:
        """Return whether `find_matching_columns` finds a column for `name`."""
        return any(_has_name(column, name) for column in self._list_columns())

    def _list_columns(self) -> list[pd.Series]:
        builtin_columns = [self.cohort[key] for key in (*BUILTIN_VARIABLES, "diagnosis")]
        columns = [column for column in builtin_columns if column.count()]
        return columns + [column for _, column in self.phenotypes.table.items()]

    def read_values(self, name: str, subjects: pd.Index, is_categorical: bool = False) -> pd.Series:
        """Return the variable `name` for `subjects`, as numbers or as categories.

        Raises
        ------
        DataError
            If a column that is not categorical mixes numbers and text.
        """
        column = self.find_matching_columns(name)[0][subjects]
        if pd.api.types.is_numeric_dtype(column) or name in BUILTIN_VARIABLES:
            return column
        is_coded = column.name in {*self.phenotypes.categorical_columns, "site", "sex", "diagnosis"}
        if is_categorical or is_coded or not _has_numbers(column):
            return normalise_categories(column).reindex(subjects)
        return self.read_numbers(column)

    def read_numbers(self, column: pd.Series) -> pd.Series:
        """Parse a text column as numbers, or raise a `DataError` that names the subject."""
        return require_numbers(column, "The phenotypes of sub-{}".format, self.phenotypes.table)


def _has_name(column: pd.Series, name: str) -> bool:
    return normalise_name(str(column.name)) == normalise_name(name)


def _has_numbers(column: pd.Series) -> bool:
    """Return whether `column` is empty or has a number, with or without a unit, as in `0.9 mm`."""
    texts = column.dropna().unique()
    return not len(texts) or any(
        is_number(text) or NUMBER_WITH_UNIT_PATTERN.fullmatch(text) for text in texts
    )


def to_cohort_column(variable_name: str) -> str:
    """Return the name of the cohort column that stores the variable `variable_name`."""
    return (
        variable_name
        if variable_name in BUILTIN_VARIABLES
        else PHENOTYPE_COLUMN_PREFIX + variable_name
    )


def to_variable_name(column_name: str) -> str:
    """Return the variable name, as the user wrote it, of the cohort column `column_name`."""
    return column_name.removeprefix(PHENOTYPE_COLUMN_PREFIX)


def read_requested_variables(
    variables: VariableResolver, options: StudyOptions, subjects: pd.Index
) -> pd.DataFrame:
    """Validate the variables that `options` names, and return them as cohort columns.

    The result has a row for each of `subjects`, and omits `BUILTIN_VARIABLES`.
    """
    columns = {}
    for option, names in options.variables_by_option.items():
        for name in names:
            values = variables.read_values(name, subjects, is_categorical=option == "--fold-column")
            _check_variable(values, option, name, variables)
            columns[to_cohort_column(name)] = values
    return pd.DataFrame(columns, subjects).drop(columns=BUILTIN_VARIABLES, errors="ignore")


def _check_variable(values: pd.Series, option: str, name: str, variables: VariableResolver) -> None:
    if len(values) and not values.count():
        raise DataError(
            f"{option} {name}: the column is empty for every analysed subject. "
            "Choose another column."
        )
    is_numeric = pd.api.types.is_numeric_dtype(values)
    if option == "--correlate" and not is_numeric:
        raise UsageError(f"--correlate {name}: the column contains text. Choose a numeric column.")
    if option in ("--covariates", "--regress-out"):
        if is_diagnosis_proxy(values, variables.cohort["label"]):
            raise UsageError(
                f"{option} {name}: the column fully determines the diagnosis. Remove it from "
                "the option."
            )
        if not is_numeric and name not in BUILTIN_VARIABLES and values.nunique() > MAX_CATEGORIES:
            raise UsageError(
                f"{option} {name}: the column has {values.nunique()} categories, and the limit is "
                f"{MAX_CATEGORIES}. Merge categories, or choose another column."
            )


def is_diagnosis_proxy(values: pd.Series, labels: pd.Series) -> bool:
    """Return whether a few distinct `values` separate the classes perfectly, as subtypes do."""
    pairs = pd.DataFrame({"value": values, "label": labels}).dropna()
    is_pure = (pairs.groupby("value")["label"].nunique() == 1).all()
    return is_pure and pairs["label"].nunique() == 2 and 4 * pairs["value"].nunique() <= len(pairs)
