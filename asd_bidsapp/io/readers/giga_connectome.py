"""Read giga_connectome's time series, whose header has column indices and no atlas labels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.images import read_label_values
from asd_bidsapp.atlases.regions import (
    MAX_REGIONS,
    create_regions_from_names,
    create_regions_from_table,
    get_packaged_regions,
    load_packaged_table,
    to_region_table,
)
from asd_bidsapp.atlases.registry import find_atlas_entry
from asd_bidsapp.errors import AppError, DataError
from asd_bidsapp.io.bids import Dataset, FunctionalLayout, iterate_func_files
from asd_bidsapp.io.derivatives.dataset_description import describe_pipeline, read_generator
from asd_bidsapp.io.derivatives.paths import get_file_entities
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.entities import build_sibling_path
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.metadata import MAX_REPETITION_TIME, describe_acquisition
from asd_bidsapp.io.readers.common import (
    add_centroids,
    create_imported_denoising,
    create_planned_record,
    get_metadata_number,
    get_regressor_families,
    read_numeric_table,
    select_preferred_variants,
    set_volume_counts,
)
from asd_bidsapp.io.runs import PrecomputedTimeSeries, Run
from asd_bidsapp.utils.filesystem import find_first_existing, read_json, read_json_or_empty
from asd_bidsapp.utils.images import Image

REGION_COUNT_PATTERN = re.compile(
    r"(?:Schaefer2018(?:7Networks)?|.*\D)?(\d{2,4})(?:Parcels(?:1?7Networks)?|dimensions)|MIST(\d+)"
)
ALIGNMENT_ERROR_HINT = (
    "Set --atlas-dir to giga_connectome's atlases directory, or use the fMRIPrep directory as "
    "the input."
)


def list_atlas_directories(dataset: Dataset) -> tuple[Path, ...]:
    """Return the directories that may contain the resampled atlases, the most reliable first."""
    directory, parent = dataset.directory, dataset.directory.parent
    defaults = [
        directory / "atlases",
        dataset.atlas_dir,
        directory / "working_dir",
        parent / "work",
    ]
    return tuple(filter(Path.is_dir, filter(None, [*defaults, *sorted(parent.glob("*atlas*"))])))


@dataclass(frozen=True)
class GigaAtlas:
    """An atlas that giga_connectome used.

    giga_connectome resamples the atlas for each subject, and omits the regions that vanish. Only
    the resampled image, which it stores in a user-defined directory, identifies those regions.
    """

    name: str
    scale: str
    """Such as `100Parcels7Networks`. After version 0.5, it is empty and is part of `name`."""
    search_directories: tuple[Path, ...]
    regions: Regions
    labels: tuple[int, ...] = ()
    """The label values of all regions, or empty if they cannot be determined."""

    @classmethod
    def from_name(cls, name: str, scale: str, search_directories: Sequence[Path]) -> "GigaAtlas":
        """Take the labels from the packaged table, a count in the name, or the resampled images."""
        full_name = name.removesuffix("7Networks") + scale if scale else name
        identity = f"giga:{full_name}"
        atlas = cls(
            name, scale, tuple(search_directories), create_regions_from_names(full_name, identity)
        )
        if regions := get_packaged_regions(full_name):
            return replace(
                atlas, regions=regions, labels=tuple(load_packaged_table(regions.identity).index)
            )
        match = REGION_COUNT_PATTERN.fullmatch(full_name)
        n_regions = int(match[1] or match[2]) if match else 0
        labels = (
            tuple(range(1, n_regions + 1))
            if 0 < n_regions <= MAX_REGIONS
            else atlas._collect_labels()
        )
        return replace(
            atlas, regions=create_regions_from_names(full_name, identity, labels), labels=labels
        )

    def align_columns(
        self, record: RunRecord, values: np.ndarray, path: Path
    ) -> tuple[RunRecord, np.ndarray]:
        """Return `record` with its regions, and `values` with NaN columns for omitted regions."""
        subject, column_count = record.entities["sub"], values.shape[1]
        if not self.labels and not self._find_images(subject, "probseg"):
            raise DataError(
                f"{path} has {column_count} unlabelled columns, and giga_connectome drops "
                f"different regions of {self.regions.atlas} for each participant, so they cannot "
                f"be aligned. {ALIGNMENT_ERROR_HINT}"
            )
        labels = pd.Index(self.labels or range(1, column_count + 1))
        label_image = next(iter(self._find_images(subject, "dseg")), None)
        region_indices = np.arange(column_count)
        if column_count != len(labels):
            region_indices = labels.get_indexer(
                _read_image_labels(label_image) if label_image else []
            )
            if len(region_indices) != column_count or (region_indices < 0).any():
                cause = (
                    f"{label_image} has different labels"
                    if label_image
                    else "its resampled atlas was not found"
                )
                raise DataError(
                    f"{path} has {column_count} columns for {len(labels)} regions. The columns "
                    f"cannot be identified, because {cause}. {ALIGNMENT_ERROR_HINT}"
                )
        time_series = np.full((len(values), len(labels)), np.nan)
        time_series[:, region_indices] = values

        atlas, identity = self.regions.atlas, self.regions.identity
        is_packaged = get_packaged_regions(atlas) is not None
        table = (
            load_packaged_table(identity)
            if is_packaged
            else to_region_table(pd.DataFrame({"index": labels}))
        )
        regions = create_regions_from_table(
            add_centroids(table, label_image), atlas, identity, find_atlas_entry(atlas)
        )
        return replace(record, regions=regions), time_series

    def _find_images(self, subject: str, suffix: str) -> list[Path]:
        if self.scale:  # version 0.5 has one image for all subjects, in its working directory
            name = f"tpl-*_atlas-{self.name}_res-dataset_desc-{self.scale}_{suffix}.nii.gz"
            pattern = f"groupmasks/tpl-*/{name}"
        else:
            pattern = f"sub-{subject}/func/sub-{subject}_seg-{self.name}_{suffix}.nii.gz"
        return [
            path
            for directory in self.search_directories
            for path in sorted(directory.glob(pattern))
        ]

    def _collect_labels(self) -> tuple[int, ...]:
        """Return the union of all subjects' labels, which is independent of the selection."""
        labels: set[int] = set()
        for path in self._find_images("*", "dseg"):
            with suppress(AppError):  # the job of that subject reports the error
                labels.update(_read_image_labels(path))
        return tuple(sorted(labels))


def _read_image_labels(path: Path) -> list[int]:
    return sorted(set(pd.unique(read_label_values(Image(path))).tolist()) - {0})


TIME_SERIES_PATTERN = r"_seg-[^/]*_desc-denoise[^/_]+_timeseries\.tsv"
# In version 0.5, `desc` is the atlas scale and then the strategy, which starts at the last capital.
LEGACY_TIME_SERIES_PATTERN = r"_atlas-[^/]*_desc-[^/_]+[A-Z][^A-Z/_]*_timeseries\.tsv"
STRATEGY_PREFIXES = ("simple", "scrubbing", "acompcor50", "icaaroma")


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` contains the outputs of giga_connectome 0.5 or later."""
    if any(iterate_func_files(directory, "*_seg-*_desc-denoise*_timeseries.tsv")):
        return True
    # This application's file names resemble those of version 0.5.
    path = next(iterate_func_files(directory, "*_atlas-*_desc-*_timeseries.tsv"), None)
    if path is None or not re.search(LEGACY_TIME_SERIES_PATTERN, path.name):
        return False
    tool = read_generator(directory)[0]
    return tool == "giga_connectome" or (
        not tool and _get_atlas_and_strategy(path)[2].startswith(STRATEGY_PREFIXES)
    )


def find_runs(dataset: Dataset, selection: Selection) -> list[Run]:
    """Return the time series of the selected runs, for each atlas and strategy."""
    layout = FunctionalLayout(dataset, selection, [TIME_SERIES_PATTERN, LEGACY_TIME_SERIES_PATTERN])
    files = select_preferred_variants(layout.find_files(suffix="timeseries"), selection)
    preprocessing, smoothing = (
        describe_pipeline(dataset.directory),
        _read_smoothing(dataset.directory),
    )
    atlas_directories, atlases = list_atlas_directories(dataset), {}
    runs: list[Run] = []
    for path in files:
        atlas, scale, strategy = _get_atlas_and_strategy(path)
        if (atlas, scale) not in atlases:
            atlases[atlas, scale] = GigaAtlas.from_name(atlas, scale, atlas_directories)
        acquisition = describe_acquisition(layout.get_metadata(path, None), preprocessing)
        runs.append(_create_run(path, atlases[atlas, scale], strategy, acquisition | smoothing))
    return runs


def _get_atlas_and_strategy(path: Path) -> tuple[str, str, str]:
    """Return a table's atlas name, atlas scale (empty after version 0.5) and strategy."""
    entities = get_file_entities(path)
    if "seg" in entities:
        return entities["seg"], "", entities["desc"].removeprefix("denoise").lower()
    scale, strategy = re.split(r"(?=[A-Z][^A-Z]*$)", entities["desc"])
    return entities["atlas"], scale, strategy.lower()


def _read_smoothing(input_directory: Path) -> dict[str, str]:
    """Read the smoothing kernel from the methods text, its only record in the outputs."""
    with suppress(OSError):
        methods_text = (input_directory / "logs" / "CITATION.md").read_text(errors="replace")
        if match := re.search(r"FWHM: (\d+(\.\d+)?) mm", methods_text):
            return {"smoothing": f"{float(match[1]):g} mm"}
    return {}


def _create_run(
    path: Path, atlas: GigaAtlas, strategy: str, acquisition: dict[str, str]
) -> PrecomputedTimeSeries:
    methods_text = f"The data were denoised with giga_connectome, by its strategy {strategy}."
    shared_sidecar = build_sibling_path(path, "timeseries.json", "desc" if atlas.scale else "seg")
    sidecar = find_first_existing(path.with_suffix(".json"), shared_sidecar)
    # A custom strategy can have any name, so the identity also includes the regressors.
    regressor_names = read_json_or_empty(sidecar).get("ConfoundRegressors")
    regressors = tuple(map(str, regressor_names)) if isinstance(regressor_names, list) else ()
    denoising = create_imported_denoising(
        "giga", strategy, None, get_regressor_families(regressors)
    )
    record = create_planned_record(path, atlas.regions, denoising, methods_text, acquisition)
    return PrecomputedTimeSeries(
        record=replace(record, regressors=regressors),
        sources=(path, *filter(None, [sidecar])),
        read=partial(_read_run, path, sidecar, atlas),
    )


def _read_run(
    path: Path, sidecar: Path | None, atlas: GigaAtlas, record: RunRecord
) -> tuple[RunRecord, np.ndarray]:
    record, time_series = atlas.align_columns(record, read_numeric_table(path)[1], path)
    if sidecar:
        record = _add_sidecar_metadata(record, sidecar)
    return set_volume_counts(record, len(time_series)), time_series


def _add_sidecar_metadata(record: RunRecord, sidecar: Path) -> RunRecord:
    metadata = read_json(sidecar)
    get_number = partial(get_metadata_number, metadata, sidecar=sidecar)
    if not isinstance(metadata.get("ConfoundRegressors") or [], list):
        raise DataError(f"{sidecar} does not have a list of ConfoundRegressors. Copy it again.")
    frequency = get_number("SamplingFrequency")
    if frequency and frequency < 1 / MAX_REPETITION_TIME:
        raise DataError(f"{sidecar} has an invalid SamplingFrequency, {frequency}. Give it in Hz.")
    n_censored = int(get_number("NumberOfVolumesDiscardedByMotionScrubbing") or 0)
    censoring_warning = (
        "giga_connectome does not say which volumes it censored; KeptVolumes only counts them."
    )
    return replace(
        record,
        repetition_time=round(1 / frequency, 6) if frequency else None,
        mean_fd=get_number("MeanFramewiseDisplacement"),
        n_dummy=int(get_number("NumberOfVolumesDiscardedByNonsteadyStatesDetector") or 0),
        n_censored=n_censored,
        warnings=(*record.warnings, censoring_warning) if n_censored else record.warnings,
    )
