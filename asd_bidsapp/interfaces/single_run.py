"""Job planning from file names, for interfaces that are embedded in another workflow.

The readers are those of the command, so the outputs are the same, and either can resume the other.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from asd_bidsapp.errors import DatasetError, MissingInputError, UsageError
from asd_bidsapp.interfaces.image_jobs import ExtractionOptions, plan_extraction_jobs
from asd_bidsapp.interfaces.jobs import Job, plan_import_job
from asd_bidsapp.io.entities import get_run_entities, get_variant_entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.metadata import describe_acquisition, is_timing_uneven, parse_repetition_time
from asd_bidsapp.io.readers.detection import INPUT_TYPES, locate_dataset
from asd_bidsapp.io.runs import BoldImage, ImageRun, PrecomputedTimeSeries, Run
from asd_bidsapp.utils.filesystem import find_first_existing, path_exists, read_json_or_empty

UNKNOWN_PREPROCESSING = "The data were preprocessed with other software."


def plan_bold_file(
    bold_file: Path,
    options: ExtractionOptions,
    record_settings: Mapping[str, object],
    *,
    mask_file: Path | None = None,
    confounds_file: Path | None = None,
    repetition_time: float | None = None,
) -> Job:
    """Return the job that extracts time series from `bold_file`.

    The keyword arguments override the files and metadata of the dataset that contains `bold_file`.
    """
    if "sub" not in get_run_entities(bold_file):
        raise UsageError(
            f"bold_file={bold_file} has no subject entity, from which the outputs are named. Use a "
            "BIDS name, such as sub-01_task-rest_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz."
        )
    input_directory, run = _find_image_run(bold_file)
    bold = run.images[0]
    bold = replace(
        bold, mask=mask_file or bold.mask, repetition_time=repetition_time or bold.repetition_time
    )
    if confounds_file:
        confounds_sidecar = find_first_existing(confounds_file.with_suffix(".json"))
        bold = replace(bold, confounds=confounds_file, confounds_sidecar=confounds_sidecar)
    if bold.confounds is None:
        raise UsageError(
            f"confounds_file is not set, and bold_file={bold_file} is not in an fMRIPrep dataset. "
            "Set confounds_file to a table in fMRIPrep's format."
        )
    # Passing an image selects its space, as --space does.
    options = replace(options, image_selection=Selection({"space": (bold.variant.get("space"),)}))
    (job,) = plan_extraction_jobs(
        [replace(run, images=(bold,))], input_directory, options, record_settings
    )
    return job


def plan_timeseries_file(
    timeseries_file: Path, input_type: str, record_settings: Mapping[str, object]
) -> Job:
    """Return the job that imports `timeseries_file`, which is in a dataset of `input_type`."""
    input_directory, runs = _find_dataset_runs(timeseries_file, input_type)
    for run in runs:
        if isinstance(run, PrecomputedTimeSeries) and run.sources[0] == timeseries_file:
            return plan_import_job(run, input_directory, record_settings)
    raise DatasetError(
        f"timeseries_file={timeseries_file} is not a time series that input_type={input_type} "
        "imports. Check input_type, and leave the file in the directory tree of its pipeline."
    )


def _find_image_run(bold_file: Path) -> tuple[Path, ImageRun]:
    """Return the input directory, and a run whose only image is `bold_file`."""
    input_directory, runs = _find_dataset_runs(bold_file, "fmriprep")
    for run in (run for run in runs if isinstance(run, ImageRun)):
        for bold in run.images:
            if bold.path == bold_file:
                return input_directory, replace(run, images=(bold,))
    # The file is outside a dataset, as the output of an upstream node is.
    sidecar = find_first_existing(bold_file.with_name(f"{bold_file.name.partition('.')[0]}.json"))
    metadata = read_json_or_empty(sidecar)
    bold = BoldImage(
        path=bold_file,
        variant=get_variant_entities(bold_file),
        sidecar=sidecar,
        repetition_time=parse_repetition_time(metadata),
        has_uneven_timing=is_timing_uneven(metadata),
        acquisition=describe_acquisition(metadata, ""),
    )
    run = ImageRun(
        entities=get_run_entities(bold_file), images=(bold,), methods_text=UNKNOWN_PREPROCESSING
    )
    return input_directory, run


def _find_dataset_runs(path: Path, input_type: str) -> tuple[Path, list[Run]]:
    """Return the dataset that contains `path` and its subject's runs, or `path.parent` and []."""
    if not path_exists(path):
        raise MissingInputError(f"{path} does not exist. Check the path.")
    subject = get_run_entities(path).get("sub")
    selection = Selection({"sub": (subject,)} if subject else {})
    # The deepest layout is sub-<label>/ses-<label>/func/task-<label>/.
    for directory in path.parents[:5]:
        if INPUT_TYPES[input_type].is_dataset(directory):
            dataset = locate_dataset(directory, None, input_type)[1]
            return directory, INPUT_TYPES[input_type].find_runs(dataset, selection)
    return path.parent, []
