"""Tests of the participant command on time series that other pipelines extracted."""

import json
import re
import shlex
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

from tests.support.fmriprep import (
    add_1d,
    assert_time_series_close,
    downgrade_to_release_0_1,
    list_excluded_outputs,
    make_label_volume,
    make_noise,
    read_output_sidecar,
    read_output_time_series,
    save_image,
    write_tsv,
)
from tests.support.readers import (
    BASIC_REGRESSORS,
    add_halfpipe_subject,
    add_xcpd_run,
    add_xcpd_subject,
    group_subjects_by_denoising,
)

AAL_VALUES = make_noise(70, 116)


@pytest.fixture
def import_tables(bids_directory, run_participant_level):
    """Create `bids_directory`, and return a function that imports its matching tables."""
    bids_directory.mkdir()

    def run_import(file_pattern, atlas, *options, **keywords):
        return run_participant_level(
            "--file-pattern", file_pattern, "--atlases", atlas, *options, **keywords
        )

    return run_import


def remove_reader_version(output_directory):
    """Remove the sidecar key that release 0.2.0 did not write."""
    for path in output_directory.rglob("*_timeseries.json"):
        sidecar = json.loads(path.read_text())
        del sidecar["ReaderVersion"]
        path.write_text(json.dumps(sidecar, indent=2))


@pytest.mark.parametrize(
    ("strategy", "expected_options"),
    [
        ("filt_global", ["cpac+gsr"]),
        ("filt_noglobal", ["cpac"]),
        ("nofilt_global", ["cpac+gsr", "--band-pass", "0", "0"]),
    ],
)
def test_abide_sidecar_options_reproduce_denoising(
    test_data_directory,
    bold_run,
    run_tools,
    run_participant_level,
    output_directory,
    tmp_path,
    strategy,
    expected_options,
):
    add_1d(tmp_path / "pcp", make_noise(90, 200), range(1, 201), subdirectory=f"cpac/{strategy}")
    run_participant_level(bids_directory=tmp_path / "pcp", output_directory=tmp_path / "abide")
    abide_sidecar = read_output_sidecar(tmp_path / "abide")
    assert abide_sidecar["Denoising"]["Options"] == ["--denoise-strategy", *expected_options]
    run_tools("fetch-atlas", "CC200", "--from", test_data_directory / "atlases/pcp")
    run_participant_level("--atlases", "CC200", *abide_sidecar["Denoising"]["Options"])
    sidecar = read_output_sidecar(output_directory)
    assert sidecar["Regions"] == abide_sidecar["Regions"]
    assert sidecar["Denoising"]["Identity"] == abide_sidecar["Denoising"]["Identity"]


def test_abide_images_are_parcellated_without_denoising(
    bids_directory, run_participant_level, block_atlas, output_directory
):
    add_1d(bids_directory, make_noise(90, 200), range(1, 201))
    data = make_noise(*make_label_volume().shape, 70)
    data[0] = 0
    image = nib.Nifti1Image(data, nib.load(block_atlas).affine)
    image.header.set_zooms((4, 4, 4, 2))
    nib.save(image, bids_directory / "cpac/filt_global/UM_1_0050272_func_preproc.nii.gz")
    run_participant_level()
    assert read_output_sidecar(output_directory)["Regions"]["Atlas"] == "CC200"
    assert not list(output_directory.glob("*.html"))  # imported time series have no report

    run_participant_level("--atlases", "CC200", block_atlas)
    assert_time_series_close(
        read_output_time_series(output_directory, "*blocks*")[["3"]],
        data[1:4, :7].mean(axis=(0, 1, 2))[:, None],
    )
    sidecar = read_output_sidecar(output_directory, "*blocks*")
    assert (sidecar["DenoisedUpstream"], sidecar["Denoising"]["Name"]) == (True, "filt_global")
    assert (output_directory / "sub-0050272.html").exists()


@pytest.mark.parametrize(
    "corrupt_text",
    [lambda text: text[:-300], lambda text: "", lambda text: text.replace("#1", "#91")],
    ids=["truncated", "empty", "relabelled"],
)
def test_corrupt_abide_file_fails_only_affected_run(
    bids_directory, run_participant_level, output_directory, corrupt_text
):
    add_1d(bids_directory, make_noise(90, 200), range(1, 201), file_id="NYU_0050952")
    path = add_1d(bids_directory, make_noise(90, 200), range(1, 201))
    path.write_text(corrupt_text(path.read_text()))
    assert path.name in run_participant_level(code=65)
    assert len(read_output_time_series(output_directory)) == 90


def test_rerun_upgrades_legacy_xcpd_identities(
    bids_directory, run_participant_level, output_directory
):
    add_xcpd_subject(bids_directory, "a", BASIC_REGRESSORS)
    add_xcpd_subject(bids_directory, "b", [*BASIC_REGRESSORS, "cosine00"])
    add_xcpd_subject(bids_directory, "c", [*BASIC_REGRESSORS, "global_signal"])
    add_xcpd_subject(bids_directory, "d", BASIC_REGRESSORS, fd_threshold=0.5)
    add_xcpd_subject(bids_directory, "e", BASIC_REGRESSORS, fd_threshold=0)
    add_xcpd_subject(bids_directory, "f", BASIC_REGRESSORS, motion_suffix="_filtered")
    run_participant_level()
    downgrade_to_release_0_1(output_directory)
    assert group_subjects_by_denoising(output_directory) == ["abcdef"]
    run_participant_level()
    assert group_subjects_by_denoising(output_directory) == ["ab", "c", "d", "e", "f"]


def test_xcpd_denoising_change_requires_same_directory(
    bids_directory, run_participant_level, output_directory, tmp_path
):
    add_xcpd_subject(bids_directory, "a", BASIC_REGRESSORS)
    run_participant_level()
    add_xcpd_subject(bids_directory, "a", ["global_signal"])
    run_participant_level()
    assert read_output_sidecar(output_directory)["ConfoundRegressors"] == ["global_signal"]
    add_xcpd_subject(tmp_path / "other", "a", BASIC_REGRESSORS)
    output = run_participant_level(bids_directory=tmp_path / "other", code=64)
    assert "other settings (denoising" in output


def test_previously_imported_xcpd_concatenation_is_invalidated(
    bids_directory, run_participant_level, output_directory
):
    runs = np.split(5 * make_noise(160, 3) + 100, 2)
    add_xcpd_run(bids_directory, "sub-a_task-rest", np.vstack([zscore(run) for run in runs]))
    run_participant_level()
    for run_number, run in enumerate(runs, 1):
        add_xcpd_run(bids_directory, f"sub-a_task-rest_run-{run_number}", run)
    remove_reader_version(output_directory)
    run_participant_level()
    paths = sorted(output_directory.rglob("*_timeseries.json"))
    assert [json.loads(path.read_text())["Failed"] for path in paths] == [True, False, False]


def test_removed_halfpipe_subject_is_invalidated(
    bids_directory, run_participant_level, output_directory
):
    add_halfpipe_subject(bids_directory, "a", ["csf", "rot_x"])
    add_halfpipe_subject(bids_directory, "b", ["rot_x", "csf"])
    add_halfpipe_subject(bids_directory, "c", ["csf", "global_signal"])
    run_participant_level()
    shutil.rmtree(bids_directory / "sub-c")
    run_participant_level()
    sidecar = read_output_sidecar(output_directory, "sub-c*")
    assert "no longer in the input" in sidecar["ExclusionReason"]


def test_atlas_dir_option_fixes_giga_failure(
    bids_directory, run_participant_level, output_directory, tmp_path
):
    stem, values = "sub-a/func/sub-a", make_noise(40, 6)
    table_name = f"{stem}_task-rest_seg-Custom_desc-denoiseSimple_timeseries.tsv"
    write_tsv(bids_directory / table_name, values)
    save_image(tmp_path / f"resampled/{stem}_seg-Custom_dseg.nii.gz", make_label_volume())
    assert "--atlas-dir" in run_participant_level(code=65)
    run_participant_level("--atlas-dir", tmp_path / "resampled")
    np.testing.assert_allclose(read_output_time_series(output_directory), values)


def test_cpac_error_suggests_working_options(
    bids_directory, run_participant_level, output_directory
):
    pipeline_directory = bids_directory / "output/pipeline_x"
    func_directory, run_name = pipeline_directory / "sub-01/ses-1/func", "sub-01_ses-1_task-rest"
    entities = "space-MNI152NLin6ASym_reg-default"
    image_name = f"{run_name}_{entities}_desc-preproc_bold.nii.gz"
    save_image(func_directory / image_name, make_noise(2, 2, 2))
    table_path = func_directory / f"{run_name}_atlas-CC200_{entities}_desc-Mean_timeseries.1D"
    header, values = ",".join(f"Mean_{label}" for label in range(1, 201)), make_noise(70, 200)
    np.savetxt(table_path, values, delimiter=",", header=header, comments="#")
    for input_directory in (bids_directory, pipeline_directory):
        output = run_participant_level(bids_directory=input_directory, code=16)
        assert f"{pipeline_directory} contains C-PAC's outputs" in output

    options = shlex.split(re.search(r"--input-type .*'", output)[0])
    run_participant_level(*options, "--atlases", "CC200", bids_directory=pipeline_directory)
    actual = read_output_time_series(output_directory, f"{run_name}_atlas-CC200*")
    np.testing.assert_allclose(actual, values)


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("--input-type tables --atlases AAL", 64, "needs --file-pattern"),
        ("--file-pattern {subject}.csv", 64, "number of regions"),
        ("--file-pattern {subject}.csv --atlases Gordon", 64, "its number of regions"),
        ("--file-pattern {id}.csv --atlases AAL", 64, "must contain {subject}"),
        ("--file-pattern ../{subject}.csv --atlases AAL", 64, "inside the input directory"),
        ("--file-pattern {subject}.tsv --atlases AAL", 18, "No file in"),
        ("--file-pattern {subject}.csv --atlases AAL --fd-thresh 1", 64, "denoised already"),
        ("--file-pattern {subject}.csv --atlases AAL --min-time 200", 64, "--min-time 200 cannot"),
        ("--file-pattern {subject}.csv --atlases AAL --space T1w", 64, "--space has no effect"),
        ("--repetition-time 2", 64, "--input-type tables"),
        ("", 16, "--input-type tables"),
    ],
)
def test_invalid_table_options_are_explained(
    bids_directory, run_participant_level, options, exit_code, message
):
    bids_directory.mkdir()
    pd.DataFrame(AAL_VALUES).to_csv(bids_directory / "01.csv")
    assert message in run_participant_level(*options.split(), code=exit_code)


def test_regions_in_option_fixes_failed_import(import_tables, bids_directory, output_directory):
    np.save(bids_directory / "01.npy", AAL_VALUES.T)
    assert "--regions-in rows" in import_tables("{subject}.npy", "AAL", code=65)
    assert not list(output_directory.rglob("*.tsv"))
    import_tables("{subject}.npy", "AAL", "--regions-in", "rows")
    np.testing.assert_allclose(read_output_time_series(output_directory), AAL_VALUES, atol=1e-6)


def test_overwrite_applies_changed_orientation(import_tables, bids_directory, output_directory):
    values = make_noise(116, 116)
    np.save(bids_directory / "01.npy", values)
    for axis, expected in {"columns": values, "rows": values.T}.items():
        import_tables("{subject}.npy", "AAL", "--regions-in", axis, "--overwrite")
        np.testing.assert_allclose(read_output_time_series(output_directory), expected)


def test_different_region_names_fail_second_table(import_tables, bids_directory):
    for subject, column_names in {"01": ["a", "b", "c"], "02": ["a", "b", "d"]}.items():
        table = pd.DataFrame(make_noise(60, 3), columns=column_names)
        write_tsv(bids_directory / f"{subject}.tsv", table)
    assert "1 of 2 runs failed" in import_tables("{subject}.tsv", 3, code=65)


def test_rerun_tracks_repetition_time_and_removal(import_tables, bids_directory, output_directory):
    np.save(bids_directory / "01.npy", AAL_VALUES)
    import_tables("{subject}.npy", "AAL", "--repetition-time", 2)
    assert "Every run was excluded" in import_tables("{subject}.npy", "AAL", "--repetition-time", 1)
    import_tables("{subject}.npy", "AAL", "--repetition-time", 3)
    assert read_output_sidecar(output_directory)["RepetitionTime"] == 3
    assert list_excluded_outputs(output_directory) == []

    np.save(bids_directory / "02.npy", AAL_VALUES[::-1])
    import_tables("{subject}.npy", "AAL")
    (bids_directory / "01.npy").unlink()
    import_tables("{subject}.npy", "AAL")
    sidecar = read_output_sidecar(output_directory, "sub-01*")
    assert "no longer in the input" in sidecar["ExclusionReason"]


def test_outdated_reader_version_triggers_import(import_tables, bids_directory, output_directory):
    np.save(bids_directory / "01.npy", AAL_VALUES)
    import_tables("{subject}.npy", "AAL")
    remove_reader_version(output_directory)
    assert "done already" not in import_tables("{subject}.npy", "AAL")
    sidecar = read_output_sidecar(output_directory)
    assert (sidecar["ReaderVersion"], sidecar["ExclusionReason"]) == (2, None)
    assert "done already" in import_tables("{subject}.npy", "AAL")


def test_file_pattern_skips_output_directory(import_tables, bids_directory):
    pd.DataFrame(AAL_VALUES).to_csv(bids_directory / "sub-01_timeseries.tsv", sep="\t")
    file_pattern, output_directory = "**/sub-{subject}_*timeseries.tsv", bids_directory / "out"
    import_tables(file_pattern, "AAL", output_directory=output_directory)
    output = import_tables(file_pattern, "AAL", output_directory=output_directory)
    assert "1 of 1 runs were done" in output
    (sidecar_path,) = bids_directory.rglob("*timeseries.json")
    assert json.loads(sidecar_path.read_text())["Sources"] == ["sub-01_timeseries.tsv"]
