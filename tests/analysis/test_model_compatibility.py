"""Saved models on scans whose atlas, denoising or acquisition differs from the training data."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from asd_bidsapp.errors import DataError
from asd_bidsapp.estimators import load_model
from asd_bidsapp.io.derivatives.sidecar import Denoising
from asd_bidsapp.timeseries.resampling import TimeSeries
from tests.support.acquisitions import (
    BAND_PASS_DENOISING,
    REGION_COUNT,
    to_multiband,
    write_dataset,
)
from tests.support.cohorts import (
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)
from tests.support.results import render_report_without_figures

DENOISING_NOTE = "may not carry over"


def test_different_atlas_is_rejected_despite_allow_mismatch(
    ridge_directory, new_dataset, apply_model
):
    new_dataset.add_view(seed=1, regions=make_regions(atlas="Other"))
    with pytest.raises(DataError, match="needs another atlas") as error:
        apply_model(ridge_directory, new_dataset, allow_mismatch=True)
    assert shlex.split(str(error.value).splitlines()[-1]) == [
        *("asd-bidsapp", str(new_dataset.bids_directory), str(new_dataset.output_directory)),
        *("participant", "--atlases", "Toy", "--denoise-strategy", "simple"),
    ]


def test_different_denoising_requires_allow_mismatch(ridge_directory, new_dataset, apply_model):
    new_dataset.add_view(seed=1, strategy="36P")
    with pytest.raises(DataError, match=r"--denoise-strategy simple\n.*--allow-mismatch"):
        apply_model(ridge_directory, new_dataset)
    results = apply_model(ridge_directory, new_dataset, allow_mismatch=True)
    assert DENOISING_NOTE in render_report_without_figures(results)


def test_renamed_equivalent_denoising_is_accepted(ridge_directory, new_dataset, apply_model):
    new_dataset.add_view(seed=1, strategy="36P")
    new_dataset.add_view(seed=1, denoising=Denoising(name="same", identity="simple"))
    results = apply_model(ridge_directory, new_dataset)
    assert DENOISING_NOTE not in render_report_without_figures(results)


def test_run_shorter_than_window_requires_allow_mismatch(ridge_directory, new_dataset, apply_model):
    new_dataset.add_run("sub-001", simulate_time_series(np.random.default_rng(0), 0, n_volumes=60))
    with pytest.raises(DataError, match="60 volumes, of 78 needed"):
        apply_model(ridge_directory, new_dataset)
    results = apply_model(ridge_directory, new_dataset, allow_mismatch=True)
    assert "biases their scores" in render_report_without_figures(results)


def test_unknown_repetition_time_requires_allow_mismatch(
    model_directory, runs, apply_model, tmp_path
):
    dataset = write_dataset(tmp_path, runs, repetition_time=None)
    with pytest.raises(DataError, match=r"--repetition-time.*--allow-mismatch"):
        apply_model(model_directory, dataset)
    actual = apply_model(model_directory, dataset, allow_mismatch=True).predictions["probability"]
    expected = load_model(model_directory).predict_proba(runs)[:, 1]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_multiband_resampling_preserves_logits(model_directory, runs, apply_model, tmp_path):
    model, multiband_runs = load_model(model_directory), to_multiband(runs)
    expected = model.decision_function(runs)
    actual = model.decision_function([TimeSeries(run, 0.8) for run in multiband_runs])
    assert np.corrcoef(actual, expected)[0, 1] > 0.95
    assert abs((actual - expected).mean()) < 0.15 * expected.std()

    dataset = write_dataset(tmp_path, multiband_runs, repetition_time=0.8)
    probabilities = apply_model(model_directory, dataset).predictions["probability"]
    np.testing.assert_allclose(probabilities, expit(actual), atol=1e-3)


def test_censored_runs_score_matches_estimator(model_directory, runs, apply_model, tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(1))
    indices = np.flatnonzero(np.arange(375) % 50 > 5)
    censored_runs = [TimeSeries(run[indices], 0.8, indices) for run in to_multiband(runs[:2])]
    for run_index, run in enumerate(censored_runs):
        dataset.add_run(
            "sub-001",
            run.values,
            entities={"run": str(run_index)},
            denoising=BAND_PASS_DENOISING,
            repetition_time=0.8,
            n_volumes=375,
            retained_volumes=tuple(indices.tolist()),
        )
    (actual,) = apply_model(model_directory, dataset).predictions["probability"]
    model = load_model(model_directory)
    assert actual == pytest.approx(model.predict_proba([censored_runs])[0, 1], abs=1e-3)
    contiguous_runs = [replace(run, volume_indices=None) for run in censored_runs]
    assert model.decision_function([censored_runs]) != model.decision_function([contiguous_runs])


def test_empty_uninformative_regions_preserve_mean_logit(model_directory, runs):
    model, has_signal = load_model(model_directory), np.arange(REGION_COUNT) < 32
    expected = model.decision_function(runs)
    actual = model.decision_function([np.where(has_signal, run, np.nan) for run in runs])
    assert abs((actual - expected).mean()) < 0.15 * expected.std()
