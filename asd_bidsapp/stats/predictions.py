"""The out-of-fold predictions of one model under one scheme, and their metrics by subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from asd_bidsapp.stats.disclosure import pool_small_levels
from asd_bidsapp.stats.splits import Sample, Split
from asd_bidsapp.stats.target import Target


@dataclass(frozen=True)
class Predictions:
    """The out-of-fold predictions and the fold numbers of the test subjects."""

    rows: np.ndarray
    """Row indices of the test subjects, in ascending order."""
    values: np.ndarray
    """Shape (n_repeats, len(rows)). Probabilities, or values in the units of the target."""
    folds: np.ndarray
    """Shape (n_repeats, len(rows))."""

    @classmethod
    def from_splits(
        cls, splits: Sequence[Split], logits: Sequence[np.ndarray], target: Target
    ) -> "Predictions":
        """Collect the test predictions. `logits` has one array over all subjects for each split."""
        rows = np.unique(np.concatenate([split.test for split in splits]))
        values = np.empty((splits[-1].repeat, len(rows)))
        folds = np.empty(values.shape, dtype=int)
        for split, split_logits in zip(splits, logits, strict=True):
            index = split.repeat - 1, np.searchsorted(rows, split.test)
            test_logits = split_logits[split.test].astype(np.float64)
            values[index] = target.to_predictions(test_logits)
            folds[index] = split.fold
        return cls(rows, values, folds)

    def select_subjects(self, selection: np.ndarray) -> "Predictions":
        """Return the predictions at `selection`, a mask of or indices into `rows`."""
        return Predictions(
            self.rows[selection], self.values[:, selection], self.folds[:, selection]
        )

    def compute_mean_scores(self, target: Target) -> np.ndarray:
        """Return each subject's score, such as the log odds, averaged over the repeats."""
        return target.to_scores(self.values).mean(axis=0)


PredictionsByModel = Mapping[tuple[str, str], Predictions]
"""Predictions by (model name, scheme). The primary model's first scheme comes first."""


def compute_percentiles(values: np.ndarray, reference_values: np.ndarray) -> np.ndarray:
    """Return the percentage of `reference_values` below each of `values`. Ties count as half."""
    sorted_values = np.sort(reference_values, axis=None)
    if not len(sorted_values):
        return np.full(values.shape, np.nan)
    counts = sorted_values.searchsorted(values, "left") + sorted_values.searchsorted(
        values, "right"
    )
    return np.where(np.isnan(values), np.nan, 50 * counts / len(sorted_values))


def compute_subgroup_metrics(
    predictions: Predictions,
    sample: Sample,
    subject_table: pd.DataFrame,
    seed: int,
    inflation: float,
    target: Target,
) -> list[dict[str, object]]:
    """Return a row of `summarise_metrics` for each level of each factor, pooling small levels."""
    sites = subject_table["site"]
    factors = {
        "site": sites.fillna("unknown") if sites.notna().any() else sites,
        "protocol": subject_table["protocol"],
        "sex": subject_table["sex"],
        "age": label_tertiles(subject_table["age"], ".1f"),
        "mean_fd": label_tertiles(subject_table["mean_fd"], ".3f"),
    }
    rows = []
    for factor, factor_values in factors.items():
        levels = pool_small_levels(factor_values.iloc[predictions.rows].reset_index(drop=True))
        for level, members in levels.groupby(levels, observed=True).groups.items():
            subgroup = predictions.select_subjects(np.asarray(members))
            # Only the training subjects within the subgroup inflate its variance.
            subgroup_inflation = 1 + (inflation - 1) * len(members) / len(levels)
            summary = target.summarise_metrics(
                subgroup.values, sample[subgroup.rows], seed, subgroup_inflation
            )
            rows.append({"factor": factor, "level": level, **summary})
    return rows


def label_tertiles(values: pd.Series, format_spec: str) -> pd.Series:
    """Return the name of each value's tertile. Equal values are in the same tertile.

    The names contain only the cut points, because the extremes are values of single subjects.
    """
    tertiles = np.ceil(3 * values.rank(pct=True))
    maxima = values.groupby(tertiles).max()
    cut_points = [format(value, format_spec) for value in maxima.iloc[:-1]]
    names = ["all"] * len(maxima)
    if cut_points:
        inner_names = [f"{low} to {high}" for low, high in pairwise(cut_points)]
        names = [f"up to {cut_points[0]}", *inner_names, f"over {cut_points[-1]}"]
    return tertiles.map(dict(zip(maxima.index, names, strict=True))).astype(
        pd.CategoricalDtype(names)
    )
