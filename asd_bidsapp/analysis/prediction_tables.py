"""The participant-level tables of scores: `predictions.tsv` and `other_predictions.tsv`."""

import numpy as np
import pandas as pd

from asd_bidsapp.stats.predictions import PredictionsByModel, compute_percentiles
from asd_bidsapp.stats.target import CONTROL, ContinuousTarget, Target
from asd_bidsapp.study.study import get_participant_ids


def build_predictions_table(
    predictions: PredictionsByModel,
    subjects: pd.DataFrame,
    target: Target,
    control_probabilities: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return one row for each model, scheme, repeat and scored subject.

    Parameters
    ----------
    predictions : mapping
        The predictions by model and scheme. Their `rows` index `subjects`.
    subjects : DataFrame
        Rows of the cohort table.
    target : Target
        The predicted variable, which determines the columns.
    control_probabilities : ndarray, optional
        The distribution that `control_percentile` refers to. By default, it is that of the
        controls under the same model, scheme and repeat.
    """
    labels, tables = target.encode_labels(subjects[target.column]), []
    for (model_name, scheme), model_predictions in predictions.items():
        rows, values = model_predictions.rows, model_predictions.values
        repeated_rows = np.tile(rows, len(values))
        if isinstance(target, ContinuousTarget):
            scores = {"observed": labels[repeated_rows], "predicted": values.ravel()}
            trailing_columns = {}
        else:
            percentiles = [
                compute_percentiles(repeat, repeat[labels[rows] == CONTROL])
                if control_probabilities is None
                else compute_percentiles(repeat, control_probabilities)
                for repeat in values
            ]
            scores = {"probability": values.ravel()}
            trailing_columns = {"control_percentile": np.ravel(percentiles)}
        columns = {
            "participant_id": get_participant_ids(subjects)[repeated_rows],
            "model": model_name,
            "scheme": scheme,
            "repeat": np.arange(1, len(values) + 1).repeat(len(rows)),
            "fold": model_predictions.folds.ravel(),
            "diagnosis": subjects["diagnosis"].array[repeated_rows],
            **scores,
            "site": subjects["site"].array[repeated_rows],
            "protocol": subjects["protocol"].array[repeated_rows],
            **trailing_columns,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def split_off_other_groups(table: pd.DataFrame, subjects: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return `table` as "predictions", and as "other_predictions" for any third diagnosis."""
    other_ids = get_participant_ids(subjects)[has_other_diagnosis(subjects)]
    is_other = table["participant_id"].isin(other_ids) & ("probability" in table)
    tables = {"predictions": table[~is_other].reset_index(drop=True)}
    if is_other.any():
        tables["other_predictions"] = table[is_other].reset_index(drop=True)
    return tables


def has_other_diagnosis(subjects: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `subjects` whose diagnosis is that of neither class."""
    return (subjects["label"].isna() & subjects["diagnosis"].notna()).to_numpy(bool)
