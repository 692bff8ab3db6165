"""Learn a probabilistic atlas with nilearn, from a dataset's denoised and downsampled images."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from nilearn import decomposition
from scipy import sparse

from asd_bidsapp.atlases.base import Atlas
from asd_bidsapp.atlases.loader import LearnedAtlasMetadata, write_learned_atlas
from asd_bidsapp.atlases.regions import MAX_REGIONS, create_regions_from_names
from asd_bidsapp.config import ATLAS_LEARNING_METHODS, AtlasLearningSettings, ParticipantSettings
from asd_bidsapp.errors import DataError, DatasetError, UsageError
from asd_bidsapp.interfaces.run_design import RunDesign, build_run_design, read_confounds
from asd_bidsapp.io.derivatives.paths import format_run_name
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.readers.detection import INPUT_TYPES, locate_dataset
from asd_bidsapp.io.runs import BoldImage, ImageRun
from asd_bidsapp.io.spaces import apply_space_option, choose_image
from asd_bidsapp.io.strategies import resolve_strategy
from asd_bidsapp.timeseries.extraction import read_mask, sum_volumes
from asd_bidsapp.utils.filesystem import create_temporary_directory, path_exists
from asd_bidsapp.utils.images import Grid, Image
from asd_bidsapp.utils.progress import track_progress
from asd_bidsapp.workflows.jobs import check_selection

logger = logging.getLogger(__name__)


CELL_MM = 4.0  # finer than the maps, which are smoothed, and an eighth of the memory of 2 mm


@dataclass(frozen=True)
class BoldRun:
    """A BOLD file with its opened image and its denoising design."""

    bold: BoldImage
    image: Image
    design: RunDesign


class DownsampledRuns:
    """A lazy sequence of denoised, downsampled images, so that one run is in memory at a time."""

    def __init__(self, runs: Sequence[BoldRun]) -> None:
        self._runs = runs
        self._grid = _compute_common_grid([run.image.grid for run in runs])
        run_counts = sum(self._build_cell_matrix(run)[0].sum(axis=1) > 0 for run in runs)
        self._brain_indices = np.flatnonzero(np.asarray(run_counts) > len(runs) / 2)

    @property
    def mask(self) -> nib.Nifti1Image:
        """The mask of the grid cells in which more than half of the runs have data."""
        return self._to_image(np.ones(len(self._brain_indices), np.uint8))

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[nib.Nifti1Image]:
        with track_progress("Runs", len(self)) as advance_progress:
            for run in self._runs:
                cells, voxels = self._build_cell_matrix(run)
                volumes, sample_mask = (
                    run.image.iterate_volumes(voxels),
                    run.design.signal_check_mask[None],
                )
                # Sums serve as well as means, because nilearn standardises each cell.
                sums = sum_volumes(volumes, cells[self._brain_indices], sample_mask).values
                denoised = run.design.denoiser.denoise(sums[run.design.record.n_dummy :])
                advance_progress()
                yield self._to_image(denoised.T.astype(np.float32))

    def _build_cell_matrix(self, run: BoldRun) -> tuple[sparse.csc_array, np.ndarray]:
        """Return the (n_cells, n_voxels) summation matrix and the indices of the brain voxels."""
        first_volume = np.nan_to_num(run.image.read_first_volume())
        voxels = np.flatnonzero(read_mask(run.bold.mask, run.image) & (first_volume != 0))
        indices = np.floor(
            self._grid.to_voxel_indices(run.image.grid.to_coordinates(voxels)) + 0.501
        )
        cells = np.ravel_multi_index(tuple(indices.astype(int).T), self._grid.shape, order="F")
        entries = np.ones(len(voxels)), (cells, np.arange(len(voxels)))
        return sparse.csc_array(entries, shape=(self._grid.size, len(voxels))), voxels

    def _to_image(self, values: np.ndarray) -> nib.Nifti1Image:
        grid_values = np.zeros((self._grid.size, *values.shape[1:]), values.dtype, order="F")
        grid_values[self._brain_indices] = values
        array = grid_values.reshape(*self._grid.shape, *values.shape[1:], order="F")
        return nib.Nifti1Image(array, self._grid.affine)


def _compute_common_grid(grids: Sequence[Grid]) -> Grid:
    """Return an axis-aligned grid that covers all `grids` and is no finer than any of them."""
    cell_size = max(CELL_MM, *(nib.affines.voxel_sizes(grid.affine).max() for grid in grids))
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    points = np.vstack(
        [
            nib.affines.apply_affine(grid.affine, corners * (np.array(grid.shape) - 1))
            for grid in grids
        ]
    )
    shape = np.ceil(np.ptp(points, axis=0) / cell_size).astype(int) + 1
    affine = nib.affines.from_matvec(cell_size * np.eye(3), points.min(axis=0))
    return Grid.from_affine(shape, affine)


SMOOTHING_MM = 6.0
PLACEHOLDER_ATLAS = Atlas(
    regions=create_regions_from_names("a learned atlas", ""), kind="maps", labels=(), is_custom=True
)


def learn_atlas(settings: AtlasLearningSettings) -> None:
    """Learn probabilistic maps from the selected runs, and write them as `settings.atlas`."""
    path = settings.atlas
    if not path.name.endswith(".nii.gz") or path_exists(path):
        raise UsageError(
            f"Cannot write the atlas to {path}. Specify a new file with the extension .nii.gz."
        )
    bold_runs = _load_usable_runs(settings)
    subject_ids = sorted({bold_run.design.record.entities["sub"] for bold_run in bold_runs})
    logger.info("Learning from %d runs of %d participants.", len(bold_runs), len(subject_ids))
    if "sub" not in settings.selection.filters:
        logger.warning(
            "The group level excludes these participants from every test set. To keep test "
            "participants in this dataset, learn from a subset with --participant-label."
        )
    estimator_name, citation = ATLAS_LEARNING_METHODS[settings.method]
    origin = LearnedAtlasMetadata(
        participants=subject_ids,
        template=_get_common_template(bold_runs),
        citation=f"learned from {len(subject_ids)} participants with nilearn's "
        f"{estimator_name}; {citation}",
    )
    with create_temporary_directory(path.parent):  # fail early if the directory is not writable
        maps = _learn_maps(bold_runs, settings)
    write_learned_atlas(path, maps, origin)
    logger.info("Learned %d maps. Use them with --atlases %s", maps.shape[3], path)


def _load_usable_runs(settings: AtlasLearningSettings) -> list[BoldRun]:
    input_type, dataset = locate_dataset(settings.bids_dir, None, None)
    input_directory = dataset.directory
    selection = apply_space_option(settings.selection, settings.space)
    input_runs = INPUT_TYPES[input_type].find_runs(dataset, selection)
    runs = [run for run in input_runs if isinstance(run, ImageRun)]
    if input_runs and not runs:
        raise DatasetError(
            f"{input_directory} contains time series, but an atlas is learned from images."
        )
    check_selection(runs, input_directory, selection)
    denoising, strategy = resolve_strategy(settings.strategy)
    bold_runs = []
    for run in runs:
        bold = choose_image(run.images, PLACEHOLDER_ATLAS, Selection(selection.variant_filters))
        image = Image(bold.path)
        record = RunRecord(
            entities=run.entities,
            regions=PLACEHOLDER_ATLAS.regions,
            denoising=denoising,
            settings={"dummy_scans": "auto", "min_time": ParticipantSettings.min_time},
        )
        design = build_run_design(record, strategy, bold, image, read_confounds(bold, image))
        if design.record.exclusion:
            logger.warning(
                "Excluded %s: %s.", format_run_name(run.entities), design.record.exclusion
            )
        else:
            bold_runs.append(BoldRun(bold, image, design))
    volume_count = sum(len(bold_run.design.record.retained_volumes) for bold_run in bold_runs)
    if settings.components > min(volume_count, MAX_REGIONS):
        raise DataError(
            f"Cannot learn {settings.components} maps from the {volume_count} usable volumes in "
            f"{input_directory}. Select more runs, or lower --components, which is at most "
            f"{MAX_REGIONS:,}."
        )
    return bold_runs


def _get_common_template(bold_runs: list[BoldRun]) -> str:
    template, *other_templates = sorted(
        {bold_run.bold.variant.get("space", "") for bold_run in bold_runs}
    )
    if other_templates:
        raise UsageError(
            f"The runs are in both {template} and {other_templates[0]}. Choose one with --space."
        )
    return template


def _learn_maps(bold_runs: list[BoldRun], settings: AtlasLearningSettings) -> nib.Nifti1Image:
    images = DownsampledRuns(bold_runs)
    estimator = getattr(decomposition, ATLAS_LEARNING_METHODS[settings.method][0])(
        mask=images.mask,
        n_components=settings.components,
        smoothing_fwhm=SMOOTHING_MM,
        standardize="zscore_sample",
        random_state=settings.random_seed,
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # some of FastICA's restarts never converge
            maps_image = estimator.fit(images).components_img_
        maps = maps_image.get_fdata(dtype=np.float32)
        is_nonzero = maps.any(axis=(0, 1, 2))
        if is_nonzero.sum() < 2:
            raise ValueError("fewer than two were found")
    except ValueError as error:
        raise DataError(
            f"Cannot learn maps from {settings.bids_dir} ({str(error).rstrip('.')}). "
            "Select more runs, or lower --components."
        ) from error
    return nib.Nifti1Image(maps[..., is_nonzero], maps_image.affine)
