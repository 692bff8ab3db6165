"""The cohort summary: the participant flow and the comparison of the classes."""

import json

import pandas as pd
import pytest
from scipy import stats

from tests.support.clinical_cohort import select_included_subjects


@pytest.fixture
def cohort_summary(clinical_results):
    return json.loads(clinical_results.summary.to_json())["cohort"]


@pytest.fixture
def included_subjects(clinical_dataset):
    return select_included_subjects(clinical_dataset.phenotypes)


def test_exclusion_criteria_give_reasons_and_flow_steps(
    clinical_dataset, clinical_results, cohort_summary, included_subjects
):
    cohort = clinical_results.cohort.set_index("participant_id")
    assert cohort.index[cohort["included"]].tolist() == included_subjects.index.tolist()
    assert cohort.loc["sub-002", "reason"] == "on the exclusion list: asleep"
    assert "ghosting" in cohort.loc["sub-001", "runs_left_out"]
    older_subjects = clinical_dataset.phenotypes.query(
        "age >= 28 and participant_id not in ['sub-002', 'sub-003']"
    )
    assert cohort_summary["flow"]["Left out: does not meet age<28"][-1] == len(older_subjects)
    assert cohort.loc[older_subjects["participant_id"], "reason"].str.contains("age<28").all()


def test_cohort_characteristics_match_scipy(cohort_summary, included_subjects):
    rows = {row["title"]: row for row in cohort_summary["characteristics"]}
    cases, controls = (group["FIQ"].dropna() for _, group in included_subjects.groupby("diagnosis"))
    welch_test = stats.ttest_ind(cases, controls, equal_var=False)
    assert rows["FIQ"]["p"] == pytest.approx(welch_test.pvalue)
    assert rows["FIQ"]["n_missing"] == included_subjects["FIQ"].isna().sum() > 0
    sex_counts = pd.crosstab(included_subjects["sex"], included_subjects["diagnosis"])
    assert rows["Sex: male"]["p"] == pytest.approx(stats.fisher_exact(sex_counts).pvalue)
    expected_ages = included_subjects.groupby("site")["age"].mean().tolist()
    assert [row["age"] for row in cohort_summary["sites"]] == pytest.approx(expected_ages)
