"""Numbers in users' tables, with a decimal point or comma and optional thousands separators."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from asd_bidsapp.errors import DataError

EXPONENT_PATTERN = r"([eE][-+]?\d+)?"
NUMBER_PATTERNS = {
    ".": re.compile(
        rf"[-+]?(\d+(\.\d*)?|\.\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+(\.\d*)?){EXPONENT_PATTERN}"
    ),
    ",": re.compile(rf"[-+]?(\d+(,\d+)?|[1-9]\d{{0,2}}([. ']\d{{3}})+(,\d+)?){EXPONENT_PATTERN}"),
}
"""The pattern of a number, by decimal separator."""
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}([.,])\d{3}")
"""A number whose separator could be a decimal or a thousands separator, such as `1,200`."""


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal separator."""
    return bool(_interpret_number(text))


def parse_numbers(cells: pd.Series, table: pd.DataFrame | None = None) -> pd.Series:
    """Return `cells` as floats, with NaN for text that is not exactly one finite number.

    An ambiguous cell, such as `1,200`, takes the decimal separator of the other `cells`. If they
    have none, it is parsed only if its separator is the decimal separator of `table`, which is the
    point by default.
    """
    texts = cells.to_numpy(object, na_value="")
    values = np.array(pd.to_numeric(texts, errors="coerce"), float)
    for index in np.flatnonzero(np.isnan(values)).tolist():
        values[index] = next(iter(_interpret_number(texts[index]).values()), math.nan)

    ambiguous_separators = {
        i: match[1]
        for i, match in enumerate(map(AMBIGUOUS_NUMBER_PATTERN.fullmatch, texts))
        if match
    }
    if ambiguous_separators:
        separator = _find_decimal_separator(texts)
        default_separator = "."
        if not separator and table is not None:
            default_separator = (
                _find_decimal_separator(table.to_numpy(object, na_value="").ravel()) or "."
            )
        for index, cell_separator in ambiguous_separators.items():
            is_resolved = separator or cell_separator == default_separator
            interpretations = _interpret_number(texts[index])
            values[index] = (
                interpretations[separator or cell_separator] if is_resolved else math.nan
            )
    return pd.Series(np.where(np.isinf(values), np.nan, values), cells.index, name=cells.name)


def require_numbers(
    column: pd.Series, format_location: Callable[[Any], str], table: pd.DataFrame | None = None
) -> pd.Series:
    """Return `parse_numbers(column, table)`, or raise `DataError` for the first invalid cell.

    `format_location` receives the index of that cell, and returns the start of the message.
    """
    values = parse_numbers(column, table)
    for index, text in column[column.notna() & values.isna()].items():
        raise DataError(
            f"{format_location(index)}: '{text}' in the column {column.name} "
            f"{describe_invalid_number(text)}"
        )
    return values


def describe_invalid_number(text: str) -> str:
    """Return the end of an error message about `text`, with the suggested fix."""
    if not AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
        return "is not a number. Correct it, or leave the cell empty."
    smaller, larger = sorted(_interpret_number(text).values(), key=abs)
    return (
        f"could be {smaller:g} or {larger:g}. Save the numbers with a decimal point and no "
        "thousands separator."
    )


def _interpret_number(text: str) -> dict[str, float]:
    """Return the value of `text` for each decimal separator with which it is a number."""
    text = normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return {
        separator: float(re.sub(rf"[^-+\deE{separator}]", "", text).replace(separator, "."))
        for separator, pattern in NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def _find_decimal_separator(texts: Iterable[str]) -> str | None:
    """Return the decimal separator of the unambiguous numbers, if they all have the same one."""
    unique_texts = set(texts)
    if not any("," in text for text in unique_texts):
        has_point = any(_interpret_number(text).keys() == {"."} for text in unique_texts)
        return "." if has_point else None
    interpretations = map(_interpret_number, unique_texts)
    separators = {
        separator
        for interpretation in interpretations
        if len(interpretation) == 1
        for separator in interpretation
    }
    return separators.pop() if len(separators) == 1 else None
