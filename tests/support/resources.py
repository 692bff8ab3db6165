"""A mock host, for tests of the CPU and memory limits."""

import os

import joblib

from asd_bidsapp.utils import resources

HOST_CPU_COUNT = 64
HOST_MEMORY_MB = 512 * 1024


def mock_host(monkeypatch, directory):
    """Mock the host's CPUs and memory, unset Slurm's variables, and read cgroups in `directory`."""
    sizes = {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": HOST_MEMORY_MB * 256}
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: sizes.get(name) or sysconf(name))
    monkeypatch.setattr(joblib, "cpu_count", lambda: HOST_CPU_COUNT)
    monkeypatch.setattr(resources, "CGROUP_DIRECTORY", directory / "cgroup")
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_FILE", directory / "membership")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
