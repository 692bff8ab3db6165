"""Tests of converting region values to NIfTI images."""

import nibabel as nib
import numpy as np

from asd_bidsapp.atlases.fetch import install_atlas
from asd_bidsapp.atlases.region_map import create_region_map
from asd_bidsapp.atlases.regions import get_packaged_regions
from asd_bidsapp.atlases.registry import find_atlas_entry
from tests.support.atlases import make_legacy_regions


def test_parcel_map_uses_installed_atlas(test_data_directory, atlas_directory):
    regions, values = get_packaged_regions("AAL"), np.linspace(-1, 1, 116)
    assert create_region_map(regions, values, atlas_directory) is None
    install_atlas(find_atlas_entry("AAL"), atlas_directory, test_data_directory / "atlases/pcp")
    region_map = create_region_map(regions, values, atlas_directory)
    atlas_image = nib.load(next(atlas_directory.rglob("*.gz")))
    label_indices = np.unique(atlas_image.get_fdata(), return_inverse=True)[1]
    np.testing.assert_allclose(region_map.get_fdata(), np.r_[0, values][label_indices], atol=1e-6)
    np.testing.assert_array_equal(region_map.affine, atlas_image.affine)
    assert create_region_map(make_legacy_regions(116), values, atlas_directory) is None


def test_sphere_map_fills_voxels_within_radius():
    regions = get_packaged_regions("Power264")
    region_map = create_region_map(regions, np.arange(1, 265), None)
    volume = region_map.get_fdata()
    points = nib.affines.apply_affine(region_map.affine, np.argwhere(volume))
    point_values = volume[volume != 0]
    for value, centre in enumerate(regions.centres, 1):
        sphere_points = points[point_values == value]
        assert len(sphere_points) > 50
        assert np.linalg.norm(sphere_points - centre, axis=1).max() <= 5.001
