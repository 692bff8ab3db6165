"""`--where` conditions, and the validation of options that name a phenotype column."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import UsageError
from asd_bidsapp.study.conditions import Condition
from tests.support.clinical_cohort import create_clinical_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return create_clinical_dataset(tmp_path_factory.mktemp("conditions"))


@pytest.mark.parametrize(
    ("condition", "query"),
    [
        ("sex=male", "sex == 'M'"),
        ("SEX == m", "sex == 'M'"),
        ("site!=b", "site != 'B'"),
        ("site=A,C", "site != 'B'"),
        ("fiq>=99,5", "FIQ >= 99.5"),
        ("FIQ!=n/a", "FIQ != -9999"),
        ("fold!=10.0", "fold != 10"),
    ],
)
def test_condition_matches_pandas_query(dataset, condition, query):
    actual = "sub-" + dataset.load_study(where=condition).people.index
    assert actual.tolist() == dataset.phenotypes.query(query)["participant_id"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "site=Z"}, "no subject has the value"),
        ({"where": "hand<3"}, "only numbers"),
        ({"where": "IQ>70"}, "Do you mean FIQ"),
        ({"where": "__import__('os')"}, "cannot parse"),
        ({"covariates": "diagnosis"}, "fully determines the diagnosis"),
        ({"regress_out": "Diagnosis"}, "fully determines the diagnosis"),
        ({"correlate": "hand"}, "the column contains text"),
    ],
)
def test_invalid_column_option_raises_usage_error(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        dataset.load_study(**options)


@given(st.text(max_size=12))
def test_arbitrary_text_parses_or_raises_usage_error(text):
    try:
        condition = Condition.parse(text)
    except UsageError:
        return
    assert condition.operator_symbol in text
