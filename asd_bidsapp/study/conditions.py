"""The `--where` conditions on the phenotypes, which are parsed and never evaluated as code."""

import operator
import re
from dataclasses import dataclass
from typing import Self

import pandas as pd

from asd_bidsapp.errors import UsageError
from asd_bidsapp.study.cohort import exclude_subjects
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.exclusions import ExclusionKind
from asd_bidsapp.study.variables import VariableResolver
from asd_bidsapp.utils.numbers import (
    describe_invalid_number,
    is_number,
    parse_numbers,
)
from asd_bidsapp.utils.tables import is_missing
from asd_bidsapp.utils.text import normalise_category

ORDERING_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
CONDITION_PATTERN = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)([^<>=]+)")


@dataclass(frozen=True)
class Condition:
    """A comparison of a column with a value, such as `age<18` or `site=NYU,UM`."""

    column: str
    operator_symbol: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse one argument of `--where`, or raise `UsageError`."""
        match = CONDITION_PATTERN.fullmatch(text)
        if not match or not all(map(str.strip, match.groups())):
            raise UsageError(
                f"--where cannot parse '{text}'. Write a column, one of = != < <= > >=, and a "
                "value, in quotes: --where 'age<18' 'site=NYU,UM'."
            )
        column, symbol, value = (part.strip().strip("'\"") for part in match.groups())
        return cls(column, "=" if symbol == "==" else symbol, value)

    def __str__(self) -> str:
        return f"{self.column}{self.operator_symbol}{self.value}"

    @property
    def reason_kind(self) -> str:
        """The text before the colon in the exclusion reason of a subject that fails this."""
        return f"{ExclusionKind.UNMET_CONDITION} {self}".replace(":", " ")

    def evaluate(self, variables: VariableResolver) -> pd.Series:
        """Return a mask of the subjects that meet this condition.

        A missing value meets no condition except `=n/a`.
        """
        if self.operator_symbol in ORDERING_OPERATORS:
            return self._evaluate_ordering(variables)
        columns = variables.find_matching_columns(self.column)
        has_value = columns[0].notna()
        if is_missing(self.value):
            return has_value if self.operator_symbol == "!=" else ~has_value
        matches = []
        for value in self._split_values(columns):
            matches.append(~has_value if is_missing(value) else _match_value(columns, value))
            if not (matches[-1].any() or is_number(value) or is_missing(value)):
                raise UsageError(
                    f"--where {self}: no subject has the value '{value}'. The values are: "
                    f"{format_list(map(str, columns[0].dropna().unique()))}."
                )
        is_equal = pd.concat(matches, axis=1).any(axis=1)
        return is_equal if self.operator_symbol == "=" else has_value & ~is_equal

    def _split_values(self, columns: list[pd.Series]) -> list[str]:
        """Split `value` at commas, unless a cell equals all of it, as in `Leuven, BE`."""
        values = [value.strip() for value in self.value.split(",")]
        text = "".join(self.value.casefold().split())
        cells = pd.concat(columns).dropna().astype(str)
        if len(values) == 1 or not (cells.str.split().str.join("").str.casefold() == text).any():
            return values
        if any(_match_value(columns, value).any() for value in values):
            raise UsageError(
                f"--where {self} could mean the single value '{self.value}', or any of "
                f"{' and '.join(values)}. Write decimals with a point, or use != for each other "
                "value."
            )
        return [self.value]

    def _evaluate_ordering(self, variables: VariableResolver) -> pd.Series:
        column = variables.find_matching_columns(self.column)[0]
        if not (column.dropna().astype(str).map(is_number).any() and is_number(self.value)):
            raise UsageError(
                f"--where {self}: only numbers can be compared with {self.operator_symbol}."
            )
        if pd.isna(threshold := _parse_condition_number(self.value)):
            raise UsageError(f"--where {self}: {self.value} {describe_invalid_number(self.value)}")
        is_numeric = pd.api.types.is_numeric_dtype(column)
        values = column if is_numeric else variables.read_numbers(column)
        return ORDERING_OPERATORS[self.operator_symbol](values, threshold)


def apply_conditions(conditions: list[Condition], variables: VariableResolver) -> pd.DataFrame:
    """Return `variables.cohort`, with each subject's first failed condition as its `reason`."""
    cohort = variables.cohort
    for condition in conditions:
        column = variables.find_matching_columns(condition.column)[0]
        failing_values = column[~condition.evaluate(variables)]
        reasons = f"{condition.reason_kind}: it is " + failing_values.astype("str").fillna(
            "unknown"
        )
        cohort = exclude_subjects(cohort, reasons)
    return cohort


def _match_value(columns: list[pd.Series], value: str) -> pd.Series:
    """Return a mask of the rows where any of `columns` equals `value`, as text or as a number."""
    matches = []
    for column in columns:
        categories = column.astype("str").map(normalise_category, na_action="ignore")
        matches.append(categories == normalise_category(value))
        matches.append(parse_numbers(column.astype("str")) == _parse_condition_number(value))
    return pd.concat(matches, axis=1).any(axis=1)


def _parse_condition_number(text: str) -> float:
    return float(parse_numbers(pd.Series([text.strip()])).iloc[0])
