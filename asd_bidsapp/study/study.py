"""The `Study` class: subjects, their time series and their default connectomes."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import NoMatchError, UsageError
from asd_bidsapp.io.derivatives.cache import Cache
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.derivatives.timeseries import get_table_path
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import Target
from asd_bidsapp.study.classes import DiagnosticClasses
from asd_bidsapp.study.cohort import PRETRAINING_REASONS, QUALITY_COLUMNS, is_only_scored
from asd_bidsapp.study.phenotypes import Phenotypes
from asd_bidsapp.study.runs import LazyTimeSeries, SubjectRuns
from asd_bidsapp.study.variables import PHENOTYPE_COLUMN_PREFIX, to_variable_name
from asd_bidsapp.study.views import View, select_views
from asd_bidsapp.timeseries.connectivity import Recipe, Runs, create_default_recipe
from asd_bidsapp.timeseries.fingerprints import compute_fingerprints
from asd_bidsapp.timeseries.resampling import REPETITION_TIME_TOLERANCE, Sampling
from asd_bidsapp.utils.parallel import map_in_threads
from asd_bidsapp.utils.permissions import Permissions


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Study:
    """A cohort with its time series, as returned by `load_study`.

    Attributes
    ----------
    people : DataFrame
        The included subjects, by participant label: `label` (1 for a case), `site`, `age`, `sex`,
        and quality measures such as `mean_fd`. Every array of an analysis has this row order.
    cohort : DataFrame
        Every subject in the phenotypes or the outputs, with a `reason` if it is excluded.
    views : list of View
        The loaded views. A view is a combination of an atlas and a denoising strategy.
    window : int
        The window length, in volumes, or in samples if the time series are resampled.
    samplings : dict of Sampling
        For each view, the common `interval` (s), `high_pass` and `low_pass` (Hz); None if no
        repetition time is known.
    case_name, control_name : str
        The names of the two classes in the outputs.
    target : Target
        The variable to predict. `people[target.column]` has its values.
    reference : ReferenceStudy or None
        The reference study. The subjects of `reference.study` are added to every training fold.
    """

    output_directory: Path
    cache: Cache
    options: StudyOptions
    cohort: pd.DataFrame
    runs_by_view: Mapping[View, Mapping[str, SubjectRuns]]
    """The usable and the excluded runs, by loaded view and then by subject."""
    available_views: Sequence[View]
    """Every view in the output directory, loaded or not."""
    window: int = 0
    samplings: Mapping[View, Sampling | None] = field(default_factory=dict)
    is_normalised: bool = True
    """Whether `default_recipe` normalises each volume. Saved models of formats 1 and 2 do not."""
    classes: DiagnosticClasses
    edges: Mapping[View, Features] = field(default_factory=dict)
    """The `default_recipe` features of `usable_subjects`; zeros for a subject without the view."""
    protocol_differences: Mapping[str, list[str]]
    """The values of each protocol parameter that varies within a site."""
    phenotypes: Phenotypes
    target: Target
    restated_confounds: tuple[str, ...] = ()
    """The built-in variables, such as `age`, that are the target and so are not confounds."""
    reference: "ReferenceStudy | None" = None
    view_loader: Callable[[Sequence[View], Sequence[View]], "Study"] | None = None
    """Builds the study for other views and required views. Without it, the views are fixed."""

    def __repr__(self) -> str:
        return f"<Study of {len(self.people):,} subjects in {', '.join(map(str, self.views))}>"

    @property
    def case_name(self) -> str:
        """The name of the positive class."""
        return self.classes.case.name

    @property
    def control_name(self) -> str:
        """The name of the negative class."""
        return self.classes.control.name

    @property
    def views(self) -> list[View]:
        """The loaded views."""
        return list(self.runs_by_view)

    @property
    def default_recipe(self) -> Recipe:
        """The feature extractor of `edges`: log-Euclidean connectivity in the study's window."""
        return create_default_recipe(self.window, self.is_normalised)

    @property
    def standalone(self) -> "Study":
        """The same subjects, with the samplings and window that they have without a reference."""
        return (self.reference and self.reference.standalone_study) or self

    @property
    def interval(self) -> float | None:
        """The common sampling interval, in seconds."""
        return next((sampling.interval for sampling in self.samplings.values() if sampling), None)

    @property
    def volumes_per_sample(self) -> float:
        """The ratio of `interval` to the repetition time, or 1 unless there is a single such time.

        It converts `window_length`, which counts the study's acquired volumes, to samples.
        """
        records = self.list_records(self.training_subjects)
        times = [run.repetition_time for run in records if run.repetition_time]
        if not (times and self.interval) or max(times) > min(times) * REPETITION_TIME_TOLERANCE:
            return 1.0
        return self.interval / max(times)

    @cached_property
    def people(self) -> pd.DataFrame:
        """The rows of `cohort` for the included subjects."""
        return self.cohort[self.cohort["reason"].isna()]

    @cached_property
    def training_subjects(self) -> pd.DataFrame:
        """`people`, followed by the subjects without a label, which only pretraining can use."""
        unlabelled = self.cohort[self.cohort["reason"].isin(PRETRAINING_REASONS)]
        return pd.concat([self.people, unlabelled])

    @cached_property
    def usable_subjects(self) -> pd.DataFrame:
        """`training_subjects`, followed by those with a third diagnosis, which are only scored."""
        return pd.concat([self.training_subjects, self.cohort[is_only_scored(self.cohort)]])

    def require_views(self, views: Sequence[View], required_views: Sequence[View]) -> "Study":
        """Return a study that has `views`, and whose subjects have all of `required_views`.

        Return this study if it qualifies. Otherwise, read only the views that were not yet read,
        and apply the inclusion criteria again.
        """
        subject_count = len(self.people)
        if set(views) <= set(self.views) and all(
            self.has_view(view)[:subject_count].all() for view in required_views
        ):
            return self
        if self.view_loader is None:
            raise UsageError(
                f"This study is fixed to the views {', '.join(map(str, self.views))}. "
                f"Call load_study for {', '.join(map(str, views))}."
            )
        return replace(self.view_loader(views, required_views), view_loader=self.view_loader)

    def features(
        self,
        connectivity: str | Recipe = "logeuclid",
        atlas: str | None = None,
        denoise_strategy: str | None = None,
    ) -> pd.DataFrame:
        """Return the named features of the included subjects in one view.

        Parameters
        ----------
        connectivity : {"logeuclid", "pearson", "partial"} or Recipe
            "tangent" is not accepted, because its edges depend on the training fold.
        atlas, denoise_strategy : str, optional
            The view; by default, the one that `dae` reads. A view that is not in `views` is loaded.

        Returns
        -------
        DataFrame of shape (n_subjects, n_features)
            A row for each of `people` that has the view. An edge is named after its two regions, as
            in "Precuneus_L -- Insula_R". The edges of an empty region are 0 here; a model replaces
            them with the mean of its training fold.
        """
        recipe = Recipe(connectivity) if isinstance(connectivity, str) else connectivity
        if recipe.requires_fitting:
            raise UsageError(
                f"connectivity='{recipe.connectivity}' is fitted in each training fold, so the "
                "study has no such features. Use 'logeuclid', 'pearson' or 'partial'."
            )
        atlases, strategies = ([name] if name else [] for name in (atlas, denoise_strategy))
        row_labels, subject_count = get_participant_ids(self.people), len(self.people)
        try:
            (view,) = select_views(self.views, atlases, strategies)
        except NoMatchError:
            (view,) = select_views(
                self.available_views,
                atlases or self.options.atlases[:1],
                strategies or self.options.denoise_strategy[:1],
            )
        if view not in self.views:
            table = self.require_views([view], [view]).features(recipe)
            return table[table.index.isin(row_labels)]
        values = self.compute_feature_matrix(view, recipe.replace_window(self.window)).values
        feature_names = recipe.get_feature_names(self.get_regions(view).names)
        table = pd.DataFrame(values[:subject_count], row_labels, feature_names)
        return table[self.has_view(view)[:subject_count]]

    def compute_feature_matrix(self, view: View, recipe: Recipe) -> Features:
        """Return the features of `usable_subjects`, with zeros for a subject without `view`.

        `recipe` must not depend on the training fold. Its features are cached on disk.
        """
        if recipe == self.default_recipe and view in self.edges:
            return self.edges[view]
        subject_runs, sampling = self._list_time_series(view), self.samplings.get(view)

        def compute_row(row: int) -> np.ndarray:
            return recipe.compute_features(
                [run.load_values(sampling) for run in subject_runs[row]], state=None
            )

        def load_or_compute_row(row: int) -> np.ndarray:
            subject_id = self.usable_subjects.index[row]
            records = self.runs_by_view[view][subject_id].records
            hashes = [record.table_hash for record in records]
            timing = [(record.repetition_time, record.retained_volumes) for record in records]
            cache_key, sources = repr((view, recipe, sampling)), [hashes, timing]
            tables = [get_table_path(self.output_directory, record) for record in records]
            compute = partial(compute_row, row)
            return self.cache.load_or_compute(subject_id, cache_key, sources, compute, tables)

        # The code of a user-defined recipe can change without a change in its cache key.
        is_builtin = type(recipe).__module__.startswith("asd_bidsapp.")
        get_row = load_or_compute_row if is_builtin else compute_row
        return _stack_features(get_row, subject_runs, self.options.worker_count)

    def get_sample(self, subjects: pd.DataFrame | None = None) -> Sample:
        """Return the labels, strata and groups of `subjects` (default: `people`).

        `target` codes the labels. A stratum is a site and a protocol.
        """
        subjects = self.people if subjects is None else subjects
        labels = self.target.encode_labels(subjects[self.target.column])
        site, protocol = subjects["site"].fillna("unknown"), subjects["protocol"].fillna("")
        strata = (site.astype(str) + " " + protocol.astype(str)).str.strip().to_numpy(str)
        return Sample(labels, strata, subjects["group"].to_numpy(int))

    def get_stratified_sample(self) -> Sample:
        """Return the sample of `people` with the classes that each fold must balance."""
        return self.target.stratify_sample(self.get_sample())

    def read_all_runs(self, view: View) -> list[Runs]:
        """Return the resampled runs of each of `usable_subjects`; empty for one without `view`."""
        return [self.read_runs(view, subject_id) for subject_id in self.usable_subjects.index]

    def read_runs(self, view: View, subject_id: str) -> Runs:
        """Return the resampled runs of one subject, each of shape (n_samples, n_regions)."""
        runs = self.runs_by_view[view].get(subject_id, SubjectRuns()).time_series
        return [run.load_values(self.samplings.get(view)) for run in runs]

    def _list_time_series(self, view: View) -> list[list[LazyTimeSeries]]:
        return [
            self.runs_by_view[view].get(subject_id, SubjectRuns()).time_series
            for subject_id in self.usable_subjects.index
        ]

    def has_view(self, view: View) -> np.ndarray:
        """Return a mask of the `usable_subjects` that have a usable run in `view`."""
        return np.array([bool(runs) for runs in self._list_time_series(view)], dtype=bool)

    def get_records(self, view: View, subjects: pd.DataFrame | None = None) -> list[RunRecord]:
        """Return the usable runs in `view` of `subjects` (default: `usable_subjects`)."""
        return [
            record
            for subject_id in (self.usable_subjects if subjects is None else subjects).index
            for record in self.runs_by_view[view].get(subject_id, SubjectRuns()).records
        ]

    def list_records(self, subjects: pd.DataFrame | None = None) -> list[RunRecord]:
        """Return the result of `get_records` for all loaded views."""
        return [record for view in self.views for record in self.get_records(view, subjects)]

    def describe_resampling(self) -> dict[str, str]:
        """Return, by view name, a description of each sampling that changes some run."""
        return {
            str(view): sampling.describe()
            for view, sampling in self.samplings.items()
            if sampling
            and any(
                sampling.requires_resampling(run.repetition_time) for run in self.get_records(view)
            )
        }

    def get_regions(self, view: View) -> Regions:
        """Return the atlas regions of `view`, which all its runs share."""
        return self.get_records(view)[0].regions

    def compute_fingerprints(
        self, view: View, row_count: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices of the `usable_subjects` with `view`, and their fingerprints.

        `row_count` restricts the result to that many leading rows.
        """
        rows = np.flatnonzero(self.has_view(view)[:row_count])
        return rows, compute_fingerprints(self.edges[view].values)[rows]

    def list_training_views(self) -> list[tuple["Study", View]]:
        """Return each non-empty view with its study, including those of the reference study."""
        target_views = [
            (self, view) for view in self.views if self.get_records(view, self.training_subjects)
        ]
        return target_views + (self.reference.study.list_training_views() if self.reference else [])

    def compute_training_fingerprints(self) -> list[tuple[str, np.ndarray]]:
        """Return the atlas identity and the fingerprints of each training view."""
        return [
            (
                study.get_regions(view).identity,
                study.compute_fingerprints(view, len(study.training_subjects))[1],
            )
            for study, view in self.list_training_views()
        ]

    def get_time_series_access(self) -> Permissions:
        """Return the permissions for a file that is derived from all the training time series."""
        accesses = [
            Permissions.from_sources(
                [get_table_path(study.output_directory, run) for run in study.get_records(view)],
                study.output_directory,
            )
            for study, view in self.list_training_views()
        ]
        return reduce(Permissions.intersect, accesses)

    def get_testable_mask(self, subjects: pd.DataFrame | None = None) -> np.ndarray:
        """Return a mask of the `subjects` (default: `people`) that may be in a test set.

        Subjects that an atlas was learned from may not, and neither may their relatives.
        """
        records = [record for view in self.views for record in self.get_records(view)[:1]]
        atlas_subject_ids = [
            subject_id for record in records for subject_id in record.regions.training_subjects
        ]
        atlas_groups = self.usable_subjects.loc[
            self.usable_subjects.index.isin(atlas_subject_ids), "group"
        ]
        subjects = self.people if subjects is None else subjects
        return ~subjects["group"].isin(atlas_groups).to_numpy(bool)

    def exclude_subjects(self, reasons: pd.Series) -> "Study":
        """Return a copy that excludes the subjects in the index of `reasons`, for those reasons."""
        cohort = self.cohort.assign(reason=reasons.combine_first(self.cohort["reason"]))
        is_retained = ~self.usable_subjects.index.isin(reasons.index)
        edges = {
            view: Features(features.values[is_retained]) for view, features in self.edges.items()
        }
        return replace(self, cohort=cohort, edges=edges)

    def to_settings(self) -> dict[str, object]:
        """Return the options for `settings.json`, with the resolved views and window length."""
        window_length = self.options.window_length or round(self.window * self.volumes_per_sample)
        return self.options.to_settings() | {
            "output_dir": self.output_directory.absolute(),
            "views": [asdict(view) for view in self.views],
            "window_length": window_length,
        }

    def to_cohort_table(self) -> pd.DataFrame:
        """Return the contents of `cohort.tsv`."""
        cohort = self.cohort.assign(
            participant_id=get_participant_ids(self.cohort),
            included=self.cohort["reason"].isna(),
        )
        columns = [
            *("participant_id", "diagnosis", "site", "included", "reason", "duplicate_of"),
            *("group", "age", "sex", *QUALITY_COLUMNS, "runs_left_out", "resembles", "protocol"),
        ]
        table = cohort[columns]
        if self.reference:
            table = table.assign(reference_match=self.reference.matches)
        variables = cohort.filter(regex=f"^{PHENOTYPE_COLUMN_PREFIX}").rename(
            columns=to_variable_name
        )
        variables.columns = [f"{name}_given" if name in table else name for name in variables]
        table = table.join(variables)
        table.attrs["columns"] = dict.fromkeys(variables, "As in the phenotypes.")
        return table


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferenceStudy:
    """A second study, whose subjects are in every training fold of a target study."""

    name: str
    study: Study
    views: Mapping[View, View]
    """The closest view of the reference study for each view of the target study."""
    overlap_count: int
    """The number of subjects that were excluded because they overlap with the target study."""
    matches: pd.Series
    """By target subject, the reference identifiers of that subject and of any relatives."""
    standalone_study: Study | None = None
    """The target study without this reference, if its samplings then differ."""


def get_participant_ids(subjects: pd.DataFrame) -> pd.Index:
    """Return the index of `subjects` with the `sub-` prefix."""
    return ("sub-" + subjects.index.astype(str)).rename("participant_id")


def compute_features(
    recipe: Recipe, subject_runs: Sequence[Runs], worker_count: int, state: np.ndarray | None = None
) -> Features:
    """Return a row of features for each subject, with zeros for one that has no runs.

    `state` is the fitted state of a `recipe` that depends on the training fold.
    """
    return _stack_features(
        lambda row: recipe.compute_features(subject_runs[row], state=state),
        subject_runs,
        worker_count,
    )


def _stack_features(
    get_row: Callable[[int], np.ndarray], subject_runs: Sequence[Sized], worker_count: int
) -> Features:
    rows = [row for row, runs in enumerate(subject_runs) if len(runs)]
    values = np.zeros((len(subject_runs), 0), dtype=np.float32)
    for row, vector in zip(rows, map_in_threads(get_row, rows, worker_count), strict=True):
        if row == rows[0]:  # the first vector gives the feature count
            values = np.zeros((len(subject_runs), len(vector)), dtype=np.float32)
        values[row] = vector
    return Features(values)
