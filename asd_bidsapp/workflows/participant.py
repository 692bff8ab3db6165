"""The driver of the participant level: plan the jobs, skip the finished ones, run the workflow."""

import gc
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.errors import AppError, DataError, DatasetError, NoMatchError
from asd_bidsapp.interfaces.jobs import ImportJob, InvalidJob, Job
from asd_bidsapp.io.derivatives.dataset_description import (
    check_output_directory,
    write_dataset_description,
)
from asd_bidsapp.io.derivatives.manifest import read_with_checksum
from asd_bidsapp.io.derivatives.paths import format_run_name, get_subject_report_path
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.derivatives.timeseries import read_stored_record, update_record
from asd_bidsapp.reports.subject import write_subject_report
from asd_bidsapp.utils.engine.failures import TaskFailure
from asd_bidsapp.utils.engine.runner import create_work_directory
from asd_bidsapp.utils.progress import track_progress
from asd_bidsapp.workflows.incremental import (
    UpdatePlan,
    find_stale_records,
    plan_update,
    record_failure,
)
from asd_bidsapp.workflows.jobs import locate_input, plan_jobs

logger = logging.getLogger(__name__)

WORKER_MEMORY_MB = 500
MAX_DRY_RUN_ITEMS = 20


class RunsFailedError(AppError):
    """Some runs failed. The exit code is that of the first, in the order of their names."""

    def __init__(self, failures: Sequence[tuple[Job, TaskFailure]], job_count: int) -> None:
        failures = sorted(failures, key=lambda item: item[0].name)
        lines = [f"  {job.name}: {failure.message}" for job, failure in failures]
        summary = f"{len(failures)} of {job_count} runs failed. The same command tries them again."
        super().__init__("\n".join([summary, *lines]))
        self.exit_code = failures[0][1].exit_code


def run_participant(settings: ParticipantSettings) -> None:
    """Bring the output directory up to date with the inputs that `settings` select.

    Raises
    ------
    RunsFailedError
        If any run fails, after all the other runs have been processed.
    """
    output_directory = settings.output_dir
    try:
        input_directory, jobs = plan_jobs(settings)
    except (NoMatchError, DatasetError):
        if not settings.dry_run:
            _invalidate_removed_runs(settings)
        raise
    check_output_directory(output_directory)
    update_plan = plan_update(jobs, input_directory, settings)
    if settings.dry_run:
        logger.info("%s", _format_dry_run(jobs, update_plan, output_directory))
        return
    for record in update_plan.updated_records:
        update_record(output_directory, record)
    if finished_count := len(jobs) - len(update_plan.jobs):
        logger.info("%d of %d runs were done already.", finished_count, len(jobs))

    # An interruption between a subject's last run and the report leaves the report out of date.
    for subject in _get_report_subjects(jobs) - _get_report_subjects(update_plan.jobs):
        write_subject_report(output_directory, subject)
    failures = _run_jobs(update_plan.jobs, settings)
    write_dataset_description(output_directory)

    stale_records = find_stale_records(update_plan.unverified_records, output_directory)
    for record in stale_records:
        update_record(output_directory, record)
    _report_updates([*update_plan.updated_records, *stale_records], output_directory)
    excluded_count = _log_exclusions(jobs, output_directory)
    if failures:
        raise RunsFailedError(failures, len(jobs))
    if excluded_count == sum(len(job.records) for job in jobs):
        logger.warning(
            "Every run was excluded, so there are no time series to analyse. The reasons are "
            "above, and in the sidecars in %s.",
            output_directory,
        )
    else:
        logger.info("The time series are in %s.", output_directory)


def _invalidate_removed_runs(settings: ParticipantSettings) -> None:
    """Invalidate the outputs of removed sources when planning fails because they are missing."""
    _, dataset = locate_input(settings)
    update_plan = plan_update([], dataset.directory, settings)
    invalidated_records = [record for record in update_plan.updated_records if record.failed]
    for record in invalidated_records:
        update_record(settings.output_dir, record)
    _report_updates(invalidated_records, settings.output_dir)


def _get_report_subjects(jobs: Iterable[Job]) -> set[str]:
    """Return the subjects of the image jobs. Imported time series have no report."""
    return {job.subject for job in jobs if not isinstance(job, ImportJob)}


def _run_jobs(jobs: Sequence[Job], settings: ParticipantSettings) -> list[tuple[Job, TaskFailure]]:
    """Run the participant workflow for `jobs`, and return the failed ones."""
    if not jobs:
        return []
    output_directory, failures = settings.output_dir, []

    def handle_node_end(node: Any, failure: TaskFailure | None) -> None:
        job = getattr(node.inputs, "job", None)
        if job is None:
            if failure:  # The report could not be written.
                raise failure.to_error()
            return
        if failure:
            failures.append((job, failure))
            record_failure(job, failure.message, output_directory)
        advance_progress()

    memory_limit = settings.mem_mb // WORKER_MEMORY_MB if settings.mem_mb else settings.nprocs
    with (
        track_progress("Runs", len(jobs)) as advance_progress,
        create_work_directory(settings.work_dir or output_directory) as work_directory,
    ):
        from asd_bidsapp.utils.engine.workflow import run_workflow
        from asd_bidsapp.workflows.base import init_participant_wf

        workflow = init_participant_wf(settings, jobs=jobs)
        write_dataset_description(output_directory, workflow.visit_desc().strip())
        gc.freeze()  # Otherwise each worker, and the exit, scans the imported libraries' objects.
        run_workflow(
            workflow,
            handle_node_end,
            work_directory=work_directory,
            worker_count=max(1, min(settings.nprocs, memory_limit)),
            plugin_file=settings.use_plugin,
        )
    # The report node is skipped if one of the subject's jobs was killed.
    for subject in _get_report_subjects(job for job, _ in failures):
        write_subject_report(output_directory, subject)
    return failures


def _report_updates(updated_records: Sequence[RunRecord], output_directory: Path) -> None:
    """Log the outputs that remain invalidated, and refresh the existing subject reports."""
    reasons_by_run = {
        format_run_name(record.entities): record.exclusion
        for record in updated_records
        if record.failed and read_stored_record(output_directory, record) == record
    }
    for run, reason in reasons_by_run.items():
        logger.warning("Outputs of %s are excluded from the analysis, because %s.", run, reason)
    for subject in {record.entities["sub"] for record in updated_records}:
        if read_with_checksum(get_subject_report_path(output_directory, subject)):
            write_subject_report(output_directory, subject)


def _log_exclusions(jobs: Sequence[Job], output_directory: Path) -> int:
    """Log each excluded output of `jobs`, and return their count."""
    excluded_count = 0
    for job in jobs:
        for planned in job.records:
            with suppress(DataError):  # A damaged sidecar that a failed job could not replace.
                record = read_stored_record(output_directory, planned)
                if record and record.exclusion and not record.failed:
                    view = _format_view(record)
                    logger.warning("Excluded %s (%s): %s.", job.name, view, record.exclusion)
                    excluded_count += 1
    return excluded_count


def _format_dry_run(jobs: Sequence[Job], update_plan: UpdatePlan, output_directory: Path) -> str:
    subjects, runs = {job.subject for job in jobs}, {job.name for job in jobs}
    lines = [f"Participants found: {len(subjects)}. Runs found: {len(runs)}."]
    pending_jobs = update_plan.jobs
    pending_counts = _count_outputs_by_view(pending_jobs)
    for view, total_count in _count_outputs_by_view(jobs).items():
        pending_count = pending_counts[view]
        lines.append(
            f"  {view}: {pending_count} to make, {total_count - pending_count} done already"
        )
    sections = {
        "Would read": [
            job.records[0].sources[0] for job in pending_jobs if not isinstance(job, InvalidJob)
        ],
        "Would fail": [
            f"{job.name}: {job.error}" for job in pending_jobs if isinstance(job, InvalidJob)
        ],
        "Would invalidate": [
            f"{format_run_name(record.entities)}: {record.exclusion}"
            for record in update_plan.updated_records
            if record.failed
        ],
    }
    for title, items in sections.items():
        items = list(dict.fromkeys(items))
        if items:
            lines += [f"{title}:", *(f"  {item}" for item in items[:MAX_DRY_RUN_ITEMS])]
        if len(items) > MAX_DRY_RUN_ITEMS:
            lines.append(f"  and {len(items) - MAX_DRY_RUN_ITEMS} more")
    return "\n".join([*lines, f"This was a dry run: nothing was written in {output_directory}."])


def _count_outputs_by_view(jobs: Sequence[Job]) -> Counter[str]:
    return Counter(_format_view(record) for job in jobs for record in job.records)


def _format_view(record: RunRecord) -> str:
    return f"{record.regions.atlas}, {record.denoising.name}"
