"""Training with a reference study whose repetition time, regions or coverage differ."""

import json

import numpy as np
import pytest

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError
from asd_bidsapp.estimators import load_model
from tests.support.acquisitions import (
    permute_regions,
    simulate_runs,
    to_multiband,
    write_dataset,
    write_training_dataset,
)
from tests.support.results import KFOLD_KEYWORDS, save_without_figures


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    """Return an output directory with an analysis, whose settings locate the diagnoses."""
    dataset = write_training_dataset(tmp_path_factory.mktemp("reference"))
    results = asd.cross_validate(dataset.load_study(), ["ridge"], **KFOLD_KEYWORDS)
    save_without_figures(results, dataset.get_analysis_directory())
    return dataset.output_directory


def test_region_order_differing_from_reference_is_rejected(reference_directory, tmp_path):
    dataset = write_dataset(tmp_path, permute_regions(simulate_runs()))
    with pytest.raises(DataError, match="out of distribution"):
        dataset.load_study(reference=reference_directory)


def test_only_reference_requires_repetition_time(reference_directory, tmp_path):
    dataset = write_dataset(tmp_path, simulate_runs(), repetition_time=None)
    assert len(dataset.load_study().people) == 30
    with pytest.raises(DataError, match=r"--repetition-time.*--allow-mismatch"):
        dataset.load_study(reference=reference_directory)
    assert len(dataset.load_study(reference=reference_directory, allow_mismatch=True).people) == 30


def test_window_length_counts_acquired_volumes(reference_directory, tmp_path):
    dataset = write_dataset(tmp_path, to_multiband(simulate_runs()), repetition_time=0.8)
    assert dataset.load_study().window == 195
    assert dataset.load_study(window_length=100).window == 100
    resampled_study = dataset.load_study(reference=reference_directory, window_length=100)
    assert (resampled_study.interval, resampled_study.window) == (2.0, 40)
    assert resampled_study.to_settings()["window_length"] == 100


def test_saved_reference_model_reproduces_imputed_logits(reference_directory, tmp_path):
    runs = simulate_runs()
    runs[3][:, 5:9] = np.nan
    study = write_dataset(tmp_path, runs).load_study(reference=reference_directory)
    plan = asd.plan_analysis(study, ["ridge"], **KFOLD_KEYWORDS)
    fits = asd.run_fits(plan)
    models_directory = save_without_figures(asd.evaluate(plan, fits), tmp_path / "analysis")
    (final_fit,) = (
        fit
        for task, fit in zip(plan.tasks, fits, strict=True)
        if task.split_index is None and task.member.training_source == "both"
    )
    actual = load_model(models_directory / "ridge").decision_function(runs)
    np.testing.assert_allclose(actual, final_fit.logits, atol=1e-2)


def test_reference_leaves_target_only_model_unchanged(reference_directory, tmp_path):
    dataset = write_dataset(tmp_path, to_multiband(simulate_runs()), repetition_time=0.8)
    study = dataset.load_study(reference=reference_directory)
    results = asd.cross_validate(study, ["ridge"], **KFOLD_KEYWORDS)
    actual = results.predictions.query("model == 'ridge_lab-alone'")
    expected = asd.cross_validate(dataset.load_study(), ["ridge"], **KFOLD_KEYWORDS).predictions
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=1e-5)

    models_directory = save_without_figures(results, tmp_path / "analysis")
    for name, interval, window in [("ridge", 2.0, 78), ("ridge_lab-alone", 0.8, 195)]:
        description = json.loads((models_directory / name / "model.json").read_text())
        assert description["Members"][0]["Sampling"]["Interval"] == interval
        assert description["Window"] == window
