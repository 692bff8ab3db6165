"""Tests of the participant level with corrupt, missing and oversized input files."""

import gzip
import json
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_bidsapp.cli.demo import APP_LAUNCH_CODE
from tests.support.fmriprep import (
    SHAPE,
    add_run,
    make_noise,
    read_output_sidecar,
    read_output_time_series,
    save_image,
    write_tsv,
)
from tests.support.fuzzing import FUZZ_SETTINGS, JSON_VALUES

MEMORY_LIMIT_CODE = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))\n"
# The sidecar keys that are read, by the entities of giga_connectome, HALFpipe and XCP-D files.
SIDECAR_KEYS_BY_ENTITIES = {
    "seg-MIST7_desc-denoiseSimple": [
        "SamplingFrequency",
        "ConfoundRegressors",
        "MeanFramewiseDisplacement",
    ],
    "feature-a_atlas-a": ["RepetitionTime", "FDMean", "DummyScans", "Coverage", "Setting"],
    "seg-a_stat-mean": ["RepetitionTime", "NuisanceParameters", "SoftwareFilters"],
}


def truncate_gzip_stream(run):
    run.bold.write_bytes(run.bold.read_bytes()[:-5000])


def truncate_voxel_data(run):
    run.bold.write_bytes(gzip.compress(gzip.decompress(run.bold.read_bytes())[:-4], 1))


def corrupt_gzip_checksum(run):
    content = bytearray(run.bold.read_bytes())
    content[-6] ^= 1
    run.bold.write_bytes(content)


def replace_with_broken_link(run):
    run.bold.unlink()
    run.bold.symlink_to("../../.git/annex/objects/MD5E-s1--0.nii.gz")


def set_header_shape(path, shape):
    """Replace the image at `path` with a header that declares `shape`, and 400 zero bytes."""
    header = nib.load(path).header
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    path.write_bytes(gzip.compress(header.binaryblock + bytes(400)))


CORRUPTIONS = {
    "truncated stream": (truncate_gzip_stream, 65, "not a readable image"),
    "truncated data": (truncate_voxel_data, 65, "ends before its last volume"),
    "checksum": (corrupt_gzip_checksum, 65, "CRC"),
    "empty image": (lambda run: run.bold.write_bytes(b""), 65, "no NIfTI header"),
    "text file": (lambda run: run.bold.write_text("not an image"), 65, "not a readable image"),
    "oversized shape": (
        lambda run: set_header_shape(run.bold, (30000, 30000, 30000, 100)),
        65,
        "beyond the limits",
    ),
    "broken link": (replace_with_broken_link, 66, "datalad get"),
    "row count": (lambda run: run.rewrite(run.data[..., 1:]), 65, "has 100 rows, but"),
    "no confounds": (lambda run: run.confounds.unlink(), 66, ".tsv does not exist"),
    "empty confounds": (lambda run: run.confounds.write_text(""), 65, "table of confounds"),
    "no mask": (lambda run: run.mask.unlink(), 66, "brain_mask"),
    "mask grid": (
        lambda run: save_image(run.mask, np.ones((5, 5, 5))),
        65,
        "not a mask on the grid",
    ),
    "no TR": (lambda run: run.sidecar.unlink(), 65, "RepetitionTime"),
    "TR in ms": (lambda run: run.sidecar.write_text('{"RepetitionTime": 2000}'), 65, "seconds"),
}


@pytest.mark.parametrize(
    ("corrupt_run", "exit_code", "message"), CORRUPTIONS.values(), ids=CORRUPTIONS
)
def test_corrupt_run_fails_in_isolation(
    bold_run, bids_directory, extract_blocks, output_directory, corrupt_run, exit_code, message
):
    add_run(bids_directory, "sub-02_task-rest")
    corrupt_run(bold_run)
    last_line = extract_blocks(code=exit_code).splitlines()[-1]
    assert last_line.startswith("  sub-01_task-rest: ")
    assert message in last_line
    assert message in read_output_sidecar(output_directory, "sub-01*")["ExclusionReason"]
    assert len(read_output_time_series(output_directory, "sub-02*")) == 98


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA limits mmap only on Linux")
@pytest.mark.slow
def test_oversized_files_fail_within_memory_limit(bids_directory, block_atlas, output_directory):
    runs = [add_run(bids_directory, f"sub-{index}_task-rest") for index in range(6)]
    set_header_shape(runs[0].bold, (2000, 2000, 2000, 100))
    set_header_shape(runs[1].bold, (*SHAPE, 30_001))
    set_header_shape(runs[2].mask, (300, 300, 300))
    for path in (runs[3].confounds, runs[4].sidecar):
        with path.open("ab") as stream:
            stream.truncate(2**32)  # a sparse file uses no disk space
    command = sys.executable, "-c", MEMORY_LIMIT_CODE + APP_LAUNCH_CODE
    options = "--atlases", block_atlas, "--nprocs", "1"
    result = subprocess.run(
        [*command, bids_directory, output_directory, "participant", *options],
        env={"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 65, result.stderr
    assert ["the limit" in line for line in result.stderr.splitlines()[-6:]] == [False] + [True] * 5
    assert len(read_output_time_series(output_directory)) == 98


@pytest.mark.parametrize("entities", SIDECAR_KEYS_BY_ENTITIES)
@settings(FUZZ_SETTINGS, max_examples=15)
@given(st.data())
@pytest.mark.slow
def test_fuzzed_precomputed_sidecar_imports_or_fails(
    run_app, bids_directory, output_directory, entities, data
):
    shutil.rmtree(output_directory, ignore_errors=True)
    table_path = bids_directory / f"sub-1/func/sub-1_task-rest_{entities}_timeseries.tsv"
    sidecar_path = write_tsv(table_path, make_noise(99, 7)).with_suffix(".json")
    keys = st.sampled_from(SIDECAR_KEYS_BY_ENTITIES[entities])
    content = data.draw(st.dictionaries(keys, JSON_VALUES, min_size=1, max_size=1))
    sidecar_path.write_text(json.dumps(content))
    exit_code, output = run_app(bids_directory, output_directory, "participant")
    assert exit_code in (0, 65), output
    has_failed = read_output_sidecar(output_directory)["Failed"]
    assert has_failed == (sidecar_path.name in output) == (exit_code == 65)
