"""The GPU code path, on a fake device. `test_cuda.py` has the tests that need a real GPU."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch

from asd_bidsapp.models import decomposition
from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.decomposition import Features, fit_pca
from asd_bidsapp.models.neural import batching, trainer
from asd_bidsapp.models.neural.autoencoder import pretrain_encoders
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.models.neural.device import choose_device
from asd_bidsapp.models.neural.trainer import _generate_epoch_draws
from asd_bidsapp.models.presets import build_presets
from asd_bidsapp.stats.target import ContinuousTarget
from asd_bidsapp.utils.resources import GPU_SPEEDUPS
from tests.support.classifiers import (
    CPU,
    fit_classifier,
    make_classification,
    make_regression,
    make_training_set,
    shrink_network,
)
from tests.support.fake_device import FakeCudaGraph, install_fake_device


def shorten_training(classifier):
    network = shrink_network(classifier).network
    return NetworkClassifier(network.replace_epochs([6] * len(network.stages)))


CLASSIFIERS = {
    "dae": shorten_training(build_presets()["dae"].classifier),
    "paper": shorten_training(build_presets("paper")["dae"].classifier),
    "yin": shorten_training(build_presets()["yin-dnn"].classifier),
}
CLASSIFIER_NAMES = ["dae", "yin", pytest.param("paper", marks=pytest.mark.slow)]
VALUES, LABELS = make_classification(70, 150)
TRAINING_SETS = [
    make_training_set(Features(VALUES), LABELS, np.arange(start, 60)) for start in (0, 1, 20)
]


@pytest.fixture
def fake_device(monkeypatch):
    with install_fake_device(monkeypatch) as device:
        yield device


def compute_logits(name, runtime):
    return np.array([fit.logits for fit in CLASSIFIERS[name].fit_many(TRAINING_SETS, runtime)])


def test_fake_device_raises_cuda_errors(fake_device):
    tensor = torch.ones(3, device="cuda")
    for mix_devices in (lambda: tensor + torch.ones(3), lambda: tensor * np.ones(3)):
        with pytest.raises((RuntimeError, TypeError), match=r"two devices|to numpy"):
            mix_devices()
    with pytest.raises(TypeError, match="to numpy"):
        np.asarray(tensor)
    assert (tensor + 1).cpu().numpy().tolist() == [2, 2, 2]
    for transfer in (tensor.sum().item, tensor.cpu, lambda: tensor[np.arange(2)]):
        with fake_device.forbid_transfers(), pytest.raises(RuntimeError, match="synchronises"):
            transfer()


@pytest.mark.parametrize("speedups", [(), tuple(GPU_SPEEDUPS)])
@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_device_logits_match_cpu(fake_device, name, speedups):
    actual = compute_logits(name, Runtime("cuda", speedups=speedups))
    np.testing.assert_allclose(actual, compute_logits(name, CPU), atol=2e-3, rtol=2e-3)
    assert "baddbmm_" in fake_device.operations
    assert bool(FakeCudaGraph.replay_count) == bool(speedups)
    assert ("linalg_solve" in fake_device.operations) == (name == "dae" and bool(speedups))


@pytest.mark.parametrize("name", ["dae", "mlp"])
def test_device_regression_matches_cpu(fake_device, name):
    classifier = shorten_training(build_presets()[name].classifier)
    training_set = make_training_set(*make_regression(70), np.arange(60), target=ContinuousTarget())
    actual = fit_classifier(classifier, training_set, Runtime("cuda"))
    expected = fit_classifier(classifier, training_set)
    np.testing.assert_allclose(actual.logits, expected.logits, atol=0.05)
    np.testing.assert_allclose(actual.held_out_logits, expected.held_out_logits, atol=0.05)
    assert "baddbmm_" in fake_device.operations


def test_choose_device_preloads_linear_algebra(fake_device):
    choose_device("cuda")
    assert "linalg_eigh" in fake_device.operations


@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_epoch_makes_no_device_transfers(fake_device, name, monkeypatch):
    """An epoch lasts from its random draws until its checkpoint, so it includes validation."""
    epoch_context, flags_at_checkpoint = ExitStack(), []

    def generate_draws_and_forbid_transfers(seeded_examples, first_epoch, objective):
        for draws in _generate_epoch_draws(seeded_examples, first_epoch, objective):
            if first_epoch == 0:  # The noise of a validation set is drawn from a later epoch.
                epoch_context.enter_context(fake_device.forbid_transfers())
            yield draws

    def allow_transfers(*_, **__):
        flags_at_checkpoint.append(fake_device.are_transfers_forbidden)
        epoch_context.close()

    compute_logits(name, Runtime("cuda"))  # Uploads and caches the noise tables.
    monkeypatch.setattr(trainer, "_generate_epoch_draws", generate_draws_and_forbid_transfers)
    monkeypatch.setattr(trainer.Checkpoint, "save_if_due", allow_transfers)
    compute_logits(name, Runtime("cuda"))
    assert set(flags_at_checkpoint) == {True}


def test_truncated_pca_on_device_matches_cpu(fake_device, monkeypatch):
    monkeypatch.setattr(decomposition, "MAX_RANK", 20)
    monkeypatch.setattr(decomposition, "MAX_EXACT_PCA_SUBJECTS", 40)
    features, rows = Features(VALUES), np.arange(60)
    actual = fit_pca(features, rows, lambda gram: torch.as_tensor(gram, device="cuda"))
    np.testing.assert_allclose(actual.coordinates, fit_pca(features, rows).coordinates, atol=5e-3)


def test_tf32_applies_only_during_requested_fit(fake_device, monkeypatch):
    precisions = []

    def record_precision(*arguments):
        precisions.append(torch.backends.cuda.matmul.fp32_precision)
        pretrain_encoders(*arguments)

    monkeypatch.setattr(batching, "pretrain_encoders", record_precision)
    tf32_runtime = Runtime("cuda", speedups=("tf32",))
    for runtime in (tf32_runtime, Runtime("cuda"), replace(tf32_runtime, device="cpu")):
        list(CLASSIFIERS["dae"].fit_many(TRAINING_SETS[:1], runtime))
    assert precisions == ["tf32", "ieee", "none"]
