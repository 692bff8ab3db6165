"""Detection of distribution shift between new subjects and a model's training subjects.

The column names "likeness" (similarity to the mean connectome) and "spread" (standard deviation of
the edges) are stored in saved models and in outputs.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

RANGE_STANDARD_DEVIATIONS = 3.0
"""Half-width of a reference range, in standard deviations of the training subjects."""
MIN_RELATIVE_SIMILARITY = 0.3
"""Fraction of the mean similarity. Noise and misordered regions have a similarity of 0."""
OUT_OF_DISTRIBUTION = "out of distribution"

ConnectomeComparison = tuple[float, float]
"""The correlation of a subject's edges with a mean connectome, and their standard deviation."""


def compare_with_mean(edges: np.ndarray, mean_edges: np.ndarray) -> ConnectomeComparison:
    """Return the correlation of `edges` with `mean_edges`, and their standard deviation.

    Missing edges, which are 0 in either array, are ignored.
    """
    is_observed = (edges != 0) & (mean_edges != 0)
    if is_observed.sum() < 3:
        return np.nan, np.nan
    if not is_observed.all():
        edges, mean_edges = edges[is_observed], mean_edges[is_observed]
    edges, mean_edges = edges - edges.mean(), mean_edges - mean_edges.mean()
    norms = np.linalg.norm(edges), np.linalg.norm(mean_edges)
    similarity = edges @ mean_edges / (norms[0] * norms[1]) if all(norms) else np.nan
    return float(similarity), float(norms[0] / len(edges) ** 0.5)


def compare_with_leave_one_out_mean(
    edges: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, list[ConnectomeComparison]]:
    """Return the mean of `edges[rows]`, and each row's comparison with the mean of the rest."""
    edge_sums, observed_counts = np.zeros((2, edges.shape[1]), np.float32)
    for row in rows:
        edge_sums += edges[row]
        observed_counts += edges[row] != 0
    leave_one_out_counts = np.maximum(observed_counts - 1, 1)
    comparisons = [
        compare_with_mean(edges[i], (edge_sums - edges[i]) / leave_one_out_counts) for i in rows
    ]
    return edge_sums / np.maximum(observed_counts, 1), comparisons


def build_shift_measures(
    subject_table: pd.DataFrame, comparisons: Iterable[ConnectomeComparison] | None
) -> pd.DataFrame:
    """Return each subject's age, mean FD and repetition time, joined with any `comparisons`."""
    measures = subject_table[["age", "mean_fd", "repetition_time"]].astype(float)
    if comparisons is None:
        return measures
    return measures.join(pd.DataFrame(comparisons, subject_table.index, ["likeness", "spread"]))


def get_min_similarity(reference_ranges: dict[str, tuple[float, float]]) -> float:
    """Return the similarity below which a connectome is out of distribution.

    The result is `-inf` if the training subjects themselves barely correlate with their mean.
    """
    low, high = reference_ranges.get("likeness", (0, 0))
    return min(low, MIN_RELATIVE_SIMILARITY * (low + high) / 2) if low > 0 else -np.inf


def format_outlier_reason(similarity: float, min_similarity: float) -> str:
    """Return the exclusion reason for an out-of-distribution connectome."""
    return (
        f"{OUT_OF_DISTRIBUTION}: the connectome correlates {similarity:.2f} with the mean one, "
        f"under the limit of {min_similarity:.2f}; check the scan, the atlas and the order of its "
        "regions"
    )


def compute_reference_ranges(measures: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Return the lower and the upper limit of each column of `measures`."""
    # The margin is at least 10% of the mean, for a measure that is constant in training.
    margins = np.maximum(
        RANGE_STANDARD_DEVIATIONS * measures.std(), 0.1 * measures.mean().abs()
    ).dropna()
    return {
        str(name): (float(measures[name].mean() - margin), float(measures[name].mean() + margin))
        for name, margin in margins.items()
    }


def flag_out_of_range(
    measures: pd.DataFrame, reference_ranges: dict[str, tuple[float, float]]
) -> pd.DataFrame:
    """Return a mask of the values of `measures` that are outside their reference range."""
    limits = pd.DataFrame(reference_ranges, ["low", "high"]).reindex(columns=measures.columns)
    return (measures < limits.loc["low"]) | (measures > limits.loc["high"])
