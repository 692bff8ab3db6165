"""Tests of the fMRIPrep reader, including file listings of real datasets."""

import re
from pathlib import Path

import pytest

from asd_bidsapp.errors import DatasetError
from asd_bidsapp.io.derivatives.paths import format_run_name
from tests.support.fmriprep import SPACE, read_output_sidecar
from tests.support.readers import (
    create_broken_links,
    create_links_from_listing,
    plan_records,
    run_jobs,
)

FSL_SPACE = "MNI152NLin6Asym"


@pytest.mark.parametrize(
    ("listing_name", "expected_space"),
    [
        ("fmriprep-v1.5.10_ds005", FSL_SPACE),
        ("fmriprep-v20.2_ds000001", f"{SPACE}:res-2"),
        ("fmriprep-v21.0.2_ds000228", f"{SPACE}:res-2"),
        ("fmriprep-v22.0.1_ds002156_multiecho", f"{SPACE}:res-2"),
        ("fmriprep-v24.1.1_ds005625", f"{FSL_SPACE}:res-02"),
        ("fmriprep-v25.2.4_abide_CMU", SPACE),
    ],
)
def test_real_listing_plans_each_run_once(
    test_data_directory, tmp_path, listing_name, expected_space
):
    names = create_links_from_listing(test_data_directory, listing_name, tmp_path)
    expected_runs = [
        Path(name).name.partition("_desc")[0]
        for name in names
        if re.search(r"func/.*confounds_\w+\.tsv$", name)
    ]
    records = plan_records(tmp_path, atlases=("Power264",))
    assert sorted(format_run_name(record.entities) for record in records) == sorted(expected_runs)
    for record in records:
        assert record.space == expected_space
        assert len(record.sources) == 5  # image, mask, confounds and two sidecars
        assert all(any(name.endswith(source) for name in names) for source in record.sources)


def test_listing_without_template_space_is_rejected(test_data_directory, tmp_path):
    create_links_from_listing(test_data_directory, "fmriprep-v23.2.0_ds005239", tmp_path)
    with pytest.raises(DatasetError, match=r"are in T1w\. Run fMRIPrep with --output-spaces"):
        plan_records(tmp_path)


def test_version_1_1_is_rejected(tmp_path):
    create_broken_links(
        tmp_path, [f"sub-01/func/sub-01_task-rest_bold_space-{SPACE}_preproc.nii.gz"]
    )
    with pytest.raises(DatasetError, match=r"fMRIPrep 1\.1 or earlier"):
        plan_records(tmp_path)


@pytest.mark.parametrize("entity", ["echo-1", "part-mag"])
@pytest.mark.parametrize("file_role", ["bold", "mask", "confounds"])
def test_files_pair_despite_extra_entity(
    bold_run, bids_directory, block_atlas, output_directory, entity, file_role
):
    path = getattr(bold_run, file_role)
    path = path.rename(path.with_name(path.name.replace("rest_", f"rest_{entity}_")))
    run_jobs(bids_directory, output_directory, atlases=(str(block_atlas),))
    assert f"sub-01/func/{path.name}" in read_output_sidecar(output_directory)["Sources"]


def test_cifti_image_joins_magnitude_run(tmp_path):
    name_suffixes = [
        "space-fsLR_den-91k_bold.dtseries.nii",
        f"part-mag_space-{SPACE}_desc-preproc_bold.nii.gz",
        "part-mag_desc-confounds_timeseries.tsv",
    ]
    create_broken_links(
        tmp_path, [f"sub-01/func/sub-01_task-rest_{suffix}" for suffix in name_suffixes]
    )
    (record,) = plan_records(tmp_path, atlases=("Power264",))
    assert record.entities == {"sub": "01", "task": "rest", "part": "mag"}
