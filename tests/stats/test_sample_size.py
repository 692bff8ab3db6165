"""The projected learning curve against SciPy, and the test set sizes against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from asd_bidsapp.stats.metrics import summarise_metrics
from asd_bidsapp.stats.regression_metrics import summarise_regression_metrics
from asd_bidsapp.stats.sample_size import (
    compute_auc_test_size,
    compute_correlation_test_size,
    extrapolate_effects,
    project_learning_curve,
)
from asd_bidsapp.stats.splits import Sample, draw_nested_subsets

SIZES, NEW_SIZES = np.array([25, 50, 100, 150, 200]), np.array([400, 800])
SIMULATION_COUNT = 400


def compute_curve(sizes, limit, half_size):
    return limit * np.sqrt(sizes / (sizes + half_size))


@given(st.integers(0, 99), st.floats(20, 400))
def test_extrapolation_matches_curve_fit(seed, half_size):
    effects = compute_curve(SIZES, 1.5, half_size) + np.random.default_rng(seed).normal(0, 0.02, 5)
    parameters, _ = optimize.curve_fit(
        compute_curve, SIZES, effects, (1, 100), SIZES**-0.5, bounds=(0, np.inf)
    )
    actual = extrapolate_effects(SIZES, effects[:, None], NEW_SIZES)[:, 0]
    np.testing.assert_allclose(actual, compute_curve(NEW_SIZES, *parameters), rtol=0.02)


def test_reference_study_shifts_curve():
    effects = compute_curve(SIZES + 250, 1.5, 500)
    actual = extrapolate_effects(SIZES, effects[:, None], NEW_SIZES, reference_size=1000)[:, 0]
    np.testing.assert_allclose(actual, compute_curve(NEW_SIZES + 250, 1.5, 500), rtol=0.02)


def test_projection_interval_scales_with_inflation():
    effects = compute_curve(SIZES, 1.5, 100)
    resampled = effects[:, None] * np.random.default_rng(0).normal(1, 0.1, 4000)
    projection = project_learning_curve(SIZES, effects, resampled, NEW_SIZES, inflation=4)
    expected = np.outer([1, 1 - 0.392, 1 + 0.392], compute_curve(NEW_SIZES, 1.5, 100))
    np.testing.assert_allclose(projection, expected, rtol=0.03)


@given(st.integers(0, 99))
def test_subsets_are_nested_stratified_and_keep_groups(seed):
    rng = np.random.default_rng(seed)
    sample = Sample(np.arange(160) // 80, np.arange(160) // 2 % 2, np.arange(160) // 2)
    masks = draw_nested_subsets(sample, (1 / 8, 1 / 4, 3 / 4), rng)
    assert [np.bincount(sample.labels[mask]).tolist() for mask in masks] == [
        [10, 10],
        [20, 20],
        [60, 60],
    ]
    assert (masks[0] <= masks[1]).all()
    assert (masks[1] <= masks[2]).all()
    assert all((mask[::2] == mask[1::2]).all() for mask in masks)


@pytest.mark.parametrize(("auc", "case_fraction"), [(0.65, 0.5), (0.72, 0.25), (0.85, 0.5)])
def test_auc_test_size_gives_80_percent_power(few_resamples, auc, case_fraction):
    """The test is that of a saved model on a new cohort."""
    size, rng = compute_auc_test_size(auc, case_fraction), np.random.default_rng(0)
    labels = (np.arange(size) < case_fraction * size).astype(int)
    sample = Sample(labels, np.zeros(size), np.arange(size))
    scores = rng.normal(2**0.5 * stats.norm.ppf(auc) * labels, size=(SIMULATION_COUNT, 1, size))
    p_values = [summarise_metrics(row, sample, 0, 1)["auc_within_site_p"] for row in scores]
    assert np.less(p_values, 0.025).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("correlation", [0.25, 0.6])
def test_correlation_test_size_gives_80_percent_power(few_resamples, correlation):
    size, rng = compute_correlation_test_size(correlation), np.random.default_rng(0)
    draws = rng.multivariate_normal(
        [0, 0], [[1, correlation], [correlation, 1]], (SIMULATION_COUNT, size)
    )
    p_values = [
        summarise_regression_metrics(x[None], Sample(y, np.zeros(size), np.arange(size)), 0, 1)[
            "r_within_site_p"
        ]
        for x, y in draws.transpose(0, 2, 1)
    ]
    assert np.less(p_values, 0.025).mean() == pytest.approx(0.8, abs=0.06)
