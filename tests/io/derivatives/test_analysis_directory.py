"""Locking of an analysis directory, its work directory, and the replacement of its files."""

import errno
import fcntl
import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from asd_bidsapp.errors import OutputError
from asd_bidsapp.io.derivatives import analysis_directory
from asd_bidsapp.io.derivatives.analysis_directory import lock_analysis, open_analysis


@pytest.fixture
def analysis_path(tmp_path):
    return tmp_path / "out/group/main"


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def unsupported_flock(request, monkeypatch):
    def fail_to_lock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    monkeypatch.setattr(analysis_directory, "LEASE_SECONDS", 1.0)


def write_analysis(path, contents):
    with open_analysis(path) as analysis:
        analysis.replace_files((Path(name), content) for name, content in contents.items())


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("name", ["SPM.mat", "report.html", "settings.json", "files.json"])
def test_foreign_directory_is_rejected_unchanged(analysis_path, name):
    analysis_path.mkdir(parents=True)
    (analysis_path / name).write_text('{"version": "12"}')
    with (
        pytest.raises(OutputError, match="not an asd-bidsapp analysis"),
        open_analysis(analysis_path),
    ):
        pytest.fail("The directory was opened.")
    assert list_names(analysis_path) == [name]


def test_manifest_entry_outside_directory_is_ignored(analysis_path):
    write_analysis(analysis_path, {"report.html": b"old", "models/ridge/model.json": b"{}"})
    manifest = json.loads((analysis_path / "files.json").read_text())
    (checksums,) = manifest.values()
    checksums["../../copy.html"] = checksums["report.html"]
    (analysis_path / "files.json").write_text(json.dumps(manifest))
    outside_path = shutil.copy(
        analysis_path / "report.html", analysis_path.parents[1] / "copy.html"
    )
    write_analysis(analysis_path, {"report.html": b"new"})
    assert outside_path.exists()
    assert list_names(analysis_path) == ["files.json", "report.html"]


def test_studies_with_equal_paths_use_separate_work_directories(analysis_path, tmp_path):
    """Two containers both mount their output directory at /out."""
    shared_directory, work_directories = tmp_path / "work", []
    for study_name in ("first", "second"):
        for _ in range(2):
            with (  # noqa: PT012
                pytest.raises(KeyboardInterrupt),
                open_analysis(analysis_path, shared_directory) as analysis,
            ):
                work_directories.append(analysis.work_directory)
                raise KeyboardInterrupt
        (tmp_path / "out").rename(tmp_path / study_name)
    assert work_directories[0] == work_directories[1] != work_directories[2] == work_directories[3]
    assert {directory.parent for directory in work_directories} == {shared_directory}


@pytest.mark.usefixtures("unsupported_flock")
def test_lease_blocks_second_job_until_released(tmp_path):
    errors = []

    def run_job():
        try:
            with lock_analysis(tmp_path / "main"):
                errors.append(None)
        except OutputError as error:
            errors.append(str(error))

    with lock_analysis(tmp_path / "main"):
        (thread := threading.Thread(target=run_job)).start()
        thread.join()
    run_job()
    assert errors[0].startswith("Another job is writing")
    assert errors[1] is None
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("unsupported_flock")
def test_stale_lease_from_other_host_expires(tmp_path):
    lease_path = tmp_path / ".main.lease"
    with lock_analysis(tmp_path / "main"):
        content = lease_path.read_text()
    lease_path.write_text(content.replace(os.uname().nodename, "another-node"))
    with lock_analysis(tmp_path / "main"):
        assert "another-node" not in lease_path.read_text()
