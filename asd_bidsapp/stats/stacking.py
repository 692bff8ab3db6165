"""Stacked generalisation: a weighted sum of several models' scores (Wolpert, 1992).

The weights are positive, because under cross-validation a model without signal tends to score below
chance, and a negative weight would turn that artefact into a prediction.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit, log_expit

MIN_WEIGHT = 0.01


class Stacking(NamedTuple):
    """The combined score is `scores @ weights + intercept`."""

    weights: np.ndarray
    intercept: float


def fit_logistic_stacking(logits: np.ndarray, labels: np.ndarray) -> Stacking:
    """Fit a logistic regression at equal priors to held-out `logits`, (n_subjects, n_models).

    It has scikit-learn's default penalty, but scikit-learn cannot bound the weights.
    """
    design = np.column_stack([logits, np.ones(len(labels))])
    signs, class_weights = 2 * labels - 1, len(labels) / 2 / np.bincount(labels)[labels]

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        margins, penalised = signs * (design @ parameters), np.append(parameters[:-1], 0)
        loss = penalised @ penalised / 2 - class_weights @ log_expit(margins)
        return loss, penalised - (class_weights * signs * expit(-margins)) @ design

    bounds = [(MIN_WEIGHT, np.inf)] * logits.shape[1] + [(-np.inf, np.inf)]
    solution = optimize.minimize(compute_loss, np.ones(len(bounds)), jac=True, bounds=bounds).x
    return Stacking(solution[:-1], float(solution[-1]))


def fit_linear_stacking(predictions: np.ndarray, labels: np.ndarray) -> Stacking:
    """Fit least squares to held-out `predictions`, of shape (n_subjects, n_models)."""
    means, scale = predictions.mean(axis=0), labels.std() or 1
    weights = optimize.lsq_linear(
        (predictions - means) / scale,
        (labels - labels.mean()) / scale,
        (MIN_WEIGHT, np.inf),
        "bvls",
    ).x
    return Stacking(weights, float(labels.mean() - means @ weights))
