"""Associations with confounds, compared with statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.contingency_tables import StratifiedTable

from asd_bidsapp.stats.confounds import (
    compute_association,
    compute_qcfc,
    compute_rank_association,
    run_stratified_trend_test,
)
from asd_bidsapp.stats.target import BinaryTarget
from tests.support.classifiers import make_classification
from tests.support.samples import make_sample


def test_association_matches_cluster_robust_regression():
    rng = np.random.default_rng(0)
    sample = make_sample(rng.integers(2, size=48), family_size=2)
    confounds = pd.DataFrame({"motion": rng.random(48) + 0.2 * sample.labels})
    score = 0.3 * sample.labels + confounds["motion"].to_numpy() + rng.standard_normal(48)
    design = np.column_stack([pd.get_dummies(sample.strata, dtype=float), confounds])
    regression = OLS(score, np.column_stack([sample.labels, design])).fit(
        cov_type="cluster", cov_kwds={"groups": sample.groups}
    )
    actual = compute_association(score, sample.labels, sample, confounds)
    assert actual.p == pytest.approx(stats.t.sf(regression.tvalues[0], 24 - design.shape[1] - 1))
    residuals = [OLS(variable, design).fit().resid for variable in (score, sample.labels)]
    assert actual.correlation == pytest.approx(stats.pearsonr(*residuals).statistic)


def test_rank_association_matches_spearman_omitting_missing():
    values, labels = make_classification()
    covariate = pd.Series(values[:, 0] + values[:, 1]).mask(np.arange(90) < 9)
    actual = compute_rank_association(values[:, 0], covariate, make_sample(labels, n_sites=1))
    expected = stats.spearmanr(values[9:, 0], covariate[9:]).statistic
    assert actual.correlation == pytest.approx(expected)


def test_stratum_effect_matches_chi_squared_test():
    _, labels = make_classification()
    sites = make_sample(labels).strata
    _, p_value = BinaryTarget().compute_stratum_effect(labels, sites)
    assert p_value == pytest.approx(stats.chi2_contingency(pd.crosstab(sites, labels)).pvalue)


def test_qcfc_matches_partial_correlation_with_motion():
    rng = np.random.default_rng(0)
    mean_fd, sites, centroids = rng.random(40), np.arange(40) % 2, rng.random((10, 3))
    distances = np.linalg.norm(centroids[:, None] - centroids, axis=2)[np.triu_indices(10, 1)]
    edges = rng.standard_normal((40, 45)) + np.outer(mean_fd, 3 / distances) + sites[:, None]
    actual = compute_qcfc(edges, mean_fd, sites, pd.DataFrame(index=range(40)), centroids)
    fits = [OLS(edge, np.column_stack([mean_fd, sites, 1 - sites])).fit() for edge in edges.T]
    t_values = np.array([fit.tvalues[0] for fit in fits])
    np.testing.assert_allclose(actual.correlations, t_values / np.sqrt(t_values**2 + 37))
    assert actual.significant_fraction == np.mean([fit.pvalues[0] < 0.05 for fit in fits])
    expected_dependence = stats.spearmanr(t_values, distances).statistic
    assert actual.distance_dependence == pytest.approx(expected_dependence)


@pytest.mark.parametrize("seed", range(5))
def test_trend_test_matches_mantel_haenszel(seed):
    rng = np.random.default_rng(seed)
    strata, labels = rng.integers(3, size=90), rng.integers(2, size=90)
    values = (rng.random(90) < 0.2 + 0.1 * strata + 0.2 * labels).astype(float)
    expected = StratifiedTable.from_data(0, 1, 2, np.column_stack([values, labels, strata]))
    assert run_stratified_trend_test(values, labels, strata) == pytest.approx(
        expected.test_null_odds().pvalue
    )
    assert np.isnan(run_stratified_trend_test(0.1 + strata, labels, strata))
