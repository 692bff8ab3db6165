"""Tests of number parsing with decimal and thousands separators."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.numbers import parse_numbers, require_numbers


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5), st.booleans())
def test_grouped_numbers_round_trip(cents, has_decimal_comma):
    texts = [f"{value / 100:,.2f}" for value in cents]
    translation = str.maketrans(",.", ".,") if has_decimal_comma else {}
    actual = parse_numbers(pd.Series([text.translate(translation) for text in texts]))
    np.testing.assert_allclose(actual, np.array(cents) / 100)


@pytest.mark.parametrize(
    ("cells", "other_cells", "expected"),
    [
        (["1,200", "950.5"], [], [1200, 950.5]),
        (["1,200", "9,5"], [], [1.2, 9.5]),
        (["1.200", "950"], [], [1.2, 950]),
        (["1,200", "950"], ["9,5"], [1.2, 950]),
        (["0,123", "1,234"], [], [0.123, 1.234]),
    ],
)
def test_decimal_separator_comes_from_other_cells(cells, other_cells, expected):
    table = pd.DataFrame({"other": other_cells}, dtype="str")
    assert parse_numbers(pd.Series(cells), table).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "other_cells"),
    [(["1,200", "950"], []), (["1,200", "950"], ["9.5"]), (["1.200", "950"], ["9,5"])],
)
def test_ambiguous_number_names_both_values(cells, other_cells):
    table = pd.DataFrame({"other": other_cells}, dtype="str")
    with pytest.raises(DataError, match=r"line 0: .* could be 1\.2 or 1200"):
        require_numbers(pd.Series(cells), "line {}".format, table)
