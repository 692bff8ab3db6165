"""Principal components from the Gram matrix, and projection on an affine span."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from asd_bidsapp.models import decomposition
from asd_bidsapp.models.decomposition import Features, fit_pca, project_on_affine_span
from asd_bidsapp.models.linear import Ridge
from tests.support.classifiers import fit_classifier, make_classification, make_training_set


def enable_truncated_pca(monkeypatch):
    """Use subspace iteration, with 30 components, for more than 60 subjects."""
    monkeypatch.setattr(decomposition, "MAX_RANK", 30)
    monkeypatch.setattr(decomposition, "MAX_EXACT_PCA_SUBJECTS", 60)


@given(st.integers(0, 50), st.integers(5, 60))
def test_pca_matches_scikit_learn(seed, n_features):
    values, _ = make_classification(30, n_features, seed=seed)
    values[1] = values[0]  # A duplicate scan lowers the rank by one.
    actual = fit_pca(Features(values), np.arange(20)).coordinates
    rank = min(18, n_features)
    expected = PCA(rank, svd_solver="full").fit(values[:20].astype(float)).transform(values)
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=1e-5)


def test_truncated_pca_retains_leading_components(monkeypatch):
    enable_truncated_pca(monkeypatch)
    values, labels = make_classification(300, 200, effect=1.5)
    projection = fit_pca(Features(values), np.arange(250))
    assert projection.coordinates.shape == (300, 30)
    first_component = PCA(1, svd_solver="full").fit(values[:250]).transform(values)[:, 0]
    assert abs(np.corrcoef(projection.coordinates[:, 0], first_component)[0, 1]) > 0.999
    basis = projection.project_to_feature_space(np.eye(30))
    np.testing.assert_allclose(basis.T @ basis, np.eye(30), atol=1e-4)
    fit = fit_classifier(Ridge(), make_training_set(values, labels, np.arange(250)))
    assert ((fit.logits[250:] > 0) == labels[250:]).mean() > 0.95


def test_truncated_pca_is_exact_for_low_rank(monkeypatch):
    values, labels = make_classification(300, 20)
    expected = fit_classifier(Ridge(), make_training_set(values, labels, np.arange(250))).logits
    enable_truncated_pca(monkeypatch)
    fit = fit_classifier(Ridge(), make_training_set(values, labels, np.arange(250)))
    np.testing.assert_allclose(fit.logits, expected, atol=1e-3)
    np.testing.assert_allclose(fit.predictor.predict_logits(values), expected, atol=1e-3)


@pytest.mark.parametrize("spanning_count", [5, 40])
def test_affine_projection_matches_least_squares(spanning_count):
    values, _ = make_classification(spanning_count + 7, 20)
    points, spanning_points = np.split(values.astype(float), [7])
    centre = spanning_points.mean(axis=0)
    centred = spanning_points - centre
    expected = centre + (points - centre) @ np.linalg.pinv(centred, 1e-10) @ centred
    np.testing.assert_allclose(project_on_affine_span(points, spanning_points), expected, atol=1e-5)
