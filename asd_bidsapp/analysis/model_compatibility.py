"""Match a new cohort to a saved model's atlases, denoising, sampling and phenotype coding."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from asd_bidsapp.config import StudyOptions
from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.io.derivatives.saved_model import SavedMember, SavedModel
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.pass_band import get_pass_band
from asd_bidsapp.models.transforms import build_covariate_design
from asd_bidsapp.study.columns import format_list
from asd_bidsapp.study.runs import read_representative_record
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.timing import Samplings, list_run_lengths, require_repetition_times
from asd_bidsapp.study.variables import to_cohort_column, to_variable_name
from asd_bidsapp.study.views import OutputIndex, View, select_all_views
from asd_bidsapp.timeseries.resampling import REPETITION_TIME_TOLERANCE, Sampling
from asd_bidsapp.utils.numbers import parse_numbers


def check_model_options(model: SavedModel, options: StudyOptions) -> None:
    """Raise `UsageError` if one of `options` contradicts `model`."""
    if options.window_length not in (None, model.window):
        raise UsageError(
            f"--window-length {options.window_length} cannot be applied: the model was trained on "
            f"windows of {model.window} volumes. Omit the option."
        )
    if options.target_column and not model.target_name:
        raise UsageError(
            f"--target-column has no effect, because the model classifies {model.case_name}. To "
            f"relate its score to {options.target_column}, use --correlate."
        )
    if options.correlate and model.target_name:
        raise UsageError(
            f"--correlate has no effect, because the model predicts {model.target_name}. To "
            "validate it against a column, use --target-column."
        )


def match_views(
    model: SavedModel, output_index: OutputIndex, options: StudyOptions, allow_mismatch: bool
) -> tuple[list[SavedMember], list[View], list[str]]:
    """Find a view with the same atlas and denoising for each member of `model`.

    If no member has one, `allow_mismatch` accepts views that differ in their denoising.

    Returns
    -------
    members : list of SavedMember
        The members that have a view.
    views : list of View
        The view of each of `members`.
    notes : list of str
        Report sentences about different denoising and omitted members.

    Raises
    ------
    DataError
        If no member has a view.
    """
    views = select_all_views(
        output_index.sidecars_by_view, options.atlases, options.denoise_strategy
    )
    records_by_view = {
        view: read_representative_record(output_index.sidecars_by_view[view]) for view in views
    }
    matches = _match_members(model.members, records_by_view, require_same_denoising=True)
    notes = []
    if not matches:
        matches = _match_members(model.members, records_by_view, require_same_denoising=False)
        if not (matches and allow_mismatch):
            raise _create_view_mismatch_error(
                model, records_by_view, output_index, options, has_matching_atlas=bool(matches)
            )
        member, view = matches[0]
        notes.append(
            f"The model was trained on series denoised with {member.denoising.name}, and these "
            f"were denoised with {records_by_view[view].denoising.name}. Its scores may not carry "
            "over."
        )
    if len(matches) < len(model.members):
        notes.append(
            f"{len(matches)} of the model's {len(model.members)} members have their atlas and "
            "denoising here, and the scores are theirs."
        )
    return [member for member, _ in matches], [view for _, view in matches], notes


def _match_members(
    members: Sequence[SavedMember],
    records_by_view: Mapping[View, RunRecord],
    require_same_denoising: bool,
) -> list[tuple[SavedMember, View]]:
    """Pair each member with its first compatible view, and omit those that have none."""

    def is_compatible(member: SavedMember, record: RunRecord) -> bool:
        has_same_denoising = _is_same_denoising(member.denoising, record.denoising)
        has_same_regions = member.regions.is_aligned_with(record.regions)
        return has_same_regions and (has_same_denoising or not require_same_denoising)

    pairs = []
    for member in members:
        views = [view for view, record in records_by_view.items() if is_compatible(member, record)]
        pairs += [(member, view) for view in views[:1]]
    return pairs


def _is_same_denoising(expected: Denoising, actual: Denoising) -> bool:
    # Model format 1 stores only the part of another tool's identity that precedes the slash.
    return expected.identity in (actual.identity, actual.identity.partition("/")[0])


def _create_view_mismatch_error(
    model: SavedModel,
    records_by_view: Mapping[View, RunRecord],
    output_index: OutputIndex,
    options: StudyOptions,
    has_matching_atlas: bool,
) -> DataError:
    member = model.members[0]
    if member.denoising.options:
        directories = [str(options.bids_dir or "BIDS_DIR"), str(output_index.output_directory)]
        arguments = ["--atlases", member.regions.atlas, *member.denoising.options]
        command = shlex.join(["asd-bidsapp", *directories, "participant", *arguments])
        hint = f"Extract matching time series with:\n  {command}"
    else:
        hint = "Extract the time series with the tool and settings that produced the training data."
    if has_matching_atlas:
        hint += "\nOr accept the difference with --allow-mismatch."
    return DataError(
        f"The model needs another {'denoising strategy' if has_matching_atlas else 'atlas'}: it "
        f"was trained on {member.regions.atlas} ({member.denoising.name}), and "
        f"{output_index.output_directory} has {', '.join(map(str, records_by_view))}. {hint}"
    )


def apply_model_timing(
    study: Study, model: SavedModel, views: Sequence[View], min_samples: int
) -> tuple[Study, list[str]]:
    """Return `study` with the model's samplings and a window, and notes on any mismatch.

    `views` has one view for each member. `min_samples` is the longest window of a member.
    """
    samplings: Samplings = {}
    for member, view in zip(model.members, views, strict=True):
        sampling, records = member.sampling if member.recipe else None, study.get_records(view)
        if sampling and not study.options.allow_mismatch:
            require_repetition_times(records, "the model")
        pass_bands = {
            get_pass_band(member.denoising),
            *(get_pass_band(record.denoising) for record in records),
        }
        if sampling and len(pass_bands) > 1:
            sampling = replace(sampling, native_range=None)
        samplings.setdefault(view, sampling)

    study = replace(study, samplings=samplings)
    window = min(*list_run_lengths(study, study.people.index), model.window)
    if not study.options.allow_mismatch:
        window = max(window, min_samples)
    return replace(study, window=window), _list_timing_notes(study, model)


def has_pass_band(repetition_times: pd.Series, sampling: Sampling) -> pd.Series:
    """Return whether each repetition time is short enough for the band of `sampling`."""
    return 0.5 / repetition_times * REPETITION_TIME_TOLERANCE >= sampling.low_pass


def _list_timing_notes(study: Study, model: SavedModel) -> list[str]:
    member, repetition_times = model.members[0], study.people["repetition_time"].astype(float)
    if member.recipe is None:
        return []
    if member.sampling is None:
        return ["The model's repetition time is unknown, so these series were not resampled to it."]
    notes = []
    if count := repetition_times.isna().sum():
        notes.append(
            f"The repetition time of {count:,} participants is unknown, and was taken to be the "
            f"model's {member.sampling.interval:g} s."
        )
    if count := (~has_pass_band(repetition_times.dropna(), member.sampling)).sum():
        notes.append(
            f"{count:,} participants were sampled too slowly for the model's band, which reaches "
            f"{member.sampling.low_pass:.3g} Hz. Train a model with --band-pass 0.01 0.1 for them."
        )
    return notes


STUDY_SPECIFIC_VARIABLES = ("site", "protocol")


def check_model_variables(model: SavedModel, subjects: pd.DataFrame) -> list[str]:
    """Return a report note for each variable of `model` that has new categories in `subjects`.

    Raises
    ------
    DataError
        If a numeric variable has text, or no value of a categorical one occurred in training.
    """
    design_columns = model.design_columns
    notes = []
    for name in dict.fromkeys(["sex", "diagnosis", *map(to_cohort_column, model.variables)]):
        values = subjects[name].dropna()
        indicator_columns = [column for column in design_columns if column.startswith(f"{name}=")]
        if name in design_columns and parse_numbers(values.astype(str)).isna().any():
            raise _create_coding_error(name, "numbers", values)
        if not indicator_columns or values.empty or name in STUDY_SPECIFIC_VARIABLES:
            continue
        is_new_category = (
            build_covariate_design(subjects.loc[values.index], indicator_columns).sum(axis=1) == 0
        )
        if is_new_category.all() and not to_variable_name(name).casefold().startswith(
            STUDY_SPECIFIC_VARIABLES
        ):
            categories = format_list(
                column.removeprefix(f"{name}=") for column in indicator_columns
            )
            raise _create_coding_error(name, categories, values)
        if is_new_category.any():
            notes.append(
                f"{is_new_category.sum()} participants have a value of {to_variable_name(name)} "
                "that the model was not trained on, so they count in none of its categories."
            )
    return notes


def _create_coding_error(name: str, expected: str, values: pd.Series) -> DataError:
    return DataError(
        f"The model was trained with {expected} in the column {to_variable_name(name)}, and these "
        f"phenotypes have {format_list(map(str, values.unique()), 5)}. Code that column as in "
        "training."
    )
