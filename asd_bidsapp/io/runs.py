"""The runs that readers return: images to parcellate, or precomputed time series."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.entities import Entities


@dataclass(frozen=True, kw_only=True)
class BoldImage:
    """One BOLD image of a run, with its associated files and metadata."""

    path: Path
    variant: Entities
    """The values of `VARIANT_ENTITIES`, such as the space and resolution."""
    mask: Path | None = None
    reference: Path | None = None
    sidecar: Path | None = None
    confounds: Path | None = None
    confounds_sidecar: Path | None = None
    repetition_time: float | None = None
    """In seconds, from the sidecar or from inherited metadata."""
    has_uneven_timing: bool = False
    """Whether `VolumeTiming` is unevenly spaced. If so, `repetition_time` is the mean interval."""
    acquisition: Mapping[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that the extracted time series depend on."""
        files = self.path, self.mask, self.sidecar, self.confounds, self.confounds_sidecar
        return tuple(filter(None, files))


@dataclass(frozen=True, kw_only=True)
class ImageRun:
    """A preprocessed run, with one image for each variant."""

    entities: Entities
    images: tuple[BoldImage, ...]
    methods_text: str
    """The start of the methods text, which names the preprocessing pipeline."""
    denoising: Denoising | None = None
    """The denoising that was applied upstream, if any."""
    mean_fd: float | None = None


@dataclass(frozen=True, kw_only=True)
class PrecomputedTimeSeries:
    """The region time series of a run that another pipeline extracted, read on demand."""

    record: RunRecord
    """The metadata that is available without reading the table."""
    sources: tuple[Path, ...]
    read: Callable[[RunRecord], tuple[RunRecord, np.ndarray]]
    """Returns the completed record, and time series of shape (n_retained_volumes, n_regions)."""


Run = ImageRun | PrecomputedTimeSeries
