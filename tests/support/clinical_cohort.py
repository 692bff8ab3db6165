"""A simulated cohort with clinical variables, predefined folds and an exclusion list."""

import numpy as np

from tests.support.cohorts import (
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)

MISSING_VALUE = -9999
CONDITIONS = ("age<28", "hand!=both")


def make_clinical_phenotypes(subject_count=72):
    phenotypes, rng = make_phenotypes(subject_count), np.random.default_rng(1)
    is_case = phenotypes["diagnosis"] == "ASD"
    iq = (rng.normal(110, 10, subject_count) - 8 * is_case).round()
    return phenotypes.assign(
        FIQ=np.where(np.arange(subject_count) % 12 == 5, MISSING_VALUE, iq),
        ADOS=np.where(is_case, rng.integers(4, 20, subject_count), MISSING_VALUE),
        hand=rng.choice(["L", "R", "both"], subject_count),
        split=np.resize(["train", "train", "Train", "Train", "TEST", "test"], subject_count),
        fold=np.arange(subject_count) // 2 % 3 * 10,
    )


def create_clinical_dataset(directory):
    """Return a dataset whose effect is proportional to ADOS, with two runs for sub-001."""
    phenotypes, regions = make_clinical_phenotypes(), make_regions(centres=True)
    dataset = create_dataset(directory, phenotypes)
    dataset.add_view(effect=phenotypes["ADOS"].clip(0) / 14, regions=regions)
    second_run = simulate_time_series(np.random.default_rng(9), 1)
    dataset.add_run("sub-001", second_run, entities={"run": "02"}, regions=regions)
    return dataset


def write_exclusion_list(directory):
    """Write a list that excludes sub-002, sub-003 and the second run of sub-001."""
    path = directory / "exclude.txt"
    path.write_text("sub-002\tasleep\n3\nsub-001_task-rest_run-2 ghosting\n")
    return path


def select_included_subjects(phenotypes):
    """Return the rows that meet `CONDITIONS` and are not on the exclusion list."""
    subject_table = phenotypes.set_index("participant_id").replace(MISSING_VALUE, np.nan)
    subject_table = subject_table.query("age < 28 and hand != 'both'")
    return subject_table.drop(["sub-002", "sub-003"], errors="ignore")
