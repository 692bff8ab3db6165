"""The aggregate group outputs describe the analysis accurately, and identify no subject."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import brier_score_loss

import asd_bidsapp as asd
from asd_bidsapp.io.derivatives.model_format import read_model
from asd_bidsapp.io.derivatives.saved_model import read_fingerprints
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from tests.support.cohorts import create_dataset, make_phenotypes, simulate_time_series
from tests.support.results import KFOLD_KEYWORDS

IDENTIFIABLE_FILES = {
    "other_predictions.tsv",
    "cohort.tsv",
    "runs.tsv",
    "predictions.tsv",
    "log.txt",
    "settings.json",
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return an analysed, unbalanced dataset with clinical controls and phenotype-only motion."""
    phenotypes = make_phenotypes(72, ("A", "B")).assign(mean_fd=np.linspace(0.05, 0.3, 72), sex="M")
    phenotypes["diagnosis"] = np.resize(["ASD", "ADHD", "ADHD"], 72)
    phenotypes.loc[68:, "diagnosis"] = ["OCD", "OCD", "control", "control"]
    phenotypes.loc[9, ["site", "age", "sex"]] = "Lone", 77.7, "F"
    dataset = create_dataset(tmp_path_factory.mktemp("group"), phenotypes).add_view(mean_fd=None)
    rng = np.random.default_rng(1)
    duplicate_run = simulate_time_series(rng, 0)
    for participant_id in ("sub-001", "sub-002"):
        dataset.add_run(participant_id, duplicate_run, mean_fd=None)
    dataset.add_run("sub-007", simulate_time_series(rng, 0), entities={"run": "2"}, mean_fd=None)
    (dataset.directory / "exclude.tsv").write_text(
        "run\treason\nsub-004\twithdrew consent\nsub-005\ttwin of 006, see /home/lab/sub-006.txt\n"
        "sub-007_task-rest_run-2\tghosting\n"
    )
    study = dataset.load_study(
        control_label="ADHD",
        exclude=dataset.directory / "exclude.tsv",
        max_mean_fd=0.5,
        where="participant_id!=sub-008",
    )
    results = asd.cross_validate(study, ["ridge"], folds=5, repeats=1, permutations=99)
    results.save(dataset.get_analysis_directory())
    return dataset


def test_aggregate_outputs_omit_identifiers_and_paths(dataset):
    paths = [
        path
        for path in dataset.get_analysis_directory().rglob("*.*")
        if path.name not in IDENTIFIABLE_FILES
    ]
    file_names = {path.name for path in paths}
    assert {"report.html", "results.json", "flow.svg", "model.json"} <= file_names
    for path in paths:
        content = re.sub(rb"base64,[\w+/=]+", b"", path.read_bytes())
        assert not re.search(rb"sub-0|of 006|/home/lab", content), path
        assert str(dataset.directory).encode() not in content, path
    assert dataset.read_cohort_table().loc["sub-001", "duplicate_of"] == "sub-002"
    assert "One scan carries two diagnoses" in dataset.read_report()


def test_small_groups_are_suppressed(dataset):
    cohort = dataset.read_summary()["cohort"]
    assert all(row["n_cases"] + row["n_controls"] >= MIN_GROUP_SIZE for row in cohort["sites"])
    assert sum(row["n_cases"] + row["n_controls"] for row in cohort["sites"]) == cohort["n"]
    assert dataset.read_table("subgroups")["n"].min() >= MIN_GROUP_SIZE
    (sex_row,) = [row for row in cohort["characteristics"] if row["title"].startswith("Sex")]
    assert sex_row["values"] == [None] * 3
    assert not re.search(r"Lone|77\.7(?!%)", re.sub(r"base64,[\w+/=]+", "", dataset.read_report()))


def test_fingerprints_are_stored_outside_group_directory(dataset):
    assert not list((dataset.output_directory / "group").rglob("fingerprints*"))
    assert (dataset.output_directory / ".fingerprints/main.safetensors").exists()


def test_model_card_reports_training_accuracy(dataset):
    model = asd.estimators.load_model(dataset.get_analysis_directory() / "models/ridge")
    cohort = dataset.read_cohort_table().query("included")
    table_paths = [
        f"{participant_id}/func/{participant_id}_task-rest_atlas-Toy_desc-simple_timeseries.tsv"
        for participant_id in cohort.index
    ]
    runs = [
        pd.read_csv(dataset.output_directory / path, sep="\t").to_numpy() for path in table_paths
    ]
    correct_count = (model.predict(runs) == (cohort["diagnosis"] == "ASD")).sum()
    card = (dataset.get_analysis_directory() / "models/ridge/README.md").read_text()
    assert f"own {len(runs)} training participants" in card
    assert f"the recorded diagnosis of {correct_count}." in card


def test_outputs_use_clinical_control_name(dataset):
    summary = dataset.read_summary()
    assert "<h1>ASD against ADHD</h1>" in dataset.read_report()
    assert "tells ASD from ADHD" in summary["verdict"]["headline"]
    assert "controls" not in " ".join(summary["methods"])
    assert set(dataset.read_table("predictions")["diagnosis"]) == {"ASD", "ADHD"}


def test_methods_and_flow_report_exclusions(dataset):
    methods = " ".join(dataset.read_summary()["methods"])
    assert "a mean framewise displacement over 0.5 mm" in methods
    assert "displacement was taken from the phenotypes" in methods
    assert "excluded 1 run of participants whose other runs were analysed" in methods
    for text in (
        methods,
        dataset.read_report(),
        (dataset.get_analysis_directory() / "figures/flow.svg").read_text(),
    ):
        assert "withdrew consent: 1" in text
        assert "OCD: 2" in text


def test_baselines_match_dummy_classifier(dataset):
    is_case = dataset.read_table("predictions").query("scheme == 'kfold'")["diagnosis"] == "ASD"
    dummy = DummyClassifier().fit(is_case, is_case)
    brier = brier_score_loss(is_case, dummy.predict_proba(is_case)[:, 1])
    expected = {"accuracy": dummy.score(is_case, is_case), "brier": brier}
    assert dataset.read_summary()["baselines"] == pytest.approx(expected)
    assert f"gives an accuracy of {expected['accuracy']:.3f}" in dataset.read_report()
    assert f"fraction of cases gives {brier:.3f}" in dataset.read_report()


def test_headline_states_unmeasured_motion(tmp_path, dataset):
    study = create_dataset(tmp_path).add_view(mean_fd=None).load_study()
    headline = asd.cross_validate(study, "ridge", **KFOLD_KEYWORDS).verdict.headline
    assert "Head motion was measured for no participant" in headline
    assert "Head motion was measured" not in dataset.read_summary()["verdict"]["headline"]


def test_legacy_fingerprints_location_is_read(dataset, tmp_path):
    directory = shutil.copytree(dataset.get_analysis_directory(), tmp_path / "group/main")
    (directory / "settings.json").unlink()
    model_directory = directory / "models/ridge"
    assert read_fingerprints(model_directory, read_model(model_directory)) is None
    shutil.copy(
        dataset.output_directory / ".fingerprints/main.safetensors",
        directory / "fingerprints.safetensors",
    )
    assert list(read_fingerprints(model_directory, read_model(model_directory))) == ["Toy"]
