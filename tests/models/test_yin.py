"""The shallow classifiers of Yin et al. (2021), compared with the definitions of MATLAB."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from asd_bidsapp.models.yin import compute_svm_scores, create_shallow_classifier

BALANCED_LABELS = np.arange(300) % 2


def fit_shallow_classifier(name, labels):
    """Simulate 10 features for each of `labels`; return a fit to 200 rows, and all features."""
    values = np.random.default_rng(0).standard_normal((len(labels), 10)) + 0.4 * labels[:, None]
    return create_shallow_classifier(name, 200, 10, 0).fit(values[:200], labels[:200]), values


@pytest.mark.parametrize("name", ["linear-svm", "medium-svm", "coarse-svm"])
def test_svm_scores_match_decision_function(name):
    svm, values = fit_shallow_classifier(name, np.arange(300) % 3 == 0)
    expected = svm.decision_function(values)
    np.testing.assert_allclose(compute_svm_scores(svm, values), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "kernel_scale"), [("medium-svm", np.sqrt(10)), ("coarse-svm", 4 * np.sqrt(10))]
)
def test_gaussian_svm_matches_matlab_preset(name, kernel_scale):
    svm, values = fit_shallow_classifier(name, BALANCED_LABELS)
    kernel = np.exp(-((cdist(values[200:], svm.support_vectors_) / kernel_scale) ** 2))
    expected = kernel @ svm.dual_coef_[0] + svm.intercept_
    np.testing.assert_allclose(svm.decision_function(values[200:]), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "metric", "exponent"),
    [("cosine-knn", "cosine", 0), ("weighted-knn", "euclidean", -2.0)],
)
def test_knn_matches_matlab_preset(name, metric, exponent):
    knn, values = fit_shallow_classifier(name, BALANCED_LABELS)
    distances = cdist(values[200:], values[:200], metric)
    neighbours = distances.argsort()[:, :10]
    weights = np.sort(distances)[:, :10] ** exponent
    expected = np.average(BALANCED_LABELS[neighbours], axis=1, weights=weights)
    np.testing.assert_allclose(knn.predict_proba(values[200:])[:, 1], expected)
