"""Supervised execution of a Nipype workflow, in which a failed node stops no other."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nipype import Node, Workflow
from nipype.interfaces.base import BaseInterfaceInputSpec, SimpleInterface, TraitedSpec, traits

from asd_bidsapp.errors import AppError, OutputError
from asd_bidsapp.utils.engine.failures import TaskFailure, capture_failure
from asd_bidsapp.utils.engine.plugins import EndCallback, cancel_jobs, create_plugin
from asd_bidsapp.utils.filesystem import WRITE_LOCK, path_exists

SENTINEL_POLL_SECONDS = 2


class SupervisedInterface(SimpleInterface):
    """Base class of the interfaces that `run_workflow` can supervise.

    Subclasses implement `_run_task`. In an ordinary workflow its exceptions propagate. Under
    `run_workflow`, which sets `sentinel_file`, they are stored in `runtime.failure` with their exit
    code, and the process exits if `sentinel_file` is deleted, so that no cluster job outlives the
    command.
    """

    # The outputs are outside the node directory, where Nipype's cache would miss their deletion.
    _always_run = True
    sentinel_file: Path | None = None

    def _run_task(self) -> None:
        raise NotImplementedError

    def _run_interface(self, runtime: Any) -> Any:
        if self.sentinel_file is None:
            self._run_task()
        else:
            with _exit_when_deleted(self.sentinel_file):
                runtime.failure = capture_failure(self._run_task)
        return runtime


@contextmanager
def _exit_when_deleted(sentinel_file: Path) -> Iterator[None]:
    finished = threading.Event()

    def poll_sentinel() -> None:
        while not finished.is_set():
            if not path_exists(sentinel_file) and not finished.is_set():
                with WRITE_LOCK:
                    os._exit(1)
            finished.wait(SENTINEL_POLL_SECONDS)

    threading.Thread(target=poll_sentinel, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


class _CallFunctionInputSpec(BaseInterfaceInputSpec):
    function = traits.Callable(mandatory=True, nohash=True, desc="picklable, with no parameters")


class CallFunction(SupervisedInterface):
    """Call a function for its side effects."""

    input_spec = _CallFunctionInputSpec
    output_spec = TraitedSpec

    def _run_task(self) -> None:
        function: Callable[[], object] = self.inputs.function
        function()


def run_workflow(
    workflow: Workflow,
    on_end: EndCallback,
    *,
    work_directory: Path,
    worker_count: int = 1,
    plugin_file: Path | None = None,
) -> None:
    """Run `workflow`, and return when all its nodes have ended.

    A node that fails, or whose process is killed, stops no independent node. If this function is
    interrupted, or `on_end` raises, the workers are stopped and the cluster jobs are cancelled.

    Parameters
    ----------
    workflow : nipype.Workflow
        Every node that can fail has a `SupervisedInterface`.
    on_end : callable
        Called in this process with each node that ends and its `TaskFailure` or None, before any
        node that depends on it starts.
    work_directory : pathlib.Path
        From `create_work_directory`. Cluster nodes must have access to it.
    worker_count : int, default=1
        The maximum number of local single-threaded processes.
    plugin_file : pathlib.Path, optional
        A YAML file with a Nipype `plugin` and its `plugin_args`. By default, and for `MultiProc`
        and `Linear`, the nodes run in local processes.

    Raises
    ------
    asd_bidsapp.errors.AppError
        If `plugin_file` is invalid, `work_directory` is full, or the jobs cannot be submitted.
    """
    # Errors reach the user through `on_end`, so Nipype's log is redundant.
    logging.getLogger("nipype").handlers = [logging.NullHandler()]
    logging.getLogger("nipype").propagate = False
    # The names of the cluster jobs contain this unique name, by which they are cancelled.
    root_workflow = Workflow(f"asd_bidsapp_{uuid.uuid4().hex[:8]}", str(work_directory))
    root_workflow.add_nodes([workflow])
    root_workflow.config["execution"] = {
        "crashdump_dir": str(work_directory),
        "crashfile_format": "txt",
        "create_report": False,
        "local_hash_check": False,
        "remove_unnecessary_outputs": False,
        "stop_on_first_crash": False,
    }
    sentinel_file = work_directory / "running"
    running_nodes: set[Node] = set()
    failed_nodes: set[Node] = set()

    def start_node(node: Node) -> None:
        running_nodes.add(node)
        if isinstance(node.interface, SupervisedInterface):
            node.interface.sentinel_file = sentinel_file

    def end_node(node: Node, failure: TaskFailure | None) -> None:
        running_nodes.discard(node)
        if failure:
            failed_nodes.add(node)
        on_end(node, failure)

    plugin = create_plugin(plugin_file, worker_count, start_node, end_node)
    try:
        sentinel_file.touch()
        root_workflow.run(plugin)
    except OSError as error:
        raise OutputError(
            f"Cannot use the work directory {work_directory.parent}: {error}. "
            "Check that it has free space, or choose another with -w."
        ) from error
    except RuntimeError as error:
        # At the end, Nipype raises again for the killed jobs that `on_end` has already received.
        if running_nodes or not failed_nodes:
            message = " ".join(str(error).split())
            raise AppError(f"Nipype could not run the jobs: {message}") from error
    finally:
        if running_nodes:
            cancel_jobs(plugin, root_workflow.name)
