"""Aggregate statistics of a cohort, with small groups suppressed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from asd_bidsapp.analysis.participant_flow import format_condition, split_by_class, summarise_flow
from asd_bidsapp.io.derivatives.paths import format_run_name
from asd_bidsapp.io.derivatives.summary import (
    EXCLUSION_LIST_REASON,
    Characteristic,
    CohortSummary,
    LinkedSets,
    ReferenceSummary,
    Row,
    TargetSummary,
)
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE, pool_small_levels
from asd_bidsapp.stats.target import CASE, CONTROL, ContinuousTarget
from asd_bidsapp.study.confounds import list_covariate_columns
from asd_bidsapp.study.runs import RunLimits
from asd_bidsapp.study.study import ReferenceStudy, Study
from asd_bidsapp.study.variables import to_variable_name

MEASURE_FORMATS = {
    "age": ("Age", 1),
    "mean_fd": ("Mean framewise displacement, mm", 3),
    "volumes": ("Kept volumes", 0),
    "dof_lost": ("Degrees of freedom lost in a run", 1),
    "empty_regions": ("Empty regions", 1),
}
"""The title and the number of decimals of each numeric column."""
SITE_MEASURES = ("age", "mean_fd", "volumes")
MAX_CATEGORIES = 6


def summarise_cohort(study: Study, min_volumes: int) -> CohortSummary:
    """Return the cohort section of `results.json`. `min_volumes` is the limit that was applied."""
    subjects = study.people
    records = study.list_records()
    runs_with_motion = [run for run in records if run.mean_fd is not None]
    max_mean_fd = study.options.max_mean_fd
    if max_mean_fd is None:
        max_mean_fd = min(map(RunLimits().get_max_mean_fd, runs_with_motion), default=np.inf)
    has_run_motion = subjects.index.isin({run.entities["sub"] for run in runs_with_motion})
    flow, flow_details = summarise_flow(study)
    dof_lost = subjects["dof_lost"].dropna()
    has_target_row = isinstance(study.target, ContinuousTarget) and not study.restated_confounds
    target_columns = [study.target.column] if has_target_row else []
    return CohortSummary(
        case_name=study.case_name,
        control_name=study.control_name,
        n=len(subjects),
        n_cases=int((subjects["label"] == CASE).sum()),
        n_controls=int((subjects["label"] == CONTROL).sum()),
        views=list(map(str, study.views)),
        n_sites=subjects["site"].nunique(dropna=False) if subjects["site"].notna().any() else 0,
        protocol_differences=dict(study.protocol_differences),
        within=_format_strata(subjects),
        flow=flow,
        flow_details=flow_details,
        characteristics=_summarise_characteristics(
            subjects, [*target_columns, *list_covariate_columns(study)]
        ),
        sites=_summarise_sites(subjects),
        conditions=[format_condition(text, study) for text in study.options.where],
        covariates=list(map(to_variable_name, list_covariate_columns(study))),
        same_scan=_count_linked_sets(study, "duplicate_of"),
        same_subject=_count_linked_sets(study, "resembles"),
        n_linked=int(
            study.usable_subjects[["duplicate_of", "resembles"]].notna().any(axis=1).sum()
        ),
        n_with_relatives=int(subjects["family"].dropna().duplicated(keep=False).sum()),
        n_with_excluded_runs=int(subjects["runs_left_out"].notna().sum()),
        n_runs_on_exclusion_list=_count_runs_on_exclusion_list(study),
        n_with_motion=int(subjects["mean_fd"].count()),
        n_with_motion_from_phenotypes=int(subjects.loc[~has_run_motion, "mean_fd"].count()),
        max_mean_fd=max_mean_fd if np.isfinite(max_mean_fd) else None,
        min_volumes=min_volumes,
        window=study.window,
        resampling=study.describe_resampling(),
        dof_lost=dof_lost.quantile([0, 0.5, 1]).tolist() if len(dof_lost) else [],
        extraction=_list_extraction_methods(study),
    )


def summarise_target(study: Study) -> TargetSummary | None:
    """Return the section of `results.json` on a continuous target, or None for a diagnosis."""
    if not isinstance(study.target, ContinuousTarget):
        return None
    values = study.people[study.target.column].dropna()
    baseline_mae = (
        (values - values.mean()).abs().mean() if len(values) >= MIN_GROUP_SIZE else np.nan
    )
    return TargetSummary(
        name=study.target.name,
        restated_confounds=list(study.restated_confounds),
        baseline_mae=baseline_mae,
    )


def summarise_reference(reference: ReferenceStudy) -> ReferenceSummary:
    """Return the section of `results.json` on the reference study."""
    subjects = reference.study.people
    return ReferenceSummary(
        name=reference.name,
        extraction=_list_extraction_methods(reference.study),
        n=len(subjects),
        n_cases=int((subjects["label"] == CASE).sum()),
        n_sites=subjects["site"].nunique(),
        n_overlapping=reference.overlap_count,
        views={str(view): str(reference_view) for view, reference_view in reference.views.items()},
    )


def _format_strata(subjects: pd.DataFrame) -> str:
    """Return "sites", "protocols", "sites and protocols" or "", according to which vary."""
    varying = [name for name in ("site", "protocol") if subjects[name].nunique(dropna=False) > 1]
    return " and ".join(f"{name}s" for name in varying)


def _list_extraction_methods(study: Study) -> list[str]:
    records = [record for view in study.views for record in study.get_records(view)[:1]]
    return list(dict.fromkeys(record.methods for record in records if record.methods))


def _count_runs_on_exclusion_list(study: Study) -> int:
    """Count the runs that `--exclude` removed from subjects that are still analysed."""
    scans = [
        scan for scans in study.runs_by_view.values() for scan in map(scans.get, study.people.index)
    ]
    exclusions = [exclusion for scan in filter(None, scans) for exclusion in scan.excluded_runs]
    return len(
        {
            format_run_name(run.entities)
            for run, reason in exclusions
            if reason.startswith(EXCLUSION_LIST_REASON)
        }
    )


def _summarise_characteristics(
    subjects: pd.DataFrame, covariate_columns: list[str]
) -> list[Characteristic]:
    """Return the rows of the demographics table."""
    rows = []
    for name in dict.fromkeys([*MEASURE_FORMATS, "sex", *covariate_columns]):
        title, decimals = MEASURE_FORMATS.get(
            name, ("Sex" if name == "sex" else to_variable_name(name), 2)
        )
        class_values = [group[name].dropna() for group in split_by_class(subjects)]
        n_missing = int(subjects[name].isna().sum())
        if n_missing == len(subjects):
            continue
        if pd.api.types.is_numeric_dtype(subjects[name]):
            row = _summarise_numeric_column(class_values, title)
            rows.append(replace(row, decimals=decimals, n_missing=n_missing))
        else:
            level_rows = _summarise_categorical_column(class_values, title)
            rows += [replace(row, n_missing=n_missing) for row in level_rows]
    return rows


def _summarise_numeric_column(class_values: list[pd.Series], title: str) -> Characteristic:
    """Return the mean and SD in each class, and Welch's t-test of cases against controls."""
    class_values = [
        values if len(values) >= MIN_GROUP_SIZE else values[:0] for values in class_values
    ]
    means = [values.mean() for values in class_values]
    standard_deviations = [values.std() for values in class_values]
    row = Characteristic(title=title, values=means, standard_deviations=standard_deviations)
    if not standard_deviations[0] + standard_deviations[1] > 1e-9:
        return row
    cases, controls = ((values.mean(), values.std(), len(values)) for values in class_values[:2])
    p = stats.ttest_ind_from_stats(*cases, *controls, equal_var=False).pvalue
    return replace(row, test="Welch's t", p=p)


def _summarise_categorical_column(
    class_values: list[pd.Series], title: str
) -> list[Characteristic]:
    """Return the counts of the most frequent levels, and a test of cases against controls."""
    counts = pd.concat([values.value_counts() for values in class_values], axis=1)
    counts = counts.fillna(0).astype(int)
    contingency_table = counts.iloc[:, :2][counts.iloc[:, :2].any(axis=1)].to_numpy()
    test, p = None, np.nan
    if len(contingency_table) == 2:
        test, p = "Fisher's exact", stats.fisher_exact(contingency_table).pvalue
    elif len(contingency_table) > 2 and contingency_table.any(axis=0).all():
        test, p = "chi-squared", stats.chi2_contingency(contingency_table).pvalue
    levels = pool_small_levels(pd.concat(class_values))
    if levels.nunique() < min(len(counts), 2):  # the minority levels are too small to report
        return [Characteristic(title=title, values=[np.nan] * len(class_values))]
    counts = pd.concat([levels[values.index].value_counts() for values in class_values], axis=1)
    is_reportable = [not 0 < len(values) < MIN_GROUP_SIZE for values in class_values]
    if not all(is_reportable[:2]):
        test, p = None, np.nan
    frequent_levels = counts.sum(axis=1).nlargest(MAX_CATEGORIES).index.sort_values()
    return [
        Characteristic(
            title=f"{title}: {level}",
            values=[
                int(count) if is_large_enough else np.nan
                for count, is_large_enough in zip(
                    counts.loc[level].fillna(0), is_reportable, strict=True
                )
            ],
            test=test,
            p=p,
        )
        for level in frequent_levels
    ]


def _summarise_sites(subjects: pd.DataFrame) -> list[Row]:
    """Return one row for each site, with small sites pooled; no rows if there is only one."""
    sites = subjects.groupby(pool_small_levels(subjects["site"].fillna("unknown")))
    return [
        {
            "site": site,
            "n": len(rows),
            "n_cases": (rows["label"] == CASE).sum(),
            "n_controls": (rows["label"] == CONTROL).sum(),
            "n_female": (rows["sex"] == "female").sum() if is_reportable["sex"] else np.nan,
            **{
                name: rows[name].mean() if is_reportable[name] else np.nan for name in SITE_MEASURES
            },
        }
        for site, rows in (sites if sites.ngroups > 1 else ())
        for is_reportable in [rows.count() >= MIN_GROUP_SIZE]
    ]


def _count_linked_sets(study: Study, column: str) -> LinkedSets:
    """Count the maximal sets of subjects that `column` links, and those with mixed labels."""
    labels = study.usable_subjects["label"].dropna().add_prefix("sub-")
    links = study.usable_subjects[column].dropna()
    sets = {frozenset([f"sub-{subject}", *names.split(",")]) for subject, names in links.items()}
    maximal_sets = [members for members in sets if not any(members < other for other in sets)]
    is_mixed = [labels.reindex([*members]).nunique() > 1 for members in maximal_sets]
    return LinkedSets(n_sets=len(maximal_sets), n_with_different_diagnoses=sum(is_mixed))
