"""`plan_update`: reuse and invalidation of outputs, and conflicts between datasets."""

import json
import logging
import shutil

import pytest

from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.timeseries import update_record
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.workflows.incremental import plan_update
from asd_bidsapp.workflows.jobs import plan_jobs
from tests.support.fmriprep import (
    add_1d,
    add_run,
    downgrade_to_release_0_1,
    list_excluded_outputs,
    make_label_volume,
    make_noise,
    read_exclusion_reasons,
    read_modification_times,
    read_output_sidecar,
    read_output_time_series,
    save_image,
)
from tests.support.workflows import add_subjects


@pytest.fixture(autouse=True)
def empty_figures(monkeypatch):
    """Skip the plots, which would take most of the time of an extraction."""
    for name in ("render_carpet_plot", "render_connectome_plot", "SliceMosaic.render_overlay"):
        monkeypatch.setattr(f"asd_bidsapp.interfaces.extraction_job.{name}", lambda *_: "<svg/>")


@pytest.fixture
def update_outputs(bids_directory, output_directory, block_atlas):
    """Apply the update plan in this process; return the counts of reused and of all jobs."""

    def apply_plan(bids_dir=bids_directory, atlases=(str(block_atlas),), **options):
        settings = ParticipantSettings(
            bids_dir=bids_dir, output_dir=output_directory, atlases=atlases, **options
        )
        input_directory, jobs = plan_jobs(settings)
        plan = plan_update(jobs, input_directory, settings)
        for record in plan.updated_records:
            update_record(output_directory, record)
        for job in plan.jobs:
            job.run(output_directory)
        return len(jobs) - len(plan.jobs), len(jobs)

    return apply_plan


@pytest.fixture
def extracted_runs(bids_directory, update_outputs):
    runs = add_subjects(bids_directory, "abc")
    update_outputs()
    return runs


def copy_tree(source, target):
    """Copy as `cp -r` does, with new modification times."""
    return shutil.copytree(source, target, copy_function=shutil.copy)


def test_filtered_job_invalidates_only_removed_runs(
    extracted_runs, bids_directory, update_outputs, output_directory
):
    add_run(bids_directory, "sub-a_ses-2_task-nback")
    update_outputs(selection=Selection({"sub": ("a",), "task": ("nback",)}))
    assert list_excluded_outputs(output_directory) == []
    shutil.rmtree(bids_directory / "sub-c")
    shutil.rmtree(bids_directory / "sub-a/ses-2")
    update_outputs(selection=Selection({"sub": ("a",), "task": ("rest",)}))
    assert list_excluded_outputs(output_directory) == ["a_ses-2_task-nback", "c"]


def test_partial_input_copy_keeps_existing_outputs(
    extracted_runs, bids_directory, update_outputs, output_directory, tmp_path
):
    copy_tree(bids_directory / "sub-a", tmp_path / "staged/sub-a")
    assert update_outputs(tmp_path / "staged") == (1, 1)
    assert list_excluded_outputs(output_directory) == []


@pytest.mark.parametrize("is_release_0_1", [False, True])
def test_renamed_runs_invalidate_old_outputs(
    extracted_runs, bids_directory, update_outputs, output_directory, is_release_0_1
):
    if is_release_0_1:
        downgrade_to_release_0_1(output_directory)
    for path in list(bids_directory.glob("*/func/*")):
        path.rename(path.with_name(path.name.replace("task-rest", "task-rest_run-1")))
    update_outputs()
    assert list_excluded_outputs(output_directory) == ["a", "b", "c"]
    assert len(read_exclusion_reasons(output_directory)) == 6


def test_changed_source_invalidates_all_views(
    bids_directory, update_outputs, output_directory, tmp_path
):
    confounds_file = add_subjects(bids_directory, "abc")[0].confounds
    second_atlas = save_image(tmp_path / "halves.nii.gz", 1 + make_label_volume() // 20)
    update_outputs(strategies=("simple", "24P"))
    update_outputs(atlases=(str(second_atlas),))
    confounds_file.write_text(confounds_file.read_text().replace("0.0", "0.1", 9))
    update_outputs()
    assert list_excluded_outputs(output_directory) == ["a_atlas-halves", "a_desc-24P"]
    assert "has changed" in read_exclusion_reasons(output_directory)["a_desc-24P"]
    update_outputs(strategies=("24P",))
    assert list_excluded_outputs(output_directory) == ["a_atlas-halves"]


def test_copied_release_0_1_input_requires_overwrite(
    extracted_runs, bids_directory, update_outputs, output_directory, tmp_path
):
    downgrade_to_release_0_1(output_directory)
    copied_directory = copy_tree(bids_directory, tmp_path / "copy")
    with pytest.raises(UsageError, match="--overwrite"):
        update_outputs(copied_directory)
    update_outputs(copied_directory, overwrite=True)
    assert list_excluded_outputs(output_directory) == []


def test_rerun_adds_checksums_to_release_0_1_outputs(
    extracted_runs, bids_directory, update_outputs, output_directory, tmp_path
):
    downgrade_to_release_0_1(output_directory)
    assert update_outputs() == (3, 3)
    assert update_outputs(copy_tree(bids_directory, tmp_path / "copy")) == (3, 3)


def test_copied_input_resumes_and_detects_removals(
    extracted_runs, bids_directory, update_outputs, output_directory, tmp_path
):
    original_times = read_modification_times(output_directory)
    copied_directory = copy_tree(bids_directory, tmp_path / "copy")
    shutil.rmtree(copied_directory / "sub-c")
    assert update_outputs(copied_directory) == (2, 2)
    assert read_modification_times(output_directory) == original_times
    assert list_excluded_outputs(output_directory) == ["c"]


@pytest.mark.parametrize("location", ["new path", "same path", "same inode"])
def test_disjoint_datasets_share_output_directory(
    extracted_runs,
    bids_directory,
    update_outputs,
    output_directory,
    tmp_path,
    caplog,
    monkeypatch,
    location,
):
    second_directory = tmp_path / "second" if location == "new path" else bids_directory
    if location == "same path":
        bids_directory.rename(tmp_path / "first")
    if location == "same inode":
        for directory in bids_directory.glob("sub-*"):
            shutil.rmtree(directory)
    add_subjects(second_directory, "de")
    update_outputs(second_directory)
    shutil.rmtree(second_directory / "sub-e")
    # An earlier call of the command in this process disables propagation.
    monkeypatch.setattr(logging.getLogger("asd_bidsapp"), "propagate", True)
    caplog.clear()
    with caplog.at_level(logging.INFO, "asd_bidsapp"):
        update_outputs(second_directory)
    assert "3 subjects, such as sub-a, have outputs from an input" in caplog.text
    assert list_excluded_outputs(output_directory) == ["e"]


def test_sessions_from_separate_directories_coexist(
    bids_directory, update_outputs, output_directory, tmp_path
):
    add_run(bids_directory, "sub-a_ses-1_task-rest")
    add_run(tmp_path / "second", "sub-a_ses-2_task-rest", seed=1)
    update_outputs()
    update_outputs(tmp_path / "second")
    assert read_exclusion_reasons(output_directory) == {"a_ses-1": None, "a_ses-2": None}


def test_conflicting_dataset_runs_are_not_pooled(
    extracted_runs, update_outputs, output_directory, tmp_path
):
    add_run(other_directory := tmp_path / "other", "sub-a_task-rest_run-1", seed=9)
    with pytest.raises(UsageError, match="do not match the recorded sources"):
        update_outputs(other_directory)
    update_outputs(other_directory, overwrite=True)
    update_outputs(other_directory)
    assert list_excluded_outputs(output_directory) == ["a"]


def test_reprocessed_dataset_requires_overwrite(
    extracted_runs, update_outputs, output_directory, tmp_path
):
    for run in add_subjects(reprocessed_directory := tmp_path / "reprocessed", "abc"):
        run.rewrite(2 * run.data + 5 * make_noise(*run.data.shape))
    original_amplitude = read_output_time_series(output_directory, "sub-a*").std().mean()
    with pytest.raises(UsageError, match="--overwrite"):
        update_outputs(reprocessed_directory)
    update_outputs(reprocessed_directory, overwrite=True)
    amplitude = read_output_time_series(output_directory, "sub-a*").std().mean()
    assert amplitude == pytest.approx(2 * original_amplitude, rel=0.1)


def test_abide_resumes_from_subdirectory(bids_directory, update_outputs, output_directory):
    subdirectories = "cpac/filt_global", "cpac/filt_noglobal"
    for subdirectory, volume_count in zip(subdirectories, (61, 63), strict=True):
        time_series = make_noise(volume_count, 200)
        add_1d(bids_directory, time_series, range(1, 201), subdirectory=subdirectory)
    update_outputs(atlases=())
    for subdirectory in subdirectories:
        assert update_outputs(bids_directory / subdirectory, atlases=()) == (1, 1)
    assert list_excluded_outputs(output_directory) == []


def test_inherited_repetition_time_change_is_detected(
    bold_run, bids_directory, update_outputs, output_directory
):
    bold_run.sidecar.unlink()
    for repetition_time in (1.5, 2.5):
        metadata = {"RepetitionTime": repetition_time}
        (bids_directory / "task-rest_bold.json").write_text(json.dumps(metadata))
        update_outputs()
        sidecar = read_output_sidecar(output_directory)
        assert (sidecar["RepetitionTime"], sidecar["Warnings"]) == (repetition_time, [])
