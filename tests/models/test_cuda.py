"""Training on a real GPU. `pytest --noconftest` runs these without the imaging libraries."""

import numpy as np
import pytest
import torch

from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.neural import trainer
from asd_bidsapp.models.neural.optimisers import run_training_step
from asd_bidsapp.models.presets import DAE, build_presets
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

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available")
CUDA = Runtime("cuda")
CLASSIFIERS = {
    "dae": DAE.classifier,
    "paper": shrink_network(build_presets("paper")["dae"].classifier),
    "yin": build_presets()["yin-dnn"].classifier,
}


@pytest.fixture
def training_sets():
    values, labels = make_classification(300, 2000)
    features = Features(values)
    return [make_training_set(features, labels, np.arange(start, 250)) for start in (0, 1, 5, 100)]


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("speedups", [(), *((name,) for name in GPU_SPEEDUPS)])
def test_gpu_logits_match_cpu(name, speedups, training_sets):
    gpu_fits = list(CLASSIFIERS[name].fit_many(training_sets, Runtime("cuda", speedups=speedups)))
    cpu_fits = CLASSIFIERS[name].fit_many(training_sets, CPU)
    for actual, expected in zip(gpu_fits, cpu_fits, strict=True):
        np.testing.assert_allclose(actual.logits, expected.logits, rtol=0.02, atol=0.02)


def test_gpu_regression_matches_cpu():
    values, labels = make_regression(300, 2000)
    training_set = make_training_set(values, labels, np.arange(250), target=ContinuousTarget())
    actual, expected = (
        fit_classifier(DAE.classifier, training_set, runtime) for runtime in (CUDA, CPU)
    )
    np.testing.assert_allclose(actual.logits, expected.logits, atol=0.3)


def test_epoch_never_synchronises_with_gpu(training_sets, monkeypatch):
    """Synchronisation is an error from the first step of an epoch until its checkpoint."""

    def run_step_without_synchronisation(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        return run_training_step(*arguments)

    def allow_synchronisation(*_, **__):
        torch.cuda.set_sync_debug_mode("default")

    list(DAE.classifier.fit_many(training_sets[:1], CUDA))  # Uploads and caches the noise tables.
    monkeypatch.setattr(trainer, "run_training_step", run_step_without_synchronisation)
    monkeypatch.setattr(trainer.Checkpoint, "save_if_due", allow_synchronisation)
    try:
        assert len(list(DAE.classifier.fit_many(training_sets, CUDA))) == len(training_sets)
    finally:
        allow_synchronisation()
