"""Tests of extracting region signals from a BOLD image."""

import numpy as np

from tests.support.atlases import compute_block_means, extract_time_series
from tests.support.fmriprep import assert_time_series_close


def test_non_finite_voxels_are_excluded(bold_run, block_atlas):
    bold_run.data[2, 2, 2] = np.nan
    bold_run.data[5, 3, 3, 40] = np.inf
    bold_run.data[9, 9, 4, 7:9] = np.nan
    bold_run.rewrite(bold_run.data)
    expected = compute_block_means(bold_run, np.isfinite(bold_run.data).all(axis=-1))
    assert_time_series_close(extract_time_series(bold_run, block_atlas), expected)
