"""Build `Regions` from label tables, and upgrade stored ones to the current packaged metadata."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from msgspec.structs import replace

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.label_tables import (
    LABEL_COLUMN_ALIASES,
    LABEL_HEADER_NAMES,
    XYZ,
    identify_label_columns,
    read_label_cells,
)
from asd_bidsapp.atlases.networks import (
    UNKNOWN_GROUP,
    are_anatomical_groups,
    look_up_groups,
    normalise_network_name,
    parse_network_from_name,
)
from asd_bidsapp.atlases.registry import (
    ATLAS_ENTRIES_BY_NAME,
    PACKAGED_TABLE_DIRECTORY,
    AtlasEntry,
    find_atlas_entry,
)
from asd_bidsapp.errors import DataError

MAX_REGIONS = 2000


def read_label_table(path: Path, image_labels: Collection[int] = ()) -> pd.DataFrame:
    """Read a label or coordinate table.

    Parameters
    ----------
    path : pathlib.Path
    image_labels : collection of int
        The label values in the table's image, which are used to identify the index column.

    Returns
    -------
    pandas.DataFrame
        The columns of `LABEL_COLUMN_ALIASES` that the file has, indexed by line number.
    """
    return identify_label_columns(read_label_cells(path, LABEL_HEADER_NAMES), image_labels, path)


def to_region_table(label_table: pd.DataFrame) -> pd.DataFrame:
    """Convert a label table to a region table, which is indexed by integer label.

    The labels are the `index` column, or 1, 2, 3... if there is none. The result has the columns
    `name`, `system`, `network`, `radius`, `x`, `y` and `z`, filled with NaN where absent.
    """
    labels = (
        label_table["index"].astype(int)
        if "index" in label_table
        else range(1, len(label_table) + 1)
    )
    return label_table.set_axis(list(labels)).reindex(columns=[*LABEL_COLUMN_ALIASES][1:])


@cache
def load_packaged_table(entry_name: str) -> pd.DataFrame:
    """Return the region table of a registered atlas. It is cached, so do not modify it."""
    return to_region_table(pd.read_csv(PACKAGED_TABLE_DIRECTORY / f"{entry_name}.tsv", sep="\t"))


def validate_region_count(region_count: int, path: Path) -> None:
    """Raise `DataError` unless `region_count` is between 2 and `MAX_REGIONS`."""
    if not 2 <= region_count <= MAX_REGIONS:
        raise DataError(
            f"{path} has {region_count:,} regions, but an atlas must have 2 to {MAX_REGIONS:,}. "
            "Check that it is the correct file."
        )


def _sanitise_region_name(name: str) -> str:
    """Replace the tabs, line breaks and double quotes that a TSV column name cannot contain."""
    printable = "".join(char if char.isprintable() else " " for char in normalize("NFC", name))
    return " ".join(printable.replace('"', "'").split())


def get_declared_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Return the `system` and `network` that a region table declares, with NaN where it has none.

    A missing network is taken from the system, unless the systems are anatomical. Values that are
    still missing are parsed from the region name.
    """
    systems, networks = table["system"].astype(object), table["network"].astype(object)
    if not are_anatomical_groups(systems.dropna()):
        networks = networks.fillna(systems)
    parsed_networks = table["name"].astype(object).map(parse_network_from_name, na_action="ignore")
    networks = networks.fillna(parsed_networks).map(normalise_network_name, na_action="ignore")
    return pd.DataFrame(
        {"system": systems.fillna(parsed_networks), "network": networks}, dtype=object
    )


def _assign_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Return the declared systems and networks, with missing values looked up by region centre."""
    groups = get_declared_groups(table)
    if groups.isna().any(axis=None):
        groups = groups.fillna(look_up_groups(table[XYZ].to_numpy(float)).set_axis(table.index))
    return groups.fillna(UNKNOWN_GROUP)


def create_regions_from_table(
    table: pd.DataFrame, atlas_name: str, identity: str, entry: AtlasEntry | None
) -> Regions:
    """Build `Regions` from a region table, with the citation and licence of `entry`.

    A missing name is replaced by the region's label, and a duplicate name is suffixed with it.
    """
    names = list(map(_sanitise_region_name, table["name"].astype(object).fillna("")))
    names = [name or str(label) for name, label in zip(names, table.index, strict=True)]
    while len(set(names)) < len(names):
        duplicates = {name for name, count in Counter(names).items() if count > 1}
        labelled_names = zip(names, table.index, strict=True)
        names = [
            f"{name}_{label}" if name in duplicates else name for name, label in labelled_names
        ]
    centres = table[XYZ].to_numpy(float)
    has_coordinates = np.isfinite(centres).all(axis=1)
    groups = _assign_groups(table.assign(name=names))
    return Regions(
        atlas=atlas_name,
        identity=identity,
        names=tuple(names),
        centres=tuple(
            tuple(centre) if is_finite else None
            for centre, is_finite in zip(centres.tolist(), has_coordinates, strict=True)
        ),
        systems=tuple(groups["system"]),
        networks=tuple(groups["network"]),
        citation=entry.citation if entry else "",
        licence=entry.licence if entry else "",
    )


@cache
def _build_packaged_regions(atlas_name: str, entry_name: str) -> Regions:
    return create_regions_from_table(
        load_packaged_table(entry_name), atlas_name, entry_name, find_atlas_entry(entry_name)
    )


def get_packaged_regions(atlas_name: str) -> Regions | None:
    """Return the regions of a registry name or alias, or None if it has no packaged table."""
    entry = find_atlas_entry(atlas_name)
    return _build_packaged_regions(atlas_name, entry.name) if entry and not entry.table else None


def create_regions_from_names(
    atlas_name: str, identity: str, region_names: Sequence[object] = ()
) -> Regions:
    """Create `Regions` from names only, with no centres."""
    table = to_region_table(pd.DataFrame({"name": list(map(str, region_names))}))
    return create_regions_from_table(table, atlas_name, identity, None)


LEGACY_COMPUTED_SYSTEMS = (
    *("frontal", "parietal", "temporal", "occipital", "insula"),
    *("caudate", "putamen", "thalamus", "cerebellum"),
)
"""The systems that release 0.1.0 computed for regions whose label table declared no group."""


def find_entry_for_regions(regions: Regions) -> AtlasEntry | None:
    """Return the registry entry of `regions`, or None if they are not a complete named atlas."""
    entry = ATLAS_ENTRIES_BY_NAME.get(regions.identity)
    if entry and (entry.table or len(load_packaged_table(entry.name)) == len(regions.names)):
        return entry
    return None


@lru_cache(maxsize=64)  # the runs of a study have equal `Regions`
def upgrade_regions(regions: Regions) -> Regions:
    """Return `regions` with the current packaged names, centres, systems and networks.

    The order and identity are unchanged, so time series and models that were stored with earlier
    names remain aligned. An atlas without a packaged table only gains its missing networks.
    """
    entry = find_entry_for_regions(regions)
    if entry and not entry.table:
        packaged_table = load_packaged_table(entry.name)
        table = packaged_table.combine_first(
            _tabulate_centres(regions).set_axis(packaged_table.index)
        )
        upgraded = create_regions_from_table(table, regions.atlas, regions.identity, entry)
        return replace(
            regions,
            names=upgraded.names,
            centres=upgraded.centres,
            systems=upgraded.systems,
            networks=upgraded.networks,
        )
    if len(regions.networks) == len(regions.names):
        return regions
    table = to_region_table(
        _tabulate_centres(regions).assign(name=regions.names, system=regions.systems)
    )
    table["system"] = table["system"].mask(table["system"].isin(LEGACY_COMPUTED_SYSTEMS))
    return replace(regions, networks=create_regions_from_table(table, "", "", None).networks)


def describe_network_source(regions: Regions) -> str:
    """Return methods text that says how `regions` were assigned to networks."""
    assignment_rule = (
        "the one of Yeo et al.'s (2011) seven networks that it overlaps most, as mapped by "
        "Schaefer et al. (2018), with the subcortex and the cerebellum apart"
    )
    entry = find_entry_for_regions(regions)
    if entry and entry.networks == "computed":
        return f"Each region was assigned to {assignment_rule}."
    if entry and entry.networks == "authors":
        return "Each region's network is the one that the atlas's authors gave it."
    return (
        "Each region's network is the one that its atlas gives. A region with none was assigned "
        f"to {assignment_rule}, if its place in MNI space was known."
    )


def _tabulate_centres(regions: Regions) -> pd.DataFrame:
    rows = [centre or (np.nan,) * 3 for centre in regions.centres]
    return pd.DataFrame(rows, columns=XYZ, dtype=float)
