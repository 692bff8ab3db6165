"""Plan an analysis: choose the features, splits, permutations and fit tasks before any fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from asd_bidsapp.analysis.model_grid import (
    PlannedModel,
    add_confound_regression,
    expand_model_grid,
    expand_training_sources,
    stack_on_imaging_model,
)
from asd_bidsapp.analysis.schemes import make_splits
from asd_bidsapp.analysis.subsets import SubsetsBySplit, draw_subsets, list_subset_tasks
from asd_bidsapp.analysis.tasks import FitTask, TaskInputs, list_tasks, read_task_inputs
from asd_bidsapp.config import DEFAULT_MODELS, DEFAULT_PERMUTATIONS, PlanOptions
from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.linear import Ridge
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.presets import ModelsByName, resolve_models, select_regression_models
from asd_bidsapp.stats.permutation import permute_labels
from asd_bidsapp.stats.splits import Sample, Split
from asd_bidsapp.stats.target import ContinuousTarget
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.views import View, select_model_views, select_study_views
from asd_bidsapp.timeseries.connectivity import Recipe


@dataclass(frozen=True, kw_only=True, eq=False)
class PermutationPlan:
    """The model, splits and permuted labels of a permutation test."""

    model: PlannedModel
    split_indices: list[int]
    """Indices into `Plan.splits` of the first repeat of the first scheme."""
    labels: np.ndarray
    """Shape (n_subjects, 1 + n_permutations). Column 0 has the observed labels."""

    @property
    def count(self) -> int:
        """Number of permutations."""
        return self.labels.shape[1] - 1


def plan_permutation_test(
    models: Sequence[PlannedModel], splits: Sequence[Split], sample: Sample, options: PlanOptions
) -> PermutationPlan | None:
    """Return the plan of the permutation test, or None if there is no test.

    An explicit `options.permutations` tests the primary model. The default is to test the first
    model that has a closed-form solution, if any.
    """
    tested_model = models[0]
    permutation_count = options.permutations
    if permutation_count is None:
        candidates = [
            model for model in models if has_closed_form(model) and not model.single_source
        ]
        if not candidates:
            return None
        tested_model, permutation_count = candidates[0], DEFAULT_PERMUTATIONS
    if not permutation_count:
        return None
    first_repeat = splits[0].scheme, 1
    split_indices = [
        index for index, split in enumerate(splits) if (split.scheme, split.repeat) == first_repeat
    ]
    tested_splits = [splits[index] for index in split_indices]
    labels = permute_labels(sample, tested_splits, permutation_count, options.random_seed)
    return PermutationPlan(model=tested_model, split_indices=split_indices, labels=labels)


def has_closed_form(planned_model: PlannedModel) -> bool:
    """Return whether one linear system fits all permutations of a fold, without extra tasks."""
    member, *extra_members = planned_model.members
    is_ridge = type(member.classifier) is Ridge and not planned_model.model.probe
    return not extra_members and (is_ridge or member.training_source == "both")


def list_permutation_tasks(
    permutations: PermutationPlan, tasks: Sequence[FitTask]
) -> Iterator[FitTask]:
    """Yield a copy of each of the tested model's `tasks` for each permutation of the labels.

    Yield nothing for a model that has a closed-form solution.
    """
    if has_closed_form(permutations.model):
        return
    for task in tasks:
        if (
            task.member in permutations.model.members
            and task.split_index in permutations.split_indices
        ):
            for index in range(1, permutations.count + 1):
                labels = permutations.labels[task.rows, index]
                yield replace(task, labels=labels, permutation_index=index, stores_weights=False)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan:
    """The models, splits and fit tasks of an analysis, as returned by `plan_analysis`.

    Attributes
    ----------
    study : Study
        The study with the views that the models read, and the subjects that have them.
    models : list of PlannedModel
        One for each model name in `metrics.tsv`. The first is the primary model.
    splits : list of Split
        Each has a `scheme`, `repeat` and `fold`, and `train` and `test` rows of `study.people`.
    tasks : list of FitTask
    notes : list of str
        Each deviation of the plan from the requested options.
    """

    study: Study
    options: PlanOptions
    models: list[PlannedModel]
    splits: list[Split]
    permutation_plan: PermutationPlan | None
    subsets: SubsetsBySplit
    """The training rows of the learning curve; empty without `learning_curve`."""
    tasks: list[FitTask]
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Plan of {len(self.tasks):,} fits for {len(self.models)} models>"

    @property
    def schemes(self) -> list[str]:
        """The cross-validation schemes that have splits. The first is the primary scheme."""
        return list(dict.fromkeys(split.scheme for split in self.splits))

    def get_split_indices(self, scheme: str) -> list[int]:
        """Return the indices in `splits` of the splits of `scheme`."""
        return [index for index, split in enumerate(self.splits) if split.scheme == scheme]

    def get_inputs(self, view: View, recipe: Recipe | None) -> TaskInputs:
        """Return the inputs of `study` for `view` and `recipe`, reusing a task's if possible."""
        for task in self.tasks:
            learner = task.member
            if (learner.view, learner.recipe, learner.training_source) == (
                view,
                recipe,
                "lab",
            ) and learner.get_study(self.study) is self.study:
                return task.inputs
        return read_task_inputs(self.study, view, recipe)


def plan_analysis(
    study: Study,
    models: Sequence[Any] | Mapping[str, Any] = DEFAULT_MODELS,
    schemes: Sequence[str] = (),
    *,
    seed: int | None = None,
    **options: Any,
) -> Plan:
    """Compute the features, draw the splits, and list the fit tasks.

    Views that the models read are loaded if `study` lacks them. A subject must have every view
    that a model other than an ensemble reads, so `plan.study` can differ from `study`.

    Parameters
    ----------
    study : Study
        The result of `load_study`.
    models : list or dict, default ("dae", "ridge", "confounds")
        Names that `--models` accepts, scikit-learn classifiers or pipelines, or `Model` objects.
        The keys of a dict name the models. The verdict is about the first.
    schemes : list of {"kfold", "site"}, optional
        By default both, if there are two or more sites.
    seed : int, default 0
        The random seed of the splits and the models. `random_seed` is equivalent.
    **options
        The command's model options: `connectivity`, `threshold`, `schedule`, `folds`, `repeats`,
        `permutations` and `learning_curve`.

    Returns
    -------
    Plan
    """
    plan_options = parse_plan_options(schemes, seed=seed, **options)
    return create_plan(study, configure_models(models, plan_options), plan_options)


def parse_plan_options(
    schemes: Sequence[str], *, seed: int | None = None, **options: Any
) -> PlanOptions:
    """Convert the keyword arguments of `plan_analysis` to `PlanOptions`."""
    if seed is not None and options.get("random_seed", seed) != seed:
        raise UsageError(
            f"seed={seed} and random_seed={options['random_seed']} differ. Specify only one."
        )
    return PlanOptions.from_keywords(**{"schemes": schemes, "random_seed": seed, **options})


def configure_models(
    requested_models: Sequence[Any] | Mapping[str, Any], options: PlanOptions
) -> ModelsByName:
    """Return the requested models by name, with the presets configured by `options`.

    Raises
    ------
    UsageError
        If a name is unknown, or if `connectivity`, `schedule` or `threshold` affects no model.
    """
    models = resolve_models(requested_models, options.schedule, options.threshold)
    if options.connectivity and not any(model.uses_images for model in models.values()):
        raise UsageError("--connectivity has no effect, because --models names no imaging model.")

    def changes_presets(schedule: str, thresholds: Sequence[str]) -> bool:
        changed = resolve_models(requested_models, schedule, thresholds)
        return _list_definitions(changed) != _list_definitions(resolve_models(requested_models))

    if options.schedule != "fast" and not changes_presets(options.schedule, ()):
        raise UsageError(
            f"--schedule {options.schedule} has no effect, because --models names none of dae, "
            "mlp, ensemble, heinsfeld-dae, heinsfeld-mlp and yin."
        )
    # "0" is no default threshold, whereas `options.threshold` may equal the defaults.
    if options.threshold and not changes_presets("fast", ["0"]):
        raise UsageError("--threshold has no effect, because --models names no model of yin.")
    return models


def _list_definitions(models: ModelsByName) -> list[object]:
    """Return the network and the recipes of each base model, for comparison."""
    return [
        (getattr(base_model.classifier, "network", None), base_model.recipes)
        for model in models.values()
        for base_model, _ in model.pair_with_views([None])
    ]


def create_plan(study: Study, models: ModelsByName, options: PlanOptions) -> Plan:
    """Plan the analysis of resolved `models`, loading any of their views that `study` lacks."""
    study = study.require_views(*select_study_views(models, study.available_views, study.options))
    views_by_model = select_model_views(models, study.available_views, study.options)
    if isinstance(study.target, ContinuousTarget):
        models = select_regression_models(models)

    def expand_models(source_study: Study) -> list[PlannedModel]:
        return [
            planned_model
            for name, model in models.items()
            for planned_model in expand_model_grid(
                name, model, views_by_model[name], options.connectivity, source_study
            )
        ]

    planned_models = expand_models(study)
    if study.options.regress_out:
        planned_models = [add_confound_regression(model, study) for model in planned_models]
    if study.reference:
        pairs = zip(planned_models, expand_models(study.standalone), strict=True)
        planned_models = [
            variant for pair in pairs for variant in expand_training_sources(*pair, study.reference)
        ]

    planned_models = [stack_on_imaging_model(model, planned_models) for model in planned_models]

    splits, notes = make_splits(study, options)
    notes += _describe_missing_views(
        views_by_model[name] for name, model in models.items() if isinstance(model, Model)
    )
    if study.reference and not all(run.repetition_time for run in study.list_records()):
        notes.append("A repetition time is unknown, and was taken to be that of the reference.")
    requested_views = {view for views in views_by_model.values() for view in views}
    used_views = {learner.view for model in planned_models for learner in model.members}
    for view in sorted(requested_views - used_views):
        notes.append(f"The ensemble leaves out {view}, which too few people have.")

    tasks = list(list_tasks(study, planned_models, splits, options.random_seed))
    permutation_plan = plan_permutation_test(planned_models, splits, study.get_sample(), options)
    subsets = draw_subsets(study, splits, options.random_seed) if options.learning_curve else {}
    tasks = [
        *tasks,
        *list_subset_tasks(subsets, tasks),
        *(list_permutation_tasks(permutation_plan, tasks) if permutation_plan else ()),
    ]
    return Plan(
        study=study,
        options=options,
        models=planned_models,
        splits=splits,
        permutation_plan=permutation_plan,
        subsets=subsets,
        tasks=tasks,
        notes=notes,
    )


def _describe_missing_views(view_grids: Iterable[Sequence[View]]) -> list[str]:
    """Return a note on the cells of each atlas-by-strategy grid that were not extracted, if any."""
    missing_views = {
        str(View(row.atlas, column.strategy)): None
        for views in view_grids
        for row, column in product(views, views)
        if View(row.atlas, column.strategy) not in views
    }
    if not missing_views:
        return []
    return [f"Not extracted, and so not evaluated: {', '.join(missing_views)}."]
