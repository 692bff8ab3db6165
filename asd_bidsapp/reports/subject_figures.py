"""The SVG figures of a run: carpet plot, connectome, and atlas over the BOLD reference.

They are drawn without matplotlib, which would double the processing time of a run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.reports.core import (
    BLUE,
    GREY,
    SKY_BLUE,
    VERMILION,
    render_template,
)
from asd_bidsapp.reports.palette import (
    DIVERGING_OFFSET,
    GREYSCALE_OFFSET,
    MISSING_COLOUR,
    encode_png,
    encode_systems,
    map_systems_to_palette,
    map_values_to_palette,
)
from asd_bidsapp.utils.images import Grid

MAX_PLOTTED_REGIONS = 500
MAX_PLOTTED_VOLUMES = 1200
CARPET_Z_LIMIT = 2.5
SVG_COLOURS = {
    "axis": GREY,
    "trace": BLUE,
    "threshold": VERMILION,
    "missing": MISSING_COLOUR,
    "histogram": GREY,
    "coverage": SKY_BLUE,
}


@dataclass(frozen=True)
class Trace:
    """A quality measure for each volume, plotted above the carpet."""

    title: str
    values: np.ndarray
    threshold: float = 0.0
    """The value above which a volume is censored, or 0 for no censoring."""

    @property
    def points(self) -> list[tuple[float, float]]:
        """The (volume, value) pairs, without non-finite values such as that of the first volume."""
        volumes = np.flatnonzero(np.isfinite(self.values))
        return list(
            zip((volumes + 0.5).tolist(), self.values[volumes].round(3).tolist(), strict=True)
        )

    @property
    def y_max(self) -> float:
        """The upper limit of the y axis."""
        max_value = self.values[np.isfinite(self.values)].max(initial=0.5)
        return max(1.2 * self.threshold, math.ceil(2 * max_value) / 2)


def compute_region_dvars(time_series: np.ndarray) -> Trace:
    """Return the root mean square temporal difference over regions, divided by its median.

    `time_series` has shape (n_volumes, n_regions). The value of the first volume is NaN.
    """
    differences = np.nan_to_num(np.diff(time_series, axis=0))
    dvars = np.sqrt((differences**2).mean(axis=1))
    median = np.median(dvars) if len(dvars) else 0.0
    return Trace("DVARS of the regions, over its median", np.r_[np.nan, dvars / (median or 1.0)])


def render_carpet_plot(
    record: RunRecord, raw: np.ndarray, denoised: np.ndarray | None, traces: Sequence[Trace]
) -> str:
    """Return an SVG image of the carpet plots before and after denoising.

    Parameters
    ----------
    record : RunRecord
    raw : ndarray of shape (n_volumes, n_regions)
        The time series before denoising.
    denoised : ndarray of shape (n_retained_volumes, n_regions) or None
        None for an excluded run.
    traces : sequence of Trace
        The quality measures to plot above the carpets.
    """
    order, retained_volumes = _order_regions_by_system(record), list(record.retained_volumes)
    carpets = {"As released" if record.is_denoised_upstream else "Before denoising": raw[:, order]}
    if denoised is not None and not record.is_denoised_upstream:
        padded = np.full((len(raw), len(order)), np.nan)
        padded[retained_volumes] = denoised[:, order]
        carpets["After denoising"] = padded
    is_dropped = np.isin(np.arange(len(raw)), retained_volumes, invert=True)
    # Standardise by the retained volumes, so that a spike does not compress the colour scale.
    scaling_mask = ~is_dropped if len(retained_volumes) > 1 else np.ones_like(is_dropped)
    dropped_segments = np.flatnonzero(np.diff(is_dropped, prepend=0, append=0)).reshape(-1, 2)
    return render_template(
        "participant/carpet.svg",
        record=record,
        colours=SVG_COLOURS,
        carpet_uris={
            title: _encode_carpet(time_series, scaling_mask)
            for title, time_series in carpets.items()
        },
        system_bar_uri=_encode_system_bar(record, order),
        traces=traces,
        dropped_segments=dropped_segments.tolist(),
    )


def render_connectome_plot(record: RunRecord, correlations: np.ndarray) -> str:
    """Return an SVG image of a correlation matrix, its histogram, and each region's coverage."""
    order = _order_regions_by_system(record)
    edges = correlations[np.triu_indices_from(correlations, 1)]
    counts = np.histogram(edges[np.isfinite(edges)], bins=50, range=(-1, 1))[0]
    return render_template(
        "participant/connectome.svg",
        colours=SVG_COLOURS,
        matrix_uri=_encode_correlations(correlations[np.ix_(order, order)]),
        colour_bar_uri=_encode_correlations(np.linspace(-1, 1, 65)[None]),
        system_bar_uri=_encode_system_bar(record, order),
        histogram=(counts / max(counts.max(), 1)).round(3).tolist(),
        coverage=sorted(record.coverage),
        min_coverage=record.settings["min_coverage"],
    )


def _order_regions_by_system(record: RunRecord) -> np.ndarray:
    """Return region indices sorted by system, subsampled to at most `MAX_PLOTTED_REGIONS`."""
    order = np.argsort(encode_systems(record.regions.systems), kind="stable")
    return order[:: math.ceil(len(order) / MAX_PLOTTED_REGIONS)]


def _encode_system_bar(record: RunRecord, order: np.ndarray) -> str:
    return encode_png(map_systems_to_palette(record.regions.systems)[order, None])


def _encode_correlations(correlations: np.ndarray) -> str:
    return encode_png(map_values_to_palette(correlations, -1, 1, DIVERGING_OFFSET))


def _encode_carpet(time_series: np.ndarray, scaling_mask: np.ndarray) -> str:
    """Return a PNG data URI of `time_series`, z-scored by the volumes in `scaling_mask`."""
    baseline = time_series[scaling_mask]
    z_scores = (time_series - baseline.mean(axis=0)) / np.maximum(baseline.std(axis=0), 1e-12)
    subsampled = z_scores[:: math.ceil(len(z_scores) / MAX_PLOTTED_VOLUMES)].T
    return encode_png(map_values_to_palette(subsampled, -CARPET_Z_LIMIT, CARPET_Z_LIMIT))


SLICE_POSITIONS = ((2, 0.2), (2, 0.38), (2, 0.56), (2, 0.74), (1, 0.45), (0, 0.45))
"""The normal axis of each slice, and its position as a fraction of the brain's bounding box."""
PIXEL_MM = 0.8
FIELD_OF_VIEW_MM = (164, 196)
"""The left-right and posterior-anterior extents. The second is also the height of every slice."""
MIN_FRACTION_OF_PEAK = 0.25
"""A probabilistic map is outlined where it reaches this fraction of its peak."""
NO_INDEX = -1
"""Marks a pixel that is outside the image, or in no region."""


class SliceMosaic:
    """A row of slices through a BOLD reference, on which any number of atlases can be drawn.

    Parameters
    ----------
    grid : Grid
        The voxel grid of the BOLD image.
    reference : ndarray of shape (n_voxels,)
        The background intensities.
    mask : ndarray of bool of shape (n_voxels,)
        The brain mask, whose bounding box positions the slices.
    """

    def __init__(self, grid: Grid, reference: np.ndarray, mask: np.ndarray) -> None:
        reference = np.abs(np.nan_to_num(reference, posinf=0, neginf=0))
        brain = np.flatnonzero(mask & (reference > 0))
        brain = brain[:: 1 + len(brain) // 20_000] if len(brain) else np.array([0, grid.size - 1])
        points = grid.to_coordinates(brain)
        bounding_box = np.array([points.min(axis=0), points.max(axis=0)])
        mosaic = np.hstack(
            [_sample_slice(grid, bounding_box, axis, depth) for axis, depth in SLICE_POSITIONS]
        )
        self._voxels, pixel_to_voxel = np.unique(mosaic.clip(0), return_inverse=True)
        self._pixel_to_voxel, self._is_outside_image = pixel_to_voxel, mosaic == NO_INDEX
        # A high maximum dims the background, so that the outlines are visible.
        vmax = 2.2 * np.percentile(reference[brain], 99) or 1.0
        self._background = map_values_to_palette(reference[self._voxels], 0, vmax)[pixel_to_voxel]
        self._background[self._is_outside_image] = GREYSCALE_OFFSET

    def render_overlay(self, weights: sparse.csc_array, regions: Regions) -> str:
        """Return an SVG image with each region outlined in the colour of its system.

        `weights` has shape (n_regions, n_voxels). Where maps overlap, a voxel belongs to the map
        that is strongest there relative to its own peak.
        """
        peaks = np.maximum(abs(weights).max(axis=1).toarray(), np.finfo(float).tiny)
        slice_weights = sparse.coo_array(weights[:, self._voxels])
        peak_fractions = np.abs(slice_weights.data) / peaks[slice_weights.row]
        order = np.argsort(peak_fractions)[np.sort(peak_fractions) >= MIN_FRACTION_OF_PEAK]
        voxel_regions = np.full(len(self._voxels), NO_INDEX)
        # With repeated indices the last assignment wins, and `order` is ascending.
        voxel_regions[slice_weights.col[order]] = slice_weights.row[order]
        labels = np.where(self._is_outside_image, NO_INDEX, voxel_regions[self._pixel_to_voxel])
        starts_region = (labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))
        precedes_background = (np.roll(labels, -1, 0) == NO_INDEX) | (
            np.roll(labels, -1, 1) == NO_INDEX
        )
        is_outline = (starts_region | precedes_background) & (labels != NO_INDEX)
        palette_indices = np.where(
            is_outline, map_systems_to_palette(regions.systems)[labels], self._background
        )
        height, width = palette_indices.shape
        return render_template(
            "participant/overlay.svg",
            image_uri=encode_png(palette_indices),
            width=width,
            height=height,
        )


def _sample_slice(grid: Grid, bounding_box: np.ndarray, axis: int, depth: float) -> np.ndarray:
    """Return the flat index of the voxel nearest to each pixel of a slice, or `NO_INDEX`."""
    horizontal_axis, vertical_axis = (other for other in range(3) if other != axis)
    column_offsets, row_offsets = (
        np.arange(-extent / 2, extent / 2, PIXEL_MM)
        for extent in (FIELD_OF_VIEW_MM[horizontal_axis], FIELD_OF_VIEW_MM[1])
    )
    points = np.empty((len(row_offsets), len(column_offsets), 3))
    points[..., axis] = bounding_box[0, axis] + depth * np.ptp(bounding_box[:, axis])
    points[..., horizontal_axis] = bounding_box[:, horizontal_axis].mean() + column_offsets
    points[..., vertical_axis] = bounding_box[:, vertical_axis].mean() - row_offsets[:, None]
    indices = grid.to_voxel_indices(points)
    nearest_indices = tuple(np.moveaxis(indices.round().astype(int), -1, 0))
    flat_indices = np.ravel_multi_index(nearest_indices, grid.shape, mode="clip", order="F")
    return np.where(grid.contains_indices(indices), flat_indices, NO_INDEX)
