"""Domain adaptation of a model from a reference study to a target study.

Ridge regression on both studies equals ridge regression on the reference study, followed by ridge
regression on the target study's residuals, with the posterior covariance of the first fit as its
prior. The large reference study is therefore fitted once, by any model, and each fold of the target
study takes about a millisecond.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from asd_bidsapp.models.decomposition import Features, PCAProjection, fit_pca
from asd_bidsapp.stats.calibration import fit_calibration_with_prior
from asd_bidsapp.stats.splits import get_group_indices

ADAPTATION_PENALTY = 0.1
"""Ridge penalty, in units of the reference subjects' mean squared distance from their mean."""
INTERCEPT_PRIOR_VARIANCE = 1e4
"""Prior variance of each stratum's intercept, which absorbs the stratum's fraction of cases."""


class AdaptationResult(NamedTuple):
    """Result of `DomainAdapter.fit`. The last axis of each array indexes the label columns."""

    logits: np.ndarray
    """Log odds of every target subject, of shape (n_target_subjects, n_columns)."""
    reference_factor: np.ndarray
    """Coefficient of the reference model's log odds, of shape (n_columns,)."""
    dual_coefficients: np.ndarray
    """Contribution of each target subject to the weights; 0 outside the training rows."""
    held_out_logits: np.ndarray
    """Leave-one-group-out log odds of the training rows, of shape (len(rows), n_columns)."""


@dataclass(frozen=True)
class DomainAdapter:
    """State shared by all folds of the target study, fitted to the reference subjects only."""

    reference_projection: PCAProjection
    shrinkage_factors: np.ndarray
    """Fraction of each component's prior variance that the reference study removes."""
    kernel: np.ndarray
    """Square matrix over the target subjects. No entry depends on a third target subject."""

    @classmethod
    def from_features(
        cls, features: Features, target_subject_count: int, reference_rows: np.ndarray
    ) -> Self:
        """Build an adapter from the stacked features of both studies.

        The first `target_subject_count` rows of `features` belong to the target study.
        """
        gram = features.gram  # Imputed and damped features recompute it on every access.
        projection = fit_pca(features, reference_rows, gram=gram)
        penalty = ADAPTATION_PENALTY * projection.total_variance
        variances = (projection.coordinates[reference_rows] ** 2).sum(axis=0)
        shrinkage_factors = variances / (variances + penalty)
        target_coordinates = projection.coordinates[:target_subject_count]
        explained_gram = (target_coordinates * shrinkage_factors) @ target_coordinates.T
        kernel = (gram[:target_subject_count, :target_subject_count] - explained_gram) / penalty
        return cls(projection, shrinkage_factors, kernel)

    def fit(
        self,
        reference_logits: np.ndarray,
        rows: np.ndarray,
        labels: np.ndarray,
        strata: np.ndarray,
        groups: np.ndarray,
    ) -> AdaptationResult:
        """Fit the target study's training `rows`, separately for each column of `labels`.

        `reference_logits` has one value for every target subject. `labels`, `strata` and `groups`
        are aligned with `rows`.
        """
        labels = labels.reshape(len(rows), -1)
        # For Gaussian classes, this factor converts log odds to the expected label.
        scale = 1 / (2 + 2 * np.sqrt(1 + reference_logits[rows].var()))
        prior_scores = scale * (reference_logits - reference_logits[rows].mean())
        kernel = self.kernel[:, rows] - self.kernel[np.ix_(rows, rows)].mean(axis=0)
        kernel -= kernel.mean(axis=1, keepdims=True)

        intercept_kernel = INTERCEPT_PRIOR_VARIANCE * (strata[:, None] == strata)
        inverse = np.linalg.inv(kernel[rows] + intercept_kernel + np.eye(len(rows)))
        dual_solution = inverse @ (labels - prior_scores[rows, None])
        scores = prior_scores[:, None] + kernel @ dual_solution

        held_out_scores = scores[rows]
        # Leave-one-group-out scores, in closed form.
        for group_rows in get_group_indices(groups):
            influence = kernel[rows[group_rows]] @ inverse[:, group_rows]
            group_block = inverse[np.ix_(group_rows, group_rows)]
            held_out_scores[group_rows] -= influence @ np.linalg.solve(
                group_block, dual_solution[group_rows]
            )
        slope, midpoint = fit_calibration_with_prior(held_out_scores, labels, prior_slope=1 / scale)

        dual_coefficients = np.zeros_like(scores)
        dual_coefficients[rows] = slope * (dual_solution - dual_solution.mean(axis=0))
        return AdaptationResult(
            slope * (scores - midpoint),
            slope * scale,
            dual_coefficients,
            slope * (held_out_scores - midpoint),
        )

    def compute_feature_weights(self, dual_coefficients: np.ndarray) -> np.ndarray:
        """Return the linear correction for one column of `AdaptationResult.dual_coefficients`."""
        projection, target_subject_count = self.reference_projection, len(dual_coefficients)
        component_weights = dual_coefficients @ projection.coordinates[:target_subject_count]
        explained_weights = projection.project_to_feature_space(
            (self.shrinkage_factors * component_weights)[:, None]
        )
        total_weights = dual_coefficients @ projection.features.values[:target_subject_count]
        return (total_weights - explained_weights[:, 0]) / (
            ADAPTATION_PENALTY * projection.total_variance
        )
