"""Network architectures and training hyperparameters, as dataclasses that need no PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

MAX_LEARNING_RATE_FACTOR = 10


@dataclass(frozen=True, kw_only=True)
class TrainingStage:
    """Hyperparameters of one pretraining or fine-tuning stage."""

    optimiser: Literal["adam", "sgd"]
    learning_rate: float
    batch_size: int
    epochs: int = 0
    steps: int = 0
    """Approximate number of optimiser steps for any cohort size. Used if `epochs` is 0."""
    anneals: bool = False
    """Whether the learning rate decreases linearly to zero over the second half of training."""
    momentum: tuple[float, float] = (0.0, 0.0)
    """SGD momentum in the first and the last epoch, interpolated linearly between them."""
    keep_best: Literal["loss", "accuracy"] | None = None
    """Validation metric that selects the epoch to keep. None keeps the last epoch."""
    reference_cohort_size: int = 0
    """A smaller cohort has fewer steps per epoch, so its SGD learning rate rises in proportion."""

    def compute_learning_rate_factor(self, n_subjects: int) -> float:
        """Return the learning rate multiplier for a training set of `n_subjects`."""
        return min(max(self.reference_cohort_size / n_subjects, 1), MAX_LEARNING_RATE_FACTOR)

    def count_epochs(self, n_examples: int) -> int:
        """Return `epochs`, or the number of epochs that takes at least `steps` steps."""
        return self.epochs or math.ceil(self.steps / math.ceil(n_examples / self.batch_size))

    def compute_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`, the completed fraction of the epochs."""
        return self.learning_rate * (min(1, 2 * (1 - progress)) if self.anneals else 1)

    def describe(self) -> str:
        """Return a phrase for the methods text."""
        optimiser = {"adam": "Adam", "sgd": "SGD"}[self.optimiser]
        hyperparameters = f"rate {self.learning_rate:g}, batch {self.batch_size}"
        if self.anneals:
            hyperparameters += ", annealed"
        if self.keep_best:
            hyperparameters += ", keeping the best on a validation part"
        duration = f"{self.epochs:,} epochs" if self.epochs else f"{self.steps:,} steps"
        return f"{duration} of {optimiser} ({hyperparameters})"


@dataclass(frozen=True, kw_only=True)
class Autoencoder:
    """Architecture and training stage of one autoencoder."""

    units: tuple[int, ...]
    """Widths of the encoder's tanh layers. The decoder mirrors them, untied, with linear output."""
    corruption: float = 0.0
    """Probability that an input is set to zero."""
    rescale: bool = True
    """Whether to divide the remaining inputs by `1 - corruption`, as dropout does."""
    stage: TrainingStage


@dataclass(frozen=True, kw_only=True)
class Network:
    """Stacked autoencoders, pretrained in sequence and fine-tuned with an output layer."""

    autoencoders: tuple[Autoencoder, ...]
    head: tuple[int, ...] = ()
    """Widths of additional tanh layers between the encoders and the output layer."""
    dropout: tuple[float, ...] = ()
    """Dropout probability after each hidden layer."""
    fine_tuning: TrainingStage
    pretrained: bool = True
    space: Literal["span", "standardised", "raw"] = "span"
    """Input space: the training set's principal components, z-scores or unchanged features."""
    component_count: int = 0
    """Rank at which the principal components are tapered to zero. 0 disables the taper."""
    jitter: float = 0.0
    """Variance of the input noise in fine-tuning, as a fraction of the inputs' mean square."""
    min_calibration_subjects: int = 150
    """Minimum number of held-out subjects for calibration. With few, the slope is unstable."""

    @property
    def hidden_units(self) -> list[int]:
        """The widths of all hidden layers of the classifier."""
        encoder_units = [units for autoencoder in self.autoencoders for units in autoencoder.units]
        return [*encoder_units, *self.head]

    @property
    def stages(self) -> list[TrainingStage]:
        """The pretraining stages, followed by the fine-tuning stage."""
        return [*(autoencoder.stage for autoencoder in self.autoencoders), self.fine_tuning]

    def replace_epochs(self, epoch_counts: Sequence[int]) -> "Network":
        """Return a copy with `epoch_counts[i]` epochs in `stages[i]`."""
        *pretraining, fine_tuning = (
            replace(stage, epochs=epoch_count)
            for stage, epoch_count in zip(self.stages, epoch_counts, strict=True)
        )
        autoencoders = tuple(
            replace(autoencoder, stage=stage)
            for autoencoder, stage in zip(self.autoencoders, pretraining, strict=True)
        )
        return replace(self, autoencoders=autoencoders, fine_tuning=fine_tuning)
