"""Load a `Study` from the participant-level outputs and the phenotypes.

Analyses and the quality report share the inclusion criteria here, so they include the same runs.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from asd_bidsapp.config import PhenotypeOptions, StudyOptions
from asd_bidsapp.errors import DataError, MissingInputError, NoMatchError
from asd_bidsapp.io.derivatives.cache import Cache
from asd_bidsapp.io.derivatives.paths import list_subjects
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.models.presets import ModelsByName, resolve_models
from asd_bidsapp.stats.target import BinaryTarget, ContinuousTarget, Target
from asd_bidsapp.study.classes import DiagnosticClasses
from asd_bidsapp.study.cohort import (
    assemble_cohort,
    check_class_sizes,
    check_cohort_not_empty,
    check_target_size,
    exclude_subjects,
    is_only_scored,
    is_used,
    log_cohort,
)
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.conditions import Condition, apply_conditions
from asd_bidsapp.study.exclusions import ExclusionKind, read_exclusions
from asd_bidsapp.study.groups import group_related_subjects
from asd_bidsapp.study.motion import add_phenotype_motion, check_motion_options
from asd_bidsapp.study.outliers import exclude_outliers
from asd_bidsapp.study.phenotypes import (
    NO_PHENOTYPES,
    Phenotypes,
    find_default_phenotype_file,
    read_phenotypes,
)
from asd_bidsapp.study.protocols import (
    check_protocol_confounding,
    find_protocol_differences,
    format_protocol_names,
)
from asd_bidsapp.study.reference import (
    build_reference,
    check_reference_views,
    match_reference_views,
    read_reference_criteria,
)
from asd_bidsapp.study.runs import RunLimits, SubjectRuns, read_view_runs
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.targets import (
    check_target_not_adjusted,
    exclude_missing_targets,
    find_restated_confounds,
    read_target_values,
)
from asd_bidsapp.study.timing import (
    choose_samplings,
    choose_window,
    exclude_short_runs,
    list_run_lengths,
    require_repetition_times,
)
from asd_bidsapp.study.variables import (
    BUILTIN_VARIABLES,
    VariableResolver,
    read_requested_variables,
    to_cohort_column,
)
from asd_bidsapp.study.views import (
    OutputIndex,
    View,
    build_output_index,
    select_study_views,
    select_views,
)

logger = logging.getLogger(__name__)


def load_phenotypes(
    output_index: OutputIndex,
    options: StudyOptions,
    requires_diagnoses: bool,
    target_classes: DiagnosticClasses | None = None,
) -> tuple[Phenotypes, Path | None]:
    """Find and read the phenotype table.

    Returns
    -------
    phenotypes : Phenotypes
        Empty if there is no table and `requires_diagnoses` is false.
    unmatched_path : Path or None
        The path of the table if none of its identifiers matches a subject of `output_index`. The
        caller decides whether that is an error.

    Raises
    ------
    MissingInputError
        If there is no table, although diagnoses are required or an option describes the table.
    """
    path = options.phenotypes or (
        find_default_phenotype_file(options.bids_dir) if options.bids_dir else None
    )
    if path is None:
        _check_phenotypes_optional(options, requires_diagnoses)
        return NO_PHENOTYPES, None
    phenotypes = read_phenotypes(
        path, options, output_index.get_sessions_by_subject(), requires_diagnoses, target_classes
    )
    is_unmatched = output_index.subjects.isdisjoint(phenotypes.subject_table.index)
    return phenotypes, path if is_unmatched else None


def _check_phenotypes_optional(options: StudyOptions, requires_diagnoses: bool) -> None:
    for option in fields(PhenotypeOptions):
        if option.name != "bids_dir" and getattr(options, option.name):
            raise MissingInputError(
                f"--{option.name.replace('_', '-')} describes the phenotypes, but there is no "
                "participants.tsv. Specify the table with --phenotypes."
            )
    if requires_diagnoses:
        cause = f"{options.bids_dir} has no participants.tsv. " if options.bids_dir else ""
        raise MissingInputError(f"{cause}Specify the table of diagnoses with --phenotypes.")


class CohortReader:
    """Read the runs of a view, and decide which subjects are included.

    The constructor validates `participant_label`, `where` and `exclude`, so a mistake in them is
    reported before any time series is read. `limits` replaces the run limits of `options`.
    """

    def __init__(
        self,
        output_index: OutputIndex,
        phenotypes: Phenotypes,
        options: StudyOptions,
        limits: RunLimits | None = None,
    ) -> None:
        self.output_index, self.phenotypes, self.options = output_index, phenotypes, options
        output_directory = output_index.output_directory
        dataset_subject_ids = list_subjects(options.bids_dir or output_directory)
        self.imaging_subject_ids = output_index.subjects | dataset_subject_ids
        all_subject_ids = {*self.imaging_subject_ids, *phenotypes.subject_table.index}
        self.selection = options.selection.resolve_subjects(all_subject_ids)
        _check_participant_labels(self.selection, all_subject_ids)
        self.conditions = [Condition.parse(text) for text in options.where]
        exclusions = read_exclusions(options.exclude, output_directory, all_subject_ids)
        limits = limits or RunLimits(options.max_mean_fd, options.min_volumes)
        self.limits = replace(limits, exclusions=[*limits.exclusions, *exclusions])
        self.cache = Cache.open(output_directory, output_index.subjects, not options.no_cache)

    def read_view(self, view: View) -> dict[str, SubjectRuns]:
        """Return the usable and the excluded runs of `view`, by subject."""
        logger.info("Reading the time series of %s.", view)
        sidecars = self.output_index.sidecars_by_view[view]
        return read_view_runs(self.cache, sidecars, self.limits, self.options.worker_count)

    def build_cohort(
        self,
        runs_by_view: Mapping[View, Mapping[str, SubjectRuns]],
        required_views: Sequence[View],
        requires_diagnoses: bool,
    ) -> pd.DataFrame:
        """Return a row for each subject, with a `reason` for each one that is excluded.

        A subject needs a usable run in each of `required_views`, or in any view if that is empty.
        """
        cohort = assemble_cohort(
            self.phenotypes,
            runs_by_view,
            required_views=required_views,
            subjects=self.imaging_subject_ids,
            selection=self.selection,
            exclusions=self.limits.exclusions,
            requires_diagnoses=requires_diagnoses,
        )
        cohort = add_phenotype_motion(cohort, self.phenotypes, self.options)
        records = [
            record
            for runs_by_subject in runs_by_view.values()
            for subject_runs in runs_by_subject.values()
            for record in subject_runs.records
        ]
        check_motion_options(self.options, records, cohort)
        return apply_conditions(self.conditions, VariableResolver(cohort, self.phenotypes))


def _check_participant_labels(selection: Selection, subject_ids: Collection[str]) -> None:
    labels = filter(None, selection.filters.get("sub", ()))
    if unknown_labels := [label for label in labels if label not in subject_ids and label != "*"]:
        raise NoMatchError(
            f"Neither the outputs nor the phenotypes have the participant "
            f"{format_list(unknown_labels)}. Check --participant-label."
        )


def load_study(
    output_dir: str | Path,
    phenotypes: str | Path | None = None,
    *,
    models: Sequence[Any] | Mapping[str, Any] | None = None,
    **options: Any,
) -> Study:
    """Read the time series and the phenotypes, and apply the inclusion criteria.

    The views that `atlases` and `denoise_strategy` select are loaded immediately: by default one
    atlas and one strategy. Any other view is loaded on first use.

    Parameters
    ----------
    output_dir : path
        The output directory of the participant level.
    phenotypes : path, optional
        A TSV, CSV or xlsx table with the diagnoses. By default, the one in `bids_dir`.
    models : list or dict, optional
        Load the views of these models immediately, in place of the default view. This matters only
        for models that read other atlases than `dae` does, such as `ensemble` and `yin`.
    **options
        The command's cohort options, with underscores: `bids_dir`, `participant_label`,
        `session_label`, `task_id`, `bids_filter_file`, `atlases`, `denoise_strategy`, `sheet`,
        `site_column` and the other columns, `case_label`, `control_label`, `case_name`,
        `control_name`, `where`, `exclude`, `covariates`, `regress_out`, `correlate`, `fold_column`,
        `target_column`, `max_mean_fd` (mm), `window_length` (volumes), `reference`,
        `reference_phenotypes`, `allow_mismatch`, `no_cache` and `nprocs`.

    Returns
    -------
    Study

    Raises
    ------
    asd_bidsapp.errors.AppError
        If an input or an option is invalid. The message names it, and gives the remedy.

    Examples
    --------
    >>> study = load_study("out", "participants.tsv", atlases="CC200")  # doctest: +SKIP
    >>> study.people["site"].value_counts()  # doctest: +SKIP
    """
    study_options = StudyOptions.from_keywords(phenotypes=phenotypes, **options)
    resolved_models = None if models is None else resolve_models(models)
    return create_study(Path(output_dir), study_options, resolved_models)


def create_study(
    output_directory: Path, options: StudyOptions, models: ModelsByName | None
) -> Study:
    """Load the views of `models`, or the default views, as a study that can load others later."""
    options.check_training_options()
    output_index = build_output_index(output_directory, options.selection)
    if models:
        views, required_views = select_study_views(models, output_index.sidecars_by_view, options)
    else:
        views = select_views(
            output_index.sidecars_by_view, options.atlases, options.denoise_strategy
        )
        required_views = views
    loader = StudyLoader(output_index, options)
    return replace(loader.load(views, required_views), view_loader=loader.load)


@dataclass(eq=False)
class StudyLoader:
    """Build a `Study` for any subset of the views in an output directory.

    The phenotypes and each view are read once, on first use. The cohort, the window and the groups
    of relatives depend on the set of views, so every call derives them again.
    """

    output_index: OutputIndex
    options: StudyOptions
    requires_labels: bool = True
    """Whether a subject needs a diagnosis, or a value of `target_column`, to be included."""
    saved_target: str | None = None
    """The name of the continuous target of a saved model. The phenotypes may lack it."""
    limits: RunLimits | None = None
    """Replaces the run limits of `options`."""
    target_classes: DiagnosticClasses | None = None
    """For a reference study, the classes of the target study."""
    _runs_by_view: dict[View, dict[str, SubjectRuns]] = field(default_factory=dict, init=False)
    _reference_loader: "StudyLoader | None" = field(default=None, init=False)

    @property
    def requires_diagnoses(self) -> bool:
        """Whether the study is for training a classifier."""
        return self.requires_labels and not self.options.target_column

    def load(self, views: Sequence[View], required_views: Sequence[View]) -> Study:
        """Return the study of `views` for training, with its connectomes and any reference study.

        A subject needs a usable run in each of `required_views`, or in any view if that is empty.
        """
        study = self.read(views, required_views)
        reference, reference_views = None, dict[View, View]()
        if self.options.reference:
            reference, reference_views = self._read_reference(
                study, self.options.reference, required_views or views[:1]
            )

        study = replace(study, samplings=choose_samplings(study, reference, reference_views))
        study = add_connectomes(replace(study, window=choose_window(study)), required_views)
        study = add_relatives(exclude_outliers(study))
        self._check_cohort_size(study.cohort, study.case_name)
        if reference:
            study = _attach_reference(study, reference, reference_views)
        log_cohort(study.cohort)
        return study

    def read(self, views: Sequence[View], required_views: Sequence[View]) -> Study:
        """Return the study of `views` without its samplings, window, edges or reference study."""
        reader = self._cohort_reader
        for view in views:
            if view not in self._runs_by_view:
                self._runs_by_view[view] = reader.read_view(view)
        runs_by_view = {view: self._runs_by_view[view] for view in views}
        phenotypes = reader.phenotypes
        cohort = reader.build_cohort(runs_by_view, required_views, self.requires_diagnoses)
        cohort = _add_option_variables(cohort, VariableResolver(cohort, phenotypes), self.options)
        target, restated_confounds = self._choose_target(), tuple[str, ...]()
        if isinstance(target, ContinuousTarget):
            cohort, restated_confounds = self._add_target(cohort, target)
        self._check_cohort_size(cohort, phenotypes.case_name)
        check_cohort_not_empty(cohort)

        subjects = cohort[cohort["reason"].isna()]
        parameters = find_protocol_differences(subjects, runs_by_view)
        if self.requires_diagnoses:
            check_protocol_confounding(subjects, parameters, phenotypes.case_name)
        differences = {str(name): sorted(column.unique()) for name, column in parameters.items()}
        for name, values in differences.items():
            logger.info(
                "Subjects differ in %s (%s), so they are compared only within a protocol.",
                name,
                format_list(values, 4),
            )

        cohort["protocol"] = format_protocol_names(parameters)
        return Study(
            output_directory=self.output_index.output_directory,
            cache=reader.cache,
            options=self.options,
            cohort=cohort,
            runs_by_view=runs_by_view,
            available_views=list(self.output_index.sidecars_by_view),
            classes=phenotypes.classes,
            phenotypes=phenotypes,
            target=target,
            restated_confounds=restated_confounds,
            protocol_differences=differences,
        )

    def _choose_target(self) -> Target:
        name = self.options.target_column or self.saved_target
        return ContinuousTarget(name, to_cohort_column(name)) if name else BinaryTarget()

    def _add_target(
        self, cohort: pd.DataFrame, target: ContinuousTarget
    ) -> tuple[pd.DataFrame, tuple[str, ...]]:
        """Return `cohort` with the values of `target`, and the confounds that restate it."""
        variables = VariableResolver(cohort, self._cohort_reader.phenotypes)
        if not (self.options.target_column or variables.has_variable(target.name)):
            return cohort.assign(**{target.column: float("nan")}), ()
        values = read_target_values(variables, target.name, cohort.index[is_used(cohort)])
        check_target_not_adjusted(variables, values, target.name, self.options)
        if self.requires_labels:
            check_cohort_not_empty(cohort)
            cohort = exclude_missing_targets(variables, values, target.name)
        if target.column not in BUILTIN_VARIABLES:
            cohort = cohort.assign(**{target.column: values})
        return cohort, find_restated_confounds(cohort, values, target.name, self.options)

    def _check_cohort_size(self, cohort: pd.DataFrame, case_name: str) -> None:
        if self.requires_diagnoses:
            check_class_sizes(cohort, case_name)
        elif self.requires_labels:
            check_target_size(cohort, str(self.options.target_column))

    @cached_property
    def _cohort_reader(self) -> CohortReader:
        output_index, options = self.output_index, self.options
        phenotypes, unmatched_path = load_phenotypes(
            output_index, options, self.requires_diagnoses, self.target_classes
        )
        if unmatched_path and (self.requires_labels or options.phenotypes):
            raise DataError(
                f"No identifier in {unmatched_path} "
                f"({format_list(phenotypes.subject_table.index, 3)}) matches a participant "
                f"({format_list(sorted(output_index.subjects), 3)}). Specify the identifier column "
                "with --id-column."
            )
        if phenotypes.column_summary:
            logger.info("%s", phenotypes.column_summary)
        return CohortReader(output_index, phenotypes, options, self.limits)

    def _read_reference(
        self, target_study: Study, directory: Path, required_views: Sequence[View]
    ) -> tuple[Study, dict[View, View]]:
        """Return the reference study, and its closest view for each view of `target_study`."""
        if self._reference_loader is None:
            logger.info("Reading the reference, %s.", directory)
            options, limits = read_reference_criteria(target_study, directory)
            self._reference_loader = StudyLoader(
                build_output_index(directory, options.selection),
                options,
                limits=limits,
                target_classes=target_study.classes,
            )
        reference_index = self._reference_loader.output_index
        view_pairs = match_reference_views(target_study, reference_index)
        check_reference_views(list(required_views), view_pairs, reference_index)
        reference = self._reference_loader.read(list(dict.fromkeys(view_pairs.values())), [])
        target_runs, reference_runs = target_study.list_records(), reference.list_records()
        has_timing = any(run.repetition_time for run in (*target_runs, *reference_runs))
        if has_timing and not self.options.allow_mismatch:
            require_repetition_times(target_runs, "the reference")
            require_repetition_times(reference_runs, f"this study, as its reference {directory}")
        return reference, view_pairs


def _add_option_variables(
    cohort: pd.DataFrame, variables: VariableResolver, options: StudyOptions
) -> pd.DataFrame:
    """Join the phenotype columns that `options` name, and exclude subjects without a fold."""
    subject_ids = cohort.index[is_used(cohort)]
    cohort = cohort.join(read_requested_variables(variables, options, subject_ids))
    if not options.fold_column:
        return cohort
    has_no_fold = cohort[to_cohort_column(options.fold_column)].isna()
    unassigned_ids = cohort.index[has_no_fold & is_used(cohort) & ~is_only_scored(cohort)]
    reason = ExclusionKind.NO_FOLD.format_reason(f"{options.fold_column} is empty")
    return exclude_subjects(cohort, pd.Series(reason, unassigned_ids))


def _attach_reference(study: Study, reference: Study, view_pairs: Mapping[View, View]) -> Study:
    """Give `reference` the samplings and window of `study`, and attach it to `study`."""
    samplings = {
        reference_view: study.samplings[view] for view, reference_view in view_pairs.items()
    }
    reference = add_connectomes(replace(reference, samplings=samplings, window=study.window), [])
    reference = add_relatives(exclude_outliers(reference))
    attached = build_reference(study, reference, view_pairs)
    study = exclude_outliers(study, attached)
    check_class_sizes(study.cohort, study.case_name)
    standalone_study = _create_standalone_study(study)
    return replace(study, reference=replace(attached, standalone_study=standalone_study))


def _create_standalone_study(study: Study) -> Study | None:
    """Return `study` as it is sampled without its reference, or None if that is no different.

    Filtering to the pass band of the reference would bias the baseline that is trained without it.
    """
    standalone = replace(study, samplings=choose_samplings(study), edges={})
    if standalone.samplings == study.samplings:
        return None
    window = min(
        choose_window(standalone), *list_run_lengths(standalone, standalone.usable_subjects.index)
    )
    return _add_default_edges(replace(standalone, window=window))


def add_connectomes(study: Study, required_views: Sequence[View]) -> Study:
    """Exclude the runs that are shorter than the window, and compute the log-Euclidean edges.

    `study` must have its samplings and its window.
    """
    study = exclude_short_runs(study, required_views)
    check_cohort_not_empty(study.cohort)
    for view, description in study.describe_resampling().items():
        logger.info("The time series of %s are %s.", view, description)
    return _add_default_edges(study)


def _add_default_edges(study: Study) -> Study:
    recipe = study.default_recipe
    return replace(
        study, edges={view: study.compute_feature_matrix(view, recipe) for view in study.views}
    )


def add_relatives(study: Study) -> Study:
    """Add the cohort columns that group subjects with a common family or matching fingerprints."""
    links = group_related_subjects(
        study.usable_subjects, map(study.compute_fingerprints, study.views)
    )
    return replace(study, cohort=study.cohort.join(links))
