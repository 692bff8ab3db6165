"""Convert the final fits, on all subjects, to saved models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.analysis.model_grid import PlannedModel
from asd_bidsapp.io.derivatives.saved_model import SavedMember, SavedModel
from asd_bidsapp.io.derivatives.summary import CohortSummary
from asd_bidsapp.models.transforms import RegressOut
from asd_bidsapp.stats.distribution_shift import (
    build_shift_measures,
    compare_with_leave_one_out_mean,
    compute_reference_ranges,
)
from asd_bidsapp.stats.target import CASE, CONTROL, BinaryTarget
from asd_bidsapp.study.confounds import build_confound_features


def build_saved_model(
    planned_model: PlannedModel,
    fitted_plan: FittedPlan,
    metrics: pd.DataFrame,
    cohort: CohortSummary,
    fingerprints_hash: str,
) -> SavedModel | None:
    """Return the final fit of `planned_model`, with what is needed to apply it to a new cohort.

    Return None for a model that was trained only on a reference study, and for one that cannot be
    stored as arrays, because loading it would execute code.
    """
    study = planned_model.members[0].get_study(fitted_plan.plan.study)
    members = _build_saved_members(planned_model, fitted_plan)
    if not members or planned_model.single_source == "reference":
        return None
    confound_term = None
    if planned_model.stacked_models:
        (imaging_weight, confound_weight), intercept = fitted_plan.fit_stacking(planned_model, None)
        *imaging_members, confound_member = members
        members = [_rescale_member(member, imaging_weight) for member in imaging_members]
        confound_term = _rescale_member(confound_member, confound_weight, intercept)

    view, target = planned_model.members[0].view, study.target
    is_training = study.has_view(view) & study.usable_subjects["reason"].isna().to_numpy()
    training_rows = np.flatnonzero(is_training)
    mean_connectome, comparisons = compare_with_leave_one_out_mean(
        study.edges[view].values, training_rows
    )
    measures = build_shift_measures(study.usable_subjects[is_training], comparisons)
    records = [
        record
        for source_study, source_view in fitted_plan.plan.study.list_training_views()
        for record in source_study.get_records(source_view, source_study.training_subjects)
    ]
    uses_reference = any(member.training_source != "lab" for member in planned_model.members)
    n_reference = len(study.reference.study.people) if study.reference and uses_reference else 0
    is_binary = isinstance(target, BinaryTarget)
    has_confounds = confound_term or not members[0].recipe
    return SavedModel(
        name=planned_model.name,
        description=planned_model.description,
        case_name=study.case_name,
        control_name=study.control_name,
        reference_name=study.reference.name if study.reference and n_reference else "",
        training_accuracy=_count_correct(planned_model, fitted_plan) if is_binary else None,
        class_probabilities=_sort_probabilities(planned_model, fitted_plan) if is_binary else None,
        target_name=study.options.target_column,
        confound_term=confound_term,
        members=members,
        window=study.window,
        training={
            "n": cohort.n,
            "n_cases": cohort.n_cases,
            "sites": max(cohort.n_sites, 1),
            "n_reference": n_reference,
        },
        within=cohort.within,
        metrics=metrics[metrics["model"] == planned_model.name].to_dict("records"),
        scan_hashes=frozenset(str(record.table_hash) for record in records),
        fingerprints_hash=fingerprints_hash,
        mean_connectome=mean_connectome,
        first_view=members[0].view,
        reference_ranges=compute_reference_ranges(measures),
        variables=(
            *(study.options.covariates if has_confounds else ()),
            *study.options.regress_out,
        ),
    )


def _rescale_member(member: SavedMember, factor: float, offset: float = 0.0) -> SavedMember:
    return replace(member, predictor=member.predictor.rescale(factor, offset))


def _count_correct(planned_model: PlannedModel, fitted_plan: FittedPlan) -> dict[str, int]:
    """Count the training subjects, and those whom the final fit classifies correctly."""
    labels = fitted_plan.plan.study.get_sample().labels
    is_correct = (fitted_plan.compute_logits(planned_model, None)[: len(labels)] >= 0) == labels
    return {"n": len(labels), "n_correct": int(is_correct.sum())}


def _sort_probabilities(
    planned_model: PlannedModel, fitted_plan: FittedPlan
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the out-of-fold probabilities of the controls and the cases, if both were tested.

    They are sorted, so that their order does not identify the subjects.
    """
    predictions = fitted_plan.gather_predictions(planned_model, fitted_plan.plan.schemes[0])
    labels = fitted_plan.plan.study.get_sample().labels[predictions.rows]
    controls, cases = (np.sort(predictions.values[:, labels == label]) for label in (CONTROL, CASE))
    return (controls, cases) if controls.size and cases.size else None


def _build_saved_members(
    planned_model: PlannedModel, fitted_plan: FittedPlan
) -> Sequence[SavedMember]:
    """Return the model's base learners, or an empty list if any cannot be stored as arrays."""
    study, saved_members = fitted_plan.plan.study, []
    for member, result in fitted_plan.select_results(planned_model, None).items():
        predictor = result.predictor.to_layer_stack() if result.predictor else None
        regressions = [step for step in member.transforms if isinstance(step, RegressOut)][:1]
        has_custom_transforms = len(member.transforms) > len(regressions)
        if predictor is None or has_custom_transforms or planned_model.model.probe:
            return []
        record = study.get_records(member.view)[0]
        coefficients = result.preprocessing.regression_coefficients
        regression = None
        if coefficients is not None:
            regression = RegressOut(regressions[0].columns, coefficients)
        saved_member = SavedMember(
            regions=record.regions,
            denoising=record.denoising,
            predictor=predictor,
            ensemble_weight=result.ensemble_weight,
            recipe=member.recipe,
            extractor_state=result.preprocessing.extractor_state,
            edge_means=result.preprocessing.edge_means,
            sampling=member.get_study(study).samplings[member.view],
            confounds=() if member.recipe else tuple(build_confound_features(study)),
            regression=regression,
        )
        saved_members.append(saved_member)
    return saved_members
