"""Format numbers, statistics and lists for report text."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

DISPLAY_NAMES = {
    "site": "site or scanner",
    "protocol": "protocol",
    "mean_fd": "head motion",
    "volumes": "scan length",
    "age": "age",
    "sex": "sex",
    "empty_regions": "empty regions",
    "repetition_time": "repetition time",
    "likeness": "likeness to the mean connectome",
    "spread": "strength of connections",
    "atlas": "atlas",
    "desc": "denoising",
    "meas": "connectome",
}
"""Display name of each confound, quality measure and pipeline entity."""
SCHEME_TITLES = {"kfold": "Cross-validation", "site": "Unseen sites", "external": "Saved model"}


METRIC_TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "r": "r",
    "mae": "Mean absolute error",
}
MEASUREMENT_FORMAT = ".4g"
"""The format of a value in the units of a continuous target, whose magnitude is unknown."""


def format_number(value: float | None, format_spec: str = ".3f") -> str:
    """Format `value`, or return "n/a" if it is None or NaN."""
    return "n/a" if value is None or math.isnan(value) else format(value, format_spec)


def format_estimate(row: Mapping[str, Any], metric: str, format_spec: str = ".2f") -> str:
    """Format `row[metric]` with its 95% interval, from `<metric>_low` and `<metric>_high`."""
    value, low, high = (
        format_number(row[metric + suffix], format_spec) for suffix in ("", "_low", "_high")
    )
    return value if low == "n/a" else f"{value} (95% interval {low} to {high})"


def format_p_value(p: float) -> str:
    """Format `p` with three decimals, or as "< 0.001" if it would round to zero."""
    return "< 0.001" if p < 0.0005 else format_number(p)


def format_p_statement(p: float) -> str:
    """Format `p` for use in a sentence, as "p = 0.012" or "p < 0.001"."""
    return f"p {'' if p < 0.0005 else '= '}{format_p_value(p)}"


def join_with_and(items: Iterable[str]) -> str:
    """Join `items` as "a, b and c", or return an empty string if there are none."""
    *leading_items, last_item = list(items) or [""]
    return f"{', '.join(leading_items)} and {last_item}" if leading_items else last_item


def format_strata(strata: str, prefix: str = " ") -> str:
    """Return a phrase such as " within sites", or an empty string if `strata` is empty."""
    return f"{prefix}within {strata}" if strata else ""


def format_counts(counts: Mapping[str, int]) -> str:
    """Format `counts` as "a: 1; b: 2"."""
    return "; ".join(f"{name}: {count:,}" for name, count in counts.items())
