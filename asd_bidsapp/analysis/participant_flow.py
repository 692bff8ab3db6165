"""The participant flow of the aggregate outputs: counts and reasons, without identifiers."""

import re
from dataclasses import replace

import pandas as pd

from asd_bidsapp.io.derivatives.summary import (
    EXCLUSION_LIST_REASON,
)
from asd_bidsapp.stats.target import CASE, CONTROL, UNLABELLED
from asd_bidsapp.study.cohort import get_exclusion_kinds
from asd_bidsapp.study.columns import normalise_label
from asd_bidsapp.study.conditions import Condition
from asd_bidsapp.study.exclusions import ExclusionKind
from asd_bidsapp.study.study import Study
from asd_bidsapp.utils.text import normalise_name

CLASS_LABELS = [CASE, CONTROL, UNLABELLED]
"""Column order: cases, controls, and subjects with another or no diagnosis."""
MAX_FLOW_DETAILS = 5
REDACTED = "[...]"
IDENTIFIER_OR_PATH = re.compile(r"(?i)\S*\bsub[-_]\w\S*|(?<!\w)(?:~?/|[A-Z]:\\|\\\\)\w\S*")
RUN_SUFFIX = re.compile(r" \(sub-[^()]*\)(?:; |$)")
"""`cohort.tsv` gives each run's reason, followed by its name, if a subject has several runs."""


def split_by_class(subjects: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the rows of `subjects` for each of `CLASS_LABELS`."""
    labels = subjects["label"].astype(float).fillna(UNLABELLED)
    return [subjects[labels == label] for label in CLASS_LABELS]


def format_condition(text: str, study: Study) -> str:
    """Return a `--where` condition, without its values if those are identifiers."""
    condition = Condition.parse(text)
    is_on_identifiers = normalise_name(condition.column) in map(
        normalise_name, study.phenotypes.id_columns
    )
    value = REDACTED if is_on_identifiers else IDENTIFIER_OR_PATH.sub(REDACTED, condition.value)
    return str(replace(condition, value=value))


def summarise_flow(study: Study) -> tuple[dict[str, list[int]], dict[str, dict[str, int]]]:
    """Return `flow` and `flow_details` of `CohortSummary`."""
    cohort, kinds = study.cohort, get_exclusion_kinds(study.cohort)
    titles = {
        Condition.parse(text).reason_kind: Condition.parse(
            format_condition(text, study)
        ).reason_kind
        for text in study.options.where
    }
    # Conditions come last and in order, because each filters the result of the previous one.
    step_names = dict.fromkeys([*sorted(set(kinds) - set(titles)), *titles.values()])
    kinds = kinds.map(lambda kind: titles.get(kind, kind))
    excluded = {kind: cohort.loc[kinds.index[kinds == kind]] for kind in step_names}
    steps = {
        "In the phenotypes or the outputs": cohort,
        **{f"Left out: {kind}": subjects for kind, subjects in excluded.items()},
        "Analysed": study.people,
    }
    details = {}
    if EXCLUSION_LIST_REASON in excluded:
        subject_labels = set(map(normalise_label, cohort.index))
        details[EXCLUSION_LIST_REASON] = excluded[EXCLUSION_LIST_REASON]["reason"].map(
            lambda reason: _redact_exclusion_reason(reason, subject_labels)
        )
    if ExclusionKind.OTHER_DIAGNOSIS.value in excluded:
        details[ExclusionKind.OTHER_DIAGNOSIS.value] = excluded[
            ExclusionKind.OTHER_DIAGNOSIS.value
        ]["diagnosis"]
    return (
        {step: [*map(len, split_by_class(rows)), len(rows)] for step, rows in steps.items()},
        {f"Left out: {kind}": _count_flow_details(texts) for kind, texts in details.items()},
    )


def _redact_exclusion_reason(reason: str, normalised_labels: set[str]) -> str:
    """Return the user's text in an exclusion `reason`, without identifiers or paths."""

    def redact_label(word: re.Match[str]) -> str:
        is_label = re.search(r"\d", word[0]) and normalise_label(word[0]) in normalised_labels
        return REDACTED if is_label and len(word[0]) > 1 else word[0]

    text = RUN_SUFFIX.split(reason)[0].removeprefix(f"{EXCLUSION_LIST_REASON}: ")
    return re.sub(r"\w+(?:[-.]\w+)*", redact_label, IDENTIFIER_OR_PATH.sub(REDACTED, text))


def _count_flow_details(texts: pd.Series) -> dict[str, int]:
    """Count the `MAX_FLOW_DETAILS` most frequent `texts`, and pool the rest as "others"."""
    counts = texts.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    details = counts.iloc[:MAX_FLOW_DETAILS].to_dict()
    return details | (
        {"others": counts.iloc[MAX_FLOW_DETAILS:].sum()} if counts.size > MAX_FLOW_DETAILS else {}
    )
