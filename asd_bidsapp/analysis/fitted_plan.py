"""Access to the fit results of a plan, by model and split."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from asd_bidsapp.analysis.model_grid import BaseLearner, PlannedModel
from asd_bidsapp.analysis.plan import Plan
from asd_bidsapp.analysis.tasks import FitResult, FitTask
from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.predictor import average_logits
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.stats.stacking import Stacking

_TasksByKey = dict[tuple[BaseLearner, int | None], FitTask]


class FittedPlan:
    """A plan with one result for each of its tasks.

    In every method, `split_index` is an index into `plan.splits`, or None for the final fit.
    The results are those of whole training folds and observed labels, except after `select_refit`.
    """

    def __init__(self, plan: Plan, fits: Sequence[FitResult]) -> None:
        if len(fits) != len(plan.tasks):
            raise UsageError(
                f"plan has {len(plan.tasks)} tasks, but fits has {len(fits)} results. Pass the "
                "list that run_fits returned for this plan."
            )
        self.plan = plan
        self._results = dict(zip(plan.tasks, fits, strict=True))
        self._tasks_by_refit: dict[tuple[int, int], _TasksByKey] = defaultdict(dict)
        for task in plan.tasks:
            refit_tasks = self._tasks_by_refit[task.permutation_index, task.subset_index]
            refit_tasks[task.member, task.split_index] = task
        self._tasks = self._tasks_by_refit[0, 0]
        self._stackings: dict[tuple[str, int | None], Stacking] = {}

    def select_refit(self, permutation_index: int = 0, subset_index: int = 0) -> Self:
        """Return the results for one permutation of the labels, or one subset of each fold."""
        if not (permutation_index or subset_index):
            return self
        refit = copy.copy(self)
        refit._tasks = self._tasks_by_refit[permutation_index, subset_index]
        refit._stackings = {}
        return refit

    def get_task(self, member: BaseLearner, split_index: int | None) -> FitTask:
        """Return the task that fits `member` in a split."""
        return self._tasks[member, split_index]

    def get_result(self, task: FitTask) -> FitResult:
        """Return the result of `task`."""
        return self._results[task]

    def select_results(
        self, planned_model: PlannedModel, split_index: int | None
    ) -> dict[BaseLearner, FitResult]:
        """Return the results of the base learners that make up a model in one split.

        A model with several candidate recipes has only the one that is best on validation data.
        """
        if planned_model.stacked_models:
            imaging_model, confounds_model = planned_model.stacked_models
            return self.select_results(imaging_model, split_index) | self.select_results(
                confounds_model, split_index
            )
        if planned_model.single_source == "reference":  # all splits share one fit
            split_index = None
        results = {
            member: self._results[task]
            for member in planned_model.members
            if (task := self._tasks.get((member, split_index)))
        }
        if not planned_model.selects_on_validation:
            return results

        def compute_validation_score(member: BaseLearner) -> float:
            result = results[member]
            if member.training_source != "lab":  # its validation set is in the reference study
                return result.ensemble_weight
            rows, task = result.validation_rows, self._tasks[member, split_index]
            if not len(rows):
                raise UsageError(
                    f"The model {planned_model.name} has several recipes, but its classifier holds "
                    "out no validation set to select one on. Define one Model for each recipe."
                )
            labels = task.labels[np.searchsorted(task.rows, rows)]
            scores = get_model_logits(planned_model, result)[rows]
            return task.target.compute_statistic(scores, labels, np.zeros_like(rows))

        best_member = max(results, key=compute_validation_score)
        return {best_member: results[best_member]}

    def compute_logits(self, planned_model: PlannedModel, split_index: int | None) -> np.ndarray:
        """Return a model's score for every subject; 0 where no base learner has data."""
        if planned_model.stacked_models:
            weights, intercept = self.fit_stacking(planned_model, split_index)
            logits = [
                self.compute_logits(model, split_index) for model in planned_model.stacked_models
            ]
            return weights @ np.array(logits) + intercept
        results = self.select_results(planned_model, split_index).values()
        if not results:
            return np.zeros(len(self.plan.study.usable_subjects))
        return average_logits(
            [get_model_logits(planned_model, result) for result in results],
            [result.ensemble_weight for result in results],
        )

    def fit_stacking(self, planned_model: PlannedModel, split_index: int | None) -> Stacking:
        """Return the weights of `stacked_models`, from held-out scores in the training fold."""
        key = planned_model.name, split_index
        if key not in self._stackings:
            imaging_model, confounds_model = planned_model.stacked_models
            (member,) = confounds_model.members
            task = self.get_task(member, split_index)
            imaging_logits = self._compute_held_out_logits(imaging_model, split_index)[task.rows]
            training_set, _ = task.build_training_set(worker_count=1)
            logits = np.column_stack([imaging_logits, member.classifier.cross_fit(training_set)])
            is_scored = np.isfinite(imaging_logits)
            self._stackings[key] = task.target.fit_stacking(
                logits[is_scored], task.labels[is_scored]
            )
        return self._stackings[key]

    def _compute_held_out_logits(
        self, planned_model: PlannedModel, split_index: int | None
    ) -> np.ndarray:
        """Return each training subject's score from fits without its label, or NaN."""
        results = self.select_results(planned_model, split_index)
        logits = np.full((len(results), len(self.plan.study.people)), np.nan)
        for row, (member, result) in zip(logits, results.items(), strict=True):
            if result.held_out_logits is None:
                raise UsageError(
                    f"combined needs Fit.held_out_logits, which {planned_model.name} does not set."
                )
            row[self.get_task(member, split_index).rows] = result.held_out_logits
        weights = [result.ensemble_weight for result in results.values()]
        return np.where(
            np.isfinite(logits).any(axis=0), average_logits(list(logits), weights), np.nan
        )

    def gather_predictions(
        self, planned_model: PlannedModel, scheme: str, includes_other_rows: bool = False
    ) -> Predictions:
        """Return a model's out-of-fold predictions under `scheme`.

        With `includes_other_rows`, the subjects with a third diagnosis follow the test subjects.
        """
        split_indices = self.plan.get_split_indices(scheme)
        splits = [self.plan.splits[index] for index in split_indices]
        if includes_other_rows:
            splits = [replace(split, test=np.r_[split.test, split.other_rows]) for split in splits]
        logits = [self.compute_logits(planned_model, index) for index in split_indices]
        return Predictions.from_splits(splits, logits, self.plan.study.target)

    def list_training_curves(self, planned_model: PlannedModel) -> list[dict[str, np.ndarray]]:
        """Return the loss curves of a model's networks; none if they belong to another model."""
        split_indices = [*range(len(self.plan.splits)), None]
        results = [
            result
            for index in split_indices
            for result in self.select_results(planned_model, index).values()
        ]
        is_shared = (
            planned_model.model.probe
            or planned_model.stacked_models
            or planned_model.single_source == "reference"
        )
        return [] if is_shared else [result.curves for result in results if result.curves]


def get_model_logits(planned_model: PlannedModel, result: FitResult) -> np.ndarray:
    """Return the logits of the model's probe if it has one, and otherwise of its classifier."""
    probe = planned_model.model.probe
    return result.probe_logits[probe.name] if probe else result.logits
