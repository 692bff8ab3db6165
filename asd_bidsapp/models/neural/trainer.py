"""The training loop, which trains many networks with batched matrix products on a CPU or GPU.

Networks of different sizes are padded with zeros, which receive no gradient, so batching does not
change what a network learns. Nothing is copied from the device within an epoch. A long stage
resumes from a checkpoint, and an epoch can be captured as one CUDA graph, which avoids launching
each small kernel separately.
"""

import hashlib
import io
import logging
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.neural.architecture import TrainingStage
from asd_bidsapp.models.neural.functional import (
    NOISE_OFFSET_COUNT,
    Examples,
    Objective,
    compute_zero_one_loss,
    run_forward_pass,
    stack_padded,
    unstack_padded,
)
from asd_bidsapp.models.neural.optimisers import Optimiser, create_optimiser, run_training_step
from asd_bidsapp.utils.filesystem import write_file

logger = logging.getLogger(__name__)


CHECKPOINT_INTERVAL = 120.0
"""Seconds between saves. A shorter stage writes no checkpoint."""


class Checkpoint:
    """Periodic snapshot of `tensors` at `path`. A `path` of None disables it."""

    def __init__(self, path: Path | None, tensors: list[Tensor]) -> None:
        self.path, self.tensors = path, tensors
        self.last_save_time = time.monotonic()

    def restore(self) -> int:
        """Load any saved values into `tensors`, and return the number of completed epochs."""
        if self.path is None or not self.path.exists():
            return 0
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        for tensor, values in zip(self.tensors, state["tensors"], strict=True):
            tensor.copy_(values)
        return state["epochs"]

    def save_if_due(self, completed_epochs: int, is_finished: bool) -> None:
        """Save after `CHECKPOINT_INTERVAL`, or update an existing checkpoint if `is_finished`."""
        if self.path is None:
            return
        if time.monotonic() - self.last_save_time >= CHECKPOINT_INTERVAL or (
            is_finished and self.path.exists()
        ):
            buffer = io.BytesIO()
            torch.save({"epochs": completed_epochs, "tensors": self.tensors}, buffer)
            write_file(self.path, buffer.getvalue())
            logger.info("Saved a checkpoint after epoch %d.", completed_epochs)
            self.last_save_time = time.monotonic()


class GraphedEpoch:
    """A wrapper that replays `run_epoch` as a CUDA graph, with a static input buffer.

    A graph freezes scalars such as the learning rate. An epoch therefore runs eagerly when the
    result of `get_hyperparameters` changes, and is captured when that result repeats.
    """

    def __init__(
        self, run_epoch: Callable[[Tensor], Tensor], get_hyperparameters: Callable[[], Hashable]
    ) -> None:
        self.run_epoch, self.get_hyperparameters = run_epoch, get_hyperparameters
        self.last_hyperparameters: Hashable = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, draws: Tensor) -> Tensor:
        """Train for one epoch with the random `draws`, and return each network's mean loss."""
        if self.get_hyperparameters() != self.last_hyperparameters:
            self.last_hyperparameters, self.graph = self.get_hyperparameters(), None
            return self.run_epoch(draws)
        with torch.cuda.device(draws.device):
            if self.graph is None:
                self.graph, self.draws = torch.cuda.CUDAGraph(), draws.clone()
                with torch.cuda.graph(self.graph, stream=torch.cuda.Stream()):
                    self.losses = self.run_epoch(self.draws)
            self.draws.copy_(draws)
            self.graph.replay()
        return self.losses


EPOCHS_PER_DRAW = 20
"""Epochs per random generator. Seeding every epoch would take a third of a small cohort's time."""


@dataclass(frozen=True)
class NetworkJob:
    """The initial parameters and the training data of one network."""

    parameters: list[Tensor]
    examples: Examples
    seed: int
    validation: Examples | None = None
    name: str = ""
    """Identifier that is unique within the checkpoint directory."""
    learning_rate_factor: float = 1.0
    """Multiplier of this network's gradient, and hence of its SGD learning rate."""


class TrainedNetwork(NamedTuple):
    """The result of a `NetworkJob`."""

    parameters: list[Tensor]
    loss_curves: np.ndarray
    """Shape (1 or 2, n_epochs): the training loss and, with `keep_best`, the validation metric."""


def train_networks(
    jobs: Sequence[NetworkJob], stage: TrainingStage, objective: Objective, runtime: Runtime
) -> list[TrainedNetwork]:
    """Train the network of each of `jobs` for one `stage`, and return the results in order."""
    # Networks can share a batch only if they have the same number of steps per epoch.
    indices_by_step_count: dict[int, list[int]] = {}
    for index, job in enumerate(jobs):
        indices_by_step_count.setdefault(
            (len(job.examples.inputs) - 1) // stage.batch_size, []
        ).append(index)
    trained_networks: dict[int, TrainedNetwork] = {}
    for indices in indices_by_step_count.values():
        results = _train_batch([jobs[index] for index in indices], stage, objective, runtime)
        trained_networks.update(zip(indices, results, strict=True))
    return [trained_networks[index] for index in range(len(jobs))]


def _train_batch(
    jobs: Sequence[NetworkJob], stage: TrainingStage, objective: Objective, runtime: Runtime
) -> list[TrainedNetwork]:
    parameters = stack_padded([job.parameters for job in jobs])
    optimiser = create_optimiser(stage, parameters)
    run_epoch = _build_epoch_function(jobs, stage.batch_size, objective, optimiser)
    if "graphs" in runtime.speedups:
        run_epoch = GraphedEpoch(run_epoch, lambda: (optimiser.learning_rate, optimiser.momentum))
    validate = _build_validation_function(jobs, stage, objective)
    best_parameters = [tensor.clone() for tensor in parameters] if validate else parameters
    epoch_count = stage.count_epochs(max(len(job.examples.inputs) for job in jobs))
    loss_curves = parameters[0].new_zeros(2, epoch_count, len(jobs))

    digest = hashlib.sha256(repr([job.name for job in jobs]).encode()).hexdigest()
    state = [*parameters, *optimiser.state, *best_parameters, loss_curves]
    checkpoint = Checkpoint(
        runtime.checkpoint_directory and runtime.checkpoint_directory / f"{digest}.pt", state
    )
    completed_epochs = checkpoint.restore()

    momenta = np.linspace(*stage.momentum, epoch_count).tolist()
    epoch_draws = _generate_epoch_draws(
        [(job.seed, job.examples) for job in jobs], completed_epochs, objective
    )
    for epoch, draws in zip(range(completed_epochs, epoch_count), epoch_draws, strict=False):
        optimiser.learning_rate, optimiser.momentum = (
            stage.compute_learning_rate(epoch / epoch_count),
            momenta[epoch],
        )
        loss_curves[0, epoch] = run_epoch(draws)
        if validate:
            loss_curves[1, epoch] = validate(parameters)
            has_improved = loss_curves[1, epoch] <= loss_curves[1, : epoch + 1].amin(dim=0)
            for best_tensor, current_tensor in zip(best_parameters, parameters, strict=True):
                torch.where(
                    has_improved[:, None, None], current_tensor, best_tensor, out=best_tensor
                )
        checkpoint.save_if_due(epoch + 1, is_finished=epoch + 1 == epoch_count)

    history = loss_curves.cpu().numpy()
    return [
        TrainedNetwork(
            unstack_padded(best_parameters, index, job.parameters),
            history[: 2 if validate else 1, :, index],
        )
        for index, job in enumerate(jobs)
    ]


def _build_epoch_function(
    jobs: Sequence[NetworkJob], batch_size: int, objective: Objective, optimiser: Optimiser
) -> Callable[[Tensor], Tensor]:
    """Return a function that trains on one epoch's draws and returns each network's mean loss."""
    inputs, targets, weights = stack_padded([job.examples for job in jobs])
    example_counts, input_mask = (weights > 0).sum(dim=1), _compute_input_mask(inputs)
    scales = inputs.new_tensor([job.learning_rate_factor for job in jobs]) / example_counts.clamp(
        max=batch_size
    )
    flat_tensors = [tensor.flatten(0, 1) for tensor in (inputs, targets, weights * scales[:, None])]
    row_offsets = inputs.shape[1] * torch.arange(len(jobs), device=inputs.device)[:, None]

    def run_epoch(draws: Tensor) -> Tensor:
        losses = []
        for order, noise_offsets, *dropout_offsets in draws.split(batch_size, dim=-1):
            rows = (order + row_offsets).flatten()
            batch = Examples(
                *(tensor.index_select(0, rows).unflatten(0, order.shape) for tensor in flat_tensors)
            )
            if objective.noise:
                batch = batch._replace(
                    inputs=objective.noise(batch.inputs, noise_offsets, input_mask)
                )
            losses.append(run_training_step(batch, objective, dropout_offsets, optimiser))
        return (torch.cat(losses, dim=1) * weights.gather(1, draws[0])).sum(dim=1) / example_counts

    return run_epoch


def _compute_input_mask(inputs: Tensor) -> Tensor:
    """Return 1 for each input of a network that is ever non-zero, and 0 for padding."""
    return inputs.abs().amax(dim=1, keepdim=True).sign()


def _build_validation_function(
    jobs: Sequence[NetworkJob], stage: TrainingStage, objective: Objective
) -> Callable[[list[Tensor]], Tensor] | None:
    """Return a function that computes each network's validation metric, where lower is better."""
    if not stage.keep_best:
        return None
    validation_sets = [(job.seed, job.validation) for job in jobs if job.validation]
    inputs, targets, weights = stack_padded([examples for _, examples in validation_sets])
    # An autoencoder is validated with the same input noise in every epoch. Dropout is disabled.
    if objective.noise:
        offsets = next(_generate_epoch_draws(validation_sets, stage.epochs, objective))[1]
        inputs = objective.noise(inputs, offsets, _compute_input_mask(inputs))

    def validate(parameters: list[Tensor]) -> Tensor:
        outputs = run_forward_pass(parameters, inputs)
        if stage.keep_best == "accuracy":
            errors = compute_zero_one_loss(outputs, targets)
        else:
            errors = objective.loss_function(outputs, targets).values
        # Sum in double precision and round, so that padding cannot break a tie between epochs.
        return ((errors * weights).double().sum(dim=1) / weights.double().sum(dim=1)).float()

    return validate


def _generate_epoch_draws(
    seeded_examples: Sequence[tuple[int, Examples]], first_epoch: int, objective: Objective
) -> Iterator[Tensor]:
    """Yield the random draws of each epoch, starting from `first_epoch`.

    Each has shape (1 + noise_count, n_networks, n_examples): the order of the examples, followed by
    the noise table offsets for the inputs and for each dropout layer.
    """
    noise_count = 1 + len(objective.dropout)
    example_counts = [len(examples.inputs) for _, examples in seeded_examples]
    first_block, skipped_epochs = divmod(first_epoch, EPOCHS_PER_DRAW)
    for block in count(first_block):
        draws = np.tile(
            np.arange(max(example_counts)),
            (EPOCHS_PER_DRAW, 1 + noise_count, len(seeded_examples), 1),
        )
        for index, ((seed, _), example_count) in enumerate(
            zip(seeded_examples, example_counts, strict=True)
        ):
            rng = np.random.default_rng([seed, block])
            network_draws = draws[:, :, index, :example_count]
            network_draws[:, 0] = rng.permuted(network_draws[:, 0], axis=1)
            network_draws[:, 1:] = rng.integers(
                NOISE_OFFSET_COUNT, size=(EPOCHS_PER_DRAW, noise_count, example_count)
            )
        yield from torch.as_tensor(draws, device=seeded_examples[0][1].inputs.device)[
            skipped_epochs:
        ]
        skipped_epochs = 0
