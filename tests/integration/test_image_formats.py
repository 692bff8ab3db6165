"""Tests of the participant level with NIfTI variants and CIFTI files."""

import nibabel as nib
import numpy as np
import pytest
from nibabel import cifti2

from tests.support.atlases import NO_DENOISING_OPTIONS, compute_block_means
from tests.support.fmriprep import (
    AFFINE,
    add_run,
    assert_time_series_close,
    read_output_sidecar,
    read_output_time_series,
)


def add_dtseries(run, brain_axis, data, name_suffix="space-fsLR_den-91k_bold"):
    path = run.bold.with_name(f"sub-01_task-rest_{name_suffix}.dtseries.nii")
    nib.save(nib.Cifti2Image(data, (cifti2.SeriesAxis(0, 2, len(data)), brain_axis)), path)


def make_brain_axis(vertex_count, is_flipped):
    """Return an axis of cortical vertices and two voxels, whose order `is_flipped` reverses."""
    affine = np.diag([2.0, 2, 2, 1])
    if is_flipped:
        affine[0] = -2, 0, 0, 2
    voxels = cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 1)), "thalamus_left", affine)
    return cifti2.BrainModelAxis.from_mask(np.ones(vertex_count), "cortex_left") + voxels


def test_uncompressed_bold_image_is_extracted(bold_run, extract_blocks, output_directory):
    bold_run.bold.unlink()
    bold_run.bold = bold_run.bold.with_suffix("")
    bold_run.rewrite(bold_run.data)
    extract_blocks(*NO_DENOISING_OPTIONS)
    actual = read_output_time_series(output_directory)
    assert_time_series_close(actual, compute_block_means(bold_run))


def test_missing_sidecar_uses_header_repetition_time(bold_run, extract_blocks, output_directory):
    image = nib.Nifti1Image(bold_run.data, AFFINE)
    image.header.set_zooms((4, 4, 4, 2500))
    image.header.set_xyzt_units("mm", "msec")
    nib.save(image, bold_run.bold)
    bold_run.sidecar.unlink()
    extract_blocks()
    assert read_output_sidecar(output_directory)["RepetitionTime"] == 2.5


def test_schaefer_dlabel_gives_parcel_means(
    test_data_directory, bids_directory, run_participant_level, block_atlas, output_directory
):
    atlas_path = next(test_data_directory.glob("atlases/schaefer/*.dlabel.nii"))
    with atlas_path.open("rb") as stream:  # nib.load rejects this file's pixdim of 0
        header = nib.Nifti2Header.from_fileobj(stream, check=False)
        atlas_labels = header.raw_data_from_fileobj(stream).ravel()
    cortex = header.extensions[0].get_content().get_axis(1)
    rng = np.random.default_rng(0)
    is_present = rng.random(len(cortex)) < 0.9
    labels = atlas_labels[is_present]
    thalamus = cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", np.eye(4))
    data = rng.normal(1000, 10, (64, len(thalamus) + len(labels))).astype(np.float32)
    cortical_data = data[:, len(thalamus) :]
    cortical_data[:, labels == 5] = 0
    cortical_data[3, np.argmax(labels == 9)] = np.nan
    add_dtseries(add_run(bids_directory, volumes=64), thalamus + cortex[is_present], data)
    run_participant_level(*NO_DENOISING_OPTIONS, "--atlases", atlas_path, block_atlas)

    actual = read_output_time_series(output_directory, "*Schaefer*")
    assert actual.columns[0] == "17Networks_LH_VisCent_ExStr_1"
    assert list(actual.columns[actual.isna().any()]) == [actual.columns[4]]
    is_finite = np.isfinite(cortical_data).all(axis=0)
    parcel_means = [
        cortical_data[:, is_finite & (labels == label)].mean(axis=1, dtype=float)
        for label in range(1, 101)
        if label != 5
    ]
    assert_time_series_close(actual.dropna(axis=1), np.column_stack(parcel_means))
    sidecar = read_output_sidecar(output_directory, "*Schaefer*")
    assert sidecar["Coverage"][0] == pytest.approx(is_present[atlas_labels == 1].mean(), abs=1e-4)
    assert (sidecar["Space"], sidecar["Regions"]["Systems"][0]) == ("fsLR:den-91k", "VisCent")
    assert read_output_time_series(output_directory, "*blocks*").shape == (64, 6)


def test_cifti_matches_coordinates_and_checks_density(
    bold_run, run_participant_level, output_directory, tmp_path
):
    names = ["???", "cortex", "nucleus"]
    label_table = {label: (name, (0, 0, 0, 1)) for label, name in enumerate(names)}
    axes = cifti2.LabelAxis(["custom"], label_table), make_brain_axis(3, is_flipped=False)
    atlas_path = tmp_path / "custom.dlabel.nii"
    nib.save(nib.Cifti2Image(np.array([[1, 1, 0, 2, 0]], np.float32), axes), atlas_path)
    options = *NO_DENOISING_OPTIONS, "--atlases", atlas_path
    data = np.random.default_rng(0).normal(size=(100, 6))
    add_dtseries(bold_run, make_brain_axis(3, is_flipped=True), data[:, :5], "bold")
    run_participant_level(*options)
    expected = np.column_stack([data[:, :2].mean(axis=1), data[:, 4]])
    assert_time_series_close(read_output_time_series(output_directory), expected)

    add_dtseries(bold_run, make_brain_axis(4, is_flipped=True), data, "bold")
    assert "different densities" in run_participant_level(*options, code=65)
