"""Tests of the HALFpipe reader."""

import json

import numpy as np
import pytest

from tests.support.fmriprep import (
    assert_time_series_close,
    read_output_sidecar,
    read_output_time_series,
)
from tests.support.readers import (
    SCANNER_DESCRIPTION,
    add_halfpipe_subject,
    group_subjects_by_denoising,
    run_jobs,
)


def test_real_run_keeps_covered_regions(test_data_directory, output_directory):
    input_directory = test_data_directory / "samples/timeseries/halfpipe"
    run_jobs(input_directory, output_directory)
    source_path = next(input_directory.rglob("*.tsv"))
    values = np.loadtxt(source_path)
    coverage = json.loads(source_path.with_suffix(".json").read_text())["Coverage"]
    is_covered = np.isfinite(values).all(axis=0) & (np.array(coverage) >= 0.5)
    assert not is_covered.all()

    output_name = "sub-10159_task-rest_atlas-schaefer400_desc-corrMatrix1"
    actual = read_output_time_series(output_directory, output_name)
    assert actual.notna().all().tolist() == is_covered.tolist()
    assert_time_series_close(actual.dropna(axis=1), values[:, is_covered])
    sidecar = read_output_sidecar(output_directory)
    assert sidecar["RepetitionTime"] == 2
    assert sidecar["MeanFramewiseDisplacement"] == pytest.approx(0.1621, abs=1e-4)


def test_denoising_identity_depends_on_setting(bids_directory, output_directory):
    add_halfpipe_subject(bids_directory, "a", ["csf", "rot_x"])
    add_halfpipe_subject(bids_directory, "b", ["rot_x", "csf"])
    add_halfpipe_subject(bids_directory, "c", ["csf", "global_signal"])
    run_jobs(bids_directory, output_directory)
    assert group_subjects_by_denoising(output_directory) == ["ab", "c"]
    sidecar = read_output_sidecar(output_directory, "sub-b*")
    assert sidecar["ConfoundRegressors"] == ["csf", "rot_x"]
    assert sidecar["Acquisition"]["scanner"] == SCANNER_DESCRIPTION
