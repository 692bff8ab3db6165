"""Input files of other pipelines, and participant-level planning without the command."""

import json
from pathlib import Path

import numpy as np

from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.workflows.jobs import plan_jobs
from tests.support.fmriprep import make_noise, read_output_sidecar, write_tsv

SCANNER_METADATA = {
    "Manufacturer": "Siemens",
    "ManufacturersModelName": "Prisma_fit",
    "MagneticFieldStrength": 3,
    "DeviceSerialNumber": "1234",
    "EchoTime": 0.03,
    "PhaseEncodingDirection": "j",
}
SCANNER_DESCRIPTION = "Siemens Prisma Fit 3 T, serial 1234"
BASIC_REGRESSORS = ["trans_x", "trans_x_derivative1", "csf"]


def plan_records(input_directory, **options):
    """Return the planned output records. `options` are fields of `ParticipantSettings`."""
    settings = ParticipantSettings(
        bids_dir=input_directory, output_dir=input_directory / "out", **options
    )
    return [record for job in plan_jobs(settings)[1] for record in job.records]


def run_jobs(input_directory, output_directory, **options):
    """Plan and run every job in this process, without a workflow. The first error propagates."""
    settings = ParticipantSettings(bids_dir=input_directory, output_dir=output_directory, **options)
    for job in plan_jobs(settings)[1]:
        job.run(output_directory)


def group_subjects_by_denoising(output_directory):
    """Return the concatenated subject labels of each denoising identity, as in ["ab", "c"]."""
    labels_by_identity = {}
    for subject_directory in sorted(output_directory.glob("sub-*/")):
        sidecar = read_output_sidecar(output_directory, f"{subject_directory.name}_*")
        labels = labels_by_identity.setdefault(sidecar["Denoising"]["Identity"], [])
        labels.append(subject_directory.name.removeprefix("sub-"))
    return ["".join(labels) for labels in labels_by_identity.values()]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def create_broken_links(directory, names):
    """Create each file as a dangling symbolic link, as in a DataLad clone before `datalad get`."""
    parent_names = {str(parent) for name in names for parent in Path(name).parents}
    for name in set(names) - parent_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).symlink_to("absent")


def create_image_links(directory, variants):
    """Create a dangling BOLD image of sub-01 for each variant, such as `space-T1w`."""
    stem = "sub-01/func/sub-01_task-rest"
    create_broken_links(
        directory, [f"{stem}_{variant}_desc-preproc_bold.nii.gz" for variant in variants]
    )


def create_links_from_listing(test_data_directory, listing_name, directory):
    """Recreate the listing of a real dataset in `directory`, and return its relative paths."""
    names = (test_data_directory / f"samples/listings/{listing_name}.txt").read_text().split()
    create_broken_links(directory, names)
    return names


def add_xcpd_run(input_directory, run_name, values, entities="seg-Toy_stat-mean", column_suffix=""):
    """Write the time series and outliers of a run of sub-a, and return their common path prefix."""
    stem = input_directory / "sub-a/func" / run_name
    columns = {f"R{index}{column_suffix}": column for index, column in enumerate(values.T)}
    write_tsv(Path(f"{stem}_space-fsLR_{entities}_timeseries.tsv"), columns)
    outliers = {f"framewise_displacement{column_suffix}": [0] * len(values)}
    write_tsv(Path(f"{stem}_outliers.tsv"), outliers)
    return stem


def add_xcpd_subject(
    input_directory, subject, regressors, fd_threshold=0.3, design_suffix="design", motion_suffix=""
):
    """Write a run with a design table, as XCP-D 0.10 and later do."""
    stem = input_directory / f"sub-{subject}/func/sub-{subject}_task-rest"
    values = np.random.default_rng(ord(subject)).normal(size=(80, 3))
    write_tsv(Path(f"{stem}_space-fsLR_seg-4S_stat-mean_timeseries.tsv"), values)
    metadata = {"RepetitionTime": 2} | SCANNER_METADATA
    write_json(Path(f"{stem}_space-fsLR_desc-denoised_bold.json"), metadata)
    write_tsv(Path(f"{stem}_{design_suffix}.tsv"), dict.fromkeys(regressors, make_noise(80)))
    motion_columns = ["framewise_displacement", f"framewise_displacement{motion_suffix}"]
    write_tsv(Path(f"{stem}_motion.tsv"), dict.fromkeys(motion_columns, np.full(80, 0.1)))
    if fd_threshold:
        write_tsv(Path(f"{stem}_outliers.tsv"), {"framewise_displacement": np.zeros(80)})
        outlier_metadata = {"framewise_displacement": {"Threshold": fd_threshold}}
        write_json(Path(f"{stem}_outliers.json"), outlier_metadata)


def add_halfpipe_subject(input_directory, subject, regressors):
    """Write a time series table and its sidecar, as HALFpipe does."""
    stem = input_directory / f"sub-{subject}/func/sub-{subject}_task-rest_feature-c_atlas-custom"
    metadata = {"Setting": {"ConfoundsRemoval": regressors}} | SCANNER_METADATA
    write_json(Path(f"{stem}_timeseries.json"), metadata)
    np.savetxt(f"{stem}_timeseries.tsv", make_noise(40, 6), delimiter="\t")
