"""The combination of an ensemble's logits."""

import numpy as np

from asd_bidsapp.models.predictor import average_logits


def test_weighted_average_ignores_missing_logits():
    member_logits = [np.array([1.0, np.nan, np.nan]), np.array([-1.0, 2.0, np.nan])]
    assert average_logits(member_logits, [3, 1]).tolist() == [0.5, 2, 0]
