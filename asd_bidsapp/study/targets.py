"""The continuous variable of `--target-column`: its values, and the confounds that restate it."""

import re

import pandas as pd

from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.study.cohort import NO_TARGET_REASON, exclude_subjects
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.exclusions import ExclusionKind
from asd_bidsapp.study.variables import BUILTIN_VARIABLES, VariableResolver
from asd_bidsapp.utils.text import normalise_name

MIN_DISTINCT_VALUES = 3
MISSING_CODE_PATTERN = re.compile(r"-?(9{2,}|8{2,}|7{3,})")
"""Values that studies use for a missing answer. The table reader removes only -999 and -9999."""
CONFOUND_NAME_PATTERNS = {
    "age": "(?<![a-z])age",
    "mean_fd": "(?<![a-z])(fd|motion|displacement)",
}
"""Each keyword must start a word, unlike those in `language` and `emotion`."""
MIN_RESTATEMENT_CORRELATION = 0.95
"""Age in months and age in whole years have a rank correlation above this."""


def read_target_values(variables: VariableResolver, name: str, subjects: pd.Index) -> pd.Series:
    """Return the variable `name` for `subjects`, as floats.

    Raises
    ------
    AppError
        If the column has categories, or a value that may be a code for a missing one.
    """
    values = variables.read_values(name, subjects)
    if values.count() and not pd.api.types.is_numeric_dtype(values):
        raise UsageError(
            f"--target-column {name}: the column has categories "
            f"({format_list(values.dropna().unique(), 5)}), not measurements. To classify two of "
            "them, use --diagnosis-column, --case-label and --control-label."
        )
    values = values.astype(float)
    is_code = values.map(lambda value: bool(MISSING_CODE_PATTERN.fullmatch(f"{value:g}")))
    low, high = values[~is_code].min(), values[~is_code].max()
    is_distant = (values < low - (high - low) / 2) | (values > high + (high - low) / 2)
    for subject, value in values[is_distant].items():
        raise DataError(
            f"The phenotypes of sub-{subject}: {value:g} in the column {name} is far from the "
            f"other values ({low:g} to {high:g}), and could be a code for a missing value. Write "
            f"n/a for it, or exclude it with --where '{name}!={value:g}'."
        )
    return values


def exclude_missing_targets(
    variables: VariableResolver, values: pd.Series, name: str
) -> pd.DataFrame:
    """Return `variables.cohort`, with a reason for each subject whose target value is NaN.

    Raises
    ------
    DataError
        If `values` has too few distinct numbers for a regression.
    """
    if values.nunique() < MIN_DISTINCT_VALUES:
        found = format_list(f"{value:g}" for value in sorted(values.dropna().unique()))
        raise DataError(
            f"--target-column {name} needs at least {MIN_DISTINCT_VALUES} distinct values, and the "
            f"analysed subjects have {found or 'none'}. To classify two groups, use "
            "--diagnosis-column, --case-label and --control-label."
        )
    reasons = pd.Series(NO_TARGET_REASON, values.index[values.isna()]).where(
        lambda reasons: reasons.index.isin(variables.phenotypes.subject_table.index),
        ExclusionKind.NO_TARGET.format_reason("not in the phenotypes"),
    )
    return exclude_subjects(variables.cohort, reasons)


def find_restated_confounds(
    cohort: pd.DataFrame, values: pd.Series, name: str, options: StudyOptions
) -> tuple[str, ...]:
    """Return the built-in variables that are the target `name`, possibly in other units.

    The names must agree too: a symptom score that only correlates with motion is confounded by it.
    """
    role_columns = {"age": options.age_column, "mean_fd": options.motion_column}

    def is_named(variable: str) -> bool:
        aliases = map(normalise_name, filter(None, [variable, role_columns.get(variable)]))
        pattern = CONFOUND_NAME_PATTERNS.get(variable)
        return normalise_name(name) in aliases or bool(pattern and re.search(pattern, name.lower()))

    return tuple(
        variable
        for variable in BUILTIN_VARIABLES
        if is_named(variable)
        and _compute_rank_correlation(cohort[variable], values) > MIN_RESTATEMENT_CORRELATION
    )


def check_target_not_adjusted(
    variables: VariableResolver, values: pd.Series, target_name: str, options: StudyOptions
) -> None:
    """Raise `UsageError` if `--covariates` or `--regress-out` names the target, or a copy of it."""
    for option in ("--covariates", "--regress-out"):
        for name in options.variables_by_option[option]:
            covariate = variables.read_values(name, values.index)
            if _compute_rank_correlation(covariate, values) > 0.999:
                raise UsageError(
                    f"{option} {name}: the column restates --target-column "
                    f"{target_name}, which cannot be its own confound. Remove it from "
                    f"{option}."
                )


def _compute_rank_correlation(variable: pd.Series, values: pd.Series) -> float:
    """Return the absolute Spearman correlation, or NaN if `variable` is not numeric."""
    pairs = pd.concat([pd.to_numeric(variable, errors="coerce"), values], axis=1, ignore_index=True)
    return abs(pairs.corr("spearman", min_periods=10).iloc[0, 1])
