"""Classification metrics, with confidence intervals from a bootstrap over subjects.

A metric is computed on the pooled predictions of each repeat, and averaged over the repeats. A
resample is represented as one weight for each subject, so that many are scored at once, in memory
that is linear in the cohort size.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from asd_bidsapp.stats.splits import Sample

RESAMPLE_COUNT = 2000
RESAMPLE_BATCH_SIZE = 250
CRITICAL_Z = float(ndtri(0.975))

CROSS_VALIDATION_INFLATION = 2.0
"""The factor by which a bootstrap underestimates the variance of cross-validated metrics.

Each subject also trains the models that score the other subjects. Under the null hypothesis, the
chance similarity of two subjects therefore contributes twice, but a bootstrap counts it once.
"""


@np.errstate(invalid="ignore")
def compute_auc(
    scores: np.ndarray, labels: np.ndarray, strata: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the fraction of within-stratum case-control pairs in which the case scores higher.

    Ties count as half. The result has one value for each column of `weights`, which has shape
    (n_subjects, n_resamples) and defaults to a single column of ones.
    """
    weights = np.ones((len(scores), 1)) if weights is None else weights
    is_case = labels == 1
    # A single integer key sorts the subjects by stratum, and then by score.
    stratum_start = np.unique(strata, return_inverse=True)[1] * len(scores)
    sort_keys = stratum_start + np.unique(scores, return_inverse=True)[1]
    controls = np.flatnonzero(~is_case)[np.argsort(sort_keys[~is_case])]
    cumulative_weights = np.zeros((len(controls) + 1, weights.shape[1]), weights.dtype)
    np.cumsum(weights[controls], axis=0, out=cumulative_weights[1:])

    def count_controls_below(keys: np.ndarray) -> np.ndarray:
        return cumulative_weights[np.searchsorted(sort_keys[controls], keys[is_case])]

    earlier_strata_counts = count_controls_below(stratum_start)
    concordant_counts = (
        count_controls_below(sort_keys) + count_controls_below(sort_keys + 1)
    ) / 2 - earlier_strata_counts
    pair_counts = count_controls_below(stratum_start + len(scores)) - earlier_strata_counts
    case_weights = weights[is_case]
    concordant_total = (case_weights * concordant_counts).sum(0, float)
    return concordant_total / (case_weights * pair_counts).sum(0, float)


@np.errstate(invalid="ignore", divide="ignore")
def compute_weighted_metrics(
    probability: np.ndarray, sample: Sample, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each metric for each column of `weights`, with NaN where it is undefined.

    `probability` has shape (n_repeats, n_subjects), and `weights` has shape
    (n_subjects, n_resamples).
    """
    is_case, is_positive = sample.labels == 1, probability >= 0.5
    n_cases, n_controls = is_case @ weights, ~is_case @ weights
    true_positives = (is_positive & is_case) @ weights
    false_positives = (is_positive & ~is_case) @ weights
    sensitivity = true_positives.mean(axis=0) / n_cases
    specificity = 1 - false_positives.mean(axis=0) / n_controls

    def compute_mean_auc(strata: np.ndarray) -> np.ndarray:
        return np.mean(
            [compute_auc(repeat, sample.labels, strata, weights) for repeat in probability], 0
        )

    pooled_auc = compute_mean_auc(np.zeros(len(sample)))
    n_subjects = n_cases + n_controls
    return {
        "accuracy": (is_positive == is_case).mean(axis=0) @ weights / n_subjects,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "f1": (2 * true_positives / (true_positives + false_positives + n_cases)).mean(axis=0),
        "auc": pooled_auc,
        "auc_within_site": compute_mean_auc(sample.strata)
        if len(set(sample.strata)) > 1
        else pooled_auc,
        "brier": ((probability - is_case) ** 2).mean(axis=0) @ weights / n_subjects,
    }


def compute_metrics(probability: np.ndarray, sample: Sample) -> dict[str, float]:
    """Return the point estimate of each metric from `probability`, (n_repeats, n_subjects)."""
    metrics = compute_weighted_metrics(probability, sample, np.ones((len(sample), 1)))
    return {name: float(values[0]) for name, values in metrics.items()}


def summarise_metrics(
    probability: np.ndarray,
    sample: Sample,
    seed: int,
    inflation: float = CROSS_VALIDATION_INFLATION,
) -> dict[str, float]:
    """Return `n`, `n_cases`, and each metric with its 95% interval (`_low` and `_high`).

    Each interval is a Wilson interval for the effective sample size: the number of independent
    subjects that gives the bootstrap variance times `inflation`. `auc_within_site_p` is one-sided
    and uses the same size, so it is below 0.025 exactly when the interval is above 0.5.
    """
    batches = [
        compute_weighted_metrics(probability, sample, weights)
        for weights in generate_bootstrap_weights(sample.groups, seed)
    ]
    nominal_sizes = _compute_nominal_sizes(sample)
    summary: dict[str, float] = {"n": len(sample), "n_cases": int(sample.labels.sum())}
    for name, value in compute_metrics(probability, sample).items():
        resampled = np.concatenate([batch[name] for batch in batches])
        effective_size = _estimate_effective_size(value, resampled, nominal_sizes[name]) / inflation
        low, high = compute_wilson_interval(value, effective_size)
        summary |= {name: value, f"{name}_low": low, f"{name}_high": high}
        if name == "auc_within_site":
            summary[f"{name}_p"] = float(ndtr((0.5 - value) * 2 * np.sqrt(effective_size)))
    return summary


def generate_bootstrap_weights(groups: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield batches of cluster bootstrap counts, of shape (n_subjects, n_resamples).

    Each group, such as a family or a set of repeated scans, is drawn as one unit.
    """
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    probabilities = np.full(len(unique_groups), 1 / len(unique_groups))
    rng = np.random.default_rng(seed)
    for start in range(0, RESAMPLE_COUNT, RESAMPLE_BATCH_SIZE):
        counts = rng.multinomial(
            len(unique_groups), probabilities, min(RESAMPLE_BATCH_SIZE, RESAMPLE_COUNT - start)
        )
        yield counts.T.astype(np.float32)[group_indices]


def _estimate_effective_size(value: float, resampled: np.ndarray, nominal_size: float) -> float:
    """Return the binomial sample size that has the variance of `resampled`.

    It is capped at `nominal_size`, because a bootstrap finds no variance in a perfect score, or in
    a site's only case.
    """
    finite_values = resampled[np.isfinite(resampled)]
    variance = finite_values.var(dtype=float) if len(finite_values) else 0
    return min(value * (1 - value) / variance, nominal_size) if variance > 1e-12 else nominal_size


def compute_wilson_interval(value: float, sample_size: float) -> tuple[float, float]:
    """Return the 95% interval of a proportion `value` of `sample_size` trials."""
    if np.isnan(value) or not sample_size > 0:
        return np.nan, np.nan
    centre = (value * sample_size + CRITICAL_Z**2 / 2) / (sample_size + CRITICAL_Z**2)
    margin = (
        CRITICAL_Z
        * np.sqrt(max(value * (1 - value), 0) * sample_size + CRITICAL_Z**2 / 4)
        / (sample_size + CRITICAL_Z**2)
    )
    return max(float(centre - margin), 0.0), min(float(centre + margin), 1.0)


@np.errstate(invalid="ignore", divide="ignore")
def _compute_nominal_sizes(sample: Sample) -> dict[str, float]:
    """Return, for each metric, the number of Bernoulli trials with its variance at chance."""

    def compute_auc_size(strata: np.ndarray) -> float:
        stratum_codes = np.unique(strata, return_inverse=True)[1]
        case_counts = np.bincount(stratum_codes, sample.labels)
        stratum_sizes = np.bincount(stratum_codes)
        pair_counts = case_counts * (stratum_sizes - case_counts)
        # From the variance of the Mann-Whitney statistic.
        return 3 * pair_counts.sum() ** 2 / (pair_counts @ (stratum_sizes + 1))

    n_cases = sample.labels.sum()
    n_controls = len(sample) - n_cases
    return {
        "accuracy": len(sample),
        "balanced_accuracy": 4 * n_cases * n_controls / len(sample),
        "sensitivity": n_cases,
        "specificity": n_controls,
        "f1": 2 * n_cases,
        "auc": compute_auc_size(np.zeros(len(sample))),
        "auc_within_site": compute_auc_size(sample.strata),
        # Squared errors have a much smaller variance than Bernoulli trials.
        "brier": 100 * len(sample),
    }


def compute_predictive_values(
    sensitivity: float, specificity: float, prevalence: float
) -> tuple[float, float]:
    """Return the positive and the negative predictive value at `prevalence`."""
    true_positives = sensitivity * prevalence
    false_negatives = (1 - sensitivity) * prevalence
    true_negatives = specificity * (1 - prevalence)
    false_positives = (1 - specificity) * (1 - prevalence)
    return (
        true_positives / (true_positives + false_positives or np.nan),
        true_negatives / (true_negatives + false_negatives or np.nan),
    )


def compute_calibration_curve(
    probability: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean probability and the fraction of cases in quantile bins, at equal priors.

    scikit-learn's `calibration_curve` cannot weight the classes.
    """
    n_bins = int(np.clip(len(labels) // 30, 2, 10))
    labels = np.tile(labels, len(probability))
    probability, weights = probability.ravel(), 1 / np.bincount(labels)[labels]
    bins = np.array_split(np.argsort(probability, kind="stable"), n_bins)
    predicted = [np.average(probability[rows], weights=weights[rows]) for rows in bins]
    observed = [np.average(labels[rows], weights=weights[rows]) for rows in bins]
    return np.array(predicted), np.array(observed)
