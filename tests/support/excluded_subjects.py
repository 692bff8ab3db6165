"""A simulated dataset that has a subject for each kind of exclusion."""

import numpy as np

from tests.support.cohorts import create_dataset, make_phenotypes, simulate_time_series

EXPECTED_REASONS = {
    "sub-001": "head motion: mean displacement 0.600 mm is over 0.55",
    "sub-002": "too short: 39 volumes, of 40 needed",
    "sub-003": "empty regions: 13 of 24",
    "sub-005": "excluded at the participant level: only 100 s are left",
    "sub-008": "another diagnosis: ADHD",
    "sub-009": "no diagnosis: the cell is empty, so the scans serve only for pretraining",
    "sub-098": "no diagnosis: not in the phenotypes",
    "sub-099": "no time series: none for Toy (simple)",
}


def create_dataset_with_exclusions(directory):
    """Return a dataset of 42 subjects, of which those in `EXPECTED_REASONS` are excluded.

    sub-004 has the maximum number of empty regions, sub-006 has one excluded run of two, and
    sub-007 has high motion in a run that was denoised upstream.
    """
    dataset = create_dataset(directory, make_phenotypes(40)).add_view()
    rng = np.random.default_rng(0)
    half_empty, mostly_empty = simulate_time_series(rng, 0), simulate_time_series(rng, 0)
    half_empty[:, :12], mostly_empty[:, :13] = np.nan, np.nan
    dataset.add_run("sub-001", simulate_time_series(rng, 0), mean_fd=0.6)
    dataset.add_run("sub-002", simulate_time_series(rng, 0, n_volumes=39))
    dataset.add_run("sub-003", mostly_empty)
    dataset.add_run("sub-004", half_empty)
    dataset.add_run("sub-005", simulate_time_series(rng, 0), exclusion="only 100 s are left")
    dataset.add_run("sub-006", simulate_time_series(rng, 0), mean_fd=0.9, entities={"run": "2"})
    dataset.add_run("sub-007", simulate_time_series(rng, 0), mean_fd=0.9, is_denoised_upstream=True)
    dataset.add_run("sub-098", simulate_time_series(rng, 0))
    dataset.phenotypes.loc[[7, 8], "diagnosis"] = ["ADHD", None]
    dataset.phenotypes.loc[40] = ["sub-099", "ASD", "A", 9, "M"]
    dataset.save_phenotypes()
    return dataset
