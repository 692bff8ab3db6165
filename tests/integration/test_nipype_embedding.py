"""The interfaces and workflows under Nipype's plugins, and their agreement with the command."""

from pathlib import Path

import pandas as pd
import pytest
from nipype import Function, JoinNode, Node
from nipype.interfaces.utility import IdentityInterface
from niworkflows.engine.workflows import LiterateWorkflow

import asd_bidsapp as asd
from asd_bidsapp.interfaces import ExtractTimeSeries
from asd_bidsapp.workflows import ParticipantSettings, init_participant_wf, init_timeseries_wf
from tests.support.fmriprep import add_run
from tests.support.workflows import run_workflow

INPUT_FIELDS = ["bold_file", "mask_file", "confounds_file"]


def list_file_names(file_lists):
    return [path.rpartition("/")[2] for paths in file_lists for path in paths]


def read_subject_files(directory):
    paths = filter(Path.is_file, directory.glob("sub-*/**/*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_extract_interface_matches_command(block_atlas, run_app, tmp_path):
    bold_run = add_run(tmp_path / "bids", "sub-01_ses-a_task-rest")
    interface = ExtractTimeSeries(
        bold_file=bold_run.bold, atlases=[str(block_atlas)], output_directory=tmp_path / "out"
    )
    outputs = interface.run(
        denoise_strategies=["simple", "24P"],
        band_pass=(0.01, 0.2),
        fd_threshold=2,
        dummy_scans=3,
        min_time=60,
        min_coverage=0.25,
    ).outputs
    options = "--denoise-strategy simple 24P --band-pass 0.01 0.2 --fd-thresh 2 --dummy-scans 3"
    options += " --min-time 60 --min-coverage 0.25"
    arguments = tmp_path / "bids", tmp_path / "expected", "participant", *options.split()
    assert run_app(*arguments, "--atlases", block_atlas)[0] == 0
    assert read_subject_files(tmp_path / "out") == read_subject_files(tmp_path / "expected")
    assert len(outputs.timeseries_files) == len(outputs.relmat_files) == 2
    assert len(outputs.figure_files) == 6


def test_group_level_reads_embedded_outputs(block_atlas, run_app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atlas_file = block_atlas.name  # Relative, although nodes run in other directories.
    labels = [f"{index:02d}" for index in range(20)]
    runs = [
        add_run(tmp_path / "bids", f"sub-{label}_task-rest", volumes=70, seed=int(label))
        for label in labels
    ]
    source = Node(IdentityInterface(INPUT_FIELDS), "source", synchronize=True)
    source.iterables = [
        ("bold_file", [str(run.bold) for run in runs]),
        ("mask_file", [str(run.mask) for run in runs]),
        ("confounds_file", [str(run.confounds) for run in runs]),
    ]
    timeseries_wf = init_timeseries_wf(
        atlases=[atlas_file], denoise_strategies=["simple"], output_directory="out"
    )
    timeseries_wf.inputs.inputnode.repetition_time = 2.0
    sink = JoinNode(
        Function(function=list_file_names), name="sink", joinsource=source, joinfield="file_lists"
    )
    parent = LiterateWorkflow("parent")
    for field in INPUT_FIELDS:
        parent.connect(source, field, timeseries_wf, f"inputnode.{field}")
    parent.connect(timeseries_wf, "outputnode.timeseries_files", sink, "file_lists")

    nodes = {node.name: node for node in run_workflow(parent)}
    expected = [
        f"sub-{label}_task-rest_atlas-blocks_desc-simple_timeseries.tsv" for label in labels
    ]
    assert sorted(nodes["sink"].result.outputs.out) == expected
    assert "strategy simple" in parent.visit_desc()

    phenotypes = pd.DataFrame({"participant_id": labels, "diagnosis": ["autism", "control"] * 10})
    phenotypes.to_csv("participants.tsv", sep="\t", index=False)
    assert len(asd.load_study("out", "participants.tsv").people) == 20
    output = run_app("bids", "out", "participant", "--atlases", atlas_file)[1]
    assert "20 of 20 runs were done already" in output


@pytest.mark.parametrize("plugin", ["Linear", "MultiProc"])
def test_participant_wf_writes_outputs_and_resumes(block_atlas, tmp_path, monkeypatch, plugin):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(["01_task-rest_run-1", "01_task-rest_run-2", "02_task-rest"]):
        add_run(Path("bids"), f"sub-{name}", volumes=70, seed=index)
    config = ParticipantSettings(
        bids_dir=Path("bids"), output_dir=Path("out"), atlases=(block_atlas.name,)
    )
    run_workflow(init_participant_wf(config), plugin)
    assert len(list(Path("out").glob("sub-*/func/*_timeseries.tsv"))) == 3
    assert "run-2" in Path("out/sub-01.html").read_text()
    assert Path("out/dataset_description.json").exists()
    rerun_graph = run_workflow(init_participant_wf(config), plugin)
    assert [node.name for node in rerun_graph] == ["up_to_date"]
