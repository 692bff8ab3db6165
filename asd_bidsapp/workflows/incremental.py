"""Incremental updates: which outputs are up to date, missing or stale.

The sidecars in the output directory are the only state. An output that no longer matches its
source is invalidated: its sidecar gets an exclusion reason, and its tables are not deleted.

Paths do not identify a dataset, because datasets are moved and containers mount each at /bids.
Instead, the outputs that were read from one directory share a batch ID, and a batch belongs to the
current dataset if the checksums of its data files match files in the input directory.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.errors import DataError, OutputError, UsageError
from asd_bidsapp.interfaces.jobs import Job, get_output_settings, is_up_to_date
from asd_bidsapp.interfaces.source_files import InputDirectory, SourceState
from asd_bidsapp.io.derivatives.paths import find_time_series_sidecars, list_subjects, to_bids_label
from asd_bidsapp.io.derivatives.sidecar import RunRecord, read_record
from asd_bidsapp.io.derivatives.timeseries import (
    get_record_path,
    is_intact,
    read_stored_record,
    update_record,
)
from asd_bidsapp.io.metadata import DATASET_LEVEL_FIELDS
from asd_bidsapp.io.readers.detection import get_reader_version
from asd_bidsapp.timeseries.strategies import PRESETS
from asd_bidsapp.utils.filesystem import path_exists

logger = logging.getLogger(__name__)

MAX_COMPARED_FILES = 5

# Exclusion reasons, which are formatted with the name of the data file.
SOURCE_REMOVED = "its source is no longer in the input: {} was removed or renamed"
SOURCE_CHANGED = "its source has changed since it was read: {} must be extracted again"
READER_OUTDATED = "an earlier release may have misread its source, {}, which must be imported again"
DATASET_REPLACED = (
    "its source is another study's, whose outputs for this person were overwritten: {}"
)


@dataclass
class UpdatePlan:
    """The changes that bring the output directory up to date."""

    jobs: list[Job] = field(default_factory=list)
    """The jobs to run, each reduced to its missing or stale outputs."""
    updated_records: list[RunRecord] = field(default_factory=list)
    """The sidecars to rewrite: invalidated, restored, or with new source metadata."""
    unverified_records: list[RunRecord] = field(default_factory=list)
    """The records in `SourceState.UNKNOWN`, for `find_stale_records`."""


def plan_update(
    jobs: Sequence[Job], input_directory: Path, settings: ParticipantSettings
) -> UpdatePlan:
    """Compare the output directory with `jobs` and the input, without writing anything.

    Raises
    ------
    UsageError
        If `settings.overwrite` is False, and `jobs` would replace outputs that were made with other
        settings or from another dataset.
    """
    return _UpdatePlanner(jobs, InputDirectory(input_directory), settings).build_plan()


def find_stale_records(
    unverified_records: Sequence[RunRecord], output_directory: Path
) -> list[RunRecord]:
    """Return, invalidated, the unverified records whose source has proved to be changed.

    Call this after the jobs have run. A source has changed if another of its outputs was extracted
    again, and either failed or gave a different table.
    """
    changed_sources, untouched_records = set(), []
    for previous in unverified_records:
        current = read_stored_record(output_directory, previous)
        if current == previous:
            untouched_records.append(previous)
        elif current and (current.failed or current.table_hash != previous.table_hash):
            changed_sources.add(previous.sources[0])
    return [
        _mark_invalid(record, SOURCE_CHANGED)
        for record in untouched_records
        if record.sources[0] in changed_sources
    ]


def record_failure(job: Job, message: str, output_directory: Path) -> None:
    """Write `message` to the sidecar of each output that `job` failed to make."""
    for planned in job.records:
        try:
            record = read_stored_record(output_directory, planned) or planned
            # One strategy can fail after the others were written.
            if record is not planned and is_up_to_date(record, planned, output_directory):
                continue
            record = record if record.table_hash else planned
            record = replace(record, exclusion=f"failed: {message}", failed=True)
            update_record(output_directory, record)
        except (DataError, OutputError) as error:  # The caller reports the failure regardless.
            logger.debug("%s", error)


class _UpdatePlanner:
    """Builds the `UpdatePlan`. A `record` is a stored sidecar, and `planned` comes from a job."""

    def __init__(
        self, jobs: Sequence[Job], input_directory: InputDirectory, settings: ParticipantSettings
    ) -> None:
        self._jobs, self._input_directory, self._settings = jobs, input_directory, settings
        self._output_directory = settings.output_dir
        records = [record for job in jobs for record in job.records]
        self._provenance = _Provenance(records, input_directory, settings.output_dir)
        self._planned_by_path = {self._get_sidecar_path(record): record for record in records}
        self._planned_by_source = {
            record.sources[0]: record for record in records if record.sources
        }
        self._planned_views = {
            (record.entities["sub"], record.regions.atlas, record.denoising.name)
            for record in records
        }
        self._plan = UpdatePlan()
        self._current_sidecars: set[Path] = set()
        self._external_subjects: set[str] = set()

    def build_plan(self) -> UpdatePlan:
        for subject in self._select_subjects():
            self._check_subject(subject)
        for job in self._jobs:
            pending_records = tuple(
                self._assign_batch(record) for record in job.records if self._is_pending(record)
            )
            if pending_records:
                self._plan.jobs.append(replace(job, records=pending_records))
        if self._external_subjects:
            logger.info(
                "%d subjects, such as sub-%s, have outputs from an input directory other than %s. "
                "They remain in the analysis.",
                len(self._external_subjects),
                min(self._external_subjects),
                self._input_directory.path,
            )
        return self._plan

    def _select_subjects(self) -> list[str]:
        """Return the subjects with outputs, except those in the input that were not selected.

        Other jobs of the same array may be processing those.
        """
        input_subjects = list_subjects(self._input_directory.path)
        requested = self._settings.selection.resolve_subjects(input_subjects).filters.get(
            "sub", ("*",)
        )
        if "*" in requested:
            return self._provenance.subjects
        unselected = input_subjects.difference(requested)
        return [subject for subject in self._provenance.subjects if subject not in unselected]

    def _check_subject(self, subject: str) -> None:
        records = self._provenance.read_records(subject)
        states = [(record, self._get_source_state(record)) for record in records]
        matching_states = SourceState.UNCHANGED, SourceState.UNFETCHED
        overwritten_batches = set()
        for record, state in states:
            if state not in matching_states and self._is_dataset_conflict(record):
                self._require_overwrite(record)
                overwritten_batches.add(record.input_batch)
        for record, state in states:
            self._check_settings(record, state)
            is_reader_outdated = record.reader_version < get_reader_version(record)
            if state is SourceState.UNCHANGED and is_reader_outdated:
                if self._is_selected(record):
                    self._invalidate_output(record, READER_OUTDATED)
            elif state in matching_states:
                self._reuse_output(record, state)
            elif record.input_batch in overwritten_batches:
                self._invalidate_output(record, DATASET_REPLACED)
            elif state is SourceState.UNKNOWN:
                self._defer_verification(record)
            elif state is SourceState.MISSING and self._provenance.is_source_deleted(record):
                self._invalidate_output(record, SOURCE_REMOVED)
            elif state is SourceState.CHANGED and self._is_from_current_input(record):
                self._invalidate_output(record, SOURCE_CHANGED)
            elif not record.failed and not self._get_planned(record):
                self._external_subjects.add(subject)

    def _get_sidecar_path(self, record: RunRecord) -> Path:
        return get_record_path(self._output_directory, record)

    def _is_selected(self, record: RunRecord) -> bool:
        """Return whether the settings select the run, atlas and strategy of `record`."""
        subject, view = record.entities["sub"], (record.regions.atlas, record.denoising.name)
        selection = self._settings.selection.resolve_subjects([subject])
        return (subject, *view) in self._planned_views and selection.matches(record.entities)

    def _get_planned(self, record: RunRecord) -> RunRecord | None:
        """Return the planned output that has the same file name as `record`."""
        return self._planned_by_path.get(self._get_sidecar_path(record))

    def _get_latest_metadata(self, record: RunRecord) -> RunRecord:
        """Return a planned record of the same source, for any view, or else `record`."""
        planned = self._get_planned(record)
        if planned and planned.sources:
            return planned
        return self._planned_by_source.get(record.sources[0], record)

    def _get_source_state(self, record: RunRecord) -> SourceState:
        latest = self._get_latest_metadata(record)
        state = self._input_directory.compare_sources(record, latest.sources)
        # The repetition time can be inherited from a file that is not among the sources.
        has_new_timing = latest.repetition_time not in (None, record.repetition_time)
        return SourceState.CHANGED if state is SourceState.UNCHANGED and has_new_timing else state

    def _is_dataset_conflict(self, record: RunRecord) -> bool:
        """Return whether `record` is from another dataset and conflicts with a planned output."""
        if not record.table_hash or not self._provenance.has_conflicting_output(record):
            return False
        return not self._provenance.is_current_dataset(record.input_batch)

    def _is_from_current_input(self, record: RunRecord) -> bool:
        is_same_directory = record.input_inode == self._input_directory.inode
        return is_same_directory or self._provenance.is_current_dataset(record.input_batch)

    def _require_overwrite(self, record: RunRecord) -> None:
        if not self._settings.overwrite:
            raise UsageError(
                f"The files of sub-{record.entities['sub']} in {self._input_directory.path} do not "
                f"match the recorded sources of {self._get_sidecar_path(record)}. If the dataset "
                "was preprocessed again, or copied since release 0.1.0 read it, replace the "
                "outputs with --overwrite. For another dataset, use another output directory."
            )

    def _check_settings(self, record: RunRecord, state: SourceState) -> None:
        planned = self._get_planned(record)
        if not planned or self._settings.overwrite or (record.failed and not record.table_hash):
            return
        changes = self._describe_changed_options(record, planned, state)
        if changes:
            raise UsageError(
                f"{self._get_sidecar_path(record)} was made with other settings "
                f"({'; '.join(changes.values())}). Replace such outputs with --overwrite, or "
                "use another output directory."
            )

    def _describe_changed_options(
        self, record: RunRecord, planned: RunRecord, state: SourceState
    ) -> dict[str, str]:
        """Describe the changed settings, except those that follow from a change of the input."""
        changes = _describe_changed_settings(record, planned)
        if not path_exists(self._input_directory.path / record.sources[0]):
            changes.pop("space", None)
        is_same_directory = record.input_inode == self._input_directory.inode
        is_same_input = state is not SourceState.CHANGED or is_same_directory
        if record.is_denoised_upstream and planned.is_denoised_upstream and is_same_input:
            changes.pop("denoising", None)
        return changes

    def _reuse_output(self, record: RunRecord, state: SourceState) -> None:
        """Mark an output with unchanged sources as current, and restore it if it is invalidated."""
        if record.failed and not record.table_hash:
            return
        planned = self._get_planned(record)
        if planned and (
            not planned.sources or self._describe_changed_options(record, planned, state)
        ):
            return
        # The files of another subject can reveal further regions in the atlas of a pipeline.
        if planned and len(planned.regions.names) not in (0, len(record.regions.names)):
            return
        if (planned or record.failed) and not is_intact(self._output_directory, record):
            return
        current = replace(record, exclusion=None, failed=False) if record.failed else record
        if state is SourceState.UNCHANGED:
            current = self._refresh_metadata(current)
        if current != record:
            self._plan.updated_records.append(current)
        self._current_sidecars.add(self._get_sidecar_path(record))

    def _refresh_metadata(self, record: RunRecord) -> RunRecord:
        """Return `record` with the current source paths, and the metadata from planning."""
        latest = self._get_latest_metadata(record)
        # The raw dataset may be unavailable now, so earlier acquisition metadata is preserved.
        acquisition = {**record.acquisition, **latest.acquisition}
        for key in record.acquisition.keys() & DATASET_LEVEL_FIELDS:
            acquisition[key] = record.acquisition[key]
        input_directory, sources = self._input_directory, latest.sources
        record = replace(
            self._assign_batch(record),
            sources=sources,
            source_stat_digest=input_directory.compute_stat_digest(sources),
            source_checksums=record.source_checksums or input_directory.compute_checksums(sources),
            acquisition=acquisition,
        )
        if latest.is_denoised_upstream and latest is self._get_planned(record):
            return replace(record, denoising=latest.denoising, regressors=latest.regressors)
        return record

    def _defer_verification(self, record: RunRecord) -> None:
        """Leave a record without checksums to `find_stale_records`."""
        if self._provenance.is_current_dataset(record.input_batch):
            # It moves with its batch, or it would later be mistaken for another dataset.
            record = self._assign_batch(record)
            self._plan.updated_records.append(record)
        self._plan.unverified_records.append(record)

    def _invalidate_output(self, record: RunRecord, reason: str) -> None:
        """Invalidate `record` even if a job will replace it, since that job may be interrupted."""
        invalidated, planned = _mark_invalid(record, reason), self._get_planned(record)
        if invalidated == record or (record.failed and planned):
            return
        self._plan.updated_records.append(invalidated)
        if reason == SOURCE_CHANGED and planned and planned.sources[:1] == record.sources[:1]:
            logger.info("%s has changed since it was read, and is read again.", record.sources[0])

    def _is_pending(self, planned: RunRecord) -> bool:
        if self._get_sidecar_path(planned) in self._current_sidecars:
            return False
        if not self._settings.overwrite:
            read_stored_record(self._output_directory, planned)  # Raises for a damaged sidecar.
        return True

    def _assign_batch(self, record: RunRecord) -> RunRecord:
        return replace(
            record, input_inode=self._input_directory.inode, input_batch=self._provenance.batch_id
        )


class _Provenance:
    """Reads the stored records on demand, and determines which dataset they came from."""

    def __init__(
        self,
        planned_records: Sequence[RunRecord],
        input_directory: InputDirectory,
        output_directory: Path,
    ) -> None:
        self._input_directory, self._output_directory = input_directory, output_directory
        self._planned_records = planned_records
        self._planned_by_subject: dict[str, list[RunRecord]] = {}
        for planned in planned_records:
            self._planned_by_subject.setdefault(planned.entities["sub"], []).append(planned)
        self.read_records = cache(self._read_records)
        self.is_current_dataset = cache(self._is_current_dataset)
        self.is_majority_present = cache(self._is_majority_present)

    @cached_property
    def subjects(self) -> list[str]:
        """The subjects with outputs. Planned ones, whose records are read anyway, come first."""
        subjects, planned = (
            list_subjects(self._output_directory),
            self._planned_by_subject.keys(),
        )
        return sorted(subjects & planned) + sorted(subjects - planned)

    @cached_property
    def batch_id(self) -> str:
        """The batch ID for outputs from the current input directory."""
        for record in self._iterate_records():
            if self._is_from_input_directory(record) and self._is_data_unchanged(record):
                return record.input_batch
        return self._input_directory.compute_batch_id()

    def is_source_deleted(self, record: RunRecord) -> bool:
        """Return whether the missing source of `record` was deleted from the current dataset.

        Return False if `record` belongs to another dataset, or if the input directory differs from
        the recorded one and contains at most half of that dataset's runs.
        """
        if not self.is_current_dataset(record.input_batch):
            return False
        return self._is_from_input_directory(record) or self.is_majority_present(record.input_batch)

    def has_conflicting_output(self, record: RunRecord) -> bool:
        """Return whether a planned output would replace `record`, or be pooled with it."""
        for planned in self._planned_by_subject.get(record.entities["sub"], []):
            if _get_view_labels(planned) != _get_view_labels(record):
                continue
            if planned.entities == record.entities:
                return True
            # A study may store each session in a separate input directory.
            sessions = {planned.entities.get("ses"), record.entities.get("ses")}
            if not record.exclusion and (None in sessions or len(sessions) == 1):
                return True
        return False

    def _read_records(self, subject: str) -> list[RunRecord]:
        records = []
        for path in find_time_series_sidecars(self._output_directory, subject):
            with suppress(DataError):  # A damaged sidecar raises wherever it is required.
                record = read_record(path)
                if record.sources and get_record_path(self._output_directory, record) == path:
                    records.append(record)
        return records

    def _iterate_records(self) -> Iterator[RunRecord]:
        for subject in self.subjects:
            yield from self.read_records(subject)

    def _iterate_batch(self, batch_id: str) -> Iterator[RunRecord]:
        """Yield one record for each data file of the batch that has been read successfully."""
        visited_sources = set()
        for record in self._iterate_records():
            source = record.sources[0]
            if (
                record.input_batch == batch_id
                and record.n_volumes
                and source not in visited_sources
            ):
                visited_sources.add(source)
                yield record

    def _is_current_dataset(self, batch_id: str) -> bool:
        first_record = next(self._iterate_batch(batch_id), None)
        if first_record is None:
            return False
        # A source that is present under another name has already matched.
        matches = (
            self._is_data_unchanged(record) or not self._has_source_path(record)
            for record in self._iterate_batch(batch_id)
            if self._is_source_present(record)
        )
        if self._is_from_input_directory(first_record):
            return any(matches) or self._is_single_subject_batch(batch_id)
        # Two datasets can share a subject, so in another directory the majority must match.
        sample = list(islice(matches, MAX_COMPARED_FILES))
        return 2 * sum(sample) > len(sample)

    def _is_from_input_directory(self, record: RunRecord) -> bool:
        return record.input_inode == self._input_directory.inode

    def _has_source_path(self, record: RunRecord) -> bool:
        return path_exists(self._input_directory.path / record.sources[0])

    def _is_source_present(self, record: RunRecord) -> bool:
        return self._has_source_path(record) or self._is_source_renamed(record)

    def _is_data_unchanged(self, record: RunRecord) -> bool:
        return self._has_source_path(record) and self._input_directory.has_same_data_file(
            record, record.sources
        )

    def _is_single_subject_batch(self, batch_id: str) -> bool:
        """Return whether the batch has exactly one subject, and that subject has planned jobs.

        No other subject can then identify the dataset, so the directory does.
        """
        subjects = {record.entities["sub"] for record in self._iterate_batch(batch_id)}
        return len(subjects) == 1 and subjects <= self._planned_by_subject.keys()

    def _is_majority_present(self, batch_id: str) -> bool:
        is_present = list(map(self._is_source_present, self._iterate_batch(batch_id)))
        return 2 * sum(is_present) > len(is_present)

    def _is_source_renamed(self, record: RunRecord) -> bool:
        candidates = self._planned_by_stat.get(record.source_stat_digest, [])
        if record.source_checksums:
            size = record.source_checksums[0].partition(":")[0]
            candidates = candidates + self._planned_by_stat.get(size, [])
        return any(
            planned.entities != record.entities
            and self._input_directory.has_same_data_file(record, planned.sources)
            for planned in candidates
        )

    @cached_property
    def _planned_by_stat(self) -> dict[str, list[RunRecord]]:
        """The planned records by stat digest and by data file size, which renaming preserves."""
        index: dict[str, list[RunRecord]] = {}
        for planned in self._planned_records:
            with suppress(OSError, IndexError):  # It has no readable source.
                size = (self._input_directory.path / planned.sources[0]).stat().st_size
                index.setdefault(str(size), []).append(planned)
                index.setdefault(planned.source_stat_digest, []).append(planned)
        return index


def _get_view_labels(record: RunRecord) -> tuple[str, str]:
    return to_bids_label(record.regions.atlas), to_bids_label(record.denoising.name)


def _mark_invalid(record: RunRecord, reason: str) -> RunRecord:
    return replace(record, exclusion=reason.format(Path(record.sources[0]).name), failed=True)


def _describe_changed_settings(record: RunRecord, planned: RunRecord) -> dict[str, str]:
    """Return a description of each setting that differs, by the name of the setting."""
    old, new = get_output_settings(record), get_output_settings(planned)
    changed_names = [name for name in old | new if old.get(name) != new.get(name)]
    if record.denoising.options != planned.denoising.options:  # More readable than the identities.
        for settings, denoising in ((old, record.denoising), (new, planned.denoising)):
            settings["denoising"] = " ".join(denoising.options[1:]) or settings["denoising"]
    elif record.denoising.name in PRESETS and not record.is_denoised_upstream:
        old["denoising"] = f"{record.denoising.name} as an earlier release defined it"
        new["denoising"] = f"this release's {planned.denoising.name}"
    return {
        name: f"{name.replace('_', '-')}: {old.get(name)}, now {new.get(name)}"
        for name in changed_names
    }
