"""The edge removal analysis of Heinsfeld (2017)."""

import numpy as np

from asd_bidsapp.models.heinsfeld import compute_removal_curves
from asd_bidsapp.models.predictor import LayerStack


def test_relevant_edges_are_minimal_sufficient_set():
    weights = np.zeros(100)
    weights[:10] = np.linspace(0.31, 0.29, 10)
    predictor = LayerStack(np.zeros(100), [(weights[:, None], np.zeros(1))])
    class_means = np.array([-np.ones(100), np.ones(100)])
    curves = compute_removal_curves(predictor, class_means, weights, 0)
    # With k of the ten edges retained, the logit is about 0.3 (2k - 10), and logit(0.7) is 0.85.
    assert sorted(curves.relevant_edges) == list(range(7))
    assert curves.ranked_probabilities.mean() > curves.random_probabilities.mean() + 0.2
