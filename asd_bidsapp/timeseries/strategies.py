"""Denoising strategies. To add a named strategy, add an entry to `PRESETS`."""

from dataclasses import dataclass, replace
from typing import Literal

Expansion = Literal["basic", "derivatives", "power2", "full", "friston"]

EXPANSIONS = {
    "basic": ("",),
    "derivatives": ("", "_derivative1"),
    "power2": ("", "_power2"),
    "full": ("", "_derivative1", "_power2", "_derivative1_power2"),
    "friston": ("", "_lag1", "_power2", "_lag1_power2"),
}
MIN_SEGMENT_LENGTH = 5


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The regressors, filter and censoring of a denoising strategy. The mean is always removed.

    The field names are the keys of strategy files, and are hashed into the identity of the outputs.
    A cutoff or threshold of 0 disables its step.
    """

    motion: Expansion | None = None
    wm_csf: Expansion | None = None
    global_signal: Expansion | None = None
    compcor: int | Literal["all"] = 0
    """Number of aCompCor components of the combined mask. fMRIPrep keeps 50% of the variance."""
    cosines: bool = False
    columns: tuple[str, ...] = ()
    """Additional confounds, as column names or shell patterns."""
    trend: int = 0
    """Order of the polynomial trend."""
    high_pass: float = 0.0
    low_pass: float = 0.0
    """Both cutoffs are in Hz."""
    filter_last: bool = False
    """Whether to regress first, and then apply an ideal filter to the residuals, as C-PAC does."""
    fd_threshold: float = 0.0
    std_dvars_threshold: float = 0.0
    min_segment: int = 0
    """Segments of fewer volumes than this, between censored volumes, are also censored."""


_SIMPLE = Strategy(motion="full", wm_csf="basic", cosines=True)
_SCRUBBING = replace(_SIMPLE, wm_csf="full", min_segment=MIN_SEGMENT_LENGTH)
_CPAC = Strategy(
    motion="friston", compcor=5, trend=2, high_pass=0.01, low_pass=0.1, filter_last=True
)


def _add_gsr_variant(name: str, strategy: Strategy) -> dict[str, Strategy]:
    return {name: strategy, f"{name}+gsr": replace(strategy, global_signal="basic")}


PRESETS = {
    **_add_gsr_variant("simple", _SIMPLE),
    **_add_gsr_variant("scrubbing.5", replace(_SCRUBBING, fd_threshold=0.5)),
    **_add_gsr_variant("scrubbing.2", replace(_SCRUBBING, fd_threshold=0.2)),
    "acompcor50": Strategy(motion="full", compcor="all", cosines=True),
    "24P": Strategy(motion="full", cosines=True),
    "36P": Strategy(motion="full", wm_csf="full", global_signal="full", cosines=True),
    "none": Strategy(),
    **_add_gsr_variant("cpac", _CPAC),
}
