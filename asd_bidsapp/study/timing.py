"""The sampling interval and window length of a study, and of any reference analysed with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.io.derivatives.paths import format_run_name
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.pass_band import get_pass_band
from asd_bidsapp.study.cohort import UNDIAGNOSED_REASON, exclude_subjects
from asd_bidsapp.study.exclusions import ExclusionKind
from asd_bidsapp.study.runs import SubjectRuns
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries.connectivity import choose_window_length
from asd_bidsapp.timeseries.resampling import Sampling, choose_sampling

MIN_WINDOW_SAMPLES = 10
"""The minimum window length after resampling."""

Samplings = dict[View, Sampling | None]


def choose_samplings(
    study: Study, reference: Study | None = None, reference_views: Mapping[View, View] = {}
) -> Samplings:
    """Return the sampling of each view of `study`, all with the same interval.

    Views that `reference_views` maps to the same view of `reference` share a pass band with it.
    """
    repetition_times = {
        record.repetition_time
        for source_study in filter(None, [study, reference])
        for record in source_study.list_records(source_study.training_subjects)
    }
    samplings: Samplings = {}
    for view in study.views:
        records = study.get_records(view)[:1]
        if reference and (paired_view := reference_views.get(view)):
            records = [
                record
                for target_view, reference_view in reference_views.items()
                if reference_view == paired_view
                for record in study.get_records(target_view)[:1]
            ]
            records += reference.get_records(paired_view)[:1]
        bands = {run.denoising.identity: get_pass_band(run.denoising) for run in records}
        samplings[view] = choose_sampling(repetition_times, list(bands.values())) if bands else None
    return samplings


def require_repetition_times(records: Sequence[RunRecord], counterpart: str) -> None:
    """Raise `DataError` if any of `records` has no repetition time.

    `counterpart` names, for the message, the study or model whose sampling the runs must match.
    """
    for record in records:
        if record.repetition_time is None:
            raise DataError(
                f"The repetition time of {format_run_name(record.entities)} is unknown, so its "
                f"time series cannot be resampled to match {counterpart}. Import it again with "
                "--repetition-time and --overwrite, or pass --allow-mismatch to assume equal "
                "repetition times."
            )


def choose_window(study: Study) -> int:
    """Return the window length in samples, for a `study` whose samplings are set."""
    if not (volume_count := study.options.window_length):
        return choose_window_length(list_run_lengths(study, study.people.index), study.interval)
    sample_count = round(volume_count / study.volumes_per_sample)
    if sample_count < MIN_WINDOW_SAMPLES:
        raise UsageError(
            f"--window-length {volume_count} is only {sample_count} samples at the common interval "
            f"of {study.interval:g} s, and the minimum is {MIN_WINDOW_SAMPLES}. "
            "Increase --window-length."
        )
    return sample_count


def list_run_lengths(study: Study, subjects: Sequence[str] | pd.Index) -> list[int]:
    """Return the number of samples in each usable run of `subjects`, in every view."""
    return [
        run.count_samples(study.samplings.get(view))
        for view, runs_by_subject in study.runs_by_view.items()
        for subject in subjects
        for run in runs_by_subject.get(subject, SubjectRuns()).time_series
    ]


def exclude_short_runs(study: Study, required_views: Sequence[View]) -> Study:
    """Return `study` without the runs that are shorter than its window.

    A subject is excluded if it then has no run at all, or none in one of `required_views`.
    """
    runs_by_view = {
        view: dict(runs_by_subject) for view, runs_by_subject in study.runs_by_view.items()
    }
    changed_subjects: dict[str, SubjectRuns] = {}
    for view, runs_by_subject in runs_by_view.items():
        sampling = study.samplings.get(view)
        for subject in study.usable_subjects.index.intersection(list(runs_by_subject)):
            subject_runs = runs_by_subject[subject].exclude_short_runs(sampling, study.window)
            if len(subject_runs.time_series) < len(runs_by_subject[subject].time_series):
                runs_by_subject[subject] = subject_runs
                changed_subjects.setdefault(subject, subject_runs)

    cohort, reasons = study.cohort.copy(), {}
    for subject, subject_runs in changed_subjects.items():
        measures = subject_runs.compute_quality_measures()
        cohort.loc[subject, list(measures)] = list(measures.values())
        has_view = {
            view: bool(runs_by_view[view].get(subject, SubjectRuns()).time_series)
            for view in runs_by_view
        }
        if any(has_view.values()) and all(has_view[view] for view in required_views):
            cohort["runs_left_out"] = cohort["runs_left_out"].astype(object)
            cohort.loc[subject, "runs_left_out"] = subject_runs.format_exclusion_reasons()
        elif cohort.loc[subject, "reason"] == UNDIAGNOSED_REASON:
            reasons[subject] = ExclusionKind.NO_DIAGNOSIS.format_reason(
                f"the cell is empty, and no run has the window's {study.window} volumes"
            )
        else:
            reasons[subject] = subject_runs.format_exclusion_reasons()
    cohort = exclude_subjects(cohort, pd.Series(reasons, dtype="str"))
    return replace(study, runs_by_view=runs_by_view, cohort=cohort)
