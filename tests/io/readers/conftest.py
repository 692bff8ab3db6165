"""Fixtures for the tests of `--input-type tables`."""

import pytest

from tests.support.readers import run_jobs


@pytest.fixture
def import_tables(bids_directory, output_directory):
    """Create `bids_directory`, and return a function that imports its matching tables."""
    bids_directory.mkdir()

    def run_import(file_pattern, atlas="AAL", **options):
        run_jobs(
            bids_directory,
            output_directory,
            file_pattern=file_pattern,
            atlases=(str(atlas),),
            **options,
        )

    return run_import
