"""Read numeric matrices from delimited text, NumPy and MATLAB files, without executing code."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.filesystem import MAX_TEXT_BYTES, check_file_size, translate_read_errors
from asd_bidsapp.utils.images import MAX_VOLUMES
from asd_bidsapp.utils.numbers import describe_invalid_number, parse_numbers
from asd_bidsapp.utils.tables import (
    COMMENT_PATTERN,
    ENCLOSED_TEXT_PATTERN,
    MISSING_MARKERS,
    WHITESPACE,
    Lines,
    detect_delimiter,
    read_lines,
    remove_total_rows,
    report_skipped_lines,
    split_lines,
)

MAX_VALUES = 20_000_000
MIN_SYMMETRIC_SIZE = 3


@dataclass(frozen=True)
class Matrix:
    """A two-dimensional array, with optional column and row names."""

    values: np.ndarray
    columns: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()

    def transpose(self) -> "Matrix":
        """Return the transpose, with the column and row names exchanged."""
        return Matrix(self.values.T, columns=self.rows, rows=self.columns)


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `ValueError` if the shape exceeds `MAX_VOLUMES` or `MAX_VALUES`."""
    if max(row_count, column_count) > MAX_VOLUMES or row_count * column_count > MAX_VALUES:
        raise ValueError(
            f"its {row_count:,} rows and {column_count:,} columns exceed the limits of "
            f"{MAX_VOLUMES:,} volumes and {MAX_VALUES:,} values"
        )


def is_connectivity_matrix(values: np.ndarray) -> bool:
    """Return whether the leading square block of `values` is symmetric, and not constant.

    AFNI stacks several matrices in one file, and CONN appends further target regions.
    """
    size = min(values.shape)
    if size < MIN_SYMMETRIC_SIZE:
        return False
    rows, columns = np.triu_indices(size, 1)
    upper, lower = values[rows, columns], values[columns, rows]
    is_finite = np.isfinite(upper) & np.isfinite(lower)
    upper, lower = upper[is_finite], lower[is_finite]
    if len(upper) < MIN_SYMMETRIC_SIZE or not (value_range := np.ptp(upper)):
        return False
    return bool(np.abs(upper - lower).max() <= 1e-4 * value_range)


MISSING_VALUE_CODE = -9999
MIN_EVEN_INDEX_LENGTH = 5
MIN_INCREASING_INDEX_LENGTH = 12
"""Shorter sequences could be evenly spaced, or increasing, by chance."""
MALFORMED_NUMBER_PATTERN = re.compile(
    r"\(?-?[\d.,]*\d[-)%]?|-?\d+[.,]\d+ ?[^\W\d]{1,3}|#[A-Z/0]+[!?]"
)
"""Such as `(1.5)`, `0.3 au` or `#DIV/0!`: an invalid value, and not a name."""


def read_delimited_matrix(path: Path) -> Matrix:
    """Read a matrix with an optional title, header, index columns and comments.

    Raises
    ------
    ValueError
        If the content is invalid. The caller adds `path` to the message.
    """
    all_lines = read_lines(path, MAX_TEXT_BYTES)
    lines = {number: text for number, text in all_lines.items() if not COMMENT_PATTERN.match(text)}
    if not lines:
        raise ValueError("it is empty")
    check_shape(len(lines) - 1, 0)
    delimiter = detect_delimiter(lines.values())
    table = split_lines(lines, delimiter, path)
    values, is_text = _parse_cells(table.to_numpy())
    data_rows = np.flatnonzero(_find_data_rows(table.to_numpy(), is_text))
    if not len(data_rows):
        raise ValueError("it has no rows of numbers")

    start = data_rows[0]
    body = remove_total_rows(_remove_footnotes(table.iloc[start:], path), path)
    rows = slice(start, start + len(body))
    width = _count_columns(body, lines, delimiter)
    cells, line_numbers = body.to_numpy()[:, :width], body.index
    values, is_text = values[rows, :width], is_text[rows, :width]

    preamble = {number: text for number, text in all_lines.items() if number < line_numbers[0]}
    header = _find_column_names(preamble, cells, is_text, delimiter, path)
    if not header and _has_numeric_header(cells, values):
        header, line_numbers = _format_names(cells[0], values[0]), line_numbers[1:]
        cells, values, is_text = cells[1:], values[1:], is_text[1:]

    is_data, row_names = _classify_columns(cells, values, is_text, header)
    for row, column in np.argwhere(is_text & is_data):
        text = cells[row, column]
        raise DataError(
            f"{path}, line {line_numbers[row]} has '{text[:30]}', which "
            f"{describe_invalid_number(text)}"
        )
    check_shape(len(values), is_data.sum())
    return Matrix(
        np.where(values == MISSING_VALUE_CODE, np.nan, values)[:, is_data],
        columns=tuple(
            name for name, is_selected in zip(header, is_data, strict=False) if is_selected
        ),
        rows=row_names,
    )


def _parse_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and a mask of the cells that are neither numbers nor missing."""
    values = parse_numbers(pd.Series(cells.ravel(), dtype=object)).to_numpy().reshape(cells.shape)
    is_text = np.isnan(values)
    markers = MISSING_MARKERS | {"-nan", "inf", "-inf"}
    is_text[is_text] = [text.casefold() not in markers for text in cells[is_text]]
    return values, is_text


def _find_data_rows(cells: np.ndarray, is_text: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which fewer than half of the non-empty cells are names."""
    name_counts = _find_names(cells, is_text).sum(axis=1)
    return (cells != "").sum(axis=1) > 2 * name_counts


def _find_names(cells: np.ndarray, is_text: np.ndarray) -> np.ndarray:
    """Return a mask of the text cells that are not malformed numbers."""
    is_name = is_text.copy()
    is_name[is_text] = [not MALFORMED_NUMBER_PATTERN.fullmatch(text) for text in cells[is_text]]
    return is_name


def _remove_footnotes(body: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drop the final lines that have no digit and no missing value, and report them."""
    footnotes: Lines = {}
    for number, row in zip(body.index[:0:-1], body.to_numpy()[:0:-1], strict=True):
        if any(re.search(r"\d", cell) or cell.casefold() in MISSING_MARKERS - {""} for cell in row):
            break
        footnotes = {number: " ".join(row), **footnotes}
    report_skipped_lines(path, footnotes, "a footnote")
    return body.iloc[: len(body) - len(footnotes)]


def _count_columns(body: pd.DataFrame, lines: Lines, delimiter: str) -> int:
    """Return the number of cells in a row of `body`, which must be equal for all of them."""
    texts = (ENCLOSED_TEXT_PATTERN.sub("x", lines[number]) for number in body.index)
    split_on = None if delimiter == WHITESPACE else delimiter
    counts = pd.Series([len(text.split(split_on)) for text in texts], body.index)
    width = int(counts.mode().min())
    is_ragged = (counts < width) | (body.to_numpy()[:, width:] != "").any(axis=1)
    for number, count in counts[is_ragged].items():
        raise ValueError(f"line {number} has {count} cells, and most lines have {width}")
    return width


def _find_column_names(
    preamble: Lines, cells: np.ndarray, is_text: np.ndarray, delimiter: str, path: Path
) -> list[str]:
    """Return the header among the lines above the data, and report the others as titles."""
    width = cells.shape[1]
    filled_width = int(np.flatnonzero((cells != "").any(axis=0))[-1]) + 1
    headers, titles = {}, {}
    for number, text in preamble.items():
        # `numpy.savetxt` and AFNI write the header as a comment.
        line = {
            number: text.removeprefix("# ").replace('"', "")
            if COMMENT_PATTERN.match(text)
            else text
        }
        names = split_lines(line, delimiter, path).to_numpy().ravel().tolist()
        if len(names) == width - 1 and (is_text[:, 0].all() or cells[0, 0].isdecimal()):
            names.insert(0, "")  # R writes no name above its row names
        is_wide = 2 * sum(map(bool, names)) > filled_width
        if is_wide and len(names) >= filled_width and not any(names[width:]):
            headers[number] = [*names, *[""] * width][:width]
        elif is_wide and not COMMENT_PATTERN.match(text):
            raise ValueError(f"line {number} has {len(names)} cells, and the data have {width}")
        elif not COMMENT_PATTERN.match(text):
            titles[number] = text
    # A row of units or of networks repeats its values, and a row of region names does not.
    distinct = [number for number, names in headers.items() if _are_distinct(names)] or [*headers]
    if len(distinct) > 1:
        raise ValueError(f"line {distinct[0]} or line {distinct[1]} could be the header")
    titles |= {number: preamble[number] for number in headers if number not in distinct}
    report_skipped_lines(path, titles, "a title")
    return headers[distinct[0]] if distinct else []


def _are_distinct(names: list[str]) -> bool:
    return len({*names} - {""}) == sum(map(bool, names))


def _has_numeric_header(cells: np.ndarray, values: np.ndarray) -> bool:
    is_filled = (cells != "").any(axis=0)
    is_filled[0] = False  # the first cell may name an index column
    return len(cells) > 1 and _is_index(values[0, is_filled], values[1:, is_filled])


def _classify_columns(
    cells: np.ndarray, values: np.ndarray, is_text: np.ndarray, header: list[str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return a mask of the data columns, and the row names from the leading index columns."""
    is_empty = (cells == "").all(axis=0) & ~np.array([*map(bool, header)] or False)
    is_name = _find_names(cells, is_text)
    has_names = is_name.any(axis=0) & (is_name | (cells == "")).all(axis=0)
    is_data, index_columns = ~is_empty & ~has_names, []
    for column in np.flatnonzero(~is_empty):
        if not (has_names[column] or _is_index(values[:, column], values[:, column + 1 :])):
            break
        is_data[column] = False
        index_columns.append(column)
    if not index_columns:
        return is_data, ()
    name_column = min(index_columns, key=lambda column: not has_names[column])
    return is_data, tuple(_format_names(cells[:, name_column], values[:, name_column]))


def _is_index(values: np.ndarray, other_values: np.ndarray) -> bool:
    """Return whether a row or column contains times, counts or atlas labels, and not a signal.

    An index is evenly spaced, or strictly increasing, or consists of distinct integers while
    `other_values` are mostly fractional.
    """
    if len(values) < 2 or not (np.abs(values) < 1e9).all():
        return False
    steps = np.diff(values)
    is_even = len(values) >= MIN_EVEN_INDEX_LENGTH and np.allclose(
        steps, steps[0], rtol=0.02, atol=0
    )
    if (steps > 0).all() and (is_even or len(values) >= MIN_INCREASING_INDEX_LENGTH):
        return True
    if (values % 1).any() or len(set(values)) < len(values):
        return False
    return 2 * (other_values % 1 > 0).sum() > np.isfinite(other_values).sum()


def _format_names(texts: np.ndarray, values: np.ndarray) -> list[str]:
    """Return `texts`, with a label such as `2.001e+03` as `2001`."""
    return [
        f"{value:.0f}" if value % 1 == 0 else text
        for text, value in zip(texts, values, strict=True)
    ]


SUPPORTED_FORMATS = "TSV, CSV, text, .1D, .npy or .mat"
UNSUPPORTED_EXTENSIONS = {
    "an image, and not a table of region time series": (".nii", ".nii.gz", ".img", ".gii", ".mgz"),
    "AFNI's connectivity matrices, and not time series (3dNetCorr -ts_out)": (".netcc",),
    "a workbook": (".xlsx", ".xls", ".ods"),
    "an archive": (".npz", ".zip", ".gz"),
    "an HDF5 file": (".h5", ".hdf5"),
    "a pickle, which could run code": (".pkl", ".pickle", ".pt", ".joblib"),
    "an R data file": (".rds", ".rdata"),
}


def read_matrix(path: Path, n_regions: int) -> Matrix:
    """Read the time series matrix of a file, using `n_regions` to choose among several."""
    for description, extensions in UNSUPPORTED_EXTENSIONS.items():
        if path.name.lower().endswith(extensions):
            raise DataError(
                f"{path} is {description}. Save each run's time series as {SUPPORTED_FORMATS}."
            )
    if path.suffix.lower() == ".npy":
        return _read_numpy_matrix(path)
    if path.suffix.lower() == ".mat":
        return _read_matlab_matrix(path, n_regions)
    with translate_read_errors(path, "table of time series", "Correct it, or save it again."):
        return read_delimited_matrix(path)


def _read_numpy_matrix(path: Path) -> Matrix:
    hint = "Save one run's (volumes, regions) array of numbers with numpy.save."
    with translate_read_errors(path, "NumPy array", hint, EOFError):
        # A memory map allows the shape to be checked before loading, and rejects object arrays.
        return _to_matrix(np.lib.format.open_memmap(path, "r"))


def _read_matlab_matrix(path: Path, n_regions: int) -> Matrix:
    from scipy import io  # only this format needs it

    hint = "In MATLAB, save one run's matrix with save(file, 'series', '-v7')."
    # SciPy raises many exception types for a corrupt file.
    with translate_read_errors(path, "MATLAB file", hint, Exception), path.open("rb") as stream:
        check_file_size(path)
        if io.matlab.matfile_version(stream)[0] > 1:
            raise ValueError("it has version 7.3, which is HDF5")
        if sum(math.prod(shape) for _, shape, _ in io.whosmat(stream)) > MAX_VALUES:
            raise ValueError(f"it has more than the limit of {MAX_VALUES:,} values")
        variables = io.loadmat(stream, simplify_cells=True)
        if _is_conn_file(variables):
            return _convert_conn_variables(variables)
        matrices = dict(_iterate_matlab_matrices(variables))
        if len(matrices) > 1:  # the file may also contain motion parameters or a connectome
            candidates = {
                name: values
                for name, values in matrices.items()
                if n_regions in values.shape and not is_connectivity_matrix(values)
            }
            matrices = candidates or matrices
        if len(matrices) != 1:
            raise ValueError(
                f"the time series could be {' or '.join(matrices)}"
                if matrices
                else "it has no numeric matrix"
            )
        return _to_matrix(*matrices.values())


def _iterate_matlab_matrices(variables: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _iterate_matlab_matrices(
                {f"{name}.{field}": value[field] for field in value}
            )
        elif isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "iuf":
            yield name, value


def _is_conn_file(variables: Mapping[str, Any]) -> bool:
    return all(getattr(variables.get(name), "dtype", None) == "O" for name in ("data", "names"))


def _convert_conn_variables(variables: Mapping[str, Any]) -> Matrix:
    """Stack CONN's region cells, skipping the multi-column cells of tissue components."""
    cells = zip(variables["names"], variables["data"], strict=True)
    regions = [(str(name), signal) for name, signal in cells if np.ndim(signal) == 1]
    values = _to_matrix(np.column_stack([signal for _, signal in regions])).values
    if "conditionweights" in variables:
        values = _select_condition_volumes(values, variables["conditionweights"])
    return Matrix(values, columns=tuple(name for name, _ in regions))


def _select_condition_volumes(values: np.ndarray, condition_weights: np.ndarray) -> np.ndarray:
    """Return the volumes of a condition, from a CONN file that has those of every session.

    The first cell of `condition_weights` is positive within the condition. Other volumes between
    its blocks become NaN, and so count as censored.
    """
    weights = condition_weights[0] if condition_weights.dtype == object else condition_weights
    is_selected = np.ravel(weights) > 0
    if len(is_selected) != len(values) or not is_selected.any():
        raise ValueError(
            f"its conditionweights select {is_selected.sum()} of {len(is_selected)} volumes, and "
            f"its time series have {len(values)}"
        )
    first, last = np.flatnonzero(is_selected)[[0, -1]]
    return np.where(is_selected[:, None], values, np.nan)[first : last + 1]


def _to_matrix(array: np.ndarray) -> Matrix:
    values = array.squeeze()
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        raise ValueError(f"it has dtype {array.dtype} and shape {array.shape}")
    check_shape(*values.shape)
    return Matrix(np.array(values, float))
