"""Score a new cohort with a saved model, and validate the scores if there are diagnoses.

Subjects that the model was trained on are excluded, because their scores would be biased.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.analysis.demographics import summarise_cohort, summarise_target
from asd_bidsapp.analysis.model_compatibility import (
    apply_model_timing,
    check_model_options,
    check_model_variables,
    has_pass_band,
    match_views,
)
from asd_bidsapp.analysis.other_groups import compare_other_groups
from asd_bidsapp.analysis.prediction_tables import (
    build_predictions_table,
    has_other_diagnosis,
    split_off_other_groups,
)
from asd_bidsapp.analysis.results import Results
from asd_bidsapp.analysis.statistical_tests import (
    EXTERNAL_SCHEME,
    build_correlations_table,
    build_metrics_table,
    build_subgroups_table,
    compute_confound_associations,
)
from asd_bidsapp.analysis.unused_variables import find_unused_variables
from asd_bidsapp.config import StudyOptions, check_mode_options
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.model_format import read_model
from asd_bidsapp.io.derivatives.saved_model import (
    FingerprintsByAtlas,
    SavedModel,
    Score,
    read_fingerprints,
)
from asd_bidsapp.io.derivatives.summary import ApplicationSummary, ModelSummary, RangeCheck, Summary
from asd_bidsapp.reports.group import add_report_text
from asd_bidsapp.reports.participant_scores import MAX_PARTICIPANTS, render_participant_scores
from asd_bidsapp.reports.plots import PlotData, build_application_figures
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from asd_bidsapp.stats.distribution_shift import (
    build_shift_measures,
    compare_with_mean,
    flag_out_of_range,
)
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.stats.splits import Split
from asd_bidsapp.stats.target import Target
from asd_bidsapp.study.classes import DiagnosticClass, DiagnosticClasses, to_canonical_term
from asd_bidsapp.study.cohort import check_cohort_not_empty, log_cohort
from asd_bidsapp.study.exclusions import ExclusionKind
from asd_bidsapp.study.loader import StudyLoader, add_connectomes, add_relatives
from asd_bidsapp.study.overlap import OverlapCandidates, find_overlap
from asd_bidsapp.study.runs import build_runs_table
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.views import OutputIndex, View, build_output_index
from asd_bidsapp.utils.parallel import map_in_threads

TRAINING_OVERLAP_REASONS = {
    "file": "the model was trained on this scan",
    "connectome": "this connectome is that of a training person, or of a relative",
    "relative": "related to someone whom the model was trained on",
}


def find_training_overlap(
    study: Study, model: SavedModel, training_fingerprints: FingerprintsByAtlas
) -> pd.Series:
    """Return the exclusion reason of each training subject or relative in `study`, by label."""
    candidates_by_view = {
        view: map(
            OverlapCandidates, training_fingerprints.get(study.get_regions(view).identity, [])
        )
        for view in study.views
    }
    overlap = find_overlap(study, dict.fromkeys(model.scan_hashes, ""), candidates_by_view)
    details = overlap["evidence"].map(TRAINING_OVERLAP_REASONS)
    return details.map(ExclusionKind.TRAINING_OVERLAP.format_reason).astype("str")


def apply_model(
    model_dir: str | Path,
    output_dir: str | Path,
    phenotypes: str | Path | None = None,
    *,
    allow_mismatch: bool = False,
    seed: int = 0,
    **options: Any,
) -> Results:
    """Score a cohort with a saved model, excluding the subjects that it was trained on.

    Parameters
    ----------
    model_dir : path
        The directory of the saved model, such as `out/group/main/models/dae`.
    output_dir : path
        The output directory of the participant level for the new cohort.
    phenotypes : path, optional
        The phenotype table. If it has what the model predicts, the scores are validated.
    allow_mismatch : bool, default False
        Accept a different denoising strategy, an unknown repetition time, and runs that are
        shorter than the model's window.
    seed : int, default 0
        The random seed of the confidence intervals.
    **options
        The options of `load_study`.

    Returns
    -------
    Results
    """
    study_options = StudyOptions.from_keywords(
        phenotypes=phenotypes, allow_mismatch=allow_mismatch, **options
    )
    check_mode_options("--apply-model", asdict(study_options))
    output_index = build_output_index(Path(output_dir), study_options.selection)
    return score_cohort(Path(model_dir), output_index, study_options, seed)


def score_cohort(
    model_directory: Path, output_index: OutputIndex, options: StudyOptions, seed: int
) -> Results:
    """Score the subjects of `output_index` with the model in `model_directory`."""
    full_model = read_model(model_directory)
    check_model_options(full_model, options)
    options = replace(options, covariates=(*full_model.variables, *options.covariates))
    training_fingerprints = read_fingerprints(model_directory, full_model)
    members, views, notes = match_views(full_model, output_index, options, options.allow_mismatch)
    model = replace(full_model, members=members)

    window = max((member.recipe.window or 0 for member in members if member.recipe), default=0)
    study, timing_notes = _load_new_cohort(output_index, options, model, views, window)
    overlap_reasons = find_training_overlap(study, model, training_fingerprints or {})
    study = study.exclude_subjects(overlap_reasons)
    check_cohort_not_empty(study.cohort)
    if not study.people["label"].count():
        study = _use_model_classes(study, model)
    notes += [*timing_notes, *check_model_variables(model, study.people)]

    scores = _score_subjects(model, views, study)
    prediction_table = build_predictions_table(
        {(model.name, EXTERNAL_SCHEME): _to_predictions(scores, study.target)},
        study.people,
        study.target,
        model.class_probabilities[0] if model.class_probabilities else np.empty(0),
    )
    prediction_table.insert(
        prediction_table.columns.get_loc("protocol") + 1, "reason", scores["reason"].array
    )
    prediction_tables = split_off_other_groups(prediction_table, study.people)
    scored_study = study.exclude_subjects(scores["reason"].dropna())
    log_cohort(scored_study.cohort)
    if len(scored_study.people):  # otherwise the report describes the rejected subjects
        study = scored_study
    predictions = _to_predictions(scores.loc[study.people.index], study.target)
    labels = study.get_sample().labels
    is_testable = study.get_testable_mask() & np.isfinite(predictions.values[0])
    is_validated = is_testable & study.target.is_labelled(labels)
    by_scheme = (
        {EXTERNAL_SCHEME: predictions.select_subjects(is_validated)}
        if is_validated.sum() >= MIN_GROUP_SIZE
        else {}
    )
    validated = {(model.name, scheme): subset for scheme, subset in by_scheme.items()}

    measures = _compute_shift_measures(model, views[0], study)
    is_out_of_range = flag_out_of_range(measures, model.reference_ranges)
    flagged_names = is_out_of_range.apply(lambda row: ", ".join(row.index[row]) or None, axis=1)
    metrics = build_metrics_table(validated, study, seed)
    subgroups = build_subgroups_table(by_scheme, study, seed)
    tables = {
        "cohort": scored_study.to_cohort_table().assign(unusual=flagged_names),
        "runs": build_runs_table(study.runs_by_view, scored_study.cohort),
        **prediction_tables,
        **({"metrics": metrics, "subgroups": subgroups} if validated else {}),
    }
    correlations = build_correlations_table(next(iter(by_scheme.values()), None), study)
    tables |= {"correlations": correlations} if len(correlations) else {}
    other_groups = compare_other_groups(
        {model.name: predictions.select_subjects(is_testable)}, study, seed, inflation=1
    )
    tables |= {"other_groups": other_groups.table} if other_groups else {}
    page_scores = _select_page_scores(prediction_table, tables["cohort"], model)
    min_volumes = max(options.min_volumes, 0 if options.allow_mismatch else window)
    summary = Summary(
        notes=[*notes, *_list_cohort_notes(model, study, window)],
        cohort=summarise_cohort(study, min_volumes),
        target=summarise_target(study),
        models=[_summarise_saved_model(model)],
        metrics=metrics.to_dict("records"),
        other_groups=other_groups.summaries if other_groups else [],
        unused_variables=find_unused_variables(study, np.flatnonzero(is_validated))
        if validated
        else [],
        subgroups=subgroups.to_dict("records"),
        confound_associations=[
            compute_confound_associations(*item, study) for item in by_scheme.items()
        ],
        correlations=correlations.to_dict("records"),
        application=ApplicationSummary(
            n_trained_on=model.training["n"] + model.training["n_reference"],
            overlap_checked=training_fingerprints is not None,
            n_scored=len(scored_study.people),
            n_out_of_distribution=int(scores["reason"].count()),
            n_overlapping=len(overlap_reasons),
            range_checks=_count_out_of_range(measures, is_out_of_range, model),
            training_metrics=[dict(row) for row in model.metrics],
            training_within=model.within,
            has_participant_page=page_scores is not None,
        ),
    )
    plot_data = PlotData(
        predictions=validated,
        labels=labels,
        group_probabilities=other_groups.probabilities if other_groups else {},
    )
    plotted_predictions = predictions.select_subjects(~has_other_diagnosis(study.people))
    return Results(
        summary=add_report_text(summary),
        tables=tables,
        figures=build_application_figures(summary, plot_data, plotted_predictions),
        participant_page=None
        if page_scores is None
        else render_participant_scores(page_scores, model, summary),
        output_directory=study.output_directory.absolute(),
        settings={**study.to_settings(), "apply_model": model_directory},
        input_files=[*options.input_files, *model_directory.iterdir()],
    )


def _load_new_cohort(
    output_index: OutputIndex,
    options: StudyOptions,
    model: SavedModel,
    views: Sequence[View],
    min_samples: int,
) -> tuple[Study, list[str]]:
    """Return the study with the sampling and window of `model`, and notes on any mismatch."""
    loader = StudyLoader(
        output_index, options, requires_labels=False, saved_target=model.target_name
    )
    study = loader.read(list(dict.fromkeys(views)), required_views=[])
    study, notes = apply_model_timing(study, model, views, min_samples)
    study = add_connectomes(replace(study, is_normalised=model.is_normalised), required_views=[])
    return add_relatives(study), notes


def _use_model_classes(study: Study, model: SavedModel) -> Study:
    """Give a study without diagnoses the class names of `model`."""
    if study.options.correlate:
        raise UsageError("--correlate has no effect, because no participant is a known case.")
    classes = DiagnosticClasses(
        DiagnosticClass(model.case_name), DiagnosticClass(model.control_name)
    )
    return replace(study, classes=classes)


def _score_subjects(model: SavedModel, views: Sequence[View], study: Study) -> pd.DataFrame:
    """Return each subject's `logit`, or NaN and a `reason` if the subject is rejected."""
    subjects = study.people
    if model.members[0].confounds:
        scores = list(map(Score, model.members[0].score_confounds(subjects)))
    else:
        # The study's window is shorter than the model's if a run is shorter and was accepted.
        has_model_edges = study.default_recipe == model.default_recipe

        def score_subject(row: int) -> Score:
            runs = {view: study.read_runs(view, subjects.index[row]) for view in set(views)}
            edges = [study.edges[view].values[row] for view in views] if has_model_edges else []
            return model.score_subject([runs[view] for view in views], subjects.iloc[[row]], edges)

        scores = list(
            map_in_threads(score_subject, range(len(subjects)), study.options.worker_count)
        )
    return pd.DataFrame(scores, subjects.index).astype({"reason": "str"})


def _to_predictions(scores: pd.DataFrame, target: Target) -> Predictions:
    """Convert `scores` to the predictions of a single split that has only a test set."""
    rows = np.arange(len(scores))
    split = Split(EXTERNAL_SCHEME, 1, 1, rows[:0], rows)
    return Predictions.from_splits([split], [scores["logit"].to_numpy()], target)


def _select_page_scores(
    predictions: pd.DataFrame, cohort: pd.DataFrame, model: SavedModel
) -> pd.DataFrame | None:
    """Return the scores of the undiagnosed subjects, if `participants.html` can show them."""
    scores = predictions[predictions["diagnosis"].isna()].set_index("participant_id")
    if not (model.class_probabilities and 0 < len(scores) <= MAX_PARTICIPANTS):
        return None
    return scores.assign(unusual=cohort.set_index("participant_id")["unusual"])


def _compute_shift_measures(model: SavedModel, view: View, study: Study) -> pd.DataFrame:
    """Return each subject's measures for comparison with the ranges of the training cohort."""
    member, comparisons = model.members[0], None
    if member.view[0] == model.first_view[0]:  # the atlas of the training mean connectome
        edges = study.compute_feature_matrix(view, model.default_recipe).values
        comparisons = [compare_with_mean(row, model.mean_connectome) for row in edges]
    measures = build_shift_measures(study.people, comparisons)
    if member.sampling:  # resampling to the model's pass band removes a repetition time shift
        is_matched = has_pass_band(measures["repetition_time"], member.sampling)
        measures["repetition_time"] = measures["repetition_time"].mask(is_matched)
    return measures[study.has_view(view)].reindex(study.people.index)


def _count_out_of_range(
    measures: pd.DataFrame, is_out_of_range: pd.DataFrame, model: SavedModel
) -> list[RangeCheck]:
    return [
        RangeCheck(
            name=name,
            low=max(low, 0),
            high=high,
            n_non_missing=measures[name].count(),
            n_outside=is_out_of_range[name].sum(),
        )
        for name, (low, high) in model.reference_ranges.items()
        if name in measures and measures[name].count()
    ]


def _summarise_saved_model(model: SavedModel) -> ModelSummary:
    return ModelSummary(
        name=model.name,
        family=model.name,
        title=model.name,
        family_title=model.name,
        description=model.description,
        uses_images=model.members[0].recipe is not None,
    )


def _list_cohort_notes(model: SavedModel, study: Study, window: int) -> list[str]:
    """Return report notes on short runs, different class names and a learned atlas."""
    notes = []
    if study.window < window:
        notes.append(
            f"Some runs are shorter than the model's window of {window} volumes, which biases "
            "their scores."
        )
    class_names = {
        "cases": (model.case_name, study.case_name),
        "controls": (model.control_name, study.control_name),
    }
    for role, (trained_name, name) in class_names.items():
        if not model.target_name and to_canonical_term(trained_name) != to_canonical_term(name):
            notes.append(f"The model's {role} were {trained_name}; these are {name}.")
    if count := (~study.get_testable_mask()).sum():
        notes.append(f"The atlas was learned from {count} of these people, who validate nothing.")
    return notes
