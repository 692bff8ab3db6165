"""The names of functional networks, and the lobe and network at MNI coordinates."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.registry import PACKAGED_TABLE_DIRECTORY
from asd_bidsapp.utils.text import normalise_name

UNKNOWN_GROUP = "unknown"
SUBCORTICAL_NETWORK = "Subcortical"
CEREBELLAR_NETWORK = "Cerebellum"

# The canonical name of each network, and its abbreviations in published atlases.
NETWORK_ALIASES = {
    "Visual": ("Vis",),
    "Somatomotor": ("SomMot", "Sensorimotor", "Motor"),
    "Dorsal attention": ("DorsAttn", "D Att", "DAN"),
    "Salience / ventral attention": ("SalVentAttn",),
    "Limbic": (),
    "Frontoparietal": ("Cont", "FPN"),
    "Default mode": ("Default", "DMN"),
    SUBCORTICAL_NETWORK: ("Subcortex", "Basal"),
    CEREBELLAR_NETWORK: ("Cerebellar", "Cereb"),
    # Yeo's 17 networks
    "Central visual": ("VisCent",),
    "Peripheral visual": ("VisPeri",),
    "Temporoparietal": ("TempPar",),
    # The Power, Dosenbach and Seitzman atlases
    "Auditory": ("Aud",),
    "Cingulo-opercular": (),
    "Salience": (),
    "Ventral attention": ("VAN",),
    "Somatomotor (hand)": (),
    "Somatomotor (mouth)": (),
    "Somatomotor (dorsal)": (),
    "Somatomotor (lateral)": (),
    "Memory retrieval": (),
    "Medial temporal": ("MedialTemporalLobe",),
    "Parietomedial": (),
    # The MSDL atlas
    "Primary visual": ("Striate",),
    "Secondary visual": ("Vis Sec",),
    "Posterior occipital": ("Occ post",),
    "Left ventral attention": ("L V Att",),
    "Right ventral attention": ("R V Att",),
    "Dorsal posterior cingulate": ("Dors PCC",),
    "Cingulo-insular": ("Cing-Ins",),
    "Anterior intraparietal": ("Ant IPS",),
}
_NETWORK_BY_ALIAS = {
    normalise_name(alias): name
    for name, aliases in NETWORK_ALIASES.items()
    for alias in (name, *aliases)
}
_UNASSIGNED_NAMES = frozenset(
    map(normalise_name, [UNKNOWN_GROUP, "none", "unassigned", "uncertain", "no network found"])
)
_ANATOMICAL_NAME_PATTERN = re.compile(
    "(frontal|parietal|temporal|occipital|insular?|cingulate|caudate|putamen|pallidum"
    "|accumbens|(hypo)?thalamus|hippocampus|amygdala|cerebellum|brainstem|cortex|diencephalon)"
    "(ventral)?(left|right)?"
)


def normalise_network_name(network: str) -> str | None:
    """Return the canonical name of `network`, or None if it means that none is assigned.

    An unrecognised name is returned unchanged.
    """
    if normalise_name(network) in _UNASSIGNED_NAMES:
        return None
    subnetwork_match = re.fullmatch("(.+[a-z])([ABC])", network)  # such as DefaultA
    if subnetwork_match and normalise_name(subnetwork_match[1]) in _NETWORK_BY_ALIAS:
        return f"{_NETWORK_BY_ALIAS[normalise_name(subnetwork_match[1])]} {subnetwork_match[2]}"
    return _NETWORK_BY_ALIAS.get(normalise_name(network), network)


def parse_network_from_name(region_name: str) -> str | None:
    """Return the network in a Schaefer-style name: `Vis` for `7Networks_LH_Vis_1`."""
    match = re.match(r"\d+Networks_[LR]H_([^_]+)", region_name)
    return match[1] if match else None


def are_anatomical_groups(groups: Iterable[str]) -> bool:
    """Return whether the region `groups` of an atlas are lobes and nuclei, rather than networks."""
    normalised_names = {
        normalise_name(group).removesuffix("lobe") for group in groups
    } - _UNASSIGNED_NAMES
    return normalised_names >= {"frontal", "parietal"} or all(
        map(_ANATOMICAL_NAME_PATTERN.fullmatch, normalised_names)
    )


def get_structure_network(structure: str) -> str | None:
    """Return the network of a CIFTI structure such as `thalamus left`, or None for the cortex."""
    if "cortex" in structure or not _ANATOMICAL_NAME_PATTERN.fullmatch(normalise_name(structure)):
        return None
    return CEREBELLAR_NETWORK if "cerebellum" in structure else SUBCORTICAL_NETWORK


LANDMARK_TABLE_PATH = PACKAGED_TABLE_DIRECTORY / "landmarks.tsv"
"""Grey matter points with their lobe and Yeo network, from `scripts/make_atlas_tables.py`."""
MAX_LANDMARK_DISTANCE_MM = 15.0
"""A point that is farther than this from every landmark is outside the brain."""


@cache
def _load_landmarks() -> tuple[Any, pd.DataFrame]:
    """Return a k-d tree of the landmarks, and their `system` and `network`."""
    from scipy.spatial import KDTree  # deferred: slow to import, and registered atlases skip it

    table = pd.read_csv(LANDMARK_TABLE_PATH, sep="\t")
    return KDTree(table[["x", "y", "z"]]), table[["system", "network"]]


def look_up_groups(points: np.ndarray) -> pd.DataFrame:
    """Return the `system` and `network` of the landmark nearest to each point.

    `points` has shape (n_points, 3), in MNI millimetres. The result is NaN for a point that is not
    finite or is outside the brain.
    """
    is_finite = np.isfinite(points).all(axis=1)
    if not is_finite.any():
        return pd.DataFrame(index=range(len(points)), columns=["system", "network"])
    tree, table = _load_landmarks()
    indices = np.full(len(points), -1)
    indices[is_finite] = tree.query(
        points[is_finite], distance_upper_bound=MAX_LANDMARK_DISTANCE_MM
    )[1]
    return table.reindex(indices).reset_index(drop=True)


def find_majority_groups(points: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """Return the most frequent `system` and `network` among the `points` of each label."""
    groups = look_up_groups(points)
    votes = {name: pd.crosstab(labels, column) for name, column in groups.items()}
    return pd.DataFrame({name: counts.T.idxmax() for name, counts in votes.items() if counts.size})
