"""Identification of subjects and duplicate scans by their connectomes."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from asd_bidsapp.timeseries.connectivity import Recipe
from asd_bidsapp.timeseries.fingerprints import (
    compute_fingerprints,
    find_overlapping_pairs,
    match_fingerprints,
)


def load_abide_runs(test_data_directory, name):
    """Return the time series of an ABIDE archive, by file ID."""
    archive = np.load(test_data_directory / f"abide/{name}.npz")
    runs = np.split(archive["samples"], np.cumsum(archive["lengths"])[:-1])
    return dict(zip(archive["file_ids"], runs, strict=True))


def compute_run_fingerprints(runs):
    recipe = Recipe("logeuclid", 78)
    return compute_fingerprints(np.array([recipe.compute_features([run]) for run in runs]))


@pytest.mark.parametrize("segment_count", [2, 3])
def test_disjoint_segments_match_same_subject(test_data_directory, segment_count):
    runs_by_id = load_abide_runs(test_data_directory, "filt_global-cc200")
    runs = [run for file_id, run in runs_by_id.items() if file_id.startswith("UM_1_00503")][:30]
    segments = [run[90 * index :][:78] for run in runs for index in range(segment_count)]
    matches = match_fingerprints(compute_run_fingerprints(segments))
    first_subjects, second_subjects = matches.same_subject_pairs.T // segment_count
    assert (first_subjects == second_subjects).all()
    assert len(first_subjects) >= 0.95 * 30 * segment_count * (segment_count - 1) / 2
    assert not len(matches.same_scan_pairs)


def test_subjects_match_across_pipelines(test_data_directory):
    dparsf_runs = load_abide_runs(test_data_directory, "more/dparsf-filt_global-cc200")
    cpac_runs = load_abide_runs(test_data_directory, "filt_noglobal-cc200")
    file_ids = [file_id for file_id in dparsf_runs if file_id.startswith("NYU")][:60]
    reference = compute_run_fingerprints(cpac_runs[file_id] for file_id in file_ids[:40])

    cohort = compute_run_fingerprints(dparsf_runs[file_id] for file_id in file_ids[30:])
    expected = [[index, 30 + index] for index in range(10)]
    assert find_overlapping_pairs(cohort, reference).tolist() == expected
    single_subject = compute_run_fingerprints([dparsf_runs[file_ids[0]]])
    assert find_overlapping_pairs(single_subject, reference).tolist() == [[0, 0]]


@example(seed=0, n_subjects=10, n_edges=2000)
@example(seed=0, n_subjects=16, n_edges=2000)
@given(st.integers(0, 99), st.integers(10, 80), st.sampled_from([3, 120, 2000]))
def test_only_duplicates_match_despite_shared_effects(seed, n_subjects, n_edges):
    """Neither a site effect nor shared empty regions produce a match."""
    rng = np.random.default_rng(seed)
    site_effects = rng.standard_normal((2, n_edges))[np.arange(n_subjects) % 2]
    edges = rng.standard_normal((n_subjects, n_edges)) + site_effects + 3
    edges[2:4, : n_edges // 3] = 0
    edges[-1] = edges[0]
    matches = match_fingerprints(compute_fingerprints(edges))
    assert matches.same_scan_pairs.tolist() == [[0, n_subjects - 1]]
    assert matches.same_subject_pairs.tolist() == [[0, n_subjects - 1]]
