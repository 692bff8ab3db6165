"""Imputation of missing edges with their training mean."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer

from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.imputation import impute_edges


@given(st.integers(0, 999), st.floats(0, 0.5))
def test_imputation_matches_scikit_learn(seed, missing_fraction):
    rng = np.random.default_rng(seed)
    values = (rng.standard_normal((30, 40)) + 1).astype(np.float32)
    values[::2] *= rng.random((15, 40)) >= missing_fraction
    rows, weights = rng.permutation(30)[:20], rng.standard_normal((20, 3))
    imputer = SimpleImputer(missing_values=0).fit(values[rows])
    expected = imputer.transform(values)

    features, means = impute_edges(Features(values), rows)
    np.testing.assert_allclose(means, imputer.statistics_, atol=1e-5)
    np.testing.assert_allclose(features.values, expected, atol=1e-5)
    np.testing.assert_allclose(features.gram, expected @ expected.T, atol=1e-3)
    np.testing.assert_allclose(
        features.combine_rows(rows, weights), expected[rows].T @ weights, atol=1e-4
    )
    np.testing.assert_allclose(features.take(rows, [1, 5]), expected[rows][:, [1, 5]], atol=1e-5)
