"""Normalisation of user-supplied names, such as columns, labels and categories."""

import re
from unicodedata import normalize


def normalise_name(text: str) -> str:
    """Return `text` without letter case, whitespace or punctuation."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", text).casefold())


def normalise_category(text: str) -> str:
    """Return a canonical form of a category, ignoring letter case and repeated whitespace.

    Punctuation is significant (`A+` is not `A-`), but `7.0` is `7`, as spreadsheets rewrite it.
    """
    normalised = " ".join(normalize("NFKC", text).casefold().split()).rstrip(".")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", normalised)
