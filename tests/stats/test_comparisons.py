"""Paired comparisons of models."""

import numpy as np
import pytest

from asd_bidsapp.stats.comparisons import run_site_bootstrap


@pytest.mark.parametrize("n_sites", [5, 17])
def test_site_bootstrap_keeps_nominal_false_positive_rate(n_sites):
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(300):
        sizes = rng.integers(20, 100, n_sites)
        result = run_site_bootstrap(rng.standard_normal(n_sites) / np.sqrt(sizes), sizes, 0)
        assert (result.p < 0.05) == (result.difference_low * result.difference_high > 0)
        rejection_count += result.p < 0.05
    assert rejection_count <= 0.08 * 300
