"""The CPU and memory limits of this job, which can be far below the host's, and GPU options."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from asd_bidsapp.errors import UsageError

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def get_cpu_limit() -> int:
    """Return the number of CPUs that the affinity mask, the cgroup and Slurm allow."""
    # joblib imports NumPy, whose BLAS would start a thread for each of the host's cores.
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    import joblib

    slurm_limit = _read_integer_variable("SLURM_CPUS_PER_TASK") or _read_integer_variable(
        "SLURM_CPUS_ON_NODE"
    )
    return min(filter(None, [joblib.cpu_count(), slurm_limit]))


def get_memory_limit_mb() -> int:
    """Return the minimum of the host's memory and the Slurm and cgroup limits, in MiB."""
    host_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    slurm_limit = (
        _read_integer_variable("SLURM_MEM_PER_NODE")
        or _read_integer_variable("SLURM_MEM_PER_CPU") * get_cpu_limit()
    )
    limits = [
        *_read_cgroup_limits("", "memory.max"),
        *_read_cgroup_limits("memory", "memory.limit_in_bytes"),
    ]
    return min(filter(None, [host_bytes >> 20, slurm_limit, *(limit >> 20 for limit in limits)]))


def limit_threads(thread_count: int) -> None:
    """Limit the BLAS and OpenMP thread pools, which by default use every core of the host."""
    from threadpoolctl import threadpool_limits

    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(thread_count)))  # for later imports
    threadpool_limits(thread_count)


def _read_integer_variable(name: str) -> int:
    """Return the environment variable `name` as an integer, or 0 if it is unset or invalid."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _read_cgroup_limits(controller: str, file_name: str) -> Iterator[int]:
    """Yield the limits of this process's cgroup and its ancestors. `controller` is "" for v2."""
    if not CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, cgroup_name = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        cgroup_path = Path(cgroup_name.lstrip("/"))
        for directory in (cgroup_path, *cgroup_path.parents):
            path = CGROUP_DIRECTORY / controller / directory / file_name
            limit = path.read_text().strip() if os.access(path, os.R_OK) else "max"
            if limit.isdecimal():
                yield int(limit)


GPU_SPEEDUPS = {
    "decomposition": "each fold's principal components are found on the GPU",
    "graphs": "an epoch is replayed as one CUDA graph",
    "tf32": "products keep 10 bits of each factor",
}


def validate_speedups(names: Iterable[str]) -> tuple[str, ...]:
    """Return `names` as a tuple, or raise `UsageError` if one is not in `GPU_SPEEDUPS`."""
    requested_names = (names,) if isinstance(names, str) else tuple(names)
    for name in requested_names:
        if name not in GPU_SPEEDUPS:
            raise UsageError(
                f"Invalid value '{name}' for gpu_speedups. Use any of {', '.join(GPU_SPEEDUPS)}."
            )
    return requested_names
