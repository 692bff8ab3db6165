"""Fixtures of the `check_*.py` files, which pytest collects only when they are named explicitly."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from asd_bidsapp.cli.demo import prepare_demo
from tests.deployment.utils import APP, GROUP_OPTIONS, run_command


def pytest_addoption(parser):
    parser.addoption("--engine", help="docker or podman")
    parser.addoption("--image", help="the image that the Dockerfile built")
    parser.addoption("--singularity", help="the path of singularity or apptainer")
    parser.addoption("--sif", help="the image or sandbox that Singularity.def built")
    parser.addoption("--reports", type=Path, help="the directory to copy the outputs to")


@pytest.fixture(scope="session")
def public_directory():
    """Create a directory that other users can enter, unlike pytest's temporary directories."""
    os.umask(0o022)
    directory = Path(tempfile.mkdtemp(prefix="asd-bidsapp-"))
    directory.chmod(0o755)
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def writable_directory(public_directory):
    """Create a world-writable directory."""
    directory = Path(tempfile.mkdtemp(dir=public_directory))
    directory.chmod(0o777)
    return directory


@pytest.fixture(scope="session")
def bids_directory(public_directory):
    return prepare_demo(public_directory / "demo")[0]


@pytest.fixture(scope="session")
def native_output_directory(bids_directory, public_directory):
    """Run both levels without a container or a scheduler, and return the output directory."""
    output_directory = public_directory / "native"
    run_command(APP, bids_directory, output_directory, "participant", "--atlases", "Power264")
    run_command(APP, bids_directory, output_directory, "group", *GROUP_OPTIONS)
    return output_directory
