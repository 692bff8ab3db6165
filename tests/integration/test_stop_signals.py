"""SIGTERM and SIGINT, which a child process sends to itself."""

import subprocess
import sys
import textwrap

import pytest

TERMINATED_MESSAGE = "Terminated. Run the same command to continue.\n"
SCRIPT_TEMPLATE = """
import os, signal, sys, threading
from pathlib import Path
from asd_bidsapp.cli.run import run_command
from asd_bidsapp.utils.filesystem import create_temporary_directory

def send_signal(signal_number=signal.SIGTERM):
    os.kill(os.getpid(), signal_number)

def start_blocked_thread():
    threading.Thread(target=threading.Event().wait).start()

def run_body():
    with create_temporary_directory(Path.cwd()) as directory:
        (directory / "partial_output").touch()
{body}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(run_command(run_body))
"""
SIGTERM_CASES = {
    "direct": "send_signal()",
    "running thread": "start_blocked_thread(); send_signal()",
    "suppressed exception": """
        try:
            send_signal()
        except BaseException:
            pass
        threading.Event().wait()
    """,
    "chained exception": """
        try:
            send_signal()
        except BaseException as error:
            raise RuntimeError from error
    """,
}


def run_script(body, directory):
    """Run `body` as a command; return its exit code, its stderr and the remaining file names."""
    script = SCRIPT_TEMPLATE.format(body=textwrap.indent(textwrap.dedent(body), " " * 8))
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=directory, capture_output=True, text=True, timeout=120
    )
    return result.returncode, result.stderr, [path.name for path in directory.iterdir()]


@pytest.mark.parametrize("case", SIGTERM_CASES)
def test_sigterm_logs_once_and_removes_temporary_files(tmp_path, case):
    assert run_script(SIGTERM_CASES[case], tmp_path) == (143, TERMINATED_MESSAGE, [])


def test_second_sigterm_does_not_interrupt_cleanup(tmp_path):
    body = """
        try:
            send_signal()
        finally:
            send_signal()
            Path("cleanup_marker").touch()
    """
    assert run_script(body, tmp_path) == (143, TERMINATED_MESSAGE, ["cleanup_marker"])


def test_sigint_logs_once_and_removes_temporary_files(tmp_path):
    message = "Interrupted. Run the same command to continue.\n"
    body = "start_blocked_thread(); send_signal(signal.SIGINT)"
    assert run_script(body, tmp_path) == (130, message, [])
