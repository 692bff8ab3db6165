"""A group-level job fits in `--mem-mb`, or is rejected before it reads any time series."""

import re
import subprocess
import sys

import pytest

from asd_bidsapp.study import runs
from tests.support.cohorts import RIDGE_OPTIONS, create_dataset, make_phenotypes

PEAK_MEMORY_SCRIPT = """
import re, sys
from asd_bidsapp.cli.run import main
exit_code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(exit_code)
"""


def read_required_mb(dataset, run_app, *options):
    exit_code, output = run_app(*dataset.command, *options, "--mem-mb", 1)
    assert exit_code == 64
    return int(re.search(r"needs about ([\d,]+) MB", output)[1].replace(",", ""))


def test_low_limit_fails_early_or_reduces_workers(tmp_path, run_app, monkeypatch):
    dataset = create_dataset(tmp_path, make_phenotypes(24)).add_view()
    with monkeypatch.context() as patch:
        patch.setattr(
            runs, "read_cached_time_series", lambda *_: pytest.fail("A time series was read.")
        )
        required_mb = read_required_mb(dataset, run_app, *RIDGE_OPTIONS)
    exit_code, output = run_app(
        *dataset.command, *RIDGE_OPTIONS, "--nprocs", 16, "--mem-mb", required_mb
    )
    assert exit_code == 0
    assert "Using 1 of 16 CPUs" in output


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
def test_large_atlas_peak_memory_is_below_estimate(tmp_path, run_app):
    dataset = create_dataset(tmp_path, make_phenotypes(100)).add_view(n_regions=1000)
    options = "--schemes", "kfold", "--repeats", 1
    required_mb = read_required_mb(dataset, run_app, *options)
    assert required_mb < 3000
    arguments = map(str, (*dataset.command, *options, "--mem-mb", required_mb))
    peak_kb = subprocess.check_output(
        [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments], text=True
    )
    assert int(peak_kb) / 1024 < required_mb
