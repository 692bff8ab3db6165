"""Load atlases from registry names or file paths, including learned and subject-specific ones.

Subject-specific atlases, such as FreeSurfer's, form one atlas if they have the same name.
"""

import gzip
import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import nibabel as nib
import pandas as pd

from asd_bidsapp.atlases.base import Atlas, AtlasKind
from asd_bidsapp.atlases.fetch import (
    get_installed_path,
    is_installed,
    is_valid_download,
    resolve_atlas_directory,
)
from asd_bidsapp.atlases.file_names import (
    IMAGE_EXTENSION_PATTERN,
    derive_atlas_name,
    find_shared_label_table,
    find_sidecar_label_table,
    get_atlas_subject,
    get_atlas_template,
    read_rows_for_labels,
    warn_about_unused_tables,
)
from asd_bidsapp.atlases.images import (
    assign_groups_by_overlap,
    detect_atlas_kind,
    tabulate_image_regions,
)
from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.atlases.regions import (
    create_regions_from_table,
    get_declared_groups,
    load_packaged_table,
    read_label_table,
    to_region_table,
    validate_region_count,
)
from asd_bidsapp.atlases.registry import (
    ATLAS_ENTRIES,
    ATLAS_ENTRIES_BY_NAME,
    AtlasEntry,
    find_atlas_entry,
)
from asd_bidsapp.errors import DataError, MissingInputError, UsageError
from asd_bidsapp.utils.filesystem import compute_digest, translate_read_errors, write_file
from asd_bidsapp.utils.images import Image

logger = logging.getLogger(__name__)


LEARNED_ATLAS_MARKER = b"asd-bidsapp learn-atlas "


class LearnedAtlasMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The training subjects, template and citation of a learned atlas. Fields are JSON keys."""

    participants: list[str]
    template: str
    citation: str


def write_learned_atlas(path: Path, maps: nib.Nifti1Image, metadata: LearnedAtlasMetadata) -> None:
    """Append `metadata` to the header of `maps`, and write the image as `.nii.gz`.

    Unlike a sidecar, a header extension cannot be lost when the image is copied.
    """
    comment = LEARNED_ATLAS_MARKER + msgspec.json.encode(metadata)
    maps.header.extensions.append(nib.nifti1.Nifti1Extension("comment", comment))
    write_file(path, gzip.compress(maps.to_bytes(), mtime=0))


def read_learned_atlas_metadata(image: Image) -> LearnedAtlasMetadata | None:
    """Return the metadata in the header of `image`, or None if it is not a learned atlas."""
    for comment in image.get_extensions("comment"):
        if comment.startswith(LEARNED_ATLAS_MARKER):
            hint = "Run `asd-bidsapp-tools learn-atlas` again."
            with translate_read_errors(image.path, "learned atlas", hint, msgspec.MsgspecError):
                content = comment.removeprefix(LEARNED_ATLAS_MARKER).rstrip(b"\0")
                return msgspec.json.decode(content, type=LearnedAtlasMetadata)
    return None


DEFAULT_RADIUS_MM = 5.0
MAX_RADIUS_MM = 30.0
MAX_COORDINATE_MM = 300.0
COORDINATE_TABLE_EXTENSIONS = (".tsv", ".csv", ".xlsx", ".txt")


def load_atlases(atlas_specifiers: Sequence[str], atlas_directory: Path | None) -> list[Atlas]:
    """Load the requested atlases, without duplicates.

    Parameters
    ----------
    atlas_specifiers : sequence of str
        Registry names, or paths of images or coordinate tables. If empty, load Power264, and also
        CC200 if it is installed.
    atlas_directory : pathlib.Path or None
        The directory in which `fetch-atlas` installed atlases. None selects the default.
    """
    atlas_directory = resolve_atlas_directory(atlas_directory)
    if not atlas_specifiers:
        atlas_specifiers = ["CC200", "Power264"]
        if not is_installed(atlas_directory, ATLAS_ENTRIES_BY_NAME["CC200"]):
            logger.info(
                "Using only Power264. To add CC200, run: asd-bidsapp-tools fetch-atlas CC200"
            )
            atlas_specifiers = ["Power264"]
    return list(
        dict.fromkeys(_load_atlas(specifier, atlas_directory) for specifier in atlas_specifiers)
    )


def _load_atlas(specifier: str, atlas_directory: Path) -> Atlas:
    if entry := find_atlas_entry(specifier):
        return _load_installed_atlas(entry, atlas_directory)
    path = Path(specifier).expanduser().absolute()
    if IMAGE_EXTENSION_PATTERN.search(path.name):
        return _load_image_atlas(path)
    if path.suffix.lower() in COORDINATE_TABLE_EXTENSIONS:
        return _load_coordinate_atlas(path)
    raise UsageError(
        f"There is no atlas '{specifier}'. Set --atlases to one of "
        f"{', '.join(ATLAS_ENTRIES_BY_NAME)}; or to the path of an image (.nii, .nii.gz, "
        ".dlabel.nii, .dscalar.nii) or of a coordinate table "
        f"({', '.join(COORDINATE_TABLE_EXTENSIONS)})."
    )


def _load_installed_atlas(entry: AtlasEntry, atlas_directory: Path) -> Atlas:
    fetch_command = f"asd-bidsapp-tools fetch-atlas {entry.name}"
    if not is_installed(atlas_directory, entry):
        raise MissingInputError(
            f"{entry.name} is not installed in {atlas_directory}. Run `{fetch_command}`, or set "
            "--atlas-dir."
        )
    for download in entry.downloads:
        path = get_installed_path(atlas_directory, entry, download)
        if not is_valid_download(path, download):
            raise DataError(f"{path} is damaged or unreadable. Run `{fetch_command}` again.")
    image_paths = {
        template: get_installed_path(atlas_directory, entry, download)
        for template, download in entry.images.items()
    }
    table_path = get_installed_path(atlas_directory, entry, entry.table) if entry.table else None
    return _build_registered_atlas(entry, image_paths, table_path)


def _build_registered_atlas(
    entry: AtlasEntry, image_paths: dict[str, Path], table_path: Path | None = None
) -> Atlas:
    table = (
        to_region_table(read_label_table(table_path))
        if table_path
        else load_packaged_table(entry.name)
    )
    image = Image(next(iter(image_paths.values()))) if image_paths else None
    if image and table["x"].isna().any():
        table = table.combine_first(tabulate_image_regions(image))
    return Atlas(
        regions=create_regions_from_table(table, entry.name, entry.name, entry),
        kind=detect_atlas_kind(image) if image else "spheres",
        labels=tuple(table.index),
        files=tuple(image_paths.items()),
        radii=tuple(table["radius"].dropna()),
    )


def _load_image_atlas(path: Path) -> Atlas:
    """Load a user's atlas image. Values in its label table override those computed from it."""
    image, table_path = Image(path), find_sidecar_label_table(path)
    registered_atlas = None if table_path else _match_registered_atlas(path)
    if registered_atlas:
        return registered_atlas
    table_path = table_path or find_shared_label_table(path)
    table, template = tabulate_image_regions(image), get_atlas_template(path)
    is_mni = template is None or template.startswith("MNI")
    if not is_mni:  # centres, and the networks looked up from them, are valid only in MNI space
        table[XYZ] = float("nan")
    warn_about_unused_tables(path, table_path, has_embedded_names=path.name.endswith(".dlabel.nii"))
    kind = detect_atlas_kind(image)
    if table_path:
        rows = read_rows_for_labels(table_path, table.index, path, is_probabilistic=kind == "maps")
        table = rows.combine_first(table)
    if is_mni and kind == "labels":
        groups = get_declared_groups(table).combine_first(assign_groups_by_overlap(image))
        table = groups.combine_first(table)
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    atlas = _build_custom_atlas(path, table, kind, checksum)
    metadata = read_learned_atlas_metadata(image)
    if metadata is None:
        return atlas
    regions = msgspec.structs.replace(
        atlas.regions, training_subjects=tuple(metadata.participants), citation=metadata.citation
    )
    return replace(atlas, regions=regions, files=((metadata.template, path),))


def _match_registered_atlas(path: Path) -> Atlas | None:
    """Return the registered atlas whose image has the name and checksum of `path`, if any."""
    for entry in ATLAS_ENTRIES:
        for template, download in entry.images.items():
            if (
                path.name == download.file_name
                and download.checksum
                and is_valid_download(path, download)
            ):
                return _build_registered_atlas(entry, {template: path})
    return None


def _load_coordinate_atlas(path: Path) -> Atlas:
    rows = read_label_table(path)
    validate_region_count(len(rows), path)
    if not set(XYZ) <= set(rows):
        raise DataError(
            f"{path} needs the columns x, y and z, in millimetres: name them in a header. If it is "
            "the label table of an image, pass the image to --atlases, and keep the table in the "
            "same directory."
        )
    rows["radius"] = rows.reindex(columns=["radius"])["radius"].fillna(DEFAULT_RADIUS_MM)
    has_valid_centre = rows[XYZ].abs().le(MAX_COORDINATE_MM).all(axis=1)
    invalid_lines = rows.index[~(has_valid_centre & rows["radius"].between(0, MAX_RADIUS_MM))]
    if len(invalid_lines):
        raise DataError(
            f"{path}, line {invalid_lines[0]}: specify x, y and z in millimetres, within "
            f"{MAX_COORDINATE_MM:g} of the origin, and a radius of at most {MAX_RADIUS_MM:g}."
        )
    table = to_region_table(rows).sort_index()
    return _build_custom_atlas(path, table, "spheres", table[[*XYZ, "radius"]].to_numpy().tolist())


def _build_custom_atlas(
    path: Path, table: pd.DataFrame, kind: AtlasKind, geometry_key: object
) -> Atlas:
    """Build an atlas whose identity is a digest of `geometry_key` and the region names."""
    name, subject = derive_atlas_name(path), get_atlas_subject(path)
    regions = create_regions_from_table(table, name, "", None)
    if subject:  # the geometry differs between subjects, but their time series must be pooled
        geometry_key = [name, kind, table.index.tolist()]
    identity = f"custom-{compute_digest(geometry_key, regions.names)}"
    return Atlas(
        regions=msgspec.structs.replace(regions, identity=identity),
        kind=kind,
        labels=tuple(table.index),
        files=((get_atlas_template(path), path),),
        radii=tuple(table["radius"]) if kind == "spheres" else (),
        is_custom=True,
        subject=subject,
    )


def harmonise_subject_atlases(atlases: Sequence[Atlas]) -> list[Atlas]:
    """Give the subject-specific atlases of each name the union of their regions.

    A region that is absent from a subject's atlas is empty for that subject.
    """
    atlases_by_name = defaultdict(list)
    for atlas in atlases:
        if atlas.subject and atlas.kind in ("labels", "surface"):
            atlases_by_name[atlas.regions.atlas].append(atlas)
    harmonised_atlases: dict[Atlas, Atlas] = {}
    for group in atlases_by_name.values():
        if len({atlas.regions.identity for atlas in group}) > 1:
            harmonised_atlases |= _merge_atlas_regions(group)
    return [harmonised_atlases.get(atlas, atlas) for atlas in atlases]


def _merge_atlas_regions(group: Sequence[Atlas]) -> dict[Atlas, Atlas]:
    first_occurrences: dict[int, tuple[Atlas, int]] = {}
    for atlas in group:
        for index, label in enumerate(atlas.labels):
            first_atlas, first_index = first_occurrences.setdefault(label, (atlas, index))
            names = first_atlas.regions.names[first_index], atlas.regions.names[index]
            if names[0] != names[1]:
                raise DataError(
                    f"Label {label} is '{names[0]}' in {first_atlas.files[0][1]}, and "
                    f"'{names[1]}' in {atlas.files[0][1]}. Use the same label table for both, or "
                    "give the atlases different names."
                )
    labels = tuple(sorted(first_occurrences))
    occurrences = [first_occurrences[label] for label in labels]
    region_fields = {
        field: tuple(getattr(atlas.regions, field)[index] for atlas, index in occurrences)
        for field in ("names", "centres", "systems", "networks")
    }
    identity = f"custom-{compute_digest(group[0].regions.atlas, labels, region_fields['names'])}"
    regions = msgspec.structs.replace(group[0].regions, identity=identity, **region_fields)
    return {atlas: replace(atlas, regions=regions, labels=labels) for atlas in group}
