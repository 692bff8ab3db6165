"""Reader of HALFpipe's time series, which have no header, scanner units, and `nan` if missing."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from asd_bidsapp.atlases.regions import create_regions_from_names
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.bids import Dataset, FunctionalLayout, iterate_func_files
from asd_bidsapp.io.derivatives.dataset_description import describe_pipeline
from asd_bidsapp.io.derivatives.paths import get_file_entities
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.metadata import describe_acquisition, validate_repetition_time
from asd_bidsapp.io.readers.common import (
    create_imported_denoising,
    create_planned_record,
    get_metadata_number,
    read_numeric_table,
    select_preferred_variants,
    set_sample_mask,
)
from asd_bidsapp.io.runs import PrecomputedTimeSeries, Run
from asd_bidsapp.utils.filesystem import find_first_existing, read_json

TIME_SERIES_GLOB = "*_feature-*_atlas-*_timeseries.tsv"


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` contains HALFpipe's time series."""
    return any(iterate_func_files(directory, f"task-*/{TIME_SERIES_GLOB}", TIME_SERIES_GLOB))


def find_runs(dataset: Dataset, selection: Selection) -> list[Run]:
    """Return the time series of the selected runs, for each atlas and feature."""
    layout = FunctionalLayout(dataset, selection, [r"_feature-[^/]*_atlas-[^/]*_timeseries\.tsv"])
    files = select_preferred_variants(layout.find_files(suffix="timeseries"), selection)
    preprocessing = describe_pipeline(dataset.directory)
    return [_create_run(path, layout, preprocessing) for path in files]


def _create_run(path: Path, layout: FunctionalLayout, preprocessing: str) -> PrecomputedTimeSeries:
    entities, sidecar = (
        get_file_entities(path),
        find_first_existing(path.with_suffix(".json")),
    )
    atlas, feature = entities["atlas"], entities["feature"]
    methods_text = (
        "The data were preprocessed and denoised with HALFpipe (Waller et al. 2022, Human Brain "
        f"Mapping 43:2727), as its feature {feature}."
    )
    # Atlas names are user-defined in HALFpipe, so a name does not identify the regions.
    regions = create_regions_from_names(atlas, f"halfpipe:{atlas}")
    metadata = layout.get_metadata(path, sidecar)
    # `Setting` records every step: smoothing, scaling, ICA-AROMA, filtering and confound removal.
    setting, regressor_patterns = metadata.get("Setting"), []
    if isinstance(setting, dict) and isinstance(setting.get("ConfoundsRemoval"), list):
        regressor_patterns = sorted(map(str, setting["ConfoundsRemoval"]))
        setting = setting | {"ConfoundsRemoval": regressor_patterns}
    denoising = create_imported_denoising("halfpipe", feature, setting, None)
    acquisition = describe_acquisition(metadata, preprocessing)
    record = create_planned_record(path, regions, denoising, methods_text, acquisition)
    return PrecomputedTimeSeries(
        record=replace(record, regressors=tuple(regressor_patterns)),
        sources=(path, *filter(None, [sidecar])),
        read=partial(_read_run, path, sidecar),
    )


def _read_run(path: Path, sidecar: Path | None, record: RunRecord) -> tuple[RunRecord, np.ndarray]:
    values = read_numeric_table(path, header=False)[1]
    if sidecar:
        record = _add_sidecar_metadata(record, sidecar, values.shape[1])
    sample_mask = np.isfinite(values).any(axis=1)
    labels = range(1, values.shape[1] + 1)
    regions = create_regions_from_names(record.regions.atlas, record.regions.identity, labels)
    record = set_sample_mask(replace(record, regions=regions), sample_mask)
    # Outputs have six significant digits, and a mean near 10,000 would use most of them.
    means = values[sample_mask].mean(axis=0) if sample_mask.any() else 0
    return record, values[sample_mask] - means


def _add_sidecar_metadata(record: RunRecord, sidecar: Path, n_regions: int) -> RunRecord:
    metadata = read_json(sidecar)
    coverage = metadata.get("Coverage", [])
    if not isinstance(coverage, list) or len(coverage) not in (0, n_regions):
        raise DataError(f"{sidecar} does not have a Coverage for each region. Copy it again.")
    return replace(
        record,
        # HALFpipe's `SamplingFrequency` is not a frequency: it repeats the repetition time.
        repetition_time=validate_repetition_time(metadata, sidecar),
        mean_fd=get_metadata_number(metadata, "FDMean", sidecar),
        n_dummy=int(get_metadata_number(metadata, "DummyScans", sidecar) or 0),
        coverage=tuple(
            get_metadata_number({"Coverage": fraction}, "Coverage", sidecar) or 0.0
            for fraction in coverage
        ),
    )
