"""Simulated band-passed runs, and variants with another repetition time or region order."""

import numpy as np
from scipy.signal import resample_poly

from asd_bidsapp.io.derivatives.sidecar import Denoising
from tests.support.cohorts import create_dataset, make_phenotypes

REGION_COUNT = 40
LOADINGS = np.random.default_rng(0).standard_normal((6, REGION_COUNT))
BAND_PASS_DENOISING = Denoising(
    name="simple",
    identity="band-passed",
    options=("--denoise-strategy", "simple", "--band-pass", "0.01", "0.1"),
)


def simulate_run(rng, is_case, volume_count=150):
    """Return six networks at a repetition time of 2 s, below 0.1 Hz; cases couple ten regions."""
    sample_count = volume_count * 2 // 5
    values = rng.standard_normal((sample_count, 6)) @ LOADINGS
    values += rng.normal(0, 2, (sample_count, REGION_COUNT))
    values[:, :10] += 1.5 * is_case * rng.standard_normal((sample_count, 1))
    return resample_poly(values, 5, 2)


def simulate_runs(subject_count=30, seed=1):
    """Return one run for each row of `make_phenotypes(subject_count)`."""
    rng, diagnoses = np.random.default_rng(seed), make_phenotypes(subject_count)["diagnosis"]
    return [simulate_run(rng, diagnosis == "ASD") for diagnosis in diagnoses]


def to_multiband(runs):
    """Upsample `runs` to a repetition time of 0.8 s, and add white noise."""
    rng, multiband_runs = np.random.default_rng(0), []
    for run in runs:
        upsampled_run = resample_poly(run, 5, 2)
        noise = 0.7 * run.std(axis=0) * rng.standard_normal(upsampled_run.shape)
        multiband_runs.append(upsampled_run + noise)
    return multiband_runs


def corrupt_two_runs(runs):
    """Replace the first run with noise, and permute the regions of the second."""
    rng = np.random.default_rng(2)  # seed 0 would repeat LOADINGS as the first volumes
    return [rng.standard_normal(runs[0].shape), rng.permutation(runs[1], axis=1), *runs[2:]]


def permute_regions(runs):
    """Apply the same permutation of the regions to all `runs`."""
    region_order = np.random.default_rng(0).permutation(REGION_COUNT)
    return [run[:, region_order] for run in runs]


def write_dataset(directory, runs, **fields):
    """Return a single-site dataset that has one subject for each of `runs`."""
    dataset = create_dataset(directory, make_phenotypes(len(runs), ["A"]))
    for participant_id, run in zip(dataset.phenotypes["participant_id"], runs, strict=True):
        dataset.add_run(participant_id, run, denoising=BAND_PASS_DENOISING, **fields)
    return dataset


def write_training_dataset(directory):
    """Return a dataset of 120 subjects, whose runs differ from the default `simulate_runs()`."""
    return write_dataset(directory, simulate_runs(120, seed=0))
