"""Reader of XCP-D's parcellated time series."""

from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.regions import (
    create_regions_from_names,
    create_regions_from_table,
    read_label_table,
    to_region_table,
)
from asd_bidsapp.errors import AppError, DataError, DatasetError
from asd_bidsapp.io.bids import Dataset, FunctionalLayout, iterate_func_files
from asd_bidsapp.io.confounds import FD_COLUMN, ConfoundsTable, strip_hash_suffix
from asd_bidsapp.io.derivatives.dataset_description import describe_pipeline
from asd_bidsapp.io.derivatives.paths import get_file_entities
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.entities import build_sibling_path
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.metadata import describe_acquisition, validate_repetition_time
from asd_bidsapp.io.readers.common import (
    add_centroids,
    create_imported_denoising,
    create_planned_record,
    get_regressor_families,
    read_numeric_table,
    select_preferred_variants,
    set_sample_mask,
    set_volume_counts,
)
from asd_bidsapp.io.runs import PrecomputedTimeSeries, Run
from asd_bidsapp.timeseries.connectivity import normalise_regions
from asd_bidsapp.utils.filesystem import find_first_existing, read_json, read_json_or_empty

METHODS_TEXT = "The data were denoised with XCP-D (Mehta et al. 2024, Imaging Neuroscience 2)."
TIME_SERIES_PATTERN = r"_(atlas|seg)-[^/]*_timeseries\.tsv"
MAX_HEADER_CHARACTERS = 2**20
MAX_COMPARED_VOLUMES, MAX_COMPARED_REGIONS = 50, 20
MIN_DUPLICATE_CORRELATION = 0.99
TIME_SERIES_ENTITIES = ("space", "cohort", "res", "den", "atlas", "seg", "stat", "desc")
"""Entities that a time series file has and the run-level files do not."""
LEGACY_OPTION_KEYS = ("nuisance parameters", "Freq Band", "High-pass Cutoff", "Low-pass Cutoff")
"""The sidecar keys of version 0.5."""


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` contains XCP-D's outputs."""
    return any(
        iterate_func_files(
            directory, "*_stat-mean_timeseries.tsv", "*_outliers.tsv", "*_atlas-*_coverage.tsv"
        )
    )


def find_runs(dataset: Dataset, selection: Selection) -> list[Run]:
    """Return the time series of the selected runs, except concatenations of other runs."""
    input_directory = dataset.directory
    if not any(iterate_func_files(input_directory, "*_timeseries.tsv")):
        raise DatasetError(
            f"{input_directory} contains XCP-D's outputs, but no time series. Run XCP-D with "
            "--atlases, or use the fMRIPrep directory as the input."
        )
    layout = FunctionalLayout(dataset, selection, [TIME_SERIES_PATTERN])
    files = select_preferred_variants(layout.find_files(suffix="timeseries"), selection)
    preprocessing = describe_pipeline(input_directory)
    return [
        _create_run(input_directory, path, layout, preprocessing)
        for path in files
        if not _is_concatenated(path)
    ]


def _is_concatenated(path: Path) -> bool:
    """Return whether `path` is XCP-D's concatenation of the runs of a task.

    A concatenation has no `run` or `dir` entity, but a single run may also lack them. The data are
    therefore compared: only a concatenation contains the volumes of another file.
    """
    entities, run_paths = get_file_entities(path), []
    for sibling_path in path.parent.glob("*_timeseries.tsv"):
        sibling_entities = get_file_entities(sibling_path)
        extra_keys = sibling_entities.keys() - entities.keys()
        if entities.items() < sibling_entities.items() and extra_keys <= {"run", "dir"}:
            run_paths.append(sibling_path)
    if not run_paths:
        return False
    try:
        time_series = read_numeric_table(path)[1]
        return any(
            _contains_run(time_series, read_numeric_table(run_path)[1]) for run_path in run_paths
        )
    except AppError:  # assume a concatenation, so that no volume is counted twice
        return True


def _contains_run(time_series: np.ndarray, run: np.ndarray) -> bool:
    """Return whether `time_series` contains the first volumes of `run`, up to each region's scale.

    XCP-D 26.0 to 26.2 standardise each run before they concatenate the runs.
    """
    first_volumes = run[:MAX_COMPARED_VOLUMES]
    if time_series.shape[1] != run.shape[1] or len(time_series) < len(first_volumes):
        return False
    regions = np.flatnonzero(np.ptp(first_volumes, axis=0) > 0)[:MAX_COMPARED_REGIONS]
    windows = sliding_window_view(time_series[:, regions], len(first_volumes), axis=0)
    windows = windows.transpose(2, 0, 1)
    correlations = (
        normalise_regions(windows) * normalise_regions(first_volumes[:, None, regions])
    ).sum(axis=0)
    return bool(len(regions)) and correlations.mean(axis=1).max() > MIN_DUPLICATE_CORRELATION


@dataclass(frozen=True, kw_only=True)
class _XcpdRunFiles:
    """The files associated with a time series table. Each is None if it is absent."""

    sidecar: Path | None
    motion: Path | None
    outliers: Path | None
    coverage: Path | None
    design: Path | None
    outliers_sidecar: Path | None

    @classmethod
    def from_time_series_path(cls, path: Path) -> "_XcpdRunFiles":
        def find_run_file(*name_suffixes: str) -> Path | None:
            return find_first_existing(
                *(
                    build_sibling_path(path, suffix, *TIME_SERIES_ENTITIES)
                    for suffix in name_suffixes
                )
            )

        # The repetition time and the filter are in the sidecar of the denoised image in this space.
        sidecar_glob = build_sibling_path(
            path, "*desc-denoised_bold*.json", *TIME_SERIES_ENTITIES[1:]
        ).name
        return cls(
            sidecar=find_first_existing(
                *sorted(path.parent.glob(sidecar_glob)), path.with_suffix(".json")
            ),
            motion=find_run_file("motion.tsv", "desc-filtered_motion.tsv"),
            outliers=find_run_file("outliers.tsv"),
            coverage=find_first_existing(
                build_sibling_path(path, "stat-coverage_bold.tsv", "stat"),
                build_sibling_path(path, "coverage.tsv"),  # before version 0.7
            ),
            design=find_run_file("design.tsv", "desc-preproc_design.tsv"),
            outliers_sidecar=find_run_file("outliers.json"),
        )


def _create_run(
    input_directory: Path, path: Path, layout: FunctionalLayout, preprocessing: str
) -> PrecomputedTimeSeries:
    entities = get_file_entities(path)
    atlas = entities.get("atlas") or entities["seg"]
    files = _XcpdRunFiles.from_time_series_path(path)
    metadata = layout.get_metadata(path, files.sidecar)
    regressors = _read_column_names(files.design)
    record = create_planned_record(
        path,
        create_regions_from_names(atlas, f"xcpd:{atlas}"),
        _infer_denoising(files, regressors, entities.get("hash", "")),
        METHODS_TEXT,
        describe_acquisition(metadata, preprocessing),
    )
    run_entities = {key: value for key, value in record.entities.items() if key != "hash"}
    return PrecomputedTimeSeries(
        record=replace(record, entities=run_entities, regressors=regressors),
        sources=(path, *filter(None, astuple(files))),
        read=partial(_read_run, input_directory, path, files),
    )


def _infer_denoising(
    files: _XcpdRunFiles, regressors: tuple[str, ...], settings_hash: str
) -> Denoising:
    """Identify a run's denoising from its sidecar and its associated tables.

    From version 0.10, only the design table lists the regressors. In the multiverse layout, a run
    appears once for each `settings_hash`, and each counts as a separate strategy.
    """
    metadata = read_json_or_empty(files.sidecar)
    strategy = metadata.get("NuisanceParameters")
    options = [
        metadata[key] for key in ("NuisanceParameters", "SoftwareFilters") if key in metadata
    ]
    steps = {
        "regressors": get_regressor_families(regressors),
        # XCP-D writes the outliers file only when it censors.
        "censoring": files.outliers and (_read_fd_threshold(files.outliers_sidecar) or "unknown"),
        "filtered motion": any(
            name.endswith("_filtered") for name in _read_column_names(files.motion)
        ),
    }
    steps |= {key: metadata[key] for key in LEGACY_OPTION_KEYS if key in metadata}
    denoising = create_imported_denoising(
        "xcpd", strategy if isinstance(strategy, str) else "xcpd", options, steps
    )
    name = str(metadata.get("nuisance parameters", denoising.name))
    return Denoising(name=f"{name} {settings_hash}".strip(), identity=denoising.identity)


def _read_fd_threshold(sidecar: Path | None) -> float | None:
    """Return `Threshold` from the top level of `sidecar`, or from a column description."""
    metadata = read_json_or_empty(sidecar)
    for section in (metadata, *metadata.values()):
        if isinstance(section, dict) and type(section.get("Threshold")) in (int, float):
            return float(section["Threshold"])
    return None


def _read_column_names(path: Path | None) -> tuple[str, ...]:
    """Read a table's header during planning. Errors are reported later, when its run is read."""
    if path is None or not path.is_file():
        return ()
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as stream:
        header = stream.readline(MAX_HEADER_CHARACTERS).strip().split("\t")
        return tuple(strip_hash_suffix(name) for name in header if name)
    return ()


def _read_run(
    input_directory: Path, path: Path, files: _XcpdRunFiles, record: RunRecord
) -> tuple[RunRecord, np.ndarray]:
    sidecar, motion, outliers = files.sidecar, files.motion, files.outliers
    # The denoising identity depends on these two files, so they must be readable.
    if files.design:
        ConfoundsTable(files.design)
    if files.outliers_sidecar:
        read_json(files.outliers_sidecar)
    header, time_series = read_numeric_table(path)
    header = list(map(strip_hash_suffix, header))
    record = replace(
        set_volume_counts(record, len(time_series)),
        regions=_load_regions(input_directory, record.regions, header),
        repetition_time=validate_repetition_time(read_json(sidecar), sidecar) if sidecar else None,
        mean_fd=ConfoundsTable(motion).compute_mean(FD_COLUMN) if motion else None,
        coverage=_read_coverage(files.coverage, header) if files.coverage else (),
    )
    if not outliers:
        return record, time_series
    # From version 26.2, the column `denoising` is the union of all censoring criteria.
    outlier_table = ConfoundsTable(outliers)
    column_name = (
        FD_COLUMN if outlier_table.get_optional_column("denoising") is None else "denoising"
    )
    sample_mask = outlier_table.get_column(column_name) == 0
    if len(time_series) not in (len(sample_mask), sample_mask.sum()):
        raise DataError(
            f"{path} has {len(time_series)} rows, but {outliers.name} retains {sample_mask.sum()} "
            f"of {len(sample_mask)} volumes. Use files from the same run of XCP-D."
        )
    record = set_sample_mask(record, sample_mask)
    # In its abcd and hbcd modes, XCP-D interpolates the outliers instead of removing them.
    return record, time_series[sample_mask] if len(time_series) == len(sample_mask) else time_series


def _read_coverage(path: Path, region_names: list[str]) -> tuple[float, ...]:
    """Read the coverage of each region, which is a column, or a single row in CIFTI runs."""
    table = ConfoundsTable(path)
    coverage = (
        table.get_column("coverage")
        if len(table) > 1
        else np.hstack(list(map(table.get_column, region_names)))
    )
    if len(coverage) != len(region_names):
        raise DataError(f"{path} does not have a value for each region. Copy it again.")
    return tuple(np.nan_to_num(coverage).tolist())


def _load_regions(
    input_directory: Path, planned_regions: Regions, region_names: list[str]
) -> Regions:
    """Return the regions, with networks and centroids if XCP-D's copy of the atlas exists."""
    stem_glob = f"*atlas-{planned_regions.atlas}_*dseg"
    search_directories = "sourcedata/atlases/*/", "atlases/*/", ""  # newest version first
    table_paths = [
        path
        for directory in search_directories
        for path in input_directory.glob(f"{directory}{stem_glob}.tsv")
    ]
    for path in filter(Path.exists, table_paths):
        table = to_region_table(read_label_table(path))
        if table["name"].tolist() == region_names:
            table = add_centroids(table, next(path.parent.glob(f"{stem_glob}.nii.gz"), None))
            return create_regions_from_table(
                table, planned_regions.atlas, planned_regions.identity, None
            )
    return create_regions_from_names(planned_regions.atlas, planned_regions.identity, region_names)
