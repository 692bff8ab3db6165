"""Analyses of the real ABIDE I dataset, in the directory layout that nilearn downloads."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from asd_bidsapp import cross_validate, load_study
from asd_bidsapp.cli.run import main
from asd_bidsapp.estimators import load_model
from asd_bidsapp.models.decomposition import Features
from asd_bidsapp.models.presets import build_presets
from asd_bidsapp.simulation import simulate_study
from asd_bidsapp.stats.predictions import Predictions
from asd_bidsapp.stats.splits import make_kfold_splits
from asd_bidsapp.stats.target import BinaryTarget
from asd_bidsapp.timeseries.connectivity import Recipe
from tests.support.classifiers import fit_classifier, make_training_set
from tests.support.cohorts import SimulatedDataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def abide(test_data_directory, tmp_path_factory):
    """Return ABIDE, imported and analysed with `dae`."""
    dataset = SimulatedDataset(tmp_path_factory.mktemp("abide"), None)
    unpack_script = test_data_directory / "abide/unpack.py"
    subprocess.run([sys.executable, unpack_script, dataset.bids_directory], check=True)
    assert main([str(dataset.bids_directory), str(dataset.output_directory), "participant"]) == 0
    dataset.run_group_level("--models", "dae", "--schemes", "kfold")
    return dataset


@pytest.fixture(scope="module")
def study(abide):
    return load_study(abide.output_directory, bids_dir=abide.bids_directory)


def test_dae_exceeds_heinsfeld_accuracy(abide):
    assert abide.read_metric("dae", "accuracy") >= 0.71
    assert abide.read_metric("dae", "auc") >= 0.775


def test_cohort_has_two_duplicate_scans(abide):
    cohort = abide.read_cohort_table()
    included = cohort[cohort["included"]]
    assert (len(cohort), len(included), included["site"].nunique()) == (1112, 1034, 17)
    assert cohort.loc["sub-0051478", "reason"].startswith("empty regions")
    duplicates = cohort["duplicate_of"].dropna()
    assert {first: second for first, second in duplicates.items() if first < second} == {
        "sub-0050279": "sub-0050286",
        "sub-0050578": "sub-0050602",
    }
    report = abide.read_report()
    assert "One scan carries two diagnoses" in report
    assert "sub-00" not in report
    assert "Among the controls, the score follows head motion" in report


def test_fingerprint_matches_share_diagnosis(abide):
    """Matching does not use the phenotypes, so they validate it independently."""
    cohort = abide.read_cohort_table()
    matches = cohort["resembles"].dropna()
    assert 20 <= len(matches) <= 36
    assert matches["sub-0050665"] == "sub-0050042"  # Both have age 33 and IQ 109.
    diagnoses = cohort["diagnosis"]
    assert (diagnoses[matches].to_numpy() == diagnoses[matches.index]).all()


@pytest.mark.parametrize("truncates_cases", [False, True])
def test_permuted_labels_score_at_chance(study, truncates_cases):
    """The scan length must not predict the label, even if it is halved for one class."""
    sample = study.get_sample()
    labels = np.random.default_rng(0).permutation(sample.labels)
    (view,) = study.views
    runs = [
        run[: len(run) // 2] if truncates_cases and label and len(run) >= 80 else run
        for (run,), label in zip(study.read_all_runs(view), labels, strict=True)
    ]
    recipe = Recipe("logeuclid", min(map(len, runs)))
    features = Features([recipe.compute_features([run]) for run in runs])
    splits = make_kfold_splits(replace(sample, labels=labels), labels >= 0, 2, 1, 0)
    for name in ("dae", "ridge"):
        classifier = build_presets()[name].classifier
        logits = [
            fit_classifier(classifier, make_training_set(features, labels, split.train)).logits
            for split in splits
        ]
        (probability,) = Predictions.from_splits(splits, logits, BinaryTarget()).values
        assert roc_auc_score(labels, probability) == pytest.approx(0.5, abs=0.06)


def test_applied_model_matches_site_fold(abide):
    sites = abide.read_cohort_table()["site"]
    subject_ids = sites.index[sites.isin(["NYU", "UCLA", "USM", "OHSU"])]
    subject_ids = subject_ids.drop("sub-0051228")  # Its fingerprint match depends on the cohort.
    training_ids = subject_ids[sites[subject_ids] != "NYU"]
    site_options = "--schemes", "site", "--analysis-label", "with"
    kfold_options = (
        "--schemes",
        "kfold",
        "--folds",
        2,
        "--repeats",
        1,
        "--analysis-label",
        "without",
    )
    abide.run_group_level("--models", "dae", *site_options, "--participant-label", *subject_ids)
    abide.run_group_level("--models", "dae", *kfold_options, "--participant-label", *training_ids)
    model_directory = abide.get_analysis_directory("without") / "models/dae"
    abide.run_group_level("--apply-model", model_directory, "--participant-label", *subject_ids)
    actual = abide.read_table("predictions", "applied")
    expected = abide.read_table("predictions", "with").query("site == 'NYU'")
    assert actual["participant_id"].tolist() == expected["participant_id"].tolist()
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=1e-3)


def test_permuted_regions_and_noise_predict_nan(abide, study):
    model = load_model(abide.get_analysis_directory() / "models/dae")
    (view,) = study.views
    rng = np.random.default_rng(0)
    runs = [run for (run,) in study.read_all_runs(view)[::40]]
    assert np.isfinite(model.predict_proba(runs)).all()
    assert np.isnan(model.predict_proba([rng.permutation(run, axis=1) for run in runs])).all()
    assert np.isnan(model.predict_proba([run[:, ::-1] for run in runs])).all()
    assert np.isnan(model.predict_proba([rng.standard_normal(run.shape) for run in runs])).all()


def test_abide_model_scores_fmriprep_images(
    abide, test_data_directory, tmp_path, run_app, run_tools
):
    target = SimulatedDataset(tmp_path, None)
    simulate_study(target.bids_directory, 2)
    atlas_options = "--atlas-dir", tmp_path / "atlases"
    run_tools("fetch-atlas", "CC200", "--from", test_data_directory / "atlases/pcp", *atlas_options)
    extract_command = target.bids_directory, target.output_directory, "participant"
    extract_command += (*atlas_options, "--atlases", "CC200")
    apply_command = *target.command, "--apply-model", abide.get_analysis_directory() / "models/dae"

    assert run_app(*extract_command)[0] == 0
    exit_code, output = run_app(*apply_command)
    assert exit_code == 65
    assert "--atlases CC200 --denoise-strategy cpac+gsr" in output

    assert run_app(*extract_command, "--denoise-strategy", "cpac+gsr")[0] == 0
    exit_code, output = run_app(*apply_command)
    assert exit_code == 0
    assert len(target.read_table("predictions", "applied")) == 2
    assert "unlike the training data" in output  # The images are simulated.


def test_overlapping_reference_improves_auc(abide):
    sites = abide.read_cohort_table().query("included")["site"]
    target_ids = sites.index[sites == "KKI"].union(sites.index[sites == "PITT"])
    options = "--models", "ridge", "--schemes", "kfold", "--analysis-label", "target"
    abide.run_group_level(
        *options, "--reference", abide.output_directory, "--participant-label", *target_ids
    )
    overlap_count = abide.read_summary("target")["reference"]["n_in_both"]
    assert len(target_ids) <= overlap_count < len(target_ids) + 10
    combined_auc = abide.read_metric("ridge", label="target")
    target_only_auc = abide.read_metric("ridge_lab-alone", label="target")
    assert target_only_auc + 0.03 < combined_auc < 0.9


@pytest.mark.parametrize(
    ("target", "where", "min_correlation"),
    [("AGE_AT_SCAN", None, 0.6), ("FIQ", None, 0.22), ("ADOS_TOTAL", "diagnosis=ASD", None)],
)
def test_dae_predicts_age_and_iq_but_not_ados(abide, few_resamples, target, where, min_correlation):
    study = load_study(
        abide.output_directory, bids_dir=abide.bids_directory, target_column=target, where=where
    )
    results = cross_validate(study, "dae", ["kfold"], repeats=1)
    assert results.verdict.positive == bool(min_correlation)
    assert not min_correlation or results.metrics["r_within_site"].item() >= min_correlation
