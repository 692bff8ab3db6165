"""Download, verify and locate the atlas files that are not shipped with the package."""

import hashlib
import io
import logging
import os
import zipfile
from pathlib import Path

from asd_bidsapp.atlases.registry import AtlasEntry, Download
from asd_bidsapp.errors import DataError, MissingInputError
from asd_bidsapp.utils.filesystem import (
    create_temporary_directory,
    translate_read_errors,
    write_file,
)

MAX_ATLAS_FILE_BYTES = 200 * 2**20


def resolve_atlas_directory(atlas_directory: Path | None = None) -> Path:
    """Return `atlas_directory`, or the default directory if it is None.

    The default is `$ASD_BIDSAPP_ATLAS_DIR`, or else `asd-bidsapp/atlases` under `$XDG_DATA_HOME`.
    """
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    default = os.environ.get("ASD_BIDSAPP_ATLAS_DIR") or Path(data_home, "asd-bidsapp", "atlases")
    # Path.expanduser raises an exception if there is no home directory.
    return atlas_directory or Path(os.path.expanduser(default)).absolute()  # noqa: PTH111


def get_installed_path(atlas_directory: Path, entry: AtlasEntry, download: Download) -> Path:
    """Return the path at which `download` is installed, whether or not it exists."""
    return atlas_directory / entry.name / download.file_name


def is_installed(atlas_directory: Path, entry: AtlasEntry) -> bool:
    """Return whether all files of `entry` exist. Checksums are not verified."""
    paths = [get_installed_path(atlas_directory, entry, download) for download in entry.downloads]
    return all(os.access(path, os.F_OK) for path in paths)


def is_valid_download(path: Path, download: Download) -> bool:
    """Return whether `path` matches the checksum of `download`, or its name if it has none."""
    if (
        not os.access(path, os.R_OK)
        or not path.is_file()
        or path.stat().st_size > MAX_ATLAS_FILE_BYTES
    ):
        return False
    if download.checksum is None:
        return path.name == download.file_name
    algorithm = download.checksum.partition(":")[0]
    checksum = hashlib.new(algorithm, path.read_bytes(), usedforsecurity=False).hexdigest()
    return f"{algorithm}:{checksum}" in (download.checksum, *download.earlier_checksums)


def install_atlas(
    entry: AtlasEntry, atlas_directory: Path, source_directory: Path | None = None
) -> None:
    """Install the files of `entry` that are missing from `atlas_directory`, or corrupt.

    They are downloaded, or copied from any depth of `source_directory` if that is specified.

    Raises
    ------
    MissingInputError
        If a file cannot be downloaded or found.
    DataError
        If a file has the wrong checksum.
    """
    for download in entry.downloads:
        path = get_installed_path(atlas_directory, entry, download)
        if not is_valid_download(path, download):
            content = (
                _read_local_copy(download, source_directory)
                if source_directory
                else _fetch_file(download, atlas_directory)
            )
            write_file(path, content)


def _read_local_copy(download: Download, source_directory: Path) -> bytes:
    name_matches = sorted(source_directory.rglob(download.file_name))
    # A renamed image is still identified by its checksum.
    for path in [*name_matches, *source_directory.rglob("*.nii.gz")]:
        if is_valid_download(path, download):
            return path.read_bytes()
    if name_matches:
        raise DataError(
            f"{name_matches[0]} has the wrong checksum. Download it again from {download.url}."
        )
    raise MissingInputError(
        f"--from={source_directory} has no {download.file_name}. Download it from {download.url}."
    )


def _fetch_file(download: Download, atlas_directory: Path) -> bytes:
    import pooch  # deferred, because only `fetch-atlas` needs it

    pooch.get_logger().setLevel(logging.WARNING)
    hint = "Try again, or download the file on another machine and pass its directory to --from."
    with create_temporary_directory(atlas_directory) as temporary_directory:
        try:
            path = Path(
                pooch.retrieve(download.url, download.checksum, "download", temporary_directory)
            )
        except OSError as error:
            raise MissingInputError(
                f"Cannot download {download.url} ({type(error).__name__}). {hint}"
            ) from error
        except ValueError as error:
            raise DataError(
                f"The file downloaded from {download.url} has the wrong checksum. {hint}"
            ) from error
        content = path.read_bytes()
    if not download.member:
        return content
    with translate_read_errors(
        Path(download.url), "zip archive", hint, zipfile.BadZipFile, KeyError
    ):
        return zipfile.ZipFile(io.BytesIO(content)).read(download.member)
