"""Validation and resampling of the time series that the estimators receive."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from asd_bidsapp.timeseries import MIN_VOLUMES
from asd_bidsapp.timeseries.connectivity import Runs
from asd_bidsapp.timeseries.resampling import Sampling, TimeSeries


def list_runs(subject: Any) -> list[TimeSeries]:
    """Return the runs of `subject`, which is one run or a list of runs."""
    is_list = isinstance(subject, list | tuple) and len(subject)
    is_run_list = is_list and (isinstance(subject[0], TimeSeries) or np.ndim(subject[0]) == 2)
    runs = subject if is_run_list else [subject]
    return [run if isinstance(run, TimeSeries) else TimeSeries(run) for run in runs]


def prepare_runs(
    subject: Any, n_regions: int, sampling: Sampling | None, window: int | None = None
) -> Runs:
    """Validate the runs of `subject`, and resample them if `sampling` is set."""
    runs = []
    for run in list_runs(subject):
        values = np.asarray(run.values, dtype=np.float32)
        if values.ndim != 2 or values.shape[1] != n_regions:
            raise ValueError(
                f"A run in X has shape {values.shape}; expected (n_volumes, {n_regions})."
            )
        validate_run_lengths([len(values)], MIN_VOLUMES)
        if np.isinf(values).any():
            raise ValueError("A run in X has infinite values. Mark an empty region with NaN.")
        runs.append(sampling.resample(replace(run, values=values)) if sampling else values)
    validate_run_lengths(list(map(len, runs)), window)
    return runs


def validate_run_lengths(run_lengths: Sequence[int], min_length: int | None) -> None:
    """Raise `ValueError` if one of `run_lengths` is below `min_length`."""
    if min_length and min(run_lengths) < min_length:
        raise ValueError(
            f"A run in X has {min(run_lengths)} volumes; at least {min_length} are required."
        )
