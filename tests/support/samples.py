"""Samples and cross-validation splits for the tests of `asd_bidsapp.stats`."""

import numpy as np
from hypothesis import strategies as st

from asd_bidsapp.stats.splits import Sample, make_kfold_splits


def make_sample(labels, n_sites=3, family_size=1, seed=0):
    """Return a sample with random sites, and families of consecutive subjects."""
    sites = np.random.default_rng(seed).integers(n_sites, size=len(labels)).astype(str)
    return Sample(labels, sites, np.arange(len(labels)) // family_size)


def make_splits(sample, n_folds=5):
    """Return one repeat of k-fold splits, in which every subject is tested."""
    return make_kfold_splits(sample, np.ones(len(sample), bool), n_folds, 1, 0)


def get_fold_numbers(sample, splits):
    """Return the number of the fold that tests each subject."""
    folds = np.zeros(len(sample), int)
    for split in splits:
        folds[split.test] = split.fold
    return folds


@st.composite
def draw_samples(draw, max_family_size=3):
    """Draw a sample with 12 to 60 subjects in each class, and up to 12 sites."""
    n_cases, n_controls = draw(st.integers(12, 60)), draw(st.integers(12, 60))
    seed = draw(st.integers(0, 9))
    labels = np.random.default_rng(seed).permutation([1] * n_cases + [0] * n_controls)
    n_sites, family_size = draw(st.integers(1, 12)), draw(st.integers(1, max_family_size))
    return make_sample(labels, n_sites, family_size, seed)
