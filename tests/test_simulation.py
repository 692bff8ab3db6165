"""Tests of the simulator of fMRIPrep datasets."""

import pytest

from asd_bidsapp.errors import UsageError
from asd_bidsapp.simulation import simulate_study


def test_simulation_rejects_non_empty_directory(tmp_path):
    (tmp_path / "participants.tsv").write_text("user content")
    with pytest.raises(UsageError, match="contains other files"):
        simulate_study(str(tmp_path), 2)
    assert (tmp_path / "participants.tsv").read_text() == "user content"
