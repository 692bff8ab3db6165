"""Streaming readers of NIfTI and CIFTI files, whose memory use does not grow with run length.

nibabel parses the header, and isal decompresses the data several times faster than zlib. Voxels are
flattened in file order (Fortran order), in which the first axis varies fastest. The XML header of a
CIFTI file is cached, because parsing it is slower than reading the data.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.filesystem import translate_read_errors

IMAGE_ERROR_HINT = "Copy or generate it again."


@dataclass(frozen=True)
class CiftiHeader:
    """An unparsed CIFTI header. Equality ignores `path`, so equal-length runs share a parse."""

    xml: bytes = field(repr=False)
    shape: tuple[int, int]
    path: Path = field(compare=False)

    def get_axis(self, index: int) -> Any:
        """Return a nibabel axis: time or labels for `index` 0, and grayordinates for 1."""
        return _parse_cifti_axes(self)[index]


@lru_cache(maxsize=8)
def _parse_cifti_axes(cifti: CiftiHeader) -> list[Any]:
    # Malformed XML can raise any type of exception.
    with translate_read_errors(cifti.path, "CIFTI file", IMAGE_ERROR_HINT, Exception):
        header = Cifti2Extension.from_bytes(cifti.xml).get_object()
        axes = [header.get_axis(0), header.get_axis(1)]
        if tuple(map(len, axes)) != cifti.shape or not hasattr(axes[1], "vertex"):
            raise ValueError("its XML does not describe its data as grayordinates")
    return axes


MAX_VOXELS = 25_000_000  # per volume; an MNI template at 0.7 mm has 21 million
MAX_VOLUMES = 30_000
MAX_HEADER_BYTES = 64 * 2**20
READ_SIZE_BYTES = 2**18  # decompressing a 1 mm volume in one call takes nearly twice as long
HEADER_CLASSES_BY_SIZE = {348: nib.Nifti1Header, 540: nib.Nifti2Header}


@dataclass(frozen=True)
class Grid:
    """The shape and affine of a volume. Hashable, so that results can be cached by grid."""

    shape: tuple[int, ...]
    affine_rows: tuple[tuple[float, ...], ...]

    @classmethod
    def from_affine(cls, shape: Iterable[int], affine: np.ndarray) -> "Grid":
        """Create a grid from a 3D shape and a (4, 4) affine."""
        return cls(tuple(map(int, shape)), tuple(map(tuple, affine.tolist())))

    @property
    def affine(self) -> np.ndarray:
        """The (4, 4) transform from voxel indices to millimetres."""
        return np.array(self.affine_rows)

    @property
    def size(self) -> int:
        """The number of voxels."""
        return math.prod(self.shape)

    def to_coordinates(self, flat_indices: np.ndarray) -> np.ndarray:
        """Return the (n_voxels, 3) coordinates of `flat_indices`, in millimetres."""
        indices = np.column_stack(np.unravel_index(flat_indices, self.shape, order="F"))
        return nib.affines.apply_affine(self.affine, indices)

    def to_voxel_indices(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the fractional voxel indices of (n_points, 3) `coordinates` in millimetres."""
        return nib.affines.apply_affine(np.linalg.inv(self.affine), coordinates)

    def contains_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return whether each row of (n_points, 3) fractional `indices` is inside the grid."""
        return ((indices >= -0.5) & (indices < np.array(self.shape) - 0.5)).all(axis=-1)

    def reorient_to_ras(self) -> tuple["Grid", np.ndarray]:
        """Return the grid in RAS orientation, and a volume of its voxels' original flat indices."""
        orientation = nib.io_orientation(self.affine)
        flat_indices = np.arange(self.size, dtype=np.int32).reshape(self.shape, order="F")
        reoriented_indices = nib.apply_orientation(flat_indices, orientation)
        affine = self.affine @ nib.orientations.inv_ornt_aff(orientation, self.shape)
        return Grid.from_affine(reoriented_indices.shape, affine), reoriented_indices


def is_cifti(path: Path) -> bool:
    """Return whether `path` has the extension of a dense CIFTI file."""
    return path.name.endswith((".dtseries.nii", ".dlabel.nii", ".dscalar.nii"))


class Image:
    """An image with a validated header, whose data are read on demand.

    For a CIFTI file, `n_voxels` is the number of grayordinates.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_stream() as stream:
            self.header = _read_nifti_header(stream)
            shape = self.header.get_data_shape()
            self._dtype = self.header.get_data_dtype()
            self._slope, self._intercept = self.header.get_slope_inter()
            if is_cifti(path):
                self.n_volumes, self.n_voxels = shape[4:]
            else:
                self.n_volumes, self.n_voxels = math.prod(shape[3:]), math.prod(shape[:3])
            if len(shape) < 3 or min(shape) < 1 or self._dtype.kind not in "iuf":
                raise ValueError(f"dtype {self._dtype} with shape {shape} is not supported")
        if self.n_voxels > MAX_VOXELS or self.n_volumes > MAX_VOLUMES:
            raise DataError(
                f"{path} has the shape {shape}, beyond the limits of {MAX_VOXELS:,} voxels and "
                f"{MAX_VOLUMES:,} volumes. If its header is correct, resample or split it."
            )

    @property
    def grid(self) -> Grid:
        """The voxel grid of a NIfTI image. Raises `DataError` if it has no valid affine."""
        with translate_read_errors(self.path, "image", IMAGE_ERROR_HINT, HeaderDataError):
            affine = self.header.get_best_affine()
            has_transform = self.header["sform_code"] or self.header["qform_code"]
            if not (
                has_transform and np.isfinite(affine).all() and np.linalg.matrix_rank(affine) == 4
            ):
                raise ValueError("its header has no valid sform or qform")
        return Grid.from_affine(self.header.get_data_shape()[:3], affine)

    @property
    def cifti(self) -> CiftiHeader:
        """The XML header of a CIFTI file."""
        return CiftiHeader(
            b"".join(self.get_extensions("cifti")), (self.n_volumes, self.n_voxels), self.path
        )

    def get_extensions(self, code_name: str) -> list[bytes]:
        """Return the content of the header extensions with `code_name`, such as "comment"."""
        code = nib.nifti1.extension_codes.code[code_name]
        return [extension.content for extension in self.header.extensions if extension.code == code]

    def iterate_volumes(self, voxels: np.ndarray | slice = slice(None)) -> Iterator[np.ndarray]:
        """Yield the values at the flat indices `voxels` in each volume of a NIfTI image."""
        for chunk in self._iterate_chunks([self.n_voxels] * self.n_volumes):
            yield self._scale_values(chunk[voxels])

    def read_first_volume(self) -> np.ndarray:
        """Return the flattened first volume as float32, which suffices for a mask or a figure."""
        (chunk,) = self._iterate_chunks([self.n_voxels])
        return self._scale_values(chunk, np.float32)

    def iterate_grayordinates(
        self, block_size: int, selection: np.ndarray | slice = slice(None)
    ) -> Iterator[np.ndarray]:
        """Read a CIFTI file in blocks of `block_size` grayordinates, and yield each one's rows.

        A block has shape (n_selected, n_volumes), with only the grayordinates in `selection`.
        """
        bounds = [*range(0, self.n_voxels, block_size), self.n_voxels]
        is_selected = np.zeros(self.n_voxels, bool)
        is_selected[selection] = True
        lengths = (np.diff(bounds) * self.n_volumes).tolist()
        for index, chunk in enumerate(self._iterate_chunks(lengths)):
            block = chunk.reshape(-1, self.n_volumes)
            yield self._scale_values(block[is_selected[bounds[index] : bounds[index + 1]]])

    def _iterate_chunks(self, lengths: list[int]) -> Iterator[np.ndarray]:
        """Yield consecutive chunks of unscaled values, all backed by one reused buffer."""
        buffer = memoryview(bytearray(max(lengths) * self._dtype.itemsize))
        with self._open_stream() as stream:
            stream.read(self.header.get_data_offset())
            for length in lengths:
                chunk = buffer[: length * self._dtype.itemsize]
                byte_count = sum(
                    stream.readinto(chunk[offset : offset + READ_SIZE_BYTES])
                    for offset in range(0, len(chunk), READ_SIZE_BYTES)
                )
                if byte_count < len(chunk):
                    raise EOFError("it ends before its last volume")
                yield np.frombuffer(chunk, self._dtype)
            stream.read(1)  # gzip verifies its checksum only at the end of the stream

    def _scale_values(self, raw_values: np.ndarray, dtype: type = float) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):  # signalling NaNs
            values: np.ndarray = raw_values.astype(dtype)
        if self._slope is None or (self._slope, self._intercept) == (1, 0):
            return values
        return values * self._slope + self._intercept

    @contextmanager
    def _open_stream(self) -> Iterator[Any]:
        exception_types = EOFError, KeyError, isal_zlib.error, HeaderDataError, WrapStructError
        open_file = igzip.open if self.path.suffix == ".gz" else open
        with (
            translate_read_errors(self.path, "image", IMAGE_ERROR_HINT, *exception_types),
            open_file(self.path, "rb") as stream,
        ):
            yield stream


def _read_nifti_header(stream: Any) -> Any:
    prefix = stream.read(max(HEADER_CLASSES_BY_SIZE))
    sizes = [int.from_bytes(prefix[:4], "little"), int.from_bytes(prefix[:4], "big")]
    size = next((size for size in sizes if size in HEADER_CLASSES_BY_SIZE), None)
    if size is None:
        raise ValueError("it has no NIfTI header")
    # nibabel's checks would reject the zero voxel sizes that some CIFTI files have.
    header = HEADER_CLASSES_BY_SIZE[size](prefix[:size], check=False)
    if not 0 <= header["vox_offset"] <= MAX_HEADER_BYTES:
        raise ValueError(f"its header has the invalid vox_offset {header['vox_offset']}")
    if header["vox_offset"] > header.single_vox_offset:
        stream.seek(0)
        with warnings.catch_warnings(action="ignore"):  # nibabel warns about extension padding
            header = HEADER_CLASSES_BY_SIZE[size].from_fileobj(stream, check=False)
    else:  # in the NIfTI standard, an offset below the minimum means the minimum
        header["vox_offset"] = header.single_vox_offset
    # The qform's handedness (qfac) is 1 unless it is negative, and voxel sizes are unsigned.
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    return header
