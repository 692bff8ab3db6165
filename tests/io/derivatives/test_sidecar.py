"""Validation of stored sidecars, and the denoising identities that they record."""

import json
from pathlib import Path

import msgspec
import pytest

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.paths import find_time_series_sidecars
from asd_bidsapp.io.derivatives.sidecar import Denoising, read_record
from asd_bidsapp.io.strategies import resolve_strategy

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "participant" / "format-1"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"KeptVolumes": "all"}, "retained_volumes"),
        ({"Regions": {"Atlas": "a"}}, "Identity"),
        ({"FormatVersion": 99}, "Upgrade"),
    ],
)
def test_invalid_sidecar_raises_specific_error(tmp_path, changes, message):
    content = json.loads(find_time_series_sidecars(FORMAT_1_DIRECTORY)[0].read_text())
    (path := tmp_path / "sidecar.json").write_text(json.dumps(content | changes))
    with pytest.raises(DataError, match=message):
        read_record(path)


def test_equivalent_options_preserve_denoising_identity():
    assert resolve_strategy("CPAC+GSR", (0.01, 0.1), 0.0) == resolve_strategy("cpac+gsr")
    assert resolve_strategy("scrubbing.5", None, 0.2)[0].identity == "scrubbing.2"


@pytest.mark.parametrize(
    ("abide_name", "stored_identity", "options"),
    [
        ("filt_global", "cpac+gsr", ["cpac+gsr"]),
        ("nofilt_noglobal", "custom-cb492d487a72ada2", ["cpac", "--band-pass", "0", "0"]),
    ],
)
def test_only_legacy_abide_identity_matches_current_cpac(abide_name, stored_identity, options):
    def read_identity(name):
        stored_options = ["--denoise-strategy", *options]
        content = {"Name": name, "Identity": stored_identity, "Options": stored_options}
        return msgspec.convert(content, Denoising).identity

    preset_name, band_pass = options[0], tuple(map(float, options[2:])) or None
    current_identity = resolve_strategy(preset_name, band_pass)[0].identity
    assert read_identity(abide_name) == current_identity
    assert read_identity(preset_name) != current_identity


def test_custom_identity_matches_release_0_1():
    assert resolve_strategy("simple", (0.01, 0.1))[0].identity == "custom-607151273de48000"
