"""The Nipype interface that writes a subject's HTML report."""

from pathlib import Path

from nipype.interfaces.base import BaseInterfaceInputSpec, File, InputMultiObject, TraitedSpec

from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.paths import get_subject_report_path
from asd_bidsapp.io.entities import get_run_entities
from asd_bidsapp.reports.subject import write_subject_report
from asd_bidsapp.utils.engine.workflow import SupervisedInterface


class _SubjectReportInputSpec(BaseInterfaceInputSpec):
    sidecar_files = InputMultiObject(File(), mandatory=True, desc="time series sidecars")


class _SubjectReportOutputSpec(TraitedSpec):
    report_file = File(desc="sub-<label>.html, in the output directory")


class SubjectReport(SupervisedInterface):
    """Write the HTML report of the subject to which `sidecar_files` belong.

    The report covers all outputs of that subject in the output directory, including earlier ones.
    Its path is the output `report_file`.
    """

    input_spec = _SubjectReportInputSpec
    output_spec = _SubjectReportOutputSpec

    def _run_task(self) -> None:
        sidecar_files = self.inputs.sidecar_files
        subject_directories = {_get_subject_directory(Path(path)) for path in sidecar_files}
        if len(subject_directories) != 1:
            raise UsageError(
                f"sidecar_files are in {len(subject_directories)} subject directories. "
                "Use one SubjectReport for each subject."
            )
        (subject_directory,) = subject_directories
        output_directory = subject_directory.parent
        subject = subject_directory.name.removeprefix("sub-")
        write_subject_report(output_directory, subject)
        self._results["report_file"] = str(get_subject_report_path(output_directory, subject))


def _get_subject_directory(sidecar_file: Path) -> Path:
    directory_name = f"sub-{get_run_entities(sidecar_file).get('sub')}"
    for directory in sidecar_file.absolute().parents[1:3]:
        if directory.name == directory_name:
            return directory
    raise UsageError(
        f"sidecar_files contains {sidecar_file}, which is not in sub-<label>/[ses-<label>/]func/. "
        "Pass the sidecar_files output of ExtractTimeSeries."
    )
