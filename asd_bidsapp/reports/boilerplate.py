"""Generate the methods boilerplate of a group analysis."""

import re
from collections.abc import Iterator

from asd_bidsapp.io.derivatives.summary import (
    EXCLUSION_LIST_REASON,
    ApplicationSummary,
    ModelSummary,
    ReferenceSummary,
    Summary,
    Validation,
)
from asd_bidsapp.reports.formatting import format_counts, format_strata, join_with_and
from asd_bidsapp.stats.comparisons import FOLD_TEST_NAME, SITE_TEST_NAME, SUBJECT_TEST_NAME
from asd_bidsapp.stats.distribution_shift import MIN_RELATIVE_SIMILARITY, OUT_OF_DISTRIBUTION
from asd_bidsapp.stats.metrics import RESAMPLE_COUNT
from asd_bidsapp.stats.target import STRATUM_MEAN_FRACTION

COMPARISON_TEST_DESCRIPTIONS = {
    FOLD_TEST_NAME: "the corrected resampled t-test over folds (Nadeau and Bengio, 2003)",
    SITE_TEST_NAME: "a bootstrap over left-out sites",
    SUBJECT_TEST_NAME: "a paired bootstrap over the test participants",
}


def generate_methods_text(summary: Summary) -> list[str]:
    """Return the paragraphs of the methods text, which describe only the steps that ran."""
    paragraphs = [_describe_cohort(summary)]
    if summary.application:
        paragraphs.append(_describe_model_application(summary, summary.application))
    if summary.validation:
        paragraphs.append(_describe_models(summary))
        if summary.reference:
            paragraphs.append(_describe_reference_training(summary, summary.reference))
            paragraphs.append(_describe_reference_data(summary, summary.reference))
        paragraphs.append(_describe_validation(summary, summary.validation))
    if summary.confound_associations:
        paragraphs.append(_describe_statistics(summary))
    paragraphs += [_describe_other_groups(summary), _describe_learning_curve(summary)]
    return [
        *_remove_repeated_sentences(summary.cohort.extraction),
        *filter(None, map(" ".join, paragraphs)),
    ]


def _remove_repeated_sentences(paragraphs: list[str]) -> list[str]:
    """Keep the sentences that all `paragraphs` share in the first paragraph only.

    Each view has an extraction paragraph, and most of their sentences are identical.
    """
    sentence_lists = [re.split(r"(?<=\.) (?=[A-Z])", paragraph) for paragraph in paragraphs]
    common_sentences = set.intersection(*map(set, sentence_lists)) if sentence_lists else set()
    later_paragraphs = (
        " ".join(sentence for sentence in sentences if sentence not in common_sentences)
        for sentences in sentence_lists[1:]
    )
    return [*paragraphs[:1], *filter(None, later_paragraphs)]


def _describe_cohort(summary: Summary) -> Iterator[str]:
    cohort = summary.cohort
    class_clause = (
        f" ({cohort.n_cases:,} {cohort.case_name} and {cohort.n_controls:,} {cohort.controls})"
    )
    site_clause = f" from {cohort.n_sites} site{'s' if cohort.n_sites > 1 else ''}"
    yield (
        f"The analysis, with asd-bidsapp {summary.software_version}, included {cohort.n:,} people"
        f"{class_clause if cohort.n_cases + cohort.n_controls else ''}"
        f"{site_clause if cohort.n_sites else ''}."
    )
    if summary.target and summary.validation:
        yield f"The target was {summary.target.name}; participants without a value were not tested."
    exclusion_criteria = [
        f"under {cohort.min_volumes} volumes",
        "more than half of the regions empty",
    ]
    if cohort.max_mean_fd is not None:
        exclusion_criteria.insert(
            0, f"a mean framewise displacement over {cohort.max_mean_fd:g} mm"
        )
    yield f"Runs with {', or '.join(exclusion_criteria)} were left out."
    if counts := cohort.flow.get(f"Left out: {OUT_OF_DISTRIBUTION}"):
        yield (
            f"So were {counts[-1]:,} participants whose connectome's correlation with the mean one "
            f"was under {MIN_RELATIVE_SIMILARITY:.0%} of the typical value."
        )
    for description in dict.fromkeys(cohort.resampling.values()):
        views = [view for view, text in cohort.resampling.items() if text == description]
        yield (
            f"The series of {join_with_and(views)} were {description} with the discrete cosine "
            "transform, run by run; censored volumes were interpolated linearly before, and "
            "dropped after."
        )
    if any(model.uses_images for model in summary.models):
        yield "Where a model read edges, those of an empty region took their training mean."
    if count := cohort.n_with_motion_from_phenotypes:
        subject_clause = "" if count == cohort.n else f" of {count:,} participants"
        yield f"The mean framewise displacement{subject_clause} was taken from the phenotypes."
    if not cohort.n_with_motion:
        yield "Head motion was not measured."
    if counts := cohort.flow.get(step := f"Left out: {EXCLUSION_LIST_REASON}"):
        total = f"{counts[-1]:,} participant{'s' * (counts[-1] > 1)}"
        yield f"A list of our own excluded {total} ({format_counts(cohort.flow_details[step])})."
    if count := cohort.n_runs_on_exclusion_list:
        yield (
            f"{'It also' if counts else 'A list of our own'} excluded {count:,} "
            f"run{'s' * (count > 1)} of participants whose other runs were analysed."
        )
    if diagnoses := cohort.flow_details.get("Left out: another diagnosis"):
        yield (
            "Participants with another diagnosis were left out of training and of the main "
            f"evaluation ({format_counts(diagnoses)})."
        )
    if cohort.conditions:
        yield f"Of the others, we kept those who met {join_with_and(cohort.conditions)}."
    if tests := join_with_and(
        dict.fromkeys(f"{row.test} test" for row in cohort.characteristics if row.test)
    ):
        yield f"The groups' characteristics were compared by {tests}."
    if differences := join_with_and(cohort.protocol_differences):
        yield f"People who differed in {differences} were taken to have different protocols."
    if not summary.validation:
        return
    if cohort.n_linked:
        yield (
            f"The connectomes of {cohort.n_linked} identifiers matched another's, as a repeated "
            "scan or person's does, and such sets were never split between training and test."
        )
    if cohort.n_with_relatives:
        yield "Members of a family were never split between training and test."
    count = summary.validation.n_unlabelled
    if count and summary.reference:
        yield (
            f"A further {count} participants had no diagnosis. They pretrained only the networks "
            "that were fitted without the reference."
        )
    elif count:
        label = "value" if summary.target else "diagnosis"
        yield f"A further {count} people with no {label} joined the pretraining."


def _describe_model_application(summary: Summary, application: ApplicationSummary) -> Iterator[str]:
    yield (
        f"A model that had been trained on {application.n_trained_on:,} people was applied, "
        f"unchanged: {summary.models[0].description}."
    )
    exclusion_clause = f"{application.n_overlapping:,} were left out"
    if application.overlap_checked:
        yield (
            "Its training people were looked for by their files and connectomes, and "
            f"{exclusion_clause}."
        )
    else:
        yield (
            f"Its training people were looked for by their files alone, and {exclusion_clause}. "
            "Any other overlap could not be checked."
        )


def _describe_models(summary: Summary) -> Iterator[str]:
    models = [model for model in summary.models if not model.is_candidate]
    yield from dict.fromkeys(sentence for model in models for sentence in model.features)
    if summary.validation and (columns := join_with_and(summary.validation.regressed_out)):
        yield (
            f"We regressed {columns} out of the features by least squares, with coefficients from "
            f"the training fold and without {summary.outcome}; a missing value counted "
            "as the mean."
        )
    yield f"The primary model was the {models[0].title}."
    families_by_description: dict[tuple[str, ...], dict[str, ModelSummary]] = {}
    for model in models:
        # The tables and figures call a model by its name, so the text introduces that too.
        is_named = model.family_title.casefold().startswith(model.family.casefold())
        title = model.family_title if is_named else f"{model.family_title} ({model.family})"
        families_by_description.setdefault((model.description, *model.training), {})[title] = model
    emitted_sentences: set[str] = set()
    for (description, *training), families in families_by_description.items():
        determiner = "The" if len(families) == 1 else "Each of"
        yield f"{determiner} {join_with_and(families)} was {description}."
        yield from (sentences for sentences in training if sentences not in emitted_sentences)
        emitted_sentences.update(training)
        if any(model.selects_on_validation for model in families.values()):
            yield "Of its candidate features, each training fold chose on its validation part."
    calibration = "the predictions" if summary.target else "the probabilities to equal priors"
    if summary.target and summary.cohort.within and any(model.uses_images for model in models):
        yield (
            f"Built-in imaging models were trained on {summary.target.name} minus "
            f"{STRATUM_MEAN_FRACTION:.0%} of its site's mean, and calibrated to the raw values."
        )
    yield (
        f"Everything that was learned, including the calibration of {calibration}, came from the "
        "training fold alone."
    )


def _describe_reference_training(summary: Summary, reference: ReferenceSummary) -> Iterator[str]:
    site_clause = f" from {reference.n_sites} sites" if reference.n_sites > 1 else ""
    yield (
        f"A reference study, {reference.name}, of {reference.n:,} people ({reference.n_cases:,} "
        f"{summary.cohort.case_name} and {reference.n - reference.n_cases:,} "
        f"{summary.cohort.controls}){site_clause} joined every training fold, and was never tested."
    )
    for target_view, reference_view in reference.views.items():
        yield f"Its series closest to {target_view} were those of {reference_view}."
    yield (
        f"Our participants were looked for in it by their files and connectomes, and "
        f"{reference.n_overlapping:,} of its people were left out as matches or their relatives."
    )
    yield (
        "Each imaging model was fitted to the reference once. In each training fold, ridge "
        "regression then fitted our participants' residuals, in the directions that the reference "
        "had left uncertain, with an intercept for each site. Their leave-one-out scores set the "
        "threshold, and corrected the calibration as far as they contradicted it."
    )


def _describe_reference_data(summary: Summary, reference: ReferenceSummary) -> Iterator[str]:
    """Yield the reference study's extraction methods, which include its citations and licence."""
    if reference.extraction != summary.cohort.extraction:
        yield "The reference was prepared as follows."
        yield from _remove_repeated_sentences(reference.extraction)


def _describe_validation(summary: Summary, validation: Validation) -> Iterator[str]:
    cohort = summary.cohort
    if validation.folds and validation.fold_column:
        split = f"{validation.folds} folds" if validation.folds > 1 else "a training and a test set"
        yield f"Models were tested on a split of our own, into {split} ({validation.fold_column})."
    elif validation.folds:
        strata = join_with_and(
            [
                f"quartiles of {summary.target.name}" if summary.target else "diagnosis",
                *cohort.within.replace("and", "").split(),
            ]
        )
        repeat_clause = f", repeated {validation.repeats} times" if validation.repeats > 1 else ""
        yield (
            f"Models were cross-validated in {validation.folds} folds stratified by {strata}"
            f"{repeat_clause} (seed {validation.seed})."
        )
    if count := validation.n_held_out_sites:
        site_clause = "Each site" if count == cohort.n_sites else f"Each of {count} sites"
        yield f"{site_clause} was left out in turn, to test the models on an unseen one."


def _describe_statistics(summary: Summary) -> Iterator[str]:
    cohort = summary.cohort
    has_clusters = cohort.n_with_relatives or cohort.n_linked
    cluster_clause = (
        ", in which relatives and repeated scans moved together" if has_clusters else ""
    )
    resamples = f"{RESAMPLE_COUNT:,} resamples of people"
    interval = "Student's, on Fisher's z or a logarithmic scale" if summary.target else "Wilson's"
    yield f"Intervals are {interval}, with the variance of {resamples}{cluster_clause}."
    if cohort.within and summary.target:
        yield (
            f"The correlation{format_strata(cohort.within)} was Pearson's, after subtracting each "
            "one's mean from the observed and the predicted values."
        )
    elif cohort.within:
        yield (
            f"The AUC{format_strata(cohort.within)} compared the two classes only within the same "
            "one."
        )
    if confounds := join_with_and(
        confound.title for confound in summary.confound_associations[0].confounds
    ):
        yield (
            f"What the score added to {confounds} was tested as its partial correlation with "
            f"{summary.outcome}, one-sided, with cluster-robust errors."
        )
        if any(row.n_missing for row in cohort.characteristics):
            yield "A missing value counted as the mean, beside an indicator of who lacked it."
    if summary.unused_variables:
        yield (
            f"The other phenotype columns were tested against {summary.outcome}"
            f"{format_strata(cohort.within)} by a trend test on their ranks (Mantel, 1963), "
            "with Holm's correction (Holm, 1979)."
        )
    if summary.validation:
        yield "Variances were doubled, because cross-validated scores depend on one another."
    if permutation_test := summary.permutations:
        yield (
            f"A permutation test refitted {permutation_test.model} to "
            f"{permutation_test.count:,} permutations of {summary.outcome}"
            f"{format_strata(cohort.within)}, each person staying in their fold."
        )
    tests = {row["test"] for row in summary.comparisons}
    if comparison_tests := join_with_and(
        description for test, description in COMPARISON_TEST_DESCRIPTIONS.items() if test in tests
    ):
        yield (
            f"Models were compared with the primary one by {comparison_tests}, with Holm's "
            "correction (Holm, 1979)."
        )
    if pairs := join_with_and(f"{pair.model} with {pair.baseline}" for pair in summary.contrasts):
        yield f"The same test compared {pairs}."
    if columns := join_with_and(row["column"] for row in summary.correlations):
        yield (
            f"Among the cases, the out-of-fold score was related to {columns} by rank correlation"
            f"{format_strata(cohort.within)}, with Holm's correction (Holm, 1979)."
        )
    if summary.motion:
        yield "Motion left in the connectomes was measured as QC-FC (Ciric et al., 2017)."
    if summary.explanation:
        yield "Edges were ranked by their covariance with the model's output (Haufe et al., 2014)."
        yield summary.explanation.network_source
        yield (
            f"The mean edge of each pair of networks was correlated with {summary.outcome}, "
            "given the confounds, and tested against the strongest pair in "
            f"{summary.explanation.n_permutations:,} permutations of {summary.outcome}"
            f"{format_strata(cohort.within)} (Nichols and Holmes, 2002)."
        )


def _describe_other_groups(summary: Summary) -> Iterator[str]:
    if not summary.other_groups:
        return
    names = join_with_and(f"{group.name} (n = {group.n:,})" for group in summary.other_groups)
    if summary.validation:
        yield (
            f"To test specificity, the participants with {names} were scored too: in each repeat, "
            "each by one fold's model that was neither trained nor pretrained on them or a "
            "relative."
        )
    else:
        yield f"To test specificity, the participants with {names} were scored by the same model."
    yield (
        "Each such group was compared with both classes by the AUC among participants of the same "
        "site and protocol, and with the cases also by partial correlation given the confounds, "
        "with Bonferroni's correction over the groups."
    )


def _describe_learning_curve(summary: Summary) -> Iterator[str]:
    if not (curve := summary.learning_curve):
        return
    points = [point for point in curve.points if not point["is_projected"]]
    sizes = join_with_and([*dict.fromkeys(f"{point['training_size']:,}" for point in points)][:-1])
    yield (
        "For a learning curve, the models were refitted to nested, stratified subsets of each "
        f"training fold, of about {sizes} participants, and tested on the same folds."
    )
    if curve.test_size:
        effect = "r / sqrt(1 - r^2)" if summary.target else "the class separation d'"
        yield (
            f"We fitted {effect} = a sqrt(n / (n + b)) to the training size n, and projected it to "
            "twice and four times that size, with a percentile bootstrap interval. The size of a "
            "test set with 80% power assumed Gaussian scores, one site and a one-sided level "
            "of 0.025."
        )
