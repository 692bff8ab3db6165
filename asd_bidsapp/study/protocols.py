"""Detection of acquisition and processing protocols, which stratify an analysis as sites do.

A classifier learns a repetition time or a template far more easily than a diagnosis.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import pandas as pd

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.stats.target import CASE
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.runs import SubjectRuns
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries.resampling import REPETITION_TIME_TOLERANCE

NOT_RECORDED = "not recorded"
PROTOCOL_ENTITY_TITLES = {
    "task": "task",
    "acq": "acquisition label",
    "ce": "contrast agent",
    "rec": "reconstruction label",
    "dir": "phase-encoding label",
}


def find_protocol_differences(
    subject_table: pd.DataFrame, runs_by_view: Mapping[View, Mapping[str, SubjectRuns]]
) -> pd.DataFrame:
    """Return a text column for each protocol parameter that varies within a site.

    The result has the index of `subject_table`.
    """
    values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    sites = subject_table["site"].fillna("unknown")
    for runs_by_subject in runs_by_view.values():
        records = [
            record
            for subject in subject_table.index
            for record in runs_by_subject.get(subject, SubjectRuns()).records
        ]
        subjects = [record.entities["sub"] for record in records]
        run_table = _tabulate_run_parameters(records).set_axis(subjects)
        for parameter, column in run_table.items():
            if column.nunique() > 1:  # per view, because atlases may use different templates
                for subject, value in column.items():
                    values[str(parameter)][str(subject)].add(value)

    parameters = {}
    for parameter, values_by_subject in values.items():
        column = pd.Series(
            {subject: " and ".join(sorted(texts)) for subject, texts in values_by_subject.items()}
        )
        column = column.reindex(subject_table.index, fill_value=NOT_RECORDED)
        # Mostly unique values identify scans, not protocols.
        is_shared = column.duplicated(keep=False).mean() >= 0.5
        if is_shared and column.groupby(sites).nunique().max() > 1:
            parameters[parameter] = column
    return pd.DataFrame(parameters, subject_table.index)


def format_protocol_names(parameters: pd.DataFrame) -> pd.Series:
    """Return each subject's protocol, such as "repetition time 2 s"; NaN if no parameter varies."""
    protocol_names = [
        "; ".join(f"{parameter} {value}" for parameter, value in row.items()) or None
        for _, row in parameters.iterrows()
    ]
    return pd.Series(protocol_names, parameters.index, dtype="str")


def add_joint_protocols(
    subject_table: pd.DataFrame, runs_by_view: Mapping[View, Mapping[str, SubjectRuns]]
) -> pd.DataFrame:
    """Return `subject_table` with the protocols that distinguish its own subjects."""
    parameters = find_protocol_differences(subject_table, runs_by_view)
    return subject_table.assign(protocol=format_protocol_names(parameters))


def check_protocol_confounding(
    subject_table: pd.DataFrame, parameters: pd.DataFrame, case_name: str
) -> None:
    """Raise `DataError` if no combination of site and protocol has both a case and a control.

    A diagnosis that is confounded with the site alone is accepted, since the verdict reports it.
    """

    def has_mixed_stratum(columns: Iterable[str]) -> bool:
        sites = subject_table["site"].fillna("unknown")
        strata = [sites, *(parameters[column] for column in columns)]
        return bool((subject_table["label"].groupby(strata).nunique() > 1).any())

    if has_mixed_stratum(parameters) or not has_mixed_stratum([]):
        return
    confounded_names = [name for name in parameters if not has_mixed_stratum([name])]
    is_case = subject_table["label"] == CASE
    differences = "; ".join(
        f"{name} is {format_list(parameters.loc[is_case, name].unique(), 3)} for {case_name} and "
        f"{format_list(parameters.loc[~is_case, name].unique(), 3)} for controls"
        for name in confounded_names or list(parameters)
    )
    raise DataError(
        f"No case has the same protocol as a control of the same site: {differences}. A model "
        "would learn the protocol instead of the diagnosis. Process all subjects identically "
        "(--space selects the template), or add cases and controls that share a protocol."
    )


def _tabulate_run_parameters(records: list[RunRecord]) -> pd.DataFrame:
    time_labels = _format_repetition_times(record.repetition_time for record in records)
    rows = [
        {
            "repetition time": time_labels.get(record.repetition_time),
            "template": record.space,
            **{
                title: record.entities.get(entity, "none").lower()
                for entity, title in PROTOCOL_ENTITY_TITLES.items()
            },
            **record.acquisition,
        }
        for record in records
    ]
    return pd.DataFrame(rows, dtype=object).fillna(NOT_RECORDED)


def _format_repetition_times(repetition_times: Iterable[float | None]) -> dict[float | None, str]:
    """Map each time to a label. Times that differ only by rounding get that of the shortest."""
    labels: dict[float | None, str] = {}
    shortest_time = 0.0
    for time in sorted(filter(None, set(repetition_times))):
        if time > shortest_time * REPETITION_TIME_TOLERANCE:
            shortest_time = time
        labels[time] = f"{shortest_time:.3g} s"
    return labels
