"""Planning of the participant level's jobs, from the input dataset and the options."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from asd_bidsapp.atlases.registry import find_atlas_entry
from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.errors import DatasetError, NoMatchError, UsageError
from asd_bidsapp.interfaces.image_jobs import ExtractionOptions, plan_extraction_jobs
from asd_bidsapp.interfaces.jobs import Job, plan_import_job
from asd_bidsapp.io.bids import Dataset
from asd_bidsapp.io.derivatives.paths import to_bids_label
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.derivatives.timeseries import get_table_path
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.readers.detection import INPUT_TYPES, TABLES_INPUT_TYPE, locate_dataset
from asd_bidsapp.io.readers.tables import TableOptions, find_runs
from asd_bidsapp.io.runs import ImageRun, PrecomputedTimeSeries, Run
from asd_bidsapp.io.spaces import apply_space_option

logger = logging.getLogger(__name__)


def plan_jobs(settings: ParticipantSettings) -> tuple[Path, list[Job]]:
    """Return the input directory and a job for each selected input file, without reading data."""
    input_type, dataset = locate_input(settings)
    input_directory = dataset.directory
    _validate_output_directory(input_directory, settings.output_dir)
    logger.info("Reading %s as %s.", input_directory, input_type)
    settings = replace(settings, selection=apply_space_option(settings.selection, settings.space))
    if input_type == TABLES_INPUT_TYPE:
        runs = _find_table_runs(input_directory, settings)
        # For tables these options describe the files, so they must not also filter them.
        settings = replace(settings, atlases=(), strategies=())
    else:
        runs = INPUT_TYPES[input_type].find_runs(dataset, settings.selection)
    check_selection(runs, input_directory, settings.selection)
    record_settings: dict[str, object] = {
        "input_type": input_type,
        "min_time": settings.min_time,
        "min_coverage": settings.min_coverage,
    }
    if all(map(_get_upstream_strategy, runs)):
        runs = _select_denoised_runs(runs, input_directory, settings)

    precomputed_runs = [run for run in runs if isinstance(run, PrecomputedTimeSeries)]
    image_runs = [run for run in runs if isinstance(run, ImageRun)]
    if not image_runs and input_type in (TABLES_INPUT_TYPE, "abide-pcp"):
        _check_metadata_options(precomputed_runs, settings)
    if settings.atlases and not image_runs:
        available_atlases = (run.record.regions.atlas for run in precomputed_runs)
        _check_available(settings.atlases, available_atlases, input_directory, "atlas")
    requested_atlases = set(map(_normalise_name, settings.atlases))
    jobs: list[Job] = [
        plan_import_job(run, input_directory, record_settings)
        for run in precomputed_runs
        if not requested_atlases or _normalise_name(run.record.regions.atlas) in requested_atlases
    ]
    for atlases, atlas_runs in _group_by_missing_atlases(image_runs, jobs, settings).items():
        options = ExtractionOptions(
            atlases=atlases,
            atlas_directory=settings.atlas_dir,
            strategies=settings.strategies,
            band_pass=settings.band_pass,
            fd_threshold=settings.fd_thresh,
            dummy_scans=settings.dummy_scans,
            image_selection=Selection(settings.selection.variant_filters),
        )
        jobs += plan_extraction_jobs(atlas_runs, input_directory, options, record_settings)
    _check_unique_outputs((record for job in jobs for record in job.records), input_directory)
    return input_directory, jobs


def locate_input(settings: ParticipantSettings) -> tuple[str, Dataset]:
    """Return the input type and the dataset that `settings` refer to."""
    requested_type = settings.input_type or (TABLES_INPUT_TYPE if settings.file_pattern else None)
    for option in ("file_pattern", "repetition_time", "regions_in"):
        if requested_type != TABLES_INPUT_TYPE and getattr(settings, option) is not None:
            raise UsageError(
                f"--{option.replace('_', '-')} applies only to custom time series tables. "
                "Use it with --input-type tables, or omit it."
            )
    input_type, dataset = locate_dataset(settings.bids_dir, settings.derivatives, requested_type)
    return input_type, replace(dataset, atlas_dir=settings.atlas_dir)


def _find_table_runs(input_directory: Path, settings: ParticipantSettings) -> list[Run]:
    options = TableOptions(
        pattern=settings.file_pattern,
        atlases=settings.atlases,
        atlas_dir=settings.atlas_dir,
        strategies=settings.strategies,
        repetition_time=settings.repetition_time,
        regions_in=settings.regions_in,
    )
    return find_runs(input_directory, settings.selection, options, settings.output_dir)


def _group_by_missing_atlases(
    runs: list[ImageRun], import_jobs: list[Job], settings: ParticipantSettings
) -> dict[tuple[str, ...], list[ImageRun]]:
    """Group `runs` by the requested atlases that no import job provides.

    An ABIDE dataset can contain both time series and images. An empty key means the default
    atlases.
    """
    imported_atlases = defaultdict(set)
    for record in (job.records[0] for job in import_jobs):
        atlas_name = _normalise_name(record.regions.atlas)
        imported_atlases[record.entities["sub"], record.denoising.name].add(atlas_name)
    runs_by_atlases = defaultdict(list)
    for run in runs:
        imported = imported_atlases[run.entities["sub"], _get_upstream_strategy(run) or ""]
        missing = tuple(name for name in settings.atlases if _normalise_name(name) not in imported)
        if missing or not imported:
            runs_by_atlases[missing].append(run)
    return runs_by_atlases


def _normalise_name(name: str) -> str:
    """Return the form in which the names of atlases and strategies are compared."""
    entry = find_atlas_entry(name)
    return to_bids_label(entry.name if entry else name).lower()


def _get_upstream_strategy(run: Run) -> str | None:
    """Return the name of the denoising that was applied upstream, or None if there was none."""
    denoising = run.record.denoising if isinstance(run, PrecomputedTimeSeries) else run.denoising
    return denoising.name if denoising else None


def _validate_output_directory(input_directory: Path, output_directory: Path) -> None:
    """Raise `UsageError` if `output_directory` is `input_directory` or is in one of its `sub-*`."""
    resolved_input, resolved_output = input_directory.resolve(), output_directory.resolve()
    if not resolved_output.is_relative_to(resolved_input):
        return
    parts = resolved_output.relative_to(resolved_input).parts
    if not parts or parts[0].startswith("sub-"):
        raise UsageError(
            f"output_dir={output_directory} is the input directory or is inside one of its "
            "subject directories. Use a separate directory, such as "
            f"{resolved_input / 'derivatives' / 'asd-bidsapp'}."
        )


def check_selection(runs: Sequence[Run], input_directory: Path, selection: Selection) -> None:
    """Raise `NoMatchError` if `runs` is empty, or lacks a subject that `selection` names."""
    if not runs:
        filters = Selection({**selection.filters, **selection.variant_filters})
        raise NoMatchError(
            f"No run in {input_directory} matches the filters ({filters}). "
            "Compare them with the names of the files."
        )
    subjects = {
        (run.record if isinstance(run, PrecomputedTimeSeries) else run).entities["sub"]
        for run in runs
    }
    requested = filter(None, selection.resolve_subjects(subjects).filters.get("sub", ()))
    missing = [subject for subject in requested if subject != "*" and subject not in subjects]
    if missing:
        raise NoMatchError(
            f"{input_directory} has no matching run of: {', '.join(missing)}. "
            "Check those labels and the other filters, or omit them."
        )


def _select_denoised_runs(
    runs: list[Run], input_directory: Path, settings: ParticipantSettings
) -> list[Run]:
    """Return the runs whose upstream denoising is among the requested strategies."""
    for option in ("band_pass", "fd_thresh", "dummy_scans"):
        if getattr(settings, option) is not None:
            raise UsageError(
                f"The data in {input_directory} are denoised already, and are not denoised again. "
                f"Omit --{option.replace('_', '-')}."
            )
    available_strategies = filter(None, map(_get_upstream_strategy, runs))
    _check_available(settings.strategies, available_strategies, input_directory, "strategy")
    requested = set(map(_normalise_name, settings.strategies))
    return [
        run
        for run in runs
        if not requested or _normalise_name(_get_upstream_strategy(run) or "") in requested
    ]


def _check_metadata_options(
    runs: Sequence[PrecomputedTimeSeries], settings: ParticipantSettings
) -> None:
    """Raise `UsageError` for an option that needs metadata which these time series lack."""
    if settings.space:
        raise UsageError("--space has no effect on these time series. Omit it.")
    has_custom_min_time = settings.min_time not in (0, ParticipantSettings.min_time)
    if has_custom_min_time and not any(run.record.repetition_time for run in runs):
        raise UsageError(
            f"--min-time {settings.min_time:g} cannot be applied, because the repetition time of "
            "these time series is unknown. For --input-type tables, pass --repetition-time."
        )


def _check_available(
    requested: Iterable[str], available: Iterable[str], input_directory: Path, noun: str
) -> None:
    available_names = sorted(set(available))
    for name in requested:
        if _normalise_name(name) not in map(_normalise_name, available_names):
            raise NoMatchError(
                f"The selected runs in {input_directory} have no data for the {noun} '{name}'. "
                f"Choose from {', '.join(available_names)}, or omit the option."
            )


def _check_unique_outputs(records: Iterable[RunRecord], input_directory: Path) -> None:
    records_by_path: dict[Path, RunRecord] = {}
    for record in records:
        path = get_table_path(Path(), record)
        first_record = records_by_path.setdefault(path, record)
        if first_record is not record:
            raise DatasetError(
                f"In {input_directory}, {first_record.sources[0]} and {record.sources[0]} would "
                f"both be written as {path.name}. Move one of them out of the dataset."
            )
