"""Plot predictive performance, training curves and the participant flow."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from asd_bidsapp.io.derivatives.summary import CohortSummary, Row, Summary
from asd_bidsapp.reports.core import BLUE, COLOUR_CYCLE, GREY, VERMILION
from asd_bidsapp.reports.formatting import (
    DISPLAY_NAMES,
    METRIC_TITLES,
    SCHEME_TITLES,
    format_number,
    format_p_statement,
    format_strata,
)
from asd_bidsapp.reports.plots.style import REFERENCE_LINE_STYLE, create_subplots, truncate_label
from asd_bidsapp.stats.metrics import compute_calibration_curve
from asd_bidsapp.stats.permutation import PermutationTest
from asd_bidsapp.stats.predictions import PredictionsByModel

MAX_PLOTTED_SITES = 40


def plot_roc(
    summary: Summary, predictions_by_model: PredictionsByModel, labels: np.ndarray
) -> Figure:
    """Plot the ROC curve of each reported model, pooled over repeats, in a panel per scheme."""
    aucs = {(row["model"], row["scheme"]): row["auc"] for row in summary.metrics}
    schemes = [associations.scheme for associations in summary.confound_associations]
    figure, axes = create_subplots(1, len(schemes), 4.4, 4.8 * len(schemes))
    for ax, scheme in zip(axes, schemes, strict=True):
        ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
        styles = zip(
            _list_plotted_models(summary), COLOUR_CYCLE, cycle(["-", "--", "-."]), strict=False
        )
        for model, colour, line_style in styles:
            predictions = predictions_by_model[model, scheme]
            y_true = np.tile(labels[predictions.rows], len(predictions.values))
            if len(set(y_true)) == 2:
                fpr, tpr, _ = roc_curve(y_true, predictions.values.ravel())
                title = truncate_label(model)
                label = f"{title}, AUC {format_number(aucs[model, scheme])}"
                ax.plot(fpr, tpr, line_style, color=colour, label=label)
                ax.legend(loc="lower right")
        ax.set(title=SCHEME_TITLES[scheme], xlabel="1 - specificity", ylabel="Sensitivity")
    return figure


def plot_calibration(
    summary: Summary, predictions_by_model: PredictionsByModel, labels: np.ndarray
) -> Figure:
    """Plot the calibration curve of the primary model under each scheme."""
    figure, (ax,) = create_subplots(1, 1, 4.2, 4.8)
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    for associations, colour, line_style in zip(
        summary.confound_associations, COLOUR_CYCLE, ["o-", "s--"], strict=False
    ):
        predictions = predictions_by_model[summary.models[0].name, associations.scheme]
        if len(set(labels[predictions.rows])) == 2:
            curve = compute_calibration_curve(predictions.values, labels[predictions.rows])
            ax.plot(*curve, line_style, color=colour, label=SCHEME_TITLES[associations.scheme])
            ax.legend(loc="upper left")
    ax.set(xlabel="Predicted probability", ylabel="Share of cases, at equal priors")
    return figure


def plot_model_metrics(summary: Summary) -> Figure:
    """Plot the two main metrics of each reported model, with 95% intervals."""
    table = pd.DataFrame(summary.metrics).set_index("model")
    return _plot_forests(table, _list_plotted_models(summary), summary)


def plot_site_metrics(summary: Summary) -> Figure:
    """Plot the primary model's two main metrics at the largest sites."""
    table = pd.DataFrame(summary.subgroups).query("factor == 'site'").set_index("level")
    sites_by_size = table.sort_values("n", ascending=False, kind="stable").index.unique()
    return _plot_forests(table, sites_by_size[:MAX_PLOTTED_SITES].tolist(), summary)


def plot_pipeline_comparison(summary: Summary) -> Figure:
    """Plot the primary metric against each factor of the pipeline grid.

    A line joins the pipelines that differ only in that factor.
    """
    # Reversed, so that the first scheme of each model takes precedence.
    scores = {row["model"]: row[summary.primary_metric] for row in reversed(summary.metrics)}
    grid_models = [
        model
        for model in summary.models
        if model.pipeline and not (model.is_candidate or model.single_source)
    ]
    table = pd.DataFrame(
        {"family": model.family, **model.pipeline, "score": scores[model.name]}
        for model in grid_models
    )
    factors = table.columns.drop(["family", "score"])
    colours = dict(zip(table["family"].unique(), cycle(COLOUR_CYCLE), strict=False))
    figure, axes = create_subplots(1, len(factors), 3.8, min(10, 5 * len(factors)), sharey=True)
    for ax, factor in zip(axes, factors, strict=True):
        fixed_factors = ["family", *factors.drop(factor)]
        for (family, *_), line in table.dropna(subset=factor).groupby(fixed_factors, dropna=False):
            ax.plot(
                line[factor], line["score"], "o-", color=colours[family], alpha=0.8, label=family
            )
        ax.set_xlabel(DISPLAY_NAMES[factor].capitalize())
        ax.margins(x=0.2)
    axes[0].set_ylabel(_format_metric_title(summary))
    handles = {line.get_label(): line for ax in axes for line in ax.lines}
    figure.legend(handles.values(), handles.keys(), loc="outside upper right", ncols=4)
    return figure


def plot_permutation_test(summary: Summary, model: str, test: PermutationTest) -> Figure:
    """Plot the null distribution of a permutation test, and the observed score of `model`."""
    figure, (ax,) = create_subplots(1, 1, 2.6, 7)
    ax.hist(test.null[np.isfinite(test.null)], 30, color=GREY, label="Permuted labels")
    title = truncate_label(model)
    label = f"{title}: {test.observed:.3f}, {format_p_statement(test.p)}"
    ax.axvline(test.observed, color=VERMILION, linewidth=2, label=label)
    ax.set(xlabel=_format_metric_title(summary), ylabel="Permutations")
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _list_plotted_models(summary: Summary) -> list[str]:
    return [model.name for model in summary.models if not model.is_candidate]


def plot_learning_curve(summary: Summary, points: Sequence[Row]) -> Figure:
    """Plot each model's score against the training size, with intervals for the primary model."""
    figure, (ax,) = create_subplots(1, 1, 4.2, 8.5)
    table, metric = pd.DataFrame(points), summary.primary_metric
    ax.axhline(summary.chance, **REFERENCE_LINE_STYLE)
    curves = table.groupby("model", sort=False)
    for (model, curve), colour in zip(curves, COLOUR_CYCLE, strict=False):
        sizes, measured_count = curve["training_size"], (~curve["is_projected"]).sum()
        measured, projected = slice(measured_count), slice(measured_count - 1, None)
        label = truncate_label(model)
        ax.plot(sizes[measured], curve[metric][measured], "o-", color=colour, label=label, zorder=3)
        ax.plot(sizes[projected], curve[metric][projected], "o--", color=colour, mfc="white")
        if model == summary.models[0].name:
            limits = curve[f"{metric}_low"], curve[f"{metric}_high"]
            ax.fill_between(sizes, *limits, color=colour, alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="Training participants", ylabel=_format_metric_title(summary))
    sizes = table["training_size"].unique()
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.minorticks_off()
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def _format_metric_title(summary: Summary) -> str:
    """Return the axis label of the primary metric."""
    return f"{summary.metric_name}{format_strata(summary.cohort.within)}"


def _plot_forests(table: pd.DataFrame, row_names: Sequence[str], summary: Summary) -> Figure:
    """Create a figure with forest plots of the primary metric and of a secondary one."""
    figure, axes = create_subplots(1, 2, 1.2 + 0.3 * len(row_names), sharey=True)
    secondary_metric = "mae" if summary.target else "balanced_accuracy"
    titles = {
        summary.primary_metric: _format_metric_title(summary),
        secondary_metric: METRIC_TITLES[secondary_metric],
    }
    baselines = summary.chance, summary.target.baseline_mae if summary.target else 0.5
    for ax, (metric, title), baseline in zip(axes, titles.items(), baselines, strict=True):
        ax.axvline(baseline, **REFERENCE_LINE_STYLE)
        _draw_forest(ax, table, metric, row_names)
        ax.set_xlabel(title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _draw_forest(ax: Axes, table: pd.DataFrame, metric: str, row_names: Sequence[str]) -> None:
    """Draw `metric` and its interval for each of `row_names`, with a marker for each scheme."""
    schemes = table["scheme"].unique()
    for index, scheme in enumerate(schemes):
        rows = table[table["scheme"] == scheme].reindex(row_names)
        y = np.arange(len(row_names)) + 0.3 * (index - (len(schemes) - 1) / 2)
        colour = COLOUR_CYCLE[index]
        ax.hlines(y, rows[f"{metric}_low"], rows[f"{metric}_high"], color=colour)
        ax.plot(rows[metric], y, "os"[index], color=colour, label=SCHEME_TITLES[scheme])
    ax.set_yticks(range(len(row_names)), list(map(truncate_label, row_names)))
    ax.set_ylim(len(row_names) - 0.4, -0.6)


TrainingCurves = Sequence[Mapping[str, np.ndarray]]
"""For each fit, the loss at each epoch, keyed by "<stage>" or "<stage>, validation"."""


def plot_training_curves(
    curves_by_model: Mapping[str, TrainingCurves], is_regression: bool
) -> Figure:
    """Plot the median loss over fits, with its 5th to 95th percentiles, by model and stage."""
    stages = sorted(
        {name.partition(",")[0] for fits in curves_by_model.values() for name in fits[0]}
    )
    n_models = len(curves_by_model)
    figure, axes = create_subplots(n_models, len(stages), 2.6 * n_models)
    for row, (model, fits) in zip(axes.reshape(n_models, -1), curves_by_model.items(), strict=True):
        for ax, stage in zip(row, stages, strict=True):
            names = [name for name in (stage, f"{stage}, validation") if name in fits[0]]
            for name, colour, split in zip(
                names, COLOUR_CYCLE, ["training", "validation"], strict=False
            ):
                n_epochs = min(len(fit[name]) for fit in fits)  # a smaller fold has more epochs
                curves = [fit[name][:n_epochs] for fit in fits]
                low, median, high = np.percentile(curves, [5, 50, 95], axis=0)
                epochs = np.arange(1, len(median) + 1)
                ax.fill_between(epochs, low, high, color=colour, alpha=0.25, linewidth=0)
                ax.plot(epochs, median, "-" if split == "training" else "--", c=colour, label=split)
            ax.set(title=f"{truncate_label(model)}: {stage}", xlabel="Epoch", visible=bool(names))
            ax.set_ylabel(
                "Cross-entropy" if stage == "fine-tuning" and not is_regression else "Squared error"
            )
            if len(names) > 1:
                ax.legend()
    return figure


FLOW_LINE_HEIGHT = 0.17  # inches
FLOW_BOX_SPACING = 0.41  # inches


def plot_flow_diagram(cohort: CohortSummary) -> Figure:
    """Plot a flow diagram from all subjects to the analysed ones, with a box for each exclusion."""
    texts = [_format_flow_step(step, cohort) for step in cohort.flow]
    heights = np.array(
        [FLOW_LINE_HEIGHT * (text.count("\n") + 1) + FLOW_BOX_SPACING for text in texts]
    )
    centres = heights.cumsum() - heights / 2
    figure = Figure((9, heights.sum()))
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, 9), ylim=(heights.sum(), 0))
    ax.axis("off")
    arrow_style = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0}
    ax.annotate("", (1.7, centres[-1] - 0.28), (1.7, centres[0] + 0.27), arrowprops=arrow_style)
    for index, (text, y) in enumerate(zip(texts, centres, strict=True)):
        is_exclusion = 0 < index < len(texts) - 1
        x, colour, alignment = (3.2, GREY, "left") if is_exclusion else (1.7, BLUE, "center")
        box_style = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour}
        ax.text(x, y, text, ha=alignment, va="center", bbox=box_style)
        if is_exclusion:
            ax.annotate("", (3.1, y), (1.7, y), arrowprops=arrow_style)
    return figure


def _format_flow_step(step: str, cohort: CohortSummary) -> str:
    case_count, control_count, _, total_count = cohort.flow[step]
    case_name, control_name = map(truncate_label, (cohort.case_name, cohort.controls))
    class_counts = f"{case_count:,} {case_name}, {control_count:,} {control_name}"
    details = cohort.flow_details.get(step, {})
    has_classes = any(sum(counts[:2]) for counts in cohort.flow.values())
    lines = [truncate_label(step), f"{total_count:,}" + f" ({class_counts})" * has_classes]
    return "\n".join(
        lines + [f"\N{BULLET} {truncate_label(name)}: {count:,}" for name, count in details.items()]
    )
