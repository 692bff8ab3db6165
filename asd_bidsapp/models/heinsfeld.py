"""The network, the three models and the edge-removal test of Heinsfeld (2017)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from asd_bidsapp.models.linear import LinearSvm
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.neural.architecture import Autoencoder, Network, TrainingStage
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.models.predictor import Predictor
from asd_bidsapp.timeseries.connectivity import Recipe

# The published hyperparameters, from table 5.2 of the dissertation.
HEINSFELD_PAPER_NETWORK = Network(
    autoencoders=(
        Autoencoder(
            units=(1000,),
            corruption=0.7,
            rescale=False,
            stage=TrainingStage(
                optimiser="sgd", learning_rate=1e-4, batch_size=100, epochs=8000, keep_best="loss"
            ),
        ),
        Autoencoder(
            units=(600,),
            corruption=0.9,
            rescale=False,
            stage=TrainingStage(
                optimiser="sgd", learning_rate=1e-4, batch_size=10, epochs=2000, keep_best="loss"
            ),
        ),
    ),
    dropout=(0.4, 0.2),
    fine_tuning=TrainingStage(
        optimiser="sgd",
        learning_rate=5e-4,
        batch_size=10,
        epochs=100,
        momentum=(0.1, 0.9),
        keep_best="accuracy",
    ),
    space="raw",
)

# The same architecture, with a shorter training schedule.
_FAST_PRETRAINING = TrainingStage(optimiser="adam", learning_rate=1e-3, batch_size=128, epochs=20)
HEINSFELD_FAST_NETWORK = Network(
    autoencoders=(
        Autoencoder(units=(1000,), corruption=0.7, stage=_FAST_PRETRAINING),
        Autoencoder(units=(600,), corruption=0.9, stage=_FAST_PRETRAINING),
    ),
    dropout=(0.4, 0.2),
    fine_tuning=TrainingStage(
        optimiser="sgd",
        learning_rate=2e-3,
        batch_size=64,
        epochs=25,
        momentum=(0.9, 0.9),
        reference_cohort_size=850,
    ),
)


def build_heinsfeld_models(schedule: str) -> dict[str, Model]:
    """Return the `heinsfeld-*` presets by name. `schedule` is "paper" or "fast"."""
    network = HEINSFELD_PAPER_NETWORK if schedule == "paper" else HEINSFELD_FAST_NETWORK
    pretrained_model = Model(
        title="Heinsfeld network",
        description="two stacked denoising autoencoders (1,000 and 600 tanh units), trained "
        "greedily and then fine-tuned as a classifier (Heinsfeld, 2017)",
        recipes=[Recipe("pearson")],
        classifier=NetworkClassifier(network),
        report_section="heinsfeld",
    )
    return {
        "heinsfeld-dae": pretrained_model,
        "heinsfeld-mlp": replace(
            pretrained_model,
            title="Heinsfeld network without pretraining",
            description="the network of Heinsfeld (2017), with 1,000 and 600 tanh units, not "
            "pretrained",
            classifier=NetworkClassifier(replace(network, pretrained=False)),
        ),
        "heinsfeld-svm": Model(
            title="linear SVM",
            description="a linear support vector machine",
            recipes=[Recipe("pearson")],
            classifier=LinearSvm(),
        ),
    }


MIN_CLASS_PROBABILITY = 0.7
"""The probability that each class mean must keep with only the relevant edges."""
MAX_BATCH_ELEMENTS = 4_000_000
"""Approximate size limit of the connectome array in one call of the predictor."""


@dataclass(frozen=True)
class RemovalCurves:
    """The probability of each class mean's class, as its edges are replaced by the other's."""

    removed_counts: np.ndarray
    """Shape (n_steps,): the number of edges replaced at each step."""
    ranked_probabilities: np.ndarray
    """Shape (2, n_steps), controls first: the probabilities with the least relevant edges first."""
    random_probabilities: np.ndarray
    """Shape (2, n_steps): the probabilities with the edges in random order."""
    relevant_edges: np.ndarray
    """Indices of the fewest top edges that keep both classes above `MIN_CLASS_PROBABILITY`.

    Empty if the unmodified class means are not both above it.
    """


def compute_removal_curves(
    predictor: Predictor, class_means: np.ndarray, relevance: np.ndarray, seed: int
) -> RemovalCurves:
    """Replace edges in order of increasing absolute `relevance`, and in a random order.

    `class_means` has shape (2, n_edges), controls first. `relevance` has shape (n_edges,).
    """
    n_edges = len(relevance)
    retained_counts = np.concatenate([np.linspace(0, n_edges, 101), np.geomspace(1, n_edges, 60)])
    removed_counts = np.unique(n_edges - retained_counts.round().astype(int))
    batch_count = 1 + len(removed_counts) * n_edges // MAX_BATCH_ELEMENTS

    def compute_probabilities(edge_order: np.ndarray) -> np.ndarray:
        ranks, logits = np.argsort(edge_order), []
        for counts in np.array_split(removed_counts, batch_count):
            is_swapped = ranks < counts[:, None]
            control_logits = predictor.predict_logits(
                np.where(is_swapped, class_means[1], class_means[0])
            )
            case_logits = predictor.predict_logits(
                np.where(is_swapped, class_means[0], class_means[1])
            )
            logits.append([-control_logits, case_logits])
        return expit(np.hstack(logits))

    relevance_order = np.argsort(np.abs(relevance), kind="stable")
    ranked = compute_probabilities(relevance_order)
    is_above_limit = np.logical_and.accumulate((ranked > MIN_CLASS_PROBABILITY).all(axis=0))
    max_removed_count = removed_counts[is_above_limit][-1] if is_above_limit.any() else n_edges
    random_order = compute_probabilities(np.random.default_rng(seed).permutation(n_edges))
    return RemovalCurves(removed_counts, ranked, random_order, relevance_order[max_removed_count:])
