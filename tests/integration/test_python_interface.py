"""The public Python interface, compared with the command and extended with custom models."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import asd_bidsapp as asd
from asd_bidsapp.estimators import Classifier, Connectomes, load_model
from tests.support.cohorts import (
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)

PLAN_OPTIONS = {"schemes": ["kfold"], "folds": 3, "repeats": 1, "permutations": 0}
COMMAND_OPTIONS = ("--schemes", "kfold", "--folds", 3, "--repeats", 1, "--seed", 4)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return a dataset with two atlases, after the group level."""
    dataset = create_dataset(tmp_path_factory.mktemp("python"), make_phenotypes(36))
    dataset.add_view(effect=0.6)
    dataset.add_view(effect=0.6, seed=1, n_regions=16, regions=make_regions(16, "Zed"))
    dataset.run_group_level(*COMMAND_OPTIONS)
    return dataset


@pytest.fixture(scope="module")
def study(dataset):
    phenotype_file = dataset.bids_directory / "participants.tsv"
    return asd.load_study(str(dataset.output_directory), phenotypes=str(phenotype_file))


@dataclass
class SiteMeanCentring:
    """A transform that also asserts that it is fitted to training rows, without their labels."""

    def fit(self, features, metadata):
        assert not {"label", "written", "diagnosis"} & set(metadata)
        self.training_ids = set(metadata.index)
        self.site_means = pd.DataFrame(features).groupby(metadata["site"].to_numpy()).mean()
        return self

    def transform(self, features, metadata):
        assert len(self.training_ids) in (24, 36)
        return features - self.site_means.loc[metadata["site"]].to_numpy()


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def compute_max_site_mean(features, sites):
    return pd.DataFrame(features).groupby(sites).mean().abs().max(axis=None)


def test_pickled_stages_match_command(dataset, study, tmp_path):
    models = ["dae", "ridge", "confounds"]
    plan = copy_by_pickle(asd.plan_analysis(copy_by_pickle(study), models, seed=4, **PLAN_OPTIONS))
    results = copy_by_pickle(asd.evaluate(plan, copy_by_pickle(asd.run_fits(plan))))
    pd.testing.assert_frame_equal(
        results.predictions.drop(columns="protocol"),
        dataset.read_table("predictions").drop(columns="protocol"),
    )
    report_file = results.save(tmp_path / "analysis")
    for name in ("predictions.tsv", "metrics.tsv", "edges.tsv", "models/dae/weights.safetensors"):
        expected = (dataset.get_analysis_directory() / name).read_bytes()
        assert (report_file.parent / name).read_bytes() == expected


def test_nipype_plugin_matches_local_execution(dataset, tmp_path):
    (plugin_file := tmp_path / "plugin.yml").write_text("plugin: MultiProc")
    options = "--use-plugin", plugin_file, "--analysis-label", "plugin"
    dataset.run_group_level(*COMMAND_OPTIONS, *options)
    # The networks train in different batches, which changes the rounding.
    for name in ("predictions", "regions"):
        actual, expected = dataset.read_table(name, "plugin"), dataset.read_table(name)
        pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def test_custom_classifiers_share_folds_and_report(study, tmp_path):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    models = {"ridge": "ridge", "custom": pipeline, "forest": RandomForestClassifier(10)}
    results = asd.cross_validate(study, models, **PLAN_OPTIONS)
    assert results.metrics["model"].tolist() == list(models)
    assert set(results.comparisons["model"]) == {"custom", "forest"}
    assert (results.predictions.groupby("participant_id")["fold"].nunique() == 1).all()
    assert asd.cross_validate(study, models, **PLAN_OPTIONS).predictions.equals(results.predictions)

    features, predictions = study.features(), results.predictions.query("model == 'custom'")
    for fold, test_rows in predictions.groupby("fold"):
        training_rows = predictions[predictions["fold"] != fold]
        fitted_pipeline = clone(pipeline).fit(
            features.loc[training_rows["participant_id"]], training_rows["diagnosis"] == "ASD"
        )
        expected = fitted_pipeline.decision_function(features.loc[test_rows["participant_id"]])
        assert test_rows["probability"].iloc[expected.argsort()].is_monotonic_increasing

    assert "LogisticRegression()" in results.save(tmp_path / "analysis").read_text()
    assert [path.name for path in (tmp_path / "analysis/models").iterdir()] == ["ridge"]


def test_transform_is_fitted_per_training_fold(study):
    model = asd.Model(classifier=LogisticRegression(), transforms=[SiteMeanCentring()])
    plan = asd.plan_analysis(study, {"custom": model}, **PLAN_OPTIONS)
    training_set, _ = plan.tasks[0].build_training_set(worker_count=1)
    features, rows = training_set.features.values, training_set.rows
    sites = study.people["site"].to_numpy()
    assert compute_max_site_mean(features[rows], sites[rows]) < 1e-6
    assert compute_max_site_mean(features, sites) > 1e-3
    results = asd.evaluate(plan, asd.run_fits(plan))
    assert results.metrics["auc"][0] > 0.8
    assert "went through SiteMeanCentring" in " ".join(results.summary.methods)


def test_ensemble_uses_all_available_views(study):
    results = asd.cross_validate(study, "ensemble", **PLAN_OPTIONS)
    assert {member.view[0] for member in results.models["ensemble"].members} == {"Toy", "Zed"}


@pytest.mark.parametrize("connectivity", ["logeuclid", "tangent"])
def test_estimator_pipeline_matches_command_model(tmp_path, connectivity):
    dataset, rng = create_dataset(tmp_path, make_phenotypes(30)), np.random.default_rng(0)
    labels = (dataset.phenotypes["diagnosis"] == "ASD").to_numpy(int)
    training_runs = [
        simulate_time_series(rng, 0.6 * label, n_volumes=80 + index)
        for index, label in enumerate(labels)
    ]
    for participant_id, run in zip(
        dataset.phenotypes["participant_id"], training_runs, strict=True
    ):
        dataset.add_run(participant_id, run)
    dataset.run_group_level("--models", "dae", "--connectivity", connectivity, "--schemes", "site")
    pipeline = make_pipeline(Connectomes(connectivity), Classifier("dae", "cpu"))
    test_runs = [simulate_time_series(rng, 0.3, n_volumes=100) for _ in range(5)]
    expected = load_model(dataset.get_analysis_directory() / "models/dae").predict_proba(test_runs)
    actual = pipeline.fit(training_runs, labels).predict_proba(test_runs)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
