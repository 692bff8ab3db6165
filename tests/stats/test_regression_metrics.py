"""The metrics of a continuous target, against SciPy, statsmodels, scikit-learn and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mean_absolute_error, r2_score

from asd_bidsapp.stats.regression_metrics import (
    compute_correlation,
    compute_regression_metrics,
    summarise_regression_metrics,
)
from asd_bidsapp.stats.splits import Sample


def simulate_predictions(seed, subject_count=60, correlation=0.5, site_effect=3):
    rng = np.random.default_rng(seed)
    strata = np.resize([0, 1, 2], subject_count)
    predicted, noise = rng.standard_normal((2, subject_count))
    observed = correlation * predicted + (1 - correlation**2) ** 0.5 * noise
    sample = Sample(observed + site_effect * strata, strata, np.arange(subject_count))
    return predicted + site_effect * strata, sample


@given(st.integers(0, 99))
def test_weighted_metrics_match_libraries_on_repeated_rows(seed):
    predicted, sample = simulate_predictions(seed)
    counts = np.random.default_rng(seed).integers(0, 3, 60)
    table = pd.DataFrame({"x": predicted, "y": sample.labels, "site": sample.strata})
    table = table.iloc[np.repeat(np.arange(60), counts)]
    residuals = [smf.ols(f"{name} ~ C(site)", table).fit().resid for name in "xy"]
    expected = {
        "r_within_site": stats.pearsonr(*residuals).statistic,
        "r": stats.pearsonr(table["x"], table["y"]).statistic,
        "r2": r2_score(table["y"], table["x"]),
        "mae": mean_absolute_error(table["y"], table["x"]),
    }
    metrics = compute_regression_metrics(predicted[None], sample, counts[:, None])
    assert {name: values.item() for name, values in metrics.items()} == pytest.approx(expected)


def test_constant_variables_give_nan_or_zero():
    strata, values = np.repeat([0, 1], 5), np.arange(10.0)
    assert np.isnan(compute_correlation(values, 0.1 + 7 * strata, strata))
    assert compute_correlation(0.1 + 7 * strata, values, strata) == 0


def test_interval_matches_fisher_interval_of_scipy():
    predicted, sample = simulate_predictions(0, 400, site_effect=0)
    summary = summarise_regression_metrics(predicted[None], sample, 0, inflation=1)
    expected = stats.pearsonr(predicted, sample.labels).confidence_interval()
    assert (summary["r_low"], summary["r_high"]) == pytest.approx(expected, abs=0.01)


def test_intervals_cover_population_values(few_resamples):
    predicted, sample = simulate_predictions(0, 300_000)
    population = compute_regression_metrics(predicted[None], sample, np.ones((300_000, 1)))
    table = pd.DataFrame(
        summarise_regression_metrics(predicted[None], sample, 0, inflation=1)
        for predicted, sample in map(simulate_predictions, range(1, 201))
    )
    for name, (value,) in population.items():
        assert ((table[f"{name}_low"] < value) & (value < table[f"{name}_high"])).mean() > 0.9
    assert ((table["r_within_site_p"] < 0.025) == (table["r_within_site_low"] > 0)).all()


def test_repeated_scans_do_not_narrow_interval():
    predicted, sample = simulate_predictions(0)
    rows = np.repeat(np.arange(60), 4)
    once = summarise_regression_metrics(predicted[None], sample, 0, 1)
    repeated = summarise_regression_metrics(predicted[None, rows], sample[rows], 0, 1)
    assert repeated["r_within_site_low"] == pytest.approx(once["r_within_site_low"], abs=0.06)
