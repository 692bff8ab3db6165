"""Tests of projecting atlases onto the grid of a BOLD image."""

import nibabel as nib
import numpy as np
import pytest
from nilearn.maskers import NiftiLabelsMasker, NiftiMapsMasker

from tests.support.atlases import extract_time_series, load_regions
from tests.support.fmriprep import (
    AFFINE,
    LABELS,
    SHAPE,
    assert_time_series_close,
    make_label_volume,
    save_image,
    write_tsv,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def test_oblique_label_image_matches_nilearn(bold_run, tmp_path):
    transform = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1), [1, -2, 0.5])
    atlas_path = save_image(tmp_path / "oblique.nii", make_label_volume(), transform @ AFFINE)
    masker = NiftiLabelsMasker(atlas_path, mask_img=bold_run.mask, standardize=None)
    expected = masker.fit_transform(bold_run.bold)
    assert_time_series_close(extract_time_series(bold_run, atlas_path), expected, 1e-3)
    assert load_regions(atlas_path).names == tuple(map(str, LABELS))


def test_overlapping_maps_match_nilearn(bold_run, tmp_path):
    voxels = np.moveaxis(np.indices(SHAPE), 0, -1)[..., None, :]
    peaks = np.array([[4, 5, 4], [6, 7, 5], [7, 9, 5]])
    maps = np.exp(-((voxels - peaks) ** 2).sum(axis=-1) / 6)
    atlas_path = save_image(tmp_path / "maps.nii.gz", maps)
    write_tsv(tmp_path / "maps.tsv", {"name": ["a", "b", "c"], "network": ["x", "y", "x"]})
    masker = NiftiMapsMasker(atlas_path, mask_img=bold_run.mask, standardize=None)
    expected = masker.fit_transform(bold_run.bold)
    assert_time_series_close(extract_time_series(bold_run, atlas_path), expected, 1e-3)
    regions = load_regions(atlas_path)
    assert (regions.names, regions.systems) == (("a", "b", "c"), ("x", "y", "x"))
    np.testing.assert_array_equal(regions.centres, nib.affines.apply_affine(AFFINE, peaks))


def test_image_orientation_does_not_change_signals(bold_run, tmp_path):
    # With a shift of half a voxel, every voxel has several nearest neighbours.
    shifted_affine = AFFINE @ nib.affines.from_matvec(np.eye(3), [0.5, 0.5, 0])
    atlas_paths = (
        save_image(tmp_path / "blocks.nii", make_label_volume(), shifted_affine),
        write_tsv(tmp_path / "seeds.tsv", {"x": [-8, 8], "y": [0, 4], "z": [0, 0]}),
    )
    expected = {path: extract_time_series(bold_run, path) for path in atlas_paths}
    for path in (bold_run.bold, bold_run.mask):
        nib.save(nib.load(path).as_reoriented(np.array([[2, -1], [0, -1], [1, 1]])), path)
    for path in atlas_paths:
        assert_time_series_close(extract_time_series(bold_run, path), expected[path])
