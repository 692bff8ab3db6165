"""Comparison of training on the CPU, on the GPU, and with each optional GPU speed-up."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from asd_bidsapp.errors import AppError, UsageError
from asd_bidsapp.models.base import Runtime, TrainingSet
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.heinsfeld import HEINSFELD_PAPER_NETWORK
from asd_bidsapp.models.neural.architecture import Network
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.models.neural.device import choose_device
from asd_bidsapp.models.presets import DAE_NETWORK
from asd_bidsapp.utils.resources import GPU_SPEEDUPS

SUBJECT_COUNT, EDGE_COUNT, FOLD_COUNT = 1000, 2000, 10
# Select the best epoch by loss, because rounding could change the epoch with the best accuracy.
_PAPER_NETWORK = replace(
    HEINSFELD_PAPER_NETWORK,
    fine_tuning=replace(HEINSFELD_PAPER_NETWORK.fine_tuning, keep_best="loss"),
)
NETWORKS = {
    "dae": DAE_NETWORK,
    "--schedule paper, cut short": _PAPER_NETWORK.replace_epochs([8, 8, 3]),
}
PROBABILITY_TOLERANCE = 0.01
"""The devices use the same random numbers, so their results differ only by rounding."""
MIN_SPEEDUP = 1.05


@dataclass(frozen=True)
class Trial:
    """The predictions and wall time of one training configuration, or its error message."""

    probabilities: np.ndarray
    seconds: float
    error: str = ""

    def compute_max_difference(self, baseline: "Trial") -> float:
        """Return the largest absolute difference from the probabilities of `baseline`."""
        return float(np.abs(self.probabilities - baseline.probabilities).max())

    def get_status(self, baseline: "Trial") -> str:
        """Return "agrees" or "disagrees", relative to `baseline`, or "fails: " and the error."""
        if self.error:
            return f"fails: {self.error}"
        is_close = self.compute_max_difference(baseline) <= PROBABILITY_TOLERANCE
        return "agrees" if is_close else "disagrees"

    def is_improvement_on(self, baseline: "Trial") -> bool:
        """Return whether this agrees with `baseline`, and is faster by `MIN_SPEEDUP` or more."""
        return (
            self.get_status(baseline) == "agrees" and baseline.seconds / self.seconds >= MIN_SPEEDUP
        )


def check_gpu(device: str = "cuda", worker_count: int = 1) -> Iterator[str]:
    """Yield a header, and then a table of timings and differences for each network.

    Raises
    ------
    AppError
        If `device` is not a usable GPU, or its predictions disagree with those of the CPU.
    """
    if not device.startswith("cuda"):
        raise UsageError(f"--device '{device}' is not a GPU. Use cuda or cuda:N.")
    name = torch.cuda.get_device_name(choose_device(device))
    yield (
        f"{FOLD_COUNT} folds of {SUBJECT_COUNT:,} simulated subjects, on {name} with "
        f"{worker_count} CPUs."
    )
    training_sets, runtime = _simulate_training_sets(), Runtime(device, worker_count)
    for title, network in NETWORKS.items():
        cpu_trial = _run_trial(network, training_sets, Runtime("cpu", worker_count))
        baseline = _run_trial(network, training_sets, runtime)
        if (status := baseline.get_status(cpu_trial)) != "agrees":
            raise AppError(
                f"For {title}, the GPU {status}, with probabilities up to "
                f"{baseline.compute_max_difference(cpu_trial):.1e} from the CPU's. "
                "Use --device cpu, and check the GPU's driver."
            )
        trials = _run_speedup_trials(network, training_sets, runtime, baseline)
        rows = [_format_row("CPU", cpu_trial, baseline), _format_row("GPU", baseline, baseline)]
        rows += [
            _format_row(" + ".join(["GPU", *speedups]), trial, baseline)
            for speedups, trial in trials.items()
        ]
        table = pd.DataFrame(rows).to_string(index=False)
        yield f"\n{title}\n{table}\n{_format_recommendation(trials, baseline)}"


def _run_speedup_trials(
    network: Network, training_sets: list[TrainingSet], runtime: Runtime, baseline: Trial
) -> dict[tuple[str, ...], Trial]:
    """Run each speed-up separately, and then the combination of those that improve `baseline`."""
    trials: dict[tuple[str, ...], Trial] = {
        (name,): _run_trial(network, training_sets, replace(runtime, speedups=(name,)))
        for name in GPU_SPEEDUPS
    }
    effective = tuple(name for name in GPU_SPEEDUPS if trials[name,].is_improvement_on(baseline))
    if len(effective) > 1:
        trials[effective] = _run_trial(network, training_sets, replace(runtime, speedups=effective))
    return trials


def _format_row(configuration: str, trial: Trial, baseline: Trial) -> dict[str, str]:
    return {
        "path": configuration,
        "seconds": f"{trial.seconds:.2f}",
        "times as fast": f"{baseline.seconds / trial.seconds:.2f}",
        "largest change in a probability": f"{trial.compute_max_difference(baseline):.1e}",
        "result": trial.get_status(baseline),
    }


def _format_recommendation(trials: dict[tuple[str, ...], Trial], baseline: Trial) -> str:
    candidates = [names for names, trial in trials.items() if trial.is_improvement_on(baseline)]
    if not candidates:
        return "No further speed-up helps here."
    fastest = min(candidates, key=lambda names: trials[names].seconds)
    return f"Fastest here: --gpu-speedups {' '.join(fastest)}"


def _simulate_training_sets() -> list[TrainingSet]:
    rng, indices = np.random.default_rng(0), np.arange(SUBJECT_COUNT)
    labels = indices // FOLD_COUNT % 2
    features = Features(
        0.2 * rng.standard_normal((SUBJECT_COUNT, EDGE_COUNT)) + 0.01 * labels[:, None]
    )
    folds = [indices[indices % FOLD_COUNT != fold] for fold in range(FOLD_COUNT)]
    return [TrainingSet(features, rows, labels[rows], rows) for rows in folds]


def _run_trial(network: Network, training_sets: list[TrainingSet], runtime: Runtime) -> Trial:
    try:
        warmup_classifier = NetworkClassifier(network.replace_epochs([2] * len(network.stages)))
        list(warmup_classifier.fit_many(training_sets[:1], runtime))
        start = time.perf_counter()
        logits = [fit.logits for fit in NetworkClassifier(network).fit_many(training_sets, runtime)]
    except RuntimeError as error:  # PyTorch raises this for every CUDA error
        return Trial(np.array(np.nan), np.nan, str(error).strip().partition("\n")[0])
    return Trial(expit(logits), time.perf_counter() - start)
