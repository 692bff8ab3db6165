"""Convert a value for each region to a NIfTI image."""

from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.loader import load_atlases
from asd_bidsapp.atlases.projection import compute_grid_weights
from asd_bidsapp.atlases.regions import find_entry_for_regions
from asd_bidsapp.errors import DataError, MissingInputError
from asd_bidsapp.utils.images import Grid, Image

# FSL's 2 mm grid.
MNI_GRID = Grid.from_affine(
    (91, 109, 91), nib.affines.from_matvec(np.diag([-2, 2, 2]), [90, -126, -72])
)


def create_region_map(
    regions: Regions, values: Sequence[float] | np.ndarray, atlas_directory: Path | None
) -> nib.Nifti1Image | None:
    """Create an image in which the voxels of each region have that region's value.

    Parameters
    ----------
    regions : Regions
    values : array-like of shape (n_regions,)
        NaN becomes 0, which is also the background value.
    atlas_directory : pathlib.Path or None
        The directory in which `fetch-atlas` installed atlases. None selects the default.

    Returns
    -------
    nibabel.Nifti1Image or None
        An image on the grid of the atlas, or on a 2 mm MNI grid for spheres. Where maps overlap,
        the map with the largest weight gives the value. None if the atlas is not in the registry
        or is not installed.
    """
    entry = find_entry_for_regions(regions)
    if entry is None:
        return None
    try:
        (atlas,) = load_atlases([entry.name], atlas_directory)
    except (MissingInputError, DataError):
        return None
    template, path = atlas.files[0] if atlas.files else (None, None)
    grid = Image(path).grid if path else MNI_GRID
    weights = compute_grid_weights(atlas, grid, template).matrix.tocoo()
    # With repeated indices the last assignment wins, so assign in ascending order of weight.
    order = np.argsort(weights.data, kind="stable")
    positive_entries = order[weights.data[order] > 0]
    volume = np.zeros(grid.size, np.float32)
    volume[weights.col[positive_entries]] = np.nan_to_num(values)[weights.row[positive_entries]]
    image = nib.Nifti1Image(volume.reshape(grid.shape, order="F"), grid.affine.astype(float))
    image.set_sform(image.affine, "mni")
    image.header.set_xyzt_units("mm")
    return image
