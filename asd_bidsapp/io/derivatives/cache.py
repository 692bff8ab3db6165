"""A cache of time series and connectomes as arrays, in the output directory.

An entry's file name contains a digest of its dependencies, so a stale entry is never read, and
its content ends with a CRC-32. The cache can be deleted at any time, and the results of an
analysis do not depend on whether it is writable.
"""

import io
import shutil
import stat
import zlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asd_bidsapp import __version__
from asd_bidsapp.errors import OutputError
from asd_bidsapp.io.derivatives.paths import CACHE_DIRECTORY, list_subjects
from asd_bidsapp.utils.filesystem import compute_digest, reclaim_space_with, write_file
from asd_bidsapp.utils.permissions import Permissions

DIGEST_GLOB = "[0-9a-f]" * len(compute_digest())
CHECKSUM_BYTES = 4
RESERVED_BYTES = 2**30
"""The free disk space that the cache leaves for the results."""


@dataclass(frozen=True)
class Cache:
    """The array cache of an output directory, with a subdirectory for each subject."""

    output_directory: Path
    is_writable: bool = False

    @classmethod
    def open(cls, output_directory: Path, subjects: Collection[str], is_writable: bool) -> "Cache":
        """Return the cache and, if it is writable, evict every subject not in `subjects`."""
        # Check the mode, because the system does not enforce it for root.
        is_writable = is_writable and bool(output_directory.stat().st_mode & stat.S_IWUSR)
        cache = cls(output_directory, is_writable)
        if is_writable:
            for subject in list_subjects(output_directory / CACHE_DIRECTORY) - set(subjects):
                with suppress(OSError):
                    cache._remove_entries(subject, DIGEST_GLOB)
                    cache._get_subject_directory(subject).rmdir()
        return cache

    def load_or_compute(
        self,
        subject: str,
        key: object,
        dependencies: object,
        compute: Callable[[], np.ndarray],
        source_paths: Collection[Path],
    ) -> np.ndarray:
        """Return the cached array, or call `compute` and store its result.

        Parameters
        ----------
        subject : str
            The subject label, without `sub-`.
        key : object
            Identifies the entry among those of `subject`. Must be JSON-serialisable.
        dependencies : object
            Everything else that determines the values. Must be JSON-serialisable. A new entry
            evicts those with the same `key` and other dependencies.
        compute : callable
            Returns the array on a cache miss.
        source_paths : collection of pathlib.Path
            The time series tables that the array is derived from. The entry gets their permissions.
        """
        file_name = f"{compute_digest(key)}-{compute_digest(dependencies, __version__)}.npy"
        path = self._get_subject_directory(subject) / file_name
        values = _read_entry(path)
        is_cached = values is not None
        values = compute() if values is None else values
        if self.is_writable:
            with suppress(OSError, OutputError):
                permissions = Permissions.from_sources(source_paths, self.output_directory)
                if is_cached:
                    permissions.apply(path)
                else:
                    self._remove_entries(subject, compute_digest(key))
                    self._write_entry(path, values, permissions)
        return values

    def clear(self) -> None:
        """Delete all entries."""
        for subject in list_subjects(self.output_directory / CACHE_DIRECTORY):
            with suppress(OSError):
                self._remove_entries(subject, DIGEST_GLOB)

    def _write_entry(self, path: Path, values: np.ndarray, permissions: Permissions) -> None:
        if shutil.disk_usage(self.output_directory).free < RESERVED_BYTES:
            return
        if not (gitignore_path := self.output_directory / CACHE_DIRECTORY / ".gitignore").exists():
            write_file(gitignore_path, "*\n")  # otherwise DataLad would save the cache
        stream = io.BytesIO()
        np.save(stream, values)
        checksum = _compute_entry_checksum(stream.getvalue(), path)
        write_file(path, stream.getvalue() + checksum, permissions)

    def _remove_entries(self, subject: str, key_glob: str) -> None:
        for path in self._get_subject_directory(subject).glob(f"{key_glob}-{DIGEST_GLOB}.npy"):
            path.unlink(missing_ok=True)

    def _get_subject_directory(self, subject: str) -> Path:
        return self.output_directory / CACHE_DIRECTORY / f"sub-{subject}"


def reclaim_cache_when_full(output_directory: Path) -> AbstractContextManager[None]:
    """Return a context in which a write to a full disk clears the cache and is retried."""
    return reclaim_space_with(Cache(output_directory).clear)


def _read_entry(path: Path) -> np.ndarray | None:
    """Return the array at `path`, or None if the entry is missing or corrupt."""
    with suppress(OSError):
        content = memoryview(path.read_bytes())
        array_bytes, checksum = content[:-CHECKSUM_BYTES], content[-CHECKSUM_BYTES:]
        if checksum == _compute_entry_checksum(array_bytes, path):
            return np.load(io.BytesIO(array_bytes), allow_pickle=False)
    return None


def _compute_entry_checksum(content: bytes | memoryview, path: Path) -> bytes:
    """Return the CRC-32 of the file name and `content`, so that a renamed entry is invalid."""
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(CHECKSUM_BYTES)
