"""The participant level removes or replaces only the files that it wrote."""

import pytest

from tests.support.fmriprep import (
    add_run,
    downgrade_to_release_0_1,
    list_excluded_outputs,
    read_output_time_series,
)

RUN = "sub-01_task-rest_atlas-blocks"
REPORT_FILES = ["sub-01.html", "logs/CITATION.md", f"sub-01/figures/{RUN}_desc-simple_carpet.svg"]
TABLE = f"sub-01/func/{RUN}_desc-simple_timeseries.tsv"
SIDECAR = f"sub-01/func/{RUN}_desc-simple_timeseries.json"
MATRIX = f"sub-01/func/{RUN}_meas-pearson_desc-simple_relmat.tsv"
MATRIX_SIDECAR = f"sub-01/func/{RUN}_meas-pearson_desc-simple_relmat.json"
FOREIGN_CONTENT = '{"Author": "user"}'

pytestmark = pytest.mark.usefixtures("bold_run")


def write_foreign_files(output_directory, names):
    for name in names:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).write_text(FOREIGN_CONTENT)


def test_foreign_report_files_are_preserved(extract_blocks, output_directory):
    write_foreign_files(output_directory, REPORT_FILES)
    output = extract_blocks()
    assert "sub-01.html was not written by asd-bidsapp" in output
    assert "not overwritten" in output
    assert len(read_output_time_series(output_directory)) == 98
    extract_blocks("--overwrite", "--min-time", 500)
    assert {(output_directory / name).read_text() for name in REPORT_FILES} == {FOREIGN_CONTENT}


@pytest.mark.parametrize("name", [TABLE, SIDECAR, MATRIX, MATRIX_SIDECAR])
def test_foreign_file_fails_only_affected_run(
    bids_directory, extract_blocks, output_directory, name
):
    add_run(bids_directory, "sub-02_task-rest", seed=1)
    write_foreign_files(output_directory, [name])
    for options in ([], ["--overwrite"]):
        assert f"{name} exists and was not written" in extract_blocks(*options, code=73)
    assert (output_directory / name).read_text() == FOREIGN_CONTENT
    assert len(read_output_time_series(output_directory, "sub-02*")) == 98
    (output_directory / name).unlink()
    extract_blocks()
    assert list_excluded_outputs(output_directory) == []


@pytest.mark.parametrize("name", [TABLE, SIDECAR])
def test_oversized_file_fails_run_and_is_preserved(
    extract_blocks, output_directory, monkeypatch, name
):
    extract_blocks()
    (output_directory / name).write_text(content := FOREIGN_CONTENT * 10_000)
    monkeypatch.setattr("asd_bidsapp.utils.filesystem.MAX_TEXT_BYTES", len(content) - 1)
    for options in ([], ["--overwrite"]):
        assert f"{name} is unreadable or larger than" in extract_blocks(*options, code=73)
    assert (output_directory / name).read_text() == content
    assert not list(output_directory.rglob("*.edited-*"))


def test_symbolic_links_are_preserved(extract_blocks, output_directory, tmp_path):
    paths = [output_directory / name for name in (*REPORT_FILES, TABLE)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(tmp_path / "missing")
    extract_blocks("--overwrite", code=73)
    assert all(path.is_symlink() for path in paths)
    assert not (tmp_path / "missing").exists()


def test_modified_outputs_survive_overwrite(extract_blocks, output_directory):
    extract_blocks()
    for name in [*REPORT_FILES, MATRIX]:
        (output_directory / name).write_text("User note. " + (output_directory / name).read_text())
    extract_blocks("--overwrite", "--dummy-scans", 5)
    (backup_path,) = output_directory.rglob("*relmat.tsv.edited-*")
    for path in [*(output_directory / name for name in REPORT_FILES), backup_path]:
        assert path.read_text().startswith("User note.")
    assert len(read_output_time_series(output_directory)) == 95


def test_release_0_1_outputs_are_managed(extract_blocks, output_directory):
    extract_blocks()
    downgrade_to_release_0_1(output_directory)
    old_contents = {path: path.read_bytes() for path in output_directory.rglob("sub-01*.*")}
    assert "not overwritten" not in extract_blocks("--overwrite", "--dummy-scans", 5)
    assert set(output_directory.rglob("sub-01*.*")) == set(old_contents)
    unchanged_paths = [path for path in old_contents if path.read_bytes() == old_contents[path]]
    assert unchanged_paths == [output_directory / MATRIX_SIDECAR]
