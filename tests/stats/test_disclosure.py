"""Pooling of categories that are too small to report."""

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE, pool_small_levels


@given(st.lists(st.sampled_from("abcde"), max_size=30))
def test_pooled_levels_are_large_and_complete(levels):
    pooled_levels = pool_small_levels(pd.Series(levels, dtype="str"))
    assert (pooled_levels.value_counts() >= MIN_GROUP_SIZE).all()
    assert pooled_levels.count() == (len(levels) if len(levels) >= MIN_GROUP_SIZE else 0)
