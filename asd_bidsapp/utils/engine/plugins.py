"""Nipype execution plugins: the local process pool, or the one that `--use-plugin` names."""

import getpass
import logging
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from nipype import Node
from nipype.interfaces.base import BaseInterface, InterfaceResult
from nipype.pipeline import plugins
from nipype.pipeline.plugins.base import GraphPluginBase, PluginBase
from nipype.utils.filemanip import savepkl

from asd_bidsapp.errors import UsageError
from asd_bidsapp.utils.engine.failures import TaskFailure
from asd_bidsapp.utils.filesystem import translate_read_errors
from asd_bidsapp.utils.parallel import ProcessPool

logger = logging.getLogger(__name__)

StartCallback = Callable[[Node], object]
EndCallback = Callable[[Node, TaskFailure | None], object]

PLUGIN_FILE_HINT = (
    "It must contain `plugin: SLURM`, or another Nipype plugin, and any `plugin_args`."
)
CANCEL_TIMEOUT_SECONDS = 20
WORKER_KILLED = TaskFailure(
    "its worker was killed, most likely for lack of memory. Give the job more memory, or lower "
    "--nprocs."
)
CLUSTER_JOB_KILLED = TaskFailure(
    "its cluster job ended without a result, most likely at its limit of memory or time. "
    "Raise those in the plugin file."
)


# This replaces Nipype's local plugins, which were measured with Nipype 1.11. MultiProc hangs once a
# worker is killed, as for memory, and starts nodes only when it polls, every 2 s: 20 empty nodes on
# two workers took 25 s, against 1.5 s here. Linear treats Ctrl-C as the failure of one node, and
# runs the rest.
class ProcessPoolPlugin(PluginBase):
    """Run the interfaces of a graph in a `ProcessPool`, passing their outputs in memory.

    Nodes have no working directory and no cache. As in Nipype's plugins, `run_without_submitting`
    nodes run in this process, and the descendants of a killed node are skipped.
    """

    def __init__(self, worker_count: int, on_start: StartCallback, on_end: EndCallback) -> None:
        super().__init__()
        self._worker_count, self._on_start, self._on_end = worker_count, on_start, on_end

    def run(self, graph: Any, config: dict[str, Any], updatehash: bool = False) -> None:
        """Run `graph`, a flattened workflow, and return when no node is left to run."""
        missing_input_counts = dict(graph.in_degree)

        def start_node(node: Node) -> None:
            self._on_start(node)
            if node.run_without_submitting:
                finish_node(node, *_execute_interface(node.interface))
            else:
                pool.submit(node, node.interface)

        def finish_node(
            node: Node, outputs: dict[str, Any] | None, failure: TaskFailure | None
        ) -> None:
            self._on_end(node, failure)
            if outputs is None:
                return
            for _, successor, connections in graph.out_edges(node, data="connect"):
                for output_name, input_name in connections:
                    successor.set_input(input_name, outputs[output_name])
                missing_input_counts[successor] -= 1
                if not missing_input_counts[successor]:
                    start_node(successor)

        with ProcessPool(_execute_interface, self._worker_count) as pool:
            for node, input_count in graph.in_degree:
                if not input_count:
                    start_node(node)
            while pool.has_pending_tasks:
                node, (outputs, failure) = pool.wait_for_result(default=(None, WORKER_KILLED))
                finish_node(node, outputs, failure)


def _execute_interface(interface: BaseInterface) -> tuple[dict[str, Any], TaskFailure | None]:
    result = interface.run()
    return result.outputs.trait_get(), result.runtime.get("failure")


def create_plugin(
    plugin_file: Path | None, worker_count: int, on_start: StartCallback, on_end: EndCallback
) -> PluginBase:
    """Return the plugin that `plugin_file` names, with callbacks for the start and end of a node.

    `ProcessPoolPlugin` is the default, and replaces Nipype's local plugins.
    """
    if plugin_file is None:
        return ProcessPoolPlugin(worker_count, on_start, on_end)
    parse_errors = yaml.YAMLError, KeyError, TypeError, AttributeError
    with translate_read_errors(plugin_file, "plugin file", PLUGIN_FILE_HINT, *parse_errors):
        content = yaml.safe_load(plugin_file.read_bytes())
        plugin_class = getattr(plugins, f"{content['plugin']}Plugin")
        plugin_args = dict(content.get("plugin_args") or {})
        worker_count = min(worker_count, int(plugin_args.get("n_procs", worker_count)))
    if issubclass(plugin_class, GraphPluginBase):
        raise UsageError(
            f"{plugin_file}: the plugin {content['plugin']} does not wait for its jobs, so their "
            "failures would not be reported. Use a plugin that waits, such as SLURM."
        )
    if plugin_class is plugins.LinearPlugin:
        return ProcessPoolPlugin(1, on_start, on_end)
    if plugin_class in (plugins.MultiProcPlugin, plugins.LegacyMultiProcPlugin):
        return ProcessPoolPlugin(max(1, worker_count), on_start, on_end)

    def forward_status(node: Node, status: str) -> None:
        if status == "start":
            on_start(node)
        elif status == "end":
            on_end(node, node.result.runtime.get("failure"))
        else:  # Nipype does not pass the cause to the callback.
            _write_empty_result(node)
            on_end(node, CLUSTER_JOB_KILLED)

    if "LOGNAME" not in os.environ:  # Nipype puts it in the job names.
        os.environ["LOGNAME"] = getpass.getuser()
    return plugin_class(plugin_args=plugin_args | {"status_callback": forward_status})


def _write_empty_result(node: Node) -> None:
    """Write a result file, without which Nipype 1.11 crashes while it reports a killed job."""
    node_directory = Path(node.output_dir())
    node_directory.mkdir(parents=True, exist_ok=True)
    savepkl(str(node_directory / f"result_{node.name}.pklz"), InterfaceResult(None, None))


def cancel_jobs(plugin: PluginBase, workflow_name: str) -> None:
    """Cancel the Slurm jobs of a workflow.

    Under other schedulers, the jobs exit by themselves: see `SupervisedInterface`.
    """
    if not isinstance(plugin, plugins.SLURMPlugin):
        return
    deadline = time.monotonic() + CANCEL_TIMEOUT_SECONDS
    try:
        while time.monotonic() < deadline:
            time.sleep(0.5)  # Wait for an sbatch in progress, and for cancelled jobs to end.
            queue = _run_slurm_command("squeue", "--me", "--all", "--noheader", "--format=%i %j")
            job_ids = [
                line.split()[0] for line in queue.splitlines() if f".{workflow_name}." in line
            ]
            if not job_ids:
                return
            _run_slurm_command("scancel", "--quiet", *job_ids)
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("Cannot cancel the jobs named *.%s.*: %s", workflow_name, error)


def _run_slurm_command(*command: str) -> str:
    # A new session keeps a second Ctrl-C from reaching the command.
    return subprocess.check_output(
        command, text=True, timeout=CANCEL_TIMEOUT_SECONDS, start_new_session=True
    )
