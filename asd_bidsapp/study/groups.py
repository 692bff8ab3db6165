"""Groups that cross-validation must not split: relatives, and duplicates of one subject."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from asd_bidsapp.timeseries.fingerprints import match_fingerprints

NO_PAIRS = np.empty((0, 2), dtype=int)


def group_related_subjects(
    subject_table: pd.DataFrame, view_fingerprints: Iterable[tuple[np.ndarray, np.ndarray]]
) -> pd.DataFrame:
    """Group the subjects that share a family or have matching connectome fingerprints.

    Parameters
    ----------
    subject_table : DataFrame
        Indexed by subject label, with a `family` column.
    view_fingerprints : iterable of (ndarray, ndarray)
        For each view, the row indices of the subjects that have it, and their fingerprints.

    Returns
    -------
    DataFrame
        `group` is an integer ID. `duplicate_of` lists the subjects with the same scan, and
        `resembles` those with a different scan that appears to be of the same individual.
    """
    same_scan_pairs, same_subject_pairs = set(), set()
    for rows, fingerprints in view_fingerprints:
        if len(rows) > 2:
            matches = match_fingerprints(fingerprints)
            same_scan_pairs |= set(map(tuple, rows[matches.same_scan_pairs].tolist()))
            same_subject_pairs |= set(map(tuple, rows[matches.same_subject_pairs].tolist()))
    pairs = np.array(sorted(same_subject_pairs), dtype=int).reshape(-1, 2)
    subjects = subject_table.index
    columns = {
        "group": pd.Series(compute_group_ids(pairs, subject_table[["family"]]), subjects, "Int64"),
        "duplicate_of": _format_paired_subjects(same_scan_pairs, subjects),
        "resembles": _format_paired_subjects(same_subject_pairs - same_scan_pairs, subjects),
    }
    return pd.DataFrame(columns, subjects)


def compute_group_ids(pairs: np.ndarray, families: pd.DataFrame) -> np.ndarray:
    """Return the index of the connected component of each row of `families`.

    Rows are connected by `pairs`, row indices of shape (n_pairs, 2), and by an equal value in any
    column of `families`.
    """
    rows = pd.Series(np.arange(len(families)), families.index)
    edges = [pairs]
    for _, family in families.items():
        first_member = rows.groupby(family).transform("min").fillna(rows).astype(int)
        edges.append(np.column_stack([rows, first_member]))
    sources, targets = np.concatenate(edges).T
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(len(rows),) * 2)
    return connected_components(graph, directed=False)[1]


def _format_paired_subjects(pairs: set[tuple[int, ...]], subjects: pd.Index) -> pd.Series:
    """Return, for each subject in `pairs`, the comma-separated IDs of those paired with it."""
    symmetric_pairs = sorted(pairs | {pair[::-1] for pair in pairs})
    paired_ids: dict[str, list[str]] = {}
    for row, paired_row in symmetric_pairs:
        paired_ids.setdefault(subjects[row], []).append(f"sub-{subjects[paired_row]}")
    return pd.Series({subject: ",".join(ids) for subject, ids in paired_ids.items()}, dtype="str")
