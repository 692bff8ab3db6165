"""Regression of covariates from the features."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from asd_bidsapp.models.transforms import RegressOut, list_design_columns
from tests.support.clinical_cohort import make_clinical_phenotypes


def test_regress_out_matches_linear_regression():
    metadata, rng = make_clinical_phenotypes(40), np.random.default_rng(0)
    features = rng.standard_normal((40, 7))
    design_columns = tuple(list_design_columns(metadata, ["age", "hand"]))
    transform = RegressOut(design_columns).fit(features[:30], metadata[:30])
    actual = transform.transform(features, metadata) - features[:30].mean(axis=0)
    design = pd.get_dummies(metadata[["age", "hand"]], dtype=float)
    expected = features - LinearRegression().fit(design[:30], features[:30]).predict(design)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
