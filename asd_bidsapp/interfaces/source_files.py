"""Change detection for the source files of an output."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from isal import isal_zlib

from asd_bidsapp.io.derivatives.paths import list_subjects
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.utils.filesystem import compute_digest, path_exists

CHECKSUM_CHUNK_BYTES = 2**20


class SourceState(Enum):
    """The state of an output's source files, compared with when they were read."""

    UNCHANGED = auto()
    UNFETCHED = auto()
    """No change is detectable, but DataLad has dropped the content of at least one file."""
    CHANGED = auto()
    MISSING = auto()
    UNKNOWN = auto()
    """The modification times differ, and the record (from release 0.1.0) has no checksums."""


def compute_stat_digest(paths: Sequence[Path]) -> str:
    """Return a digest of the sizes and modification times of those `paths` that exist."""
    file_stats = []
    for path in paths:
        try:
            stat_result = path.stat()
        except OSError:
            continue
        file_stats.append((stat_result.st_size, stat_result.st_mtime_ns))
    return compute_digest(file_stats)


def compute_checksum(path: Path) -> str:
    """Return "<size>:<CRC-32>", or "" for an unreadable file. CRC-32 adds little to extraction."""
    size = crc = 0
    try:
        if not path.is_file():
            return ""
        with path.open("rb", buffering=0) as stream:
            while chunk := stream.read(CHECKSUM_CHUNK_BYTES):
                size, crc = size + len(chunk), isal_zlib.crc32(chunk, crc)
    except OSError:  # The reader of the file reports the error.
        return ""
    return f"{size}:{crc:08x}"


class InputDirectory:
    """The root of the input dataset, with a cache of the checksums of its files.

    Attributes
    ----------
    path : pathlib.Path
        The directory to which every `sources` argument is relative.
    inode : int
        Identifies the directory even after it is renamed, or mounted in a container.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.inode = path.stat().st_ino
        self._checksums: dict[str, str] = {}

    def compute_batch_id(self) -> str:
        """Return a new `InputBatch` value, on which concurrent jobs for this directory agree."""
        return compute_digest(self.inode, sorted(list_subjects(self.path)))

    def compute_checksums(self, sources: Sequence[str]) -> tuple[str, ...]:
        """Return the checksum of each of `sources`, reading each file at most once."""
        for source in sources:
            if source not in self._checksums:
                self._checksums[source] = compute_checksum(self.path / source)
        return tuple(self._checksums[source] for source in sources)

    def compute_stat_digest(self, sources: Sequence[str]) -> str:
        """Return a digest of the sizes and modification times of `sources`."""
        return compute_stat_digest([self.path / source for source in sources])

    def compare_sources(self, record: RunRecord, sources: Sequence[str]) -> SourceState:
        """Compare the recorded sources of `record` with `sources`, whose first is the data file."""
        paths = [self.path / source for source in sources]
        if not paths or not path_exists(paths[0]):
            return SourceState.MISSING
        if not all(map(path_exists, paths)):
            return SourceState.CHANGED
        if (
            len(paths) == len(record.sources)
            and compute_stat_digest(paths) == record.source_stat_digest
        ):
            return SourceState.UNCHANGED
        is_unfetched = any(map(_is_unfetched, paths))
        if not record.source_checksums:
            return SourceState.UNFETCHED if is_unfetched else SourceState.UNKNOWN
        if len(sources) != len(record.source_checksums):
            return SourceState.CHANGED
        if not all(map(self._has_checksum, sources, record.source_checksums)):
            return SourceState.CHANGED
        return SourceState.UNFETCHED if is_unfetched else SourceState.UNCHANGED

    def has_same_data_file(self, record: RunRecord, sources: Sequence[str]) -> bool:
        """Return whether `sources[0]` is the image or table from which `record` was made."""
        if self.compute_stat_digest(sources) == record.source_stat_digest:
            return True
        return bool(record.source_checksums) and self._has_checksum(
            sources[0], record.source_checksums[0]
        )

    def _has_checksum(self, source: str, expected_checksum: str) -> bool:
        path, expected_size = self.path / source, expected_checksum.partition(":")[0]
        if _is_unfetched(path):
            size_match = re.search(r"-s(\d+)-", path.readlink().name)  # In the git-annex key.
            return not size_match or size_match[1] == expected_size
        if not path.is_file() or str(path.stat().st_size) != expected_size:
            return False
        return self.compute_checksums([source]) == (expected_checksum,)


def _is_unfetched(path: Path) -> bool:
    return path.is_symlink() and not path.exists() and "annex" in str(path.readlink())
