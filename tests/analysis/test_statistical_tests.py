"""Correlations with clinical variables, and permutation tests."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

import asd_bidsapp as asd
from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.analysis.statistical_tests import run_permutation_test
from asd_bidsapp.io.derivatives.model_format import serialise_model
from asd_bidsapp.models.linear import Ridge
from tests.support.clinical_cohort import select_included_subjects
from tests.support.results import KFOLD_KEYWORDS


def test_severity_correlation_equals_partial_rank_correlation(clinical_dataset, clinical_results):
    predictions = clinical_results.predictions.query("model == 'ridge' and scheme == 'kfold'")
    scores = logit(predictions.set_index("participant_id")["probability"])
    subject_table = select_included_subjects(clinical_dataset.phenotypes).assign(score=scores)
    cases = subject_table.query("diagnosis == 'ASD'")
    ranks = cases.assign(score=cases["score"].rank(), ADOS=cases["ADOS"].rank())
    residuals = [smf.ols(f"{name} ~ site", ranks).fit().resid for name in ("score", "ADOS")]

    actual = clinical_results.tables["correlations"].iloc[0]
    assert actual["r"] == pytest.approx(stats.pearsonr(*residuals).statistic, abs=1e-4)
    assert actual["n"] == len(cases)
    assert actual["p_holm"] < 0.05


def test_confounds_model_omits_correlated_variable(clinical_results):
    description = serialise_model(clinical_results.models["confounds"])["model.json"]
    assert b"FIQ" in description
    assert b"ADOS" not in description


class RefittedRidge(Ridge):
    """A subclass has no closed-form permutation test, so it is refitted to each permutation."""


def fit_permutations(study, models, permutation_count):
    plan = asd.plan_analysis(study, models, **KFOLD_KEYWORDS | {"permutations": permutation_count})
    return FittedPlan(plan, asd.run_fits(plan))


def test_refitted_null_distribution_equals_closed_form(clinical_dataset):
    study, refitted_model = clinical_dataset.load_study(), asd.Model(classifier=RefittedRidge())
    actual, _ = run_permutation_test(fit_permutations(study, {"custom": refitted_model}, 19))
    expected, _ = run_permutation_test(fit_permutations(study, ["ridge"], 19))
    np.testing.assert_allclose(actual.null, expected.null)


def test_explicit_permutation_count_tests_primary_model(clinical_dataset):
    models = {"custom": LogisticRegression(), "secondary": "ridge"}
    _, summary = run_permutation_test(fit_permutations(clinical_dataset.load_study(), models, 3))
    assert summary.model == "custom"
