"""Small classification problems, which need none of the imaging libraries."""

from dataclasses import replace

import numpy as np

from asd_bidsapp.models.base import Runtime, TrainingSet
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.neural.classifier import NetworkClassifier

CPU = Runtime("cpu")


def make_classification(n_subjects=90, n_features=150, effect=0.5, case_fraction=0.5, seed=0):
    """Return features and labels. The first 40 features of cases are `effect` SDs higher."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(n_subjects) < case_fraction * n_subjects).astype(int)
    class_shift = effect * np.outer(labels, np.arange(n_features) < 40)
    values = rng.standard_normal((n_subjects, n_features)) + class_shift
    return (0.2 * values + 0.3).astype(np.float32), labels


def make_regression(n_subjects=90, n_features=150, seed=0):
    """Return features, and a target like an IQ that the first 40 features follow."""
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal(n_subjects)
    values = rng.standard_normal((n_subjects, n_features))
    values[:, :40] += 0.8 * signal[:, None]
    return (0.2 * values + 0.3).astype(np.float32), 100 + 15 * signal


def make_training_set(values, labels, rows, **options):
    """Return a training set of `rows`, in which each subject is a separate group."""
    features = values if isinstance(values, Features) else Features(values)
    return TrainingSet(features, rows, labels[rows], rows, **options)


def shrink_network(classifier):
    """Return a network classifier with fewer units and epochs, or any other one unchanged."""
    if not isinstance(classifier, NetworkClassifier):
        return classifier
    network = classifier.network
    autoencoders = tuple(
        replace(autoencoder, units=tuple(min(units, 64) for units in autoencoder.units))
        for autoencoder in network.autoencoders
    )
    if network.space == "raw":  # The published learning rate is too low for 30 epochs.
        network = replace(network, fine_tuning=replace(network.fine_tuning, learning_rate=0.01))
    epochs = [min(stage.epochs or stage.steps, 30) for stage in network.stages]
    return NetworkClassifier(replace(network, autoencoders=autoencoders).replace_epochs(epochs))


def replace_network_fields(classifier, **fields):
    return NetworkClassifier(replace(classifier.network, **fields))


def fit_classifier(classifier, training_set, runtime=CPU):
    (fit,) = classifier.fit_many([training_set], runtime)
    return fit
