"""Permissions for a derived file, which must be no more readable than its sources."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

READ_WRITE_MODE = 0o666


class Permissions(NamedTuple):
    """The permission bits and the group of a file."""

    mode: int
    group_id: int

    @staticmethod
    def from_sources(paths: Iterable[Path], base_directory: Path) -> "Permissions":
        """Intersect the permissions of `paths` and of their parents below `base_directory`."""
        paths = set(paths)
        directories = {
            base_directory / parent
            for path in paths
            for parent in path.relative_to(base_directory).parents[:-1]
        }
        return reduce(Permissions.intersect, map(_read_permissions, [*sorted(paths), *directories]))

    def intersect(self, other: "Permissions") -> "Permissions":
        """Return the permissions that both operands allow, with the group of `self`."""
        mode = self.mode & other.mode
        if self.group_id != other.group_id:  # `other` gives this group only its world permissions
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        return Permissions(mode, self.group_id)

    def apply(self, path: Path) -> None:
        """Set the group and mode of `path`, as far as its owner and file system allow."""
        with suppress(OSError):
            if path.stat().st_gid != self.group_id:
                os.chown(path, -1, self.group_id)
        with suppress(OSError):
            stat_result = path.stat()
            permitted = Permissions(READ_WRITE_MODE, stat_result.st_gid).intersect(self)
            if stat.S_IMODE(stat_result.st_mode) != (
                mode := permitted.mode | stat.S_IRUSR | stat.S_IWUSR
            ):
                path.chmod(mode)


def _read_permissions(path: Path) -> Permissions:
    stat_result = path.stat()
    if not stat.S_ISDIR(stat_result.st_mode):
        return Permissions(stat_result.st_mode & READ_WRITE_MODE, stat_result.st_gid)
    # Search permission on a directory allows both reading and writing the files in it.
    return Permissions((stat_result.st_mode & 0o111) * 6, stat_result.st_gid)
