"""Run the fit tasks of a plan, locally or as cluster jobs."""

import logging
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from joblib import cpu_count

from asd_bidsapp.analysis.fit import adapt_batch, fit_batch, group_into_batches, prepare_adaptation
from asd_bidsapp.analysis.fit_storage import get_fit_result_path, read_fit_result, write_fit_result
from asd_bidsapp.analysis.plan import Plan
from asd_bidsapp.analysis.tasks import FitResult, FitTask
from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.base import Runtime
from asd_bidsapp.utils.engine.failures import TaskFailure
from asd_bidsapp.utils.engine.runner import run_tasks
from asd_bidsapp.utils.filesystem import create_temporary_directory, write_file
from asd_bidsapp.utils.progress import track_progress
from asd_bidsapp.utils.resources import validate_speedups

logger = logging.getLogger(__name__)


JOBS_PER_BATCH = 10
"""The maximum number of cluster jobs for a batch of fast fits, since each job starts Python."""

FitCallback = Callable[[FitTask, FitResult], None]


class Executor(Protocol):
    """The interface through which `run_fits` runs its tasks."""

    def run(
        self, tasks: Sequence[FitTask], fit_directory: Path | None, on_fit: FitCallback
    ) -> None:
        """Run `tasks`. Store each fit in `fit_directory`, if there is one, then call `on_fit`."""


@dataclass(frozen=True)
class LocalExecutor:
    """Run the fits in this process: on threads, with the networks on a GPU if there is one.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        The device that trains the networks.
    nprocs : int, optional
        The number of threads; by default, one for each CPU. It does not change the results.
    gpu_speedups : list of {"decomposition", "graphs", "tf32"}, optional
        The speed-ups that `asd-bidsapp-tools check-gpu` recommends for this GPU.
    """

    device: str = "auto"
    nprocs: int | None = None
    gpu_speedups: Sequence[str] = ()

    def __str__(self) -> str:
        return self.device.upper()

    def run(
        self, tasks: Sequence[FitTask], fit_directory: Path | None, on_fit: FitCallback
    ) -> None:
        """Run `tasks` one batch at a time, as `Executor.run` specifies."""
        speedups = validate_speedups(self.gpu_speedups)
        for batch in group_into_batches(tasks):
            device = resolve_device(self.device, batch[0].member.classifier.uses_pytorch)
            runtime = Runtime(device, self.nprocs or cpu_count(), fit_directory, speedups)
            _log_expected_duration(batch, runtime)
            for task, fit in zip(batch, fit_batch(batch, runtime), strict=True):
                if fit_directory:
                    write_fit_result(get_fit_result_path(fit_directory, task), fit)
                on_fit(task, fit)


@dataclass(frozen=True)
class ClusterExecutor:
    """Run the fits as cluster jobs, through a Nipype plugin. Stopping this process cancels them.

    The compute nodes need this installation, and access to the work directory (by default, the
    current directory) at the same path. Custom model classes must be importable there.

    Parameters
    ----------
    plugin_file : path
        A YAML file with a Nipype `plugin`, such as SLURM, and its `plugin_args`.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        The device that trains the networks on the compute nodes.
    nprocs : int, optional
        The number of processes, for a plugin that runs the jobs on this machine.
    gpu_speedups : list of {"decomposition", "graphs", "tf32"}, optional
        The speed-ups that `asd-bidsapp-tools check-gpu` recommends for the nodes' GPUs.
    """

    plugin_file: str | Path
    device: str = "auto"
    nprocs: int | None = None
    gpu_speedups: Sequence[str] = ()

    def __str__(self) -> str:
        return f"the jobs of {self.plugin_file}"

    def run(
        self, tasks: Sequence[FitTask], fit_directory: Path | None, on_fit: FitCallback
    ) -> None:
        """Run `tasks` as `Executor.run` specifies, and raise `AppError` at the first failure."""
        node_executor = LocalExecutor(self.device, 1, validate_speedups(self.gpu_speedups))
        with create_temporary_directory((fit_directory or Path()).absolute()) as work_directory:
            result_directory = fit_directory.absolute() if fit_directory else work_directory
            jobs, tasks_by_job = [], []
            for batch_index, batch in enumerate(group_into_batches(tasks)):
                # One file for each batch, because its tasks share large feature arrays.
                batch_file = work_directory / f"batch-{batch_index}.pickle"
                keys = [task.key for task in batch]  # Cached now, so that they are pickled too.
                write_file(batch_file, pickle.dumps(batch))
                is_slow = batch[0].member.classifier.is_long_running
                job_count = len(batch) if is_slow else min(len(batch), JOBS_PER_BATCH)
                for job_index in range(job_count):
                    job_keys = keys[job_index::job_count]
                    jobs.append(
                        partial(_fit_on_node, batch_file, job_keys, result_directory, node_executor)
                    )
                    tasks_by_job.append(batch[job_index::job_count])

            def collect_fits(job_index: int, failure: TaskFailure | None) -> None:
                if failure:
                    raise failure.to_error("A fit failed: ")
                for task in tasks_by_job[job_index]:
                    on_fit(task, read_fit_result(get_fit_result_path(result_directory, task)))

            run_tasks(
                jobs,
                collect_fits,
                work_directory=work_directory,
                worker_count=self.nprocs or cpu_count(),
                plugin_file=Path(self.plugin_file),
                name="fits",
            )


def _fit_on_node(
    batch_file: Path, keys: Sequence[str], fit_directory: Path, executor: Executor
) -> None:
    tasks = [task for task in pickle.loads(batch_file.read_bytes()) if task.key in keys]
    executor.run(tasks, fit_directory, lambda *_: None)


def check_gpu_speedups(device: str, gpu_speedups: Sequence[str], uses_pytorch: bool) -> None:
    """Raise `UsageError` if `gpu_speedups` is set and no network can train on a GPU."""
    if gpu_speedups and (device == "cpu" or not uses_pytorch):
        raise UsageError("--gpu-speedups has no effect unless a network trains on a GPU.")


def resolve_device(name: str, uses_pytorch: bool) -> str:
    """Return the device that `name` selects, and check that a requested GPU is available.

    PyTorch is imported only if the result depends on it.
    """
    if name == "cpu" or (name == "auto" and not uses_pytorch):
        return "cpu"
    from asd_bidsapp.models.neural.device import choose_device

    return str(choose_device(name))


def _log_expected_duration(batch: Sequence[FitTask], runtime: Runtime) -> None:
    """Log a time estimate for a batch of long-running fits or of permutation fits."""
    classifier = batch[0].member.classifier
    if not (classifier.is_long_running or batch[0].permutation_index):
        return
    seconds = classifier.estimate_fit_seconds(
        batch[0].build_training_set(runtime.worker_count)[0], runtime
    )
    concurrent_fit_count = runtime.worker_count if runtime.device == "cpu" else 1
    minutes = seconds * math.ceil(len(batch) / concurrent_fit_count) / 60
    logger.info(
        "%s fits%s, expected to take about %s. If the job is stopped, the same command continues.",
        f"{len(batch):,}",
        " to permuted labels" if batch[0].permutation_index else "",
        f"{minutes / 60:.1f} hours" if minutes > 90 else f"{math.ceil(minutes)} min",
    )


def run_fits(
    plan: Plan, executor: Executor | None = None, work_dir: str | Path | None = None
) -> list[FitResult]:
    """Run every task of a plan.

    Parameters
    ----------
    plan : Plan
        The result of `plan_analysis`.
    executor : LocalExecutor or ClusterExecutor, optional
        Where to train. The default is the current process, with the study's `nprocs` threads, and
        a GPU if one is available.
    work_dir : path, optional
        Directory in which each result is stored when its task finishes. A task whose result is
        already there is not run again.

    Returns
    -------
    list of FitResult
        One for each of `plan.tasks`. Its `logits` score all subjects, in the order of the study.
    """
    worker_count = plan.study.options.worker_count
    executor = executor or LocalExecutor(nprocs=worker_count)
    if isinstance(executor, LocalExecutor | ClusterExecutor):
        uses_pytorch = any(task.member.classifier.uses_pytorch for task in plan.tasks)
        check_gpu_speedups(executor.device, executor.gpu_speedups, uses_pytorch)
    work_directory = Path(work_dir) if work_dir else None
    training_tasks = [task for task in plan.tasks if task.initial_state is None]
    results: dict[FitTask, FitResult] = {}
    with track_progress("Fits", len(training_tasks)) as advance_progress:

        def record_result(task: FitTask, result: FitResult) -> None:
            results[task] = result
            advance_progress()

        for task in training_tasks:
            if work_directory and (path := get_fit_result_path(work_directory, task)).exists():
                record_result(task, read_fit_result(path))
        pending_tasks = [task for task in training_tasks if task not in results]
        executor.run(pending_tasks, work_directory, record_result)

    # Adapting an initial state takes milliseconds, so it runs in this process and is not stored.
    for batch in group_into_batches(plan.tasks):
        if initial_state := batch[0].initial_state:
            adaptation = prepare_adaptation(initial_state, worker_count)
            adapted_results = adapt_batch(batch, results[initial_state], adaptation)
            results.update(zip(batch, adapted_results, strict=True))
    return [results[task] for task in plan.tasks]
