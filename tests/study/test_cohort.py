"""Inclusion and exclusion of subjects, and the training sets that follow from the cohort."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.sidecar import Denoising
from tests.support.cohorts import (
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)
from tests.support.excluded_subjects import EXPECTED_REASONS, create_dataset_with_exclusions


@pytest.fixture
def dataset(tmp_path):
    return create_dataset(tmp_path, make_phenotypes(40)).add_view()


def test_cohort_table_records_each_exclusion_reason(tmp_path):
    study = create_dataset_with_exclusions(tmp_path).load_study(no_cache=True)
    cohort = study.to_cohort_table().set_index("participant_id")
    assert cohort["reason"].dropna().to_dict() == EXPECTED_REASONS
    assert len(cohort) == 42
    assert "run-2" in cohort.loc["sub-006", "runs_left_out"]


@pytest.mark.parametrize(
    ("fields", "setting_name"),
    [
        ({"settings": {"MinCoverage": 0.9}}, "MinCoverage"),
        ({"denoising": Denoising(name="simple", identity="filtered")}, "denoising"),
        ({"regions": make_regions(24, "To-y")}, "regions"),
    ],
)
def test_runs_with_different_settings_are_rejected(tmp_path, fields, setting_name):
    dataset = create_dataset(tmp_path, make_phenotypes(10)).add_view()
    dataset.add_run("sub-007", simulate_time_series(np.random.default_rng(0), 0), **fields)
    message = rf"sub-007_task-rest were extracted with different settings \({setting_name}\)"
    with pytest.raises(DataError, match=message):
        dataset.load_study(no_cache=True)


def test_outer_and_inner_splits_preserve_families(dataset):
    families = np.arange(40) // 2
    families[[1, 2]] = [1, 0]  # Two families span the sites A and B.
    dataset.phenotypes["FamilyID"] = families
    dataset.save_phenotypes()
    plan = asd.plan_analysis(dataset.load_study(no_cache=True), ["ridge"], folds=5, repeats=1)
    training_sets = [task.build_training_set(1)[0] for task in plan.tasks]
    assert len(training_sets) == 5 + 3 + 1
    for training_set in training_sets[:5]:
        training_families = families[training_set.rows]
        assert set(np.bincount(training_families)) <= {0, 2}
        inner_folds = pd.Series(training_set.assign_inner_folds(5))
        assert inner_folds.groupby(training_families).nunique().max() == 1
    for site, training_set in zip("ABC", training_sets[5:8], strict=True):
        test_families = families[dataset.phenotypes["site"] == site]
        assert set(families[training_set.rows]).isdisjoint(test_families)


def test_pretraining_omits_test_site_and_test_duplicates(dataset):
    dataset.phenotypes.loc[38:, "diagnosis"] = None  # Both subjects are from site B.
    dataset.save_phenotypes()
    for participant_id in ("sub-001", "sub-040"):
        dataset.add_run(participant_id, simulate_time_series(np.random.default_rng(3), 0))
    tasks = asd.plan_analysis(dataset.load_study(no_cache=True), ["dae"], folds=2, repeats=1).tasks
    for task in tasks[:2]:
        assert task.unlabelled_rows.tolist() == ([38, 39] if 0 in task.rows else [38])
    assert [task.unlabelled_rows.tolist() for task in tasks[2:]] == [[38], [], [38, 39], [38, 39]]


def test_default_selection_ignores_other_views_and_tasks(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(20)).add_view()
    expected = dataset.load_study(no_cache=True).features()
    dataset.add_view(effect=0, strategy="36P")
    dataset.add_view(effect=0, entities={"task": "motor"})
    dataset.add_view(effect=0, regions=make_regions(atlas="Zed"))
    study = dataset.load_study(models=["ridge"], no_cache=True)
    assert list(map(str, study.views)) == ["Toy (simple)"]
    assert (study.cohort["runs"] == 1).all()
    assert study.features().equals(expected)


def test_too_few_testable_subjects_are_rejected(tmp_path):
    atlas_subjects = tuple(f"{number:03}" for number in range(25))
    regions = replace(make_regions(), training_subjects=atlas_subjects)
    dataset = create_dataset(tmp_path, make_phenotypes(40)).add_view(regions=regions)
    with pytest.raises(DataError, match="That leaves 16 to test"):
        asd.plan_analysis(dataset.load_study(no_cache=True), folds=5, repeats=1)


def test_small_atlas_yields_no_false_duplicates(tmp_path):
    dataset = create_dataset(tmp_path)
    runs = np.random.default_rng(0).standard_normal((59, 80, 3))
    participant_ids = dataset.phenotypes["participant_id"]
    for participant_id, values in zip(participant_ids, [*runs, runs[0]], strict=True):
        dataset.add_run(participant_id, values)
    duplicates = dataset.load_study(no_cache=True).to_cohort_table()["duplicate_of"]
    assert duplicates.dropna().tolist() == ["sub-060", "sub-001"]
