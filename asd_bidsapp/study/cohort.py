"""The cohort table: a row for each subject, whose `reason` is NaN unless it is excluded."""

import logging
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.stats.target import CASE, CONTROL
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.exclusions import Exclusion, ExclusionKind
from asd_bidsapp.study.phenotypes import Phenotypes
from asd_bidsapp.study.runs import SubjectRuns
from asd_bidsapp.study.views import View

logger = logging.getLogger(__name__)

MIN_CLASS_SIZE = 10
UNDIAGNOSED_REASON, NO_TARGET_REASON = PRETRAINING_REASONS = [
    kind.format_reason("the cell is empty, so the scans serve only for pretraining")
    for kind in (ExclusionKind.NO_DIAGNOSIS, ExclusionKind.NO_TARGET)
]
QUALITY_COLUMNS = ["runs", "volumes", "mean_fd", "dof_lost", "repetition_time", "empty_regions"]


def assemble_cohort(
    phenotypes: Phenotypes,
    runs_by_view: Mapping[View, Mapping[str, SubjectRuns]],
    *,
    required_views: Sequence[View],
    subjects: Collection[str],
    selection: Selection,
    exclusions: Sequence[Exclusion],
    requires_diagnoses: bool,
) -> pd.DataFrame:
    """Return the phenotypes, quality measures and exclusion `reason` of every subject.

    The index is the union of `subjects` and the subjects of `phenotypes`. Inclusion needs a usable
    run in each of `required_views` or, if that is empty, in any view.
    """
    cohort = phenotypes.subject_table.reindex(sorted({*phenotypes.subject_table.index, *subjects}))
    subject_selection = Selection({"sub": selection.filters.get("sub", ("*",))})
    exclusion_list_reasons = {
        exclusion.entities["sub"]: exclusion.reason
        for exclusion in reversed(exclusions)
        if len(exclusion.entities) == 1
    }

    def build_row(subject: str, label: float, raw_diagnosis: str) -> dict[str, object]:
        view, subject_runs = _select_deciding_view(subject, runs_by_view, required_views)
        reason = None
        # Exclusion lists take precedence, because they still apply if the study is a reference.
        if subject in exclusion_list_reasons:
            reason = exclusion_list_reasons[subject]
        elif not subject_selection.matches({"sub": subject}):
            reason = ExclusionKind.NOT_SELECTED.format_reason("left out by the filters")
        elif not subject_runs.time_series:
            default_reason = ExclusionKind.NO_TIME_SERIES.format_reason(f"none for {view}")
            reason = subject_runs.format_exclusion_reasons() or default_reason
        elif requires_diagnoses and pd.isna(label) and pd.notna(raw_diagnosis):
            reason = ExclusionKind.OTHER_DIAGNOSIS.format_reason(raw_diagnosis)
        elif requires_diagnoses and pd.isna(label):
            reason = (
                UNDIAGNOSED_REASON
                if subject in phenotypes.subject_table.index
                else ExclusionKind.NO_DIAGNOSIS.format_reason("not in the phenotypes")
            )
        run_reasons = subject_runs.format_exclusion_reasons() if subject_runs.time_series else ""
        return {
            "reason": reason,
            "runs_left_out": run_reasons or None,
            **subject_runs.compute_quality_measures(),
        }

    rows = map(build_row, cohort.index, cohort["label"], cohort["written"])
    return cohort.join(pd.DataFrame(rows, cohort.index)).astype({"age": float})


def _select_deciding_view(
    subject: str,
    runs_by_view: Mapping[View, Mapping[str, SubjectRuns]],
    required_views: Sequence[View],
) -> tuple[View, SubjectRuns]:
    """Return the view that decides the inclusion of `subject`, and the subject's runs in it.

    The order of preference is a required view with no usable run, a usable view, and any view.
    """
    subject_runs = {
        view: runs_by_view[view].get(subject, SubjectRuns())
        for view in required_views or runs_by_view
    }
    missing_views = [view for view in required_views if not subject_runs[view].time_series]
    usable_views = [view for view in subject_runs if subject_runs[view].time_series]
    view = (missing_views or usable_views or list(subject_runs))[0]
    return view, subject_runs[view]


def exclude_subjects(cohort: pd.DataFrame, reasons: pd.Series) -> pd.DataFrame:
    """Return `cohort` with `reasons`, indexed by subject, set for the subjects still in use."""
    return cohort.assign(
        reason=reasons[is_used(cohort)[reasons.index]].combine_first(cohort["reason"])
    )


def is_used(cohort: pd.DataFrame) -> pd.Series:
    """Return a mask of the subjects that are included, only pretrain, or are only scored."""
    reasons = cohort["reason"]
    return reasons.isna() | reasons.isin(PRETRAINING_REASONS) | is_only_scored(cohort)


def is_only_scored(cohort: pd.DataFrame) -> pd.Series:
    """Return a mask of the subjects whose only reason for exclusion is a third diagnosis."""
    prefix = ExclusionKind.OTHER_DIAGNOSIS.format_reason("")
    return cohort["reason"].astype("str").str.startswith(prefix, na=False)


def get_exclusion_kinds(cohort: pd.DataFrame) -> pd.Series:
    """Return, for each excluded subject, the text before the first colon of its `reason`."""
    return cohort["reason"].dropna().map(lambda reason: reason.partition(":")[0])


def log_cohort(cohort: pd.DataFrame) -> None:
    """Log the number of included subjects, and the excluded subjects by kind of reason."""
    kinds = get_exclusion_kinds(cohort)
    logger.info("Subjects included: %d. Excluded: %d.", len(cohort) - len(kinds), len(kinds))
    for kind, subjects in kinds.groupby(kinds).groups.items():
        level = logging.WARNING if kind == ExclusionKind.NO_TIME_SERIES else logging.INFO
        logger.log(level, "  %s (%d): %s", kind, len(subjects), format_list("sub-" + subjects, 8))


def check_cohort_not_empty(cohort: pd.DataFrame) -> None:
    """Raise `DataError` if every subject is excluded."""
    if cohort["reason"].notna().all():
        raise DataError(f"No subject remains to be scored.{_format_exclusion_summary(cohort)}")


def check_class_sizes(cohort: pd.DataFrame, case_name: str) -> None:
    """Raise `DataError` if a class has fewer than `MIN_CLASS_SIZE` included subjects."""
    labels = cohort.loc[cohort["reason"].isna(), "label"]
    case_count, control_count = int((labels == CASE).sum()), int((labels == CONTROL).sum())
    if min(case_count, control_count) >= MIN_CLASS_SIZE:
        return
    problem = "only one class" if (case_count == 0) != (control_count == 0) else "too few subjects"
    raise DataError(
        f"The cohort has {problem}: {case_count} {case_name} and {control_count} controls, and "
        f"each class needs at least {MIN_CLASS_SIZE}.{_format_exclusion_summary(cohort)} Check the "
        "phenotypes, --case-label and --control-label."
    )


def check_target_size(cohort: pd.DataFrame, target_name: str) -> None:
    """Raise `DataError` if too few subjects are included to predict a continuous target."""
    if (subject_count := cohort["reason"].isna().sum()) < 2 * MIN_CLASS_SIZE:
        raise DataError(
            f"The cohort has too few subjects: {subject_count} have a value of {target_name}, and "
            f"--target-column needs at least {2 * MIN_CLASS_SIZE}."
            f"{_format_exclusion_summary(cohort)}"
        )


def _format_exclusion_summary(cohort: pd.DataFrame) -> str:
    """Return a sentence for each kind of reason, with its count and one example."""
    reasons_by_kind = cohort["reason"].dropna().groupby(get_exclusion_kinds(cohort))
    return "".join(
        f" {len(reasons)} excluded, such as sub-{reasons.index[0]} ({reasons.iloc[0]})."
        for _, reasons in reasons_by_kind
    )
