"""Specificity: the scores of each further diagnosis, against the controls and the cases."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from asd_bidsapp.analysis.prediction_tables import has_other_diagnosis
from asd_bidsapp.io.derivatives.summary import Correlation, OtherGroup
from asd_bidsapp.stats.confounds import compute_association
from asd_bidsapp.stats.disclosure import MIN_GROUP_SIZE
from asd_bidsapp.stats.metrics import summarise_metrics
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.stats.splits import Sample
from asd_bidsapp.stats.target import CASE, CONTROL, ContinuousTarget
from asd_bidsapp.study.confounds import encode_varying_confounds
from asd_bidsapp.study.protocols import add_joint_protocols
from asd_bidsapp.study.study import Study

AUC_COLUMNS = ["auc_within_site", "auc_within_site_low", "auc_within_site_high"]
COLUMN_DESCRIPTIONS = {
    "group": "A further diagnosis, or the cases.",
    "comparison_group": "The controls, or the further diagnosis that the cases are compared with.",
    "n": "The number of scored participants in group.",
    "auc_within_site": "The probability that a member of group scores higher than a member of "
    "comparison_group with the same site and protocol.",
    "positive_rate": "The fraction of group with a probability of 0.5 or more.",
}


@dataclass(frozen=True)
class GroupComparison:
    """The comparison of the further diagnoses with both classes."""

    table: pd.DataFrame
    """`other_groups.tsv`."""
    summaries: list[OtherGroup]
    """One for each further diagnosis, for the first model."""
    probabilities: dict[str, np.ndarray]
    """The first model's probabilities, of shape (n_repeats, n_subjects), by diagnosis."""


def compare_other_groups(
    predictions_by_model: Mapping[str, Predictions], study: Study, seed: int, inflation: float
) -> GroupComparison | None:
    """Compare each further diagnosis with the controls, and the cases with it.

    All of `predictions_by_model` have the same `rows`, which index `study.usable_subjects`. A group
    of fewer than `MIN_GROUP_SIZE` subjects is omitted. Return None if no comparison remains.
    """
    if isinstance(study.target, ContinuousTarget):
        return None
    primary_name, primary_predictions = next(iter(predictions_by_model.items()))
    subjects = study.usable_subjects.iloc[primary_predictions.rows]
    other_diagnoses = subjects["diagnosis"].where(has_other_diagnosis(subjects))
    other_masks = _drop_small_groups(
        {name: other_diagnoses == name for name in sorted(other_diagnoses.dropna().unique())}
    )
    if not other_masks:
        return None
    class_masks = _drop_small_groups(
        {
            study.control_name: subjects["label"] == CONTROL,
            study.case_name: subjects["label"] == CASE,
        }
    )
    masks = class_masks | other_masks
    # A further group may have its own protocol, even if cases and controls share one.
    subjects = add_joint_protocols(subjects, study.runs_by_view)
    sample = study.get_sample(subjects)

    def select_pair(group: str, comparison_group: str) -> tuple[np.ndarray, Sample]:
        rows = np.flatnonzero(masks[group] | masks[comparison_group])
        return rows, replace(sample[rows], labels=masks[group][rows].astype(int))

    def iterate_pairs(name: str) -> Iterator[tuple[str, str]]:
        pairs = (name, study.control_name), (study.case_name, name)
        return (pair for pair in pairs if masks.keys() >= set(pair))

    def build_row(model_name: str, group: str, comparison_group: str) -> dict[str, object]:
        rows, pair_sample = select_pair(group, comparison_group)
        probabilities = predictions_by_model[model_name].values[:, rows]
        metrics = summarise_metrics(probabilities, pair_sample, seed, inflation)
        return {
            "model": model_name,
            "group": group,
            "comparison_group": comparison_group,
            "n": metrics["n_cases"],
            **{column: metrics[column] for column in AUC_COLUMNS},
            "positive_rate": metrics["sensitivity"],
        }

    def summarise_group(name: str) -> OtherGroup:
        adjusted_correlation = None
        if study.case_name in masks:
            rows, pair_sample = select_pair(study.case_name, name)
            association = compute_association(
                primary_predictions.compute_mean_scores(study.target)[rows],
                pair_sample.labels,
                pair_sample,
                encode_varying_confounds(study, subjects.iloc[rows]),
                inflation,
            )
            adjusted_correlation = Correlation(association.correlation, association.p)
        return OtherGroup(
            name=name,
            n=int(masks[name].sum()),
            against_controls=table_rows.get((primary_name, name, study.control_name)),
            cases_against=table_rows.get((primary_name, study.case_name, name)),
            adjusted_correlation=adjusted_correlation,
        )

    table_rows = {
        (model_name, *pair): build_row(model_name, *pair)
        for model_name in predictions_by_model
        for name in other_masks
        for pair in iterate_pairs(name)
    }
    if not table_rows:
        return None
    table = pd.DataFrame(table_rows.values())
    table.attrs["columns"] = COLUMN_DESCRIPTIONS
    probabilities = {name: primary_predictions.values[:, mask] for name, mask in masks.items()}
    return GroupComparison(table, list(map(summarise_group, other_masks)), probabilities)


def _drop_small_groups(masks: Mapping[str, pd.Series]) -> dict[str, np.ndarray]:
    return {
        name: mask.to_numpy(bool) for name, mask in masks.items() if mask.sum() >= MIN_GROUP_SIZE
    }
