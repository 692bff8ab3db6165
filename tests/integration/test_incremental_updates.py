"""Reruns of the participant level after its input changes: exit codes, logs and reports."""

import shutil

import pytest

from tests.support.fmriprep import (
    downgrade_to_release_0_1,
    list_excluded_outputs,
    read_exclusion_reasons,
    read_modification_times,
    read_output_time_series,
)
from tests.support.workflows import add_subjects


@pytest.fixture
def extracted_runs(bids_directory, extract_blocks):
    runs = add_subjects(bids_directory, "abc")
    extract_blocks()
    return runs


@pytest.fixture(params=["current", "0.1.0"])
def versioned_runs(request, extracted_runs, output_directory):
    """Return three extracted runs, with sidecars in the current format or in that of 0.1.0."""
    if request.param == "0.1.0":
        downgrade_to_release_0_1(output_directory)
    return extracted_runs


def test_removed_subject_is_invalidated_until_restored(
    versioned_runs, bids_directory, extract_blocks, output_directory, tmp_path
):
    original_times = read_modification_times(output_directory)
    (bids_directory / "sub-b").rename(tmp_path / "backup")
    assert "sub-b_task-rest are excluded from the analysis" in extract_blocks()
    assert list_excluded_outputs(output_directory) == ["b"]
    assert "no longer in the input" in read_exclusion_reasons(output_directory)["b"]
    assert "no longer in the input" in (output_directory / "sub-b.html").read_text()
    (tmp_path / "backup").rename(bids_directory / "sub-b")
    extract_blocks()
    assert list_excluded_outputs(output_directory) == []
    assert read_modification_times(output_directory) == original_times


def test_unmatched_subject_is_invalidated(
    extracted_runs, bids_directory, extract_blocks, output_directory
):
    shutil.rmtree(bids_directory / "sub-b/func")
    assert "no matching run of: b" in extract_blocks("--participant-label", "a", "b", code=18)
    assert list_excluded_outputs(output_directory) == ["b"]


def test_release_0_1_invalidates_only_changed_sources(
    bids_directory, extract_blocks, output_directory, tmp_path
):
    add_subjects(bids_directory, "abcde")
    extract_blocks("--denoise-strategy", "simple", "24P")
    downgrade_to_release_0_1(output_directory)
    add_subjects(bids_directory, "b")  # The same data, with new modification times.
    add_subjects(bids_directory, "c", seed=9)
    extract_blocks()
    assert list_excluded_outputs(output_directory) == ["c_desc-24P"]


def test_failed_rerun_invalidates_and_keeps_tables(
    versioned_runs, extract_blocks, output_directory
):
    original_times = read_modification_times(output_directory)
    original_content = versioned_runs[1].confounds.read_bytes()
    versioned_runs[1].confounds.write_bytes(b"\n".join(original_content.splitlines()[:-5]))
    extract_blocks(code=65)
    assert list_excluded_outputs(output_directory) == ["b"]
    assert "has 65 rows" in read_exclusion_reasons(output_directory)["b"]
    assert read_modification_times(output_directory) == original_times
    versioned_runs[1].confounds.write_bytes(original_content)
    extract_blocks()
    assert list_excluded_outputs(output_directory) == []


def test_failed_strategy_keeps_other_outputs(bold_run, extract_blocks, output_directory, tmp_path):
    (strategy_file := tmp_path / "custom.json").write_text('{"columns": ["missing"]}')
    extract_blocks("--denoise-strategy", "simple", strategy_file, code=65)
    assert list_excluded_outputs(output_directory) == ["01_desc-custom"]


def test_dropped_datalad_content_counts_as_unchanged(
    versioned_runs, extract_blocks, output_directory
):
    for path in (versioned_runs[0].bold, versioned_runs[0].confounds):
        key = f"MD5E-s{path.stat().st_size}--0a1b"
        path.unlink()
        path.symlink_to(f"../../.git/annex/objects/{key}/{key}")
    assert "3 of 3 runs were done already" in extract_blocks()
    versioned_runs[1].bold.unlink()
    versioned_runs[1].bold.symlink_to("deleted.nii.gz")
    extract_blocks(code=66)
    assert list_excluded_outputs(output_directory) == ["b"]


@pytest.mark.parametrize("in_place", [False, True])
def test_conflicting_dataset_requires_overwrite(
    versioned_runs, bids_directory, extract_blocks, output_directory, tmp_path, in_place
):
    other_directory = bids_directory if in_place else tmp_path / "other"
    add_subjects(other_directory, "abc", seed=9)
    original_files = {path: path.read_bytes() for path in output_directory.rglob("sub-*.*")}
    for options in ([], ["--participant-label", "b"]):
        assert "do not match the recorded sources" in extract_blocks(
            *options, bids_directory=other_directory, code=64
        )
    assert {path: path.read_bytes() for path in output_directory.rglob("sub-*.*")} == original_files
    original_time_series = read_output_time_series(output_directory, "sub-a*")
    extract_blocks("--overwrite", bids_directory=other_directory)
    assert not read_output_time_series(output_directory, "sub-a*").equals(original_time_series)
    assert list_excluded_outputs(output_directory) == []
