"""Reading of oversized, sparse and corrupt tables and xlsx workbooks."""

import openpyxl
import pytest

from asd_bidsapp.errors import DataError
from asd_bidsapp.utils import tables
from asd_bidsapp.utils.tables import MAX_TABLE_BYTES, read_table


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    for row in [["id", "dx"], [1, "ASD"], [2, "TD"]]:
        workbook.active.append(row)
    return workbook


@pytest.fixture
def workbook_path(workbook, tmp_path):
    workbook.save(path := tmp_path / "phenotypes.xlsx")
    return path


def test_oversized_table_is_rejected(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(DataError, match="100 MB"):
        read_table(path, ["id"])


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD2", "A900000"])
@pytest.mark.parametrize("value", [" ", "note"])
def test_distant_cell_adds_no_padding(workbook, workbook_path, cell, value):
    workbook.active[cell] = value
    workbook.save(workbook_path)
    table = read_table(workbook_path, ["id"])
    assert table.dropna().to_dict("list") == {"id": ["1", "2"], "dx": ["ASD", "TD"]}
    assert table.size <= 6


def test_workbook_over_cell_limit_is_rejected(workbook_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CELLS", 5)
    with pytest.raises(DataError, match="more than 5 cells"):
        read_table(workbook_path, ["id"])


def test_corrupt_workbook_parses_or_raises_data_error(workbook_path):
    content, error_count = workbook_path.read_bytes(), 0
    for offset in range(0, len(content), 61):
        workbook_path.write_bytes(content[:offset] + b"\xff" * 9 + content[offset + 9 :])
        try:
            assert read_table(workbook_path, ["id"])["dx"].tolist() == ["ASD", "TD"]
        except DataError:
            error_count += 1
    assert error_count > 20
