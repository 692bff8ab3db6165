"""Tests of the error messages for recognised but unsupported input directories."""

import re

import pytest

from asd_bidsapp.errors import DatasetError
from asd_bidsapp.io.readers.detection import locate_dataset
from tests.support.readers import create_broken_links


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("derivatives/fmriprep/sub-1/func/sub-1_task-a_desc-hmc_boldref.nii.gz", "--level full"),
        ("sub-1/func/sub-1_task-a_desc-confounds_timeseries.tsv", "--output-spaces"),
        ("sub-1_atlas-MIST_desc-simple.h5", "giga_connectome 0.4"),
        ("Results/Signals/ROISignals_Sub1.mat", "'Results/Signals/ROISignals_{subject}.mat'"),
        ("results/preprocessing/ROI_Subject001_Condition000.mat", "CONN's time series"),
    ],
)
def test_error_identifies_unsupported_layout(bids_directory, name, message):
    create_broken_links(bids_directory, [name])
    with pytest.raises(DatasetError, match=re.escape(message)):
        locate_dataset(bids_directory, None, None)
