"""Run commands, and compare their outputs."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

REPOSITORY_ROOT = Path(__file__).parents[2]
APP = Path(sys.executable).with_name("asd-bidsapp")
GROUP_OPTIONS = "--models dae ridge --schemes kfold --folds 2 --repeats 1 --permutations 0".split()  # noqa: SIM905
FIT_FILE_PATTERN = "group/.main.work/*.safetensors"

IS_ROOT = os.geteuid() == 0
NOBODY_UID = 65534
UNPRIVILEGED_PREFIX = [
    "setpriv",
    f"--reuid={NOBODY_UID}",
    f"--regid={NOBODY_UID}",
    "--clear-groups",
] * IS_ROOT


def run_command(*command, code=0, **options):
    """Run `command`, assert that it exits with `code`, and return its stdout and stderr."""
    arguments = [str(argument) for argument in command]
    result = subprocess.run(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == code, (
        f"{arguments} exited with {result.returncode}:\n{result.stdout}"
    )
    return result.stdout


def wait_until(condition, timeout=900):
    """Poll `condition` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met within timeout={timeout} s"
        time.sleep(0.05)


def find_temporary_files(output_directory):
    permanent_names = ".bidsignore", ".cache", ".fingerprints", ".gitignore"
    return [path for path in output_directory.rglob(".*") if path.name not in permanent_names]


def assert_tables_equal(output_directory, expected_directory, pattern):
    relative_paths = sorted(
        path.relative_to(expected_directory) for path in expected_directory.glob(pattern)
    )
    assert relative_paths, f"{expected_directory} has no {pattern}"
    assert (
        sorted(path.relative_to(output_directory) for path in output_directory.glob(pattern))
        == relative_paths
    )
    for relative_path in relative_paths:
        actual_table, expected_table = (
            pd.read_csv(directory / relative_path, sep="\t")
            for directory in (output_directory, expected_directory)
        )
        pd.testing.assert_frame_equal(
            actual_table, expected_table, rtol=0, atol=1e-5, obj=str(relative_path)
        )


def assert_results_equal(output_directory, expected_directory):
    assert_tables_equal(output_directory, expected_directory, "sub-*/func/*_timeseries.tsv")
    for table_name in ("cohort", "predictions", "metrics"):
        assert_tables_equal(output_directory, expected_directory, f"group/main/{table_name}.tsv")
