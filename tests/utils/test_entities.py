"""Tests of the entity parser, with pybids as the reference."""

import re
from pathlib import PurePosixPath

import pytest
from bids.layout import Config, parse_file_entities

from asd_bidsapp.utils.entities import parse_entity_pairs

LISTING_NAMES = [
    "fmriprep-v1.5.10_ds005",
    "fmriprep-v20.2_ds000001",
    "fmriprep-v21.0.2_ds000228",
    "fmriprep-v22.0.1_ds002156_multiecho",
    "fmriprep-v23.2.0_ds005239",
    "fmriprep-v24.1.1_ds005625",
    "fmriprep-v25.2.4_abide_CMU",
    "giga_connectome",
    "halfpipe",
    "xcpd-v26_cifti",
    "xcpd-v26_nifti",
]


@pytest.fixture(scope="module")
def pybids_entities():
    """Map each file-name key that pybids defines, such as `sub`, to its `Entity`."""
    return {
        match[1]: entity
        for config_name in ("bids", "derivatives")
        for entity in Config.load(config_name).entities.values()
        if (match := re.search(r"([a-z]+)-\(", entity.pattern))
    }


@pytest.mark.parametrize("listing_name", LISTING_NAMES)
def test_real_file_names_match_pybids(test_data_directory, pybids_entities, listing_name):
    paths = (test_data_directory / f"samples/listings/{listing_name}.txt").read_text().split()
    file_names = {PurePosixPath(path).name for path in paths}
    key_by_long_name = {entity.name: key for key, entity in pybids_entities.items()}
    actual, expected = {}, {}
    for name in sorted(file_names):
        pairs = parse_entity_pairs(name.partition(".")[0])
        actual[name] = {key: value for key, value in pairs if key in pybids_entities}
        # pybids needs a separator before the first entity, and returns `run` as a padded integer.
        entities = parse_file_entities(f"/{name}", entities=list(pybids_entities.values()))
        expected[name] = {key_by_long_name[key]: str(value) for key, value in entities.items()}
    assert any("task" in entities for entities in expected.values())
    assert actual == expected


def test_unknown_keys_order_and_padding_are_preserved():
    actual = parse_entity_pairs("sub-01_hash-77ff+2c3d_run-01_task-rest_bold")
    assert actual == [("sub", "01"), ("hash", "77ff+2c3d"), ("run", "01"), ("task", "rest")]
