"""Classification metrics and their confidence intervals."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.linear import Ridge
from asd_bidsapp.stats import metrics
from asd_bidsapp.stats.metrics import compute_auc, compute_predictive_values, summarise_metrics
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import BinaryTarget
from tests.support.classifiers import make_classification, make_training_set
from tests.support.samples import draw_samples, make_sample, make_splits


@given(draw_samples(), st.integers(1, 50))
def test_auc_handles_ties_weights_and_strata(sample, distinct_count):
    rng, labels = np.random.default_rng(distinct_count), sample.labels
    scores, weights = rng.integers(distinct_count, size=len(sample)), rng.random((len(sample), 1))
    weighted_auc = roc_auc_score(labels, scores, sample_weight=weights[:, 0])
    assert compute_auc(scores, labels, 0 * scores, weights) == pytest.approx([weighted_auc])

    pair_mask = (labels[:, None] > labels) & (sample.strata[:, None] == sample.strata)
    concordance = (np.sign(scores[:, None] - scores) + 1) / 2
    stratified_auc = concordance[pair_mask].mean()
    assert compute_auc(scores, labels, sample.strata) == pytest.approx([stratified_auc])


def test_summary_memory_is_linear_in_subjects(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLE_COUNT", 250)
    rng = np.random.default_rng(0)
    sample = make_sample(rng.integers(2, size=20_000))
    tracemalloc.start()
    summary = summarise_metrics(rng.random((1, 20_000)), sample, 0)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert summary["auc_low"] < 0.5 < summary["auc_high"]
    assert peak_bytes < 200 * 2**20  # A matrix of all case-control pairs would take 800 MB.


@pytest.mark.slow
@pytest.mark.parametrize(("n_subjects", "effect"), [(40, 0), (20, 0), (60, 0.5)])
def test_intervals_have_nominal_coverage(n_subjects, effect, monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLE_COUNT", 200)
    summaries = []
    for seed in range(200):
        values, labels = make_classification(n_subjects, 100, effect, seed=seed)
        sample, features = make_sample(labels, n_sites=2, seed=seed), Features(values)
        splits = make_splits(sample)
        fits = [Ridge()._fit(make_training_set(features, labels, split.train)) for split in splits]
        predictions = Predictions.from_splits(splits, [fit.logits for fit in fits], BinaryTarget())
        summaries.append(summarise_metrics(predictions.values, sample, seed))
    table = pd.DataFrame(summaries)
    for metric in ("auc", "auc_within_site", "balanced_accuracy"):
        true_value = table[metric].mean() if effect else 0.5
        low, high = table[f"{metric}_low"], table[f"{metric}_high"]
        assert ((low <= true_value) & (true_value <= high)).sum() >= 184
        assert (high - low).mean() < 3.2 / n_subjects**0.5
    assert ((table["auc_within_site_low"] > 0.5) == (table["auc_within_site_p"] < 0.025)).all()


def test_perfect_auc_on_few_pairs_has_wide_interval():
    labels = np.array([1, 0, 0, 0] + [1] * 20)
    sample = Sample(labels, np.array(["mixed"] * 4 + ["cases"] * 20), np.arange(24))
    summary = summarise_metrics(labels[None] * 0.9, sample, 0)
    assert summary["auc_within_site"] == 1
    assert summary["auc_within_site_low"] < 0.5


def test_predictive_values_follow_bayes_rule():
    # Of 10,000 subjects, 100 are cases. There are 80 true positives and 990 false positives.
    assert compute_predictive_values(0.8, 0.9, 0.01) == pytest.approx((80 / 1070, 8910 / 8930))
