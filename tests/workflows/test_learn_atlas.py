"""Tests of the input validation of `asd-bidsapp-tools learn-atlas`."""

import numpy as np
import pytest

from tests.support.fmriprep import add_1d, add_run, make_noise


@pytest.fixture
def learn_with_error(run_tools, bids_directory, tmp_path):
    """Return a function that runs `learn-atlas`, and checks that it fails and writes no atlas."""

    def run_command(*options, code):
        atlas_path = tmp_path / "new.nii.gz"
        output = run_tools("learn-atlas", bids_directory, atlas_path, *options, code=code)
        assert not atlas_path.exists()
        return output

    return run_command


def test_existing_output_file_is_rejected(bold_run, bids_directory, run_tools, block_atlas):
    assert "Specify a new file" in run_tools("learn-atlas", bids_directory, block_atlas, code=64)


def test_unwritable_output_path_is_rejected(bold_run, bids_directory, run_tools, block_atlas):
    atlas_path = block_atlas / "new.nii.gz"
    assert "Cannot write" in run_tools("learn-atlas", bids_directory, atlas_path, code=73)


def test_unknown_subject_is_rejected(bold_run, learn_with_error):
    assert "no matching run of: 07" in learn_with_error("--participant-label", "01", "07", code=18)


def test_components_above_volume_count_are_rejected(bold_run, learn_with_error):
    assert "98 usable volumes" in learn_with_error("--components", 99, code=65)


def test_zero_signal_is_rejected(bold_run, learn_with_error):
    bold_run.rewrite(np.zeros_like(bold_run.data))
    assert "Cannot learn maps" in learn_with_error(code=65)


def test_mixed_spaces_are_rejected(bold_run, bids_directory, learn_with_error):
    add_run(bids_directory, "sub-02_task-rest", space="MNI152Lin")
    assert "Choose one with --space" in learn_with_error(code=64)


def test_time_series_input_is_rejected(bids_directory, learn_with_error):
    add_1d(bids_directory, make_noise(50, 200), range(1, 201))
    assert "from images" in learn_with_error(code=16)
