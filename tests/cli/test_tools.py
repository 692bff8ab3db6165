"""Tests of the `asd-bidsapp-tools` subcommands that run no analysis level."""

import hashlib
from dataclasses import replace

import pytest

from asd_bidsapp.atlases import registry
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES_BY_NAME, Download


def test_fetch_atlas_verifies_checksum(http_server, run_tools, atlas_directory, monkeypatch):
    served_directory, url, requested_paths = http_server
    download = Download(f"{url}/CC200.nii.gz", f"sha256:{hashlib.sha256(b'atlas').hexdigest()}")
    entry = replace(ATLAS_ENTRIES_BY_NAME["CC200"], images={"MNI": download})
    monkeypatch.setattr(registry, "ATLAS_ENTRIES", [entry])
    assert registry.find_atlas_entry("CC200") is entry  # otherwise the real URL is requested
    assert "--from" in run_tools("fetch-atlas", "CC200", code=66)

    (served_directory / "CC200.nii.gz").write_bytes(b"tampered")
    for options in ([], ["--from", served_directory]):
        assert "wrong checksum" in run_tools("fetch-atlas", "CC200", *options, code=65)
    assert list(atlas_directory.iterdir()) == []

    (served_directory / "CC200.nii.gz").write_bytes(b"atlas")
    output = run_tools("fetch-atlas", "cc200")
    assert "CC BY-NC-SA" in output
    assert "Craddock" in output
    assert (atlas_directory / "CC200/CC200.nii.gz").read_bytes() == b"atlas"

    requested_paths.clear()
    run_tools("fetch-atlas", "CC200")
    assert requested_paths == []


@pytest.mark.parametrize(
    ("atlas_name", "exit_code", "message"),
    [
        ("CC201", 64, "Choose from CC200"),
        ("CC200", 66, "has no CC200.nii.gz"),
        ("Power264", 0, "comes with asd-bidsapp"),
    ],
)
def test_fetch_atlas_explains_absent_file(run_tools, tmp_path, atlas_name, exit_code, message):
    assert message in run_tools("fetch-atlas", atlas_name, "--from", tmp_path, code=exit_code)


def test_fetch_atlas_accepts_earlier_checksum(test_data_directory, run_tools, atlas_directory):
    run_tools("fetch-atlas", "DiFuMo64", "--from", test_data_directory / "atlases")
    (download,) = ATLAS_ENTRIES_BY_NAME["DiFuMo64"].downloads
    content = (atlas_directory / "DiFuMo64" / download.file_name).read_bytes()
    assert download.earlier_checksums == (f"md5:{hashlib.md5(content).hexdigest()}",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--derivatives", "cc200"], "ABIDE has no --derivatives 'cc200'"),
        (["--recommended", "--strategy", "filt_global"], "Remove those options"),
    ],
)
def test_fetch_abide_rejects_invalid_options(http_server, run_tools, tmp_path, options, message):
    _, url, _ = http_server
    assert message in run_tools("fetch-abide", tmp_path / "abide", "--url", url, *options, code=64)


def test_demo_rejects_non_empty_directory(run_tools, tmp_path):
    (tmp_path / "thesis.txt").write_text("user content")
    assert "contains other files" in run_tools("demo", tmp_path, code=64)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
