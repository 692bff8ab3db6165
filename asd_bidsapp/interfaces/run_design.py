"""The denoising design of one run, and the criteria that exclude runs and regions."""

from dataclasses import dataclass, replace

import numpy as np

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.confounds import CONFOUNDS_ERROR_HINT, DVARS_COLUMN, FD_COLUMN, ConfoundsTable
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.metadata import read_repetition_time
from asd_bidsapp.io.runs import BoldImage
from asd_bidsapp.timeseries.denoising import Denoiser, censor_short_segments
from asd_bidsapp.timeseries.strategies import Strategy
from asd_bidsapp.utils.images import Image

MIN_DEGREES_OF_FREEDOM = 10
MIN_RETAINED_VOLUMES = 3


@dataclass(frozen=True)
class RunDesign:
    """The retained volumes, regressors and filter of one run under one strategy."""

    record: RunRecord
    """Complete, except for the fields that depend on the atlas."""
    denoiser: Denoiser
    """Applies to the volumes after the dummy scans."""

    @property
    def signal_check_mask(self) -> np.ndarray:
        """Mask of the volumes in which a voxel needs a signal: all, if the run is excluded."""
        sample_mask = np.r_[np.zeros(self.record.n_dummy, bool), self.denoiser.sample_mask]
        return np.ones_like(sample_mask) if self.record.exclusion else sample_mask


def read_confounds(bold: BoldImage, image: Image) -> ConfoundsTable | None:
    """Return the confounds of `bold`, if it has any, and check their length against `image`."""
    if bold.confounds is None:
        return None
    confounds = ConfoundsTable(bold.confounds, bold.confounds_sidecar)
    if len(confounds) != image.n_volumes:
        raise DataError(
            f"{bold.confounds} has {len(confounds)} rows, but {image.path.name} has "
            f"{image.n_volumes} volumes. {CONFOUNDS_ERROR_HINT}"
        )
    return confounds


def build_run_design(
    record: RunRecord,
    strategy: Strategy,
    bold: BoldImage,
    image: Image,
    confounds: ConfoundsTable | None,
) -> RunDesign:
    """Return the design that applies `strategy` to a run.

    `confounds` is None for an image that was denoised upstream. Raise `DataError` if the run lacks
    the timing or the confounds that `strategy` needs.
    """
    record = replace(
        record,
        repetition_time=read_repetition_time(bold, image),
        n_volumes=image.n_volumes,
        retained_volumes=tuple(range(image.n_volumes)),
    )
    if confounds is None:
        denoiser = Denoiser(
            confounds=np.empty((image.n_volumes, 0)), sample_mask=np.ones(image.n_volumes, bool)
        )
        return RunDesign(exclude_if_too_short(record), denoiser)
    if record.repetition_time is None:
        raise DataError(
            f"{bold.path} has no sidecar with a RepetitionTime, and its header has no reliable "
            'value. Add a .json file of the same name, such as {"RepetitionTime": 2.0}.'
        )

    if bold.has_uneven_timing and (strategy.high_pass or strategy.low_pass):
        raise DataError(
            f"{bold.path} has an uneven VolumeTiming, and a band-pass filter needs evenly spaced "
            "volumes. Use --band-pass 0 0, or a strategy without a filter, such as simple."
        )

    dummy_scans = record.settings["dummy_scans"]
    n_dummy = min(confounds.n_dummy if dummy_scans == "auto" else dummy_scans, image.n_volumes)
    sample_mask = _compute_sample_mask(confounds, strategy, n_dummy)
    regressors = confounds.select_regressors(strategy)
    nyquist = 0.5 / record.repetition_time
    denoiser = Denoiser(
        confounds=confounds.stack_columns(regressors, sample_mask)[n_dummy:],
        sample_mask=sample_mask[n_dummy:],
        trend_order=strategy.trend,
        high_pass=min(strategy.high_pass / nyquist, 1.0),
        low_pass=strategy.low_pass / nyquist if strategy.low_pass < nyquist else 0.0,
        filter_last=strategy.filter_last,
    )
    record = replace(
        record,
        retained_volumes=tuple(np.flatnonzero(sample_mask).tolist()),
        n_dummy=n_dummy,
        n_censored=int((~denoiser.sample_mask).sum()),
        mean_fd=confounds.compute_mean(FD_COLUMN, n_dummy),
        mean_dvars=confounds.compute_mean(DVARS_COLUMN, n_dummy),
        regressors=tuple(regressors),
        residual_dof=denoiser.degrees_of_freedom,
        dof_lost=len(denoiser.sample_mask) - denoiser.degrees_of_freedom,
        warnings=record.warnings + _collect_design_warnings(strategy, regressors, nyquist, bold),
    )
    return RunDesign(exclude_if_too_short(record), denoiser)


def _compute_sample_mask(confounds: ConfoundsTable, strategy: Strategy, n_dummy: int) -> np.ndarray:
    is_steady_state = np.arange(len(confounds)) >= n_dummy
    sample_mask = is_steady_state.copy()
    for column, threshold in (
        (FD_COLUMN, strategy.fd_threshold),
        (DVARS_COLUMN, strategy.std_dvars_threshold),
    ):
        if threshold:  # Both measures are undefined for the first volume.
            sample_mask[1:] &= (
                confounds.stack_columns([column], is_steady_state)[1:, 0] <= threshold
            )
    sample_mask[n_dummy:] = censor_short_segments(sample_mask[n_dummy:], strategy.min_segment)
    return sample_mask


def _collect_design_warnings(
    strategy: Strategy, regressors: list[str], nyquist: float, bold: BoldImage
) -> tuple[str, ...]:
    component_count = sum(name.startswith("a_comp_cor") for name in regressors)
    warnings = []
    if bold.repetition_time is None:
        warnings.append("No sidecar gives the repetition time, so it comes from the header.")
    if bold.has_uneven_timing:
        warnings.append("Its VolumeTiming is uneven, so the repetition time is the mean interval.")
    if strategy.low_pass >= nyquist:
        warnings.append(
            f"The run holds nothing above {nyquist:.3g} Hz, so the low-pass filter was not applied."
        )
    if isinstance(strategy.compcor, int) and component_count < strategy.compcor:
        warnings.append(f"fMRIPrep kept only {component_count} CompCor components.")
    if strategy.cosines and not any(name.startswith("cosine") for name in regressors):
        warnings.append("fMRIPrep gave no cosines, so slow drifts were not removed.")
    return tuple(warnings)


def exclude_if_too_short(record: RunRecord) -> RunRecord:
    """Set the exclusion reason of a run with too few seconds, degrees of freedom or volumes."""
    volume_count, min_time = len(record.retained_volumes), record.settings["min_time"]
    volumes = f"{volume_count} of {record.n_volumes} volumes"
    seconds = round(volume_count * record.repetition_time, 3) if record.repetition_time else None
    reason = None
    if seconds is not None and seconds < min_time:
        reason = f"too short: {seconds:g} s ({volumes}) are left, and --min-time is {min_time:g} s"
    elif record.residual_dof is not None and record.residual_dof < MIN_DEGREES_OF_FREEDOM:
        reason = (
            f"too few degrees of freedom: denoising {volumes} leaves {record.residual_dof}, "
            f"and {MIN_DEGREES_OF_FREEDOM} are needed"
        )
    elif volume_count < MIN_RETAINED_VOLUMES:
        reason = f"too short: {volumes} are left"
    return replace(record, exclusion=reason)


def apply_coverage(
    record: RunRecord, time_series: np.ndarray, coverage: np.ndarray
) -> tuple[RunRecord, np.ndarray]:
    """Set the regions below `min_coverage` to NaN, and store `coverage` in the record.

    `time_series` has shape (n_volumes, n_regions). The run is excluded if fewer than two regions
    remain.
    """
    is_covered = (coverage > 0) & (coverage >= record.settings["min_coverage"])
    record = replace(record, coverage=tuple(coverage.round(4).tolist()))
    if is_covered.sum() < 2:
        reason = "no signal: fewer than two regions of the atlas are covered by the data"
        record = replace(record, exclusion=record.exclusion or reason)
    elif not is_covered.all():
        empty_count = (~is_covered).sum()
        warning = f"{empty_count} of {len(is_covered)} regions are covered too little, and are n/a."
        record = replace(record, warnings=(*record.warnings, warning))
    return record, np.where(is_covered, time_series, np.nan)
