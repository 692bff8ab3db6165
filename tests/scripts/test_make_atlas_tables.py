"""Tests of the script that generates the packaged atlas tables."""

import pytest

from asd_bidsapp.atlases.networks import LANDMARK_TABLE_PATH
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES
from scripts.make_atlas_tables import (
    OUTPUT_COLUMNS,
    ReferenceAtlases,
    make_landmark_table,
    make_region_table,
)


@pytest.mark.slow
def test_generated_tables_match_packaged_tables(test_data_directory):
    paths_by_name = {path.name: path for path in (test_data_directory / "atlases").rglob("*")}
    reference = ReferenceAtlases(paths_by_name)
    for entry in (entry for entry in ATLAS_ENTRIES if not entry.table):
        table = make_region_table(entry, paths_by_name, reference).filter(OUTPUT_COLUMNS)
        assert table.to_csv(sep="\t", index_label="index") == entry.packaged_table_path.read_text()
    landmarks = make_landmark_table(paths_by_name, reference)
    assert landmarks.to_csv(sep="\t", index=False) == LANDMARK_TABLE_PATH.read_text()
