"""Map the rows or columns of an imported table to atlas regions, and detect a wrong atlas."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from asd_bidsapp.atlases.base import Regions
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES_BY_NAME, find_atlas_entry
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.readers.matrix_formats import Matrix, is_connectivity_matrix
from asd_bidsapp.utils.text import normalise_name

ADHD200_REGION_COUNTS = {"CC200": 190, "CC400": 351}
"""ADHD-200's `cc200` and `cc400` are derived from its own data, with overlapping label values."""
YEO17_PATTERN = re.compile(r"17[-_]?net|p\d+n17|yeo[-_]?17|networks?[-_]17", re.IGNORECASE)
ATLAS_TOKEN_PATTERN = re.compile(r"[A-Za-z0-9]{3,}")


def check_atlas_matches(regions: Regions, column_names: Sequence[str], path: Path) -> None:
    """Raise `DataError` if the table at `path` is from another parcellation than `regions`."""
    atlas = regions.identity
    if atlas not in ATLAS_ENTRIES_BY_NAME:
        return
    region_count = len(column_names) or len(regions.names)
    hint = f"Set --atlases to that atlas's file, or its number of regions ({region_count})."
    if region_count == ADHD200_REGION_COUNTS.get(atlas):
        raise DataError(
            f"{path} has {region_count} regions. It could be ADHD-200's parcellation of that name, "
            f"which is not {atlas}, or {atlas} with regions absent. {hint} If it is {atlas}, add "
            "the absent regions as columns of n/a."
        )
    descriptions = [path.name, path.parent.name, *column_names[:1]]
    if atlas.startswith("Schaefer") and any(map(YEO17_PATTERN.search, descriptions)):
        raise DataError(
            f"{path} uses Schaefer's 17-network atlas, whose parcels are in another order than "
            f"those of {atlas}, the 7-network one. {hint}"
        )
    tokens = ATLAS_TOKEN_PATTERN.findall(" ".join([path.name, *column_names[:1]]))
    named_atlases = set(filter(None, (_identify_atlas(token, atlas) for token in tokens)))
    if named_atlases and atlas not in named_atlases:
        raise DataError(
            f"The name or header of {path} indicates {min(named_atlases)}, but --atlases is "
            f"{atlas}. {hint}"
        )


def _identify_atlas(token: str, expected_atlas: str) -> str | None:
    """Return the atlas that `token` names. Tools abbreviate Schaefer's in many ways."""
    if entry := find_atlas_entry(token):
        return entry.name
    if not re.match(r"schaefer|1?7networks", token, re.IGNORECASE):
        return None
    return expected_atlas if expected_atlas.startswith("Schaefer") else "Schaefer"


UNMATCHED = -1
"""The region index of a column that is not a region of the atlas."""
LABEL_PREFIXES = ("#", "mean_", "nzmean_")
"""AFNI's and C-PAC's prefixes of an atlas label. Numbers with other prefixes may be positions."""


@dataclass(frozen=True)
class RegionAligner:
    """Matches the columns or rows of imported tables to the regions of one atlas."""

    regions: Regions
    labels: tuple[int, ...]
    """The label value of each region in the atlas image."""
    regions_in: str | None = None
    """The value of `--regions-in`: `columns`, `rows`, or None to infer it."""
    is_named_by_table: bool = False
    """Whether the region names come from the first table, so that other names are other regions."""

    def align_columns(self, matrix: Matrix, path: Path) -> np.ndarray:
        """Return an (n_volumes, n_regions) array in atlas order, with NaN for absent regions."""
        matrix, indices = self.orient_matrix(matrix, path)
        time_series = np.full((len(matrix.values), len(self.labels)), np.nan)
        time_series[:, indices[indices != UNMATCHED]] = matrix.values[:, indices != UNMATCHED]
        return time_series

    def orient_matrix(self, matrix: Matrix, path: Path) -> tuple[Matrix, np.ndarray]:
        """Return `matrix` with regions in columns, and each column's region index or `UNMATCHED`.

        Raises
        ------
        DataError
            If `matrix` is symmetric, does not match the atlas, or has an ambiguous orientation.
        """
        if is_connectivity_matrix(matrix.values):
            raise DataError(
                f"{path} is symmetric: a connectivity matrix, and not time series. Give the "
                "time series that it was computed from."
            )
        matrices = {"columns": matrix, "rows": matrix.transpose()}
        declared_axis = self.regions_in or ("rows" if path.suffix.lower() == ".netts" else None)
        named_axes = [axis for axis in matrices if self._has_region_names(matrices[axis].columns)]
        candidate_axes = [declared_axis] if declared_axis else named_axes or list(matrices)
        indices_by_axis = {
            axis: self._match_columns(matrices[axis], path) for axis in candidate_axes
        }
        matches = {
            axis: indices for axis, indices in indices_by_axis.items() if indices is not None
        }
        row_count, column_count = matrix.values.shape
        shape_summary = f"{path} has {row_count} rows and {column_count} columns"
        if not matches:
            raise DataError(
                f"{shape_summary}, but {self.regions.atlas} has {len(self.labels)} regions, "
                f"expected in the {' or '.join(candidate_axes)}. Check --atlases. If regions were "
                "dropped, add a header with the name or atlas label of each remaining region."
            )
        if len(matches) > 1:
            raise DataError(
                f"{shape_summary}, so either could be the regions. Specify --regions-in columns or "
                "--regions-in rows."
            )
        ((axis, indices),) = matches.items()
        if axis == "rows" and len(candidate_axes) > 1:
            raise DataError(
                f"{shape_summary}, and no region names. It could be {row_count} volumes of another "
                f"atlas than {self.regions.atlas}, or its {row_count} regions in rows. Check "
                "--atlases, or give --regions-in rows."
            )
        check_atlas_matches(self.regions, matrices[axis].columns, path)
        return matrices[axis], indices

    def _has_region_names(self, names: Sequence[str]) -> bool:
        """Return whether `names` can only be regions, and not volumes or times."""
        prefix, numbers = parse_numbered_names(names)
        if not numbers:  # without their digits, times and AFNI's sub-bricks are all equal
            return len({re.sub(r"[\d\W]", "", name) for name in names}) > 1
        is_labelled = not is_evenly_spaced(numbers) and set(numbers) <= set(self.labels)
        has_prefix = prefix in LABEL_PREFIXES or re.match(r"roi|region|parcel|node", prefix)
        return bool(has_prefix) or (is_labelled and not is_evenly_spaced(self.labels))

    def _match_columns(self, matrix: Matrix, path: Path) -> np.ndarray | None:
        """Return the region index of each column, or None if the columns are not the regions."""
        column_names, n_regions = matrix.columns, len(self.labels)
        positional_indices = np.arange(n_regions) if matrix.values.shape[1] == n_regions else None
        if not column_names:
            return positional_indices
        prefix, numbers = parse_numbered_names(column_names)
        if numbers and not self.is_named_by_table:
            indices = self._match_by_label(prefix, numbers)
            can_match_by_position = is_evenly_spaced(numbers)
        else:
            indices = self._match_by_name(column_names, path)
            can_match_by_position = not self.is_named_by_table
        if indices is None and positional_indices is not None and not can_match_by_position:
            raise DataError(
                f"{path} has {n_regions} time series, but their names or labels "
                f"({', '.join(column_names[:3])}...) are not those of {self.regions.atlas} or of "
                "the first table. They could be other regions, or the same ones renamed. Check "
                "--atlases, or remove the header."
            )
        return positional_indices if indices is None else indices

    def _match_by_label(self, prefix: str, numbers: list[int]) -> np.ndarray | None:
        indices, n_regions = pd.Index(self.labels).get_indexer(numbers), len(self.labels)
        # Evenly spaced numbers are positions, and do not show which regions are absent.
        is_positional = is_evenly_spaced(numbers) and prefix not in LABEL_PREFIXES
        if UNMATCHED not in indices and 2 * len(indices) > n_regions and not is_positional:
            return indices
        if len(numbers) == n_regions and max(numbers) - min(numbers) == n_regions - 1:
            return np.array(numbers) - min(numbers)
        return None

    def _match_by_name(self, column_names: Sequence[str], path: Path) -> np.ndarray | None:
        n_regions = len(self.labels)
        index_by_name = {
            normalise_name(name): index for index, name in enumerate(self.regions.names)
        }
        indices = np.array(
            [index_by_name.get(normalise_name(name), UNMATCHED) for name in column_names]
        )
        matched = indices[indices != UNMATCHED]
        is_majority_matched = 2 * len(matched) > n_regions and len(set(matched)) == len(matched)
        if is_majority_matched and len(matched) in (n_regions, len(column_names)):
            return indices
        if len(column_names) != n_regions:
            return _match_conn_atlas(column_names, n_regions)
        if 2 * ((indices != UNMATCHED) & (indices != np.arange(n_regions))).sum() > n_regions:
            invalid_name = column_names[int(np.argmin(indices))]
            raise DataError(
                f"{path} has the regions of {self.regions.atlas} in another order, and "
                f"'{invalid_name}' is unknown or repeated. Correct that name."
            )
        return None


def parse_numbered_names(names: Sequence[str]) -> tuple[str, list[int]]:
    """Return the lower-case prefix and the numbers of names such as `ROI_1`.

    Return `("", [])` unless all names have the same prefix and distinct numbers.
    """
    matches = [re.fullmatch(r"(\D*)(\d{1,9})(?:\.0*|\.0+e\+00)?", name) for name in names]
    prefixes = {match[1].lstrip("# ").lower() for match in matches if match}
    numbers = [int(match[2]) for match in matches if match]
    if len(prefixes) != 1 or len(set(numbers)) < len(names):
        return "", []
    return prefixes.pop() or ("#" if names[0].startswith("#") else ""), numbers


def is_evenly_spaced(numbers: Sequence[int]) -> bool:
    """Return whether `numbers` are evenly spaced once sorted."""
    return len(set(np.diff(sorted(numbers)))) == 1


def _match_conn_atlas(column_names: Sequence[str], n_regions: int) -> np.ndarray | None:
    """Match the columns of the only name prefix that has `n_regions` columns.

    CONN saves all its atlases in one matrix, with names such as `atlas.FP r`.
    """
    prefixes = [name.partition(".")[0] if "." in name else "" for name in column_names]
    candidates = [
        prefix for prefix, count in Counter(prefixes).items() if prefix and count == n_regions
    ]
    if len(candidates) != 1:
        return None
    is_selected = np.array(prefixes) == candidates[0]
    return np.where(is_selected, is_selected.cumsum() - 1, UNMATCHED)
