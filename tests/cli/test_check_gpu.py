"""The `check-gpu` tool, on a fake device."""

import re
from unittest import mock

import numpy as np
import pytest
import torch

from asd_bidsapp.cli import check_gpu, tools
from asd_bidsapp.cli.check_gpu import NETWORKS, Trial
from asd_bidsapp.errors import AppError
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from tests.support.classifiers import shrink_network
from tests.support.fake_device import install_fake_device

CORRECT, INCORRECT = np.array([0.2, 0.7]), np.array([0.2, 0.8])


@pytest.fixture
def fake_device(monkeypatch):
    networks = {
        title: shrink_network(NetworkClassifier(network)).network.replace_epochs([3, 3, 3])
        for title, network in NETWORKS.items()
    }
    constants = {"NETWORKS": networks, "SUBJECT_COUNT": 60, "EDGE_COUNT": 100, "FOLD_COUNT": 2}
    for name, value in constants.items():
        monkeypatch.setattr(check_gpu, name, value)
    with install_fake_device(monkeypatch) as device:
        yield device


def generate_report():
    return "\n".join(check_gpu.check_gpu())


def mock_trials(monkeypatch, trials):
    """Mock `trials`, keyed by device and speed-ups. Any other trial is correct and takes 10 s."""

    def get_trial(network, training_sets, runtime):
        return trials.get(" ".join([runtime.device, *runtime.speedups]), Trial(CORRECT, 10))

    monkeypatch.setattr(check_gpu, "_run_trial", get_trial)


def test_report_compares_each_speedup_with_baseline(fake_device):
    report = generate_report()
    for row_name in ("CPU", "GPU", r"GPU \+ decomposition", r"GPU \+ graphs", r"GPU \+ tf32"):
        assert len(re.findall(rf"(?m)^ *{row_name} +[\d.]+ +[\d.]+ +\S+ +agrees$", report)) == 2


def test_report_recommends_fastest_correct_speedups(fake_device, monkeypatch):
    trials = {
        "cuda decomposition": Trial(CORRECT, 8),
        "cuda graphs": Trial(CORRECT, 5),
        "cuda tf32": Trial(INCORRECT, 1),
        "cuda decomposition graphs": Trial(CORRECT, 4),
    }
    mock_trials(monkeypatch, trials)
    report = generate_report()
    assert re.search(r"tf32 +1.00 +10.00 +1.0e-01 +disagrees", report)
    assert report.endswith("Fastest here: --gpu-speedups decomposition graphs")


def test_marginal_speedup_is_not_recommended(fake_device, monkeypatch):
    mock_trials(monkeypatch, {"cuda graphs": Trial(CORRECT, 9.9)})
    assert generate_report().endswith("No further speed-up helps here.")


def test_failed_speedup_is_reported_in_table(fake_device, monkeypatch):
    error = RuntimeError("CUDA error: operation not permitted\nFor debugging")
    monkeypatch.setattr(torch.cuda, "CUDAGraph", mock.Mock(side_effect=error))
    report = generate_report()
    assert re.search(r"(?m)graphs .* fails: CUDA error: operation not permitted$", report)


@pytest.mark.parametrize("probabilities", [INCORRECT, INCORRECT * np.nan])
def test_incorrect_gpu_result_raises_error(fake_device, monkeypatch, probabilities):
    mock_trials(monkeypatch, {"cuda": Trial(probabilities, 1)})
    with pytest.raises(AppError, match=r"the GPU disagrees.*--device cpu"):
        generate_report()


def test_missing_gpu_exits_with_container_hint(monkeypatch, capfd):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert tools.main(["check-gpu"]) == 64
    assert "--nv" in capfd.readouterr().err
