"""Cross-validation splits."""

import numpy as np
import pandas as pd
from hypothesis import given

from asd_bidsapp.stats.splits import make_site_splits
from tests.support.samples import draw_samples, get_fold_numbers, make_splits


@given(draw_samples())
def test_splits_partition_subjects_and_preserve_groups(sample):
    kfold_splits = make_splits(sample, 10)
    test_rows = np.concatenate([split.test for split in kfold_splits])
    assert sorted(test_rows) == list(range(len(sample)))
    site_splits = make_site_splits(sample, sample.strata, np.ones(len(sample), bool))
    for split in [*kfold_splits, *site_splits]:
        assert len(split.test)
        assert set(sample.groups[split.train]).isdisjoint(sample.groups[split.test])
    for split in site_splits:
        assert set(sample.strata[split.train]).isdisjoint(sample.strata[split.test])


@given(draw_samples(max_family_size=1))
def test_folds_are_stratified_by_diagnosis_and_site(sample):
    folds = get_fold_numbers(sample, make_splits(sample, 10))
    for strata in (sample.labels, [sample.labels, sample.strata]):
        assert np.ptp(pd.crosstab(strata, folds).to_numpy(), axis=1).max() <= 1
