"""File reads with uniform errors, atomic writes, temporary directories and content digests.

Writes are atomic so that a killed job leaves no partially written file. Digests are stable across
processes and machines.
"""

import errno
import hashlib
import json
import os
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from asd_bidsapp.errors import AppError, DataError, MissingInputError, OutputError
from asd_bidsapp.utils.permissions import Permissions


def compute_digest(*content: object) -> str:
    """Return 16 hexadecimal digits that identify bytes or JSON-serialisable `content`."""
    text = json.dumps(content, sort_keys=True, default=lambda raw: hashlib.sha256(raw).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


WRITE_LOCK = threading.Lock()
"""Acquired for each write. A process that acquires it before exiting leaves no temporary file."""
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_space_reclaimers: list[Callable[[], None]] = []


@contextmanager
def reclaim_space_with(free_space: Callable[[], None]) -> Iterator[None]:
    """Make `write_file` call `free_space` and retry if the disk or the quota is full."""
    _space_reclaimers.append(free_space)
    try:
        yield
    finally:
        _space_reclaimers.remove(free_space)


def write_file(path: Path, content: str | bytes, permissions: Permissions | None = None) -> None:
    """Write `content` to a temporary file and rename it to `path`, creating parent directories.

    Any `permissions` are applied before the content is written.

    Raises
    ------
    OutputError
        If the file cannot be written.
    """
    content = content.encode() if isinstance(content, str) else content
    try:
        with WRITE_LOCK:
            try:
                _write_and_rename(path, content, permissions)
            except OSError as error:
                if error.errno not in DISK_FULL_ERRNOS or not _space_reclaimers:
                    raise
                _space_reclaimers[-1]()
                _write_and_rename(path, content, permissions)
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror}. "
            "Choose a writable output directory with enough free space."
        ) from error


def write_json(path: Path, content: object) -> None:
    """Write `content` atomically as indented JSON. NaN is not allowed."""
    write_file(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def _write_and_rename(path: Path, content: bytes, permissions: Permissions | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Jobs on several hosts may share the directory, so a process ID would not be unique.
    prefix = f".{compute_digest(path.name)}"
    temporary_path = path.with_name(f"{prefix}.{uuid.uuid4().hex}.partial")
    try:
        if permissions:
            temporary_path.touch(0o600)
            permissions.apply(temporary_path)
        temporary_path.write_bytes(content)
        with suppress(FileNotFoundError):  # a concurrent job wrote `path` and deleted this file
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    for name in os.listdir(path.parent):  # noqa: PTH208 (faster, and there may be 10,000 fits)
        if name.startswith(prefix):  # a temporary file of a killed job
            path.with_name(name).unlink(missing_ok=True)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, and delete it on exit.

    If matplotlib is first imported in this context, its cache is stored there and not under `HOME`.
    """
    try:
        parent.mkdir(parents=True, exist_ok=True)
        context = tempfile.TemporaryDirectory(".work", ".", parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise OutputError(
            f"Cannot write in {parent}: {error.strerror}. Choose a writable directory."
        ) from error
    with context as directory:
        os.environ.setdefault("MPLCONFIGDIR", directory)
        try:
            yield Path(directory)
        finally:
            if os.environ["MPLCONFIGDIR"] == directory:
                del os.environ["MPLCONFIGDIR"]


MAX_TEXT_BYTES = 500 * 2**20
MAX_JSON_BYTES = 50 * 2**20


@contextmanager
def translate_read_errors(
    path: Path, file_type: str, hint: str, *exception_types: Any
) -> Iterator[None]:
    """Translate exceptions from reading `path` into errors that name the file.

    Parameters
    ----------
    path : pathlib.Path
        The file that is read in this context.
    file_type : str
        A noun for the message, such as "JSON file".
    hint : str
        The last sentence of the message, which says how to fix the error.
    *exception_types
        The exceptions to translate besides `OSError` and `ValueError`.

    Raises
    ------
    MissingInputError
        If `path` is missing, is a directory, or lacks read permission.
    DataError
        For the other translated exceptions.
    """
    parse_errors: tuple[type[Exception], ...] = OSError, ValueError, *exception_types
    try:
        yield
    except FileNotFoundError as error:
        if path.is_symlink():
            raise MissingInputError(
                f"{path} is a broken symbolic link. In a DataLad dataset, fetch it "
                "with `datalad get`; in a container, mount the directory that it points to."
            ) from error
        raise MissingInputError(f"{path} does not exist. {hint}") from error
    except (PermissionError, IsADirectoryError) as error:
        raise MissingInputError(f"Cannot read {path}: {error.strerror}. {hint}") from error
    except parse_errors as error:
        detail = " ".join(str(error).split())[:200].rstrip(".")
        raise DataError(f"{path} is not a readable {file_type} ({detail}). {hint}") from error


def check_file_size(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> None:
    """Raise `ValueError`, for `translate_read_errors`, if `path` is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise ValueError(f"it is larger than the limit of {max_bytes >> 20} MB")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, or raise `MissingInputError` or `DataError`."""
    with translate_read_errors(path, "JSON file", "Correct it, or copy it again.", RecursionError):
        check_file_size(path, MAX_JSON_BYTES)
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("its top level is not a JSON object")
    return content


def read_json_or_empty(path: Path | None) -> dict[str, Any]:
    """Read a JSON object, or return an empty dict if `path` is None, missing or invalid.

    Planning uses this for sidecars, whose errors are reported when their run is read.
    """
    with suppress(AppError):
        return read_json(path) if path else {}
    return {}


def read_bytes_or_empty(path: Path) -> bytes:
    """Read a regular file of at most `MAX_TEXT_BYTES`, or return empty bytes on any failure."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES:
            return path.read_bytes()
    return b""


def path_exists(path: Path) -> bool:
    """Return whether `path` exists or is a broken link, as unfetched DataLad files are."""
    return os.path.lexists(path)


def find_first_existing(*paths: Path) -> Path | None:
    """Return the first of `paths` that exists or is a broken link, or None."""
    return next(filter(path_exists, paths), None)
