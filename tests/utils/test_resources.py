"""The CPU and memory limits of a job, and the names of the GPU speed-ups."""

import joblib
import pytest

from asd_bidsapp.errors import UsageError
from asd_bidsapp.utils import resources
from asd_bidsapp.utils.resources import get_cpu_limit, get_memory_limit_mb, validate_speedups
from tests.support.resources import HOST_CPU_COUNT, HOST_MEMORY_MB, mock_host

HOST_LIMITS = HOST_CPU_COUNT, HOST_MEMORY_MB
GIB = 2**30
UNLIMITED_V1 = 9223372036854771712


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    mock_host(monkeypatch, tmp_path)


def get_limits():
    return get_cpu_limit(), get_memory_limit_mb()


def write_cgroup_files(membership, files):
    resources.CGROUP_MEMBERSHIP_FILE.write_text(membership)
    for name, content in files.items():
        path = resources.CGROUP_DIRECTORY / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def make_v1_limit(cgroup, limit_bytes):
    return {f"memory/{cgroup}/memory.limit_in_bytes": limit_bytes}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, HOST_LIMITS),
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "8", "MEM_PER_NODE": "6000"}, (4, 6000)),
        ({"CPUS_ON_NODE": "8", "MEM_PER_CPU": "1000"}, (8, 8000)),
        ({"CPUS_PER_TASK": "128", "MEM_PER_NODE": "0"}, HOST_LIMITS),  # --mem=0 means no limit.
        ({"CPUS_PER_TASK": "", "MEM_PER_NODE": "4G"}, HOST_LIMITS),
    ],
)
def test_slurm_variables_set_limits(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert get_limits() == expected


CGROUP_CASES = {
    "v2 container": ("0::/", {"memory.max": 2 * GIB}, 2048),
    "v2 unlimited": ("0::/", {"memory.max": "max"}, HOST_MEMORY_MB),
    "v2 parent limit": (
        "0::/job/step",
        {"job/step/memory.max": "max", "job/memory.max": GIB, "other/memory.max": GIB // 2},
        1024,
    ),
    "v1 host": (
        "4:memory:/job\n3:cpuset:/\n2:cpu,cpuacct:/job\n0::/",
        make_v1_limit("job", 4 * GIB) | make_v1_limit(".", UNLIMITED_V1),
        4096,
    ),
    "v1 container mounted at root": ("4:memory:/docker/a", make_v1_limit(".", GIB), 1024),
    "v1 unlimited": ("4:memory:/\n2:cpu:/", make_v1_limit(".", UNLIMITED_V1), HOST_MEMORY_MB),
}


@pytest.mark.parametrize("case", CGROUP_CASES)
def test_cgroup_sets_memory_limit(case):
    membership, files, expected_mb = CGROUP_CASES[case]
    write_cgroup_files(membership, files)
    assert get_limits() == (HOST_CPU_COUNT, expected_mb)


def test_lowest_limit_takes_precedence(monkeypatch):
    write_cgroup_files("0::/", {"memory.max": 8 * GIB})
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    assert get_limits() == (3, 3000)


def test_unknown_speedup_raises_usage_error():
    message = r"Invalid value 'bf16' for gpu_speedups\. Use any of decomposition, graphs"
    with pytest.raises(UsageError, match=message):
        validate_speedups(["graphs", "bf16"])
