"""Phenotype columns that no option names, but that are associated with the target.

They are candidates for `--covariates`. No model receives them.
"""

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from asd_bidsapp.io.derivatives.summary import UnusedVariable
from asd_bidsapp.stats.confounds import run_stratified_trend_test
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from asd_bidsapp.study.motion import MOTION_COLUMN_ALIASES
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.variables import is_diagnosis_proxy, to_variable_name
from asd_bidsapp.utils.numbers import parse_numbers
from asd_bidsapp.utils.text import normalise_name

MAX_LEVELS = 10
"""A text column with more distinct values is taken to be free text."""
MIN_NUMERIC_FRACTION = 0.8
"""A column with this fraction of numbers is numeric, and its other cells count as missing."""
ALPHA = 0.05


def find_unused_variables(study: Study, rows: np.ndarray) -> list[UnusedVariable]:
    """Return the unused columns that are associated with the target within sites, among `rows`.

    Holm's correction is over the columns. The most completely measured column is first.
    """
    subjects, sample = study.people.iloc[rows], study.get_sample()[rows]
    classes = study.target.stratify_labels(sample.labels)
    strata = np.unique(sample.strata, return_inverse=True)[1]
    table = study.phenotypes.table[_list_unused_columns(study)].reindex(subjects.index)
    tests = {}
    for name, column in table.items():
        values = _parse_column(column.dropna())
        value_rows = subjects.index.get_indexer(values.index)
        if np.bincount(classes[value_rows], minlength=2).min() < MIN_GROUP_SIZE:
            continue
        labels, measures = sample.labels[value_rows], _list_measures(values)
        p_values = [
            run_stratified_trend_test(measure, labels, strata[value_rows]) for measure in measures
        ]
        if np.isfinite(p_values).any():
            strongest = np.nanargmin(p_values)
            effect = study.target.compute_statistic(measures[strongest], labels, strata[value_rows])
            tests[str(name)] = values, effect, min(p_values[strongest] * len(measures), 1)
    if not tests:
        return []

    corrected_p_values = multipletests([p for *_, p in tests.values()], method="holm")[1]
    variables = [
        UnusedVariable(column=name, n=len(values), effect=effect, p_holm=p_holm)
        for (name, (values, effect, _)), p_holm in zip(
            tests.items(), corrected_p_values, strict=True
        )
        if p_holm < ALPHA and not is_diagnosis_proxy(values, subjects["label"])
    ]
    return sorted(variables, key=lambda variable: (-variable.n, variable.p_holm))


def _list_unused_columns(study: Study) -> list[str]:
    """Return the phenotype columns that have no role, are in no option and are no row numbers."""
    options, table = study.options, study.phenotypes.table
    used_names = {
        *study.phenotypes.role_columns,
        *MOTION_COLUMN_ALIASES,
        *filter(None, [options.motion_column, to_variable_name(study.target.column)]),
        *(name for names in options.variables_by_option.values() for name in names),
    }
    used_keys = set(map(normalise_name, used_names))
    return [
        name
        for name in table
        if normalise_name(name) not in used_keys and not _is_identifier(table[name].dropna())
    ]


def _is_identifier(column: pd.Series) -> bool:
    """Return whether `column` has distinct integers, many of them consecutive."""
    if not (column.is_unique and column.str.isdecimal().all()):
        return False
    return (column.astype(float).sort_values().diff() == 1).mean() > 0.8


def _parse_column(texts: pd.Series) -> pd.Series:
    """Return the numbers or the categories of `texts`, or nothing if they are free text."""
    numbers = parse_numbers(texts).dropna()
    if len(numbers) >= MIN_NUMERIC_FRACTION * len(texts):
        return numbers
    categories = texts.str.strip().str.casefold()
    return categories if categories.nunique() <= MAX_LEVELS else categories[:0]


def _list_measures(values: pd.Series) -> list[np.ndarray]:
    """Return the ranks of numbers, or an indicator of each category that is not too rare."""
    counts = values.value_counts()
    if counts.iloc[1:].sum() < MIN_GROUP_SIZE:
        return []
    if pd.api.types.is_numeric_dtype(values):
        return [values.rank().to_numpy()]
    levels = counts.index[counts >= MIN_GROUP_SIZE][: 1 if len(counts) == 2 else None]
    return [(values == level).to_numpy(float) for level in levels]
