"""Writing and reading of a run's output files, without the loss of any unmanaged file."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from asd_bidsapp.errors import OutputError
from asd_bidsapp.io.derivatives.paths import find_time_series_sidecars
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord, read_record
from asd_bidsapp.io.derivatives.timeseries import (
    compute_correlation_matrix,
    is_intact,
    read_time_series,
    update_record,
    write_run,
)
from asd_bidsapp.reports.subject import write_subject_report
from asd_bidsapp.utils import filesystem
from tests.support.cohorts import make_regions
from tests.support.fmriprep import LABELS, make_noise, read_tsv

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "participant" / "format-1"
RECORD = RunRecord(
    entities={"sub": "01", "task": "rest"},
    regions=make_regions(4),
    denoising=Denoising(name="simple", identity="simple"),
    settings={},
)
EXCLUDED_RECORD = replace(RECORD, exclusion="too short")
TIME_SERIES = make_noise(20, 4)

TABLE = "sub-01/func/sub-01_task-rest_atlas-Toy_desc-simple_timeseries.tsv"
SIDECAR = "sub-01/func/sub-01_task-rest_atlas-Toy_desc-simple_timeseries.json"
MATRIX = "sub-01/func/sub-01_task-rest_atlas-Toy_meas-pearson_desc-simple_relmat.tsv"
MATRIX_SIDECAR = "sub-01/func/sub-01_task-rest_atlas-Toy_meas-pearson_desc-simple_relmat.json"
FIGURE = "sub-01/figures/sub-01_task-rest_atlas-Toy_desc-simple_connectome.svg"
USER_CONTENT = b'{"Author": "user"}'


@pytest.fixture(params=["permission denied", "too large"])
def write_unreadable_file(request, monkeypatch):
    """Return a function that writes a file that the package cannot read, and returns its content.

    The permission error is simulated, because file modes do not apply to root.
    """
    open_path = Path.open

    def write_file(path):
        def deny_access(self, *arguments, **keywords):
            if self == path:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            return open_path(self, *arguments, **keywords)

        write_user_file(path, content := USER_CONTENT * 1000)
        if request.param == "too large":
            monkeypatch.setattr(filesystem, "MAX_TEXT_BYTES", len(content) - 1)
        else:
            monkeypatch.setattr(Path, "open", deny_access)
        return content

    return write_file


def write_user_file(path, content=USER_CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def read_file_contents(directory):
    """Return the content of each file by relative path, bypassing a patched `Path.open`."""
    contents = {}
    for path in filter(Path.is_file, directory.rglob("*")):
        with open(path, "rb") as stream:  # noqa: PTH123
            contents[path.relative_to(directory).as_posix()] = stream.read()
    return contents


def test_exclusion_deletes_managed_tables(tmp_path):
    write_run(tmp_path, RECORD, TIME_SERIES, {"connectome": "<svg/>"})
    assert set(read_file_contents(tmp_path)) == {TABLE, SIDECAR, MATRIX, MATRIX_SIDECAR, FIGURE}
    write_run(tmp_path, EXCLUDED_RECORD, None)
    assert set(read_file_contents(tmp_path)) == {SIDECAR}


def test_exclusion_preserves_foreign_files(tmp_path):
    names = TABLE, MATRIX, FIGURE
    for name in names:
        write_user_file(tmp_path / name)
    write_run(tmp_path, EXCLUDED_RECORD, None)
    assert [(tmp_path / name).read_bytes() for name in names] == [USER_CONTENT] * 3


@pytest.mark.parametrize("name", [TABLE, SIDECAR, MATRIX, MATRIX_SIDECAR])
def test_foreign_file_blocks_write_until_removed(tmp_path, name):
    write_user_file(tmp_path / name)
    with pytest.raises(OutputError, match=f"{name} exists and was not written"):
        write_run(tmp_path, RECORD, TIME_SERIES)
    assert read_file_contents(tmp_path) == {name: USER_CONTENT}
    (tmp_path / name).unlink()
    write_run(tmp_path, RECORD, TIME_SERIES)
    assert is_intact(tmp_path, read_record(tmp_path / SIDECAR))


@pytest.mark.parametrize("content", [USER_CONTENT, b""])
@pytest.mark.parametrize("name", [TABLE, MATRIX, MATRIX_SIDECAR])
def test_modified_file_is_backed_up_and_replaced(tmp_path, name, content):
    write_run(tmp_path, RECORD, TIME_SERIES)
    expected = (tmp_path / name).read_bytes()
    write_user_file(tmp_path / name, content)
    write_run(tmp_path, RECORD, TIME_SERIES)
    (backup_path,) = tmp_path.glob(f"{name}.edited-*")
    assert backup_path.read_bytes() == content
    assert (tmp_path / name).read_bytes() == expected


@pytest.mark.parametrize("name", [TABLE, SIDECAR, MATRIX, MATRIX_SIDECAR])
def test_unreadable_modified_file_blocks_write(tmp_path, write_unreadable_file, name):
    write_run(tmp_path, RECORD, TIME_SERIES)
    write_unreadable_file(tmp_path / name)
    expected = read_file_contents(tmp_path)
    with pytest.raises(OutputError, match=f"{name} is unreadable or larger than"):
        write_run(tmp_path, RECORD, 2 * TIME_SERIES)
    assert read_file_contents(tmp_path) == expected


def test_unreadable_foreign_sidecar_is_preserved(tmp_path, write_unreadable_file):
    content = write_unreadable_file(tmp_path / SIDECAR)
    with pytest.raises(OutputError, match="is unreadable or larger than"):
        write_run(tmp_path, EXCLUDED_RECORD, None)
    with pytest.raises(OutputError, match="is unreadable or larger than"):
        update_record(tmp_path, EXCLUDED_RECORD)
    assert read_file_contents(tmp_path) == {SIDECAR: content}


@pytest.mark.parametrize("length", [0, 1, 10, 200, -20])
def test_truncated_sidecar_is_replaced(tmp_path, length):
    write_run(tmp_path, RECORD, TIME_SERIES)
    expected = read_file_contents(tmp_path)
    (tmp_path / SIDECAR).write_bytes(expected[SIDECAR][:length])
    write_run(tmp_path, RECORD, TIME_SERIES)
    assert read_file_contents(tmp_path) == expected


def test_format_1_outputs_are_readable(tmp_path):
    """The fixture is simulated. Never regenerate it: a new format version adds a directory."""
    output_directory = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "out")
    record, excluded_record = map(read_record, find_time_series_sidecars(output_directory))
    assert is_intact(output_directory, record)
    assert (record.regions.names, record.denoising.identity) == (tuple(map(str, LABELS)), "simple")
    assert (record.repetition_time, record.retained_volumes) == (2.0, tuple(range(2, 70)))
    time_series = read_time_series(output_directory, record)
    assert np.isnan(time_series).all(axis=0).tolist() == [True] + [False] * 5
    stored_matrix = read_tsv(*output_directory.rglob("*relmat.tsv"))
    np.testing.assert_allclose(compute_correlation_matrix(time_series), stored_matrix, atol=1e-5)
    assert excluded_record.exclusion.startswith("too short")
    write_subject_report(output_directory, "02")
    assert "Too short" in (output_directory / "sub-02.html").read_text()
