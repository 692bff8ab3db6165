"""Methods boilerplate of the participant level, generated from the settings of each output."""

from asd_bidsapp import __version__
from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.interfaces.run_design import MIN_DEGREES_OF_FREEDOM
from asd_bidsapp.io.derivatives.sidecar import RunRecord
from asd_bidsapp.timeseries.denoising import FILTER_ORDER
from asd_bidsapp.timeseries.strategies import EXPANSIONS, Strategy

EXPANSION_DESCRIPTIONS = {
    "basic": "",
    "derivatives": " with derivatives",
    "power2": " with squares",
    "full": " with derivatives and the squares of both",
    "friston": " with the values of the volume before and the squares of both",
}


def format_import_methods(record: RunRecord) -> str:
    """Return `record.methods`, followed by a description of the import."""
    return (
        f"{record.methods} Their time series for {_format_atlas(record.regions)} were imported "
        f"with asd-bidsapp {__version__}, with no further denoising. Regions with no signal were "
        "left out. Where the source gave the coverage and the repetition time, so were regions "
        f"with less than {_format_min_coverage(record)} coverage and runs shorter than "
        f"{record.settings['min_time']:g} s."
    )


def format_extraction_methods(record: RunRecord, summary: str, strategy: Strategy) -> str:
    """Return `record.methods`, followed by a description of extraction and denoising.

    `summary` describes how the atlas combines voxels into regions.
    """
    extraction = (
        f"{record.methods} Time series were extracted with asd-bidsapp {__version__} for "
        f"{_format_atlas(record.regions)}, {summary}. Voxels outside the brain mask or with no "
        "signal were left out, and so were regions with less than "
        f"{_format_min_coverage(record)} coverage."
    )
    short_runs = f"Runs with less than {record.settings['min_time']:g} s"
    if record.is_denoised_upstream:
        return f"{extraction} There was no further denoising. {short_runs} were excluded."
    steps = [_format_filtering(strategy), _format_regression(strategy, record.denoising.name)]
    sentences = [
        extraction,
        _format_dummy_scans(record.settings["dummy_scans"]),
        _format_censoring(strategy),
        *(reversed(steps) if strategy.filter_last else steps),
        f"{short_runs} or {MIN_DEGREES_OF_FREEDOM} degrees of freedom left were excluded.",
    ]
    return " ".join(filter(None, sentences))


def _format_min_coverage(record: RunRecord) -> str:
    return f"{100 * record.settings['min_coverage']:g}%"


def _format_atlas(regions: Regions) -> str:
    licence = f"; licence: {regions.licence}" if regions.licence else ""
    citation = f" ({regions.citation}{licence})" if regions.citation else ""
    region_count = f"the {len(regions.names)} regions of " if regions.names else ""
    return f"{region_count}the {regions.atlas} atlas{citation}"


def _format_dummy_scans(count: int | str) -> str:
    if count == "auto":
        return "Initial volumes that fMRIPrep flagged as not in a steady state were dropped."
    return f"The first {count} volumes were dropped." if count else ""


def _format_censoring(strategy: Strategy) -> str:
    criteria = []
    if strategy.fd_threshold:
        criteria.append(f"a framewise displacement above {strategy.fd_threshold:g} mm")
    if strategy.std_dvars_threshold:
        criteria.append(f"a standardised DVARS above {strategy.std_dvars_threshold:g}")
    if not criteria:
        return ""
    text = (
        f"Volumes with {' or '.join(criteria)} were censored (Power et al. 2014, NeuroImage 84:320)"
    )
    if strategy.min_segment > 1:
        text += f", as were stretches of fewer than {strategy.min_segment} volumes beside them"
    return f"{text}."


def _format_filtering(strategy: Strategy) -> str:
    cutoffs = {"above": strategy.high_pass, "below": strategy.low_pass}
    band = " and ".join(f"{side} {cutoff:g} Hz" for side, cutoff in cutoffs.items() if cutoff)
    if not band:
        return ""
    splines = "interpolated over censored volumes with cubic splines, "
    interpolated = splines if _format_censoring(strategy) else ""
    if strategy.filter_last:
        return (
            f"The residuals were {interpolated}then filtered to keep frequencies {band} "
            "(an ideal Fourier filter, as in C-PAC)."
        )
    return (
        f"Series and confounds alike were {interpolated}detrended "
        f"and filtered to keep frequencies {band} (zero-phase Butterworth, order {FILTER_ORDER}; "
        "Lindquist et al. 2019, Human Brain Mapping 40:2358)."
    )


def _format_regression(strategy: Strategy, name: str) -> str:
    terms = ["the mean"]
    if strategy.trend:
        terms.append(f"polynomial trends up to order {strategy.trend}")
    if strategy.motion:
        count = 6 * len(EXPANSIONS[strategy.motion])
        terms.append(
            f"{count} motion terms (six parameters{EXPANSION_DESCRIPTIONS[strategy.motion]})"
        )
    if strategy.wm_csf:
        terms.append(f"the white matter and CSF signals{EXPANSION_DESCRIPTIONS[strategy.wm_csf]}")
    if strategy.global_signal:
        terms.append(f"the global signal{EXPANSION_DESCRIPTIONS[strategy.global_signal]}")
    if strategy.compcor:
        components = (
            "for half of the variance" if strategy.compcor == "all" else f"1 to {strategy.compcor}"
        )
        terms.append(
            f"anatomical CompCor components {components} (Behzadi et al. 2007, NeuroImage 37:90)"
        )
    if strategy.cosines:
        terms.append("fMRIPrep's discrete cosines, as a high-pass filter")
    if strategy.columns:
        terms.append(f"the confounds {', '.join(strategy.columns)}")
    return f"Regression on the kept volumes (strategy {name}) removed {'; '.join(terms)}."
