"""Matching of a phenotype table's columns to roles, and of its identifiers to subject labels.

A role is the meaning of a column, such as diagnosis, site or age.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from asd_bidsapp.config import COLUMN_ALIASES, PhenotypeOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.utils.text import normalise_category, normalise_name

# An undetected site, scanner or family column is an uncontrolled confound, so these three roles
# are also detected by a keyword anywhere in a column name.
ROLE_KEYWORDS = {
    "site": "site|cent(?:re|er)|institution|institute|hospital|clinic|location|facility",
    "scanner": "scanner|magnet|manufacturer|vendor|device|machine|station|coil|tesla|fieldstrength",
    "group": "family|familie|fam|household|pedigree|kinship|sibship|twinpair|siblingpair",
}
ROLE_QUALIFIERS = (
    "id|identifier|name|code|number|num|nr|no|label|key|index|group|model|serial|study|data|"
    "scan|scanning|mri|mr|fmri|imaging|acquisition|acq|collection|recruitment|test|testing|magnetic"
)
"""Words that do not change a keyword's role, even with no separator, as in `scansite`."""
MEASUREMENT_KEYWORDS = {
    *("age", "date", "time", "day", "year", "duration", "distance", "score", "motion", "fd"),
    *("diagnosis", "dx", "notes", "comments", "sleep", "asleep", "eyes", "anxiety", "mock"),
}
"""Words that mark a column as a measurement taken at a site or in a scanner."""
PREPOSITIONS = {"in", "to", "from", "per", "with"}
BOOLEAN_VALUES = {"yes", "no", "y", "n", "true", "false", "0", "1"}


def find_columns(
    table: pd.DataFrame, role: str, options: PhenotypeOptions, path: Path
) -> list[pd.Series]:
    """Return the candidate columns of `table` for `role`, best first.

    Empty columns are returned only if every candidate is empty. `path` is used in error messages.

    Raises
    ------
    DataError
        If two different columns have the same normalised name.
    UsageError
        If `options` names a column for `role` that `table` does not have.
    """
    candidates = []
    for name in options.get_candidate_columns(role):
        matches = [
            column
            for column_name, column in table.items()
            if normalise_name(column_name) == normalise_name(name)
        ]
        if any(not column.equals(matches[0]) for column in matches):
            raise DataError(f"{path} has two different columns named {name}. Rename one.")
        candidates += matches[:1]
    if options.get_column_option(role) and not candidates:
        raise UsageError(
            f"{path} has no column '{options.get_column_option(role)}' for --{role}-column. "
            f"Its columns are: {format_list(table.columns)}."
        )
    if role in ROLE_KEYWORDS and not options.get_column_option(role):
        reserved_names = {
            normalise_name(name)
            for name in (*options.get_candidate_columns(role), *options.list_column_options())
        }
        candidates += [
            column
            for column_name, column in table.items()
            if normalise_name(column_name) not in reserved_names and _has_role(column, role)
        ]
    return [column for column in candidates if column.notna().any()] or candidates


def is_role_name(name: str, role: str) -> bool:
    """Return whether all of `name`, except a parenthesised part, is a column name for `role`."""
    normalised_name = normalise_name(re.sub(r"\(.*?\)", "", name))
    is_alias = normalised_name in map(normalise_name, COLUMN_ALIASES[role])
    return is_alias or re.fullmatch(_build_role_pattern(role), normalised_name) is not None


def _build_role_pattern(role: str) -> str:
    return f"(?:{ROLE_QUALIFIERS})*(?:{ROLE_KEYWORDS[role]})s?(?:{ROLE_QUALIFIERS})*"


def _has_role(column: pd.Series, role: str) -> bool:
    """Return whether a keyword in the name of `column`, and its values, indicate `role`.

    This accepts `acquisition_site` and `FamilyID`, but not `time_in_scanner` or `family_history`.
    """
    column_name = re.sub(r"\(.*?\)", " ", str(column.name))
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column_name)]
    pattern = _build_role_pattern(role)
    # A keyword may span two words, as in `field_strength`.
    keyword_spans = [
        (start, end)
        for start in range(len(words))
        for end in (start + 1, start + 2)
        if re.fullmatch(pattern, "".join(words[start:end]))
    ]
    if not keyword_spans:
        return False
    start, end = keyword_spans[0]
    if PREPOSITIONS.intersection(words[:start]) or MEASUREMENT_KEYWORDS.intersection(words):
        return False
    values = column.dropna().map(normalise_name)
    if role == "group":
        is_family_id = re.fullmatch(f"(?:{ROLE_QUALIFIERS})*", "".join(words[end:]))
        return bool(is_family_id) and not set(values) <= BOOLEAN_VALUES
    return values.nunique() <= max(len(values) / 2, 4)  # subjects share sites and scanners


def format_list(values: Iterable[str], max_items: int = 12) -> str:
    """Join the first `max_items` of `values` with commas, and append a count of the rest."""
    items = list(values)
    suffix = f" and {len(items) - max_items} more" if len(items) > max_items else ""
    return ", ".join(items[:max_items]) + suffix


def strip_decimal_suffix(text: str) -> str:
    """Remove the zero decimals that a spreadsheet appends to an integer: `7.0` becomes `7`."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def strip_entity_prefix(identifier: str, entity: str = "sub") -> str:
    """Remove a prefix such as `sub-`, a leading apostrophe, and zero decimals."""
    return strip_decimal_suffix(re.sub(rf"(?i)^'?(?:{entity}[-_])?", "", identifier))


def normalise_label(label: str) -> str:
    """Return a comparison key that ignores case, punctuation and leading zeros."""
    return normalise_name(label).lstrip("0")


def normalise_categories(column: pd.Series) -> pd.Series:
    """Replace values that differ only in case or spacing with their mode, and drop missing ones."""
    values = (
        column.dropna().map(lambda text: strip_decimal_suffix(" ".join(text.split()))).astype("str")
    )
    return values.groupby(values.map(normalise_category)).transform(
        lambda variants: variants.mode().iloc[0]
    )


def match_identifiers(
    identifiers: Collection[str], subjects: Collection[str], path: Path
) -> dict[str, str]:
    """Map each of `identifiers`, from the file at `path`, to a label in `subjects`.

    An exact match takes precedence over a match by `normalise_label`. An identifier with no match
    maps to itself, without its prefix.

    Raises
    ------
    DataError
        If an identifier matches several subjects, or different identifiers match one subject.
    """
    subject_set = set(subjects)
    subjects_by_key = defaultdict(list)
    for subject in sorted(subject_set):
        subjects_by_key[normalise_label(subject)].append(subject)

    matches: dict[str, str] = {}
    first_labels: dict[str, str] = {}
    for identifier in identifiers:
        label = strip_entity_prefix(identifier)
        candidates = (
            [label]
            if label in subject_set
            else subjects_by_key.get(normalise_label(label), [label])
        )
        if len(candidates) > 1:
            alternatives = " or ".join(f"sub-{candidate}" for candidate in candidates)
            raise DataError(
                f"{path}: the identifier '{identifier}' could be {alternatives}. "
                "Replace it with the exact name of the subject directory."
            )
        matches[identifier] = subject = candidates[0]
        if normalise_name(first_labels.setdefault(subject, label)) != normalise_name(label):
            raise DataError(
                f"{path}: both '{first_labels[subject]}' and '{label}' could be sub-{subject}. "
                "Replace each identifier with the exact name of its subject directory."
            )
    return matches
