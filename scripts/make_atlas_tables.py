"""Regenerate the packaged atlas tables.

Usage: python scripts/make_atlas_tables.py SOURCE_DIRECTORY

SOURCE_DIRECTORY contains, at any depth: the images of the registered atlases, AAL's
`aal_labels.csv`, Schaefer's `_order.txt` files, FSL's MNI Structural atlas
(`MNI-maxprob-thr0-2mm.nii.gz`), and `networks.tsv` with the network of each Power264 sphere. If a
DiFuMo or Schaefer image is missing, its table has no centres, and they are computed when the atlas
is loaded.
"""

import re
import sys
import zipfile
from collections import Counter
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn import datasets
from scipy.spatial import KDTree

from asd_bidsapp.atlases.fetch import is_valid_download
from asd_bidsapp.atlases.images import tabulate_image_regions
from asd_bidsapp.atlases.label_tables import XYZ
from asd_bidsapp.atlases.networks import (
    CEREBELLAR_NETWORK,
    LANDMARK_TABLE_PATH,
    SUBCORTICAL_NETWORK,
    look_up_groups,
    normalise_network_name,
    parse_network_from_name,
)
from asd_bidsapp.atlases.registry import (
    ATLAS_ENTRIES,
    ATLAS_ENTRIES_BY_NAME,
    FMRIPREP_TEMPLATE,
    FSL_TEMPLATE,
    AtlasEntry,
)
from asd_bidsapp.utils.images import Image

FSL_LOBE_NAMES = "caudate cerebellum frontal insula occipital parietal putamen temporal thalamus"
# The Preprocessed Connectomes Project numbers FSL's cortical region n as n01 on the right and n02
# on the left, and keeps FreeSurfer's numbers for the nuclei.
HARVARD_OXFORD_CORTICAL_NAMES = """Frontal Pole; Insular Cortex;
Superior Frontal Gyrus; Middle Frontal Gyrus;
Inferior Frontal Gyrus triangularis; Inferior Frontal Gyrus opercularis; Precentral Gyrus;
Temporal Pole; Superior Temporal Gyrus anterior; Superior Temporal Gyrus posterior;
Middle Temporal Gyrus anterior; Middle Temporal Gyrus posterior;
Middle Temporal Gyrus temporooccipital; Inferior Temporal Gyrus anterior;
Inferior Temporal Gyrus posterior; Inferior Temporal Gyrus temporooccipital; Postcentral Gyrus;
Superior Parietal Lobule; Supramarginal Gyrus anterior; Supramarginal Gyrus posterior;
Angular Gyrus; Lateral Occipital Cortex superior; Lateral Occipital Cortex inferior;
Intracalcarine Cortex; Frontal Medial Cortex; Juxtapositional Lobule Cortex; Subcallosal Cortex;
Paracingulate Gyrus; Cingulate Gyrus anterior; Cingulate Gyrus posterior; Precuneous Cortex;
Cuneal Cortex; Frontal Orbital Cortex; Parahippocampal Gyrus anterior;
Parahippocampal Gyrus posterior; Lingual Gyrus; Temporal Fusiform Cortex anterior;
Temporal Fusiform Cortex posterior; Temporal Occipital Fusiform Cortex; Occipital Fusiform Gyrus;
Frontal Operculum Cortex; Central Opercular Cortex; Parietal Operculum Cortex; Planum Polare;
Heschl Gyrus; Planum Temporale; Supracalcarine Cortex; Occipital Pole"""
HARVARD_OXFORD_NUCLEUS_LABELS = {
    "Thalamus": (49, 10),
    "Caudate": (50, 11),
    "Putamen": (51, 12),
    "Pallidum": (52, 13),
    "Hippocampus": (53, 17),
    "Amygdala": (54, 18),
    "Accumbens": (58, 26),
}
# A region belongs to the first system whose pattern matches its name.
SYSTEM_PATTERNS = {
    "cerebellum": "cerebel|vermis",
    "hypothalamus": "hypothalamus",
    **{name: name for name in ("brainstem", "thalamus", "caudate", "putamen", "pallidum")},
    "accumbens": "accumbens",
    "insula": "insula",
    "cingulate": "^cingul",
    "frontal": "frontal|precentral|paracentral|rolandic|central_oper|motor|juxta|olfactory|rectus"
    "|subcallosal|paracingulate",
    "parietal": "parietal|postcentral|supramarginal|angular|precune",
    "temporal": "temporal|^fusiform|heschl|planum|hippocamp|amygdala|unnamed",
    "occipital": "occipital|calcarine|cune|lingual",
}
SUBCORTICAL_PATTERN = (
    "brainstem|thalamus|caudate|putamen|pallid|accumbens|amygdala|^hippocamp|^pons"
)


def infer_system(region_name: str) -> str:
    """Return the anatomical system that `region_name` implies."""
    return next(
        system
        for system, pattern in SYSTEM_PATTERNS.items()
        if re.search(pattern, region_name.lower())
    )


def infer_noncortical_network(region_name: str) -> str | None:
    """Return the cerebellar or subcortical network that `region_name` implies, or None."""
    if re.match("cerebel|vermis", region_name.lower()):
        return CEREBELLAR_NETWORK
    return SUBCORTICAL_NETWORK if re.search(SUBCORTICAL_PATTERN, region_name.lower()) else None


def get_harvard_oxford_names() -> dict[int, str]:
    """Return the region name for each label of the PCP's Harvard-Oxford image."""
    cortical_labels = {
        name: (100 * number + 1, 100 * number + 2)
        for number, name in enumerate(HARVARD_OXFORD_CORTICAL_NAMES.split(";"), 1)
    }
    return {
        label: "_".join([*name.split(), side])
        for name, labels in (cortical_labels | HARVARD_OXFORD_NUCLEUS_LABELS).items()
        for label, side in zip(labels, "RL", strict=True)
    }


def read_schaefer_names(n_parcels: int, paths_by_name: Mapping[str, Path]) -> pd.Series:
    """Read the parcel names as corrected by the authors in 2019. TemplateFlow's are older."""
    path = paths_by_name[f"Schaefer2018_{n_parcels}Parcels_7Networks_order.txt"]
    return pd.read_csv(path, sep="\t", header=None, index_col=0)[1]


class LabelImage:
    """The labelled voxels of an image and their names, indexed for nearest-neighbour queries.

    All `points` have shape (n_points, 3), in millimetres.
    """

    def __init__(self, path: Path, names: Mapping[int, str] | None = None) -> None:
        image = nib.Nifti1Image.from_filename(path)
        data = np.asarray(image.dataobj).astype(int)
        self.labels = data[data > 0]
        self.points = nib.affines.apply_affine(image.affine, np.argwhere(data > 0))
        self.names = (
            pd.Series(self.labels).map(names or {}).astype("str").fillna("Unnamed").to_numpy(str)
        )
        self._half_voxel = nib.affines.voxel_sizes(image.affine).max() / 2
        self._tree = KDTree(self.points)

    def group_points_by_label(self) -> dict[int, np.ndarray]:
        """Return the voxel coordinates of each label."""
        return {label: self.points[self.labels == label] for label in np.unique(self.labels)}

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return whether each point is inside a labelled voxel."""
        return self._tree.query(points, p=np.inf)[0] <= self._half_voxel

    def find_nearest_names(self, points: np.ndarray) -> np.ndarray:
        """Return the name of the labelled voxel nearest to each point."""
        return self.names[self._tree.query(points)[1]]

    def find_name_by_overlap(self, points: np.ndarray) -> str:
        """Return the name that `points` overlap most, or the nearest if they overlap none."""
        is_inside = self.contains_points(points)
        return self.find_name_by_proximity(points[is_inside] if is_inside.any() else points)

    def find_name_by_proximity(self, points: np.ndarray) -> str:
        """Return the most frequent name among the voxels nearest to `points`."""
        indices = self._tree.query(points)[1]
        # Sorting breaks ties in favour of the lowest label.
        votes = Counter(self.names[indices[np.argsort(self.labels[indices])]])
        return str(votes.most_common(1)[0][0])


class ReferenceAtlases:
    """AAL, Harvard-Oxford, FSL's lobes, and Yeo's networks as mapped by Schaefer's parcels."""

    def __init__(self, paths_by_name: Mapping[str, Path]) -> None:
        aal = pd.read_csv(paths_by_name["aal_labels.csv"], comment="#", header=None, index_col=0)[1]
        yeo = (
            read_schaefer_names(200, paths_by_name)
            .map(parse_network_from_name)
            .map(normalise_network_name)
        )
        lobes = dict(enumerate(FSL_LOBE_NAMES.split(), 1))
        self.aal = LabelImage(paths_by_name["aal_mask_pad.nii.gz"], aal.to_dict())
        self.harvard_oxford = LabelImage(
            paths_by_name["ho_mask_pad.nii.gz"], get_harvard_oxford_names()
        )
        self.lobes = LabelImage(paths_by_name["MNI-maxprob-thr0-2mm.nii.gz"], lobes)
        schaefer_file_name = ATLAS_ENTRIES_BY_NAME["Schaefer200"].images[FSL_TEMPLATE].file_name
        self.yeo = LabelImage(paths_by_name[schaefer_file_name], yeo.to_dict())

    def assign_name(self, points: np.ndarray) -> str:
        """Name a region after the AAL region that is nearest to most of its `points`."""
        x, y, z = points.mean(axis=0)
        covered_fraction = max(
            self.aal.contains_points(points).mean(),
            self.harvard_oxford.contains_points(points).mean(),
        )
        # Neither atlas labels the hypothalamus or brainstem, on the midline below the thalamus.
        if covered_fraction < 0.55 and abs(x) < 10 and -42 < y < 0 and z < 0:
            return "Hypothalamus" if y > -12 else "Brainstem"
        return self.aal.find_name_by_proximity(points)

    def look_up_systems(self, points: np.ndarray) -> np.ndarray:
        """Return FSL's lobe at each point, unless AAL and Harvard-Oxford agree on a system."""
        aal_systems, harvard_oxford_systems = (
            pd.Series(atlas.find_nearest_names(points), dtype="category")
            .map(infer_system)
            .to_numpy(str)
            for atlas in (self.aal, self.harvard_oxford)
        )
        is_covered = self.aal.contains_points(points) | self.harvard_oxford.contains_points(points)
        return np.where(
            is_covered & (aal_systems == harvard_oxford_systems),
            aal_systems,
            self.lobes.find_nearest_names(points),
        )

    def assign_system(self, points: np.ndarray) -> str:
        """Return the most frequent system among `points`."""
        return str(pd.Series(self.look_up_systems(points)).mode()[0])

    def assign_network(self, region_name: str, points: np.ndarray) -> str:
        """Return the network that `region_name` implies, or the most overlapped Yeo network."""
        return infer_noncortical_network(region_name) or self.yeo.find_name_by_overlap(points)


OUTPUT_COLUMNS = ["name", *XYZ, "radius", "system", "network"]
NON_GREY_MATTER_PATTERN = re.compile(
    "fluid|ventricle|sinus|fornix|capsule|corona|forceps|callosum|callosal body|radiation"
    "|fasciculus|commissure"
)
LANDMARK_SPACING_MM = 10
PathsByName = Mapping[str, Path]


def sample_sphere(centre: np.ndarray, radius: float) -> np.ndarray:
    """Return the points of a 1 mm grid within a sphere."""
    offsets = np.indices((2 * int(radius) + 1,) * 3).reshape(3, -1).T - int(radius)
    return centre + offsets[np.linalg.norm(offsets, axis=1) <= radius]


def make_sphere_table(
    atlas_name: str, paths_by_name: PathsByName, reference: ReferenceAtlases
) -> pd.DataFrame:
    """Build the region table of a coordinate atlas that nilearn ships."""
    if atlas_name == "Power264":
        table = datasets.fetch_coords_power_2011().rois[XYZ]
        systems = [reference.assign_system(sample_sphere(centre, 5)) for centre in table.to_numpy()]
        table = table.assign(name=systems, system=systems, radius=5)
        declared_networks = pd.read_csv(paths_by_name["networks.tsv"], sep="\t")["network"].tolist()
    elif atlas_name == "Dosenbach160":
        atlas = datasets.fetch_coords_dosenbach_2010(ordered_regions=False)
        region_names = [label.rpartition(" ")[0].replace(" ", "_") for label in atlas.labels]
        table = atlas.rois.assign(name=region_names, system=atlas.networks, radius=5)
        declared_networks = table["system"].replace("occipital", "Occipital").tolist()
    else:
        atlas = datasets.fetch_coords_seitzman_2018(ordered_regions=False)
        table = atlas.rois.assign(name=atlas.regions, system=atlas.networks, radius=atlas.radius)
        declared_networks = table["system"].tolist()
    spheres = map(sample_sphere, table[XYZ].to_numpy(), table["radius"])
    table["network"] = [
        normalise_network_name(network) or reference.assign_network(region_name, points)
        for network, region_name, points in zip(
            declared_networks, table["name"], spheres, strict=True
        )
    ]
    table.index = pd.RangeIndex(1, len(table) + 1)
    return table.assign(name=table["name"] + "_" + table.index.astype(str))


def make_difumo_table(entry: AtlasEntry, paths_by_name: PathsByName) -> pd.DataFrame:
    """Build the region table of a DiFuMo atlas from TemplateFlow's label table."""
    name_parts = entry.images[FMRIPREP_TEMPLATE].file_name.split("_")
    table_name = "_".join([name_parts[0], *name_parts[2:]]).replace(".nii.gz", ".tsv")
    skeleton_path = distribution("templateflow").locate_file(
        "templateflow/conf/templateflow-skel.zip"
    )
    with zipfile.ZipFile(str(skeleton_path)) as archive:
        table = pd.read_csv(archive.open(f"{name_parts[0]}/{table_name}"), sep="\t", index_col=0)
    names = table["Difumo_names"]
    declared_networks = map(
        assign_difumo_network, names, table["Yeo_networks7"], table["Yeo_networks17"]
    )
    table = pd.DataFrame({"name": names, "network": list(declared_networks)})
    for path in paths_by_name.values():
        if is_valid_download(path, entry.downloads[0]):
            table[XYZ] = tabulate_image_regions(Image(path))[XYZ]
            return table.combine_first(look_up_groups(table[XYZ].to_numpy()).set_axis(table.index))
    return table


def assign_difumo_network(region_name: str, yeo7_name: str, yeo17_name: str) -> str | None:
    """Return the network of a DiFuMo component, or None if it has none.

    The authors' 7-network column uses the names of the 17 networks, so their suffixes are removed.
    """
    if infer_noncortical_network(region_name):
        return infer_noncortical_network(region_name)
    if NON_GREY_MATTER_PATTERN.search(region_name.lower()):
        return "White matter and fluid"
    yeo7_network, yeo17_network = (
        re.sub("(Cent|Peri|[ABC])$", "", yeo_name) for yeo_name in (yeo7_name, yeo17_name)
    )
    return normalise_network_name(yeo7_network) or normalise_network_name(yeo17_network)


def make_schaefer_table(entry: AtlasEntry, paths_by_name: PathsByName) -> pd.DataFrame:
    """Build the region table of a Schaefer atlas from the authors' parcel names."""
    names = read_schaefer_names(int(entry.name.removeprefix("Schaefer")), paths_by_name)
    systems = names.map(parse_network_from_name)
    table = pd.DataFrame({"name": names, "system": systems})
    table["network"] = systems.map(normalise_network_name)
    if image_path := paths_by_name.get(entry.downloads[0].file_name):
        table[XYZ] = [
            points.mean(axis=0).round(1)
            for points in LabelImage(image_path).group_points_by_label().values()
        ]
    return table


def make_parcel_table(
    entry: AtlasEntry, paths_by_name: PathsByName, reference: ReferenceAtlases
) -> pd.DataFrame:
    """Build the region table of a label image, naming its parcels from the reference atlases."""
    naming_atlas = {"AAL": reference.aal, "HarvardOxford": reference.harvard_oxford}.get(entry.name)
    rows = {}
    for label, points in (
        LabelImage(paths_by_name[entry.downloads[0].file_name]).group_points_by_label().items()
    ):
        name = (
            naming_atlas.find_name_by_overlap(points)
            if naming_atlas
            else reference.assign_name(points)
        )
        if not naming_atlas or name == "Unnamed":
            name = f"{name}_{label}"
        centre = points.mean(axis=0).round(1)
        rows[label] = [name, *centre, infer_system(name), reference.assign_network(name, points)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["name", *XYZ, "system", "network"])


def make_region_table(
    entry: AtlasEntry, paths_by_name: PathsByName, reference: ReferenceAtlases
) -> pd.DataFrame:
    """Build the region table of any registered atlas."""
    if not entry.images:
        return make_sphere_table(entry.name, paths_by_name, reference)
    if entry.name.startswith("DiFuMo"):
        return make_difumo_table(entry, paths_by_name)
    if entry.name.startswith("Schaefer"):
        return make_schaefer_table(entry, paths_by_name)
    return make_parcel_table(entry, paths_by_name, reference)


def sample_grey_matter(paths_by_name: PathsByName, reference: ReferenceAtlases) -> pd.DataFrame:
    """Return the coordinates, system and network of grey matter points on a 3 mm grid."""
    points = np.indices((61, 73, 61)).reshape(3, -1).T * 3 - [90, 126, 72]
    cortex, noncortical_points = (
        points[reference.yeo.contains_points(points)],
        points[~reference.yeo.contains_points(points)],
    )
    systems = reference.look_up_systems(cortex)
    parts = [
        _tabulate_points(cortex, system=systems, network=reference.yeo.find_nearest_names(cortex))
    ]
    # Drop points at the cortex's border with a nucleus or the cerebellum, where atlases disagree.
    parts[0] = parts[0][[infer_noncortical_network(system) is None for system in systems]]

    cerebellum = noncortical_points[reference.lobes.contains_points(noncortical_points)]
    cerebellum = cerebellum[reference.lobes.find_nearest_names(cerebellum) == "cerebellum"]
    noncortical_regions = [
        (
            "cerebellum",
            cerebellum[reference.aal.contains_points(cerebellum) | (cerebellum[:, 1] < -42)],
        )
    ]
    for parcel in reference.harvard_oxford.group_points_by_label().values():
        noncortical_regions.append((reference.harvard_oxford.find_name_by_overlap(parcel), parcel))
    for parcel in LabelImage(paths_by_name["CC400.nii.gz"]).group_points_by_label().values():
        if (name := reference.assign_name(parcel)) in ("Brainstem", "Hypothalamus"):
            noncortical_regions.append((name, parcel))
    for name, region_points in noncortical_regions:
        if network := infer_noncortical_network(name):
            parts.append(
                _tabulate_points(region_points, system=infer_system(name), network=network)
            )
    return pd.concat(parts, ignore_index=True)


def _tabulate_points(points: np.ndarray, **columns: object) -> pd.DataFrame:
    return pd.DataFrame(points, columns=XYZ).assign(**columns)


def make_landmark_table(paths_by_name: PathsByName, reference: ReferenceAtlases) -> pd.DataFrame:
    """Reduce the grey matter to the centroid of each system and network in each grid cell."""
    grey_matter_points = sample_grey_matter(paths_by_name, reference)
    cells = [grey_matter_points[axis] // LANDMARK_SPACING_MM for axis in XYZ]
    groups = grey_matter_points.groupby(
        [grey_matter_points["network"], grey_matter_points["system"], *cells]
    )[XYZ]
    centres = groups.mean()[groups.size() >= 4].round().astype(int)
    return centres.droplevel(XYZ).reset_index()[[*XYZ, "system", "network"]]


def main() -> None:
    """Regenerate every packaged table from the source directory on the command line."""
    paths_by_name = {path.name: path for path in Path(sys.argv[1]).rglob("*")}
    reference = ReferenceAtlases(paths_by_name)
    make_landmark_table(paths_by_name, reference).to_csv(LANDMARK_TABLE_PATH, sep="\t", index=False)
    for entry in ATLAS_ENTRIES:
        if not entry.table:
            table = make_region_table(entry, paths_by_name, reference).filter(OUTPUT_COLUMNS)
            table.to_csv(entry.packaged_table_path, sep="\t", index_label="index")


if __name__ == "__main__":
    main()
