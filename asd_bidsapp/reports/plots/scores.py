"""Plot the distributions of scores by group, without a mark for any one subject."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from asd_bidsapp.io.derivatives.summary import CohortSummary, Summary
from asd_bidsapp.reports.core import BLUE, COLOUR_CYCLE, GREY, VERMILION
from asd_bidsapp.reports.formatting import SCHEME_TITLES
from asd_bidsapp.reports.plots.style import REFERENCE_LINE_STYLE, create_subplots, truncate_label
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from asd_bidsapp.stats.predictions import PredictionsByModel

BIN_COUNT = 20
MAX_PLOTTED_GROUPS = 12
MAX_PREDICTION_BINS = 10


def plot_probability_distributions(
    probabilities_by_group: Mapping[str, np.ndarray], cohort: CohortSummary
) -> Figure:
    """Plot a histogram and the median for each group, from arrays of (n_repeats, n_subjects)."""
    groups = list(probabilities_by_group.items())[:MAX_PLOTTED_GROUPS]
    figure, (ax,) = create_subplots(1, 1, 1 + 0.8 * len(groups), 7.5)
    colours = {cohort.case_name: VERMILION, cohort.control_name: BLUE}
    ax.axvline(0.5, **REFERENCE_LINE_STYLE)
    for index, (name, probabilities) in enumerate(groups):
        counts, bins = np.histogram(probabilities, BIN_COUNT, (0, 1))
        heights = 0.85 * counts / counts.max()
        ax.stairs(
            heights - index,
            bins,
            baseline=-index,
            fill=True,
            color=colours.get(name, GREY),
            alpha=0.55,
        )
        ax.vlines(np.median(probabilities), -index, 0.9 - index, color="black")
    labels = [f"{truncate_label(name)}\n(n = {values.shape[1]:,})" for name, values in groups]
    ax.set_yticks(0.4 - np.arange(len(groups)), labels)
    ax.tick_params(axis="y", length=0)
    ax.set(
        xlim=(0, 1), xlabel=f"Probability of {truncate_label(cohort.case_name)}, at equal priors"
    )
    return figure


def plot_predicted_values(
    summary: Summary, predictions_by_model: PredictionsByModel, labels: np.ndarray
) -> Figure:
    """Plot the mean and SD of the observed values, in quantile bins of the primary predictions."""
    figure, (ax,) = create_subplots(1, 1, 4.4, 5.6)
    for associations, colour, marker in zip(
        summary.confound_associations, COLOUR_CYCLE, "os", strict=False
    ):
        predictions = predictions_by_model[summary.models[0].name, associations.scheme]
        predicted, observed = predictions.values.mean(axis=0), labels[predictions.rows]
        if len(observed) < MIN_GROUP_SIZE:
            continue
        bin_count = np.clip(len(observed) // (2 * MIN_GROUP_SIZE), 1, MAX_PREDICTION_BINS)
        bins = np.array_split(np.argsort(predicted), bin_count)
        ax.errorbar(
            [predicted[rows].mean() for rows in bins],
            [observed[rows].mean() for rows in bins],
            [observed[rows].std(ddof=1) for rows in bins],
            fmt=marker,
            color=colour,
            elinewidth=1,
            label=SCHEME_TITLES[associations.scheme],
        )
        ax.legend(loc="upper left")
    limits = ax.get_xlim()
    ax.plot(limits, limits, **REFERENCE_LINE_STYLE)
    name = truncate_label(summary.outcome)
    ax.set(xlabel=f"Predicted {name}", ylabel=f"Observed {name}")
    return figure
