"""The verdict's answers on other diagnoses, on paired models and on the sample size."""

import math
from collections.abc import Iterator
from dataclasses import asdict

from asd_bidsapp.io.derivatives.summary import Contrast, LearningCurveSummary, OtherGroup, Summary
from asd_bidsapp.reports.evidence import ONE_SIDED_ALPHA, is_above_chance
from asd_bidsapp.reports.formatting import format_estimate, format_strata, join_with_and

MAX_DESCRIBED_GROUPS = 3


def generate_further_answers(summary: Summary, is_positive: bool) -> Iterator[tuple[str, str]]:
    """Yield each question that `summary` answers, and its answer. `is_positive` is the verdict."""
    if summary.other_groups:
        question = f"Is the score specific to {summary.cohort.case_name}?"
        yield question, _describe_other_groups(summary, is_positive)
    if answer := _describe_pretraining(summary):
        yield "What does pretraining add?", answer
    if summary.learning_curve:
        answer = _describe_learning_curve(summary, summary.learning_curve)
        yield "Would more participants help?", answer


def _describe_other_groups(summary: Summary, is_positive: bool) -> str:
    groups = sorted(summary.other_groups, key=lambda group: -group.n)
    sentences = [
        _describe_group(group, summary, is_positive) for group in groups[:MAX_DESCRIBED_GROUPS]
    ]
    if len(groups) > MAX_DESCRIBED_GROUPS:
        sentences.append(f"The section on other diagnoses has all {len(groups)}.")
    return " ".join(sentences)


def _describe_group(group: OtherGroup, summary: Summary, is_positive: bool) -> str:
    cohort, cases_row = summary.cohort, group.cases_against
    rows = {
        f"{cohort.case_name} against {group.name}": cases_row,
        f"{group.name} against {cohort.controls}": group.against_controls,
    }
    estimates = join_with_and(
        f"{format_estimate(row, 'auc_within_site')} for {title}"
        for title, row in rows.items()
        if row and not math.isnan(row["auc_within_site"])
    )
    if not estimates:
        return f"{group.name} cannot be compared: it shares no site and protocol with either class."

    # Bonferroni's correction, because any of the groups could give a "yes".
    alpha, test = ONE_SIDED_ALPHA / len(summary.other_groups), group.adjusted_correlation
    if not (cases_row and test) or math.isnan(cases_row["auc_within_site"]):
        conclusion = f"{group.name} cannot be compared with {cohort.case_name}"
    elif not (is_positive and is_above_chance(cases_row, summary)):
        conclusion = f"No evidence that it is, against {group.name}"
    elif not test.p < alpha:
        conclusion = f"Against {group.name}, only as far as the confounds explain"
    elif group.against_controls and is_above_chance(group.against_controls, summary):
        conclusion = f"Partly, since {group.name} scores between the two classes"
    else:
        conclusion = f"Yes, against {group.name}"
    return f"{conclusion}: AUC{format_strata(cohort.within)} is {estimates}."


def describe_combined_model(summary: Summary) -> str:
    """Return a sentence on the gain of `combined` over the confounds model, if it ran."""
    contrast = next((item for item in summary.contrasts if item.factor == "images"), None)
    if contrast is None:
        return ""
    baseline = next(row for row in summary.metrics if row["model"] == contrast.baseline)
    score = baseline[contrast.metric]
    qualifier = ", and its score below chance inflates that change"
    return (
        f" The change in {summary.metric_name} from {contrast.baseline} to {contrast.model} is "
        f"{_format_difference(contrast)}; {contrast.baseline} alone has "
        f"{score:.2f}{qualifier if score < summary.chance else ''}."
    )


def _describe_pretraining(summary: Summary) -> str:
    models = {model.name: model for model in summary.models}
    contrasts_by_family: dict[str, Contrast] = {}
    for contrast in summary.contrasts:
        if contrast.factor == "pretraining":
            contrasts_by_family.setdefault(models[contrast.model].family, contrast)

    def describe_contrast(contrast: Contrast) -> str:
        row = next(row for row in summary.metrics if row["model"] == contrast.model)
        has_gain = contrast.difference_low > 0 and is_above_chance(row, summary)
        return (
            f"{'A gain' if has_gain else 'No evidence of a gain'}: on the same folds, "
            f"{summary.metric_name} of {contrast.model} minus that of {contrast.baseline} is "
            f"{_format_difference(contrast)}."
        )

    return " ".join(map(describe_contrast, contrasts_by_family.values()))


def _format_difference(contrast: Contrast) -> str:
    return format_estimate(asdict(contrast), "difference", "+.3f")


def _describe_learning_curve(summary: Summary, curve: LearningCurveSummary) -> str:
    metric = summary.primary_metric
    points = [point for point in curve.points if point["model"] == summary.models[0].name]
    first, *_, last = (point for point in points if not point["is_projected"])
    answer = (
        f"{summary.metric_name}{format_strata(summary.cohort.within)} is {first[metric]:.2f} with "
        f"{first['training_size']:,} training participants, and {last[metric]:.2f} with "
        f"{last['training_size']:,}."
    )
    projections = join_with_and(
        f"{format_estimate(point, metric)} with {point['training_size']:,}"
        for point in points
        if point["is_projected"]
    )
    if not projections:
        return f"{answer} Nothing is projected, because the verdict is not positive."
    return (
        f"{answer} The fitted curve projects {projections}. A new test set would need "
        f"{curve.test_size:,} participants for 80% power at the observed score, or "
        f"{curve.test_size_at_lower_limit:,} at the lower limit of its interval."
    )
