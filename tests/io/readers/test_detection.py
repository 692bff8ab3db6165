"""Tests of the detection of a dataset's directory and input type."""

import re
from pathlib import Path

import pytest

from asd_bidsapp.errors import DatasetError, MissingInputError, UsageError
from asd_bidsapp.io.readers.detection import locate_dataset
from tests.support.fmriprep import make_noise, read_output_sidecar
from tests.support.readers import (
    add_xcpd_run,
    create_broken_links,
    create_links_from_listing,
    plan_records,
    run_jobs,
)


@pytest.mark.parametrize(
    ("listing_name", "input_type", "table_pattern"),
    [
        ("xcpd-v26_cifti", "xcpd", r"_run-.*_timeseries\.tsv"),  # excludes concatenated runs
        ("giga_connectome", "giga", r"_timeseries\.tsv"),
        ("halfpipe", "halfpipe", r"_atlas-.*_timeseries\.tsv"),
    ],
)
def test_real_listing_plans_each_table_once(
    test_data_directory, tmp_path, listing_name, input_type, table_pattern
):
    names = create_links_from_listing(test_data_directory, listing_name, tmp_path)
    expected = [Path(name).name for name in names if re.search(table_pattern, name)]
    records = plan_records(tmp_path)
    assert sorted(Path(record.sources[0]).name for record in records) == sorted(expected)
    assert {record.settings["input_type"] for record in records} == {input_type}


def test_multiverse_subdirectory_is_detected(bids_directory, output_directory):
    add_xcpd_run(bids_directory / "xcp_d-0a1b", "sub-a_hash-0a1b_task-rest", make_noise(60, 3))
    run_jobs(bids_directory, output_directory)
    assert read_output_sidecar(output_directory)["Denoising"]["Name"] == "xcpd 0a1b"


def test_several_multiverse_subdirectories_are_ambiguous(bids_directory):
    for settings_hash in ("0a1b", "77ff"):
        run_name = f"sub-a_hash-{settings_hash}_task-rest"
        add_xcpd_run(bids_directory / f"xcp_d-{settings_hash}", run_name, make_noise(60, 3))
    with pytest.raises(UsageError, match="Choose one with --derivatives"):
        locate_dataset(bids_directory, None, None)


def test_missing_input_directory_is_rejected(bids_directory):
    with pytest.raises(MissingInputError, match="There is no directory"):
        locate_dataset(bids_directory, None, None)


def test_raw_dataset_is_rejected(bids_directory):
    create_broken_links(bids_directory, ["sub-01/func/sub-01_task-rest_bold.nii.gz"])
    with pytest.raises(DatasetError, match="Preprocess raw scans with fMRIPrep"):
        locate_dataset(bids_directory, None, None)
