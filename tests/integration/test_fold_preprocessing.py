"""Preprocessing is fitted on the training fold only, and saved models reproduce their fits."""

import numpy as np
import pytest
from scipy.special import expit

import asd_bidsapp as asd
from asd_bidsapp.errors import AppError
from asd_bidsapp.models.amplitude import damp_amplitude
from tests.support.acquisitions import simulate_run, simulate_runs, write_dataset
from tests.support.clinical_cohort import create_clinical_dataset
from tests.support.results import KFOLD_KEYWORDS, save_without_figures

REGRESSED_VARIABLES = ["FIQ", "hand", "age"]
TRAINING_SUBJECT_COUNT = 48


@pytest.fixture(scope="module")
def clinical_dataset(tmp_path_factory):
    return create_clinical_dataset(tmp_path_factory.mktemp("clinical"))


def fit_regression_model(dataset, **options):
    study = dataset.load_study(
        regress_out=REGRESSED_VARIABLES,
        participant_label=range(1, TRAINING_SUBJECT_COUNT + 1),
        **options,
    )
    plan = asd.plan_analysis(study, ["ridge"], **KFOLD_KEYWORDS)
    return plan, asd.run_fits(plan)


def test_regression_ignores_other_test_subjects(clinical_dataset, tmp_path):
    plan, expected_fits = fit_regression_model(clinical_dataset)
    unchanged_row, *changed_rows = plan.splits[0].test
    phenotypes = clinical_dataset.phenotypes.copy()
    phenotypes.loc[changed_rows, ["FIQ", "age"]] = 3
    phenotypes.to_csv(tmp_path / "changed.csv", index=False)
    _, actual_fits = fit_regression_model(clinical_dataset, phenotypes=tmp_path / "changed.csv")
    expected = expected_fits[0].logits[unchanged_row]
    assert actual_fits[0].logits[unchanged_row] == pytest.approx(expected, abs=1e-5)


def test_saved_model_applies_training_regression(clinical_dataset, tmp_path):
    plan, fits = fit_regression_model(clinical_dataset)
    results = asd.evaluate(plan, fits)
    model_directory = save_without_figures(results, tmp_path / "analysis") / "ridge"
    actual = asd.apply_model(
        model_directory, clinical_dataset.output_directory, bids_dir=clinical_dataset.bids_directory
    ).predictions["probability"]

    study, final_task = clinical_dataset.load_study(regress_out=REGRESSED_VARIABLES), plan.tasks[-1]
    edges = study.features().to_numpy()
    edges = damp_amplitude(edges, edges[:TRAINING_SUBJECT_COUNT].mean(axis=0))
    regression = final_task.member.transforms[0].fit(
        edges[:TRAINING_SUBJECT_COUNT], final_task.inputs.metadata
    )
    logits = fits[-1].predictor.predict_logits(regression.transform(edges, study.people))
    np.testing.assert_allclose(actual, expit(logits)[TRAINING_SUBJECT_COUNT:], atol=1e-3)

    incomplete_table = tmp_path / "incomplete.csv"
    clinical_dataset.phenotypes.drop(columns="FIQ").to_csv(incomplete_table, index=False)
    with pytest.raises(AppError, match="FIQ"):
        asd.apply_model(model_directory, clinical_dataset.output_directory, incomplete_table)


def test_imputation_ignores_other_test_subjects(tmp_path):
    runs = simulate_runs()
    runs[0][:, :5] = np.nan

    def predict_out_of_fold(directory_name):
        study = write_dataset(tmp_path / directory_name, runs).load_study()
        return asd.cross_validate(study, ["ridge"], **KFOLD_KEYWORDS).predictions

    expected = predict_out_of_fold("original")
    same_fold_rows = np.flatnonzero(expected["fold"] == expected["fold"][0])
    runs[same_fold_rows[1]] = simulate_run(np.random.default_rng(9), is_case=True)
    actual = predict_out_of_fold("changed")
    assert actual["probability"][0] == pytest.approx(expected["probability"][0], abs=1e-4)
