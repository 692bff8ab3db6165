"""Decoding of a diagnosis column into cases and controls.

The meaning of a numeric code is never inferred, and a third diagnosis belongs to neither class.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from asd_bidsapp.config import PhenotypeOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.io.derivatives.summary import DEFAULT_CONTROL_NAME
from asd_bidsapp.study.classes import (
    AUTISM_TERMS,
    CONTROL_TERMS,
    GENERIC_CASE_TERMS,
    DiagnosticClass,
    DiagnosticClasses,
    is_in_terms,
    to_canonical_term,
)
from asd_bidsapp.study.columns import format_list, normalise_categories, strip_decimal_suffix
from asd_bidsapp.utils.text import normalise_name

TRUE_TERMS, FALSE_TERMS = {"yes", "y", "true"}, {"no", "n", "false"}
BOOLEAN_TERMS = TRUE_TERMS | FALSE_TERMS
CLASS_TERMS = AUTISM_TERMS | CONTROL_TERMS
ABIDE_DIAGNOSIS_CODES = {"1": "autism", "2": "control"}
MAX_ABBREVIATION_LENGTH = 4

# Patterns for the free-text descriptions in a data dictionary.
AUTISM_PATTERN = re.compile(r"autis|asperger|pervasive|\b(as[dc]|pdd)", re.IGNORECASE)
CONTROL_PATTERN = re.compile(
    r"\b(control|(neuro)?typical|healthy|normal|comparison|unaffected|without|no\b|non\b)",
    re.IGNORECASE,
)
DISORDER_PATTERN = re.compile(
    r"autis|disorder|syndrome|disease|deficit|defect|impair|dys|injur|tourette|epilep|patient",
    re.IGNORECASE,
)
NEGATED_AUTISM_PATTERN = re.compile(
    r"\b(non?|not|without)\W+(\w+\W+){0,3}?(autis|as[dc])", re.IGNORECASE
)

Levels = Mapping[str, Mapping[str, str]]
"""The `Levels` of `participants.json`: a description by normalised column name and by value."""


@dataclass(frozen=True)
class Diagnoses:
    """A decoded diagnosis column. Each series has the index of the phenotype table."""

    labels: pd.Series
    """1 for a case, 0 for a control, and NaN otherwise."""
    raw_values: pd.Series
    """The column as it is in the table."""
    names: pd.Series
    """The class name or, for a row in neither class, the name of its diagnosis."""
    classes: DiagnosticClasses
    summary: str
    """A sentence that names the column and the values of each class."""


def read_diagnoses(
    candidates: Sequence[pd.Series],
    levels: Levels,
    options: PhenotypeOptions,
    path: Path,
    is_abide: bool,
    target_classes: DiagnosticClasses | None = None,
) -> Diagnoses:
    """Decode the best of the candidate diagnosis columns.

    Parameters
    ----------
    candidates : sequence of Series
        The candidate columns, best first.
    levels : Levels
        The descriptions of their values.
    options : PhenotypeOptions
        Supplies the case and control labels and names.
    path : Path
        The phenotype table, for error messages.
    is_abide : bool
        Whether the table is ABIDE's, whose codes are fixed.
    target_classes : DiagnosticClasses, optional
        For a reference study, the classes of the target study. Values are then matched to them by
        meaning, and the labels in `options` do not select the classes.

    Raises
    ------
    DataError
        If no candidate can be decoded, or two decoded candidates disagree.
    UsageError
        If the case and control labels or names do not fit the column.
    """
    results = [
        _match_classes(column, descriptions, target_classes)
        if target_classes
        else _decode_column(column, descriptions, options)
        for column in candidates
        for descriptions in [_get_value_descriptions(column, levels, options, is_abide)]
    ]
    decoded = [result for result in results if result.labels.notna().any()]
    # Prefer a column with both classes to one with a single class, such as a "status" of "healthy".
    decoded = [result for result in decoded if result.labels.nunique() == 2] or decoded
    if not decoded and options.target_column and not (options.case_label or options.control_label):
        return results[0]  # as a confound, the diagnosis needs only its categories
    if not decoded:
        column = candidates[0]
        if target_classes:
            raise _create_missing_class_error(results[0], path)
        raise DataError(
            f"{path}: cannot identify the case and control values in the column {column.name} "
            f"(values: {format_list(column.dropna().unique()) or 'none'}). Specify them with "
            "--case-label and --control-label, or another column with --diagnosis-column."
        )
    best = decoded[0]
    if target_classes and best.labels.nunique() < 2:
        raise _create_missing_class_error(best, path)
    best_descriptions = _get_value_descriptions(best.raw_values, levels, options, is_abide)
    _check_label_options(best, best_descriptions, options, path)
    for other in decoded[1:]:
        if len(conflicting_lines := best.labels.index[(best.labels - other.labels).abs() == 1]):
            raise DataError(
                f"{path}, line {conflicting_lines[0]}: the columns {best.raw_values.name} and "
                f"{other.raw_values.name} disagree. Choose one with --diagnosis-column."
            )
    return best


def _get_value_descriptions(
    column: pd.Series, levels: Levels, options: PhenotypeOptions, is_abide: bool
) -> dict[str, str]:
    """Map each value of `column` to its description, or to itself if it has none."""
    values = list(column.dropna().unique())
    column_levels = levels.get(normalise_name(column.name), {})
    if (
        normalise_name(column.name) == "dxgroup"
        and set(map(strip_decimal_suffix, values)) <= ABIDE_DIAGNOSIS_CODES.keys()
    ):
        # Another study may use ABIDE's column name with the opposite codes.
        is_reversed = "2" in options.case_label or "1" in options.control_label
        if is_abide or not is_reversed:
            column_levels = column_levels or ABIDE_DIAGNOSIS_CODES
    descriptions = {_normalise_value(value): text for value, text in column_levels.items()}
    return {value: descriptions.get(_normalise_value(value)) or value for value in values}


def _decode_column(
    column: pd.Series, descriptions: Mapping[str, str], options: PhenotypeOptions
) -> Diagnoses:
    """Assign values to classes by the labels in `options`, or else by the default terms."""
    values = list(descriptions)
    is_autism_column = normalise_name(column.name) in AUTISM_TERMS  # such a column is yes or no

    def select_values(labels: Sequence[str], default_terms: set[str]) -> list[str]:
        if not labels:
            return [
                value
                for value in values
                if is_in_terms(_resolve_class_text(value, descriptions[value]), default_terms)
            ]
        label_keys = {_normalise_value(label) for label in labels}
        return [
            value
            for value in values
            if label_keys & {_normalise_value(value), _normalise_value(descriptions[value])}
        ]

    case_values = select_values(
        options.case_label, AUTISM_TERMS | (TRUE_TERMS if is_autism_column else set())
    )
    control_values = select_values(
        options.control_label, CONTROL_TERMS | (FALSE_TERMS if is_autism_column else set())
    )
    if options.case_label:
        control_values = [value for value in control_values if value not in case_values]
    else:
        case_values = [value for value in case_values if value not in control_values]
    # With two codes, a label for one class implies the other. A remaining word is not assigned,
    # because it may be another diagnosis.
    unassigned = [value for value in values if value not in case_values + control_values]
    if len({_normalise_value(value) for value in unassigned}) == 1 and _is_code(
        descriptions[unassigned[0]]
    ):
        if options.case_label and case_values and not control_values and not options.control_label:
            control_values = unassigned
        elif (
            options.control_label and control_values and not case_values and not options.case_label
        ):
            case_values = unassigned
    if options.case_label and not case_values and len(values) > 1:
        control_values = []  # a misspelt --case-label must not yield a cohort of controls

    def define_class(values: list[str], name: str | None, default_name: str) -> DiagnosticClass:
        class_descriptions = {value: descriptions[value] for value in values}
        return _define_class(class_descriptions, str(column.name), name, default_name)

    classes = DiagnosticClasses(
        define_class(case_values, options.case_name, "ASD"),
        define_class(control_values, options.control_name, DEFAULT_CONTROL_NAME),
    )
    _check_classes_not_swapped(classes, descriptions, case_values, control_values, options)
    return _build_diagnoses(column, descriptions, case_values, control_values, classes)


def _build_diagnoses(
    column: pd.Series,
    descriptions: Mapping[str, str],
    case_values: Sequence[str],
    control_values: Sequence[str],
    classes: DiagnosticClasses,
) -> Diagnoses:
    labels = column.map(
        dict.fromkeys(case_values, 1.0) | dict.fromkeys(control_values, 0.0)
    ).astype(float)
    class_keys = {normalise_name(diagnostic_class.name) for diagnostic_class in classes}
    other_names = {
        value: f"{name} (other)" if normalise_name(name) in class_keys else name
        for value, description in descriptions.items()
        for name in [_get_diagnosis_name(value, description)]
    }
    names = labels.map({1: classes.case.name, 0: classes.control.name}).astype(object)
    names = names.where(labels.notna(), normalise_categories(column.map(other_names)))
    summary = (
        f"The diagnoses are in the column {column.name} "
        f"(cases: {format_list(case_values) or 'none'}; "
        f"controls: {format_list(control_values) or 'none'})."
    )
    return Diagnoses(labels, column, names, classes, summary)


def _match_classes(
    column: pd.Series, descriptions: Mapping[str, str], target_classes: DiagnosticClasses
) -> Diagnoses:
    """Assign the values of a reference study's `column` to `target_classes` by meaning."""
    is_autism_column = normalise_name(column.name) in AUTISM_TERMS
    boolean_names = dict.fromkeys(TRUE_TERMS, "ASD") | dict.fromkeys(
        FALSE_TERMS, DEFAULT_CONTROL_NAME
    )
    terms = {}
    for value, description in descriptions.items():
        name = _get_diagnosis_name(value, description)
        terms[value] = to_canonical_term(
            boolean_names.get(normalise_name(name), name) if is_autism_column else name
        )
    case_values, control_values = (target.select_values(terms) for target in target_classes)
    return _build_diagnoses(column, descriptions, case_values, control_values, target_classes)


def _create_missing_class_error(diagnoses: Diagnoses, path: Path) -> DataError:
    classes = diagnoses.classes
    missing_class = classes.control if (diagnoses.labels == 1).any() else classes.case
    diagnosis_names = format_list(diagnoses.names.dropna().unique())
    return DataError(
        f"The reference has no class that means {missing_class.name}: the column "
        f"{diagnoses.raw_values.name} of {path} has {diagnosis_names}. "
        "Classes are matched by meaning, and never by code. Use a reference that has this class, "
        "or give it the same name in both studies with --case-name or --control-name."
    )


def _check_label_options(
    diagnoses: Diagnoses, descriptions: Mapping[str, str], options: PhenotypeOptions, path: Path
) -> None:
    """Raise `UsageError` if a case or control label matches no value, or is in both options.

    A column with one value need not match: a cohort for a saved model may have only one class.
    """
    value_keys = set(map(_normalise_value, [*descriptions, *descriptions.values()]))
    label_options = {"--case-label": options.case_label, "--control-label": options.control_label}
    for option, labels in label_options.items():
        for label in labels:
            if _normalise_value(label) not in value_keys and len(descriptions) > 1:
                raise UsageError(
                    f"{option} {label} matches no value of the column {diagnoses.raw_values.name} "
                    f"in {path}, which has {format_list(descriptions)}. "
                    "Correct or remove the label."
                )
    for label in set(map(_normalise_value, options.case_label)) & set(
        map(_normalise_value, options.control_label)
    ):
        raise UsageError(f"--case-label and --control-label both have {label}. Remove one.")


def _resolve_class_text(value: str, description: str) -> str:
    """Return whichever of `value` and `description` determines the class.

    An abbreviation such as "TD" is overridden by a description that does not confirm it.
    """
    if is_in_terms(description, CLASS_TERMS) or not is_in_terms(value, CLASS_TERMS | BOOLEAN_TERMS):
        return description
    is_abbreviation = (
        len(normalise_name(value)) <= MAX_ABBREVIATION_LENGTH
        and normalise_name(value) not in BOOLEAN_TERMS
    )
    is_repeated = re.search(rf"(?i)^{re.escape(value)}( \w+)?$", description)  # "TD group"
    if not is_abbreviation or is_repeated:
        return value
    if is_in_terms(value, AUTISM_TERMS):
        is_confirmed = _has_autism_keyword(description)
        return (
            value if is_confirmed or is_in_terms(description, GENERIC_CASE_TERMS) else description
        )
    # "Controls with no disorder" describes controls; "Tic disorder, with normal IQ" does not.
    text_before_disorder = DISORDER_PATTERN.split(description)[0]
    return value if CONTROL_PATTERN.search(text_before_disorder) else description


def _check_classes_not_swapped(
    classes: DiagnosticClasses,
    descriptions: Mapping[str, str],
    case_values: Sequence[str],
    control_values: Sequence[str],
    options: PhenotypeOptions,
) -> None:
    """Raise `UsageError` if the classes have one name, or only the cases denote controls."""

    def are_in_terms(values: Sequence[str], terms: set[str]) -> bool:
        texts = [_resolve_class_text(value, descriptions[value]) for value in values]
        return bool(texts) and all(is_in_terms(text, terms) for text in texts)

    name = classes.case.name
    has_same_name = normalise_name(name) in map(normalise_name, classes.control_names)
    if has_same_name and (
        options.case_name or options.control_name or are_in_terms(control_values, AUTISM_TERMS)
    ):
        raise UsageError(
            f"Both classes would have one name, {name}. Set --case-name or --control-name to a "
            "different name."
        )
    is_swapped = are_in_terms(case_values, CONTROL_TERMS) and not are_in_terms(
        control_values, CONTROL_TERMS
    )
    if has_same_name or (is_swapped and not options.case_name):
        raise UsageError(
            f"--case-label selects {format_list(case_values)}, which denotes controls. Cases are "
            "the subjects with the condition: swap the values of --case-label and --control-label."
        )


def _normalise_value(value: str) -> str:
    """Return a comparison key. Numbers are parsed, so that -1 and 1 stay distinct."""
    try:
        return repr(float(strip_decimal_suffix(value)))
    except ValueError:
        return normalise_name(value) or value


def _is_code(text: str) -> bool:
    """Return whether `text` is a boolean term, or has fewer than two letters."""
    return normalise_name(text) in BOOLEAN_TERMS or len(re.findall(r"[^\W\d]", text)) < 2


def _get_diagnosis_name(value: str, description: str) -> str:
    """Return `value`, or a name from `description` if it is a code or a misleading abbreviation."""
    if _is_code(value):
        return "ASD" if _is_autism_description(description) else description
    return _resolve_class_text(value, description) if is_in_terms(value, CLASS_TERMS) else value


def _define_class(
    descriptions: Mapping[str, str], column_name: str, custom_name: str | None, default_name: str
) -> DiagnosticClass:
    """Return the class of the values in `descriptions`, named after them unless `custom_name`."""
    names = []
    for name in (_get_diagnosis_name(value, text) for value, text in descriptions.items()):
        if normalise_name(name) in TRUE_TERMS and normalise_name(column_name) not in AUTISM_TERMS:
            name = column_name
        if not (_is_code(name) or is_in_terms(name, GENERIC_CASE_TERMS)):
            is_autism = is_in_terms(name, AUTISM_TERMS) or _is_autism_description(name)
            names.append(
                "ASD"
                if is_autism
                else DEFAULT_CONTROL_NAME
                if is_in_terms(name, CONTROL_TERMS)
                else name
            )
    name = custom_name or "+".join({normalise_name(name): name for name in names}.values())
    # A custom name defines the meaning of a code, and overrides ABIDE's meaning of that code.
    if custom_name and all(map(_is_code, descriptions)):
        names = []
    return DiagnosticClass(name or default_name, frozenset(map(to_canonical_term, names)))


def _is_autism_description(description: str) -> bool:
    """Return whether a phrase describes autistic subjects, and not relatives or a risk group."""
    is_phrase = len(description.split()) > 2
    is_other_group = re.search(r"(?i)sibling|relative|parent|risk", description)
    return is_phrase and _has_autism_keyword(description) and not is_other_group


def _has_autism_keyword(description: str) -> bool:
    """Return whether `description` mentions autism without negating it."""
    return bool(AUTISM_PATTERN.search(description)) and not NEGATED_AUTISM_PATTERN.search(
        description
    )
