"""Fit tasks and their results. Both are picklable values, so a task can run on any node.

Each base learner has one task for each split, and one for the final fit to all subjects.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from asd_bidsapp import __version__
from asd_bidsapp.analysis.model_grid import (
    BaseLearner,
    PlannedModel,
    find_first_explainable_model,
    find_first_imaging_model,
)
from asd_bidsapp.errors import DataError
from asd_bidsapp.models.amplitude import DampedFeatures
from asd_bidsapp.models.base import TrainingSet
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.imputation import impute_edges
from asd_bidsapp.models.model import Probe
from asd_bidsapp.models.predictor import Predictor
from asd_bidsapp.models.transforms import RegressOut
from asd_bidsapp.stats.splits import Sample, Split, can_train, find_unrelated_rows
from asd_bidsapp.stats.target import Target
from asd_bidsapp.study.confounds import build_confound_features, list_covariate_columns
from asd_bidsapp.study.study import ReferenceStudy, Study, compute_features
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries.connectivity import Recipe, Runs
from asd_bidsapp.utils.parallel import map_in_threads


class PreprocessingState(NamedTuple):
    """Parameters of the steps before the classifier. A step that did not run has None."""

    extractor_state: np.ndarray | None = None
    """State of a fitted recipe, such as the whitening matrix of tangent edges."""
    edge_means: np.ndarray | None = None
    """Training mean of each edge, used to impute the edges of empty regions."""
    regression_coefficients: np.ndarray | None = None
    """Parameters of `--regress-out`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskInputs:
    """The data that all tasks with one view and recipe share. It contains no labels."""

    has_data: np.ndarray
    """Mask of the subjects that have the view. The rest have zero features, and never train."""
    metadata: pd.DataFrame
    """The covariates that transforms receive, with one row for each subject."""
    source: Features | Recipe
    """Precomputed features, or a recipe that has to be fitted in each training fold."""
    imputes_edges: bool = False
    runs: Sequence[Runs] = ()
    """Time series of each subject, if `source` is a recipe."""
    reference_row_count: int = 0
    """Number of trailing rows that belong to a reference study."""

    @property
    def target_row_count(self) -> int:
        """Number of leading rows that belong to the target study."""
        return len(self.has_data) - self.reference_row_count

    @cached_property
    def key(self) -> str:
        """Hash of the data."""
        content = self.source.values if isinstance(self.source, Features) else self.runs
        return joblib.hash((self.has_data, self.metadata.to_csv(), content))

    def compute_fold_features(
        self, training_rows: np.ndarray, worker_count: int
    ) -> tuple[Features, PreprocessingState]:
        """Fit the recipe and the imputation on `training_rows`, and apply them to all rows."""
        features, extractor_state = self.source, None
        if isinstance(features, Recipe):
            training_runs = [self.runs[row] for row in training_rows]
            extractor_state = features.fit_state(
                training_runs, partial(map_in_threads, worker_count=worker_count)
            )
            features = compute_features(features, self.runs, worker_count, extractor_state)
        if not self.imputes_edges:
            return features, PreprocessingState(extractor_state)
        features, edge_means = impute_edges(features, training_rows)
        return features, PreprocessingState(extractor_state, edge_means)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FitTask:
    """The fit of one base learner to one training set. It contains no test label.

    `labels`, `strata` and `groups` have one element for each of `rows`.
    """

    member: BaseLearner
    split_index: int | None
    """Index into `Plan.splits`; None for the final fit to all subjects, which is saved."""
    inputs: TaskInputs
    rows: np.ndarray
    """Indices of the training subjects in `inputs`."""
    labels: np.ndarray
    target: Target
    strata: np.ndarray
    """Integer code of each subject's site and protocol."""
    groups: np.ndarray
    unlabelled_rows: np.ndarray
    """Indices of the subjects without a label that pretraining may use."""
    probes: tuple[Probe, ...]
    seed: int
    stores_weights: bool
    """Whether the result includes `feature_weights`, for the feature importance tables."""
    permutation_index: int = 0
    """Index of the permutation that `labels` come from; 0 for the observed labels."""
    subset_index: int = 0
    """Index of the learning curve's subset of the training fold; 0 for the whole fold."""
    initial_state: "FitTask | None" = None
    """The task whose result is adapted to `rows`; None to train the classifier from scratch.

    It is the fit to a reference study. All folds share it, because it trains on no subject of the
    target study.
    """

    @cached_property
    def key(self) -> str:
        """Hash of everything that determines the result."""
        subjects = self.rows, self.labels, self.strata, self.groups, self.unlabelled_rows
        method = self.member, self.probes, self.seed, self.split_index is None, self.stores_weights
        initial_key = self.initial_state and self.initial_state.key
        return joblib.hash(
            (__version__, self.inputs.key, self.target, subjects, method, initial_key)
        )

    def build_training_set(self, worker_count: int) -> tuple[TrainingSet, PreprocessingState]:
        """Fit the recipe and the transforms on `rows`, and return the classifier's input.

        Raises
        ------
        DataError
            If a transform returns NaN or infinite values.
        """
        features, state = self.inputs.compute_fold_features(self.rows, worker_count)
        recipe = self.member.recipe
        if recipe and recipe.damps_amplitude and state.edge_means is not None:
            features = DampedFeatures(features, self.rows, state.edge_means)
        metadata, has_data = self.inputs.metadata, self.inputs.has_data
        transforms = copy.deepcopy(self.member.transforms)
        for transform in transforms:
            transform.fit(features.values[self.rows], metadata.iloc[self.rows])
            values = np.asarray(transform.transform(features.values[has_data], metadata[has_data]))
            if not np.isfinite(values).all():
                raise DataError(
                    f"{type(transform).__name__}.transform returned NaN or infinite features. "
                    "A transform must return finite values for every subject."
                )
            features = Features(np.zeros((len(has_data), values.shape[1])))
            features.values[has_data] = values
        training = TrainingSet(
            features,
            self.rows,
            self.labels,
            self.groups,
            self.seed,
            self.unlabelled_rows,
            self.target,
            self.strata,
        )
        coefficients = (step.parameters for step in transforms if isinstance(step, RegressOut))
        return training, state._replace(regression_coefficients=next(coefficients, None))


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """The stored outcome of a `FitTask`.

    Only a final fit has `predictor`, `embeddings` and `preprocessing`, because they are large.
    """

    logits: np.ndarray
    """Each subject's log odds of being a case, or predicted value; NaN for one without the view."""
    held_out_logits: np.ndarray | None = None
    """For each of the task's `rows`, the score of a fit that did not use its label, or NaN."""
    ensemble_weight: float
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    """Loss in each epoch, by training stage."""
    validation_rows: np.ndarray = field(default_factory=lambda: np.arange(0))
    """Training rows that were held out for validation."""
    probe_logits: dict[str, np.ndarray] = field(default_factory=dict)
    """The logits of each probe, by name."""
    feature_weights: np.ndarray | None = None
    """Shape (n_features,), if the task has `stores_weights` and the classifier has weights."""
    predictor: Predictor | None = None
    embeddings: np.ndarray | None = None
    """Outputs of the pretrained encoder, of shape (n_subjects, n_units)."""
    preprocessing: PreprocessingState = field(default_factory=PreprocessingState)


METADATA_COLUMNS = ["site", "protocol", "age", "sex", "mean_fd", "volumes", "repetition_time"]
"""The columns that every transform receives, besides those of `--covariates`, except the target."""


def list_tasks(
    study: Study, models: Sequence[PlannedModel], splits: Sequence[Split], seed: int
) -> Iterator[FitTask]:
    """Yield the tasks of `models`, grouped by base learner, with each final fit last.

    A base learner that several models share is fitted once. One that uses a reference study starts
    with the fit to the reference, which is the `initial_state` of its other tasks.
    """
    sample = study.get_sample(study.usable_subjects)
    strata = _encode_strata(sample)
    rows_by_split: dict[int | None, tuple[np.ndarray, np.ndarray]] = {
        index: (split.train, _select_unlabelled_rows(study, split))
        for index, split in enumerate(splits)
    }
    rows_by_split[None] = np.arange(len(study.people)), _list_unlabelled_rows(study)
    explained_models = find_first_imaging_model(models), find_first_explainable_model(models)
    explained_splits = {
        None,
        *(index for index, split in enumerate(splits) if split.scheme == splits[0].scheme),
    }
    get_inputs = cache(read_task_inputs)
    get_joint_inputs = cache(partial(_read_joint_inputs, partial(get_inputs, study)))

    for member, probes in _collect_probes(models).items():
        if member.training_source == "reference":
            continue  # its task is the initial state of another learner
        inputs = get_inputs(member.get_study(study), member.view, member.recipe)
        is_explained = any(model and member == model.members[0] for model in explained_models)
        initial_state = None
        if study.reference and member.training_source == "both":
            joint_inputs = get_joint_inputs(study.reference, member.view, member.recipe)
            initial_state = _make_reference_task(
                study.reference, member, joint_inputs, probes, seed, is_explained
            )
            yield initial_state
        for split_index, (labelled_rows, unlabelled_rows) in rows_by_split.items():
            rows = labelled_rows[inputs.has_data[labelled_rows]]
            if not can_train(study.target.stratify_sample(sample[rows])):
                continue  # too few subjects have this view, so the ensemble omits it
            # Adaptation does not pretrain, so it has no use for unlabelled subjects.
            pretraining_rows = unlabelled_rows[:0] if initial_state else unlabelled_rows
            yield FitTask(
                member=member,
                split_index=split_index,
                inputs=inputs,
                rows=rows,
                labels=sample.labels[rows],
                target=study.target,
                strata=strata[rows],
                groups=sample.groups[rows],
                unlabelled_rows=pretraining_rows[inputs.has_data[pretraining_rows]],
                probes=probes,
                seed=seed,
                stores_weights=is_explained and split_index in explained_splits,
                initial_state=initial_state,
            )


def _encode_strata(sample: Sample) -> np.ndarray:
    """Return the strata as integers, which are smaller than strings to copy into every task."""
    return np.unique(sample.strata, return_inverse=True)[1]


def _collect_probes(models: Sequence[PlannedModel]) -> dict[BaseLearner, tuple[Probe, ...]]:
    """Map each base learner to the distinct probes of the models that use it."""
    probes_by_member: dict[BaseLearner, dict[Probe, None]] = defaultdict(dict)
    for planned_model in models:
        probe = planned_model.model.probe
        for member in planned_model.members:
            probes_by_member[member] |= {probe: None} if probe else {}
    return {member: tuple(probes) for member, probes in probes_by_member.items()}


def _list_unlabelled_rows(study: Study) -> np.ndarray:
    return np.arange(len(study.people), len(study.training_subjects))


def _select_unlabelled_rows(study: Study, split: Split) -> np.ndarray:
    """Return the unlabelled rows that share no group, or held-out site, with a scored row."""
    unlabelled_rows = _list_unlabelled_rows(study)
    if not len(unlabelled_rows):
        return unlabelled_rows
    sample = study.get_sample(study.usable_subjects)
    test_rows = np.concatenate([split.test, split.other_rows])
    if split.scheme == "site":
        sites = study.usable_subjects["site"].fillna("unknown").to_numpy(str)
        test_rows = np.flatnonzero(sites == sites[test_rows[0]])
    return np.intersect1d(find_unrelated_rows(sample, test_rows), unlabelled_rows)


def _make_reference_task(
    reference: ReferenceStudy,
    member: BaseLearner,
    joint_inputs: TaskInputs,
    probes: tuple[Probe, ...],
    seed: int,
    stores_weights: bool,
) -> FitTask:
    """Return the task that trains `member` on the reference study, and scores the target study."""
    rows = np.flatnonzero(reference.study.has_view(reference.views[member.view]))
    sample = reference.study.get_sample()[rows]
    return FitTask(
        member=replace(member, training_source="reference"),
        split_index=None,
        inputs=joint_inputs,
        rows=rows + joint_inputs.target_row_count,
        labels=sample.labels,
        target=reference.study.target,
        strata=_encode_strata(sample),
        groups=sample.groups,
        unlabelled_rows=np.arange(0),
        probes=probes,
        seed=seed,
        stores_weights=stores_weights,
    )


def read_task_inputs(study: Study, view: View, recipe: Recipe | None) -> TaskInputs:
    """Return the inputs of the tasks on `view`. If `recipe` is None, the features are confounds."""
    default_columns = [name for name in METADATA_COLUMNS if name not in study.restated_confounds]
    columns = list(dict.fromkeys([*default_columns, *list_covariate_columns(study)]))
    metadata, has_data = study.usable_subjects[columns], study.has_view(view)
    if recipe is None:
        confounds = Features(build_confound_features(study).to_numpy())
        return TaskInputs(has_data=np.ones_like(has_data), metadata=metadata, source=confounds)
    return TaskInputs(
        has_data=has_data,
        metadata=metadata,
        source=recipe if recipe.requires_fitting else study.compute_feature_matrix(view, recipe),
        imputes_edges=recipe.marks_missing_edges,
        runs=study.read_all_runs(view) if recipe.requires_fitting else (),
    )


def _read_joint_inputs(
    get_target_inputs: Callable[[View, Recipe | None], TaskInputs],
    reference: ReferenceStudy,
    view: View,
    recipe: Recipe | None,
) -> TaskInputs:
    """Append the reference study's rows to the target study's.

    The reference's sites and subject labels get a prefix, so they differ from the target's.
    """
    target_inputs = get_target_inputs(view, recipe)
    reference_inputs = read_task_inputs(reference.study, reference.views[view], recipe)
    source = target_inputs.source
    if isinstance(source, Features) and isinstance(reference_inputs.source, Features):
        source = Features(np.vstack([source.values, reference_inputs.source.values]))
    sites = "reference " + reference_inputs.metadata["site"].fillna("").astype(str)
    reference_metadata = reference_inputs.metadata.assign(site=sites).add_prefix(
        "reference-", axis=0
    )
    return TaskInputs(
        has_data=np.concatenate([target_inputs.has_data, reference_inputs.has_data]),
        metadata=pd.concat([target_inputs.metadata, reference_metadata]),
        source=source,
        imputes_edges=target_inputs.imputes_edges,
        runs=[*target_inputs.runs, *reference_inputs.runs],
        reference_row_count=len(reference_inputs.has_data),
    )
