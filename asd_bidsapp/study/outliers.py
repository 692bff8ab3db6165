"""Exclusion of the subjects whose time series are not brain signals in the study's atlas.

The test does not use diagnoses, and its threshold is far below the value of any real connectome.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from asd_bidsapp.stats.distribution_shift import (
    ConnectomeComparison,
    compare_with_leave_one_out_mean,
    compare_with_mean,
    compute_reference_ranges,
    format_outlier_reason,
    get_min_similarity,
)
from asd_bidsapp.study.study import ReferenceStudy, Study
from asd_bidsapp.study.views import View

TRIMMED_FRACTION = 0.15
"""The fraction of least similar subjects that the threshold ignores, to avoid outlier masking."""


def exclude_outliers(study: Study, reference: ReferenceStudy | None = None) -> Study:
    """Return `study` without the subjects whose connectomes are out of distribution.

    Each subject is compared with the mean of `reference` or, if that is None, with the mean of the
    other subjects.
    """
    reasons: dict[str, str] = {}
    for view in reference.views if reference else study.views:
        rows = np.flatnonzero(study.has_view(view))
        if reference:
            mean, comparisons = _compare_subjects(reference.study, reference.views[view])
            threshold = _compute_outlier_threshold(comparisons)
            edges = study.edges[view].values
            comparisons = [compare_with_mean(edges[row], mean) for row in rows]
        else:
            comparisons = _compare_subjects(study, view)[1]
            threshold = _compute_outlier_threshold(comparisons)
        for subject, (similarity, _) in zip(
            study.usable_subjects.index[rows], comparisons, strict=True
        ):
            if similarity < threshold:
                reasons.setdefault(subject, format_outlier_reason(similarity, threshold))
    return study.exclude_subjects(pd.Series(reasons, dtype="str")) if reasons else study


def _compare_subjects(study: Study, view: View) -> tuple[np.ndarray, list[ConnectomeComparison]]:
    rows = np.flatnonzero(study.has_view(view))
    return compare_with_leave_one_out_mean(study.edges[view].values, rows)


def _compute_outlier_threshold(comparisons: Sequence[ConnectomeComparison]) -> float:
    similarities = pd.Series([similarity for similarity, _ in comparisons], dtype=float)
    trimmed = similarities[similarities >= similarities.quantile(TRIMMED_FRACTION)]
    return get_min_similarity(compute_reference_ranges(trimmed.to_frame("likeness")))
