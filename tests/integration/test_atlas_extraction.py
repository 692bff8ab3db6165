"""Tests of the participant level with registered, custom and subject-specific atlases."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn import datasets
from nilearn.image import resample_to_img
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker, NiftiMapsMasker, NiftiSpheresMasker

from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.simulation import write_simulated_run
from tests.support.atlases import NO_DENOISING_OPTIONS
from tests.support.fmriprep import (
    LABELS,
    SPACE,
    add_run,
    assert_time_series_close,
    make_label_volume,
    read_output_sidecar,
    read_output_time_series,
    read_tsv,
    save_image,
    write_tsv,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def write_abide_run(test_data_directory, input_directory, mask):
    """Write a run from one ABIDE subject's CC200 time series and confounds, within `mask`."""
    archive = np.load(test_data_directory / "abide/filt_global-cc200.npz")
    subject_index = archive["file_ids"].tolist().index("CMU_a_0050642")
    time_series = np.split(archive["samples"], np.cumsum(archive["lengths"]))[subject_index][:100]
    confounds_path = next(test_data_directory.glob("samples/confounds/v25*/*0050642/*/func/*.tsv"))
    confounds = read_tsv(confounds_path)[:100]
    is_brain = mask.get_fdata() > 0
    atlas = resample_to_img(test_data_directory / "atlases/pcp/CC200.nii.gz", mask, "nearest")
    labels = atlas.get_fdata().astype(int)[is_brain]
    rng = np.random.default_rng(0)
    nuisance = confounds[["csf", "white_matter", "trans_z", "rot_x"]]
    nuisance = ((nuisance - nuisance.mean()) / nuisance.std()).to_numpy()
    noise = rng.normal(3000, 20, (100, is_brain.sum()))
    volumes = np.pad(time_series, [(0, 0), (1, 0)])[:, labels] + noise
    volumes += nuisance @ rng.normal(30, 10, (4, is_brain.sum()))
    anatomy = nib.Nifti1Image(is_brain.astype(np.float32), mask.affine)
    return write_simulated_run(input_directory, "01", volumes, anatomy, confounds, 2.0)


@pytest.mark.slow
def test_registered_atlases_match_nilearn(
    test_data_directory, run_participant_level, run_tools, output_directory, tmp_path_factory
):
    input_directory, source_directory = (
        tmp_path_factory.mktemp("input"),
        test_data_directory / "atlases",
    )
    mask = nib.load(source_directory / "masks/mni_icbm152_nlin_asym_09c_2mm_brainmask.nii.gz")
    # The half-millimetre origin causes nearest-neighbour ties, as in real fMRIPrep outputs.
    mask = mask.slicer[::2, ::2, ::2]
    bold_path = write_abide_run(test_data_directory, input_directory, mask)
    seeds = datasets.fetch_coords_power_2011().rois[XYZ].to_numpy()
    maskers = {
        "CC200": NiftiLabelsMasker(source_directory / "pcp/CC200.nii.gz"),
        "Power264": NiftiSpheresMasker(seeds, 5, allow_overlap=True),
        "Schaefer200": NiftiLabelsMasker(
            next(source_directory.glob("schaefer/*2009cAsym*.nii.gz"))
        ),
        "DiFuMo64": NiftiMapsMasker(nib.load(source_directory / "difumo/difumo64.nii.gz")),
    }
    run_tools("fetch-atlas", *maskers, "--from", source_directory)
    run_participant_level(
        "--atlases", *maskers, "--min-coverage", 0, bids_directory=input_directory
    )

    confounds, sample_mask = load_confounds_strategy(str(bold_path), "simple")
    for atlas_name, masker in maskers.items():
        masker.set_params(mask_img=mask, standardize=None, reports=False)
        expected = masker.fit_transform(bold_path, confounds=confounds, sample_mask=sample_mask)
        actual = read_output_time_series(output_directory, f"*{atlas_name}*")
        assert actual.shape == expected.shape
        correlations = actual.corrwith(pd.DataFrame(expected, columns=actual.columns))
        assert correlations.min(skipna=False) > 0.999, atlas_name
    schaefer_sidecar = read_output_sidecar(output_directory, "*Schaefer*")
    cc200_sidecar = read_output_sidecar(output_directory, "*CC200*")
    assert schaefer_sidecar["AtlasSpace"] == "MNI152NLin2009cAsym"
    assert cc200_sidecar["AtlasSpace"] == "MNI152NLin6Asym"
    assert "CC BY-NC-SA" in cc200_sidecar["Methods"]


def test_coordinate_atlas_matches_nilearn(
    bold_run, run_participant_level, output_directory, tmp_path
):
    atlas_path = tmp_path / "seeds.csv"
    atlas_path.write_text("Name;X;Y;Z;Radius\nnear;1,5;-3;2;7\nnear;-8;9,5;-4;7\nfar;60;60;60;\n")
    run_participant_level(*NO_DENOISING_OPTIONS, "--atlases", atlas_path)
    masker = NiftiSpheresMasker([(1.5, -3, 2), (-8, 9.5, -4)], 7, bold_run.mask, standardize=None)
    actual = read_output_time_series(output_directory)
    assert list(actual) == ["near_1", "near_2", "far"]
    assert_time_series_close(actual.iloc[:, :2], masker.fit_transform(bold_run.bold), 1e-3)
    assert actual["far"].isna().all()
    assert read_output_sidecar(output_directory)["Coverage"] == [1, 1, 0]


def test_zero_and_outside_voxels_reduce_coverage(
    bold_run, run_participant_level, output_directory, tmp_path
):
    labels = make_label_volume()
    extended_labels = np.concatenate([labels, np.where(labels == 50, 50, 0)], axis=2)
    atlas_path = save_image(tmp_path / "extended.nii.gz", extended_labels.astype(np.int16))
    bold_run.data[:4, :7, :2] = 0  # 20% of label 3
    bold_run.data[:4, 7:, :7] = 0  # 70% of label 4
    bold_run.rewrite(bold_run.data)
    options = *NO_DENOISING_OPTIONS, "--atlases", atlas_path
    run_participant_level(*options)
    block_size = 4 * 7 * 10
    voxel_counts = np.array([3 * 6 * 7, 3 * 6 * 2, 4 * 6 * 8, 4 * 6 * 8, 3 * 6 * 8, 3 * 6 * 8 / 2])
    coverage = read_output_sidecar(output_directory)["Coverage"]
    assert coverage == pytest.approx(voxel_counts / block_size, abs=1e-4)
    assert list(read_output_time_series(output_directory).dropna(axis=1)) == ["7", "20", "21"]

    run_participant_level(*options, "--min-coverage", 0.4, "--overwrite")
    actual = read_output_time_series(output_directory)
    expected = bold_run.data[1:4, 1:7, 2:9].mean(axis=(0, 1, 2), dtype=float)[:, None]
    assert_time_series_close(actual[["3"]], expected)
    matrix = read_tsv(next(output_directory.rglob("*relmat.tsv")))
    np.testing.assert_allclose(matrix, actual.corr(), atol=1e-5)


def test_label_table_names_output_columns(bold_run, extract_blocks, block_atlas, output_directory):
    names = ["Fond", "Lobe é", "b", "c", 'tab\there "q"', "e", "f", "unused"]
    table = pd.DataFrame({"index": [0, *LABELS, 99], "name": names})
    table[::-1].to_excel(block_atlas.with_name("blocks.xlsx"), index=False)
    extract_blocks()
    column_names = list(read_output_time_series(output_directory))
    assert column_names == ["Lobe é", "b", "c", "tab here 'q'", "e", "f"]
    regions = read_output_sidecar(output_directory)["Regions"]
    assert regions["Centres"][0] == [-16, -14, 0]
    assert regions["Networks"][2] == "Subcortical"  # this block contains the thalamus


def test_generic_mni_atlas_applies_to_template(
    bold_run, run_participant_level, output_directory, tmp_path
):
    atlas_path = save_image(tmp_path / "atlas-a_space-MNI_dseg.nii.gz", make_label_volume())
    run_participant_level("--atlases", atlas_path)
    sidecar = read_output_sidecar(output_directory)
    assert (sidecar["Space"], sidecar["AtlasSpace"]) == (SPACE, "MNI152")


def test_invalid_atlas_exits_with_data_error(bold_run, extract_blocks, block_atlas):
    write_tsv(block_atlas.with_name("blocks.tsv"), {"name": list("abcde")})
    assert "5 rows for the 6 regions" in extract_blocks(code=65)


def test_edited_atlas_conflicts_with_existing_outputs(bold_run, extract_blocks, block_atlas):
    extract_blocks()
    save_image(block_atlas, make_label_volume()[::-1])
    assert "atlas: custom-" in extract_blocks(code=64)


def test_default_atlases_include_installed_cc200(
    bold_run, run_participant_level, run_tools, test_data_directory, output_directory
):
    assert "fetch-atlas CC200" in run_participant_level("--min-coverage", 0)
    assert read_output_sidecar(output_directory)["Regions"]["Atlas"] == "Power264"
    run_tools("fetch-atlas", "CC200", "--from", test_data_directory / "atlases/pcp")
    assert "fetch-atlas" not in run_participant_level("--min-coverage", 0)
    assert len(list(output_directory.rglob("*_timeseries.json"))) == 2


def test_subject_atlases_apply_individually_and_share_regions(
    bids_directory, run_participant_level, output_directory, tmp_path
):
    runs = {
        subject: add_run(bids_directory, f"sub-{subject}_task-rest", space="T1w")
        for subject in "abc"
    }
    label_volumes = {
        "a": make_label_volume(),
        "b": np.where(make_label_volume() == 7, 0, make_label_volume())[::-1],
    }
    atlas_paths = [
        save_image(tmp_path / f"sub-{subject}_space-T1w_seg-aparc_dseg.nii.gz", labels)
        for subject, labels in label_volumes.items()
    ]
    options = "--atlases", *atlas_paths, "--denoise-strategy", "none"
    assert "such as sub-c, have no subject-specific atlas aparc" in run_participant_level(*options)
    assert not (output_directory / "sub-c").exists()
    assert (
        read_output_sidecar(output_directory, "sub-a*")["Regions"]
        == read_output_sidecar(output_directory, "sub-b*")["Regions"]
    )
    assert read_output_time_series(output_directory, "sub-b*")["7"].isna().all()
    mask = np.pad(np.ones((10, 12, 8), bool), 1)
    for subject, labels in label_volumes.items():
        actual = read_output_time_series(output_directory, f"sub-{subject}*")[["20"]]
        expected = runs[subject].data[mask & (labels == 20)].astype(float).mean(axis=0)[2:, None]
        assert_time_series_close(actual, expected)
    assert "1 of 1 runs were done" in run_participant_level(*options, "--participant-label", "b")
    assert "not selected" in run_participant_level(*options, "--participant-label", "c", code=64)
