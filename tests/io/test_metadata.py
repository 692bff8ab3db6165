"""Tests of acquisition descriptions and repetition times."""

import numpy as np

from asd_bidsapp.io.metadata import describe_acquisition
from tests.support.fmriprep import read_output_sidecar
from tests.support.readers import SCANNER_DESCRIPTION, SCANNER_METADATA, run_jobs, write_json


def test_equivalent_metadata_gives_equal_descriptions():
    equivalent_metadata = {
        "Manufacturer": "SIEMENS Healthineers",
        "ManufacturersModelName": "MAGNETOM Prisma Fit",
        "MagneticFieldStrength": 2.89362,
        "DeviceSerialNumber": 1234,
        "EchoTime": 0.0300000012,
        "PhaseEncodingDirection": "j-",
        "MultibandAccelerationFactor": 1,
        "ReceiveCoilName": "n/a",
        "FlipAngle": [],
        "AcquisitionTime": "10:15:00",
    }
    expected = {
        "scanner": SCANNER_DESCRIPTION,
        "echo time": "0.03 s",
        "phase encoding": "front-back",
    }
    assert describe_acquisition(SCANNER_METADATA, "") == expected
    assert describe_acquisition(equivalent_metadata, "") == expected


def test_even_volume_timing_gives_repetition_time(
    bold_run, bids_directory, block_atlas, output_directory
):
    write_json(bold_run.sidecar, {"VolumeTiming": (1.5 * np.arange(100)).tolist()})
    run_jobs(bids_directory, output_directory, atlases=(str(block_atlas),), strategies=("cpac",))
    assert read_output_sidecar(output_directory)["RepetitionTime"] == 1.5
