"""The entities that identify a run, and those that distinguish its files."""

from collections.abc import Mapping
from pathlib import Path

from asd_bidsapp.io.derivatives.paths import get_file_entities

Entities = Mapping[str, str]

RUN_ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "part")
VARIANT_ENTITIES = ("echo", "space", "cohort", "res", "den")
"""Entities that distinguish the images of one run. A variant is a mapping of their values."""
PYBIDS_ENTITY_NAMES = {
    "sub": "subject",
    "ses": "session",
    "acq": "acquisition",
    "ce": "ceagent",
    "rec": "reconstruction",
    "dir": "direction",
    "res": "resolution",
    "den": "density",
}
"""The long names that pybids and fMRIPrep's filter files use."""
_DERIVATIVE_ENTITIES = ("desc", "atlas", "seg", "stat", "meas", "scale", "feature", "setting")


def get_run_entities(path: Path) -> dict[str, str]:
    """Return the entities that identify the run of an input file, including non-standard ones."""
    excluded_keys = (*VARIANT_ENTITIES, *_DERIVATIVE_ENTITIES)
    return {
        key: value for key, value in get_file_entities(path).items() if key not in excluded_keys
    }


def get_variant_entities(path: Path) -> dict[str, str]:
    """Return a file's `VARIANT_ENTITIES`. `space-MNIInfant+2` gives that space and cohort 2."""
    entities = get_file_entities(path)
    template, _, cohort = entities.get("space", "").partition("+")
    if cohort:
        entities |= {"space": template, "cohort": cohort}
    return {key: entities[key] for key in VARIANT_ENTITIES if key in entities}


def build_sibling_path(path: Path, name_suffix: str, *excluded_keys: str) -> Path:
    """Return `path` without the entities in `excluded_keys`, and ending in `name_suffix`."""
    name_parts = [
        f"{key}-{value}"
        for key, value in get_file_entities(path).items()
        if key not in excluded_keys
    ]
    return path.with_name("_".join([*name_parts, name_suffix]))
