"""`--apply-model`: agreement with cross-validation, the report, and exit codes."""

import numpy as np
import pytest

from tests.support.browser import open_report
from tests.support.cohorts import create_dataset, make_phenotypes

MODELS = ["dae", "ridge", "confounds", "yin-dnn"]


@pytest.fixture(scope="module")
def training_dataset(tmp_path_factory):
    """Site C is a test fold of the analysis `main`, and is absent from the analysis `subset`."""
    dataset = create_dataset(tmp_path_factory.mktemp("training")).add_view()
    options = ("--models", *MODELS, "--threshold", "0.2", "0.3", "--schemes", "site")
    dataset.run_group_level(*options)
    subset_ids = dataset.phenotypes.query("site != 'C'")["participant_id"]
    dataset.run_group_level(
        *options, "--participant-label", *subset_ids, "--analysis-label", "subset"
    )
    return dataset


@pytest.fixture
def model_directory(training_dataset):
    return training_dataset.get_analysis_directory() / "models" / "ridge"


@pytest.fixture
def new_dataset(tmp_path):
    return create_dataset(tmp_path, make_phenotypes(30, ("N",)))


@pytest.mark.parametrize("model_name", MODELS)
def test_applied_model_reproduces_held_out_site_fold(training_dataset, run_app, model_name):
    model_directory = training_dataset.get_analysis_directory("subset") / "models" / model_name
    exit_code, output = run_app(*training_dataset.command, "--apply-model", model_directory)
    assert exit_code == 0, output
    assert "seen in training (40)" in output
    actual = training_dataset.read_table("predictions", "applied")
    predictions = training_dataset.read_table("predictions")
    expected = predictions.query("model == @model_name and site == 'C'")
    assert actual["participant_id"].tolist() == expected["participant_id"].tolist()
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=1e-3)


def test_external_validation_reports_positive_verdict(model_directory, new_dataset):
    new_dataset.add_view(seed=1).run_group_level("--apply-model", model_directory)
    assert new_dataset.read_metric("ridge", scheme="external", label="applied") > 0.9
    with open_report(new_dataset.get_analysis_directory("applied") / "report.html") as page:
        assert page.locator(".lead").inner_text().endswith("what the measured confounds predict.")
        assert page.locator("figure img").count() == 4


def test_single_subject_without_phenotypes_is_scored(model_directory, new_dataset, run_app):
    new_dataset.add_view(seed=1, phenotypes=new_dataset.phenotypes[:1])
    (new_dataset.bids_directory / "participants.tsv").unlink()
    exit_code, output = run_app(*new_dataset.command, "--apply-model", model_directory)
    assert exit_code == 0, output
    assert "ridge scored 1 person" in output
    assert len(new_dataset.read_table("predictions", "applied")) == 1


def test_allow_mismatch_option_accepts_different_denoising(model_directory, new_dataset, run_app):
    new_dataset.add_view(seed=1, strategy="36P")
    exit_code, output = run_app(*new_dataset.command, "--apply-model", model_directory)
    assert exit_code == 65
    assert "--allow-mismatch" in output
    new_dataset.run_group_level("--apply-model", model_directory, "--allow-mismatch")
    assert "may not carry over" in new_dataset.read_report("applied")


def test_missing_model_exits_with_single_line(training_dataset, run_app, tmp_path):
    exit_code, output = run_app(*training_dataset.command, "--apply-model", tmp_path / "missing")
    assert exit_code == 66
    (error_line,) = output.splitlines()
    assert "model.json does not exist" in error_line


def test_analysis_label_containing_model_is_rejected(training_dataset, model_directory, run_app):
    exit_code, output = run_app(
        *training_dataset.command, "--apply-model", model_directory, "--analysis-label", "main"
    )
    assert exit_code == 64
    assert "contains the model" in output
    assert model_directory.exists()
