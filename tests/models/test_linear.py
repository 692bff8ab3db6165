"""Ridge regression and the linear SVM, compared with scikit-learn."""

import numpy as np
from sklearn import linear_model, svm
from sklearn.decomposition import PCA

from asd_bidsapp.models.decomposition import Features, fit_pca
from asd_bidsapp.models.linear import LinearSvm, Ridge, compute_held_out_residuals
from asd_bidsapp.stats.target import BinaryTarget
from tests.support.classifiers import fit_classifier, make_classification, make_training_set


def fit_first_rows(classifier, values, labels):
    return fit_classifier(classifier, make_training_set(values, labels, np.arange(60)))


def test_held_out_residuals_match_refitting():
    values, labels = make_classification(30)
    rows = np.arange(30)
    groups = np.where(rows < 12, rows // 3, rows)
    coordinates = fit_pca(Features(values), rows).coordinates
    actual = compute_held_out_residuals(coordinates, labels[:, None] * 1.0, groups, 2.0)
    for group in np.unique(groups):
        test_mask = groups == group
        ridge = linear_model.Ridge(2.0).fit(values[~test_mask].astype(float), labels[~test_mask])
        expected = labels[test_mask] - ridge.predict(values[test_mask])
        np.testing.assert_allclose(actual[test_mask, 0], expected, atol=1e-6)


def test_ridge_matches_scikit_learn_on_tapered_components():
    values, labels = make_classification()
    actual = fit_first_rows(Ridge(directions=40), values, labels).logits
    components = PCA(40, svd_solver="full").fit(values[:60]).transform(values)
    tapered = components * np.linspace(1, 0, 40, endpoint=False)
    ridge = linear_model.Ridge(0.75 * values[:60].var(axis=0).sum()).fit(tapered[:60], labels[:60])
    assert np.corrcoef(actual, ridge.predict(tapered))[0, 1] > 1 - 1e-6


def test_ridge_solves_label_columns_independently():
    values, labels = make_classification(50)
    rows, features = np.arange(50), Features(values)
    label_columns = np.column_stack([labels, labels[::-1], np.roll(labels, 7)])
    _, (weights, biases), _ = Ridge().solve(
        features, rows, label_columns, rows // 2, BinaryTarget()
    )
    for index in range(3):
        _, layer, _ = Ridge().solve(
            features, rows, label_columns[:, [index]], rows // 2, BinaryTarget()
        )
        expected_weights, expected_bias = layer
        np.testing.assert_allclose(weights[:, index], expected_weights[:, 0])
        np.testing.assert_allclose(biases[index], expected_bias, atol=1e-12)


def test_ensemble_weight_increases_with_class_separation():
    signal, labels = make_classification(effect=1)
    noise, _ = make_classification(effect=0, seed=1)
    signal_fit, noise_fit = (fit_first_rows(Ridge(), values, labels) for values in (signal, noise))
    assert signal_fit.ensemble_weight > 20 * noise_fit.ensemble_weight


def test_linear_svm_matches_scikit_learn():
    values, labels = make_classification()
    actual = fit_first_rows(LinearSvm(), values, labels).logits
    estimator = svm.SVC(kernel="linear", class_weight="balanced").fit(values[:60], labels[:60])
    assert np.corrcoef(actual, estimator.decision_function(values))[0, 1] > 0.9999
