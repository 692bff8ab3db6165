"""The nested subsets of each training fold on which `--learning-curve` refits the models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import cast

import numpy as np

from asd_bidsapp.analysis.tasks import FitTask
from asd_bidsapp.errors import DataError
from asd_bidsapp.stats.splits import (
    MIN_TRAINING_CLASS_SIZE,
    Sample,
    Split,
    can_train,
    draw_nested_subsets,
)
from asd_bidsapp.study.study import Study

SUBSET_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 3 / 4)

SubsetsBySplit = dict[int, list[np.ndarray]]
"""By split index, the training rows of each subset, smallest first."""


def draw_subsets(study: Study, splits: Sequence[Split], seed: int) -> SubsetsBySplit:
    """Return the subsets for the first scheme, at the sizes that every split can train on.

    Raises
    ------
    DataError
        If there is no such size.
    """
    sample, subsets = study.get_stratified_sample(), {}
    for index, split in enumerate(splits):
        if split.scheme == splits[0].scheme:
            rng = np.random.default_rng([seed, split.repeat, split.fold])
            masks = draw_nested_subsets(sample[split.train], SUBSET_FRACTIONS, rng)
            subsets[index] = [split.train[mask] for mask in masks]
    untrainable_count = max(
        sum(not can_train(sample[rows]) for rows in split_subsets)
        for split_subsets in subsets.values()
    )
    if untrainable_count == len(SUBSET_FRACTIONS):
        raise DataError(
            f"--learning-curve needs {MIN_TRAINING_CLASS_SIZE} unrelated subjects of each class in "
            f"{SUBSET_FRACTIONS[-1]:.0%} of every training fold. Use more folds, or omit it."
        )
    return {index: split_subsets[untrainable_count:] for index, split_subsets in subsets.items()}


def list_subset_tasks(subsets: SubsetsBySplit, tasks: Sequence[FitTask]) -> Iterator[FitTask]:
    """Yield a copy of each of `tasks` for each subset of its split.

    Tasks of one base learner and one size are consecutive, so that their networks share a batch.
    """
    for _, group in groupby(tasks, lambda task: task.member):
        member_tasks = [task for task in group if task.split_index in subsets]
        for index in range(len(subsets.get(0, ()))):
            for task in member_tasks:
                mask = np.isin(task.rows, subsets[cast(int, task.split_index)][index])
                sample = Sample(task.labels, task.strata, task.groups)[mask]
                if can_train(task.target.stratify_sample(sample)):  # an ensemble's view may not
                    yield replace(
                        task,
                        rows=task.rows[mask],
                        labels=sample.labels,
                        strata=sample.strata,
                        groups=sample.groups,
                        subset_index=index + 1,
                        stores_weights=False,
                    )
