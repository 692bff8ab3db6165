"""Reuse, invalidation and eviction of cached time series and connectomes."""

import shutil
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pytest

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives import cache, timeseries
from asd_bidsapp.timeseries.connectivity import Recipe
from tests.support.cohorts import (
    SimulatedDataset,
    create_dataset,
    make_phenotypes,
    simulate_time_series,
)

CORRUPTIONS = {
    "zeroed": lambda content: content[:512].ljust(len(content), b"\0"),
    "bit flip": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "invalid header": lambda content: content.replace(b"}", b" ", 1),
    "empty": lambda content: b"",
    "truncated header": lambda content: content[:20],
    "truncated data": lambda content: content[:200],
}


@pytest.fixture(scope="module")
def original_dataset(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("cache"), make_phenotypes(24)).add_view()


@pytest.fixture(scope="module")
def original_features(original_dataset):
    """Fill the cache of `original_dataset`, and return its features."""
    return original_dataset.load_study().features()


@pytest.fixture
def dataset(original_dataset, original_features, tmp_path):
    """Return a copy of `original_dataset` with its filled cache."""
    directory = shutil.copytree(original_dataset.directory, tmp_path / "study")
    return SimulatedDataset(directory, original_dataset.phenotypes)


@pytest.fixture
def cache_directory(dataset):
    return dataset.output_directory / ".cache"


def read_entries(cache_directory):
    return {path: path.read_bytes() for path in cache_directory.rglob("*.npy")}


def test_subset_of_cached_study_computes_nothing(dataset, original_features, monkeypatch):
    monkeypatch.setattr(
        timeseries, "_parse_region_table", lambda *_: pytest.fail("A table was parsed.")
    )
    monkeypatch.setattr(
        Recipe, "compute_features", lambda *_, **__: pytest.fail("Edges were computed.")
    )
    dataset.save_phenotypes(dataset.phenotypes[2:])
    assert dataset.load_study().features().equals(original_features[2:])


def test_changed_runs_and_window_invalidate_entries(dataset, original_features, cache_directory):
    entry_count = len(read_entries(cache_directory))
    dataset.add_run("sub-001", simulate_time_series(np.random.default_rng(8), 0))
    dataset.add_run(
        "sub-002", simulate_time_series(np.random.default_rng(9), 0), entities={"run": "2"}
    )
    updated = dataset.load_study().features()
    assert list(updated.index[(updated != original_features).any(axis=1)]) == ["sub-001", "sub-002"]
    # The additional run has a new entry. The other changed entries were replaced.
    assert len(read_entries(cache_directory)) == entry_count + 1
    short_window = dataset.load_study(window_length=40).features()
    shutil.rmtree(cache_directory)
    assert dataset.load_study().features().equals(updated)
    assert dataset.load_study(window_length=40).features().equals(short_window)


def test_modified_table_is_detected_despite_cache(dataset):
    table_path = next(dataset.output_directory.glob("sub-003/func/*timeseries.tsv"))
    table_path.write_text(table_path.read_text().replace("1", "2"))
    with pytest.raises(DataError, match="has changed since it was written"):
        dataset.load_study()


def test_corrupt_entries_are_recomputed(dataset, original_features, cache_directory):
    entries = read_entries(cache_directory)
    assert min(map(len, entries.values())) > 200
    subject_directories = sorted(cache_directory.glob("sub-*"))
    for directory, corrupt_content in zip(subject_directories, cycle(CORRUPTIONS.values())):
        for path in directory.iterdir():
            path.write_bytes(corrupt_content(entries[path]))
    assert dataset.load_study().features().equals(original_features)
    assert read_entries(cache_directory) == entries


def test_subject_eviction_preserves_foreign_files(dataset, cache_directory):
    foreign_path = cache_directory / "sub-002" / "foreign.npy"
    foreign_path.write_text("foreign content")
    for participant_id in ("sub-001", "sub-002"):
        shutil.rmtree(dataset.output_directory / participant_id)
    dataset.load_study()
    assert not (cache_directory / "sub-001").exists()
    assert list(foreign_path.parent.iterdir()) == [foreign_path]


def test_reference_study_is_not_cached(dataset, cache_directory, tmp_path):
    shutil.rmtree(cache_directory)
    target = create_dataset(tmp_path / "target", make_phenotypes(24)).add_view(seed=1)
    study = target.load_study(
        reference=dataset.output_directory,
        reference_phenotypes=dataset.bids_directory / "participants.tsv",
    )
    assert study.reference
    assert not cache_directory.exists()


def test_read_only_directory_is_not_cached(dataset, cache_directory):
    shutil.rmtree(cache_directory)
    dataset.output_directory.chmod(0o555)
    dataset.load_study()
    dataset.output_directory.chmod(0o755)
    assert not cache_directory.exists()


def test_unwritable_cache_is_ignored(dataset, cache_directory):
    shutil.rmtree(cache_directory)
    cache_directory.write_text("foreign content")
    assert len(dataset.load_study().features()) == 24
    assert cache_directory.read_text() == "foreign content"


def test_low_disk_space_disables_caching(dataset, cache_directory, monkeypatch):
    shutil.rmtree(cache_directory)
    monkeypatch.setattr(cache, "RESERVED_BYTES", shutil.disk_usage(dataset.output_directory).total)
    assert len(dataset.load_study().people) == 24
    assert read_entries(cache_directory) == {}


def test_custom_recipe_bypasses_cache(dataset):
    @dataclass(frozen=True)
    class ScaledRecipe(Recipe):
        def compute_features(self, runs, state=None):
            return factor * super().compute_features(runs, state)

    study, factor = dataset.load_study(), 1
    unscaled = study.features(ScaledRecipe("pearson"))
    factor = 2
    assert study.features(ScaledRecipe("pearson")).equals(2 * unscaled)


def test_loaded_study_tolerates_cache_deletion(dataset, cache_directory):
    study = dataset.load_study()
    expected = dataset.load_study(no_cache=True).features("partial")
    shutil.rmtree(cache_directory)
    assert study.features("partial").equals(expected)
