"""The notes under a verdict, on what limits or may bias it."""

from collections.abc import Iterator

from asd_bidsapp.io.derivatives.summary import Summary
from asd_bidsapp.reports.evidence import CONFOUND_ALPHA
from asd_bidsapp.reports.formatting import format_p_statement, join_with_and
from asd_bidsapp.stats.distribution_shift import OUT_OF_DISTRIBUTION

MAX_PROTOCOL_VALUES = 4
MAX_UNUSED_COLUMNS = 10


def generate_cautions(summary: Summary) -> Iterator[str]:
    """Yield each note that applies to `summary`."""
    cohort = summary.cohort
    if summary.application and not summary.application.overlap_checked:
        yield (
            "Overlap with the training people could not be checked, because their fingerprints "
            "are not beside the model. Anyone who was trained on, and extracted anew, is scored "
            "from memory."
        )
    if counts := cohort.flow.get(f"Left out: {OUT_OF_DISTRIBUTION}"):
        yield (
            f"Participants with no probability, because their connectome is unlike a brain's in "
            f"this atlas: {counts[-1]:,}. They are in no metric, and cohort.tsv names them."
        )
    if summary.metrics and not cohort.n_sites:
        yield (
            "The phenotypes name no site or scanner, so all were taken as one site. If there were "
            "several, name their column with --site-column."
        )
    if summary.metrics and cohort.n / 2 < cohort.n_with_motion < cohort.n:
        yield (
            f"Head motion is unknown for {cohort.n - cohort.n_with_motion:,} of {cohort.n:,} "
            "participants, so the adjustment for it is incomplete."
        )
    for parameter, values in cohort.protocol_differences.items():
        value_list = ", ".join(values[:MAX_PROTOCOL_VALUES])
        if len(values) > MAX_PROTOCOL_VALUES:
            value_list += ", ..."
        yield (
            f"People differ in {parameter} ({value_list}), and were compared only with their like."
        )
    for confound in (
        summary.confound_associations[0].confounds if summary.confound_associations else []
    ):
        correlation = confound.among_controls
        if correlation and correlation.p < CONFOUND_ALPHA and summary.models[0].uses_images:
            yield (
                f"Among the {cohort.control_group}, the score follows {confound.title} (rank "
                f"correlation {correlation.r:.2f}, {format_p_statement(correlation.p)}), so it "
                "measures more than the diagnosis."
            )
    if summary.unused_variables:
        yield _describe_unused_variables(summary)
    if count := cohort.same_scan.n_with_different_diagnoses:
        yield (
            f"{'One scan carries' if count == 1 else f'{count} scans each carry'} two diagnoses. "
            "Check the participants that have a duplicate_of in cohort.tsv."
        )
    if count := cohort.same_subject.n_with_different_diagnoses:
        yield (
            f"In {count} set{'s' * (count > 1)} of participants who look like one person, or "
            "relatives, the diagnoses differ. See the column resembles of cohort.tsv."
        )


def _describe_unused_variables(summary: Summary) -> str:
    names = [variable.column for variable in summary.unused_variables]
    if len(names) > MAX_UNUSED_COLUMNS:
        names = [*names[:MAX_UNUSED_COLUMNS], f"{len(names) - MAX_UNUSED_COLUMNS} more"]
    relation = f"follow {summary.target.name}" if summary.target else "differ between the classes"
    return (
        f"Phenotype columns that {relation}, and were not adjusted for: {join_with_and(names)}. "
        "Pass any that is a confound, and not a symptom, to --covariates."
    )
