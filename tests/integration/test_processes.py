"""Process behaviour: signals, concurrent jobs, plugins, an empty HOME and no network."""

import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from asd_bidsapp.cli.demo import APP_LAUNCH_CODE
from asd_bidsapp.cli.run import main
from asd_bidsapp.interfaces.extraction_job import ExtractionJob
from asd_bidsapp.reports.subject_figures import PIXEL_MM
from tests.support.fmriprep import (
    add_run,
    read_modification_times,
    read_output_sidecar,
    read_output_time_series,
)

# Blocks every connection attempt. Forked workers inherit the hook.
OFFLINE_PRELUDE = """
import atexit, sys
def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("NETWORK", flush=True)
        raise OSError(event)
sys.addaudithook(block_network)
atexit.register(lambda: print("imported:", {"torch", "nilearn", "templateflow"} & set(sys.modules)))
"""

# Background jobs of a shell ignore SIGINT, and pytest may run as one.
SIGINT_PRELUDE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"

SUPERVISED_JOB_CODE = """
import pathlib, sys, time
from asd_bidsapp.utils.engine.workflow import CallFunction
interface = CallFunction(function=lambda: print("started", flush=True) or time.sleep(3600))
interface.sentinel_file = pathlib.Path(sys.argv[1])
interface.run()
"""

FORK = multiprocessing.get_context("fork")
needs_fork = pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info >= (3, 14), reason="workers must be forked"
)


def build_command(*arguments, prelude=""):
    return [sys.executable, "-c", prelude + APP_LAUNCH_CODE, *map(str, arguments)]


def fork_command(prepare, *arguments):
    """Run the command in a fork of this process, which avoids the import time."""

    def run_job():
        prepare()
        os._exit(main(list(map(str, arguments))))

    (process := FORK.Process(target=run_job)).start()
    return process


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_time_series_files(directory):
    paths = directory.rglob("*_timeseries.*")
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.fixture
def four_runs(bids_directory):
    for number in range(1, 5):
        add_run(bids_directory, f"sub-0{number}_task-rest", seed=number)


@needs_fork
@pytest.mark.parametrize("worker_count", [1, 2])
def test_killed_worker_fails_only_its_run(
    four_runs, extract_blocks, output_directory, monkeypatch, worker_count
):
    run_job = ExtractionJob.run

    def kill_second_subject(self, *arguments):
        if "sub-02" in self.bold.path.name:
            os.kill(os.getpid(), signal.SIGKILL)
        run_job(self, *arguments)

    monkeypatch.setattr(ExtractionJob, "run", kill_second_subject)
    output = extract_blocks("--nprocs", worker_count, code=1)
    assert "1 of 4 runs failed" in output
    assert "sub-02_task-rest: its worker was killed, most likely for lack of memory" in output
    assert len(list(output_directory.rglob("*_timeseries.tsv"))) == 3
    assert "memory" in read_output_sidecar(output_directory, "sub-02*")["ExclusionReason"]
    assert "worker was killed" in (output_directory / "sub-02.html").read_text()


def test_command_runs_offline_without_stray_files(
    bold_run, bids_directory, output_directory, tmp_path
):
    (home_directory := tmp_path / "home").mkdir()
    environment = {
        "HOME": str(home_directory),
        "TMPDIR": str(home_directory),
        "PATH": os.environ["PATH"],
    }
    environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    input_paths = sorted(bids_directory.rglob("*"))
    arguments = build_command(
        bids_directory,
        output_directory,
        "participant",
        "-w",
        tmp_path / "work",
        prelude=OFFLINE_PRELUDE,
    )
    result = subprocess.run(
        arguments, env=environment, cwd=home_directory, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "imported: set()\n"), result.stderr
    assert list(home_directory.iterdir()) == list((tmp_path / "work").iterdir()) == []
    assert sorted(bids_directory.rglob("*")) == input_paths
    assert "Warning" not in result.stderr


@needs_fork
@pytest.mark.slow
def test_concurrent_jobs_share_directories(
    bids_directory, extract_blocks, block_atlas, output_directory, tmp_path
):
    labels = [f"{number:02d}" for number in range(16)]
    for label in labels:
        add_run(bids_directory, f"sub-{label}_task-rest", seed=int(label), volumes=70)
    extract_blocks(output_directory=tmp_path / "expected")
    arguments = (
        bids_directory,
        output_directory,
        "participant",
        "--atlases",
        block_atlas,
        "-w",
        tmp_path / "work",
    )
    barrier = FORK.Barrier(20)
    # Four subjects get two jobs, as when a job is requeued while it is still running.
    jobs = [
        fork_command(barrier.wait, *arguments, "--participant-label", label)
        for label in labels + labels[:4]
    ]
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0] * 20
    assert read_files(output_directory) == read_files(tmp_path / "expected")
    assert list((tmp_path / "work").iterdir()) == []


def schedule_kill(operation_limit):
    """Send SIGKILL to this job and its workers after `operation_limit` file system changes."""
    operation_count = FORK.RawValue("i")
    os.setpgrp()

    def count_operation(event, arguments):
        is_write = event == "open" and arguments[2] & os.O_WRONLY
        if is_write or event in ("os.rename", "os.mkdir", "os.remove"):
            operation_count.value += 1
            if operation_count.value >= operation_limit:
                os.killpg(0, signal.SIGKILL)

    sys.addaudithook(count_operation)


@needs_fork
@pytest.mark.slow
def test_resume_after_sigkill_matches_clean_run(
    four_runs, bids_directory, extract_blocks, block_atlas, output_directory, tmp_path
):
    options = "--denoise-strategy", "simple", "24P"
    extract_blocks(*options, output_directory=tmp_path / "expected")
    expected, rng, kill_count = read_files(tmp_path / "expected"), random.Random(0), 0
    arguments = (
        bids_directory,
        output_directory,
        "participant",
        "--atlases",
        block_atlas,
        *options,
        "-w",
        tmp_path / "work",
    )
    while kill_count < 50:
        shutil.rmtree(output_directory, ignore_errors=True)
        exit_code, finished_times = None, {}
        while exit_code != 0:
            job = fork_command(
                partial(schedule_kill, rng.randint(1, 130)), *arguments, "--nprocs", 1
            )
            job.join()
            exit_code = job.exitcode
            assert exit_code in (0, -signal.SIGKILL)
            kill_count += exit_code != 0
            complete_files = {
                name: data
                for name, data in read_files(output_directory).items()
                if name.suffix != ".partial"
            }
            assert complete_files.items() <= expected.items()
            modification_times = read_modification_times(output_directory)
            assert finished_times.items() <= modification_times.items()
            finished_times = {
                table: modification_times[table]
                for table in output_directory.rglob("*_timeseries.tsv")
                if table.with_suffix(".json").exists()
            }
        assert read_files(output_directory) == expected


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "expected_code"),
    [
        (os.kill, signal.SIGKILL, -9),
        (os.killpg, signal.SIGINT, 130),  # from a terminal
        (os.killpg, signal.SIGTERM, 143),  # from Slurm
        (os.kill, signal.SIGTERM, 143),  # from Docker
    ],
)
@pytest.mark.slow
def test_signal_stops_workers_and_allows_resume(
    four_runs,
    bids_directory,
    extract_blocks,
    block_atlas,
    output_directory,
    tmp_path,
    monkeypatch,
    send_signal,
    signal_number,
    expected_code,
):
    # The subprocess does not inherit the `coarse_figures` patch.
    monkeypatch.setattr("asd_bidsapp.reports.subject_figures.PIXEL_MM", PIXEL_MM)
    extract_blocks(output_directory=tmp_path / "expected")
    # Reading a FIFO that has no writer blocks the job until the signal arrives.
    blocking_file = next(bids_directory.glob("sub-04/func/*_timeseries.tsv"))
    blocking_file.rename(backup_file := tmp_path / "backup")
    os.mkfifo(blocking_file)
    arguments = build_command(
        bids_directory,
        output_directory,
        "participant",
        "--atlases",
        block_atlas,
        "--nprocs",
        2,
        prelude=SIGINT_PRELUDE,
    )
    job = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, process_group=0)
    while job.poll() is None and not list(output_directory.glob("sub-*.html")):
        time.sleep(0.002)
    send_signal(job.pid, signal_number)
    # The pipe closes only after the workers, which share it, have exited too.
    assert "Traceback" not in job.communicate(timeout=60)[1]
    assert job.returncode == expected_code
    if signal_number != signal.SIGKILL:
        assert read_files(output_directory).items() < read_files(tmp_path / "expected").items()
    backup_file.replace(blocking_file)
    assert "of 4 runs were done already" in extract_blocks()
    assert read_time_series_files(output_directory) == read_time_series_files(tmp_path / "expected")


@pytest.mark.parametrize("text", ["plugin: Linear", "plugin: MultiProc\nplugin_args: {n_procs: 2}"])
def test_local_plugin_file_is_accepted(bold_run, extract_blocks, output_directory, tmp_path, text):
    (tmp_path / "plugin.yml").write_text(text)
    extract_blocks("--use-plugin", tmp_path / "plugin.yml")
    assert len(read_output_time_series(output_directory)) == 98


@pytest.mark.parametrize(
    ("text", "code"), [("plugin: SLURMGraph", 64), ("plugin: Unknown", 65), ("[", 65)]
)
def test_invalid_plugin_file_is_rejected(bold_run, extract_blocks, tmp_path, text, code):
    (tmp_path / "plugin.yml").write_text(text)
    assert "plugin.yml" in extract_blocks("--use-plugin", tmp_path / "plugin.yml", code=code)


@pytest.mark.parametrize("max_bytes", [1500, 12_000])
@pytest.mark.slow
def test_full_disk_leaves_no_partial_files(
    bold_run, bids_directory, extract_blocks, block_atlas, output_directory, max_bytes
):
    prelude = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_bytes},) * 2)\n"
    arguments = build_command(
        bids_directory,
        output_directory,
        "participant",
        "--atlases",
        block_atlas,
        prelude=prelude,
    )
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert result.returncode == 73, result.stderr
    assert "free space" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(output_directory.rglob("*.partial"))
    extract_blocks()
    assert len(read_output_time_series(output_directory)) == 98


@pytest.mark.slow
def test_slurm_plugin_reports_each_outcome(
    four_runs, bids_directory, extract_blocks, output_directory, tmp_path, monkeypatch
):
    """A fake sbatch runs each job at once, but skips that of sub-02, as if it was killed."""
    scripts = {
        "sbatch": 'for last; do :; done; case "$*" in *sub_02_wf*) ;; *) bash "$last" >&2;; esac\n'
        'echo "Submitted batch job $$"',
        "squeue": "",
    }
    (bin_directory := tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (bin_directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (bin_directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(bin_directory), prepend=os.pathsep)
    (tmp_path / "plugin.yml").write_text("plugin: SLURM")
    next(bids_directory.glob("sub-01/func/*_timeseries.tsv")).write_text("csf\n1\n")
    output = extract_blocks(
        "--use-plugin", tmp_path / "plugin.yml", "-w", tmp_path / "work", code=65
    )
    assert "2 of 4 runs failed" in output
    assert "sub-02_task-rest: its cluster job ended without a result" in output
    assert len(list(output_directory.rglob("*_timeseries.tsv"))) == 2
    assert len(list(output_directory.glob("sub-*.html"))) == 4
    assert list((tmp_path / "work").iterdir()) == []


@pytest.mark.slow
def test_job_exits_when_sentinel_is_deleted(tmp_path):
    """Jobs of a scheduler that the command cannot cancel must not outlive the command."""
    (sentinel_file := tmp_path / "running").touch()
    command = [sys.executable, "-c", SUPERVISED_JOB_CODE, sentinel_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"started\n"
        sentinel_file.unlink()
        assert job.wait(timeout=60) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forked_workers_exit_with_parent():
    """Orphaned workers would never release the lock of the analysis."""
    code = """
import os, time
from asd_bidsapp.utils.parallel import run_forked
run_forked([lambda: os.write(1, b"%d\\n" % os.getpid()) and time.sleep(60)] * 2, 2)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        worker_ids = [int(parent.stdout.readline()) for _ in range(2)]
        parent.kill()
        start_time = time.monotonic()
        assert parent.stdout.read() == b""  # End of file: every process has closed the pipe.
    assert len(set(worker_ids)) == 2
    assert time.monotonic() - start_time < 30
