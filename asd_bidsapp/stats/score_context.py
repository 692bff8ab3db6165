"""The position of one new score among the out-of-fold scores of a model's training subjects."""

from typing import NamedTuple

import numpy as np

from asd_bidsapp.stats.metrics import compute_wilson_interval

MIN_NEIGHBOUR_COUNT = 20
NEIGHBOUR_FRACTION = 0.1


class ErrorRate(NamedTuple):
    """How often similar scores pointed to the wrong class. NaN if there were none."""

    rate: float
    low: float
    high: float
    neighbour_count: int


def estimate_error_rate(probability: float, controls: np.ndarray, cases: np.ndarray) -> ErrorRate:
    """Return the error rate at equal priors of the scores nearest to `probability`.

    `controls` and `cases` are out-of-fold probabilities, of shape (n_repeats, n_subjects). The
    neighbours are on the same side of 0.5 as `probability`.
    """
    values = np.hstack([controls, cases])
    class_sizes = controls.shape[1], cases.shape[1]
    is_case = np.broadcast_to(np.repeat([False, True], class_sizes), values.shape)
    is_same_side = (values >= 0.5) == (probability >= 0.5)
    if not is_same_side.any():
        return ErrorRate(np.nan, np.nan, np.nan, 0)

    distances, is_case = np.abs(values - probability)[is_same_side], is_case[is_same_side]
    subject_count = max(MIN_NEIGHBOUR_COUNT, round(NEIGHBOUR_FRACTION * values.shape[1]))
    radius = np.sort(distances)[: subject_count * len(values)][-1]
    is_case = is_case[distances <= radius]
    weights = np.where(is_case, 1 / class_sizes[1], 1 / class_sizes[0])
    rate = float(np.average(is_case != (probability >= 0.5), weights=weights))
    effective_size = weights.sum() ** 2 / (weights**2).sum() / len(values)  # Kish's
    neighbour_count = max(round(len(weights) / len(values)), 1)
    return ErrorRate(rate, *compute_wilson_interval(rate, effective_size), neighbour_count)
