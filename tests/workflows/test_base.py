"""The Nipype workflows, run by Nipype's built-in plugins."""

from pathlib import Path

import pytest

from asd_bidsapp.errors import UsageError
from asd_bidsapp.workflows import (
    ParticipantSettings,
    init_participant_wf,
    init_single_subject_wf,
    init_timeseries_wf,
)
from tests.support.fmriprep import add_run, downgrade_to_release_0_1, make_label_volume, save_image
from tests.support.workflows import run_workflow


@pytest.fixture(autouse=True)
def atlas_file(tmp_path, monkeypatch):
    """Return the relative path of an atlas. Nodes run in other directories than the current one."""
    monkeypatch.chdir(tmp_path)
    return str(save_image(Path("blocks.nii.gz"), make_label_volume()))


@pytest.fixture
def config(atlas_file):
    for index, name in enumerate(["01_task-rest_run-1", "01_task-rest_run-2", "02_task-rest"]):
        add_run(Path("bids"), f"sub-{name}", volumes=70, seed=index)
    return ParticipantSettings(bids_dir=Path("bids"), output_dir=Path("out"), atlases=(atlas_file,))


def test_timeseries_wf_has_fields_and_description(atlas_file):
    workflow = init_timeseries_wf(
        atlases=[atlas_file], denoise_strategies=["simple", "24P"], output_directory="out"
    )
    input_fields = {"bold_file", "mask_file", "confounds_file", "repetition_time"}
    assert set(workflow.get_node("inputnode").inputs.get()) == input_fields
    output_fields = {"timeseries_files", "relmat_files", "sidecar_files"}
    assert set(workflow.get_node("outputnode").outputs.get()) == output_fields
    assert workflow.__desc__.count("6 regions of the blocks atlas") == 2
    assert not Path("out").exists()


def test_timeseries_wf_rejects_unknown_atlas():
    with pytest.raises(UsageError, match="Unknown"):
        init_timeseries_wf(
            atlases=["Unknown"], denoise_strategies=["simple"], output_directory="out"
        )


def test_participant_wf_describes_methods_once(config):
    workflow = init_participant_wf(config)
    assert workflow.visit_desc().count("Time series were extracted") == 1
    assert workflow.get_node("sub_02_wf").__desc__ == workflow.__desc__


def test_single_subject_wf_selects_subject(config):
    workflow = init_single_subject_wf("sub-01", config)
    assert workflow.list_node_names() == ["extract_0", "extract_1", "merge_sidecars", "report"]
    run_workflow(workflow)
    assert sorted(path.name for path in Path("out").glob("sub-*")) == ["sub-01", "sub-01.html"]


def test_participant_wf_rejects_unverifiable_outputs(config):
    run_workflow(init_participant_wf(config))
    downgrade_to_release_0_1(config.output_dir)
    add_run(Path("bids"), "sub-02_task-rest", volumes=70, seed=9)
    with pytest.raises(UsageError, match=r"sub-02 from release 0\.1\.0"):
        init_participant_wf(config)
