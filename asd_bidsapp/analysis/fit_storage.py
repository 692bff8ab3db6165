"""Fit results as safetensors files, for resuming a job and for results from cluster nodes."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from asd_bidsapp.analysis.tasks import FitResult, FitTask, PreprocessingState
from asd_bidsapp.models.predictor import LayerStack
from asd_bidsapp.utils.filesystem import write_file

_ARRAY_FIELDS = ("logits", "held_out_logits", "validation_rows", "feature_weights", "embeddings")
_MAPPING_FIELDS = ("curves", "probe_logits")


def get_fit_result_path(work_directory: Path, task: FitTask) -> Path:
    """Return the path of the stored result of `task`."""
    return work_directory / f"{task.key}.safetensors"


def write_fit_result(path: Path, result: FitResult) -> None:
    """Write `result` to `path`.

    A predictor that is not a `LayerStack` is omitted, because loading it would execute code.
    """
    arrays = {name: getattr(result, name) for name in _ARRAY_FIELDS}
    arrays |= result.preprocessing._asdict()
    arrays["ensemble_weight"] = np.array([result.ensemble_weight])
    for field_name in _MAPPING_FIELDS:
        mapping = getattr(result, field_name)
        arrays |= {f"{field_name}/{key}": values for key, values in mapping.items()}
    if isinstance(result.predictor, LayerStack):
        arrays |= result.predictor.to_arrays("predictor")
    contiguous_arrays = {
        name: np.ascontiguousarray(values) for name, values in arrays.items() if values is not None
    }
    write_file(path, safetensors.numpy.save(contiguous_arrays))


def read_fit_result(path: Path) -> FitResult:
    """Read the result that is stored at `path`."""
    arrays = safetensors.numpy.load_file(path)
    fields: dict[str, Any] = {name: arrays[name] for name in _ARRAY_FIELDS if name in arrays}
    for name in sorted(arrays):
        field_name, _, key = name.partition("/")
        if key:
            fields.setdefault(field_name, {})[key] = arrays[name]
    if "predictor.centre" in arrays:
        fields["predictor"] = LayerStack.from_arrays(arrays, "predictor")
    return FitResult(
        ensemble_weight=arrays["ensemble_weight"].item(),
        preprocessing=PreprocessingState(*map(arrays.get, PreprocessingState._fields)),
        **fields,
    )
