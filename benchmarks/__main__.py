"""Print every measurement in docs/speed.md.

    python -m benchmarks SHARED

SHARED contains `abide/unpack.py` and `atlases/`. The inputs are created in work/bench, and reused.
"""

import compileall
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.utils import measure_command

SCRATCH_DIRECTORY = Path("work/bench")


def run_benchmark(module_name, *arguments):
    print(f"\n## {module_name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module_name}", *arguments], check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    compileall.compile_dir("asd_bidsapp", quiet=1)  # pip has byte-compiled nilearn too
    data_directory, abide_directory = Path(sys.argv[1]), SCRATCH_DIRECTORY / "cc200"
    if not abide_directory.exists():
        measure_command(sys.executable, data_directory / "abide" / "unpack.py", abide_directory)
    run_benchmark(
        "extraction",
        SCRATCH_DIRECTORY / "participant",
        "--from",
        data_directory / "atlases",
        "--abide",
        abide_directory,
    )
    run_benchmark("group", data_directory, SCRATCH_DIRECTORY / "group")
    run_benchmark("features", data_directory, SCRATCH_DIRECTORY / "group")
    if torch.cuda.is_available():
        run_benchmark("cuda", data_directory, SCRATCH_DIRECTORY / "cuda")
