"""Jobs, each of which writes all the outputs that come from one read of one input file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from asd_bidsapp.errors import AppError
from asd_bidsapp.interfaces.boilerplate import format_import_methods
from asd_bidsapp.interfaces.run_design import apply_coverage, exclude_if_too_short
from asd_bidsapp.interfaces.source_files import compute_checksum, compute_stat_digest
from asd_bidsapp.io.derivatives.paths import format_run_name
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.derivatives.timeseries import is_intact, write_run
from asd_bidsapp.io.readers.detection import get_reader_version
from asd_bidsapp.io.runs import PrecomputedTimeSeries


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """The planned outputs of one input file. Jobs are picklable, to run on another host."""

    records: tuple[RunRecord, ...] = field(repr=False)
    """The outputs to write, with the fields that are available before the input is read."""
    input_directory: Path
    """The directory to which the sources of the records are relative."""
    methods: str = field(repr=False)
    """The methods text of every requested output, including those that are already up to date."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Jobs are immutable, and Nipype copies the inputs of each node several times.

    @property
    def name(self) -> str:
        """The entities of the run, such as `sub-01_task-rest`."""
        return format_run_name(self.records[0].entities)

    @property
    def subject(self) -> str:
        """The subject label, without `sub-`."""
        return self.records[0].entities["sub"]

    def run(self, output_directory: Path) -> None:
        """Read the input, and write the outputs in `output_directory`."""
        # Computed before reading, so that the next run detects a concurrent modification.
        checksums = tuple(
            compute_checksum(self.input_directory / source) for source in self.records[0].sources
        )
        records = [replace(record, source_checksums=checksums) for record in self.records]
        self._write_outputs(records, output_directory)

    @abstractmethod
    def _write_outputs(self, records: Sequence[RunRecord], output_directory: Path) -> None: ...


@dataclass(frozen=True, kw_only=True)
class InvalidJob(Job):
    """A job that raises an error found during planning, so that only its own run fails."""

    error: AppError

    def _write_outputs(self, records: Sequence[RunRecord], output_directory: Path) -> None:
        raise self.error


@dataclass(frozen=True, kw_only=True)
class ImportJob(Job):
    """The conversion of one time series file from another pipeline."""

    read_time_series: Callable[[RunRecord], tuple[RunRecord, np.ndarray]] = field(repr=False)

    def _write_outputs(self, records: Sequence[RunRecord], output_directory: Path) -> None:
        record, time_series = self.read_time_series(records[0])
        varies = (time_series != time_series[:1]).any(axis=0)
        has_signal = np.isfinite(time_series).all(axis=0) & varies
        # If the pipeline reports no coverage, a region with a signal counts as fully covered.
        coverage = np.where(has_signal, record.coverage or 1.0, 0.0)
        record, time_series = apply_coverage(exclude_if_too_short(record), time_series, coverage)
        write_run(output_directory, record, None if record.exclusion else time_series)


def plan_import_job(
    run: PrecomputedTimeSeries, input_directory: Path, record_settings: Mapping[str, object]
) -> ImportJob:
    """Return the job that imports `run`. `record_settings` go to `Settings` in its sidecar."""
    record = replace(
        run.record, settings={**record_settings, **run.record.settings}, is_denoised_upstream=True
    )
    record = replace(record, reader_version=get_reader_version(record))
    record = add_sources(record, run.sources, input_directory)
    record = replace(record, methods=format_import_methods(record))
    return ImportJob(
        records=(record,),
        input_directory=input_directory,
        methods=record.methods,
        read_time_series=run.read,
    )


def add_sources(record: RunRecord, sources: Sequence[Path], input_directory: Path) -> RunRecord:
    """Return `record` with the stat digest of `sources` and their relative paths."""
    return replace(
        record,
        sources=tuple(Path(os.path.relpath(path, input_directory)).as_posix() for path in sources),
        source_stat_digest=compute_stat_digest(sources),
    )


def get_output_settings(record: RunRecord) -> dict[str, object]:
    """Return the settings that determine the tables of `record`, by name."""
    return {
        "atlas": record.regions.identity,
        "denoising": record.denoising.identity,
        "space": record.space,
        **record.settings,
    }


def is_up_to_date(record: RunRecord, planned: RunRecord, output_directory: Path) -> bool:
    """Return whether the stored `record` is intact, with the sources and settings of `planned`."""
    return (
        not record.failed
        and record.reader_version >= planned.reader_version
        and (record.sources, record.source_stat_digest)
        == (planned.sources, planned.source_stat_digest)
        and get_output_settings(record) == get_output_settings(planned)
        and is_intact(output_directory, record)
    )
