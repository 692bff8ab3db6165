"""Fitted classifiers, which compute log odds from features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count, takewhile
from typing import Protocol

import numpy as np

from asd_bidsapp.models.decomposition import Array, InputSpace
from asd_bidsapp.stats.target import Target

Layer = tuple[np.ndarray, np.ndarray]
"""Weights of shape (n_inputs, n_outputs), and biases of shape (n_outputs,)."""


class Predictor(Protocol):
    """A fitted classifier, optionally with feature weights and a serialisable form."""

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the log odds of being a case, at equal priors, for each row of `features`."""

    def compute_feature_weights(self) -> np.ndarray | None:
        """Return one weight for each feature, or None if the predictor has no weights."""
        return None

    def to_layer_stack(self) -> "LayerStack | None":
        """Return an equivalent `LayerStack`, or None if the predictor cannot be saved."""
        return None


def apply_layers(layers: Sequence[Layer], inputs: np.ndarray) -> np.ndarray:
    """Apply `layers` to `inputs`, with tanh between consecutive layers."""
    for depth, (weights, biases) in enumerate(layers):
        inputs = (np.tanh(inputs) if depth else inputs) @ weights + biases
    return inputs


@dataclass(frozen=True)
class LayerStack(Predictor):
    """Dense layers on centred features, as arrays that are saved and applied with NumPy only."""

    centre: np.ndarray
    layers: list[Layer]
    basis: np.ndarray | None = None
    """Projection of shape (n_features, n_components) before the layers, if it saves space."""
    shortcut: np.ndarray | None = None
    """Skip connection of shape (n_features,): the correction from domain adaptation."""

    def compute_outputs(self, features: np.ndarray) -> np.ndarray:
        """Return the last layer's outputs. A NaN feature is replaced with its training mean."""
        inputs = np.nan_to_num(features - self.centre, copy=False)
        outputs = apply_layers(self.layers, inputs if self.basis is None else inputs @ self.basis)
        return outputs if self.shortcut is None else outputs + inputs @ self.shortcut[:, None]

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the log odds of being a case, at equal priors, for each row of `features`."""
        return self.compute_outputs(features)[:, 0]

    def to_layer_stack(self) -> "LayerStack":
        """Return `self`."""
        return self

    def rescale(self, factor: float, offset: float = 0.0) -> "LayerStack":
        """Return a stack whose output is `factor` times that of this one, plus `offset`."""
        *hidden_layers, (weights, biases) = self.layers
        return replace(
            self,
            layers=[*hidden_layers, (weights * factor, biases * factor + offset)],
            shortcut=None if self.shortcut is None else self.shortcut * factor,
        )

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to save, with keys that start with `prefix`."""
        arrays = {f"{prefix}.centre": self.centre}
        if self.basis is not None:
            arrays[f"{prefix}.basis"] = self.basis
        if self.shortcut is not None:
            arrays[f"{prefix}.shortcut"] = self.shortcut
        for depth, (weights, biases) in enumerate(self.layers):
            arrays |= {f"{prefix}.{depth}.weights": weights, f"{prefix}.{depth}.biases": biases}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "LayerStack":
        """Rebuild the stack that `to_arrays` stored under `prefix`."""
        depths = takewhile(lambda depth: f"{prefix}.{depth}.weights" in arrays, count())
        layers = [(arrays[f"{prefix}.{d}.weights"], arrays[f"{prefix}.{d}.biases"]) for d in depths]
        basis, shortcut = arrays.get(f"{prefix}.basis"), arrays.get(f"{prefix}.shortcut")
        return cls(arrays[f"{prefix}.centre"], layers, basis, shortcut)


@dataclass(frozen=True)
class ProjectedLayers(Predictor):
    """Dense layers whose inputs are the coordinates of `space`, as in training."""

    space: InputSpace
    layers: list[Layer]

    def compute_cohort_outputs(self) -> np.ndarray:
        """Return the last layer's outputs for every row of `space.coordinates`."""
        return apply_layers(self.layers, self.space.coordinates)

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the log odds of being a case, at equal priors, for each row of `features`."""
        return self.to_layer_stack().predict_logits(features)

    def compute_feature_weights(self) -> np.ndarray:
        """Return the product of the weight matrices, in feature space."""
        reversed_weights = [weights for weights, _ in reversed(self.layers)]
        product = reduce(lambda later, earlier: earlier @ later, reversed_weights)
        return self.space.project_to_feature_space(product)[:, 0]

    def to_layer_stack(self) -> LayerStack:
        """Return equivalent layers whose inputs are the features."""
        (weights, biases), *later_layers = self.layers
        centre, (component_count, unit_count) = self.space.compute_centre(), weights.shape
        # Keep the first layer factorised if that is smaller: expanded, it could take gigabytes.
        if component_count < min(unit_count, len(centre)):
            return LayerStack(
                centre, self.layers, self.space.project_to_feature_space(np.eye(component_count))
            )
        return LayerStack(
            centre, [(self.space.project_to_feature_space(weights), biases), *later_layers]
        )


def calibrate_output_layer(
    weights: Array, bias: Array, outputs: np.ndarray, labels: np.ndarray, target: Target
) -> tuple[tuple[Array, Array], np.ndarray]:
    """Rescale an output layer, and its held-out `outputs`, to give the scores of `target`."""
    slope, midpoint = map(float, target.fit_calibration(outputs, labels))
    return (weights * slope, (bias - midpoint) * slope), slope * (outputs.astype(float) - midpoint)


def average_logits(
    member_logits: Sequence[np.ndarray], ensemble_weights: Sequence[float]
) -> np.ndarray:
    """Return each subject's weighted mean of `member_logits`, ignoring non-finite values."""
    logits = np.stack(member_logits, axis=-1)
    weights = np.where(np.isfinite(logits), ensemble_weights, 0)
    weight_sums = weights.sum(axis=-1, keepdims=True)
    weights = weights / np.where(weight_sums > 0, weight_sums, 1)
    return (np.nan_to_num(logits) * weights).sum(axis=-1)
