"""The files that the participant level writes, and when it reuses or replaces them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.browser import open_report
from tests.support.fmriprep import (
    LABELS,
    add_run,
    read_modification_times,
    read_output_sidecar,
    read_output_time_series,
    write_tsv,
)


def test_extraction_writes_exactly_expected_files(bids_directory, extract_blocks, output_directory):
    add_run(bids_directory, "sub-01_ses-a_task-rest_run-1")
    extract_blocks()
    run = "sub-01_ses-a_task-rest_run-1_atlas-blocks"
    paths = filter(Path.is_file, output_directory.rglob("*"))
    assert sorted(str(path.relative_to(output_directory)) for path in paths) == [
        ".bidsignore",
        "README.md",
        "dataset_description.json",
        "logs/CITATION.md",
        "sub-01.html",
        f"sub-01/ses-a/figures/{run}_desc-simple_carpet.svg",
        f"sub-01/ses-a/figures/{run}_desc-simple_connectome.svg",
        f"sub-01/ses-a/figures/{run}_desc-simple_overlay.svg",
        f"sub-01/ses-a/func/{run}_desc-simple_timeseries.json",
        f"sub-01/ses-a/func/{run}_desc-simple_timeseries.tsv",
        f"sub-01/ses-a/func/{run}_meas-pearson_desc-simple_relmat.json",
        f"sub-01/ses-a/func/{run}_meas-pearson_desc-simple_relmat.tsv",
    ]
    assert not list(output_directory.glob(".*.work"))
    sidecar = read_output_sidecar(output_directory)
    assert sidecar["Methods"] in (output_directory / "logs/CITATION.md").read_text()
    assert sidecar["NumberOfVolumes"] == 100
    assert sidecar["NumberOfVolumesDiscardedByNonsteadyStatesDetector"] == 2
    assert sidecar["NumberOfVolumesDiscardedByMotionScrubbing"] == 0
    assert 0 < sidecar["MeanFramewiseDisplacement"] < 1
    assert sidecar["DegreesOfFreedomLost"] == len(sidecar["ConfoundRegressors"]) + 1


def test_outputs_pass_bids_validator(bold_run, bids_directory, extract_blocks, output_directory):
    add_run(bids_directory, "sub-02_ses-a_task-rest")
    extract_blocks()
    write_tsv(output_directory / "group/main/cohort.tsv", {"participant_id": ["sub-01"]})
    validator = Path(sys.executable).with_name("bids-validator-deno")
    result = subprocess.run(
        [validator, output_directory, "--format", "json"], capture_output=True, text=True
    )
    issues = json.loads(result.stdout)["issues"]["issues"]
    assert [issue for issue in issues if issue["severity"] == "error"] == []
    assert result.returncode == 0


def test_rerun_writes_only_missing_outputs(bold_run, extract_blocks, output_directory):
    extract_blocks()
    original_times = read_modification_times(output_directory)
    (output_directory / "sub-01.html").unlink()
    assert "1 of 1 runs were done already" in extract_blocks()
    assert (output_directory / "sub-01.html").exists()
    extract_blocks("--denoise-strategy", "simple", "24P", "--overwrite")
    assert original_times.items() < read_modification_times(output_directory).items()
    assert "denoising: simple" in (output_directory / "sub-01.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fd-thresh", 0.3], "denoising: simple, now simple --fd-thresh 0.3"),
        (["--dummy-scans", 5], "dummy-scans: auto, now 5"),
        (["--min-time", 500], "min-time: 120.0, now 500.0"),
        (["--space", "MNI152Lin"], "space: MNI152NLin2009cAsym, now MNI152Lin"),
    ],
)
def test_changed_settings_require_overwrite(
    bold_run, bids_directory, extract_blocks, output_directory, options, message
):
    add_run(bids_directory, space="MNI152Lin")
    extract_blocks()
    original_times = read_modification_times(output_directory)
    original_sidecar = read_output_sidecar(output_directory)
    assert message in extract_blocks(*options, code=64)
    assert read_modification_times(output_directory) == original_times
    extract_blocks(*options, "--overwrite")
    assert read_output_sidecar(output_directory) != original_sidecar
    assert not original_times.items() & read_modification_times(output_directory).items()


def test_legacy_cpac_outputs_require_overwrite(bold_run, extract_blocks, output_directory):
    options = "--denoise-strategy", "cpac"
    extract_blocks(*options)
    expected = read_output_sidecar(output_directory)
    (path,) = output_directory.rglob("*timeseries.json")
    path.write_text(path.read_text().replace(expected["Denoising"]["Identity"], "cpac"))
    assert "as an earlier release defined it" in extract_blocks(*options, code=64)
    extract_blocks(*options, "--overwrite")
    assert read_output_sidecar(output_directory) == expected


def test_changed_input_replaces_table_unless_corrupt(bold_run, extract_blocks, output_directory):
    extract_blocks()
    original = read_output_time_series(output_directory)
    bold_run.rewrite(bold_run.data * 2)
    assert "has changed since it was read" in extract_blocks()
    updated = read_output_time_series(output_directory)
    assert abs(updated / original - 2).max().max() < 1e-3
    bold_run.bold.write_bytes(b"")
    extract_blocks(code=65)
    assert "not a readable image" in read_output_sidecar(output_directory)["ExclusionReason"]
    assert read_output_time_series(output_directory).equals(updated)


def test_failed_run_is_retried(bold_run, extract_blocks, output_directory):
    moved_path = bold_run.confounds.rename(bold_run.confounds.with_name("moved"))
    extract_blocks(code=66)
    assert read_output_sidecar(output_directory)["Failed"]
    report = (output_directory / "sub-01.html").read_text()
    assert f"{bold_run.confounds.name} does not exist" in report
    moved_path.rename(bold_run.confounds)
    extract_blocks()
    assert len(read_output_time_series(output_directory)) == 98


@pytest.mark.parametrize("pattern", ["*_timeseries.tsv", "*_relmat.tsv", "*_timeseries.json"])
def test_deleted_output_is_regenerated(bold_run, extract_blocks, output_directory, pattern):
    extract_blocks()
    expected = (path := next(output_directory.rglob(pattern))).read_bytes()
    path.unlink()
    extract_blocks()
    assert path.read_bytes() == expected


def test_modified_table_is_backed_up_and_regenerated(bold_run, extract_blocks, output_directory):
    extract_blocks()
    next(output_directory.rglob("*_timeseries.tsv")).write_text("edited")
    assert "is backed up as" in extract_blocks()
    assert len(read_output_time_series(output_directory)) == 98
    assert next(output_directory.rglob("*_timeseries.tsv.edited-*")).read_text() == "edited"


def test_corrupt_sidecar_requires_overwrite(bold_run, extract_blocks, output_directory):
    extract_blocks()
    next(output_directory.rglob("*_timeseries.json")).write_text("{")
    assert "--overwrite" in extract_blocks(code=65)
    extract_blocks("--overwrite")
    assert read_output_sidecar(output_directory)["NumberOfVolumes"] == 100


def test_later_sidecar_format_is_rejected(bold_run, extract_blocks, output_directory):
    extract_blocks()
    sidecar = read_output_sidecar(output_directory) | {"FormatVersion": 99}
    next(output_directory.rglob("*_timeseries.json")).write_text(json.dumps(sidecar))
    assert "Upgrade" in extract_blocks(code=65)


def test_unusable_output_directories_are_rejected(
    bold_run, bids_directory, extract_blocks, tmp_path
):
    for directory in (bids_directory, bids_directory / "sub-01/out"):
        output = extract_blocks(output_directory=directory, code=64)
        assert "is the input directory or is inside one of its subject directories" in output
    (description_path := tmp_path / "dataset_description.json").write_text('{"Name": "Raw"}')
    assert "contains another dataset" in extract_blocks(output_directory=tmp_path, code=64)
    assert description_path.read_text() == '{"Name": "Raw"}'
    assert "Cannot write" in extract_blocks(output_directory=description_path / "out", code=73)
    assert "Cannot write" in extract_blocks("-w", description_path / "work", code=73)
    extract_blocks(output_directory=bids_directory / "out")


def test_unwritable_subject_directory_fails_only_affected_subject(
    bold_run, bids_directory, extract_blocks, output_directory
):
    add_run(bids_directory, "sub-02_task-rest")
    output_directory.mkdir()
    (output_directory / "sub-01").touch()
    assert "sub-01_task-rest: Cannot write" in extract_blocks(code=73)
    assert len(read_output_time_series(output_directory)) == 98


def test_subject_report_renders_in_browser(
    bold_run, bids_directory, extract_blocks, block_atlas, output_directory
):
    add_run(bids_directory, "sub-01_task-short", volumes=40)
    names = ["<script>alert(1)</script>", *"bcdef"]
    write_tsv(
        block_atlas.with_name("blocks.tsv"), {"index": LABELS, "name": names, "network": names}
    )
    bold_run.data[:4, :7] = 0
    bold_run.rewrite(bold_run.data)
    extract_blocks("--denoise-strategy", "simple", "scrubbing.5")
    with open_report(output_directory / "sub-01.html") as page:
        text = page.locator("main").text_content()
        # Each run has an overlay and two carpet plots. The included run also has two connectomes.
        assert page.locator("img").count() == 8
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for expected in (
        f"{names[0]} (0%)",
        "Too short: 76 s",
        "1 of 6 regions",
        "above 0.5 mm",
        "24 motion terms",
    ):
        assert expected in text
