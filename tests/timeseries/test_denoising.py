"""Tests of filtering, confound regression and censoring."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.timeseries.denoising import Denoiser, apply_ideal_filter, censor_short_segments


@pytest.fixture(scope="module")
def abide_time_series(test_data_directory):
    """ABIDE's filtered and unfiltered time series, each as a mapping keyed by file ID."""
    mappings = []
    for name in ("filt_noglobal-ho", "more/cpac-nofilt_noglobal-ho"):
        archive = np.load(test_data_directory / f"abide/{name}.npz")
        time_series = np.split(archive["samples"], np.cumsum(archive["lengths"])[:-1])
        mappings.append(dict(zip(archive["file_ids"].tolist(), time_series, strict=True)))
    return mappings


@pytest.mark.parametrize(("site", "repetition_time"), [("NYU", 2.0), ("Pitt", 1.5), ("OHSU", 2.5)])
def test_ideal_filter_reproduces_abide_filtering(abide_time_series, site, repetition_time):
    filtered, unfiltered = abide_time_series
    file_id = next(file_id for file_id in filtered if file_id.startswith(site))
    is_varying = filtered[file_id].std(axis=0) > 0
    expected = filtered[file_id][:, is_varying].astype(float)
    actual = apply_ideal_filter(
        unfiltered[file_id][:, is_varying].astype(float),
        high_pass=0.01 * 2 * repetition_time,
        low_pass=0.1 * 2 * repetition_time,
    )
    correlations = [np.corrcoef(*pair)[0, 1] for pair in zip(actual.T, expected.T, strict=True)]
    assert np.median(correlations) > 0.999


@given(st.integers(0, 2**32), st.integers(20, 120), st.booleans(), st.booleans(), st.booleans())
def test_denoiser_removes_confounds_and_censored_values(
    seed, volume_count, has_high_pass, has_low_pass, filter_last
):
    rng = np.random.default_rng(seed)
    sample_mask = rng.permutation(volume_count) >= volume_count // 4
    confounds = rng.normal(size=(volume_count, 3)) * [1e-8, 1, 1e7]
    time_series = rng.normal(size=(volume_count, 2))
    parameters = {
        "sample_mask": sample_mask,
        "high_pass": 0.05 * has_high_pass,
        "low_pass": 0.6 * has_low_pass,
        "trend_order": 2,
        "filter_last": filter_last,
    }
    expected = Denoiser(confounds=confounds, **parameters).denoise(time_series)
    time_series += confounds @ [[1e8, 0], [2, 1], [0, 1e-7]]
    time_series[~sample_mask], confounds[~sample_mask] = 1e9, np.nan
    actual = Denoiser(confounds=confounds, **parameters).denoise(time_series)
    assert np.allclose(actual, expected, atol=1e-7)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 6))
def test_segments_below_min_length_are_censored(sample_mask, min_length):
    mask_text = "".join("1" if is_retained else "0" for is_retained in sample_mask)
    segments = [
        segment if len(segment) >= min_length or all(sample_mask) else "0" * len(segment)
        for segment in mask_text.split("0")
    ]
    expected = [digit == "1" for digit in "0".join(segments)]
    assert censor_short_segments(np.array(sample_mask), min_length).tolist() == expected
