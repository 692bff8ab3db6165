"""The baseline for the group level: logistic regression on nilearn's tangent connectomes.

    nilearn_tangent.py OUTPUT_DIR PREDICTIONS_TSV

Reads the time series in OUTPUT_DIR, and uses the folds of the first repeat in PREDICTIONS_TSV.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

TIME_SERIES_PATTERN = "func/*_atlas-CC200_desc-filtglobal_timeseries.tsv"


def main(output_directory, predictions_path):
    subject_table = pd.read_csv(predictions_path, sep="\t").query(
        "scheme == 'kfold' and repeat == 1"
    )
    subject_table = subject_table.drop_duplicates("participant_id")
    time_series = [
        pd.read_csv(next((output_directory / participant_id).glob(TIME_SERIES_PATTERN)), sep="\t")
        .fillna(0)
        .to_numpy()
        for participant_id in subject_table["participant_id"]
    ]
    is_case = (subject_table["diagnosis"] != "control").to_numpy()
    pipeline = make_pipeline(
        ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True),
        LogisticRegression(max_iter=1000),
    )
    with warnings.catch_warnings(action="ignore"):
        folds = PredefinedSplit(subject_table["fold"])
        probabilities = cross_val_predict(
            pipeline, time_series, is_case, cv=folds, n_jobs=-1, method="predict_proba"
        )
    accuracy = np.mean((probabilities[:, 1] >= 0.5) == is_case)
    print(f"accuracy {accuracy:.3f}, AUC {roc_auc_score(is_case, probabilities[:, 1]):.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
