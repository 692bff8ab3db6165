"""The verdict on cohorts in which a confound, or nothing, predicts the diagnosis."""

import html
import re

import numpy as np
import pytest
from scipy.signal import resample_poly

import asd_bidsapp as asd
from tests.support.acquisitions import simulate_run
from tests.support.clinical_cohort import make_clinical_phenotypes
from tests.support.cohorts import create_dataset, make_phenotypes, simulate_time_series
from tests.support.results import KFOLD_KEYWORDS, get_metric, render_report_without_figures


def cross_validate_dataset(dataset, models=("dae",), schemes=()):
    study = dataset.load_study()
    return asd.cross_validate(study, models, schemes, folds=5, repeats=1, device="cpu")


def extract_headline(results):
    report = render_report_without_figures(results)
    return html.unescape(re.search(r'class="lead">(.*?)<', report)[1])


@pytest.mark.parametrize("swapped_count", [0, 16])
def test_headline_names_scanner_confound(tmp_path, swapped_count):
    phenotypes = make_phenotypes(80).drop(columns="site")
    is_prisma = (phenotypes["diagnosis"] == "ASD") != (phenotypes.index < swapped_count)
    phenotypes["scanner"] = np.where(is_prisma, "Prisma", "Skyra")
    dataset = create_dataset(tmp_path, phenotypes).add_view(effect=1.5 * is_prisma)
    results = cross_validate_dataset(dataset)
    assert get_metric(results, "dae") > 0.7
    headline = extract_headline(results)
    assert re.match("Diagnosis follows (the )?site or scanner", headline)
    assert "images add to" not in headline


@pytest.mark.parametrize("motion_deviation", [0.01, 0.08])
def test_headline_names_motion_confound(tmp_path, motion_deviation):
    dataset, rng = create_dataset(tmp_path, make_phenotypes(120)), np.random.default_rng(0)
    for participant_id, diagnosis in dataset.phenotypes[["participant_id", "diagnosis"]].to_numpy():
        class_mean = 0.32 if diagnosis == "ASD" else 0.18
        mean_fd = float(np.clip(rng.normal(class_mean, motion_deviation), 0.02, 0.5))
        dataset.add_run(participant_id, simulate_time_series(rng, 4 * mean_fd), mean_fd=mean_fd)
    results = cross_validate_dataset(dataset, schemes=["kfold"])
    assert get_metric(results, "dae", "auc_within_site") > 0.75
    headline = extract_headline(results)
    assert headline.startswith("Diagnosis follows head motion")
    assert "no evidence that the images add" in headline
    assert "lost on adjusting for head motion" in render_report_without_figures(results)


def test_headline_names_scan_length_confound(tmp_path):
    dataset, rng = create_dataset(tmp_path, make_phenotypes(120)), np.random.default_rng(0)
    for participant_id, diagnosis in dataset.phenotypes[["participant_id", "diagnosis"]].to_numpy():
        volume_count = 45 if diagnosis == "ASD" else 180
        dataset.add_run(participant_id, simulate_time_series(rng, 1.0, volume_count, n_regions=60))
    results = cross_validate_dataset(dataset, ["dae", "ridge"], ["kfold"])
    assert extract_headline(results).startswith(
        "Diagnosis follows scan length in this cohort. There is no evidence"
    )
    assert abs(get_metric(results, "dae") - 0.5) < 0.15
    assert abs(get_metric(results, "ridge") - 0.5) < 0.15


def test_noise_gives_negative_verdict(tmp_path):
    results = cross_validate_dataset(create_dataset(tmp_path).add_view(effect=0))
    headline = extract_headline(results)
    assert headline.startswith("There is no evidence that dae tells ASD from controls")
    assert "No evidence that it does" in render_report_without_figures(results)


@pytest.fixture(scope="module")
def iq_confounded_dataset(tmp_path_factory):
    """Return a dataset in which IQ determines both the diagnosis and the connectivity."""
    phenotypes, rng = make_phenotypes(90, sites=["A"]), np.random.default_rng(2)
    iq = rng.normal(100, 15, 90)
    phenotypes["diagnosis"] = np.where(iq + rng.normal(0, 6, 90) < 100, "ASD", "control")
    dataset = create_dataset(tmp_path_factory.mktemp("iq"), phenotypes.assign(IQ=iq))
    return dataset.add_view(effect=np.clip((130 - iq) / 45, 0, None))


def test_undeclared_confound_gives_positive_verdict(iq_confounded_dataset):
    study = iq_confounded_dataset.load_study()
    assert asd.cross_validate(study, ["ridge"], **KFOLD_KEYWORDS).verdict.positive


@pytest.mark.parametrize("option", ["covariates", "regress_out"])
def test_declared_confound_gives_negative_verdict(iq_confounded_dataset, option):
    study = iq_confounded_dataset.load_study()
    results = asd.cross_validate(study, ["ridge", "confounds"], **KFOLD_KEYWORDS, **{option: "IQ"})
    assert not results.verdict.positive
    assert "IQ" in results.verdict.headline
    assert results.metrics["auc"][1] > 0.85


def test_case_only_covariate_gives_negative_verdict(tmp_path):
    dataset = create_dataset(tmp_path, make_clinical_phenotypes()).add_view(effect=0)
    results = asd.cross_validate(dataset.load_study(regress_out="ADOS"), ["dae"], **KFOLD_KEYWORDS)
    assert not results.verdict.positive


def test_site_repetition_time_does_not_predict_diagnosis(tmp_path):
    # The diagnosis has no effect on the time series, but matches the site in 80% of the subjects.
    rng, phenotypes = np.random.default_rng(0), make_phenotypes(120)
    multiband_mask = (phenotypes["diagnosis"] == "ASD") != (phenotypes.index % 10 < 2)
    phenotypes["site"] = np.where(multiband_mask, "fast", "slow")
    dataset = create_dataset(tmp_path, phenotypes)
    for participant_id, site in phenotypes[["participant_id", "site"]].to_numpy():
        run = simulate_run(rng, is_case=False)
        values, repetition_time = (resample_poly(run, 5, 2), 0.8) if site == "fast" else (run, 2.0)
        dataset.add_run(participant_id, values, repetition_time=repetition_time)
    results = asd.cross_validate(dataset.load_study(), ["ridge"], **KFOLD_KEYWORDS)
    assert abs(results.metrics["auc"][0] - 0.5) < 0.12
    assert not results.verdict.positive
