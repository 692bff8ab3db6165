"""A scikit-learn transformer from time series to connectivity features."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from asd_bidsapp.errors import AppError
from asd_bidsapp.estimators.runs import list_runs, prepare_runs, validate_run_lengths
from asd_bidsapp.models.amplitude import damp_amplitude
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.imputation import fill_missing_edges, impute_edges
from asd_bidsapp.timeseries.connectivity import Recipe, choose_window_length
from asd_bidsapp.timeseries.graph_features import GraphFeatures
from asd_bidsapp.timeseries.resampling import choose_sampling


class Connectomes(TransformerMixin, BaseEstimator):
    """A transformer from subjects' time series to connectivity features.

    Parameters
    ----------
    connectivity : {"logeuclid", "pearson", "partial", "tangent"}, default "logeuclid"
        The connectivity measure.
    window : int, optional
        Window length, in volumes or in samples of `sampling_`. The default is 78 samples, or 156 s
        for a short repetition time, capped at the length of the shortest run in `fit`.
    threshold : {"positive", "negative", "0", "0.1", ..., "0.6"}, optional
        If set, return Yin's graph features at this threshold instead of the edges.

    Attributes
    ----------
    n_regions_ : int
        Number of regions in `fit`.
    recipe_ : Recipe
        The feature extractor, with its window length.
    sampling_ : Sampling or None
        The common `interval` (s), `high_pass` and `low_pass` (Hz), if `fit` had repetition times.
    edge_means_ : ndarray of shape (n_features,) or None
        The mean of each edge in `fit`, which replaces the edges of empty regions. The component of
        "logeuclid" features along it is damped, as on the command line.
    """

    def __init__(
        self,
        connectivity: str = "logeuclid",
        window: int | None = None,
        threshold: str | None = None,
    ) -> None:
        self.connectivity = connectivity
        self.window = window
        self.threshold = threshold

    def fit(self, X: Sequence[Any], y: object = None) -> Self:
        """Estimate the sampling, window length, edge means and any tangent reference from `X`.

        Parameters
        ----------
        X : sequence of length n_subjects
            Each subject is an array of shape (n_volumes, n_regions), a `TimeSeries`, or a list of
            either.
        y : None
            Ignored.

        Returns
        -------
        self : Connectomes
        """
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Sequence[Any], y: object = None) -> np.ndarray:
        """Fit to `X`, and return its features, of shape (n_subjects, n_features)."""
        try:
            recipe = Recipe(self.connectivity)
            if self.threshold is not None:
                recipe = GraphFeatures(self.connectivity, threshold=str(self.threshold))
        except AppError as error:
            raise ValueError(str(error)) from error
        first_run = list_runs(next(iter(X)))[0].values
        self.n_regions_ = np.shape(first_run)[-1]
        self.region_names_ = list(map(str, getattr(first_run, "columns", range(self.n_regions_))))
        repetition_times = {run.repetition_time for subject in X for run in list_runs(subject)}
        self.sampling_ = choose_sampling(repetition_times, bands=[None])
        runs_by_subject = [prepare_runs(subject, self.n_regions_, self.sampling_) for subject in X]
        run_lengths = [len(run) for runs in runs_by_subject for run in runs]
        interval = self.sampling_.interval if self.sampling_ else None
        window = self.window or choose_window_length(run_lengths, interval)
        self.recipe_ = recipe.replace_window(window)
        validate_run_lengths(run_lengths, self.recipe_.window)
        self.state_ = self.recipe_.fit_state(runs_by_subject)
        features = np.array(
            [self.recipe_.compute_features(runs, self.state_) for runs in runs_by_subject]
        )
        self.edge_means_ = None
        if self.recipe_.marks_missing_edges:
            _, self.edge_means_ = impute_edges(Features(features), np.arange(len(runs_by_subject)))
        return self._apply_edge_means(features)

    def transform(self, X: Sequence[Any]) -> np.ndarray:
        """Compute the features of `X`.

        Parameters
        ----------
        X : sequence of length n_subjects
            Subjects as in `fit`. Every run must be at least as long as the window.

        Returns
        -------
        ndarray of shape (n_subjects, n_features)
        """
        check_is_fitted(self)
        runs_by_subject = (
            prepare_runs(subject, self.n_regions_, self.sampling_, self.recipe_.window)
            for subject in X
        )
        features = np.array(
            [self.recipe_.compute_features(runs, self.state_) for runs in runs_by_subject]
        )
        return self._apply_edge_means(features)

    def _apply_edge_means(self, features: np.ndarray) -> np.ndarray:
        if self.edge_means_ is None:
            return features
        edges = fill_missing_edges(features, self.edge_means_)
        return damp_amplitude(edges, self.edge_means_) if self.recipe_.damps_amplitude else edges

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the feature names, which for edges are built from the region names.

        Parameters
        ----------
        input_features : sequence of str, optional
            Region names. By default, the column names or indices of the first run in `fit`.

        Returns
        -------
        ndarray of str, of shape (n_features,)
        """
        check_is_fitted(self)
        region_names = self.region_names_ if input_features is None else input_features
        return np.array(self.recipe_.get_feature_names(region_names), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
