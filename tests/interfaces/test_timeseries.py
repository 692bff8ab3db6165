"""The Nipype interfaces, run outside a workflow with file inputs."""

import json
import shutil
from pathlib import Path

import pytest

from asd_bidsapp.errors import DatasetError, UsageError
from asd_bidsapp.interfaces import ExtractTimeSeries, ImportTimeSeries, SubjectReport
from tests.support.fmriprep import (
    add_1d,
    add_run,
    make_label_volume,
    make_noise,
    read_tsv,
    save_image,
)


@pytest.fixture
def bold_run(tmp_path):
    return add_run(tmp_path / "bids", "sub-01_ses-a_task-rest")


@pytest.fixture
def interface(bold_run, tmp_path):
    return ExtractTimeSeries(
        bold_file=bold_run.bold,
        atlases=[str(save_image(tmp_path / "blocks.nii.gz", make_label_volume()))],
        output_directory=tmp_path / "out",
    )


def read_sidecar(outputs):
    return json.loads(Path(outputs.sidecar_files[0]).read_text())


def test_extract_rewrites_only_stale_outputs(interface):
    table = Path(interface.run().outputs.timeseries_files[0])
    modification_time = table.stat().st_mtime_ns
    interface.run()
    assert table.stat().st_mtime_ns == modification_time
    table.unlink()
    assert Path(interface.run().outputs.timeseries_files[0]).is_file()
    assert read_sidecar(interface.run(repetition_time=3).outputs)["RepetitionTime"] == 3


def test_excluded_run_has_only_sidecar(interface):
    outputs = interface.run(min_time=1000).outputs
    assert outputs.timeseries_files == outputs.relmat_files == []
    assert read_sidecar(outputs)["ExclusionReason"].startswith("too short")


def test_extract_accepts_files_outside_dataset(interface, bold_run, tmp_path):
    expected = read_tsv(interface.run().outputs.timeseries_files[0])
    (node_directory := tmp_path / "node").mkdir()
    interface.inputs.bold_file = shutil.copy(bold_run.bold, node_directory)
    interface.inputs.output_directory = tmp_path / "other"
    with pytest.raises(UsageError, match="confounds_file is not set"):
        interface.run()
    outputs = interface.run(
        mask_file=bold_run.mask, confounds_file=bold_run.confounds, repetition_time=2
    ).outputs
    assert read_tsv(outputs.timeseries_files[0]).equals(expected)


def test_extract_requires_subject_entity(interface, bold_run, tmp_path):
    with pytest.raises(UsageError, match="no subject entity"):
        interface.run(bold_file=shutil.copy(bold_run.bold, tmp_path / "bold.nii.gz"))


def test_import_reads_abide_file(tmp_path):
    source = add_1d(tmp_path / "pcp", make_noise(100, 200), range(1, 201))
    interface = ImportTimeSeries(timeseries_file=source, output_directory=tmp_path / "out")
    outputs = interface.run(input_type="abide-pcp").outputs
    assert read_tsv(outputs.timeseries_files[0]).to_numpy() == pytest.approx(make_noise(100, 200))
    assert read_sidecar(outputs)["Entities"]["sub"] == "0050272"
    with pytest.raises(DatasetError, match="input_type=xcpd"):
        interface.run(input_type="xcpd")


def test_subject_report_covers_single_subject(interface, tmp_path):
    (sidecar_file,) = interface.run().outputs.sidecar_files
    report_file = Path(SubjectReport(sidecar_files=sidecar_file).run().outputs.report_file)
    assert report_file == tmp_path / "out" / "sub-01.html"
    assert "sub-01_ses-a_task-rest" in report_file.read_text()
    with pytest.raises(UsageError, match="2 subject directories"):
        SubjectReport(sidecar_files=[sidecar_file, sidecar_file.replace("sub-01", "sub-02")]).run()
