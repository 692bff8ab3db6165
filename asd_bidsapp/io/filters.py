"""Run filters from command-line options and `--bids-filter-file`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.entities import PYBIDS_ENTITY_NAMES, RUN_ENTITIES, VARIANT_ENTITIES
from asd_bidsapp.utils.filesystem import read_json

EntityFilters = Mapping[str, tuple[str | None, ...]]

IGNORED_FILTER_KEYS = ("datatype", "suffix", "extension", "desc")
"""Keys of a filter file that the readers set themselves."""
NON_BOLD_SECTIONS = (
    "t1w",
    "t2w",
    "flair",
    "fmap",
    "sbref",
    "roi",
    "pet",
    "mask",
    "anat",
    "template",
)
"""Prefixes of the sections in fMRIPrep's and XCP-D's filter files that do not select BOLD runs."""
# pybids' `Query` members, as fMRIPrep serialises them in a filter file.
SERIALISED_QUERIES: EntityFilters = {
    "<Query.NONE: 1>": (None,),
    "<Query.ANY: 2>": ("*",),
    "<Query.REQUIRED: 2>": ("*",),
    "<Query.OPTIONAL: 3>": (None, "*"),
}


@dataclass(frozen=True)
class Selection:
    """The allowed values of entities, keyed by the short names that file names use.

    The value None matches a run without the entity, and "*" matches any run with it.
    """

    filters: EntityFilters = field(default_factory=dict)
    """Filters that select runs."""
    variant_filters: EntityFilters = field(default_factory=dict)
    """Filters that select among the images of a run, by `VARIANT_ENTITIES`."""

    @classmethod
    def from_options(
        cls,
        subjects: tuple[str, ...],
        sessions: tuple[str, ...],
        tasks: tuple[str, ...],
        filter_file: Path | None,
    ) -> "Selection":
        """Combine the labels of the options with `filter_file`. An option overrides the file."""
        option_labels = {"sub": subjects, "ses": sessions, "task": tasks}
        filters = read_filter_file(filter_file) if filter_file else {}
        filters |= {
            entity: tuple(label.rstrip("/").removeprefix(f"{entity}-") for label in labels)
            for entity, labels in option_labels.items()
            if labels
        }
        return cls(
            {entity: filters[entity] for entity in RUN_ENTITIES if entity in filters},
            {entity: filters[entity] for entity in VARIANT_ENTITIES if entity in filters},
        )

    def resolve_subjects(self, available_labels: Iterable[str]) -> "Selection":
        """Match the subject labels to `available_labels`, ignoring leading zeros.

        For example, `50772` becomes `0050772`. An exact match takes precedence, and a label
        without a match is unchanged.

        Raises
        ------
        UsageError
            If a label has several matches and none is exact.
        """
        if "sub" not in self.filters:
            return self
        labels_by_unpadded = defaultdict(list)
        for label in sorted(set(available_labels)):
            labels_by_unpadded[label.lstrip("0")].append(label)
        resolved_labels: list[str | None] = []
        for requested in self.filters["sub"]:
            matches = labels_by_unpadded.get(requested.lstrip("0"), []) if requested else []
            if requested not in matches and len(matches) > 1:
                raise UsageError(
                    f"Participant label {requested} could be sub-{' or sub-'.join(matches)}. "
                    "Specify the exact label."
                )
            resolved_labels.append(matches[0] if len(matches) == 1 else requested)
        return replace(self, filters={**self.filters, "sub": tuple(resolved_labels)})

    def matches(self, entities: Mapping[str, str]) -> bool:
        """Return whether `entities` pass the filters, for files that pybids has not indexed."""
        for entity, values in self.filters.items():
            if not any(_is_match(entity, entities.get(entity), value) for value in values):
                return False
        return True

    def to_query(self) -> dict[str, list[object]]:
        """Return the keyword arguments of `BIDSLayout.get` that select these runs."""
        from bids.layout import Query  # slow to import

        wildcards: dict[str | None, object] = {None: Query.NONE, "*": Query.ANY}
        return {
            PYBIDS_ENTITY_NAMES.get(entity, entity): [
                wildcards.get(value, value) for value in values
            ]
            for entity, values in self.filters.items()
        }

    def __str__(self) -> str:
        return "; ".join(
            f"{entity}: {', '.join(value or 'none' for value in values)}"
            for entity, values in self.filters.items()
        )


def read_filter_file(path: Path) -> dict[str, tuple[str | None, ...]]:
    """Return the allowed values of each entity in a filter file.

    The file has fMRIPrep's and XCP-D's format, with a "bold" section, or is only that section.
    """
    bold_section = _read_bold_section(path)
    short_names = {long: short for short, long in PYBIDS_ENTITY_NAMES.items()}
    valid_entities = (*RUN_ENTITIES, *VARIANT_ENTITIES)
    filters: dict[str, tuple[str | None, ...]] = {}
    for key, values in bold_section.items():
        if key in IGNORED_FILTER_KEYS:
            continue
        entity = short_names.get(key, key)
        if entity not in valid_entities:
            raise UsageError(
                f"{path}: '{key}' is not an entity of a run. Use {', '.join(valid_entities)}."
            )
        filters[entity] = ()
        for value in values if isinstance(values, list) else [values]:
            if value is not None and type(value) not in (str, int):
                raise UsageError(
                    f"{path}: '{key}' must be a label, a list of labels, \"*\" or null."
                )
            label = None if value is None else str(value).removeprefix(f"{entity}-")
            filters[entity] += SERIALISED_QUERIES.get(value, (label,))
    return filters


def _read_bold_section(path: Path) -> dict[str, Any]:
    content = {key.lower(): value for key, value in read_json(path).items()}
    if not any(isinstance(section, dict) for section in content.values()):
        return content
    unknown_sections = [key for key in content if not key.startswith(NON_BOLD_SECTIONS)]
    if unknown_sections and "bold" not in content:
        raise UsageError(
            f'{path} has an unknown section "{unknown_sections[0]}". Put run filters under "bold".'
        )
    section = content.get("bold", {})
    if not isinstance(section, dict):
        raise UsageError(f'{path}: "bold" must map entities to labels, as in {{"session": "1"}}.')
    return {key.lower(): value for key, value in section.items()}


def _is_match(entity: str, actual: str | None, expected: str | None) -> bool:
    if actual is None or expected is None:
        return actual is expected
    if entity in ("run", "echo", "res"):  # as in fMRIPrep, the filter value 1 matches run-01
        actual, expected = actual.lstrip("0"), expected.lstrip("0")
    return expected in (actual, "*")
