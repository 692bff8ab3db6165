"""Tests of loading atlases from registry names and from files."""

import json
import shutil

import msgspec
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import cifti2

from asd_bidsapp.atlases.fetch import install_atlas
from asd_bidsapp.atlases.loader import load_atlases
from asd_bidsapp.atlases.regions import get_packaged_regions
from asd_bidsapp.atlases.registry import find_atlas_entry
from asd_bidsapp.errors import DataError, MissingInputError, UsageError
from tests.support.atlases import load_atlas, load_regions, write_text
from tests.support.fmriprep import make_label_volume, make_noise, save_image, write_tsv
from tests.support.fuzzing import FUZZ_SETTINGS, generate_tsv, try_read

REGION_COUNTS = {
    "CC200": 200,
    "CC400": 392,
    "AAL": 116,
    "Harvard-Oxford": 111,
    "Schaefer200": 200,
    "DiFuMo": 64,
    "Power264": 264,
    "Dosenbach160": 160,
    "Seitzman300": 300,
}


@pytest.mark.parametrize(("atlas_name", "region_count"), REGION_COUNTS.items())
def test_registered_atlas_has_complete_metadata(
    test_data_directory, atlas_directory, atlas_name, region_count
):
    install_atlas(find_atlas_entry(atlas_name), atlas_directory, test_data_directory / "atlases")
    (atlas,) = load_atlases([atlas_name], atlas_directory)
    regions = atlas.regions
    assert len(set(regions.names)) == len(regions.centres) == len(regions.systems) == region_count
    assert None not in regions.centres
    assert len(regions.networks) == region_count
    assert "unknown" not in regions.systems + regions.networks
    assert regions.citation
    assert regions.licence
    json.dumps(msgspec.to_builtins(regions), allow_nan=False)


def test_uninstalled_atlas_error_suggests_fetch():
    with pytest.raises(MissingInputError, match="fetch-atlas AAL"):
        load_atlases(["aal"], None)


def test_unknown_atlas_name_raises_error():
    with pytest.raises(UsageError, match="There is no atlas 'CC201'"):
        load_atlases(["CC201"], None)


def test_corrupt_atlas_fails_until_reinstalled(test_data_directory, atlas_directory):
    entry, source_directory = find_atlas_entry("CC200"), test_data_directory / "atlases/pcp"
    install_atlas(entry, atlas_directory, source_directory)
    shutil.copyfile(source_directory / "CC400.nii.gz", atlas_directory / "CC200/CC200.nii.gz")
    with pytest.raises(DataError, match="is damaged"):
        load_atlases([], None)
    install_atlas(entry, atlas_directory, source_directory)
    assert [atlas.regions.atlas for atlas in load_atlases([], None)] == ["CC200", "Power264"]


def test_registered_image_path_loads_registered_atlas(test_data_directory):
    directory = test_data_directory / "atlases/pcp"
    assert load_regions(directory / "CC200.nii.gz") == get_packaged_regions("CC200")
    assert load_regions(directory / "aal_mask_pad.nii.gz").identity == "AAL"


def test_subject_atlases_with_equal_labels_share_identity(tmp_path):
    path_template = "sub-{0}/anat/sub-{0}_desc-aparcaseg_dseg.nii.gz"
    volumes = make_label_volume(), make_label_volume()[::-1], make_label_volume().clip(max=21)
    paths = [
        save_image(tmp_path / path_template.format(index), volume)
        for index, volume in enumerate(volumes)
    ]
    original, flipped, clipped = load_atlases(list(map(str, paths)), None)
    assert [atlas.subject for atlas in (original, flipped, clipped)] == ["0", "1", "2"]
    assert (original.regions.atlas, original.templates) == ("aparcaseg", ["T1w"])
    assert original.regions == flipped.regions
    assert original.regions.identity != clipped.regions.identity
    assert set(original.regions.centres) == {None}
    assert set(original.regions.networks) == {"unknown"}


def test_coordinates_above_region_limit_raise_error(tmp_path):
    path = write_tsv(tmp_path / "seeds.tsv", dict(zip("xyz", make_noise(3, 2001), strict=True)))
    with pytest.raises(DataError, match="2 to 2,000"):
        load_atlas(path)


@pytest.mark.filterwarnings("error")
@FUZZ_SETTINGS
@given(generate_tsv("xyz", ["index", "name", "label", "radius", "network", "x"]))
def test_fuzzed_coordinate_table_loads_or_raises(tmp_path, table_text):
    path = write_text(tmp_path / "fuzzed.tsv", table_text)
    if atlas := try_read(lambda: load_atlas(path), path):
        assert len(set(atlas.regions.names)) == len(atlas.radii) > 1
        assert np.isfinite(atlas.regions.centres).all()


@pytest.mark.filterwarnings("error")
@FUZZ_SETTINGS
@given(generate_tsv(["name"], ["index", "label", "roi", "network", *"xyz"]))
def test_fuzzed_label_table_loads_or_raises(tmp_path, table_text):
    volume = np.arange(8, dtype=np.int16).reshape(2, 2, 2) % 3
    image_path = save_image(tmp_path / "fuzzed.nii", volume)
    table_path = write_text(tmp_path / "fuzzed.tsv", table_text)
    if atlas := try_read(lambda: load_atlas(image_path), table_path):
        assert len(set(atlas.regions.names)) == 2
        assert np.isfinite(atlas.regions.centres).all()


@FUZZ_SETTINGS
@given(st.lists(st.tuples(st.integers(0, 1400), st.sampled_from(b"012\0\xff<a")), max_size=3))
def test_fuzzed_cifti_atlas_loads_or_raises(tmp_path, byte_changes):
    label_table = {label: (name, (0, 0, 0, 1)) for label, name in enumerate("?ab")}
    cortex = cifti2.BrainModelAxis.from_mask([1] * 3, "cortex_left")
    axes = cifti2.LabelAxis(["a"], label_table), cortex
    content = bytearray(nib.Cifti2Image(np.array([[1, 2, 2]], np.float32), axes).to_bytes())
    for offset, value in byte_changes:
        content[offset % len(content)] = value
    (path := tmp_path / "fuzzed.dlabel.nii").write_bytes(content)
    if atlas := try_read(lambda: load_atlas(path), path):
        assert len(set(atlas.regions.names)) == len(atlas.labels) > 1
