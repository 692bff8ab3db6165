"""Time the participant level against nilearn and against reading its input, as subprocesses.

    python -m benchmarks.extraction SCRATCH [--from DIR] [--abide DIR] [--parts PART ...]

Five atlases are installed in SCRATCH: downloaded, or copied from the directory that `--from` names.
`--abide` is a directory of ABIDE's CC200 time series. The simulated inputs take 4 GB in SCRATCH,
and are reused by later runs; `--parts inputs` only creates them. Linux only.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import cifti2

from asd_bidsapp.atlases.fetch import get_installed_path, install_atlas
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES_BY_NAME, FMRIPREP_TEMPLATE
from asd_bidsapp.cli.argument_types import parse_path
from asd_bidsapp.simulation import (
    BoldSimulator,
    simulate_anatomy,
    simulate_confounds,
    write_simulated_description,
    write_simulated_run,
)
from benchmarks.utils import APP, measure_command

TWO_ATLASES = "CC200", "Power264"
FIVE_ATLASES = *TWO_ATLASES, "AAL", "Schaefer200", "DiFuMo64"
GRAYORDINATES = 91_282

# The I/O baseline: only reads the files, with one process for each core.
READ_SCRIPT = """
import os, sys
from multiprocessing import Pool
from isal import igzip
def read(path):
    buffer = bytearray(2**22)
    with (igzip.open if path.endswith(".gz") else open)(path, "rb") as stream:
        while stream.readinto(buffer):
            pass
with Pool(len(os.sched_getaffinity(0))) as pool:
    pool.map(read, sys.argv[1:], 1)
"""
# The nilearn baseline: loads each image once, and extracts each atlas once for all strategies.
NILEARN_SCRIPT = """
import os, sys
from multiprocessing import Pool
import nibabel as nib, numpy as np
from nilearn import datasets, image, maskers, signal
from nilearn.interfaces.fmriprep import load_confounds_strategy
output, atlases, strategies, *images = sys.argv[1:]
def create_masker(atlas, **options):
    if atlas == "Power264":
        seeds = datasets.fetch_coords_power_2011().rois[["x", "y", "z"]].to_numpy()
        return maskers.NiftiSpheresMasker(seeds, 5, allow_overlap=True, **options)
    masker_class = maskers.NiftiMapsMasker if "probseg" in atlas else maskers.NiftiLabelsMasker
    return masker_class(atlas, **options)
def extract(bold):
    data = image.load_img(bold)
    mask = bold.replace("preproc_bold", "brain_mask")
    for atlas in atlases.split(os.pathsep):
        masker = create_masker(atlas, mask_img=mask, standardize=None, reports=False)
        raw = masker.fit_transform(data)
        for strategy in strategies.split():
            options = {"global_signal": "basic"} if "+gsr" in strategy else {}
            name = "scrubbing" if "scrubbing" in strategy else "simple"
            confounds, samples = load_confounds_strategy(bold, name, **options)
            clean = signal.clean(raw, confounds=confounds, sample_mask=samples, standardize=None)
            np.savetxt(f"{output}{os.getpid()}.tsv", clean)
with Pool(len(os.sched_getaffinity(0))) as pool:
    pool.map(extract, images, 1)
"""


@dataclass(frozen=True)
class SimulatedDataset:
    """A simulated float32 dataset with one run for each subject. `voxel_mm` is None for CIFTI."""

    voxel_mm: int | None
    run_count: int
    volume_count: int

    @property
    def directory(self) -> Path:
        """The directory of the dataset."""
        kind = f"{self.voxel_mm}mm" if self.voxel_mm else "cifti"
        return scratch_directory / f"{kind}-{self.run_count}x{self.volume_count}"

    @property
    def images(self) -> list[Path]:
        """The BOLD images."""
        pattern = "*_bold.nii.gz" if self.voxel_mm else "*.dtseries.nii"
        return sorted(self.directory.glob(f"*/func/{pattern}"))

    def simulate(self) -> None:
        """Write the dataset."""
        simulator = BoldSimulator(simulate_anatomy(self.voxel_mm or 8, np.float32))
        for number in range(1, self.run_count + 1):
            rng = np.random.default_rng(number)
            table = simulate_confounds(rng, self.volume_count, 2.0)
            data = simulator.simulate_volumes(rng, table, noise_level=1.0, effect=0)
            bold = write_simulated_run(
                self.directory, str(number), data, simulator.anatomy, table, 2.0
            )
            if not self.voxel_mm:
                name = f"sub-{number}_task-rest_space-fsLR_den-91k_bold.dtseries.nii"
                values = rng.normal(1000, 10, (self.volume_count, GRAYORDINATES))
                save_cifti(bold.with_name(name), values, cifti2.SeriesAxis(0, 2, self.volume_count))
        write_simulated_description(self.directory)


@dataclass(frozen=True)
class Case:
    """The input and options of one benchmark."""

    dataset: SimulatedDataset
    atlases: tuple[str, ...] = TWO_ATLASES
    strategies: tuple[str, ...] = ("simple",)
    core_count: int = 1
    nilearn_run_count: int = 0
    """The number of runs on which nilearn is timed, since all runs can take it too long."""


SHORT_RUNS, LONG_RUN, HIGH_RESOLUTION_RUNS, SURFACE_RUNS = (
    SimulatedDataset(2, 4, 200),
    SimulatedDataset(2, 1, 2000),
    SimulatedDataset(1, 2, 64),
    SimulatedDataset(None, 4, 200),
)
CASES = {
    "2mm": Case(SHORT_RUNS, nilearn_run_count=4),
    "two-workers": Case(SHORT_RUNS, core_count=2, nilearn_run_count=4),
    "five-by-three": Case(
        SHORT_RUNS, FIVE_ATLASES, ("simple", "simple+gsr", "scrubbing.5"), nilearn_run_count=1
    ),
    "1mm": Case(HIGH_RESOLUTION_RUNS, nilearn_run_count=1),
    "cifti": Case(SURFACE_RUNS, ("parcels.dlabel.nii",)),
    "2000-volumes": Case(LONG_RUN),
}


def save_cifti(file: Path, values: np.ndarray, rows: cifti2.Axis) -> None:
    """Write `values`, of shape (n_rows, GRAYORDINATES), as a CIFTI file."""
    brain_models = cifti2.BrainModelAxis.from_mask(np.ones(GRAYORDINATES), "cortex_left")
    nib.save(nib.Cifti2Image(values.astype(np.float32), (rows, brain_models)), file)


def make_inputs() -> None:
    """Install the atlases, and simulate the datasets that do not exist yet."""
    for name in FIVE_ATLASES:
        install_atlas(ATLAS_ENTRIES_BY_NAME[name], scratch_directory / "atlases", arguments.source)
    keys = {number: (f"parcel{number}", (0, 0, 0, 1)) for number in range(201)}
    labels = 1 + np.arange(GRAYORDINATES)[None] * 200 // GRAYORDINATES
    save_cifti(
        scratch_directory / "parcels.dlabel.nii", labels, cifti2.LabelAxis(["parcels"], keys)
    )
    for dataset in (SHORT_RUNS, LONG_RUN, HIGH_RESOLUTION_RUNS, SURFACE_RUNS):
        if not (dataset.directory / "dataset_description.json").exists():
            dataset.simulate()


def measure_seconds(
    command: Callable[[], Iterable[object]], core_count: int = 1, repeats: int = 3
) -> float:
    """Return the median wall time, excluding the call of `command` that builds the arguments."""
    return float(
        np.median(
            [measure_command(*command(), core_count=core_count).seconds for _ in range(repeats)]
        )
    )


def build_participant_command(bids_directory: Path, *options: object) -> list[object]:
    """Delete the output directory, and return the command of the participant level."""
    shutil.rmtree(output_directory := scratch_directory / "out", ignore_errors=True)
    return [APP, bids_directory, output_directory, "participant", *options]


def build_app_command(case: Case, run_count: int) -> list[object]:
    """Return the command that extracts the first `run_count` runs with asd-bidsapp."""
    options = "--atlases", *case.atlases, "--denoise-strategy", *case.strategies
    return build_participant_command(
        case.dataset.directory, *options, "--participant-label", *range(1, run_count + 1)
    )


def build_read_command(case: Case, run_count: int) -> list[object]:
    """Return the command that only reads the first `run_count` runs."""
    return [sys.executable, "-c", READ_SCRIPT, *case.dataset.images[:run_count]]


def build_nilearn_command(case: Case, run_count: int) -> list[object]:
    """Return the command that extracts the first `run_count` runs with nilearn."""

    def resolve_atlas(name: str) -> str:
        if not (entry := ATLAS_ENTRIES_BY_NAME[name]).images:
            return name
        download = entry.images.get(FMRIPREP_TEMPLATE, entry.downloads[0])
        return str(get_installed_path(scratch_directory / "atlases", entry, download))

    atlases, strategies = (
        os.pathsep.join(map(resolve_atlas, case.atlases)),
        " ".join(case.strategies),
    )
    images = case.dataset.images[:run_count]
    return [
        sys.executable,
        "-c",
        NILEARN_SCRIPT,
        scratch_directory / "nilearn",
        atlases,
        strategies,
        *images,
    ]


def time_case(name: str, case: Case) -> None:
    """Print the peak memory, the marginal time of a run, and the comparison with nilearn."""

    def time_runs(
        build_command: Callable[..., list[object]], count: int, repeats: int = 3
    ) -> float:
        return measure_seconds(partial(build_command, case, count), case.core_count, repeats)

    max_runs, min_runs, nilearn_runs = (
        case.dataset.run_count,
        case.core_count,
        case.nilearn_run_count,
    )
    peak_mb = measure_command(
        *build_app_command(case, max_runs), core_count=case.core_count
    ).peak_mb
    results = [f"largest process {peak_mb} MB"]
    if max_runs > min_runs:
        app_seconds, read_seconds = (
            {count: time_runs(build_command, count) for count in (min_runs, max_runs)}
            for build_command in (build_app_command, build_read_command)
        )
        app_marginal, read_marginal = (
            (seconds[max_runs] - seconds[min_runs]) / (max_runs - min_runs)
            for seconds in (app_seconds, read_seconds)
        )
        results += [
            f"{max_runs} runs {app_seconds[max_runs]:.2f} s",
            f"a further run {app_marginal:.2f} s, reading it {read_marginal:.3f} s: "
            f"{app_marginal / read_marginal:.1f} times",
        ]
        if nilearn_runs:
            nilearn_seconds = time_runs(build_nilearn_command, nilearn_runs, 1)
            speedup = nilearn_seconds / app_seconds[nilearn_runs]
            results.append(
                f"{nilearn_runs} of them {app_seconds[nilearn_runs]:.2f} s, "
                f"nilearn {nilearn_seconds:.1f} s: {speedup:.1f} times faster"
            )
        if nilearn_runs > min_runs:
            extra_seconds = nilearn_seconds - time_runs(build_nilearn_command, min_runs, 1)
            nilearn_marginal = extra_seconds / (nilearn_runs - min_runs)
            results.append(
                f"nilearn's further run {nilearn_marginal:.1f} s: "
                f"{nilearn_marginal / app_marginal:.1f} times"
            )
    print(f"{name}: {'; '.join(results)}", flush=True)


def time_file_search() -> None:
    """Time a rerun for a finished subject, which only finds the files and plans the outputs."""
    bids_directory = scratch_directory / "thousand"
    for number in range(1, 1001) if not bids_directory.exists() else ():
        (directory := bids_directory / f"sub-{number}" / "func").mkdir(parents=True)
        for file in SHORT_RUNS.directory.glob("sub-1/func/*"):
            (directory / file.name.replace("sub-1", f"sub-{number}")).symlink_to(file)
    command = build_participant_command(bids_directory, "--participant-label", 500)
    measure_command(*command)
    print(f"search: one subject among 1,000 {measure_seconds(lambda: command, repeats=5):.2f} s")
    print(f"--help: {measure_seconds(lambda: [APP, '--help'], repeats=5):.2f} s")


def time_abide_import() -> None:
    """Time the import of `--abide` on two cores."""
    if arguments.abide:
        elapsed = measure_seconds(partial(build_participant_command, arguments.abide), 2, 1)
        subject_count = len(list(scratch_directory.glob("out/sub-*/")))
        print(f"abide: {subject_count} series on two cores {elapsed:.1f} s")


PARTS = {
    "inputs": make_inputs,
    **{name: partial(time_case, name, case) for name, case in CASES.items()},
    "search": time_file_search,
    "abide": time_abide_import,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch_directory", metavar="SCRATCH", type=parse_path)
    parser.add_argument("--from", dest="source", type=parse_path)
    parser.add_argument("--abide", type=parse_path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    (scratch_directory := arguments.scratch_directory).mkdir(parents=True, exist_ok=True)
    os.chdir(scratch_directory)
    os.environ.update(ASD_BIDSAPP_ATLAS_DIR="atlases", OMP_NUM_THREADS="1")
    for part in arguments.parts:
        PARTS[part]()
