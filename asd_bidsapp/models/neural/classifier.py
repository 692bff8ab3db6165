"""The classifier interface of a network: training, methods text and resource estimates."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from asd_bidsapp.models.base import BaseClassifier, Fit, Runtime, TrainingSet
from asd_bidsapp.models.neural.architecture import MAX_LEARNING_RATE_FACTOR, Autoencoder, Network

TIMED_PERMUTATION_COUNT = 4
BASE_MEMORY_BYTES = 100 * 2**20
WEIGHT_COPY_COUNT = 6
"""Values stored for each weight in training, including its gradient, momentum and best value."""


@dataclass(frozen=True)
class NetworkClassifier(BaseClassifier):
    """A classifier that pretrains, fine-tunes and calibrates `network`."""

    network: Network
    uses_pytorch = True

    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each training set, in order."""
        from asd_bidsapp.models.neural.batching import fit_networks  # Imports PyTorch.

        return fit_networks(self.network, training_sets, runtime)

    @property
    def uses_unlabelled(self) -> bool:
        """Whether unlabelled subjects are used, which is the case in pretraining."""
        return self.network.pretrained

    @property
    def supports_regression(self) -> bool:
        """Whether no epoch is selected by classification accuracy."""
        return self.network.fine_tuning.keep_best != "accuracy"

    def describe(self) -> str:
        """Return the sentences for the methods text."""
        network, fine_tuning = self.network, self.network.fine_tuning
        sentences = []
        if network.component_count:
            sentences.append(
                "It read the training fold's principal components, tapered linearly to zero at "
                f"the {network.component_count:,}th."
            )
        elif network.space == "span":
            sentences.append("It was trained in the span of the training fold's connectomes.")
        if network.pretrained:
            stages = ", then ".join(map(_describe_pretraining, network.autoencoders))
            sentences.append(f"Pretraining took {stages}.")
        if network.pretrained and network.space == "span":
            sentences.append("Gaussian noise of the same variance stood in for masking the edges.")
        percentages = " and ".join(f"{probability:.0%}" for probability in network.dropout)
        dropout = f" with dropout of {percentages}" if percentages else ""
        sentences.append(f"Supervised training took {fine_tuning.describe()}{dropout}.")
        if network.jitter:
            sentences.append(f"Gaussian noise added {network.jitter:.0%} to its inputs' variance.")
        if cohort_size := fine_tuning.reference_cohort_size:
            factor = f"{cohort_size}/n, or at most {MAX_LEARNING_RATE_FACTOR}"
            sentences.append(
                f"With n < {cohort_size} people, that rate was multiplied by {factor}."
            )
        return " ".join(sentences)

    def estimate_memory_bytes(self, n_subjects: int, n_features: int) -> int:
        """Return the estimated memory of one fit, in bytes."""
        if self.network.space != "raw":
            return BASE_MEMORY_BYTES
        weight_count = 2 * n_features * self.network.hidden_units[0]
        return BASE_MEMORY_BYTES + 4 * WEIGHT_COPY_COUNT * weight_count

    def count_weights_per_feature(self, n_subjects: int) -> int:
        """Return the number of weights that a saved model stores for each feature."""
        unit_count = self.network.hidden_units[0]
        return min(unit_count, n_subjects) if self.network.space == "span" else unit_count

    @property
    def is_long_running(self) -> bool:
        """Whether training takes hours, which is the case on unprojected features."""
        return self.network.space == "raw"

    def estimate_fit_seconds(self, training_set: TrainingSet, runtime: Runtime) -> float:
        """Estimate the seconds of one fit. A long fit is extrapolated from a few epochs."""
        if not self.is_long_running:
            return self._measure_permutation_seconds(training_set, runtime)

        def measure_seconds(epoch_counts: list[int]) -> float:
            short_classifier = NetworkClassifier(self.network.replace_epochs(epoch_counts))
            return BaseClassifier.estimate_fit_seconds(short_classifier, training_set, runtime)

        stages = self.network.stages
        base_epochs = [1] * len(stages)
        # Measured twice, because the first call includes the imports.
        base_seconds = min(measure_seconds(base_epochs), measure_seconds(base_epochs))
        total_seconds = base_seconds
        for index, stage in enumerate(stages):
            if self.network.pretrained or stage is self.network.fine_tuning:
                extended_epochs = [*base_epochs[:index], 3, *base_epochs[index + 1 :]]
                epoch_seconds = max(measure_seconds(extended_epochs) - base_seconds, 0) / 2
                total_seconds += epoch_seconds * (stage.count_epochs(len(training_set.rows)) - 1)
        return total_seconds

    def _measure_permutation_seconds(self, training_set: TrainingSet, runtime: Runtime) -> float:
        """Measure the marginal time of a permutation, which shares its pretraining and batch."""

        def measure_seconds(fit_count: int) -> float:
            start = time.perf_counter()
            list(
                self.fit_many(
                    [training_set] * fit_count, replace(runtime, checkpoint_directory=None)
                )
            )
            return time.perf_counter() - start

        # Measured twice, because the first call includes the imports.
        base_seconds = min(measure_seconds(1), measure_seconds(1))
        return (
            max(measure_seconds(1 + TIMED_PERMUTATION_COUNT) - base_seconds, 0)
            / TIMED_PERMUTATION_COUNT
        )


def _describe_pretraining(autoencoder: Autoencoder) -> str:
    masking = f" with {autoencoder.corruption:.0%} masking" if autoencoder.corruption else ""
    return autoencoder.stage.describe() + masking
