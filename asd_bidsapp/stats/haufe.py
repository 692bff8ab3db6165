"""Haufe patterns: the edges that covary with a model's output."""

from collections.abc import Sequence

import numpy as np

TOP_EDGE_FRACTION = 0.05


def compute_haufe_patterns(
    edges: np.ndarray, rows: Sequence[np.ndarray], logits: Sequence[np.ndarray]
) -> np.ndarray:
    """Return each edge's covariance with each fit's standardised output, (n_fits, n_edges).

    For each fit, `rows` has its training rows, and `logits` its output for all subjects. A weight
    may only cancel noise, whereas a pattern shows how an edge differs in the subjects that are
    classified as cases (Haufe et al., 2014).
    """
    outputs = np.zeros((len(rows), len(edges)), dtype=edges.dtype)
    for output, fit_rows, fit_logits in zip(outputs, rows, logits, strict=True):
        centred = fit_logits[fit_rows] - fit_logits[fit_rows].mean()
        output[fit_rows] = centred / (centred.std(ddof=1) or 1) / (len(fit_rows) - 1)
    return outputs @ edges


def compute_haufe_pattern(edges: np.ndarray, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the Haufe pattern of a single fit, of shape (n_edges,)."""
    return compute_haufe_patterns(edges, [rows], [logits])[0]


def flag_top_edges(values: np.ndarray) -> np.ndarray:
    """Return a mask of the `TOP_EDGE_FRACTION` of edges with the largest absolute `values`."""
    magnitudes = np.abs(values)
    return magnitudes > np.quantile(magnitudes, 1 - TOP_EDGE_FRACTION)


def compute_edge_stability(fold_patterns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the fraction of `fold_patterns` in which each edge is a top edge."""
    return np.divide(sum(map(flag_top_edges, fold_patterns)), len(fold_patterns))
