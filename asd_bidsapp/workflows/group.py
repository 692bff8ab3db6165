"""Driver of the group level, in all of its modes.

Modules that import matplotlib are imported inside functions, after the analysis directory is open
and MPLCONFIGDIR points to a temporary directory.
"""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from asd_bidsapp.analysis.executors import (
    ClusterExecutor,
    LocalExecutor,
    check_gpu_speedups,
    resolve_device,
    run_fits,
)
from asd_bidsapp.analysis.plan import Plan, configure_models, create_plan
from asd_bidsapp.config import GroupSettings
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.analysis_directory import AnalysisDirectory, open_analysis
from asd_bidsapp.io.derivatives.cache import reclaim_cache_when_full
from asd_bidsapp.io.derivatives.paths import get_analysis_directory, list_model_files
from asd_bidsapp.models.presets import ModelsByName
from asd_bidsapp.study.loader import StudyLoader
from asd_bidsapp.study.views import (
    OutputIndex,
    build_output_index,
    select_all_views,
    select_study_views,
)
from asd_bidsapp.workflows.memory import compute_worker_count

if TYPE_CHECKING:
    from asd_bidsapp.analysis.results import Results

logger = logging.getLogger(__name__)


def run_quality(settings: GroupSettings) -> None:
    """Write the quality report, or only log what would be read if `settings.dry_run` is set."""
    options = settings.study
    output_index = build_output_index(settings.output_dir, options.selection)
    views = select_all_views(
        output_index.sidecars_by_view, options.atlases, options.denoise_strategy
    )
    options = replace(options, nprocs=compute_worker_count(settings, output_index, models={}))
    analysis_path = get_analysis_directory(settings.output_dir, settings.label)
    if settings.dry_run:
        for view in views:
            logger.info("Found %d runs in %s.", len(output_index.sidecars_by_view[view]), view)
        logger.info("Dry run: the quality report would be written to %s.", analysis_path)
        return

    with (
        threadpool_limits(options.worker_count),
        open_analysis(analysis_path, settings.work_dir, options.input_files) as analysis_directory,
        reclaim_cache_when_full(settings.output_dir),
    ):
        # This imports matplotlib, which needs the temporary MPLCONFIGDIR that is set above.
        from asd_bidsapp.analysis.quality import compute_quality

        quality = compute_quality(output_index, options)
        report_path = quality.save(analysis_directory)
    for warning in quality.summary.warnings:
        logger.warning("%s", warning)
    for view_summary in quality.summary.views:
        logger.info("%s: %s", view_summary.title, view_summary.headline)
    logger.info("Report: %s", report_path)


MAX_PLOT_PROCESSES = 4
"""More processes would only wait for the slowest figure, and each needs memory."""


def run_group(settings: GroupSettings) -> None:
    """Run the group level in the mode that `settings` select, and write the analysis directory."""
    if settings.dry_run:
        settings = replace(settings, study=replace(settings.study, no_cache=True))
    if settings.quality_only:
        run_quality(settings)
        return
    models = {} if settings.apply_model else configure_models(settings.models, settings.plan)
    executor = _create_executor(settings, models)
    output_index = build_output_index(settings.output_dir, settings.study.selection)
    worker_count = compute_worker_count(settings, output_index, models)
    settings = replace(settings, study=replace(settings.study, nprocs=worker_count))
    analysis_path = get_analysis_directory(settings.output_dir, settings.label)
    if settings.apply_model:
        _validate_model_location(settings.apply_model, analysis_path)
    if settings.dry_run:
        description = _describe_dry_run(settings, output_index, models, executor)
        logger.info("%s\nA real run would write %s.", description, analysis_path)
        return

    with (
        threadpool_limits(worker_count),
        _capture_log() as log_stream,
        open_analysis(
            analysis_path, settings.work_dir, settings.study.input_files
        ) as analysis_directory,
        reclaim_cache_when_full(settings.output_dir),
    ):
        if settings.apply_model:
            results = _apply_saved_model(settings.apply_model, settings, output_index)
        else:
            executor = replace(executor, nprocs=worker_count)
            results = _run_cross_validation(
                settings, output_index, models, executor, analysis_directory
            )
        report_path = replace(
            results,
            log_lines=log_stream.getvalue().splitlines(),
            atlas_directory=settings.atlas_dir,
            plot_process_count=min(worker_count, MAX_PLOT_PROCESSES),
        ).save(analysis_directory)
    logger.info("%s\nReport: %s", results.in_brief(), report_path)


def _load_and_plan(
    settings: GroupSettings, output_index: OutputIndex, models: ModelsByName
) -> Plan:
    views, required_views = select_study_views(
        models, output_index.sidecars_by_view, settings.study
    )
    study = StudyLoader(output_index, settings.study).load(views, required_views)
    return create_plan(study, models, settings.plan)


def _describe_dry_run(
    settings: GroupSettings,
    output_index: OutputIndex,
    models: ModelsByName,
    executor: LocalExecutor | ClusterExecutor,
) -> str:
    if settings.apply_model:
        summary = _apply_saved_model(settings.apply_model, settings, output_index).summary
        return f"{summary.models[0].name} would score {summary.cohort.n:,} subjects."
    plan = _load_and_plan(settings, output_index, models)
    schemes = [
        f"{scheme} (splits: {len(plan.get_split_indices(scheme))})" for scheme in plan.schemes
    ]
    lines = [
        *plan.notes,
        f"Models: {', '.join(model.name for model in plan.models if not model.candidate)}.",
        f"Schemes: {', '.join(schemes)}.",
    ]
    if permutations := plan.permutation_plan:
        lines.append(f"Permutations: {permutations.count:,} of {permutations.model.name}.")
    lines.append(
        f"Fits: {len(plan.tasks):,} on {executor}, in windows of {plan.study.window} volumes."
    )
    return "\n".join(lines)


@contextmanager
def _capture_log() -> Iterator[io.StringIO]:
    """Copy the package's log records, with timestamps, to the yielded stream."""
    stream, package_logger = io.StringIO(), logging.getLogger("asd_bidsapp")
    handler = logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    package_logger.addHandler(handler)
    try:
        yield stream
    finally:
        package_logger.removeHandler(handler)


def _run_cross_validation(
    settings: GroupSettings,
    output_index: OutputIndex,
    models: ModelsByName,
    executor: LocalExecutor | ClusterExecutor,
    analysis_directory: AnalysisDirectory,
) -> "Results":
    plan = _load_and_plan(settings, output_index, models)
    analysis_directory.check_replaceable(
        file for model in plan.models for file in list_model_files(model.name)
    )
    logger.info("Training on %s, with windows of %d volumes.", executor, plan.study.window)
    fits = run_fits(plan, executor, analysis_directory.work_directory)

    from asd_bidsapp.analysis.evaluation import evaluate

    results = evaluate(plan, fits)
    job_settings = {
        "device": executor.device,
        "gpu_speedups": settings.gpu_speedups,
        "use_plugin": settings.use_plugin,
        "mem_mb": settings.mem_mb,
    }
    return replace(results, settings={**results.settings, **job_settings})


def _apply_saved_model(
    model_directory: Path, settings: GroupSettings, output_index: OutputIndex
) -> "Results":
    from asd_bidsapp.analysis.prediction import score_cohort

    return score_cohort(model_directory, output_index, settings.study, settings.plan.random_seed)


def _create_executor(
    settings: GroupSettings, models: ModelsByName
) -> LocalExecutor | ClusterExecutor:
    """Create the executor, validating `--device` and `--gpu-speedups` before any data is read."""
    uses_pytorch = any(model.uses_pytorch for model in models.values())
    if settings.use_plugin:
        check_gpu_speedups(settings.device, settings.gpu_speedups, uses_pytorch)
        return ClusterExecutor(settings.use_plugin, settings.device, None, settings.gpu_speedups)
    device = resolve_device(settings.device, uses_pytorch)
    check_gpu_speedups(device, settings.gpu_speedups, uses_pytorch)
    return LocalExecutor(device, None, settings.gpu_speedups)


def _validate_model_location(model_directory: Path, analysis_path: Path) -> None:
    """Raise `UsageError` if `model_directory` is, or is inside, the directory to be replaced."""
    ancestors = [model_directory, *model_directory.resolve().parents]
    if analysis_path.exists() and any(
        analysis_path.samefile(path) for path in ancestors if path.exists()
    ):
        raise UsageError(
            f"The results would replace {analysis_path}, which contains the model "
            f"(--apply-model={model_directory}). Choose another --analysis-label."
        )
