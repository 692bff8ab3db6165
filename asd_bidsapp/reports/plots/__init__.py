"""Selection of the figures of a group report. Each is a factory that plots when it is called."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.io.derivatives.summary import Summary
from asd_bidsapp.reports.plots.connectivity import (
    plot_network_pairs,
    plot_qcfc,
    plot_region_strength,
    plot_top_edges,
)
from asd_bidsapp.reports.plots.performance import (
    TrainingCurves,
    plot_calibration,
    plot_flow_diagram,
    plot_learning_curve,
    plot_model_metrics,
    plot_permutation_test,
    plot_pipeline_comparison,
    plot_roc,
    plot_site_metrics,
    plot_training_curves,
)
from asd_bidsapp.reports.plots.scores import plot_predicted_values, plot_probability_distributions
from asd_bidsapp.reports.plots.style import FigureFactory
from asd_bidsapp.stats.confounds import MotionEffects
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from asd_bidsapp.stats.permutation import PermutationTest
from asd_bidsapp.stats.predictions import Predictions, PredictionsByModel
from asd_bidsapp.stats.target import CASE, CONTROL, UNLABELLED

FigureFactories = dict[str, FigureFactory]
MAX_TRAINING_CURVE_MODELS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class PlotData:
    """The arrays that the figures of an analysis need, in addition to its `Summary`."""

    predictions: PredictionsByModel
    labels: np.ndarray
    permutations: PermutationTest | None = None
    motion: MotionEffects | None = None
    group_probabilities: Mapping[str, np.ndarray]
    """The primary model's probabilities by diagnosis; empty without a third one."""
    training_curves: Mapping[str, TrainingCurves] = field(default_factory=dict)
    """Loss curves by model name; empty for a model that trains no network."""


def build_analysis_figures(summary: Summary, plot_data: PlotData) -> FigureFactories:
    """Return the figures on the performance, tests and training of cross-validated models."""
    factories = _build_performance_figures(summary, plot_data.predictions, plot_data.labels)
    factories |= _build_other_group_figures(summary, plot_data)
    if curve := summary.learning_curve:
        factories["learning_curve"] = partial(plot_learning_curve, summary, curve.points)
    test = plot_data.permutations
    if summary.permutations and test and np.isfinite(test.observed):
        model_name = summary.permutations.model
        factories["permutations"] = partial(plot_permutation_test, summary, model_name, test)
    if plot_data.motion:
        factories["qcfc"] = partial(plot_qcfc, plot_data.motion)
    curves = [(name, fits) for name, fits in plot_data.training_curves.items() if fits]
    if curves:
        factories["training"] = partial(
            plot_training_curves, dict(curves[:MAX_TRAINING_CURVE_MODELS]), bool(summary.target)
        )
    return factories


def build_application_figures(
    summary: Summary, plot_data: PlotData, predictions: Predictions
) -> FigureFactories:
    """Return the figures of an applied model. `predictions` includes the undiagnosed subjects."""
    cohort, factories = summary.cohort, FigureFactories()
    names = {CONTROL: cohort.control_name, CASE: cohort.case_name, UNLABELLED: "no diagnosis"}
    is_scored = np.isfinite(predictions.values[0])
    probabilities = {
        name: predictions.values[:, mask]
        for label, name in names.items()
        if (mask := is_scored & (plot_data.labels[predictions.rows] == label)).sum()
        >= MIN_GROUP_SIZE
    }
    if probabilities and not summary.target:
        factories["probabilities"] = partial(plot_probability_distributions, probabilities, cohort)
    if summary.is_validated:
        factories |= _build_performance_figures(summary, plot_data.predictions, plot_data.labels)
    return factories | _build_other_group_figures(summary, plot_data)


def _build_other_group_figures(summary: Summary, plot_data: PlotData) -> FigureFactories:
    probabilities = plot_data.group_probabilities
    factory = partial(plot_probability_distributions, probabilities, summary.cohort)
    return {"other_groups": factory} if probabilities else {}


def build_importance_figures(
    edge_table: pd.DataFrame,
    network_table: pd.DataFrame,
    region_table: pd.DataFrame,
    regions: Regions,
) -> FigureFactories:
    """Return the figures of feature importance. Brain plots require coordinates for all regions."""
    factories: FigureFactories = {"systems": partial(plot_network_pairs, network_table)}
    if all(regions.centres):
        factories["brain"] = partial(plot_top_edges, edge_table, regions)
        factories["regions"] = partial(plot_region_strength, region_table)
    return factories


def _build_performance_figures(
    summary: Summary, predictions: PredictionsByModel, labels: np.ndarray
) -> FigureFactories:
    factories: FigureFactories = {"flow": partial(plot_flow_diagram, summary.cohort)}
    if summary.target:
        factories["predictions"] = partial(plot_predicted_values, summary, predictions, labels)
    else:
        factories["roc"] = partial(plot_roc, summary, predictions, labels)
        factories["calibration"] = partial(plot_calibration, summary, predictions, labels)
    if summary.cohort.n_sites > 1 and any(row["factor"] == "site" for row in summary.subgroups):
        factories["sites"] = partial(plot_site_metrics, summary)
    if summary.validation:
        factories["models"] = partial(plot_model_metrics, summary)
    if any(model.pipeline for model in summary.models):
        factories["pipelines"] = partial(plot_pipeline_comparison, summary)
    return factories
