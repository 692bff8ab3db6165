"""The usable and the excluded runs of each subject in one view, and their table, `runs.tsv`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.regions import upgrade_regions
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.cache import Cache
from asd_bidsapp.io.derivatives.paths import format_run_name, get_output_run_entities
from asd_bidsapp.io.derivatives.sidecar import RunRecord, read_record
from asd_bidsapp.io.derivatives.timeseries import read_cached_time_series
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.exclusions import Exclusion, ExclusionKind
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries import MIN_VOLUMES
from asd_bidsapp.timeseries.resampling import Sampling, TimeSeries
from asd_bidsapp.utils.parallel import map_in_threads

DEFAULT_MAX_MEAN_FD = 0.55
MAX_EMPTY_REGION_FRACTION = 0.5
MISSING_MOTION_REASON = ExclusionKind.MISSING_MOTION.format_reason(
    "it cannot be compared with --max-mean-fd"
)


@dataclass(frozen=True)
class RunLimits:
    """The criteria that a run must meet to be usable."""

    max_mean_fd: float | None = None
    """In millimetres. None means `DEFAULT_MAX_MEAN_FD`, or no limit for runs denoised upstream."""
    min_volumes: int = MIN_VOLUMES
    exclusions: Sequence[Exclusion] = ()

    def get_max_mean_fd(self, record: RunRecord) -> float:
        """Return the limit on the mean framewise displacement of `record`, in millimetres."""
        if self.max_mean_fd is not None:
            return self.max_mean_fd
        return np.inf if record.is_denoised_upstream else DEFAULT_MAX_MEAN_FD


class LazyTimeSeries:
    """The time series of one run, loaded from `cache` on each use.

    The values stay in memory only if `cache` is read-only.
    """

    def __init__(self, cache: Cache, record: RunRecord) -> None:
        values = read_cached_time_series(cache, record)
        self.n_volumes, self.n_regions = values.shape
        self.n_empty_regions = int((~(np.ptp(values, axis=0) > 0)).sum())
        self._cache, self._record = cache, record
        self._sample_counts: dict[Sampling | None, int] = {None: self.n_volumes}
        self._cached_values = None if cache.is_writable else values

    def load_values(self, sampling: Sampling | None = None) -> np.ndarray:
        """Return an array of shape (n_volumes, n_regions), resampled if `sampling` is not None."""
        record, values = self._record, self._cached_values
        if values is None:
            values = read_cached_time_series(self._cache, record)
        if sampling is None:
            return values
        return sampling.resample(
            TimeSeries(values, record.repetition_time, record.retained_volumes)
        )

    def count_samples(self, sampling: Sampling | None) -> int:
        """Return the number of rows after `sampling`, without loading the values."""
        if sampling not in self._sample_counts and sampling is not None:
            timing = self._record.retained_volumes, self._record.repetition_time
            self._sample_counts[sampling] = sampling.count_samples(*timing)
        return self._sample_counts[sampling]


@dataclass
class SubjectRuns:
    """The runs of one subject in one view."""

    records: list[RunRecord] = field(default_factory=list)
    """The metadata of the usable runs."""
    time_series: list[LazyTimeSeries] = field(default_factory=list)
    """The time series of `records`, in the same order."""
    excluded_runs: list[tuple[RunRecord, str]] = field(default_factory=list)
    """The other runs, each with its exclusion reason."""

    def exclude_short_runs(self, sampling: Sampling | None, min_samples: int) -> "SubjectRuns":
        """Return a copy that excludes the runs with fewer than `min_samples` after `sampling`."""
        result = SubjectRuns()
        result.excluded_runs.extend(self.excluded_runs)
        for record, time_series in zip(self.records, self.time_series, strict=True):
            if (sample_count := time_series.count_samples(sampling)) >= min_samples:
                result.records.append(record)
                result.time_series.append(time_series)
                continue
            unit = (
                f"samples of {sampling.interval:g} s"
                if sampling and sample_count != time_series.n_volumes
                else "volumes"
            )
            result.excluded_runs.append(
                (record, _format_length_reason(sample_count, unit, min_samples))
            )
        return result

    def format_exclusion_reasons(self) -> str:
        """Join the reasons of the excluded runs, with run names if the subject has several runs."""
        has_multiple_runs = len(self.records) + len(self.excluded_runs) > 1
        return "; ".join(
            f"{reason} ({format_run_name(record.entities)})" if has_multiple_runs else reason
            for record, reason in self.excluded_runs
        )

    def compute_quality_measures(self) -> dict[str, float]:
        """Return the `QUALITY_COLUMNS` of the usable runs or, if none is usable, of the others."""
        records = self.records or [record for record, _ in self.excluded_runs]
        return {
            "runs": len(self.time_series),
            "volumes": sum(len(record.retained_volumes) for record in records),
            "mean_fd": _average_over_runs(records, lambda run: run.mean_fd),
            "dof_lost": _average_over_runs(records, lambda run: run.dof_lost),
            "repetition_time": _average_over_runs(records, lambda run: run.repetition_time),
            "empty_regions": max((run.n_empty_regions for run in self.time_series), default=np.nan),
        }


def read_view_runs(
    cache: Cache, sidecar_paths: Sequence[Path], limits: RunLimits, worker_count: int = 1
) -> dict[str, SubjectRuns]:
    """Read the runs of one view, apply `limits`, and return them by subject label.

    Raises
    ------
    DataError
        If a sidecar was renamed, or the runs were extracted with different settings.
    """
    representative = read_representative_record(sidecar_paths)

    def read_run(path: Path) -> tuple[RunRecord, LazyTimeSeries | str]:
        """Return the record of a run, and its time series or its exclusion reason."""
        record = read_record(path)
        if record.entities != get_output_run_entities(path):
            raise DataError(
                f"{path} was renamed: it describes {format_run_name(record.entities)}. "
                "Remove it, and run the participant level again."
            )
        if record.exclusion is None:
            _check_same_settings(representative, record, cache.output_directory)
            # All records share one regions object, to save memory.
            record = replace(record, regions=upgrade_regions(representative.regions), coverage=())
        if reason := _get_exclusion_reason(record, limits):
            return record, reason
        time_series = LazyTimeSeries(cache, record)
        if time_series.n_empty_regions > MAX_EMPTY_REGION_FRACTION * time_series.n_regions:
            detail = f"{time_series.n_empty_regions} of {time_series.n_regions}"
            return record, ExclusionKind.EMPTY_REGIONS.format_reason(detail)
        return record, time_series

    runs_by_subject: dict[str, SubjectRuns] = defaultdict(SubjectRuns)
    results = list(map_in_threads(read_run, sidecar_paths, worker_count))
    # If no run of a subject has `mean_fd`, the limit is applied later to its phenotype value.
    subjects_with_motion = {
        record.entities["sub"] for record, _ in results if record.mean_fd is not None
    }
    for record, result in results:
        subject_runs = runs_by_subject[record.entities["sub"]]
        lacks_motion = record.mean_fd is None and record.entities["sub"] in subjects_with_motion
        if lacks_motion and limits.max_mean_fd is not None and not isinstance(result, str):
            result = MISSING_MOTION_REASON
        if isinstance(result, str):
            subject_runs.excluded_runs.append((record, result))
        else:
            subject_runs.records.append(record)
            subject_runs.time_series.append(result)
    return dict(runs_by_subject)


def read_representative_record(sidecar_paths: Sequence[Path]) -> RunRecord:
    """Return the first record that has a time series, or the first record if none has.

    The other runs of the view must have the same settings as this record.
    """
    usable = (record for record in map(read_record, sidecar_paths) if record.exclusion is None)
    return next(usable, None) or read_record(sidecar_paths[0])


def _get_exclusion_reason(record: RunRecord, limits: RunLimits) -> str | None:
    for exclusion in limits.exclusions:
        if exclusion.matches_run(record.entities):
            return exclusion.reason
    max_mean_fd = limits.get_max_mean_fd(record)
    if record.mean_fd is not None and record.mean_fd > max_mean_fd:
        return format_motion_reason(record.mean_fd, max_mean_fd)
    if record.exclusion is not None:
        return ExclusionKind.PARTICIPANT_LEVEL.format_reason(record.exclusion)
    if len(record.retained_volumes) < limits.min_volumes:
        return _format_length_reason(len(record.retained_volumes), "volumes", limits.min_volumes)
    return None


def format_motion_reason(mean_fd: float, max_mean_fd: float) -> str:
    """Return the exclusion reason for a `mean_fd` above `max_mean_fd`, both in millimetres."""
    return ExclusionKind.HIGH_MOTION.format_reason(
        f"mean displacement {mean_fd:.3f} mm is over {max_mean_fd:g}"
    )


def _format_length_reason(length: int, unit: str, min_length: int) -> str:
    return ExclusionKind.TOO_SHORT.format_reason(f"{length} {unit}, of {min_length} needed")


def _check_same_settings(
    representative: RunRecord, record: RunRecord, output_directory: Path
) -> None:
    """Raise `DataError` if the two runs differ in regions, denoising or extraction settings."""
    expected, actual = _get_extraction_settings(representative), _get_extraction_settings(record)
    differing_names = [name for name in expected | actual if expected.get(name) != actual.get(name)]
    if not differing_names:
        return
    hint = "Run the participant level for all subjects with one command and --overwrite."
    if record.is_denoised_upstream and "denoising" in differing_names:
        regressors = sorted(set(representative.regressors) ^ set(record.regressors))
        detail = f"These regressors differ: {format_list(regressors, 6)}. " if regressors else ""
        hint = f"{detail}Denoise all subjects identically, and run the participant level again."
    raise DataError(
        f"In {output_directory}, {format_run_name(representative.entities)} and "
        f"{format_run_name(record.entities)} were extracted with different settings "
        f"({', '.join(differing_names)}), so they cannot be pooled. {hint}"
    )


def _get_extraction_settings(record: RunRecord) -> dict[str, object]:
    regions = record.regions.identity, upgrade_regions(record.regions).names
    return {"regions": regions, "denoising": record.denoising.identity, **record.settings}


def _average_over_runs(
    records: Sequence[RunRecord], get_measure: Callable[[RunRecord], float | None]
) -> float:
    """Return the mean of a measure, weighted by retained volumes; NaN if no run has it."""
    measured = [record for record in records if get_measure(record) is not None]
    values = np.array([get_measure(record) for record in measured])
    weights = [max(len(record.retained_volumes), 1) for record in measured]
    return float(np.average(values, weights=weights)) if measured else np.nan


INCLUDED_OUTCOME, EXCLUDED_OUTCOME = "included", "left out"
RUN_LABEL_COLUMNS = {
    "participant_id": "The participant.",
    "run": "The run's full name, as --exclude takes it.",
    "atlas": "The atlas, as in the file names.",
    "strategy": "The denoising strategy, as in the file names.",
    "outcome": f"Whether the run is {INCLUDED_OUTCOME} or {EXCLUDED_OUTCOME}.",
    "reason": "Why the run, or else its participant, was left out.",
}
RUN_MEASURE_COLUMNS = {
    "mean_fd": "Mean framewise displacement, in millimetres: the run's, or else the phenotypes'.",
    "volumes": "The number of volumes that were kept.",
    "censored_volumes": "The number of volumes that are recorded as censored for motion.",
    "repetition_time": "In seconds.",
    "kept_minutes": "The kept volumes times the repetition time, in minutes.",
    "dof_lost": "Degrees of freedom lost to regression, filtering and censoring.",
    "dof_left": "Degrees of freedom left after denoising.",
    "empty_regions": "The number of regions without signal; n/a if the run is not usable.",
}
RUN_COLUMNS = RUN_LABEL_COLUMNS | RUN_MEASURE_COLUMNS


def build_runs_table(
    runs_by_view: Mapping[View, Mapping[str, SubjectRuns]], cohort: pd.DataFrame
) -> pd.DataFrame:
    """Return `runs.tsv`: a row for each run and view, with NaN for a missing measure.

    `cohort` is indexed by subject label, and has the columns `mean_fd` and `reason`.
    """
    reasons = cohort["reason"].dropna().to_dict()
    rows = [
        {"participant_id": f"sub-{subject}", "atlas": view.atlas, "strategy": view.strategy, **row}
        for view, runs_by_subject in runs_by_view.items()
        for subject, subject_runs in runs_by_subject.items()
        for row in _iterate_run_rows(subject_runs, reasons.get(subject))
    ]
    table = pd.DataFrame(rows, columns=list(RUN_COLUMNS))
    table = table.astype(
        dict.fromkeys(RUN_LABEL_COLUMNS, "str") | dict.fromkeys(RUN_MEASURE_COLUMNS, float)
    )
    # Imported time series may lack motion. `cohort` then has the value from the phenotypes.
    lacks_motion = table.groupby("participant_id")["mean_fd"].transform("count") == 0
    subjects = table.loc[lacks_motion, "participant_id"].str.removeprefix("sub-")
    table["mean_fd"] = table["mean_fd"].fillna(subjects.map(cohort["mean_fd"]).astype(float))
    table = table.sort_values(["participant_id", "run", "atlas", "strategy"], ignore_index=True)
    table.attrs["columns"] = RUN_COLUMNS
    return table


def _iterate_run_rows(
    subject_runs: SubjectRuns, subject_reason: str | None
) -> Iterator[dict[str, object]]:
    for record, time_series in zip(subject_runs.records, subject_runs.time_series, strict=True):
        yield _build_run_row(record, subject_reason) | {
            "empty_regions": time_series.n_empty_regions
        }
    for record, reason in subject_runs.excluded_runs:
        yield _build_run_row(record, reason)


def _build_run_row(record: RunRecord, reason: str | None) -> dict[str, object]:
    # The volume count of an unreadable run is missing, not zero.
    was_read = bool(record.n_volumes or record.retained_volumes)
    volume_count = len(record.retained_volumes) if was_read else np.nan
    return {
        "run": format_run_name(record.entities),
        "outcome": EXCLUDED_OUTCOME if reason else INCLUDED_OUTCOME,
        "reason": reason,
        "mean_fd": record.mean_fd,
        "volumes": volume_count,
        "censored_volumes": record.n_censored if was_read else np.nan,
        "repetition_time": record.repetition_time,
        "kept_minutes": volume_count * (record.repetition_time or np.nan) / 60,
        "dof_lost": record.dof_lost,
        "dof_left": record.residual_dof,
    }
