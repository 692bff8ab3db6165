"""Tests of the readers of numeric matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.readers.matrix_formats import read_matrix
from tests.support.fmriprep import make_noise, read_output_sidecar, read_output_time_series


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return tmp_path_factory.mktemp("matrices") / "table.txt"


@given(
    st.integers(3, 20),
    st.integers(2, 6),
    st.sampled_from([("\t", "."), (",", "."), (";", ","), (" ", "."), ("\t", ",")]),
    st.booleans(),
    st.integers(-6, 6),
)
def test_written_matrix_round_trips(
    table_path, volume_count, region_count, separators, has_header, exponent
):
    values = np.random.default_rng(volume_count).normal(size=(volume_count, region_count))
    expected = pd.DataFrame(values * 10.0**exponent).add_prefix("region")
    delimiter, decimal = separators
    expected.to_csv(table_path, sep=delimiter, decimal=decimal, header=has_header, index=False)
    matrix = read_matrix(table_path, region_count)
    np.testing.assert_allclose(matrix.values, expected, rtol=1e-9)
    assert matrix.columns == (tuple(expected) if has_header else ())


@pytest.mark.parametrize(
    "text",
    [
        '"1,304.5",-2.25,3\n7.5,"12,000.0",1\n',
        "1.304,5;-2,25;3\n7,5;12.000,0;1\n",
        "1304,5 \N{MINUS SIGN}2,25 3\n7,5 12000,0 1\n",
        "Rest\n\n1 304.5\t-2.25\t3\n# a note\n7.5\t12000\t1\nTotal\t3\t4\nBy A. Student\n",
    ],
)
def test_spreadsheet_number_formats_are_parsed(table_path, text):
    table_path.write_text(text)
    assert read_matrix(table_path, 3).values.tolist() == [[1304.5, -2.25, 3], [7.5, 12e3, 1]]


@pytest.mark.filterwarnings("error")
@given(st.text('0123456789.e-\t\n\r ,;"#n/a\x00é', max_size=80))
def test_arbitrary_text_parses_or_raises(table_path, text):
    table_path.write_text(text)
    try:
        matrix = read_matrix(table_path, 3)
    except DataError as error:
        assert str(table_path) in str(error)  # noqa: PT017
    else:
        assert len(matrix.columns) in (0, matrix.values.shape[1])


def test_conn_file_keeps_only_condition_volumes(import_tables, bids_directory, output_directory):
    values, weights = make_noise(90, 3), np.repeat([0, 1, 0, 1, 0], [10, 30, 10, 30, 10])
    cells = np.empty((3, 3), object)
    for index in range(3):
        cells[:, index] = f"atlas.{'abc'[index]}", values[:, [index]], weights[:, None]
    variables = {"names": cells[:1], "data": cells[1:2], "conditionweights": cells[2:]}
    io.savemat(bids_directory / "01.mat", variables)
    import_tables("{subject}.mat", 3)
    actual = read_output_time_series(output_directory)
    np.testing.assert_allclose(actual, values[weights > 0], atol=1e-6)
    assert read_output_sidecar(output_directory)["KeptVolumes"] == [*range(30), *range(40, 70)]
