"""Dense layers, noise and loss functions, for a batch of networks.

Layers are a flat list of tensors, in which weights of shape (n_inputs, n_outputs) alternate with
biases of shape (1, n_outputs). With an additional leading axis, the list is a batch of networks.

Noise and dropout are read from a fixed table, and a network draws only the offsets, from its seed.
Its noise is therefore the same on every device and in every batch, and costs only a copy.
`input_mask` is 1 for inputs and 0 for padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asd_bidsapp.models.predictor import Layer


def initialise_layers(
    widths: Sequence[int], rng: np.random.Generator, device: torch.device
) -> list[Tensor]:
    """Return layers with zero biases, and weights uniform within `1 / sqrt(n_inputs)` of zero.

    The weights are drawn on the CPU, so they are the same on every device.
    """
    parameters = []
    for n_inputs, n_outputs in pairwise(widths):
        uniform = torch.as_tensor(
            rng.random((n_outputs, n_inputs), dtype=np.float32), device=device
        )
        parameters += [(2 * uniform.mT - 1) * n_inputs**-0.5, uniform.new_zeros(1, n_outputs)]
    return parameters


def run_forward_pass(parameters: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Apply the layers to `inputs`, with tanh between consecutive layers."""
    for depth, (weights, biases) in enumerate(split_into_layers(parameters)):
        inputs = (inputs.tanh() if depth else inputs) @ weights + biases
    return inputs


def split_into_layers(parameters: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return the weights and biases of each layer as a pair."""
    return list(zip(parameters[::2], parameters[1::2], strict=True))


def stack_padded(tensor_lists: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Stack the corresponding tensors of `tensor_lists`, zero-padded to a common shape."""
    stacks = []
    for tensors in zip(*tensor_lists, strict=True):
        shape = np.max([tensor.shape for tensor in tensors], axis=0)
        stacks.append(tensors[0].new_zeros(len(tensors), *shape))
        for padded, tensor in zip(stacks[-1], tensors, strict=True):
            padded[tuple(map(slice, tensor.shape))] = tensor
    return stacks


def unstack_padded(
    stacks: Sequence[Tensor], index: int, templates: Sequence[Tensor]
) -> list[Tensor]:
    """Return entry `index` of each of `stacks`, cropped to the shapes of `templates`."""
    return [
        padded[index][tuple(map(slice, tensor.shape))]
        for padded, tensor in zip(stacks, templates, strict=True)
    ]


def to_numpy_layers(parameters: Sequence[Tensor]) -> list[Layer]:
    """Convert the parameters of one network to NumPy layers."""
    return [
        (weights.cpu().numpy(), biases[0].cpu().numpy())
        for weights, biases in split_into_layers(parameters)
    ]


NOISE_OFFSET_COUNT = 2**20


@dataclass(frozen=True)
class MaskingNoise:
    """Noise that zeroes each input with `probability`. With `rescale`, it is inverted dropout."""

    probability: float
    rescale: bool = True

    def __call__(self, inputs: Tensor, offsets: Tensor, input_mask: Tensor) -> Tensor:
        """Return `inputs` with the mask applied."""
        return self.build_mask(inputs, offsets).mul_(inputs)

    def build_mask(self, template: Tensor, offsets: Tensor) -> Tensor:
        """Return a multiplicative mask with the shape of `template`."""
        return _read_noise(self, template, offsets)

    def draw_samples(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return `size` values for the noise table."""
        return (rng.random(size) >= self.probability) / (
            1 - self.probability if self.rescale else 1
        )


@dataclass(frozen=True)
class ProjectedMaskingNoise:
    """The equivalent, in PCA coordinates, of masking and rescaling `n_features` inputs.

    Each coordinate is a sum over all features, so its noise is approximately Gaussian.
    """

    probability: float
    n_features: int

    def __call__(self, inputs: Tensor, offsets: Tensor, input_mask: Tensor) -> Tensor:
        """Return `inputs` plus noise that is proportional to each example's norm."""
        noise = _read_noise(self, inputs, offsets).mul_(input_mask)
        return inputs.addcmul(noise, inputs.norm(dim=-1, keepdim=True))

    def draw_samples(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return `size` values for the noise table."""
        variance = self.probability / (1 - self.probability) / self.n_features
        return rng.standard_normal(size) * math.sqrt(variance)


@dataclass(frozen=True)
class GaussianNoise:
    """Gaussian noise whose variance is `relative_variance` times each example's mean square."""

    relative_variance: float

    def __call__(self, inputs: Tensor, offsets: Tensor, input_mask: Tensor) -> Tensor:
        """Return `inputs` plus noise."""
        noise = _read_noise(self, inputs, offsets).mul_(
            input_mask / input_mask.norm(dim=-1, keepdim=True)
        )
        return inputs.addcmul(noise, inputs.norm(dim=-1, keepdim=True))

    def draw_samples(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Return `size` values for the noise table."""
        return rng.standard_normal(size) * math.sqrt(self.relative_variance)


Noise = MaskingNoise | ProjectedMaskingNoise | GaussianNoise


def _read_noise(noise: Noise, template: Tensor, offsets: Tensor) -> Tensor:
    width = template.shape[-1]
    table = _build_noise_table(
        noise, math.ceil(width / NOISE_OFFSET_COUNT) + 1, template.device, template.dtype
    )
    return table.unfold(0, width, 1).index_select(0, offsets.flatten()).view_as(template)


@cache
def _build_noise_table(
    noise: Noise, block_count: int, device: torch.device, dtype: torch.dtype
) -> Tensor:
    values = noise.draw_samples(np.random.default_rng(0), block_count * NOISE_OFFSET_COUNT)
    return torch.as_tensor(values, dtype=dtype, device=device)


class Examples(NamedTuple):
    """Inputs, targets and loss weights. Padding examples have a weight of 0."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


class Loss(NamedTuple):
    """The result of a loss function."""

    values: Tensor
    """The loss of each example."""
    gradient: Tensor
    """The gradient with respect to the network's outputs."""


@dataclass(frozen=True)
class Objective:
    """A loss function, with the noise that is applied in training."""

    loss_function: Callable[[Tensor, Tensor], Loss]
    """A function of the outputs and the targets."""
    noise: Noise | None = None
    """Noise on the inputs."""
    dropout: Sequence[MaskingNoise] = ()
    """Dropout after each hidden layer, starting from the first."""


def compute_squared_error(outputs: Tensor, targets: Tensor) -> Loss:
    """Return the squared error, summed over the outputs."""
    errors = outputs - targets
    return Loss(errors.norm(dim=-1).square(), errors.mul_(2))


def compute_cross_entropy(outputs: Tensor, targets: Tensor) -> Loss:
    """Return the cross-entropy of the softmax of `outputs` against one-hot `targets`."""
    log_probabilities = outputs.log_softmax(dim=-1)
    return Loss(-(log_probabilities * targets).sum(dim=-1), log_probabilities.exp() - targets)


def compute_zero_one_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return 1 for each misclassified example, and 0 otherwise."""
    return (outputs.argmax(dim=-1) != targets.argmax(dim=-1)).to(outputs.dtype)
