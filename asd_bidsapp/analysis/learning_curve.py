"""The learning curve of each model, its projection to larger cohorts, and the test set size."""

import numpy as np
import pandas as pd

from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.analysis.model_grid import PlannedModel
from asd_bidsapp.io.derivatives.summary import LearningCurveSummary, Row
from asd_bidsapp.stats.metrics import CROSS_VALIDATION_INFLATION, generate_bootstrap_weights
from asd_bidsapp.stats.sample_size import project_learning_curve
from asd_bidsapp.utils.parallel import map_in_threads

PROJECTION_FACTORS = np.array([2, 4])
COLUMN_DESCRIPTIONS = {
    "training_size": "The mean number of participants in a training fold, without any reference.",
    "is_projected": "Whether the row comes from a fitted curve, instead of from refitted models.",
}


def compute_learning_curve(
    fitted_plan: FittedPlan, has_evidence: bool
) -> tuple[pd.DataFrame, LearningCurveSummary]:
    """Return `learning_curve.tsv` and its summary.

    Without `has_evidence`, which is a positive verdict, nothing is projected.
    """
    plan, target = fitted_plan.plan, fitted_plan.plan.study.target
    models = [
        model for model in plan.models if not model.candidate and model.single_source != "reference"
    ]
    curves = list(
        map_in_threads(
            lambda model: _build_curve(model, fitted_plan, has_evidence),
            models,
            plan.study.options.worker_count,
        )
    )
    table = pd.DataFrame([row for curve in curves for row in curve])
    table.attrs["columns"] = COLUMN_DESCRIPTIONS

    test_size = lower_limit_test_size = None
    if has_evidence:
        *_, row = (row for row in curves[0] if not row["is_projected"])
        test_size, lower_limit_test_size = (
            target.compute_test_size(row[name], plan.study.get_sample().labels)
            for name in (target.primary_metric, f"{target.primary_metric}_low")
        )
    return table, LearningCurveSummary(
        points=table.to_dict("records"),
        test_size=test_size,
        test_size_at_lower_limit=lower_limit_test_size,
    )


def _build_curve(model: PlannedModel, fitted_plan: FittedPlan, has_evidence: bool) -> list[Row]:
    """Return a row for each subset and for the whole training fold, and any projected rows."""
    plan = fitted_plan.plan
    study, seed = plan.study, plan.options.random_seed
    target, metric = study.target, study.target.primary_metric
    columns = metric, f"{metric}_low", f"{metric}_high"
    split_sizes = [
        [*map(len, subsets), len(plan.splits[index].train)]
        for index, subsets in plan.subsets.items()
    ]
    sizes = np.mean(split_sizes, axis=0).round().astype(int)
    predictions = [
        fitted_plan.select_refit(subset_index=index).gather_predictions(model, plan.schemes[0])
        for index in (*range(1, len(sizes)), 0)
    ]
    sample = study.get_sample()[predictions[0].rows]
    summaries = [
        target.summarise_metrics(subset.values, sample, seed, CROSS_VALIDATION_INFLATION)
        for subset in predictions
    ]
    estimates = np.array([[summary[column] for column in columns] for summary in summaries])

    def build_rows(row_sizes: np.ndarray, values: np.ndarray, is_projected: bool) -> list[Row]:
        return [
            {
                "model": model.name,
                "training_size": size,
                **dict(zip(columns, row_values, strict=True)),
                "is_projected": is_projected,
            }
            for size, row_values in zip(row_sizes.tolist(), values.tolist(), strict=True)
        ]

    rows = build_rows(sizes, estimates, is_projected=False)
    if not (has_evidence and model.model.uses_images and estimates[-1, 1] > target.chance):
        return rows

    # All sizes share each resample, because they were tested on the same subjects.
    resampled = np.hstack(
        [
            [
                target.compute_weighted_metrics(subset.values, sample, weights)[metric]
                for subset in predictions
            ]
            for weights in generate_bootstrap_weights(sample.groups, seed)
        ]
    )
    uses_reference = any(member.training_source == "both" for member in model.members)
    new_sizes = PROJECTION_FACTORS * sizes[-1]
    projection = project_learning_curve(
        sizes,
        target.to_effect_size(estimates[:, 0]),
        target.to_effect_size(resampled),
        new_sizes,
        CROSS_VALIDATION_INFLATION,
        len(study.reference.study.people) if study.reference and uses_reference else 0,
    )
    projected = target.from_effect_size(np.column_stack(projection))
    return rows + build_rows(new_sizes, projected, is_projected=True)
