"""Resampling to a common pass band and interval, which makes connectomes comparable.

The magnitude of a connectome depends on the number of independent samples in a window, and hence on
the repetition time and the filter. A model would mistake that difference for signal.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

REPETITION_TIME_TOLERANCE = 1.02
"""Repetition times within this ratio are treated as equal: they differ only by rounding."""
MAX_SAMPLING_INTERVAL = 2.0
FAST_SAMPLING_THRESHOLD = 1.5 / REPETITION_TIME_TOLERANCE
"""In seconds. Below ABIDE's shortest repetition time, most of the spectrum is noise."""


class PassBand(NamedTuple):
    """The cutoff frequencies of a band-pass filter, in Hz."""

    high_pass: float = 0.0
    low_pass: float = np.inf


DEFAULT_PASS_BAND = PassBand(0.01, 0.1)


@dataclass(frozen=True)
class TimeSeries:
    """The region time series of one run, with its timing.

    Parameters
    ----------
    values : array of shape (n_volumes, n_regions)
        The uncensored volumes. An empty region is NaN.
    repetition_time : float, optional
        Repetition time in seconds.
    volume_indices : sequence of int, optional
        The index in the scan of each row of `values`. By default, no volume is censored.
    """

    values: np.ndarray
    repetition_time: float | None = None
    volume_indices: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.repetition_time is not None and not 0.01 <= self.repetition_time <= 100:
            raise ValueError(
                f"repetition_time={self.repetition_time} must be in seconds, from 0.01 to 100."
            )
        indices = self.volume_indices
        if indices is not None and (len(indices) != len(self.values) or any(np.diff(indices) <= 0)):
            raise ValueError(
                "volume_indices must be strictly increasing, with one index for each of the "
                f"{len(self.values)} rows of values."
            )


@dataclass(frozen=True)
class Sampling:
    """The sampling interval (s) and pass band (Hz) to which a model resamples time series."""

    interval: float
    high_pass: float
    low_pass: float
    native_range: tuple[float, float] | None = None
    """Range of repetition times that are not resampled, because the training runs were not."""

    def requires_resampling(self, repetition_time: float | None) -> bool:
        """Return whether `resample` changes a run with `repetition_time`."""
        if self.native_range is None:
            return True
        min_repetition_time, max_repetition_time = self.native_range
        return (
            repetition_time is not None
            and not min_repetition_time <= repetition_time <= max_repetition_time
        )

    def count_samples(self, volume_indices: Sequence[int], repetition_time: float | None) -> int:
        """Return the number of samples that `resample` returns for a run with this timing."""
        if not self.requires_resampling(repetition_time):
            return len(volume_indices)
        return int(self._build_sample_mask(volume_indices, repetition_time).sum())

    def resample(self, run: TimeSeries) -> np.ndarray:
        """Filter and resample `run`, and drop the samples that fall in censored volumes.

        A run with an unknown repetition time is assumed to be sampled at `interval`.
        """
        if not self.requires_resampling(run.repetition_time):
            return run.values
        # Imported here, because it is slow and the participant level does not need it.
        from scipy.fft import dct, idct

        indices = range(len(run.values)) if run.volume_indices is None else run.volume_indices
        sample_mask = self._build_sample_mask(indices, run.repetition_time)
        has_signal = np.ptp(run.values, axis=0) > 0
        values = _interpolate_gaps(np.where(has_signal, run.values, 0).astype(float), indices)
        # The cosine transform mirrors a run at its ends, and its sharp cutoff does not change a
        # time series that is already within the band.
        spectrum = dct(values, axis=0, norm="forward")
        duration = len(values) * (run.repetition_time or self.interval)
        frequencies = np.arange(len(spectrum)) / (2 * duration)
        spectrum[(frequencies < self.high_pass) | (frequencies > self.low_pass)] = 0
        samples = idct(spectrum, n=len(sample_mask), axis=0, norm="forward")[sample_mask]
        return np.where(has_signal, samples, np.nan).astype(np.float32)

    def describe(self) -> str:
        """Return a phrase for the methods text."""
        return (
            f"band-pass filtered at {self.high_pass:.3g} to {self.low_pass:.3g} Hz and sampled "
            f"every {self.interval:.3g} s"
        )

    def _build_sample_mask(
        self, volume_indices: Sequence[int], repetition_time: float | None
    ) -> np.ndarray:
        """Return the mask of retained samples, from the first retained volume to the last."""
        offsets = np.asarray(volume_indices) - volume_indices[0]
        volume_count = int(offsets[-1]) + 1
        duration = volume_count * (repetition_time or self.interval)
        sample_count = max(1, round(duration / self.interval))
        nearest_volumes = (np.arange(sample_count) + 0.5) * volume_count // sample_count
        return np.isin(nearest_volumes, offsets)


def choose_sampling(
    repetition_times: Iterable[float | None], bands: Collection[PassBand | None]
) -> Sampling | None:
    """Return the sampling for runs that are analysed together.

    `bands` has the pass band of each denoising strategy among the runs, or None where it is
    unknown. The result is None if no repetition time is known.
    """
    sorted_times = sorted(filter(None, repetition_times))
    if not sorted_times:
        return None
    has_single_repetition_time = sorted_times[-1] <= sorted_times[0] * REPETITION_TIME_TOLERANCE
    is_fast = sorted_times[0] < FAST_SAMPLING_THRESHOLD
    is_uniform = (
        has_single_repetition_time and not is_fast and (len(bands) == 1 or _are_bands_equal(bands))
    )
    assumed_bands = [band or (PassBand() if is_uniform else DEFAULT_PASS_BAND) for band in bands]
    low_pass = min(band.low_pass for band in assumed_bands)
    if is_fast and np.isinf(low_pass):
        low_pass = DEFAULT_PASS_BAND.low_pass
    native_range = (
        sorted_times[0] / REPETITION_TIME_TOLERANCE,
        sorted_times[-1] * REPETITION_TIME_TOLERANCE,
    )
    return Sampling(
        interval=sorted_times[-1]
        if has_single_repetition_time
        else min(sorted_times[-1], MAX_SAMPLING_INTERVAL),
        high_pass=max(band.high_pass for band in assumed_bands),
        low_pass=min(low_pass, 0.5 / sorted_times[-1]),
        native_range=native_range if is_uniform else None,
    )


def _are_bands_equal(bands: Collection[PassBand | None]) -> bool:
    return None not in bands and len(set(bands)) == 1


def _interpolate_gaps(values: np.ndarray, volume_indices: Sequence[int]) -> np.ndarray:
    """Interpolate censored volumes linearly. A cubic spline would amplify noise in long gaps."""
    all_indices = np.arange(volume_indices[0], volume_indices[-1] + 1)
    if len(all_indices) == len(values):
        return values
    from scipy.interpolate import make_interp_spline

    return make_interp_spline(volume_indices, values, k=1)(all_indices)
