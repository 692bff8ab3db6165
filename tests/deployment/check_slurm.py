"""Run the scripts in `containers/slurm` and Nipype's SLURM plugin on real Slurm. Requires root."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.deployment.cluster import start_single_node_cluster
from tests.deployment.utils import (
    APP,
    FIT_FILE_PATTERN,
    GROUP_OPTIONS,
    REPOSITORY_ROOT,
    UNPRIVILEGED_PREFIX,
    assert_results_equal,
    assert_tables_equal,
    find_temporary_files,
    run_command,
    wait_until,
)

RESOURCES = "--cpus-per-task=1 --mem=3G --time=30"
SINGULARITY_SPY_SCRIPT = """\
#!/bin/sh
echo singularity "$@"
env | grep ^SINGULARITYENV_
exec {} "$@"
"""


@pytest.fixture(scope="module")
def cluster(public_directory):
    (public_directory / "slurm").mkdir()
    with start_single_node_cluster(public_directory / "slurm") as cluster:
        yield cluster


@pytest.fixture
def submit_example(cluster, writable_directory, pytestconfig):
    """Return a function that runs `submit.sh`, and returns the job ids and the log directory."""
    example_directory = shutil.copytree(
        REPOSITORY_ROOT / "containers" / "slurm", writable_directory / "example"
    )
    (spy := example_directory / "singularity").write_text(
        SINGULARITY_SPY_SCRIPT.format(pytestconfig.getoption("singularity"))
    )
    spy.chmod(0o755)
    path = f"{example_directory}:/usr/bin:/bin"
    variables = [
        f"PATH={path}",
        f"HOME={writable_directory}",
        f"APPTAINER_HOME={writable_directory}",
        "PER_TASK=30",
    ]
    variables += [f"PARTICIPANT_SBATCH={RESOURCES}", f"GROUP_SBATCH={RESOURCES}"]

    def submit_example(input_directory, *extra_variables):
        arguments = (
            pytestconfig.getoption("sif"),
            input_directory,
            "out",
            "--atlases",
            "Power264",
            *GROUP_OPTIONS,
        )
        script = "env", *variables, *extra_variables, example_directory / "submit.sh"
        output = cluster.run_command(
            *UNPRIVILEGED_PREFIX, *script, *arguments, cwd=writable_directory
        )
        array_job_id, group_job_id, log_directory = re.search(
            r"job (\d+)\..*job (\d+)\. Logs: (.*)", output
        ).groups()
        return array_job_id, group_job_id, Path(log_directory)

    return submit_example


def test_requeued_jobs_match_native_results(
    cluster, submit_example, bids_directory, writable_directory, native_output_directory
):
    array_job_id, group_job_id, log_directory = submit_example(bids_directory, "DEVICE=cpu")
    output_directory = writable_directory / "out"
    # Signal the last task, because its job id equals the array's.
    for job_id, output_pattern in {
        f"{array_job_id}_2": "sub-31.html",
        group_job_id: FIT_FILE_PATTERN,
    }.items():
        wait_until(lambda output_pattern=output_pattern: any(output_directory.glob(output_pattern)))
        cluster.run_command(
            "scancel", "--batch", "--signal=USR1", job_id
        )  # the time limit's warning
    cluster.wait_for_jobs()

    for job_id, restart_count in {
        f"{array_job_id}_1": "0",
        f"{array_job_id}_2": "1",
        group_job_id: "1",
    }.items():
        job_fields = cluster.get_job(job_id)
        log = Path(job_fields["StdOut"]).read_text()
        assert (job_fields["JobState"], job_fields["Restarts"]) == ("COMPLETED", restart_count), log
        assert log.count("Terminated. Run the same command to continue.") == int(restart_count), log
        assert "Traceback" not in log
    assert "of 30 runs were done already" in (log_directory / "participant-2.log").read_text()
    assert_results_equal(output_directory, native_output_directory)
    assert find_temporary_files(output_directory) == []


def test_group_job_reports_failed_subjects(
    cluster, submit_example, bids_directory, writable_directory, native_output_directory
):
    input_directory = shutil.copytree(
        bids_directory, writable_directory / "bids", copy_function=os.link
    )
    (image,) = input_directory.glob("sub-07/func/*_bold.nii.gz")
    image.unlink()
    image.write_text("damaged")
    # sub-08 is in the phenotypes but was never preprocessed. The remaining outputs are up to date.
    shutil.rmtree(input_directory / "sub-08")
    ignore_unfinished = shutil.ignore_patterns("group", "sub-07*", "sub-08*")
    shutil.copytree(native_output_directory, writable_directory / "out", ignore=ignore_unfinished)
    cluster.run_command("chmod", "-R", "a+w", writable_directory / "out")

    array_job_id, group_job_id, log_directory = submit_example(input_directory, "DEVICE=cpu")
    cluster.wait_for_jobs()
    assert cluster.get_job(f"{array_job_id}_1")["ExitCode"] == "65:0"
    log = (log_directory / "group.log").read_text()
    assert cluster.get_job(group_job_id)["JobState"] == "COMPLETED", log
    assert re.search(r"no time series \(\d\): .*sub-08", log), log
    assert "sub-07" in log


def test_gpu_job_without_gpu_fails(cluster, submit_example, bids_directory, writable_directory):
    shutil.copytree(bids_directory / "sub-01", writable_directory / "bids" / "sub-01")
    shutil.copy(bids_directory / "dataset_description.json", writable_directory / "bids")
    _, group_job_id, log_directory = submit_example(writable_directory / "bids")
    cluster.wait_for_jobs()
    job_fields, log = cluster.get_job(group_job_id), (log_directory / "group.log").read_text()
    assert "gpu:1" in job_fields["TresPerNode"]
    forwarded_variables = (
        "CUDA_VISIBLE_DEVICES=0",
        "SLURM_CPUS_PER_TASK=1",
        "SLURM_MEM_PER_NODE=3072",
    )
    assert {"--nv", *(f"SINGULARITYENV_{variable}" for variable in forwarded_variables)} <= set(
        log.split()
    )
    assert job_fields["ExitCode"] == "64:0"
    assert "--device=cuda requires a GPU" in log


# The tests below need no image: `pytest tests/deployment/check_slurm.py -k plugin`.

THREE_SUBJECT_OPTIONS = "--atlases", "Power264", "--participant-label", "01", "02", "03"
PLUGIN_OPTIONS = "--use-plugin", REPOSITORY_ROOT / "containers" / "slurm" / "plugin.yml"
# Nipype starts a job's name with its node's: an extraction, or a group-level fit.
PLUGIN_NODE_PREFIXES = "extract_", "task_"


def get_plugin_job_states(cluster, directory):
    """Return the id and state of each job that was submitted from `directory`."""
    queue = cluster.run_command("squeue", "--noheader", "--states=all", "--format=%i %T %j %Z")
    rows = [line.split() for line in queue.splitlines()]
    return {
        job_id: state
        for job_id, state, name, cwd in rows
        if name.startswith(PLUGIN_NODE_PREFIXES) and cwd == str(directory)
    }


def test_plugin_submits_one_job_per_run(cluster, bids_directory, writable_directory):
    run_command(
        APP,
        bids_directory,
        native_output_directory := writable_directory / "native",
        "participant",
        *THREE_SUBJECT_OPTIONS,
    )
    cluster.run_command(
        APP,
        bids_directory,
        writable_directory / "out",
        "participant",
        *THREE_SUBJECT_OPTIONS,
        *PLUGIN_OPTIONS,
        cwd=writable_directory,
    )

    assert list(get_plugin_job_states(cluster, writable_directory).values()) == ["COMPLETED"] * 3
    table_paths = list((writable_directory / "out").glob("sub-*/func/*_timeseries.tsv"))
    assert len(table_paths) == 3
    for table in table_paths:
        assert (
            table.read_bytes()
            == (
                native_output_directory / table.relative_to(writable_directory / "out")
            ).read_bytes()
        )
    assert find_temporary_files(writable_directory) == []


@pytest.fixture
def blocked_process(cluster, bids_directory, writable_directory):
    """Start the command on three runs that block on a FIFO. The node can run two at once."""
    for label in ("01", "02", "03"):
        shutil.copytree(
            bids_directory / f"sub-{label}", writable_directory / "bids" / f"sub-{label}"
        )
    for table in writable_directory.glob("bids/*/func/*_timeseries.tsv"):
        table.unlink()
        os.mkfifo(table)
    command = (
        APP,
        writable_directory / "bids",
        writable_directory / "out",
        "participant",
        *THREE_SUBJECT_OPTIONS,
        *PLUGIN_OPTIONS,
    )
    arguments = [*cluster.prefix, "env", "--default-signal=INT", *map(str, command)]
    with subprocess.Popen(
        arguments, cwd=writable_directory, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            expected_states = ["PENDING", "RUNNING", "RUNNING"]
            wait_until(
                lambda: (
                    sorted(get_plugin_job_states(cluster, writable_directory).values())
                    == expected_states
                ),
                120,
            )
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_signal_cancels_only_plugin_jobs(cluster, blocked_process, writable_directory, stop_signal):
    unrelated_job_id = cluster.run_command(
        "sbatch", "--parsable", "--hold", "--wrap=true", cwd=writable_directory
    ).strip()
    blocked_process.send_signal(stop_signal)
    assert "Traceback" not in blocked_process.communicate(timeout=60)[1]
    assert blocked_process.returncode == 128 + stop_signal
    assert list(get_plugin_job_states(cluster, writable_directory).values()) == ["CANCELLED"] * 3
    assert cluster.get_job(unrelated_job_id)["JobState"] == "PENDING"
    cluster.run_command("scancel", unrelated_job_id)
    assert find_temporary_files(writable_directory) == []


def test_killed_plugin_job_is_reported(cluster, blocked_process, writable_directory):
    cluster.run_command("scancel", *get_plugin_job_states(cluster, writable_directory))
    output = blocked_process.communicate(timeout=120)[1]
    assert blocked_process.returncode == 1
    assert "sub-02_task-rest: its cluster job ended without a result" in output


@pytest.fixture
def group_command(bids_directory, writable_directory, native_output_directory):
    """Copy the extracted time series, and return the group-level command for them."""
    shutil.copytree(
        native_output_directory, writable_directory / "out", ignore=shutil.ignore_patterns("group")
    )
    return APP, bids_directory, writable_directory / "out", "group", *GROUP_OPTIONS, *PLUGIN_OPTIONS


def test_plugin_fits_match_native_predictions(
    cluster, group_command, writable_directory, native_output_directory
):
    cluster.run_command(*group_command, cwd=writable_directory)
    states = list(get_plugin_job_states(cluster, writable_directory).values())
    assert len(states) > 1
    assert set(states) == {"COMPLETED"}
    for table in ("predictions", "metrics"):
        assert_tables_equal(
            writable_directory / "out", native_output_directory, f"group/main/{table}.tsv"
        )
    assert find_temporary_files(writable_directory) == []


def test_group_sigterm_cancels_plugin_fits(cluster, group_command, writable_directory):
    arguments = [*cluster.prefix, *map(str, group_command)]
    with subprocess.Popen(
        arguments, cwd=writable_directory, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_until(
                lambda: (
                    {"RUNNING", "PENDING"}
                    <= {*get_plugin_job_states(cluster, writable_directory).values()}
                ),
                300,
            )
        finally:
            process.terminate()
        output = process.communicate(timeout=60)[1]
    assert process.returncode == 143, output
    assert "Traceback" not in output
    assert set(get_plugin_job_states(cluster, writable_directory).values()) - {"COMPLETED"} == {
        "CANCELLED"
    }
    assert not (writable_directory / "out/group/main").exists()
