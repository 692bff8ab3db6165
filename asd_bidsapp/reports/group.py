"""The group-level report, the sections that models add to it, and the model card.

The report's text is generated from a `Summary` alone.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.io.derivatives.saved_model import SavedModel
from asd_bidsapp.io.derivatives.summary import (
    AppendixSummary,
    Baselines,
    ConfoundAssociations,
    Summary,
    pluralise_control_name,
)
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.predictor import Predictor
from asd_bidsapp.reports import formatting as words
from asd_bidsapp.reports.bibliography import find_cited_publications
from asd_bidsapp.reports.boilerplate import generate_methods_text
from asd_bidsapp.reports.core import render_template
from asd_bidsapp.reports.formatting import DISPLAY_NAMES, join_with_and
from asd_bidsapp.reports.further_answers import generate_further_answers
from asd_bidsapp.reports.verdict import build_verdict
from asd_bidsapp.stats.metrics import compute_predictive_values
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.timeseries.connectivity import Recipe


def add_report_text(summary: Summary) -> Summary:
    """Return `summary` with the confounds' labels, the baselines, the verdict and the methods."""
    labels = {**DISPLAY_NAMES, "protocol": join_with_and(summary.cohort.protocol_differences)}
    summary = replace(
        summary,
        confound_associations=[
            _label_confounds(evidence, labels) for evidence in summary.confound_associations
        ],
        baselines=None
        if summary.target
        else next(map(Baselines.from_metrics, summary.metrics), None),
    )
    return replace(summary, verdict=build_verdict(summary), methods=generate_methods_text(summary))


def _label_confounds(
    evidence: ConfoundAssociations, labels: Mapping[str, str]
) -> ConfoundAssociations:
    """Set the title of each confound whose name is in `labels`."""
    confounds = [
        replace(confound, title=labels.get(confound.name, confound.title))
        for confound in evidence.confounds
    ]
    return replace(evidence, confounds=confounds)


def render_group_report(summary: Summary, svg_figures: Mapping[str, bytes]) -> str:
    """Return `report.html`, with `svg_figures` embedded."""
    return render_template(
        "group/application.html" if summary.application else "group/analysis.html",
        summary=summary,
        cohort=summary.cohort,
        primary=summary.models[0].name,
        reported_models=_list_reported_model_names(summary),
        figures=svg_figures,
        references=find_cited_publications(summary.methods),
        compute_baselines=Baselines.from_metrics,
        predictive_values=compute_predictive_values,
        formatting=words,
    )


def format_console_summary(summary: Summary, metrics: pd.DataFrame) -> str:
    """Return the main columns of `metrics`, the verdict and the notes, as plain text."""
    further_answers = generate_further_answers(summary, summary.verdict.positive)
    lines = [
        summary.verdict.headline,
        *map(" ".join, further_answers),
        *summary.verdict.cautions,
        *summary.notes,
    ]
    if summary.metrics:
        columns = [
            "model",
            "scheme",
            "n",
            *(["mae", "r"] if summary.target else ["accuracy", "auc"]),
        ]
        columns += [summary.primary_metric] if summary.cohort.within else []
        table = metrics.loc[metrics["model"].isin(_list_reported_model_names(summary)), columns]
        text = table.to_string(index=False, float_format="%.3f", na_rep="n/a")
        if baselines := summary.baselines:
            text += f"\nAlways predicting the larger class has accuracy {baselines.accuracy:.3f}."
        lines[:0] = ["", text, ""]
    return "\n".join(lines)


def format_bibliography(summary: Summary) -> str:
    """Return `citations.bib`: the works that the methods text cites."""
    return "\n".join(work.to_bibtex() for work in find_cited_publications(summary.methods))


def _list_reported_model_names(summary: Summary) -> list[str]:
    """Return the model names, without the candidates that appear only in an appendix."""
    return [model.name for model in summary.models if not model.is_candidate]


@dataclass(frozen=True, kw_only=True)
class Appendix:
    """A report section, as `Model.explain` and `Model.tabulate` return it.

    `Model.explain` receives an `ExplainedFit`. `Model.tabulate` receives a `ScoredModel` for each
    model that has the same `tabulate` function, and the study's `Sample`.
    """

    summary: AppendixSummary
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Tables to save as TSV files, by name."""
    figures: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    """Functions without arguments that return a matplotlib figure, by name."""
    edge_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Extra columns for `edges.tsv`, each of shape (n_edges,) and in connectome order."""


@dataclass(frozen=True, kw_only=True)
class ExplainedFit:
    """The final fit of a model, as `Model.explain` receives it."""

    model_name: str
    predictor: Predictor
    weights: np.ndarray
    """Shape (n_edges,): the product of the model's weight matrices."""
    class_edges: np.ndarray
    """Shape (2, n_edges): the mean input features of the controls and of the cases."""
    class_correlations: np.ndarray
    """Shape (2, n_edges): the mean Pearson correlations of the controls and of the cases."""
    regions: Regions
    case_name: str
    control_name: str
    seed: int


@dataclass(frozen=True, kw_only=True)
class ScoredModel:
    """A model with its predictions under the first scheme, as `Model.tabulate` receives it."""

    family: str
    model: Model
    pipeline: Mapping[str, str]
    """The model's atlas, denoising strategy and connectivity, where the analysis varies them."""
    recipe: Recipe | None
    """None if the recipe was selected in each training fold."""
    predictions: Predictions


def render_model_card(model: SavedModel) -> str:
    """Return the model card of `model`, as Markdown."""
    # List each input once: an ensemble has several classifiers on the same features.
    members_by_input = {(member.view, member.recipe): member for member in model.members}
    return render_template(
        "group/card.md",
        model=model,
        inputs=members_by_input.values(),
        controls=pluralise_control_name(model.control_name),
        formatting=words,
        text=_escape_markdown,
    )


def _escape_markdown(text: str) -> str:
    """Put `text` on one line, and escape Markdown and HTML syntax."""
    return re.sub(r"([\\`*_<>\[\]|&!#])", r"\\\1", " ".join(text.split()))
