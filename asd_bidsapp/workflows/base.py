"""The Nipype workflows of the participant level."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from nipype import Node
from nipype.interfaces.utility import IdentityInterface, Merge
from niworkflows.engine.workflows import LiterateWorkflow

from asd_bidsapp.atlases.fetch import resolve_atlas_directory
from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.errors import UsageError
from asd_bidsapp.interfaces.jobs import ImportJob, Job
from asd_bidsapp.interfaces.reports import SubjectReport
from asd_bidsapp.interfaces.timeseries import ExtractTimeSeries, ImportTimeSeries
from asd_bidsapp.io.derivatives.dataset_description import (
    check_output_directory,
    write_dataset_description,
)
from asd_bidsapp.io.derivatives.timeseries import update_record
from asd_bidsapp.workflows.incremental import plan_update
from asd_bidsapp.workflows.jobs import plan_jobs

TIMESERIES_INPUT_FIELDS = ["bold_file", "mask_file", "confounds_file", "repetition_time"]
TIMESERIES_OUTPUT_FIELDS = ["timeseries_files", "relmat_files", "sidecar_files"]


def init_timeseries_wf(
    *,
    atlases: Sequence[str | Path],
    denoise_strategies: Sequence[str | Path],
    output_directory: str | Path,
    name: str = "timeseries_wf",
) -> LiterateWorkflow:
    """Build the workflow that extracts and denoises the region time series of one BOLD run.

    Its `inputnode` has the fields `bold_file`, `mask_file`, `confounds_file` and
    `repetition_time` (in seconds). Its `outputnode` has the lists `timeseries_files`,
    `relmat_files` and `sidecar_files`. An excluded output has only a sidecar.

    Parameters
    ----------
    atlases : sequence of str or path
        Atlas names or files, as for `--atlases`.
    denoise_strategies : sequence of str or path
        Preset names or JSON files, as for `--denoise-strategy`.
    output_directory : str or path
        The root of the derivatives, which the group level reads.
    name : str, default "timeseries_wf"
        The name of the workflow.

    Returns
    -------
    niworkflows.engine.workflows.LiterateWorkflow
        Its `__desc__` is the methods text.

    Raises
    ------
    asd_bidsapp.errors.AppError
        If an atlas or a strategy is unknown or invalid.
    """
    interface = ExtractTimeSeries(
        atlases=_resolve_specifiers(atlases),
        atlas_directory=resolve_atlas_directory(None).absolute(),
        denoise_strategies=_resolve_specifiers(denoise_strategies),
        output_directory=Path(output_directory).absolute(),
    )
    inputnode = Node(IdentityInterface(TIMESERIES_INPUT_FIELDS), name="inputnode")
    extract = Node(interface, name="extract")
    outputnode = Node(IdentityInterface(TIMESERIES_OUTPUT_FIELDS), name="outputnode")

    workflow = LiterateWorkflow(name)
    workflow.__desc__ = f"{interface.describe_methods()}\n\n"
    workflow.connect(
        [
            (inputnode, extract, [(field, field) for field in TIMESERIES_INPUT_FIELDS]),
            (extract, outputnode, [(field, field) for field in TIMESERIES_OUTPUT_FIELDS]),
        ]
    )
    return workflow


def init_single_subject_wf(
    subject_id: str, config: ParticipantSettings, *, jobs: Sequence[Job] | None = None
) -> LiterateWorkflow:
    """Build the workflow of one subject: a node for each input file, followed by the report.

    Imported time series have no figures, so a subject without images has no report.

    Parameters
    ----------
    subject_id : str
        The subject label, with or without `sub-`.
    config : ParticipantSettings
        As for `init_participant_wf`.
    jobs : sequence of Job, optional
        The planned jobs of this subject. By default, as for `init_participant_wf`.

    Returns
    -------
    niworkflows.engine.workflows.LiterateWorkflow
        Its `__desc__` is the methods text.
    """
    subject_id = subject_id.removeprefix("sub-")
    if jobs is None:
        allowed = {**config.selection.filters, "sub": (subject_id,)}
        jobs = _prepare_jobs(replace(config, selection=replace(config.selection, filters=allowed)))
    # Nipype restricts the characters of a name, and BIDS labels may contain "+".
    escaped_id = re.sub(r"\W", lambda match: f"_{ord(match[0]):x}_", subject_id)
    workflow = LiterateWorkflow(f"sub_{escaped_id}_wf")
    workflow.__desc__ = _join_distinct_methods(jobs)

    inputs = {"output_directory": str(config.output_dir.absolute())}
    import_nodes, extract_nodes = [], []
    for index, job in enumerate(jobs):
        if isinstance(job, ImportJob):
            import_nodes.append(Node(ImportTimeSeries(job=job, **inputs), f"import_{index}"))
        else:
            extract_nodes.append(Node(ExtractTimeSeries(job=job, **inputs), f"extract_{index}"))
    workflow.add_nodes(import_nodes + extract_nodes or [_create_placeholder_node()])
    if extract_nodes:
        merge = Node(Merge(len(extract_nodes)), "merge_sidecars", run_without_submitting=True)
        report = Node(SubjectReport(), "report", run_without_submitting=True)
        for position, node in enumerate(extract_nodes, start=1):
            workflow.connect(node, "sidecar_files", merge, f"in{position}")
        workflow.connect(merge, "out", report, "sidecar_files")
    return workflow


def init_participant_wf(
    config: ParticipantSettings, *, jobs: Sequence[Job] | None = None
) -> LiterateWorkflow:
    """Build the workflow that the participant level runs, with a sub-workflow for each subject.

    Parameters
    ----------
    config : ParticipantSettings
        The options of the participant level. The caller of `Workflow.run` chooses the plugin and
        its resources, so `nprocs`, `mem_mb`, `work_dir` and `use_plugin` do not apply.
    jobs : sequence of Job, optional
        The planned jobs. By default, this function plans those whose outputs are missing or out of
        date. It then also invalidates stale outputs and writes `dataset_description.json`.

    Returns
    -------
    niworkflows.engine.workflows.LiterateWorkflow
        Its `__desc__` is the methods text.

    Raises
    ------
    asd_bidsapp.errors.AppError
        If `config` selects no run, or conflicts with the existing outputs.
    """
    if jobs is None:
        jobs = _prepare_jobs(config)
    jobs_by_subject = defaultdict(list)
    for job in jobs:
        jobs_by_subject[job.subject].append(job)
    workflow = _ParticipantWorkflow("participant_wf")
    workflow.__desc__ = _join_distinct_methods(jobs)
    subject_workflows = [
        init_single_subject_wf(subject_id, config, jobs=subject_jobs)
        for subject_id, subject_jobs in jobs_by_subject.items()
    ]
    workflow.add_nodes(subject_workflows or [_create_placeholder_node()])
    return workflow


class _ParticipantWorkflow(LiterateWorkflow):
    def visit_desc(self) -> str:
        """Return `__desc__` only, since the subjects' descriptions would repeat its paragraphs."""
        return self.__desc__


def _prepare_jobs(config: ParticipantSettings) -> list[Job]:
    """Bring the existing sidecars up to date, and return the jobs that remain to be run."""
    if config.dry_run:
        raise UsageError("dry_run=True applies only to the command. Use --dry-run, or unset it.")
    # Nipype runs each node in its own working directory.
    config = replace(
        config,
        bids_dir=config.bids_dir.absolute(),
        output_dir=config.output_dir.absolute(),
        derivatives=config.derivatives and config.derivatives.absolute(),
        atlas_dir=config.atlas_dir and config.atlas_dir.absolute(),
    )
    input_directory, jobs = plan_jobs(config)
    check_output_directory(config.output_dir)
    update_plan = plan_update(jobs, input_directory, config)
    # Only the command calls `find_stale_records`, which must follow the jobs.
    unverified_subjects = {record.entities["sub"] for record in update_plan.unverified_records}
    if subjects := unverified_subjects & {job.subject for job in update_plan.jobs}:
        raise UsageError(
            f"output_dir={config.output_dir} has outputs of sub-{min(subjects)} from release "
            "0.1.0, whose sources may have changed. Run the participant level once with the "
            "asd-bidsapp command and the same options, which verifies them."
        )
    for record in update_plan.updated_records:
        update_record(config.output_dir, record)
    write_dataset_description(config.output_dir, _join_distinct_methods(update_plan.jobs).strip())
    return update_plan.jobs


def _create_placeholder_node() -> Node:
    """Return a node that does nothing, because `MultiProc` raises for an empty workflow."""
    return Node(Merge(1), "up_to_date", run_without_submitting=True)


def _join_distinct_methods(jobs: Iterable[Job]) -> str:
    return "".join(dict.fromkeys(f"{job.methods}\n\n" for job in jobs))


def _resolve_specifiers(specifiers: Sequence[str | Path]) -> list[str]:
    """Make file paths absolute, because nodes run in another directory. Names are unchanged."""
    if isinstance(specifiers, str | os.PathLike):
        specifiers = [specifiers]
    return [
        str(path.absolute()) if path.suffix and path.is_file() else str(path)
        for path in map(Path, specifiers)
    ]
