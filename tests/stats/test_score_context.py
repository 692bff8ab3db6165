"""One score among the training scores: percentiles against SciPy, and error rates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

from asd_bidsapp.stats.predictions import compute_percentiles
from asd_bidsapp.stats.score_context import estimate_error_rate


@given(st.integers(0, 99))
def test_percentiles_match_scipy(seed):
    values, controls = np.random.default_rng(seed).random((2, 30)).round(1)
    values[0] = np.nan
    expected = stats.percentileofscore(controls, values, kind="mean")
    np.testing.assert_allclose(compute_percentiles(values, controls), expected)


@pytest.mark.parametrize("probability", [0.2, 0.4, 0.6, 0.75])
def test_calibrated_score_is_wrong_as_often_as_it_says(probability):
    """The cases are a fifth of the cohort, and the rate is for equal priors."""
    rng = np.random.default_rng(0)
    controls, cases = (
        expit(rng.normal(-0.5, 1, (1, 40_000))),
        expit(rng.normal(0.5, 1, (1, 10_000))),
    )
    error = estimate_error_rate(probability, controls, cases)
    assert error.rate == pytest.approx(min(probability, 1 - probability), abs=0.025)


@pytest.mark.parametrize("repeat_count", [1, 5])
def test_interval_counts_subjects_not_repeats(repeat_count):
    controls = np.tile(np.r_[np.full(45, 0.1), np.full(5, 0.8)], (repeat_count, 1))
    cases = np.tile(np.r_[np.full(35, 0.45), np.full(15, 0.8)], (repeat_count, 1))
    expected = 0.25, *proportion_confint(5, 20, method="wilson"), 20
    assert estimate_error_rate(0.51, controls, cases) == pytest.approx(expected)


def test_unseen_side_has_no_error_rate():
    assert (
        estimate_error_rate(0.9, np.full((1, 20), 0.2), np.full((1, 20), 0.4)).neighbour_count == 0
    )
