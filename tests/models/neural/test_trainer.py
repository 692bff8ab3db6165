"""The batched training loop, its optimisers and its checkpoints."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, mse_loss

from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.decomposition import Features, fit_pca
from asd_bidsapp.models.neural import trainer
from asd_bidsapp.models.neural.architecture import TrainingStage
from asd_bidsapp.models.neural.functional import (
    Examples,
    GaussianNoise,
    MaskingNoise,
    Objective,
    ProjectedMaskingNoise,
    compute_cross_entropy,
    compute_squared_error,
    initialise_layers,
    run_forward_pass,
)
from asd_bidsapp.models.neural.trainer import NetworkJob, _generate_epoch_draws, train_networks
from asd_bidsapp.models.presets import build_presets
from tests.support.classifiers import (
    CPU,
    fit_classifier,
    make_classification,
    make_training_set,
    shrink_network,
)

DEVICE = torch.device("cpu")
SGD_STAGE = TrainingStage(
    optimiser="sgd", learning_rate=0.05, batch_size=32, epochs=6, momentum=(0.1, 0.9)
)
CROSS_ENTROPY = Objective(compute_cross_entropy)
OPTIMISERS = {
    "sgd": (replace(SGD_STAGE, momentum=(0, 0)), torch.optim.SGD),
    "momentum": (SGD_STAGE, torch.optim.SGD),
    "adam": (replace(SGD_STAGE, optimiser="adam", learning_rate=0.01), torch.optim.Adam),
}


def make_job(values, labels, seed=0, parameters=None):
    inputs = torch.as_tensor(values, dtype=torch.float32)
    if parameters is None:
        widths = [inputs.shape[1], 16, 2]
        parameters = initialise_layers(widths, np.random.default_rng(seed), DEVICE)
    examples = Examples(inputs, torch.eye(2)[labels], torch.ones(len(labels)))
    return NetworkJob(parameters, examples, seed)


def train_network(job, stage, objective):
    (network,) = train_networks([job], stage, objective, CPU)
    return network


@pytest.mark.parametrize("is_autoencoder", [False, True])
@pytest.mark.parametrize("optimiser_name", OPTIMISERS)
def test_training_loop_matches_torch_optimisers(optimiser_name, is_autoencoder):
    """With masked inputs, dropout on one of two hidden layers, and a short last batch."""
    stage, optimiser_class = OPTIMISERS[optimiser_name]
    values, labels = make_classification(70, 20)
    inputs, masking, dropout = torch.as_tensor(values), MaskingNoise(0.3), MaskingNoise(0.4)
    targets = inputs if is_autoencoder else torch.eye(2)[labels]
    parameters = initialise_layers([20, 16, 8, targets.shape[1]], np.random.default_rng(0), DEVICE)
    job = NetworkJob(parameters, Examples(inputs, targets, torch.ones(70)), seed=0)
    loss_function = compute_squared_error if is_autoencoder else compute_cross_entropy
    objective = Objective(loss_function, masking, [dropout])

    expected_parameters = [tensor.clone().requires_grad_() for tensor in parameters]
    w1, b1, w2, b2, w3, b3 = expected_parameters
    optimiser = optimiser_class(expected_parameters, lr=stage.learning_rate)
    expected_losses = np.zeros(stage.epochs)
    torch_loss_function = mse_loss if is_autoencoder else cross_entropy
    draws = _generate_epoch_draws([(0, job.examples)], 0, objective)
    for epoch, momentum in enumerate(np.linspace(*stage.momentum, stage.epochs)):
        optimiser.param_groups[0]["momentum"] = momentum
        for rows, masking_offsets, dropout_offsets in next(draws)[:, 0].split(32, dim=1):
            masked_inputs = inputs[rows] * masking.build_mask(inputs[rows], masking_offsets)
            hidden = torch.tanh(masked_inputs @ w1 + b1)
            masked_hidden = hidden * dropout.build_mask(hidden, dropout_offsets)
            outputs = torch.tanh(masked_hidden @ w2 + b2) @ w3 + b3
            loss = torch_loss_function(outputs, targets[rows], reduction="sum")
            optimiser.zero_grad()
            (loss / 32).backward()
            optimiser.step()
            expected_losses[epoch] += loss.item() / 70

    actual = train_network(job, stage, objective)
    torch.testing.assert_close(actual.parameters, expected_parameters, atol=2e-5, rtol=1e-4)
    np.testing.assert_allclose(actual.loss_curves[0], expected_losses, rtol=1e-4)


@pytest.mark.parametrize(
    "noise", [ProjectedMaskingNoise(0.7, 100), GaussianNoise(0.5), MaskingNoise(0.3)]
)
def test_padded_batch_matches_separate_training(noise):
    shapes = [(70, 20), (66, 17), (95, 23), (20, 20)]
    jobs = [
        make_job(*make_classification(*shape, seed=seed), seed) for seed, shape in enumerate(shapes)
    ]
    objective = Objective(compute_cross_entropy, noise, [MaskingNoise(0.4)])
    for job, actual in zip(jobs, train_networks(jobs, SGD_STAGE, objective, CPU), strict=True):
        expected = train_network(job, SGD_STAGE, objective)
        torch.testing.assert_close(actual.parameters, expected.parameters, atol=1e-5, rtol=1e-4)
        np.testing.assert_allclose(actual.loss_curves, expected.loss_curves, rtol=1e-4)


def test_sgd_on_components_matches_feature_space():
    values, labels = make_classification(80, 500)
    rows = np.arange(60)
    projection = fit_pca(Features(values), rows)
    objective = Objective(compute_cross_entropy, dropout=[MaskingNoise(0.4)])

    def compute_outputs(job, inputs):
        network = train_network(job, SGD_STAGE, objective)
        return run_forward_pass(network.parameters, torch.tensor(inputs).float())

    component_job = make_job(projection.coordinates[rows], labels[rows])
    component_weights, *other_parameters = component_job.parameters
    weights = torch.as_tensor(projection.project_to_feature_space(component_weights.numpy()))
    centred = values - projection.compute_centre()
    feature_job = make_job(centred[rows], labels[rows], parameters=[weights, *other_parameters])

    actual = compute_outputs(component_job, projection.coordinates)
    assert actual.std() > 0.05
    torch.testing.assert_close(actual, compute_outputs(feature_job, centred), atol=1e-5, rtol=1e-4)


def test_learning_rate_factor_applies_per_network():
    job = make_job(*make_classification(64, 20))
    jobs = [replace(job, learning_rate_factor=3), job]
    networks = train_networks(jobs, SGD_STAGE, CROSS_ENTROPY, CPU)
    for actual, factor in zip(networks, (3, 1), strict=True):
        stage = replace(SGD_STAGE, learning_rate=factor * SGD_STAGE.learning_rate)
        expected = train_network(job, stage, CROSS_ENTROPY)
        torch.testing.assert_close(actual.parameters, expected.parameters, atol=1e-5, rtol=1e-4)


def test_keep_best_returns_lowest_validation_loss():
    job = make_job(*make_classification(64, 20, effect=0))
    validation = make_job(*make_classification(64, 20, effect=0, seed=1)).examples
    stage = TrainingStage(
        optimiser="adam", learning_rate=0.05, batch_size=32, epochs=40, keep_best="loss"
    )
    network = train_network(replace(job, validation=validation), stage, CROSS_ENTROPY)
    outputs = run_forward_pass(network.parameters, validation.inputs)
    actual = compute_cross_entropy(outputs, validation.targets).values.mean()
    _, validation_curve = network.loss_curves
    assert actual == pytest.approx(validation_curve.min(), rel=1e-5)
    assert validation_curve.min() < 0.8 * validation_curve[-1]


def test_interrupted_training_resumes_from_checkpoints(tmp_path, monkeypatch):
    training_set = make_training_set(*make_classification(), np.arange(60))
    classifier = shrink_network(build_presets("paper")["heinsfeld-dae"].classifier)
    expected = fit_classifier(classifier, training_set)
    started_epochs = []

    def generate_draws_and_interrupt(seeded_examples, first_epoch, objective):
        epoch_draws = _generate_epoch_draws(seeded_examples, first_epoch, objective)
        for epoch, draws in enumerate(epoch_draws, first_epoch):
            started_epochs.append(epoch)
            if len(started_epochs) in (10, 50, 80):
                raise KeyboardInterrupt
            yield draws

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL", 0)
    monkeypatch.setattr(trainer, "_generate_epoch_draws", generate_draws_and_interrupt)
    runtime = Runtime("cpu", checkpoint_directory=tmp_path)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            fit_classifier(classifier, training_set, runtime)
    actual = fit_classifier(classifier, training_set, runtime)
    np.testing.assert_array_equal(actual.logits, expected.logits)
    # Three stages of 30 epochs, and one repeated epoch for each interruption.
    assert sum(epoch < 30 for epoch in started_epochs) == 90 + 3
