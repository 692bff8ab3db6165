"""Entry points of the execution engine that import Nipype only when they are called."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from asd_bidsapp.utils.engine.failures import TaskFailure
from asd_bidsapp.utils.filesystem import create_temporary_directory


@contextmanager
def create_work_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory for one workflow, and remove it afterwards.

    Import Nipype and niworkflows inside this context. It disables Nipype's online version check,
    and gives matplotlib, which niworkflows imports, a writable cache directory.
    """
    os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")
    with create_temporary_directory(parent_directory.absolute()) as work_directory:
        yield work_directory


def run_tasks(
    tasks: Sequence[Callable[[], object]],
    on_end: Callable[[int, TaskFailure | None], object],
    *,
    work_directory: Path,
    worker_count: int = 1,
    plugin_file: Path | None = None,
    name: str = "tasks",
) -> None:
    """Run independent `tasks` as the nodes of a workflow, with `run_workflow`.

    Parameters
    ----------
    tasks : sequence of callables
        Picklable, with no parameters. They run in another process and working directory, and
        their return values are discarded, so each writes its result to an absolute path.
    on_end : callable
        Called in this process as each task ends, with its index and its `TaskFailure` or None.
    work_directory : pathlib.Path
        The parent of the workflow's temporary directory.
    worker_count, plugin_file
        As for `run_workflow`.
    name : str, default="tasks"
        The name of the workflow, which appears in the names of cluster jobs.
    """
    if not tasks:
        return
    with create_work_directory(work_directory) as temporary_directory:
        from nipype import Node, Workflow

        from asd_bidsapp.utils.engine.workflow import CallFunction, run_workflow

        nodes = [
            Node(CallFunction(function=task), f"task_{index}") for index, task in enumerate(tasks)
        ]
        index_by_name = {node.name: index for index, node in enumerate(nodes)}
        workflow = Workflow(name)
        workflow.add_nodes(nodes)
        run_workflow(
            workflow,
            lambda node, failure: on_end(index_by_name[node.name], failure),
            work_directory=temporary_directory,
            worker_count=worker_count,
            plugin_file=plugin_file,
        )
