"""Tests of `learn-atlas`, and of both analysis levels with a learned atlas."""

import shutil

import nibabel as nib
import numpy as np
import pytest

from tests.support.fmriprep import (
    AFFINE,
    SHAPE,
    SPACE,
    add_run,
    read_output_sidecar,
    read_tsv,
    save_image,
    write_tsv,
)

SUBJECT_IDS = [f"{number:02d}" for number in range(1, 29)]
COMPONENT_CENTRES = np.array([[2, 2, 2], [2, 11, 7], [9, 2, 7], [9, 11, 2]])
"""In voxel indices."""
VOLUME_COUNT = 70


def add_component_runs(input_directory, subject_ids):
    """Add a run for each subject, with an independent signal in each Gaussian component."""
    voxels = np.moveaxis(np.indices(SHAPE), 0, -1)[..., None, :]
    maps = np.exp(-((voxels - COMPONENT_CENTRES) ** 2).sum(-1) / 4)
    runs = []
    for subject_id in subject_ids:
        seed = int(subject_id)
        run = add_run(
            input_directory, f"sub-{subject_id}_task-rest", volumes=VOLUME_COUNT, seed=seed
        )
        rng = np.random.default_rng([1, seed])
        run.data += maps @ rng.normal(0, 10, (len(COMPONENT_CENTRES), VOLUME_COUNT))
        run.rewrite(run.data)
        runs.append(run)
    return runs


@pytest.mark.parametrize("method", ["canica", "dictionary"])
def test_maps_recover_components_across_grids(bids_directory, run_tools, tmp_path, method):
    runs = add_component_runs(bids_directory, ["01", "02", "03", "04"])
    reoriented_run, upsampled_run, nan_run, _ = runs
    for path in (reoriented_run.bold, reoriented_run.mask):
        nib.save(nib.load(path).as_reoriented(np.array([[2, -1], [0, -1], [1, 1]])), path)
    upsampled_affine = AFFINE @ nib.affines.from_matvec(np.diag([0.5, 1, 1]), [-0.25, 0, 0])
    for path in (upsampled_run.bold, upsampled_run.mask):
        save_image(path, np.repeat(nib.load(path).dataobj, 2, axis=0), upsampled_affine)
    nan_run.data[3, 3, 3] = np.nan
    nan_run.rewrite(nan_run.data)
    first_path, second_path = tmp_path / "first.nii.gz", tmp_path / "second.nii.gz"
    options = "--method", method, "--components", len(COMPONENT_CENTRES)

    output = run_tools("learn-atlas", bids_directory, first_path, *options)
    assert "excludes these participants from every test set" in output
    maps = nib.load(first_path)
    peaks = [
        np.unravel_index(volume.argmax(), volume.shape)
        for volume in np.rollaxis(maps.get_fdata(), 3)
    ]
    peak_voxels = nib.affines.apply_affine(np.linalg.inv(AFFINE) @ maps.affine, peaks).round()
    assert len(peak_voxels) == len(COMPONENT_CENTRES)
    assert np.abs(peak_voxels[:, None] - COMPONENT_CENTRES).max(axis=2).min(axis=0).max() <= 1

    run_tools("learn-atlas", bids_directory, second_path, *options)
    assert second_path.read_bytes() == first_path.read_bytes()


@pytest.mark.slow
def test_atlas_training_subjects_are_never_tested(
    bids_directory, run_tools, run_participant_level, run_app, output_directory, tmp_path
):
    add_component_runs(bids_directory, SUBJECT_IDS)
    diagnoses = ["ASD", "control"] * (len(SUBJECT_IDS) // 2)
    subject_table = {"participant_id": SUBJECT_IDS, "diagnosis": diagnoses}
    write_tsv(bids_directory / "participants.tsv", subject_table)
    add_run(bids_directory, "sub-05_task-rest", volumes=30)  # excluded as too short
    atlas_path = tmp_path / "learned.nii.gz"
    # With fewer components, similar connectomes are detected as duplicates of one scan.
    learn_arguments = "learn-atlas", bids_directory, atlas_path, "--components", 16
    output = run_tools(*learn_arguments, "--participant-label", "sub-01", *SUBJECT_IDS[1:5])
    assert "Excluded sub-05" in output
    renamed_path = shutil.move(atlas_path, tmp_path / "subset.nii.gz")
    run_tools(*learn_arguments, "--participant-label", *SUBJECT_IDS[:20])
    run_participant_level("--atlases", renamed_path, atlas_path, "--min-coverage", 0.1)
    sidecar = read_output_sidecar(output_directory, "sub-28*subset*")
    assert sidecar["Regions"]["LearnedFrom"] == SUBJECT_IDS[:4]
    assert sidecar["AtlasSpace"] == SPACE
    assert "learned from 4 participants with nilearn's CanICA" in sidecar["Methods"]

    options = "--models", "ridge", "--repeats", 1, "--permutations", 0
    group_arguments = bids_directory, output_directory, "group", *options
    exit_code, output = run_app(*group_arguments, "--atlases", renamed_path)
    assert exit_code == 0, output
    tested_ids = read_tsv(output_directory / "group/main/predictions.tsv")["participant_id"]
    assert sorted(tested_ids) == [f"sub-{subject_id}" for subject_id in SUBJECT_IDS[5:]]
    exit_code, output = run_app(*group_arguments, "--atlases", "learned")
    assert exit_code == 65, output
    assert "Learn the atlas from fewer subjects" in output
