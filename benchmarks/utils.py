"""Measure the time and memory of subprocesses, and print Markdown tables."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

APP = Path(sys.executable).with_name("asd-bidsapp")

# A process inherits its parent's peak RSS, so the command is started from a minimal interpreter.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


class Measurement(NamedTuple):
    seconds: float
    peak_mb: int
    """The peak resident set size of the largest process."""
    output: str


def measure_command(*command, core_count=2) -> Measurement:
    """Run `command` pinned to `core_count` cores, and exit if it fails. Linux only."""
    cpu_ids = sorted(os.sched_getaffinity(0))[:core_count]
    process = subprocess.run(
        [sys.executable, "-S", "-c", MEASUREMENT_SCRIPT, *map(str, command)],
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cpu_ids),
    )
    if process.returncode:
        sys.exit(process.stderr)
    *output_lines, seconds, peak_mb = process.stdout.splitlines()
    return Measurement(float(seconds), int(peak_mb), "\n".join(output_lines))


def print_table(table):
    print()
    for row in [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
