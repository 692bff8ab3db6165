"""Disclosure control: the minimum size of a group that an aggregate output may describe."""

import pandas as pd

MIN_GROUP_SIZE = 5


def pool_small_levels(levels: pd.Series) -> pd.Series:
    """Merge the levels that have fewer than `MIN_GROUP_SIZE` members.

    If the merged level is still too small, it absorbs the next smallest level; if all levels
    together are too small, the result is NaN. Omitting small levels would not suffice, because they
    could be recovered by subtracting the other levels from the total.
    """
    counts = levels.value_counts()
    counts = counts[counts > 0].sort_index().sort_values(kind="stable")
    pooled_counts = counts[counts < MIN_GROUP_SIZE]
    if pooled_counts.empty:
        return levels
    if counts.sum() < MIN_GROUP_SIZE:
        return levels.where(levels.isna())
    pooled_name = f"{len(pooled_counts)} small groups"
    if pooled_counts.sum() < MIN_GROUP_SIZE:
        pooled_name = f"{counts.index[len(pooled_counts)]} and {len(pooled_counts)} smaller"
        pooled_counts = counts.iloc[: len(pooled_counts) + 1]
    return levels.astype(object).mask(levels.isin(pooled_counts.index), pooled_name)
