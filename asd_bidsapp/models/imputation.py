"""Imputation of the edges of empty regions with the mean of the training fold.

An imputed edge is 0 after centring, so it does not contribute to a score.
"""

from functools import cached_property

import numpy as np

from asd_bidsapp.models.decomposition import Features


class ImputedFeatures(Features):
    """Features in which each missing edge of `observed` is its mean over `training_rows`.

    Few subjects have an empty region, so the shared Gram matrix is corrected in their rows, and the
    imputed matrix is built only for a model that reads `values`. The corrected Gram matrix is not
    cached, because every fold would then store a copy.
    """

    def __init__(self, observed: Features, training_rows: np.ndarray) -> None:
        self.observed = observed
        self.incomplete_rows, self.is_missing = observed.missing_edges
        edge_sums = observed.combine_rows(training_rows, np.ones((len(training_rows), 1)))[:, 0]
        missing_counts = self.is_missing[np.isin(self.incomplete_rows, training_rows)].sum(axis=0)
        self.edge_means = (edge_sums / np.maximum(len(training_rows) - missing_counts, 1)).astype(
            "f4"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The tuple (n_subjects, n_features)."""
        return self.observed.shape

    @cached_property
    def values(self) -> np.ndarray:
        """The imputed feature matrix."""
        values = self.observed.values.copy()
        values[self.incomplete_rows] += self._build_corrections()
        return values

    @property
    def gram(self) -> np.ndarray:
        """The Gram matrix of `observed`, corrected in the incomplete rows and columns."""
        corrections, gram = self._build_corrections(), self.observed.gram.copy()
        products = corrections @ self.observed.values.T
        gram[self.incomplete_rows] += products
        gram[:, self.incomplete_rows] += products.T
        gram[np.ix_(self.incomplete_rows, self.incomplete_rows)] += corrections @ corrections.T
        return gram

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the imputed values at `rows` and `columns`."""
        values = self.observed.take(rows, columns)
        return np.where(values == 0, self.edge_means[columns], values)

    def dot(self, vector: np.ndarray) -> np.ndarray:
        """Return `values @ vector` without building `values`."""
        products = self.observed.dot(vector)
        products[self.incomplete_rows] += self._build_corrections() @ vector
        return products

    def combine_rows(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `values[rows].T @ weights` without building `values`."""
        row_weights = np.zeros((self.shape[0], weights.shape[1]), np.float32)
        row_weights[rows] = weights
        return (
            self.observed.combine_rows(rows, weights)
            + self._build_corrections().T @ row_weights[self.incomplete_rows]
        )

    def _build_corrections(self) -> np.ndarray:
        return self.is_missing * self.edge_means


def impute_edges(features: Features, training_rows: np.ndarray) -> tuple[Features, np.ndarray]:
    """Return the imputed `features`, and each edge's mean over `training_rows`."""
    imputed = ImputedFeatures(features, training_rows)
    return imputed if len(imputed.incomplete_rows) else features, imputed.edge_means


def fill_missing_edges(edges: np.ndarray, edge_means: np.ndarray) -> np.ndarray:
    """Replace the missing values of `edges`, which are exactly 0, with `edge_means`."""
    return np.where(edges == 0, edge_means, edges)
