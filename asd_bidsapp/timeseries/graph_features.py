"""The graph features of Yin, Mostafa and Wu (2021), equations 2 to 11."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from asd_bidsapp.errors import UsageError
from asd_bidsapp.timeseries import THRESHOLDS
from asd_bidsapp.timeseries.connectivity import ConnectivityFunction, Recipe

GRAPH_MEASURES = ["assortativity", "clustering", "average degree"]


@dataclass(frozen=True, kw_only=True)
class GraphFeatures(Recipe):
    """The Laplacian spectrum and three graph measures of a thresholded connectome."""

    threshold: str
    """One of `THRESHOLDS`."""
    uses_full_runs: bool = False
    """Use no windows, as in the paper. The spectrum then depends on the length of the scan."""
    produces_edges: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold not in THRESHOLDS:
            choices = ", ".join(THRESHOLDS)
            raise UsageError(f"There is no threshold '{self.threshold}'. Use one of: {choices}.")

    @property
    def title(self) -> str:
        """Name of the features in reports."""
        return f"graph at threshold {self.threshold}"

    @property
    def label(self) -> str:
        """Suffix of the model name that distinguishes this recipe from the other candidates."""
        return f"threshold-{self.threshold}"

    def replace_window(self, window: int) -> Self:
        """Return a copy with windows of `window` volumes, unless `uses_full_runs` is set."""
        return replace(self, window=None if self.uses_full_runs else window)

    def count_features(self, n_regions: int) -> int:
        """Return the number of features: one eigenvalue for each region, and the measures."""
        return n_regions + len(GRAPH_MEASURES)

    def get_feature_names(self, region_names: Sequence[str]) -> list[str]:
        """Return the names of the eigenvalues, in ascending order, and of the graph measures."""
        return [*(f"eigenvalue {rank + 1}" for rank in range(len(region_names))), *GRAPH_MEASURES]

    def _average_windows(
        self, run_windows: Sequence[np.ndarray], measure: ConnectivityFunction
    ) -> np.ndarray:
        features = [
            compute_graph_features(measure(window), self.threshold) for window in run_windows
        ]
        return np.average(features, axis=0, weights=[len(window) for window in run_windows])


def compute_adjacency(matrix: np.ndarray, threshold: str) -> np.ndarray:
    """Return the signed adjacency matrix: +1 or -1 for an edge that passes `threshold`, else 0.

    An element of `matrix` that is exactly 0 is never an edge.
    """
    if threshold in ("positive", "negative"):
        edge_mask = matrix > 0 if threshold == "positive" else matrix < 0
    else:
        edge_mask = np.abs(matrix) >= float(threshold)
    signs = np.sign(matrix) * edge_mask
    np.fill_diagonal(signs, 0)
    return signs


def compute_graph_features(matrix: np.ndarray, threshold: str) -> np.ndarray:
    """Return the Laplacian spectrum, scaled to [0, 1], followed by `GRAPH_MEASURES`.

    The measures use only the positive edges, and are 0 where they are undefined.
    """
    signed = compute_adjacency(matrix, threshold)
    spectrum = np.linalg.eigvalsh(np.diag(signed.sum(axis=1)) - signed)
    spectrum = (spectrum - spectrum[0]) / (np.ptp(spectrum) or 1)

    positive = (signed > 0).astype(np.float64)
    degrees = positive.sum(axis=1)
    closed_walks = ((positive @ positive) * positive).sum(axis=1)
    clustering = (closed_walks / np.maximum(degrees * (degrees - 1), 1)).mean()
    assortativity = _compute_assortativity(positive, degrees)
    # Equation 10, as printed, is twice the mean degree.
    return np.append(spectrum, [assortativity, clustering, 2 * degrees.mean()])


def _compute_assortativity(adjacency_matrix: np.ndarray, degrees: np.ndarray) -> float:
    """Return the correlation between the degrees at the two ends of an edge."""
    deviations = degrees - degrees @ degrees / max(degrees.sum(), 1)
    variance = degrees @ deviations**2
    return float(deviations @ adjacency_matrix @ deviations / variance) if variance > 1e-9 else 0.0
