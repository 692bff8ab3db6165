"""Tests of the template, subject and label table that an atlas file name selects."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from asd_bidsapp.atlases.file_names import get_atlas_template
from tests.support.atlases import (
    INDEX_NAME_TABLE,
    REGION_NAMES,
    load_atlas,
    load_regions,
    save_label_image,
    write_text,
)
from tests.support.fmriprep import make_label_volume, save_image

UNRELATED_TABLE_NAMES = (
    "Tian_Subcortex_S2_3T_label.txt",
    "atlas-B_dseg.tsv",
    "atlas-A_scale-1_dseg.tsv",
    "dseg.tsv",
)


@pytest.mark.parametrize("space", ["MNI", "mni152", "MNI2mm"])
def test_generic_mni_space_becomes_mni152(space):
    assert get_atlas_template(Path(f"atlas-a_space-{space}_dseg.nii.gz")) == "MNI152"


def test_group_atlas_has_no_subject(tmp_path):
    path = save_image(tmp_path / "HarvardOxford-sub-maxprob-thr25-2mm.nii.gz", make_label_volume())
    assert load_atlas(path).subject is None


@pytest.mark.parametrize(
    ("image_name", "table_name"),
    [
        ("BN_Atlas_246_1mm.nii.gz", "BN_Atlas_246_LUT.txt"),
        ("Tian_Subcortex_S1_3T_2009cAsym.nii.gz", "Tian_Subcortex_S1_3T_label.txt"),
        ("AAL3v1_1mm.nii.gz", "AAL3v1_1mm.nii.txt"),
        ("aparc+aseg.nii.gz", "FreeSurferColorLUT.txt"),
        ("custom.nii", "labels.txt"),
        ("atlas-A_space-MNI152NLin6Asym_res-01_dseg.nii.gz", "atlas-A_dseg.tsv"),
        ("tpl-X/anat/tpl-X_atlas-A_scale-2_dseg.nii.gz", "atlas-A_scale-2_dseg.tsv"),
        ("sub-1/anat/sub-1_desc-aseg_dseg.nii.gz", "desc-aseg_dseg.tsv"),
    ],
)
def test_conventional_name_selects_label_table(tmp_path, image_name, table_name):
    for unrelated_name in UNRELATED_TABLE_NAMES:
        write_text(tmp_path / unrelated_name, "1 a\n2 b\n3 c\n4 d\n")
    write_text(tmp_path / table_name, INDEX_NAME_TABLE)
    assert load_regions(save_label_image(tmp_path / image_name)).names == REGION_NAMES


def test_schaefer_order_file_names_regions(test_data_directory, tmp_path):
    stem = "Schaefer2018_100Parcels_7Networks_order"
    table_path = shutil.copy(test_data_directory / f"atlases/schaefer/{stem}.txt", tmp_path)
    volume = np.arange(1, 101, dtype="i2").reshape(5, 5, 4)
    regions = load_regions(save_image(tmp_path / f"{stem}_FSLMNI152_2mm.nii.gz", volume))
    assert list(regions.names) == pd.read_csv(table_path, sep="\t", header=None)[1].tolist()
    assert regions.networks[::99] == ("Visual", "Default mode")


def test_fsl_label_file_names_regions(test_data_directory):
    regions = load_regions(test_data_directory / "atlases/lobes/MNI-maxprob-thr0-2mm.nii.gz")
    systems = dict(zip(regions.names, regions.systems, strict=True))
    assert all(name.lower().startswith(system) for name, system in systems.items()), systems


def test_unmatched_table_logs_warning(block_atlas, caplog):
    write_text(block_atlas.with_name("regions_v2.csv"), "index,name\n")
    load_atlas(block_atlas)
    assert "No label table was found for blocks.nii.gz. Not used: regions_v2.csv" in caplog.text


def test_second_matching_table_logs_warning(block_atlas, caplog):
    write_text(block_atlas.with_name("regions_v2.csv"), "index,name\n")
    for table_name in ("blocks.tsv", "blocks.txt"):
        write_text(block_atlas.with_name(table_name), "\n".join("abcdef"))
    load_atlas(block_atlas)
    assert "are from blocks.tsv. Not used: blocks.txt." in caplog.text


def test_generic_table_requires_single_atlas(tmp_path):
    write_text(tmp_path / "labels.txt", INDEX_NAME_TABLE)
    save_label_image(tmp_path / "other.nii")
    assert load_regions(save_label_image(tmp_path / "custom.nii")).names == ("1", "2", "3", "4")
