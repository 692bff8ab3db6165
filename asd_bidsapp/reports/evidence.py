"""The criteria by which a verdict judges the tests of an analysis."""

from asd_bidsapp.io.derivatives.summary import Confound, ConfoundAssociations, Row, Summary

ONE_SIDED_ALPHA = 0.025
"""The significance level of one-sided tests: one tail of a 95% interval."""
CONFOUND_ALPHA = 0.01
"""Stricter than usual, because several confounds are tested."""


def is_above_chance(row: Row, summary: Summary) -> bool:
    """Return whether the interval of the primary metric in `row` is above chance."""
    return row[f"{summary.primary_metric}_low"] > summary.chance


def has_conflicting_tests(summary: Summary) -> bool:
    """Return whether the interval and the permutation test of the primary model disagree.

    The permutation test uses only one repeat, so it contradicts an interval above chance only if
    its p-value exceeds twice `ONE_SIDED_ALPHA`.
    """
    permutation_test = summary.permutations
    if not permutation_test or permutation_test.model != summary.models[0].name:
        return False
    return (
        permutation_test.p > 2 * ONE_SIDED_ALPHA
        if is_above_chance(summary.metrics[0], summary)
        else permutation_test.p < ONE_SIDED_ALPHA
    )


def is_significant_after_adjustment(evidence: ConfoundAssociations) -> bool:
    """Return whether the score predicts the target after adjustment for all confounds."""
    return evidence.adjusted_correlation.p < ONE_SIDED_ALPHA


def get_significant_confounds(evidence: ConfoundAssociations) -> list[Confound]:
    """Return the confounds that are associated with the target, by ascending p-value."""
    significant_confounds = [
        confound for confound in evidence.confounds if confound.p < CONFOUND_ALPHA
    ]
    return sorted(significant_confounds, key=lambda confound: confound.p)
