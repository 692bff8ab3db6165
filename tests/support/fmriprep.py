"""Small fMRIPrep datasets and atlases, and readers of the participant level's outputs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from asd_bidsapp import __version__
from asd_bidsapp.simulation import CONFOUNDS_METADATA, simulate_confounds

SPACE = "MNI152NLin2009cAsym"
SHAPE = (12, 14, 10)
AFFINE = np.array([[4.0, 0, 0, -22], [0, 4, 0, -26], [0, 0, 4, -18], [0, 0, 0, 1]])
LABELS = (3, 4, 7, 20, 21, 50)


def make_label_volume():
    """Return a label image of six blocks with non-consecutive labels."""
    x, y, _ = np.indices(SHAPE)
    return np.array(LABELS, np.int16)[x // 4 * 2 + y // 7]


def save_image(path, data, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(data, affine), path)
    return path


def write_tsv(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_csv(path, sep="\t", index=False, na_rep="n/a")
    return path


def read_tsv(path):
    return pd.read_csv(path, sep="\t", na_values="n/a")


@dataclass
class RunFiles:
    """The paths of one preprocessed run, and its BOLD data."""

    bold: Path
    mask: Path
    sidecar: Path
    confounds: Path
    data: np.ndarray

    def rewrite(self, data):
        save_image(self.bold, data)


def add_run(
    input_directory,
    name="sub-01_task-rest",
    *,
    space=SPACE,
    volumes=100,
    seed=0,
    table=None,
    tr=2.0,
):
    """Write the preprocessed files of one run. `table` replaces the simulated confounds."""
    directories = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
    stem = input_directory.joinpath(*directories, "func", name)
    rng = np.random.default_rng(seed)
    table = simulate_confounds(rng, volumes, tr) if table is None else table
    nuisance = table[["trans_x", "rot_z", "csf"]].to_numpy()
    nuisance = (nuisance - nuisance.mean(axis=0)) / nuisance.std(axis=0)
    data = rng.normal(1000, 10, (*SHAPE, len(table))) + rng.normal(2, 1, (*SHAPE, 3)) @ nuisance.T
    mask = np.zeros(SHAPE, np.uint8)
    mask[1:-1, 1:-1, 1:-1] = 1
    run = RunFiles(
        save_image(Path(f"{stem}_space-{space}_desc-preproc_bold.nii.gz"), data.astype(np.float32)),
        save_image(Path(f"{stem}_space-{space}_desc-brain_mask.nii.gz"), mask),
        Path(f"{stem}_space-{space}_desc-preproc_bold.json"),
        write_tsv(Path(f"{stem}_desc-confounds_timeseries.tsv"), table),
        data.astype(np.float32),
    )
    run.sidecar.write_text(json.dumps({"RepetitionTime": tr}))
    run.confounds.with_suffix(".json").write_text(json.dumps(CONFOUNDS_METADATA))
    return run


def read_output_sidecar(output_directory, pattern="*"):
    (path,) = output_directory.glob(f"sub-*/**/{pattern}_timeseries.json")
    return json.loads(path.read_text())


def read_output_time_series(output_directory, pattern="*"):
    (path,) = output_directory.glob(f"sub-*/**/{pattern}_timeseries.tsv")
    return read_tsv(path)


def read_exclusion_reasons(output_directory):
    """Return each output's exclusion reason, keyed by its name without the default entities."""
    exclusion_reasons = {}
    for path in output_directory.glob("sub-*/**/*_timeseries.json"):
        name = re.sub(r"sub-|_task-rest|_atlas-blocks|_desc-simple|_timeseries", "", path.stem)
        exclusion_reasons[name] = json.loads(path.read_text())["ExclusionReason"]
    return exclusion_reasons


def list_excluded_outputs(output_directory):
    return sorted(
        name for name, reason in read_exclusion_reasons(output_directory).items() if reason
    )


def downgrade_to_release_0_1(output_directory):
    """Remove the sidecar keys and checksums that release 0.1.0 did not write."""
    for path in output_directory.glob("sub-*/**/*_timeseries.json"):
        content = json.loads(path.read_text())
        for key in ("SourceChecksums", "InputInode", "InputBatch", "Acquisition", "MatrixSHA256"):
            del content[key]
        content["Denoising"]["Identity"] = content["Denoising"]["Identity"].partition("/")[0]
        path.write_text(json.dumps(content, indent=2))
    for path in [*output_directory.rglob("*.svg"), *output_directory.glob("*.html")]:
        without_checksum = path.read_text().rpartition("\n<!--")[0]
        path.write_text(without_checksum.replace(f"asd-bidsapp {__version__}", "asd-bidsapp 0.1.0"))


def assert_time_series_close(actual, expected, tolerance=1e-4):
    """Compare demeaned time series, relative to each region's standard deviation."""
    actual, expected = (np.asarray(time_series, float) for time_series in (actual, expected))
    assert actual.shape == expected.shape
    difference = (actual - actual.mean(axis=0)) - (expected - expected.mean(axis=0))
    assert np.abs(difference / expected.std(axis=0)).max() < tolerance


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("sub-*/**/*.tsv")}


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).round(4)


def add_1d(
    input_directory,
    values,
    labels,
    atlas="cc200",
    subdirectory="cpac/filt_global",
    file_id="UM_1_0050272",
):
    """Write `values` as a time series file of ABIDE Preprocessed, and return its path."""
    (input_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    path = input_directory / subdirectory / f"{file_id}_rois_{atlas}.1D"
    header = "\t".join(f"#{label}" for label in labels)
    np.savetxt(path, values, "%.6f", "\t", header=header, comments="")
    return path
