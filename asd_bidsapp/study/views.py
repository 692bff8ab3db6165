"""Indexing of the extracted views, and selection of those that an analysis reads."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from asd_bidsapp.atlases.registry import find_atlas_entry
from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError, MissingInputError, NoMatchError, UsageError
from asd_bidsapp.io.derivatives.paths import find_time_series_sidecars, get_file_entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.models.model import Ensemble
from asd_bidsapp.models.presets import ModelsByName
from asd_bidsapp.utils.text import normalise_name

MAX_SUBJECTS = 50_000
DEFAULT_ATLAS = "CC200"
DEFAULT_STRATEGY = "simple"


@dataclass(frozen=True, order=True)
class View:
    """A combination of an atlas and a denoising strategy, as in multi-view learning.

    The fields are the `atlas` and `desc` labels of the output file names.
    """

    atlas: str
    strategy: str

    def __str__(self) -> str:
        return f"{self.atlas} ({self.strategy})"


@dataclass(frozen=True)
class OutputIndex:
    """An index of the time series that the participant level wrote to an output directory."""

    output_directory: Path
    sidecars_by_view: dict[View, list[Path]]
    """The sidecars of the selected runs."""
    subjects: set[str]
    """The labels of all subjects that have outputs, whether selected or not."""

    def get_sessions_by_subject(self) -> dict[str, set[str]]:
        """Return the selected session labels of each subject."""
        sessions: dict[str, set[str]] = {subject: set() for subject in self.subjects}
        for sidecar_paths in self.sidecars_by_view.values():
            for entities in map(get_file_entities, sidecar_paths):
                sessions[entities["sub"]].update(filter(None, [entities.get("ses")]))
        return sessions


def build_output_index(output_directory: Path, selection: Selection) -> OutputIndex:
    """Index the time series in `output_directory` that match `selection`.

    If `selection` has no task filter, select the rest tasks, or else the only task.

    Raises
    ------
    AppError
        If nothing matches, the task is ambiguous, or more than `MAX_SUBJECTS` subjects match.
    """
    entities_by_path = {
        path: get_file_entities(path) for path in find_time_series_sidecars(output_directory)
    }
    if not entities_by_path:
        raise MissingInputError(
            f"{output_directory} contains no time series. Run the participant level first, "
            "with the same output directory."
        )
    subjects = {entities["sub"] for entities in entities_by_path.values()}
    selection = selection.resolve_subjects(subjects)
    selected = {
        path: entities for path, entities in entities_by_path.items() if selection.matches(entities)
    }
    if not selected:
        raise NoMatchError(
            f"No time series in {output_directory} matches the filters ({selection})."
        )
    _check_sessions_and_tasks(selection, entities_by_path.values(), output_directory)
    if (subject_count := len({entities["sub"] for entities in selected.values()})) > MAX_SUBJECTS:
        raise DataError(
            f"There are time series of {subject_count:,} subjects, and the limit is "
            f"{MAX_SUBJECTS:,}. Select a subset with --participant-label or --bids-filter-file."
        )

    tasks = {entities.get("task", "") for entities in selected.values()}
    if "task" not in selection.filters:
        tasks = _select_default_tasks(tasks)
    sidecars = defaultdict(list)
    for path, entities in selected.items():
        if entities.get("task", "") in tasks:
            sidecars[View(entities["atlas"], entities["desc"])].append(path)
    return OutputIndex(output_directory, dict(sorted(sidecars.items())), subjects)


def _check_sessions_and_tasks(
    selection: Selection, runs: Collection[dict[str, str]], output_directory: Path
) -> None:
    """Raise `NoMatchError` if a session or task label in `selection` matches none of `runs`."""
    for entity, title in {"ses": "session", "task": "task"}.items():
        valid_labels = {None, "*", *(entities.get(entity) for entities in runs)}
        for label in selection.filters.get(entity, ()):
            if label not in valid_labels:
                raise NoMatchError(f"No time series in {output_directory} has the {title} {label}.")


def _select_default_tasks(tasks: set[str]) -> set[str]:
    # Match a prefix, because "interest" and "forest" also contain "rest".
    rest_tasks = {
        task for task in tasks if task.casefold().startswith("rest") or task.lower() == "rs"
    }
    if not rest_tasks and len(tasks) > 1:
        raise UsageError(
            f"There is no rest task, and several other tasks: {', '.join(sorted(tasks))}. "
            "Choose with --task-id."
        )
    return rest_tasks or tasks


def select_model_views(
    models: ModelsByName, available_views: Collection[View], options: StudyOptions
) -> dict[str, list[View]]:
    """Return the views that each model reads, by model name."""
    views = {}
    for name, model in models.items():
        select = select_all_views if isinstance(model, Ensemble) else select_views
        views[name] = select(
            available_views, options.atlases, options.denoise_strategy, model.usual_atlas
        )
    # The confounds model takes motion and scan length from the first view of an imaging model.
    imaging_views = [views[name] for name, model in models.items() if model.uses_images]
    for name, model in models.items():
        if not model.uses_images:
            views[name] = (imaging_views[0] if imaging_views else views[name])[:1]
    return views


def select_study_views(
    models: ModelsByName, available_views: Collection[View], options: StudyOptions
) -> tuple[list[View], list[View]]:
    """Return the views that any of `models` reads, and the subset that every subject must have.

    Ensembles and the confounds model require no view: they use those that a subject has.
    """
    views_by_model = select_model_views(models, available_views, options)
    strict_model_names = [
        name for name, model in models.items() if model.uses_images and type(model) is not Ensemble
    ]
    all_views = _merge_view_lists(views_by_model.values())
    required_views = _merge_view_lists(views_by_model[name] for name in strict_model_names)
    return all_views, [view for view in all_views if view in required_views]


def _merge_view_lists(view_lists: Iterable[list[View]]) -> list[View]:
    return list(dict.fromkeys(view for views in view_lists for view in views))


def select_views(
    available_views: Collection[View],
    atlases: Sequence[str],
    strategies: Sequence[str],
    preferred_atlas: str = DEFAULT_ATLAS,
) -> list[View]:
    """Return the available combinations of `atlases` and `strategies`.

    An empty `atlases` selects one atlas: `preferred_atlas`, else `DEFAULT_ATLAS`, else the first by
    name. An empty `strategies` selects one strategy: `DEFAULT_STRATEGY`, else the first by name.

    Raises
    ------
    NoMatchError
        If a requested atlas or strategy is in no available combination.
    """
    available_strategies = {view.strategy for view in available_views}
    strategies = [_match_label(available_strategies, name, available_views) for name in strategies]
    available_atlases = {
        view.atlas
        for view in available_views
        if view.strategy in (strategies or available_strategies)
    }
    atlases = [
        _match_label(available_atlases, _resolve_atlas_alias(name), available_views)
        for name in atlases
    ]
    if not atlases:
        atlases = [
            min(
                available_atlases,
                key=lambda atlas: (atlas != preferred_atlas, atlas != DEFAULT_ATLAS, atlas),
            )
        ]
    if not strategies:
        strategy_sets = [_get_atlas_strategies(atlas, available_views) for atlas in atlases]
        candidates = set.intersection(*strategy_sets) or strategy_sets[0]
        strategies = [
            min(candidates, key=lambda strategy: (strategy != DEFAULT_STRATEGY, strategy))
        ]

    requested_views = list(dict.fromkeys(View(*pair) for pair in product(atlases, strategies)))
    selected_views = [view for view in requested_views if view in available_views]
    for view in requested_views:
        has_atlas = any(other.atlas == view.atlas for other in selected_views)
        if not (has_atlas and any(other.strategy == view.strategy for other in selected_views)):
            raise _create_not_extracted_error(str(view), available_views)
    return selected_views


def select_all_views(
    available_views: Collection[View],
    atlases: Sequence[str],
    strategies: Sequence[str],
    preferred_atlas: str = DEFAULT_ATLAS,
) -> list[View]:
    """Return the available views that match `atlases` and `strategies`; an empty one matches all.

    The views of `preferred_atlas` come first, and then those of `DEFAULT_STRATEGY`.

    Raises
    ------
    NoMatchError
        If a requested atlas or strategy is not available, or no view matches.
    """
    available_atlases = {view.atlas for view in available_views}
    available_strategies = {view.strategy for view in available_views}
    atlases = [
        _match_label(available_atlases, _resolve_atlas_alias(name), available_views)
        for name in atlases
    ]
    strategies = [_match_label(available_strategies, name, available_views) for name in strategies]
    views = [view for view in available_views if view.atlas in (atlases or available_atlases)]
    views = [view for view in views if view.strategy in (strategies or available_strategies)]
    if not views:
        request = f"--atlases {' '.join(atlases)} with --denoise-strategy {' '.join(strategies)}"
        raise _create_not_extracted_error(request, available_views)
    return sorted(
        views,
        key=lambda view: (view.atlas != preferred_atlas, view.strategy != DEFAULT_STRATEGY, view),
    )


def _get_atlas_strategies(atlas: str, available_views: Collection[View]) -> set[str]:
    return {view.strategy for view in available_views if view.atlas == atlas}


def _resolve_atlas_alias(name: str) -> str:
    return entry.name if (entry := find_atlas_entry(name)) else name


def _match_label(labels: Collection[str], name: str, available_views: Collection[View]) -> str:
    """Return the label that matches `name`, which may be the file of a custom atlas or strategy."""
    path = Path(name)
    for candidate in (
        name,
        path.name.partition(".")[0],
        get_file_entities(path).get("atlas", ""),
    ):
        for label in labels:
            if normalise_name(label) == normalise_name(candidate):
                return label
    raise _create_not_extracted_error(name, available_views)


def _create_not_extracted_error(name: str, available_views: Collection[View]) -> NoMatchError:
    return NoMatchError(
        f"{name} was not extracted. There are time series for: "
        f"{', '.join(map(str, available_views))}. Choose among them, or run the participant level "
        "for it."
    )
