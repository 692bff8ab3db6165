"""Tests of the streaming NIfTI reader."""

import gzip
import struct

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import AppError
from asd_bidsapp.utils.images import Image
from tests.support.atlases import compute_block_means, extract_time_series
from tests.support.fmriprep import AFFINE, assert_time_series_close, make_noise


@pytest.mark.parametrize(
    ("image_class", "dtype", "extension"),
    [
        (nib.Nifti1Image, "<i2", ".nii.gz"),
        (nib.Nifti1Image, ">i2", ".nii"),
        (nib.Nifti1Image, ">f4", ".nii.gz"),
        (nib.Nifti1Image, "u1", ".nii"),
        (nib.Nifti2Image, "<f8", ".nii.gz"),
    ],
)
def test_dtypes_and_byte_orders_match_nibabel(
    bold_run, block_atlas, tmp_path, image_class, dtype, extension
):
    header = image_class.header_class(endianness=">" if ">" in dtype else "<")
    header.set_data_dtype(dtype)
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"increases vox_offset"))
    bold_run.bold = tmp_path / f"bold{extension}"
    nib.save(image_class(bold_run.data, AFFINE, header), bold_run.bold)
    assert nib.load(bold_run.bold).get_data_dtype() == np.dtype(dtype)
    actual = extract_time_series(bold_run, block_atlas)
    assert_time_series_close(actual, compute_block_means(bold_run))


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.integers(0, 351), st.integers(0, 255)), min_size=1, max_size=30))
def test_fuzzed_header_loads_or_raises(tmp_path_factory, byte_changes):
    content = bytearray(nib.Nifti1Image(np.ones((3, 3, 3, 2), np.float32), AFFINE).to_bytes())
    for offset, value in byte_changes:
        content[offset] = value
    (path := tmp_path_factory.getbasetemp() / "fuzzed.nii").write_bytes(content)
    try:
        image = Image(path)
        volume_sizes = [len(volume) for volume in image.iterate_volumes()]
        is_valid_outcome = volume_sizes == [image.grid.size] * image.n_volumes
    except AppError as error:
        is_valid_outcome = str(path) in str(error)
    assert is_valid_outcome


@pytest.mark.parametrize("data_offset", [0, 348, 352])
def test_low_offset_and_zero_qfac_use_defaults(tmp_path, data_offset):
    data = make_noise(3, 4, 5).astype("f4")
    image = nib.Nifti1Image(data, None)
    image.set_qform(AFFINE, 1)
    content = bytearray(image.to_bytes())
    struct.pack_into("=f", content, 76, 0)  # pixdim[0], which is qfac
    struct.pack_into("=f", content, 108, data_offset)  # vox_offset
    (path := tmp_path / "a.nii.gz").write_bytes(gzip.compress(content))
    np.testing.assert_array_equal(Image(path).read_first_volume(), data.ravel("F"))
    np.testing.assert_array_equal(Image(path).grid.affine, AFFINE)
