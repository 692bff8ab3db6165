"""Planning of extraction jobs: the pairing of BOLD images with atlases and strategies."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from asd_bidsapp.atlases.base import Atlas
from asd_bidsapp.atlases.loader import harmonise_subject_atlases, load_atlases
from asd_bidsapp.errors import AppError, UsageError
from asd_bidsapp.interfaces.boilerplate import format_extraction_methods
from asd_bidsapp.interfaces.extraction_job import ExtractionJob
from asd_bidsapp.interfaces.jobs import InvalidJob, Job, add_sources
from asd_bidsapp.io.derivatives.paths import to_bids_label
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.runs import BoldImage, ImageRun
from asd_bidsapp.io.spaces import choose_image, format_variant, get_space_mismatch_warning
from asd_bidsapp.io.strategies import resolve_strategy
from asd_bidsapp.timeseries.strategies import PRESETS, Strategy

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ExtractionOptions:
    """The atlases and denoising strategies to apply, as the user specified them."""

    atlases: Sequence[str] = ()
    atlas_directory: Path | None = None
    strategies: Sequence[str] = ()
    band_pass: tuple[float, ...] | None = None
    fd_threshold: float | None = None
    dummy_scans: int | None = None
    """None uses the non-steady-state volumes that fMRIPrep flagged."""
    image_selection: Selection = field(default_factory=Selection)
    """The spaces, resolutions and other variants of a run that may be read."""


def plan_extraction_jobs(
    runs: Sequence[ImageRun],
    input_directory: Path,
    options: ExtractionOptions,
    record_settings: Mapping[str, object],
) -> list[Job]:
    """Return one job for each image of `runs` to which at least one atlas applies.

    A run that has no image for an atlas gets an `InvalidJob`, unless that is true of every run,
    which raises the error at once. `record_settings` go to `Settings` in every sidecar.
    """
    atlases = harmonise_subject_atlases(load_atlases(options.atlases, options.atlas_directory))
    atlases_by_subject = _assign_atlases(atlases, runs)
    for atlas_name in dict.fromkeys(atlas.regions.atlas for atlas in atlases):
        _check_atlas_has_image(atlas_name, atlases_by_subject, runs, options.image_selection)
    requested_strategies: dict[Denoising, Strategy] = {}
    if not runs[0].denoising:
        requested_strategies, record_settings = _resolve_denoising(options, record_settings)

    jobs: list[Job] = []
    for run in runs:
        strategies = {run.denoising: PRESETS["none"]} if run.denoising else requested_strategies
        atlases_by_image: dict[int, list[Atlas]] = defaultdict(list)
        records_by_image: dict[int, list[RunRecord]] = defaultdict(list)
        for atlas in atlases_by_subject[run.entities["sub"]]:
            records = _plan_records(run, atlas, strategies, record_settings)
            try:
                bold = choose_image(run.images, atlas, options.image_selection)
            except AppError as error:
                jobs.append(
                    InvalidJob(
                        records=tuple(records),
                        input_directory=input_directory,
                        methods=_join_methods(records),
                        error=error,
                    )
                )
                continue
            image_index = run.images.index(bold)
            atlases_by_image[image_index].append(atlas)
            records_by_image[image_index] += [
                _add_image_metadata(record, atlas, bold, input_directory) for record in records
            ]
        jobs += [
            ExtractionJob(
                records=tuple(records),
                input_directory=input_directory,
                methods=_join_methods(records),
                bold=run.images[image_index],
                atlases={atlas.regions.atlas: atlas for atlas in atlases_by_image[image_index]},
                strategies={denoising.name: strategy for denoising, strategy in strategies.items()},
            )
            for image_index, records in records_by_image.items()
        ]
    return jobs


def describe_extraction(options: ExtractionOptions, record_settings: Mapping[str, object]) -> str:
    """Return the methods text for `options`, with a paragraph for each atlas and strategy."""
    atlases = harmonise_subject_atlases(load_atlases(options.atlases, options.atlas_directory))
    strategies, record_settings = _resolve_denoising(options, record_settings)
    run = ImageRun(entities={}, images=(), methods_text="")
    paragraphs = dict.fromkeys(
        record.methods.strip()
        for atlas in atlases
        for record in _plan_records(run, atlas, strategies, record_settings)
    )
    return "\n\n".join(paragraphs)


def _resolve_denoising(
    options: ExtractionOptions, record_settings: Mapping[str, object]
) -> tuple[dict[Denoising, Strategy], dict[str, object]]:
    """Return the requested strategies, and `record_settings` with `dummy_scans` added."""
    strategies = dict(
        resolve_strategy(specifier, options.band_pass, options.fd_threshold)
        for specifier in options.strategies or ["simple"]
    )
    _check_unique_labels((denoising.name for denoising in strategies), "strategies")
    dummy_scans = "auto" if options.dummy_scans is None else options.dummy_scans
    return strategies, {**record_settings, "dummy_scans": dummy_scans}


def _assign_atlases(atlases: Sequence[Atlas], runs: Sequence[ImageRun]) -> dict[str, list[Atlas]]:
    """Return, for each subject, the shared atlases and the subject-specific ones."""
    atlases_by_subject = {}
    for subject in dict.fromkeys(run.entities["sub"] for run in runs):
        subject_atlases = [atlas for atlas in atlases if atlas.subject in (None, subject)]
        _check_unique_labels((atlas.regions.atlas for atlas in subject_atlases), "atlases")
        atlases_by_subject[subject] = subject_atlases
    hint = "Pass one file for each subject to --atlases, as in sub-*/anat/*_dseg.nii.gz."
    if not any(atlases_by_subject.values()):
        raise UsageError(f"Every atlas is specific to a subject that is not selected. {hint}")
    for name in dict.fromkeys(atlas.regions.atlas for atlas in atlases if atlas.subject):
        covered_subjects = {atlas.subject for atlas in atlases if atlas.regions.atlas == name}
        if missing_subjects := sorted(atlases_by_subject.keys() - covered_subjects):
            logger.warning(
                "%d subjects, such as sub-%s, have no subject-specific atlas %s, and get no time "
                "series for it. %s",
                *(len(missing_subjects), missing_subjects[0], name, hint),
            )
    return atlases_by_subject


def _check_unique_labels(names: Iterable[str], plural_noun: str) -> None:
    used_labels = set()
    for name in names:
        lowercase_label = to_bids_label(name).lower()
        if lowercase_label in used_labels:
            raise UsageError(
                f"Two {plural_noun} would have the name {to_bids_label(name)}. Rename or remove "
                "one."
            )
        used_labels.add(lowercase_label)


def _check_atlas_has_image(
    atlas_name: str,
    atlases_by_subject: Mapping[str, list[Atlas]],
    runs: Sequence[ImageRun],
    image_selection: Selection,
) -> None:
    """Raise the error of the first run if no run has an image to which the atlas applies."""
    errors = []
    for run in runs:
        for atlas in atlases_by_subject[run.entities["sub"]]:
            if atlas.regions.atlas != atlas_name:
                continue
            try:
                choose_image(run.images, atlas, image_selection)
            except AppError as error:
                errors.append(type(error)(f"{run.images[0].path.parent}: {error}"))
            else:
                return
    if errors:
        raise errors[0]


def _plan_records(
    run: ImageRun,
    atlas: Atlas,
    strategies: Mapping[Denoising, Strategy],
    record_settings: Mapping[str, object],
) -> list[RunRecord]:
    records = []
    for denoising, strategy in strategies.items():
        record = RunRecord(
            entities=run.entities,
            regions=atlas.regions,
            denoising=denoising,
            settings=record_settings,
            is_denoised_upstream=run.denoising is not None,
            methods=run.methods_text,
            mean_fd=run.mean_fd,
        )
        methods = format_extraction_methods(record, atlas.extraction_description, strategy)
        records.append(replace(record, methods=methods))
    return records


def _join_methods(records: Iterable[RunRecord]) -> str:
    return "\n\n".join(record.methods for record in records)


def _add_image_metadata(
    record: RunRecord, atlas: Atlas, bold: BoldImage, input_directory: Path
) -> RunRecord:
    space = bold.variant.get("space")
    return replace(
        add_sources(record, bold.sources, input_directory),
        repetition_time=bold.repetition_time,
        acquisition=bold.acquisition,
        space=format_variant(bold.variant),
        atlas_space=atlas.select_template(space),
        warnings=tuple(filter(None, [get_space_mismatch_warning(atlas, space)])),
    )
