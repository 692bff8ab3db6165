"""Model definitions: features, then transforms fitted on the training fold, then a classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from asd_bidsapp.models.base import BaseClassifier, Fit, TrainingSet
from asd_bidsapp.models.sklearn_adapter import ScikitLearnClassifier
from asd_bidsapp.timeseries.connectivity import Recipe

ViewT = TypeVar("ViewT")


class Transform(Protocol):
    """A feature transformation that is fitted on each training fold.

    Each fold uses a separate copy. Both methods receive their arguments by position.
    """

    def fit(self, features: np.ndarray, metadata: pd.DataFrame) -> Self:
        """Fit the transformation to a training fold.

        Parameters
        ----------
        features : ndarray of shape (n_subjects, n_features)
            Must not be modified in place.
        metadata : DataFrame
            One row for each subject, with `site`, `age`, `sex`, `mean_fd` and other covariates.
            It never contains the diagnosis.

        Returns
        -------
        self
        """

    def transform(self, features: np.ndarray, metadata: pd.DataFrame) -> np.ndarray:
        """Transform each subject independently, because the rows include the test fold.

        Parameters
        ----------
        features : ndarray of shape (n_subjects, n_features)
            Must not be modified in place.
        metadata : DataFrame
            One row for each subject, with the same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_subjects, n_output_features)
            Finite values.
        """


class Probe(Protocol):
    """A second classifier on the representation of a fit. Many probes can share one fit."""

    @property
    def name(self) -> str:
        """Identifier that is unique among the probes of a fit."""

    def compute_logits(self, fit: Fit, training: TrainingSet) -> np.ndarray:
        """Train on `training`, and return the log odds for every row of its features."""


@dataclass(frozen=True, kw_only=True)
class Model:
    """A classifier, with the definition of its input features.

    Parameters
    ----------
    classifier : BaseClassifier or scikit-learn estimator
        May be a pipeline. It receives an array of shape (n_subjects, n_features), and the label 1
        for cases. For a continuous target, it is a regressor and receives the target's values.
    recipes : sequence of Recipe, default log-Euclidean edges
        How features are extracted from time series. Of several recipes, each training fold selects
        the best on its validation set. With no recipe, the features are the confounds.
    transforms : sequence of Transform, optional
        Fitted on each training fold, and applied in order.
    title : str, optional
        What the methods text calls the model, beside its name.
    description : str, optional
        Completes "The model was ..." in the methods text.
    usual_atlas : str, default "CC200"
        The atlas to use if none is requested, provided that it was extracted.
    probe : Probe, optional
        Computes the scores instead of the classifier.
    tabulate, explain : callable, optional
        Add a section to the report: see `asd_bidsapp.reports.group.Appendix`.
    report_section : {"heinsfeld", "yin"}, optional
        A built-in report section that replicates an analysis of that paper. The presets set it.
    regression_variant : Model, optional
        Replaces this model for a continuous target.
    is_stacked : bool, default False
        Whether to combine its score with that of the first imaging model, as `combined` does.
    """

    classifier: BaseClassifier
    recipes: Sequence[Recipe] = (Recipe("logeuclid"),)
    transforms: Sequence[Transform] = ()
    title: str = ""
    description: str = ""
    usual_atlas: str = "CC200"
    probe: Probe | None = None
    tabulate: Callable[..., Any] | None = None
    explain: Callable[..., Any] | None = None
    report_section: Literal["heinsfeld", "yin"] | None = None
    regression_variant: "Model | None" = None
    is_stacked: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.classifier, BaseClassifier):
            object.__setattr__(self, "classifier", ScikitLearnClassifier(self.classifier))

    @property
    def uses_images(self) -> bool:
        """Whether the features come from time series, and not from confounds."""
        return bool(self.recipes)

    @property
    def uses_pytorch(self) -> bool:
        """Whether training needs PyTorch."""
        return self.classifier.uses_pytorch

    @property
    def explains_weights(self) -> bool:
        """Whether the report has a section on the weights of the final fit."""
        return bool(self.explain) or self.report_section == "heinsfeld"

    def to_regression(self) -> "Model | None":
        """Return the model for a continuous target, or None if it can only classify."""
        needs_classes = self.probe or self.tabulate or self.explain or self.report_section
        if self.regression_variant or needs_classes or not self.classifier.supports_regression:
            return self.regression_variant
        return self

    def describe_transforms(self) -> str:
        """Return the sentence on `transforms` for the methods text; empty if there are none."""
        steps = ", then ".join(type(transform).__name__ for transform in self.transforms)
        return f"Its features first went through {steps}." if steps else ""

    def pair_with_views(self, views: Sequence[ViewT]) -> list[tuple["Model", ViewT]]:
        """Return the (model, view) pairs to fit: this model with each of `views`."""
        return [(self, view) for view in views]


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """The weighted mean score of several models, over the views that a subject has."""

    description: str
    first_view_models: tuple[Model, ...]
    other_view_models: tuple[Model, ...]
    usual_atlas: str = "CC200"
    uses_images = True
    is_stacked = False

    @property
    def uses_pytorch(self) -> bool:
        """Whether training any of the models needs PyTorch."""
        return any(
            model.uses_pytorch for model in (*self.first_view_models, *self.other_view_models)
        )

    def to_regression(self) -> "Ensemble | None":
        """Return the ensemble for a continuous target, or None if a model can only classify."""
        first, other = (
            tuple(filter(None, map(Model.to_regression, models)))
            for models in (self.first_view_models, self.other_view_models)
        )
        if len(first + other) < len(self.first_view_models + self.other_view_models):
            return None
        return replace(self, first_view_models=first, other_view_models=other)

    def pair_with_views(self, views: Sequence[ViewT]) -> list[tuple[Model, ViewT]]:
        """Return the (model, view) pairs to fit, in the order of `views`."""
        first_pairs = [(model, views[0]) for model in self.first_view_models]
        return first_pairs + [
            (model, view) for view in views[1:] for model in self.other_view_models
        ]
