"""Backpropagation, SGD and Adam for a batch of networks, with the arithmetic of `torch.optim`.

Gradients are computed without autograd, so that each is accumulated directly into the optimiser's
buffer. SGD without momentum therefore never stores a gradient.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from asd_bidsapp.models.neural.architecture import TrainingStage
from asd_bidsapp.models.neural.functional import Examples, Objective, split_into_layers


class Optimiser(ABC):
    """Base class of the optimisers, which update `parameters` in place."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        self.state: list[Tensor] = []
        """Tensors that a checkpoint saves in addition to the parameters."""
        self.learning_rate = self.momentum = 0.0

    @abstractmethod
    def add_gradient(self, depth: int, inputs: Tensor, output_gradients: Tensor) -> None:
        """Accumulate the gradient of layer `depth`, given its inputs and output gradients."""

    def finish_step(self) -> None:  # noqa: B027
        """Update the parameters, after `add_gradient` has been called for every layer."""

    def _allocate_buffers(self) -> list[Tensor]:
        return [torch.zeros_like(tensor) for tensor in self.parameters]


class Sgd(Optimiser):
    """Stochastic gradient descent without momentum."""

    def add_gradient(self, depth: int, inputs: Tensor, output_gradients: Tensor) -> None:
        """Update the parameters of layer `depth` directly."""
        _accumulate_gradient(
            self.parameters, depth, inputs, output_gradients, decay=1, scale=-self.learning_rate
        )


class SgdWithMomentum(Optimiser):
    """Stochastic gradient descent with momentum."""

    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__(parameters)
        self.state = self.velocities = self._allocate_buffers()

    def add_gradient(self, depth: int, inputs: Tensor, output_gradients: Tensor) -> None:
        """Update the velocities of layer `depth`."""
        _accumulate_gradient(self.velocities, depth, inputs, output_gradients, decay=self.momentum)

    def finish_step(self) -> None:
        """Subtract the velocities, times the learning rate, from the parameters."""
        for tensor, velocity in zip(self.parameters, self.velocities, strict=True):
            tensor.sub_(velocity, alpha=self.learning_rate)


class Adam(Optimiser):
    """Adam with PyTorch's default hyperparameters and fused kernel."""

    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__(parameters)
        self.gradients = self._allocate_buffers()
        self.first_moments = self._allocate_buffers()
        self.second_moments = self._allocate_buffers()
        self.step_counts = [tensor.new_zeros(()) for tensor in parameters]
        self.state = [*self.first_moments, *self.second_moments, *self.step_counts]

    def add_gradient(self, depth: int, inputs: Tensor, output_gradients: Tensor) -> None:
        """Store the gradient of layer `depth`."""
        _accumulate_gradient(self.gradients, depth, inputs, output_gradients, decay=0)

    def finish_step(self) -> None:
        """Update the moments and the parameters."""
        adam(
            self.parameters,
            self.gradients,
            exp_avgs=self.first_moments,
            exp_avg_sqs=self.second_moments,
            max_exp_avg_sqs=[],
            state_steps=self.step_counts,
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
            fused=True,
        )


def create_optimiser(stage: TrainingStage, parameters: list[Tensor]) -> Optimiser:
    """Return the optimiser that `stage` specifies."""
    if stage.optimiser == "adam":
        return Adam(parameters)
    return SgdWithMomentum(parameters) if any(stage.momentum) else Sgd(parameters)


def _accumulate_gradient(
    buffers: list[Tensor],
    depth: int,
    inputs: Tensor,
    output_gradients: Tensor,
    decay: float,
    scale: float = 1,
) -> None:
    """Set the buffers of layer `depth` to `decay * buffer + scale * gradient`."""
    weight_buffer, bias_buffer = buffers[2 * depth : 2 * depth + 2]
    weight_buffer.baddbmm_(inputs.mT, output_gradients, beta=decay, alpha=scale)
    bias_buffer.mul_(decay).add_(output_gradients.sum(dim=1, keepdim=True), alpha=scale)


def run_training_step(
    batch: Examples, objective: Objective, dropout_offsets: Sequence[Tensor], optimiser: Optimiser
) -> Tensor:
    """Take one optimiser step on the weighted sum of losses, and return each example's loss.

    `dropout_offsets` has the noise table offsets for each layer with dropout.
    """
    *hidden_layers, (output_weights, output_biases) = layers = split_into_layers(
        optimiser.parameters
    )
    layer_inputs, derivatives = [batch.inputs], []
    for depth, (weights, biases) in enumerate(hidden_layers):
        activations = _apply_tanh_layer(layer_inputs[-1], weights, biases)
        if depth < len(objective.dropout):
            mask = objective.dropout[depth].build_mask(activations, dropout_offsets[depth])
            layer_inputs.append(activations * mask)
        else:
            mask = torch.ones_like(activations)
            layer_inputs.append(activations)
        derivatives.append(
            mask.addcmul_(layer_inputs[-1], activations, value=-1)
        )  # mask * (1 - tanh**2)

    loss = objective.loss_function(
        output_biases.baddbmm(layer_inputs[-1], output_weights), batch.targets
    )
    output_gradients = loss.gradient.mul_(batch.weights[..., None])
    for depth in reversed(range(1, len(layers))):
        # Computed first, because SGD without momentum updates the weights in `add_gradient`.
        input_gradients = output_gradients.bmm(layers[depth][0].mT).mul_(derivatives[depth - 1])
        optimiser.add_gradient(depth, layer_inputs[depth], output_gradients)
        output_gradients = input_gradients
    optimiser.add_gradient(0, layer_inputs[0], output_gradients)
    optimiser.finish_step()
    return loss.values


def _apply_tanh_layer(inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    if not inputs.is_cpu:
        return biases.baddbmm(inputs, weights).tanh_()
    # tanh(x) = 2 sigmoid(2x) - 1, and on a CPU PyTorch's sigmoid is three times as fast.
    return biases.baddbmm(inputs, weights, beta=2, alpha=2).sigmoid_().mul_(2).sub_(1)
