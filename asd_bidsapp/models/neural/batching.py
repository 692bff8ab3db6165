"""Train networks for many training sets, in batches sized for the device."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import TypeVar

import numpy as np
import torch

from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.base import Fit, Runtime, TrainingSet
from asd_bidsapp.models.decomposition import (
    MAX_RANK,
)
from asd_bidsapp.models.neural.architecture import Network
from asd_bidsapp.models.neural.autoencoder import (
    CALIBRATION_FOLDS,
    FineTuningTask,
    NetworkFold,
    fine_tune,
    pretrain_encoders,
)
from asd_bidsapp.models.neural.device import (
    choose_device,
    compute_batch_capacity,
    set_matmul_precision,
)
from asd_bidsapp.utils.parallel import map_in_threads

PERMUTATION_BATCH_SIZE = 25
"""Maximum number of permutations that share one pretraining, and are stored together."""

Item = TypeVar("Item")
LabelVariants = list[TrainingSet]
"""Training sets that differ only in their labels."""


def fit_networks(
    network: Network, training_sets: Iterable[TrainingSet], runtime: Runtime
) -> Iterator[Fit]:
    """Yield a fit of `network` for each training set, in order.

    Raises
    ------
    UsageError
        If `runtime.device` is unusable, or the GPU runs out of memory.
    """
    device = choose_device(runtime.device)
    is_cpu = device.type == "cpu"
    runtime = replace(runtime, device=str(device), speedups=() if is_cpu else runtime.speedups)
    # On the CPU, each thread trains one batch. A GPU trains one batch at a time, and the threads
    # share its preparation and calibration.
    parallel_batch_count, worker_count = (
        (runtime.worker_count, 1) if is_cpu else (1, runtime.worker_count)
    )

    def fit_batch(batch: Sequence[LabelVariants]) -> list[Fit]:
        batch_size = _compute_batch_size(network, batch[0][0], device)
        folds = list(
            map_in_threads(
                lambda variants: NetworkFold(network, variants[0], runtime), batch, worker_count
            )
        )
        pretrain_encoders(network, folds, runtime)
        pairs = zip(folds, batch, strict=True)
        tasks = (
            FineTuningTask(fold, training_set)
            for fold, variants in pairs
            for training_set in variants
        )
        fits = (
            fine_tune(network, chunk, runtime, worker_count)
            for chunk in _iterate_chunks(tasks, batch_size)
        )
        return [fit for chunk in fits for fit in chunk]

    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with set_matmul_precision(device, "tf32" in runtime.speedups):
            for fits in map_in_threads(
                fit_batch, _iterate_batches(network, training_sets, device), parallel_batch_count
            ):
                yield from fits
    except torch.OutOfMemoryError as error:
        raise UsageError(
            f"The GPU ({device}) ran out of memory; another job may be using it. To resume, rerun "
            "the same command on an idle GPU or with --device cpu."
        ) from error
    finally:
        torch.set_num_threads(original_thread_count)


def _iterate_batches(
    network: Network, training_sets: Iterable[TrainingSet], device: torch.device
) -> Iterator[list[LabelVariants]]:
    """Yield batches, grouping the consecutive training sets that can share one pretraining."""

    def get_pretraining_key(training_set: TrainingSet) -> object:
        # The validation split depends on the labels, so no pretraining can be shared.
        if network.fine_tuning.keep_best:
            return object()
        rows = training_set.rows.tolist(), training_set.unlabelled_rows.tolist()
        return training_set.features, rows, training_set.seed

    batch: list[LabelVariants] = []
    for _, matching_sets in groupby(training_sets, get_pretraining_key):
        for variants in _iterate_chunks(matching_sets, PERMUTATION_BATCH_SIZE):
            batch.append(variants)
            if sum(map(len, batch)) >= _compute_batch_size(network, variants[0], device):
                yield batch
                batch = []
    if batch:
        yield batch


def _compute_batch_size(network: Network, training_set: TrainingSet, device: torch.device) -> int:
    """Return the number of training sets to train together on `device`."""
    n_subjects, input_width = training_set.features.shape
    if network.space == "span":
        input_width = min(input_width, n_subjects, network.component_count or MAX_RANK)
    weight_count = 2 * int(np.dot([input_width, *network.hidden_units[:-1]], network.hidden_units))
    network_count = 1 if network.fine_tuning.keep_best else CALIBRATION_FOLDS
    return compute_batch_capacity(
        device, network_count * weight_count, network_count * n_subjects * input_width
    )


def _iterate_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
