"""The registry of input types, and the detection of a directory's type.

To add a type, write a module that implements `InputType` and list it in `INPUT_TYPES`.
"""

from pathlib import Path
from typing import Protocol

from asd_bidsapp.errors import DatasetError, MissingInputError, UsageError
from asd_bidsapp.io.bids import Dataset, iterate_func_files
from asd_bidsapp.io.derivatives.dataset_description import APP_NAME, read_generator
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.readers import abide, fmriprep, halfpipe
from asd_bidsapp.io.readers import giga_connectome as giga
from asd_bidsapp.io.readers import xcp_d as xcpd
from asd_bidsapp.io.readers.unsupported import explain_unsupported_input
from asd_bidsapp.io.runs import Run


class InputType(Protocol):
    """The functions that a reader module defines."""

    def is_dataset(self, directory: Path) -> bool:
        """Return whether `directory` is the top level of a dataset of this type. Must be fast."""

    def find_runs(self, dataset: Dataset, selection: Selection) -> list[Run]:
        """Return the selected runs, without reading their data."""


# If a dataset has several of these types, the first is used.
INPUT_TYPES: dict[str, InputType] = {
    "fmriprep": fmriprep,
    "abide-pcp": abide,
    "xcpd": xcpd,
    "giga": giga,
    "halfpipe": halfpipe,
}
TABLES_INPUT_TYPE = "tables"
"""The type of arbitrary time series tables. It cannot be detected, and needs `TableOptions`."""
READER_VERSIONS = {TABLES_INPUT_TYPE: 2, "xcpd": 2, "giga": 2}
"""Increment a version when a fix changes what a reader returns, to invalidate its outputs."""


def get_reader_version(record: RunRecord) -> int:
    """Return the current version of the reader for the input type of `record`."""
    return READER_VERSIONS.get(record.settings.get("input_type", ""), 1)


def locate_dataset(
    bids_dir: Path, derivatives: Path | None, input_type: str | None
) -> tuple[str, Dataset]:
    """Return the input type and the dataset.

    Search `derivatives`, or `bids_dir` if that is None, and then its conventional subdirectories.
    If `input_type` is None, detect it.
    """
    if input_type not in (None, *INPUT_TYPES, TABLES_INPUT_TYPE):
        valid_types = ", ".join([*INPUT_TYPES, TABLES_INPUT_TYPE])
        raise UsageError(f"Unknown --input-type '{input_type}'. Use {valid_types}.")
    input_directory = derivatives or bids_dir
    if not input_directory.is_dir():
        raise MissingInputError(
            f"There is no directory {input_directory}. Check the path and any container mount."
        )
    if input_type == TABLES_INPUT_TYPE:
        return TABLES_INPUT_TYPE, Dataset(input_directory)
    subdirectories = _list_derivative_directories(input_directory)
    for candidates in ([input_directory], subdirectories):
        for name in [input_type] if input_type else INPUT_TYPES:
            matches = [path for path in candidates if INPUT_TYPES[name].is_dataset(path)]
            if len(matches) > 1:
                raise UsageError(
                    f"{input_directory} has several {name} directories: "
                    f"{', '.join(map(str, matches))}. Choose one with --derivatives."
                )
            if matches:
                return name, Dataset(matches[0], _find_raw_dataset(matches[0], bids_dir))
    if read_generator(input_directory)[0] == APP_NAME:
        raise DatasetError(
            f"{input_directory} contains the outputs of {APP_NAME}. "
            "The first argument must be the input directory."
        )
    for message in filter(None, map(explain_unsupported_input, [input_directory, *subdirectories])):
        raise DatasetError(message)
    raise DatasetError(
        f"{input_directory} has no runs of the type {input_type or ', '.join(INPUT_TYPES)}, at its "
        "top level or under derivatives/. Preprocess raw scans with fMRIPrep first, and give its "
        "output directory with --derivatives. ABIDE's files must be in directories such as "
        "cpac/filt_global. For other tables of region time series, use --input-type tables."
    )


def _list_derivative_directories(input_directory: Path) -> list[Path]:
    # Older versions, and XCP-D's multiverse layout, write to a subdirectory named after the tool.
    tool_directories = "fmriprep", "xcp_d", "xcp_d-*"
    patterns = [*tool_directories, "derivatives", "derivatives/[!.]*"]
    patterns += [f"derivatives/[!.]*/{name}" for name in tool_directories]
    return [
        path
        for pattern in patterns
        for path in sorted(input_directory.glob(pattern))
        if path.is_dir()
    ]


def _find_raw_dataset(derivatives: Path, bids_dir: Path) -> Path | None:
    """Search `bids_dir`, the dataset that contains `derivatives`, and then its `sourcedata`."""
    ancestors = [
        path.parent
        for path in (derivatives, *derivatives.parents[:2])
        if path.name == "derivatives"
    ]
    for path in (
        bids_dir,
        *ancestors,
        derivatives / "sourcedata" / "raw",
        derivatives / "sourcedata",
    ):
        if path != derivatives and any(iterate_func_files(path, "*_bold.json", "*_bold.nii*")):
            return path
    return None
