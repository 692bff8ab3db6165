"""Nipype interfaces that write region time series as BIDS derivatives."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    Directory,
    File,
    InputMultiObject,
    Str,
    TraitedSpec,
    isdefined,
    traits,
)

from asd_bidsapp.config import ParticipantSettings
from asd_bidsapp.errors import DataError
from asd_bidsapp.interfaces.image_jobs import ExtractionOptions, describe_extraction
from asd_bidsapp.interfaces.jobs import Job, is_up_to_date
from asd_bidsapp.interfaces.single_run import plan_bold_file, plan_timeseries_file
from asd_bidsapp.interfaces.source_files import InputDirectory
from asd_bidsapp.io.derivatives.dataset_description import write_dataset_description
from asd_bidsapp.io.derivatives.paths import get_relmat_path
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.derivatives.timeseries import (
    RUN_FIGURES,
    get_record_figure_path,
    get_record_path,
    get_table_path,
    read_stored_record,
)
from asd_bidsapp.utils.engine.workflow import SupervisedInterface

JOB_DESCRIPTION = "a job from `plan_jobs`, which replaces all inputs except output_directory"


class _TimeSeriesInputSpec(BaseInterfaceInputSpec):
    output_directory = Directory(
        mandatory=True, resolve=True, hash_files=False, desc="root of the derivatives"
    )
    min_time = traits.Range(low=0.0, desc="as --min-time, in seconds")
    min_coverage = traits.Range(low=0.0, high=1.0, desc="as --min-coverage")


class _TimeSeriesOutputSpec(TraitedSpec):
    timeseries_files = traits.List(File(exists=True), desc="one for each output not excluded")
    relmat_files = traits.List(File(exists=True), desc="Pearson matrix of each time series")
    sidecar_files = traits.List(File(), desc="one for each output, including excluded ones")


class _TimeSeriesInterface(SupervisedInterface):
    """Runs the `job` input, or else a job that is planned from the file inputs."""

    def _plan_job(self) -> Job:
        raise NotImplementedError

    def _run_task(self) -> None:
        output_directory = Path(self.inputs.output_directory)
        job = self.inputs.job if isdefined(self.inputs.job) else self._plan_job()
        # Set first, so that the subject report also receives the sidecars of a failed job.
        self._results["sidecar_files"] = [
            str(get_record_path(output_directory, record)) for record in job.records
        ]
        if isdefined(self.inputs.job):
            job.run(output_directory)
        else:
            _run_standalone_job(job, output_directory)
        self._collect_outputs(job, output_directory)

    def _collect_outputs(self, job: Job, output_directory: Path) -> None:
        records = [read_stored_record(output_directory, planned) for planned in job.records]
        included = [record for record in records if record and not record.exclusion]
        self._results["timeseries_files"] = [
            str(get_table_path(output_directory, record)) for record in included
        ]
        self._results["relmat_files"] = [
            str(
                get_relmat_path(
                    output_directory, record.entities, record.regions.atlas, record.denoising.name
                )
            )
            for record in included
        ]

    def _get_input(self, name: str, default: object = None) -> Any:
        value = getattr(self.inputs, name)
        return value if isdefined(value) else default

    def _get_path_input(self, name: str) -> Path | None:
        value = self._get_input(name)
        return Path(value).absolute() if value else None

    def _get_record_settings(self, input_type: str) -> dict[str, object]:
        return {
            "input_type": input_type,
            "min_time": self._get_input("min_time", ParticipantSettings.min_time),
            "min_coverage": self._get_input("min_coverage", ParticipantSettings.min_coverage),
        }


def _run_standalone_job(job: Job, output_directory: Path) -> None:
    """Write the dataset description, and those outputs of `job` that are not up to date."""
    write_dataset_description(output_directory)
    input_directory = InputDirectory(job.input_directory)
    batch_id = input_directory.compute_batch_id()
    pending_records = tuple(
        replace(record, input_inode=input_directory.inode, input_batch=batch_id)
        for record in job.records
        if not _has_current_output(record, output_directory)
    )
    if pending_records:
        replace(job, records=pending_records).run(output_directory)


def _has_current_output(planned: RunRecord, output_directory: Path) -> bool:
    with suppress(DataError):  # A damaged sidecar is written again.
        record = read_stored_record(output_directory, planned)
        if record and planned.repetition_time in (None, record.repetition_time):
            return is_up_to_date(record, planned, output_directory)
    return False


class _ExtractTimeSeriesInputSpec(_TimeSeriesInputSpec):
    bold_file = File(
        exists=True, mandatory=True, xor=["job"], desc="preprocessed BOLD image, NIfTI or CIFTI"
    )
    mask_file = File(exists=True, desc="brain mask on the grid of bold_file")
    confounds_file = File(exists=True, desc="confounds table in fMRIPrep's format")
    repetition_time = traits.Range(low=0.01, high=30.0, desc="in seconds")
    atlases = InputMultiObject(Str, desc="atlas names or absolute paths")
    atlas_directory = Directory(hash_files=False, desc="as --atlas-dir")
    denoise_strategies = InputMultiObject(Str, desc="preset names or absolute paths of JSON files")
    band_pass = traits.Tuple(traits.Range(low=0.0), traits.Range(low=0.0), desc="as --band-pass")
    fd_threshold = traits.Range(low=0.0, desc="as --fd-thresh, in mm")
    dummy_scans = traits.Range(low=0, desc="as --dummy-scans")
    job = traits.Instance(Job, mandatory=True, xor=["bold_file"], nohash=True, desc=JOB_DESCRIPTION)


class _ExtractTimeSeriesOutputSpec(_TimeSeriesOutputSpec):
    figure_files = traits.List(File(exists=True), desc="SVG figures for the subject report")


class ExtractTimeSeries(_TimeSeriesInterface):
    """Extract and denoise the region time series of one BOLD image.

    Extraction and denoising share a node, because one read of the image serves every atlas and
    strategy. Outputs that are up to date are not written again, and others are replaced.

    `bold_file` needs a BIDS name. If it is in an fMRIPrep dataset, `mask_file`, `confounds_file`
    and `repetition_time` default to those of its run. `ExtractTimeSeries.help()` lists all inputs
    and outputs.
    """

    input_spec = _ExtractTimeSeriesInputSpec
    output_spec = _ExtractTimeSeriesOutputSpec

    def describe_methods(self) -> str:
        """Return the methods text for the current inputs, which need not include any file."""
        return describe_extraction(self._get_options(), self._get_record_settings("fmriprep"))

    def _get_options(self) -> ExtractionOptions:
        return ExtractionOptions(
            atlases=self._get_input("atlases", ()),
            atlas_directory=self._get_path_input("atlas_directory"),
            strategies=self._get_input("denoise_strategies", ()),
            band_pass=self._get_input("band_pass"),
            fd_threshold=self._get_input("fd_threshold"),
            dummy_scans=self._get_input("dummy_scans"),
        )

    def _plan_job(self) -> Job:
        return plan_bold_file(
            Path(self.inputs.bold_file).absolute(),
            self._get_options(),
            self._get_record_settings("fmriprep"),
            mask_file=self._get_path_input("mask_file"),
            confounds_file=self._get_path_input("confounds_file"),
            repetition_time=self._get_input("repetition_time"),
        )

    def _collect_outputs(self, job: Job, output_directory: Path) -> None:
        super()._collect_outputs(job, output_directory)
        paths = (
            get_record_figure_path(output_directory, record, figure_name)
            for record in job.records
            for figure_name in RUN_FIGURES
        )
        self._results["figure_files"] = [str(path) for path in paths if path.is_file()]


class _ImportTimeSeriesInputSpec(_TimeSeriesInputSpec):
    timeseries_file = File(
        exists=True,
        mandatory=True,
        xor=["job"],
        requires=["input_type"],
        desc="region time series, in the directory tree of its pipeline",
    )
    input_type = traits.Enum("abide-pcp", "xcpd", "giga", "halfpipe", desc="as --input-type")
    job = traits.Instance(
        Job, mandatory=True, xor=["timeseries_file"], nohash=True, desc=JOB_DESCRIPTION
    )


class ImportTimeSeries(_TimeSeriesInterface):
    """Convert one time series file of ABIDE, XCP-D, giga_connectome or HALFpipe.

    The data are not denoised again. `ImportTimeSeries.help()` lists the inputs and outputs.
    """

    input_spec = _ImportTimeSeriesInputSpec
    output_spec = _TimeSeriesOutputSpec

    def _plan_job(self) -> Job:
        return plan_timeseries_file(
            Path(self.inputs.timeseries_file).absolute(),
            self.inputs.input_type,
            self._get_record_settings(self.inputs.input_type),
        )
