"""Label permutations, and the permutation test."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.linear import Ridge
from asd_bidsapp.stats.confounds import compute_association
from asd_bidsapp.stats.metrics import CROSS_VALIDATION_INFLATION
from asd_bidsapp.stats.permutation import (
    compute_permutation_test,
    draw_permutations,
    permute_labels,
)
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import BinaryTarget
from tests.support.classifiers import make_classification, make_training_set
from tests.support.samples import draw_samples, get_fold_numbers, make_sample, make_splits


def run_ridge_permutation_test(features, sample, splits, permutation_count, seed):
    labels, scores = permute_labels(sample, splits, permutation_count, seed), []
    for split in splits:
        projection, (weights, biases), _ = Ridge().solve(
            features, split.train, labels[split.train], sample.groups[split.train], BinaryTarget()
        )
        scores.append(projection.coordinates[split.test] @ weights + biases)
    return compute_permutation_test(scores, labels, sample, splits, BinaryTarget())


def compute_out_of_fold_logits(features, labels, splits):
    logits = np.zeros(len(labels))
    for split in splits:
        fit = Ridge()._fit(make_training_set(features, labels, split.train))
        logits[split.test] = fit.logits[split.test]
    return logits


@given(draw_samples())
def test_permutations_preserve_sites_folds_and_families(sample):
    folds = get_fold_numbers(sample, make_splits(sample))
    for permutation in draw_permutations(sample, folds, 3, np.random.default_rng(0)).T:
        assert sorted(permutation) == list(range(len(sample)))
        assert (sample.strata[permutation] == sample.strata).all()
        assert (folds[permutation] == folds).all()
        assert pd.Series(sample.groups[permutation]).groupby(sample.groups).nunique().max() == 1


def test_permutation_test_matches_refitting_ridge():
    values, true_labels = make_classification(60, effect=0.6)
    sample, features = make_sample(true_labels), Features(values)
    splits = make_splits(sample)
    result = run_ridge_permutation_test(features, sample, splits, 99, 0)
    folds = get_fold_numbers(sample, splits)
    permuted_labels = true_labels[draw_permutations(sample, folds, 99, np.random.default_rng(0))]
    for labels, actual in [(true_labels, result.observed), (permuted_labels[:, 0], result.null[0])]:
        logits = compute_out_of_fold_logits(features, labels, splits)
        pair_mask = (labels[:, None] > labels) & (sample.strata[:, None] == sample.strata)
        assert actual == pytest.approx((logits[:, None] > logits)[pair_mask].mean())
    assert result.p == 0.01


@pytest.mark.slow
def test_site_confound_keeps_nominal_false_positive_rate():
    """Three sites have 20, 50 and 80% cases, and the features depend only on the site."""
    rejections = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        sites = np.arange(60) % 3
        labels = (rng.random(60) < np.array([0.2, 0.5, 0.8])[sites]).astype(int)
        features = Features(rng.standard_normal((60, 80)) + rng.standard_normal((3, 80))[sites] / 2)
        sample = Sample(labels, sites, np.arange(60))
        splits = make_splits(sample)
        logits = compute_out_of_fold_logits(features, labels, splits)
        results = [
            run_ridge_permutation_test(features, sample, splits, 39, seed),
            compute_association(logits, labels, sample, inflation=CROSS_VALIDATION_INFLATION),
        ]
        rejections.append([result.p <= 0.05 for result in results])
    assert (np.mean(rejections, axis=0) < 0.1).all()


def test_tied_scores_give_chance_auc():
    """All test subjects have the same features, and hence the same score."""
    sample = make_sample(np.arange(40) // 20, n_sites=1)
    split = make_splits(sample)[0]
    values, _ = make_classification(40)
    values[split.test] = 0.3
    result = run_ridge_permutation_test(Features(values), sample, [split], 20, 0)
    assert (result.observed, result.p) == (0.5, 1)
