"""Tests of the functions shared by the readers of precomputed time series."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.readers.common import get_regressor_families, read_numeric_table


def test_numbered_regressors_share_family():
    names = ["csf_derivative1_power2", "aroma_motion_07_orth", "aroma_motion_112_orth", "cosine_03"]
    assert get_regressor_families(names) == ["aroma_motion_orth", "csf_derivative1_power2"]


@pytest.mark.filterwarnings("error")
@given(st.text("0123456789.e-\t\n\r #n/a\x00é", max_size=60), st.booleans())
def test_arbitrary_text_parses_or_raises(tmp_path_factory, text, has_header):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.tsv").write_text(text)
    try:
        column_names, values = read_numeric_table(path, header=has_header)
    except DataError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert values.size > 0
        assert len(column_names) == values.shape[1] * has_header
