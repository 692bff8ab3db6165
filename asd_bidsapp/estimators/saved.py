"""Saved models as scikit-learn estimators on time series."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin

from asd_bidsapp.estimators.presets import CalibratedClassifier
from asd_bidsapp.estimators.runs import prepare_runs
from asd_bidsapp.io.derivatives.model_format import read_model
from asd_bidsapp.io.derivatives.saved_model import SavedModel
from asd_bidsapp.timeseries.connectivity import Runs


class _SavedEstimator(BaseEstimator):
    """The scoring that `TrainedModel` and `TrainedRegressor` share."""

    def __init__(self, saved: SavedModel) -> None:
        self.saved = saved

    @property
    def views(self) -> list[tuple[str, str]]:
        """The `(atlas, strategy)` pairs that the model reads."""
        return list(dict.fromkeys(member.view for member in self.saved.members))

    def fit(self, X: Any = None, y: Any = None) -> NoReturn:
        """Raise `TypeError`: cross-validating on the training subjects would inflate the scores."""
        raise TypeError(
            "A saved model is already trained, so it cannot be fitted or cross-validated. To train "
            "a model, use make_pipeline(Connectomes(), Classifier('dae'))."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _compute_scores(self, X: Sequence[Any]) -> np.ndarray:
        runs_by_subject = map(self._prepare_member_runs, X)
        return np.array(
            [self.saved.score_subject(runs, pd.DataFrame()).logit for runs in runs_by_subject]
        )

    def _prepare_member_runs(self, subject: Any) -> list[Runs]:
        if not isinstance(subject, Mapping) and len(self.views) == 1:
            subject = {self.views[0]: subject}
        if not (isinstance(subject, Mapping) and subject and subject.keys() <= set(self.views)):
            raise ValueError(
                f"Each subject in X must be a dict with one or more of the keys {self.views}."
            )
        return [
            prepare_runs(
                subject[member.view],
                len(member.regions.names),
                member.sampling,
                member.recipe.window,
            )
            if member.recipe and member.view in subject
            else []
            for member in self.saved.members
        ]


class TrainedModel(CalibratedClassifier, _SavedEstimator):
    """A saved model that scores subjects' time series, as returned by `load_model`.

    Class 1 is a case, and class 0 a control. For a model with several views, a subject is a dict
    from `(atlas, strategy)` to time series, with any non-empty subset of `views` as keys. A run
    that is not a `TimeSeries` is assumed to have the model's sampling interval.
    """

    classes_ = np.array([0, 1])

    def decision_function(self, X: Sequence[Any]) -> np.ndarray:
        """Return the log odds of being a case, at equal priors.

        Parameters
        ----------
        X : sequence of length n_subjects
            Each subject is an array of shape (n_volumes, n_regions), a `TimeSeries`, a list of
            either, or a dict of those keyed by view.

        Returns
        -------
        ndarray of shape (n_subjects,)
            NaN for a subject that is out of distribution.
        """
        return self._compute_scores(X)


class TrainedRegressor(RegressorMixin, _SavedEstimator):
    """A saved model of a continuous target, as returned by `load_model`.

    It accepts subjects as `TrainedModel` does.
    """

    def predict(self, X: Sequence[Any]) -> np.ndarray:
        """Return the predicted values, in the units of the training data.

        Parameters
        ----------
        X : sequence of length n_subjects
            Each subject is an array of shape (n_volumes, n_regions), a `TimeSeries`, a list of
            either, or a dict of those keyed by view.

        Returns
        -------
        ndarray of shape (n_subjects,)
            NaN for a subject that is out of distribution.
        """
        return self._compute_scores(X)


def load_model(folder: str | Path) -> TrainedModel | TrainedRegressor:
    """Load a model that the group level saved. No code from its files is executed.

    Parameters
    ----------
    folder : str or Path
        The model directory, such as `out/group/main/models/dae`.

    Returns
    -------
    TrainedModel or TrainedRegressor
        The latter if the model was trained with `--target-column`.

    Raises
    ------
    ValueError
        If the model requires phenotypes. Use `apply_model` for such a model.
    """
    saved_model = read_model(Path(folder))
    if saved_model.design_columns:
        raise ValueError(
            f"The model {saved_model.name} requires phenotypes. Use `apply_model` instead."
        )
    return (TrainedRegressor if saved_model.target_name else TrainedModel)(saved_model)
