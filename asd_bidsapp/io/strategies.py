"""Resolve `--denoise-strategy`, a preset or a JSON file, and its override options."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.paths import to_bids_label
from asd_bidsapp.io.derivatives.sidecar import Denoising, get_abide_denoising_identity
from asd_bidsapp.timeseries.strategies import EXPANSIONS, PRESETS, Expansion, Strategy
from asd_bidsapp.utils.filesystem import (
    compute_digest,
    read_json,
)

NonNegativeInt = Annotated[int, Meta(ge=0)]
Threshold = Annotated[float, Meta(ge=0, le=100)]

ABIDE_CPAC_STRATEGIES = {
    "filt_global": ("cpac+gsr", None),
    "filt_noglobal": ("cpac", None),
    "nofilt_global": ("cpac+gsr", (0.0, 0.0)),
    "nofilt_noglobal": ("cpac", (0.0, 0.0)),
}
"""The equivalent preset and pass-band override of each of ABIDE's C-PAC strategies."""


class _StrategyFile(msgspec.Struct, forbid_unknown_fields=True):
    """The schema of a strategy file, whose fields override those of the preset `base`."""

    name: Annotated[str, Meta(pattern="[A-Za-z0-9]")]
    base: str = "none"
    motion: Expansion | UnsetType | None = UNSET
    wm_csf: Expansion | UnsetType | None = UNSET
    global_signal: Expansion | UnsetType | None = UNSET
    compcor: NonNegativeInt | Literal["all"] | UnsetType = UNSET
    cosines: bool | UnsetType = UNSET
    columns: tuple[str, ...] | UnsetType = UNSET
    trend: Annotated[int, Meta(ge=0, le=10)] | UnsetType = UNSET
    high_pass: Threshold | UnsetType = UNSET
    low_pass: Threshold | UnsetType = UNSET
    filter_last: bool | UnsetType = UNSET
    fd_threshold: Threshold | UnsetType = UNSET
    std_dvars_threshold: Threshold | UnsetType = UNSET
    min_segment: NonNegativeInt | UnsetType = UNSET


def resolve_strategy(
    specifier: str, band_pass: tuple[float, ...] | None = None, fd_threshold: float | None = None
) -> tuple[Denoising, Strategy]:
    """Return the name and identity to record for a denoising strategy, and its parameters.

    Parameters
    ----------
    specifier : str
        The name of a preset, or the path of a JSON file.
    band_pass : tuple of two floats, optional
        Overrides the high-pass and low-pass cut-offs, in Hz. 0 disables a cut-off.
    fd_threshold : float, optional
        Overrides the framewise displacement above which volumes are censored, in mm. 0 disables
        this censoring.
    """
    name, strategy = (
        _read_strategy_file(Path(specifier))
        if specifier.lower().endswith(".json")
        else _find_preset(specifier)
    )
    options = [
        "--denoise-strategy",
        name if PRESETS.get(name) is strategy else Path(specifier).name,
    ]
    if band_pass is not None and band_pass != (strategy.high_pass, strategy.low_pass):
        strategy = replace(strategy, high_pass=float(band_pass[0]), low_pass=float(band_pass[1]))
        options += ["--band-pass", *(f"{cutoff:g}" for cutoff in band_pass)]
    if fd_threshold is not None and fd_threshold != strategy.fd_threshold:
        strategy = replace(strategy, fd_threshold=float(fd_threshold))
        options += ["--fd-thresh", f"{fd_threshold:g}"]
    if 0 < strategy.low_pass <= strategy.high_pass:
        raise UsageError(
            f"The pass band of {name}, {strategy.high_pass:g} to {strategy.low_pass:g} Hz, "
            "is empty. Give the lower frequency first; 0 disables a cut-off."
        )
    identity = _compute_strategy_identity(strategy)
    return Denoising(name=name, identity=identity, options=tuple(options)), strategy


def get_abide_cpac_denoising(strategy: str) -> Denoising:
    """Return the denoising of an ABIDE C-PAC strategy, with the options that reproduce it."""
    denoising = resolve_strategy(*ABIDE_CPAC_STRATEGIES[strategy])[0]
    return msgspec.structs.replace(denoising, name=strategy)


def resolve_declared_denoising(specifier: str) -> Denoising:
    """Return the denoising that `--denoise-strategy` declares for imported tables.

    `specifier` is an ABIDE strategy, a preset, a JSON file, or an arbitrary name.
    """
    normalised_name = to_bids_label(specifier).lower()
    for name in ABIDE_CPAC_STRATEGIES:
        if to_bids_label(name) == normalised_name:
            return get_abide_cpac_denoising(name)
    if specifier.lower().endswith(".json") or normalised_name in (
        to_bids_label(name).lower() for name in PRESETS
    ):
        return resolve_strategy(specifier)[0]
    if not normalised_name:
        raise UsageError(
            f"--denoise-strategy '{specifier}' has no letter or digit. Use an alphanumeric name."
        )
    return Denoising(name=specifier, identity=f"tables:{normalised_name}")


def _compute_strategy_identity(strategy: Strategy) -> str:
    """Return the name of the equivalent preset or ABIDE strategy, or else a digest."""
    candidates = {name: preset for name, preset in PRESETS.items() if not name.startswith("cpac")}
    for name, (preset_name, band_pass) in ABIDE_CPAC_STRATEGIES.items():
        unfiltered = replace(PRESETS[preset_name], high_pass=0.0, low_pass=0.0)
        candidates[get_abide_denoising_identity("cpac", name)] = (
            unfiltered if band_pass else PRESETS[preset_name]
        )
    fields = _get_identity_fields(strategy)
    matches = (name for name in candidates if _get_identity_fields(candidates[name]) == fields)
    return next(matches, f"custom-{compute_digest(fields)}")


def _get_identity_fields(strategy: Strategy) -> dict[str, object]:
    """Omit `filter_last` where it has no effect, so that stored identities remain valid."""
    fields = asdict(strategy)
    if not (strategy.filter_last and (strategy.high_pass or strategy.low_pass)):
        del fields["filter_last"]
    return fields


def _find_preset(requested_name: str) -> tuple[str, Strategy]:
    for name, strategy in PRESETS.items():
        if to_bids_label(name).lower() == to_bids_label(requested_name).lower():
            return name, strategy
    raise UsageError(
        f"Unknown --denoise-strategy '{requested_name}'. Use {', '.join(PRESETS)}, or a .json file."
    )


def _read_strategy_file(path: Path) -> tuple[str, Strategy]:
    try:
        content = msgspec.convert({"name": path.stem} | read_json(path), _StrategyFile)
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{path} is not a valid strategy: {error}. The valid keys are "
            f"{', '.join(_StrategyFile.__struct_fields__)}; motion, wm_csf and global_signal take "
            f"null, {', '.join(EXPANSIONS)}."
        ) from error
    if content.base not in PRESETS:
        raise UsageError(f"{path}: 'base' is '{content.base}'. Use one of {', '.join(PRESETS)}.")
    overrides = {
        key: value
        for key, value in msgspec.structs.asdict(content).items()
        if value is not UNSET and key not in ("name", "base")
    }
    return content.name, replace(PRESETS[content.base], **overrides)
