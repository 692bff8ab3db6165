"""`--learning-curve`: its refits, its projection and its report section."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError
from asd_bidsapp.stats.sample_size import compute_auc_test_size
from tests.support.browser import open_report
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.report_text import render_report_text

OPTIONS = {
    "schemes": ["kfold"],
    "folds": 5,
    "repeats": 1,
    "permutations": 0,
    "learning_curve": True,
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    phenotypes = make_phenotypes(100, ("A",)).assign(family_id=np.arange(100) // 2 + 1)
    return create_dataset(tmp_path_factory.mktemp("curve"), phenotypes).add_view(0.5)


def test_points_match_refitted_subsets(dataset, tmp_path):
    plan = asd.plan_analysis(dataset.load_study(), ["ridge", "confounds"], **OPTIONS)
    fits = asd.run_fits(plan, work_dir=tmp_path)
    results, sample = asd.evaluate(plan, fits), plan.study.get_sample()
    curve = results.learning_curve.query("model == 'ridge'")
    assert curve["training_size"].tolist() == [10, 20, 40, 60, 80, 160, 320]
    assert curve["is_projected"].tolist() == [False] * 5 + [True] * 2

    for subset_index, actual in zip([1, 2, 3, 4, 0], curve["auc_within_site"], strict=False):
        logits = np.full(100, np.nan)
        for task, fit in zip(plan.tasks, fits, strict=True):
            if (
                task.member.recipe
                and task.subset_index == subset_index
                and task.split_index is not None
            ):
                split = plan.splits[task.split_index]
                assert set(task.rows) <= set(split.train)
                assert set(np.bincount(task.groups)) <= {0, 2}
                logits[split.test] = fit.logits[split.test]
        assert actual == pytest.approx(roc_auc_score(sample.labels, logits), abs=1e-3)

    measured, *projected = curve["auc_within_site"].iloc[-3:]
    assert measured - 0.02 < projected[0] <= projected[1] < 1
    assert not results.learning_curve.query("model == 'confounds'")["is_projected"].any()
    assert results.summary.learning_curve.test_size == compute_auc_test_size(measured, 0.5)
    resumed = asd.evaluate(plan, asd.run_fits(plan, work_dir=tmp_path))
    assert resumed.learning_curve.equals(results.learning_curve)


def test_curve_does_not_change_main_results(dataset):
    actual, expected = (
        asd.cross_validate(
            dataset.load_study(),
            "ridge",
            **OPTIONS | {"learning_curve": is_set, "permutations": 50},
        )
        for is_set in (True, False)
    )
    assert actual.predictions.equals(expected.predictions)
    assert actual.summary.permutations == expected.summary.permutations
    assert expected.learning_curve.empty
    assert "Sample size" not in render_report_text(expected)


@pytest.mark.parametrize("seed", range(5))
def test_null_data_project_nothing(tmp_path, seed):
    dataset = create_dataset(tmp_path).add_view(0, seed)
    results = asd.cross_validate(dataset.load_study(), "ridge", **OPTIONS)
    assert not results.learning_curve["is_projected"].any()
    assert results.summary.learning_curve.test_size is None
    assert "Nothing is projected" in render_report_text(results)


def test_reference_lifts_smallest_subset(dataset, tmp_path):
    reference = create_dataset(tmp_path, make_phenotypes(200, ("R",))).add_view(0.5, seed=1)
    study = dataset.load_study(
        reference=reference.output_directory,
        reference_phenotypes=reference.bids_directory / "participants.tsv",
    )
    curves = asd.cross_validate(study, "ridge", **OPTIONS).learning_curve.groupby("model")
    first_points = curves["auc_within_site"].first()
    assert first_points.index.tolist() == ["ridge", "ridge_lab-alone"]
    assert first_points["ridge"] > first_points["ridge_lab-alone"] + 0.1


def test_tiny_training_fold_is_rejected(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(20, ("A",))).add_view()
    plan = asd.plan_analysis(dataset.load_study(), "ridge", learning_curve=True)
    assert {task.subset_index for task in plan.tasks} > {0}
    dataset.save_phenotypes(dataset.phenotypes.assign(split=["train"] * 8 + ["test"] * 12))
    with pytest.raises(DataError, match="--learning-curve needs 4 unrelated"):
        asd.plan_analysis(dataset.load_study(fold_column="split"), "ridge", learning_curve=True)


def test_command_reports_curve_of_network(dataset):
    dataset.run_group_level("--models", "dae", "--folds", 2, "--repeats", 1, "--learning-curve")
    assert dataset.read_table("learning_curve")["is_projected"].sum() == 2
    assert "80% power" in " ".join(dataset.read_summary()["methods"])
    with open_report(dataset.get_analysis_directory() / "report.html") as page:
        assert page.locator("#figure-learning_curve img").is_visible()
        assert "for 80% power" in page.inner_text("#verdict")
