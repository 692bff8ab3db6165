"""Time the networks on a GPU with four CPUs, on ABIDE.

    python -m benchmarks.cuda SHARED SCRATCH [PART ...]

SHARED contains `abide/unpack.py`. The inputs are created in SCRATCH, and reused by later runs.
"""

import os
import time
from functools import partial

import torch
from threadpoolctl import threadpool_limits
from torch import nn

from asd_bidsapp.io.derivatives.paths import get_analysis_directory
from asd_bidsapp.models.base import Runtime, TrainingSet
from asd_bidsapp.models.neural.architecture import TrainingStage
from asd_bidsapp.models.neural.autoencoder import fit_input_space
from asd_bidsapp.models.presets import DAE, DAE_NETWORK
from asd_bidsapp.timeseries.connectivity import Recipe
from benchmarks.group import (
    ABIDE_DERIVATIVES,
    KFOLD_OPTIONS,
    format_row,
    format_scores,
    measure_group_level,
    run_benchmarks,
)
from benchmarks.reproduce.abide import SEED, Abide
from benchmarks.reproduce.papers import PAPER_SCHEDULE_OPTIONS

DEVICE, CPU_COUNT = "cuda", 4
# The most relevant speed-ups: `dae` runs a PCA in each fold, and the paper schedule has many steps.
DAE_OPTIONS = "--models", "dae", *KFOLD_OPTIONS, "--gpu-speedups", "decomposition"
PAPER_SCHEDULE_SPEEDUPS = "--gpu-speedups", "graphs", "tf32"


def measure_on_gpu(scratch_directory, label, *options, use_cache=True):
    options += "--random-seed", SEED, "--analysis-label", label
    measurement = measure_group_level(
        scratch_directory, *options, use_cache=use_cache, device=DEVICE, core_count=CPU_COUNT
    )
    return measurement, format_scores(get_analysis_directory(scratch_directory / "out", label))


def time_repeated_kfold(scratch_directory):
    options = *DAE_OPTIONS, "--repeats", 10
    uncached_result = measure_on_gpu(scratch_directory, "folds", *options, use_cache=False)
    yield format_row("`--models dae --schemes kfold --repeats 10`", *uncached_result, "20 s")
    yield format_row(
        "The same, from the cache", *measure_on_gpu(scratch_directory, "folds", *options), "20 s"
    )


def time_permutations(scratch_directory):
    measurement, _ = measure_on_gpu(
        scratch_directory, "permutations", *DAE_OPTIONS, "--permutations", 1000
    )
    yield format_row("`--models dae --schemes kfold --permutations 1000`", measurement, "", "600 s")


def time_paper_schedule(scratch_directory):
    options = *PAPER_SCHEDULE_OPTIONS.split(), *PAPER_SCHEDULE_SPEEDUPS
    yield format_row(
        f"`{PAPER_SCHEDULE_OPTIONS}`",
        *measure_on_gpu(scratch_directory, "literal", *options),
        "300 s",
    )


def compare_with_pytorch_loop(scratch_directory):
    """Time only the fits, in this process."""
    abide = Abide(scratch_directory / "pcp", scratch_directory / "out")
    recipe = Recipe("logeuclid", abide.study.window)
    training_sets = list(abide.iterate_training_sets(recipe, abide.make_splits(10, repeats=10)))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CPU_COUNT])
    with threadpool_limits(CPU_COUNT):
        app_seconds, baseline_seconds = (
            measure_seconds(fit_with_app, training_sets),
            measure_seconds(fit_with_pytorch_loop, training_sets),
        )
    yield "100 fits of `dae` in a plain PyTorch loop", f"{baseline_seconds:.1f}", "", "", ""
    yield (
        "The same in asd-bidsapp",
        f"{app_seconds:.1f}",
        "",
        f"{baseline_seconds / app_seconds:.1f} times faster",
        "5 times",
    )


def fit_with_app(training_sets):
    list(
        DAE.classifier.fit_many(
            training_sets, Runtime(DEVICE, CPU_COUNT, speedups=("decomposition",))
        )
    )


def fit_with_pytorch_loop(training_sets: list[TrainingSet]):
    """Train the same networks on the same inputs sequentially, without calibration."""
    for training_set in training_sets:
        coordinates = fit_input_space(
            DAE_NETWORK, training_set.features, training_set.rows
        ).coordinates
        inputs = torch.tensor(coordinates[training_set.rows], device=DEVICE).float()
        layers, embeddings = [], inputs
        for autoencoder, dropout in zip(DAE_NETWORK.autoencoders, DAE_NETWORK.dropout, strict=True):
            width, (units,) = embeddings.shape[1], autoencoder.units
            encoder = nn.Sequential(nn.Linear(width, units), nn.Tanh())
            encoder_decoder = nn.Sequential(
                nn.Dropout(autoencoder.corruption), encoder, nn.Linear(units, width)
            )
            run_training_loop(
                encoder_decoder,
                torch.optim.Adam,
                nn.MSELoss(),
                autoencoder.stage,
                embeddings,
                embeddings,
            )
            layers += [encoder, nn.Dropout(dropout)]
            embeddings = encoder(embeddings).detach()
        classifier = nn.Sequential(*layers, nn.Linear(units, 2))
        sgd = partial(torch.optim.SGD, momentum=DAE_NETWORK.fine_tuning.momentum[0])
        labels = torch.tensor(training_set.labels, device=DEVICE)
        run_training_loop(
            classifier, sgd, nn.CrossEntropyLoss(), DAE_NETWORK.fine_tuning, inputs, labels
        )
        classifier.eval()(inputs).cpu()


def run_training_loop(network, optimiser_class, loss, stage: TrainingStage, inputs, targets):
    optimiser = optimiser_class(network.to(inputs.device).parameters(), stage.learning_rate)
    for _ in range(stage.count_epochs(len(inputs))):
        for rows in torch.randperm(len(inputs), device=inputs.device).split(stage.batch_size):
            optimiser.zero_grad()
            loss(network(inputs[rows]), targets[rows]).backward()
            optimiser.step()


def measure_seconds(fit_function, training_sets):
    fit_function(training_sets[:1])  # initialises the device, and computes the shared Gram matrix
    start = time.perf_counter()
    fit_function(training_sets)
    return time.perf_counter() - start


PARTS = {
    "folds": time_repeated_kfold,
    "permutations": time_permutations,
    "literal": time_paper_schedule,
    "against_plain_loop": compare_with_pytorch_loop,
}

if __name__ == "__main__":
    run_benchmarks(__doc__, PARTS, ABIDE_DERIVATIVES[:1])
