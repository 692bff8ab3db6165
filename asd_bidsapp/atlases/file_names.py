"""Interpret the file name of a user's atlas image, and find and match its label table."""

import logging
import re
from contextlib import suppress
from pathlib import Path

import pandas as pd

from asd_bidsapp.atlases.regions import read_label_table, to_region_table
from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.entities import parse_entity_pairs
from asd_bidsapp.utils.text import normalise_name

logger = logging.getLogger(__name__)


IMAGE_EXTENSION_PATTERN = re.compile(r"(\.dlabel|\.dscalar)?\.nii(\.gz)?$")
GENERIC_MNI_SPACE = "MNI152"
BIDS_MNI_TEMPLATE_PATTERN = re.compile(r"MNI(152N?Lin|Pediatric|Infant|Colin|305)")
"""MNI templates that BIDS defines. Others, such as `MNI` or `mni2mm`, mean `GENERIC_MNI_SPACE`."""
RUN_ENTITY_PATTERN = re.compile(r"(?:^|_)(?:sub|ses|task|acq|dir|run|space|res|den)-[^_]+")
ATLAS_NAME_ENTITIES = ("atlas", "seg", "scale", "desc")


def get_atlas_stem(path: Path) -> str:
    """Return the file name without its extension, which may be compound, as `.dlabel.nii` is."""
    return (
        IMAGE_EXTENSION_PATTERN.sub("", path.name)
        if IMAGE_EXTENSION_PATTERN.search(path.name)
        else path.stem
    )


def get_atlas_entities(path: Path) -> dict[str, str]:
    """Return the entities of an atlas image or label table, whose name need not have a suffix."""
    return dict(parse_entity_pairs(get_atlas_stem(path)))


def get_atlas_subject(path: Path) -> str | None:
    """Return the subject label of a subject-specific atlas, or None for a group atlas."""
    return (
        _find_entity_label(path, ("sub",), r"[A-Za-z0-9+]+")
        if path.name.startswith("sub-")
        else None
    )


def get_atlas_template(path: Path) -> str | None:
    """Return the space that the `tpl` or `space` entity names, or None if it is unknown."""
    space = _find_entity_label(path, ("tpl", "space"), r"[A-Za-z0-9]+")
    if space is None:
        # BIDS omits the `space` entity from an anatomical image in native space.
        return "T1w" if get_atlas_subject(path) and path.parent.name == "anat" else None
    is_generic = space.upper().startswith("MNI") and not BIDS_MNI_TEMPLATE_PATTERN.match(space)
    return GENERIC_MNI_SPACE if is_generic else space


def derive_atlas_name(path: Path) -> str:
    """Return an alphanumeric name from `ATLAS_NAME_ENTITIES`, or else from the file stem."""
    file_stem = (
        RUN_ENTITY_PATTERN.sub("", get_atlas_stem(path))
        if get_atlas_subject(path)
        else get_atlas_stem(path)
    )
    values = [value for key, value in parse_entity_pairs(file_stem) if key in ATLAS_NAME_ENTITIES]
    has_name_entities = get_atlas_entities(path).keys() & {"atlas", "seg"} or (
        get_atlas_subject(path) and values
    )
    name = "".join(values) if has_name_entities else file_stem
    return re.sub(r"[^A-Za-z0-9]", "", name) or "custom"


def _find_entity_label(path: Path, keys: tuple[str, ...], label_pattern: str) -> str | None:
    """Return the value of the first entity in `keys`, up to its first invalid character."""
    for key, value in parse_entity_pairs(path.name):
        if key in keys and (match := re.match(label_pattern, value)):
            return match[0]
    return None


LABEL_TABLE_EXTENSIONS = (".tsv", ".csv", ".xlsx", ".txt", ".xml")
"""In order of preference."""
TABLE_TOKEN_PATTERN = re.compile("labels?|names?|lut|colorlut|info|nii|gz|dlabel|dscalar")
"""File name tokens that mark a label table or a file format, and do not identify an atlas."""
IMAGE_TOKEN_PATTERN = re.compile(
    r"(\d|0?5)mm|\d+k|(fsl)?mni(152.*)?|2009casym|fslr|maxprob|prob|thr\d+|resampled|mask|pad"
)
"""File name tokens for the grid or variant of an image, which its table's name usually omits."""
MAX_INHERITANCE_DEPTH = 4
BACKGROUND_NAME_PATTERN = re.compile(
    "|bg|.*background.*|unknown|undefined|unlabell?ed|unassigned|none|nolabel|clearlabel|empty"
    "|outside.*|nonbrain|air|.*medialwall|fond[oe]?|hintergrund"
)


def find_sidecar_label_table(image_path: Path) -> Path | None:
    """Return the table in the image's directory that is named after the image, if any.

    The table's stem is the image's stem: unchanged, followed by `_labels`, or without the `res`
    and `den` entities, in that order of preference.
    """
    image_stem = get_atlas_stem(image_path)
    for expected_stem in (
        image_stem,
        f"{image_stem}_labels",
        re.sub(r"_(res|den)-[^_]+", "", image_stem),
    ):
        for table_path in _list_label_tables(image_path.parent):
            if table_path.stem == expected_stem:
                return table_path
    return None


def find_shared_label_table(image_path: Path) -> Path | None:
    """Return the table that applies by BIDS inheritance or by a common naming convention, if any.

    Raise `DataError` if tables with different stems match equally well.
    """
    for table_paths in (_find_inherited_tables(image_path), _find_tables_by_convention(image_path)):
        if len({table_path.stem for table_path in table_paths}) > 1:
            raise DataError(
                f"{image_path} has several label tables: "
                f"{', '.join(table_path.name for table_path in table_paths)}. "
                f"Rename the correct one to {get_atlas_stem(image_path)}{table_paths[0].suffix}."
            )
        if table_paths:
            return table_paths[0]
    return None


def warn_about_unused_tables(
    image_path: Path, selected_table_path: Path | None, has_embedded_names: bool
) -> None:
    """Log a warning about unused tables in the image's directory that may be intended for it.

    If the regions are already named, by `selected_table_path` or by the image itself, only tables
    whose file names match the image's are reported.
    """
    other_image_stems = {
        get_atlas_stem(path)
        for path in _list_visible_files(image_path.parent)
        if IMAGE_EXTENSION_PATTERN.search(path.name)
    }
    other_image_stems.discard(get_atlas_stem(image_path))
    unused_names = [
        table_path.name
        for table_path in _list_label_tables(image_path.parent)
        if table_path != selected_table_path and table_path.stem not in other_image_stems
        if not (selected_table_path or has_embedded_names)
        or _extract_atlas_tokens(table_path) == _extract_atlas_tokens(image_path)
        or table_path.stem == get_atlas_stem(image_path)
    ]
    if not unused_names:
        return
    name_list = ", ".join(unused_names[:3]) + (", ..." if len(unused_names) > 3 else "")
    if selected_table_path:
        logger.warning(
            "The labels of %s are from %s. Not used: %s.",
            image_path.name,
            selected_table_path.name,
            name_list,
        )
    else:
        logger.warning(
            "No label table was found for %s. Not used: %s. If one of these is its label table, "
            "rename that file to %s, keeping its extension.",
            *(image_path.name, name_list, get_atlas_stem(image_path)),
        )


def _list_visible_files(directory: Path) -> list[Path]:
    with suppress(OSError):  # the user may lack permission to list a parent directory
        return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    return []


def _list_label_tables(directory: Path) -> list[Path]:
    paths = _list_visible_files(directory)
    return [
        path
        for extension in LABEL_TABLE_EXTENSIONS
        for path in paths
        if path.suffix.lower() == extension
    ]


def _find_inherited_tables(image_path: Path) -> list[Path]:
    """Return the tables that apply to an image under the BIDS inheritance principle.

    A table applies if it has the image's suffix and a subset of its entities. In the nearest
    directory that has any, the tables with the most entities are returned.
    """
    image_entities, suffix = (
        get_atlas_entities(image_path),
        get_atlas_stem(image_path).rpartition("_")[2],
    )
    if not image_entities:
        return []
    for directory in image_path.parents[:MAX_INHERITANCE_DEPTH]:
        is_dataset_root = (directory / "dataset_description.json").exists()
        entity_counts = {}
        for table_path in _list_label_tables(directory):
            table_entities = get_atlas_entities(table_path)
            parts = [f"{name}-{value}" for name, value in table_entities.items()]
            is_applicable = (
                table_path.stem == "_".join([*parts, suffix])
                and table_entities.items() <= image_entities.items()
            )
            is_generic = not table_entities and (is_dataset_root or directory == image_path.parent)
            # Skip a template's `tpl-X_dseg.tsv`, which lists tissue classes and not regions.
            if is_applicable and (is_generic or table_entities.keys() & {"atlas", "seg", "desc"}):
                entity_counts[table_path] = len(table_entities)
        if entity_counts or is_dataset_root:
            return [
                table_path
                for table_path in entity_counts
                if entity_counts[table_path] == max(entity_counts.values())
            ]
    return []


def _extract_atlas_tokens(path: Path) -> list[str]:
    """Return the tokens of a file name that identify the atlas."""
    tokens = re.findall(r"[^\W_]+", get_atlas_stem(path).casefold())
    return [
        token
        for token in tokens
        if not (TABLE_TOKEN_PATTERN.fullmatch(token) or IMAGE_TOKEN_PATTERN.fullmatch(token))
    ]


def _find_tables_by_convention(image_path: Path) -> list[Path]:
    """Return the tables that match an image by the naming conventions of published atlases."""
    table_paths = _list_label_tables(image_path.parent)
    image_tokens = _extract_atlas_tokens(image_path)
    if matches := [path for path in table_paths if _extract_atlas_tokens(path) == image_tokens]:
        return matches
    if re.search("aparc|aseg|wmparc", image_path.name):
        return [path for path in table_paths if path.stem == "FreeSurferColorLUT"]
    # A generic name such as `labels.txt` matches only if the directory contains no other atlas.
    image_paths = [
        path
        for path in _list_visible_files(image_path.parent)
        if IMAGE_EXTENSION_PATTERN.search(path.name)
    ]
    if all(_extract_atlas_tokens(path) == image_tokens for path in image_paths):
        return [path for path in table_paths if not _extract_atlas_tokens(path)]
    return []


def read_rows_for_labels(
    table_path: Path, labels: pd.Index, image_path: Path, is_probabilistic: bool
) -> pd.DataFrame:
    """Read a label table, and return a region table with a row for each of the sorted `labels`.

    Rows are matched by the index column. They are matched by position if there is none, or if the
    atlas is probabilistic. Raise `DataError` if they cannot be matched.
    """
    table = read_label_table(table_path, labels)
    if "index" in table and not is_probabilistic:
        return _match_rows_by_index(to_region_table(table), labels, table_path, image_path)
    table = to_region_table(table).sort_index()
    # A probabilistic atlas can have a background map, whose row must then be retained.
    can_drop_background = len(table) > len(labels) or not is_probabilistic
    if can_drop_background and table["name"].head(1).dropna().map(_is_background_name).any():
        table = table.iloc[1:]
    if len(table) == len(labels):
        return table.set_axis(labels)
    if len(table) == labels.max():  # a row for every integer, including those not in the image
        return table.set_axis(range(1, len(table) + 1)).loc[labels]
    raise DataError(
        f"{table_path} has {len(table)} rows for the {len(labels)} regions of {image_path.name}. "
        "Provide one row per region, or add a column 'index' with the image's label values."
    )


def _is_background_name(name: str) -> bool:
    return pd.isna(name) or BACKGROUND_NAME_PATTERN.fullmatch(normalise_name(name)) is not None


def _match_rows_by_index(
    table: pd.DataFrame, labels: pd.Index, table_path: Path, image_path: Path
) -> pd.DataFrame:
    """Select the row for each label, adding 1 to an index that is unambiguously zero-based."""
    missing_labels = labels.difference(table.index)
    has_region_0 = 0 in table.index and not _is_background_name(table.loc[0, "name"])
    if has_region_0 and labels.isin(table.index + 1).all():
        if not len(missing_labels):
            raise DataError(
                f"{table_path} assigns index 0 to '{table.loc[0, 'name']}', but 0 is the "
                f"background of {image_path.name}. If that row is the background, delete it. If "
                "the index is zero-based, add 1 to every index."
            )
        logger.info(
            "%s has a zero-based index, so its first row names label 1 of %s.",
            table_path.name,
            image_path.name,
        )
        return table.set_axis(table.index + 1).loc[labels]
    if len(missing_labels):
        raise DataError(
            f"{table_path} has no row for label {missing_labels[0]} of {image_path.name}. Its "
            "index column must contain every label value of the image. If it belongs to another "
            "image, move or rename it."
        )
    return table.loc[labels]
