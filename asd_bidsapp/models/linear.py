"""Linear models: ridge, logistic and least-squares regression, and a support vector machine."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from asd_bidsapp.models.base import BaseClassifier, Fit, Runtime, TrainingSet
from asd_bidsapp.models.decomposition import (
    Features,
    InputSpace,
    PCAProjection,
    fit_pca,
    fit_standardisation,
)
from asd_bidsapp.models.predictor import (
    Layer,
    ProjectedLayers,
    apply_layers,
    calibrate_output_layer,
)
from asd_bidsapp.stats.splits import get_group_indices
from asd_bidsapp.stats.target import Target
from asd_bidsapp.utils.parallel import map_in_threads


@dataclass(frozen=True)
class Logistic(BaseClassifier):
    """Logistic regression on standardised features, with equal class weights."""

    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each training set, in order."""
        from sklearn.linear_model import LogisticRegression

        for training_set in training_sets:
            space = fit_standardisation(training_set.features, training_set.rows)
            model = LogisticRegression(class_weight="balanced", max_iter=1000)
            model.fit(space.coordinates[training_set.rows], training_set.labels)
            yield build_linear_fit(space, (model.coef_.T, model.intercept_))


@dataclass(frozen=True)
class LeastSquares(BaseClassifier):
    """Linear regression on standardised features, with a ridge penalty chosen by leave-one-out."""

    supports_regression = True

    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each training set, in order."""
        from sklearn.linear_model import RidgeCV

        for training_set in training_sets:
            space = fit_standardisation(training_set.features, training_set.rows)
            model = RidgeCV(np.geomspace(0.1, 1000, 9))
            model.fit(space.coordinates[training_set.rows], training_set.labels)
            yield build_linear_fit(space, (model.coef_[:, None], np.array([model.intercept_])))


@dataclass(frozen=True)
class Ridge(BaseClassifier):
    """Ridge regression on tapered principal components, calibrated on leave-one-out scores.

    The penalty is fixed: one that is tuned in the training fold suits subjects from the training
    sites, and is too weak for other sites.

    Parameters
    ----------
    directions : int, default 600
        Number of principal components. Their scale decreases linearly to zero at this rank.
    penalty : float, default 0.75
        Ridge penalty, in units of the training subjects' mean squared distance from their mean.
    """

    directions: int = 600
    penalty: float = 0.75

    supports_regression = True

    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each training set, in order, using `runtime.worker_count` threads."""
        return map_in_threads(self._fit, training_sets, runtime.worker_count)

    def describe(self) -> str:
        """Return the sentence for the methods text."""
        return (
            "Ridge read the training fold's principal components, tapered linearly to zero at the "
            f"{self.directions:,}th, with a penalty of {self.penalty:g} times a person's mean "
            "squared distance from the centre."
        )

    def _fit(self, training_set: TrainingSet) -> Fit:
        labels, target = training_set.labels, training_set.target
        projection, layer, held_out_scores = self.solve(
            training_set.features,
            training_set.rows,
            labels[:, None],
            training_set.groups,
            target,
            training_set.strata,
        )
        return replace(
            build_linear_fit(projection, layer),
            ensemble_weight=target.compute_ensemble_weight(held_out_scores[:, 0], labels),
            held_out_logits=held_out_scores[:, 0],
        )

    def solve(
        self,
        features: Features,
        rows: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray,
        target: Target,
        strata: np.ndarray | None = None,
    ) -> tuple[PCAProjection, Layer, np.ndarray]:
        """Fit each column of `labels`, which has shape (len(rows), n_columns).

        Returns
        -------
        projection : PCAProjection
            The tapered principal components of `rows`.
        layer : Layer
            Calibrated weights and biases on those components, with one output for each column.
        held_out_scores : ndarray of shape (len(rows), n_columns)
            Calibrated leave-one-group-out scores.
        """
        full_projection = fit_pca(features, rows)
        projection = full_projection.taper(self.directions)
        penalty = self.penalty * full_projection.total_variance
        coordinates = projection.coordinates[rows]
        targets = target.to_training_labels(labels, strata)
        targets = targets - targets.mean(axis=0)
        held_out_scores = targets - compute_held_out_residuals(
            coordinates, targets, groups, penalty
        )
        # Leaving out a case lowers the intercept, which would bias its score downwards.
        held_out_scores -= _compute_out_of_group_means(targets, groups)
        weights = coordinates.T @ targets / ((coordinates**2).sum(axis=0)[:, None] + penalty)
        slope, midpoint = target.fit_calibration(held_out_scores, labels)
        return (
            projection,
            (weights * slope, -midpoint * slope),
            slope * (held_out_scores - midpoint),
        )


def build_linear_fit(space: InputSpace, layer: Layer) -> Fit:
    """Return the `Fit` of a single linear `layer` on the coordinates of `space`."""
    predictor = ProjectedLayers(space, [layer])
    return Fit(predictor.compute_cohort_outputs()[:, 0], predictor)


def compute_held_out_residuals(
    coordinates: np.ndarray, targets: np.ndarray, groups: np.ndarray, penalty: float
) -> np.ndarray:
    """Return the leave-one-group-out residuals of a ridge regression, in closed form.

    The columns of `coordinates` must be centred and orthogonal.
    """
    shrunk_coordinates = coordinates / np.sqrt((coordinates**2).sum(axis=0) + penalty)
    intercept = np.full(len(coordinates), len(coordinates) ** -0.5, shrunk_coordinates.dtype)
    hat_factor = np.column_stack([shrunk_coordinates, intercept])
    # The hat matrix is `hat_factor @ hat_factor.T`.
    residuals = targets - hat_factor @ (hat_factor.T @ targets)
    held_out_residuals = residuals / (1 - (hat_factor**2).sum(axis=1, keepdims=True))
    for group_rows in get_group_indices(groups):
        if len(group_rows) > 1:
            block = np.eye(len(group_rows)) - hat_factor[group_rows] @ hat_factor[group_rows].T
            held_out_residuals[group_rows] = np.linalg.solve(block, residuals[group_rows])
    return held_out_residuals


def _compute_out_of_group_means(centred_targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each subject, the mean of `centred_targets` outside that subject's group."""
    means = np.empty_like(centred_targets)
    for group_rows in get_group_indices(groups):
        means[group_rows] = -centred_targets[group_rows].sum(axis=0) / (
            len(centred_targets) - len(group_rows)
        )
    return means


@dataclass(frozen=True)
class LinearSvm(BaseClassifier):
    """A linear SVM with C = 1 and balanced class weights, calibrated on five inner folds."""

    def fit_many(self, training_sets: Iterable[TrainingSet], runtime: Runtime) -> Iterator[Fit]:
        """Yield a fit for each of `training_sets`, in order."""
        return map_in_threads(self._fit, training_sets, runtime.worker_count)

    def _fit(self, training: TrainingSet) -> Fit:
        space = fit_pca(training.features, training.rows)
        inputs, labels = space.coordinates[training.rows], training.labels
        folds = training.assign_inner_folds(5)
        scores = np.empty(len(labels))
        for fold in np.unique(folds):
            is_held_out = folds == fold
            layer = _fit_svm_layer(inputs[~is_held_out], labels[~is_held_out])
            scores[is_held_out] = apply_layers([layer], inputs[is_held_out])[:, 0]
        layer, held_out_logits = calibrate_output_layer(
            *_fit_svm_layer(inputs, labels), scores, labels, training.target
        )
        return replace(build_linear_fit(space, layer), held_out_logits=held_out_logits)


def _fit_svm_layer(inputs: np.ndarray, labels: np.ndarray) -> Layer:
    """Return the weights and the intercept of the separating hyperplane."""
    from sklearn.svm import SVC

    svm = SVC(kernel="precomputed", class_weight="balanced").fit(inputs @ inputs.T, labels)
    return (svm.dual_coef_ @ inputs[svm.support_]).T, svm.intercept_
