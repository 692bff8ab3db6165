"""Expand the requested models into the rows of `metrics.tsv`, and those into base learners."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal

from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.models.base import BaseClassifier
from asd_bidsapp.models.model import Ensemble, Model, Transform
from asd_bidsapp.models.transforms import RegressOut, list_design_columns
from asd_bidsapp.study.cohort import MIN_CLASS_SIZE
from asd_bidsapp.study.study import ReferenceStudy, Study
from asd_bidsapp.study.variables import to_cohort_column
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries.connectivity import Recipe

TrainingSource = Literal["lab", "reference", "both"]
"""The training data: the target study ("lab", as in the outputs), the reference study, or both."""


@dataclass(frozen=True)
class BaseLearner:
    """A classifier on one feature set. It is fitted once per split, even if models share it."""

    view: View
    recipe: Recipe | None
    """The feature extractor, or None if the features are the confounds."""
    classifier: BaseClassifier
    transforms: tuple[Transform, ...] = field(hash=False)
    training_source: TrainingSource = "lab"
    is_standalone: bool = False
    """Whether it uses the samplings and the window that the study has without a reference."""

    def get_study(self, study: Study) -> Study:
        """Return the variant of `study` whose features this learner reads."""
        return study.standalone if self.is_standalone else study


@dataclass(frozen=True, kw_only=True)
class PlannedModel:
    """One cell of a model's grid of views and connectivities, with its name in `metrics.tsv`."""

    family: str
    """The requested model name, which all cells of the grid share."""
    description: str
    model: Model
    """For an ensemble, its first base model."""
    members: tuple[BaseLearner, ...]
    """The base learners."""
    selects_on_validation: bool = False
    """Whether each fold selects the best member on its validation set, instead of averaging."""
    pipeline: Mapping[str, str] = field(default_factory=dict)
    """The level of this cell on each grid axis that varies: "atlas", "desc" or "meas"."""
    candidate: str | None = None
    """The label of its recipe, if it is one of the candidates that another model selects from."""
    single_source: TrainingSource | None = None
    """The only training study, for a baseline of a model that is trained on both studies."""
    stacked_models: tuple["PlannedModel", ...] = ()
    """For `combined`, the imaging model and the confounds model whose scores it weights."""

    @property
    def name(self) -> str:
        """The model's name in the verdict, the tables, the figures and file names."""
        levels = [f"{axis}-{level}" for axis, level in self.pipeline.items()]
        source = f"{self.single_source}-alone" if self.single_source else None
        return "_".join(filter(None, [self.family, *levels, self.candidate, source]))

    @property
    def title(self) -> str:
        """What the methods text calls the model."""
        source = f"{self.single_source} alone" if self.single_source else None
        details = ", ".join(filter(None, [*self.pipeline.values(), self.candidate, source]))
        return f"{self.model.title} ({details})" if details else self.model.title


def find_first_imaging_model(models: Sequence[PlannedModel]) -> PlannedModel | None:
    """Return the first model that uses imaging features. The report explains its edges."""
    imaging_models = (planned for planned in models if planned.model.uses_images)
    return next((planned for planned in imaging_models if not planned.stacked_models), None)


def find_first_explainable_model(models: Sequence[PlannedModel]) -> PlannedModel | None:
    """Return the first model that adds a report section on its weights."""
    return next((planned for planned in models if planned.model.explains_weights), None)


def stack_on_imaging_model(planned: PlannedModel, models: Sequence[PlannedModel]) -> PlannedModel:
    """Return `planned`, combined with the first imaging model of `models` if it `is_stacked`."""
    imaging_model = find_first_imaging_model(models)
    if not (planned.model.is_stacked and imaging_model):
        return planned
    if imaging_model.model.probe:
        raise UsageError(
            f"{planned.name} needs the inner-fold scores of the first imaging model, and "
            f"{imaging_model.name} has none. Name another imaging model first in --models."
        )
    return replace(
        planned,
        description=planned.description.format(imaging_model=imaging_model.name),
        model=replace(planned.model, recipes=imaging_model.model.recipes),
        members=(*imaging_model.members, *planned.members),
        stacked_models=(imaging_model, planned),
    )


def expand_model_grid(
    name: str,
    model: Model | Ensemble,
    views: Sequence[View],
    connectivities: Sequence[str],
    study: Study,
) -> Iterator[PlannedModel]:
    """Yield a planned model for each view and connectivity, followed by any of its candidates.

    An ensemble yields a single planned model, with the whole grid as its members.
    """
    if isinstance(model, Ensemble):
        trainable_views = _select_trainable_views(views, study)
        yield _plan_ensemble(name, model, trainable_views, connectivities, study.window)
        return

    grid = list(product(views, _list_connectivities(model, connectivities)))
    grid_levels = [
        {"atlas": view.atlas, "desc": view.strategy, "meas": connectivity}
        for view, connectivity in grid
    ]
    varying_axes = [
        axis for axis in grid_levels[0] if len({levels[axis] for levels in grid_levels}) > 1
    ]
    for (view, connectivity), levels in zip(grid, grid_levels, strict=True):
        learners = _create_base_learners(model, view, connectivity, study.window)
        planned = PlannedModel(
            family=name,
            description=model.description or "the user's own",
            model=replace(model, title=model.title or name),
            members=learners,
            selects_on_validation=len(learners) > 1,
            pipeline={axis: str(levels[axis]) for axis in varying_axes},
        )
        yield planned
        if planned.selects_on_validation:
            for learner in learners:
                label = learner.recipe.label if learner.recipe else None
                yield replace(
                    planned, members=(learner,), selects_on_validation=False, candidate=label
                )


def add_confound_regression(planned: PlannedModel, study: Study) -> PlannedModel:
    """Prepend the regression of `--regress-out` to the transforms of an imaging model."""
    if not planned.model.uses_images:
        return planned
    columns = list(dict.fromkeys(map(to_cohort_column, study.options.regress_out)))
    regression = RegressOut(tuple(list_design_columns(study.training_subjects, columns)))
    learners = [
        replace(learner, transforms=(regression, *learner.transforms))
        for learner in planned.members
    ]
    return replace(planned, members=tuple(learners))


def expand_training_sources(
    planned: PlannedModel, standalone: PlannedModel, reference: ReferenceStudy
) -> Iterator[PlannedModel]:
    """Yield `planned` trained on both studies, and then a baseline trained on each study.

    `standalone` is the same model, planned without the reference study. The confounds model, and
    a model with no view in `reference`, is yielded unchanged. A candidate has no baselines.
    """
    shared = [learner for learner in planned.members if learner.view in reference.views]
    if not (planned.model.uses_images and shared):
        yield planned
        return
    joint_learners = tuple(
        replace(learner, training_source="both") if learner in shared else learner
        for learner in planned.members
    )
    yield replace(planned, members=joint_learners)
    if planned.candidate:
        return
    target_learners = tuple(replace(learner, is_standalone=True) for learner in standalone.members)
    yield replace(planned, members=target_learners, single_source="lab")
    reference_learners = tuple(replace(learner, training_source="reference") for learner in shared)
    yield replace(planned, members=reference_learners, single_source="reference")


def _plan_ensemble(
    name: str, ensemble: Ensemble, views: Sequence[View], connectivities: Sequence[str], window: int
) -> PlannedModel:
    learners: list[BaseLearner] = []
    for model, view in ensemble.pair_with_views(views):
        for connectivity in _list_connectivities(model, connectivities):
            learners += _create_base_learners(model, view, connectivity, window)
    return PlannedModel(
        family=name,
        description=ensemble.description,
        model=replace(ensemble.first_view_models[0], title=name),
        members=tuple(learners),
    )


def _list_connectivities(model: Model, requested: Sequence[str]) -> Sequence[str | None]:
    """Return the distinct `requested` connectivities, or `[None]` for the model's default."""
    return list(dict.fromkeys(requested)) if requested and model.uses_images else [None]


def _create_base_learners(
    model: Model, view: View, connectivity: str | None, window: int
) -> tuple[BaseLearner, ...]:
    recipes: list[Recipe | None] = [
        replace(recipe, connectivity=connectivity or recipe.connectivity).replace_window(window)
        for recipe in model.recipes
    ]
    transforms = tuple(model.transforms)
    return tuple(
        BaseLearner(view, recipe, model.classifier, transforms) for recipe in recipes or [None]
    )


def _select_trainable_views(views: Sequence[View], study: Study) -> list[View]:
    """Return the `views` in which each class has the minimum number of subjects."""
    labels, trainable_views = study.get_sample().labels, []
    for view in views:
        has_view = study.has_view(view)[: len(labels)]
        if study.target.count_classes(labels[has_view]).min() >= MIN_CLASS_SIZE:
            trainable_views.append(view)
    if not trainable_views:
        raise DataError(
            f"No atlas and denoising strategy was extracted for {MIN_CLASS_SIZE} subjects of each "
            "class. Run the participant level for all subjects with the same options."
        )
    return trainable_views
