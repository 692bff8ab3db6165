"""Options of a small cross-validation, and accessors of in-memory `Results`."""

from dataclasses import replace

from asd_bidsapp.reports.group import render_group_report

KFOLD_KEYWORDS = {"schemes": ["kfold"], "folds": 4, "repeats": 1, "permutations": 0}


def get_metric(results, model, metric="auc", scheme="kfold"):
    return results.metrics.set_index(["model", "scheme"]).loc[(model, scheme), metric]


def render_report_without_figures(results):
    return render_group_report(results.summary, {})


def save_without_figures(results, analysis_directory):
    """Save `results` without the figures, which dominate the time; return the models directory."""
    return replace(results, figures={}).save(analysis_directory).parent / "models"
