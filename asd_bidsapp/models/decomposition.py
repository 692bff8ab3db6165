"""Feature matrices, and the input spaces that models are trained in.

An input space is fitted to the training rows only, and has coordinates for all rows.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from array_api_compat import array_namespace, to_device

from asd_bidsapp.errors import DataError

MAX_RANK = 1100
MAX_EXACT_PCA_SUBJECTS = 2 * MAX_RANK
"""Largest number of subjects whose Gram matrix gets a full eigendecomposition."""

Array = Any
"""A NumPy array, or a PyTorch tensor on any device."""
DeviceTransfer = Callable[[np.ndarray], Array]
"""A function that moves a matrix to the device on which it is decomposed."""

# Without the lock, every thread would compute the Gram matrix for its first fold.
_GRAM_LOCK = threading.Lock()


class Features:
    """A float32 matrix of shape (n_subjects, n_features), whose Gram matrix all folds share."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = np.asarray(values, dtype=np.float32)

    @property
    def values(self) -> np.ndarray:
        """The feature matrix."""
        return self._values

    @property
    def shape(self) -> tuple[int, ...]:
        """The tuple (n_subjects, n_features)."""
        return self._values.shape

    @cached_property
    def missing_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Indices of the rows in which some but not all edges are 0 (missing), and their masks."""
        observed_counts = np.array([np.count_nonzero(row) for row in self.values])
        rows = np.flatnonzero((observed_counts > 0) & (observed_counts < self.shape[1]))
        return rows, self.values[rows] == 0

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the submatrix at `rows` and `columns`."""
        return self.values[np.ix_(rows, columns)]

    def dot(self, vector: np.ndarray) -> np.ndarray:
        """Return `values @ vector`."""
        return self.values @ vector

    def combine_rows(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `values[rows].T @ weights`."""
        return _combine_matrix_rows(self.values, rows, weights)

    @property
    def gram(self) -> np.ndarray:
        """The matrix `values @ values.T`, computed once."""
        with _GRAM_LOCK:
            return self._gram

    @cached_property
    def _gram(self) -> np.ndarray:
        return _compute_gram(self.values)


def _compute_gram(values: np.ndarray) -> np.ndarray:
    # Single precision suffices: only the leading components will be used.
    if len(values) > MAX_EXACT_PCA_SUBJECTS:
        return values @ values.T
    # Double precision, because centring cancels most digits of the smallest components.
    gram = np.zeros((len(values),) * 2)
    for start in range(0, values.shape[1], 4096):
        block = values[:, start : start + 4096].astype(np.float64)
        gram += block @ block.T
    return gram


class InputSpace(Protocol):
    """An affine map from features to coordinates.

    For any weights `w`, `coordinates @ w` equals
    `(features - compute_centre()) @ project_to_feature_space(w)`.
    """

    @property
    def coordinates(self) -> np.ndarray:
        """The coordinates of all subjects, of shape (n_subjects, n_coordinates)."""

    def compute_centre(self) -> np.ndarray:
        """Return the feature vector that maps to the origin."""

    def project_to_feature_space(self, weights: np.ndarray) -> np.ndarray:
        """Convert `weights` from shape (n_coordinates, n_outputs) to (n_features, n_outputs)."""


@dataclass(frozen=True)
class PCAProjection:
    """A projection on the principal components of `features[rows]`, stored in dual form."""

    coordinates: np.ndarray
    features: Features
    rows: np.ndarray
    dual_components: np.ndarray
    """Each component as a linear combination of training rows: shape (len(rows), n_components)."""

    def compute_centre(self) -> np.ndarray:
        """Return the mean feature vector of the training rows."""
        uniform_weights = np.full((len(self.rows), 1), 1 / len(self.rows))
        return self.features.combine_rows(self.rows, uniform_weights)[:, 0]

    def project_to_feature_space(self, weights: np.ndarray) -> np.ndarray:
        """Convert `weights` from shape (n_components, n_outputs) to (n_features, n_outputs)."""
        return self.features.combine_rows(self.rows, self.dual_components @ weights)

    @property
    def total_variance(self) -> float:
        """The mean squared distance of the training subjects from the origin."""
        return float((self.coordinates[self.rows] ** 2).sum() / len(self.rows))

    def scale(self, factor: float) -> Self:
        """Return a copy with the coordinates multiplied by `factor`."""
        return replace(
            self,
            coordinates=self.coordinates * factor,
            dual_components=self.dual_components * factor,
        )

    def taper(self, component_count: int) -> Self:
        """Return a copy with component `i` multiplied by `1 - i / component_count`.

        Components from `component_count` on are dropped. Low-variance components are specific to
        the training sites, and do not generalise to other sites.
        """
        retained_count = min(component_count, self.dual_components.shape[1])
        factors = (1 - np.arange(retained_count) / component_count).astype(self.coordinates.dtype)
        coordinates = self.coordinates[:, :retained_count]
        dual_components = self.dual_components[:, :retained_count]
        return replace(
            self, coordinates=coordinates * factors, dual_components=dual_components * factors
        )


@dataclass(frozen=True)
class FeatureScaling:
    """An input space that shifts and scales each feature separately."""

    coordinates: np.ndarray
    origin: np.ndarray
    scale: np.ndarray

    def compute_centre(self) -> np.ndarray:
        """Return the feature vector that maps to the origin."""
        return self.origin

    def project_to_feature_space(self, weights: np.ndarray) -> np.ndarray:
        """Convert `weights` on the scaled features to weights on the original features."""
        return weights * self.scale[:, None]


def fit_pca(
    features: Features,
    rows: np.ndarray,
    move_to_device: DeviceTransfer = np.asarray,
    *,
    gram: np.ndarray | None = None,
) -> PCAProjection:
    """Fit a PCA to `rows` of `features`, and project all rows on its components.

    There are far more edges than subjects, and gradient descent stays in the span of its training
    data, so the projection loses nothing. At most `MAX_RANK` components are retained. Pass `gram`
    if `features.gram` has already been computed.

    Raises
    ------
    DataError
        If the features do not vary over `rows`.
    """
    if gram is None:
        gram = features.gram
    # Duplicate scans and centring produce components that contain only rounding error.
    precision = max(1e-10, float(np.finfo(gram.dtype).eps))
    tolerance = precision * float(gram.diagonal()[rows].sum())
    device_gram = move_to_device(gram)
    del gram  # Frees an uncached host copy after a transfer to the GPU.
    xp = array_namespace(device_gram)
    variances, axes = _compute_principal_axes(device_gram, rows)
    component_count = int((variances > tolerance).sum())
    if not component_count:
        raise DataError("All training subjects have the same connectome. Check their time series.")
    variances = xp.flip(variances[-component_count:], axis=0)
    axes = xp.flip(axes[:, -component_count:], axis=1)
    # The sign of an eigenvector is arbitrary. Fix it, so that it does not depend on rounding.
    signs = xp.sign((axes * axes * axes).sum(axis=0))
    dual_components = _centre_columns(axes * (signs / xp.sqrt(variances)))
    coordinates = _combine_matrix_rows(device_gram, rows, dual_components)
    coordinates -= coordinates[rows].mean(axis=0)
    return PCAProjection(_to_numpy(coordinates), features, rows, _to_numpy(dual_components))


def _compute_principal_axes(gram: Array, rows: np.ndarray) -> tuple[Array, Array]:
    """Return the largest `MAX_RANK` eigenpairs of the centred Gram matrix, in ascending order."""
    linalg = array_namespace(gram).linalg
    if len(rows) <= MAX_EXACT_PCA_SUBJECTS:
        variances, axes = linalg.eigh(_centre_columns(_centre_columns(gram[rows][:, rows]).T))
        return variances[-MAX_RANK:], axes[:, -MAX_RANK:]
    # A full decomposition is cubic in the number of subjects; subspace iteration is quadratic.
    product = gram[rows[np.linspace(0, len(rows) - 1, MAX_RANK).astype(int)]].T[rows]
    for _ in range(3):
        basis = _centre_columns(_orthonormalise(_centre_columns(product)))
        product = _combine_matrix_rows(gram, rows, basis)[rows]
    variances, rotation = linalg.eigh(basis.T @ product)
    return variances, basis @ rotation


def _orthonormalise(columns: Array) -> Array:
    """Return an orthonormal basis of `columns`, zero-padded if rank-deficient. Faster than QR."""
    xp = array_namespace(columns)
    double_columns = xp.astype(columns, xp.float64)
    eigenvalues, rotation = xp.linalg.eigh(double_columns.T @ double_columns)
    tolerance = 1e-13 * eigenvalues[-1] + 1e-30
    scales = (eigenvalues > tolerance) / xp.sqrt(xp.maximum(eigenvalues, tolerance))
    return xp.astype(double_columns @ (rotation * scales), columns.dtype)


def _centre_columns(columns: Array) -> Array:
    return columns - columns.mean(axis=0)


def _combine_matrix_rows(matrix: Array, rows: np.ndarray, weights: Array) -> Array:
    """Return `matrix[rows].T @ weights`, without copying the rows."""
    xp = array_namespace(matrix)
    padded_weights = xp.zeros(
        (len(matrix), weights.shape[1]), dtype=matrix.dtype, device=matrix.device
    )
    padded_weights[rows] = weights
    return matrix.T @ padded_weights


def _to_numpy(values: Array) -> np.ndarray:
    return np.asarray(to_device(values, "cpu"))


def project_on_affine_span(points: Array, spanning_points: Array) -> Array:
    """Project `points` orthogonally on the affine span of `spanning_points`."""
    xp = array_namespace(points)
    centre = xp.astype(spanning_points, xp.float64).mean(axis=0)
    centred = spanning_points - centre
    scatter = centred.T @ centred
    identity = xp.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
    regularised_scatter = scatter + (1e-9 * scatter.trace() + 1e-30) * identity
    return centre + xp.linalg.solve(regularised_scatter, (points - centre).T).T @ scatter


def build_identity_space(features: Features, rows: np.ndarray) -> FeatureScaling:
    """Return an input space whose coordinates are the unchanged features."""
    origin = np.zeros(features.values.shape[1], dtype=np.float32)
    return FeatureScaling(features.values, origin, np.ones_like(origin))


def fit_standardisation(features: Features, rows: np.ndarray) -> FeatureScaling:
    """Return an input space of z-scores, using the mean and standard deviation of `rows`.

    Missing values, and features that are constant over `rows`, get a z-score of 0.
    """
    training_values = np.ma.masked_invalid(features.values[rows].astype(np.float64))
    centre = training_values.mean(axis=0).filled(0)
    standard_deviation = training_values.std(axis=0).filled(0)
    scale = np.divide(
        1,
        standard_deviation,
        out=np.zeros_like(standard_deviation),
        where=standard_deviation > 1e-6,
    )
    coordinates = np.nan_to_num(features.values - centre) * scale
    return FeatureScaling(coordinates, centre, scale)
