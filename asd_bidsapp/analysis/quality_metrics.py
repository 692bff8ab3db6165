"""The measures of the quality report: coverage, similarity, outliers within sites, and QC-FC.

The study is read one view at a time, and its phenotypes are optional.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.paths import format_run_name
from asd_bidsapp.io.derivatives.sidecar import read_record
from asd_bidsapp.io.derivatives.timeseries import compute_correlation_matrix
from asd_bidsapp.reports.quality import UNKNOWN_LEVEL, Distribution, OutlierRule, QualityMeasure
from asd_bidsapp.stats.confounds import MotionEffects, compute_qcfc
from asd_bidsapp.study.confounds import encode_sex
from asd_bidsapp.study.loader import CohortReader, load_phenotypes
from asd_bidsapp.study.phenotypes import NO_PHENOTYPES, Phenotypes
from asd_bidsapp.study.protocols import find_protocol_differences, format_protocol_names
from asd_bidsapp.study.runs import (
    INCLUDED_OUTCOME,
    RUN_LABEL_COLUMNS,
    LazyTimeSeries,
    SubjectRuns,
    build_runs_table,
)
from asd_bidsapp.study.study import compute_features
from asd_bidsapp.study.views import OutputIndex, View
from asd_bidsapp.timeseries.connectivity import Recipe, get_edge_indices


@dataclass(frozen=True, eq=False)
class ViewData:
    """The runs and the cohort of one view."""

    view: View
    runs_by_subject: Mapping[str, SubjectRuns]
    cohort: pd.DataFrame
    run_table: pd.DataFrame
    """The rows of `runs.tsv` for this view, indexed by run name."""

    @property
    def included_runs(self) -> frozenset[str]:
        """The names of the included runs."""
        return frozenset(self.run_table.index[self.run_table["outcome"] == INCLUDED_OUTCOME])

    def iterate_usable_runs(self) -> Iterator[tuple[str, str, LazyTimeSeries]]:
        """Yield the subject, the run name and the time series of each usable run."""
        for subject_id, subject_runs in self.runs_by_subject.items():
            for record, time_series in zip(
                subject_runs.records, subject_runs.time_series, strict=True
            ):
                yield subject_id, format_run_name(record.entities), time_series


def read_view_data(reader: CohortReader, view: View) -> ViewData:
    """Read `view` and apply the inclusion criteria, without requiring diagnoses."""
    runs_by_view = {view: reader.read_view(view)}
    cohort = reader.build_cohort(runs_by_view, [view], requires_diagnoses=False)
    table = build_runs_table(runs_by_view, cohort)
    return ViewData(view, runs_by_view[view], cohort, table.set_index(table["run"].rename(None)))


class _OptionsWithoutDiagnosis(StudyOptions):
    """Options under which no column is recognised as the diagnosis."""

    def get_candidate_columns(self, role: str) -> Sequence[str]:
        return () if role == "diagnosis" else super().get_candidate_columns(role)


def load_optional_phenotypes(
    output_index: OutputIndex, options: StudyOptions
) -> tuple[Phenotypes, list[str]]:
    """Return as much of the phenotypes as is readable, and warnings about the rest.

    Unreadable diagnoses, or an unreadable table, raise `DataError` only if an option names them.
    """
    warnings = []
    try:
        phenotypes, unmatched_path = load_phenotypes(
            output_index, options, requires_diagnoses=False
        )
    except DataError as error:
        class_options = options.case_label, options.control_label, options.diagnosis_column
        if any([*class_options, options.case_name, options.control_name]):
            raise
        try:
            phenotypes, unmatched_path = load_phenotypes(
                output_index, _OptionsWithoutDiagnosis(**asdict(options)), requires_diagnoses=False
            )
        except DataError:
            if options.phenotypes or options.sheet or options.list_column_options():
                raise
            return NO_PHENOTYPES, [f"The phenotypes are not used. {error}"]
        warnings.append(f"The diagnoses are not shown. {error}")
    if unmatched_path:
        warnings.append(
            f"No identifier in {unmatched_path} matches a participant, so sites and diagnoses are "
            "unknown. Name their column with --id-column."
        )
    return phenotypes, warnings


MIN_COMPARISON_RUNS = 2
"""The minimum number of other runs that must have an edge for it to count in the similarity."""
RUN_MEASURE_COLUMNS = {
    "diagnosis": "The name of the class, or of another diagnosis.",
    "coverage": "The share of a region that has signal, averaged over regions. Where imported "
    "series came without it, the share of regions that have any.",
    "likeness": "The correlation of the run's Pearson edges with the mean of the other included "
    "runs, over the edges that it has; n/a if the run is not usable.",
}


def measure_runs(data: ViewData, sidecars: Collection[Path]) -> pd.DataFrame:
    """Return `data.run_table` with the columns `site`, `diagnosis`, `coverage` and `likeness`."""
    cohort = data.cohort.set_axis("sub-" + data.cohort.index.astype(str))
    time_series = {run_name: run.load_values() for _, run_name, run in data.iterate_usable_runs()}
    run_participants = data.run_table["participant_id"]
    return data.run_table.assign(
        site=run_participants.map(cohort["site"]).astype("str"),
        diagnosis=run_participants.map(cohort["diagnosis"]).astype("str"),
        coverage=_read_mean_coverage(sidecars),
        likeness=_compute_run_similarity(time_series, data.included_runs),
    )


def _read_mean_coverage(sidecars: Collection[Path]) -> pd.Series:
    # Loaded records drop their coverage to save memory, so the sidecars are read again.
    means = {
        format_run_name(record.entities): np.mean(record.coverage)
        for record in map(read_record, sidecars)
        if record.coverage
    }
    return pd.Series(means, dtype=float)


def _compute_run_similarity(
    time_series: Mapping[str, np.ndarray], included_runs: Collection[str]
) -> pd.Series:
    """Correlate the edges of each run with the leave-one-out mean of `included_runs`.

    The edges of empty regions are skipped, or the similarity would only reflect coverage.
    """
    edges = {run: _compute_pearson_edges(values) for run, values in time_series.items()}
    edge_sums = sum(
        np.nan_to_num(edges[run]).astype(float) for run in edges if run in included_runs
    )
    edge_counts = sum(np.isfinite(edges[run]).astype(int) for run in edges if run in included_runs)
    correlations = {}
    for run, run_edges in edges.items():
        is_included = run in included_runs
        comparison_counts = np.asarray(edge_counts - is_included)
        mask = np.isfinite(run_edges) & (comparison_counts >= MIN_COMPARISON_RUNS)
        if mask.sum() > 2:
            mean_edges = (edge_sums - is_included * run_edges)[mask] / comparison_counts[mask]
            with np.errstate(invalid="ignore", divide="ignore"):
                correlations[run] = np.corrcoef(run_edges[mask], mean_edges)[0, 1]
    return pd.Series(correlations, dtype=float)


def _compute_pearson_edges(time_series: np.ndarray) -> np.ndarray:
    return compute_correlation_matrix(time_series)[get_edge_indices(time_series.shape[1])]


# Without a minimum margin, one empty region would flag a run wherever most runs have none.
OUTLIER_RULE = OutlierRule(
    interquartile_ranges=1.5, least_margin=0.05, least_length_margin=0.25, min_site_runs=10
)
OUTLIER_COLUMNS = {
    "outlier_in": f"The measures in which the run is more than {OUTLIER_RULE.interquartile_ranges} "
    f"interquartile ranges, and {OUTLIER_RULE.least_margin:.0%} of the median "
    f"({OUTLIER_RULE.least_length_margin:.0%} for a length), beyond the worse "
    "quartile of its site's included runs (of all, if the site has under "
    f"{OUTLIER_RULE.min_site_runs})."
}


def flag_outlier_runs(runs: pd.DataFrame, measures: Sequence[QualityMeasure]) -> pd.Series:
    """Return the comma-separated measures in which each run of one view is an outlier, or NaN."""
    flags = pd.DataFrame({measure.name: _is_outlier(runs, measure) for measure in measures})
    flags = flags.reindex(runs.index)
    measure_names = [", ".join(flags.columns[row]) or None for row in flags.to_numpy(bool)]
    return pd.Series(measure_names, runs.index, dtype="str")


def _is_outlier(runs: pd.DataFrame, measure: QualityMeasure) -> pd.Series:
    severity = runs[measure.name] if measure.high_is_bad else -runs[measure.name]
    included_severity = severity.where(runs["outcome"] == INCLUDED_OUTCOME)
    by_site = included_severity.groupby(runs["site"].fillna(UNKNOWN_LEVEL))
    is_large_site = by_site.transform("count") >= OUTLIER_RULE.min_site_runs
    margin = (
        OUTLIER_RULE.least_length_margin if measure.follows_length else OUTLIER_RULE.least_margin
    )
    site_fences = by_site.transform(_compute_upper_fence, margin)
    return severity > site_fences.where(
        is_large_site, _compute_upper_fence(included_severity, margin)
    )


def _compute_upper_fence(values: pd.Series, min_margin: float) -> float:
    """Return Tukey's upper fence, with a minimum margin that is relative to the median."""
    lower_quartile, median, upper_quartile = values.quantile([0.25, 0.5, 0.75])
    tukey_margin = OUTLIER_RULE.interquartile_ranges * (upper_quartile - lower_quartile)
    return upper_quartile + max(tukey_margin, min_margin * abs(median))


def summarise_distributions(
    runs: pd.DataFrame, measures: Sequence[QualityMeasure]
) -> list[Distribution]:
    """Return the quartiles of one view's included runs: overall, by diagnosis and by site."""
    runs = runs[runs["outcome"] == INCLUDED_OUTCOME]
    groups = [("all", "all", runs)]
    for factor in ("diagnosis", "site"):
        if runs[factor].count():
            by_level = runs.groupby(runs[factor].fillna(UNKNOWN_LEVEL))
            groups += [(factor, str(level), group_runs) for level, group_runs in by_level]
    return [
        Distribution(
            factor=factor,
            level=level,
            n_runs=len(group_runs),
            quartiles={
                measure.name: group_runs[measure.name].quantile([0.25, 0.5, 0.75]).tolist()
                for measure in measures
                if group_runs[measure.name].count()
            },
        )
        for factor, level, group_runs in groups
    ]


QCFC_COLUMNS = {
    "atlas": RUN_LABEL_COLUMNS["atlas"],
    "strategy": RUN_LABEL_COLUMNS["strategy"],
    "n_included": "The number of people who have an included run.",
    "dof_lost": "Degrees of freedom lost to denoising, averaged over the included runs.",
    "n": "The number of people in QC-FC, who are the same in every row that has it.",
    "median_absolute": "QC-FC: the median size of the partial correlation, across people, of a "
    "Pearson edge with mean framewise displacement.",
    "significant_share": "The share of edges whose QC-FC has p < 0.05, uncorrected.",
    "distance_dependence": "Spearman's correlation of an edge's QC-FC with its length.",
}


@dataclass(frozen=True)
class ViewQcfc:
    """The QC-FC of one view."""

    run_names: frozenset[str]
    subject_count: int
    covariate_names: list[str]
    """The variables that the correlations are adjusted for."""
    effects: MotionEffects | None
    """None if too few subjects differ in motion within a site."""


def select_qcfc_runs(data: ViewData) -> frozenset[str]:
    """Return the names of the included runs that have a mean framewise displacement."""
    return data.included_runs & set(data.run_table.index[data.run_table["mean_fd"].notna()])


def select_comparable_views(
    qcfc_by_view: Mapping[View, ViewQcfc],
) -> tuple[list[View], frozenset[str]]:
    """Return the views to compare, and the names of the runs that all of them have.

    A view with under half the runs of the largest is omitted, as it would leave too few in common.
    """
    max_run_count = max(len(qcfc.run_names) for qcfc in qcfc_by_view.values())
    views = [
        view for view, qcfc in qcfc_by_view.items() if 2 * len(qcfc.run_names) >= max_run_count
    ]
    return views, frozenset.intersection(*(qcfc_by_view[view].run_names for view in views))


def compute_view_qcfc(data: ViewData, run_names: frozenset[str], worker_count: int) -> ViewQcfc:
    """Compute QC-FC across subjects, averaging each subject's edges and motion over `run_names`."""
    if not run_names:
        return ViewQcfc(run_names, 0, [], None)
    time_series = _group_time_series_by_subject(data, run_names)
    subjects = data.cohort.loc[list(time_series)]
    parameters = find_protocol_differences(subjects, {data.view: data.runs_by_subject})
    strata = pd.DataFrame(
        {
            "site": subjects["site"].astype("str"),
            "protocol": format_protocol_names(parameters),
        }
    ).fillna("")
    demographics = pd.DataFrame({"age": subjects["age"], "sex": encode_sex(subjects["sex"])})
    demographics = demographics.astype(float)
    regions = data.runs_by_subject[subjects.index[0]].records[0].regions
    mean_fd = _average_motion_by_subject(data.run_table.loc[sorted(run_names)])
    effects = compute_qcfc(
        compute_features(Recipe("pearson"), list(time_series.values()), worker_count).values,
        mean_fd["sub-" + subjects.index].to_numpy(),
        (strata["site"] + " " + strata["protocol"]).to_numpy(str),
        demographics,
        np.array([centroid or (np.nan,) * 3 for centroid in regions.centres]),
    )
    covariate_names = [
        str(name) for name, values in strata.join(demographics).items() if values.nunique() > 1
    ]
    return ViewQcfc(run_names, len(subjects), covariate_names, effects)


def _group_time_series_by_subject(
    data: ViewData, run_names: Collection[str]
) -> dict[str, list[np.ndarray]]:
    time_series: dict[str, list[np.ndarray]] = {}
    for subject_id, run_name, run in data.iterate_usable_runs():
        if run_name in run_names:
            time_series.setdefault(subject_id, []).append(run.load_values())
    return time_series


def _average_motion_by_subject(runs: pd.DataFrame) -> pd.Series:
    """Return `mean_fd` by `participant_id`, weighting each run by its number of volumes."""
    subjects, volumes = runs["participant_id"], runs["volumes"]
    return (runs["mean_fd"] * volumes).groupby(subjects).sum() / volumes.groupby(subjects).sum()


def build_qcfc_table(
    run_tables: Mapping[View, pd.DataFrame], qcfc_by_view: Mapping[View, ViewQcfc]
) -> pd.DataFrame:
    """Return the contents of `qcfc.tsv`: a row for each view, with NaN where it has no QC-FC."""
    rows = []
    for view, runs in run_tables.items():
        included = runs[runs["outcome"] == INCLUDED_OUTCOME]
        row = {
            "atlas": view.atlas,
            "strategy": view.strategy,
            "n_included": included["participant_id"].nunique(),
            "dof_lost": included["dof_lost"].mean(),
        }
        if view in qcfc_by_view and (effects := qcfc_by_view[view].effects):
            row |= {
                "n": qcfc_by_view[view].subject_count,
                "median_absolute": effects.median_absolute,
                "significant_share": effects.significant_fraction,
                "distance_dependence": effects.distance_dependence,
            }
        rows.append(row)
    table = pd.DataFrame(rows, columns=list(QCFC_COLUMNS))
    table.attrs["columns"] = QCFC_COLUMNS
    return table
