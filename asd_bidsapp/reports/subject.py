"""The HTML report of a subject, assembled from the sidecars and figures of all its runs."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.manifest import read_with_checksum, write_with_checksum
from asd_bidsapp.io.derivatives.paths import (
    find_time_series_sidecars,
    format_run_name,
    get_subject_report_path,
)
from asd_bidsapp.io.derivatives.sidecar import RunRecord, read_record
from asd_bidsapp.io.derivatives.timeseries import get_record_figure_path
from asd_bidsapp.reports.core import (
    render_template,
)
from asd_bidsapp.reports.palette import get_system_colours


def write_subject_report(output_directory: Path, subject: str) -> None:
    """Write `sub-<subject>.html` from the outputs of `subject` in `output_directory`."""
    records_by_run: dict[str, dict[str, list[RunRecord]]] = defaultdict(lambda: defaultdict(list))
    records = []
    for path in find_time_series_sidecars(output_directory, subject):
        with suppress(DataError):  # a corrupt sidecar is reported by the steps that require it
            record = read_record(path)
            records.append(record)
            records_by_run[format_run_name(record.entities)][record.regions.atlas].append(record)

    def read_figure(record: RunRecord, name: str) -> bytes | None:
        if record.failed:
            return None
        return read_with_checksum(get_record_figure_path(output_directory, record, name))

    html = render_template(
        "participant.html",
        subject=subject,
        runs=records_by_run,
        records=records,
        figure=read_figure,
        legend=get_system_colours,
        run_name=format_run_name,
    )
    write_with_checksum(get_subject_report_path(output_directory, subject), html)
