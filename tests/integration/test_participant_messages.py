"""Tests of the participant command's labels, dry runs, final log line and DVARS report."""

import re
import shutil

import numpy as np
import pytest

from tests.support.fmriprep import (
    add_1d,
    add_run,
    make_noise,
    read_output_sidecar,
    read_tsv,
    write_tsv,
)


def read_plotted_dvars(output_directory):
    figure = next(output_directory.rglob("*carpet.svg")).read_text()
    points = re.search(r'(?s)DVARS.*?points="(.*?)"', figure)[1]
    return np.array([float(point.split(",")[1]) for point in points.split()])


def test_unpadded_label_is_extracted_once(
    bold_run, bids_directory, extract_blocks, output_directory
):
    add_run(bids_directory, "sub-10_task-rest")
    extract_blocks("--participant-label", "1")
    assert read_output_sidecar(output_directory)["Entities"]["sub"] == "01"
    assert "1 of 1 runs were done" in extract_blocks("--participant-label", "sub-1")


def test_unpadded_label_selects_abide_subject(
    bids_directory, run_participant_level, output_directory
):
    add_1d(bids_directory, make_noise(50, 200), range(1, 201))
    run_participant_level("--participant-label", "50272")
    assert read_output_sidecar(output_directory)["Entities"]["sub"] == "0050272"


def test_dry_run_reports_plan_without_writing(bold_run, bids_directory, extract_blocks, tmp_path):
    def read_all_modification_times():
        return {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    def run_dry(*options, **keywords):
        modification_times = read_all_modification_times()
        output = extract_blocks("--dry-run", "--work-dir", tmp_path / "work", *options, **keywords)
        assert read_all_modification_times() == modification_times
        return output

    add_run(bids_directory, "sub-02_task-rest", seed=2)
    assert "blocks, simple: 2 to make, 0 done already" in run_dry()
    extract_blocks()
    shutil.rmtree(bids_directory / "sub-02")
    add_run(bids_directory, "sub-03_task-rest", space="T1w")
    output = run_dry("--denoise-strategy", "simple", "24P")
    assert "blocks, simple: 1 to make, 1 done already" in output
    assert f"Would read:\n  sub-01/func/{bold_run.bold.name}" in output
    assert "Would fail:\n  sub-03_task-rest: No image" in output
    assert "Would invalidate:\n  sub-02_task-rest" in output
    run_dry("--participant-label", "02", code=18)
    bold_run.rewrite(bold_run.data * 2)  # No recorded image now matches its checksum.
    assert "replace the outputs with --overwrite" in run_dry(code=64)
    assert "2 to make" in run_dry("--overwrite")


def test_final_log_line_reports_all_runs_excluded(bids_directory, extract_blocks):
    add_run(bids_directory, volumes=50)
    for _ in range(2):
        output = extract_blocks()
        assert "too short: " in output
        assert output.splitlines()[-1].startswith("Every run was excluded")
    add_run(bids_directory, "sub-02_task-rest")
    assert extract_blocks().splitlines()[-1].startswith("The time series are in")


def test_subject_report_shows_fmriprep_dvars(bold_run, extract_blocks, output_directory):
    extract_blocks()
    dvars = read_tsv(bold_run.confounds)["std_dvars"]
    np.testing.assert_allclose(read_plotted_dvars(output_directory), dvars[1:], atol=1e-3)
    expected_mean = dvars[2:].mean()
    sidecar = read_output_sidecar(output_directory)
    assert sidecar["MeanStandardizedDVARS"] == pytest.approx(expected_mean)
    assert f">{expected_mean:.2f}<" in (output_directory / "sub-01.html").read_text()


def test_fallback_region_dvars_shows_spike(bold_run, extract_blocks, output_directory):
    write_tsv(bold_run.confounds, read_tsv(bold_run.confounds).drop(columns="std_dvars"))
    bold_run.data[..., 40] += 500
    bold_run.rewrite(bold_run.data)
    extract_blocks()
    assert (np.flatnonzero(read_plotted_dvars(output_directory) > 10) + 1).tolist() == [40, 41]
