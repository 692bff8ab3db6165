"""File and metadata queries through pybids, indexing only the selected subjects."""

import json
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from asd_bidsapp.io.derivatives.paths import list_subjects
from asd_bidsapp.io.entities import get_run_entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.utils.filesystem import path_exists, read_bytes_or_empty, read_json_or_empty

logger = logging.getLogger(__name__)

NIFTI_EXTENSIONS = [".nii.gz", ".nii"]
BOLD_SIDECAR_PATTERN = r"bold\.json"
# nipreps.json reads `density` from `res-`, and ends a name at its first dot, as in `Scrubbing.5`.
ENTITY_PATTERN_OVERRIDES = {
    "density": r"_den-([a-zA-Z0-9+]+)",
    "suffix": r"[_/]([a-zA-Z0-9]+)\.[^/_]+$",
    "extension": r"[_/][a-zA-Z0-9]+(\.[^/_]+)$",
}


@dataclass(frozen=True)
class Dataset:
    """The directory of preprocessed data, and that of its raw dataset if it is available."""

    directory: Path
    raw_directory: Path | None = None
    atlas_dir: Path | None = None
    """The value of `--atlas-dir`, which may contain the upstream pipeline's atlas copies."""


def iterate_func_files(directory: Path, *patterns: str) -> Iterator[Path]:
    """Yield the files in `func` directories that match glob `patterns`, without resolving links.

    The search is lazy, so that testing for any match is fast.
    """
    for subject_directory in directory.glob("sub-*"):
        for pattern in patterns:
            yield from subject_directory.glob(f"func/{pattern}")
            yield from subject_directory.glob(f"ses-*/func/{pattern}")


class FunctionalLayout:
    """A pybids index of the functional files of the selected runs.

    Indexing is slow, so it is restricted to the selected subjects. Of their files, it covers the
    inheritable BOLD sidecars, and names that end in one of the regular expressions `name_patterns`.
    """

    def __init__(
        self, dataset: Dataset, selection: Selection, name_patterns: Sequence[str]
    ) -> None:
        from bids.layout import BIDSLayout, BIDSLayoutIndexer  # slow, and not needed for ABIDE

        selection = selection.resolve_subjects(list_subjects(dataset.directory))
        self._dataset, self._selection = dataset, selection
        requested_subjects = selection.filters.get("sub", ("*",))
        labels = ["*"] if "*" in requested_subjects else list(filter(None, requested_subjects))
        directories = _list_inheritance_directories(dataset.directory, labels)
        sidecars = [path for directory in directories for path in directory.glob("*bold.json")]
        func_sidecars = [
            path for directory in directories for path in directory.glob("func/*bold.json")
        ]
        if not all(map(_has_matching_image, func_sidecars)):
            sidecars, name_patterns = (
                sidecars + func_sidecars,
                [*name_patterns, BOLD_SIDECAR_PATTERN],
            )
        ignore_patterns = [_build_ignore_pattern(labels, name_patterns)]
        for sidecar in filter(_is_unindexable, sidecars):
            logger.debug("Ignoring %s for metadata inheritance: pybids cannot index it.", sidecar)
            ignore_patterns.append(
                re.compile(re.escape(f"/{sidecar.relative_to(dataset.directory)}") + "$")
            )
        self._has_inherited_metadata = bool(sidecars)
        indexer = BIDSLayoutIndexer(
            ignore=ignore_patterns, index_metadata=self._has_inherited_metadata, suffix="bold"
        )
        with warnings.catch_warnings(action="ignore"):  # about associations between files
            self._layout = BIDSLayout(
                dataset.directory, validate=False, config=[_load_pybids_config()], indexer=indexer
            )

    def find_files(self, **query: object) -> list[Path]:
        """Return the sorted files of the selected runs that match a `BIDSLayout.get` query."""
        files = self._layout.get(return_type="file", **self._selection.to_query(), **query)
        paths = [
            self._dataset.directory / Path(file).relative_to(self._layout.root) for file in files
        ]
        return sorted(path for path in paths if path.name.startswith("sub-"))

    def build_path(self, path: Path, **entity_overrides: str | None) -> Path:
        """Return the path that fMRIPrep would write for `path` with `entity_overrides` applied."""
        entities = self._layout.parse_file_entities(self._to_layout_path(path)) | entity_overrides
        file = self._layout.build_path({"task": "unnamed"} | entities, validate=False)
        return path.with_name(Path(file).name)

    def get_metadata(self, path: Path, sidecar: Path | None) -> dict[str, Any]:
        """Merge the metadata of the raw run, inherited metadata and `sidecar`; the last wins."""
        raw_metadata = self._raw_metadata.get(frozenset(get_run_entities(path).items()), {})
        inherited_metadata = (
            self._layout.get_metadata(self._to_layout_path(path))
            if self._has_inherited_metadata
            else {}
        )
        return {**raw_metadata, **inherited_metadata, **read_json_or_empty(sidecar)}

    def _to_layout_path(self, path: Path) -> str:
        return str(Path(self._layout.root) / path.relative_to(self._dataset.directory))

    @cached_property
    def _raw_metadata(self) -> dict[frozenset[tuple[str, str]], dict[str, Any]]:
        if self._dataset.raw_directory is None:
            return {}
        raw_layout = FunctionalLayout(
            Dataset(self._dataset.raw_directory), self._selection, [r"_bold\.nii(\.gz)?"]
        )
        # A run is represented by its first echo, or by its sidecar if the image was deleted.
        path_by_run: dict[frozenset[tuple[str, str]], Path] = {}
        for extension in (NIFTI_EXTENSIONS, ".json"):
            for path in raw_layout.find_files(suffix="bold", extension=extension):
                path_by_run.setdefault(frozenset(get_run_entities(path).items()), path)
        return {
            run: raw_layout.get_metadata(
                path, path.with_name(f"{path.name.partition('.')[0]}.json")
            )
            for run, path in path_by_run.items()
        }


@cache
def _load_pybids_config() -> dict[str, Any]:
    """Return fMRIPrep's entities and path patterns, without the slow import of niworkflows."""
    path = distribution("niworkflows").locate_file("niworkflows/data/nipreps.json")
    config = json.loads(path.read_text())
    path_patterns = [
        pattern
        for pattern in config["default_path_patterns"]
        if "<func>" in pattern and re.search(r"suffix<(bold|mask|timeseries)\b", pattern)
    ]
    # Each entity adds to pybids' start-up time, so keep only those that these patterns use.
    entity_names = set(re.findall(r"\{(\w+)", "".join(path_patterns)))
    entities = [entity for entity in config["entities"] if entity["name"] in entity_names]
    for entity in entities:
        # The lookahead restricts matches to the file name, excluding parent directories.
        entity["pattern"] = (
            ENTITY_PATTERN_OVERRIDES.get(entity["name"], entity["pattern"]) + "(?=[^/]*$)"
        )
    return {"name": config["name"], "entities": entities, "default_path_patterns": path_patterns}


def _build_ignore_pattern(labels: Sequence[str], name_patterns: Sequence[str]) -> re.Pattern[str]:
    """Match every path except the files to index and their parent directories."""
    subject = "[^/.]+" if labels == ["*"] else "|".join(map(re.escape, labels))
    func = rf"/func(/task-[^/.]+)?(/sub-[^/]*({'|'.join(name_patterns)}))?"
    sidecar = rf"/[^/.]*{BOLD_SIDECAR_PATTERN}"
    include_pattern = rf"/\.?|{sidecar}|/sub-({subject})(/ses-[^/]+)?({func}|{sidecar})?"
    return re.compile(rf"^(?!({include_pattern})$)")


def _list_inheritance_directories(input_directory: Path, labels: Sequence[str]) -> list[Path]:
    """Return `input_directory`, and the subject and session directories of `labels`."""
    directories = [input_directory]
    for label in labels:
        for subject_directory in input_directory.glob(f"sub-{label}/"):
            directories += [subject_directory, *subject_directory.glob("ses-*/")]
    return directories


def _has_matching_image(sidecar: Path) -> bool:
    return any(
        path_exists(sidecar.with_suffix(extension))
        for extension in (*NIFTI_EXTENSIONS, ".dtseries.nii")
    )


def _is_unindexable(sidecar: Path) -> bool:
    """Return whether `sidecar` would abort pybids' indexing, and so fail every other run.

    Such a file is corrupt, is not fetched, or has a key that can contradict an entity in its name,
    as `space` does in old CIFTI sidecars.
    """
    entity_names = {entity["name"] for entity in _load_pybids_config()["entities"]}
    content = read_json_or_empty(sidecar)
    is_utf8_without_bom = read_bytes_or_empty(sidecar).lstrip().startswith(b"{")
    return not content or not is_utf8_without_bom or bool(content.keys() & entity_names)
