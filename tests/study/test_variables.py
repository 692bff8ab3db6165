"""Phenotype columns as numeric or categorical variables, and `--where` conditions on them."""

import json

import numpy as np
import pytest

from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.study.cohort import QUALITY_COLUMNS
from asd_bidsapp.study.conditions import Condition, apply_conditions
from asd_bidsapp.study.variables import VariableResolver
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.phenotypes import load_with_columns, parse_phenotypes


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    phenotypes = make_phenotypes(24).drop(columns="site")
    return create_dataset(tmp_path_factory.mktemp("variables"), phenotypes).add_view(mean_fd=None)


def create_resolver(directory, column_name, values):
    """Return a resolver for 40 subjects, with a phenotype column that repeats `values`."""
    table = make_phenotypes(40).drop(columns="site").assign(**{column_name: np.resize(values, 40)})
    phenotypes = parse_phenotypes(directory, table.to_csv(sep="\t", index=False), subjects=())
    cohort = phenotypes.subject_table.assign(reason=None, **dict.fromkeys(QUALITY_COLUMNS, np.nan))
    return VariableResolver(cohort, phenotypes)


def test_covariate_parses_separators_and_missing_codes(dataset):
    study = load_with_columns(dataset, {"icv": ["1,200", "950.5", "-999"]}, covariates="icv")
    np.testing.assert_array_equal(study.people["phenotype:icv"][:3], [1200, 950.5, np.nan])


@pytest.mark.parametrize("values", [["100", "pending", "pending"], ["0.9 mm", "0.4 mm", "1.5 mm"]])
def test_partly_numeric_variable_is_rejected(tmp_path, values):
    resolver = create_resolver(tmp_path, "score", values)
    with pytest.raises(DataError, match="is not a number"):
        resolver.read_values("score", resolver.cohort.index)


@pytest.mark.parametrize("name", ["Site", "SITE_ID", "scanner", "acquisition_site"])
def test_site_codes_are_categorical(dataset, name):
    study = load_with_columns(dataset, {name: [1, 2, 3]}, regress_out=name)
    assert set(study.people[f"phenotype:{name}"]) == {"1", "2", "3"}


def test_codes_with_levels_are_categorical(tmp_path):
    metadata = {"hand": {"Levels": {"1": "right", "2": "left", "3": "both"}}}
    (tmp_path / "participants.json").write_text(json.dumps(metadata))
    resolver = create_resolver(tmp_path, "hand", [1, 2, 3])
    assert set(resolver.read_values("hand", resolver.cohort.index)) == {"1", "2", "3"}


@pytest.mark.parametrize("values", ["0,1", "1,0", "1, 0"])
def test_where_splits_values_at_commas(tmp_path, values):
    resolver = create_resolver(tmp_path, "medication", [1, 1, 1, 1, 1, 1, 0, 0, 2, 2])
    cohort = apply_conditions([Condition.parse(f"medication={values}")], resolver)
    assert cohort["reason"].isna().sum() == 32


def test_where_rejects_ambiguous_comma(tmp_path):
    resolver = create_resolver(tmp_path, "dose", ["1,0", "0,0", "0,5"])
    with pytest.raises(UsageError, match="the single value '1,0', or any of 1 and 0"):
        apply_conditions([Condition.parse("dose=1,0")], resolver)
