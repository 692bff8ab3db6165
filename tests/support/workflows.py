"""Inputs and execution of the participant level's workflows."""

from pathlib import Path

from tests.support.fmriprep import add_run


def add_subjects(input_directory, labels, seed=0):
    """Add a run for each single-character label. Its data depend only on the label and `seed`."""
    return [
        add_run(input_directory, f"sub-{label}_task-rest", volumes=70, seed=seed + ord(label))
        for label in labels
    ]


def run_workflow(workflow, plugin="Linear"):
    """Run `workflow` in the directory `work`, and return its executed graph."""
    workflow.base_dir = str(Path("work").absolute())
    workflow.config["execution"]["poll_sleep_duration"] = 0.05
    return workflow.run(plugin, plugin_args={"n_procs": 2})
