"""Training a small target study together with a larger `--reference` study."""

import shutil

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import asd_bidsapp as asd
from asd_bidsapp.analysis.tasks import FitTask
from asd_bidsapp.errors import DataError, MissingInputError
from asd_bidsapp.estimators import load_model
from tests.support.cohorts import (
    QUICK_OPTIONS,
    RIDGE_OPTIONS,
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)

PLAN_OPTIONS = {"schemes": ["kfold"], "folds": 4, "repeats": 1}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return the reference dataset. It reuses the target's labels for different subjects."""
    dataset = create_dataset(tmp_path_factory.mktemp("reference"), make_phenotypes(240, seed=1))
    dataset.add_view(effect=0.6, seed=1, strategy="nofilt_global")
    dataset.add_view(effect=0.6, seed=2, strategy="nofilt_noglobal")
    dataset.run_group_level("--models", "confounds", "--schemes", "kfold", *QUICK_OPTIONS)
    return dataset


@pytest.fixture(scope="module")
def target(tmp_path_factory, reference):
    """Return the target dataset, after a group level with `--reference`."""
    dataset = create_dataset(tmp_path_factory.mktemp("target"), make_phenotypes(40, sites=["A"]))
    dataset.add_view(effect=0.4)
    dataset.run_group_level("--reference", reference.output_directory, *QUICK_OPTIONS)
    return dataset


@pytest.fixture(scope="module")
def study(target, reference):
    return target.load_study(reference=reference.output_directory)


def test_reference_improves_target_auc(target):
    assert target.read_metric("dae") > target.read_metric("dae_lab-alone")
    assert target.read_metric("ridge") > target.read_metric("ridge_lab-alone")


def test_predictions_cover_only_target_subjects(target):
    predictions = target.read_table("predictions")
    assert (predictions.groupby("model").size() == 40).all()
    assert (predictions.groupby("participant_id")["fold"].nunique() == 1).all()


def test_summary_and_report_describe_reference(target):
    summary = target.read_summary()
    assert summary["verdict"]["positive"]
    assert summary["permutations"]["model"] == "dae"
    assert summary["reference"]["n"] == 240
    assert summary["reference"]["views"] == {"Toy (simple)": "Toy (nofiltnoglobal)"}
    answer = summary["verdict"]["answers"]["What does the reference add?"]
    for model in ("dae", "dae_lab-alone", "dae_reference-alone"):
        assert f"{target.read_metric(model):.2f}" in answer
    assert "joined every training fold" in target.read_report()


def test_python_interface_matches_command(target, study):
    results = asd.cross_validate(study, ["ridge"], folds=5, repeats=1)
    assert results.metrics["auc"][0] == pytest.approx(target.read_metric("ridge"))


def test_baseline_matches_analysis_without_reference(target):
    results = asd.cross_validate(target.load_study(), ["ridge"], folds=5, repeats=1)
    assert results.metrics["auc"][0] == pytest.approx(target.read_metric("ridge_lab-alone"))


@pytest.mark.parametrize("model_name", ["dae", "ridge"])
def test_saved_model_matches_final_fit(target, study, model_name):
    plan = asd.plan_analysis(study, [model_name], **PLAN_OPTIONS)
    (final_fit,) = (
        fit
        for task, fit in zip(plan.tasks, asd.run_fits(plan), strict=True)
        if task.split_index is None and task.member.training_source == "both"
    )
    model = load_model(target.get_analysis_directory() / "models" / model_name)
    actual = model.predict_proba(study.read_all_runs(study.views[0]))[:, 1]
    np.testing.assert_allclose(actual, expit(final_fit.logits), atol=1e-3)


def test_applied_model_excludes_reference_subjects(target, reference, run_app):
    model_directory = target.get_analysis_directory() / "models/dae"
    options = "--allow-mismatch", "--denoise-strategy", "nofilt_noglobal"
    exit_code, output = run_app(*reference.command, "--apply-model", model_directory, *options)
    assert exit_code != 0
    assert "seen in training" in output


def test_training_rows_exclude_test_subjects(study):
    plan = asd.plan_analysis(study, ["ridge"], **PLAN_OPTIONS)
    for task in plan.tasks:
        if isinstance(task, FitTask) and task.member.training_source == "reference":
            assert task.rows.min() >= 40
        elif task.split_index is not None:
            assert not np.isin(task.rows, plan.splits[task.split_index].test).any()


def test_overlapping_subjects_are_excluded_from_reference(reference, tmp_path):
    """The first 12 target subjects are reference subjects, relabelled and with added noise."""
    dataset = create_dataset(tmp_path, make_phenotypes(30, sites=["A"]))
    reference_study = reference.load_study(denoise_strategy="nofilt_noglobal")
    reference_runs = reference_study.read_all_runs(reference_study.views[0])
    rng = np.random.default_rng(5)
    for index, participant_id in enumerate(dataset.phenotypes["participant_id"]):
        noisy_copy = reference_runs[100 + index][0] + 0.3 * rng.standard_normal((80, 24))
        dataset.add_run(participant_id, noisy_copy if index < 12 else simulate_time_series(rng, 0))
    actual = dataset.load_study(reference=reference.output_directory).reference
    assert actual.overlap_count == 12
    assert not actual.study.people.index.isin(reference_study.people.index[100:112]).any()


@pytest.mark.parametrize("is_site_confounded", [False, True])
def test_null_diagnoses_score_at_chance(reference, tmp_path, is_site_confounded):
    phenotypes, rng = make_phenotypes(60, sites=["A", "B"]), np.random.default_rng(3)
    is_site_b = (phenotypes["site"] == "B").to_numpy()
    # Site B has the effect that the cases of the reference have.
    dataset = create_dataset(tmp_path, phenotypes).add_view(effect=0.7 * is_site_b)
    case_probability = np.where(is_site_b, 0.85, 0.15) if is_site_confounded else 0.5
    aucs = []
    for _ in range(5):
        diagnoses = np.where(rng.random(60) < case_probability, "ASD", "control")
        dataset.save_phenotypes(phenotypes.assign(diagnosis=diagnoses))
        study = dataset.load_study(reference=reference.output_directory)
        results = asd.cross_validate(study, ["ridge"], permutations=99, **PLAN_OPTIONS)
        assert not results.verdict.positive
        aucs.append(results.metrics["auc_within_site"][0])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_all_imaging_models_accept_reference(study):
    models = {"custom": LogisticRegression(), "ensemble": "ensemble", "yin": "yin-dnn"}
    options = {"threshold": ["0.2", "0.3"], "permutations": 9, **PLAN_OPTIONS}
    aucs = asd.cross_validate(study, models, **options).metrics.set_index("model")["auc"]
    assert min(aucs["custom"], aucs["ensemble"]) > aucs["custom_lab-alone"]
    assert {"yin", "yin_reference-alone"} <= set(aucs.index)


@pytest.mark.slow
def test_tangent_connectivity_accepts_reference(study):
    results = asd.cross_validate(study, ["ridge"], connectivity="tangent", **PLAN_OPTIONS)
    assert results.metrics["auc"][0] > 0.75


def test_unanalysed_reference_requires_phenotype_file(target, reference, tmp_path):
    reference_directory = shutil.copytree(
        reference.output_directory, tmp_path / "out", ignore=shutil.ignore_patterns("group")
    )
    with pytest.raises(MissingInputError, match="--reference-phenotypes"):
        target.load_study(reference=reference_directory)
    reference.phenotypes[:100].to_csv(phenotype_file := tmp_path / "reference.csv", index=False)
    study = target.load_study(reference=reference_directory, reference_phenotypes=phenotype_file)
    assert len(study.reference.study.people) == 100


def test_reference_with_different_atlas_is_rejected(reference, tmp_path, run_app):
    dataset = create_dataset(tmp_path, make_phenotypes(24))
    dataset.add_view(regions=make_regions(24, "Zed"))
    exit_code, output = run_app(
        *dataset.command, *RIDGE_OPTIONS, "--reference", reference.output_directory
    )
    assert exit_code != 0
    assert "same regions" in output


def test_target_as_reference_is_rejected(target):
    with pytest.raises(DataError, match="40 subjects that are also in this study"):
        target.load_study(reference=target.output_directory)
