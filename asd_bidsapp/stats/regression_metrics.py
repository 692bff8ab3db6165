"""Metrics of a continuous target, with confidence intervals from a bootstrap over subjects.

As in `metrics`, a metric is computed on the pooled predictions of each repeat and then averaged.
"""

from collections.abc import Callable

import numpy as np
from scipy import stats
from scipy.sparse import csr_array

from asd_bidsapp.stats.metrics import generate_bootstrap_weights
from asd_bidsapp.stats.splits import Sample

MAX_CORRELATION = 1 - 1e-12
"""Keeps Fisher's transform finite."""


@np.errstate(invalid="ignore", divide="ignore")
def compute_correlation(
    scores: np.ndarray, labels: np.ndarray, strata: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the Pearson correlation after subtracting each stratum's mean from both variables.

    The result has one value for each column of `weights`, which has shape (n_subjects, n_resamples)
    and defaults to a single column of ones. It is NaN if `labels` are constant in every stratum,
    and otherwise 0 if `scores` are.
    """
    weights = np.ones((len(scores), 1)) if weights is None else weights.astype(float)
    stratum_codes = np.unique(strata, return_inverse=True)[1]
    membership = csr_array((np.ones(len(scores)), (stratum_codes, np.arange(len(scores)))))
    stratum_weights = np.maximum(membership @ weights, 1e-300)

    def centre_within_strata(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        column = values.astype(float)[:, None]
        residuals = column - (membership @ (weights * column) / stratum_weights)[stratum_codes]
        norms = np.sqrt((weights * residuals**2).sum(axis=0))
        return residuals, np.where(norms > 1e-10 * np.linalg.norm(column), norms, 0)

    score_residuals, score_norms = centre_within_strata(scores)
    label_residuals, label_norms = centre_within_strata(labels)
    products = (weights * score_residuals * label_residuals).sum(axis=0)
    correlations = np.where(score_norms > 0, products / (score_norms * label_norms), 0)
    return np.where(label_norms > 0, correlations, np.nan)


@np.errstate(invalid="ignore", divide="ignore")
def compute_regression_metrics(
    predictions: np.ndarray, sample: Sample, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each metric for each column of `weights`, with NaN where it is undefined.

    `predictions` has shape (n_repeats, n_subjects), and `weights` has shape
    (n_subjects, n_resamples).
    """
    labels, fractions = sample.labels, weights / weights.sum(axis=0, dtype=float)

    def compute_mean_correlation(strata: np.ndarray) -> np.ndarray:
        return np.mean(
            [compute_correlation(row, labels, strata, weights) for row in predictions], 0
        )

    pooled_r, errors = compute_mean_correlation(np.zeros(len(sample))), predictions - labels
    variance = (fractions * (labels[:, None] - labels @ fractions) ** 2).sum(axis=0)
    r2 = 1 - (errors**2).mean(axis=0) @ fractions / variance
    is_stratified = len(set(sample.strata)) > 1
    return {
        "r_within_site": compute_mean_correlation(sample.strata) if is_stratified else pooled_r,
        "r": pooled_r,
        "r2": np.where(np.isnan(pooled_r), np.nan, r2),
        "mae": np.abs(errors).mean(axis=0) @ fractions,
    }


def _to_fisher_z(correlations: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlations, -MAX_CORRELATION, MAX_CORRELATION))


NORMALISING_TRANSFORMS: dict[str, tuple[Callable, Callable]] = {
    "r_within_site": (_to_fisher_z, np.tanh),
    "r": (_to_fisher_z, np.tanh),
    "r2": (lambda r2: -np.log1p(-r2), lambda value: -np.expm1(-value)),
    "mae": (np.log, np.exp),
}
"""For each metric, an increasing map to an unbounded scale, and its inverse."""


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def summarise_regression_metrics(
    predictions: np.ndarray, sample: Sample, seed: int, inflation: float
) -> dict[str, float]:
    """Return `n`, and each metric with its 95% interval (`_low` and `_high`).

    An interval is Student's on the scale of `NORMALISING_TRANSFORMS`, with the bootstrap variance
    times `inflation`. `r_within_site_p` is one-sided, and is below 0.025 exactly when the interval
    is above 0.
    """
    batches = [
        compute_regression_metrics(predictions, sample, weights)
        for weights in generate_bootstrap_weights(sample.groups, seed)
    ]
    estimates = compute_regression_metrics(predictions, sample, np.ones((len(sample), 1)))
    summary: dict[str, float] = {"n": len(sample)}
    for name, (transform, inverse) in NORMALISING_TRANSFORMS.items():
        stratum_count = len(set(sample.strata)) if name == "r_within_site" else 1
        degrees_of_freedom = len(sample) - stratum_count - 2
        resampled = transform(np.concatenate([batch[name] for batch in batches]))
        finite_values = resampled[np.isfinite(resampled)]
        variance = np.nan
        if len(finite_values) and degrees_of_freedom > 0:
            # A bootstrap underestimates the variance of a correlation in a small or skewed sample.
            min_variance = 1 / degrees_of_freedom if transform is _to_fisher_z else 0
            variance = max(finite_values.var(), min_variance) * inflation

        centre = transform(estimates[name]).item()
        margin = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance)
        summary |= {
            name: estimates[name].item(),
            f"{name}_low": float(inverse(centre - margin)),
            f"{name}_high": float(inverse(centre + margin)),
        }
        if name == "r_within_site":
            summary[f"{name}_p"] = float(stats.t.sf(centre / np.sqrt(variance), degrees_of_freedom))
    return summary
