"""Tests of the systems and networks that are assigned to the regions of custom atlases."""

import pandas as pd
import pytest
from msgspec.structs import replace

from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.atlases.regions import load_packaged_table, upgrade_regions
from tests.support.atlases import load_regions
from tests.support.fmriprep import write_tsv

# The system and network at MNI coordinates whose anatomy is unambiguous.
GROUPS_BY_COORDINATE = {
    (0, -52, 26): ("cingulate", "Default mode"),
    (-38, -22, 60): ("frontal", "Somatomotor"),
    (8, -88, 2): ("occipital", "Visual"),
    (-10, -18, 8): ("thalamus", "Subcortical"),
    (30, -72, -36): ("cerebellum", "Cerebellum"),
    (0, -28, -34): ("brainstem", "Subcortical"),
    (90, 90, 90): ("unknown", "unknown"),
}


def test_coordinates_get_systems_and_networks(tmp_path):
    table = pd.DataFrame(list(GROUPS_BY_COORDINATE), columns=XYZ)
    regions = load_regions(write_tsv(tmp_path / "seeds.tsv", table))
    expected_systems, expected_networks = zip(*GROUPS_BY_COORDINATE.values(), strict=True)
    assert regions.networks == expected_networks
    assert regions.systems[2:] == expected_systems[2:]


def test_label_image_gets_overlapping_networks(test_data_directory, tmp_path):
    path = tmp_path / "custom.nii.gz"
    path.symlink_to(test_data_directory / "atlases/pcp/CC200.nii.gz")
    regions, expected = load_regions(path), load_packaged_table("CC200")
    assert (list(regions.networks) == expected["network"]).mean() > 0.95
    assert (list(regions.systems) == expected["system"]).mean() > 0.9


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("network", ["DMN", "Custom", "none"], ("Default mode", "Custom", "Visual")),
        ("system", ["DefaultA", "Vis", None], ("Default mode A", "Visual", "Visual")),
        (
            "lobe",
            ["Parietal Lobe", "Frontal Lobe", "Other"],
            ("Default mode", "Somatomotor", "Visual"),
        ),
    ],
)
def test_declared_networks_take_precedence(tmp_path, column, values, expected):
    table = pd.DataFrame(list(GROUPS_BY_COORDINATE)[:3], columns=XYZ).assign(**{column: values})
    regions = load_regions(write_tsv(tmp_path / "seeds.tsv", table))
    assert regions.networks == expected
    assert upgrade_regions(replace(regions, networks=())) == regions
