"""The choice of a run's image for an atlas, among variants in space, resolution and echo.

`docs/inputs.md` describes the rule.
"""

from collections.abc import Sequence

from asd_bidsapp.atlases.base import Atlas
from asd_bidsapp.atlases.registry import FMRIPREP_TEMPLATE, FSL_TEMPLATE
from asd_bidsapp.errors import DatasetError, NoMatchError, UsageError
from asd_bidsapp.io.entities import VARIANT_ENTITIES, Entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.runs import BoldImage
from asd_bidsapp.utils.images import is_cifti

# FSL's template is first because most of the built-in atlases are defined in it.
PREFERRED_TEMPLATES = (FSL_TEMPLATE, FMRIPREP_TEMPLATE)
PEDIATRIC_TEMPLATE = "MNIPediatricAsym"


def apply_space_option(selection: Selection, space: str | None) -> Selection:
    """Add `--space`, such as `MNI152Lin:res-2`, to the variant filters of `selection`."""
    filters = dict(selection.variant_filters)
    specifiers = f"space-{space.removeprefix('space-')}".split(":") if space else []
    for specifier in specifiers:
        entity, _, value = specifier.partition("-")
        if entity not in VARIANT_ENTITIES or not value:
            raise UsageError(f"Cannot parse --space {space}. Use the form {FSL_TEMPLATE}:res-2.")
        filters[entity] = (None if value == "native" else value,)
    spaces = filters.get("space", ())
    if len(spaces) == 1 and spaces[0] and "+" in spaces[0]:  # a template and its cohort
        template, _, cohort = spaces[0].partition("+")
        filters |= {"space": (template,), "cohort": (cohort,)}
    return Selection(selection.filters, filters)


def get_variant_sort_key(variant: Entities, templates: Sequence[str] = ()) -> tuple[object, ...]:
    """Return a key that sorts the preferred variant first, starting with those in `templates`."""
    space, resolution = variant.get("space", ""), variant.get("res", "").lstrip("0")
    space_order = [*templates, *PREFERRED_TEMPLATES, space]
    return (
        space_order.index(space),
        not space.startswith("MNI152"),
        space,
        "echo" in variant,
        ["2", "", resolution].index(resolution),
        variant.get("den", "91k") != "91k",
        sorted(variant.items()),
    )


def format_variant(variant: Entities) -> str | None:
    """Format a variant in the syntax of `--space`, or return None if it has no space."""
    modifiers = [f"{key}-{variant[key]}" for key in ("cohort", "res", "den") if key in variant]
    return ":".join([variant["space"], *modifiers]) if "space" in variant else None


def choose_image(
    images: Sequence[BoldImage], atlas: Atlas, variant_selection: Selection
) -> BoldImage:
    """Return the preferred image that matches `variant_selection` and is compatible with `atlas`.

    Raises
    ------
    NoMatchError
        If no image matches `variant_selection`.
    DatasetError
        If no matching image is in a compatible space, or there are only uncombined echoes.
    """
    atlas_name, is_surface = atlas.regions.atlas, atlas.kind == "surface"
    available_spaces = ", ".join(sorted({_describe_image_space(image) for image in images}))
    space_summary = f"the run's images are in {available_spaces}"
    images = [image for image in images if variant_selection.matches(image.variant)]
    if not images:
        raise NoMatchError(
            f"No image matches {variant_selection}: {space_summary}. "
            "Change --space or --bids-filter-file."
        )
    is_space_requested = "space" in variant_selection.filters
    compatible_images = [
        image
        for image in images
        if is_cifti(image.path) == is_surface
        and (
            is_surface or _is_compatible(image.variant.get("space", ""), atlas, is_space_requested)
        )
    ]
    if not compatible_images:
        hint = (
            "Run fMRIPrep with --cifti-output, or use a volume atlas."
            if is_surface
            else f"Run fMRIPrep with --output-spaces {FMRIPREP_TEMPLATE}, or use a custom atlas in "
            "one of those spaces, with --space. CIFTI data need a .dlabel.nii atlas."
        )
        raise DatasetError(
            f"No image is in a space that is compatible with atlas {atlas_name}: {space_summary}. "
            f"{hint}"
        )
    best_image = min(
        compatible_images, key=lambda image: get_variant_sort_key(image.variant, atlas.templates)
    )
    # Early versions of fMRIPrep named the combined image after its first echo, and wrote no others.
    echoes = {image.variant.get("echo") for image in compatible_images}
    if "echo" in best_image.variant and len(echoes) > 1:
        raise DatasetError(
            f"{best_image.path} is one of several echoes, and the combined image is missing. "
            "Copy the image without `echo-` from fMRIPrep's output."
        )
    return best_image


def get_space_mismatch_warning(atlas: Atlas, space: str | None) -> str | None:
    """Return a warning if `space` is compatible with `atlas` but is not one of its templates."""
    if space == PEDIATRIC_TEMPLATE and space not in atlas.templates:
        return f"The image is in a child's template, {space}, and the atlas was not made for it."
    if atlas.kind != "surface" and atlas.templates and space not in atlas.templates:
        return (
            f"The atlas is in {atlas.templates[0]} and the image in {space}, so the borders of "
            "regions can be a few millimetres off."
        )
    return None


def _is_mni(space: str) -> bool:
    return space.startswith("MNI152") or space == PEDIATRIC_TEMPLATE


def _is_compatible(space: str, atlas: Atlas, is_space_requested: bool) -> bool:
    if atlas.templates:
        return space in atlas.templates or (_is_mni(space) and _is_mni(atlas.templates[0]))
    return _is_mni(space) or (is_space_requested and atlas.is_custom)


def _describe_image_space(image: BoldImage) -> str:
    return (
        "CIFTI" if is_cifti(image.path) else format_variant(image.variant) or "the scanner's space"
    )
