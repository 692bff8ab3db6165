"""Damping of each connectome's component along the mean connectome of the training fold.

Noise and denoising scale that component, so a model that relies on it shifts all probabilities of a
cohort with a different acquisition.
"""

from functools import cached_property

import numpy as np

from asd_bidsapp.models.decomposition import Features

AMPLITUDE_FACTOR = 0.6
"""Trade-off between two shifts in probability: by noise (largest at 1) and by smoothing (at 0)."""


def damp_amplitude(
    edges: np.ndarray, edge_means: np.ndarray, factor: float = AMPLITUDE_FACTOR
) -> np.ndarray:
    """Multiply the component of `edges` along `edge_means` by `factor`.

    `edges` has shape (..., n_edges), and `edge_means` has shape (n_edges,).
    """
    return (
        edges
        - (1 - factor) * (edges @ edge_means / (edge_means @ edge_means))[..., None] * edge_means
    )


class DampedFeatures(Features):
    """Lazily damped `source` features, whose mean over `training_rows` is `edge_means`."""

    def __init__(self, source: Features, training_rows: np.ndarray, edge_means: np.ndarray) -> None:
        self.source, self.training_rows, self.edge_means = source, training_rows, edge_means

    @property
    def shape(self) -> tuple[int, ...]:
        """The tuple (n_subjects, n_features)."""
        return self.source.shape

    @cached_property
    def values(self) -> np.ndarray:
        """The damped feature matrix."""
        return damp_amplitude(self.source.values, self.edge_means)

    @property
    def gram(self) -> np.ndarray:
        """A rank-one update of the Gram matrix of `source`."""
        gram = self.source.gram
        # Derived from the Gram matrix itself, to preserve its null space at its precision.
        mean_products = gram[:, self.training_rows].mean(axis=1)
        scale = (AMPLITUDE_FACTOR**2 - 1) / mean_products[self.training_rows].mean()
        damped_gram = np.outer(mean_products, scale * mean_products)
        damped_gram += gram
        return damped_gram

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the damped values at `rows` and `columns`."""
        amplitudes = self.source.dot(self.edge_means)[rows] / (self.edge_means @ self.edge_means)
        correction = (1 - AMPLITUDE_FACTOR) * np.outer(amplitudes, self.edge_means[columns])
        return self.source.take(rows, columns) - correction

    def combine_rows(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `values[rows].T @ weights` without building `values`."""
        return damp_amplitude(self.source.combine_rows(rows, weights).T, self.edge_means).T
