"""The repetition time of a run, and normalised descriptions of its acquisition.

The group level compares subjects only where these descriptions are equal. They therefore contain
the parameters that define a protocol and none that vary between scans, and one protocol gives the
same text however its metadata is formatted.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.runs import BoldImage
from asd_bidsapp.utils.filesystem import read_json
from asd_bidsapp.utils.images import Image, is_cifti

DATASET_LEVEL_FIELDS = ("preprocessing", "smoothing")
"""Fields that are recorded once for a dataset, and so describe the last subject processed."""

MISSING_METADATA_VALUES = (
    *("", "n/a", "na", "none", "unknown"),
    *("anonymous", "anonymized", "removed", "deleted"),
)
PHASE_ENCODING_AXES = {"i": "left-right", "j": "front-back", "k": "up-down"}


def describe_acquisition(metadata: Mapping[str, Any], preprocessing: str) -> dict[str, str]:
    """Describe a run from its BIDS `metadata`, omitting missing and invalid values."""
    is_slice_timing_corrected = metadata.get("SliceTimingCorrected")
    fields = {
        "scanner": _describe_scanner(metadata),
        "head coil": _normalise_text(metadata.get("ReceiveCoilName")),
        "echo time": _format_quantity(metadata.get("EchoTime"), 3, " s"),
        "flip angle": _format_quantity(metadata.get("FlipAngle"), 0, " degrees"),
        "slice thickness": _format_quantity(metadata.get("SliceThickness"), 1, " mm"),
        "multiband factor": _format_acceleration(metadata.get("MultibandAccelerationFactor")),
        "in-plane acceleration": _format_acceleration(
            metadata.get("ParallelReductionFactorInPlane")
        ),
        # Only the axis, because one protocol often has a run in each direction.
        "phase encoding": PHASE_ENCODING_AXES.get(
            str(metadata.get("PhaseEncodingDirection"))[:1], ""
        ),
        "preprocessing": preprocessing,
    }
    if isinstance(is_slice_timing_corrected, bool):
        fields["slice timing correction"] = "yes" if is_slice_timing_corrected else "no"
    return {name: value for name, value in fields.items() if value}


def _describe_scanner(metadata: Mapping[str, Any]) -> str:
    # The first word only: SIEMENS is Siemens Healthineers, and GE is GE MEDICAL SYSTEMS.
    manufacturer = (
        _normalise_text(metadata.get("Manufacturer"))
        .replace("General Electric", "GE")
        .partition(" ")[0]
    )
    model = _normalise_text(metadata.get("ManufacturersModelName")).removeprefix("Magnetom ")
    tesla = _parse_positive_number(metadata.get("MagneticFieldStrength"))
    # Round to 0.5 T, because Siemens' 3 T magnets may report their true 2.89 T.
    field_strength = f"{round(2 * tesla) / 2 or tesla:g} T" if tesla else ""
    scanner_type = " ".join(filter(None, [manufacturer, model, field_strength]))
    return ", ".join(filter(None, [scanner_type, _identify_device(metadata)]))


def _identify_device(metadata: Mapping[str, Any]) -> str:
    """Return the most specific identifier that distinguishes two scanners of the same model."""
    if serial := _normalise_text(metadata.get("DeviceSerialNumber")):
        return f"serial {serial.upper()}"
    if station := _normalise_text(metadata.get("StationName")):
        return f"station {station.upper()}"
    if institution := _normalise_text(metadata.get("InstitutionName")):
        return f"at {institution}"
    return ""


def _normalise_text(value: object) -> str:
    if type(value) not in (str, int) or str(value).strip().lower() in MISSING_METADATA_VALUES:
        return ""
    words = str(value).replace("_", " ").split()
    return " ".join(word.upper() if len(word) <= 2 else word.capitalize() for word in words)


def _parse_positive_number(value: object) -> float | None:
    try:
        number = float(str(value).removesuffix("T"))
    except ValueError:
        return None
    return number if 0 < number < 1e6 else None


def _format_quantity(value: object, decimals: int, unit: str) -> str:
    number = _parse_positive_number(value)
    return f"{round(number, decimals):g}{unit}" if number else ""


def _format_acceleration(value: object) -> str:
    """Treat a factor of 1 as missing, because some DICOM converters omit it."""
    factor = _format_quantity(value, 1, "")
    return "" if factor == "1" else factor


MAX_REPETITION_TIME = 30
"""In seconds."""
MAX_TIMING_JITTER = 0.02
"""The largest range of intervals between volumes, relative to their mean, that counts as even."""
SECONDS_PER_UNIT = {16: 1e-3, 24: 1e-6}  # keyed by NIfTI's time unit codes


def parse_repetition_time(metadata: Mapping[str, Any]) -> float | None:
    """Return the repetition time in seconds, or None if it is missing or invalid.

    The mean interval of `VolumeTiming` takes precedence over `RepetitionTime`.
    """
    intervals = _compute_volume_intervals(metadata)
    value: Any = metadata.get("RepetitionTime")
    if len(intervals):
        value = round(float(intervals.mean()), 6)
    return (
        float(value) if type(value) in (int, float) and 0 < value <= MAX_REPETITION_TIME else None
    )


def is_timing_uneven(metadata: Mapping[str, Any]) -> bool:
    """Return whether the intervals of `VolumeTiming` vary by more than `MAX_TIMING_JITTER`."""
    intervals = _compute_volume_intervals(metadata)
    return bool(len(intervals) and np.ptp(intervals) > MAX_TIMING_JITTER * intervals.mean())


def _compute_volume_intervals(metadata: Mapping[str, Any]) -> np.ndarray:
    # Sparse acquisitions list the onset of each volume instead of a repetition time.
    onsets = metadata.get("VolumeTiming")
    is_valid = isinstance(onsets, list) and all(type(onset) in (int, float) for onset in onsets)
    return np.diff(np.array(onsets if is_valid else [], float))


def validate_repetition_time(metadata: Mapping[str, Any], sidecar: Path) -> float | None:
    """Return the repetition time in seconds, or None if `metadata` has none.

    Raises
    ------
    DataError
        If `RepetitionTime` is present and invalid. The message names `sidecar`.
    """
    value, seconds = metadata.get("RepetitionTime"), parse_repetition_time(metadata)
    if value is not None and seconds is None:
        raise DataError(f"{sidecar} has an invalid RepetitionTime, {value!r}. Give it in seconds.")
    return seconds


def read_repetition_time(bold: BoldImage, image: Image) -> float | None:
    """Return the repetition time in seconds, or None if there is no reliable value.

    Metadata takes precedence over the header. Header values of 0 and 1 are ignored, because some
    versions of fMRIPrep wrote them regardless of the true value.
    """
    if bold.sidecar:
        validate_repetition_time(read_json(bold.sidecar), bold.sidecar)
    if bold.repetition_time:
        return bold.repetition_time
    if is_cifti(image.path):
        seconds = getattr(image.cifti.get_axis(0), "step", 0)
    else:
        unit = SECONDS_PER_UNIT.get(int(image.header["xyzt_units"]) & 0o70, 1)
        seconds = image.header["pixdim"][4] * unit
    return round(float(seconds), 6) if 0 < seconds <= MAX_REPETITION_TIME and seconds != 1 else None
