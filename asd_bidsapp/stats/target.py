"""The variable to predict: its coding, stratification, loss, calibration and metrics.

Splitting, training and evaluation consult a `Target` for whatever depends on the kind of variable.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit, ndtr, ndtri

from asd_bidsapp.stats import calibration, regression_metrics, sample_size
from asd_bidsapp.stats.metrics import compute_auc, compute_weighted_metrics, summarise_metrics
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.stacking import Stacking, fit_linear_stacking, fit_logistic_stacking

CASE, CONTROL, UNLABELLED = 1, 0, -1
PROBABILITY_DECIMALS = 6
STRATUM_MEAN_FRACTION = 0.4
"""At 0 a regression spends its weights on recognising sites; at 1 it ignores all they show."""
MAX_METRIC = 0.999
"""Keeps the effect size of a perfect score finite."""


class Target(ABC):
    """A kind of variable to predict.

    *Labels* are its observed values, as an array with one element for each subject. *Scores* are a
    model's calibrated outputs, and *predictions* are the scores in the units of the output tables.
    """

    column: str
    """The column of the cohort table that has the labels."""
    primary_metric: ClassVar[str]
    """The column of `metrics.tsv` that the verdict is based on."""
    chance: ClassVar[float]
    """The value of `primary_metric` for random predictions."""
    loss: ClassVar[Literal["cross_entropy", "squared_error"]]
    """The loss function of a network."""
    output_count: ClassVar[int]
    """The number of output units of a network."""
    compared_metrics: ClassVar[tuple[str, ...]]
    """The keys of `compute_fold_metrics`, on which models are compared."""

    @abstractmethod
    def encode_labels(self, column: pd.Series) -> np.ndarray:
        """Return the labels for a cohort's `column`, which may have missing values."""

    @abstractmethod
    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the `labels` that are not missing."""

    @abstractmethod
    def stratify_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the class, 0 or 1, of each label. Every fold is balanced in these classes."""

    @abstractmethod
    def build_network_targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets, of shape (n_subjects, `output_count`), and the weights of `loss`."""

    @abstractmethod
    def fit_calibration(
        self, outputs: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `slope` and `midpoint`, such that the scores are `slope * (outputs - midpoint)`.

        `outputs` must be held out. The first axis indexes subjects, and each column is calibrated
        separately.
        """

    @abstractmethod
    def compute_ensemble_weight(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Return a model's weight in an ensemble, from its held-out `outputs`."""

    @abstractmethod
    def to_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Convert scores to predictions."""

    @abstractmethod
    def to_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Convert predictions to scores."""

    @abstractmethod
    def fit_stacking(self, scores: np.ndarray, labels: np.ndarray) -> Stacking:
        """Return the best weighted sum of held-out `scores`, of shape (n_subjects, n_models)."""

    @abstractmethod
    def compute_stratum_effect(self, labels: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
        """Return the primary metric of each stratum's mean label as a score, and a p-value."""

    @abstractmethod
    def compute_weighted_metrics(
        self, predictions: np.ndarray, sample: Sample, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return each metric for each column of `weights`, of shape (n_subjects, n_resamples)."""

    @abstractmethod
    def to_effect_size(self, metric: np.ndarray) -> np.ndarray:
        """Convert the primary metric to a signal-to-noise ratio, which is 0 at chance."""

    @abstractmethod
    def from_effect_size(self, effect_size: np.ndarray) -> np.ndarray:
        """Convert a signal-to-noise ratio to the primary metric."""

    @abstractmethod
    def compute_test_size(self, metric: float, labels: np.ndarray) -> int:
        """Return the test subjects like `labels` that give 80% power, at a primary `metric`."""

    @abstractmethod
    def compute_statistic(
        self, scores: np.ndarray, labels: np.ndarray, strata: np.ndarray
    ) -> float:
        """Return the primary metric within `strata`, for permutation tests and model selection."""

    @abstractmethod
    def compute_fold_metrics(self, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return each of `compared_metrics` for one test fold."""

    @abstractmethod
    def summarise_metrics(
        self, predictions: np.ndarray, sample: Sample, seed: int, inflation: float
    ) -> dict[str, float]:
        """Return a row of `metrics.tsv`, for `predictions` of shape (n_repeats, n_subjects).

        `inflation` multiplies the bootstrap variance.
        """

    def to_training_labels(self, labels: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
        """Return the values that ridge and the networks fit. Calibration uses `labels` instead."""
        return labels

    def stratify_sample(self, sample: Sample) -> Sample:
        """Return `sample` with its classes as the labels, as the splitters require."""
        return Sample(self.stratify_labels(sample.labels), sample.strata, sample.groups)

    def count_classes(self, labels: np.ndarray) -> np.ndarray:
        """Return the sizes of the classes 0 and 1. No label may be missing."""
        return np.bincount(self.stratify_labels(labels), minlength=2)


@dataclass(frozen=True)
class BinaryTarget(Target):
    """A diagnosis, coded as `CASE`, `CONTROL` or `UNLABELLED`. Cases are the positive class.

    Scores are log odds at equal priors, and predictions are probabilities.
    """

    column = "label"
    primary_metric = "auc_within_site"
    chance = 0.5
    loss = "cross_entropy"
    output_count = 2
    compared_metrics = ("accuracy", "auc")

    def encode_labels(self, column: pd.Series) -> np.ndarray:
        """Return integer labels, with `UNLABELLED` for a missing diagnosis."""
        return column.astype(float).fillna(UNLABELLED).to_numpy(int)

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the cases and the controls."""
        return labels != UNLABELLED

    def stratify_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels`, which are classes already."""
        return labels

    def build_network_targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one-hot targets, and weights that balance the classes."""
        return np.eye(2)[labels], len(labels) / 2 / np.bincount(labels)[labels]

    def fit_calibration(
        self, outputs: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Calibrate to log odds, with Gaussian classes of a common variance."""
        return calibration.fit_calibration(outputs, labels)

    def compute_ensemble_weight(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Return the difference between the mean log odds of the classes."""
        return calibration.compute_class_separation(outputs, labels)

    def to_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Convert log odds to probabilities, rounded as in the output tables."""
        return expit(scores).round(PROBABILITY_DECIMALS)

    def to_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Convert probabilities to finite log odds."""
        min_probability = 10.0**-PROBABILITY_DECIMALS
        return logit(predictions.clip(min_probability, 1 - min_probability))

    def fit_stacking(self, scores: np.ndarray, labels: np.ndarray) -> Stacking:
        """Stack by logistic regression."""
        return fit_logistic_stacking(scores, labels)

    def compute_stratum_effect(self, labels: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
        """Return the AUC of each stratum's fraction of cases, and a chi-squared p-value."""
        counts = pd.crosstab(strata, labels)
        if min(counts.shape) < 2:
            return np.nan, np.nan
        case_fraction = (counts[CASE] / counts.sum(axis=1))[strata].to_numpy()
        p_value = stats.chi2_contingency(counts, correction=False).pvalue
        return self.compute_statistic(case_fraction, labels, np.zeros(len(labels))), p_value

    def compute_weighted_metrics(
        self, predictions: np.ndarray, sample: Sample, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the classification metrics."""
        return compute_weighted_metrics(predictions, sample, weights)

    def to_effect_size(self, metric: np.ndarray) -> np.ndarray:
        """Convert an AUC to the separation of Gaussian classes, d'."""
        return np.sqrt(2) * ndtri(np.clip(metric, 1 - MAX_METRIC, MAX_METRIC))

    def from_effect_size(self, effect_size: np.ndarray) -> np.ndarray:
        """Convert d' to an AUC."""
        return ndtr(effect_size / np.sqrt(2))

    def compute_test_size(self, metric: float, labels: np.ndarray) -> int:
        """Return the test size for an AUC, with the fraction of cases of `labels`."""
        return sample_size.compute_auc_test_size(min(metric, MAX_METRIC), labels.mean())

    def compute_statistic(
        self, scores: np.ndarray, labels: np.ndarray, strata: np.ndarray
    ) -> float:
        """Return the AUC within `strata`."""
        return compute_auc(scores, labels, strata).item()

    def compute_fold_metrics(self, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the accuracy and the AUC."""
        return {
            "accuracy": float(np.mean((predictions >= 0.5) == labels)),
            "auc": self.compute_statistic(predictions, labels, np.zeros(len(labels))),
        }

    def summarise_metrics(
        self, predictions: np.ndarray, sample: Sample, seed: int, inflation: float
    ) -> dict[str, float]:
        """Return the classification metrics, with their 95% intervals."""
        return summarise_metrics(predictions, sample, seed, inflation)


@dataclass(frozen=True)
class ContinuousTarget(Target):
    """A numeric variable, with NaN where it is missing. Scores and predictions are in its units."""

    name: str = "target"
    """The variable's name in the outputs."""
    column: str = "target"

    primary_metric = "r_within_site"
    chance = 0.0
    loss = "squared_error"
    output_count = 1
    compared_metrics = ("r", "mae")

    def encode_labels(self, column: pd.Series) -> np.ndarray:
        """Return the values as floats."""
        return column.to_numpy(float)

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the values that are not NaN."""
        return np.isfinite(labels)

    def stratify_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return 1 for the upper half of `labels`, and 0 for the lower half."""
        return _assign_quantiles(labels, 2)

    def stratify_sample(self, sample: Sample) -> Sample:
        """Return `sample` with halves as the labels, and with each stratum split into quartiles."""
        stratum_codes = np.unique(sample.strata, return_inverse=True)[1]
        strata = 4 * stratum_codes + _assign_quantiles(sample.labels, 4)
        return Sample(self.stratify_labels(sample.labels), strata, sample.groups)

    def to_training_labels(self, labels: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
        """Subtract `STRATUM_MEAN_FRACTION` of each stratum's mean, from each column of `labels`."""
        if strata is None:
            return labels
        means = pd.DataFrame(labels).groupby(strata).transform("mean").to_numpy()
        return labels - STRATUM_MEAN_FRACTION * means.reshape(labels.shape)

    def build_network_targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return z-scores, so that one learning rate suits any unit, and equal weights."""
        return ((labels - labels.mean()) / (labels.std() or 1))[:, None], np.ones(len(labels))

    def fit_calibration(
        self, outputs: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Calibrate by least squares."""
        return calibration.fit_linear_calibration(outputs, labels)

    def compute_ensemble_weight(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Return the ratio of the explained to the unexplained variance."""
        return calibration.compute_signal_to_noise(outputs, labels)

    def to_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores`, which are predictions already."""
        return scores

    def to_scores(self, predictions: np.ndarray) -> np.ndarray:
        """Return `predictions`, which are scores already."""
        return predictions

    def fit_stacking(self, scores: np.ndarray, labels: np.ndarray) -> Stacking:
        """Stack by least squares."""
        return fit_linear_stacking(scores, labels)

    def compute_stratum_effect(self, labels: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
        """Return the correlation with each stratum's mean, and a Kruskal-Wallis p-value."""
        by_stratum = pd.Series(labels).groupby(strata)
        if by_stratum.ngroups < 2 or not np.ptp(labels):
            return np.nan, np.nan
        means = by_stratum.transform("mean").to_numpy()
        p_value = stats.kruskal(*(values for _, values in by_stratum)).pvalue
        return self.compute_statistic(means, labels, np.zeros(len(labels))), p_value

    def compute_weighted_metrics(
        self, predictions: np.ndarray, sample: Sample, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the regression metrics."""
        return regression_metrics.compute_regression_metrics(predictions, sample, weights)

    def to_effect_size(self, metric: np.ndarray) -> np.ndarray:
        """Convert a correlation to the ratio of the explained to the residual deviation."""
        correlation = np.clip(metric, -MAX_METRIC, MAX_METRIC)
        return correlation / np.sqrt(1 - correlation**2)

    def from_effect_size(self, effect_size: np.ndarray) -> np.ndarray:
        """Convert that ratio to a correlation."""
        return effect_size / np.sqrt(1 + effect_size**2)

    def compute_test_size(self, metric: float, labels: np.ndarray) -> int:
        """Return the test size for a correlation."""
        return sample_size.compute_correlation_test_size(min(metric, MAX_METRIC))

    def compute_statistic(
        self, scores: np.ndarray, labels: np.ndarray, strata: np.ndarray
    ) -> float:
        """Return the correlation within `strata`."""
        return regression_metrics.compute_correlation(scores, labels, strata).item()

    def compute_fold_metrics(self, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the correlation, if there are three subjects, and the mean absolute error."""
        correlation = self.compute_statistic(predictions, labels, np.zeros(len(labels)))
        return {
            "r": correlation if len(labels) > 2 else np.nan,
            "mae": float(np.abs(predictions - labels).mean()),
        }

    def summarise_metrics(
        self, predictions: np.ndarray, sample: Sample, seed: int, inflation: float
    ) -> dict[str, float]:
        """Return the regression metrics, with their 95% intervals."""
        return regression_metrics.summarise_regression_metrics(predictions, sample, seed, inflation)


def _assign_quantiles(values: np.ndarray, quantile_count: int) -> np.ndarray:
    """Return each value's quantile index. Ties are split, so that the quantiles have one size."""
    return np.argsort(np.argsort(values, kind="stable")) * quantile_count // max(len(values), 1)
