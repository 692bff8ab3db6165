"""The reader of all user-supplied tables, in text or workbooks: phenotypes, labels, time series.

Each non-empty line is parsed, reported as skipped, or the cause of an error.
"""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.utils.filesystem import translate_read_errors
from asd_bidsapp.utils.numbers import is_number
from asd_bidsapp.utils.text import normalise_name

logger = logging.getLogger(__name__)


MAX_TABLE_BYTES = 100 * 2**20
MAX_CELLS = 21_000_000
"""Twenty million values, and their row and column names."""
ENCODINGS = ["utf-8", "cp1252"]
"""Tried in order, unless a byte-order mark specifies the encoding."""
MAX_REPORTED_LINES = 5

Lines = dict[int, str]
"""The text of each line, by line number from 1."""


def is_workbook(path: Path) -> bool:
    """Return whether `path` has the extension `.xlsx`."""
    return path.suffix.lower() == ".xlsx"


def read_lines(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> Lines:
    """Read a text file, or a workbook that has one non-empty sheet."""
    if is_workbook(path):
        sheets = {name: lines for name, lines in read_sheets(path).items() if lines}
        if len(sheets) > 1:
            raise DataError(
                f"{path} has several sheets: {', '.join(sheets)}. Save the table as its own file."
            )
        return next(iter(sheets.values()), {})
    content = _read_table_bytes(path, max_bytes)
    text = UnicodeDammit(content or b" ", user_encodings=ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise DataError(f"{path} is not text: it has NUL bytes. Save it as TSV or CSV, in UTF-8.")
    return _enumerate_non_empty_lines(
        line.removesuffix("\n") for line in io.StringIO(text, newline=None)
    )


def read_sheets(path: Path, sheet: str | None = None) -> dict[str, Lines]:
    """Read every sheet of a workbook, or only `sheet`, by name."""
    # Not `pandas.read_excel`, which pads every row to the farthest cell of the sheet.
    import openpyxl  # takes 0.25 s to import, and most jobs do not need it

    content = io.BytesIO(_read_table_bytes(path, MAX_TABLE_BYTES))
    try:
        if (
            sum(member.file_size for member in zipfile.ZipFile(content).infolist())
            > 5 * MAX_TABLE_BYTES
        ):
            raise ValueError(f"it decompresses to more than {5 * MAX_TABLE_BYTES >> 20} MB")
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = {
                worksheet.title: _enumerate_non_empty_lines(_format_worksheet_rows(worksheet))
                for worksheet in workbook.worksheets
                if sheet is None or normalise_name(worksheet.title) == normalise_name(sheet)
            }
    except Exception as error:  # corruption raises errors of zip, zlib, XML or any cell type
        raise DataError(
            f"{path} is not a readable xlsx file ({str(error)[:100]}). Save the table again, "
            "in a separate file or as CSV."
        ) from error
    if sheet and not sheets:
        sheet_names = ", ".join(workbook.sheetnames)
        raise UsageError(f"{path} has no sheet '{sheet}'. Its sheets are: {sheet_names}.")
    return sheets


def report_skipped_lines(path: Path, lines: Lines, description: str) -> None:
    """Log `lines` that are not data, so that no line is dropped silently."""
    if not lines:
        return
    excerpts = [f"line {number}, {' '.join(text.split())[:60]!r}" for number, text in lines.items()]
    if (omitted_count := len(excerpts) - MAX_REPORTED_LINES) > 0:
        excerpts[MAX_REPORTED_LINES:] = [f"and {omitted_count} more"]
    logger.warning("%s: skipped as %s: %s.", path, description, "; ".join(excerpts))


def _read_table_bytes(path: Path, max_bytes: int) -> bytes:
    with translate_read_errors(path, "table", "Check the path."):
        if path.stat().st_size > max_bytes:
            raise DataError(
                f"{path} is larger than the limit of {max_bytes >> 20} MB. Save a copy with only "
                "the needed columns."
            )
        return path.read_bytes()


def _enumerate_non_empty_lines(texts: Iterable[str]) -> Lines:
    return {number: text for number, text in enumerate(texts, 1) if text.strip(" \t,;|\xa0\x1a")}


def _format_worksheet_rows(worksheet: Any) -> Iterator[str]:
    worksheet.reset_dimensions()
    cell_count = 0
    for row in worksheet.iter_rows(values_only=True):
        cell_count += max(len(row), 1)
        if cell_count > MAX_CELLS:
            raise ValueError(f"it has more than {MAX_CELLS:,} cells")
        yield "\t".join(map(_format_worksheet_cell, row))


def _format_worksheet_cell(value: object) -> str:
    text = "" if value is None else " ".join(str(value).split())
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


DELIMITERS = "\t;|,"
"""In order of precedence. The comma is last, because it may be a decimal separator."""
WHITESPACE = " "
MAX_HEADER_ROW = 30
MISSING_MARKERS = frozenset({"", "n/a", "na", "nan", "#n/a", "null"})
MISSING_CODE_PATTERN = re.compile(r"[-\N{MINUS SIGN}]9999?([.,]0+)?|-9\.999?0*[eE]\+?0?[23]")
"""ADHD-200 writes -999 for a missing phenotype, and ABIDE -9999."""
TOTAL_LABELS = frozenset({"total", "totals", "grandtotal", "sum", "mean", "average"})
COMMENT_PATTERN = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")
"""A spreadsheet's error value, such as #REF!, does not start a comment."""
ENCLOSED_TEXT_PATTERN = re.compile(r'"[^"]*"|\([^()]*\)')
SPACED_NUMBERS_PATTERN = re.compile(r"([-+\N{MINUS SIGN}]?\d+(,\d+)?([eE][-+]?\d+)?( +|$)){2,}+")


class Header(NamedTuple):
    """The position and the delimiter of a table's header row."""

    line_number: int
    delimiter: str


def is_missing(text: str) -> bool:
    """Return whether `text` denotes a missing value, such as `n/a` or `-9999`."""
    return text.casefold() in MISSING_MARKERS or MISSING_CODE_PATTERN.fullmatch(text) is not None


def read_table(path: Path, column_names: Collection[str], sheet: str | None = None) -> pd.DataFrame:
    """Read a table whose header has at least one of `column_names`.

    Returns
    -------
    DataFrame
        Stripped text, with NaN for missing values, indexed by line number.
    """
    lines = read_table_lines(path, column_names, sheet)
    header = find_header(lines, column_names)
    if header is None:
        raise DataError(
            f"{path} has no header row with any of these columns: {', '.join(column_names)}. "
            "Add or rename that column, and save the table as TSV, CSV or xlsx."
        )
    return parse_table(lines, header, path)


def read_table_lines(path: Path, column_names: Collection[str], sheet: str | None = None) -> Lines:
    """Read a text file, or a workbook's `sheet`: by default, the one with any `column_names`."""
    if not is_workbook(path):
        if sheet:
            raise UsageError(f"--sheet {sheet} needs an xlsx file, which {path} is not.")
        return read_lines(path)
    sheets = {name: lines for name, lines in read_sheets(path, sheet).items() if lines}
    candidates = [name for name in sheets if find_header(sheets[name], column_names)] or [*sheets]
    if len(candidates) > 1:
        raise UsageError(
            f"{path} has several sheets that could be the table: {', '.join(candidates)}. "
            "Choose one with --sheet, or save it in a separate file."
        )
    return sheets[candidates[0]] if candidates else {}


def find_header(lines: Lines, column_names: Collection[str]) -> Header | None:
    """Return the first line that has one of `column_names`, with the delimiter that splits it."""
    expected_names = set(map(normalise_name, column_names))
    first_lines = dict(islice(lines.items(), MAX_HEADER_ROW))
    is_whitespace_delimited = detect_delimiter(first_lines.values()) == WHITESPACE
    ranks = {}
    for number, text in first_lines.items():
        for delimiter in DELIMITERS + WHITESPACE * is_whitespace_delimited:
            cells = text.split(delimiter)
            names = [name for name in cells if name.strip()]
            if expected_names.intersection(map(normalise_name, names)) and not is_number(names[0]):
                # A title such as "Subject" or "Subject list" matches too, and so ranks last.
                title_rank = 2 if delimiter == WHITESPACE else int(len(names) == 1)
                ranks[Header(number, delimiter)] = title_rank, number, -len(cells)
    return min(ranks, key=ranks.__getitem__, default=None)


def detect_delimiter(texts: Iterable[str]) -> str:
    """Return the first of `DELIMITERS` that most lines have, or else `WHITESPACE`."""
    texts = [ENCLOSED_TEXT_PATTERN.sub("x", text).strip() for text in texts]
    for delimiter in DELIMITERS:
        delimited = [text for text in texts if delimiter in text]
        if delimiter == ",":  # "1,5 2,5" is two numbers
            delimited = [text for text in delimited if not SPACED_NUMBERS_PATTERN.fullmatch(text)]
        if 2 * len(delimited) > len(texts):
            return delimiter
    return WHITESPACE


def split_lines(lines: Lines, delimiter: str, path: Path) -> pd.DataFrame:
    """Return the stripped cells of `lines`, indexed by line number, in columns numbered from 1.

    An empty cell is "", and a short row is padded with empty cells. Empty rows are dropped.
    """
    texts = [" ".join(text.split()) if delimiter == WHITESPACE else text for text in lines.values()]
    if not texts:
        return pd.DataFrame(dtype=object)
    width = 1 + _count_delimiters("\n".join(texts), delimiter)
    if width * len(texts) > MAX_CELLS:
        raise DataError(
            f"{path} has {len(texts):,} rows and {width:,} columns, beyond the limit of "
            f"{MAX_CELLS:,} cells. Save a copy with only the needed columns."
        )
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(texts)),
            sep=delimiter,
            names=range(width),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        ).to_numpy()
    except pd.errors.ParserError as error:
        unbalanced_lines = [number for number, text in lines.items() if text.count('"') % 2]
        raise _create_quote_error(path, (unbalanced_lines or [*lines])[-1]) from error

    line_numbers = [*lines]
    if len(cells) < len(texts):
        line_numbers = _locate_multiline_rows(cells, line_numbers, delimiter, path)
    cells = np.frompyfunc(str.strip, 1, 1)(cells)
    table = pd.DataFrame(cells, line_numbers, range(1, width + 1), dtype=object)
    return table[(cells != "").any(axis=1)]


def parse_table(lines: Lines, header: Header, path: Path) -> pd.DataFrame:
    """Parse the lines below `header` into a table, in the format that `read_table` returns."""
    title_lines = {number: text for number, text in lines.items() if number < header.line_number}
    body = {number: text for number, text in lines.items() if number >= header.line_number}
    width = len(body[header.line_number].rstrip().split(header.delimiter))
    if is_workbook(path):
        body = _remove_margin_notes(body, width, path)
    for number, text in title_lines.items():
        non_empty_count = sum(bool(cell.strip()) for cell in text.split(header.delimiter))
        if header.delimiter != WHITESPACE and non_empty_count > max(width / 2, 1):
            raise DataError(
                f"{path}, line {number}, is above the header on line {header.line_number}, and "
                "could be a title or a row of data. Delete it, or move it below the header."
            )
    report_skipped_lines(path, title_lines, "a title")
    cells = split_lines(body, header.delimiter, path)
    return build_table(cells.iloc[1:], cells.iloc[0].tolist(), path)


def build_table(cells: pd.DataFrame, column_names: list[str] | None, path: Path) -> pd.DataFrame:
    """Name the columns of `cells`, mark missing values, and drop repeated headers and totals."""
    if column_names:
        width = max((index for index, name in enumerate(column_names, 1) if name), default=0)
        for number in cells.index[(cells.iloc[:, width:] != "").any(axis=1)]:
            raise DataError(
                f"{path}, line {number}, has more cells than the header. "
                "Name that column, or put quotes around any value that has the delimiter."
            )
        cells = cells.iloc[:, :width].set_axis(column_names[:width], axis=1)
        cells = cells[(cells.to_numpy() != np.array(column_names[:width], object)).any(axis=1)]
    values = remove_total_rows(cells, path)
    missing_values = [text for text in pd.unique(values.to_numpy().ravel()) if is_missing(text)]
    return values.mask(values.isin(missing_values)).astype("str")


def remove_total_rows(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drop the final rows that start with a word such as "Total", and report them."""
    total_rows: Lines = {}
    for number, row in zip(cells.index[::-1], cells.to_numpy()[::-1], strict=True):
        if normalise_name(next(filter(None, row))) not in TOTAL_LABELS:
            break
        total_rows = {number: " ".join(row), **total_rows}
    report_skipped_lines(path, total_rows, "totals")
    return cells.iloc[: len(cells) - len(total_rows)]


def _count_delimiters(text: str, delimiter: str) -> int:
    """Return the maximum number of unquoted delimiters in a row, which may span several lines."""
    quoted_cell = rf'(?:^|(?<={re.escape(delimiter)})) *"[^"]*(?:""[^"]*)*"'
    unquoted = re.sub(quoted_cell, "", text, flags=re.MULTILINE) if '"' in text else text
    return max(row.count(delimiter) for row in unquoted.split("\n"))


def _locate_multiline_rows(
    cells: np.ndarray, line_numbers: list[int], delimiter: str, path: Path
) -> list[int]:
    """Return each row's first line number. Reject a quoted cell that could contain other rows."""
    first_lines, index = [], 0
    min_row_delimiters = max(np.flatnonzero(cells[0] != ""), default=0)
    for row in cells:
        first_lines.append(line_numbers[index])
        if any("\n" in cell and cell.count(delimiter) >= min_row_delimiters for cell in row):
            raise _create_quote_error(path, line_numbers[index])
        index += 1 + sum(cell.count("\n") for cell in row)
    return first_lines


def _create_quote_error(path: Path, line_number: int) -> DataError:
    return DataError(
        f"{path}, line {line_number}, opens a quote that the line does not close, so the lines "
        "below could be rows or a part of that cell. Close the quote, or remove it."
    )


def _remove_margin_notes(lines: Lines, width: int, path: Path) -> Lines:
    """Drop a sheet's cells to the right of the header: unlike in text, they shift no column."""
    rows = {number: text.split("\t") for number, text in lines.items()}
    notes = {number: " ".join(row[width:]) for number, row in rows.items() if any(row[width:])}
    report_skipped_lines(path, notes, "notes beside the table")
    return {number: "\t".join(row[:width]) for number, row in rows.items() if any(row[:width])}
