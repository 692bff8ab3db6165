"""Paired comparisons of models, on the same folds."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from asd_bidsapp.stats.metrics import RESAMPLE_COUNT, generate_bootstrap_weights
from asd_bidsapp.stats.predictions import Predictions, PredictionsByModel
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import Target

MIN_BOOTSTRAP_SITES = 5
"""Fewer sites have too few distinct resamples for a confidence interval."""
MIN_BOOTSTRAP_SUBJECTS = 20
FOLD_TEST_NAME = "corrected resampled t-test"
SITE_TEST_NAME = "bootstrap over sites"
SUBJECT_TEST_NAME = "bootstrap over participants"


class MetricDifference(NamedTuple):
    """A mean difference, its 95% interval and two-sided p-value. The fields are column names."""

    difference: float
    difference_low: float = np.nan
    difference_high: float = np.nan
    p: float = np.nan


COMPARISON_COLUMNS = [
    "model",
    "reference",
    "scheme",
    "metric",
    "test",
    "n_folds",
    *MetricDifference._fields,
]


def compare_models(
    predictions: PredictionsByModel,
    primary_model: str,
    sample: Sample,
    seed: int,
    target: Target,
    extra_pairs: Sequence[tuple[str, str]] = (),
) -> pd.DataFrame:
    """Return the table for `comparisons.tsv`. `predictions` is keyed by model and scheme.

    Every model is compared with `primary_model`. `extra_pairs` adds (model, reference) pairs.
    """
    fold_tables = {
        key: compute_fold_metrics(value, sample, target) for key, value in predictions.items()
    }
    rows = []
    pairs = [(model, primary_model) for model, _ in predictions if model != primary_model]
    schemes = dict.fromkeys(scheme for _, scheme in predictions)
    for (model, reference), scheme in product(dict.fromkeys([*pairs, *extra_pairs]), schemes):
        fold_table = fold_tables[model, scheme]
        for metric in target.compared_metrics:
            differences = (fold_table[metric] - fold_tables[reference, scheme][metric]).dropna()
            if scheme == "site":
                site_sizes = fold_table.loc[differences.index, "n"].to_numpy()
                test_name = SITE_TEST_NAME
                result = run_site_bootstrap(differences.to_numpy(), site_sizes, seed)
            elif len(fold_table) == 1:
                pair = predictions[model, scheme], predictions[reference, scheme]
                test_name = SUBJECT_TEST_NAME
                result = run_subject_bootstrap(*pair, metric, sample, seed, target)
            else:
                n_folds = int(predictions[model, scheme].folds.max())
                test_name = FOLD_TEST_NAME
                result = run_corrected_t_test(differences.to_numpy(), n_folds)
            reported_test = None if np.isnan(result.p) else test_name
            rows.append(
                [model, reference, scheme, metric, reported_test, len(differences), *result]
            )
    # Round, so that a tie is exactly 0.
    table = pd.DataFrame(rows, columns=COMPARISON_COLUMNS).round({"difference": 12})
    p_values = table.dropna(subset="p").groupby(["reference", "scheme", "metric"])["p"]
    return table.assign(p_holm=p_values.transform(lambda p: multipletests(p, method="holm")[1]))


def compute_fold_metrics(predictions: Predictions, sample: Sample, target: Target) -> pd.DataFrame:
    """Return the size and the metrics of each fold of each repeat."""
    labels, rows = sample.labels[predictions.rows], []
    for values, folds in zip(predictions.values, predictions.folds, strict=True):
        for fold in np.unique(folds):
            test_mask = folds == fold
            metrics = target.compute_fold_metrics(values[test_mask], labels[test_mask])
            rows.append({"n": test_mask.sum(), **metrics})
    return pd.DataFrame(rows)


def run_corrected_t_test(differences: np.ndarray, n_folds: int) -> MetricDifference:
    """Test the mean difference over folds with overlapping training sets.

    This is the corrected resampled t-test of Nadeau and Bengio (2003).
    """
    difference_count = len(differences)
    if difference_count < 2:
        return MetricDifference(differences.mean() if difference_count else np.nan)
    variance = (1 / difference_count + 1 / (n_folds - 1)) * differences.var(ddof=1)
    return _run_t_test(differences.mean(), variance, difference_count - 1)


def run_site_bootstrap(
    differences: np.ndarray, site_sizes: np.ndarray, seed: int
) -> MetricDifference:
    """Test the mean difference over sites, weighted by `site_sizes`.

    With few sites, percentile intervals are too narrow, so the bootstrap variance is used in a
    t-test.
    """
    mean = np.average(differences, weights=site_sizes) if len(site_sizes) else np.nan
    if len(site_sizes) < MIN_BOOTSTRAP_SITES:
        return MetricDifference(mean)
    site_indices = np.random.default_rng(seed).integers(
        len(site_sizes), size=(RESAMPLE_COUNT, len(site_sizes))
    )
    resampled_means = np.average(
        differences[site_indices], axis=1, weights=site_sizes[site_indices]
    )
    degrees_of_freedom = len(site_sizes) - 1
    return _run_t_test(
        mean, resampled_means.var() * len(site_sizes) / degrees_of_freedom, degrees_of_freedom
    )


def run_subject_bootstrap(
    predictions: Predictions,
    reference_predictions: Predictions,
    metric: str,
    sample: Sample,
    seed: int,
    target: Target,
) -> MetricDifference:
    """Test the difference in `metric` on a single test set, by resampling its subjects."""
    test_sample = sample[predictions.rows]

    def compute_differences(weights: np.ndarray) -> np.ndarray:
        first, second = (
            target.compute_weighted_metrics(model.values, test_sample, weights)[metric]
            for model in (predictions, reference_predictions)
        )
        return first - second

    difference = compute_differences(np.ones((len(test_sample), 1))).item()
    group_count = len(np.unique(test_sample.groups))
    if np.isnan(difference) or group_count < MIN_BOOTSTRAP_SUBJECTS:
        return MetricDifference(difference)
    batches = map(compute_differences, generate_bootstrap_weights(test_sample.groups, seed))
    return _run_t_test(difference, np.nanvar(np.concatenate(list(batches))), group_count - 1)


def _run_t_test(mean: float, variance: float, degrees_of_freedom: int) -> MetricDifference:
    standard_error = np.sqrt(variance)
    if standard_error < 1e-12:
        return MetricDifference(mean, mean, mean, float(abs(mean) < 1e-12))
    low, high = stats.t.interval(0.95, degrees_of_freedom, mean, standard_error)
    return MetricDifference(
        mean, low, high, 2 * stats.t.sf(abs(mean) / standard_error, degrees_of_freedom)
    )
