"""Null and confounded data give no positive verdict, and reports describe only what was run."""

import re
import shutil

import numpy as np
import pytest

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError
from tests.support.cohorts import create_dataset, make_phenotypes, simulate_time_series
from tests.support.report_text import render_report_text

PLAN_OPTIONS = {"folds": 5, "repeats": 1, "permutations": 0}
PROTOCOL_FIELDS = {
    "repetition time": ({"repetition_time": 0.8}, {"repetition_time": 2.0}),
    "template": ({"space": "MNIPediatricAsym:cohort-2"}, {"space": "MNI152NLin6Asym"}),
    "scanner": ({"acquisition": {"scanner": "Prisma"}}, {}),
    "acquisition label": ({"entities": {"acq": "multiband"}}, {"entities": {"acq": "plain"}}),
}
"""The record fields of two protocols, by the parameter in which they differ."""


def cross_validate_dataset(dataset, models=("ridge",), **options):
    return asd.cross_validate(dataset.load_study(), models, **PLAN_OPTIONS | options)


def create_confounded_dataset(directory, parameter, crossover_count):
    """Give each class a protocol, except for `crossover_count` subjects in every ten.

    The connectivity depends on the protocol, and not on the diagnosis.
    """
    dataset = create_dataset(directory, make_phenotypes(80).drop(columns="site"))
    is_case = (dataset.phenotypes["diagnosis"] == "ASD").to_numpy()
    has_first_protocol = is_case != (np.arange(80) % 10 < crossover_count)
    for index, mask in enumerate([has_first_protocol, ~has_first_protocol]):
        effects, fields = np.full(mask.sum(), 1.5 * index), PROTOCOL_FIELDS[parameter][index]
        dataset.add_view(effects, seed=index, phenotypes=dataset.phenotypes[mask], **fields)
    return dataset


def simulate_sessions(rng, session_count):
    """Return scans of one subject, with a common connectome and independent noise."""
    mixing_matrix = np.eye(40) + 0.06 * rng.standard_normal((40, 40))
    return [rng.standard_normal((120, 40)) @ mixing_matrix for _ in range(session_count)]


@pytest.fixture
def retest_datasets(tmp_path):
    """Return two datasets of the same 30 subjects under different labels, with null diagnoses."""
    phenotypes, rng = make_phenotypes(30, ("A",)), np.random.default_rng(0)
    dataset = create_dataset(tmp_path / "test", phenotypes)
    retest_ids = phenotypes["participant_id"] + "b"
    retest = create_dataset(tmp_path / "retest", phenotypes.assign(participant_id=retest_ids))
    for participant_id in phenotypes["participant_id"]:
        first_scan, second_scan = simulate_sessions(rng, 2)
        dataset.add_run(participant_id, first_scan)
        retest.add_run(f"{participant_id}b", second_scan)
    return dataset, retest


@pytest.mark.parametrize("parameter", PROTOCOL_FIELDS)
def test_partial_protocol_confounding_is_stratified(tmp_path, parameter):
    dataset = create_confounded_dataset(tmp_path, parameter, crossover_count=2)
    results = cross_validate_dataset(dataset)
    assert results.metrics["auc"][0] > 0.68
    assert results.metrics["auc_within_site_low"][0] < 0.5
    assert results.verdict.headline.startswith(
        f"Diagnosis follows {parameter} in this cohort. There is no"
    )
    assert results.predictions["protocol"].nunique() == 2
    assert "within sites" not in render_report_text(results)


@pytest.mark.parametrize("parameter", PROTOCOL_FIELDS)
def test_complete_protocol_confounding_is_rejected(tmp_path, parameter):
    dataset = create_confounded_dataset(tmp_path, parameter, crossover_count=0)
    with pytest.raises(DataError, match=f"{parameter} is .* for ASD and .* for controls"):
        dataset.load_study()


def test_protocols_ignore_rounding_and_site_differences(tmp_path):
    dataset = create_dataset(tmp_path)
    for site, repetition_time in {"A": 2.0, "B": 1.5, "C": 3.0}.items():
        subjects = dataset.phenotypes[dataset.phenotypes["site"] == site]
        dataset.add_view(seed=1, phenotypes=subjects[::2], repetition_time=repetition_time)
        dataset.add_view(
            seed=2, phenotypes=subjects[1::2], repetition_time=repetition_time * 1.0001
        )
    assert dataset.load_study().people["protocol"].isna().all()


def test_relabelled_retest_scans_share_fold(retest_datasets):
    dataset, retest = retest_datasets
    shutil.copytree(retest.output_directory, dataset.output_directory, dirs_exist_ok=True)
    dataset.save_phenotypes(dataset.phenotypes.merge(retest.phenotypes, "outer"))
    results = cross_validate_dataset(dataset)
    cohort, predictions = results.cohort, results.predictions
    assert (cohort["resembles"].str[:7] == cohort["participant_id"].str[:7]).all()
    assert predictions.groupby(predictions["participant_id"].str[:7])["fold"].nunique().max() == 1
    assert not results.verdict.positive


def test_retest_scans_are_not_external_validation(retest_datasets, tmp_path):
    dataset, retest = retest_datasets
    cross_validate_dataset(dataset).save(dataset.get_analysis_directory())
    model_directory = dataset.get_analysis_directory() / "models/ridge"

    def apply_to_retest(directory):
        return asd.apply_model(directory, retest.output_directory, bids_dir=retest.bids_directory)

    with pytest.raises(
        DataError, match=r"No subject remains to be scored. 30 excluded.*seen in training"
    ):
        apply_to_retest(model_directory)

    retest.add_run("sub-new", simulate_sessions(np.random.default_rng(1), 1)[0])
    assert apply_to_retest(model_directory).predictions["participant_id"].tolist() == ["sub-new"]

    # A copy of the model has no fingerprints, so the overlap cannot be detected.
    copied_directory = shutil.copytree(model_directory, tmp_path / "copy")
    assert not any(b"F16" in path.read_bytes()[:2000] for path in copied_directory.iterdir())
    results = apply_to_retest(copied_directory)
    assert results.metrics["auc"][0] > 0.9
    assert not results.verdict.positive
    assert "overlap with its training people could not be checked" in results.verdict.headline
    validation_claims = "(?i)external|independent|other people|new cohort"
    assert not re.search(validation_claims, render_report_text(results))


def test_new_runs_of_training_subjects_are_excluded(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(24)).add_view()
    cross_validate_dataset(dataset).save(dataset.get_analysis_directory())
    dataset.add_view(seed=1, entities={"run": "2"})
    (dataset.output_directory / ".fingerprints/main.safetensors").unlink()
    with pytest.raises(DataError, match="No subject remains to be scored"):
        asd.apply_model(dataset.get_analysis_directory() / "models/ridge", dataset.output_directory)


def test_outputs_omit_sites_without_site_column(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(30).drop(columns="site")).add_view()
    results = cross_validate_dataset(dataset, ["ridge", "confounds"], permutations=50)
    directory = dataset.get_analysis_directory()
    results.save(directory)
    assert "all were taken as one site" in " ".join(results.verdict.cautions)
    for path in [*directory.rglob("*.svg"), *directory.rglob("*.md"), directory / "report.html"]:
        assert not re.search("within site|by site|same site", path.read_text()), path


@pytest.mark.parametrize("is_confounded", [True, False])
def test_verdict_flags_motion_and_age_confounding(tmp_path, is_confounded):
    dataset, rng = create_dataset(tmp_path, make_phenotypes(80)), np.random.default_rng(0)
    for subject in dataset.phenotypes.itertuples():
        scaled_age = (subject.age - 8) / 22
        effect = (subject.diagnosis == "ASD") + is_confounded * scaled_age
        time_series = simulate_time_series(rng, effect)
        dataset.add_run(subject.participant_id, time_series, mean_fd=0.1 + 0.2 * scaled_age)
    cautions = " ".join(cross_validate_dataset(dataset).verdict.cautions)
    assert ("follows head motion" in cautions) == is_confounded
    assert ("follows age" in cautions) == is_confounded


def test_methods_describe_only_executed_steps(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(42)).add_view()
    dataset.phenotypes.loc[40:, "diagnosis"] = None
    dataset.save_phenotypes()
    rng = np.random.default_rng(0)
    for participant_id in ("sub-041", "sub-042"):
        dataset.add_run(participant_id, simulate_time_series(rng, 0, n_volumes=60))
    options = {"folds": 2, "repeats": 1, "threshold": "0.2"}
    results = asd.cross_validate(dataset.load_study(), ["yin-dnn", "confounds"], **options)
    text = render_report_text(results)
    for phrase in (
        "joined the pretraining",
        "bootstrap over",
        "A permutation test",
        "Quote the row",
        "famil",
    ):
        assert phrase not in text
    assert results.settings["permutations"] == 0

    dataset.add_run("sub-042", simulate_time_series(rng, 0, n_volumes=75))
    study = dataset.load_study(window_length=70)
    text = render_report_text(asd.cross_validate(study, "yin-dnn", permutations=2, **options))
    assert "A further 1 people with no diagnosis joined the pretraining" in text
    assert "under 70 volumes" in text
    assert "40 volumes" not in text
    assert "refitted yin-dnn to 2 permutations" in text


def test_training_curves_match_selected_thresholds(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(40)).add_view()
    options = {"folds": 4, "repeats": 1, "threshold": ["0.6", "0.2"]}
    plan = asd.plan_analysis(dataset.load_study(), ["yin-dnn"], ["kfold"], **options)
    fits = asd.run_fits(plan)
    results = asd.evaluate(plan, fits)
    plotted_curves = results.figures["training"].args[0]["yin-dnn"]
    probabilities = results.predictions.pivot(
        index=["fold", "participant_id"], columns="model", values="probability"
    )
    threshold_indices = [
        int(not rows["yin-dnn"].equals(rows["yin-dnn_threshold-0.6"]))
        for _, rows in probabilities.groupby("fold")
    ]
    assert len(threshold_indices) == 4
    assert any(threshold_indices)
    for fold_index, threshold_index in enumerate(threshold_indices):
        assert plotted_curves[fold_index] is fits[5 * threshold_index + fold_index].curves


@pytest.mark.parametrize("seed", range(8))
def test_verdict_agrees_with_confidence_interval(tmp_path, seed):
    dataset = create_dataset(tmp_path, make_phenotypes(30)).add_view(effect=0.42, seed=seed)
    results = cross_validate_dataset(dataset, schemes="kfold", permutations=200)
    is_above_chance = results.metrics["auc_within_site_low"][0] > 0.5
    headline = results.verdict.headline
    assert "is unclear" in headline or ("There is no evidence" in headline) != is_above_chance
    assert is_above_chance or not results.verdict.positive
