"""The file format of a saved model: safetensors and JSON, so that loading executes no code.

Version 2 added a base learner's `Merit` (its ensemble weight), a `regression` and a `basis` before
its layers, and a `shortcut` parallel to them. Version 3 normalises the recipe of the mean
connectome and the fingerprints, and adds each base learner's `Sampling` and `edge_means`. For
earlier versions, those two are derived on reading. Version 3 may also have a continuous `Target`,
a `ConfoundTerm`, and the out-of-fold probabilities of each class.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Meta, Struct
from safetensors import SafetensorError

from asd_bidsapp import __version__
from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.io.derivatives.paths import MODEL_DESCRIPTION_FILE, MODEL_WEIGHTS_FILE
from asd_bidsapp.io.derivatives.saved_model import SavedMember, SavedModel
from asd_bidsapp.io.derivatives.sidecar import ABIDE_REPETITION_TIMES, Denoising
from asd_bidsapp.io.derivatives.summary import DEFAULT_CONTROL_NAME
from asd_bidsapp.io.pass_band import ABIDE_STRATEGY_PATTERN, get_pass_band
from asd_bidsapp.models.predictor import LayerStack
from asd_bidsapp.models.transforms import RegressOut
from asd_bidsapp.stats.target import PROBABILITY_DECIMALS
from asd_bidsapp.timeseries.connectivity import Recipe
from asd_bidsapp.timeseries.graph_features import GraphFeatures
from asd_bidsapp.timeseries.resampling import (
    MAX_SAMPLING_INTERVAL,
    REPETITION_TIME_TOLERANCE,
    PassBand,
    Sampling,
)
from asd_bidsapp.utils.filesystem import read_json, translate_read_errors


def upgrade_member(
    member: SavedMember, reference_ranges: Mapping[str, tuple[float, float]]
) -> SavedMember:
    """Return `member` with a sampling that leaves runs like its training runs unchanged.

    `predictor.centre` is the training mean of the features, so it is used as `edge_means`.
    """
    has_edges = member.recipe is not None and member.recipe.marks_missing_edges
    return replace(
        member,
        edge_means=member.predictor.centre if has_edges else None,
        sampling=_derive_sampling(member, reference_ranges.get("repetition_time")),
    )


def _derive_sampling(
    member: SavedMember, repetition_time_range: tuple[float, float] | None
) -> Sampling | None:
    if repetition_time_range:
        interval = sum(repetition_time_range) / 2
    elif ABIDE_STRATEGY_PATTERN.fullmatch(member.denoising.name):
        shortest, *_, longest = sorted(ABIDE_REPETITION_TIMES)
        repetition_time_range = (
            shortest / REPETITION_TIME_TOLERANCE,
            longest * REPETITION_TIME_TOLERANCE,
        )
        interval = MAX_SAMPLING_INTERVAL
    else:
        return None
    high_pass, low_pass = get_pass_band(member.denoising) or PassBand()
    return Sampling(
        interval, high_pass, min(low_pass, 0.5 / interval), native_range=repetition_time_range
    )


MODEL_FORMAT_NAME = "asd-bidsapp model"
FORMAT_VERSION = 3
CONFOUND_TERM_PREFIX = "confound_term"
CLASS_PROBABILITY_KEYS = ("control_probabilities", "case_probabilities")
MODEL_ERROR_HINT = "Specify a model directory, such as group/main/models/dae, or copy it again."


class _RecipeSchema(Struct, rename="pascal"):
    connectivity: str
    window: Annotated[int, Meta(gt=1)] | None
    threshold: str | None = msgspec.field(name="Condition")
    """The threshold of graph features; None for edges."""
    is_normalised: bool = False


class _SamplingSchema(Struct, rename="pascal"):
    interval: Annotated[float, Meta(ge=0.01, le=100)]
    high_pass: Annotated[float, Meta(ge=0)]
    low_pass: Annotated[float, Meta(gt=0)]
    native_range: tuple[float, float] | None


class _MemberSchema(Struct, rename="pascal"):
    recipe: _RecipeSchema | None
    confounds: tuple[str, ...]
    denoising: Denoising
    regions: Regions
    ensemble_weight: Annotated[float, Meta(gt=0)] = msgspec.field(name="Merit", default=1.0)
    regressed_out: tuple[str, ...] = ()
    sampling: _SamplingSchema | None = None


class _TrainingSchema(Struct):
    n: int
    n_cases: int
    sites: int
    n_reference: int = 0


class _ModelSchema(Struct, kw_only=True, rename="pascal"):
    """The contents of `model.json`."""

    format: str
    format_version: int
    software_version: str
    name: str
    summary: str
    case_name: str
    window: Annotated[int, Meta(gt=1)]
    training: _TrainingSchema
    within: str | None = None
    scores: list[dict[str, str | float | int | None]]
    reference_ranges: dict[str, tuple[float, float]] = msgspec.field(name="UsualRanges")
    weights_hash: str = msgspec.field(name="WeightsSHA256")
    fingerprints_hash: str | None = msgspec.field(name="FingerprintsSHA256", default=None)
    members: Annotated[list[_MemberSchema], Meta(min_length=1)]
    scan_hashes: list[str]
    variables: tuple[str, ...] = ()
    control_name: str = DEFAULT_CONTROL_NAME
    reference_name: str = ""
    training_accuracy: dict[str, int] | None = None
    target: str | None = None
    confound_term: _MemberSchema | None = None


def serialise_model(model: SavedModel) -> dict[str, bytes]:
    """Return the contents of the weights file and of `model.json`, by file name."""
    arrays = {"mean_connectome": model.mean_connectome}
    for index, member in enumerate(model.members):
        arrays |= member.predictor.to_arrays(str(index))
        if member.extractor_state is not None:
            arrays[f"{index}.learned"] = member.extractor_state
        if member.edge_means is not None:
            arrays[f"{index}.edge_means"] = member.edge_means
        if member.regression:
            arrays[f"{index}.regression"] = member.regression.parameters
    if model.confound_term:
        arrays |= model.confound_term.predictor.to_arrays(CONFOUND_TERM_PREFIX)
    if model.class_probabilities:
        arrays |= zip(CLASS_PROBABILITY_KEYS, model.class_probabilities, strict=True)
    weights = safetensors.numpy.save(
        {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in arrays.items()}
    )
    description = _ModelSchema(
        format=MODEL_FORMAT_NAME,
        format_version=FORMAT_VERSION,
        software_version=__version__,
        name=model.name,
        summary=model.description,
        case_name=model.case_name,
        window=model.window,
        training=_TrainingSchema(**model.training),
        within=model.within,
        scores=[dict(row) for row in model.metrics],
        reference_ranges=model.reference_ranges,
        weights_hash=hashlib.sha256(weights).hexdigest(),
        fingerprints_hash=model.fingerprints_hash,
        members=[_encode_member(member) for member in model.members],
        scan_hashes=sorted(model.scan_hashes),
        variables=model.variables,
        control_name=model.control_name,
        reference_name=model.reference_name,
        training_accuracy=dict(model.training_accuracy) if model.training_accuracy else None,
        target=model.target_name,
        confound_term=_encode_member(model.confound_term) if model.confound_term else None,
    )
    return {
        MODEL_WEIGHTS_FILE: weights,
        MODEL_DESCRIPTION_FILE: msgspec.json.format(msgspec.json.encode(description)),
    }


def _encode_member(member: SavedMember) -> _MemberSchema:
    recipe = member.recipe
    threshold = recipe.threshold if isinstance(recipe, GraphFeatures) else None
    return _MemberSchema(
        recipe=_RecipeSchema(recipe.connectivity, recipe.window, threshold, recipe.is_normalised)
        if recipe
        else None,
        confounds=member.confounds,
        denoising=member.denoising,
        # `training_subjects` contains subject identifiers, which a saved model must not disclose.
        regions=msgspec.structs.replace(member.regions, training_subjects=()),
        ensemble_weight=member.ensemble_weight,
        sampling=_SamplingSchema(**asdict(member.sampling)) if member.sampling else None,
        regressed_out=member.regression.columns if member.regression else (),
    )


def read_model(model_directory: Path) -> SavedModel:
    """Read and validate a saved model, converting earlier format versions.

    Raises
    ------
    AppError
        If a file is missing, corrupt or inconsistent, or has a later format version.
    """
    path = model_directory / MODEL_DESCRIPTION_FILE
    with translate_read_errors(
        path, "asd-bidsapp model", MODEL_ERROR_HINT, KeyError, TypeError, UsageError
    ):
        path.stat()
        content = read_json(path)
        if content.get("Format") != MODEL_FORMAT_NAME:
            raise ValueError(
                f"its Format is not {MODEL_FORMAT_NAME!r}, so another program wrote it"
            )
        if content["FormatVersion"] > FORMAT_VERSION:
            raise DataError(
                f"{path} has FormatVersion {content['FormatVersion']}, and this version reads up "
                f"to {FORMAT_VERSION}. Upgrade to a later asd-bidsapp to read it."
            )
        description = msgspec.convert(content, _ModelSchema)
        arrays = _read_weights(model_directory / MODEL_WEIGHTS_FILE, description.weights_hash)
        members = [
            _decode_member(schema, str(index), arrays)
            for index, schema in enumerate(description.members)
        ]
        if description.format_version < 3:
            members = [upgrade_member(member, description.reference_ranges) for member in members]
        term = description.confound_term
        default_within = "sites" if description.training.sites > 1 else ""
        model = SavedModel(
            name=description.name,
            description=description.summary,
            case_name=description.case_name,
            members=members,
            window=description.window,
            training=msgspec.structs.asdict(description.training),
            within=default_within if description.within is None else description.within,
            metrics=[_decode_metrics(row) for row in description.scores],
            scan_hashes=frozenset(description.scan_hashes),
            fingerprints_hash=description.fingerprints_hash,
            mean_connectome=arrays["mean_connectome"],
            is_normalised=description.format_version >= 3,
            first_view=members[0].view,
            reference_ranges=description.reference_ranges,
            variables=description.variables,
            control_name=description.control_name,
            reference_name=description.reference_name,
            training_accuracy=description.training_accuracy,
            target_name=description.target,
            confound_term=_decode_member(term, CONFOUND_TERM_PREFIX, arrays) if term else None,
            class_probabilities=_decode_class_probabilities(arrays),
        )
        _validate_model(model)
    return model


def _read_weights(path: Path, expected_hash: str) -> dict[str, np.ndarray]:
    with translate_read_errors(path, "weights file", MODEL_ERROR_HINT, SafetensorError):
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != expected_hash:
            raise ValueError(f"its checksum differs from WeightsSHA256 in {MODEL_DESCRIPTION_FILE}")
        arrays = safetensors.numpy.load(content)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("some weights are NaN or infinite")
    return arrays


def _decode_class_probabilities(
    arrays: Mapping[str, np.ndarray],
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return both arrays at their decimal precision, so that equal probabilities tie."""
    if CLASS_PROBABILITY_KEYS[0] not in arrays:
        return None
    controls, cases = (
        arrays[key].astype(float).round(PROBABILITY_DECIMALS) for key in CLASS_PROBABILITY_KEYS
    )
    if not (controls.ndim == cases.ndim == 2 and controls.size and cases.size):
        raise ValueError("the out-of-fold probabilities are not two non-empty matrices")
    return controls, cases


def _decode_metrics(row: Mapping[str, Any]) -> dict[str, Any]:
    """Convert null metrics to NaN. The unary plus raises `TypeError` for one that is a string."""
    labels = {name: str(row[name]) for name in ("model", "scheme")}
    numbers = {name: value for name, value in row.items() if name not in labels}
    return labels | {name: np.nan if value is None else +value for name, value in numbers.items()}


def _decode_member(
    schema: _MemberSchema, prefix: str, arrays: Mapping[str, np.ndarray]
) -> SavedMember:
    columns = schema.regressed_out
    return SavedMember(
        regression=RegressOut(columns, arrays[f"{prefix}.regression"]) if columns else None,
        regions=schema.regions,
        denoising=schema.denoising,
        predictor=LayerStack.from_arrays(arrays, prefix),
        ensemble_weight=schema.ensemble_weight,
        recipe=_decode_recipe(schema.recipe) if schema.recipe else None,
        extractor_state=arrays.get(f"{prefix}.learned"),
        edge_means=arrays.get(f"{prefix}.edge_means"),
        sampling=Sampling(**msgspec.structs.asdict(schema.sampling)) if schema.sampling else None,
        confounds=schema.confounds,
    )


def _decode_recipe(schema: _RecipeSchema) -> Recipe:
    factory = (
        Recipe if schema.threshold is None else partial(GraphFeatures, threshold=schema.threshold)
    )
    return factory(schema.connectivity, schema.window, is_normalised=schema.is_normalised)


def _validate_model(model: SavedModel) -> None:
    """Raise `ValueError` if the names or the array shapes of `model` are invalid."""
    n_edges = Recipe("logeuclid").count_features(len(model.members[0].regions.names))
    if model.mean_connectome.shape != (n_edges,):
        raise ValueError(
            f"mean_connectome has shape {model.mean_connectome.shape}, not ({n_edges},)"
        )
    for member in filter(None, [*model.members, model.confound_term]):
        labels = (member.regions.atlas, member.denoising.name, *member.denoising.options)
        if not all(re.fullmatch(r"[^\x00-\x1f\x7f]+", label) for label in labels):
            raise ValueError("an atlas or denoising name is empty or contains control characters")
        recipe, predictor = member.recipe, member.predictor
        if recipe and recipe.requires_fitting != (member.extractor_state is not None):
            raise ValueError(
                f"the stored feature state does not match connectivity {recipe.connectivity!r}"
            )
        n_inputs = (
            recipe.count_features(len(member.regions.names)) if recipe else len(member.confounds)
        )
        matrices = [weights for weights, _ in predictor.layers]
        widths = [len(biases) for _, biases in predictor.layers]
        if predictor.basis is not None:
            matrices, widths = [predictor.basis, *matrices], [predictor.basis.shape[-1], *widths]
        shapes = [predictor.centre.shape, *(matrix.shape for matrix in matrices)]
        regression = member.regression
        if regression and regression.parameters.shape != (len(regression.columns), 1 + n_inputs):
            raise ValueError(f"the regression coefficients do not match its {n_inputs} inputs")
        if member.edge_means is not None and member.edge_means.shape != (n_inputs,):
            raise ValueError(f"the edge means do not match its {n_inputs} inputs")
        if predictor.shortcut is not None and predictor.shortcut.shape != (n_inputs,):
            raise ValueError(f"the shortcut weights do not match its {n_inputs} inputs")
        if shapes != [(n_inputs,), *pairwise([n_inputs, *widths])] or widths[-1:] != [1]:
            raise ValueError(f"the layer shapes do not map its {n_inputs} inputs to one output")
