"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import asd_bidsapp as asd
from asd_bidsapp.estimators import Classifier, Connectomes, Regressor, TrainedModel
from tests.support.cohorts import create_dataset, make_phenotypes, simulate_time_series

PLAN_OPTIONS = {"schemes": ["kfold"], "folds": 3, "repeats": 1, "permutations": 0}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    dataset = create_dataset(tmp_path_factory.mktemp("estimators"), make_phenotypes(36))
    return dataset.add_view(effect=0.6).load_study()


def test_pipeline_accepts_dataframes_and_string_labels():
    rng, diagnoses = np.random.default_rng(0), pd.Series(["ASD", "control"] * 20)
    region_names = [f"r{index}" for index in range(24)]
    runs = [
        pd.DataFrame(simulate_time_series(rng, diagnosis == "ASD"), columns=region_names)
        for diagnosis in diagnoses
    ]
    steps = Connectomes().set_output(transform="pandas"), Classifier("ridge", random_state=None)
    pipeline = clone(make_pipeline(*steps))
    assert cross_val_score(pipeline, runs, diagnoses, cv=4, scoring="roc_auc").min() > 0.9
    assert pipeline.fit(runs, diagnoses).predict(runs).tolist() == diagnoses.tolist()
    assert pipeline[-1].feature_names_in_[0] == "r0 -- r1"
    with pytest.raises(ValueError, match="50 volumes; at least 78 are required"):
        pipeline.predict([simulate_time_series(rng, 0, n_volumes=50)])


def test_trained_model_rejects_cross_validation(study):
    model = TrainedModel(asd.cross_validate(study, "ridge", **PLAN_OPTIONS).models["ridge"])
    rng = np.random.default_rng(0)
    runs = [simulate_time_series(rng, 0) for _ in range(10)]
    with pytest.raises(ValueError, match="is already trained"):
        cross_val_score(model, runs, np.arange(10) % 2, cv=2)


@pytest.mark.slow
def test_embeddings_are_independent_of_labels(study):
    embeddings = asd.cross_validate(study, ["dae", "ridge"], **PLAN_OPTIONS).codes
    assert list(embeddings) == ["dae"]
    assert embeddings["dae"].index.equals(study.features().index)

    true_labels = study.people["label"].to_numpy(int)
    edges = Connectomes().fit_transform(study.read_all_runs(study.views[0]))
    for labels in (true_labels, true_labels[::-1], np.arange(36) < 18):
        actual = Classifier().fit(edges, labels).encode(edges)
        np.testing.assert_allclose(actual, embeddings["dae"], atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", ["ridge", "confounds", pytest.param("dae", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("estimator_class", [Classifier, Regressor])
def test_preset_passes_estimator_checks(estimator_class, model):
    checks = check_estimator(estimator_class(model, "cpu"), on_fail=None)
    failures = {
        check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"
    }
    assert failures == {}
    assert len(checks) > 50
