"""Saved models of each released format load, and reproduce their stored probabilities.

The fixtures are simulated. Never regenerate one: a new format version adds a directory.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from nilearn.signal import clean
from scipy.signal import resample_poly

from asd_bidsapp import apply_model
from asd_bidsapp.estimators import load_model
from asd_bidsapp.io.derivatives.model_format import FORMAT_VERSION
from asd_bidsapp.timeseries.resampling import TimeSeries

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "models"


@pytest.fixture(params=[1, 2])
def legacy_model(request):
    return load_model(FIXTURE_DIRECTORY / f"format-{request.param}" / "models" / "ensemble")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("model_name", ["ensemble", "yin-dnn", "confounds"])
def test_stored_model_reproduces_probabilities(version, model_name, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / f"format-{version}", tmp_path / "stored")
    results = apply_model(directory / "models" / model_name, directory / "out", bids_dir=directory)
    expected = json.loads((directory / "probabilities.json").read_text())[model_name]
    assert results.predictions["probability"].tolist() == pytest.approx(expected, abs=1e-4)


def test_legacy_model_resamples_other_repetition_times(legacy_model):
    member, view = legacy_model.saved.members[0], legacy_model.views[0]
    noise = np.random.default_rng(0).standard_normal((200, len(member.regions.names)))
    run = clean(noise, t_r=2.0, high_pass=0.02, low_pass=0.1, standardize=None)
    expected = legacy_model.decision_function([{view: run}])
    assert legacy_model.decision_function([{view: TimeSeries(run, 2.0)}]) == expected
    multiband_run = TimeSeries(resample_poly(run, 5, 2), 0.8)
    actual = legacy_model.decision_function([{view: multiband_run}])
    assert actual == pytest.approx(expected, abs=0.3)


def test_legacy_model_imputes_empty_regions(legacy_model):
    member = legacy_model.saved.members[0]
    centre = member.predictor.centre
    is_observed = np.arange(len(centre)) % 3 > 0
    assert member.compute_logit(centre * is_observed, None) == member.compute_logit(centre, None)
