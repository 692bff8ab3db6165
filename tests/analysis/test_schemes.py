"""Predefined folds and test sets from `fold_column`."""

import numpy as np
import pytest

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError


def test_numeric_fold_column_defines_folds(clinical_dataset):
    results = asd.cross_validate(clinical_dataset.load_study(fold_column="fold"), ["ridge"])
    expected = clinical_dataset.phenotypes["fold"] // 10 + 1
    assert results.predictions["fold"].tolist() == expected.tolist()


def test_train_test_column_defines_test_set(clinical_dataset):
    results = asd.cross_validate(clinical_dataset.load_study(fold_column="split"), ["ridge"])
    phenotypes = clinical_dataset.phenotypes
    expected = phenotypes.loc[phenotypes["split"].str.lower() == "test", "participant_id"]
    assert results.predictions["participant_id"].tolist() == expected.tolist()
    assert "a training and a test set" in " ".join(results.summary.methods)


def test_family_across_folds_is_rejected(clinical_dataset, tmp_path):
    phenotypes = clinical_dataset.phenotypes.assign(family_id=np.arange(72) // 3)
    phenotypes.to_csv(tmp_path / "families.csv", index=False)
    study = clinical_dataset.load_study(phenotypes=tmp_path / "families.csv", fold_column="fold")
    with pytest.raises(DataError, match="assigns sub-001, sub-002, sub-003 to different folds"):
        asd.plan_analysis(study)
