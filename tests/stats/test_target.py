"""Tests of both targets against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

from asd_bidsapp.stats.splits import Sample, make_kfold_splits
from asd_bidsapp.stats.target import BinaryTarget, ContinuousTarget


def test_missing_diagnosis_is_unlabelled():
    target, column = BinaryTarget(), pd.Series([1, None, 0, 0], dtype="Int64")
    labels = target.encode_labels(column)
    assert target.is_labelled(labels).tolist() == [True, False, True, True]
    assert target.count_classes(labels[target.is_labelled(labels)]).tolist() == [2, 1]


@given(st.integers(0, 99), st.integers(1, 29))
def test_weights_and_metrics_match_sklearn(seed, case_count):
    rng, target = np.random.default_rng(seed), BinaryTarget()
    labels = rng.permutation(np.arange(30) < case_count).astype(int)
    predictions = target.to_predictions(rng.standard_normal(30).round(1))

    one_hot_labels, weights = target.build_network_targets(labels)
    np.testing.assert_array_equal(one_hot_labels.argmax(axis=1), labels)
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", labels))
    expected = {
        "accuracy": accuracy_score(labels, predictions >= 0.5),
        "auc": roc_auc_score(labels, predictions),
    }
    assert target.compute_fold_metrics(predictions, labels) == pytest.approx(expected)


@given(st.integers(0, 99), st.sampled_from([1e-4, 1, 1e6]))
def test_continuous_calibration_matches_least_squares(seed, unit):
    rng = np.random.default_rng(seed)
    outputs = rng.standard_normal(60)
    labels = unit * (50 + 2 * outputs + rng.standard_normal(60))
    slope, midpoint = ContinuousTarget().fit_calibration(outputs, labels)
    expected = LinearRegression().fit(outputs[:, None], labels).predict(outputs[:, None])
    np.testing.assert_allclose(slope * (outputs - midpoint), expected)


def test_anticorrelated_outputs_keep_order_and_predict_mean():
    outputs = np.linspace(-1, 1, 30)
    slope, midpoint = ContinuousTarget().fit_calibration(outputs, 100 - outputs)
    assert slope > 0
    np.testing.assert_allclose(slope * (outputs - midpoint), 100, atol=0.06)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=50))
def test_tied_values_split_into_equal_halves(values):
    labels = np.array(values, float)
    classes = ContinuousTarget().stratify_labels(labels)
    assert classes.sum() == len(labels) // 2
    assert labels[classes == 0].max() <= labels[classes == 1].min()


def test_continuous_folds_balance_quartiles_and_sites():
    labels = np.random.default_rng(0).lognormal(size=200)
    sample = Sample(labels, np.resize(["A", "B"], 200), np.arange(200))
    stratified = ContinuousTarget().stratify_sample(sample)
    for split in make_kfold_splits(stratified, np.ones(200, bool), 5, 1, 0):
        quartile_counts = np.bincount(pd.qcut(labels, 4, labels=False)[split.test])
        assert np.abs(quartile_counts - 10).max() <= 1
        assert abs((sample.strata[split.test] == "A").sum() - 20) <= 2


def test_continuous_stratum_effect_matches_scipy():
    rng = np.random.default_rng(0)
    strata = np.resize([0, 1, 2], 60)
    labels = strata + rng.standard_normal(60)
    correlation, p = ContinuousTarget().compute_stratum_effect(labels, strata)
    groups = [labels[strata == stratum] for stratum in range(3)]
    f_statistic = stats.f_oneway(*groups).statistic
    assert correlation**2 == pytest.approx(2 * f_statistic / (2 * f_statistic + 57))
    assert p == pytest.approx(stats.kruskal(*groups).pvalue)


@pytest.mark.parametrize("target", [BinaryTarget(), ContinuousTarget()])
def test_effect_size_is_invertible_and_zero_at_chance(target):
    metrics = np.array([target.chance, 0.6, 0.9])
    effect_sizes = target.to_effect_size(metrics)
    assert effect_sizes[0] == 0
    np.testing.assert_allclose(target.from_effect_size(effect_sizes), metrics)
