"""Calibration of scores: to log odds at equal priors, or to the units of a continuous target.

At equal priors the decision threshold is a probability of 0.5, whatever the class imbalance.
"""

import numpy as np

# Bounds on the class separation, in standard deviations. Scores with a smaller or a negative
# separation keep their order and get probabilities close to 0.5.
MIN_SEPARATION = 0.05
MAX_SEPARATION = 6.0
# A smaller standard deviation is rounding error, which must not be amplified.
MIN_STANDARD_DEVIATION = 1e-4
SLOPE_MARGIN_STANDARD_ERRORS = 2


def fit_calibration(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `slope` and `midpoint`, such that the log odds are `slope * (score - midpoint)`.

    `scores` must be held-out scores. The classes are modelled as Gaussian with a common variance.
    The first axis indexes subjects; each column is calibrated separately.
    """
    is_case = labels == 1
    case_mean = scores.mean(axis=0, where=is_case)
    control_mean = scores.mean(axis=0, where=~is_case)
    residuals = scores - np.where(is_case, case_mean, control_mean)
    standard_deviation = np.sqrt((residuals**2).sum(axis=0) / max(len(scores) - 2, 1))
    mean_difference = case_mean - control_mean
    standard_deviation = np.maximum(
        standard_deviation,
        np.maximum(np.abs(mean_difference) / MAX_SEPARATION, MIN_STANDARD_DEVIATION),
    )
    separation = np.maximum(mean_difference / standard_deviation, MIN_SEPARATION)
    return separation / standard_deviation, (case_mean + control_mean) / 2


def fit_calibration_with_prior(
    scores: np.ndarray, labels: np.ndarray, prior_slope: float
) -> tuple[np.ndarray, np.ndarray]:
    """Calibrate with `prior_slope`, clipped to the confidence interval of the estimated slope.

    In a small cohort the estimated slope varies so much between folds that it degrades the pooled
    ranking.
    """
    slope, midpoint = fit_calibration(scores, labels)
    n_cases = labels.sum(axis=0)
    standard_error = np.sqrt(1 / n_cases + 1 / (len(labels) - n_cases))
    margin = (
        SLOPE_MARGIN_STANDARD_ERRORS
        * standard_error
        / np.maximum(scores.std(axis=0), MIN_STANDARD_DEVIATION)
    )
    return np.clip(prior_slope, slope - margin, slope + margin), midpoint


def compute_class_separation(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the difference between the classes' mean log odds, from held-out `scores`."""
    slope, _ = fit_calibration(scores, labels)
    mean_difference = scores[labels == 1].mean() - scores[labels == 0].mean()
    return max(float(slope * mean_difference), MIN_SEPARATION**2)


MIN_CORRELATION = 0.05
"""Scores with a smaller or a negative correlation keep their order, and predict about the mean."""


def fit_linear_calibration(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `slope` and `midpoint`, such that `slope * (score - midpoint)` predicts the label.

    This is the least-squares line through held-out `scores`, for each column separately.
    """
    score_deviation, label_deviation, correlation = _compute_moments(scores, labels)
    slope = correlation * label_deviation / score_deviation
    return slope, scores.mean(axis=0, dtype=float) - labels.mean(axis=0) / slope


def compute_signal_to_noise(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the ratio of the variance of `labels` that held-out `scores` explain to the rest."""
    explained_fraction = float(_compute_moments(scores, labels)[2]) ** 2
    return min(explained_fraction / max(1 - explained_fraction, 1e-12), MAX_SEPARATION**2)


def _compute_moments(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return both standard deviations, and the correlation, at least `MIN_CORRELATION`."""
    score_residuals = scores - scores.mean(axis=0, dtype=float)
    label_residuals = labels - labels.mean(axis=0)
    score_deviation = np.maximum(score_residuals.std(axis=0), 1e-12)
    label_deviation = np.maximum(label_residuals.std(axis=0), 1e-12)
    covariance = (score_residuals * label_residuals).mean(axis=0)
    correlation = np.maximum(covariance / (score_deviation * label_deviation), MIN_CORRELATION)
    return score_deviation, label_deviation, correlation
