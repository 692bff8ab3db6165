"""The pass band of a denoising strategy, derived from its record."""

import re

from asd_bidsapp.io.derivatives.sidecar import Denoising
from asd_bidsapp.timeseries.resampling import DEFAULT_PASS_BAND, PassBand
from asd_bidsapp.timeseries.strategies import PRESETS

COSINE_HIGH_PASS = 1 / 128
"""The cut-off frequency of fMRIPrep's cosine regressors, in Hz."""
ABIDE_STRATEGY_PATTERN = re.compile(r"(?:\w+_)?(no)?filt_(?:no)?global")


def get_pass_band(denoising: Denoising) -> PassBand | None:
    """Return the pass band, or None if it is unknown: for another pipeline or a strategy file."""
    if abide_match := ABIDE_STRATEGY_PATTERN.fullmatch(denoising.name):
        return PassBand() if abide_match[1] else DEFAULT_PASS_BAND
    options = denoising.options
    strategy = PRESETS.get(options[1]) if len(options) > 1 else None
    if "--band-pass" in options:
        high_pass, low_pass = map(float, options[options.index("--band-pass") + 1 :][:2])
    elif strategy:
        high_pass, low_pass = strategy.high_pass, strategy.low_pass
    else:
        return None
    if strategy and strategy.cosines:
        high_pass = max(high_pass, COSINE_HIGH_PASS)
    return PassBand(high_pass, low_pass or PassBand().low_pass)
