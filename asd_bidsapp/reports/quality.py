"""The quality report: the schema of its `results.json`, its figures and its page.

The field names of the summary classes are JSON keys.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from asd_bidsapp import __version__
from asd_bidsapp.reports.core import BLUE, GREY, SKY_BLUE, VERMILION, render_template
from asd_bidsapp.reports.plots.style import (
    REFERENCE_LINE_STYLE,
    FigureFactory,
    create_subplots,
    render_svg,
)

UNKNOWN_LEVEL = "unknown"
"""The group level of runs whose site or diagnosis is missing."""


@dataclass(frozen=True)
class QualityMeasure:
    """A quality measure of runs, and how to display it."""

    name: str
    """The column name in `runs.tsv`."""
    title: str
    meaning: str
    decimals: int
    unit: str = ""
    high_is_bad: bool = False
    follows_length: bool = False
    """Whether it is proportional to the length of a run."""

    @property
    def title_with_unit(self) -> str:
        """The label for axes and table columns, such as "Motion (mm)"."""
        return self.title.capitalize() + (f" ({self.unit})" if self.unit else "")


QUALITY_MEASURES = (
    QualityMeasure("mean_fd", "motion", "Mean framewise displacement.", 3, "mm", high_is_bad=True),
    QualityMeasure(
        "kept_minutes",
        "kept time",
        "After dummy and censored volumes are dropped.",
        1,
        "min",
        follows_length=True,
    ),
    QualityMeasure(
        "volumes",
        "kept volumes",
        "Shown because a repetition time is unknown.",
        0,
        follows_length=True,
    ),
    QualityMeasure(
        "dof_left",
        "degrees of freedom",
        "Left after regression, filter and censoring.",
        0,
        follows_length=True,
    ),
    QualityMeasure(
        "coverage", "coverage", "The share of a region with signal, averaged over regions.", 3
    ),
    QualityMeasure(
        "likeness", "likeness", "Correlation of a run's edges with the others' mean.", 3
    ),
)


@dataclass(frozen=True, kw_only=True)
class OutlierRule:
    """The parameters of the threshold that flags a run as an outlier within its site."""

    interquartile_ranges: float
    """The distance of the outlier threshold beyond the worse quartile, in interquartile ranges."""
    least_margin: float
    """The minimum of that distance, as a fraction of the median."""
    least_length_margin: float
    """Replaces `least_margin` for a measure of length, since protocols differ by that much."""
    min_site_runs: int
    """A site with fewer included runs uses the threshold computed from all sites."""


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """The quartiles of the quality measures over the included runs of one group."""

    factor: str
    """`all`, `diagnosis` or `site`."""
    level: str
    n_runs: int
    quartiles: dict[str, list[float]]
    """The lower quartile, median and upper quartile of each measure that has values."""


@dataclass(frozen=True, kw_only=True)
class ViewSummary:
    """The run counts and distributions of one atlas and denoising strategy."""

    atlas: str
    strategy: str
    n_people: int
    n_runs: int
    n_included: int
    n_outliers: int
    """The number of outliers among the included runs."""
    left_out: dict[str, int]
    """The number of excluded runs for each kind of exclusion reason."""
    distributions: list[Distribution]

    @property
    def title(self) -> str:
        """The atlas and strategy, such as "CC200 (simple)"."""
        return f"{self.atlas} ({self.strategy})"

    @property
    def headline(self) -> str:
        """A summary of the counts of included runs and outliers."""
        return (
            f"Runs included: {self.n_included:,} of {self.n_runs:,}. "
            f"Outliers among them: {self.n_outliers:,}."
        )


@dataclass(frozen=True, kw_only=True)
class ExclusionEntry:
    """An entry of the `--exclude` list, with the names of the runs that it matches."""

    name: str
    reason: str
    runs: list[str]


@dataclass(frozen=True, kw_only=True)
class QualitySummary:
    """The content of the quality report, except the rows of `runs.tsv`."""

    version: str = __version__
    measures: list[QualityMeasure]
    unknown: list[QualityMeasure]
    """The measures that are missing for every run."""
    outlier_rule: OutlierRule
    views: list[ViewSummary]
    qcfc: list[dict[str, Any]]
    """The rows of `qcfc.tsv`."""
    qcfc_given: list[str]
    """The covariates for which QC-FC is adjusted."""
    qcfc_notes: list[str]
    """Explanations of the rows that have no QC-FC."""
    warnings: list[str]
    unmet_conditions: list[str]
    """The prefixes of the exclusion reasons that `--where` produces."""
    excluded: dict[str, str]
    """The user's reason for each run that `--exclude` excludes."""

    def to_json(self) -> bytes:
        """Serialise the summary as indented JSON, with NaN as null."""
        return msgspec.json.format(msgspec.json.encode(self))


QUALITY_FIGURE_WIDTH = 4.6  # inches: narrow enough to be legible on a phone
MAX_PLOTTED_GROUPS = 60
MAX_LEVEL_LENGTH = 20


def plot_measure_distribution(
    runs: pd.DataFrame, measure: QualityMeasure, groups: Sequence[Distribution]
) -> Figure:
    """Plot `measure` for the `runs` of one view, as a strip plot and quartile box per group."""
    groups = groups[:MAX_PLOTTED_GROUPS]
    figure, (ax,) = create_subplots(1, 1, 0.7 + 0.24 * max(len(groups), 4), QUALITY_FIGURE_WIDTH)
    # Leave a gap between factors: all runs, diagnoses, and sites.
    factor_codes = pd.factorize(pd.Series([group.factor for group in groups]))[0]
    y_positions = np.arange(len(groups)) + 0.6 * factor_codes
    strips = []
    for y, group in zip(y_positions, groups, strict=True):
        group_runs = (
            runs
            if group.factor == "all"
            else runs[runs[group.factor].fillna(UNKNOWN_LEVEL) == group.level]
        )
        strips.append(group_runs.assign(y=y))
        if measure.name in group.quartiles:
            low, median, high = group.quartiles[measure.name]
            box_x = [low, high, high, low, low, np.nan, median, median]
            box_y = y + 0.36 * np.array([-1, -1, 1, 1, -1, np.nan, -1, 1])
            ax.plot(box_x, box_y, color="black", linewidth=0.9)

    points = pd.concat(strips, ignore_index=True)
    points["y"] += np.random.default_rng(0).uniform(-0.28, 0.28, len(points))
    is_excluded = points["reason"].notna()
    is_outlier = points["outlier_in"].str.contains(measure.name, regex=False) & ~is_excluded
    for mask, style in (
        (~is_outlier & ~is_excluded, {"color": SKY_BLUE, "marker": "."}),
        (is_excluded, {"color": GREY, "marker": "x"}),
        (is_outlier, {"color": VERMILION, "marker": "d"}),
    ):
        coordinates = points.loc[mask, [measure.name, "y"]].to_numpy().T
        ax.plot(*coordinates, linestyle="", markersize=3.5, zorder=1, rasterized=True, **style)
    labels = [f"{_abbreviate_level(group.level)} ({group.n_runs:,})" for group in groups]
    ax.set_yticks(y_positions, labels)
    ax.set(ylim=(y_positions[-1] + 0.7, -0.7), xlabel=measure.title_with_unit)
    return figure


def plot_qcfc_by_view(correlations_by_view: Mapping[str, np.ndarray]) -> Figure:
    """Plot a histogram of the edges' QC-FC correlations for each view, on a shared x axis."""
    figure, (ax,) = create_subplots(
        1, 1, 0.9 + 0.55 * len(correlations_by_view), QUALITY_FIGURE_WIDTH
    )
    limit = max(np.abs(correlations).max() for correlations in correlations_by_view.values())
    for row, correlations in enumerate(correlations_by_view.values()):
        counts, bins = np.histogram(correlations, 50, (-limit, limit))
        ax.stairs(row - 0.85 * counts / counts.max(), bins, baseline=row, fill=True, color=BLUE)
    ax.axvline(0, **REFERENCE_LINE_STYLE | {"color": "black"})
    labels = [title.replace(" (", "\n(") for title in correlations_by_view]
    ax.set_yticks(np.arange(len(labels)) - 0.4, labels)
    ax.set(ylim=(len(labels) - 0.9, -1), xlabel="Correlation of an edge with motion")
    return figure


def _abbreviate_level(level: str) -> str:
    """Truncate `level` in the middle, because the scanners of one site differ in their suffix."""
    half_length = MAX_LEVEL_LENGTH // 2
    if len(level) <= MAX_LEVEL_LENGTH:
        return level
    return f"{level[:half_length]}…{level[1 - half_length :]}"


RUN_TEXT_COLUMNS = ["participant_id", "run", "site", "diagnosis", "reason", "outlier_in"]


def render_quality_report(
    summary: QualitySummary,
    runs: pd.DataFrame,
    exclusion_entries: Sequence[ExclusionEntry],
    qcfc_figure_factory: FigureFactory | None,
    subject_report_urls: Mapping[str, str],
) -> str:
    """Return the HTML of the quality report.

    Parameters
    ----------
    summary : QualitySummary
    runs : pandas.DataFrame
        The rows of `runs.tsv`, for all views.
    exclusion_entries : sequence of ExclusionEntry
        The entries of `--exclude`, with which the report's exclusion list is initialised.
    qcfc_figure_factory : callable or None
        Creates the QC-FC figure. None if QC-FC could not be computed.
    subject_report_urls : mapping of str to str
        The URL of each subject's report.
    """
    columns = [*RUN_TEXT_COLUMNS, *(measure.name for measure in summary.measures)]
    view_tables, strip_plots = [], []
    for view in summary.views:
        view_runs = runs[(runs["atlas"] == view.atlas) & (runs["strategy"] == view.strategy)]
        view_tables.append(
            json.loads(view_runs[columns].to_json(orient="values", double_precision=6))
        )
        # Subjects that fail --where are not part of the study, and would obscure its runs.
        fails_condition = view_runs["reason"].str.startswith(tuple(summary.unmet_conditions))
        plotted_runs = view_runs[~fails_condition]
        strip_plots.append(
            {
                measure: render_svg(
                    partial(plot_measure_distribution, plotted_runs, measure, view.distributions)
                )
                for measure in summary.measures
                if plotted_runs[measure.name].count()
            }
        )
    # The content security policy allows only this script's hash, so user text cannot execute.
    script = render_template("quality/runs.js")
    return render_template(
        "quality/page.html",
        summary=summary,
        factors=[factor for factor in ("site", "diagnosis") if runs[factor].count()],
        sites=sorted(runs["site"].dropna().unique()),
        strip_plots=strip_plots,
        max_plotted_groups=MAX_PLOTTED_GROUPS,
        qcfc_figure=render_svg(qcfc_figure_factory) if qcfc_figure_factory else None,
        script_data={
            "columns": columns,
            "views": view_tables,
            "links": subject_report_urls,
            "excluded": summary.excluded,
            "entries": list(map(asdict, exclusion_entries)),
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
