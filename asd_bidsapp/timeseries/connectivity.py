"""Connectivity measures, and the extraction of one feature vector from all runs of a subject.

A measure maps a time series of shape (n_volumes, n_regions) to a matrix of shape
(n_regions, n_regions), in which an empty (NaN) or constant region has a correlation of 0. Edges are
the upper triangle of that matrix, in row-major order.

Features are averaged over windows of equal length. The bias of a nonlinear function of a
correlation matrix depends on the number of volumes, so scan length would otherwise be a confound.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import ClassVar, Self

import numpy as np

from asd_bidsapp.errors import UsageError
from asd_bidsapp.timeseries.resampling import FAST_SAMPLING_THRESHOLD

# Fixed, because shrinkage estimated from the data would vary with scan length and reveal the site.
SHRINKAGE = 0.5

ConnectivityFunction = Callable[[np.ndarray], np.ndarray]
MapFunction = Callable[[ConnectivityFunction, Sequence[np.ndarray]], Iterable[np.ndarray]]


def normalise_regions(time_series: np.ndarray) -> np.ndarray:
    """Centre each region's time series and scale it to unit norm. Empty regions become 0."""
    has_signal = np.ptp(time_series, axis=0) > 0
    centred = np.where(has_signal, time_series - time_series.mean(axis=0), 0.0)
    return centred / np.where(has_signal, np.linalg.norm(centred, axis=0), 1.0)


def normalise_volumes(time_series: np.ndarray) -> np.ndarray:
    """Standardise the regions, then scale each volume to unit norm (its spatial sign).

    This prevents a few high-amplitude volumes, as after head motion, from dominating a connectome.
    """
    normalised = normalise_regions(time_series)
    norms = np.linalg.norm(normalised, axis=1, keepdims=True)
    return normalised / np.where(norms > 0, norms, 1.0)


def compute_pearson(time_series: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation matrix, without shrinkage."""
    normalised = normalise_regions(time_series)
    matrix = normalised.T @ normalised
    np.fill_diagonal(matrix, 1.0)
    return matrix


def compute_shrunk_correlation(time_series: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation matrix, shrunk towards the identity by `SHRINKAGE`."""
    return (1 - SHRINKAGE) * compute_pearson(time_series) + SHRINKAGE * np.eye(time_series.shape[1])


def apply_matrix_function(
    matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply `function` to the eigenvalues of the symmetric `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors * function(eigenvalues)) @ eigenvectors.T


def compute_log_euclidean(time_series: np.ndarray) -> np.ndarray:
    """Return the matrix logarithm of the shrunk correlation matrix.

    The logarithm damps signal that many regions share, so empty regions would inflate the other
    edges. To compensate, if a fraction `coverage` of the regions has signal, the edges are those of
    `coverage * log(I + R / coverage)`, at a shrinkage of 0.5.
    """
    normalised = normalise_regions(time_series)
    has_signal = normalised.any(axis=0)
    coverage = has_signal.mean() or 1.0

    def transform_eigenvalues(eigenvalues: np.ndarray) -> np.ndarray:
        return coverage * np.log1p(eigenvalues * (1 - SHRINKAGE) / SHRINKAGE / coverage)

    def compute_slopes(eigenvalues: np.ndarray) -> np.ndarray:
        eigenvalues = np.maximum(eigenvalues, 1e-12)
        return transform_eigenvalues(eigenvalues) / eigenvalues

    # With U'U the correlations and f(0) = 0, f(U'U) = U' g(UU') U for g(x) = f(x) / x.
    # So the smaller of the two matrices is decomposed.
    if len(normalised) < normalised.shape[1]:
        logarithm = (
            normalised.T
            @ apply_matrix_function(normalised @ normalised.T, compute_slopes)
            @ normalised
        )
    else:
        logarithm = apply_matrix_function(normalised.T @ normalised, transform_eigenvalues)
    logarithm[np.diag_indices_from(logarithm)] += np.log(SHRINKAGE) * has_signal
    return logarithm


def compute_partial_correlation(time_series: np.ndarray) -> np.ndarray:
    """Return the partial correlations of the shrunk correlation matrix."""
    precision = np.linalg.inv(compute_shrunk_correlation(time_series))
    scale = np.sqrt(precision.diagonal())
    matrix = -precision / np.outer(scale, scale)
    np.fill_diagonal(matrix, 1.0)
    return matrix


def compute_tangent(time_series: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return the tangent-space embedding (Varoquaux et al., 2010).

    `whitening` is the result of `fit_whitening` on the training fold.
    """
    return apply_matrix_function(
        whitening @ compute_shrunk_correlation(time_series) @ whitening, np.log
    )


def fit_whitening(windows: Sequence[np.ndarray], map_function: MapFunction = map) -> np.ndarray:
    """Return the inverse square root of the geometric mean of the windows' shrunk correlations."""

    def compute_mean(measure: ConnectivityFunction) -> np.ndarray:
        return np.divide(sum(map_function(measure, windows)), len(windows))

    # Start from the log-Euclidean mean, which is close. Each step reduces the error about tenfold.
    whitening = apply_matrix_function(
        compute_mean(compute_log_euclidean), lambda eigenvalues: np.exp(-eigenvalues / 2)
    )
    for _ in range(20):
        step = compute_mean(partial(compute_tangent, whitening=whitening))
        inverse_mean = whitening @ apply_matrix_function(-step, np.exp) @ whitening
        whitening = apply_matrix_function(inverse_mean, np.sqrt)
        if np.abs(step).max() < 1e-3:
            break
    return whitening


DEFAULT_WINDOW_SECONDS = 156
DEFAULT_WINDOW_LENGTH = 78
"""In samples. Longer windows gain nothing on ABIDE, and a model cannot score shorter runs."""

Runs = Sequence[np.ndarray]
"""The runs of one subject, each of shape (n_volumes, n_regions)."""


def split_into_windows(runs: Runs, window_length: int | None) -> list[np.ndarray]:
    """Cover each run with the fewest evenly spaced windows. A shorter run is a single window."""
    run_windows = []
    for run in runs:
        size = min(window_length or len(run), len(run))
        starts = np.linspace(0, len(run) - size, math.ceil(len(run) / size)).round().astype(int)
        run_windows += [run[start : start + size].astype(np.float64) for start in starts]
    return run_windows


def choose_window_length(run_lengths: Iterable[int], interval: float | None = None) -> int:
    """Return 78 samples (156 s if `interval` is fast), capped at the shortest run's length."""
    is_fast = interval is not None and interval < FAST_SAMPLING_THRESHOLD
    max_length = (
        round(DEFAULT_WINDOW_SECONDS / interval) if interval and is_fast else DEFAULT_WINDOW_LENGTH
    )
    return min(*run_lengths, max_length)


SHRUNK_CORRELATION_TEXT = "0.5 R + 0.5 I, where R holds the Pearson correlations"


@dataclass(frozen=True)
class Connectivity:
    """A connectivity measure, with its title and its definition for the methods text."""

    measure: Callable[..., np.ndarray]
    title: str
    definition: str


CONNECTIVITIES = {
    "pearson": Connectivity(
        compute_pearson,
        "Pearson correlation",
        "the Pearson correlations R of the regions' series",
    ),
    "partial": Connectivity(
        compute_partial_correlation,
        "partial correlation",
        f"the partial correlations of {SHRUNK_CORRELATION_TEXT}",
    ),
    "tangent": Connectivity(
        compute_tangent,
        "tangent-space",
        f"the tangent of {SHRUNK_CORRELATION_TEXT}, at the training fold's geometric mean "
        "(Varoquaux et al., 2010)",
    ),
    "logeuclid": Connectivity(
        compute_log_euclidean,
        "log-Euclidean",
        f"the matrix logarithm of {SHRUNK_CORRELATION_TEXT}",
    ),
}


@dataclass(frozen=True)
class Recipe:
    """A feature extractor that averages the edges of a connectome over a subject's windows.

    Parameters
    ----------
    connectivity : {"logeuclid", "pearson", "partial", "tangent"}
        The connectivity measure.
    window : int, optional
        Window length in volumes. None uses each run as one window. An analysis sets it for its
        cohort.
    is_normalised : bool, default True
        For "logeuclid" only: standardise the regions, and scale each volume to unit norm. A model
        then also damps the component along the mean connectome of its training fold.
    """

    connectivity: str
    window: int | None = None
    is_normalised: bool = field(default=True, kw_only=True)
    produces_edges: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.connectivity not in CONNECTIVITIES:
            choices = ", ".join(CONNECTIVITIES)
            raise UsageError(
                f"connectivity='{self.connectivity}' is invalid. Use one of {choices}."
            )

    @property
    def requires_fitting(self) -> bool:
        """Whether a subject's features depend on the training fold."""
        return self.connectivity == "tangent"

    @property
    def marks_missing_edges(self) -> bool:
        """Whether a feature of exactly 0 is an edge of an empty region. False for subclasses."""
        return type(self) is Recipe

    @property
    def damps_amplitude(self) -> bool:
        """Whether models damp the component along the training fold's mean connectome."""
        return self.marks_missing_edges and self._uses_spatial_signs

    @property
    def title(self) -> str:
        """The name of the features in reports."""
        return f"{CONNECTIVITIES[self.connectivity].title} edges"

    @property
    def label(self) -> str:
        """The part of a model's name that distinguishes this recipe from its other recipes."""
        return f"meas-{self.connectivity}"

    def replace_window(self, window: int) -> Self:
        """Return a copy with `window`.

        Pearson edges always use entire runs, because their mean barely depends on run length.
        """
        return replace(self, window=None if self.connectivity == "pearson" else window)

    def fit_state(
        self, runs_by_subject: Sequence[Runs], map_function: MapFunction = map
    ) -> np.ndarray | None:
        """Return the state for `compute_features`, or None unless `requires_fitting`.

        The state is fitted to the first window of each training subject.
        """
        if not self.requires_fitting:
            return None
        return fit_whitening(
            [split_into_windows(runs, self.window)[0] for runs in runs_by_subject], map_function
        )

    def compute_features(self, runs: Runs, state: np.ndarray | None = None) -> np.ndarray:
        """Return the float32 features of one subject. `state` is the result of `fit_state`."""
        measure = CONNECTIVITIES[self.connectivity].measure
        if self.requires_fitting:
            measure = partial(measure, whitening=state)
        run_windows = split_into_windows(runs, self.window)
        if self._uses_spatial_signs:
            run_windows = list(map(normalise_volumes, run_windows))
        return self._average_windows(run_windows, measure).astype(np.float32)

    def count_features(self, n_regions: int) -> int:
        """Return the number of features for an atlas with `n_regions`."""
        return n_regions * (n_regions - 1) // 2

    def get_feature_names(self, region_names: Sequence[str]) -> list[str]:
        """Return the name of each feature."""
        region_pairs = zip(*get_edge_indices(len(region_names)), strict=True)
        return [
            f"{region_names[first]} -- {region_names[second]}" for first, second in region_pairs
        ]

    def describe(self) -> str:
        """Return the sentences for the methods text."""
        connectivity = CONNECTIVITIES[self.connectivity]
        kind = "connectomes" if self.produces_edges else "graphs"
        window_text = f"windows of {self.window} volumes" if self.window else "whole runs"
        normalisation_text = (
            " after scaling each volume to unit length" if self._uses_spatial_signs else ""
        )
        damping_text = " The component along the training fold's mean connectome was damped."
        return (
            f"The {connectivity.title} {kind} were taken from {connectivity.definition}"
            f"{normalisation_text}, and averaged over a person's {window_text}."
            f"{damping_text if self.damps_amplitude else ''}"
        )

    @property
    def _uses_spatial_signs(self) -> bool:
        return self.is_normalised and self.connectivity == "logeuclid"

    def _average_windows(
        self, run_windows: Sequence[np.ndarray], measure: ConnectivityFunction
    ) -> np.ndarray:
        """Average each edge, weighted by length, over the windows that have both its regions.

        An edge without such a window is 0.
        """
        n_regions = run_windows[0].shape[1]
        weighted_sum, volume_counts = np.zeros((2, n_regions, n_regions))
        for window in run_windows:
            has_signal = np.ptp(window, axis=0) > 0
            weight = (
                len(window) if has_signal.all() else np.outer(has_signal, has_signal) * len(window)
            )
            weighted_sum += weight * measure(window)
            volume_counts += weight
        return (weighted_sum / np.maximum(volume_counts, 1))[get_edge_indices(n_regions)]


@cache
def get_edge_indices(n_regions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the first and of the second region of each edge."""
    first_regions, second_regions = np.triu_indices(n_regions, 1)
    return first_regions, second_regions


def create_default_recipe(window: int, is_normalised: bool) -> Recipe:
    """Return the recipe of the fingerprints and the outlier test, for a study or a saved model."""
    return Recipe("logeuclid", window, is_normalised=is_normalised)
