"""Connectome fingerprinting: detection of duplicate scans and of repeated subjects.

Matching uses only the connectomes, so it works across identifiers, sessions and preprocessing.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import inv

MAX_FINGERPRINT_EDGES = 20_000
"""More edges do not improve identification."""
MIN_FINGERPRINT_EDGES = 100
"""With fewer edges, unrelated subjects are similar by chance, so only equal connectomes match."""
MIN_FINGERPRINT_SUBJECTS = 16
"""With fewer subjects, a site effect is mistaken for identity, so only equal connectomes match."""

# On ABIDE, the two duplicate scans are below 0.5 in every atlas; no other pair is below 0.9.
SAME_SCAN_DISTANCE = 0.65
"""Maximum distance of duplicates, relative to each one's distance to its fifth neighbour."""
NEIGHBOUR_RANK = 5

SAME_SUBJECT_MARGIN = 1.35
"""Similarity threshold, as a multiple of the expected maximum under a Gaussian null."""
GRAM_REGULARISATION = 0.3
"""Ridge term that stops a duplicate scan from explaining away other similar fingerprints."""


@dataclass(frozen=True)
class FingerprintMatches:
    """Matching row indices, as arrays of shape (n_pairs, 2) with the lower index first."""

    same_scan_pairs: np.ndarray
    same_subject_pairs: np.ndarray
    """A superset of `same_scan_pairs`, which may also include close relatives."""


def compute_fingerprints(edges: np.ndarray) -> np.ndarray:
    """Subsample log-Euclidean `edges` of shape (n_subjects, n_edges), and cast to float16."""
    step = -(-edges.shape[1] // MAX_FINGERPRINT_EDGES)
    return edges[:, ::step].astype(np.float16)


def match_fingerprints(fingerprints: np.ndarray) -> FingerprintMatches:
    """Find the rows of `fingerprints` that come from the same scan or the same subject.

    `fingerprints` has shape (n_subjects, n_edges).
    """
    gram = _compute_residual_gram(fingerprints)
    has_enough_data = (
        fingerprints.shape[1] >= MIN_FINGERPRINT_EDGES
        and len(fingerprints) >= MIN_FINGERPRINT_SUBJECTS
    )
    same_scan_pairs = _find_close_pairs(gram, SAME_SCAN_DISTANCE if has_enough_data else 0)
    if not has_enough_data:
        return FingerprintMatches(same_scan_pairs, same_scan_pairs)
    return FingerprintMatches(
        same_scan_pairs, np.unique(np.vstack([same_scan_pairs, _find_similar_pairs(gram)]), axis=0)
    )


def find_overlapping_pairs(
    fingerprints: np.ndarray, reference_fingerprints: np.ndarray
) -> np.ndarray:
    """Return the subjects that occur in both arrays, as row indices of shape (n_pairs, 2).

    Column 0 indexes `fingerprints`, and column 1 indexes `reference_fingerprints`.
    """
    subject_count = len(fingerprints)
    pairs = match_fingerprints(np.vstack([fingerprints, reference_fingerprints])).same_subject_pairs
    is_across_arrays = (pairs[:, 0] < subject_count) & (pairs[:, 1] >= subject_count)
    return pairs[is_across_arrays] - [0, subject_count]


def _compute_residual_gram(fingerprints: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of `fingerprints` after subtracting the mean connectome."""
    residuals = fingerprints.astype(np.float32)
    # The edges of an empty region are 0, and must not make two subjects similar.
    is_observed = residuals != 0
    residuals -= residuals.sum(axis=0) / np.maximum(is_observed.sum(axis=0, dtype=np.float32), 1)
    residuals *= is_observed
    return residuals @ residuals.T


def _find_close_pairs(gram: np.ndarray, max_relative_distance: float) -> np.ndarray:
    """Return the pairs that are much closer to each other than to their other neighbours."""
    squared_norms = gram.diagonal()
    # Rank 0 is the subject itself.
    neighbour_rank = min(NEIGHBOUR_RANK, len(gram) - 1)
    is_close = np.empty(gram.shape, dtype=bool)
    for row, products in enumerate(gram):
        squared_distances = squared_norms[row] + squared_norms - 2 * products
        neighbour_squared_distance = np.partition(squared_distances, neighbour_rank)[neighbour_rank]
        is_close[row] = squared_distances <= max(
            max_relative_distance**2 * neighbour_squared_distance, 1e-5 * squared_norms[row]
        )
    return np.argwhere(np.triu(is_close & is_close.T, 1))


def _find_similar_pairs(gram: np.ndarray) -> np.ndarray:
    """Return the pairs whose partial correlation, given all other subjects, is an outlier.

    This regresses out what a pair shares with other subjects, such as scanner, age or head motion.
    `gram` is overwritten.
    """
    _scale_to_unit_diagonal(gram)
    # Add an intercept, because the residuals of a cohort sum to zero.
    gram += 1
    gram[np.diag_indices_from(gram)] += GRAM_REGULARISATION
    similarity = inv(gram.T, overwrite_a=True, check_finite=False).T
    _scale_to_unit_diagonal(similarity)
    similarity *= -1
    np.fill_diagonal(similarity, 0)

    similarity -= np.median([np.median(row) for row in similarity])
    # Robust estimates, from the median absolute deviation.
    standard_deviations = 1.4826 * np.array([np.median(np.abs(row)) for row in similarity])
    standard_deviations = np.maximum(standard_deviations, max(np.median(standard_deviations), 1e-6))
    similarity /= np.sqrt(standard_deviations)
    similarity /= np.sqrt(standard_deviations)[:, None]

    n_pairs = len(gram) * (len(gram) - 1) / 2
    threshold = SAME_SUBJECT_MARGIN * np.sqrt(2 * np.log(n_pairs))
    return np.argwhere(np.triu(similarity > threshold, 1))


def _scale_to_unit_diagonal(matrix: np.ndarray) -> None:
    scales = np.sqrt(np.maximum(matrix.diagonal(), 1e-20))
    matrix /= scales
    matrix /= scales[:, None]
