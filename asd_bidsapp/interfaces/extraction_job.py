"""The processing of one BOLD image: extraction, denoising, plotting and writing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from asd_bidsapp.atlases.base import Atlas
from asd_bidsapp.atlases.projection import compute_region_weights
from asd_bidsapp.errors import AppError, DataError
from asd_bidsapp.interfaces.jobs import Job
from asd_bidsapp.interfaces.run_design import (
    RunDesign,
    apply_coverage,
    build_run_design,
    read_confounds,
)
from asd_bidsapp.io.confounds import DVARS_COLUMN, FD_COLUMN, ConfoundsTable
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.io.derivatives.timeseries import compute_correlation_matrix, write_run
from asd_bidsapp.io.runs import BoldImage
from asd_bidsapp.reports.subject_figures import (
    SliceMosaic,
    Trace,
    compute_region_dvars,
    render_carpet_plot,
    render_connectome_plot,
)
from asd_bidsapp.timeseries.extraction import ExtractedSignals, extract_signals, read_mask
from asd_bidsapp.timeseries.strategies import Strategy
from asd_bidsapp.utils.images import Image, is_cifti


@dataclass(frozen=True, kw_only=True)
class ExtractionJob(Job):
    """The extraction of time series from one image, for several atlases and strategies."""

    bold: BoldImage
    atlases: Mapping[str, Atlas] = field(repr=False)
    strategies: Mapping[str, Strategy] = field(repr=False)

    def _write_outputs(self, records: Sequence[RunRecord], output_directory: Path) -> None:
        image = Image(self.bold.path)
        confounds = read_confounds(self.bold, image)
        designs, errors = [], []
        for record in records:
            strategy = self.strategies[record.denoising.name]
            try:
                designs.append(build_run_design(record, strategy, self.bold, image, confounds))
            except DataError as error:  # Such as a missing column, which other strategies omit.
                errors.append(error)
        if designs:
            self._process_image(designs, image, confounds, output_directory)
        if errors:
            raise errors[0]

    def _process_image(
        self,
        designs: list[RunDesign],
        image: Image,
        confounds: ConfoundsTable | None,
        output_directory: Path,
    ) -> None:
        mask = read_mask(self.bold.mask, image)
        templates = {design.record.regions.atlas: design.record.atlas_space for design in designs}
        atlases = [
            (self.atlases[name], compute_region_weights(self.atlases[name], image, template))
            for name, template in templates.items()
        ]
        # Strategies that retain the same volumes share their signals.
        sample_masks, mask_indices = np.unique(
            [design.signal_check_mask for design in designs], axis=0, return_inverse=True
        )
        signals = extract_signals(image, mask, atlases, sample_masks)
        overlays = {}
        if not is_cifti(image.path):
            slices = SliceMosaic(image.grid, self._read_reference_volume(image), mask)
            for atlas, weights in atlases:
                overlays[atlas.regions.atlas] = slices.render_overlay(weights.matrix, atlas.regions)
        for design, mask_index in zip(designs, mask_indices, strict=True):
            name = design.record.regions.atlas
            atlas_signals = signals[mask_index][list(templates).index(name)]
            self._denoise_and_write(
                design, atlas_signals, confounds, overlays.get(name), output_directory
            )

    def _read_reference_volume(self, image: Image) -> np.ndarray:
        """Return fMRIPrep's BOLD reference, or else the first volume of `image`."""
        if self.bold.reference:
            with suppress(AppError):  # It is only for a figure, so the run must not fail.
                reference = Image(self.bold.reference)
                if reference.grid == image.grid:
                    return reference.read_first_volume()
        return image.read_first_volume()

    def _denoise_and_write(
        self,
        design: RunDesign,
        signals: ExtractedSignals,
        confounds: ConfoundsTable | None,
        overlay: str | None,
        output_directory: Path,
    ) -> None:
        record, raw = apply_coverage(design.record, signals.time_series, signals.coverage)
        svg_by_name = {"overlay": overlay} if overlay else {}
        denoised = None
        if not record.exclusion:
            denoised = design.denoiser.denoise(signals.time_series[record.n_dummy :])
            denoised[:, np.isnan(raw[0])] = np.nan
            svg_by_name["connectome"] = render_connectome_plot(
                record, compute_correlation_matrix(denoised)
            )
        traces = _build_confound_traces(confounds, self.strategies[record.denoising.name], raw)
        svg_by_name["carpet"] = render_carpet_plot(record, raw, denoised, traces)
        write_run(output_directory, record, denoised, svg_by_name)


def _build_confound_traces(
    confounds: ConfoundsTable | None, strategy: Strategy, raw_time_series: np.ndarray
) -> list[Trace]:
    """Return the motion and DVARS traces. DVARS falls back to that of the region signals."""
    motion, dvars = (
        confounds.get_optional_column(name) if confounds else None
        for name in (FD_COLUMN, DVARS_COLUMN)
    )
    traces = []
    if motion is not None:
        traces.append(Trace("Framewise displacement (mm)", motion, strategy.fd_threshold))
    if dvars is None:
        return [*traces, compute_region_dvars(raw_time_series)]
    return [*traces, Trace("Standardised DVARS", dvars, strategy.std_dvars_threshold)]
