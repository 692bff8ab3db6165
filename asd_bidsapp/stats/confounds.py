"""Tests of association between the target, confounds, model scores and edges.

QC-FC is the residual association of connectivity with head motion (Ciric et al., 2017).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, stats
from scipy.special import ndtr, stdtr
from statsmodels.regression.linear_model import OLS

from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import Target
from asd_bidsapp.timeseries.connectivity import get_edge_indices

MIN_SUBJECTS_FOR_CUBIC_TERMS = 50
"""From this cohort size, the adjustment includes a cubic polynomial in each confound's rank."""


@dataclass(frozen=True)
class Association:
    """A partial correlation and its p-value; NaN if the adjustment leaves no residual variance."""

    correlation: float
    p: float
    """One-sided p-value for a positive correlation."""

    @property
    def two_sided_p(self) -> float:
        """The two-sided p-value."""
        return 2 * min(self.p, 1 - self.p)


def compute_association(
    score: np.ndarray,
    outcome: np.ndarray,
    sample: Sample,
    confounds: pd.DataFrame | None = None,
    inflation: float = 1.0,
) -> Association:
    """Correlate `score` with `outcome`, after regressing the strata and `confounds` out of both.

    The errors of relatives are correlated, so the variance is cluster-robust over `sample.groups`.
    It is multiplied by `inflation`.
    """
    basis = build_adjustment_basis(sample.strata, confounds)
    variables = np.column_stack([score, outcome]).astype(float)
    residuals = variables - basis @ (basis.T @ variables)
    degrees_of_freedom = len(np.unique(sample.groups)) - basis.shape[1] - 1
    if (
        degrees_of_freedom < 1
        or (residuals.std(axis=0) <= 1e-6 * np.abs(variables).max(axis=0)).any()
    ):
        return Association(np.nan, np.nan)

    regression = OLS(variables[:, 0], np.column_stack([residuals[:, 1], basis]))
    result = regression.fit(cov_type="cluster", cov_kwds={"groups": sample.groups})
    variance = max(result.cov_params()[0, 0], 1e-300) * inflation
    p_value = stats.t.sf(result.params[0] / np.sqrt(variance), degrees_of_freedom)
    return Association(float(np.corrcoef(residuals.T)[0, 1]), float(p_value))


def compute_rank_association(
    score: np.ndarray, covariate: pd.Series, sample: Sample
) -> Association:
    """Correlate the ranks of `score` and `covariate` within strata, omitting missing values."""
    non_missing = covariate.notna().to_numpy()
    if covariate.nunique() < 2:
        return Association(np.nan, np.nan)
    return compute_association(
        stats.rankdata(score[non_missing]),
        covariate[non_missing].rank().to_numpy(),
        sample[non_missing],
    )


def build_adjustment_basis(strata: np.ndarray, confounds: pd.DataFrame | None) -> np.ndarray:
    """Return an orthonormal basis of the strata, the confounds and their missingness indicators."""
    columns = [strata[:, None] == np.unique(strata)]
    for _, values in confounds.items() if confounds is not None else ():
        columns.append(values.isna())
        if values.nunique() < 2:
            continue
        terms = [values / values.std()]
        if len(values) >= MIN_SUBJECTS_FOR_CUBIC_TERMS:
            terms += [values.rank(pct=True) ** power for power in (1, 2, 3)]
        columns += [(term - term.mean()).fillna(0) for term in terms]
    return linalg.orth(np.column_stack(columns).astype(float), rcond=1e-9)


def compute_confound_effect(
    confound: pd.Series, sample: Sample, target: Target
) -> tuple[float, float]:
    """Return the primary metric of the ranks of `confound` as a score, and a two-sided p-value."""
    observed_sample = sample[confound.notna().to_numpy()]
    ranks, labels = confound.dropna().rank().to_numpy(), observed_sample.labels
    p_value = compute_association(ranks, labels, observed_sample).two_sided_p
    return target.compute_statistic(ranks, labels, observed_sample.strata), p_value


def run_stratified_trend_test(values: np.ndarray, labels: np.ndarray, strata: np.ndarray) -> float:
    """Return the two-sided p-value of Mantel's (1963) test, or NaN if nothing varies in a stratum.

    It uses the variance under permutation within `strata`, which are integer codes. Unlike a robust
    variance, that is valid for a rare category, and it is fast enough for thousands of columns.
    """
    sizes = np.maximum(np.bincount(strata), 1)
    value_residuals, label_residuals = (
        column - (np.bincount(strata, column) / sizes)[strata] for column in (values, labels)
    )
    squares = np.bincount(strata, value_residuals**2) * np.bincount(strata, label_residuals**2)
    variance = (squares / np.maximum(sizes - 1, 1)).sum()
    if not variance > 1e-20 * values.var() * labels.var():
        return np.nan
    return float(2 * ndtr(-abs(value_residuals @ label_residuals) / np.sqrt(variance)))


MIN_QCFC_SUBJECTS = 10
QCFC_BLOCK_SIZE = 2_000_000


@dataclass(frozen=True)
class MotionEffects:
    """The QC-FC statistics of all edges."""

    correlations: np.ndarray
    """Partial correlation of each edge with mean framewise displacement, across subjects."""
    distances: np.ndarray
    """Length of each edge in millimetres; NaN if unknown."""
    significant_fraction: float
    """Fraction of the edges with an uncorrected p < 0.05."""

    @property
    def median_absolute(self) -> float:
        """The median absolute QC-FC correlation."""
        return float(np.median(np.abs(self.correlations)))

    @property
    def distance_dependence(self) -> float:
        """The Spearman correlation between QC-FC and edge length."""
        table = pd.DataFrame({"correlation": self.correlations, "distance": self.distances})
        return float(table.corr("spearman").iloc[0, 1])


def compute_qcfc(
    edges: np.ndarray,
    mean_fd: np.ndarray,
    strata: np.ndarray,
    covariates: pd.DataFrame,
    centroids: np.ndarray,
) -> MotionEffects | None:
    """Correlate each edge with `mean_fd`, adjusting for `strata` and `covariates`.

    `edges` has shape (n_subjects, n_edges), and `centroids` has shape (n_regions, 3), in
    millimetres. Return None if too few subjects have a `mean_fd`, or if it does not vary after
    adjustment.
    """
    observed_rows = np.flatnonzero(np.isfinite(mean_fd))
    if len(observed_rows) < MIN_QCFC_SUBJECTS:
        return None
    basis = build_adjustment_basis(strata[observed_rows], covariates.iloc[observed_rows])
    degrees_of_freedom = len(observed_rows) - basis.shape[1] - 1
    fd_residuals = mean_fd[observed_rows] - basis @ (basis.T @ mean_fd[observed_rows])
    if degrees_of_freedom < 2 or fd_residuals.std() < 1e-9:
        return None

    def correlate_block(block: np.ndarray) -> np.ndarray:
        residuals = block[observed_rows] - basis @ (basis.T @ block[observed_rows])
        norms = np.linalg.norm(residuals, axis=0) * np.linalg.norm(fd_residuals)
        return fd_residuals @ residuals / np.maximum(norms, 1e-12)

    blocks = np.array_split(edges, 1 + edges.size // QCFC_BLOCK_SIZE, axis=1)
    correlations = np.concatenate([correlate_block(block) for block in blocks])
    t_values = np.abs(correlations) * np.sqrt(degrees_of_freedom / (1 - correlations**2))
    first_regions, second_regions = get_edge_indices(len(centroids))
    distances = np.linalg.norm(centroids[first_regions] - centroids[second_regions], axis=1)
    return MotionEffects(
        correlations, distances, float((2 * stdtr(degrees_of_freedom, -t_values) < 0.05).mean())
    )
