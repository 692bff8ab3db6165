"""Detect the subjects that a study shares with a reference study or a model's training set.

Subjects are matched by their data, because labels such as `sub-01` recur in every study.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from asd_bidsapp.study.study import Study
from asd_bidsapp.study.views import View
from asd_bidsapp.timeseries.fingerprints import find_overlapping_pairs


class OverlapCandidates(NamedTuple):
    """The subjects of the other study, in one view."""

    fingerprints: np.ndarray
    """Shape (n_subjects, n_edges)."""
    labels: Sequence[str] = ()
    """The subject label of each row of `fingerprints`. Empty for a saved model."""


def find_overlap(
    study: Study,
    labels_by_hash: Mapping[str | None, str],
    candidates_by_view: Mapping[View, Iterable[OverlapCandidates]],
) -> pd.DataFrame:
    """Find the subjects of `study` that are in another study, or are related to a subject that is.

    Parameters
    ----------
    study : Study
        The study whose subjects are looked up.
    labels_by_hash : mapping
        The other study's subject labels, by the checksum of each of its time series tables.
    candidates_by_view : mapping
        For each view of `study`, the other study's fingerprints in the same atlas.

    Returns
    -------
    pandas.DataFrame
        Indexed by the subject labels of `study`. The column `evidence` is "file", "connectome" or
        "relative", and `match` is the label in the other study, or "" if it has no labels.
    """
    subjects = study.usable_subjects
    matches: dict[str, tuple[str, str]] = {}
    for record in (record for view in study.views for record in study.get_records(view)):
        if record.table_hash in labels_by_hash:
            matches[record.entities["sub"]] = "file", labels_by_hash[record.table_hash]

    for view, candidate_sets in candidates_by_view.items():
        rows, fingerprints = study.compute_fingerprints(view)
        is_unmatched = ~subjects.index[rows].isin(matches)
        if not is_unmatched.any():
            continue
        unmatched_subjects = subjects.index[rows[is_unmatched]]
        for candidates in candidate_sets:
            pairs = find_overlapping_pairs(fingerprints[is_unmatched], candidates.fingerprints)
            for row, candidate_row in pairs:
                label = candidates.labels[candidate_row] if candidates.labels else ""
                matches.setdefault(unmatched_subjects[row], ("connectome", label))

    labels_by_group = {subjects.at[name, "group"]: label for name, (_, label) in matches.items()}
    for subject, group in subjects["group"].items():
        if group in labels_by_group:
            matches.setdefault(subject, ("relative", labels_by_group[group]))
    columns = ["evidence", "match"]
    return pd.DataFrame(
        [*matches.values()], pd.Index([*matches], dtype="str"), columns, dtype="str"
    )
