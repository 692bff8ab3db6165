"""Reading of a phenotype table, reduced to one row for each subject.

The rows of BIDS `sessions.tsv` files and the columns of `phenotype/*.tsv` files are merged into the
table before its columns are parsed.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from asd_bidsapp.config import COLUMN_ALIASES, PhenotypeOptions
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.readers.abide import find_abide_phenotypes
from asd_bidsapp.study.classes import DiagnosticClasses
from asd_bidsapp.study.columns import (
    ROLE_KEYWORDS,
    find_columns,
    format_list,
    is_role_name,
    match_identifiers,
    normalise_categories,
    normalise_label,
    strip_decimal_suffix,
    strip_entity_prefix,
)
from asd_bidsapp.study.diagnoses import Levels, read_diagnoses
from asd_bidsapp.study.groups import NO_PAIRS, compute_group_ids
from asd_bidsapp.utils.filesystem import find_first_existing, read_json
from asd_bidsapp.utils.numbers import require_numbers
from asd_bidsapp.utils.tables import read_table
from asd_bidsapp.utils.text import normalise_category, normalise_name


def add_session_rows(table: pd.DataFrame, identifiers: pd.Series, path: Path) -> pd.DataFrame:
    """Return `table` with the rows of the `sub-*/sub-*_sessions.tsv` files next to `path`."""
    session_paths = sorted(path.parent.glob("sub-*/sub-*_sessions.tsv"))
    if not session_paths:
        return table
    column_names = {normalise_name(name): name for name in table.columns}
    subjects = [file.parent.name.removeprefix("sub-") for file in session_paths]
    matches = match_identifiers(identifiers.dropna(), subjects, path)
    identifiers_by_subject = {subject: identifier for identifier, subject in matches.items()}
    parts = [table]
    for subject, file in zip(subjects, session_paths, strict=True):
        rows = read_table(file, ["session_id"]).rename(
            columns=lambda name: column_names.setdefault(normalise_name(name), name)
        )
        rows[identifiers.name] = identifiers_by_subject.get(subject, subject)
        parts.append(rows.rename(index=f"{{}} of {file.name}".format))
    return pd.concat(part.loc[:, ~part.columns.duplicated()] for part in parts)


def read_supplementary_columns(
    path: Path,
    options: PhenotypeOptions,
    sessions_by_subject: Mapping[str, Collection[str]],
    existing_names: Collection[str],
) -> tuple[pd.DataFrame, list[Path]]:
    """Return the columns of the dataset's other phenotype tables, by subject, and their paths.

    A column name that is in `existing_names` or in an earlier table gets the stem of its file as a
    suffix, as in `site (demographics)`.
    """
    used_names = set(map(normalise_name, existing_names))
    paths, columns = _find_supplementary_tables(path, options.bids_dir), {}
    for file in paths:
        for name, column in _read_supplementary_table(file, sessions_by_subject).items():
            unique_name = f"{name} ({file.stem})" if normalise_name(name) in used_names else name
            used_names.add(normalise_name(name))
            columns[unique_name] = column
    return pd.DataFrame(columns, dtype="str"), paths


def select_role_columns(
    supplement: pd.DataFrame, table: pd.DataFrame, options: PhenotypeOptions
) -> pd.DataFrame:
    """Return the columns of `supplement` that may have a role.

    Questionnaires have items such as `hospital_visits` and `status`. Therefore a site, scanner or
    family column needs an exact name, and other roles apply only if `table` has no such column.
    """
    table_names = set(map(normalise_name, table.columns))
    aliases = set(map(normalise_name, options.list_column_options()))
    for role in ("diagnosis", "age", "sex"):
        if table_names.isdisjoint(
            role_names := set(map(normalise_name, options.get_candidate_columns(role)))
        ):
            aliases |= role_names
    return supplement[
        [
            name
            for name in supplement
            if normalise_name(name) in aliases
            or any(is_role_name(name, role) for role in ROLE_KEYWORDS)
        ]
    ]


def _find_supplementary_tables(path: Path, bids_directory: Path | None) -> list[Path]:
    is_in_phenotype_directory = path.parent.name == "phenotype"
    search_directories = [path.parent.parent if is_in_phenotype_directory else path.parent]
    search_directories += filter(None, [bids_directory])
    paths = [*search_directories[0].glob("participants.tsv")] if is_in_phenotype_directory else []
    paths += [
        file
        for directory in search_directories
        for file in sorted(directory.glob("phenotype/[!.]*.tsv"))
    ]
    distinct_paths = {file.resolve(): file for file in paths}
    return [file for target, file in distinct_paths.items() if target != path.resolve()]


def _read_supplementary_table(
    path: Path, sessions_by_subject: Mapping[str, Collection[str]]
) -> pd.DataFrame:
    """Reduce a table to one row for each subject, preferring rows of scanned sessions."""
    table = read_table(path, COLUMN_ALIASES["id"])
    table = table.loc[:, ~table.columns.duplicated()]
    columns = {normalise_name(name): name for name in table}
    id_name, session_name = (
        next(filter(None, map(columns.get, map(normalise_name, COLUMN_ALIASES[role]))), None)
        for role in ("id", "session")
    )
    table = table.dropna(subset=id_name)
    subjects = table[id_name].map(
        match_identifiers(table[id_name].unique(), sessions_by_subject, path)
    )
    if session_name:
        is_unscanned_session = [
            normalise_label(strip_entity_prefix(session, "ses"))
            not in map(normalise_label, sessions_by_subject.get(subject, ()))
            for subject, session in zip(subjects, table[session_name].fillna(""), strict=True)
        ]
        table = table.iloc[pd.Series(is_unscanned_session, dtype=bool).argsort(kind="stable")]
    return table.drop(columns=[id_name, session_name], errors="ignore").groupby(subjects).first()


PHENOTYPE_COLUMNS = ["label", "written", "diagnosis", "site", "age", "sex", "family"]
SEX_ALIASES = {"m": "male", "male": "male", "man": "male"}
SEX_ALIASES |= {"f": "female", "female": "female", "woman": "female"}
FAMILY_PLACEHOLDERS = {
    *("", "0", "999", "9999"),
    *("no", "none", "unknown", "unrelated", "single", "singleton"),
}
ABIDE_PHENOTYPE_COLUMNS = {"subid", "siteid", "dxgroup", "ageatscan"}


@dataclass(frozen=True)
class Phenotypes:
    """The parsed and the raw phenotypes of a study, both indexed by subject label."""

    subject_table: pd.DataFrame
    """`PHENOTYPE_COLUMNS`. `written` is the raw diagnosis value, and `diagnosis` is its name."""
    table: pd.DataFrame
    """Every column, as text. A model receives one only if an option names it."""
    classes: DiagnosticClasses = field(default_factory=DiagnosticClasses)
    column_summary: str = ""
    """A log message that names the columns used, and the diagnosis values of each class."""
    categorical_columns: frozenset[str] = frozenset()
    """The names of the columns whose numbers are codes: sites, families, or those with `Levels`."""
    id_columns: frozenset[str] = frozenset()
    role_columns: frozenset[str] = frozenset()
    """The names of the columns that have a role, such as the identifier, diagnosis or age."""

    @property
    def case_name(self) -> str:
        """The name of the case class in the outputs."""
        return self.classes.case.name


NO_PHENOTYPES = Phenotypes(pd.DataFrame(columns=PHENOTYPE_COLUMNS), pd.DataFrame())


def find_default_phenotype_file(bids_directory: Path) -> Path | None:
    """Return the path of `participants.{tsv,csv,xlsx}` or of ABIDE's table, if there is one."""
    candidates = [
        bids_directory / f"participants.{extension}" for extension in ("tsv", "csv", "xlsx")
    ]
    return find_first_existing(*candidates) or find_abide_phenotypes(bids_directory)


def read_phenotypes(
    path: Path,
    options: PhenotypeOptions,
    sessions_by_subject: Mapping[str, Collection[str]],
    requires_diagnoses: bool = True,
    target_classes: DiagnosticClasses | None = None,
) -> Phenotypes:
    """Read a phenotype table, together with its `sessions.tsv` and `phenotype/*.tsv` files.

    Parameters
    ----------
    path : Path
        The main table.
    options : PhenotypeOptions
        The column names and class labels that the user specified.
    sessions_by_subject : mapping
        The session labels that have outputs, for each subject that has any output.
    requires_diagnoses : bool
        Whether a diagnosis column is required even if `options` does not refer to one.
    target_classes : DiagnosticClasses, optional
        For a reference study, the classes of the target study.
    """
    table = read_table(path, options.get_candidate_columns("id"), options.sheet)
    table = add_session_rows(table, find_columns(table, "id", options, path)[0], path)
    identifiers = find_columns(table, "id", options, path)[0].dropna()
    subjects = identifiers.map(match_identifiers(identifiers.unique(), sessions_by_subject, path))
    supplement, supplement_paths = read_supplementary_columns(
        path, options, sessions_by_subject, table.columns
    )
    supplement = supplement.reindex(subjects.reindex(table.index)).set_axis(table.index)
    role_table = pd.concat([table, select_role_columns(supplement, table, options)], axis=1)
    table = pd.concat([table, supplement], axis=1)
    candidates = {role: find_columns(role_table, role, options, path) for role in COLUMN_ALIASES}
    candidates["diagnosis"] = [  # a score may be named `autism`
        column
        for column in candidates["diagnosis"]
        if normalise_name(column.name) != normalise_name(options.target_column or "")
    ]
    selected = {role: _select_candidates(role, columns) for role, columns in candidates.items()}
    best_column = {role: columns[0] for role, columns in selected.items() if columns}
    if "id" not in best_column:
        raise DataError(
            f"{path} has no values in the identifier column {candidates['id'][0].name}. Add a row "
            "for each subject, or specify another column with --id-column."
        )
    is_abide = {normalise_name(name) for name in table.columns} >= ABIDE_PHENOTYPE_COLUMNS
    levels: dict[str, Mapping[str, str]] = {"sex": {"1": "male", "2": "female"}} if is_abide else {}
    for table_path in (*supplement_paths, path):
        levels |= _read_levels(table_path)

    rows = pd.DataFrame(index=table.index, columns=[*PHENOTYPE_COLUMNS, "session"])
    rows["subject"] = subjects
    if is_abide:  # pad the labels of subjects with no outputs, as the ABIDE reader would
        rows["subject"] = rows["subject"].map(
            lambda label: label if label in sessions_by_subject else label.zfill(7),
            na_action="ignore",
        )
    rows["site"] = _combine_sites(selected["site"], selected["scanner"], is_abide)
    if "age" in best_column:
        rows["age"] = _parse_ages(best_column["age"], table, path)
    if "sex" in best_column:
        rows["sex"] = _parse_sexes(best_column["sex"], levels)
    if "group" in best_column:
        rows["family"] = _combine_families(selected["group"])
    if "session" in best_column:
        session_ids = best_column["session"].dropna()
        rows["session"] = session_ids.map(
            lambda text: normalise_label(strip_entity_prefix(text, "ses"))
        )

    has_class_options = any(
        [
            *(options.diagnosis_column, options.case_label, options.control_label),
            *(options.case_name, options.control_name),
        ]
    )
    coded_columns = [
        column for role in (*ROLE_KEYWORDS, "sex", "session") for column in candidates[role]
    ]
    build_phenotypes = partial(
        Phenotypes,
        categorical_columns=frozenset(
            [str(column.name) for column in coded_columns]
            + [name for name in table if _has_only_levels(table, name, levels)]
        ),
        id_columns=frozenset(str(column.name) for column in candidates["id"]),
        role_columns=frozenset(
            str(column.name) for columns in candidates.values() for column in columns
        ),
    )
    summary = _format_column_summary(selected)
    if not (requires_diagnoses or has_class_options or selected["diagnosis"]):
        tables = _reduce_to_subjects(rows, table, sessions_by_subject)
        return build_phenotypes(*tables, DiagnosticClasses(), summary)
    if not candidates["diagnosis"]:
        raise DataError(
            f"{path} has no diagnosis column: its columns are {format_list(table.columns)}. "
            "Specify the column with --diagnosis-column, or another table with --phenotypes."
        )
    diagnoses = read_diagnoses(
        candidates["diagnosis"], levels, options, path, is_abide, target_classes
    )
    rows["label"], rows["written"] = diagnoses.labels, diagnoses.raw_values
    rows["diagnosis"] = diagnoses.names
    _check_diagnoses(rows, path)
    tables = _reduce_to_subjects(rows, table, sessions_by_subject)
    return build_phenotypes(*tables, diagnoses.classes, f"{summary} {diagnoses.summary}")


def _select_candidates(role: str, candidates: list[pd.Series]) -> list[pd.Series]:
    """Return all non-empty site, scanner or family columns; for another role, only the best."""
    non_empty = [column for column in candidates if column.notna().any()]
    return non_empty if role in ROLE_KEYWORDS else non_empty[:1]


def _format_column_summary(columns_by_role: Mapping[str, list[pd.Series]]) -> str:
    titles = {"site": "site", "scanner": "scanner", "group": "family", "age": "age", "sex": "sex"}
    parts = [
        f"{title}: {format_list(str(column.name) for column in columns_by_role[role]) or 'none'}"
        for role, title in titles.items()
    ]
    return f"Columns used for {'; '.join(parts)}."


def _has_only_levels(table: pd.DataFrame, name: str, levels: Levels) -> bool:
    """Return whether the sidecar's `Levels` list every value, and not only a few special ones."""
    codes = set(map(normalise_category, levels.get(normalise_name(name), ())))
    values = table[[name]].iloc[:, 0].dropna() if codes else ()
    return bool(codes) and codes.issuperset(map(normalise_category, values))


def _read_levels(table_path: Path) -> dict[str, Mapping[str, str]]:
    """Return the `Levels` in the JSON sidecar of `table_path`, by normalised column name."""
    sidecar_path = table_path.with_suffix(".json")
    metadata = read_json(sidecar_path) if sidecar_path.exists() else {}
    return {
        normalise_name(name): {
            value: str(level.get("Description", value) if isinstance(level, dict) else level)
            for value, level in entry["Levels"].items()
        }
        for name, entry in metadata.items()
        if isinstance(entry, dict) and isinstance(entry.get("Levels"), dict)
    }


def _combine_sites(
    site_columns: list[pd.Series], scanner_columns: list[pd.Series], is_abide: bool
) -> pd.Series | None:
    """Return the site of each row. Each further column subdivides the sites in which it varies."""
    if is_abide:  # UM_1 and UM_2 are two samples from one site
        site_columns = [column.str.replace(r"_\d$", "", regex=True) for column in site_columns]
    columns = [
        normalise_categories(column).reindex(column.index)
        for column in (*site_columns, *scanner_columns)
    ]
    if not columns:
        return None
    sites = columns[0]
    for column in columns[1:]:
        is_varying = column.groupby(sites).transform("nunique") > 1
        sites = sites.mask(is_varying & column.notna(), sites + " " + column).fillna(column)
    return sites


def _combine_families(columns: list[pd.Series]) -> pd.Series:
    """Return the family of each row. Rows that share a value in any of `columns` are one family."""
    families = [_drop_family_placeholders(normalise_categories(column)) for column in columns]
    table = pd.concat(families, axis=1, ignore_index=True).reindex(columns[0].index)
    first_values = table.astype(object).bfill(axis=1)[0]
    if len(columns) == 1:
        return first_values
    group_ids = compute_group_ids(NO_PAIRS, table)
    return pd.Series(group_ids.astype(str), table.index).where(first_values.notna())


def _drop_family_placeholders(families: pd.Series) -> pd.Series:
    """Drop a value such as `none` or 0 if it has more rows than the largest real family."""
    is_placeholder = families.map(normalise_name).isin(FAMILY_PLACEHOLDERS)
    sizes = families.groupby(families).transform("size")
    return families[~is_placeholder | (sizes <= sizes[~is_placeholder].max())]


def _parse_ages(column: pd.Series, table: pd.DataFrame, path: Path) -> pd.Series:
    """Parse numbers, BIDS's `89+`, `12 years`, and ranges, which become their midpoints."""
    text = column.str.replace(r"(?i)(?<=\d)\s*(\+|y|yrs?|years?)$", "", regex=True)
    bounds = text.str.extract("^([0-9]{1,3}) ?[-\N{EN DASH}] ?([0-9]{1,3})$")
    midpoints = bounds.astype(float).mean(axis=1)
    ages = require_numbers(text.mask(midpoints.notna()), lambda line: f"{path}, line {line}", table)
    for line, age in ages[ages < 0].items():
        raise DataError(
            f"{path}, line {line}: {age:g} in the column {column.name} is not an age. If it "
            "is a code for a missing value, write n/a."
        )
    return ages.fillna(midpoints)


def _parse_sexes(column: pd.Series, levels: Levels) -> pd.Series:
    descriptions = levels.get(normalise_name(column.name), {})
    codes = column.dropna().map(strip_decimal_suffix)
    values = codes.map(lambda code: descriptions.get(code, code).casefold())
    return values.map(lambda value: SEX_ALIASES.get(value, value))


def _check_diagnoses(rows: pd.DataFrame, path: Path) -> None:
    """Raise `DataError` if a labelled row has no identifier, or a subject has two diagnoses."""
    unidentified_rows = rows[rows["subject"].isna() & rows["label"].notna()]
    if len(unidentified_rows):
        raise DataError(f"{path}, line {unidentified_rows.index[0]}, has no identifier. Add it.")
    diagnosed_rows = rows.dropna(subset=["subject", "written"])
    subjects, raw_values = diagnosed_rows["subject"], diagnosed_rows["written"]
    diagnosis_keys = diagnosed_rows["label"].astype(object).fillna(raw_values.map(normalise_name))
    diagnosis_counts = diagnosis_keys.groupby(subjects).nunique()
    for subject in diagnosis_counts.index[diagnosis_counts > 1]:
        values = raw_values[subjects == subject].drop_duplicates()
        conflict = " and ".join(f"{value} (line {line})" for line, value in values.items())
        raise DataError(
            f"{path} has conflicting diagnoses for sub-{subject}: {conflict}. Correct these rows."
        )


def _reduce_to_subjects(
    rows: pd.DataFrame, table: pd.DataFrame, sessions_by_subject: Mapping[str, Collection[str]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Reduce the parsed `rows` and the raw `table` to one row for each subject.

    Each value is taken from a scanned session, else from a row with no session, else from any row.
    """
    rows = rows.dropna(subset="subject")
    scanned_sessions = {
        (subject, normalise_label(session))
        for subject in sessions_by_subject
        for session in sessions_by_subject[subject]
    }
    is_scanned = [
        key in scanned_sessions for key in zip(rows["subject"], rows["session"], strict=True)
    ]
    preference = rows["session"].isna().map({True: 1, False: 2}).mask(is_scanned, 0)
    sorted_rows = rows.assign(preference=preference).sort_values(["preference", "session"])
    sorted_table = table.loc[sorted_rows.index, ~table.columns.duplicated()]
    return (
        sorted_rows.groupby("subject")[PHENOTYPE_COLUMNS].first(),
        sorted_table.groupby(sorted_rows["subject"]).first(),
    )
