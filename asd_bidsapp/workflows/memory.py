"""Estimate the peak memory of a group-level job before any time series is read.

The coefficients are upper bounds of measured peaks.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asd_bidsapp.config import DEFAULT_FOLDS, GroupSettings, StudyOptions
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.paths import get_file_entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.models.decomposition import MAX_RANK
from asd_bidsapp.models.model import Model
from asd_bidsapp.models.presets import ModelsByName
from asd_bidsapp.stats.splits import choose_repeat_count
from asd_bidsapp.study.runs import read_representative_record
from asd_bidsapp.study.views import (
    OutputIndex,
    View,
    build_output_index,
    select_all_views,
    select_model_views,
)

logger = logging.getLogger(__name__)

MB = 2**20
LIBRARY_BYTES = 400 * MB
PYTORCH_BYTES = 500 * MB
FLOAT32_BYTES = 4


class MemoryEstimate(NamedTuple):
    """Peak memory, as the part that all worker threads share and the part of each worker."""

    shared_bytes: int
    worker_bytes: int


@dataclass(frozen=True)
class _ViewSize:
    subject_count: int
    edge_count: int
    time_series_bytes: int

    @property
    def feature_bytes(self) -> int:
        return FLOAT32_BYTES * self.subject_count * self.edge_count


def compute_worker_count(
    settings: GroupSettings, output_index: OutputIndex, models: ModelsByName
) -> int:
    """Return the largest worker count, at most `nprocs`, whose estimated memory fits `mem_mb`.

    `models` are the models to cross-validate. The other modes ignore them.

    Raises
    ------
    UsageError
        If the estimate for one worker exceeds `settings.mem_mb`.
    """
    requested_count = settings.study.worker_count
    if settings.mem_mb is None:
        return requested_count
    if settings.quality_only:
        estimate = _estimate_quality_memory(settings.study, output_index)
    elif settings.apply_model:
        estimate = _estimate_prediction_memory(settings.study, output_index, settings.apply_model)
    else:
        estimate = _estimate_cross_validation_memory(settings, output_index, models)
    available_bytes = settings.mem_mb * MB - estimate.shared_bytes
    worker_count = min(requested_count, available_bytes // estimate.worker_bytes)
    if worker_count < 1:
        required_mb = (estimate.shared_bytes + estimate.worker_bytes) // MB + 1
        raise UsageError(
            f"This analysis needs about {required_mb:,} MB, which exceeds the job's memory "
            f"(--mem-mb={settings.mem_mb}). Request more memory, or reduce the number of "
            "subjects, models, atlases or regions."
        )
    if worker_count < requested_count:
        logger.info(
            "Using %d of %d CPUs, to fit in %d MB.", worker_count, requested_count, settings.mem_mb
        )
    return worker_count


def _measure_view(output_index: OutputIndex, view: View) -> _ViewSize:
    sidecars = output_index.sidecars_by_view[view]
    region_count = len(read_representative_record(sidecars).regions.names)
    tables = [path.with_suffix(".tsv") for path in sidecars]
    tsv_bytes = sum(table.stat().st_size for table in tables if table.exists())
    return _ViewSize(
        subject_count=len({get_file_entities(path)["sub"] for path in sidecars}),
        edge_count=region_count * (region_count - 1) // 2,
        time_series_bytes=tsv_bytes * 2 // 3,
    )


def _estimate_study_bytes(sizes: Sequence[_ViewSize], keeps_time_series: bool = True) -> int:
    """Sum the connectomes, any time series kept in memory, and the fingerprint comparison."""
    resident_bytes = sum(
        keeps_time_series * size.time_series_bytes + size.feature_bytes for size in sizes
    )
    comparison_bytes = max(3 * FLOAT32_BYTES * size.subject_count**2 for size in sizes)
    return LIBRARY_BYTES + resident_bytes + comparison_bytes


def _estimate_quality_memory(options: StudyOptions, output_index: OutputIndex) -> MemoryEstimate:
    """Estimate for one view at a time: its time series, each run's edges, and a copy for QC-FC."""
    views = select_all_views(
        output_index.sidecars_by_view, options.atlases, options.denoise_strategy
    )
    sizes = {view: _measure_view(output_index, view) for view in views}
    view_bytes = (
        size.time_series_bytes
        + 2 * FLOAT32_BYTES * len(output_index.sidecars_by_view[view]) * size.edge_count
        + size.feature_bytes
        for view, size in sizes.items()
    )
    max_edge_count = max(size.edge_count for size in sizes.values())
    return MemoryEstimate(LIBRARY_BYTES + max(view_bytes), 100 * max_edge_count + MB)


def _estimate_prediction_memory(
    options: StudyOptions, output_index: OutputIndex, model_directory: Path
) -> MemoryEstimate:
    views = select_all_views(
        output_index.sidecars_by_view, options.atlases, options.denoise_strategy
    )
    sizes = [_measure_view(output_index, view) for view in views]
    largest = max(sizes, key=lambda size: size.feature_bytes)
    weight_files = model_directory.glob("*.safetensors")
    weight_bytes = sum(path.stat().st_size for path in weight_files if path.exists())
    shared_bytes = _estimate_study_bytes([largest]) + 2 * largest.feature_bytes + 4 * weight_bytes
    return MemoryEstimate(shared_bytes, 100 * largest.edge_count + MB)


def _estimate_cross_validation_memory(
    settings: GroupSettings, output_index: OutputIndex, models: ModelsByName
) -> MemoryEstimate:
    plan_options = settings.plan
    views_by_model = select_model_views(models, output_index.sidecars_by_view, settings.study)
    sizes = {
        view: _measure_view(output_index, view)
        for model_views in views_by_model.values()
        for view in model_views
    }
    largest = max(sizes.values(), key=lambda size: size.feature_bytes)

    base_models = [
        pair
        for name, model in models.items()
        for pair in model.pair_with_views(views_by_model[name])
    ]
    feature_sets, final_model_bytes = set(), [0]
    for model, view in base_models:
        for connectivity in _list_edge_connectivities(model, plan_options.connectivity):
            feature_sets.add((view, connectivity))
            layer_width = model.classifier.count_weights_per_feature(sizes[view].subject_count)
            final_model_bytes.append(FLOAT32_BYTES * sizes[view].edge_count * layer_width)

    if settings.study.reference:  # its features, and their copy stacked under the target study's
        reference_index = build_output_index(settings.study.reference, Selection({}))
        atlases = {view.atlas for view in sizes}
        reference_sizes = [
            _measure_view(reference_index, view)
            for view in reference_index.sidecars_by_view
            if view.atlas in atlases
        ]
        largest = max([largest, *reference_sizes], key=lambda size: size.feature_bytes)
        final_model_bytes.append(
            len(sizes) * (largest.time_series_bytes + 2 * largest.feature_bytes)
        )

    subject_count, edge_count = largest.subject_count, largest.edge_count
    classifiers = [model.classifier for model, _ in base_models]
    uses_tangent = "tangent" in plan_options.connectivity
    repeat_count = plan_options.repeats or choose_repeat_count(subject_count)
    fold_count = (plan_options.folds or DEFAULT_FOLDS) * repeat_count

    shared_bytes = _estimate_study_bytes(
        list(sizes.values()), keeps_time_series=settings.study.no_cache or uses_tangent
    )
    shared_bytes += sum(
        sizes[view].feature_bytes
        for view, connectivity in feature_sets
        if connectivity != "logeuclid"
    )
    shared_bytes += largest.feature_bytes  # the Pearson edges, for QC-FC
    shared_bytes += sum(final_model_bytes) + 2 * max(final_model_bytes)  # saving makes two copies
    shared_bytes += (FLOAT32_BYTES * fold_count + 400) * edge_count  # fold weights and `edges.tsv`
    if any(classifier.uses_pytorch for classifier in classifiers):
        shared_bytes += PYTORCH_BYTES

    fold_bytes = 64 * subject_count * min(subject_count, MAX_RANK) + 100 * edge_count + 20 * MB
    fold_bytes += 3 * FLOAT32_BYTES * subject_count**2  # Gram matrix, imputed and projected
    fold_bytes += max(
        classifier.estimate_memory_bytes(subject_count, edge_count) for classifier in classifiers
    )
    if uses_tangent:  # each fold has separate features, and those of the next folds are queued
        fold_bytes += 3 * largest.feature_bytes
    return MemoryEstimate(shared_bytes, fold_bytes)


def _list_edge_connectivities(model: Model, requested: Sequence[str]) -> Sequence[str]:
    """Return the connectivity measures whose edges `model` reads: `requested`, or its defaults."""
    defaults = [recipe.connectivity for recipe in model.recipes if recipe.produces_edges]
    return (requested or defaults) if defaults else []
