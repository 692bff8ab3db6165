"""The results of an analysis, in memory and as an output directory."""

import gzip
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd
from nibabel import Nifti1Image

from asd_bidsapp import __version__
from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.region_map import create_region_map
from asd_bidsapp.io.derivatives.analysis_directory import AnalysisDirectory, open_analysis
from asd_bidsapp.io.derivatives.cache import reclaim_cache_when_full
from asd_bidsapp.io.derivatives.dataset_description import get_container_metadata
from asd_bidsapp.io.derivatives.group_tables import describe_columns, encode_json, encode_tsv
from asd_bidsapp.io.derivatives.model_format import serialise_model
from asd_bidsapp.io.derivatives.paths import (
    BIBTEX_FILE,
    FIGURE_FORMATS,
    LOG_FILE,
    MODEL_CARD_FILE,
    PARTICIPANTS_REPORT_FILE,
    REGION_MAP_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    SETTINGS_FILE,
    get_figure_path,
    get_model_directory,
    get_table_paths,
)
from asd_bidsapp.io.derivatives.saved_model import SavedModel, store_fingerprints
from asd_bidsapp.io.derivatives.summary import Summary, Verdict
from asd_bidsapp.reports.group import (
    Appendix,
    add_report_text,
    format_bibliography,
    format_console_summary,
    render_group_report,
    render_model_card,
)
from asd_bidsapp.reports.plots import PlotData, build_analysis_figures, build_importance_figures
from asd_bidsapp.reports.plots.style import FigureFactory, render_figure
from asd_bidsapp.utils.parallel import run_forked
from asd_bidsapp.utils.permissions import Permissions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Results:
    """The results of `evaluate`, `cross_validate` or `apply_model`.

    Attributes
    ----------
    predictions, metrics, comparisons, subgroups, cohort, runs, edges, networks, regions : DataFrame
        The contents of the TSV files with those names. `tables` has all tables, by name.
    other_groups, other_predictions, learning_curve : DataFrame
        Likewise; empty without a third diagnosis, or without `learning_curve`.
    verdict : Verdict
        The `headline`, whether it is `positive`, and the `answers` and `cautions` below it.
    summary : Summary
        The contents of `results.json`, from which the report's text is generated.
    codes : dict of DataFrame of shape (n_subjects, n_units)
        The autoencoder's embedding of each subject, for each pretrained model. The autoencoder was
        fitted to the time series of all subjects, without their diagnoses.
    figures : dict of callable
        Functions without arguments that each return a matplotlib figure.
    models : dict of SavedModel
        The models that can be stored as arrays, fitted to all subjects. A scikit-learn model is
        not saved, because loading it would execute code.
    """

    summary: Summary
    tables: Mapping[str, pd.DataFrame]
    figures: Mapping[str, FigureFactory] = field(default_factory=dict)
    models: Mapping[str, SavedModel] = field(default_factory=dict)
    codes: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    output_directory: Path
    """The study's output directory, where `fingerprints` are stored."""
    fingerprints: bytes | None = None
    time_series_access: Permissions | None = None
    """Permissions of the fingerprints file, derived from those of the time series."""
    atlas: Regions | None = None
    """The regions that `edges`, `networks` and `regions` refer to."""
    atlas_directory: Path | None = None
    participant_page: str | None = None
    """`participants.html`, for a saved model that scored a few subjects without a diagnosis."""
    log_lines: Sequence[str] = ()
    plot_process_count: int = 1
    """Number of plotting processes. Only the command sets it, so user processes never fork."""
    settings: Mapping[str, object]
    input_files: Collection[Path]
    """The user's input files, which `save` never overwrites."""

    def __repr__(self) -> str:
        return f"<Results: {self.verdict.headline}>"

    @property
    def verdict(self) -> Verdict:
        """The conclusion about the primary model."""
        return self.summary.verdict

    @property
    def predictions(self) -> pd.DataFrame:
        """The table `predictions.tsv`."""
        return self.tables["predictions"]

    @property
    def metrics(self) -> pd.DataFrame:
        """The table `metrics.tsv`; empty without diagnoses."""
        return self.tables.get("metrics", pd.DataFrame())

    @property
    def comparisons(self) -> pd.DataFrame:
        """The table `comparisons.tsv`; empty if no models were compared."""
        return self.tables.get("comparisons", pd.DataFrame())

    @property
    def subgroups(self) -> pd.DataFrame:
        """The table `subgroups.tsv`; empty without diagnoses."""
        return self.tables.get("subgroups", pd.DataFrame())

    @property
    def other_groups(self) -> pd.DataFrame:
        """The table `other_groups.tsv`; empty without a third diagnosis."""
        return self.tables.get("other_groups", pd.DataFrame())

    @property
    def other_predictions(self) -> pd.DataFrame:
        """The table `other_predictions.tsv`; empty without a third diagnosis."""
        return self.tables.get("other_predictions", pd.DataFrame())

    @property
    def learning_curve(self) -> pd.DataFrame:
        """The table `learning_curve.tsv`; empty unless `learning_curve` was requested."""
        return self.tables.get("learning_curve", pd.DataFrame())

    @property
    def cohort(self) -> pd.DataFrame:
        """The table `cohort.tsv`."""
        return self.tables["cohort"]

    @property
    def edges(self) -> pd.DataFrame:
        """The table `edges.tsv`; empty if no imaging model was trained."""
        return self.tables.get("edges", pd.DataFrame())

    @property
    def networks(self) -> pd.DataFrame:
        """The table `networks.tsv`; empty if no imaging model was trained."""
        return self.tables.get("networks", pd.DataFrame())

    @property
    def regions(self) -> pd.DataFrame:
        """The table `regions.tsv`; empty if no imaging model was trained."""
        return self.tables.get("regions", pd.DataFrame())

    @property
    def runs(self) -> pd.DataFrame:
        """The table `runs.tsv`."""
        return self.tables["runs"]

    def add_report(self, plot_data: PlotData, appendices: Sequence[Appendix]) -> Self:
        """Return a copy with the report's text in `summary`, its figures, and `appendices`."""
        summary = replace(self.summary, appendices=[appendix.summary for appendix in appendices])
        tables, figures = dict(self.tables), build_analysis_figures(summary, plot_data)
        if self.atlas is not None:
            figures |= build_importance_figures(self.edges, self.networks, self.regions, self.atlas)
        for appendix in appendices:
            tables |= appendix.tables
            figures |= appendix.figures
        return replace(self, summary=add_report_text(summary), tables=tables, figures=figures)

    def region_map(self) -> Nifti1Image | None:
        """Return the `strength` column of `regions` as an image.

        Returns
        -------
        Nifti1Image or None
            None if there is no imaging model, or the atlas image is not available.
        """
        if self.atlas is None:
            return None
        return create_region_map(self.atlas, self.regions["strength"], self.atlas_directory)

    def in_brief(self) -> str:
        """Return the main metrics and the verdict, as the command prints them."""
        return format_console_summary(self.summary, self.metrics)

    def save(self, folder: str | Path | AnalysisDirectory) -> Path:
        """Write the tables, models, figures and report.

        Parameters
        ----------
        folder : path
            A new directory, such as `out/group/mine`, or that of an earlier analysis to replace.
            Files that you added to the earlier analysis are preserved.

        Returns
        -------
        Path
            The path of the HTML report.
        """
        if not isinstance(folder, AnalysisDirectory):
            with open_analysis(
                Path(folder).absolute(), inputs=self.input_files
            ) as analysis_directory:
                return self.save(analysis_directory)
        with reclaim_cache_when_full(self.output_directory):
            folder.replace_files(self._generate_files(folder.path.name))
            fingerprint_bytes = self.fingerprints if self.models else None
            store_fingerprints(
                fingerprint_bytes, self.output_directory, folder.path, self.time_series_access
            )
        return folder.path / REPORT_FILE

    def _generate_files(self, analysis_label: str) -> Iterator[tuple[Path, bytes]]:
        """Yield the relative path and the content of each output file."""
        for name, table in self.tables.items():
            table_path, sidecar_path = get_table_paths(name)
            yield table_path, encode_tsv(table)
            yield sidecar_path, encode_json(describe_columns(table))
        for name, model in self.models.items():
            for file_name, content in serialise_model(model).items():
                yield get_model_directory(name) / file_name, content
            yield (
                get_model_directory(name) / MODEL_CARD_FILE,
                render_model_card(model).encode(),
            )
        svg_figures = {}
        plot_tasks = [
            partial(render_figure, factory, FIGURE_FORMATS) for factory in self.figures.values()
        ]
        for name, files in zip(
            self.figures, run_forked(plot_tasks, self.plot_process_count), strict=True
        ):
            svg_figures[name] = files["svg"]
            for extension, content in files.items():
                yield get_figure_path(name, extension), content
        if image := self.region_map():
            yield Path(REGION_MAP_FILE), gzip.compress(image.to_bytes(), 6, mtime=0)
        yield Path(BIBTEX_FILE), format_bibliography(self.summary).encode()
        yield Path(LOG_FILE), "\n".join([*self.log_lines, self.in_brief(), ""]).encode()
        software = {"version": __version__, "container": get_container_metadata().get("Container")}
        settings = {**software, **self.settings, "analysis_label": analysis_label}
        yield Path(SETTINGS_FILE), encode_json(settings)
        if self.participant_page:
            yield Path(PARTICIPANTS_REPORT_FILE), self.participant_page.encode()
        yield Path(RESULTS_FILE), self.summary.to_json()
        yield Path(REPORT_FILE), render_group_report(self.summary, svg_figures).encode()
