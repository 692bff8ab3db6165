"""Functions shared by the readers of precomputed time series."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.images import tabulate_image_regions
from asd_bidsapp.atlases.regions import MAX_REGIONS
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.paths import get_file_entities
from asd_bidsapp.io.derivatives.sidecar import Denoising, RunRecord
from asd_bidsapp.io.entities import get_run_entities, get_variant_entities
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.spaces import format_variant, get_variant_sort_key
from asd_bidsapp.utils.filesystem import check_file_size, compute_digest, translate_read_errors
from asd_bidsapp.utils.images import MAX_VOLUMES, Image

REGRESSOR_INDEX_PATTERN = re.compile(r"(?<!power)(?<!derivative)(?<!\d)_?\d+(?=_|$)")
OPTIONAL_REGRESSOR_PATTERN = re.compile(
    r"cosine|outlier|spike|scrub|censor|non_steady_state", re.IGNORECASE
)


def select_preferred_variants(files: Iterable[Path], selection: Selection) -> list[Path]:
    """Return the preferred file of each group that differs only in `VARIANT_ENTITIES`."""
    preferred_files: dict[object, Path] = {}
    for path in sorted(files, key=lambda path: get_variant_sort_key(get_variant_entities(path))):
        entities = get_file_entities(path)
        if Selection(selection.variant_filters).matches(get_variant_entities(path)):
            derivative_key = [entities.get(key) for key in ("atlas", "seg", "desc", "feature")]
            preferred_files.setdefault((*get_run_entities(path).items(), *derivative_key), path)
    return sorted(preferred_files.values())


def create_imported_denoising(
    tool: str, strategy: str, options: object, steps: object
) -> Denoising:
    """Identify another pipeline's denoising. Runs with different identities are never pooled.

    `options` are the settings in the pipeline's metadata, and `steps` are inferred from its other
    files. The digest of `steps` follows a slash, so that an identity without it is a prefix.
    """
    identity = f"{tool}:{strategy}"
    if options:
        identity += f":{compute_digest(options)}"
    if steps:
        identity += f"/{compute_digest(steps)}"
    return Denoising(name=strategy, identity=identity)


def get_regressor_families(regressors: Iterable[str]) -> list[str]:
    """Return the regressor names that are common to all runs denoised with the same settings.

    Numbered regressors collapse to one name, because their count depends on the data. Cosines and
    spikes are omitted, because a short or motionless run has none.
    """
    families = {REGRESSOR_INDEX_PATTERN.sub("", name) for name in regressors}
    return sorted(family for family in families if not OPTIONAL_REGRESSOR_PATTERN.search(family))


def create_planned_record(
    path: Path,
    regions: Regions,
    denoising: Denoising,
    methods_text: str,
    acquisition: Mapping[str, str],
) -> RunRecord:
    """Return the partial record of the time series at `path`, without reading the file."""
    return RunRecord(
        entities=get_run_entities(path),
        regions=regions,
        denoising=denoising,
        settings={},
        methods=methods_text,
        space=format_variant(get_variant_entities(path)),
        acquisition=acquisition,
    )


def read_numeric_table(path: Path, *, header: bool = True) -> tuple[list[str], np.ndarray]:
    """Return a table's column names, and its values with shape (n_rows, n_columns).

    The list of names is empty if `header` is false. `n/a` is read as NaN.
    """
    with translate_read_errors(path, "table of time series", "Copy or generate it again."):
        check_file_size(path)
        lines = path.read_text("utf-8-sig").rstrip().splitlines()
        columns = lines.pop(0).split("\t") if header and lines else []
        columns = [name.strip() for name in columns if name.strip()]
        if not 0 < len(lines) <= MAX_VOLUMES:
            raise ValueError(f"it has {len(lines):,} rows; 1 to {MAX_VOLUMES:,} are allowed")
        values = np.loadtxt([line.replace("n/a", "nan") for line in lines], ndmin=2, comments=None)
        if values.shape[1] > MAX_REGIONS:
            raise ValueError(f"it has more than the limit of {MAX_REGIONS:,} columns")
        if header and len(columns) != values.shape[1]:
            raise ValueError(f"it has {len(columns)} column names and {values.shape[1]} columns")
    return columns, values


def set_volume_counts(record: RunRecord, row_count: int) -> RunRecord:
    """Return `record` with `row_count` consecutive retained volumes after the dummy volumes."""
    end = record.n_dummy + row_count
    retained_volumes = tuple(range(record.n_dummy, end))
    return replace(record, n_volumes=end + record.n_censored, retained_volumes=retained_volumes)


def set_sample_mask(record: RunRecord, sample_mask: np.ndarray) -> RunRecord:
    """Return `record` with its volume counts and retained volumes taken from `sample_mask`.

    `sample_mask` has one Boolean for each volume after the dummy volumes, true if it is retained.
    """
    return replace(
        record,
        n_volumes=record.n_dummy + len(sample_mask),
        n_censored=int((~sample_mask).sum()),
        retained_volumes=tuple((record.n_dummy + np.flatnonzero(sample_mask)).tolist()),
    )


def add_centroids(region_table: pd.DataFrame, label_image: Path | None) -> pd.DataFrame:
    """Fill in the centroids of `region_table` from `label_image`, if that file exists."""
    if label_image is None or not label_image.exists():
        return region_table
    return region_table.combine_first(
        tabulate_image_regions(Image(label_image)).reindex(region_table.index)
    )


def get_metadata_number(metadata: Mapping[str, Any], key: str, sidecar: Path) -> float | None:
    """Return the value of `key`, or None if it is missing.

    Raises
    ------
    DataError
        If the value is not a number in [0, 1e6). The message names `sidecar`.
    """
    value = metadata.get(key)
    if value is None or value == "n/a" or (type(value) is float and math.isnan(value)):
        return None
    if type(value) not in (int, float) or not 0 <= value < 1e6:
        raise DataError(
            f"{sidecar} has an invalid {key}, {value!r}. It must be a non-negative number."
        )
    return float(value)
