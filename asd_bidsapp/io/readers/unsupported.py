"""Detection of unsupported input directories, for error messages that give the alternative."""

import re
from itertools import islice
from pathlib import Path

from asd_bidsapp.io.bids import iterate_func_files
from asd_bidsapp.io.derivatives.dataset_description import read_generator
from asd_bidsapp.io.derivatives.paths import to_bids_label

CPAC_FILE_PATTERN = re.compile(
    r"_reg-[^_]+_|_space-template_|_desc-(Mean|preproc-\d).*|movementParameters"
)
CPAC_DIRECTORY_GLOBS = ("pipeline_*/", "cpac_*/", "output/pipeline_*/", "output/cpac_*/")
MATLAB_TOOL_LAYOUTS = {
    "DPARSF": (["", "*/", "Results/*/"], "ROISignals_{subject}.mat"),
    "CONN": (["", "results/*/", "*/results/*/"], "ROI_Subject{subject}_Condition000.mat"),
}
"""The directory globs and the file pattern of each tool's time series."""
MAX_INSPECTED_FILES = 200
TABLE_OPTIONS_TEMPLATE = (
    "--input-type tables --file-pattern {} --atlases NAME --repetition-time SECONDS"
)


def is_cpac_dataset(directory: Path) -> bool:
    """Return whether `directory` contains C-PAC's outputs.

    C-PAC names its images as fMRIPrep does, but they are denoised and have no confounds files.
    """
    tool = to_bids_label(read_generator(directory)[0]).lower()
    if "cpac" in tool or "fmriprep" in tool:
        return "cpac" in tool
    return any(
        CPAC_FILE_PATTERN.search(path.name)
        for path in islice(iterate_func_files(directory, "*"), MAX_INSPECTED_FILES)
    )


def explain_unsupported_input(directory: Path) -> str | None:
    """Return an error message if `directory` has a recognised layout that no reader supports."""
    subdirectories = [
        path for pattern in CPAC_DIRECTORY_GLOBS for path in sorted(directory.glob(pattern))
    ]
    for cpac_directory in filter(is_cpac_dataset, [directory, *subdirectories]):
        options = TABLE_OPTIONS_TEMPLATE.format(_suggest_cpac_file_pattern(cpac_directory))
        return (
            f"{cpac_directory} contains C-PAC's outputs, whose images are not supported. Use that "
            f"directory as the input, and import its region time series with {options}. If it has "
            "none, run C-PAC with timeseries_extraction on."
        )
    if any(iterate_func_files(directory, "*_desc-hmc_boldref.nii*", "*_desc-coreg_boldref.nii*")):
        return (
            f"{directory} contains fMRIPrep's outputs of --level minimal or resampling, which have "
            "no preprocessed BOLD images. Run fMRIPrep again with --level full; it can reuse these "
            "outputs with --derivatives."
        )
    if any(iterate_func_files(directory, "*_desc-confounds_*.tsv")):
        return (
            f"{directory} contains fMRIPrep's confounds, but no *_desc-preproc_bold or "
            "*_bold.dtseries image; surface files (.func.gii) are not supported. Copy the images "
            "too, or run fMRIPrep with --output-spaces MNI152NLin2009cAsym."
        )
    if any(directory.glob("*atlas-*_desc-*.h5")):
        return (
            f"{directory} contains the HDF5 files of giga_connectome 0.4 or earlier, which are not "
            "supported. Run version 0.5 or later, or use the fMRIPrep directory as the input."
        )
    for tool, (directory_globs, file_pattern) in MATLAB_TOOL_LAYOUTS.items():
        for directory_glob in directory_globs:
            for path in directory.glob(directory_glob + file_pattern.format(subject="*")):
                quoted_pattern = f"'{path.parent.relative_to(directory) / file_pattern}'"
                options = TABLE_OPTIONS_TEMPLATE.format(quoted_pattern)
                return f"{directory} contains {tool}'s time series. Import them with {options}."
    return None


def _suggest_cpac_file_pattern(directory: Path) -> str:
    """Return a shell-quoted `--file-pattern` for the time series of one atlas."""
    example_path = min(
        islice(iterate_func_files(directory, "*_desc-Mean*_timeseries.1D"), MAX_INSPECTED_FILES),
        default=None,
    )
    if example_path is None:
        return "PATTERN"
    pattern = example_path.relative_to(directory).as_posix()
    for entity, name in {"sub": "subject", "ses": "session", "task": "task", "run": "run"}.items():
        pattern = re.sub(rf"(?<![a-z]){entity}-[^_/]+", f"{entity}-{{{name}}}", pattern)
    return f"'{pattern}'"
