"""The verdict that opens the group report."""

import math

from asd_bidsapp.io.derivatives.summary import Confound, Summary, Verdict
from asd_bidsapp.reports.cautions import generate_cautions
from asd_bidsapp.reports.evidence import (
    ONE_SIDED_ALPHA,
    get_significant_confounds,
    has_conflicting_tests,
    is_above_chance,
    is_significant_after_adjustment,
)
from asd_bidsapp.reports.formatting import (
    DISPLAY_NAMES,
    MEASUREMENT_FORMAT,
    format_estimate,
    format_number,
    format_p_statement,
    format_strata,
    join_with_and,
)
from asd_bidsapp.reports.further_answers import describe_combined_model, generate_further_answers

MAX_OUT_OF_RANGE_FRACTION = 0.25
"""A measure is flagged if a larger fraction of subjects is outside its training range."""


def build_verdict(summary: Summary) -> Verdict:
    """Return the headline, answers and cautions for the primary model.

    The verdict concerns the primary model even if another model scores higher.
    """
    cohort, cautions = summary.cohort, list(generate_cautions(summary))
    shift_warning = _describe_distribution_shift(summary)
    if summary.application and not summary.application.n_scored:
        headline = (
            f"{summary.models[0].name} scored nobody: every connectome is far outside its training "
            f"distribution. Check the atlas and the order of its regions.{shift_warning}"
        )
        return Verdict(headline=headline, positive=False)
    if not summary.is_validated:
        scored_clause = (
            f"{summary.models[0].name} scored {cohort.n:,} {'people' if cohort.n > 1 else 'person'}"
        )
        cause = _describe_missing_labels(summary)
        headline = f"{scored_clause}. {cause}, so nothing is validated.{shift_warning}"
        answers = dict(generate_further_answers(summary, is_positive=False))
        return Verdict(headline=headline, positive=False, answers=answers, cautions=cautions)

    headline, is_positive = _compose_headline(summary)
    answers = {
        f"How well{format_strata(cohort.within, ', ')}?": _describe_performance(summary),
        "How sure?": _describe_significance(summary),
        "Do the images add to the confounds?": _describe_imaging_contribution(summary)
        + describe_combined_model(summary),
    }
    if any(model.name == f"{summary.models[0].name}_lab-alone" for model in summary.models):
        answers["What does the reference add?"] = _describe_reference_contribution(summary)
    if not summary.application:
        answers["Does it hold on unseen sites?"] = _describe_site_generalisation(summary)
    is_positive = is_positive and not shift_warning
    answers |= generate_further_answers(summary, is_positive)
    return Verdict(
        headline=headline + _describe_missing_motion(summary) + shift_warning,
        positive=is_positive,
        answers=answers,
        cautions=cautions,
    )


def _describe_missing_labels(summary: Summary) -> str:
    if summary.target:
        return f"Fewer than five have a value of {summary.target.name}"
    if summary.metrics:
        return "Only one class has a diagnosis"
    if summary.cohort.n_cases + summary.cohort.n_controls:
        return "Fewer than five are known cases or controls"
    return "There are no diagnoses"


def _format_outcome(summary: Summary) -> str:
    """Return the predicted variable as the first word of a sentence."""
    return summary.target.name if summary.target else "Diagnosis"


def _compose_headline(summary: Summary) -> tuple[str, bool]:
    """Return the headline, and whether the verdict is positive."""
    row, evidence, model = summary.metrics[0], summary.confound_associations[0], summary.models[0]
    cohort = summary.cohort
    task, success = f"tells {cohort.case_name} from {cohort.controls}", "separates the classes"
    if summary.target:
        task = success = f"predicts {summary.target.name}"
    claim, outcome = f"{model.name} {task}{format_strata(cohort.within)}", _format_outcome(summary)
    confound_titles = join_with_and(
        confound.title for confound in get_significant_confounds(evidence)
    )
    confound_warning = (
        f"{outcome} follows {confound_titles} in this cohort. " if confound_titles else ""
    )

    if math.isnan(row[summary.primary_metric]):
        strata = [
            confound.title
            for confound in evidence.confounds
            if confound.name in ("site", "protocol")
        ]
        cause = (
            "it varies within none" if summary.target else "no case can be compared with a control"
        )
        return (
            f"{outcome} follows the {join_with_and(strata) or 'site'} entirely: {cause}, so no "
            "score here says anything about the brain."
        ), False
    if not model.uses_images:
        return f"{confound_warning}The primary model, {model.name}, uses no images.", False
    if has_conflicting_tests(summary):
        return (
            f"{confound_warning}It is unclear whether {claim}: the interval and the permutation "
            "test disagree."
        ), False
    if not is_above_chance(row, summary):
        return f"{confound_warning}There is no evidence that {claim}.", False
    if not is_significant_after_adjustment(evidence):
        return (
            f"{confound_warning}{model.name} {success}, but there is no evidence that "
            "the images add anything to the confounds."
        ), False
    if summary.application and not summary.application.overlap_checked:
        return (
            f"{model.name} {success}, but overlap with its training people could not "
            "be checked, so this validates nothing."
        ), False
    return f"{claim}, and the images add to what the measured confounds predict.", True


def _describe_missing_motion(summary: Summary) -> str:
    """Return a warning if at most half of the subjects have a measure of head motion."""
    cohort = summary.cohort
    if 2 * cohort.n_with_motion > cohort.n:
        return ""
    extent = (
        f"for only {cohort.n_with_motion:,} of {cohort.n:,}" if cohort.n_with_motion else "for no"
    )
    extent += " participants" if cohort.n_with_motion else " participant"
    return f" Head motion was measured {extent}, so it is not ruled out as a confound."


def _describe_performance(summary: Summary) -> str:
    row = summary.metrics[0]
    if math.isnan(row[summary.primary_metric]):
        return "It cannot be measured."
    if summary.target:
        return (
            f"r = {format_estimate(row, 'r_within_site')}, where 0 is chance. Over all "
            f"{row['n']:,} participants, the mean absolute error is "
            f"{format_estimate(row, 'mae', MEASUREMENT_FORMAT)}, against "
            f"{format_number(summary.target.baseline_mae, MEASUREMENT_FORMAT)} for always "
            "predicting the mean."
        )
    return (
        f"AUC {format_estimate(row, 'auc_within_site')}, where 0.5 is chance. Over all "
        f"{row['n']:,} people, balanced accuracy is "
        f"{format_estimate(row, 'balanced_accuracy', '.1%')}."
    )


def _describe_significance(summary: Summary) -> str:
    p, permutation_test = summary.metrics[0][f"{summary.primary_metric}_p"], summary.permutations
    if math.isnan(p):
        return "There is nothing to test."
    answer = (
        f"A one-sided test that this {summary.metric_name} is above {summary.chance:g} gives "
        f"{format_p_statement(p)}, against a significance level of {ONE_SIDED_ALPHA}."
    )
    if permutation_test:
        answer += (
            f" Refitted to {permutation_test.count:,} permutations of {summary.outcome}"
            f"{format_strata(summary.cohort.within)}, {permutation_test.model} gives "
            f"{format_p_statement(permutation_test.p)}."
        )
    return answer


def _describe_imaging_contribution(summary: Summary) -> str:
    evidence = summary.confound_associations[0]

    def get_effect(confound: Confound) -> float:
        return confound.effect if summary.target else max(confound.effect, 1 - confound.effect)

    confound_effects = join_with_and(
        f"{confound.title} ({summary.metric_name} "
        f"{format_number(get_effect(confound), '.2f')} alone)"
        for confound in get_significant_confounds(evidence)
    )
    confound_warning = (
        f" {_format_outcome(summary)} follows {confound_effects}." if confound_effects else ""
    )
    if not summary.models[0].uses_images:
        return f"This model uses no images.{confound_warning}"
    if not evidence.confounds:
        return "No confound was measured that differs between these people, so none is ruled out."

    covariates = join_with_and(confound.title for confound in evidence.confounds)
    test = evidence.adjusted_correlation
    if math.isnan(test.p):
        return f"No evidence: given {covariates}, nothing is left to explain.{confound_warning}"
    result = f"partial correlation {test.r:.2f}, {format_p_statement(test.p)}"
    if not is_significant_after_adjustment(evidence):
        return (
            f"No evidence that they do, given {covariates} ({result})."
            f"{_describe_explanatory_confounds(summary)}{confound_warning}"
        )
    answer = "Yes." if _compose_headline(summary)[1] else "That does not settle it."
    if answer == "Yes." and _describe_missing_motion(summary):
        answer = "Yes, to those that were measured, which leave out head motion."
    return (
        f"{answer} Given {covariates}, the score follows {summary.outcome} ({result})."
        f"{confound_warning}"
    )


def _describe_explanatory_confounds(summary: Summary) -> str:
    """Name each confound whose adjustment alone makes an above-chance score non-significant."""
    confounds = summary.confound_associations[0].confounds
    explanatory_confounds = join_with_and(
        confound.title
        for confound in confounds
        if not confound.adjusted_correlation.p < ONE_SIDED_ALPHA
    )
    is_explained = explanatory_confounds and is_above_chance(summary.metrics[0], summary)
    return (
        f" The score's effect is lost on adjusting for {explanatory_confounds}."
        if is_explained
        else ""
    )


def _describe_reference_contribution(summary: Summary) -> str:
    primary_row = summary.metrics[0]
    aucs = {row["model"]: row["auc_within_site"] for row in reversed(summary.metrics)}
    target_auc, reference_auc = (
        aucs[f"{primary_row['model']}_{source}-alone"] for source in ("lab", "reference")
    )
    return (
        f"On the same folds, AUC{format_strata(summary.cohort.within)} is "
        f"{format_number(target_auc, '.2f')} for the lab alone, "
        f"{format_number(reference_auc, '.2f')} for the reference alone, and "
        f"{format_number(primary_row['auc_within_site'], '.2f')} for both. "
        "The verdict is about both."
    )


def _describe_site_generalisation(summary: Summary) -> str:
    evidence = next(
        (candidate for candidate in summary.confound_associations if candidate.scheme == "site"),
        None,
    )
    if evidence is None or summary.validation is None:
        return "Not tested: no site was left out, so the scores may not carry over to another."
    row = next(row for row in summary.metrics if row["scheme"] == "site")
    answer = (
        "Yes."
        if is_significant_after_adjustment(evidence)
        else "Only as far as the confounds explain."
    )
    if not is_above_chance(row, summary):
        answer = "No evidence that it does."
    secondary_clause = (
        f"the mean absolute error is {format_number(row['mae'], MEASUREMENT_FORMAT)}"
        if summary.target
        else f"balanced accuracy is {row['balanced_accuracy']:.1%}"
    )
    return (
        f"{answer} With {summary.validation.n_held_out_sites} of {summary.cohort.n_sites} sites "
        f"left out in turn, {summary.metric_name}{format_strata(summary.cohort.within)} is "
        f"{format_estimate(row, summary.primary_metric)} and {secondary_clause}."
    )


def _describe_distribution_shift(summary: Summary) -> str:
    """Return a warning that names the measures in which the cohort differs from training data."""
    measures = summary.application.range_checks if summary.application else []
    max_outside_count = MAX_OUT_OF_RANGE_FRACTION * summary.cohort.n
    shifted_measures = join_with_and(
        DISPLAY_NAMES.get(measure.name, measure.name)
        for measure in measures
        if measure.n_outside > max_outside_count
    )
    if not shifted_measures:
        return ""
    return (
        f" This cohort is unlike the training data in {shifted_measures}, so the model's "
        "cross-validated scores may not hold here."
    )
