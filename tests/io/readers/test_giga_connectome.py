"""Tests of the giga_connectome reader, which must identify the regions that a table omits."""

from pathlib import Path

import numpy as np
import pytest

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.filters import Selection
from tests.support.fmriprep import (
    SPACE,
    make_label_volume,
    make_noise,
    read_output_sidecar,
    read_output_time_series,
    read_tsv,
    save_image,
    write_tsv,
)
from tests.support.readers import group_subjects_by_denoising, run_jobs, write_json


def save_label_image(path, labels):
    save_image(path, np.resize(np.r_[0, labels], (6, 6, 6)).astype(np.int16))


def test_real_run_keeps_values_and_metadata(test_data_directory, output_directory):
    input_directory = test_data_directory / "samples/timeseries/giga_connectome"
    run_jobs(input_directory, output_directory)
    actual = read_output_time_series(output_directory)
    expected = read_tsv(next(input_directory.rglob("*timeseries.tsv")))
    np.testing.assert_allclose(actual, expected, 1e-5)
    assert list(actual)[::99] == ["7Networks_LH_Vis_1", "7Networks_RH_Default_pCunPCC_2"]
    sidecar = read_output_sidecar(
        output_directory, "*_run-01_atlas-Schaefer20187Networks100Parcels_desc-simple"
    )
    assert (sidecar["RepetitionTime"], sidecar["MeanFramewiseDisplacement"]) == (2, 0.03)
    assert (sidecar["NumberOfVolumes"], sidecar["KeptVolumes"][0]) == (185, 5)
    assert len(sidecar["ConfoundRegressors"]) == 13


def test_resampled_atlas_identifies_remaining_regions(bids_directory, output_directory):
    name = "sub-1_task-rest_seg-Toy50Parcels_desc-denoiseScrubbing.5_timeseries.tsv"
    values = make_noise(40, 6)
    write_tsv(bids_directory / "sub-1/func" / name, values)
    with pytest.raises(DataError, match="6 columns for 50 regions"):
        run_jobs(bids_directory, output_directory)

    atlas_path = bids_directory / "atlases/sub-1/func/sub-1_seg-Toy50Parcels_dseg.nii.gz"
    save_image(atlas_path, make_label_volume())
    run_jobs(bids_directory, output_directory)
    actual = read_output_time_series(output_directory, "*desc-scrubbing5").dropna(axis=1)
    assert list(actual) == ["3", "4", "7", "20", "21", "50"]
    np.testing.assert_allclose(actual, values)
    assert read_output_sidecar(output_directory)["Regions"]["Centres"][1:3] == [None, [-16, -14, 0]]


@pytest.mark.parametrize(
    ("atlas", "labels", "atlas_subdirectory"),
    [
        ("Schaefer2018100Parcels7Networks", np.arange(1, 101), "atlases"),
        ("MIST20", np.arange(1, 21), "../atlases"),
        ("Custom", np.array([3, 4, 7, 20, 21, 50]), "../resampled"),
    ],
)
def test_omitted_regions_become_empty_columns(
    bids_directory, output_directory, atlas, labels, atlas_subdirectory
):
    values = make_noise(40, len(labels))
    omitted_index_by_subject = {"a": 1, "b": len(labels) - 1}
    for subject, index in omitted_index_by_subject.items():
        stem = f"sub-{subject}/func/sub-{subject}"
        table_name = f"{stem}_task-rest_seg-{atlas}_desc-denoiseSimple_timeseries.tsv"
        write_tsv(bids_directory / table_name, np.delete(values, index, axis=1))
        atlas_path = bids_directory / atlas_subdirectory / f"{stem}_seg-{atlas}_dseg.nii.gz"
        save_label_image(atlas_path, np.delete(labels, index))

    for subject, index in omitted_index_by_subject.items():
        selection = Selection({"sub": (subject,)})
        if atlas_subdirectory == "../resampled":  # not among the default search directories
            with pytest.raises(DataError, match="--atlas-dir"):
                run_jobs(bids_directory, output_directory, selection=selection)
            assert not list(output_directory.rglob(f"sub-{subject}*_timeseries.tsv"))
        atlas_directory = bids_directory.parent / "resampled"
        run_jobs(bids_directory, output_directory, selection=selection, atlas_dir=atlas_directory)
        actual = read_output_time_series(output_directory, f"sub-{subject}*")
        expected = np.where(np.arange(len(labels)) == index, np.nan, values)
        np.testing.assert_allclose(actual, expected)


def test_version_0_5_uses_group_atlas(bids_directory, output_directory):
    name = f"sub-1_task-rest_space-{SPACE}_res-2_atlas-Schaefer20187Networks"
    stem, values = bids_directory / "sub-1/func" / name, make_noise(70, 99)
    write_tsv(Path(f"{stem}_desc-100Parcels7NetworksScrubbing.5+gsr_timeseries.tsv"), values)
    write_json(Path(f"{stem}_timeseries.json"), {"SamplingFrequency": 0.5})
    with pytest.raises(DataError, match="99 columns for 100 regions"):
        run_jobs(bids_directory, output_directory)

    atlas_name = "atlas-Schaefer20187Networks_res-dataset_desc-100Parcels7Networks_dseg.nii.gz"
    atlas_path = bids_directory.parent / f"work/groupmasks/tpl-{SPACE}/tpl-{SPACE}_{atlas_name}"
    save_label_image(atlas_path, np.arange(2, 101))
    run_jobs(bids_directory, output_directory)
    sidecar = read_output_sidecar(output_directory, "*desc-scrubbing5gsr")
    assert (sidecar["Regions"]["Identity"], sidecar["RepetitionTime"]) == ("Schaefer100", 2)
    np.testing.assert_allclose(read_output_time_series(output_directory).iloc[:, 1:], values)


def test_denoising_identity_depends_on_regressors(bids_directory, output_directory):
    regressors_by_subject = {"a": ["csf", "cosine00"], "b": ["csf"], "c": ["csf", "global_signal"]}
    for subject, regressors in regressors_by_subject.items():
        stem = bids_directory / f"sub-{subject}/func/sub-{subject}_task-rest"
        write_tsv(Path(f"{stem}_seg-MIST7_desc-denoiseCustom_timeseries.tsv"), make_noise(40, 7))
        sidecar_path = Path(f"{stem}_desc-denoiseCustom_timeseries.json")
        write_json(sidecar_path, {"ConfoundRegressors": regressors})
    (bids_directory / "logs").mkdir()
    (bids_directory / "logs/CITATION.md").write_text("- spatial smoothing (FWHM: 5.0 mm)")
    run_jobs(bids_directory, output_directory)
    assert group_subjects_by_denoising(output_directory) == ["ab", "c"]
    assert read_output_sidecar(output_directory, "sub-a*")["Acquisition"] == {"smoothing": "5 mm"}
