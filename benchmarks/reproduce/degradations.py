"""Simulate acquisition changes in a run of shape (n_volumes, n_regions), sampled at 2 s."""

from functools import partial

import numpy as np
from scipy.signal import resample_poly
from scipy.spatial.distance import cdist

from asd_bidsapp.timeseries.resampling import TimeSeries

REPETITION_TIME = 2.0
NOISE_RATIO = 0.7
"""The standard deviation of the added white noise, relative to that of the region's time series."""
EMPTY_REGION_COUNT = 30
CENSORED_BLOCK_LENGTH = 5


def list_degradations(centroids):
    """Return, by name, functions from a run and a random generator to a subject's `TimeSeries`."""
    return {
        "0.8 s, with white noise": simulate_multiband,
        "2 s, with white noise": lambda run, rng: _to_time_series(_add_noise(run, rng)),
        **list_coverage_losses(centroids),
        "The 60 lowest regions empty": partial(_empty_regions, centroids[:, 2].argsort()[:60]),
        "Only the first 156 s": lambda run, rng: _to_time_series(run[:78]),
        "Two runs of half the length": lambda run, rng: list(
            map(_to_time_series, np.array_split(run, 2))
        ),
        "30% of volumes censored": _censor_blocks,
        "0.8 s, with noise and 30% censored": _censor_multiband,
        "Smoothing between regions": partial(_smooth_regions, centroids),
    }


def list_coverage_losses(centroids):
    _, by_depth, by_height = centroids.argsort(axis=0).T
    count = EMPTY_REGION_COUNT
    return {
        f"The {count} lowest regions empty": partial(_empty_regions, by_height[:count]),
        f"The {count} highest regions empty": partial(_empty_regions, by_height[-count:]),
        f"The {count} most anterior regions empty": partial(_empty_regions, by_depth[-count:]),
        f"{count} random regions empty": lambda run, rng: _empty_regions(
            rng.permutation(run.shape[1])[:count], run, rng
        ),
    }


def simulate_multiband(run, rng):
    upsampled = resample_poly(run - run.mean(axis=0), 5, 2)
    return TimeSeries(_add_noise(upsampled, rng), REPETITION_TIME * 2 / 5)


def _to_time_series(run):
    return TimeSeries(run, REPETITION_TIME)


def _add_noise(run, rng):
    return run + NOISE_RATIO * run.std(axis=0) * rng.standard_normal(run.shape)


def _empty_regions(regions, run, rng):
    return _to_time_series(np.where(np.isin(np.arange(run.shape[1]), regions), np.nan, run))


def _censor_blocks(run, rng, repetition_time=REPETITION_TIME):
    blocks = np.arange(len(run)) // CENSORED_BLOCK_LENGTH
    censored_blocks = rng.permutation(blocks[-1] + 1)[: round(0.3 * (blocks[-1] + 1))]
    indices = np.flatnonzero(~np.isin(blocks, censored_blocks))
    return TimeSeries(run[indices], repetition_time, indices)


def _censor_multiband(run, rng):
    multiband = simulate_multiband(run, rng)
    return _censor_blocks(multiband.values, rng, multiband.repetition_time)


def _smooth_regions(centroids, run, rng):
    """Mix in each region's neighbours, with a Gaussian kernel of 10 mm standard deviation."""
    kernel = np.exp(-cdist(centroids, centroids, "sqeuclidean") / (2 * 10**2))
    with np.errstate(invalid="ignore"):
        standardised = (run - run.mean(axis=0)) / run.std(axis=0)
    return _to_time_series(
        np.where(np.isnan(standardised), np.nan, np.nan_to_num(standardised) @ kernel)
    )
