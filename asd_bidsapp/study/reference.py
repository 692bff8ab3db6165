"""A reference study, whose subjects join every training fold and are never tested.

Its inclusion criteria are read from the outputs of its earlier analyses.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError, MissingInputError
from asd_bidsapp.io.derivatives.paths import (
    SETTINGS_FILE,
    get_analysis_directory,
    get_file_entities,
    get_table_paths,
)
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.readers.abide import find_abide_phenotypes
from asd_bidsapp.study.classes import to_canonical_term
from asd_bidsapp.study.cohort import MIN_CLASS_SIZE
from asd_bidsapp.study.exclusions import Exclusion, ExclusionKind
from asd_bidsapp.study.overlap import OverlapCandidates, find_overlap
from asd_bidsapp.study.runs import RunLimits, read_representative_record
from asd_bidsapp.study.study import ReferenceStudy, Study
from asd_bidsapp.study.views import OutputIndex, View
from asd_bidsapp.timeseries.strategies import PRESETS
from asd_bidsapp.utils.filesystem import find_first_existing, read_json_or_empty
from asd_bidsapp.utils.tables import read_table
from asd_bidsapp.utils.text import normalise_name

logger = logging.getLogger(__name__)


STUDY_OVERLAP_REASON = ExclusionKind.STUDY_OVERLAP.format_reason(
    "this person, or a relative, is among those who are tested"
)


def match_reference_views(target_study: Study, reference_index: OutputIndex) -> dict[View, View]:
    """Map each view of `target_study` to the most similar reference view with the same regions.

    A view with no such match is omitted. Similarity uses only the denoising metadata, and never
    the time series of `target_study`, which are test data. Ties go to the view with more runs.
    """
    reference_records = {
        view: read_representative_record(sidecar_paths)
        for view, sidecar_paths in reference_index.sidecars_by_view.items()
    }
    matches = {}
    for target_view in target_study.views:
        for target_record in target_study.get_records(target_view)[:1]:
            similarities = {
                view: (
                    *_compare_denoising(target_record, record),
                    len(reference_index.sidecars_by_view[view]),
                )
                for view, record in reference_records.items()
                if target_record.regions.is_aligned_with(record.regions)
            }
            if similarities:
                matches[target_view] = max(similarities, key=lambda view: similarities[view])
    return matches


def _compare_denoising(target_record: RunRecord, reference_record: RunRecord) -> tuple[bool, ...]:
    """Return which denoising properties are equal, most important first, as a sort key."""
    return (
        target_record.denoising.identity == reference_record.denoising.identity,
        _has_global_signal_regression(target_record)
        == _has_global_signal_regression(reference_record),
        _has_low_pass_filter(target_record) == _has_low_pass_filter(reference_record),
        target_record.denoising.name == reference_record.denoising.name,
    )


def _has_global_signal_regression(record: RunRecord) -> bool:
    text = normalise_name(" ".join([record.denoising.name, *record.regressors]))
    return bool(re.search(r"(?<!no)(gsr|global)", text))


def _has_low_pass_filter(record: RunRecord) -> bool:
    if preset := PRESETS.get(record.denoising.name):
        return bool(preset.low_pass)
    return bool(
        re.search(r"(?<!no)(?<!un)(filt|bandpass|lowpass)", normalise_name(record.denoising.name))
    )


def check_reference_views(
    required_views: list[View], view_matches: Mapping[View, View], reference_index: OutputIndex
) -> None:
    """Raise `DataError` if any of `required_views` has no reference view in `view_matches`."""
    for view in required_views:
        if view not in view_matches:
            raise DataError(
                f"A reference needs the same regions as {view}, but --reference "
                f"{reference_index.output_directory} has "
                f"{', '.join(map(str, reference_index.sidecars_by_view))}. Extract both studies "
                "with the same atlas, and select it with --atlases."
            )


def build_reference(
    target_study: Study, reference_study: Study, view_matches: Mapping[View, View]
) -> ReferenceStudy:
    """Return `reference_study` prepared as a reference for `target_study`.

    Subjects that are also in `target_study`, their relatives, and subjects with no diagnosis are
    excluded. Entries of `view_matches` (target view to reference view) are dropped if a class then
    has fewer than `MIN_CLASS_SIZE` subjects.

    Raises
    ------
    DataError
        If the first entry of `view_matches` would be dropped.
    """
    subject_table = reference_study.usable_subjects
    overlap = _find_target_overlap(target_study, reference_study, view_matches)
    shared_subjects = overlap.index.unique()
    overlap_reasons = pd.Series(STUDY_OVERLAP_REASON, shared_subjects)
    unlabelled_reasons = pd.Series(
        ExclusionKind.NO_DIAGNOSIS.value, subject_table.index[subject_table["label"].isna()]
    )
    reference_study = reference_study.exclude_subjects(
        overlap_reasons.combine_first(unlabelled_reasons)
    )

    labels = reference_study.get_sample().labels
    class_counts = {
        view: reference_study.target.count_classes(labels[reference_study.has_view(view)])
        for view in reference_study.views
    }
    first_view = next(iter(view_matches.values()))
    if class_counts[first_view].min() < MIN_CLASS_SIZE:
        control_count, case_count = class_counts[first_view]
        raise DataError(
            f"The reference has {case_count} {target_study.case_name} and {control_count} "
            f"{target_study.control_name}, after excluding {len(shared_subjects)} subjects that "
            f"are also in this study, and each class needs {MIN_CLASS_SIZE}. Set --reference to "
            "the output directory of another study."
        )
    usable_matches = {
        target_view: view
        for target_view, view in view_matches.items()
        if class_counts[view].min() >= MIN_CLASS_SIZE
    }
    for target_view, view in usable_matches.items():
        subject_count = class_counts[view].sum()
        logger.info("For %s, the reference is %s of %d subjects.", target_view, view, subject_count)
    if len(shared_subjects):
        logger.info(
            "Excluded %d subjects from the reference, because they are also in this study.",
            len(shared_subjects),
        )
    identifiers = pd.Series("sub-" + overlap.index.astype(str), overlap["match"].to_numpy())
    return ReferenceStudy(
        name=_get_reference_name(reference_study),
        study=reference_study,
        views=usable_matches,
        overlap_count=len(shared_subjects),
        matches=identifiers.groupby(level=0).agg(lambda group: ",".join(sorted(set(group)))),
    )


def _get_reference_name(study: Study) -> str:
    """Return "ABIDE I", or the name of the output directory without its path."""
    input_types = {
        record.settings.get("input_type") for record in study.get_records(study.views[0])
    }
    return "ABIDE I" if input_types == {"abide-pcp"} else study.output_directory.resolve().name


def _find_target_overlap(
    target_study: Study, reference_study: Study, view_matches: Mapping[View, View]
) -> pd.DataFrame:
    """Return a row for each subject of `reference_study` that is also in `target_study`."""
    records = [record for view in target_study.views for record in target_study.get_records(view)]
    subjects_by_hash = {record.table_hash: record.entities["sub"] for record in records}
    target_subjects: dict[View, list[OverlapCandidates]] = {}
    for target_view, view in view_matches.items():
        rows, fingerprints = target_study.compute_fingerprints(target_view)
        subjects = target_study.usable_subjects.index[rows].tolist()
        target_subjects.setdefault(view, []).append(OverlapCandidates(fingerprints, subjects))
    return find_overlap(reference_study, subjects_by_hash, target_subjects)


COHORT_TABLE_PATH, RUNS_TABLE_PATH = (get_table_paths(name)[0] for name in ("cohort", "runs"))
PERSISTENT_EXCLUSION_KINDS = (
    ExclusionKind.EXCLUSION_LIST,
    ExclusionKind.NOT_SELECTED,
    ExclusionKind.UNMET_CONDITION,
    ExclusionKind.HIGH_MOTION,
    ExclusionKind.MISSING_MOTION,
)
"""The exclusions that result from the user's criteria, and so also apply to a reference."""


def read_reference_criteria(
    target_study: Study, reference_directory: Path
) -> tuple[StudyOptions, RunLimits]:
    """Return the options and run limits for reading the study in `reference_directory`.

    The criteria are those of its `main` analysis, or of the analysis whose `cohort.tsv` is passed
    to `--reference-phenotypes`. The exclusion lists of all its analyses apply, since any of them
    may record withdrawn consent.
    """
    table_path = target_study.options.reference_phenotypes
    has_explicit_analysis = (
        table_path
        and table_path.name == COHORT_TABLE_PATH.name
        and (table_path.parent / SETTINGS_FILE).exists()
    )
    analysis_directory = (
        table_path.parent
        if table_path and has_explicit_analysis
        else get_analysis_directory(reference_directory, "main")
    )
    table_path = (
        table_path
        or find_first_existing(analysis_directory / COHORT_TABLE_PATH)
        or find_abide_phenotypes(reference_directory / "sourcedata")
    )
    if table_path is None:
        raise MissingInputError(
            f"--reference {reference_directory} has no group analysis to read diagnoses from. "
            "Specify its phenotype table with --reference-phenotypes."
        )
    is_cohort_table = table_path == analysis_directory / COHORT_TABLE_PATH
    # A subset of a study may use the rest as its reference. `main` then describes the subset.
    has_criteria = (
        is_cohort_table or reference_directory.resolve() != target_study.output_directory.resolve()
    )
    settings = read_json_or_empty(analysis_directory / SETTINGS_FILE) if has_criteria else {}
    if is_cohort_table:
        _check_control_name(settings, table_path)

    exclusions = (
        [*_read_recorded_exclusions(analysis_directory, PERSISTENT_EXCLUSION_KINDS)]
        if has_criteria
        else []
    )
    for directory in sorted(analysis_directory.parent.glob("[!.]*/")):
        exclusions += _read_recorded_exclusions(directory, (ExclusionKind.EXCLUSION_LIST,))
    options = StudyOptions.from_keywords(
        phenotypes=table_path,
        diagnosis_column="diagnosis" if is_cohort_table else None,
        group_column="group" if is_cohort_table else None,
        session_label=settings.get("session_label"),
        task_id=settings.get("task_id"),
        no_cache=True,  # a reference is read-only
        nprocs=target_study.options.nprocs,
    )
    return options, RunLimits(settings.get("max_mean_fd"), exclusions=exclusions)


def _check_control_name(settings: dict, table_path: Path) -> None:
    """Raise `DataError` if release 0.2.0 wrote `control` in `cohort.tsv` for a clinical group."""
    labels = () if "control_name" in settings else settings.get("control_label") or ()
    for label in labels:
        if len(label) > 2 and label.isalpha() and to_canonical_term(label) != "control":
            raise DataError(
                f"In {table_path}, `control` stands for {label}. Run that study's group level "
                "again, or specify its phenotype table with --reference-phenotypes."
            )


def _read_recorded_exclusions(
    analysis_directory: Path, kinds: tuple[ExclusionKind, ...]
) -> Iterator[Exclusion]:
    """Yield the exclusions of `kinds` from an analysis's `cohort.tsv` and `runs.tsv`."""
    for file, name_column in ((COHORT_TABLE_PATH, "participant_id"), (RUNS_TABLE_PATH, "run")):
        if not (analysis_directory / file).exists():
            continue
        rows = read_table(analysis_directory / file, [name_column])
        rows = rows.reindex(columns=[name_column, "reason"])
        for name, reason in rows.dropna().drop_duplicates().itertuples(index=False):
            if reason.startswith(kinds):
                entities = get_file_entities(Path(f"{name}_"))
                if "sub" in entities:
                    yield Exclusion(entities, reason, is_exact_run_name=file == RUNS_TABLE_PATH)
