"""A third diagnosis is scored as test subjects are, and changes nothing else."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import asd_bidsapp as asd
from tests.support.browser import open_report
from tests.support.cohorts import create_dataset, make_phenotypes

OPTIONS = {"folds": 4, "repeats": 2, "permutations": 0}
QUESTION = "Is the score specific to ASD?"


def create_clinical_dataset(directory, other_effect=0.0, seed=0, **other_fields):
    """Return 60 cases and controls, 24 subjects with ADHD, 3 with OCD and 6 without a diagnosis."""
    phenotypes = make_phenotypes(93, ("A", "B"), seed)
    phenotypes.loc[60:, "diagnosis"] = ["ADHD"] * 22 + ["adhd "] * 2 + ["OCD"] * 3 + [None] * 6
    is_other = phenotypes.index.isin(range(60, 87))
    dataset = create_dataset(directory, phenotypes).add_view(0.7, seed, phenotypes[~is_other])
    return dataset.add_view(
        np.full(27, other_effect), seed + 100, phenotypes[is_other], **other_fields
    )


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = create_clinical_dataset(tmp_path_factory.mktemp("clinical"))
    dataset.run_group_level("--models", "ridge", "confounds", "--folds", 4, "--repeats", 2)
    return dataset


def count_auc(table, group, comparison_group):
    """Return the fraction of same-site pairs in which `group` scores higher, over all repeats."""
    higher, lower = (table[table["diagnosis"] == name] for name in (group, comparison_group))
    pairs = higher.merge(lower, on=["repeat", "site"])
    return (np.sign(pairs["probability_x"] - pairs["probability_y"]).mean() + 1) / 2


def check_table_against_predictions(results):
    scores = pd.concat([results.predictions.query("scheme != 'site'"), results.other_predictions])
    assert set(results.predictions["diagnosis"].dropna()) == {"ASD", "control"}
    assert results.other_groups[["group", "comparison_group"]][:2].to_numpy().tolist() == [
        ["ADHD", "control"],
        ["ASD", "ADHD"],
    ]
    for row in results.other_groups.itertuples():
        table = scores[scores["model"] == row.model]
        members = table[table["diagnosis"] == row.group]
        assert row.auc_within_site == pytest.approx(
            count_auc(table, row.group, row.comparison_group)
        )
        assert row.auc_within_site_low <= row.auc_within_site <= row.auc_within_site_high
        assert row.positive_rate == pytest.approx((members["probability"] >= 0.5).mean())
        assert row.n == members["participant_id"].nunique()
    assert results.verdict.answers[QUESTION].startswith("Yes, against ADHD")
    assert "ADHD (n = 24)" in " ".join(results.summary.methods)


@pytest.mark.parametrize("scheme", ["kfold", "site"])
def test_table_matches_pair_counts(dataset, scheme):
    options = OPTIONS if scheme == "kfold" else {"permutations": 0}
    results = asd.cross_validate(dataset.load_study(), ["ridge", "confounds"], [scheme], **options)
    results.predictions["scheme"] = "primary"
    check_table_against_predictions(results)
    assert results.other_predictions.groupby(["model", "repeat"]).size().eq(27).all()


def test_reference_and_saved_model_compare_other_groups(dataset, tmp_path):
    lab = create_clinical_dataset(tmp_path, seed=1)
    study = lab.load_study(reference=dataset.output_directory)
    assert len(study.reference.study.people) == 60
    check_table_against_predictions(asd.cross_validate(study, "ridge", **OPTIONS))
    model_directory = dataset.get_analysis_directory() / "models/ridge"
    results = asd.apply_model(model_directory, lab.output_directory, bids_dir=lab.bids_directory)
    check_table_against_predictions(results)
    assert results.predictions["diagnosis"].isna().sum() == 6


def test_saved_model_scores_other_groups_of_its_own_study(dataset):
    model_directory = dataset.get_analysis_directory() / "models/ridge"
    results = asd.apply_model(
        model_directory, dataset.output_directory, bids_dir=dataset.bids_directory
    )
    assert results.summary.application.n_overlapping == 66
    assert len(results.other_predictions) == 27


def test_other_groups_do_not_change_main_predictions(tmp_path):
    """Their scans have another repetition time, so they also cannot be compared."""
    dataset = create_clinical_dataset(tmp_path, repetition_time=3.0)
    actual, expected = (
        asd.cross_validate(
            dataset.load_study(where=where), ["dae", "confounds"], ["kfold"], folds=2, repeats=1
        )
        for where in (None, "diagnosis=ASD,control,n/a")
    )
    np.testing.assert_allclose(
        actual.predictions["probability"], expected.predictions["probability"], atol=1e-4
    )
    assert expected.other_groups.empty
    assert QUESTION not in expected.verdict.answers
    assert actual.other_groups["auc_within_site"].isna().all()
    assert actual.verdict.answers[QUESTION].startswith("ADHD cannot be compared")


@pytest.mark.parametrize("scheme", ["kfold", "site"])
def test_scoring_model_saw_no_relative(tmp_path, scheme):
    dataset = create_clinical_dataset(tmp_path)
    families = np.arange(93)
    families[60:72], families[87:] = families[:12], families[72:78]
    dataset.save_phenotypes(dataset.phenotypes.assign(family_id=families + 1))
    plan = asd.plan_analysis(dataset.load_study(), "dae", [scheme], permutations=0)
    subjects = plan.study.usable_subjects
    for task in (task for task in plan.tasks if task.split_index is not None):
        split = plan.splits[task.split_index]
        seen, scored = (
            subjects.iloc[np.r_[task.rows, task.unlabelled_rows]],
            subjects.iloc[split.other_rows],
        )
        assert set(seen["diagnosis"].dropna()) == {"ASD", "control"}
        assert set(scored["family"]).isdisjoint(seen["family"])
        assert scheme == "kfold" or set(scored["site"]).isdisjoint(seen["site"])
    scored_rows = np.concatenate([split.other_rows for split in plan.splits if split.repeat == 1])
    assert sorted(scored_rows) == list(range(66, 93))


def test_relative_of_training_set_is_not_scored(tmp_path):
    dataset = create_clinical_dataset(tmp_path)
    families = np.r_[1:61, 1, 62:94]
    split = ["train"] * 40 + ["test"] * 20 + [None] * 33
    dataset.save_phenotypes(dataset.phenotypes.assign(family_id=families, split=split))
    results = asd.cross_validate(dataset.load_study(fold_column="split"), "ridge", permutations=0)
    assert len(results.other_predictions) == 26
    assert "sub-061" not in set(results.other_predictions["participant_id"])
    assert results.summary.notes[0].startswith("1 of the participants with another diagnosis")


def test_filters_apply_to_other_groups(tmp_path):
    dataset = create_clinical_dataset(tmp_path, mean_fd=0.9)
    study = dataset.load_study()
    assert study.cohort["reason"].str.startswith("head motion").sum() == 27
    assert asd.cross_validate(study, "ridge", ["kfold"], **OPTIONS).other_predictions.empty


@pytest.mark.slow
def test_group_like_cases_is_not_called_specific(few_resamples, tmp_path):
    answers = []
    for seed in range(20):
        dataset = create_clinical_dataset(tmp_path / str(seed), other_effect=0.7, seed=seed)
        results = asd.cross_validate(dataset.load_study(), "ridge", ["kfold"], **OPTIONS)
        assert results.verdict.positive
        answers.append(results.verdict.answers[QUESTION])
    assert [answer for answer in answers if not answer.startswith("No evidence")] == []


def test_control_percentile_matches_scipy(dataset):
    table = pd.concat(map(dataset.read_table, ["predictions", "other_predictions"]))
    for model, repeat in product(["ridge", "confounds"], [1, 2]):
        rows = table[
            (table["model"] == model) & (table["scheme"] == "kfold") & (table["repeat"] == repeat)
        ]
        controls = rows.loc[rows["diagnosis"] == "control", "probability"]
        expected = stats.percentileofscore(controls, rows["probability"], kind="mean")
        np.testing.assert_allclose(rows["control_percentile"], expected, rtol=1e-6)


def test_report_section_omits_small_group(dataset):
    assert [group["name"] for group in dataset.read_summary()["other_groups"]] == ["ADHD"]
    assert "OCD" not in set(dataset.read_table("other_groups")["group"])
    with open_report(dataset.get_analysis_directory() / "report.html") as page:
        page.click("nav >> text=Other diagnoses")
        assert page.locator("#figure-other_groups img").is_visible()
        assert QUESTION in page.inner_text("#verdict")
        assert "sub-0" not in page.content()


def test_group_named_like_class_stays_separate(dataset, tmp_path):
    diagnoses = dataset.phenotypes["diagnosis"].replace({"control": "TD", "ADHD": "control"})
    dataset.phenotypes.assign(diagnosis=diagnoses).to_csv(
        path := tmp_path / "table.csv", index=False
    )
    results = asd.cross_validate(
        dataset.load_study(phenotypes=path, control_label="TD"), "ridge", ["kfold"], **OPTIONS
    )
    assert results.other_groups[["group", "comparison_group", "n"]].to_numpy().tolist() == [
        ["control (other)", "control", 22],
        ["ASD", "control (other)", 30],
    ]
