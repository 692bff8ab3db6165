"""Exit codes, logging, signal handlers and resource limits of the command."""

import os
import signal

import pytest

from asd_bidsapp import errors
from asd_bidsapp.cli.run import run_command
from asd_bidsapp.utils.progress import track_progress
from asd_bidsapp.utils.resources import THREAD_VARIABLES


def test_missing_bids_directory_suggests_mount(run_app, tmp_path):
    exit_code, output = run_app(tmp_path / "absent", tmp_path / "out", "participant")
    assert exit_code == 66
    assert "in a container, the mount" in output


@pytest.mark.parametrize(
    ("error_class", "exit_code"),
    [
        (errors.DatasetError, 16),
        (errors.NoMatchError, 18),
        (errors.UsageError, 64),
        (errors.DataError, 65),
        (errors.MissingInputError, 66),
        (errors.OutputError, 73),
    ],
)
def test_error_sets_exit_code_and_verbose_adds_traceback(
    run_app, level_mock, tmp_path, error_class, exit_code
):
    level_mock.side_effect = error_class("Message.")
    assert run_app(tmp_path, tmp_path, "group") == (exit_code, "error: Message.\n")
    _, verbose_output = run_app(tmp_path, tmp_path, "group", "-v")
    assert "Traceback" in verbose_output


def test_run_command_restores_signal_handler():
    original_handler = signal.getsignal(signal.SIGTERM)
    assert run_command(lambda: None) == 0
    assert signal.getsignal(signal.SIGTERM) is original_handler


def test_progress_is_logged_without_terminal(capfd):
    def run_steps():
        with track_progress("Runs", 200) as record_step:
            for _ in range(200):
                record_step()

    run_command(run_steps)
    expected = "".join(f"Runs: {count} of 200\n" for count in range(20, 201, 20))
    assert capfd.readouterr() == ("", expected)


@pytest.mark.parametrize(
    ("options", "expected"), [((), (4, 3000)), (("--nprocs", 12, "--mem-mb", 9000), (12, 9000))]
)
def test_resource_options_default_to_job_limits(parse_settings, monkeypatch, options, expected):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    settings = parse_settings("participant", *options)
    assert (settings.nprocs, settings.mem_mb) == expected


@pytest.mark.parametrize(("level", "thread_count"), [("group", "5"), ("participant", "1")])
def test_thread_variables_follow_cpu_limit(parse_settings, monkeypatch, level, thread_count):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "5")
    parse_settings(level)
    assert {os.environ[name] for name in THREAD_VARIABLES} == {thread_count}
