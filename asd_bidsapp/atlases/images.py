"""Read the labels and region centres of an atlas image."""

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import AtlasKind
from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.atlases.networks import (
    find_majority_groups,
    get_structure_network,
    parse_network_from_name,
)
from asd_bidsapp.atlases.regions import to_region_table, validate_region_count
from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.images import Image, is_cifti

MAX_MAP_ENTRIES = 50_000_000
MAX_OVERLAP_VOXELS = 200_000  # about the size of a brain at 2 mm


def detect_atlas_kind(image: Image) -> AtlasKind:
    """Return "surface" for a CIFTI file, "maps" for a 4D image, and otherwise "labels"."""
    return "surface" if is_cifti(image.path) else "maps" if image.n_volumes > 1 else "labels"


def read_label_values(image: Image) -> np.ndarray:
    """Return the int32 label of each voxel or grayordinate, with 0 for background and NaN.

    Raise `DataError` if a value is negative, too large, or not an integer.
    """
    if is_cifti(image.path):
        (block,) = image.iterate_grayordinates(image.n_voxels)
        values = block[:, 0]
    else:
        (values,) = image.iterate_volumes()
    values = np.where(np.isnan(values), 0, values)
    labels = values.round()
    if labels.min() < 0 or labels.max() >= 2**31 or not _are_integer_labels(values, image):
        raise DataError(
            f"{image.path} has values that are not labels. A 3D atlas must contain only 0 and "
            "positive integers: resample it with nearest-neighbour interpolation. Store "
            "probabilistic maps in one 4D image."
        )
    return labels.astype(np.int32)


def _are_integer_labels(values: np.ndarray, image: Image) -> bool:
    """Return whether `values` are integers, up to the quantisation error of the scale factor."""
    max_error = np.abs(values - values.round()).max()
    if max_error <= 0.01:
        return True
    slope = abs(image.header.get_slope_inter()[0] or 1)
    unique_values = np.unique(values)
    # Scaling leaves a single value near each integer, whereas interpolation leaves several.
    has_single_value_per_label = len(np.unique(unique_values.round())) == len(unique_values)
    return has_single_value_per_label and max_error <= max(0.1, 0.51 * slope if slope < 0.9 else 0)


def fill_non_finite(volume: np.ndarray) -> np.ndarray:
    """Return a copy of `volume` with NaN and infinite values replaced by 0."""
    return np.where(np.isfinite(volume), volume, 0.0)


def tabulate_image_regions(image: Image) -> pd.DataFrame:
    """Return the region table of an atlas image, in the format of `to_region_table`.

    A volume gives the centre of each region. A CIFTI file gives its name, system and network.
    """
    tabulators = {
        "labels": _tabulate_parcels,
        "maps": _tabulate_maps,
        "surface": _tabulate_surface_parcels,
    }
    return to_region_table(tabulators[detect_atlas_kind(image)](image))


def assign_groups_by_overlap(image: Image) -> pd.DataFrame:
    """Return the `system` and `network` that each parcel of an MNI label image overlaps most."""
    values = read_label_values(image)
    voxels = np.flatnonzero(values)
    if len(voxels) > MAX_OVERLAP_VOXELS:
        voxels = np.random.default_rng(0).choice(voxels, MAX_OVERLAP_VOXELS, replace=False)
    return find_majority_groups(image.grid.to_coordinates(voxels), values[voxels])


def _tabulate_parcels(image: Image) -> pd.DataFrame:
    values = read_label_values(image)
    voxels = np.flatnonzero(values)
    points = pd.DataFrame(image.grid.to_coordinates(voxels), columns=XYZ)
    centres = points.groupby(values[voxels]).mean().round(1)
    validate_region_count(len(centres), image.path)
    return centres.assign(index=centres.index)


def _tabulate_maps(image: Image) -> pd.DataFrame:
    validate_region_count(image.n_volumes, image.path)
    centres, nonzero_count = [], 0
    for volume in image.iterate_volumes():
        weights = np.abs(fill_non_finite(volume))
        nonzero_count += int(np.count_nonzero(weights))
        if nonzero_count > MAX_MAP_ENTRIES:
            raise DataError(
                f"{image.path} exceeds the limit of {MAX_MAP_ENTRIES:,} non-zero values. Set the "
                "maps to 0 outside the brain, and threshold their small values."
            )
        # Use the peak as the centre, because the centroid can lie between two clusters.
        peak = image.grid.to_coordinates(np.atleast_1d(weights.argmax()))[0]
        centres.append(peak.round(1) if weights.any() else np.full(3, np.nan))
    return pd.DataFrame(centres, columns=XYZ)


def _tabulate_surface_parcels(image: Image) -> pd.DataFrame:
    map_axis, brain_axis, values = (
        image.cifti.get_axis(0),
        image.cifti.get_axis(1),
        read_label_values(image),
    )
    has_names = hasattr(map_axis, "label")
    if not has_names and image.n_volumes > 1:
        raise DataError(
            f"{image.path} contains {image.n_volumes} maps. A CIFTI atlas must be a dlabel file, "
            "or a dscalar file with one map of labels."
        )
    labels = np.unique(values[values > 0])
    validate_region_count(len(labels), image.path)
    rows = []
    for label in labels.tolist():
        name = map_axis.label[0].get(label, [""])[0] if has_names else ""
        structure = brain_axis.name[np.argmax(values == label)].removeprefix("CIFTI_STRUCTURE_")
        structure = structure.lower().replace("_", " ")
        network = parse_network_from_name(name)
        rows.append(
            (label, name, network or structure, network or get_structure_network(structure))
        )
    return pd.DataFrame(rows, columns=["index", "name", "system", "network"])
