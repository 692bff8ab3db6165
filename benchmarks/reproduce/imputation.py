"""Compare three imputation methods for the edges of empty regions: `dae`, five folds of ABIDE."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from asd_bidsapp.models.amplitude import AMPLITUDE_FACTOR, damp_amplitude
from asd_bidsapp.models.base import Runtime
from asd_bidsapp.models.imputation import fill_missing_edges
from asd_bidsapp.models.neural.autoencoder import (
    FineTuningTask,
    NetworkFold,
    build_pretraining_job,
    build_pretraining_objective,
    fine_tune,
)
from asd_bidsapp.models.neural.functional import Examples, run_forward_pass
from asd_bidsapp.models.neural.trainer import train_networks
from asd_bidsapp.models.presets import DAE_NETWORK
from asd_bidsapp.stats.metrics import compute_metrics
from asd_bidsapp.timeseries.connectivity import Recipe
from benchmarks.reproduce.abide import SEED, VIEW, Abide
from benchmarks.reproduce.degradations import list_coverage_losses
from benchmarks.reproduce.shifts import get_centroids
from benchmarks.utils import print_table

RUNTIME = Runtime("cpu")
DROPOUT_COPY_COUNT = 4
BASELINE_PATTERN = "No region empty"


def print_comparison(abide: Abide):
    study, rng = abide.study, np.random.default_rng(SEED)
    recipe, runs = Recipe("logeuclid", study.window), [run for (run,) in study.read_all_runs(VIEW)]

    def compute_edges(degrade):
        return np.array([recipe.compute_features([degrade(run, rng).values]) for run in runs])

    coverage_losses = list_coverage_losses(get_centroids(study))
    edges = {BASELINE_PATTERN: study.edges[VIEW].values} | {
        name: compute_edges(degrade) for name, degrade in coverage_losses.items()
    }
    *_, drop_random_regions = coverage_losses.values()
    dropout_edges = [compute_edges(drop_random_regions) for _ in range(DROPOUT_COPY_COUNT)]

    logits, splits = defaultdict(lambda: np.zeros(len(runs))), abide.make_splits(5)
    for split, training_set in zip(
        splits, abide.iterate_training_sets(recipe, splits), strict=True
    ):
        for method, predict_logits in _train_methods(training_set, dropout_edges).items():
            for pattern, values in edges.items():
                logits[pattern, method][split.test] = predict_logits(values[split.test])

    rows = []
    for (pattern, method), values in logits.items():
        metrics = compute_metrics(1 / (1 + np.exp(-values[None])), abide.sample)
        rms_change = np.sqrt(np.mean((values - logits[BASELINE_PATTERN, method]) ** 2))
        rates = {name: metrics[name] for name in ("auc", "sensitivity", "specificity")}
        rows.append({"pattern": pattern, "method": method, **rates, "rms_logit_change": rms_change})
    print_table(pd.DataFrame(rows).sort_values("pattern", kind="stable"))


def _train_methods(training_set, dropout_edges):
    """Return, for each method, a function from edges with zeros to log odds."""
    fold = NetworkFold(DAE_NETWORK, training_set, RUNTIME)
    edge_means, centre = training_set.features.edge_means, fold.space.compute_centre()
    basis = fold.space.project_to_feature_space(np.eye(fold.inputs.shape[1], dtype=np.float32))
    inverse_basis = basis.T / (basis**2).sum(axis=0)[:, None]  # its columns are orthogonal

    def preprocess_edges(edges, fill_values=edge_means):
        return damp_amplitude(fill_missing_edges(edges, fill_values), edge_means)

    def project_edges(edges):
        return fold.to_tensor((preprocess_edges(edges) - centre) @ basis)

    autoencoder, predictor = _train_network(fold)
    corrupted = torch.cat(
        [fold.inputs, *(project_edges(edges[training_set.rows]) for edges in dropout_edges)]
    )
    targets = fold.inputs.repeat(DROPOUT_COPY_COUNT + 1, 1)
    examples = Examples(corrupted, targets, torch.ones(len(targets)))
    _, dropout_predictor = _train_network(NetworkFold(DAE_NETWORK, training_set, RUNTIME), examples)

    def reconstruct_edges(edges):
        damped = (
            centre + run_forward_pass(autoencoder, project_edges(edges)).numpy() @ inverse_basis
        )
        return damp_amplitude(damped, edge_means, 1 / AMPLITUDE_FACTOR)

    return {
        "Training mean": lambda edges: predictor.predict_logits(preprocess_edges(edges)),
        "Reconstruction": lambda edges: predictor.predict_logits(
            preprocess_edges(edges, reconstruct_edges(edges))
        ),
        "Region dropout": lambda edges: dropout_predictor.predict_logits(preprocess_edges(edges)),
    }


def _train_network(fold: NetworkFold, first_examples=None):
    """Return the first autoencoder, with its decoder, and the fine-tuned predictor."""
    autoencoders = []
    for depth, autoencoder in enumerate(DAE_NETWORK.autoencoders):
        job = build_pretraining_job(f"autoencoder {depth + 1}", autoencoder, fold)
        if first_examples and not depth:
            job = replace(job, examples=first_examples)
        (trained_network,) = train_networks(
            [job], autoencoder.stage, build_pretraining_objective(autoencoder, fold), RUNTIME
        )
        autoencoders.append(trained_network.parameters)
        fold.encoder += trained_network.parameters[:2]
    (fit,) = fine_tune(DAE_NETWORK, [FineTuningTask(fold, fold.training_set)], RUNTIME, workers=1)
    return autoencoders[0], fit.predictor.to_layer_stack()
