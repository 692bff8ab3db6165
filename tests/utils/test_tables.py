"""Tests of the reader of user-supplied tables."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.utils.tables import is_missing, logger, read_table

DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from("\t;|,"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    }
)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
CELLS = st.text("ab1.é \t;|,\"'#(", max_size=6).map(str.strip)


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.txt"


@pytest.fixture
def logged_warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(logger, "warning", lambda template, *args: messages.append(template % args))
    return messages


def write_and_read_table(table_path, text):
    table_path.write_text(text)
    return read_table(table_path, ["id"])


@settings(max_examples=150)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), DIALECTS, ENCODINGS)
def test_written_table_round_trips(table_path, rows, dialect, encoding):
    expected = [[f"s{index}", *row] for index, row in enumerate(rows)]
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([["id", "first", "second"], *expected])
    table_path.write_bytes(stream.getvalue().encode(encoding))
    assert read_table(table_path, ["id"]).fillna("").to_numpy().tolist() == expected


@settings(max_examples=150)
@given(st.lists(st.text('ab\t"', max_size=5), min_size=1, max_size=6))
def test_each_line_parses_or_raises(table_path, notes):
    rows = "".join(f"s{index}\t{note}\n" for index, note in enumerate(notes))
    try:
        identifiers = write_and_read_table(table_path, f"id\tnote\n{rows}")["id"].tolist()
    except DataError as error:
        assert f"{table_path}, line " in str(error)  # noqa: PT017
    else:
        assert identifiers == [f"s{index}" for index in range(len(notes))]


def test_missing_value_codes_are_recognised():
    assert all(map(is_missing, ["-999", "-999.0", "-9999", "-9999,00", "-9.99e+02", "N/A"]))
    assert not any(map(is_missing, ["999", "-99.9", "-999.5", "-9.99"]))


def test_title_and_totals_are_reported(table_path, logged_warnings):
    table = write_and_read_table(table_path, "Visit 1\nid,age\nSum,3\ns1,4\nTotal,7\n")
    assert table["id"].to_dict() == {3: "Sum", 4: "s1"}
    assert logged_warnings == [
        f"{table_path}: skipped as a title: line 1, 'Visit 1'.",
        f"{table_path}: skipped as totals: line 5, 'Total 7'.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s1,ASD\nid,dx\ns2,TD\n", "line 1, is above the header"),
        ('id,note\ns1,"asleep\ns2,moved\n', "line 2, opens a quote"),
        ('id,note\ns1,"\ns2,moved\ns3,"\n', "line 2, opens a quote"),
        ("id,note\ns1,a\0\n", "is not text"),
    ],
)
def test_unconsumed_line_is_rejected(table_path, text, message):
    with pytest.raises(DataError, match=message):
        write_and_read_table(table_path, text)


def test_multiline_cell_keeps_line_numbers(table_path):
    table = write_and_read_table(table_path, 'id,note,age\ns1,"two\nlines",3\n\ns2,,4\n')
    assert table["age"].to_dict() == {2: "3", 5: "4"}


def test_sheet_option_requires_workbook(table_path):
    with pytest.raises(UsageError, match="needs an xlsx file"):
        read_table(table_path, ["id"], sheet="Visit 1")
