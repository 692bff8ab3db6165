"""Interpretation of `--fold-column` values as folds, or as training and test sets."""

import numpy as np
import pytest

import asd_bidsapp as asd
from asd_bidsapp.analysis.schemes import select_test_levels
from asd_bidsapp.errors import DataError
from tests.support.cohorts import create_dataset, make_phenotypes


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("train,validation,test", "test"),
        ("Training set,Test set", "Test set"),
        ("train,val", "val"),
        ("discovery,replication", "replication"),
        ("train,10,2", "10,2"),
        ("10,2,1", "1,2,10"),
        ("north,east", "east,north"),
    ],
)
def test_only_held_out_levels_are_tested(values, expected):
    assert select_test_levels(values.split(","), "split")[0] == expected.split(",")


@pytest.mark.parametrize(
    ("column_name", "values"),
    [
        ("split", "train,test,unused"),
        ("split", "validation,test"),
        ("split", "train,test1,test2"),
        ("split", "train,early,late"),
        ("split", "-1,0"),
        ("is_test", "0,1"),
    ],
)
def test_ambiguous_fold_column_is_rejected(column_name, values):
    with pytest.raises(DataError, match="could be folds"):
        select_test_levels(values.split(","), column_name)


def test_training_split_omits_test_set(tmp_path):
    subsets = np.repeat(["train", "train", "validation", "test"], 10)
    phenotypes = make_phenotypes(40).drop(columns="site").assign(split=subsets)
    study = create_dataset(tmp_path, phenotypes).add_view().load_study(fold_column="split")
    (split,) = asd.plan_analysis(study, "ridge").splits
    assert (split.train.tolist(), split.test.tolist()) == ([*range(30)], [*range(30, 40)])
