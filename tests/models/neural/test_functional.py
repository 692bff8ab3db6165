"""Input noise of the networks."""

import numpy as np
import pytest
import torch

from asd_bidsapp.models.decomposition import Features, fit_pca
from asd_bidsapp.models.neural.functional import (
    NOISE_OFFSET_COUNT,
    MaskingNoise,
    ProjectedMaskingNoise,
)
from tests.support.classifiers import make_classification


def test_projected_masking_variance_matches_masking():
    values, _ = make_classification(40, 4000)
    projection = fit_pca(Features(values), np.arange(40))
    basis = torch.as_tensor(projection.project_to_feature_space(np.eye(39)))
    inputs = torch.as_tensor(values[0] - projection.compute_centre()).repeat(2000, 1)
    coordinates = inputs @ basis
    offsets = torch.as_tensor(np.random.default_rng(0).integers(NOISE_OFFSET_COUNT, size=2000))
    expected = MaskingNoise(0.7)(inputs, offsets, 1) @ basis - coordinates
    actual = ProjectedMaskingNoise(0.7, 4000)(coordinates, offsets, 1) - coordinates
    assert float(actual.var()) == pytest.approx(float(expected.var()), rel=0.1)
