"""The output files of a run: its time series, their Pearson matrix, its figures and its sidecar.

The sidecar records the checksums of the tables. A table with any other checksum is never lost: it
is either backed up or not replaced.
"""

import io
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from asd_bidsapp.errors import DataError, OutputError
from asd_bidsapp.io.derivatives.cache import Cache
from asd_bidsapp.io.derivatives.manifest import (
    compute_sha256,
    is_managed,
    replace_managed_files,
    write_with_checksum,
)
from asd_bidsapp.io.derivatives.paths import (
    get_relmat_path,
    get_run_figure_path,
    get_sidecar_path,
    get_time_series_path,
)
from asd_bidsapp.io.derivatives.sidecar import (
    SIDECAR_FORMAT_VERSION,
    RunRecord,
    is_run_sidecar,
    read_record,
    write_record,
)
from asd_bidsapp.timeseries.connectivity import compute_pearson
from asd_bidsapp.utils.filesystem import (
    MAX_TEXT_BYTES,
    compute_digest,
    path_exists,
    read_bytes_or_empty,
    write_file,
)

logger = logging.getLogger(__name__)

RUN_FIGURES = ("overlay", "carpet", "connectome")


def get_table_path(output_directory: Path, record: RunRecord) -> Path:
    """Return the path of the time series table of `record`."""
    return get_time_series_path(
        output_directory, record.entities, record.regions.atlas, record.denoising.name
    )


def get_record_path(output_directory: Path, record: RunRecord) -> Path:
    """Return the path of the sidecar that stores `record`."""
    return get_sidecar_path(get_table_path(output_directory, record))


def get_record_figure_path(output_directory: Path, record: RunRecord, figure_name: str) -> Path:
    """Return the path of a figure of `record`. `figure_name` is one of `RUN_FIGURES`."""
    return get_run_figure_path(get_table_path(output_directory, record), figure_name)


def _get_matrix_path(output_directory: Path, record: RunRecord) -> Path:
    return get_relmat_path(
        output_directory, record.entities, record.regions.atlas, record.denoising.name
    )


def compute_correlation_matrix(time_series: np.ndarray) -> np.ndarray:
    """Return the Pearson matrix of (n_volumes, n_regions) values, with NaN for empty regions."""
    matrix = compute_pearson(time_series)
    is_empty = np.isnan(time_series).any(axis=0)
    matrix[is_empty] = matrix[:, is_empty] = np.nan
    return matrix


def write_run(
    output_directory: Path,
    record: RunRecord,
    time_series: np.ndarray | None,
    figures: Mapping[str, str] = {},
) -> None:
    """Write the files of a run, and delete its managed files that are no longer produced.

    The sidecar is written last, so a run that has one is complete.

    Parameters
    ----------
    output_directory : pathlib.Path
        The root of the derivative dataset.
    record : RunRecord
        The content of the sidecar, to which the checksums of the tables are added.
    time_series : numpy.ndarray of shape (n_retained_volumes, n_regions), or None
        NaN in empty regions. None for an excluded run.
    figures : mapping
        SVG documents, by their name in `RUN_FIGURES`.

    Raises
    ------
    OutputError
        If the path of a table or a sidecar has a file that asd-bidsapp did not write, or one that
        cannot be read for verification or backup.
    """
    sidecar_path = get_record_path(output_directory, record)
    _check_sidecar_replaceable(sidecar_path)
    table = matrix = None
    if time_series is not None:
        table = _format_region_table(record.regions.names, time_series)
        matrix = _format_region_table(record.regions.names, compute_correlation_matrix(time_series))
        record = replace(
            record, table_hash=compute_sha256(table), matrix_hash=compute_sha256(matrix)
        )
    _replace_run_tables(output_directory, record, table, matrix)
    for name in RUN_FIGURES:
        write_with_checksum(
            get_record_figure_path(output_directory, record, name), figures.get(name)
        )
    write_record(sidecar_path, record)


def read_stored_record(output_directory: Path, record: RunRecord) -> RunRecord | None:
    """Return the record that is stored at the path of `record`, or None if none is readable."""
    path = get_record_path(output_directory, record)
    content = _read_content(path)
    return read_record(path) if content is not None and is_run_sidecar(content) else None


def update_record(output_directory: Path, record: RunRecord) -> None:
    """Write the sidecar of `record` without changing its tables."""
    path = get_record_path(output_directory, record)
    _check_sidecar_replaceable(path)
    write_record(path, record)


def is_intact(output_directory: Path, record: RunRecord) -> bool:
    """Return whether the time series table of `record` is unmodified and its matrix files exist.

    A record with no tables is always intact.
    """
    if record.table_hash is None:
        return True
    matrix_path = _get_matrix_path(output_directory, record)
    if not (matrix_path.is_file() and get_sidecar_path(matrix_path).is_file()):
        return False
    path = get_table_path(output_directory, record)
    return is_managed(path, {path: [record.table_hash]})


def _replace_run_tables(
    output_directory: Path, record: RunRecord, table: bytes | None, matrix: bytes | None
) -> None:
    """Write both tables and the matrix's sidecar, or delete them if the tables are None."""
    time_series_path = get_table_path(output_directory, record)
    matrix_path = _get_matrix_path(output_directory, record)
    # The matrix's sidecar has fixed content and is written first. If the job is killed before it
    # writes the record, that file still shows that asd-bidsapp uses these paths.
    marker_path = get_sidecar_path(matrix_path)
    marker = _format_matrix_sidecar(output_directory, record)
    old_table_hash, old_matrix_hash = _read_stored_checksums(output_directory, record)
    # A table with the new checksum was written by an interrupted or a concurrent job.
    manifest = {
        marker_path: [compute_sha256(marker)],
        time_series_path: list(filter(None, [old_table_hash, record.table_hash])),
        matrix_path: list(filter(None, [old_matrix_hash, record.matrix_hash])),
    }

    def back_up_modified_file(path: Path) -> bool:
        has_previous_output = old_table_hash or is_managed(marker_path, manifest)
        if not has_previous_output or not path.is_file() or path.is_symlink():
            raise _create_conflict_error(path)
        if (content := _read_content(path)) is None:
            raise _create_unreadable_error(path)
        backup_path = path.with_name(f"{path.name}.edited-{compute_digest(content)}")
        write_file(backup_path, content)
        logger.warning("%s was modified, and is backed up as %s.", path, backup_path.name)
        return True

    contents = {
        marker_path: None if table is None else marker,
        time_series_path: table,
        matrix_path: matrix,
    }
    replace_managed_files(contents, manifest, back_up_modified_file)


def _read_stored_checksums(
    output_directory: Path, record: RunRecord
) -> tuple[str | None, str | None]:
    """Return the checksums of the table and the matrix in the sidecar that `record` replaces."""
    try:
        old_record = read_stored_record(output_directory, record)
    except DataError:
        old_record = None
    if old_record is None:
        return None, None
    if old_record.table_hash and not old_record.matrix_hash:
        return old_record.table_hash, _infer_legacy_matrix_checksum(output_directory, old_record)
    return old_record.table_hash, old_record.matrix_hash


def _infer_legacy_matrix_checksum(output_directory: Path, record: RunRecord) -> str | None:
    """Return the checksum of the stored matrix if it matches the stored time series.

    Release 0.1.0 did not record that checksum.
    """
    content = read_bytes_or_empty(_get_matrix_path(output_directory, record))
    with suppress(DataError, ValueError):
        expected = compute_correlation_matrix(read_time_series(output_directory, record))
        if np.allclose(_parse_region_table(content, record), expected, atol=1e-3, equal_nan=True):
            return compute_sha256(content)
    return None


def _read_content(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it is unreadable or exceeds `MAX_TEXT_BYTES`.

    Unlike `read_bytes_or_empty`, this distinguishes a failed read from an empty file.
    """
    content = read_bytes_or_empty(path)
    with suppress(OSError):
        if content or (path.is_file() and path.stat().st_size == 0):
            return content
    return None


def _check_sidecar_replaceable(path: Path) -> None:
    """Raise `OutputError` unless `path` is missing, empty, or a possibly truncated sidecar."""
    if not path_exists(path):
        return
    content = _read_content(path)
    if content is None and path.is_file():
        raise _create_unreadable_error(path)
    if content is None or not is_run_sidecar(content):
        raise _create_conflict_error(path)


def _create_unreadable_error(path: Path) -> OutputError:
    return OutputError(
        f"{path} is unreadable or larger than {MAX_TEXT_BYTES >> 20} MB, so it cannot be verified "
        "or backed up, and is not overwritten. Make it readable, or move it."
    )


def _create_conflict_error(path: Path) -> OutputError:
    return OutputError(
        f"{path} exists and was not written by asd-bidsapp, so it is not overwritten. "
        "Move it, or choose another output directory."
    )


def _format_matrix_sidecar(output_directory: Path, record: RunRecord) -> bytes:
    source = get_table_path(output_directory, record).relative_to(output_directory)
    content = {
        "FormatVersion": SIDECAR_FORMAT_VERSION,
        "Measure": "Pearson correlation",
        "Sources": [f"bids::{source.as_posix()}"],
    }
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def read_time_series(output_directory: Path, record: RunRecord) -> np.ndarray:
    """Return the (n_retained_volumes, n_regions) time series of a run, NaN in empty regions.

    Raises
    ------
    DataError
        If the table is unreadable or does not match the checksum in `record`.
    """
    return _parse_region_table(_read_verified_table(output_directory, record), record)


def read_cached_time_series(cache: Cache, record: RunRecord) -> np.ndarray:
    """Return the result of `read_time_series` as float32.

    The table is always read and verified: `cache` only avoids parsing it.
    """
    content = _read_verified_table(cache.output_directory, record)
    path = get_table_path(cache.output_directory, record)
    return cache.load_or_compute(
        record.entities["sub"],
        key=path.name,
        dependencies=record.table_hash,
        compute=lambda: _parse_region_table(content, record).astype(np.float32),
        source_paths=[path],
    )


def _read_verified_table(output_directory: Path, record: RunRecord) -> bytes:
    path = get_table_path(output_directory, record)
    hint = "Run the participant level again."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. {hint}") from error
    if compute_sha256(content) != record.table_hash:
        raise DataError(f"{path} has changed since it was written. {hint}")
    return content


def _parse_region_table(content: bytes, record: RunRecord) -> np.ndarray:
    # pandas parses a single long column fastest, and releases the GIL while it does.
    cells = io.BytesIO(content.partition(b"\n")[2].replace(b"\t", b"\n"))
    values = pd.read_csv(cells, header=None, dtype=float).to_numpy()
    return values.reshape(-1, len(record.regions.names))


def _format_region_table(region_names: Sequence[str], values: np.ndarray) -> bytes:
    row_format = "\t".join(["%.6g"] * len(region_names)) + "\n"
    body = (row_format * len(values)) % tuple(values.ravel().tolist())
    return ("\t".join(region_names) + "\n" + body.replace("nan", "n/a")).encode()
