"""Report sections that replicate Heinsfeld (2017, section 5.3) and Yin (2021, tables 1 to 3)."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from asd_bidsapp.io.derivatives.summary import AppendixSummary
from asd_bidsapp.models.heinsfeld import MIN_CLASS_PROBABILITY, compute_removal_curves
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.yin import ShallowProbe
from asd_bidsapp.reports.group import Appendix, ExplainedFit, ScoredModel
from asd_bidsapp.reports.plots.connectivity import build_biomarker_figures
from asd_bidsapp.stats.metrics import compute_metrics
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.timeseries.graph_features import GraphFeatures


def get_explain_function(model: Model) -> Callable[..., Appendix] | None:
    """Return `model.explain`, or else the function of its built-in `report_section`, if any."""
    return model.explain or (find_biomarkers if model.report_section == "heinsfeld" else None)


def find_biomarkers(fit: ExplainedFit) -> Appendix:
    """Find the edges that the model needs to classify both class means, as a report section."""
    edge_count = len(fit.weights)
    curves = compute_removal_curves(fit.predictor, fit.class_edges, fit.weights, fit.seed)
    summary = AppendixSummary(
        name="heinsfeld",
        title="Heinsfeld's biomarkers",
        template="papers/heinsfeld.html",
        values={
            "model": fit.model_name,
            "relevant": len(curves.relevant_edges),
            "edges": edge_count,
            "limit": MIN_CLASS_PROBABILITY,
        },
    )
    figures = build_biomarker_figures(
        curves, fit.weights, fit.class_correlations, fit.regions, fit.case_name, fit.control_name
    )
    is_relevant = np.isin(np.arange(edge_count), curves.relevant_edges)
    return Appendix(summary=summary, figures=figures, edge_columns={"relevant": is_relevant})


YIN_TABLE_TITLES = {
    1: "shallow classifiers on the autoencoder's codes",
    2: "the networks",
    3: "shallow classifiers on the fine-tuned codes",
}


def get_tabulate_function(model: Model) -> Callable[..., Appendix] | None:
    """Return `model.tabulate`, or else the function of its built-in `report_section`, if any."""
    return model.tabulate or (build_yin_tables if model.report_section == "yin" else None)


def build_yin_tables(models: Sequence[ScoredModel], sample: Sample) -> Appendix:
    """Tabulate accuracy and AUC for each threshold, and last for the threshold selected by fold."""
    rows_by_table: dict[int, dict[tuple[str, str], dict[str, float]]] = defaultdict(dict)
    for scored_model in sorted(models, key=lambda model: model.recipe is None):
        table_number, column, probe = 2, scored_model.family, scored_model.model.probe
        if isinstance(probe, ShallowProbe):
            table_number, column = 1 if probe.encoder == "ae" else 3, probe.classifier
        pipeline, recipe = " ".join(scored_model.pipeline.values()) or "n/a", scored_model.recipe
        threshold = recipe.threshold if isinstance(recipe, GraphFeatures) else "chosen"
        row = rows_by_table[table_number].setdefault((pipeline, threshold), {})

        test_sample = sample[scored_model.predictions.rows]
        repeat_metrics = pd.DataFrame(
            compute_metrics(probabilities[None], test_sample)
            for probabilities in scored_model.predictions.values
        )
        for metric in ("accuracy", "auc"):
            row[f"{column}_{metric}"] = repeat_metrics[metric].mean()
            row[f"{column}_{metric}_sd"] = repeat_metrics[metric].std()

    tables = {
        table_number: pd.DataFrame(rows).T.rename_axis(["pipeline", "condition"]).reset_index()
        for table_number, rows in sorted(rows_by_table.items())
    }
    table_summaries = [
        {
            "number": table_number,
            "title": YIN_TABLE_TITLES[table_number],
            "columns": [name.removesuffix("_auc") for name in table if name.endswith("_auc")],
            "rows": table.to_dict("records"),
        }
        for table_number, table in tables.items()
    ]
    has_selection = any(model.recipe is None for model in models)
    summary = AppendixSummary(
        name="yin",
        title="Yin's tables",
        template="papers/yin.html",
        values={"tables": table_summaries, "has_chosen": has_selection},
    )
    tables_by_name = {f"yin_table{table_number}": table for table_number, table in tables.items()}
    return Appendix(summary=summary, tables=tables_by_name)
