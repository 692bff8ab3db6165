"""Connectivity measures and windows, compared with nilearn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.connectome import ConnectivityMeasure
from scipy.linalg import logm
from sklearn.covariance import ShrunkCovariance
from sklearn.preprocessing import normalize, scale

from asd_bidsapp.timeseries.connectivity import (
    Recipe,
    choose_window_length,
    compute_log_euclidean,
    split_into_windows,
)
from tests.support.signals import simulate_correlated_regions

UPPER_TRIANGLE = np.triu_indices(12, 1)


def prepend_empty_region(values):
    return np.column_stack([np.full(len(values), np.nan), values])


@given(st.integers(0, 99), st.integers(5, 40), st.integers(2, 30))
def test_log_euclidean_matches_matrix_logarithm(seed, n_volumes, n_regions):
    values = simulate_correlated_regions(seed, n_volumes, n_regions) * 40 + 1000
    expected = logm(0.5 * np.corrcoef(values.T) + 0.5 * np.eye(n_regions))
    np.testing.assert_allclose(compute_log_euclidean(values), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("connectivity", "nilearn_kind", "shrinkage"),
    [
        ("pearson", "correlation", 0),
        ("partial", "partial correlation", 0.5),
        ("tangent", "tangent", 0.5),
    ],
)
def test_connectomes_match_nilearn(connectivity, nilearn_kind, shrinkage):
    runs = [simulate_correlated_regions(seed) for seed in range(12)]
    measure = ConnectivityMeasure(ShrunkCovariance(shrinkage=shrinkage), kind=nilearn_kind)
    expected = measure.fit(runs[:8]).transform(runs)[:, *UPPER_TRIANGLE]
    recipe = Recipe(connectivity)
    state = recipe.fit_state([[run] for run in runs[:8]])
    actual = [recipe.compute_features([run], state) for run in runs]
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@given(st.lists(st.integers(40, 300), min_size=1, max_size=3), st.integers(10, 40))
def test_fewest_equal_windows_cover_every_volume(run_lengths, window_length):
    runs = [np.arange(length)[:, None] + 1000 * index for index, length in enumerate(run_lengths)]
    windows = split_into_windows(runs, window_length)
    assert {len(window) for window in windows} == {window_length}
    assert len(windows) == sum(-(-length // window_length) for length in run_lengths)
    assert set(np.concatenate(windows).ravel()) == set(np.concatenate(runs).ravel())


@pytest.mark.parametrize(("interval", "expected"), [(None, 78), (3.0, 78), (1.5, 78), (0.8, 195)])
def test_fast_sampling_lengthens_default_window(interval, expected):
    assert choose_window_length([400], interval) == expected
    assert choose_window_length([400, 60], interval) == 60


@pytest.mark.parametrize("connectivity", ["pearson", "partial"])
@pytest.mark.parametrize("n_volumes", [8, 60])
def test_empty_region_adds_only_zero_edges(connectivity, n_volumes):
    values, recipe = simulate_correlated_regions(0, n_volumes), Recipe(connectivity)
    edges = recipe.compute_features([prepend_empty_region(values)])
    assert not edges[:12].any()
    np.testing.assert_allclose(edges[12:], recipe.compute_features([values]), atol=1e-6)


@pytest.mark.parametrize("n_volumes", [8, 60])
def test_log_euclidean_edges_scale_with_coverage(n_volumes):
    values, coverage = simulate_correlated_regions(0, n_volumes), 12 / 13
    actual = compute_log_euclidean(prepend_empty_region(values))
    expected = coverage * logm(np.eye(12) + np.corrcoef(values.T) / coverage)
    assert not actual[0].any()
    np.testing.assert_allclose(actual[1:, 1:][UPPER_TRIANGLE], expected[UPPER_TRIANGLE], atol=1e-6)


def test_coverage_scaling_prevents_edge_inflation():
    rng = np.random.default_rng(0)
    run = rng.standard_normal((78, 8)) @ rng.standard_normal((8, 200))
    run += 2 * rng.standard_normal(run.shape)
    recipe = Recipe("logeuclid", 78)
    incomplete = recipe.compute_features([np.where(np.arange(200) < 60, np.nan, run)])
    is_observed = incomplete != 0
    expected_deviation = recipe.compute_features([run])[is_observed].std()
    corrected_error = abs(incomplete[is_observed].std() - expected_deviation)
    uncorrected_error = abs(recipe.compute_features([run[:, 60:]]).std() - expected_deviation)
    assert corrected_error < uncorrected_error / 3


def test_default_edges_use_spatial_signs():
    values = simulate_correlated_regions(0)
    correlations = np.corrcoef(normalize(scale(values)).T)
    expected = logm((correlations + np.eye(12)) / 2)[UPPER_TRIANGLE]
    np.testing.assert_allclose(Recipe("logeuclid").compute_features([values]), expected, atol=1e-6)


def test_edge_average_skips_runs_with_empty_region():
    complete, incomplete = simulate_correlated_regions(0), simulate_correlated_regions(1)
    incomplete[:, 0] = np.nan
    edges = Recipe("pearson").compute_features([complete, incomplete])
    np.testing.assert_allclose(edges[:11], np.corrcoef(complete.T)[0, 1:], atol=1e-6)
