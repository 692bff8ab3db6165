"""File ownership: which output files asd-bidsapp may replace or delete.

A file is *managed* if its content has a checksum that asd-bidsapp recorded when writing it. Any
other file belongs to the user or to another tool. The checksum is recorded in one of three ways:

- in the `files.json` of an analysis directory, for the files of that analysis;
- in the sidecar of a run, for its tables;
- in a trailing comment, for subject reports, their figures and `CITATION.md`. Concurrent jobs
  write these, and an embedded checksum is replaced atomically with the content.

The manifest of an analysis directory, stored as `files.json`.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from asd_bidsapp.io.derivatives.paths import (
    MANIFEST_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    get_figure_path,
    get_table_paths,
    list_model_files,
)
from asd_bidsapp.utils.filesystem import (
    compute_digest,
    path_exists,
    read_bytes_or_empty,
    write_file,
    write_json,
)

logger = logging.getLogger(__name__)


Manifest = dict[Path, list[str]]
"""The SHA-256 checksums that each file may have, by path."""

CHECKSUM_MARKER = b"\n<!-- asd-bidsapp "
# Release 0.1.0 embedded no checksum, so its files are recognised by their content.
LEGACY_CITATION_DIGEST = "5e02f2d4ed23e16f"
LEGACY_PAGE_PATTERN = re.compile(
    rb"<footer>asd-bidsapp 0\.1\.0\. [^<]*</footer>\s*</body>\s*</html>$"
)
LEGACY_FIGURE_PATTERN = re.compile(
    rb'\s*<svg xmlns="http://www\.w3\.org/2000/svg" viewBox="0 0 \d+ \d+" width="\d+" '
    rb'font-family="sans-serif" font-size="1[36]" fill="#(fff|1f2933)">'
)


def compute_sha256(content: bytes) -> str:
    """Return the checksum of `content`, as a manifest records it."""
    return hashlib.sha256(content).hexdigest()


def compute_file_sha256(path: Path) -> str | None:
    """Return the checksum of `path`, or None if it is not a readable regular file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None


def is_managed(path: Path, manifest: Manifest) -> bool:
    """Return whether `path` has a checksum from `manifest` or, if not in it, its embedded one."""
    if path in manifest:
        return compute_file_sha256(path) in manifest[path]
    return read_with_checksum(path) is not None


def replace_managed_files(
    contents: Mapping[Path, bytes | None],
    manifest: Manifest,
    on_conflict: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Write or delete files in order, after checking all of them with `is_managed`.

    Parameters
    ----------
    contents : mapping
        The new content of each path, or None to delete it. An unmanaged file is never deleted.
    manifest : Manifest
        The recorded checksums of the files that do not embed one.
    on_conflict : callable
        Called with each unmanaged file that has new content, before any change is made. It returns
        whether to overwrite that file, or raises to cancel the operation.
    """
    changes = {}
    for path, content in contents.items():
        is_writing = content is not None
        if not path_exists(path):
            is_allowed = is_writing
        else:
            is_allowed = is_managed(path, manifest) or (is_writing and on_conflict(path))
        if is_allowed:
            changes[path] = content
    for path, content in changes.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            write_file(path, content)


def write_with_checksum(path: Path, text: str | None) -> None:
    """Write `text` with an embedded checksum, or delete `path` if `text` is None.

    An unmanaged file is not changed, and a skipped write is logged as a warning.
    """
    content = None if text is None else _append_checksum(text.encode())
    replace_managed_files({path: content}, {}, _log_skipped_write)


def read_with_checksum(path: Path) -> bytes | None:
    """Return the content of `path` if it matches its embedded checksum, and otherwise None."""
    content = read_bytes_or_empty(path)
    if CHECKSUM_MARKER in content:
        is_valid = content == _append_checksum(content.rpartition(CHECKSUM_MARKER)[0])
    else:
        is_valid = bool(
            compute_digest(content) == LEGACY_CITATION_DIGEST
            or LEGACY_PAGE_PATTERN.search(content)
            or LEGACY_FIGURE_PATTERN.match(content)
        )
    return content if is_valid else None


def _append_checksum(content: bytes) -> bytes:
    return content + CHECKSUM_MARKER + f"{compute_digest(content)} -->\n".encode()


def _log_skipped_write(path: Path) -> bool:
    logger.warning(
        "%s was not written by asd-bidsapp, or was modified, so it is not overwritten. "
        "To regenerate it, move it and run the same command again.",
        path,
    )
    return False


LEGACY_TABLE_NAMES = (
    *("cohort", "predictions", "metrics", "comparisons", "subgroups", "edges"),
    *("yin_table1", "yin_table2", "yin_table3"),
)
"""The tables that release 0.1.0 wrote. A file with a later table's name is the user's."""
LEGACY_WRITE_DURATION_SECONDS = 600
"""A file of release 0.1.0 counts as modified if it is this much newer than `settings.json`."""


class _StoredManifest(msgspec.Struct, rename={"files": "FilesWrittenByAsdBidsapp"}):
    files: dict[str, list[str]]


class _LegacySettings(msgspec.Struct):
    """The keys of `settings.json` that identify an analysis of release 0.1.0."""

    version: str
    analysis_label: str
    views: list[dict[str, str]]


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest`, whose paths are all in the analysis `directory`, to its `files.json`."""
    files = {path.relative_to(directory).as_posix(): manifest[path] for path in sorted(manifest)}
    write_json(directory / MANIFEST_FILE, msgspec.to_builtins(_StoredManifest(files)))


def read_manifest(directory: Path) -> Manifest | None:
    """Return the recorded checksums of the files that exist in an analysis `directory`.

    Return None if `directory` is neither empty, hidden files aside, nor an asd-bidsapp analysis.
    """
    if not directory.is_dir():
        return None
    if all(path.name.startswith(".") for path in directory.iterdir()):
        return {}
    with suppress(OSError, msgspec.DecodeError):
        if not (manifest_path := directory / MANIFEST_FILE).exists():
            return _infer_legacy_manifest(directory)
        files = msgspec.json.decode(manifest_path.read_bytes(), type=_StoredManifest).files
        # Start from the directory's content, so that an entry cannot refer to a file outside it.
        paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*")}
        return {path: files[name] for name, path in paths.items() if name in files}
    return None


def _infer_legacy_manifest(directory: Path) -> Manifest:
    """Infer the manifest that release 0.1.0 did not write from the report and the tables."""
    settings_path = directory / SETTINGS_FILE
    msgspec.json.decode(settings_path.read_bytes(), type=_LegacySettings)
    report_path = directory / REPORT_FILE
    metrics_path = directory / get_table_paths("metrics")[0]
    report = report_path.read_text(errors="replace") if report_path.exists() else ""
    metrics = metrics_path.read_text(errors="replace") if metrics_path.exists() else ""
    files = [Path(REPORT_FILE), Path(SETTINGS_FILE)]
    files += map(get_figure_path, re.findall(r"<code>figures/(\w+)\.svg</code>", report))
    for table, sidecar in map(get_table_paths, LEGACY_TABLE_NAMES):
        files += [table, sidecar] if (directory / sidecar).exists() else []
    for model_name in re.findall(r"\n(\w[\w.+-]*)\t(?:kfold|site)\t", metrics):
        files += list_model_files(model_name)
    max_mtime = settings_path.stat().st_mtime + LEGACY_WRITE_DURATION_SECONDS
    return {
        path: [checksum]
        for path in map(directory.joinpath, files)
        if (checksum := compute_file_sha256(path)) and path.stat().st_mtime < max_mtime
    }
