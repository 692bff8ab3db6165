"""Confound variables: the features of the `confounds` model, and the adjustments in the tests."""

import pandas as pd

from asd_bidsapp.models.transforms import build_covariate_design, list_design_columns
from asd_bidsapp.stats.target import ContinuousTarget
from asd_bidsapp.study.study import Study
from asd_bidsapp.study.variables import to_cohort_column

CONTINUOUS_CONFOUNDS = ["mean_fd", "volumes", "age"]
CATEGORICAL_CONFOUNDS = ["sex", "site", "protocol"]


def list_covariate_columns(study: Study) -> list[str]:
    """Return the cohort columns that `covariates` and `regress_out` add to the default confounds.

    A regressed-out variable remains a confound, because the estimation error of its coefficients
    leaves part of it in the features.
    """
    columns = map(to_cohort_column, (*study.options.covariates, *study.options.regress_out))
    default_confounds = CONTINUOUS_CONFOUNDS + CATEGORICAL_CONFOUNDS
    return [column for column in dict.fromkeys(columns) if column not in default_confounds]


def list_diagnosis_columns(study: Study) -> list[str]:
    """Return `["diagnosis"]` if the diagnosis is a confound, as it is for a continuous target."""
    is_confound = isinstance(study.target, ContinuousTarget)
    return ["diagnosis"] if is_confound and study.people["diagnosis"].nunique() > 1 else []


def build_confound_features(study: Study) -> pd.DataFrame:
    """Return the confounds of `study.usable_subjects`, one-hot encoded, with NaN where missing."""
    subjects = study.training_subjects
    variables = [
        *(name for name in CONTINUOUS_CONFOUNDS if name not in study.restated_confounds),
        *(name for name in CATEGORICAL_CONFOUNDS if subjects[name].count()),
        *list_diagnosis_columns(study),
        *list_covariate_columns(study),
    ]
    return build_covariate_design(study.usable_subjects, list_design_columns(subjects, variables))


def encode_varying_confounds(study: Study, subjects: pd.DataFrame) -> pd.DataFrame:
    """Return the confounds that vary among `subjects` as numbers, without site and protocol."""
    defaults = subjects[[*CONTINUOUS_CONFOUNDS, "empty_regions"]].assign(
        sex=encode_sex(subjects["sex"])
    )
    additional = [column for column in list_covariate_columns(study) if column not in defaults]
    additional += list_diagnosis_columns(study)
    confounds = defaults.astype(float).join(
        build_covariate_design(subjects, list_design_columns(subjects, additional))
    )
    return confounds.loc[
        :, (confounds.nunique() > 1) & ~confounds.columns.isin(study.restated_confounds)
    ]


def encode_sex(sex: pd.Series) -> pd.Series:
    """Return whether each value is the most frequent one, with NaN where it is missing."""
    return sex.isin(sex.mode()[:1]).where(sex.notna())
