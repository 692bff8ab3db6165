"""Tests of reading the labels of atlas images."""

import nibabel as nib
import numpy as np
import pytest

from asd_bidsapp.atlases import images
from asd_bidsapp.atlases.projection import compute_region_weights
from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.images import Image
from tests.support.atlases import load_atlas
from tests.support.fmriprep import AFFINE, LABELS, SHAPE, make_label_volume, make_noise, save_image


def save_dscalar(path, maps):
    """Save `maps` over four cortical vertices and two thalamic voxels."""
    cortex = nib.cifti2.BrainModelAxis.from_mask(np.ones(4), "cortex_left")
    thalamus = nib.cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 1)), "thalamus_left", AFFINE)
    axes = nib.cifti2.ScalarAxis(["map"] * len(maps)), cortex + thalamus
    nib.Cifti2Image(np.array(maps, "f4"), axes).to_filename(path)
    return path


@pytest.mark.parametrize(("factor", "dtype"), [(1, np.uint8), (3, np.uint8), (181, np.int16)])
def test_scaled_labels_round_to_integers(tmp_path, factor, dtype):
    volume = np.pad(make_label_volume(), 1).astype(float) * factor
    nib.Nifti1Image(volume, AFFINE, dtype=dtype).to_filename(path := tmp_path / "a.nii")
    assert np.abs(nib.load(path).get_fdata() - volume).max() > 0.01
    assert load_atlas(path).labels == tuple(label * factor for label in LABELS)


def test_interpolated_labels_raise_error(tmp_path):
    volume = make_label_volume().astype(float)
    volume[0, 0, 0] = 3.05
    with pytest.raises(DataError, match="nearest-neighbour interpolation"):
        load_atlas(save_image(tmp_path / "a.nii", volume))


@pytest.mark.parametrize(
    ("volume", "message"),
    [
        (make_label_volume() / 7, "not labels"),
        (np.ones(SHAPE), "has 1 regions"),
        (np.arange(3000.0).reshape(10, 10, 30), "2 to 2,000"),
    ],
)
def test_invalid_label_image_raises_error(tmp_path, volume, message):
    with pytest.raises(DataError, match=message):
        load_atlas(save_image(tmp_path / "a.nii", volume))


def test_maps_above_entry_limit_raise_error(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_MAP_ENTRIES", 3000)
    with pytest.raises(DataError, match="limit of 3,000"):
        load_atlas(save_image(tmp_path / "maps.nii", make_noise(*SHAPE, 2)))


def test_dscalar_labels_load_as_atlas(tmp_path):
    path = save_dscalar(tmp_path / "parcels.dscalar.nii", [[0, 2, 5, 2, 9, 9]])
    (tmp_path / "parcels.tsv").write_text("index\tname\n9\tc\n2\ta\n5\tb\n")
    atlas = load_atlas(path)
    assert (atlas.regions.atlas, atlas.regions.names) == ("parcels", ("a", "b", "c"))
    assert atlas.regions.networks == ("unknown", "unknown", "Subcortical")
    weights = compute_region_weights(atlas, Image(path), None).matrix.toarray()
    assert weights.tolist() == [[0, 1, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 1, 1]]


def test_dscalar_with_two_maps_raises_error(tmp_path):
    with pytest.raises(DataError, match="contains 2 maps"):
        load_atlas(save_dscalar(tmp_path / "two.dscalar.nii", [[1, 1, 2, 2, 3, 3]] * 2))
