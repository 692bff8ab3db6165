"""The weights of `combined`, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression

from asd_bidsapp.stats.stacking import MIN_WEIGHT, fit_linear_stacking, fit_logistic_stacking


def simulate_scores(seed):
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((200, 2))
    return scores, scores @ [1.0, 2.0] + rng.standard_normal(200)


@given(st.integers(0, 99))
def test_logistic_stacking_matches_sklearn(seed):
    scores, liability = simulate_scores(seed)
    labels = (liability > 1).astype(int)
    expected = LogisticRegression(class_weight="balanced", tol=1e-8).fit(scores, labels)
    weights, intercept = fit_logistic_stacking(scores, labels)
    np.testing.assert_allclose(
        [*weights, intercept], np.r_[expected.coef_[0], expected.intercept_], atol=1e-3
    )


@given(st.integers(0, 99), st.sampled_from([1e-5, 1, 1e6]))
def test_linear_stacking_matches_sklearn(seed, unit):
    scores, labels = (unit * (values + 10) for values in simulate_scores(seed))
    expected = LinearRegression().fit(scores, labels)
    weights, intercept = fit_linear_stacking(scores, labels)
    np.testing.assert_allclose([*weights, intercept], [*expected.coef_, expected.intercept_])


def test_model_below_chance_gets_minimum_weight():
    scores, liability = simulate_scores(0)
    scores[:, 0] *= -1
    assert fit_linear_stacking(scores, liability).weights[0] == pytest.approx(MIN_WEIGHT)
    labels = (liability > 0).astype(int)
    assert fit_logistic_stacking(scores, labels).weights[0] == pytest.approx(MIN_WEIGHT)
