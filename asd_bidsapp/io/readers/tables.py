"""Read the time series tables that `--file-pattern` matches, from CONN, DPARSF or a script."""

import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from asd_bidsapp.atlases.loader import load_atlases
from asd_bidsapp.atlases.regions import (
    MAX_REGIONS,
    create_regions_from_names,
    get_packaged_regions,
    load_packaged_table,
)
from asd_bidsapp.atlases.registry import find_atlas_entry
from asd_bidsapp.errors import AppError, NoMatchError, UsageError
from asd_bidsapp.io.derivatives.paths import to_bids_label
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.readers.common import set_sample_mask
from asd_bidsapp.io.readers.matrix_formats import read_matrix
from asd_bidsapp.io.readers.region_alignment import (
    UNMATCHED,
    RegionAligner,
    is_evenly_spaced,
    parse_numbered_names,
)
from asd_bidsapp.io.runs import PrecomputedTimeSeries, Run
from asd_bidsapp.io.strategies import resolve_declared_denoising
from asd_bidsapp.utils.filesystem import compute_digest

ENTITY_BY_PLACEHOLDER = {"{subject}": "sub", "{session}": "ses", "{task}": "task", "{run}": "run"}
EXAMPLE_FILE_PATTERN = "'sub-{subject}/timeseries.csv'"
REGEX_BY_WILDCARD = {"**/": "(?:.+/)?", "*": "[^/]*", "?": "[^/]"}
PLACEHOLDER_OR_WILDCARD = re.compile(r"(\{[^{}]*\}|\*\*/|\*|\?)")


def find_files(input_directory: Path, pattern: str) -> dict[Path, dict[str, str]]:
    """Return the run entities of each file that matches `pattern`. The default task is `rest`."""
    _validate_file_pattern(pattern)
    tokens = list(filter(None, PLACEHOLDER_OR_WILDCARD.split(PurePosixPath(pattern).as_posix())))
    regex = _build_regex(tokens)
    entities_by_path = {}
    # Unlike `Path.glob`, `glob.glob` skips hidden files.
    for name in sorted(glob.glob(_build_glob(tokens), root_dir=input_directory, recursive=True)):  # noqa: PTH207
        match = regex.fullmatch(name)
        if not match or (input_directory / name).is_dir():
            continue
        values = {"task": "rest"} | match.groupdict()
        entities = {
            entity: to_bids_label(values[entity].removeprefix(f"{entity}-"))
            for entity in ENTITY_BY_PLACEHOLDER.values()
            if entity in values
        }
        if all(entities.values()):
            entities_by_path[input_directory / name] = entities
    return entities_by_path


def _validate_file_pattern(pattern: str) -> None:
    unknown_placeholders = set(re.findall(r"\{[^{}]*\}", pattern)) - ENTITY_BY_PLACEHOLDER.keys()
    if unknown_placeholders or "{subject}" not in pattern:
        raise UsageError(
            f"--file-pattern {pattern} must contain {{subject}}, as in {EXAMPLE_FILE_PATTERN}. It "
            "may also contain {session}, {task}, {run} and *, but no other placeholder."
        )
    if pattern.startswith("/") or ".." in PurePosixPath(pattern).parts:
        raise UsageError(
            f"--file-pattern {pattern} must be a relative path inside the input directory, such as "
            f"{EXAMPLE_FILE_PATTERN}."
        )


def _build_glob(tokens: list[str]) -> str:
    """Return a glob that matches a superset of the files that `_build_regex` matches."""
    fragments = []
    for token in tokens:
        if token in ENTITY_BY_PLACEHOLDER:
            fragments.append("?*")
        else:
            fragments.append(token if token in REGEX_BY_WILDCARD else glob.escape(token))
    return "".join(fragments)


def _build_regex(tokens: list[str]) -> re.Pattern[str]:
    fragments = []
    for index, token in enumerate(tokens):
        if token not in ENTITY_BY_PLACEHOLDER:
            fragments.append(REGEX_BY_WILDCARD.get(token) or re.escape(token))
        elif token in tokens[:index]:
            fragments.append(f"(?P={ENTITY_BY_PLACEHOLDER[token]})")
        else:
            # A wildcard next to a placeholder must not consume part of the label.
            start = "(?<![A-Za-z0-9])" if index and tokens[index - 1] == "*" else ""
            end = "(?![A-Za-z0-9])" if tokens[index + 1 : index + 2] == ["*"] else ""
            entity = ENTITY_BY_PLACEHOLDER[token]
            fragments.append(f"{start}(?P<{entity}>(?:{entity}-)?+[^/]+?){end}")
    return re.compile("".join(fragments))


MAX_HEADER_ATTEMPTS = 5
"""The number of files to try when looking for a readable table to take region names from."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The command-line options that describe the tables, which have no metadata."""

    pattern: str | None
    atlases: tuple[str, ...]
    atlas_dir: Path | None
    strategies: tuple[str, ...]
    repetition_time: float | None
    regions_in: str | None


def find_runs(
    input_directory: Path, selection: Selection, options: TableOptions, output_directory: Path
) -> list[Run]:
    """Return the selected runs that match `options.pattern`, outside `output_directory`."""
    if not options.pattern or len(options.atlases) != 1 or len(options.strategies) > 1:
        raise UsageError(
            f"--input-type tables needs --file-pattern, such as {EXAMPLE_FILE_PATTERN}, and "
            "--atlases with one atlas or the number of regions. --denoise-strategy may name one "
            "strategy. For tables of another atlas or strategy, run the command again."
        )
    entities_by_path = find_files(input_directory, options.pattern)
    if output_directory.is_relative_to(input_directory):
        entities_by_path = {
            path: entities
            for path, entities in entities_by_path.items()
            if output_directory not in path.parents
        }
    if not entities_by_path:
        raise NoMatchError(
            f"No file in {input_directory} matches --file-pattern {options.pattern}. Give the path "
            "of a table relative to that directory, with {subject} for the participant label."
        )
    aligner = _create_aligner(options, entities_by_path)
    denoising = resolve_declared_denoising(*options.strategies or ["unknown"])
    selection = selection.resolve_subjects(
        entities["sub"] for entities in entities_by_path.values()
    )
    runs: list[Run] = []
    for path, entities in entities_by_path.items():
        if selection.matches(entities):
            record = RunRecord(
                entities=entities,
                regions=aligner.regions,
                denoising=denoising,
                settings={"regions_in": "rows"} if options.regions_in == "rows" else {},
                methods=_format_methods_text(denoising),
                repetition_time=options.repetition_time,
            )
            read = partial(_read_run, path, aligner)
            runs.append(PrecomputedTimeSeries(record=record, sources=(path,), read=read))
    return runs


def _format_methods_text(denoising: Denoising) -> str:
    denoising_clause = (
        "" if denoising.name == "unknown" else f", and denoised by the strategy {denoising.name}"
    )
    return f"The data were preprocessed with other software{denoising_clause}."


def _create_aligner(options: TableOptions, paths: Iterable[Path]) -> RegionAligner:
    (specifier,) = options.atlases
    if specifier.isdecimal():
        return _create_aligner_from_count(int(specifier), options.regions_in, paths)
    entry = find_atlas_entry(specifier)
    regions = get_packaged_regions(entry.name) if entry else None
    if regions:  # the packaged region table suffices, so the image need not be installed
        return RegionAligner(
            regions, tuple(load_packaged_table(regions.identity).index), options.regions_in
        )
    if not entry and not Path(specifier).suffix:
        raise UsageError(
            f"--atlases '{specifier}' is not a built-in atlas. Give the path of the atlas file, or "
            "its number of regions."
        )
    (atlas,) = load_atlases([specifier], options.atlas_dir)
    return RegionAligner(atlas.regions, atlas.labels, options.regions_in)


def _create_aligner_from_count(
    n_regions: int, regions_in: str | None, paths: Iterable[Path]
) -> RegionAligner:
    """Take the region names or labels from the first readable table, selected or not."""
    if not 2 <= n_regions <= MAX_REGIONS:
        raise UsageError(f"--atlases {n_regions}: an atlas must have 2 to {MAX_REGIONS:,} regions.")
    atlas, labels = f"{n_regions}regions", tuple(range(1, n_regions + 1))
    default_aligner = RegionAligner(
        create_regions_from_names(atlas, f"tables:{n_regions}", labels), labels, regions_in
    )
    for path in list(paths)[:MAX_HEADER_ATTEMPTS]:
        with suppress(AppError):  # the job of that file reports the error
            matrix = read_matrix(path, n_regions)
            for axis_names in (matrix.columns, matrix.rows):
                table_labels = parse_numbered_names(axis_names)[1]
                if len(table_labels) == n_regions and not is_evenly_spaced(table_labels):
                    return replace(default_aligner, labels=tuple(sorted(table_labels)))
            matrix, region_indices = default_aligner.orient_matrix(matrix, path)
            region_names = [
                name
                for name, index in zip(matrix.columns, region_indices, strict=False)
                if index != UNMATCHED
            ]
            if not region_names or parse_numbered_names(region_names)[1]:
                return default_aligner
            identity = f"tables:{n_regions}:{compute_digest(region_names)}"
            regions = create_regions_from_names(atlas, identity, region_names)
            return RegionAligner(regions, labels, regions_in, is_named_by_table=True)
    return default_aligner


def _read_run(
    path: Path, aligner: RegionAligner, record: RunRecord
) -> tuple[RunRecord, np.ndarray]:
    time_series = aligner.align_columns(read_matrix(path, len(aligner.labels)), path)
    # Tools fill a censored volume with NaN, with zeros or with a missing-value code.
    sample_mask = (np.isfinite(time_series) & ~np.isin(time_series, (0, -999, -9999))).any(axis=1)
    return set_sample_mask(record, sample_mask), time_series[sample_mask]
