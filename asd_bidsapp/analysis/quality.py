"""Assess the quality of the participant-level outputs, without training a model."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from asd_bidsapp import __version__
from asd_bidsapp.analysis.quality_metrics import (
    OUTLIER_COLUMNS,
    OUTLIER_RULE,
    RUN_MEASURE_COLUMNS,
    ViewQcfc,
    build_qcfc_table,
    compute_view_qcfc,
    flag_outlier_runs,
    load_optional_phenotypes,
    measure_runs,
    read_view_data,
    select_comparable_views,
    select_qcfc_runs,
    summarise_distributions,
)
from asd_bidsapp.config import StudyOptions, check_mode_options
from asd_bidsapp.io.derivatives.analysis_directory import AnalysisDirectory, open_analysis
from asd_bidsapp.io.derivatives.dataset_description import get_container_metadata
from asd_bidsapp.io.derivatives.group_tables import describe_columns, encode_json, encode_tsv
from asd_bidsapp.io.derivatives.paths import (
    REPORT_FILE,
    RESULTS_FILE,
    SETTINGS_FILE,
    format_run_name,
    get_subject_report_path,
    get_table_paths,
)
from asd_bidsapp.io.derivatives.summary import EXCLUSION_LIST_REASON
from asd_bidsapp.reports.plots.style import FigureFactory
from asd_bidsapp.reports.quality import (
    QUALITY_MEASURES,
    ExclusionEntry,
    QualityMeasure,
    QualitySummary,
    ViewSummary,
    plot_qcfc_by_view,
    render_quality_report,
)
from asd_bidsapp.stats.confounds import MIN_QCFC_SUBJECTS
from asd_bidsapp.study.cohort import get_exclusion_kinds
from asd_bidsapp.study.exclusions import Exclusion, list_runs
from asd_bidsapp.study.loader import CohortReader
from asd_bidsapp.study.runs import INCLUDED_OUTCOME, RUN_COLUMNS
from asd_bidsapp.study.views import OutputIndex, View, build_output_index, select_all_views

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Quality:
    """The quality measures of a study, as returned by `assess_quality`.

    Attributes
    ----------
    runs : DataFrame
        The contents of `runs.tsv`: a row for each run, atlas and strategy, with its outcome and
        its measures. `outlier_in` names the measures in which the run is an outlier.
    qcfc : DataFrame
        The contents of `qcfc.tsv`: a row for each atlas and strategy.
    summary : QualitySummary
        The contents of `results.json`: the counts, quartiles and warnings of the report.
    """

    runs: pd.DataFrame
    qcfc: pd.DataFrame
    summary: QualitySummary
    exclusion_entries: Sequence[ExclusionEntry]
    qcfc_figure: FigureFactory | None
    output_directory: Path
    settings: Mapping[str, object]
    input_files: Collection[Path]
    """The user's input files, which `save` never overwrites."""

    def __repr__(self) -> str:
        return f"<Quality of {self.runs['run'].nunique():,} runs>"

    def save(self, folder: str | Path | AnalysisDirectory) -> Path:
        """Write the HTML report and its tables.

        Parameters
        ----------
        folder : path
            A new directory, such as `out/group/quality`, or that of an earlier analysis to replace.
            Files that you added to it are kept.

        Returns
        -------
        Path
            The path of the report.
        """
        if not isinstance(folder, AnalysisDirectory):
            with open_analysis(Path(folder).absolute(), inputs=self.input_files) as directory:
                return self.save(directory)
        folder.replace_files(self._render_files(folder.path))
        return folder.path / REPORT_FILE

    def _render_files(self, directory: Path) -> Iterator[tuple[Path, bytes]]:
        """Yield the path of each output file, relative to `directory`, and its content."""
        for name, table in {"runs": self.runs, "qcfc": self.qcfc}.items():
            path, sidecar = get_table_paths(name)
            yield path, encode_tsv(table)
            yield sidecar, encode_json(describe_columns(table))
        software = {"version": __version__, "container": get_container_metadata().get("Container")}
        settings = {**software, **self.settings, "analysis_label": directory.name}
        yield Path(SETTINGS_FILE), encode_json(settings)
        yield Path(RESULTS_FILE), self.summary.to_json()
        links = self._link_subject_reports(directory)
        html = render_quality_report(
            self.summary, self.runs, self.exclusion_entries, self.qcfc_figure, links
        )
        yield Path(REPORT_FILE), html.encode()

    def _link_subject_reports(self, directory: Path) -> dict[str, str]:
        """Return the URL of each existing subject report, relative to `directory`."""
        links = {}
        for participant_id in self.runs["participant_id"].unique():
            subject_id = participant_id.removeprefix("sub-")
            report_path = get_subject_report_path(self.output_directory, subject_id)
            if report_path.is_file():
                relative_path = Path(os.path.relpath(report_path, directory))
                links[participant_id] = quote(relative_path.as_posix())
        return links


def assess_quality(
    output_dir: str | Path, phenotypes: str | Path | None = None, **options: Any
) -> Quality:
    """Measure every run, flag the outliers, and compare the denoising strategies by QC-FC.

    No model is trained, and outliers are flagged but not excluded.

    Parameters
    ----------
    output_dir : path
        The output directory of the participant level.
    phenotypes : path, optional
        A table with any of site, diagnosis, age and sex. By default, the one in `bids_dir`, if any.
    **options
        The options of `load_study` that select runs or describe the phenotypes, such as `where`,
        `exclude` and `max_mean_fd` (mm). Every atlas and strategy is read, unless `atlases` or
        `denoise_strategy` selects some.

    Returns
    -------
    Quality

    Raises
    ------
    asd_bidsapp.errors.AppError
        If an input or an option is invalid. The message names it, and gives the remedy.

    Examples
    --------
    >>> quality = assess_quality("out", "participants.tsv")  # doctest: +SKIP
    >>> quality.runs.dropna(subset="outlier_in")  # doctest: +SKIP
    >>> quality.save("out/group/quality")  # doctest: +SKIP
    """
    study_options = StudyOptions.from_keywords(phenotypes=phenotypes, **options)
    check_mode_options("--quality-only", asdict(study_options))
    return compute_quality(
        build_output_index(Path(output_dir), study_options.selection), study_options
    )


def compute_quality(output_index: OutputIndex, options: StudyOptions) -> Quality:
    """Assess the views of `output_index` that `options` select, with one in memory at a time."""
    views = select_all_views(
        output_index.sidecars_by_view, options.atlases, options.denoise_strategy
    )
    phenotypes, warnings = load_optional_phenotypes(output_index, options)
    reader = CohortReader(output_index, phenotypes, options)

    run_tables, qcfc_by_view = {}, {}
    for view in views:
        data = read_view_data(reader, view)
        run_tables[view] = measure_runs(data, output_index.sidecars_by_view[view])
        qcfc_by_view[view] = compute_view_qcfc(data, select_qcfc_runs(data), options.worker_count)
        del data  # release this view before the next is read
    qcfc_by_view = _restrict_qcfc_to_common_runs(qcfc_by_view, reader)

    measures = _select_available_measures(pd.concat(run_tables.values()))
    run_tables = {
        view: runs.assign(outlier_in=flag_outlier_runs(runs, measures))
        for view, runs in run_tables.items()
    }
    qcfc_table = build_qcfc_table(run_tables, qcfc_by_view)
    entries = _list_exclusion_entries(reader.limits.exclusions, output_index.output_directory)
    summary = QualitySummary(
        measures=measures,
        unknown=_list_missing_measures(measures),
        outlier_rule=OUTLIER_RULE,
        views=[_summarise_view(view, runs, measures) for view, runs in run_tables.items()],
        qcfc=qcfc_table.to_dict("records"),
        qcfc_given=next(iter(qcfc_by_view.values())).covariate_names,
        qcfc_notes=_list_qcfc_notes(views, qcfc_by_view, measures),
        warnings=warnings,
        unmet_conditions=[condition.reason_kind for condition in reader.conditions],
        excluded={run: entry.reason for entry in reversed(entries) for run in entry.runs},
    )
    correlations = {
        str(view): qcfc.effects.correlations for view, qcfc in qcfc_by_view.items() if qcfc.effects
    }
    resolved_settings = {
        "output_dir": output_index.output_directory,
        "views": list(map(asdict, views)),
    }
    return Quality(
        runs=_concatenate_run_tables(list(run_tables.values())),
        qcfc=qcfc_table,
        summary=summary,
        exclusion_entries=entries,
        qcfc_figure=partial(plot_qcfc_by_view, correlations) if correlations else None,
        output_directory=output_index.output_directory.absolute(),
        settings=options.to_settings() | resolved_settings,
        input_files=options.input_files,
    )


def _restrict_qcfc_to_common_runs(
    qcfc_by_view: Mapping[View, ViewQcfc], reader: CohortReader
) -> dict[View, ViewQcfc]:
    """Return the QC-FC of the comparable views, recomputed on their common runs where needed.

    Otherwise a strategy that excludes the high-motion runs would seem to denoise best.
    """
    views, common_runs = select_comparable_views(qcfc_by_view)
    restricted = {view: qcfc_by_view[view] for view in views}
    for view in views:
        if qcfc_by_view[view].run_names != common_runs:
            logger.info("Recomputing QC-FC for %s on the runs that all views have.", view)
            restricted[view] = compute_view_qcfc(
                read_view_data(reader, view), common_runs, reader.options.worker_count
            )
    return restricted


def _select_available_measures(runs: pd.DataFrame) -> list[QualityMeasure]:
    available_names = {measure.name for measure in QUALITY_MEASURES if runs[measure.name].count()}
    # The volume count only substitutes for the duration, where a repetition time is unknown.
    if runs["kept_minutes"].count() == runs["volumes"].count():
        available_names.discard("volumes")
    return [measure for measure in QUALITY_MEASURES if measure.name in available_names]


def _list_missing_measures(available: Sequence[QualityMeasure]) -> list[QualityMeasure]:
    return [
        measure
        for measure in QUALITY_MEASURES
        if measure not in available and measure.name != "volumes"
    ]


def _summarise_view(
    view: View, runs: pd.DataFrame, measures: Sequence[QualityMeasure]
) -> ViewSummary:
    included = runs[runs["outcome"] == INCLUDED_OUTCOME]
    return ViewSummary(
        atlas=view.atlas,
        strategy=view.strategy,
        n_people=runs["participant_id"].nunique(),
        n_runs=len(runs),
        n_included=len(included),
        n_outliers=int(included["outlier_in"].count()),
        left_out=get_exclusion_kinds(runs).value_counts().to_dict(),
        distributions=summarise_distributions(runs, measures),
    )


def _list_qcfc_notes(
    views: Sequence[View], qcfc_by_view: Mapping[View, ViewQcfc], measures: Sequence[QualityMeasure]
) -> list[str]:
    """Return report notes on why a view, or the whole study, has no QC-FC."""
    if "mean_fd" not in [measure.name for measure in measures]:
        return ["There is no QC-FC, because the head motion of these series is unknown."]
    notes = [
        f"{view} is not compared, because it has under half as many runs as another."
        for view in views
        if view not in qcfc_by_view
    ]
    if not (qcfc := next(iter(qcfc_by_view.values()))).effects:
        notes.append(
            f"There is no QC-FC. It needs {MIN_QCFC_SUBJECTS} or more people whose motion differs "
            f"within a site, and {qcfc.subject_count} have a run of known motion in every atlas "
            "and strategy."
        )
    return notes


def _list_exclusion_entries(
    exclusions: Sequence[Exclusion], output_directory: Path
) -> list[ExclusionEntry]:
    """Return each `--exclude` entry with all runs that it covers, selected by filters or not."""
    runs_by_subject = list_runs(output_directory) if exclusions else {}
    return [
        ExclusionEntry(
            name=format_run_name(exclusion.entities),
            reason=exclusion.reason.removeprefix(f"{EXCLUSION_LIST_REASON}: "),
            runs=[
                format_run_name(run)
                for run in runs_by_subject.get(exclusion.entities["sub"], [])
                if exclusion.matches_run(run)
            ],
        )
        for exclusion in exclusions
    ]


def _concatenate_run_tables(run_tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(run_tables)
    table = table.sort_values(["participant_id", "run", "atlas", "strategy"], ignore_index=True)
    table.attrs["columns"] = RUN_COLUMNS | RUN_MEASURE_COLUMNS | OUTLIER_COLUMNS
    return table
