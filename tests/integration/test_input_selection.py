"""Tests of how the participant command locates, filters and describes fMRIPrep's outputs."""

import shutil

import numpy as np
import pytest

from tests.support.fmriprep import (
    SPACE,
    add_run,
    downgrade_to_release_0_1,
    make_label_volume,
    read_modification_times,
    read_output_sidecar,
    save_image,
)
from tests.support.readers import (
    SCANNER_DESCRIPTION,
    SCANNER_METADATA,
    create_broken_links,
    create_image_links,
    write_json,
)

RUN_NAMES = [
    "sub-01_ses-a_task-rest_run-01",
    "sub-01_ses-a_task-rest_run-1",
    "sub-01_ses-a_task-rest_acq-fast_dir-AP_run-2",
    "sub-01_ses-b_task-nback",
    "sub-010_task-rest",
]


@pytest.mark.parametrize(
    ("variants", "options", "exit_code", "message"),
    [
        (["space-MNIInfant_cohort-1"], [], 16, "MNIInfant:cohort-1"),
        (["space-T1w"], ["--space", "T1w"], 16, "use a custom atlas"),
        ([f"space-{SPACE}"], ["--space", "MNI152NLin6Asym"], 18, f"images are in {SPACE}"),
        ([f"space-{SPACE}"], ["--space", "a:b"], 64, "Cannot parse --space"),
        ([f"echo-{n}_space-{SPACE}" for n in (1, 2)], [], 16, "one of several echoes"),
        ([f"space-{SPACE}"], ["--participant-label", "01", "02"], 18, "no matching run of: 02"),
        ([f"space-{SPACE}"], ["--task-id", "nback"], 18, "task: nback"),
        ([f"space-{SPACE}"], ["--input-type", "giga"], 16, "no runs of the type giga"),
        ([f"space-{SPACE}"], ["--input-type", "spm"], 64, "Unknown --input-type"),
        ([f"space-{SPACE}"], ["--denoise-strategy", "simpel"], 64, "Unknown --denoise-strategy"),
    ],
)
def test_planning_error_writes_no_output(
    bids_directory, run_participant_level, output_directory, variants, options, exit_code, message
):
    create_image_links(bids_directory, variants)
    assert message in run_participant_level(*options, code=exit_code)
    assert not output_directory.exists()


def test_missing_input_directory_exits_66(run_participant_level):
    assert "is not a directory" in run_participant_level(code=66)


def test_invalid_filter_file_exits_64(bold_run, bids_directory, run_participant_level):
    path = write_json(bids_directory / "filters.json", {"bold": {"sesion": "a"}})
    assert "filters.json" in run_participant_level("--bids-filter-file", path, code=64)


@pytest.mark.parametrize(
    ("options", "filters", "expected_indices"),
    [
        (["--participant_label", "sub-01", "--task-id", "rest"], None, [0, 1, 2]),
        (["--session-id", "ses-b"], None, [3]),
        (["--task-id", "rest"], {"bold": {"direction": ["AP", "PA"], "task": "nback"}}, [2]),
    ],
)
def test_filter_options_select_runs(
    bids_directory, extract_blocks, output_directory, options, filters, expected_indices
):
    for index, run_name in enumerate(RUN_NAMES):
        add_run(bids_directory, run_name, volumes=70 + index)
    if filters:
        filter_path = write_json(bids_directory / "filters.json", filters)
        options = [*options, "--bids-filter-file", filter_path]
    extract_blocks(*options)
    assert len(list(output_directory.rglob("*_timeseries.tsv"))) == len(expected_indices)
    for index in expected_indices:
        sidecar = read_output_sidecar(output_directory, f"{RUN_NAMES[index]}_atlas*")
        assert sidecar["NumberOfVolumes"] == 70 + index


def test_non_mni_space_requires_matching_atlas(
    bids_directory, run_participant_level, extract_blocks, output_directory, tmp_path
):
    add_run(bids_directory, space="MNIInfant_cohort-1")
    extract_blocks(code=16)
    atlas_path = save_image(tmp_path / "tpl-MNIInfant_atlas-Custom_dseg.nii", make_label_volume())
    run_participant_level("--atlases", atlas_path)
    extract_blocks("--space", "MNIInfant:cohort-1")
    assert read_output_sidecar(output_directory, "*Custom*")["AtlasSpace"] == "MNIInfant"
    assert read_output_sidecar(output_directory, "*blocks*")["Space"] == "MNIInfant:cohort-1"


def test_incompatible_space_fails_only_affected_run(
    bold_run, bids_directory, extract_blocks, output_directory
):
    add_run(bids_directory, "sub-02_task-rest", space="T1w")
    assert "sub-02_task-rest: No image is in a space" in extract_blocks(code=16)
    assert read_output_sidecar(output_directory, "sub-01*")["ExclusionReason"] is None


@pytest.mark.parametrize(
    ("content", "exit_code"),
    [("{", 65), ('{"RepetitionTime": 2, "space": "HCP grayordinates"}', 0)],
)
def test_unindexable_sidecar_leaves_other_runs_unaffected(
    bold_run, bids_directory, extract_blocks, output_directory, content, exit_code
):
    add_run(bids_directory, "sub-02_task-rest").sidecar.write_text(content)
    extract_blocks(code=exit_code)
    assert read_output_sidecar(output_directory, "sub-01*")["ExclusionReason"] is None


def test_uneven_timing_fails_only_filtering_strategy(bold_run, extract_blocks, output_directory):
    write_json(bold_run.sidecar, {"VolumeTiming": np.cumsum([1, 1, 1, 9] * 25).tolist()})
    assert "uneven VolumeTiming" in extract_blocks("--denoise-strategy", "simple", "cpac", code=65)
    assert "VolumeTiming" in read_output_sidecar(output_directory, "*simple")["Warnings"][0]
    assert read_output_sidecar(output_directory, "*cpac")["Failed"]


@pytest.mark.parametrize(
    "subdirectory", ["fmriprep", "derivatives", "derivatives/fmriprep-24", "derivatives/x/fmriprep"]
)
def test_subdirectory_search_ignores_app_outputs(bids_directory, extract_blocks, subdirectory):
    add_run(bids_directory / subdirectory)
    create_broken_links(bids_directory, ["sub-01/func/sub-01_task-rest_bold.nii.gz"])
    output_directory = bids_directory / "derivatives/asd"
    extract_blocks(output_directory=output_directory)
    assert "1 of 1 runs were done already" in extract_blocks(output_directory=output_directory)
    assert "contains the outputs of" in extract_blocks(bids_directory=output_directory, code=16)


def test_several_derivatives_require_derivatives_option(
    bids_directory, extract_blocks, output_directory
):
    add_run(bids_directory / "derivatives/old")
    add_run(bids_directory / "derivatives/new", volumes=90)
    assert "Choose one with --derivatives" in extract_blocks(code=64)
    extract_blocks("--derivatives", bids_directory / "derivatives/new")
    assert read_output_sidecar(output_directory)["NumberOfVolumes"] == 90


def test_fmriprep_takes_precedence_over_halfpipe(
    test_data_directory, bids_directory, run_participant_level, extract_blocks
):
    add_run(bids_directory / "derivatives/fmriprep")
    shutil.copytree(
        test_data_directory / "samples/timeseries/halfpipe", bids_directory / "derivatives/halfpipe"
    )
    assert "as fmriprep" in extract_blocks()
    assert "as halfpipe" in run_participant_level("--input-type", "halfpipe")


def test_acquisition_merges_sidecars_and_persists(bids_directory, extract_blocks, output_directory):
    fmriprep_directory = bids_directory / "derivatives/fmriprep"
    run = add_run(fmriprep_directory)
    write_json(run.sidecar, {"RepetitionTime": 2, "SliceTimingCorrected": True, "EchoTime": 0.025})
    write_json(fmriprep_directory / "task-rest_bold.json", {"FlipAngle": 52})
    write_json(fmriprep_directory / "task-rest_acq-other_bold.json", {"SliceThickness": 9})
    generator = {"Name": "fMRIPrep", "Version": "23.2.0"}
    write_json(fmriprep_directory / "dataset_description.json", {"GeneratedBy": [generator]})
    write_json(bids_directory / "task-rest_bold.json", SCANNER_METADATA)
    raw_stem = "sub-01/func/sub-01_task-rest_bold"
    write_json(bids_directory / f"{raw_stem}.json", {"MultibandAccelerationFactor": 8})
    create_broken_links(bids_directory, [f"{raw_stem}.nii.gz"])
    expected = {
        "scanner": SCANNER_DESCRIPTION,
        "echo time": "0.025 s",
        "flip angle": "52 degrees",
        "multiband factor": "8",
        "phase encoding": "front-back",
        "preprocessing": "fMRIPrep 23.2.0",
        "slice timing correction": "yes",
    }
    extract_blocks(bids_directory=fmriprep_directory)
    assert read_output_sidecar(output_directory)["Acquisition"] == expected

    # A sidecar of release 0.1.0 gains the key without a new extraction.
    modification_times = read_modification_times(output_directory)
    downgrade_to_release_0_1(output_directory)
    extract_blocks()
    assert read_output_sidecar(output_directory)["Acquisition"] == expected
    assert read_modification_times(output_directory) == modification_times

    # The raw dataset is unavailable, and a later fMRIPrep has rewritten the dataset description.
    moved_directory = fmriprep_directory.rename(output_directory.with_name("moved"))
    generator["Version"] = "25.0.0"
    write_json(moved_directory / "dataset_description.json", {"GeneratedBy": [generator]})
    extract_blocks(bids_directory=moved_directory)
    assert read_output_sidecar(output_directory)["Acquisition"] == expected
