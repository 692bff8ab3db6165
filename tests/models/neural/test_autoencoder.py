"""Pretraining and fine-tuning of the networks."""

from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.linear import Ridge
from asd_bidsapp.models.neural import autoencoder, batching
from asd_bidsapp.models.presets import DAE, build_presets
from tests.support.classifiers import (
    CPU,
    fit_classifier,
    make_classification,
    make_training_set,
    replace_network_fields,
    shrink_network,
)

HEINSFELD_DAE = build_presets()["heinsfeld-dae"].classifier


@pytest.mark.parametrize(
    ("classifier", "widths"),
    [
        pytest.param(shrink_network(HEINSFELD_DAE), [64, 64, 1], id="small"),
        pytest.param(HEINSFELD_DAE, [1000, 600, 1], id="full", marks=pytest.mark.slow),
    ],
)
def test_pretraining_lowers_loss_and_changes_weights(classifier, widths):
    training_set = make_training_set(*make_classification(), np.arange(90))
    pretrained, baseline = (
        fit_classifier(replace_network_fields(classifier, pretrained=flag), training_set)
        for flag in (True, False)
    )
    assert [weights.shape[1] for weights, _ in pretrained.predictor.layers] == widths
    assert list(baseline.curves) == ["fine-tuning"]
    for stage in ("autoencoder 1", "autoencoder 2", "fine-tuning"):
        assert pretrained.curves[stage][-1] < 0.9 * pretrained.curves[stage][0]
    for depth in (0, 1):
        pretrained_weights, _ = pretrained.predictor.layers[depth]
        baseline_weights, _ = baseline.predictor.layers[depth]
        assert np.abs(pretrained_weights - baseline_weights).mean() > 1e-3


@pytest.mark.parametrize(
    ("n_subjects", "case_fraction"),
    [
        pytest.param(24, 0.5, marks=pytest.mark.slow),
        (60, 0.25),
        pytest.param(150, 0.25, marks=pytest.mark.slow),
    ],
)
def test_small_cohort_performance_matches_ridge(n_subjects, case_fraction):
    values, labels = make_classification(800, 2000, effect=0.6, case_fraction=case_fraction)
    training_set = make_training_set(values, labels, np.arange(n_subjects))
    network_fit = fit_classifier(DAE.classifier, training_set)
    assert network_fit.curves["fine-tuning"][-1] < 0.2

    test_labels, network_logits = labels[n_subjects:], network_fit.logits[n_subjects:]
    ridge_logits = fit_classifier(Ridge(), training_set).logits[n_subjects:]
    ridge_auc = roc_auc_score(test_labels, ridge_logits)
    assert roc_auc_score(test_labels, network_logits) > ridge_auc - 0.03
    assert (network_logits > 0).mean() == pytest.approx((ridge_logits > 0).mean(), abs=0.12)


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_unlabelled_subjects_affect_only_pretraining(is_pretrained):
    values, labels = make_classification()
    classifier = replace_network_fields(shrink_network(HEINSFELD_DAE), pretrained=is_pretrained)
    supervised, semi_supervised = (
        fit_classifier(
            classifier, make_training_set(values, labels, np.arange(40), unlabelled_rows=rows)
        )
        for rows in (np.arange(0), np.arange(40, 70))
    )
    assert np.array_equal(supervised.logits, semi_supervised.logits) != is_pretrained
    assert semi_supervised.predictor.space.coordinates.shape[1] == (69 if is_pretrained else 39)


def test_out_of_memory_raises_usage_error(monkeypatch):
    monkeypatch.setattr(
        autoencoder, "train_networks", mock.Mock(side_effect=torch.OutOfMemoryError)
    )
    with pytest.raises(UsageError, match="ran out of memory"):
        fit_classifier(HEINSFELD_DAE, make_training_set(*make_classification(), np.arange(60)))


@pytest.mark.parametrize(("name", "pretraining_count"), [("dae", 2), ("yin-dnn", 4)])
def test_permutations_share_label_independent_pretraining(name, pretraining_count):
    """Yin's pretraining has a validation set that is stratified by label, so it is not shared."""
    values, labels = make_classification()
    features, classifier = Features(values), shrink_network(build_presets()[name].classifier)
    rng = np.random.default_rng(0)
    training_sets = [
        make_training_set(features, rng.permutation(labels), np.arange(size))
        for size in (60, 60, 60, 70)
    ]
    expected = [fit_classifier(classifier, training_set).logits for training_set in training_sets]
    with mock.patch.object(batching, "NetworkFold", wraps=autoencoder.NetworkFold) as fold_spy:
        actual = [fit.logits for fit in classifier.fit_many(training_sets, CPU)]
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert fold_spy.call_count == pretraining_count
