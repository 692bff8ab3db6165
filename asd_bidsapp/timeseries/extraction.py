"""Extract the region signals of all atlases and strategies in one pass through an image.

`weights` has shape (n_regions, n_voxels). `sample_masks` has shape (n_masks, n_volumes): each
denoising strategy retains different volumes, and voxels are validated in those volumes only.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from asd_bidsapp.atlases.base import Atlas
from asd_bidsapp.atlases.projection import RegionWeights
from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.images import Image, is_cifti


@dataclass(frozen=True)
class RegionSums:
    """Weighted region sums, and voxel masks of shape (n_masks, n_voxels)."""

    values: np.ndarray
    """Shape (n_volumes, n_regions). Non-finite voxel values count as 0."""
    is_varying: np.ndarray
    """Whether a voxel varies over the retained volumes."""
    is_finite: np.ndarray
    """Whether a voxel is finite in all retained volumes."""


def sum_volumes(
    volumes: Iterable[np.ndarray], weights: sparse.csc_array, sample_masks: np.ndarray
) -> RegionSums:
    """Compute the region sums from successive `volumes`, each of shape (n_voxels,)."""
    sums = np.zeros((sample_masks.shape[1], weights.shape[0]))
    varying_masks = np.zeros((len(sample_masks), weights.shape[1]), bool)
    finite_masks = np.ones_like(varying_masks)
    first_volumes: dict[int, np.ndarray] = {}
    csr_weights = weights.tocsr()
    for volume_index, values in enumerate(volumes):
        is_finite = np.isfinite(values)
        if not is_finite.all():
            finite_masks[sample_masks[:, volume_index]] &= is_finite
            values = np.where(is_finite, values, 0.0)
        for mask_index in np.flatnonzero(sample_masks[:, volume_index]).tolist():
            varying_masks[mask_index] |= values != first_volumes.setdefault(mask_index, values)
        sums[volume_index] = csr_weights @ values
    return RegionSums(sums, varying_masks, finite_masks)


def sum_blocks(
    blocks: Iterable[np.ndarray], weights: sparse.csc_array, sample_masks: np.ndarray
) -> RegionSums:
    """Compute the region sums from successive `blocks` of shape (n_block_voxels, n_volumes)."""
    sums = np.zeros((weights.shape[0], sample_masks.shape[1]))
    varying_masks, finite_masks, start = [], [], 0
    for block in blocks:
        is_finite = np.isfinite(block)
        block = np.where(is_finite, block, 0.0)
        finite_masks.append([is_finite[:, sample_mask].all(axis=1) for sample_mask in sample_masks])
        varying_masks.append(
            [np.ptp(block[:, sample_mask], axis=1) > 0 for sample_mask in sample_masks]
        )
        sums += weights[:, start : start + len(block)] @ block
        start += len(block)
    return RegionSums(sums.T, np.hstack(varying_masks), np.hstack(finite_masks))


def compute_region_signals(
    sums: np.ndarray, weights: sparse.csc_array, *, least_squares: bool
) -> np.ndarray:
    """Convert `sums` to weighted means or, with `least_squares`, to a joint fit of all regions."""
    if least_squares:
        return sums @ np.linalg.pinv((weights @ weights.T).toarray(), hermitian=True)
    return sums / np.maximum(weights.sum(axis=1), 1.0)


CIFTI_VALUES_PER_BLOCK = 2_000_000


@dataclass(frozen=True)
class ExtractedSignals:
    """The region signals of one atlas, before denoising."""

    time_series: np.ndarray
    """Shape (n_volumes, n_regions)."""
    coverage: np.ndarray
    """The fraction of each region's weight that lies in usable voxels."""


def read_mask(path: Path | None, image: Image) -> np.ndarray:
    """Return a flat boolean mask of the voxels of `image`, which is all True if `path` is None."""
    if path is None:
        return np.ones(image.n_voxels, bool)
    mask = Image(path)
    image_grid, mask_grid = image.grid, mask.grid
    is_same_grid = image_grid.shape == mask_grid.shape and np.allclose(
        image_grid.affine, mask_grid.affine, atol=0.01
    )
    if not is_same_grid or mask.n_volumes > 1:
        raise DataError(
            f"{path} is not a mask on the grid of {image.path.name}. "
            "Take both from the same run of the preprocessing."
        )
    return mask.read_first_volume() > 0


def extract_signals(
    image: Image,
    mask: np.ndarray,
    atlases: Sequence[tuple[Atlas, RegionWeights]],
    sample_masks: np.ndarray,
) -> list[list[ExtractedSignals]]:
    """Return the signals of `image`, indexed by sample mask and then by atlas.

    `sample_masks` has shape (n_masks, n_volumes). For each of its rows, the usable voxels are those
    in `mask` that are finite and not constant over the selected volumes.
    """
    stacked_weights = sparse.vstack([weights.matrix for _, weights in atlases], format="csc")
    voxels = np.flatnonzero(mask & (np.diff(stacked_weights.indptr) > 0))
    sums = _sum_image(image, stacked_weights, voxels, sample_masks)
    split_indices = np.cumsum([len(weights.total_weights) for _, weights in atlases])[:-1]
    signals = []
    for sample_mask, varies, is_finite in zip(
        sample_masks, sums.is_varying, sums.is_finite, strict=True
    ):
        usable_voxels, values = voxels[varies & is_finite], sums.values
        # A constant voxel only adds an offset, but a voxel with some non-finite values corrupts the
        # sums. That is rare, so the image is read again without it.
        if (varies & ~is_finite).any():
            values = _sum_image(image, stacked_weights, usable_voxels, sample_mask[None]).values
        sums_by_atlas = zip(atlases, np.hsplit(values, split_indices), strict=True)
        signals.append(
            [
                _compute_atlas_signals(atlas, weights, atlas_sums, usable_voxels)
                for (atlas, weights), atlas_sums in sums_by_atlas
            ]
        )
    return signals


def _sum_image(
    image: Image, weights: sparse.csc_array, voxels: np.ndarray, sample_masks: np.ndarray
) -> RegionSums:
    if not is_cifti(image.path):
        return sum_volumes(image.iterate_volumes(voxels), weights[:, voxels], sample_masks)
    blocks = image.iterate_grayordinates(CIFTI_VALUES_PER_BLOCK // image.n_volumes, voxels)
    return sum_blocks(blocks, weights[:, voxels], sample_masks)


def _compute_atlas_signals(
    atlas: Atlas, weights: RegionWeights, sums: np.ndarray, usable_voxels: np.ndarray
) -> ExtractedSignals:
    matrix = weights.matrix[:, usable_voxels]
    coverage = abs(matrix).sum(axis=1) / np.where(
        weights.total_weights > 0, weights.total_weights, 1.0
    )
    time_series = compute_region_signals(sums, matrix, least_squares=atlas.kind == "maps")
    return ExtractedSignals(time_series, coverage.round(9))
