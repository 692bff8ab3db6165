"""The cohort of a reference study that has earlier analyses, and its overlap with the target."""

import json
import shutil

import numpy as np
import pytest

import asd_bidsapp as asd
from tests.support.cohorts import (
    QUICK_OPTIONS,
    create_dataset,
    make_phenotypes,
    simulate_time_series,
)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return a dataset whose `main` and `quality` analyses have different exclusion lists."""
    directory = tmp_path_factory.mktemp("reference")
    phenotypes = make_phenotypes(48).assign(diagnosis=np.resize(["ASD", "control", "ADHD"], 48))
    dataset = create_dataset(directory, phenotypes).add_view(seed=7)
    time_series = simulate_time_series(np.random.default_rng(0), 0)
    dataset.add_run("sub-004", time_series, entities={"run": "2"})
    (directory / "main.txt").write_text("sub-001 withdrew\nsub-003\nsub-004_task-rest_run-2\n")
    dataset.run_group_level(
        *("--models", "ridge", *QUICK_OPTIONS, "--permutations", 0),
        *("--exclude", directory / "main.txt", "--where", "participant_id!=sub-002"),
    )
    (directory / "quality.txt").write_text("sub-005 withdrew\n")
    dataset.run_group_level("--quality-only", "--exclude", directory / "quality.txt")
    return dataset


@pytest.mark.parametrize("has_table", [False, True])
def test_reference_retains_recorded_exclusions(reference, tmp_path, has_table):
    target = create_dataset(tmp_path, make_phenotypes(24)).add_view(seed=8)
    table_path = reference.bids_directory / "participants.tsv" if has_table else None
    study = target.load_study(reference=reference.output_directory, reference_phenotypes=table_path)
    subject_table = study.reference.study.people
    assert subject_table.index[:2].tolist() == ["004", "007"]
    assert subject_table.loc["004", "runs"] == 1


def test_analysis_records_unlabelled_diagnoses_and_control_name(reference):
    cohort = reference.read_cohort_table()
    assert cohort["diagnosis"].tolist() == reference.phenotypes["diagnosis"].tolist()
    settings_path = reference.get_analysis_directory() / "settings.json"
    assert "control_name" in json.loads(settings_path.read_text())


def test_outputs_report_reference_name_and_overlap(reference, tmp_path):
    phenotypes = make_phenotypes(24)
    phenotypes.loc[23, "diagnosis"] = None
    phenotypes.loc[22, "diagnosis"] = "control"
    target = create_dataset(tmp_path, phenotypes).add_view(seed=9)
    reference_study = reference.load_study()
    target.add_run("sub-012", reference_study.read_runs(reference_study.views[0], "010")[0])
    shutil.copytree(reference.output_directory, tmp_path / "pilot")
    study = target.load_study(reference=tmp_path / "pilot")
    results = asd.cross_validate(study, "dae", ["kfold"], folds=2, repeats=1, permutations=0)
    report_path = results.save(tmp_path / "analysis")
    matches = results.cohort.set_index("participant_id")["reference_match"].dropna()
    assert matches.to_dict() == {"sub-012": "sub-010"}
    methods = " ".join(results.summary.methods)
    assert "A reference study, pilot," in methods
    assert "joined the pretraining" not in methods
    assert "reference study, pilot." in (report_path.parent / "models/dae/README.md").read_text()
    assert "sub-0" not in report_path.read_text()
