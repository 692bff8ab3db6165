"""The top-level files of a derivative dataset, such as `dataset_description.json`.

Users' additions to them are preserved.
"""

import os
from pathlib import Path
from typing import Any

from asd_bidsapp import __version__
from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.manifest import write_with_checksum
from asd_bidsapp.io.derivatives.paths import (
    BIDSIGNORE_FILE,
    BIDSIGNORE_PATTERNS,
    CITATION_FILE,
    DATASET_DESCRIPTION_FILE,
    README_FILE,
)
from asd_bidsapp.utils.filesystem import path_exists, read_json, write_file, write_json

APP_NAME = "asd-bidsapp"
README_TEXT = f"""\
# Outputs of {APP_NAME}

`sub-*/` holds each run's denoised region time series and their Pearson matrix, with sidecars that
say how they were made. `group/` holds the classifiers that were trained on them, and their reports.
These are research results: they do not diagnose anyone.
"""
CITATION_TEXT = f"""\
These results were made with {APP_NAME} {__version__}. It builds on Nipype (Gorgolewski et al. 2011,
Frontiers in Neuroinformatics 5:13), PyBIDS (Yarkoni et al. 2019, Journal of Open Source Software
4:1294), NiBabel, Nilearn (Abraham et al. 2014, Frontiers in Neuroinformatics 8:14), scikit-learn
(Pedregosa et al. 2011, Journal of Machine Learning Research 12:2825) and PyTorch (Paszke et al.
2019, Advances in Neural Information Processing Systems 32).

The methods depend on the settings. They are written out, with the citations and licences of the
atlases, in each report and under `Methods` in the sidecar of each time series.
"""


def read_generator(dataset_directory: Path) -> tuple[str, str]:
    """Return the name and version of the tool that generated a dataset, or empty strings."""
    return next(iter(_read_generators(dataset_directory)), ("", ""))


def describe_pipeline(dataset_directory: Path) -> str:
    """Describe the tool that generated a dataset, preceded by any fMRIPrep that it declares."""
    tools = _read_generators(dataset_directory)
    upstream_tools = [tool for tool in tools[1:] if "fmriprep" in tool[0].lower()]
    return ", then ".join(
        f"{name} {version}".strip() for name, version in upstream_tools + tools[:1]
    )


def _read_generators(dataset_directory: Path) -> list[tuple[str, str]]:
    if not (dataset_directory / DATASET_DESCRIPTION_FILE).exists():
        return []
    content = read_json(dataset_directory / DATASET_DESCRIPTION_FILE)
    tools = content.get("GeneratedBy") or [content.get("PipelineDescription")]
    return [
        (str(tool.get("Name", "")), str(tool.get("Version", "")))
        for tool in (tools if isinstance(tools, list) else [])
        if isinstance(tool, dict)
    ]


def check_output_directory(output_directory: Path) -> None:
    """Raise `UsageError` if `output_directory` contains a dataset from another tool."""
    if path_exists(output_directory / DATASET_DESCRIPTION_FILE) and APP_NAME not in dict(
        _read_generators(output_directory)
    ):
        raise UsageError(
            f"{output_directory} contains another dataset, which the outputs would be mixed with. "
            "Choose a separate output directory, such as "
            f"{output_directory / 'derivatives' / APP_NAME}."
        )


def write_dataset_description(output_directory: Path, methods: str = "") -> None:
    """Write the missing top-level files, and record the current version.

    If `methods` is not empty, `CITATION.md` is rewritten to include it.
    """
    check_output_directory(output_directory)
    _record_version(output_directory / DATASET_DESCRIPTION_FILE)
    if methods:
        title = "## Methods of the latest extraction"
        write_with_checksum(
            output_directory / CITATION_FILE, f"{CITATION_TEXT}\n{title}\n\n{methods}\n"
        )
    elif not path_exists(output_directory / CITATION_FILE):
        write_with_checksum(output_directory / CITATION_FILE, CITATION_TEXT)
    bidsignore = "".join(f"{pattern}\n" for pattern in BIDSIGNORE_PATTERNS)
    for name, content in {
        BIDSIGNORE_FILE: bidsignore,
        README_FILE: README_TEXT,
    }.items():
        if not path_exists(output_directory / name):
            write_file(output_directory / name, content)


def _record_version(path: Path) -> None:
    app_entry = {"Name": APP_NAME, "Version": __version__, **get_container_metadata()}
    if not path_exists(path):
        description: dict[str, Any] = {
            "Name": f"{APP_NAME}: region time series, connectomes and classifiers",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [app_entry],
            "HowToAcknowledge": f"See {CITATION_FILE}, and the methods in each report.",
        }
        write_json(path, description)
        return
    description = read_json(path)
    for tool in description.get("GeneratedBy") or []:
        is_outdated = (
            isinstance(tool, dict) and tool.get("Name") == APP_NAME and tool | app_entry != tool
        )
        if is_outdated and not path.is_symlink():
            tool.update(app_entry)
            write_json(path, description)


def get_container_metadata() -> dict[str, dict[str, str]]:
    """Return the `Container` entry of `GeneratedBy`, or an empty dict outside a container.

    The Docker and Singularity recipes both set `ASD_BIDSAPP_IMAGE`.
    """
    if not (image := os.environ.get("ASD_BIDSAPP_IMAGE")):
        return {}
    # Singularity can also run the Docker image, so the type depends on the runtime.
    is_singularity = os.environ.keys() & {"SINGULARITY_CONTAINER", "APPTAINER_CONTAINER"}
    return {"Container": {"Type": "singularity" if is_singularity else "docker", "Tag": image}}
