"""Cross-validation splits. No group has members in both the training set and the test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np


def get_group_indices(groups: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each group's members, with groups in order of first appearance."""
    indices_by_group: dict[object, list[int]] = {}
    for index, group in enumerate(groups.tolist()):
        indices_by_group.setdefault(group, []).append(index)
    return [np.array(indices) for indices in indices_by_group.values()]


def count_minority_groups(labels: np.ndarray, groups: np.ndarray) -> int:
    """Return the number of distinct groups in the class that has the fewest."""
    return min(len(set(groups[labels == label].tolist())) for label in (0, 1))


def assign_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    n_folds: int,
    rng: np.random.Generator,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """Return each subject's fold index, from 0 to `n_folds - 1`.

    A group is never split. The folds are balanced by class, and by stratum within each class.

    scikit-learn's `StratifiedGroupKFold` rejects small strata, and balances the strata but not the
    classes, so a fold of a small multi-site cohort may lack a class.
    """
    stratum_codes = 0 if strata is None else np.unique(strata, return_inverse=True)[1]
    # Lists, because this runs for every fit and NumPy is slow on single elements.
    # A cell is one class within one stratum.
    classes, cells = labels.tolist(), (2 * stratum_codes + labels).tolist()
    group_indices = get_group_indices(groups)
    ordered_groups = [
        group_indices[index].tolist() for index in rng.permutation(len(group_indices))
    ]
    ordered_groups.sort(key=lambda rows: (-len(rows), classes[rows[0]], cells[rows[0]]))

    folds, fold_sizes = np.empty(len(labels), dtype=int), [0] * n_folds
    class_counts = [[0] * n_folds for _ in range(2)]
    cell_counts = [[0] * n_folds for _ in range(max(cells) + 1)]
    for rows in ordered_groups:
        # Choose the fold with the fewest subjects of this class; break ties by cell, then size.
        same_class_counts = _sum_counts([class_counts[classes[row]] for row in rows])
        same_cell_counts = _sum_counts([cell_counts[cells[row]] for row in rows])
        *_, fold = min(
            zip(same_class_counts, same_cell_counts, fold_sizes, range(n_folds), strict=True)
        )
        for row in rows:
            folds[row] = fold
            for counts in (fold_sizes, class_counts[classes[row]], cell_counts[cells[row]]):
                counts[fold] += 1
    return folds


def _sum_counts(counts: list[list[int]]) -> list[int]:
    return counts[0] if len(counts) == 1 else np.sum(counts, axis=0).tolist()


TARGET_PREDICTION_COUNT = 1000
MAX_REPEATS = 10
# Fewer independent subjects in a class are not enough for model selection and calibration.
MIN_TRAINING_CLASS_SIZE = 4


@dataclass(frozen=True)
class Sample:
    """The label, stratum and group of each subject."""

    labels: np.ndarray
    """Coded by a `Target`. The splitters need classes: see `Target.stratify_sample`."""
    strata: np.ndarray
    """Subjects are compared only within a stratum, which is one site and acquisition protocol."""
    groups: np.ndarray
    """Subjects with the same value, such as relatives and repeated scans, are never split."""

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample(self.labels[rows], self.strata[rows], self.groups[rows])

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Split:
    """The training and test row indices of one fold. `repeat` and `fold` count from 1."""

    scheme: str
    repeat: int
    fold: int
    train: np.ndarray
    test: np.ndarray
    other_rows: np.ndarray = field(default_factory=lambda: np.arange(0))
    """Rows of the subjects with a third diagnosis that this fold's model scores."""


def choose_repeat_count(n_subjects: int) -> int:
    """Return the repeats needed for `TARGET_PREDICTION_COUNT` predictions, up to `MAX_REPEATS`."""
    return min(math.ceil(TARGET_PREDICTION_COUNT / n_subjects), MAX_REPEATS)


def make_kfold_splits(
    sample: Sample, testable_mask: np.ndarray, n_folds: int, n_repeats: int, seed: int
) -> list[Split]:
    """Return repeated k-fold splits, stratified by label and stratum.

    Subjects outside `testable_mask` are used only for training. `n_folds` is capped at the number
    of groups in the minority class.
    """
    testable_rows = np.flatnonzero(testable_mask)
    testable_sample = sample[testable_rows]
    n_folds = min(n_folds, count_minority_groups(testable_sample.labels, testable_sample.groups))
    splits = []
    for repeat in range(1, n_repeats + 1):
        rng = np.random.default_rng([seed, repeat])
        fold_indices = assign_folds(
            testable_sample.labels, testable_sample.groups, n_folds, rng, testable_sample.strata
        )
        for fold in range(n_folds):
            test_rows = testable_rows[fold_indices == fold]
            splits.append(
                Split("kfold", repeat, fold + 1, find_unrelated_rows(sample, test_rows), test_rows)
            )
    return splits


def make_site_splits(sample: Sample, sites: np.ndarray, testable_mask: np.ndarray) -> list[Split]:
    """Return the leave-one-site-out splits that have test subjects and satisfy `can_train`."""
    splits = []
    for fold, site in enumerate(np.unique(sites), 1):
        site_rows = np.flatnonzero(sites == site)
        training_rows, test_rows = (
            find_unrelated_rows(sample, site_rows),
            site_rows[testable_mask[site_rows]],
        )
        if len(test_rows) and can_train(sample[training_rows]):
            splits.append(Split("site", 1, fold, training_rows, test_rows))
    return splits


def assign_other_rows(
    splits: Sequence[Split], sample: Sample, rows: np.ndarray, rng: np.random.Generator
) -> list[Split]:
    """Return the `splits` of one repeat, with each of `rows` in the `other_rows` of at most one.

    A subject is assigned to a split that trains on no member of its group, if there is one. Each
    stratum of `sample` is spread evenly over the splits, as it is in the test sets.
    """
    is_eligible = np.column_stack(
        [~np.isin(sample.groups[rows], sample.groups[split.train]) for split in splits]
    )
    split_indices, strata = np.full(len(rows), -1), sample.strata[rows]
    sizes = np.zeros(len(splits), int)
    for stratum in np.unique(strata):
        stratum_sizes = np.zeros_like(sizes)
        for index in rng.permutation(np.flatnonzero((strata == stratum) & is_eligible.any(axis=1))):
            split_indices[index] = np.lexsort((sizes, stratum_sizes, ~is_eligible[index]))[0]
            sizes[split_indices[index]] += 1
            stratum_sizes[split_indices[index]] += 1
    return [
        replace(split, other_rows=rows[split_indices == index])
        for index, split in enumerate(splits)
    ]


def draw_nested_subsets(
    sample: Sample, fractions: Sequence[float], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return a mask for each of `fractions`. Each subset contains the smaller ones.

    A subset keeps groups whole, and is stratified by label and stratum.
    """
    part_count = round(1 / min(fractions))
    parts = assign_folds(sample.labels, sample.groups, part_count, rng, sample.strata)
    # The first parts get the largest groups and any remainder, so their order is random.
    ranks = rng.permutation(part_count)[parts]
    return [ranks < fraction * part_count for fraction in fractions]


def can_train(training_sample: Sample) -> bool:
    """Return whether each class has at least `MIN_TRAINING_CLASS_SIZE` independent groups."""
    return (
        count_minority_groups(training_sample.labels, training_sample.groups)
        >= MIN_TRAINING_CLASS_SIZE
    )


def find_unrelated_rows(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return the indices of the subjects that share no group with `rows`."""
    return np.flatnonzero(~np.isin(sample.groups, sample.groups[rows]))
