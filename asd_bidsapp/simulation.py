"""Simulate the fMRIPrep derivatives of a three-site study.

The ASD group has weaker coupling within the default mode network.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nilearn.datasets import load_mni152_brain_mask, load_mni152_template
from scipy.spatial import KDTree

from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.atlases.regions import load_packaged_table
from asd_bidsapp.atlases.registry import FMRIPREP_TEMPLATE
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.confounds import FD_COLUMN, MOTION_COLUMNS
from asd_bidsapp.io.derivatives.dataset_description import read_generator
from asd_bidsapp.utils.filesystem import write_file, write_json

HEAD_RADIUS_MM = 50
HIGH_PASS_SECONDS = 128
COMPCOR_COLUMNS = [f"a_comp_cor_{index:02d}" for index in range(8)]
CONFOUNDS_METADATA = {
    name: {"Method": "aCompCor", "Mask": "combined", "Retained": True} for name in COMPCOR_COLUMNS
}


def simulate_smooth_noise(rng: np.random.Generator, n_volumes: int, n_signals: int) -> np.ndarray:
    """Return unit-variance, autocorrelated noise of shape (n_volumes, n_signals)."""
    kernel = np.hanning(5)[1:-1]
    noise = rng.standard_normal((n_volumes + len(kernel) - 1, n_signals))
    windows = np.lib.stride_tricks.sliding_window_view(noise, len(kernel), axis=0)
    return windows @ kernel / np.linalg.norm(kernel)


def simulate_confounds(
    rng: np.random.Generator,
    n_volumes: int,
    repetition_time: float,
    motion_scale: float = 1.0,
    n_dummy: int = 2,
) -> pd.DataFrame:
    """Return a confounds table with fMRIPrep's columns.

    `motion_scale` multiplies both the size of head displacements and the rate of motion spikes.
    The first `n_dummy` rows are flagged as non-steady-state.
    """
    spike_gain = 1 + 10 * (rng.random((n_volumes, 1)) < 0.03 * motion_scale)
    displacements = 0.018 * motion_scale * spike_gain * rng.standard_normal((n_volumes, 6))
    displacements[0] = np.nan
    position = np.nancumsum(displacements, axis=0) / np.repeat([1, HEAD_RADIUS_MM], 3)
    tissue_signals = 1000 + 3 * simulate_smooth_noise(rng, n_volumes, 3)
    names = [*MOTION_COLUMNS, "white_matter", "csf", "global_signal"]
    base_signals = pd.DataFrame(np.hstack([position, tissue_signals]), columns=names)
    derivatives = base_signals.diff().add_suffix("_derivative1")
    times = (np.arange(n_volumes) + 0.5) / n_volumes
    other_columns = {
        FD_COLUMN: np.abs(displacements).sum(axis=1),
        "std_dvars": 1 + np.abs(displacements).sum(axis=1),
        **dict(
            zip(
                COMPCOR_COLUMNS,
                simulate_smooth_noise(rng, n_volumes, len(COMPCOR_COLUMNS)).T,
                strict=True,
            )
        ),
        **{
            f"cosine{index:02d}": np.cos(np.pi * (index + 1) * times) * (2 / n_volumes) ** 0.5
            for index in range(int(2 * n_volumes * repetition_time / HIGH_PASS_SECONDS) - 1)
        },
        **{
            f"non_steady_state_outlier{index:02d}": (np.arange(n_volumes) == index).astype(int)
            for index in range(n_dummy)
        },
    }
    squares = ((table**2).add_suffix("_power2") for table in (base_signals, derivatives))
    return pd.concat([base_signals, derivatives, *squares, pd.DataFrame(other_columns)], axis=1)


SIMULATOR = "asd-bidsapp's simulator, with no real person in them"


def write_simulated_description(output_directory: Path) -> None:
    """Write a `dataset_description.json` that marks the dataset as simulated."""
    write_json(
        output_directory / "dataset_description.json",
        {
            "Name": "Simulated data in the format of fMRIPrep",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": SIMULATOR}],
        },
    )


def write_simulated_run(
    output_directory: Path,
    subject: str,
    volumes: Iterable[np.ndarray],
    anatomy: nib.Nifti1Image,
    confounds: pd.DataFrame,
    repetition_time: float,
) -> Path:
    """Write one run with its mask, reference image and confounds, and return the BOLD file's path.

    Each of `volumes` has one value for each voxel where `anatomy` is positive. The BOLD image has
    the data type of `anatomy`.
    """
    prefix = output_directory / f"sub-{subject}" / "func" / f"sub-{subject}_task-rest"
    table = confounds.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.8g")
    write_file(Path(f"{prefix}_desc-confounds_timeseries.tsv"), table)
    write_json(Path(f"{prefix}_desc-confounds_timeseries.json"), CONFOUNDS_METADATA)
    stem = f"{prefix}_space-{FMRIPREP_TEMPLATE}"
    write_json(Path(f"{stem}_desc-preproc_bold.json"), {"RepetitionTime": repetition_time})
    volume = np.array(anatomy.dataobj, order="F")
    brain_mask = volume > 0
    nib.save(anatomy, f"{stem}_boldref.nii.gz")
    nib.save(
        nib.Nifti1Image(brain_mask.astype(np.uint8), anatomy.affine),
        f"{stem}_desc-brain_mask.nii.gz",
    )

    header = nib.Nifti1Image(volume[..., None], anatomy.affine).header
    header.set_data_shape((*volume.shape, len(confounds)))
    header.set_zooms((*header.get_zooms()[:3], repetition_time))
    header.set_xyzt_units("mm", "sec")
    path = Path(f"{stem}_desc-preproc_bold.nii.gz")
    with igzip.open(path, "wb", 1) as stream:
        header.write_to(stream)
        for values in volumes:
            volume[brain_mask] = values
            stream.write(volume.tobytes(order="F"))
    return path


VOXEL_MM = 6
PLANTED_NETWORK = "DefaultMode"
DEFAULT_EFFECT = 0.45


@dataclass(frozen=True)
class Site:
    """The acquisition parameters and voxel noise level of a simulated site."""

    name: str
    repetition_time: float
    n_volumes: int
    noise_level: float


SITES = (Site("North", 2.0, 150, 0.8), Site("South", 2.5, 120, 1.0), Site("West", 2.0, 130, 1.2))


def simulate_anatomy(voxel_mm: int, dtype: type = np.int16) -> nib.Nifti1Image:
    """Return nilearn's MNI template with EPI-like contrast, and 0 outside the brain mask."""
    template = load_mni152_template(resolution=voxel_mm)
    brain = load_mni152_brain_mask(resolution=voxel_mm).get_fdata() > 0
    intensity = np.where(brain, 1400 - 700 * template.get_fdata(), 0)
    return nib.Nifti1Image(intensity.astype(dtype), template.affine)


class BoldSimulator:
    """A BOLD signal generator in which each voxel follows its nearest Seitzman region."""

    def __init__(self, anatomy: nib.Nifti1Image) -> None:
        self.anatomy, intensity = anatomy, anatomy.get_fdata()
        self._baseline = intensity[intensity > 0]
        regions = load_packaged_table("Seitzman300")
        points = nib.affines.apply_affine(anatomy.affine, np.argwhere(intensity > 0))
        self._region_indices = KDTree(regions[XYZ]).query(points)[1]
        self._networks, self._network_indices = np.unique(
            regions["system"].tolist(), return_inverse=True
        )

    def simulate_volumes(
        self, rng: np.random.Generator, confounds: pd.DataFrame, noise_level: float, effect: float
    ) -> Iterator[np.ndarray]:
        """Yield the values of the brain voxels for each row of `confounds`.

        `effect` is the fractional reduction of coupling within `PLANTED_NETWORK`.
        """
        n_volumes, n_regions = len(confounds), len(self._network_indices)
        coupling = rng.normal(0.8, 0.12, len(self._networks))
        coupling[self._networks == PLANTED_NETWORK] *= 1 - effect
        network_signals = (coupling * simulate_smooth_noise(rng, n_volumes, len(coupling)))[
            :, self._network_indices
        ]
        signal = network_signals + simulate_smooth_noise(rng, n_volumes, n_regions)

        motion_columns = [
            f"{name}{suffix}" for name in MOTION_COLUMNS for suffix in ("", "_derivative1")
        ]
        regressors = confounds[[*motion_columns, "white_matter", "csf"]].fillna(0)
        regressors = ((regressors - regressors.mean()) / regressors.std()).to_numpy()
        signal += regressors @ rng.normal(0.25, 0.25, (regressors.shape[1], n_regions))
        signal += 8 * confounds.filter(like="non_steady_state").to_numpy().sum(
            axis=1, keepdims=True
        )
        for region_values in signal:
            voxels = region_values[self._region_indices] + noise_level * rng.standard_normal(
                len(self._region_indices)
            )
            yield self._baseline + 10 * voxels


def simulate_study(
    root: str | Path, people: int, seed: int = 0, effect: float = DEFAULT_EFFECT
) -> None:
    """Write a simulated fMRIPrep dataset with one run for each subject, and `participants.tsv`.

    Parameters
    ----------
    root : path
        A new or empty directory, or that of an earlier simulation.
    people : int
        The subject n_regions. Every second subject is labelled ASD.
    seed : int, default 0
        The random seed.
    effect : float, default 0.45
        The fractional reduction of default mode network coupling in subjects labelled ASD.
    """
    root = Path(root)
    if not is_missing_or_empty(root) and read_generator(root)[0] != SIMULATOR:
        raise UsageError(f"root={root} contains other files. Use a new or empty directory.")
    brain, rows = BoldSimulator(simulate_anatomy(VOXEL_MM)), []
    write_simulated_description(root)
    for index in range(people):
        rng = np.random.default_rng([seed, index])
        subject, site, is_case = f"{index + 1:02d}", SITES[index % len(SITES)], index % 2 == 0
        motion_scale = rng.lognormal(0.1 * is_case, 0.3)
        confounds = simulate_confounds(rng, site.n_volumes, site.repetition_time, motion_scale)
        volumes = brain.simulate_volumes(rng, confounds, site.noise_level, effect * is_case)
        write_simulated_run(root, subject, volumes, brain.anatomy, confounds, site.repetition_time)
        rows.append(
            {
                "participant_id": f"sub-{subject}",
                "diagnosis": "ASD" if is_case else "control",
                "site": site.name,
                "age": round(rng.uniform(8, 30), 1),
                "sex": "M" if rng.random() < 0.75 else "F",
            }
        )
    write_file(root / "participants.tsv", pd.DataFrame(rows).to_csv(sep="\t", index=False))


def is_missing_or_empty(path: Path) -> bool:
    """Return whether `path` does not exist or is an empty directory."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
