"""The presets of `--models` as scikit-learn estimators on a feature matrix."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from asd_bidsapp.models.base import DEFAULT_SEED, Runtime, TrainingSet
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.model import Ensemble, Model
from asd_bidsapp.models.predictor import average_logits
from asd_bidsapp.models.presets import build_presets
from asd_bidsapp.stats.splits import count_minority_groups
from asd_bidsapp.stats.target import BinaryTarget, ContinuousTarget, Target

MIN_CLASS_SIZE = 2
"""Calibration needs held-out scores, so each class must have a second independent subject."""


class CalibratedClassifier(ClassifierMixin, BaseEstimator):
    """Base class whose `decision_function` is the log odds of `classes_[1]`, at equal priors."""

    classes_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of `classes_[1]`."""
        raise NotImplementedError

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the class probabilities, at equal priors.

        Parameters
        ----------
        X : array-like or sequence, of length n_subjects
            Input as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_subjects, 2)
            The columns are in the order of `classes_`.
        """
        logits = self.decision_function(X)
        return expit(np.column_stack([-logits, logits]))

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable class of each subject.

        Parameters
        ----------
        X : array-like or sequence, of length n_subjects
            Input as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_subjects,)

        Raises
        ------
        ValueError
            If a subject is out of distribution.
        """
        logits = self.decision_function(X)
        if np.isnan(logits).any():
            raise ValueError(
                f"X[{np.isnan(logits).argmax()}] is far outside the training distribution, and has "
                "no class. Use predict_proba, which returns NaN for it."
            )
        return self.classes_[(logits > 0).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class _PresetEstimator(BaseEstimator):
    """The training and scoring that `Classifier` and `Regressor` share."""

    def __init__(
        self, model: str = "dae", device: str = "auto", random_state: Any = DEFAULT_SEED
    ) -> None:
        self.model = model
        self.device = device
        self.random_state = random_state

    def encode(self, X: Any) -> np.ndarray:
        """Return the embeddings of the pretrained autoencoder, which was trained without labels.

        Parameters
        ----------
        X : array or DataFrame of shape (n_subjects, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_subjects, n_units)

        Raises
        ------
        ValueError
            If `model` has no pretrained autoencoder.
        """
        features = self._validate_features(X)
        if self.encoder_ is None:
            raise ValueError(f"model={self.model!r} has no autoencoder. Use a model such as 'dae'.")
        return np.tanh(self.encoder_.compute_outputs(features))

    def _select_preset(
        self, available_models: Mapping[str, Model | Ensemble | None]
    ) -> Model | Ensemble:
        """Return the preset `model`, which must need nothing but one feature matrix."""
        models = {
            name: model
            for name, model in available_models.items()
            if model and not (model.is_stacked or getattr(model, "probe", None))
        }
        if self.model not in models:
            raise ValueError(f"model={self.model!r} is invalid. Use one of {list(models)}.")
        return models[self.model]

    def _fit_preset(
        self,
        preset: Model | Ensemble,
        X: np.ndarray,
        labels: np.ndarray,
        groups: Any,
        target: Target,
    ) -> Self:
        rows = np.arange(len(labels))
        groups = rows if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        if count_minority_groups(target.stratify_labels(labels), groups) < MIN_CLASS_SIZE:
            raise ValueError(
                f"y has one class, or one half, with fewer than {MIN_CLASS_SIZE} unrelated "
                f"subjects (n_samples={len(labels)}). Each needs at least {MIN_CLASS_SIZE}."
            )
        training_set = TrainingSet(
            Features(X), rows, labels, groups, self._resolve_seed(), target=target
        )
        fits = [
            fit
            for model, _ in preset.pair_with_views([None])
            for fit in model.classifier.fit_many([training_set], Runtime(self.device))
        ]
        self.predictors_ = [fit.predictor.to_layer_stack() for fit in fits if fit.predictor]
        self.ensemble_weights_ = [fit.ensemble_weight for fit in fits]
        self.encoder_ = fits[0].encoder.to_layer_stack() if fits[0].encoder else None
        return self

    def _compute_scores(self, X: Any) -> np.ndarray:
        features = self._validate_features(X)
        return average_logits(
            [stack.predict_logits(features) for stack in self.predictors_ if stack],
            self.ensemble_weights_,
        )

    def _validate_features(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        finiteness = self._get_finiteness_rule()
        return validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite=finiteness)

    def _get_finiteness_rule(self) -> bool | str:
        return "allow-nan" if self.model == "confounds" else True

    def _resolve_seed(self) -> int:
        # An integer is used directly, as `--random-seed` is.
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.model == "confounds"
        return tags


class Classifier(CalibratedClassifier, _PresetEstimator):
    """The classifier of a `--models` preset, on a feature matrix.

    Parameters
    ----------
    model : str, default "dae"
        The name of the preset.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        The device on which networks are trained.
    random_state : int, RandomState or None, default 0
        The random seed. An integer has the same effect as `--random-seed`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The two labels, sorted. As in scikit-learn, scores refer to the second: with "ASD" and
        "control", the probability of ASD is column 0 of `predict_proba`.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train and calibrate the classifier.

        Parameters
        ----------
        X : array or DataFrame of shape (n_subjects, n_features)
            The features.
        y : array of shape (n_subjects,)
            Labels with any two distinct values.
        groups : array of shape (n_subjects,), optional
            Subjects with the same value are kept together in the inner splits.

        Returns
        -------
        self : Classifier
        """
        preset = self._select_preset(build_presets())
        X, y = validate_data(self, X, y, ensure_all_finite=self._get_finiteness_rule())
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError(f"Only binary classification is supported, not {self.classes_[:5]}.")
        return self._fit_preset(preset, X, labels, groups, BinaryTarget())

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of `classes_[1]`, at equal priors.

        Parameters
        ----------
        X : array or DataFrame of shape (n_subjects, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_subjects,)
        """
        return self._compute_scores(X)


class Regressor(RegressorMixin, _PresetEstimator):
    """The variant of a `--models` preset for `--target-column`, on a feature matrix.

    Parameters
    ----------
    model : str, default "dae"
        The name of the preset.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        The device on which networks are trained.
    random_state : int, RandomState or None, default 0
        The random seed. An integer has the same effect as `--random-seed`.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train and calibrate the regressor.

        Parameters
        ----------
        X : array or DataFrame of shape (n_subjects, n_features)
            The features.
        y : array of shape (n_subjects,)
            The values of a continuous variable.
        groups : array of shape (n_subjects,), optional
            Subjects with the same value are kept together in the inner splits.

        Returns
        -------
        self : Regressor
        """
        preset = self._select_preset(
            {name: model.to_regression() for name, model in build_presets().items()}
        )
        X, y = validate_data(
            self, X, y, y_numeric=True, ensure_all_finite=self._get_finiteness_rule()
        )
        return self._fit_preset(preset, X, y.astype(float), groups, ContinuousTarget())

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted values, in the units of `y`.

        Parameters
        ----------
        X : array or DataFrame of shape (n_subjects, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_subjects,)
        """
        return self._compute_scores(X)
