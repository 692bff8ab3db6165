"""The classifier interface: `fit_many` fits many training sets in one call.

One call lets a classifier share a Gram matrix and batch its networks. A training set contains only
the labels of its training rows, and a fit scores every row independently of the other rows.
"""

import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.predictor import Predictor, ProjectedLayers
from asd_bidsapp.stats.splits import assign_folds, count_minority_groups
from asd_bidsapp.stats.target import BinaryTarget, Target

DEFAULT_SEED = 0


@dataclass(frozen=True)
class Runtime:
    """Computing resources for a fit. They change its speed, and its result only by rounding."""

    device: str = "auto"
    worker_count: int = 1
    checkpoint_directory: Path | None = None
    """Directory for the checkpoints of long fits."""
    speedups: tuple[str, ...] = ()
    """A subset of `GPU_SPEEDUPS`, which is ignored on a CPU."""


@dataclass(frozen=True)
class TrainingSet:
    """The features of all subjects, and the labels of the training subjects."""

    features: Features
    rows: np.ndarray
    """Indices of the training subjects in `features`."""
    labels: np.ndarray
    """Label of each of `rows`, as `target` codes it."""
    groups: np.ndarray
    """Group of each of `rows`. An inner split never separates the subjects of a group."""
    seed: int = DEFAULT_SEED
    unlabelled_rows: np.ndarray = field(default_factory=lambda: np.arange(0))
    """Indices of the subjects without a label that pretraining may use."""
    target: Target = field(default_factory=BinaryTarget)
    strata: np.ndarray | None = None
    """Site and protocol of each of `rows`, if they are known."""

    def create_rng(self, *purpose: str | int) -> np.random.Generator:
        """Return a generator that depends only on `seed`, the training subjects and `purpose`.

        `purpose` is hashed into the seed, so changing a caller's arguments changes its results.
        """
        purpose_hash = zlib.crc32(repr(purpose).encode())
        return np.random.default_rng([self.seed, self._subjects_hash, purpose_hash])

    @cached_property
    def _subjects_hash(self) -> int:
        """Hash of whether each training subject is above the mean in eight features.

        Unlike row indices or identifiers, this is the same in every cohort and in the Python
        interface. Unlike the feature values, it is robust to rounding.
        """
        columns = np.linspace(0, self.features.shape[1] - 1, 8).astype(int)
        values = np.nan_to_num(self.features.take(self.rows, columns).astype(np.float64))
        # The margin is for imputed values, which equal the mean up to rounding.
        is_above_mean = values > values.mean(axis=0) + 1e-4 * values.std(axis=0)
        return zlib.crc32(np.packbits(is_above_mean).tobytes())

    def assign_inner_folds(self, max_folds: int) -> np.ndarray:
        """Return an inner fold index for each of `rows`.

        There are 2 to `max_folds` folds: as many as allow two groups of each class in every fold.
        """
        classes = self.target.stratify_labels(self.labels)
        n_folds = int(np.clip(count_minority_groups(classes, self.groups) // 2, 2, max_folds))
        return assign_folds(classes, self.groups, n_folds, self.create_rng("inner folds"))


@dataclass(frozen=True)
class Fit:
    """The output of a classifier for one training set."""

    logits: np.ndarray
    """The score of every row of the features: log odds at equal priors, or a predicted value."""
    predictor: Predictor | None = None
    ensemble_weight: float = 1.0
    """Weight in an ensemble, from its performance on held-out subjects of the training set."""
    encoder: ProjectedLayers | None = None
    """A network's layers after pretraining, which uses no labels."""
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    """Loss in each epoch, by training stage."""
    validation_rows: np.ndarray = field(default_factory=lambda: np.arange(0))
    """Training rows that were held out for validation."""
    held_out_logits: np.ndarray | None = None
    """For each training row, the score of a fit that did not use its label, or NaN."""


class BaseClassifier(ABC):
    """Base class of classifiers.

    A subclass implements `fit_many`. The other defaults suit a fast classifier on the CPU.
    """

    uses_pytorch = False

    @abstractmethod
    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each of `training_sets`, in order."""

    def cross_fit(self, training: TrainingSet) -> np.ndarray:
        """Return the score of each training row from a fit to the rest of five inner folds."""
        folds, logits = training.assign_inner_folds(5), np.empty(len(training.rows))
        masks = [folds != fold for fold in np.unique(folds)]
        inner_sets = [
            replace(
                training,
                rows=training.rows[mask],
                labels=training.labels[mask],
                groups=training.groups[mask],
                strata=None if training.strata is None else training.strata[mask],
            )
            for mask in masks
        ]
        for mask, fit in zip(masks, self.fit_many(inner_sets, Runtime()), strict=True):
            logits[~mask] = fit.logits[training.rows[~mask]]
        return logits

    @property
    def uses_unlabelled(self) -> bool:
        """Whether training uses the subjects without a label."""
        return False

    @property
    def supports_regression(self) -> bool:
        """Whether it can be fitted to a continuous target."""
        return False

    def describe(self) -> str:
        """Return the sentences on training for the methods text."""
        return ""

    def estimate_memory_bytes(self, n_subjects: int, n_features: int) -> int:
        """Return the memory of one fit in bytes, excluding the features and their Gram matrix."""
        return 0

    def count_weights_per_feature(self, n_subjects: int) -> int:
        """Return the number of weights that a final fit stores for each feature."""
        return 1

    @property
    def is_long_running(self) -> bool:
        """Whether the fits of an analysis take hours."""
        return False

    def estimate_fit_seconds(self, training: TrainingSet, runtime: Runtime) -> float:
        """Return the estimated duration of one fit, in seconds. The default times a real fit."""
        start_time = time.perf_counter()
        list(self.fit_many([training], replace(runtime, checkpoint_directory=None)))
        return time.perf_counter() - start_time
