"""The output directory of a group analysis: its exclusive lock, and its managed files."""

import errno
import logging
import os
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from asd_bidsapp.errors import OutputError
from asd_bidsapp.io.derivatives.manifest import (
    Manifest,
    compute_sha256,
    is_managed,
    read_manifest,
    replace_managed_files,
    write_manifest,
)
from asd_bidsapp.io.derivatives.paths import REPORT_FILE, list_analysis_files
from asd_bidsapp.utils.filesystem import compute_digest, create_temporary_directory, write_file

logger = logging.getLogger(__name__)


ANALYSIS_LABEL_HINT = "choose another --analysis-label."
FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""Raised on Lustre mounted without `flock`, and on some NFS mounts."""
LEASE_SECONDS = 60.0


@contextmanager
def lock_analysis(path: Path) -> Iterator[None]:
    """Hold the lock of the analysis at `path`, or raise `OutputError` if another job does."""
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        lock = _acquire_lock(lock_path)
    except filelock.Timeout as error:
        raise OutputError(
            f"Another job is writing {path}. Wait for it, or {ANALYSIS_LABEL_HINT}"
        ) from error
    except OSError as error:
        raise OutputError(
            f"Cannot write in {path.parent}: {error.strerror}. Choose a writable output directory."
        ) from error
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)
        lock.release()


def _acquire_lock(lock_path: Path) -> filelock.BaseFileLock:
    try:
        return filelock.FileLock(lock_path, fallback_to_soft=False).acquire(blocking=False).lock
    except OSError as error:
        if error.errno not in FLOCK_UNSUPPORTED_ERRNOS:
            raise
    # A running job renews its lease, so only the lease of a killed job expires, on any host.
    lease = filelock.SoftFileLease(lock_path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
    with suppress(filelock.Timeout):
        return lease.acquire(blocking=False).lock
    timeout = 1.5 * LEASE_SECONDS
    logger.info("Waiting up to %g s for %s to expire.", timeout, lease.lock_file)
    return lease.acquire(timeout=timeout).lock


@dataclass(frozen=True)
class AnalysisDirectory:
    """A locked analysis directory, as `open_analysis` yields it."""

    path: Path
    work_directory: Path
    """Holds the state from which an interrupted job resumes. Deleted when the job completes."""
    temporary_directory: Path
    """A temporary directory that is deleted when the job exits."""
    input_paths: Collection[Path]
    """The files that this job reads. They are never replaced, even if they are managed."""

    def check_replaceable(self, new_files: Iterable[Path]) -> Manifest:
        """Return the managed files of the previous analysis, if `new_files` can replace them.

        `new_files` are relative to `path`.

        Raises
        ------
        OutputError
            If `path` is not an analysis directory, an unmanaged file would be overwritten, or an
            affected path is a symbolic link or is write-protected.
        """
        if not os.path.lexists(self.path):
            return {}
        _check_writable(self.path)
        manifest = read_manifest(self.path)
        if manifest is None:
            raise OutputError(
                f"{self.path} exists and is not an asd-bidsapp analysis directory. Move it, or "
                f"{ANALYSIS_LABEL_HINT}"
            )
        input_paths = [path for path in self.input_paths if path.exists()]
        managed = {
            path: checksums
            for path, checksums in manifest.items()
            if is_managed(path, manifest) and not any(map(path.samefile, input_paths))
        }
        for file_path in [*managed, *map(self.path.joinpath, new_files)]:
            for path in filter(os.path.lexists, [*self._list_parents(file_path), file_path]):
                _check_writable(path)
                if not (path in managed if path == file_path else path.is_dir()):
                    raise OutputError(
                        f"{path} was not written by asd-bidsapp, was modified, or is an input, and "
                        f"the results would overwrite it. Rename it, or {ANALYSIS_LABEL_HINT}"
                    )
        return managed

    def replace_files(self, files: Iterable[tuple[Path, bytes]]) -> None:
        """Replace the previous analysis with `files`, which are (relative path, content) pairs.

        The directory is not changed until all of `files` are staged.
        """
        new_manifest: Manifest = {}
        for name, content in files:
            write_file(self._get_staging_path(self.path / name), content)
            new_manifest[self.path / name] = [compute_sha256(content)]
        old_manifest = self.check_replaceable(path.relative_to(self.path) for path in new_manifest)
        # If the job is killed during the swap, the next job must recognise both versions.
        combined_manifest = {
            path: list(dict.fromkeys(old_manifest.get(path, []) + new_manifest.get(path, [])))
            for path in old_manifest | new_manifest
        }
        write_manifest(self.path, combined_manifest)
        try:
            self._swap_files(old_manifest, new_manifest)
        except OSError as error:
            raise OutputError(
                f"Cannot replace {error.filename}: {error.strerror}. Make it writable, or "
                f"{ANALYSIS_LABEL_HINT}"
            ) from error
        write_manifest(self.path, new_manifest)

    def _swap_files(self, old_manifest: Manifest, new_paths: Collection[Path]) -> None:
        """Delete all old files before moving in any new one, so that two analyses never mix."""
        # The report is deleted first and moved in last: it exists only in a complete analysis.
        report_path = self.path / REPORT_FILE
        old_paths = sorted(old_manifest, key=lambda path: path != report_path)
        new_paths = sorted(new_paths, key=lambda path: path == report_path)
        replace_managed_files(dict.fromkeys(old_paths), old_manifest)
        try:
            self._move_staged_files(new_paths)
        except KeyboardInterrupt:  # the old analysis is deleted, and finishing takes milliseconds
            self._move_staged_files(new_paths)
            raise
        directories = {parent for path in old_paths for parent in self._list_parents(path)}
        for directory in sorted(directories, reverse=True):
            with suppress(OSError):  # not empty
                directory.rmdir()

    def _move_staged_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if (staging_path := self._get_staging_path(path)).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staging_path, path)

    def _get_staging_path(self, path: Path) -> Path:
        return self.temporary_directory / "analysis" / path.relative_to(self.path)

    def _list_parents(self, path: Path) -> list[Path]:
        """Return the directories between `self.path` and `path`, outermost first."""
        return [self.path / parent for parent in path.relative_to(self.path).parents[-2::-1]]


@contextmanager
def open_analysis(
    path: Path, work_directory: Path | None = None, inputs: Collection[Path] = ()
) -> Iterator[AnalysisDirectory]:
    """Lock the analysis directory `path`, and check at once that it can be replaced.

    Parameters
    ----------
    path : pathlib.Path
        The analysis directory, which need not exist.
    work_directory : pathlib.Path, optional
        The value of `--work-dir`. By default, resumable state is stored beside `path`.
    inputs : collection of pathlib.Path
        The files that the job reads, which must not be replaced.
    """
    local_directory = path.with_name(f".{path.name}.work")
    with lock_analysis(path):
        state_directory = local_directory
        if work_directory:
            state_directory = work_directory / _get_unique_work_name(local_directory)
        try:
            with create_temporary_directory(local_directory) as temporary_directory:
                analysis = AnalysisDirectory(path, state_directory, temporary_directory, inputs)
                analysis.check_replaceable(list_analysis_files())
                yield analysis
        except BaseException:
            with suppress(OSError):
                local_directory.rmdir()  # succeeds only if there is no state to resume from
            raise
        for directory in (state_directory, local_directory):
            shutil.rmtree(directory, ignore_errors=True)


def _get_unique_work_name(local_directory: Path) -> str:
    """Return a directory name for this analysis in a `--work-dir` that other studies may share.

    The path alone is not unique, because every container mounts its output at `/out`. A random
    token is therefore stored in `local_directory` on first use.
    """
    token_path = local_directory / "token"
    if not token_path.exists():
        write_file(token_path, uuid.uuid4().hex)
    return f".{compute_digest(token_path.read_text(), str(local_directory))}.work"


def _check_writable(path: Path) -> None:
    if path.is_symlink():
        raise OutputError(
            f"{path} is a symbolic link, so the analysis cannot be replaced. Unlock it (in "
            f"DataLad, with `datalad unlock`), or {ANALYSIS_LABEL_HINT}"
        )
    # Check the mode too, because `os.access` always succeeds for root.
    if not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise OutputError(
            f"{path} is write-protected, so the analysis cannot be replaced. Make it writable, or "
            f"{ANALYSIS_LABEL_HINT}"
        )
