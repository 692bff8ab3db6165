"""The group level removes or replaces only the managed files of an earlier analysis."""

import os
import shutil
from pathlib import Path

import pytest

from asd_bidsapp.errors import OutputError
from asd_bidsapp.io.derivatives.analysis_directory import open_analysis
from asd_bidsapp.models.linear import Ridge
from tests.support.cohorts import RIDGE_OPTIONS, SimulatedDataset, create_dataset, make_phenotypes

OPTIONS = *RIDGE_OPTIONS, "--schemes", "kfold", "--permutations", 0


@pytest.fixture(scope="module")
def analysed_dataset(tmp_path_factory):
    dataset = create_dataset(tmp_path_factory.mktemp("analysed"), make_phenotypes(24)).add_view()
    dataset.run_group_level(*OPTIONS, "--models", "ridge", "confounds")
    return dataset


@pytest.fixture
def dataset(analysed_dataset, tmp_path):
    directory = shutil.copytree(analysed_dataset.directory, tmp_path / "study")
    return SimulatedDataset(directory, analysed_dataset.phenotypes)


@pytest.fixture(params=["current", "0.1.0"])
def analysis_path(request, dataset):
    """Return the analysis directory of `dataset`, with the files that each release writes."""
    path = dataset.get_analysis_directory()
    if request.param == "0.1.0":
        for name in ("files.json", "results.json", "log.txt", "citations.bib"):
            (path / name).unlink()
        for name in ("runs", "networks", "regions"):
            (path / f"{name}.tsv").unlink()
            (path / f"{name}.json").unlink()
    return path


@pytest.fixture
def run_rejected_analysis(dataset, run_app, monkeypatch):
    """Check that the group level exits with code 73 before training, and return its output."""
    monkeypatch.setattr(Ridge, "_fit", lambda *_: pytest.fail("A model was trained."))

    def run_command(*options):
        exit_code, output = run_app(*dataset.command, *OPTIONS, *options)
        assert exit_code == 73, output
        return output

    return run_command


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_file_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def modify_with_later_mtime(path):
    path.write_text(path.read_text() + "\n")
    os.utime(path, (path.stat().st_mtime + 3600,) * 2)


def replace_with_symlink(path):
    path.symlink_to(path.rename(path.parents[1].with_name("moved")))


def test_rerun_deletes_only_stale_managed_files(dataset, analysis_path):
    shutil.copytree(analysis_path / "models/ridge", analysis_path / "models/ridge-backup")
    shutil.copy(dataset.bids_directory / "participants.tsv", analysis_path / "phenotypes.tsv")
    user_files = "figures/custom.svg", "models/confounds/notes.txt", "drafts/paper.md", ".hidden"
    for name in user_files:
        (analysis_path / name).parent.mkdir(exist_ok=True)
        (analysis_path / name).write_text("user content")
    (analysis_path / "link").symlink_to(dataset.bids_directory)
    backup_contents = read_file_contents(analysis_path / "models/ridge-backup")

    dataset.run_group_level(
        *OPTIONS, "--phenotypes", analysis_path / "phenotypes.tsv", "--random-seed", 1
    )
    assert backup_contents.items() <= read_file_contents(analysis_path).items()
    assert {(analysis_path / name).read_text() for name in user_files} == {"user content"}
    assert list_names(analysis_path / "models/confounds") == ["notes.txt"]
    assert (analysis_path / "link/participants.tsv").exists()
    assert (analysis_path / "phenotypes.tsv").exists()
    model_files = list_names(analysis_path / "models/ridge")
    assert model_files == ["README.md", "model.json", "weights.safetensors"]
    assert dataset.read_table("metrics")["model"].tolist() == ["ridge"]
    assert list_names(dataset.output_directory / "group") == ["main"]


def test_user_table_with_later_output_name_is_kept(analysis_path, run_rejected_analysis):
    for name in ("learning_curve.tsv", "learning_curve.json"):
        (analysis_path / name).write_text("user content")
    assert "was not written" in run_rejected_analysis()
    assert (analysis_path / "learning_curve.tsv").read_text() == "user content"


@pytest.mark.parametrize(
    ("name", "create_conflict", "message"),
    [
        ("cohort.tsv", modify_with_later_mtime, "was modified"),
        ("models/ridge/README.md", modify_with_later_mtime, "was modified"),
        ("yin_table1.tsv", Path.touch, "was not written"),
        ("figures/training.svg", Path.mkdir, "was not written"),
        (".", lambda path: path.chmod(0o555), "write-protected"),
        ("models/ridge", lambda path: path.chmod(0o555), "write-protected"),
        ("metrics.tsv", lambda path: path.chmod(0o444), "write-protected"),
        (".", replace_with_symlink, "is a symbolic link"),
        ("figures", replace_with_symlink, "is a symbolic link"),
        ("predictions.tsv", replace_with_symlink, "is a symbolic link"),
    ],
)
def test_conflicting_path_fails_before_training(
    dataset, analysis_path, run_rejected_analysis, name, create_conflict, message
):
    create_conflict(path := analysis_path / name)
    expected = read_file_contents(dataset.directory)
    output = run_rejected_analysis()
    assert f"{path} " in output
    assert message in output
    assert read_file_contents(dataset.directory) == expected


def test_managed_input_file_is_not_replaced(dataset, run_rejected_analysis):
    output = run_rejected_analysis("--phenotypes", dataset.get_analysis_directory() / "cohort.tsv")
    assert "cohort.tsv was not written" in output


def test_foreign_directory_fails_before_training(dataset, run_rejected_analysis):
    (directory := dataset.get_analysis_directory("spm")).mkdir()
    (directory / "SPM.mat").write_text("foreign content")
    assert "not an asd-bidsapp analysis" in run_rejected_analysis("--analysis-label", "spm")
    assert list_names(directory) == ["SPM.mat"]


def test_concurrent_job_fails_without_side_effects(dataset, run_rejected_analysis):
    with open_analysis(dataset.get_analysis_directory()) as analysis:
        (analysis.work_directory / "fit").write_text("first")
        assert "Another job is writing" in run_rejected_analysis()
        assert (analysis.work_directory / "fit").exists()
        with (
            pytest.raises(OutputError, match="Another job"),
            open_analysis(dataset.get_analysis_directory()),
        ):
            pass
