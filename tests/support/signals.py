"""Simulated region time series for the tests of connectivity."""

import numpy as np


def simulate_correlated_regions(seed, n_volumes=60, n_regions=12):
    """Return standardised time series with four latent factors and independent noise."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_volumes, 4)) @ rng.standard_normal((4, n_regions))
    values += rng.standard_normal((n_volumes, n_regions))
    return (values - values.mean(axis=0)) / values.std(axis=0)
