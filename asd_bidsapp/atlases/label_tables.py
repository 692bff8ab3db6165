"""Read label and coordinate tables in the formats of atlas distributions, and identify columns."""

import re
from collections.abc import Collection
from itertools import chain, takewhile
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.filesystem import translate_read_errors
from asd_bidsapp.utils.numbers import is_number, parse_numbers, require_numbers
from asd_bidsapp.utils.tables import (
    COMMENT_PATTERN,
    WHITESPACE,
    Lines,
    build_table,
    detect_delimiter,
    find_header,
    parse_table,
    read_table_lines,
    report_skipped_lines,
    split_lines,
)
from asd_bidsapp.utils.text import normalise_name

MAX_TITLE_LINES = 8
INDEX_AND_NAME_PATTERN = re.compile(r"\s*\d+ +[^\W\d]")
WORKBENCH_COLOUR_PATTERN = re.compile(r"\s*\d+(\s+\d+){4}\s*")

RowsByLine = dict[int, list[str]]
"""The cells of each line, keyed by line number."""


def read_label_cells(path: Path, column_names: Collection[str]) -> pd.DataFrame:
    """Read a label file as stripped strings, indexed by line number, with NaN for missing values.

    `column_names` are the names by which a header is recognised. Without a header, as in the
    FreeSurfer, Schaefer, Brainnetome, Tian and CONN files, the columns are numbered from 1.
    """
    if path.suffix.lower() == ".xml":
        return _read_xml_labels(path)
    lines = read_table_lines(path, column_names)
    header = find_header(lines, column_names)
    if header and header.delimiter != WHITESPACE:
        body = {
            line_number: text
            for line_number, text in lines.items()
            if line_number == header.line_number or _is_data_line(text)
        }
        return parse_table(body, header, path)

    lines = _join_workbench_lines(
        {line_number: text for line_number, text in lines.items() if _is_data_line(text)}
    )
    rows, header_names = _split_delimited_lines(lines, path) or _split_spaced_lines(lines, path)
    cells = pd.DataFrame([*rows.values()], [*rows], dtype=object).fillna("")
    return build_table(cells.rename(columns=lambda index: index + 1), header_names, path)


def _is_data_line(text: str) -> bool:
    return not COMMENT_PATTERN.match(text)


def _join_workbench_lines(lines: Lines) -> Lines:
    """Join the line pairs of a Connectome Workbench file: a name, then its index and colour."""
    line_numbers, texts = [*lines][::2], [*lines.values()]
    is_colour = [WORKBENCH_COLOUR_PATTERN.fullmatch(text) is not None for text in texts]
    if is_colour != [False, True] * len(line_numbers):
        return lines
    pairs = zip(line_numbers, texts[::2], map(str.split, texts[1::2]), strict=True)
    return {
        line_number: " ".join([index, name, *colour])
        for line_number, name, (index, *colour) in pairs
    }


def _split_delimited_lines(lines: Lines, path: Path) -> tuple[RowsByLine, list[str] | None] | None:
    """Return the rows and any header, or None if no delimiter separates a column of numbers."""
    delimiter = detect_delimiter(lines.values())
    # In "1 name<tab>120<tab>18", a space separates the index.
    if delimiter == WHITESPACE or INDEX_AND_NAME_PATTERN.match([*lines.values()][-1]):
        return None
    cells = split_lines(lines, delimiter, path)
    rows = dict(zip(cells.index, cells.to_numpy().tolist(), strict=True))
    numbered_lines = [line_number for line_number, row in rows.items() if any(map(is_number, row))]
    if not numbered_lines:
        return None
    preamble, body = _split_preamble(rows, numbered_lines[0], path)
    return body, _extract_header(preamble, body, path)


def _split_spaced_lines(lines: Lines, path: Path) -> tuple[RowsByLine, list[str] | None]:
    """Read lines of the form `[numbers] name [numbers]`, where the name may have spaces."""
    token_rows = {line_number: text.strip(",;\t ").split() for line_number, text in lines.items()}
    numbered_lines = [
        line_number
        for line_number, row in token_rows.items()
        if _count_leading_numbers(row) or _count_leading_numbers(row[::-1]) > 2
    ]
    if not numbered_lines:
        return _join_name_tokens(token_rows), None
    preamble, body = _split_preamble(token_rows, numbered_lines[0], path)
    for line_number in sorted(body.keys() - numbered_lines):
        raise _create_unnumbered_error(path, line_number)
    header_width = len(preamble[max(preamble)]) if preamble else 0
    if any(len(row) != header_width for row in body.values()):
        body = _join_name_tokens(body)
    return body, _extract_header(preamble, body, path)


def _split_preamble(rows: RowsByLine, first_line: int, path: Path) -> tuple[RowsByLine, RowsByLine]:
    """Split `rows` before `first_line`, and raise `DataError` if the preamble is too long."""
    preamble = {line_number: row for line_number, row in rows.items() if line_number < first_line}
    if len(preamble) > min(MAX_TITLE_LINES, len(rows) - len(preamble)):
        raise _create_unnumbered_error(path, max(preamble))
    return preamble, {
        line_number: row for line_number, row in rows.items() if line_number >= first_line
    }


def _extract_header(preamble: RowsByLine, body: RowsByLine, path: Path) -> list[str] | None:
    """Return the last row of `preamble` if it names every column, and log the skipped rows."""
    names = preamble[max(preamble)] if preamble else []
    is_header = sum(map(bool, names)) > 1 and all(len(row) == len(names) for row in body.values())
    title_lines = [*preamble][: -1 if is_header else None]
    report_skipped_lines(
        path,
        {line_number: " ".join(preamble[line_number]) for line_number in title_lines},
        "a title",
    )
    return names if is_header else None


def _create_unnumbered_error(path: Path, line_number: int) -> DataError:
    return DataError(
        f"{path}, line {line_number}, lacks the number that other lines have. Add the number, or "
        "start the line with # if it is a comment."
    )


def _count_leading_numbers(tokens: list[str]) -> int:
    return len([*takewhile(is_number, tokens)])


def _join_name_tokens(token_rows: RowsByLine) -> RowsByLine:
    """Join the tokens of each name, between the leading and trailing numbers that all rows have."""
    rows = token_rows.values()
    if all(_count_leading_numbers(row) == len(row) for row in rows):
        return token_rows
    start = min(map(_count_leading_numbers, rows))
    trailing_count = min(_count_leading_numbers(row[start + 1 :][::-1]) for row in rows)
    if trailing_count == 1 and len({tuple(row[start:-1]) for row in rows}) < len(rows):
        trailing_count = 0  # the number distinguishes the names, as in "Visual 1"
    joined_rows = {}
    for line_number, row in token_rows.items():
        end = len(row) - trailing_count
        joined_rows[line_number] = [*row[:start], " ".join(row[start:end]).strip('"'), *row[end:]]
    return joined_rows


def _read_xml_labels(path: Path) -> pd.DataFrame:
    """Read the XML label list of an FSL or SPM atlas."""
    with translate_read_errors(path, "XML file", "Copy it again.", ElementTree.ParseError):
        root_element = ElementTree.parse(path).getroot()
        # FSL indexes the volumes of a probabilistic atlas from 0, but its label image from 1.
        index_offset = root_element.findtext("header/type", "").strip().startswith("Probabilis")
        rows = [
            (
                str(int(label.get("index") or label.findtext("index", "")) + index_offset),
                label.findtext("name", label.text or "").strip(),
            )
            for label in root_element.iter("label")
        ]
    return pd.DataFrame(rows, range(1, len(rows) + 1), ["index", "name"], dtype="str")


XYZ = ["x", "y", "z"]
NETWORK_COLUMN_ALIASES = ("network", "network label", "network name", "net name")
# The accepted column names for each role, in order of preference.
LABEL_COLUMN_ALIASES = {
    "index": ("index", "id", "roi number", "number", "component", "value", "label id", "roi label"),
    "name": ("name", "region name", "roi name", "label name", "difumo names", "region"),
    "system": ("system", *NETWORK_COLUMN_ALIASES, "lobe"),
    "network": NETWORK_COLUMN_ALIASES,
    "radius": ("radius", "radius mm"),
    **{axis: (axis, f"{axis} mm", f"mni {axis}", f"{axis} mni") for axis in XYZ},
}
INDEX_OR_NAME_ALIASES = ("label", "roi")
"""Such a column is the index if it is numeric, and otherwise the name."""
LABEL_HEADER_NAMES = (*chain(*LABEL_COLUMN_ALIASES.values()), *INDEX_OR_NAME_ALIASES)
INDEX_COLUMN_PATTERN = re.compile(
    "ind|idx|label|num|code|val|key|intens|roi|parcel|node|id$|no$|nr$"
)
NAME_COLUMN_PATTERN = re.compile("name|label|region|area|struct|descr|parcel|roi|anat|abbr")
MAX_HEADERLESS_COORDINATE_MM = 115
"""Bounds any brain, and prevents RGB columns (up to 255) from being read as coordinates."""


def identify_label_columns(
    cells: pd.DataFrame, image_labels: Collection[int], path: Path
) -> pd.DataFrame:
    """Return the columns of `cells` that have a role in `LABEL_COLUMN_ALIASES`, named by role.

    Numeric columns are parsed. `image_labels` are the label values in the table's image, or empty
    for a coordinate table. `path` is used only in error messages.
    """
    columns_by_name = {
        normalise_name(name): column for name, column in cells.items() if isinstance(name, str)
    }
    if columns_by_name.keys() >= {"r", "a", "s"}:
        ras_columns = [columns_by_name[name] for name in ("r", "a", "s")]
        columns_by_name = dict(zip(XYZ, ras_columns, strict=True)) | columns_by_name
    columns = {}
    for role, aliases in LABEL_COLUMN_ALIASES.items():
        if matches := [
            columns_by_name[normalise_name(name)]
            for name in aliases
            if normalise_name(name) in columns_by_name
        ]:
            columns[role] = matches[0]
    for column in (
        columns_by_name[name] for name in INDEX_OR_NAME_ALIASES if name in columns_by_name
    ):
        columns.setdefault("index" if _is_numeric_column(column) else "name", column)

    assigned_names = {column.name for column in columns.values()}
    unassigned_columns = [column for name, column in cells.items() if name not in assigned_names]
    numeric_columns = [column for column in unassigned_columns if _is_numeric_column(column)]
    text_columns = [
        column
        for column in unassigned_columns
        if column.notna().any() and not _is_numeric_column(column)
    ]
    if not columns_by_name and not len(image_labels):
        columns |= _select_headerless_coordinates(numeric_columns, path)
    elif len(image_labels) and "index" not in columns_by_name:
        columns |= _select_index_column(
            columns.get("index"), numeric_columns, set(image_labels), path
        )
    columns = _select_name_column(text_columns) | columns

    for name in columns.keys() - {"name", "system", "network"}:
        columns[name] = _parse_numeric_column(columns[name], path)
    table = pd.DataFrame(columns, cells.index)
    if "index" in table:
        _validate_index_column(table["index"], path)
    return table


def _validate_index_column(index: pd.Series, path: Path) -> None:
    invalid_lines = index.index[(index % 1 != 0) | index.duplicated()]
    if len(invalid_lines):
        raise DataError(
            f"{path}, line {invalid_lines[0]}: the index is missing, repeated or not an "
            "integer. Assign a unique integer to each region."
        )


def _is_numeric_column(column: pd.Series) -> bool:
    """Return whether over 70% of the non-missing cells are numbers.

    A few invalid cells then raise a parsing error, instead of hiding the column.
    """
    return sum(map(is_number, column.dropna())) > 0.7 * column.count()


def _parse_numeric_column(column: pd.Series, path: Path) -> pd.Series:
    return require_numbers(column, lambda line: f"{path}, line {line}")


def _select_index_column(
    default_column: pd.Series | None,
    numeric_columns: list[pd.Series],
    image_labels: set[int],
    path: Path,
) -> dict[str, pd.Series]:
    """Select the column that contains all `image_labels`, regardless of its name."""
    # An unnamed column is usually the row number that pandas or R wrote, so it is tried last.
    named_columns = [column for column in numeric_columns if column.name != ""]
    unnamed_columns = [column for column in numeric_columns if column.name == ""]
    index_like_columns = [
        column
        for column in named_columns
        if column.name == 1 or INDEX_COLUMN_PATTERN.search(normalise_name(str(column.name)))
    ]
    default_columns = [] if default_column is None else [default_column]
    for candidates in (default_columns, index_like_columns, named_columns, unnamed_columns):
        matches = [column for column in candidates if image_labels <= set(parse_numbers(column))]
        if len({tuple(parse_numbers(column)) for column in matches}) > 1:
            raise DataError(
                f"{path} has several columns that could contain the image's labels. "
                "Rename the correct column to 'index'."
            )
        if matches:
            return {"index": matches[0]}
    # Return an index column even if it lacks some labels. The caller then reports the mismatch,
    # instead of matching rows by position.
    partial_matches = [
        column
        for column in named_columns
        if 2 * len(image_labels & set(parse_numbers(column))) > len(image_labels)
    ]
    index_like_columns = [
        column for column in index_like_columns if column.is_unique or column.name == 1
    ]
    fallbacks = [
        *default_columns,
        *index_like_columns,
        *(column for column in partial_matches if column.is_unique),
    ]
    return {"index": fallbacks[0]} if fallbacks else {}


def _select_name_column(text_columns: list[pd.Series]) -> dict[str, pd.Series]:
    """Select the most informative text column: by number of unique values, then by mean length."""
    # Skip columns of hexadecimal colours.
    text_columns = [
        column for column in text_columns if not column.dropna().str.startswith("#").all()
    ]
    if len(text_columns) > 1:
        text_columns = [
            column
            for column in text_columns
            if not isinstance(column.name, str)
            or NAME_COLUMN_PATTERN.search(normalise_name(column.name))
        ]
    if not text_columns:
        return {}
    return {
        "name": max(text_columns, key=lambda column: (column.nunique(), column.str.len().mean()))
    }


def _select_headerless_coordinates(
    numeric_columns: list[pd.Series], path: Path
) -> dict[str, pd.Series]:
    """Select the x, y and z columns of a table that has no header.

    They may follow a consecutive index column, and precede a constant radius column.
    """
    columns = {}
    if len(numeric_columns) > 3 and parse_numbers(numeric_columns[0]).diff().dropna().eq(1).all():
        columns["index"], *numeric_columns = numeric_columns
    if (
        len(numeric_columns) == 4
        and numeric_columns[3].nunique() == 1
        and parse_numbers(numeric_columns[3]).gt(0).all()
    ):
        *numeric_columns, columns["radius"] = numeric_columns
    coordinates = [_parse_numeric_column(column, path) for column in numeric_columns]
    if len(coordinates) != 3 or any(
        axis.abs().max() > MAX_HEADERLESS_COORDINATE_MM for axis in coordinates
    ):
        return {}
    return columns | dict(zip(XYZ, numeric_columns, strict=True))
