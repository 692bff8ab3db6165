"""Band-pass filtering and resampling, compared with analytic signals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.signal import clean

from asd_bidsapp.timeseries.resampling import (
    DEFAULT_PASS_BAND,
    PassBand,
    Sampling,
    TimeSeries,
    choose_sampling,
)

SAMPLING = Sampling(2.0, *DEFAULT_PASS_BAND)
DURATION_SECONDS = 360


def sample_sines(frequencies, interval):
    """Return one sine for each of `frequencies` (Hz), sampled at the middle of each interval."""
    times = (np.arange(round(DURATION_SECONDS / interval)) + 0.5) * interval
    return np.sin(2 * np.pi * np.outer(times, frequencies) + 1)


@pytest.mark.parametrize("repetition_time", [0.72, 0.8, 1.5, 2.0, 3.0])
def test_resample_retains_only_pass_band(repetition_time):
    pass_frequencies, stop_frequencies = [0.031, 0.05, 0.083], [0.15, 0.13, 0.14]
    values = 100 + sample_sines(pass_frequencies, repetition_time)
    values += sample_sines(stop_frequencies, repetition_time)
    actual = SAMPLING.resample(TimeSeries(values, repetition_time))
    assert np.abs(actual - sample_sines(pass_frequencies, 2.0))[10:-10].mean() < 0.05


def test_downsampling_causes_no_aliasing():
    respiration = sample_sines([0.45], 0.8)  # Aliases to 0.05 Hz at an interval of 2 s.
    assert SAMPLING.resample(TimeSeries(respiration, 0.8)).std() < 0.05 * respiration.std()


def test_band_pass_filter_matches_nilearn():
    values = np.random.default_rng(0).standard_normal((600, 5))
    expected = clean(values, t_r=2.0, high_pass=0.01, low_pass=0.1, standardize=None)
    actual = SAMPLING.resample(TimeSeries(values, 2.0))
    assert np.corrcoef(actual[30:-30].ravel(), expected[30:-30].ravel())[0, 1] > 0.97


def test_censoring_preserves_sample_times():
    values = sample_sines([0.03], 0.8)
    indices = np.setdiff1d(np.arange(len(values)), np.r_[100:110, 200, 301])
    actual = SAMPLING.resample(TimeSeries(values[indices], 0.8, indices))
    expected = np.delete(sample_sines([0.03], 2.0), [40, 41, 42, 43, 120], axis=0)
    assert np.abs(actual - expected)[10:-10].mean() < 0.05


@given(
    st.lists(st.booleans(), min_size=30, max_size=200).filter(lambda mask: sum(mask) > 2),
    st.floats(0.3, 4),
)
def test_resample_preserves_count_and_empty_regions(sample_mask, repetition_time):
    indices = np.flatnonzero(sample_mask)
    values = np.random.default_rng(0).standard_normal((len(indices), 3))
    values[:, 1], values[:, 2] = np.nan, 7
    actual = SAMPLING.resample(TimeSeries(values, repetition_time, indices))
    assert len(actual) == SAMPLING.count_samples(indices, repetition_time)
    assert np.isfinite(actual[:, 0]).all()
    assert np.isnan(actual[:, 1:]).all()


@pytest.mark.parametrize(
    ("repetition_times", "bands", "expected", "is_resampled"),
    [
        ([2.0, 2.01], [PassBand(0.008)], (2.01, 0.008, 0.5 / 2.01), False),
        ([2.0], [None], (2.0, 0, 0.25), False),
        ([0.8], [PassBand(0.008)], (0.8, 0.008, 0.1), True),
        ([0.8], [PassBand(0.01, 0.2)], (0.8, 0.01, 0.2), True),
        ([1.5, 3.0], [PassBand()], (2.0, 0, 1 / 6), True),
        ([0.8, 1.5, 3.0], [PassBand(0.008), DEFAULT_PASS_BAND], (2.0, 0.01, 0.1), True),
        ([2.0], [PassBand(0.008), DEFAULT_PASS_BAND], (2.0, 0.01, 0.1), True),
    ],
)
def test_choose_sampling_finds_common_band(repetition_times, bands, expected, is_resampled):
    sampling = choose_sampling(repetition_times, bands)
    assert (sampling.interval, sampling.high_pass, sampling.low_pass) == pytest.approx(expected)
    assert sampling.requires_resampling(repetition_times[0]) == is_resampled


def test_unknown_repetition_times_give_no_sampling():
    assert choose_sampling([None], [DEFAULT_PASS_BAND]) is None


@pytest.mark.parametrize(
    "fields", [{"repetition_time": 800}, {"volume_indices": [0, 1]}, {"volume_indices": [0, 2, 2]}]
)
def test_invalid_timing_raises_value_error(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        TimeSeries(np.zeros((3, 2)), **fields)
