"""The `Regions` of an atlas, which the group level needs, and the `Atlas` with its geometry."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

Point = tuple[float, float, float]


class Regions(Struct, frozen=True, kw_only=True, rename="pascal"):
    """The regions of an atlas in label order, as stored in sidecars and saved models."""

    atlas: str
    identity: str
    """Identifies the parcellation, independently of the grid, template or extraction tool."""
    names: tuple[str, ...]
    """Unique region names, used as the column names of the time series."""
    centres: tuple[Point | None, ...]
    """MNI coordinates in millimetres, or None where unknown."""
    systems: tuple[str, ...]
    """The lobe or nucleus of each region, or its group as spelled in the atlas's label table."""
    networks: tuple[str, ...] = ()
    """The functional network of each region. Empty in release 0.1.0: see `upgrade_regions`."""
    citation: str = ""
    licence: str = ""
    training_subjects: tuple[str, ...] = field(default=(), name="LearnedFrom")
    """The subjects whose images a learned atlas was fitted to. They must not be in a test set."""

    def is_aligned_with(self, other: "Regions") -> bool:
        """Return whether each column index is the same region in both, regardless of names."""
        return self.identity == other.identity and len(self.names) == len(other.names)


AtlasKind = Literal["labels", "maps", "spheres", "surface"]

EXTRACTION_DESCRIPTIONS = {
    "labels": "as the mean of each region, after nearest-neighbour resampling of the atlas",
    "maps": "by a least-squares fit of all maps to each volume, after their linear resampling",
    "spheres": "as the mean in a sphere of radius {radii} mm around each coordinate",
    "surface": "as the mean of each region's grayordinates",
}


@dataclass(frozen=True, kw_only=True)
class Atlas:
    """An atlas that can be projected onto the grid or mesh of an image."""

    regions: Regions
    kind: AtlasKind
    labels: tuple[int, ...]
    """The integer label of each region, which is its value in a label image."""
    files: tuple[tuple[str | None, Path], ...] = ()
    """(template, path) pairs. The template is None if it is unknown."""
    radii: tuple[float, ...] = ()
    """The radius of each sphere in millimetres. Empty for other kinds of atlas."""
    is_custom: bool = False
    """Whether the atlas is a user's file that is not in the registry."""
    subject: str | None = None
    """The subject label of a subject-specific atlas, which applies only to that subject."""

    @property
    def templates(self) -> list[str]:
        """The templates for which the atlas has a file."""
        return [template for template, _ in self.files if template]

    @property
    def extraction_description(self) -> str:
        """A phrase for the methods text that says how region signals are computed from voxels."""
        radii = " or ".join(f"{radius:g}" for radius in sorted(set(self.radii)))
        return EXTRACTION_DESCRIPTIONS[self.kind].format(radii=radii)

    def select_template(self, space: str | None) -> str | None:
        """Return `space` if the atlas has a file in it, otherwise the first template, if any."""
        return space if space in self.templates else next(iter(self.templates), None)
