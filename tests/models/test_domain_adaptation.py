"""Domain adaptation from a reference study to a target study."""

import numpy as np

from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.domain_adaptation import ADAPTATION_PENALTY, DomainAdapter
from tests.support.classifiers import make_classification


def test_kernel_matches_ridge_posterior_covariance():
    values = make_classification(80)[0].astype(float)
    target, reference = values[:20], values[20:] - values[20:].mean(axis=0)
    penalty = ADAPTATION_PENALTY * reference.var(axis=0).sum()
    covariance = np.linalg.inv(reference.T @ reference + penalty * np.eye(150))
    adapter = DomainAdapter.from_features(Features(values), 20, np.arange(20, 80))
    centring = np.eye(20) - 1 / 20
    expected = centring @ target @ covariance @ target.T @ centring
    np.testing.assert_allclose(centring @ adapter.kernel @ centring, expected, atol=1e-4)


def test_adapted_logits_ignore_other_test_subjects():
    values, labels = make_classification(100)
    rows = np.arange(30)

    def compute_logits(values):
        adapter = DomainAdapter.from_features(Features(values), 40, np.arange(40, 100))
        return adapter.fit(values[:40, 0], rows, labels[rows], rows % 2, rows // 2).logits

    perturbed = values.copy()
    perturbed[31:40] *= -5
    actual, expected = compute_logits(perturbed), compute_logits(values)
    np.testing.assert_allclose(actual[:31], expected[:31], atol=1e-4)
