"""The permutation test of the mean connectivity between pairs of networks."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from asd_bidsapp.stats.permutation import compare_network_pairs
from asd_bidsapp.stats.splits import Sample


def simulate_network_pairs(seed):
    """Return 20 correlated pairs that are confounded by site and age; only pair 0 has an effect."""
    rng = np.random.default_rng(seed)
    site, age = np.arange(60) % 2, rng.standard_normal(60)
    labels = (site + age + rng.standard_normal(60) > 0.5).astype(int)
    means = rng.standard_normal((60, 20)) + (site + age + rng.standard_normal(60))[:, None]
    means[:, 0] += 4 * labels
    sample = Sample(labels, site.astype(str), np.arange(60))
    return means, sample, pd.DataFrame({"age": age})


def test_corrected_p_has_power_and_controls_errors():
    rejections = []
    for seed in range(60):
        p_corrected = compare_network_pairs(*simulate_network_pairs(seed), seed).p_corrected
        rejections.append([p_corrected[0] < 0.05, p_corrected[1:].min() < 0.05])
    power, family_wise_error_rate = np.mean(rejections, axis=0)
    assert power > 0.9
    assert family_wise_error_rate <= 0.1


def test_uncorrected_p_approximates_least_squares():
    means, sample, confounds = simulate_network_pairs(seed=59)
    table = confounds.assign(pair=means[:, 3], label=sample.labels, site=sample.strata)[:40]
    expected = smf.ols("pair ~ label + site + age", table).fit().pvalues["label"]
    actual = compare_network_pairs(means[:40], sample[np.arange(40)], confounds[:40], 0).p[3]
    assert actual == pytest.approx(expected, abs=0.04)
