"""Permutation tests of a model and of network pairs, which respect strata, families and folds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from asd_bidsapp.stats.confounds import build_adjustment_basis
from asd_bidsapp.stats.splits import Sample, Split, get_group_indices
from asd_bidsapp.stats.target import Target


@dataclass(frozen=True)
class PermutationTest:
    """The observed primary metric, and its null distribution."""

    observed: float
    null: np.ndarray

    @property
    def p(self) -> float:
        """The one-sided p-value, counting the observed labels as one permutation."""
        return float((1 + (self.null >= self.observed - 1e-12).sum()) / (1 + len(self.null)))


def permute_labels(
    sample: Sample, splits: Sequence[Split], permutation_count: int, seed: int
) -> np.ndarray:
    """Return labels of shape (n_subjects, 1 + permutation_count), with the true labels first."""
    folds = np.zeros(len(sample), dtype=int)
    for split in splits:
        folds[split.test] = split.fold
    permutations = draw_permutations(sample, folds, permutation_count, np.random.default_rng(seed))
    return np.column_stack([sample.labels, sample.labels[permutations]])


def compute_permutation_test(
    scores: Iterable[np.ndarray],
    labels: np.ndarray,
    sample: Sample,
    splits: Sequence[Split],
    target: Target,
) -> PermutationTest:
    """Compute the primary metric of `target` for each column of `labels`, from `permute_labels`.

    `scores` has one array of shape (n_test_subjects, n_columns) for each of `splits`.
    """
    test_rows = np.concatenate([split.test for split in splits])
    strata = np.unique(sample.strata[test_rows], return_inverse=True)[1]
    columns = zip(np.concatenate(list(scores)).T, labels[test_rows].T, strict=True)
    observed, *null = (target.compute_statistic(*column, strata) for column in columns)
    return PermutationTest(observed, np.array(null))


def draw_permutations(
    sample: Sample, folds: np.ndarray, permutation_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return permutations of the row indices, of shape (n_subjects, permutation_count).

    Subjects are exchanged within their stratum and fold, so that permuted labels are as well
    stratified as the true labels. Otherwise they would score below chance, and make the test
    anticonservative. A family is exchanged as a unit, with a family of the same size.
    """
    exchangeable_families = defaultdict(list)
    for rows in get_group_indices(sample.groups):
        rows = rows[np.argsort(sample.strata[rows], kind="stable")]
        exchangeable_families[tuple(folds[rows]), tuple(sample.strata[rows])].append(rows)
    permutations = np.empty((len(sample), permutation_count), dtype=np.int32)
    for (_, strata), families in exchangeable_families.items():
        rows = np.array(families)
        family_order = rng.permuted(np.tile(np.arange(len(rows)), (permutation_count, 1)), axis=1)
        permuted_rows = rows[family_order]
        # Also permute the members within each family.
        for stratum in sorted(set(strata)):
            stratum_mask = np.array(strata) == stratum
            permuted_rows[..., stratum_mask] = rng.permuted(
                permuted_rows[..., stratum_mask], axis=2
            )
        permutations[rows] = permuted_rows.transpose(1, 2, 0)
    return permutations


NETWORK_PERMUTATION_COUNT = 2000


@dataclass(frozen=True)
class NetworkPairTests:
    """Arrays with one value for each pair of networks; NaN if no residual variance remains."""

    correlation: np.ndarray
    p: np.ndarray
    p_corrected: np.ndarray
    """Family-wise p-values, from the maximum absolute correlation of each permutation."""


def average_network_pairs(edges: np.ndarray, pair_indices: np.ndarray) -> np.ndarray:
    """Average `edges` within each pair of networks, to shape (n_subjects, n_pairs).

    `pair_indices` has the zero-based index of each edge's pair.
    """
    weights = 1 / np.bincount(pair_indices)[pair_indices].astype(edges.dtype)
    averaging_matrix = csr_array((weights, (pair_indices, np.arange(len(pair_indices)))))
    return np.array([averaging_matrix @ subject_edges for subject_edges in edges], dtype=float)


def compare_network_pairs(
    mean_connectivity: np.ndarray, sample: Sample, confounds: pd.DataFrame, seed: int
) -> NetworkPairTests:
    """Correlate each pair's connectivity with the diagnosis, adjusting for strata and confounds.

    The labels are permuted, not the regions: the edges of a network are correlated, so against
    permuted regions even random labels would give a significant network.
    """
    basis = build_adjustment_basis(sample.strata, confounds)

    def compute_unit_residuals(columns: np.ndarray) -> np.ndarray:
        residuals = columns - basis @ (basis.T @ columns)
        norms = np.linalg.norm(residuals, axis=0)
        return residuals / np.where(norms > 1e-6 * np.linalg.norm(columns, axis=0), norms, np.nan)

    pair_residuals = compute_unit_residuals(mean_connectivity)
    label_residuals = compute_unit_residuals(sample.labels[:, None].astype(float))[:, 0]
    permutations = draw_permutations(
        sample, np.zeros(len(sample), int), NETWORK_PERMUTATION_COUNT, np.random.default_rng(seed)
    )
    observed = label_residuals @ pair_residuals
    null_correlations = np.nan_to_num(
        np.abs(compute_unit_residuals(label_residuals[permutations]).T @ pair_residuals)
    )

    def compute_p_values(null_values: np.ndarray) -> np.ndarray:
        exceedance_counts = (null_values >= np.abs(observed) - 1e-12).sum(axis=0)
        return np.where(
            np.isnan(observed), np.nan, (1 + exceedance_counts) / (1 + NETWORK_PERMUTATION_COUNT)
        )

    return NetworkPairTests(
        observed,
        compute_p_values(null_correlations),
        compute_p_values(null_correlations.max(axis=1, keepdims=True)),
    )
