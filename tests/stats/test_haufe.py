"""Haufe patterns."""

import numpy as np

from asd_bidsapp.stats.haufe import compute_haufe_pattern
from tests.support.classifiers import make_classification


def test_pattern_matches_training_covariance():
    values, _ = make_classification(40, 6)
    rows, logits = np.arange(30), values @ np.arange(6.0)
    expected = np.cov(values[rows].T, logits[rows] / logits[rows].std(ddof=1))[-1, :-1]
    np.testing.assert_allclose(compute_haufe_pattern(values, rows, logits), expected, atol=1e-6)
