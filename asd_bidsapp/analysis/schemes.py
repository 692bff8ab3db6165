"""Training and test splits for each cross-validation scheme, and for `--fold-column`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.config import DEFAULT_FOLDS, PLAN_OPTION_RANGES, PlanOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.stats.splits import (
    Split,
    assign_other_rows,
    can_train,
    choose_repeat_count,
    count_minority_groups,
    find_unrelated_rows,
    make_kfold_splits,
    make_site_splits,
)
from asd_bidsapp.study.cohort import MIN_CLASS_SIZE
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.variables import to_cohort_column
from asd_bidsapp.utils.numbers import parse_numbers
from asd_bidsapp.utils.text import normalise_name

SUBSET_NAME_PATTERNS = {
    "training": "train(ing)?|discovery",
    "validation": "val(id(ation|ate)?)?|dev(elopment)?|tun(e|ing)",
    "test": "test(ing)?|h[oe]ldout|replication",
}
SUBSET_SUFFIX_PATTERN = "(set|data|dataset|split|sample|cohort|group)?"
SUBSET_KEYWORD_REGEX = re.compile("train|test|valid|h[oe]ldout|discovery|replication|^eval")


def select_test_levels(values: Iterable[Any], column_name: str) -> tuple[list[Any], list[str]]:
    """Return the `values` that define a test fold, in fold order, and notes for the report.

    Raises
    ------
    DataError
        If `values` could be either fold labels or the names of training and test sets.
    """
    levels = _sort_fold_levels(list(values))
    subsets = {
        role: [
            level
            for level in levels
            if re.fullmatch(f"({pattern}){SUBSET_SUFFIX_PATTERN}", normalise_name(str(level)))
        ]
        for role, pattern in SUBSET_NAME_PATTERNS.items()
    }
    folds = [level for level in levels if not any(level in subset for subset in subsets.values())]
    held_out = subsets["test"] or subsets["validation"]

    if subsets["training"] and len(held_out) == 1 and not folds:
        merged_levels = subsets["validation"] if subsets["test"] else []
        note = (
            f"Only '{held_out[0]}' of {column_name} is tested. The participants of "
            f"'{format_list(merged_levels)}' joined the training set, since no model is chosen on "
            "them."
        )
        return held_out, [note] if merged_levels else []
    has_training_set = bool(subsets["training"])
    if not held_out and _are_fold_labels(folds, column_name, has_training_set):
        return folds, []
    raise DataError(
        f"--fold-column {column_name} has the values {format_list(map(str, levels))}. They could "
        "be folds, which are each tested and trained on, or sets, of which one is never trained "
        "on. Write train and test (and optionally validation), or number the folds from 1 in a "
        "column named fold."
    )


def _sort_fold_levels(levels: list[Any]) -> list[Any]:
    """Sort `levels` numerically if all are numbers, and lexically otherwise."""
    numbers = parse_numbers(pd.Series(list(map(str, levels)), dtype=object))
    return (
        [levels[index] for index in numbers.argsort()] if numbers.notna().all() else sorted(levels)
    )


def _are_fold_labels(levels: list[Any], column_name: str, has_training_set: bool) -> bool:
    """Return whether `levels` unambiguously label cross-validation folds."""
    labels = list(map(str, levels))
    if any(
        SUBSET_KEYWORD_REGEX.search(normalise_name(label)) or label.startswith("-")
        for label in labels
    ):
        return False  # scikit-learn's `PredefinedSplit` never tests the fold -1
    if has_training_set:
        return len(labels) < 2 or all(re.search(r"\d", label) for label in labels)
    is_indicator_column = (
        SUBSET_KEYWORD_REGEX.search(normalise_name(column_name))
        and "fold" not in column_name.lower()
    )
    return not (is_indicator_column and len(labels) <= len(SUBSET_NAME_PATTERNS))


SplitsAndNotes = tuple[list[Split], list[str]]
"""Splits, and a note for the report on each way in which they deviate from the options."""


def make_splits(study: Study, options: PlanOptions) -> SplitsAndNotes:
    """Return the splits of the requested schemes, with the k-fold splits first.

    The default is both schemes, or only "kfold" with `--fold-column`.
    """
    testable_mask = study.get_testable_mask()
    splits, notes = [], _check_testable_subjects(study, testable_mask)
    has_fold_column = study.options.fold_column is not None
    splitters = {
        "kfold": _make_predefined_splits if has_fold_column else _make_stratified_splits,
        "site": _make_leave_site_out_splits,
    }
    schemes = options.schemes or (["kfold"] if has_fold_column else list(splitters))
    for scheme, splitter in splitters.items():
        if scheme in schemes:
            scheme_splits, scheme_notes = splitter(study, options, testable_mask)
            splits += scheme_splits
            notes += scheme_notes
    if "kfold" not in schemes:
        _check_no_fold_options(study, options)
    splits, other_notes = _assign_other_subjects(study, splits, options.random_seed)
    return splits, notes + other_notes


def _assign_other_subjects(study: Study, splits: list[Split], seed: int) -> SplitsAndNotes:
    """Assign each subject with a third diagnosis to a split in each repeat of the first scheme."""
    subjects = study.usable_subjects
    other_rows = np.arange(len(study.training_subjects), len(subjects))
    if not len(other_rows):
        return splits, []
    rows = other_rows[study.get_testable_mask(subjects)[other_rows]]
    sites, sample = subjects["site"].fillna("unknown").to_numpy(str), study.get_sample(subjects)
    sample = replace(sample, strata=subjects["diagnosis"].to_numpy(str) + "\t" + sites)

    assigned_splits: list[Split] = []
    for (scheme, repeat), group in groupby(splits, lambda split: (split.scheme, split.repeat)):
        repeat_splits = list(group)
        if scheme == splits[0].scheme == "kfold":
            rng = np.random.default_rng([seed, repeat, len(rows)])
            repeat_splits = assign_other_rows(repeat_splits, sample, rows, rng)
        elif scheme == splits[0].scheme:  # like a test subject, each is scored without its site
            for index, split in enumerate(repeat_splits):
                site_rows = rows[sites[rows] == sites[split.test[0]]]
                unrelated_rows = np.intersect1d(site_rows, find_unrelated_rows(sample, split.train))
                repeat_splits[index] = replace(split, other_rows=unrelated_rows)
        assigned_splits += repeat_splits

    scored_rows = np.concatenate([split.other_rows for split in assigned_splits])
    unscored_count = len(np.setdiff1d(other_rows, scored_rows))
    note = (
        f"{unscored_count:,} of the participants with another diagnosis were not scored, because "
        "no fold leaves out their relatives or their site, or the atlas was learned from them."
    )
    return assigned_splits, [note] if unscored_count else []


def _check_no_fold_options(study: Study, options: PlanOptions) -> None:
    is_set = {
        "--folds": options.folds is not None,
        "--repeats": (options.repeats or 1) > 1,
        "--fold-column": study.options.fold_column is not None,
    }
    for option in filter(is_set.get, is_set):
        raise UsageError(
            f"{option} has no effect with --schemes site. Add kfold to --schemes, or omit {option}."
        )


def _check_testable_subjects(study: Study, testable_mask: np.ndarray) -> list[str]:
    """Return a note if some subjects cannot be tested; raise `DataError` if too few can."""
    if testable_mask.all():
        return []
    untestable_count = (~testable_mask).sum()
    if study.target.count_classes(study.get_sample().labels[testable_mask]).min() < MIN_CLASS_SIZE:
        raise DataError(
            f"An atlas was learned from the images of {untestable_count} subjects, which cannot be "
            f"tested. That leaves {testable_mask.sum()} to test, and each class needs "
            f"{MIN_CLASS_SIZE}. Learn the atlas from fewer subjects."
        )
    return [
        f"An atlas was learned from the images of {untestable_count} people, who train the "
        "models and are never tested."
    ]


def _make_stratified_splits(
    study: Study, options: PlanOptions, testable_mask: np.ndarray
) -> SplitsAndNotes:
    """Return repeated, stratified k-fold splits that keep each group in one fold."""
    sample = study.get_stratified_sample()
    repeat_count = options.repeats or choose_repeat_count(int(testable_mask.sum()))
    group_count = count_minority_groups(sample.labels[testable_mask], sample.groups[testable_mask])
    requested_count = options.folds or DEFAULT_FOLDS
    splits = make_kfold_splits(
        sample, testable_mask, requested_count, repeat_count, options.random_seed
    )
    if group_count < 2 or not all(can_train(sample[split.train]) for split in splits):
        raise DataError(
            f"The smaller class has only {group_count} independent groups, too few to "
            "cross-validate. Check that --group-column identifies families, not diagnoses, and "
            "that the subjects' scans are not duplicates."
        )
    fold_count = splits[-1].fold
    note = (
        f"There are {fold_count} folds and not {requested_count}, so that each can hold both "
        "classes."
    )
    return splits, [note] if fold_count < requested_count else []


def _make_predefined_splits(
    study: Study, options: PlanOptions, testable_mask: np.ndarray
) -> SplitsAndNotes:
    """Return one split for each test level of `--fold-column`.

    A column of "train" and "test" gives one split. Only subjects in `testable_mask` are assigned
    to a test set.
    """
    column_name, sample = str(study.options.fold_column), study.get_stratified_sample()
    assignments = study.people[to_cohort_column(column_name)]
    for _, group_assignments in assignments.groupby(sample.groups):
        if group_assignments.nunique() > 1:
            raise DataError(
                f"--fold-column {column_name} assigns "
                f"{format_list('sub-' + group_assignments.index)} to different folds, but they are "
                "related or duplicates. Assign them to one fold, or exclude all but one with "
                "--exclude."
            )
    levels, notes = select_test_levels(assignments.unique(), column_name)
    max_fold_count = PLAN_OPTION_RANGES["folds"][1]
    if len(levels) > max_fold_count or (options.repeats or 1) > 1:
        raise UsageError(
            f"--fold-column {column_name} may define at most {max_fold_count:,} folds (it defines "
            f"{len(levels):,}), and cannot be combined with --repeats."
        )

    splits = []
    for fold, level in enumerate(levels, 1):
        is_held_out = (assignments == level).to_numpy(bool)
        train, test = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out & testable_mask)
        if not can_train(sample[train]):
            raise DataError(
                f"With fold {level} of --fold-column {column_name} held out, one class is too "
                "small to train on. Distribute both classes over the folds."
            )
        splits += [Split("kfold", 1, fold, train, test)] if len(test) else []
    if not splits:
        raise DataError(
            f"--fold-column {column_name} assigns no testable subject to a test set. Use fold "
            "numbers, or the values train and test."
        )
    if options.folds not in (None, len(levels)):
        raise UsageError(
            f"--folds {options.folds} has no effect with --fold-column {column_name}, which "
            f"defines {len(levels)}. Omit --folds."
        )
    return splits, notes


def _make_leave_site_out_splits(
    study: Study, options: PlanOptions, testable_mask: np.ndarray
) -> SplitsAndNotes:
    """Return one split for each site whose removal leaves enough of both classes to train on."""
    sites = study.people["site"].fillna("unknown").to_numpy(str)
    is_multisite = len(set(sites)) > 1
    splits = (
        make_site_splits(study.get_stratified_sample(), sites, testable_mask)
        if is_multisite
        else []
    )
    if not splits and options.schemes:
        raise UsageError(
            "--schemes site needs two or more sites, and both classes outside one of them. "
            "Specify the sites with --site-column, or use --schemes kfold."
        )
    skipped_sites = np.setdiff1d(sites[testable_mask], [sites[split.test[0]] for split in splits])
    note = (
        f"Without {format_list(skipped_sites)}, too few of one class are left to train on, so "
        "there is no leave-one-site-out score there."
    )
    return splits, [note] if is_multisite and len(skipped_sites) else []
