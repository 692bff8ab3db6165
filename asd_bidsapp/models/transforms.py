"""Regression of covariates, such as age, out of the features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from asd_bidsapp.utils.text import normalise_category


def list_design_columns(metadata: pd.DataFrame, covariates: Sequence[str]) -> list[str]:
    """Return the design's column names: `name` if numeric, else `name=value` for each category."""
    columns = []
    for covariate in covariates:
        if pd.api.types.is_numeric_dtype(metadata[covariate]):
            columns.append(covariate)
        else:
            columns += [
                f"{covariate}={value}" for value in sorted(metadata[covariate].dropna().unique())
            ]
    return columns


def build_covariate_design(metadata: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return the design matrix with `columns`, for any cohort. Missing values are NaN."""
    design_values, categories = {}, {}
    for column in columns:
        if column in metadata:
            design_values[column] = metadata[column].astype(float)
            continue
        covariate = max(
            (covariate for covariate in metadata if column.startswith(f"{covariate}=")), key=len
        )
        if covariate not in categories:
            categories[covariate] = to_categories(metadata[covariate])
        is_category = categories[covariate] == normalise_category(
            column.removeprefix(f"{covariate}=")
        )
        design_values[column] = is_category.astype(float).where(metadata[covariate].notna())
    return pd.DataFrame(design_values, metadata.index)


def to_categories(column: pd.Series) -> pd.Series:
    """Normalise the values of `column`, so that `left` and `Left` match across cohorts."""
    return column.map({value: normalise_category(str(value)) for value in column.dropna().unique()})


@dataclass
class RegressOut:
    """A transform that removes the linear effects of covariates from each feature.

    It does not use the diagnosis. A missing covariate value is replaced with its training mean.
    """

    columns: tuple[str, ...]
    """Column names from `list_design_columns`."""
    parameters: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), compare=False)
    """Shape (n_columns, 1 + n_features): each column's mean, followed by its coefficients."""

    def fit(self, features: np.ndarray, metadata: pd.DataFrame) -> Self:
        """Estimate the covariate means and the least-squares coefficients."""
        covariates = build_covariate_design(metadata, self.columns)
        means = covariates.mean().fillna(0).to_numpy()
        centred = np.nan_to_num(covariates.to_numpy() - means)
        standard_deviations = np.where(centred.std(axis=0) > 1e-12, centred.std(axis=0), np.inf)
        pseudoinverse = (
            np.linalg.pinv(centred / standard_deviations, 1e-9) / standard_deviations[:, None]
        )
        self.parameters = np.column_stack([means, pseudoinverse @ features])
        return self

    def transform(self, features: np.ndarray, metadata: pd.DataFrame) -> np.ndarray:
        """Return `features` minus the fitted effects of the covariates in `metadata`."""
        centred = np.nan_to_num(
            build_covariate_design(metadata, self.columns).to_numpy() - self.parameters[:, 0]
        )
        return features - (centred @ self.parameters[:, 1:]).astype(features.dtype)
