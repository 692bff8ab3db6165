"""The group level's use of the cache: reuse, permissions, and a full disk."""

import errno
import stat
from pathlib import Path

import pytest

from asd_bidsapp.io.derivatives import timeseries
from asd_bidsapp.timeseries.connectivity import Recipe
from tests.support.cohorts import RIDGE_OPTIONS, create_dataset, make_phenotypes

MINIMAL_OPTIONS = *RIDGE_OPTIONS, "--schemes", "kfold", "--permutations", 0


@pytest.fixture
def dataset(tmp_path):
    return create_dataset(tmp_path, make_phenotypes(24)).add_view()


def list_entries(dataset):
    return sorted((dataset.output_directory / ".cache").rglob("*.npy"))


def test_second_analysis_reproduces_results_from_cache(dataset, monkeypatch):
    dataset.run_group_level(*RIDGE_OPTIONS)
    monkeypatch.setattr(
        timeseries, "_parse_region_table", lambda *_: pytest.fail("A table was parsed.")
    )
    monkeypatch.setattr(
        Recipe, "compute_features", lambda *_, **__: pytest.fail("Edges were computed.")
    )
    dataset.run_group_level(*RIDGE_OPTIONS, "--analysis-label", "second")
    for name in ("predictions", "edges"):
        assert dataset.read_table(name, "second").equals(dataset.read_table(name))


@pytest.mark.parametrize("option", ["--dry-run", "--no-cache"])
def test_option_disables_cache(dataset, option):
    dataset.run_group_level(*MINIMAL_OPTIONS, option)
    assert not (dataset.output_directory / ".cache").exists()


@pytest.mark.parametrize(
    ("pattern", "mode", "expected"),
    [("sub-*/func/*", 0o640, 0o640), ("sub-*/func/*", 0o600, 0o600), ("sub-*/", 0o700, 0o600)],
)
def test_derived_files_inherit_time_series_permissions(dataset, pattern, mode, expected):
    dataset.load_study()  # Existing entries must be updated too.
    for path in dataset.output_directory.glob(pattern):
        path.chmod(mode)
    dataset.run_group_level(*MINIMAL_OPTIONS)
    paths = [*list_entries(dataset), dataset.output_directory / ".fingerprints/main.safetensors"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {expected}


def test_exceeded_quota_clears_cache_for_results(dataset, monkeypatch):
    write_bytes = Path.write_bytes

    def write_within_quota(path, content):
        if "group" in path.parts and list_entries(dataset):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_within_quota)
    dataset.run_group_level(*MINIMAL_OPTIONS)
    assert len(dataset.read_table("cohort")) == 24
    assert list_entries(dataset) == []
