"""Adapter for scikit-learn classifiers, regressors and pipelines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.base import BaseClassifier, Fit, Runtime, TrainingSet
from asd_bidsapp.models.predictor import Predictor
from asd_bidsapp.utils.parallel import map_in_threads


@dataclass(frozen=True, eq=False)
class ScikitLearnClassifier(BaseClassifier):
    """A scikit-learn `estimator`, calibrated on five inner folds.

    The calibration preserves the order of the estimator's scores.
    """

    estimator: Any

    def __post_init__(self) -> None:
        from sklearn.frozen import FrozenEstimator

        required_methods = ("fit", "predict", "get_params")
        is_class = isinstance(self.estimator, type)
        if is_class or not all(hasattr(self.estimator, method) for method in required_methods):
            raise UsageError(
                f"{self.estimator!r} is not a valid model. Pass a preset name such as 'dae', or "
                "a scikit-learn classifier instance such as LogisticRegression()."
            )
        components = [self.estimator, *self.estimator.get_params().values()]
        if any(isinstance(component, FrozenEstimator) for component in components):
            raise UsageError(
                "The classifier is or contains a FrozenEstimator, which may have been trained on "
                "test subjects. Pass an estimator that can be refitted in each training fold."
            )

    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each training set, in order, using `runtime.worker_count` threads."""
        return map_in_threads(self._fit, training_sets, runtime.worker_count)

    @property
    def supports_regression(self) -> bool:
        """Whether `estimator` is a regressor."""
        from sklearn.base import is_regressor

        return is_regressor(self.estimator)

    def describe(self) -> str:
        """Return the sentence for the methods text."""
        estimator = " ".join(repr(self.estimator).split())
        return f"Its estimator was {estimator}, through scikit-learn (Pedregosa et al., 2011)."

    def _fit(self, training_set: TrainingSet) -> Fit:
        inputs, labels = training_set.features.values[training_set.rows], training_set.labels
        seed = int(training_set.create_rng("scikit-learn").integers(2**31))
        folds = training_set.assign_inner_folds(5)
        held_out_scores = np.empty(len(labels))
        for fold in np.unique(folds):
            is_held_out = folds == fold
            estimator = self._fit_clone(inputs[~is_held_out], labels[~is_held_out], seed)
            held_out_scores[is_held_out] = _compute_decision_scores(estimator, inputs[is_held_out])
        slope, midpoint = training_set.target.fit_calibration(held_out_scores, labels)
        estimator = self._fit_clone(inputs, labels, seed)
        predictor = CalibratedEstimator(estimator, float(slope), float(midpoint))
        logits = predictor.predict_logits(training_set.features.values)
        return Fit(logits, predictor, held_out_logits=slope * (held_out_scores - midpoint))

    def _fit_clone(self, inputs: np.ndarray, labels: np.ndarray, seed: int) -> Any:
        """Fit a clone of the estimator, with `seed` for each `random_state` that is None."""
        from sklearn.base import clone

        estimator = clone(self.estimator)
        parameters = estimator.get_params()
        unseeded_names = [
            name
            for name in parameters
            if name.endswith("random_state") and parameters[name] is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded_names, seed))
        estimator.fit(inputs.copy(), labels)
        return estimator


@dataclass(frozen=True)
class CalibratedEstimator(Predictor):
    """A fitted scikit-learn estimator with an affine calibration of its scores."""

    estimator: Any
    slope: float
    midpoint: float

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the log odds of being a case, at equal priors, for each row of `features`."""
        return self.slope * (_compute_decision_scores(self.estimator, features) - self.midpoint)


def _compute_decision_scores(estimator: Any, inputs: np.ndarray) -> np.ndarray:
    # A pipeline step with `copy=False` would modify the features that all folds share.
    inputs = inputs.copy()
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(inputs)
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(inputs)[:, 1]
    return estimator.predict(inputs).astype(float)
