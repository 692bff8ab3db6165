"""Measure the effect of each departure from a leak-free protocol that Yin's text allows.

All but the first two rows deliberately leak the test fold, so the package has none of this code.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from asd_bidsapp.models.decomposition import fit_standardisation
from asd_bidsapp.models.neural.functional import (
    Examples,
    Objective,
    compute_cross_entropy,
    compute_squared_error,
    initialise_layers,
    run_forward_pass,
)
from asd_bidsapp.models.neural.trainer import NetworkJob, train_networks
from asd_bidsapp.models.yin import YIN_NETWORK
from asd_bidsapp.timeseries import THRESHOLDS
from asd_bidsapp.timeseries.graph_features import GraphFeatures
from benchmarks.reproduce.abide import RUNTIME, SEED, VIEW, Abide
from benchmarks.utils import print_table

CPU = torch.device("cpu")
PRETRAINING_STAGE = replace(YIN_NETWORK.autoencoders[0].stage, keep_best=None)
FINE_TUNING_STAGE = replace(YIN_NETWORK.fine_tuning, epochs=100, keep_best=None)
"""The paper has no validation set (784 training and 87 test subjects), and no epoch count."""


@dataclass
class Fold:
    inputs: torch.Tensor
    labels: np.ndarray
    train: np.ndarray
    test: np.ndarray

    def build_examples(self, rows):
        targets = torch.eye(2)[self.labels[rows]]
        return Examples(self.inputs[rows], targets, torch.ones(len(rows)))

    def compute_scores(self, network):
        return run_forward_pass(network, self.inputs[self.test]).diff()[:, 0].numpy()


def print_departures(abide: Abide):
    torch.set_num_threads(1)  # these networks are too small to benefit from more threads
    all_rows = np.arange(len(abide.sample))

    def build_folds(threshold="0.2", window=abide.study.window):
        features = abide.study.compute_feature_matrix(
            VIEW, GraphFeatures("pearson", window, threshold=threshold)
        )
        return [
            Fold(
                torch.tensor(
                    fit_standardisation(features, split.train).coordinates, dtype=torch.float32
                ),
                abide.sample.labels,
                split.train,
                split.test,
            )
            for split in abide.make_splits(10)
        ]

    def evaluate_folds(folds, pretrained_networks=None, **options):
        return _evaluate_networks(
            folds,
            _fine_tune_networks(folds, pretrained_networks or _pretrain_networks(folds), **options),
        )

    default_folds = build_folds()
    leaking_folds = [replace(fold, train=all_rows) for fold in default_folds]
    pretrained_networks = _pretrain_networks(default_folds)
    metrics_by_threshold = [evaluate_folds(build_folds(threshold)) for threshold in THRESHOLDS]
    carried_networks = pretrained_networks[:1]
    for fold in default_folds:
        carried_networks += _fine_tune_networks([fold], carried_networks[-1:])
    rows = {
        "None: T = 0.2, 100 epochs": metrics_by_threshold[THRESHOLDS.index("0.2")],
        "Full runs instead of equal windows": evaluate_folds(build_folds(window=None)),
        "The autoencoder is pretrained on all subjects": evaluate_folds(
            default_folds, _pretrain_networks(leaking_folds)
        ),
        "The best of nine thresholds on the test folds": max(metrics_by_threshold),
        "The best epoch on each test fold": evaluate_folds(
            default_folds, pretrained_networks, keep_best="accuracy"
        ),
        "The weights are not reset between folds": _evaluate_networks(
            default_folds, carried_networks[1:]
        ),
        "Table 3, clean: cosine KNN on the tuned encoder": _evaluate_knn(
            default_folds, _fine_tune_networks(default_folds, pretrained_networks)
        ),
        "Table 3, with the encoder tuned on all subjects": _evaluate_knn(
            default_folds, _fine_tune_networks(leaking_folds, pretrained_networks)
        ),
    }
    print_table(pd.DataFrame(rows, ["accuracy", "auc"]).T.reset_index(names="departure"))


def _pretrain_networks(folds):
    rng, width = np.random.default_rng(SEED), folds[0].inputs.shape[1]
    jobs = [
        NetworkJob(
            initialise_layers([width, 200, 10, 200, width], rng, CPU),
            Examples(inputs, inputs, torch.ones(len(inputs))),
            SEED,
        )
        for inputs in (fold.inputs[fold.train] for fold in folds)
    ]
    results = train_networks(jobs, PRETRAINING_STAGE, Objective(compute_squared_error), RUNTIME)
    return [
        result.parameters[:4] + initialise_layers([10, 25, 10, 2], rng, CPU) for result in results
    ]


def _fine_tune_networks(folds, networks, keep_best=None):
    jobs = [
        NetworkJob(network, fold.build_examples(fold.train), SEED, fold.build_examples(fold.test))
        for fold, network in zip(folds, networks, strict=True)
    ]
    stage = replace(FINE_TUNING_STAGE, keep_best=keep_best)
    return [
        result.parameters
        for result in train_networks(jobs, stage, Objective(compute_cross_entropy), RUNTIME)
    ]


def _evaluate_networks(folds, networks):
    return _average_metrics(folds, map(Fold.compute_scores, folds, networks))


def _evaluate_knn(folds, networks):
    def predict_scores(fold, network):
        embeddings = run_forward_pass(network[:4], fold.inputs).tanh().numpy()
        model = KNeighborsClassifier(10, metric="cosine")
        model.fit(embeddings[fold.train], fold.labels[fold.train])
        return model.predict_proba(embeddings[fold.test])[:, 1] - 0.5

    return _average_metrics(folds, map(predict_scores, folds, networks))


def _average_metrics(folds, scores):
    """Return accuracy and AUC, averaged over the folds as in the paper."""
    results = [
        (
            np.mean((fold_scores > 0) == fold.labels[fold.test]),
            roc_auc_score(fold.labels[fold.test], fold_scores),
        )
        for fold, fold_scores in zip(folds, scores, strict=True)
    ]
    return tuple(np.mean(results, axis=0))
