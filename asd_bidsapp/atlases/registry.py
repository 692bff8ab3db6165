"""The registry of named atlases.

To register an atlas, add it to `ATLAS_ENTRIES` and add its table to `tables/`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

PACKAGED_TABLE_DIRECTORY = Path(__file__).with_name("tables")
FSL_TEMPLATE = "MNI152NLin6Asym"
FMRIPREP_TEMPLATE = "MNI152NLin2009cAsym"


@dataclass(frozen=True)
class Download:
    """A remote atlas file."""

    url: str
    checksum: str | None
    """In the form "<algorithm>:<hex digest>". If None, only the file name is verified."""
    member: str | None = None
    """The path to extract, if `url` is a zip archive."""
    earlier_checksums: tuple[str, ...] = ()
    """Checksums of versions with identical voxels. TemplateFlow rewrites headers in place."""

    @property
    def file_name(self) -> str:
        """The name under which the file is installed."""
        return (self.member or self.url).rpartition("/")[2]


@dataclass(frozen=True)
class AtlasEntry:
    """The metadata and remote files of a registered atlas."""

    name: str
    citation: str
    licence: str
    images: Mapping[str, Download] = field(default_factory=dict)
    """The image for each template. Empty for a coordinate atlas."""
    table: Download | None = None
    """The label table, if it is not packaged."""
    aliases: tuple[str, ...] = ()
    networks: Literal["authors", "computed", "mixed"] = "computed"
    """The source of the network assignments. "mixed" is computed where the authors give none."""

    @property
    def downloads(self) -> list[Download]:
        """All remote files: the images, then the label table if there is one."""
        return [*self.images.values(), *filter(None, [self.table])]

    @property
    def packaged_table_path(self) -> Path:
        """The path of the packaged region table, which exists only if `table` is None."""
        return PACKAGED_TABLE_DIRECTORY / f"{self.name}.tsv"


def _make_pcp_downloads(file_name: str, sha256: str) -> dict[str, Download]:
    """Return the images of an atlas from the Preprocessed Connectomes Project, by template."""
    url = (
        "https://raw.githubusercontent.com/preprocessed-connectomes-project/abide/"
        f"fda1ec5d3f53eb97d94352e779f37c3ce46caee1/preprocessing/resources/abide_rois/{file_name}"
    )
    return {FSL_TEMPLATE: Download(url, f"sha256:{sha256}")}


def _make_templateflow_downloads(
    name_suffix: str, md5_by_template: Mapping[str, str]
) -> dict[str, Download]:
    url_pattern = "https://templateflow.s3.amazonaws.com/tpl-{0}/tpl-{0}_{1}.nii.gz"
    return {
        template: Download(url_pattern.format(template, name_suffix), f"md5:{md5}")
        for template, md5 in md5_by_template.items()
    }


def _make_schaefer_entry(n_parcels: int, fsl_md5: str, fmriprep_md5: str) -> AtlasEntry:
    return AtlasEntry(
        f"Schaefer{n_parcels}",
        "Schaefer et al. 2018, Cerebral Cortex 28:3095",
        "MIT",
        _make_templateflow_downloads(
            f"res-01_atlas-Schaefer2018_desc-{n_parcels}Parcels7Networks_dseg",
            {FSL_TEMPLATE: fsl_md5, FMRIPREP_TEMPLATE: fmriprep_md5},
        ),
        # The names that giga_connectome uses, before and since its version 0.6
        aliases=(
            f"Schaefer20187Networks{n_parcels}Parcels",
            f"Schaefer2018{n_parcels}Parcels7Networks",
        ),
        networks="authors",
    )


def _make_difumo_entry(n_components: int, md5: str, earlier_md5: str) -> AtlasEntry:
    name_suffix = f"res-02_atlas-DiFuMo_desc-{n_components}dimensions_probseg"
    (download,) = _make_templateflow_downloads(name_suffix, {FMRIPREP_TEMPLATE: md5}).values()
    return AtlasEntry(
        f"DiFuMo{n_components}",
        "Dadi et al. 2020, NeuroImage 221:117126",
        NON_COMMERCIAL_LICENCE,
        {FMRIPREP_TEMPLATE: replace(download, earlier_checksums=(f"md5:{earlier_md5}",))},
        aliases=(f"DiFuMo{n_components}dimensions", *(["DiFuMo"] if n_components == 64 else [])),
        networks="mixed",
    )


NON_COMMERCIAL_LICENCE = "free for non-commercial research"
UNSPECIFIED_LICENCE = "published coordinates, with no licence stated"
CRADDOCK_CITATION = "Craddock et al. 2012, Human Brain Mapping 33:1914"
MSDL_ARCHIVE_URL = "https://team.inria.fr/parietal/files/2015/01/MSDL_rois.zip"

ATLAS_ENTRIES = (
    AtlasEntry(
        "CC200",
        CRADDOCK_CITATION,
        "CC BY-NC-SA",
        _make_pcp_downloads(
            "CC200.nii.gz", "dd444ad89dd6b84ab44555eb8b319cb52661612e3f318905fc75466090b8e626"
        ),
    ),
    AtlasEntry(
        "CC400",
        CRADDOCK_CITATION,
        "CC BY-NC-SA",
        _make_pcp_downloads(
            "CC400.nii.gz", "8c52b70ffb92ac710325533ad320274437aad27e0d8af3e47bd0d00b84fc32dc"
        ),
    ),
    AtlasEntry(
        "AAL",
        "Tzourio-Mazoyer et al. 2002, NeuroImage 15:273",
        "GPL",
        _make_pcp_downloads(
            "aal_mask_pad.nii.gz",
            "80b39158662ad6de8f4948ee5e8a62a3d66e522defad48061fcc834496fdc8cb",
        ),
    ),
    AtlasEntry(
        "HarvardOxford",
        "Desikan et al. 2006, NeuroImage 31:968",
        "FSL's licence",
        _make_pcp_downloads(
            "ho_mask_pad.nii.gz", "e2ef01f7394a5d0dde7c8cd57f8cc72079b2115b4180d6466aafb0831e08f8c1"
        ),
        aliases=("ho",),
    ),
    _make_schaefer_entry(
        100, "9de61cdbe081339f9a9f9c668cef7ea8", "91732aae8643bfa7c05515c92156f7d7"
    ),
    _make_schaefer_entry(
        200, "fb62794d18fd1a965d1b3ee87b07338e", "f58c39f48ed0caefb5a1794fb76dc8f4"
    ),
    _make_schaefer_entry(
        400, "b1f215cf0894e6d0c5a1d6ff068e2c8b", "5b3c081760b2e464d8dbf7696af73185"
    ),
    AtlasEntry(
        "MSDL",
        "Varoquaux et al. 2011, Information Processing in Medical Imaging 22:562",
        NON_COMMERCIAL_LICENCE,
        {FSL_TEMPLATE: Download(MSDL_ARCHIVE_URL, None, "MSDL_rois/msdl_rois.nii")},
        Download(MSDL_ARCHIVE_URL, None, "MSDL_rois/msdl_rois_labels.csv"),
        networks="authors",
    ),
    _make_difumo_entry(64, "fb4656d2f834ddf812d93cf0866ada8e", "fc55f0cc33cc34be6cc91b1159e1c97d"),
    _make_difumo_entry(128, "c4065f38128e064fb4519bb05577b979", "18adff3747a4d032a9666139f4e3bfd2"),
    _make_difumo_entry(256, "edf3b8ba2b001870e821aebaa57bf37b", "7ac81a8be0a75b9b497a32edca4ff397"),
    AtlasEntry(
        "Power264", "Power et al. 2011, Neuron 72:665", UNSPECIFIED_LICENCE, networks="mixed"
    ),
    AtlasEntry(
        "Dosenbach160",
        "Dosenbach et al. 2010, Science 329:1358",
        UNSPECIFIED_LICENCE,
        networks="authors",
    ),
    AtlasEntry(
        "Seitzman300",
        "Seitzman et al. 2020, NeuroImage 206:116290",
        UNSPECIFIED_LICENCE,
        networks="mixed",
    ),
)
ATLAS_ENTRIES_BY_NAME = {entry.name: entry for entry in ATLAS_ENTRIES}


def find_atlas_entry(name: str) -> AtlasEntry | None:
    """Return the entry with this name or alias, ignoring case, hyphens and underscores."""
    normalised_name = name.casefold().replace("-", "").replace("_", "")
    for entry in ATLAS_ENTRIES:
        if normalised_name in map(str.casefold, (entry.name, *entry.aliases)):
            return entry
    return None
