"""Builders of small atlases, and extraction of their region signals without the command."""

import nibabel as nib
import numpy as np

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.loader import load_atlases
from asd_bidsapp.atlases.projection import compute_region_weights
from asd_bidsapp.timeseries.extraction import extract_signals, read_mask
from asd_bidsapp.utils.images import Image
from tests.support.fmriprep import LABELS, SPACE, make_label_volume, save_image

NO_DENOISING_OPTIONS = "--denoise-strategy", "none", "--dummy-scans", 0
REGION_NAMES = ("Pole r", "Insula", "Area 4", "Vermis")
INDEX_NAME_TABLE = "1 Pole r\n2 Insula\n3 Area 4\n4 Vermis\n"


def load_atlas(path):
    (atlas,) = load_atlases([str(path)], None)
    return atlas


def load_regions(path):
    return load_atlas(path).regions


def save_label_image(path, labels=(1, 2, 3, 4)):
    """Save a 3 x 3 x 3 image that contains the background and each of `labels`."""
    return save_image(path, np.resize(np.int16([0, *labels]), (3, 3, 3)))


def write_text(path, text):
    path.write_text(text)
    return path


def make_legacy_regions(region_count, identity="custom-1", **fields):
    """Return `Regions` as release 0.1.0 stored them, without networks."""
    defaults = {
        "names": tuple(f"r{index}" for index in range(region_count)),
        "centres": (None,) * region_count,
        "systems": ("unknown",) * region_count,
    }
    return Regions(atlas="a", identity=identity, **defaults | fields)


def extract_time_series(run, atlas_path):
    """Return the region signals of `run` before denoising, of shape (n_volumes, n_regions)."""
    atlas, image = load_atlas(atlas_path), Image(run.bold)
    weights = compute_region_weights(atlas, image, atlas.select_template(SPACE))
    sample_masks = np.ones((1, image.n_volumes), bool)
    mask = read_mask(run.mask, image)
    ((signals,),) = extract_signals(image, mask, [(atlas, weights)], sample_masks)
    return signals.time_series


def compute_block_means(run, is_usable=True):
    """Return the mean of each block of `make_label_volume`, over the usable voxels of the mask."""
    mask = is_usable & (nib.load(run.mask).get_fdata() > 0)
    data, labels = nib.load(run.bold).get_fdata(), make_label_volume()
    return np.column_stack([data[mask & (labels == label)].mean(axis=0) for label in LABELS])
