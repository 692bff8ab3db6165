"""Sample size: the projection of a learning curve, and the size of a test set with enough power."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, owens_t

from asd_bidsapp.stats.metrics import CRITICAL_Z

POWER = 0.8
HALF_SIZE_RATIOS = np.geomspace(1e-3, 1e3, 121)
"""The candidates for a curve's half-saturation size, relative to the largest training size."""
OFFSET_FRACTIONS = np.linspace(0, 1, 11) ** 2
"""The candidates for the part of a reference study that counts as training subjects."""


class Projection(NamedTuple):
    """The projected effect at each size, and its 95% interval."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def extrapolate_effects(
    sizes: np.ndarray, effects: np.ndarray, new_sizes: np.ndarray, reference_size: int = 0
) -> np.ndarray:
    """Fit `limit * sqrt(n / (n + half_size))` to each column of `effects`, by least squares.

    This is the signal-to-noise ratio of a linear model with many features that is trained on `n`
    subjects. With a reference study, `n` includes a fitted part of `reference_size`.

    Parameters
    ----------
    sizes : ndarray of shape (n_sizes,)
        The training sizes. Each point is weighted by its size, as the smallest are the noisiest.
    effects : ndarray of shape (n_sizes, n_curves)
        The effect sizes, which are 0 at chance.
    new_sizes : ndarray of shape (n_new_sizes,)
        The training sizes at which to evaluate the fitted curves.
    reference_size : int, default 0
        The number of subjects of a reference study that are in every training set.

    Returns
    -------
    ndarray of shape (n_new_sizes, n_curves)
    """
    offsets = np.unique(OFFSET_FRACTIONS * reference_size)
    totals = np.concatenate([sizes, new_sizes]) + offsets[:, None, None]
    half_sizes = HALF_SIZE_RATIOS[:, None] * sizes.max()
    shapes = np.sqrt(totals / (totals + half_sizes)).reshape(-1, totals.shape[-1])
    observed_shapes, new_shapes = np.split(shapes, [len(sizes)], axis=1)

    # For a given shape, the best `limit` is a projection, and its fit is the projection's length.
    products, squared_norms = observed_shapes * sizes @ effects, observed_shapes**2 @ sizes
    best = (products**2 / squared_norms[:, None]).argmax(axis=0)
    limits = products[best, np.arange(effects.shape[1])] / squared_norms[best]
    return new_shapes[best].T * limits


def project_learning_curve(
    sizes: np.ndarray,
    effects: np.ndarray,
    resampled_effects: np.ndarray,
    new_sizes: np.ndarray,
    inflation: float,
    reference_size: int = 0,
) -> Projection:
    """Extrapolate `effects`, of shape (n_sizes,), with a percentile bootstrap interval.

    `resampled_effects` has shape (n_sizes, n_resamples). Its variance is multiplied by `inflation`.
    """
    deviations = resampled_effects[:, np.isfinite(resampled_effects).all(axis=0)] - effects[:, None]
    curves = np.column_stack([effects, effects[:, None] + np.sqrt(inflation) * deviations])
    projected = extrapolate_effects(sizes, curves, new_sizes, reference_size)
    return Projection(projected[:, 0], *np.percentile(projected, [2.5, 97.5], axis=1))


def compute_auc_test_size(auc: float, case_fraction: float) -> int:
    """Return the subjects that a one-sided test at 0.025 needs to have `POWER`, at `auc` > 0.5.

    The scores are taken to be Gaussian, with one variance in both classes.
    """
    # The variance of the fraction of the other class that a subject outranks; 1/12 at chance.
    placement_variance = max(auc * (1 - auc) - 2 * owens_t(ndtri(auc), 3**-0.5), 0)
    margin = CRITICAL_Z / math.sqrt(12) + ndtri(POWER) * math.sqrt(placement_variance)
    return math.ceil((margin / (auc - 0.5)) ** 2 / (case_fraction * (1 - case_fraction))) + 2


def compute_correlation_test_size(correlation: float) -> int:
    """Return the subjects that a one-sided test at 0.025 needs to have `POWER`, at r > 0."""
    return math.ceil(((CRITICAL_Z + ndtri(POWER)) / np.arctanh(correlation)) ** 2) + 5
