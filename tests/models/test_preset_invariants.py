"""Invariants of every preset under both schedules and targets, and of scikit-learn estimators.

For `combined`, these cover its confounds model, and `integration/test_model_pairs.py` its weights.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from asd_bidsapp.errors import DataError
from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.presets import build_presets
from asd_bidsapp.models.transforms import RegressOut
from asd_bidsapp.stats.target import ContinuousTarget
from tests.support.classifiers import (
    CPU,
    fit_classifier,
    make_classification,
    make_regression,
    make_training_set,
    shrink_network,
)

TRAINING_ROWS, TEST_ROWS = np.arange(120), np.arange(120, 180)
FIRST_TEST_ROW = TEST_ROWS[0]
VALUES, LABELS = make_classification(180, effect=1.6)
MODELS = {
    **{name: model for name, model in build_presets().items() if isinstance(model, Model)},
    **{
        f"{name}-paper": build_presets("paper")[name] for name in ("heinsfeld-dae", "heinsfeld-mlp")
    },
    "pipeline": Model(classifier=make_pipeline(StandardScaler(copy=False), LogisticRegression())),
}


def perturb_test_subjects(values=VALUES):
    """Return `values` with noise in every test row except `FIRST_TEST_ROW`."""
    values, rows = values.copy(), TEST_ROWS[1:]
    values[rows] = 5 + 3 * np.random.default_rng(1).standard_normal(values[rows].shape)
    return values


FEATURES = Features(VALUES)
TRAINING_SETS = {
    "default": make_training_set(FEATURES, LABELS, TRAINING_ROWS),
    "perturbed test subjects": make_training_set(perturb_test_subjects(), LABELS, TRAINING_ROWS),
    "single test subject": make_training_set(VALUES[: FIRST_TEST_ROW + 1], LABELS, TRAINING_ROWS),
    "117 subjects": make_training_set(FEATURES, LABELS, TRAINING_ROWS[3:]),
    "50 subjects": make_training_set(FEATURES, LABELS, TRAINING_ROWS[70:]),
}


@cache
def fit_training_sets(classifier, set_names, runtime):
    """Fit the named `TRAINING_SETS` in one call. Cached, because presets share classifiers."""
    training_sets = [TRAINING_SETS[name] for name in set_names]
    return list(shrink_network(classifier).fit_many(training_sets, runtime))


def compute_logits(model, *set_names, runtime=CPU):
    fits = fit_training_sets(model.classifier, set_names, runtime)
    return [
        model.probe.compute_logits(fit, TRAINING_SETS[name]) if model.probe else fit.logits
        for name, fit in zip(set_names, fits, strict=True)
    ]


def is_redundant(name):
    """Return whether another model has the same code path, apart from one option."""
    return name.startswith(("yin-tuned-", "heinsfeld-mlp")) and name != "yin-tuned-linear-svm"


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.slow) if is_redundant(name) else name
        for name in MODELS
    ]
)
def model(request):
    return MODELS[request.param]


def test_cases_score_above_controls(model):
    (logits,) = compute_logits(model, "default")
    assert roc_auc_score(LABELS[TEST_ROWS], logits[TEST_ROWS]) > 0.85


def test_logit_ignores_other_test_subjects(model):
    """A training set has no test labels, so only the features of test subjects could leak."""
    (expected,) = compute_logits(model, "default")
    for set_name in ("perturbed test subjects", "single test subject"):
        (actual,) = compute_logits(model, set_name)
        assert actual[FIRST_TEST_ROW] == pytest.approx(expected[FIRST_TEST_ROW], abs=1e-4)


@pytest.mark.parametrize("name", ["dae", "ridge"])
def test_regress_out_ignores_other_test_subjects(name):
    def compute_logit(values, ages):
        metadata = pd.DataFrame({"age": ages})
        transform = RegressOut(("age",)).fit(values[TRAINING_ROWS], metadata.iloc[TRAINING_ROWS])
        residuals = transform.transform(values, metadata)
        training_set = make_training_set(residuals, LABELS, TRAINING_ROWS)
        fit = fit_classifier(shrink_network(MODELS[name].classifier), training_set)
        return fit.logits[FIRST_TEST_ROW]

    ages = np.linspace(8, 30, 180)
    perturbed_ages = np.where(np.arange(180) > FIRST_TEST_ROW, 99, ages)
    actual = compute_logit(perturb_test_subjects(), perturbed_ages)
    assert actual == pytest.approx(compute_logit(VALUES, ages), abs=1e-4)


def test_parallel_batch_matches_separate_fits(model):
    set_names = "default", "117 subjects", "50 subjects"
    batch_logits = compute_logits(model, *set_names, runtime=Runtime("cpu", worker_count=2))
    for set_name, batched in zip(set_names, batch_logits, strict=True):
        (separate,) = compute_logits(model, set_name)
        np.testing.assert_allclose(separate[TEST_ROWS], batched[TEST_ROWS], rtol=0.02, atol=0.02)


@pytest.mark.parametrize("name", [name for name in MODELS if not MODELS[name].probe])
def test_predictor_reproduces_fit_logits(name):
    (fit,) = fit_training_sets(MODELS[name].classifier, ("default",), CPU)
    np.testing.assert_allclose(fit.predictor.predict_logits(VALUES), fit.logits, atol=2e-3)
    if stack := fit.predictor.to_layer_stack():
        basis = np.eye(150) if stack.basis is None else stack.basis
        product = np.linalg.multi_dot([basis, *(weights for weights, _ in stack.layers)])
        feature_weights = fit.predictor.compute_feature_weights()
        np.testing.assert_allclose(feature_weights, product[:, 0], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["dae", "ridge", "heinsfeld-svm", "pipeline"])
def test_unbalanced_cohort_gives_calibrated_logits(name):
    values, labels = make_classification(2300, n_features=400, effect=0.45, case_fraction=0.2)
    fit = fit_classifier(MODELS[name].classifier, make_training_set(values, labels, np.arange(300)))
    case_logits, control_logits = (fit.logits[300:][labels[300:] == label] for label in (1, 0))
    sensitivity, specificity = (case_logits > 0).mean(), (control_logits < 0).mean()
    # A network's logits have a higher variance in the minority class, which lowers its recall.
    assert abs(sensitivity - specificity) < (0.2 if name == "dae" else 0.15)
    # For Gaussian classes, the variance of the true log odds equals the difference of their means.
    mean_difference = case_logits.mean() - control_logits.mean()
    assert mean_difference == pytest.approx(control_logits.var(), rel=0.45)


@pytest.mark.parametrize("name", ["yin-dnn", "confounds"])
def test_constant_features_give_even_odds(name):
    """Graph features are constant if no edge reaches the threshold."""
    training_set = make_training_set(np.full_like(VALUES, 0.3), LABELS, TRAINING_ROWS)
    assert np.abs(fit_classifier(MODELS[name].classifier, training_set).logits).max() < 0.1


def test_identical_connectomes_raise_data_error():
    training_set = make_training_set(np.full_like(VALUES, 0.3), LABELS, TRAINING_ROWS)
    with pytest.raises(DataError, match="the same connectome"):
        fit_classifier(MODELS["dae"].classifier, training_set)


REGRESSION_VALUES, TARGET_VALUES = make_regression(180, n_features=60)
REGRESSORS = {
    **{
        name: model.to_regression().classifier
        for name, model in MODELS.items()
        if model.to_regression()
    },
    "pipeline": Model(classifier=make_pipeline(StandardScaler(), LinearRegression())).classifier,
}


def fit_regressor(name, values=REGRESSION_VALUES, labels=TARGET_VALUES):
    options = {"target": ContinuousTarget(), "strata": TRAINING_ROWS % 3}
    return fit_classifier(
        REGRESSORS[name], make_training_set(values, labels, TRAINING_ROWS, **options)
    )


def test_regression_presets_are_those_documented():
    assert list(REGRESSORS) == ["dae", "mlp", "ridge", "confounds", "combined", "pipeline"]
    assert build_presets()["ensemble"].to_regression()
    assert not build_presets("paper")["ensemble"].to_regression()


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressor_invariants(name):
    fit = fit_regressor(name)
    predicted, observed = fit.logits[TEST_ROWS], TARGET_VALUES[TEST_ROWS]
    assert r2_score(observed, predicted) > 0.85
    assert np.polyfit(predicted, observed, 1)[0] == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(
        fit.predictor.predict_logits(REGRESSION_VALUES), fit.logits, atol=0.02
    )

    for values in (
        perturb_test_subjects(REGRESSION_VALUES),
        REGRESSION_VALUES[: FIRST_TEST_ROW + 1],
    ):
        actual = fit_regressor(name, values).logits[FIRST_TEST_ROW]
        assert actual == pytest.approx(predicted[0], abs=0.01)

    rescaled = fit_regressor(name, labels=TARGET_VALUES / 1e5 - 3e-3).logits[TEST_ROWS]
    np.testing.assert_allclose((rescaled + 3e-3) * 1e5, predicted, atol=0.05)


@pytest.mark.parametrize("name", ["dae", "mlp", "ridge", "heinsfeld-svm", "pipeline"])
def test_held_out_logits_of_random_labels_are_at_chance(name):
    """The in-sample logits of these labels are almost perfect, so stacking cannot use them."""
    labels = np.random.default_rng(0).permutation(LABELS)
    fit = fit_classifier(
        MODELS[name].classifier, make_training_set(FEATURES, labels, TRAINING_ROWS)
    )
    assert roc_auc_score(labels[TRAINING_ROWS], fit.logits[TRAINING_ROWS]) > 0.85
    assert roc_auc_score(labels[TRAINING_ROWS], fit.held_out_logits) < 0.62
