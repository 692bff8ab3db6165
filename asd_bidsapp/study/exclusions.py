"""Exclusions of subjects and runs: the kinds of reason, and the entries of `--exclude` lists."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.paths import (
    find_time_series_sidecars,
    format_run_name,
    get_output_run_entities,
)
from asd_bidsapp.io.derivatives.summary import EXCLUSION_LIST_REASON
from asd_bidsapp.study.columns import match_identifiers, normalise_label
from asd_bidsapp.study.exclusion_lists import ExclusionListParser

UNSPECIFIED_REASON = "no reason was given"


class ExclusionKind(StrEnum):
    """The category of an exclusion reason, whose format is "kind: detail".

    The values are written to `cohort.tsv` and `runs.tsv`, and are read back when a study is used
    as a reference, so they must not change.
    """

    EXCLUSION_LIST = EXCLUSION_LIST_REASON
    NOT_SELECTED = "not selected"
    UNMET_CONDITION = "does not meet"
    """The condition follows this value, before the colon."""
    NO_DIAGNOSIS = "no diagnosis"
    OTHER_DIAGNOSIS = "another diagnosis"
    NO_TARGET = "no target value"
    NO_TIME_SERIES = "no time series"
    PARTICIPANT_LEVEL = "excluded at the participant level"
    HIGH_MOTION = "head motion"
    MISSING_MOTION = "head motion unknown"
    TOO_SHORT = "too short"
    EMPTY_REGIONS = "empty regions"
    STUDY_OVERLAP = "in both studies"
    TRAINING_OVERLAP = "seen in training"
    NO_FOLD = "no fold"

    def format_reason(self, detail: str) -> str:
        """Return the exclusion reason that has this kind and `detail`."""
        return f"{self}: {detail}"


@dataclass(frozen=True)
class Exclusion:
    """A rule that excludes a subject, or some of its runs."""

    entities: Mapping[str, str]
    """`sub`, and any further entities that restrict the rule to some runs."""
    reason: str
    """The text for `cohort.tsv`."""
    is_exact_run_name: bool = False
    """Whether `entities` are a full run name, so that runs with further entities do not match."""

    def matches_run(self, run_entities: Mapping[str, str]) -> bool:
        """Return whether this rule excludes the run that has `run_entities`."""
        if run_entities["sub"] != self.entities["sub"] or (
            self.is_exact_run_name and len(run_entities) > len(self.entities)
        ):
            return False
        return all(
            name in run_entities and normalise_label(run_entities[name]) == normalise_label(value)
            for name, value in self.entities.items()
        )


def read_exclusions(
    list_paths: Sequence[Path], output_directory: Path, subjects: Collection[str]
) -> list[Exclusion]:
    """Read the exclusion lists at `list_paths`.

    Raises
    ------
    DataError
        If an entry matches neither a run in `output_directory` nor one of `subjects`.
    """
    if not list_paths:
        return []
    runs_by_subject = list_runs(output_directory)
    for subject in subjects:
        runs_by_subject.setdefault(subject, [])
    return [
        exclusion
        for path in list_paths
        for exclusion in _read_exclusion_list(path, runs_by_subject)
    ]


def list_runs(output_directory: Path) -> dict[str, list[dict[str, str]]]:
    """Return the entities of every run that has outputs, by subject."""
    runs_by_subject: dict[str, list[dict[str, str]]] = {}
    for run in map(get_output_run_entities, find_time_series_sidecars(output_directory)):
        if run not in runs_by_subject.setdefault(run["sub"], []):
            runs_by_subject[run["sub"]].append(run)
    return runs_by_subject


def _read_exclusion_list(
    path: Path, runs_by_subject: Mapping[str, list[dict[str, str]]]
) -> list[Exclusion]:
    exclusions = []
    for entry in ExclusionListParser(path, runs_by_subject).parse_entries():
        identifier = entry.entities["sub"]
        subject = match_identifiers([identifier], runs_by_subject, path)[identifier]
        reason = ExclusionKind.EXCLUSION_LIST.format_reason(entry.reason or UNSPECIFIED_REASON)
        exclusion = Exclusion({**entry.entities, "sub": subject}, reason)
        runs = runs_by_subject.get(subject)
        if runs is None or (runs and not any(map(exclusion.matches_run, runs))):
            raise DataError(
                f"{path}, line {entry.line_number}: there is no {format_run_name(entry.entities)} "
                "in this study. Correct that line, or start it with # if it is a comment."
            )
        exact_exclusion = replace(exclusion, is_exact_run_name=len(exclusion.entities) > 1)
        exclusions.append(
            exact_exclusion if any(map(exact_exclusion.matches_run, runs)) else exclusion
        )
    return exclusions
