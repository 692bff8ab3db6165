"""Head motion from the phenotypes, for runs whose sidecars do not record it."""

import pytest

from asd_bidsapp.errors import DataError, UsageError
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.phenotypes import load_with_columns


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    phenotypes = make_phenotypes(24).drop(columns="site")
    return create_dataset(tmp_path_factory.mktemp("motion"), phenotypes).add_view(mean_fd=None)


def test_limit_excludes_high_and_missing_motion(dataset):
    columns = {"mean_fd": ["0.9 mm", "n/a", *["0.1"] * 22]}
    reasons = load_with_columns(dataset, columns, max_mean_fd=0.2).cohort["reason"].dropna()
    assert reasons.str.partition(":")[0].tolist() == ["head motion", "head motion unknown"]


@pytest.mark.parametrize(
    ("columns", "error_type", "message"),
    [
        ({}, UsageError, "head motion is unknown for every run"),
        ({"mean_fd": ["high", "0.1"]}, DataError, "'high' in the column mean_fd"),
        ({"mean_fd": [-1, 0.1]}, DataError, "not a displacement"),
        ({"mean_fd": [0.1], "fd_mean": [0.3]}, DataError, "Choose one with --motion-column"),
    ],
)
def test_unusable_motion_column_is_rejected(dataset, columns, error_type, message):
    with pytest.raises(error_type, match=message):
        load_with_columns(dataset, columns, max_mean_fd=0.2)
