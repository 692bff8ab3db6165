"""Tests of the packaged region tables, and of upgrading stored `Regions`."""

import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from nilearn.image import resample_to_img

from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.atlases.regions import (
    describe_network_source,
    get_packaged_regions,
    load_packaged_table,
    upgrade_regions,
)
from asd_bidsapp.atlases.registry import find_atlas_entry
from tests.support.atlases import make_legacy_regions

YEO_NETWORKS = {
    "Vis": "Visual",
    "SomMot": "Somatomotor",
    "DorsAttn": "Dorsal attention",
    "SalVentAttn": "Salience / ventral attention",
    "Limbic": "Limbic",
    "Cont": "Frontoparietal",
    "Default": "Default mode",
}


def read_schaefer_names(test_data_directory, parcel_count):
    file_name = f"Schaefer2018_{parcel_count}Parcels_7Networks_order.txt"
    path = test_data_directory / "atlases/schaefer" / file_name
    return [line.split()[1] for line in path.read_text().splitlines()]


def parse_yeo_networks(schaefer_names):
    return [YEO_NETWORKS[name.split("_")[2]] for name in schaefer_names]


@pytest.mark.parametrize("parcel_count", [100, 200, 400])
def test_schaefer_names_match_corrected_release(test_data_directory, parcel_count):
    regions = get_packaged_regions(f"Schaefer{parcel_count}")
    assert list(regions.names) == read_schaefer_names(test_data_directory, parcel_count)
    assert list(regions.networks) == parse_yeo_networks(regions.names)
    for alias in (
        f"Schaefer2018{parcel_count}Parcels7Networks",
        f"Schaefer20187Networks{parcel_count}Parcels",
    ):
        assert find_atlas_entry(alias).name == regions.identity


def test_power_networks_match_published_assignment(test_data_directory):
    published = pd.read_csv(test_data_directory / "atlases/power/networks.tsv", sep="\t")["network"]
    actual = pd.Series(get_packaged_regions("Power264").networks)[published != "none"]
    canonical_names = dict(set(zip(published[actual.index], actual, strict=True)))
    assert actual.tolist() == published[actual.index].map(canonical_names).tolist()
    assert len(set(canonical_names.values())) == 13
    assert canonical_names["default"] == "Default mode"
    assert canonical_names["cerebellar"] == "Cerebellum"


@pytest.mark.parametrize(
    ("atlas_name", "file_stem"), [("CC200", "CC200"), ("HarvardOxford", "ho_mask_pad")]
)
def test_computed_networks_have_largest_overlap(test_data_directory, atlas_name, file_stem):
    schaefer = nib.load(next(test_data_directory.glob("atlases/schaefer/*6Asym*.nii.gz")))
    parcels = nib.load(test_data_directory / f"atlases/pcp/{file_stem}.nii.gz")
    networks = np.array([None, *parse_yeo_networks(read_schaefer_names(test_data_directory, 200))])
    schaefer_labels = resample_to_img(schaefer, parcels, "nearest").get_fdata().astype(int)
    overlap = pd.crosstab(parcels.get_fdata().ravel(), networks[schaefer_labels].ravel())
    cortex = load_packaged_table(atlas_name).query("network not in ['Subcortical', 'Cerebellum']")
    cortex = cortex[cortex.index.isin(overlap.index)]
    assert len(cortex) > 90
    for label, network in cortex["network"].items():
        assert overlap.loc[label, network] >= 0.9 * overlap.loc[label].max(), label


@pytest.mark.parametrize("atlas_name", ["CC200", "CC400", "AAL", "HarvardOxford"])
def test_systems_match_names_and_centres(atlas_name):
    table = load_packaged_table(atlas_name)
    expected_groups = {
        "Hippocampus|Amygdala": ("temporal", "Subcortical"),
        "Thalamus": ("thalamus", "Subcortical"),
        "Pallidum": ("pallidum", "Subcortical"),
        "Cerebelum|Vermis": ("cerebellum", "Cerebellum"),
        "Para[Hh]ippocampal|Temporal": ("temporal", None),
        "Postcentral|Parietal": ("parietal", None),
        "Occipital_(Sup|Mid|Inf|Pole)": ("occipital", None),
    }
    for pattern, (system, network) in expected_groups.items():
        rows = table[table["name"].str.match(pattern)]
        assert set(rows["system"]) <= {system}
        assert not network or set(rows["network"]) <= {network}
    assert (table.query("system == 'cerebellum'")["y"] < -25).all()
    assert (table.query("system == 'occipital'")["y"] < -30).all()
    assert (table.query("system == 'frontal'")["y"] > -40).all()
    assert (table[table["name"].str.match("Hippocampus")]["x"].abs() > 12).all()


def test_cc200_centres_match_published_table(test_data_directory):
    published = pd.read_csv(test_data_directory / "atlases/pcp/CC200_ROI_labels.csv")
    expected = np.array(
        [text.strip("()").split(";") for text in published["center of mass"]], float
    )
    np.testing.assert_allclose(load_packaged_table("CC200")[XYZ], expected, atol=0.11)


@pytest.mark.parametrize("atlas_name", ["AAL", "HarvardOxford"])
def test_centres_match_hemisphere_suffix(atlas_name):
    table = load_packaged_table(atlas_name)
    assert (table["x"][table["name"].str.endswith("_L")] < 0).all()
    assert (table["x"][table["name"].str.endswith("_R")] > 0).all()


@pytest.mark.parametrize("atlas_name", ["CC200", "Schaefer100", "Power264", "DiFuMo64"])
def test_upgrade_applies_packaged_metadata(atlas_name):
    expected = get_packaged_regions(atlas_name)
    upgraded = upgrade_regions(make_legacy_regions(len(expected.names), atlas_name))
    assert (upgraded.atlas, upgraded.identity) == ("a", atlas_name)
    attribution = {"citation": expected.citation, "licence": expected.licence}
    assert replace(upgraded, atlas=atlas_name, **attribution) == expected
    assert upgrade_regions(expected) == expected


def test_upgrade_keeps_centres_absent_from_package():
    centres = tuple((1.0, 2.0, float(z)) for z in range(100))
    legacy_regions = make_legacy_regions(100, "Schaefer100", centres=centres)
    assert upgrade_regions(legacy_regions).centres == centres


@pytest.mark.parametrize(
    ("legacy_regions", "expected_networks"),
    [
        (make_legacy_regions(2, "CC200"), ("unknown",) * 2),
        (make_legacy_regions(2, "MSDL", systems=("DMN", "Aud")), ("Default mode", "Auditory")),
        (make_legacy_regions(2, systems=("cortex left", "cortex right")), ("unknown",) * 2),
        (
            make_legacy_regions(2, systems=("parietal", "frontal"), centres=((0, -52, 26), None)),
            ("Default mode", "unknown"),
        ),
    ],
)
def test_unpackaged_regions_gain_only_networks(legacy_regions, expected_networks):
    assert upgrade_regions(legacy_regions) == replace(legacy_regions, networks=expected_networks)


@pytest.mark.parametrize(
    ("atlas_name", "pattern"),
    [
        ("Schaefer100", "authors"),
        ("CC200", "^Each region was assigned .* Yeo"),
        ("Power264", "with none"),
    ],
)
def test_methods_text_names_network_source(atlas_name, pattern):
    assert re.search(pattern, describe_network_source(get_packaged_regions(atlas_name)))
