"""Convert any kind of atlas to a sparse projection matrix of regions by voxels."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage, sparse

from asd_bidsapp.atlases.base import Atlas
from asd_bidsapp.atlases.images import fill_non_finite, read_label_values
from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.images import CiftiHeader, Grid, Image

ProjectedRegion = tuple[np.ndarray, np.ndarray, float]
"""A region's flat voxel indices, their weights, and the fraction of it in the field of view."""


@dataclass(frozen=True)
class RegionWeights:
    """The projection of an atlas onto the voxels or grayordinates of an image."""

    matrix: sparse.csc_array
    """Shape (n_regions, n_voxels)."""
    total_weights: np.ndarray
    """Each region's total absolute weight, including the part outside the field of view."""


def compute_region_weights(atlas: Atlas, image: Image, template: str | None) -> RegionWeights:
    """Project `atlas` onto `image`. For a volume, `template` selects the atlas file."""
    if atlas.kind == "surface":
        return _compute_surface_weights(atlas, image.cifti)
    return compute_grid_weights(atlas, image.grid, template)


@lru_cache(maxsize=8)  # most runs of a study share one grid
def compute_grid_weights(atlas: Atlas, grid: Grid, template: str | None) -> RegionWeights:
    """Project a volumetric `atlas` onto `grid`, using its file for `template`."""
    # Work in RAS orientation, so that nearest-neighbour ties do not depend on the stored axes.
    ras_grid, flat_indices = grid.reorient_to_ras()
    if atlas.kind == "spheres":
        spheres = zip(atlas.regions.centres, atlas.radii, strict=True)
        regions = [
            _project_sphere(np.array(centre), radius, ras_grid, flat_indices)
            for centre, radius in spheres
        ]
    elif atlas.kind == "labels":
        regions = _project_parcels(
            Image(dict(atlas.files)[template]), atlas.labels, ras_grid, flat_indices
        )
    else:
        maps = Image(dict(atlas.files)[template])
        regions = [
            _project_map(values, maps.grid, ras_grid, flat_indices)
            for values in map(fill_non_finite, maps.iterate_volumes())
        ]
    return _stack_regions(regions, grid.size)


def _stack_regions(regions: list[ProjectedRegion], n_voxels: int) -> RegionWeights:
    voxels, weights, inside_fractions = zip(*regions, strict=True)
    rows = np.repeat(np.arange(len(regions), dtype=np.int32), list(map(len, voxels)))
    entries = np.concatenate(weights), (rows, np.concatenate(voxels))
    matrix = sparse.csc_array(entries, shape=(len(regions), n_voxels))
    return RegionWeights(matrix, abs(matrix).sum(axis=1) / np.maximum(inside_fractions, 1e-9))


def _project_sphere(
    centre: np.ndarray, radius: float, grid: Grid, flat_indices: np.ndarray
) -> ProjectedRegion:
    """Select the voxels within `radius` mm of `centre`, always including the nearest voxel."""
    nearest = grid.to_voxel_indices(centre).round().astype(int)
    half_widths = np.ceil(
        radius * np.linalg.norm(np.linalg.inv(grid.affine)[:3, :3], axis=1)
    ).astype(int)
    box = np.indices(2 * half_widths + 1).reshape(3, -1).T - half_widths + nearest
    distances = np.linalg.norm(box @ grid.affine[:3, :3].T + grid.affine[:3, 3] - centre, axis=1)
    sphere = box[(distances <= radius + 1e-6) | (box == nearest).all(axis=1)]
    is_inside = grid.contains_indices(sphere)
    return flat_indices[tuple(sphere[is_inside].T)], np.ones(is_inside.sum()), is_inside.mean()


def _project_parcels(
    image: Image, labels: tuple[int, ...], grid: Grid, flat_indices: np.ndarray
) -> list[ProjectedRegion]:
    """Resample a label image to `grid` by nearest neighbour."""
    values = read_label_values(image)
    labelled_voxels = np.flatnonzero(values)
    is_inside = grid.contains_indices(
        grid.to_voxel_indices(image.grid.to_coordinates(labelled_voxels))
    )
    region_indices = np.searchsorted(labels, values[labelled_voxels])
    inside_fractions = np.bincount(region_indices, is_inside) / np.bincount(region_indices)
    resampled = _resample_volume(values, image.grid, grid, order=0)
    parcels = _split_by_label(resampled[resampled > 0], flat_indices[resampled > 0], labels)
    return [
        (parcel, np.ones(len(parcel)), fraction)
        for parcel, fraction in zip(parcels, inside_fractions, strict=True)
    ]


def _split_by_label(
    values: np.ndarray, voxels: np.ndarray, labels: tuple[int, ...]
) -> list[np.ndarray]:
    """Split `voxels` by their `values`, all of which must be among the sorted `labels`."""
    order = np.argsort(values, kind="stable")
    return np.split(voxels[order], np.searchsorted(values[order], labels[1:]))


def _project_map(
    values: np.ndarray, source_grid: Grid, grid: Grid, flat_indices: np.ndarray
) -> ProjectedRegion:
    """Resample one probabilistic map from `source_grid` to `grid` by linear interpolation."""
    support = np.flatnonzero(values)
    indices = grid.to_voxel_indices(source_grid.to_coordinates(support))
    is_inside = grid.contains_indices(indices)
    if not is_inside.any():
        return np.empty(0, flat_indices.dtype), np.empty(0), 0.0
    # A map is sparse, so resample only its bounding box, padded by one source voxel.
    padding = np.abs(np.linalg.inv(grid.affine) @ source_grid.affine)[:3, :3].sum(axis=1)
    start = np.floor(indices.min(axis=0) - padding).astype(int).clip(0)
    stop = np.ceil(indices.max(axis=0) + padding).astype(int) + 1
    box = flat_indices[tuple(map(slice, start, stop))]
    box_affine = grid.affine @ nib.affines.from_matvec(np.eye(3), start)
    resampled = _resample_volume(
        values, source_grid, Grid.from_affine(box.shape, box_affine), order=1
    )
    inside_fraction = np.average(is_inside, weights=np.abs(values[support]))
    return box[resampled != 0], resampled[resampled != 0], float(inside_fraction)


def _resample_volume(
    values: np.ndarray, source_grid: Grid, target_grid: Grid, order: int
) -> np.ndarray:
    """Resample flat `values` as nilearn does, avoiding its import time of about one second."""
    transform = np.linalg.inv(source_grid.affine) @ target_grid.affine
    linear, offset = transform[:3, :3], transform[:3, 3]
    if np.array_equal(linear, np.diag(linear.diagonal())):
        linear = linear.diagonal()
    volume = values.reshape(source_grid.shape, order="F")
    return ndimage.affine_transform(volume, linear, offset, target_grid.shape, order=order)


@lru_cache(maxsize=8)
def _compute_surface_weights(atlas: Atlas, image: CiftiHeader) -> RegionWeights:
    atlas_image = Image(atlas.files[0][1])
    atlas_axis, image_axis = atlas_image.cifti.get_axis(1), image.get_axis(1)
    surfaces = atlas_axis.nvertices.keys() & image_axis.nvertices.keys()
    if any(atlas_axis.nvertices[surface] != image_axis.nvertices[surface] for surface in surfaces):
        raise DataError(
            f"{image.path} and {atlas_image.path} are on meshes of different densities. "
            "Set --atlases to an atlas with the density of the data."
        )
    column_by_key = {key: index for index, key in enumerate(_list_grayordinate_keys(image_axis))}
    columns = np.array([column_by_key.get(key, -1) for key in _list_grayordinate_keys(atlas_axis)])
    values = read_label_values(atlas_image)
    parcels = _split_by_label(values[values > 0], columns[values > 0], atlas.labels)
    regions = []
    for parcel in parcels:
        is_inside = parcel >= 0
        regions.append((parcel[is_inside], np.ones(is_inside.sum()), is_inside.mean()))
    return _stack_regions(regions, len(image_axis))


def _list_grayordinate_keys(axis: Any) -> list[tuple[object, ...]]:
    """Return (structure, vertex) for each vertex of a `BrainModelAxis`, and (x, y, z) per voxel."""
    affine = np.eye(4) if axis.affine is None else axis.affine
    points = (axis.voxel @ affine[:3, :3].T + affine[:3, 3]).round(1).tolist()
    grayordinates = zip(axis.name.tolist(), axis.vertex.tolist(), points, strict=True)
    return [
        (structure, vertex) if vertex >= 0 else tuple(point)
        for structure, vertex, point in grayordinates
    ]
