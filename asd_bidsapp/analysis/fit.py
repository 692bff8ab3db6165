"""Run fit tasks in the current process, from scratch or by adapting an initial state.

Every executor calls this code, so all give the same results.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import joblib
import numpy as np

from asd_bidsapp.analysis.tasks import FitResult, FitTask, PreprocessingState
from asd_bidsapp.models.base import Fit, Runtime, TrainingSet
from asd_bidsapp.models.domain_adaptation import DomainAdapter
from asd_bidsapp.models.predictor import LayerStack
from asd_bidsapp.utils.parallel import map_in_threads


def group_into_batches(tasks: Sequence[FitTask]) -> list[list[FitTask]]:
    """Group consecutive tasks of one base learner, which share features and can train together.

    Tasks with permuted labels form separate batches.
    """
    return [
        list(batch)
        for _, batch in groupby(tasks, key=lambda task: (task.member, task.permutation_index > 0))
    ]


def fit_batch(tasks: Sequence[FitTask], runtime: Runtime) -> Iterator[FitResult]:
    """Train one base learner from scratch on each of `tasks`, and yield the results in order."""
    pending: deque[tuple[TrainingSet, PreprocessingState]] = deque()

    def iterate_training_sets() -> Iterator[TrainingSet]:
        # Lazily, because each fold may have its own features. A fold's permutations share them.
        for _, fold_tasks in groupby(tasks, key=lambda task: (task.split_index, task.subset_index)):
            first_task, *permuted_tasks = fold_tasks
            training, preprocessing = first_task.build_training_set(runtime.worker_count)
            for task in (first_task, *permuted_tasks):
                pending.append((replace(training, labels=task.labels), preprocessing))
                yield pending[-1][0]

    if runtime.checkpoint_directory:
        batch_key = joblib.hash((tasks[0].member, tasks[0].inputs.key, tasks[0].seed))
        runtime = replace(runtime, checkpoint_directory=runtime.checkpoint_directory / batch_key)
    fits = tasks[0].member.classifier.fit_many(iterate_training_sets(), runtime)
    for task, fit in zip(tasks, fits, strict=True):
        training, preprocessing = pending.popleft()
        probe_logits = _run_probes(task, fit, training, runtime.worker_count)
        yield _build_fit_result(task, fit, probe_logits, preprocessing)


def _run_probes(
    task: FitTask, fit: Fit, training: TrainingSet, worker_count: int
) -> dict[str, np.ndarray]:
    """Return the logits of each probe of `task`, by name."""
    if not task.probes:  # the common case, which needs no thread pool
        return {}
    logits = map_in_threads(
        lambda probe: probe.compute_logits(fit, training), task.probes, worker_count
    )
    return dict(zip([probe.name for probe in task.probes], logits, strict=True))


def _build_fit_result(
    task: FitTask, fit: Fit, probe_logits: dict[str, np.ndarray], preprocessing: PreprocessingState
) -> FitResult:
    """Reduce `fit` to what the evaluation needs, for the rows of the target study."""
    target_rows = slice(task.inputs.target_row_count)

    def mask_logits(logits: np.ndarray) -> np.ndarray:
        return np.where(task.inputs.has_data, logits, np.nan)[target_rows]

    weights = (
        fit.predictor.compute_feature_weights() if fit.predictor and task.stores_weights else None
    )
    result = FitResult(
        logits=mask_logits(fit.logits),
        held_out_logits=fit.held_out_logits,
        ensemble_weight=fit.ensemble_weight,
        curves={} if task.permutation_index else fit.curves,
        validation_rows=fit.validation_rows,
        probe_logits={name: mask_logits(logits) for name, logits in probe_logits.items()},
        feature_weights=None if weights is None else weights.astype(np.float32),
    )
    if task.split_index is not None:
        return result
    embeddings = None
    if fit.encoder:
        embeddings = np.tanh(fit.encoder.compute_cohort_outputs()[target_rows]).astype(np.float32)
    return replace(
        result,
        predictor=fit.predictor and (fit.predictor.to_layer_stack() or fit.predictor),
        embeddings=embeddings,
        preprocessing=preprocessing,
    )


def prepare_adaptation(reference_task: FitTask, worker_count: int) -> DomainAdapter:
    """Compute the terms shared by all tasks whose `initial_state` is `reference_task`."""
    training, _ = reference_task.build_training_set(worker_count)
    return DomainAdapter.from_features(
        training.features, reference_task.inputs.target_row_count, training.rows
    )


def adapt_batch(
    tasks: Sequence[FitTask], initial_result: FitResult, adaptation: DomainAdapter
) -> Iterator[FitResult]:
    """Yield a result for each of `tasks`, from the result of their common `initial_state`."""
    for task in tasks:
        yield _adapt_to_fold(task, initial_result, adaptation)


def _adapt_to_fold(
    task: FitTask, initial_result: FitResult, adaptation: DomainAdapter
) -> FitResult:
    fold = task.rows, task.labels, task.strata, task.groups
    adapted = adaptation.fit(initial_result.logits, *fold)
    result = FitResult(
        logits=adapted.logits[:, 0],
        held_out_logits=adapted.held_out_logits[:, 0],
        ensemble_weight=initial_result.ensemble_weight,
        probe_logits={
            name: adaptation.fit(logits, *fold).logits[:, 0]
            for name, logits in initial_result.probe_logits.items()
        },
    )
    if task.split_index is not None and not task.stores_weights:
        return result

    scale = adapted.reference_factor.item()
    target_weights = adaptation.compute_feature_weights(adapted.dual_coefficients[:, 0])
    if task.stores_weights and initial_result.feature_weights is not None:
        feature_weights = scale * initial_result.feature_weights + target_weights
        result = replace(result, feature_weights=feature_weights.astype(np.float32))
    if task.split_index is not None:
        return result

    result = replace(
        result,
        curves=initial_result.curves,
        embeddings=initial_result.embeddings,
        preprocessing=initial_result.preprocessing,
    )
    if not isinstance(initial_result.predictor, LayerStack):
        return result
    predictor = replace(initial_result.predictor.rescale(scale), shortcut=target_weights)
    # Shift the bias, so that the predictor reproduces the adapted logits.
    features = adaptation.reference_projection.features.values[task.rows]
    offset = np.mean(predictor.predict_logits(features) - result.logits[task.rows])
    return replace(result, predictor=predictor.rescale(1, -offset))
