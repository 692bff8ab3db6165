"""The confounds table of any fMRIPrep version, and the columns that a strategy selects."""

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.readers.fmriprep import UNSUPPORTED_VERSION_MESSAGE
from asd_bidsapp.timeseries.strategies import EXPANSIONS, Strategy
from asd_bidsapp.utils.filesystem import (
    check_file_size,
    read_json,
    translate_read_errors,
)

MOTION_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
FD_COLUMN = "framewise_displacement"
DVARS_COLUMN = "std_dvars"
OPTIONAL_COLUMNS = [
    prefix + number
    for prefix in ("motion_outlier", "non_steady_state_outlier", "cosine", "aroma_motion")
    for number in ("00", "_00", "01", "_01")
]
"""Columns that are absent from a run that is short, or has no motion or no dummy volumes."""
HASH_SUFFIX_PATTERN = re.compile(r"_hash-[A-Za-z0-9+]+$")
CONFOUNDS_ERROR_HINT = "Use the confounds file from the same run of fMRIPrep as the image."
MISSING_COLUMN_HINT = "Choose a --denoise-strategy that does not use it."


def strip_hash_suffix(column_name: str) -> str:
    """Remove the settings hash that XCP-D's multiverse layout appends to each column name."""
    return HASH_SUFFIX_PATTERN.sub("", column_name)


class ConfoundsTable:
    """A confounds table, with one row for each volume.

    `sidecar` is the JSON file that describes its CompCor components.
    """

    def __init__(self, path: Path, sidecar: Path | None = None) -> None:
        self.path, self._sidecar = path, sidecar
        with translate_read_errors(path, "table of confounds", CONFOUNDS_ERROR_HINT):
            check_file_size(path)
            table = pd.read_csv(path, sep="\t", na_values="n/a", low_memory=False)
            if table.empty:
                raise ValueError("it has no rows")
        self._row_count = len(table)
        self._columns = dict(zip(map(strip_hash_suffix, table), table.to_numpy().T, strict=True))
        if "RotX" in self._columns:
            raise DataError(f"{path} {UNSUPPORTED_VERSION_MESSAGE}")

    def __len__(self) -> int:
        return self._row_count

    @property
    def n_dummy(self) -> int:
        """The number of initial non-steady-state volumes."""
        names = fnmatch.filter(self._columns, "non_steady_state_outlier*")
        outlier_indices = [np.flatnonzero(self.get_column(name) > 0) for name in names]
        return int(np.concatenate([[-1], *outlier_indices]).max()) + 1

    def get_optional_column(self, name: str) -> np.ndarray | None:
        """Return the column `name`, or None if the table does not have it."""
        return self.get_column(name) if name in self._columns else None

    def compute_mean(self, name: str, start: int = 0) -> float | None:
        """Return the mean of a column's finite values from row `start`, or None if it has none."""
        values = self.get_column(name)[start:] if name in self._columns else np.empty(0)
        finite_values = values[np.isfinite(values)]
        return float(finite_values.mean()) if len(finite_values) else None

    def get_column(self, name: str) -> np.ndarray:
        """Return the column `name` as floats, with NaN for infinite values.

        Absent `_power2`, `_lag1` and `_derivative1` columns are computed from their base column.
        fMRIPrep writes no squares or derivatives before version 1.4.
        """
        if name in self._columns:
            with translate_read_errors(self.path, "table of confounds", CONFOUNDS_ERROR_HINT):
                values = self._columns[name].astype(float)
            return np.where(np.isinf(values), np.nan, values)
        if name.endswith("_power2"):
            return self.get_column(name.removesuffix("_power2")) ** 2
        if name.endswith("_lag1"):
            return np.r_[0.0, self.get_column(name.removesuffix("_lag1"))[:-1]]  # 0, as in C-PAC
        if name.endswith("_derivative1"):
            return np.diff(self.get_column(name.removesuffix("_derivative1")), prepend=np.nan)
        raise DataError(f"{self.path} has no column {name}. {MISSING_COLUMN_HINT}")

    def stack_columns(self, names: list[str], sample_mask: np.ndarray) -> np.ndarray:
        """Return the columns `names` as an array of shape (n_volumes, len(names)).

        Raises
        ------
        DataError
            If a value is missing in a volume where the Boolean `sample_mask` is true.
        """
        values = np.column_stack([np.empty((len(self), 0)), *map(self.get_column, names)])
        # A derivative has no first value. As nilearn does, copy that of the next retained volume.
        next_index = next(iter(np.flatnonzero(sample_mask[1:]) + 1), 0)
        values[0] = np.where(np.isnan(values[0]), values[next_index], values[0])
        missing_cells = np.argwhere(~np.isfinite(values) & sample_mask[:, None])
        if len(missing_cells):
            row, column = missing_cells[0]
            if np.isnan(values[1:, column]).all():
                raise DataError(
                    f"{self.path} has only n/a for {names[column]}, which happens when a tissue "
                    f"mask is empty in fMRIPrep. {MISSING_COLUMN_HINT} 24P uses only the motion "
                    "parameters."
                )
            raise DataError(
                f"{self.path}, line {row + 2}, has no value for {names[column]}. "
                f"{CONFOUNDS_ERROR_HINT}"
            )
        return values

    def select_regressors(self, strategy: Strategy) -> list[str]:
        """Return the unique names of the columns that `strategy` regresses out."""
        signal_groups = (
            (MOTION_COLUMNS, strategy.motion),
            (("white_matter", "csf"), strategy.wm_csf),
            (("global_signal",), strategy.global_signal),
        )
        names = []
        for signals, expansion in signal_groups:
            if expansion:
                names += [name + suffix for name in signals for suffix in EXPANSIONS[expansion]]
        if strategy.compcor:
            names += self._select_compcor_components(strategy.compcor)
        if strategy.cosines:  # a short run has none
            names += fnmatch.filter(self._columns, "cosine*")
        for pattern in strategy.columns:
            is_optional = fnmatch.filter(OPTIONAL_COLUMNS, pattern)
            names += fnmatch.filter(self._columns, pattern) or ([] if is_optional else [pattern])
        return list(dict.fromkeys(names))

    def _select_compcor_components(self, n_components: int | str) -> list[str]:
        """Return the CompCor column names of the combined white matter and CSF mask."""
        names = [name for name in self._columns if re.fullmatch(r"a_comp_cor_?\d+", name)]
        names.sort(key=lambda name: int(re.sub(r"\D", "", name)))
        # From 1.4 to 20.1, all masks share one prefix, and only the sidecar distinguishes them.
        if self._sidecar:
            metadata = read_json(self._sidecar)
            described_names = [name for name in names if isinstance(metadata.get(name), dict)]
            names = [name for name in described_names if metadata[name].get("Mask") == "combined"]
            if n_components == "all":
                names = _truncate_at_half_variance(names, metadata)
        elif n_components == "all" or len(names) > 6:  # before 1.4: six, of the combined mask
            raise DataError(
                f"{self.path} has no JSON sidecar to describe its CompCor components. Copy it from "
                "fMRIPrep 1.4 or later, or choose a --denoise-strategy without CompCor, such as "
                "simple."
            )
        if not names:
            raise DataError(
                f"{self.path} has no CompCor components. Choose another --denoise-strategy."
            )
        return names[: None if isinstance(n_components, str) else n_components]


def _truncate_at_half_variance(components: list[str], metadata: Mapping[str, Any]) -> list[str]:
    """Return the leading components that explain 50% of the variance.

    fMRIPrep applies the same limit, unless it is run with --return-all-components.
    """
    for count, name in enumerate(components, 1):
        explained_variance = metadata[name].get("CumulativeVarianceExplained")
        if isinstance(explained_variance, int | float) and explained_variance >= 0.5:
            return components[:count]
    return components
