"""The parser for `--exclude` lists.

Each line is a comment, a header, a row under the last header, or free text: one or more subject or
run names, followed by a reason. Lists are edited manually and concatenated, so a file may mix these
forms.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from asd_bidsapp.config import COLUMN_ALIASES
from asd_bidsapp.errors import DataError
from asd_bidsapp.study.columns import normalise_label, strip_entity_prefix
from asd_bidsapp.utils.tables import (
    COMMENT_PATTERN,
    WHITESPACE,
    find_header,
    is_missing,
    read_lines,
    report_skipped_lines,
    split_lines,
)
from asd_bidsapp.utils.text import normalise_name

RUN_NAME_COLUMNS = ("run", "run_name", "bids_name", "file", "filename", "scan")
NAME_COLUMNS = (*RUN_NAME_COLUMNS, *COLUMN_ALIASES["id"])
ENTITY_COLUMNS = {
    "ses": (*COLUMN_ALIASES["session"], "visit"),
    "task": ("task", "task_id"),
    "acq": ("acq", "acquisition"),
    "dir": ("dir", "direction"),
    "run": ("run", "run_id", "run_number", "scan"),
}
REASON_COLUMN_PATTERN = re.compile("reason|^why$|comment|notes?$")
DECISION_COLUMN_PATTERN = re.compile(
    "^(is|to)?(exclu|inclu|keep|drop|remove|use|usable|pass|fail|ok$|qc|rating|decision|outcome)"
)
"""A table with such a column may also list subjects that must not be excluded."""
NON_RUN_ENTITIES = {"atlas", "desc", "meas", "space", "res", "den", "seg", "stat"}

SUBJECT_PREFIX_PATTERN = re.compile(r"(?<![a-z0-9])sub[-_]", re.IGNORECASE)
NAME_SEPARATOR_PATTERN = r"""(?:[\s,;|:"&+]|\band\b)*"""
LEADING_NAME_PATTERN = re.compile(rf"""{NAME_SEPARATOR_PATTERN}([^\s,;|:"#&]*)""")
FIELD_START_PATTERN = re.compile(r"""(?:^|[\t,;|:&+]|\band\b|\balso\b)[\s"]*([^\s,;|:"]+)""")
SUBJECT_MENTION_PATTERN = re.compile(r"(?<!\bof )(?<![a-z0-9])sub[-_][a-z0-9]+", re.IGNORECASE)
"""A subject name inside a reason, except after "of": "duplicate of sub-02" is unambiguous."""
RUN_ENTITY_PATTERN = re.compile(
    r"(?:ses|session|task|acq|dir|run)(?:-\w+|[ _]?\d+\b)", re.IGNORECASE
)


class ExclusionListEntry(NamedTuple):
    """A subject or run that a list excludes, with its entities as they are in the file."""

    line_number: int
    entities: dict[str, str]
    reason: str


class ExclusionListParser:
    """Parse the list at `path`. `subjects` distinguishes subject names from other words."""

    def __init__(self, path: Path, subjects: Collection[str]) -> None:
        self.path = path
        self.normalised_labels = set(map(normalise_label, subjects))

    def parse_entries(self) -> list[ExclusionListEntry]:
        """Return the entries in line order, or raise `DataError` if a line is ambiguous."""
        lines = read_lines(self.path)
        headers = {
            line_number: header
            for line_number in lines
            if (header := self._parse_header(line_number, lines[line_number]))
        }
        entries: list[ExclusionListEntry] = []
        rows: dict[int, dict[int, dict[str, str]]] = {line_number: {} for line_number in headers}
        header_line_number = 0
        for line_number, text in lines.items():
            if line_number in headers:
                header_line_number = line_number
            elif COMMENT_PATTERN.match(text.lstrip('"')):
                continue
            elif line_number < min(headers, default=0) and self._is_title(text):
                report_skipped_lines(self.path, {line_number: text}, "a title")
            elif header_line_number and (
                row := self._split_row(line_number, text, *headers[header_line_number])
            ):
                rows[header_line_number][line_number] = row
            else:
                entries += self._parse_free_text(line_number, text)
        for table in rows.values():
            self._check_decision_columns(table)
            entries += (entry for item in table.items() for entry in self._parse_row(*item))
        return sorted(entries, key=lambda entry: entry.line_number)

    def _is_subject_name(self, word: str) -> bool:
        is_label = (
            bool(normalise_name(word))
            and normalise_label(strip_entity_prefix(word)) in self.normalised_labels
        )
        return is_label or SUBJECT_PREFIX_PATTERN.search(word) is not None

    def _has_subject_name(self, text: str) -> bool:
        return any(map(self._is_subject_name, re.findall(r'[^\s,;|:"]+', text)))

    def _is_title(self, text: str) -> bool:
        return not self._has_subject_name(text) and not re.search(r"\d", text.split()[0])

    def _parse_header(self, line_number: int, text: str) -> tuple[list[str], str] | None:
        """Return the normalised column names and the delimiter, if `text` is a header."""
        header = find_header({line_number: text}, NAME_COLUMNS)
        if header is None or self._has_subject_name(re.sub(r"(?i)sub[-_]id", "", text)):
            return None
        cells = text.split(None if header.delimiter == WHITESPACE else header.delimiter)
        column_names = list(map(normalise_name, cells))
        is_sentence = header.delimiter == WHITESPACE and not all(
            map(_is_recognised_column, column_names)
        )
        return None if is_sentence else (column_names, header.delimiter)

    def _split_row(
        self, line_number: int, text: str, column_names: list[str], delimiter: str
    ) -> dict[str, str] | None:
        """Return the non-empty cells by column name; None if `text` does not follow the header."""
        if delimiter == WHITESPACE:
            cells = [cell.strip('"') for cell in text.split(None, len(column_names) - 1)]
        else:
            table = split_lines({line_number: text}, delimiter, self.path)
            cells = table.to_numpy().ravel().tolist()
        if len(cells) < 2 or len(column_names) < 2:
            return None
        if any(cells[len(column_names) :]):
            raise self._create_error(
                line_number, "has more cells than the header. Put quotes around the reason."
            )
        pairs = zip(column_names, cells, strict=False)
        return {name: cell for name, cell in pairs if not is_missing(cell)}

    def _check_decision_columns(self, rows: Mapping[int, Mapping[str, str]]) -> None:
        """Raise `DataError` if a column such as `exclude` or `qc` varies between `rows`."""
        column_names = {name for row in rows.values() for name in row}
        for name in sorted(filter(DECISION_COLUMN_PATTERN.match, column_names)):
            lines = {
                normalise_name(row.get(name, "")): line_number for line_number, row in rows.items()
            }
            if len(lines) > 1 and not REASON_COLUMN_PATTERN.search(name):
                raise self._create_error(
                    max(lines.values()),
                    f"differs from other rows in the column {name}, so the file could exclude all "
                    "of its rows or only some. Keep only the rows to exclude, and drop the column.",
                )

    def _parse_row(self, line_number: int, row: Mapping[str, str]) -> Iterator[ExclusionListEntry]:
        def select_columns(column_names: Collection[str]) -> list[str]:
            return [name for name in map(normalise_name, column_names) if name in row]

        # If one column has a `sub-` prefix, an `id` column without it is a row index.
        name_columns = (
            [
                name
                for name in select_columns(NAME_COLUMNS)
                if SUBJECT_PREFIX_PATTERN.search(row[name])
            ]
            or select_columns(COLUMN_ALIASES["id"])
            or select_columns(RUN_NAME_COLUMNS)
        )
        name_cells = [row[name] for name in name_columns]
        if not name_cells:
            raise self._create_error(
                line_number, "names no participant. Add one, or delete the line."
            )
        candidates = [self._parse_free_text(line_number, cell) for cell in name_cells]
        distinct_subjects = {
            tuple(normalise_label(entry.entities["sub"]) for entry in entries)
            for entries in candidates
        }
        if len(distinct_subjects) > 1:
            raise self._create_error(
                line_number,
                f"could name {' or '.join(name_cells)}. Keep one column of identifiers.",
            )
        column_entities = {
            entity: strip_entity_prefix(row[name], entity)
            for entity, column_names in ENTITY_COLUMNS.items()
            for name in select_columns(column_names)
            if name not in name_columns
        }
        reasons = [cell for name, cell in row.items() if REASON_COLUMN_PATTERN.search(name)]
        for entry in max(candidates, key=lambda entries: len(entries[0].entities)):
            reason = "; ".join(filter(None, [entry.reason, *reasons]))
            yield ExclusionListEntry(line_number, entry.entities | column_entities, reason)

    def _parse_free_text(self, line_number: int, text: str) -> list[ExclusionListEntry]:
        """Parse the leading names of `text`. The rest is the reason, and must name no subject."""
        run_names: list[str] = []
        while (match := LEADING_NAME_PATTERN.match(text)) and (
            not run_names
            or (
                SUBJECT_PREFIX_PATTERN.search(run_names[0])
                and SUBJECT_PREFIX_PATTERN.search(match[1])
            )
        ):
            run_names.append(match[1])
            text = text[match.end() :]
        reason = " ".join(text.replace('"', " ").split()).strip(",;|:#- ")
        other_names = [
            *filter(self._is_subject_name, FIELD_START_PATTERN.findall(text)),
            *SUBJECT_MENTION_PATTERN.findall(text),
        ]
        if other_names:
            raise self._create_error(
                line_number,
                f"could exclude '{other_names[0]}' too, or only mention it after '{run_names[0]}'. "
                "Put each participant at the start of a line, or add the header `run,reason`.",
            )
        if entity := RUN_ENTITY_PATTERN.match(reason):
            raise self._create_error(
                line_number,
                f"could exclude all of {run_names[0]}, or only its {entity[0]}. Write a run's full "
                "name, as in sub-01_task-rest_run-2, or reword the reason.",
            )
        return [
            ExclusionListEntry(line_number, self._parse_entities(line_number, name), reason)
            for name in run_names
        ]

    def _parse_entities(self, line_number: int, name: str) -> dict[str, str]:
        """Return the entities of a subject label, a run name, or the path of a run's file."""
        range_match = re.fullmatch(
            r"(?i)(?:sub-)?(\d+)(?:-+|\.\.+|/|\N{EN DASH})(?:sub-)?(\d+)", name
        )
        if range_match and all(map(self._is_subject_name, range_match.groups())):
            raise self._create_error(
                line_number,
                f"has '{name}', which could be one label or a range. List each participant.",
            )
        file_name = re.search(r"(?i)(?:^|/)(sub-[^/]*)(?:/(?:ses-(\w+)/?)?(?:func/?)?)?$", name)
        subject, *parts = file_name[1].removesuffix(".html").split("_") if file_name else [name]
        pairs = [part.partition("-") for part in parts]
        if not all(value for _, _, value in pairs[:-1]) or (len(pairs) == 1 and not pairs[0][2]):
            # The label contains underscores, as in sub-NDAR_INV01.
            return {"sub": strip_entity_prefix(name)}
        entities = {"sub": strip_entity_prefix(subject)}
        entities |= {"ses": file_name[2]} if file_name and file_name[2] else {}
        return entities | {
            entity.lower(): value
            for entity, _, value in pairs
            if value and entity not in NON_RUN_ENTITIES
        }

    def _create_error(self, line_number: int, problem: str) -> DataError:
        return DataError(f"{self.path}, line {line_number}, {problem}")


def _is_recognised_column(column_name: str) -> bool:
    aliases = [*NAME_COLUMNS, *(name for names in ENTITY_COLUMNS.values() for name in names)]
    return column_name in map(normalise_name, aliases) or bool(
        REASON_COLUMN_PATTERN.search(column_name)
    )
