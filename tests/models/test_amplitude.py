"""Damping of the component along the mean connectome."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from asd_bidsapp.models.amplitude import DampedFeatures
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.imputation import impute_edges


@given(st.integers(0, 999))
def test_damping_matches_regression_on_mean(seed):
    rng = np.random.default_rng(seed)
    values = (rng.standard_normal((30, 40)) + 1).astype(np.float32)
    values[::2] *= rng.random((15, 40)) >= 0.2
    rows, weights = rng.permutation(30)[:20], rng.standard_normal((20, 3))
    imputed, means = impute_edges(Features(values), rows)
    regression = LinearRegression(fit_intercept=False).fit(means[:, None], imputed.values.T)
    expected = imputed.values - 0.4 * regression.predict(means[:, None]).T

    features = DampedFeatures(imputed, rows, means)
    np.testing.assert_allclose(features.values, expected, atol=1e-5)
    np.testing.assert_allclose(features.gram, expected @ expected.T, atol=1e-3)
    np.testing.assert_allclose(
        features.combine_rows(rows, weights), expected[rows].T @ weights, atol=1e-4
    )
    np.testing.assert_allclose(features.take(rows, [1, 5]), expected[rows][:, [1, 5]], atol=1e-5)
