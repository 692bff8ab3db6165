"""Tests of pybids indexing: metadata inheritance and symbolic links."""

import pytest

from tests.support.fmriprep import read_output_sidecar
from tests.support.readers import plan_records, run_jobs, write_json


@pytest.mark.parametrize(
    "inherited_name",
    ["task-rest_bold.json", "sub-01/sub-01_bold.json", "sub-01/func/sub-01_task-rest_bold.json"],
)
@pytest.mark.parametrize("run_metadata", [{}, {"RepetitionTime": 3}])
def test_run_sidecar_overrides_inherited_metadata(
    bold_run, bids_directory, inherited_name, run_metadata
):
    write_json(bold_run.sidecar, run_metadata)
    write_json(bids_directory / inherited_name, {"RepetitionTime": 1.5, "FlipAngle": 70})
    (record,) = plan_records(bids_directory, atlases=("Power264",))
    assert record.repetition_time == run_metadata.get("RepetitionTime", 1.5)
    assert record.acquisition["flip angle"] == "70 degrees"


def test_symbolic_links_keep_link_names(
    bold_run, bids_directory, block_atlas, output_directory, tmp_path
):
    for index, path in enumerate(list(bold_run.bold.parent.iterdir())):
        path.symlink_to(path.rename(tmp_path / f"MD5E-s{index}"))
    subject_directory = bids_directory / "sub-01"
    subject_directory.symlink_to(subject_directory.rename(tmp_path / "link_target"))
    (tmp_path / "link").symlink_to(bids_directory)
    run_jobs(tmp_path / "link", output_directory, atlases=(str(block_atlas),))
    sources = read_output_sidecar(output_directory)["Sources"]
    assert sources[0] == f"sub-01/func/{bold_run.bold.name}"
