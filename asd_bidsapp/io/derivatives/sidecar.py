"""The sidecar of a time series: the only record that a run is complete, and of its settings."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from asd_bidsapp import __version__
from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.errors import DataError
from asd_bidsapp.utils.filesystem import write_file

ABIDE_REPETITION_TIMES = {
    1.5: "CMU_b|Olin|Pitt",
    1.667: "Leuven",
    2.0: "Caltech|CMU_a|NYU|SDSU|Stanford|Trinity|UM|USM|Yale",
    2.2: "SBL",
    2.5: "KKI|OHSU",
    3.0: "MaxMun|UCLA",
}
"""A pattern of `FILE_ID` prefixes for each repetition time in seconds. Each time agrees with the
position of C-PAC's 0.1 Hz cutoff in the spectra of those sites."""


def get_abide_repetition_time(sources: Sequence[str]) -> float | None:
    """Return the repetition time in seconds of the ABIDE run in `sources`, or None if unknown."""
    file_name = PurePosixPath(sources[0]).name if sources else ""
    for repetition_time, site_pattern in ABIDE_REPETITION_TIMES.items():
        if re.match(f"({site_pattern})_", file_name):
            return repetition_time
    return None


SIDECAR_FORMAT_VERSION = 1


def get_abide_denoising_identity(pipeline: str, strategy: str) -> str:
    """Return the `Denoising.identity` of an ABIDE Preprocessed pipeline and strategy."""
    return f"abide-pcp:{pipeline}_{strategy}"


class Denoising(msgspec.Struct, frozen=True, kw_only=True, rename="pascal"):
    """The denoising strategy that was applied to a run."""

    name: str
    identity: str
    """Equal for equivalent strategies, such as ABIDE's `filt_global` and the preset `cpac+gsr`."""
    options: tuple[str, ...] = ()
    """The participant-level options that reproduce the strategy; empty if none do."""

    def __post_init__(self) -> None:
        # Release 0.1.0 gave imported ABIDE time series the identity of its `cpac` preset, which
        # differed from C-PAC. In sidecars and saved models alike, only `name` distinguishes them.
        has_abide_name = re.fullmatch(r"(no)?filt_(no)?global", self.name)
        if has_abide_name and self.options[1:2] in [("cpac",), ("cpac+gsr",)]:
            msgspec.structs.force_setattr(
                self, "identity", get_abide_denoising_identity("cpac", self.name)
            )


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The metadata of one run, for one atlas and one denoising strategy."""

    entities: Mapping[str, str]
    """The BIDS entities of the run (`sub`, `ses`, `task`, `run`...), in file-name order."""
    regions: Regions
    denoising: Denoising
    settings: Mapping[str, Any]
    """All other parameters that affect the table. Runs are pooled only if these are equal."""
    is_denoised_upstream: bool = False
    """Whether the input was already denoised by the pipeline that produced it."""
    methods: str = ""
    """The methods paragraph, which is the same for every run with these settings."""
    sources: tuple[str, ...] = ()
    """The source files, relative to the input directory."""
    source_stat_digest: str = ""
    """A digest of the sizes and modification times of the sources."""
    source_checksums: tuple[str, ...] = ()
    """The size and CRC-32 of each source, which copying preserves."""
    reader_version: int = 1
    """The version of the importer that read the sources."""
    input_inode: int | None = None
    input_batch: str = ""
    """Equal for the outputs that were read from one study in one input directory."""
    space: str | None = None
    """The space of the input, with its cohort and resolution if it has them."""
    atlas_space: str | None = None
    """The template in which the atlas is defined, if any."""
    repetition_time: float | None = None
    """In seconds."""
    acquisition: Mapping[str, str] = field(default_factory=dict)
    """Other acquisition and preprocessing parameters, as text that is equal for equal protocols."""
    n_volumes: int = 0
    """The number of volumes, including dummy and censored ones."""
    retained_volumes: tuple[int, ...] = ()
    """The indices of the volumes that remain after dummy scans and censoring."""
    n_dummy: int = 0
    n_censored: int = 0
    mean_fd: float | None = None
    """Mean framewise displacement, in millimetres."""
    mean_dvars: float | None = None
    """fMRIPrep's standardised DVARS, before denoising."""
    regressors: tuple[str, ...] = ()
    dof_lost: int | None = None
    """Degrees of freedom lost to regression, filtering and censoring, or None if unknown."""
    residual_dof: int | None = None
    coverage: tuple[float, ...] = field(default=(), repr=False)
    """The fraction of each region that has signal."""
    warnings: tuple[str, ...] = ()
    table_hash: str | None = None
    """The SHA-256 checksum of the time series table, or None if there is no table."""
    matrix_hash: str | None = None
    exclusion: str | None = None
    """The reason for excluding the run from analyses, or None."""
    failed: bool = False
    """Whether the exclusion is due to an input error. The run is retried, and its tables remain."""


# The JSON key of each field, in file order. Quality measures have the keys that wonkyconn reads.
_SIDECAR_KEYS = {
    "denoising": "Denoising",
    "entities": "Entities",
    "sources": "Sources",
    "source_stat_digest": "SourceStamp",
    "source_checksums": "SourceChecksums",
    "reader_version": "ReaderVersion",
    "input_inode": "InputInode",
    "input_batch": "InputBatch",
    "space": "Space",
    "atlas_space": "AtlasSpace",
    "settings": "Settings",
    "is_denoised_upstream": "DenoisedUpstream",
    "methods": "Methods",
    "repetition_time": "RepetitionTime",
    "acquisition": "Acquisition",
    "n_volumes": "NumberOfVolumes",
    "n_dummy": "NumberOfVolumesDiscardedByNonsteadyStatesDetector",
    "n_censored": "NumberOfVolumesDiscardedByMotionScrubbing",
    "mean_fd": "MeanFramewiseDisplacement",
    "mean_dvars": "MeanStandardizedDVARS",
    "regressors": "ConfoundRegressors",
    "dof_lost": "DegreesOfFreedomLost",
    "residual_dof": "DegreesOfFreedomLeft",
    "warnings": "Warnings",
    "table_hash": "TableSHA256",
    "matrix_hash": "MatrixSHA256",
    "exclusion": "ExclusionReason",
    "failed": "Failed",
    "retained_volumes": "KeptVolumes",
    "coverage": "Coverage",
    "regions": "Regions",
}
_KEYS_ADDED_AFTER_0_1 = {
    "SourceChecksums",
    "ReaderVersion",
    "InputInode",
    "InputBatch",
    "Acquisition",
    "MatrixSHA256",
    "MeanStandardizedDVARS",
}


class _SidecarVersion(msgspec.Struct, rename="pascal"):
    format_version: int


def write_record(path: Path, record: RunRecord) -> None:
    """Write `record` as a JSON sidecar at `path`."""
    fields = msgspec.to_builtins(record, enc_hook=lambda scalar: scalar.item())
    content = {"FormatVersion": SIDECAR_FORMAT_VERSION, "SoftwareVersion": __version__}
    content |= {key: fields[name] for name, key in _SIDECAR_KEYS.items()}
    write_file(path, _format_sidecar_json(content) + "\n")


def _format_sidecar_json(value: object, indent: str = "") -> str:
    """Format JSON with one key per line. One list item per line would give thousands of lines."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner_indent = f"{indent}  "
    lines = (
        f'{inner_indent}"{name}": {_format_sidecar_json(item, inner_indent)}'
        for name, item in value.items()
    )
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def is_run_sidecar(content: bytes) -> bool:
    """Return whether `content` is an asd-bidsapp sidecar, even a corrupt or truncated one."""
    if b'"TableSHA256"' in content:
        return True
    expected_prefix = b'{\n  "FormatVersion":'
    return expected_prefix.startswith(content[: len(expected_prefix)])


def read_record(path: Path) -> RunRecord:
    """Read and validate a sidecar.

    Raises
    ------
    DataError
        If the file is unreadable or invalid, or has a later format version.
    """
    try:
        content = msgspec.json.decode(path.read_bytes())
        if msgspec.convert(content, _SidecarVersion).format_version > SIDECAR_FORMAT_VERSION:
            raise DataError(f"{path} was written by a later asd-bidsapp. Upgrade to read it.")
        missing_keys = set(_SIDECAR_KEYS.values()) - content.keys() - _KEYS_ADDED_AFTER_0_1
        if missing_keys:
            raise ValueError(f"the key {min(missing_keys)} is missing")
        fields = {name: content[key] for name, key in _SIDECAR_KEYS.items() if key in content}
        record = msgspec.convert(fields, RunRecord)
        if record.repetition_time is None and record.settings.get("input_type") == "abide-pcp":
            return replace(record, repetition_time=get_abide_repetition_time(record.sources))
        return record
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise DataError(
            f"{path} is corrupt, or was not written by asd-bidsapp ({error}). "
            "Run the participant level again with --overwrite."
        ) from error
