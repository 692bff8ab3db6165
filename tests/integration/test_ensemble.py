"""The `ensemble` preset on subjects that lack some views, through the command."""

import numpy as np
import pytest

from asd_bidsapp.estimators import load_model
from tests.support.cohorts import (
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)

ENSEMBLE_OPTIONS = ("--models", "ensemble", "--schemes", "kfold", "--folds", 3, "--repeats", 1)


def test_ensemble_scores_subjects_with_any_view(tmp_path, run_app):
    dataset = create_dataset(tmp_path / "training")
    phenotypes = dataset.phenotypes
    dataset.add_view(effect=0.6, phenotypes=phenotypes[4:])
    dataset.add_view(
        effect=0.6,
        phenotypes=phenotypes[:-4],
        seed=1,
        n_regions=16,
        regions=make_regions(16, "Zed"),
    )
    dataset.add_view(effect=0.6, phenotypes=phenotypes[:6], seed=2, strategy="rare")
    exit_code, output = run_app(*dataset.command, *ENSEMBLE_OPTIONS)
    assert exit_code == 0, output
    assert "leaves out Toy (rare)" in output
    assert dataset.read_metric("ensemble", "n") == 60
    assert dataset.read_metric("ensemble") > 0.9
    assert dataset.read_table("edges").loc[0, "direction"] == "higher in ASD"

    new_dataset, rng = create_dataset(tmp_path / "new"), np.random.default_rng(5)
    views_by_subject = {
        "sub-001": {
            ("Toy", "simple"): simulate_time_series(rng, 0.6),
            ("Zed", "simple"): simulate_time_series(rng, 0.6, n_regions=16),
        },
        "sub-002": {("Zed", "simple"): simulate_time_series(rng, 0, n_regions=16)},
    }
    for participant_id, views in views_by_subject.items():
        for (atlas, _), values in views.items():
            regions = make_regions(values.shape[1], atlas)
            new_dataset.add_run(participant_id, values, regions=regions)
    model_directory = dataset.get_analysis_directory() / "models" / "ensemble"
    new_dataset.run_group_level("--apply-model", model_directory)
    actual = new_dataset.read_table("predictions", "applied")["probability"]
    expected = load_model(model_directory).predict_proba(list(views_by_subject.values()))[:, 1]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
def test_missing_view_does_not_predict_diagnosis(tmp_path):
    # The time series have no effect, but two thirds of the cases and no control lack one view.
    dataset = create_dataset(tmp_path, make_phenotypes(180)).add_view(effect=0)
    phenotypes = dataset.phenotypes
    has_view = (phenotypes["diagnosis"] != "ASD") | (phenotypes.index % 3 == 0)
    dataset.add_view(effect=0, phenotypes=phenotypes[has_view], seed=1, strategy="other")
    dataset.run_group_level(*ENSEMBLE_OPTIONS)
    assert dataset.read_metric("ensemble", "n") == 180
    assert abs(dataset.read_metric("ensemble") - 0.5) < 0.1
