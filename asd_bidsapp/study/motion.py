"""Head motion from the phenotypes, for time series that were imported without it."""

from collections.abc import Sequence

import pandas as pd

from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.study.cohort import exclude_subjects
from asd_bidsapp.study.phenotypes import Phenotypes
from asd_bidsapp.study.runs import MISSING_MOTION_REASON, format_motion_reason
from asd_bidsapp.study.variables import VariableResolver
from asd_bidsapp.utils.text import normalise_name

MOTION_COLUMN_ALIASES = ("mean_fd", "func_mean_fd", "fd_mean", "mean_framewise_displacement")


def add_phenotype_motion(
    cohort: pd.DataFrame, phenotypes: Phenotypes, options: StudyOptions
) -> pd.DataFrame:
    """Return `cohort` with missing `mean_fd` values filled from `phenotypes`.

    If `options.max_mean_fd` is set, exclude the subjects whose filled value exceeds it or is
    still missing.
    """
    subjects = cohort.index[cohort["mean_fd"].isna() & (cohort["runs"] > 0)]
    variables = VariableResolver(cohort.assign(mean_fd=float("nan")), phenotypes)
    motion = _read_motion(variables, options.motion_column, subjects)
    cohort = cohort.assign(mean_fd=cohort["mean_fd"].fillna(motion))
    limit = options.max_mean_fd
    if limit is None or subjects.empty:
        return cohort
    reasons = motion[motion > limit].map(lambda mean_fd: format_motion_reason(mean_fd, limit))
    reasons = reasons.astype("str").reindex(motion.index[~(motion <= limit)])
    return exclude_subjects(cohort, reasons.fillna(MISSING_MOTION_REASON))


def check_motion_options(
    options: StudyOptions, records: Sequence[RunRecord], cohort: pd.DataFrame
) -> None:
    """Raise `UsageError` if a motion option has no effect on the usable runs in `records`."""
    if options.motion_column and records and all(run.mean_fd is not None for run in records):
        raise UsageError(
            f"--motion-column {options.motion_column} has no effect, because the mean framewise "
            "displacement of every run is already recorded. Remove the option, or pass the column "
            "to --covariates."
        )
    if options.max_mean_fd is not None and not cohort["mean_fd"].count():
        raise UsageError(
            f"--max-mean-fd {options.max_mean_fd:g} cannot be applied, because head motion is "
            "unknown for every run. Specify a column of mean framewise displacement with "
            "--motion-column, or remove --max-mean-fd."
        )


def _read_motion(
    variables: VariableResolver, column_name: str | None, subjects: pd.Index
) -> pd.Series:
    """Return the mean framewise displacement of `subjects`, in millimetres."""
    aliases = set(map(normalise_name, MOTION_COLUMN_ALIASES))
    detected_names = [
        name for name in variables.phenotypes.table if normalise_name(name) in aliases
    ]
    motion = pd.Series(float("nan"), subjects)
    for name in [column_name] if column_name else detected_names:
        column = variables.find_matching_columns(name)[0][subjects].astype("str")
        values = variables.read_numbers(column.str.replace(r"(?i)(?<=\d) *mm$", "", regex=True))
        for subject, value in values[values < 0].items():
            raise DataError(
                f"The phenotypes of sub-{subject}: {value:g} in the column {name} is not a "
                "displacement. If it is a code for a missing value, write n/a."
            )
        for subject in subjects[(values - motion).abs() > 1e-3]:
            raise DataError(
                f"The columns {' and '.join(detected_names)} differ for sub-{subject}, and either "
                "could be the head motion. Choose one with --motion-column."
            )
        motion = motion.fillna(values)
    return motion
