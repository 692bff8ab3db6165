"""Compute the tables and statistics of an analysis from its fit results."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.analysis.contrasts import find_model_pairs, summarise_contrast
from asd_bidsapp.analysis.demographics import (
    summarise_cohort,
    summarise_reference,
    summarise_target,
)
from asd_bidsapp.analysis.executors import Executor, LocalExecutor, run_fits
from asd_bidsapp.analysis.feature_importance import (
    FeatureImportance,
    compute_feature_importance,
    explain_weights,
)
from asd_bidsapp.analysis.final_models import build_saved_model
from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.analysis.learning_curve import compute_learning_curve
from asd_bidsapp.analysis.model_grid import (
    PlannedModel,
    find_first_explainable_model,
    find_first_imaging_model,
)
from asd_bidsapp.analysis.other_groups import compare_other_groups
from asd_bidsapp.analysis.plan import Plan, configure_models, create_plan, parse_plan_options
from asd_bidsapp.analysis.prediction_tables import build_predictions_table, split_off_other_groups
from asd_bidsapp.analysis.replications import get_tabulate_function
from asd_bidsapp.analysis.results import Results
from asd_bidsapp.analysis.statistical_tests import (
    build_correlations_table,
    build_metrics_table,
    build_subgroups_table,
    compute_confound_associations,
    measure_residual_motion,
    run_permutation_test,
)
from asd_bidsapp.analysis.tasks import FitResult
from asd_bidsapp.analysis.unused_variables import find_unused_variables
from asd_bidsapp.config import DEFAULT_MODELS
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.saved_model import encode_fingerprints
from asd_bidsapp.io.derivatives.summary import ModelSummary, Summary, Validation
from asd_bidsapp.reports.group import Appendix, ScoredModel
from asd_bidsapp.reports.plots import PlotData
from asd_bidsapp.reports.verdict import build_verdict
from asd_bidsapp.stats.comparisons import compare_models
from asd_bidsapp.stats.metrics import CROSS_VALIDATION_INFLATION
from asd_bidsapp.stats.predictions import PredictionsByModel
from asd_bidsapp.study.loader import create_study
from asd_bidsapp.study.runs import build_runs_table
from asd_bidsapp.study.study import Study, get_participant_ids
from asd_bidsapp.timeseries.connectivity import Recipe

logger = logging.getLogger(__name__)


def evaluate(plan: Plan, fits: Sequence[FitResult]) -> Results:
    """Compute the metrics, statistical tests and feature importance of an analysis.

    Each model is scored on its test folds. Feature importance is for the first imaging model.

    Parameters
    ----------
    plan : Plan
        The result of `plan_analysis`.
    fits : list of FitResult
        The result of `run_fits` for `plan`.

    Returns
    -------
    Results
        The tables, the verdict and the final models. Nothing is written until `Results.save`.
    """
    logger.info("Computing metrics and statistical tests.")
    fitted_plan, study, seed = FittedPlan(plan, fits), plan.study, plan.options.random_seed
    predictions = {
        (planned_model.name, scheme): fitted_plan.gather_predictions(planned_model, scheme)
        for planned_model in plan.models
        for scheme in plan.schemes
    }
    primary_model, imaging_model = plan.models[0], find_first_imaging_model(plan.models)
    reported_models = [model for model in plan.models if not model.candidate]
    primary_predictions = {
        scheme: predictions[primary_model.name, scheme] for scheme in plan.schemes
    }
    model_pairs = list(find_model_pairs(plan.models))
    scored_predictions = predictions | {
        (model.name, plan.schemes[0]): fitted_plan.gather_predictions(
            model, plan.schemes[0], includes_other_rows=True
        )
        for model in plan.models
    }
    prediction_table = build_predictions_table(
        scored_predictions, study.usable_subjects, study.target
    )

    tables = {
        "cohort": study.to_cohort_table(),
        "runs": build_runs_table(study.runs_by_view, study.cohort),
        **split_off_other_groups(prediction_table, study.usable_subjects),
        "metrics": build_metrics_table(predictions, study, seed),
        "comparisons": compare_models(
            predictions,
            primary_model.name,
            study.get_sample(),
            seed,
            study.target,
            [pair.comparison_key for pair in model_pairs],
        ),
        "subgroups": build_subgroups_table(primary_predictions, study, seed),
    }
    correlations = build_correlations_table(primary_predictions[plan.schemes[0]], study)
    if len(correlations):
        tables["correlations"] = correlations
    other_groups = compare_other_groups(
        {model.name: scored_predictions[model.name, plan.schemes[0]] for model in reported_models},
        study,
        seed,
        CROSS_VALIDATION_INFLATION,
    )
    if other_groups:
        tables["other_groups"] = other_groups.table

    view = (imaging_model or primary_model).members[0].view
    pearson_edges = study.compute_feature_matrix(view, Recipe("pearson")).values
    motion, motion_summary = measure_residual_motion(study, view, pearson_edges)
    permutations, permutation_summary = run_permutation_test(fitted_plan)
    importance, appendices = _explain_models(fitted_plan, pearson_edges)
    tables |= importance.tables if importance else {}
    appendices += _run_tabulate_functions(plan, predictions)

    summary = Summary(
        notes=plan.notes,
        cohort=summarise_cohort(study, study.options.min_volumes),
        target=summarise_target(study),
        models=[_summarise_model(planned_model) for planned_model in plan.models],
        metrics=tables["metrics"].to_dict("records"),
        comparisons=tables["comparisons"].to_dict("records"),
        contrasts=[summarise_contrast(pair, tables["comparisons"]) for pair in model_pairs],
        other_groups=other_groups.summaries if other_groups else [],
        unused_variables=find_unused_variables(study, np.arange(len(study.people))),
        subgroups=tables["subgroups"].to_dict("records"),
        confound_associations=[
            compute_confound_associations(*item, study) for item in primary_predictions.items()
        ],
        correlations=correlations.to_dict("records"),
        reference=summarise_reference(study.reference) if study.reference else None,
        validation=_summarise_validation(plan),
        permutations=permutation_summary,
        motion=motion_summary,
        explanation=importance.summary if importance else None,
    )
    if plan.subsets:
        has_evidence = build_verdict(summary).positive
        tables["learning_curve"], curve_summary = compute_learning_curve(fitted_plan, has_evidence)
        summary = replace(summary, learning_curve=curve_summary)
    plot_data = PlotData(
        predictions=predictions,
        labels=study.get_sample().labels,
        permutations=permutations,
        motion=motion,
        group_probabilities=other_groups.probabilities if other_groups else {},
        training_curves={
            model.name: fitted_plan.list_training_curves(model) for model in reported_models
        },
    )

    fingerprint_bytes = encode_fingerprints(study.compute_training_fingerprints())
    fingerprints_hash = hashlib.sha256(fingerprint_bytes).hexdigest()
    saved_models = [
        build_saved_model(model, fitted_plan, tables["metrics"], summary.cohort, fingerprints_hash)
        for model in reported_models
    ]
    results = Results(
        summary=summary,
        tables=tables,
        models={model.name: model for model in saved_models if model},
        atlas=importance.regions if importance else None,
        codes=_collect_embeddings(reported_models, fitted_plan),
        output_directory=study.output_directory.absolute(),
        fingerprints=fingerprint_bytes,
        time_series_access=study.get_time_series_access(),
        settings=_resolve_settings(plan, summary),
        input_files=study.options.input_files,
    )
    return results.add_report(plot_data, appendices)


def _explain_models(
    fitted_plan: FittedPlan, pearson_edges: np.ndarray
) -> tuple[FeatureImportance | None, list[Appendix]]:
    """Return the first imaging model's feature importance, and any report section on weights."""
    imaging_model = find_first_imaging_model(fitted_plan.plan.models)
    explained_model = find_first_explainable_model(fitted_plan.plan.models)
    if not imaging_model:
        return None, []
    appendix = explain_weights(explained_model, fitted_plan) if explained_model else None
    edge_columns = appendix.edge_columns if appendix and explained_model is imaging_model else {}
    importance = compute_feature_importance(imaging_model, fitted_plan, pearson_edges, edge_columns)
    return importance, [appendix] if appendix else []


def _run_tabulate_functions(plan: Plan, predictions: PredictionsByModel) -> list[Appendix]:
    """Call each distinct `tabulate` function once, with all the models that use it."""
    models_by_function: dict[Callable[..., Appendix], list[ScoredModel]] = defaultdict(list)
    for planned_model in plan.models:
        tabulate = get_tabulate_function(planned_model.model)
        if tabulate and not planned_model.single_source:
            is_selected = planned_model.selects_on_validation
            scored_model = ScoredModel(
                family=planned_model.family,
                model=planned_model.model,
                pipeline=planned_model.pipeline,
                recipe=None if is_selected else planned_model.members[0].recipe,
                predictions=predictions[planned_model.name, plan.schemes[0]],
            )
            models_by_function[tabulate].append(scored_model)
    sample = plan.study.get_sample()
    return [tabulate(models, sample) for tabulate, models in models_by_function.items()]


def _summarise_model(planned_model: PlannedModel) -> ModelSummary:
    model = planned_model.model
    members = () if planned_model.stacked_models else planned_model.members  # described elsewhere
    feature_descriptions = [member.recipe.describe() for member in members if member.recipe]
    training_descriptions = [
        model.describe_transforms(),
        *(member.classifier.describe() for member in members),
    ]
    return ModelSummary(
        name=planned_model.name,
        family=planned_model.family,
        title=planned_model.title,
        family_title=model.title,
        description=planned_model.description,
        uses_images=model.uses_images,
        features=list(dict.fromkeys(feature_descriptions)),
        training=list(dict.fromkeys(filter(None, training_descriptions))),
        pipeline=dict(planned_model.pipeline),
        selects_on_validation=planned_model.selects_on_validation,
        is_candidate=planned_model.candidate is not None,
        single_source=planned_model.single_source,
    )


def _summarise_validation(plan: Plan) -> Validation:
    fold_splits = [split for split in plan.splits if split.scheme == "kfold"]
    pretraining_tasks = [task for task in plan.tasks if task.member.classifier.uses_unlabelled]
    return Validation(
        folds=fold_splits[-1].fold if fold_splits else 0,
        repeats=fold_splits[-1].repeat if fold_splits else 0,
        n_held_out_sites=len(plan.get_split_indices("site")),
        fold_column=plan.study.options.fold_column,
        regressed_out=list(plan.study.options.regress_out),
        seed=plan.options.random_seed,
        n_unlabelled=len({row for task in pretraining_tasks for row in task.unlabelled_rows}),
    )


def _collect_embeddings(
    models: Sequence[PlannedModel], fitted_plan: FittedPlan
) -> dict[str, pd.DataFrame]:
    """Return, by model name, the embeddings from the model's first pretrained base learner."""
    study, embeddings = fitted_plan.plan.study, {}
    for planned_model in (model for model in models if not model.stacked_models):
        for member, result in fitted_plan.select_results(planned_model, None).items():
            if result.embeddings is not None and planned_model.name not in embeddings:
                table = pd.DataFrame(result.embeddings, get_participant_ids(study.usable_subjects))
                table.columns = [f"code_{unit + 1}" for unit in table.columns]
                embeddings[planned_model.name] = table[study.has_view(member.view)]
    return embeddings


def _resolve_settings(plan: Plan, summary: Summary) -> dict[str, object]:
    """Return the options for `settings.json`, with each default replaced by the value used."""
    first_scheme_splits = [plan.splits[index] for index in plan.get_split_indices(plan.schemes[0])]
    return {
        **plan.study.to_settings(),
        **asdict(plan.options),
        "models": list(dict.fromkeys(planned_model.family for planned_model in plan.models)),
        "schemes": plan.schemes,
        "folds": len({split.fold for split in first_scheme_splits}),
        "repeats": first_scheme_splits[-1].repeat,
        "permutations": summary.permutations.count if summary.permutations else 0,
    }


def cross_validate(
    study: Study,
    models: Sequence[Any] | Mapping[str, Any] = DEFAULT_MODELS,
    schemes: Sequence[str] = (),
    *,
    device: str = "auto",
    nprocs: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> Results:
    """Cross-validate models on the same splits, and fit each one to all subjects.

    Parameters
    ----------
    study : Study
        The result of `load_study`.
    models : list or dict, default ("dae", "ridge", "confounds")
        Names that `--models` accepts, scikit-learn classifiers or pipelines, or `Model` objects.
        The keys of a dict name the models. The verdict is about the first.
    schemes : list of {"kfold", "site"}, optional
        By default both, if there are two or more sites.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        The device that trains the neural networks.
    nprocs : int, optional
        The number of threads for the fits; by default, that of `study`.
    executor : ClusterExecutor, optional
        Runs the fits instead of this process. It excludes `device` and `nprocs`.
    **options
        The options of `plan_analysis`, such as `seed`, `folds`, `repeats` and `learning_curve`.
        An option of `load_study`, such as `reference` or `where`, loads a new study with it.
        `where` and `exclude` are added to those of `study`, and no filter may be relaxed.

    Returns
    -------
    Results

    Examples
    --------
    >>> models = {"dae": "dae", "mine": LogisticRegression()}  # doctest: +SKIP
    >>> cross_validate(study, models, schemes=["kfold"], seed=0).metrics  # doctest: +SKIP
    """
    if executor and (device != "auto" or nprocs):
        raise UsageError(
            "device and nprocs have no effect with an executor. Pass them to its constructor."
        )
    study_keywords = {
        option.name: options.pop(option.name)
        for option in fields(study.options)
        if option.name in options
    }
    plan_options = parse_plan_options(schemes, **options)
    resolved_models = configure_models(models, plan_options)
    if study_keywords:
        study_options = study.options.restrict(**study_keywords)
        study = create_study(study.output_directory, study_options, resolved_models)
    plan = create_plan(study, resolved_models, plan_options)
    fits = run_fits(plan, executor or LocalExecutor(device, nprocs or study.options.worker_count))
    return evaluate(plan, fits)
