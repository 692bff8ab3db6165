"""Reader of fMRIPrep's outputs from version 1.2, the first with BIDS derivative names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path

from asd_bidsapp.errors import DatasetError
from asd_bidsapp.io.bids import NIFTI_EXTENSIONS, Dataset, FunctionalLayout, iterate_func_files
from asd_bidsapp.io.derivatives.dataset_description import describe_pipeline, read_generator
from asd_bidsapp.io.derivatives.paths import get_file_entities
from asd_bidsapp.io.entities import get_run_entities, get_variant_entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.metadata import describe_acquisition, is_timing_uneven, parse_repetition_time
from asd_bidsapp.io.readers.unsupported import is_cpac_dataset
from asd_bidsapp.io.runs import BoldImage, ImageRun, Run
from asd_bidsapp.utils.filesystem import find_first_existing
from asd_bidsapp.utils.images import is_cifti

IMAGE_GLOBS = "*_desc-preproc_bold.nii*", "*_bold.dtseries.nii"
LEGACY_GLOBS = "*_bold_space-*_preproc.nii*", "*_bold_confounds.tsv"
"""File names before version 1.2."""
UNSUPPORTED_VERSION_MESSAGE = (
    "comes from fMRIPrep 1.1 or earlier, which is not supported. Run fMRIPrep 1.2 or later."
)
INDEXED_NAME_PATTERNS = (
    r"_(desc-preproc_bold|desc-brain_mask|boldref)\.nii(\.gz)?",
    r"_bold\.dtseries\.nii",
    r"_desc-confounds_\w+\.tsv",
)
XCPD_IMAGE_PATTERN = re.compile(r"_desc-(denoised|interpolated)")
SPACE_ENTITIES = ("space", "cohort", "res", "den")

EntityKey = frozenset[tuple[str, str]]


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` contains fMRIPrep's outputs, of any version."""
    # XCP-D's CIFTI files have the same suffix and extension as fMRIPrep's.
    files = iterate_func_files(directory, *IMAGE_GLOBS, *LEGACY_GLOBS)
    has_images = any(not XCPD_IMAGE_PATTERN.search(path.name) for path in files)
    return has_images and not is_cpac_dataset(directory)


def find_runs(dataset: Dataset, selection: Selection) -> list[Run]:
    """Return the selected runs, each with all variants of its magnitude image."""
    layout = FunctionalLayout(dataset, selection, INDEXED_NAME_PATTERNS)
    image_paths = layout.find_files(suffix="bold", extension=[*NIFTI_EXTENSIONS, ".dtseries.nii"])
    if not image_paths and not any(iterate_func_files(dataset.directory, *IMAGE_GLOBS)):
        raise DatasetError(f"{dataset.directory} {UNSUPPORTED_VERSION_MESSAGE}")
    file_index = _FmriprepFileIndex(layout, describe_pipeline(dataset.directory))
    images_by_run = defaultdict(list)
    for path in image_paths:
        if get_file_entities(path).get("part", "mag") == "mag":
            image = file_index.create_bold_image(path)
            images_by_run[tuple(_identify_run(image).items())].append(image)
    methods_text = _format_methods_text(*read_generator(dataset.directory))
    return [
        ImageRun(entities=dict(run), images=tuple(images_by_run[run]), methods_text=methods_text)
        for run in images_by_run
    ]


def _identify_run(image: BoldImage) -> dict[str, str]:
    """Return the run entities, restoring the `part-mag` that only CIFTI file names omit."""
    entities = get_run_entities(image.path)
    if image.confounds and "part" in get_file_entities(image.confounds):
        entities["part"] = "mag"
    return entities


def _format_methods_text(tool: str, version: str) -> str:
    if tool and "fmriprep" not in tool.lower():
        return f"The data were made by {tool}, in the format of fMRIPrep."
    release = f"fMRIPrep {version}".strip()
    return (
        f"The data were preprocessed with {release} (Esteban et al. 2019, Nature Methods 16:111)."
    )


class _FmriprepFileIndex:
    """Look-up of the mask, reference image, confounds and metadata of each BOLD image."""

    def __init__(self, layout: FunctionalLayout, preprocessing: str) -> None:
        self._layout, self._preprocessing = layout, preprocessing
        self._masks = _index_by_entities(layout.find_files(suffix="mask"))
        self._references = _index_by_entities(layout.find_files(suffix="boldref", desc=None))
        # Before version 20.2, the suffix of the confounds was `regressors`.
        self._confounds = _index_by_entities(layout.find_files(suffix=["regressors", "timeseries"]))

    def create_bold_image(self, path: Path) -> BoldImage:
        """Collect an image's files. A missing mask or confounds file gets its expected path."""
        stem = path.name.partition("_bold.")[0]
        sidecar = find_first_existing(
            path.with_name(f"{stem}_bold.json"), path.with_name(f"{stem}_bold.dtseries.json")
        )
        metadata = self._layout.get_metadata(path, sidecar)
        confounds = self._get_confounds_path(path)
        return BoldImage(
            path=path,
            variant=get_variant_entities(path),
            mask=None if is_cifti(path) else self._get_mask_path(path),
            reference=_find_associated_file(self._references, path),
            sidecar=sidecar,
            confounds=confounds,
            confounds_sidecar=find_first_existing(confounds.with_suffix(".json")),
            repetition_time=parse_repetition_time(metadata),
            has_uneven_timing=is_timing_uneven(metadata),
            acquisition=describe_acquisition(metadata, self._preprocessing),
        )

    def _get_mask_path(self, image_path: Path) -> Path:
        mask_path = _find_associated_file(self._masks, image_path)
        return mask_path or self._layout.build_path(image_path, desc="brain", suffix="mask")

    def _get_confounds_path(self, image_path: Path) -> Path:
        # One confounds file serves every space.
        confounds_path = _find_associated_file(self._confounds, image_path, *SPACE_ENTITIES)
        return confounds_path or self._layout.build_path(
            image_path,
            space=None,
            cohort=None,
            desc="confounds",
            suffix="timeseries",
            extension=".tsv",
        )


def _find_associated_file(
    files: Mapping[EntityKey, Path], image_path: Path, *ignored_entities: str
) -> Path | None:
    """Return the file in `files` whose entities match those of `image_path`."""
    entities = get_file_entities(image_path)
    base_key = _make_entity_key(image_path, "echo", "part", *ignored_entities)
    # Some versions put `echo-1` or `part-mag` in the names of only some files of a run.
    echoes = [entities["echo"], None] if "echo" in entities else [None, "1"]
    parts = ["mag", None] if "part" in entities else [None, "mag"]
    for echo, part in product(echoes, parts):
        extra_pairs = {(key, value) for key, value in (("echo", echo), ("part", part)) if value}
        if path := files.get(base_key | extra_pairs):
            return path
    return None


def _make_entity_key(path: Path, *ignored_entities: str) -> EntityKey:
    pairs = get_file_entities(path).items()
    return frozenset((key, value) for key, value in pairs if key not in ("desc", *ignored_entities))


def _index_by_entities(sorted_paths: Iterable[Path]) -> dict[EntityKey, Path]:
    """Index files by entities. Among equal keys the last wins, which is the newer convention."""
    return {_make_entity_key(path): path for path in sorted_paths}
