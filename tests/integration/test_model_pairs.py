"""What the images and the pretraining add: `combined`, `mlp`, and unused phenotype columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import asd_bidsapp as asd
from asd_bidsapp.analysis.fitted_plan import FittedPlan
from asd_bidsapp.errors import UsageError
from asd_bidsapp.estimators import load_model
from tests.support.browser import open_report
from tests.support.cohorts import create_dataset, make_phenotypes, make_regions
from tests.support.report_text import render_report_text

OPTIONS = {"schemes": ["kfold"], "folds": 5, "repeats": 1, "permutations": 0}


def create_iq_dataset(directory, effect=0.5, seed=0, subject_count=120):
    """Return a cohort in which IQ and the connectivity differ independently between the classes."""
    phenotypes, rng = make_phenotypes(subject_count, seed=seed), np.random.default_rng(seed + 50)
    phenotypes["IQ"] = rng.normal(110 - 13 * (phenotypes["diagnosis"] == "ASD"), 12).round()
    return create_dataset(directory, phenotypes).add_view(effect, seed)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return create_iq_dataset(tmp_path_factory.mktemp("iq"))


def check_contrast(results, contrast):
    """Compare with the corrected resampled t-test on scikit-learn's AUC in each of five folds."""
    aucs = results.predictions.groupby(["model", "fold"]).apply(
        lambda fold: roc_auc_score(fold["diagnosis"] == "ASD", fold["probability"])
    )
    differences = aucs[contrast.model] - aucs[contrast.baseline]
    interval = stats.t.interval(
        0.95, 4, differences.mean(), differences.std() * (1 / 5 + 1 / 4) ** 0.5
    )
    actual = contrast.difference, contrast.difference_low, contrast.difference_high
    assert actual == pytest.approx((differences.mean(), *interval))


def test_combined_exceeds_both_parts(dataset):
    results = asd.cross_validate(
        dataset.load_study(covariates="IQ"), ["ridge", "combined"], **OPTIONS
    )
    aucs = results.metrics.set_index("model")["auc"]
    assert aucs["combined"] > max(aucs["ridge"], aucs["confounds"]) + 0.02
    (contrast,) = results.summary.contrasts
    assert (contrast.factor, contrast.model, contrast.baseline) == (
        "images",
        "combined",
        "confounds",
    )
    check_contrast(results, contrast)
    assert len(results.comparisons.query("model == 'combined' and reference == 'confounds'")) == 2
    text = render_report_text(results)
    assert f"from confounds to combined is {contrast.difference:+.3f} (95% interval" in text
    assert "Wolpert DH (1992)" in text


def test_combined_alone_adds_its_parts_and_no_fit(dataset):
    plans = [
        asd.plan_analysis(dataset.load_study(), models, **OPTIONS)
        for models in ("combined", ["dae", "confounds"])
    ]
    assert [model.name for model in plans[0].models] == ["combined", "dae", "confounds"]
    assert len(plans[0].tasks) == len(plans[1].tasks)
    with pytest.raises(UsageError, match="yin-ae-subspace has none"):
        asd.plan_analysis(dataset.load_study(), ["yin-ae-subspace", "combined"], threshold="0.2")


def test_stacking_reads_no_test_label(dataset, tmp_path):
    phenotypes = dataset.phenotypes.assign(split=["train"] * 90 + ["test"] * 30)
    flipped = phenotypes.copy()
    flipped.loc[90:, "diagnosis"] = phenotypes["diagnosis"][90:].to_numpy()[::-1]
    results = []
    for table in (phenotypes, flipped):
        table.to_csv(tmp_path / "table.tsv", sep="\t", index=False)
        study = dataset.load_study(
            phenotypes=tmp_path / "table.tsv", fold_column="split", covariates="IQ"
        )
        results.append(asd.cross_validate(study, ["combined", "ridge"], permutations=0))
    assert results[0].predictions["probability"].equals(results[1].predictions["probability"])

    # A single test set has no folds to compare, so its subjects are resampled.
    (contrast,) = results[0].summary.contrasts
    table = results[0].predictions.pivot(
        index=["participant_id", "diagnosis"], columns="model", values="probability"
    )
    expected = stats.bootstrap(
        (table.index.get_level_values("diagnosis") == "ASD", table["combined"], table["confounds"]),
        lambda is_case, first, second: (
            roc_auc_score(is_case, first) - roc_auc_score(is_case, second)
        ),
        paired=True,
        n_resamples=400,
        method="basic",
        rng=0,
    )
    margin = contrast.difference_high - contrast.difference
    assert margin == pytest.approx(stats.t.ppf(0.975, 29) * expected.standard_error, rel=0.12)


@pytest.mark.parametrize("uses_reference", [False, True])
def test_saved_combined_matches_final_fit(dataset, tmp_path, uses_reference):
    options = {"covariates": "IQ"}
    if uses_reference:
        reference = create_iq_dataset(tmp_path / "reference", seed=1)
        options["reference"] = reference.output_directory
        options["reference_phenotypes"] = reference.bids_directory / "participants.tsv"
    phenotypes = dataset.phenotypes.copy()
    phenotypes.loc[108:, "diagnosis"] = "ADHD"  # scored by the final fit, and never trained on
    phenotypes.to_csv(path := tmp_path / "table.tsv", sep="\t", index=False)
    plan = asd.plan_analysis(
        dataset.load_study(phenotypes=path, **options),
        ["combined", "ridge"],
        **OPTIONS | {"permutations": 3},
    )
    fits = asd.run_fits(plan)
    asd.evaluate(plan, fits).save(tmp_path / "main")

    applied = asd.apply_model(tmp_path / "main/models/combined", dataset.output_directory, path)
    expected = FittedPlan(plan, fits).compute_logits(plan.models[0], None)[108:]
    np.testing.assert_allclose(
        applied.other_predictions["probability"], stats.logistic.cdf(expected), atol=1e-4
    )
    with pytest.raises(ValueError, match="requires phenotypes"):
        load_model(tmp_path / "main/models/combined")


@pytest.mark.slow
def test_uninformative_images_add_nothing_to_confounds(few_resamples, tmp_path):
    for seed in range(15):
        dataset = create_iq_dataset(tmp_path / str(seed), effect=0, seed=seed, subject_count=80)
        results = asd.cross_validate(
            dataset.load_study(covariates="IQ"), ["combined", "ridge"], **OPTIONS
        )
        assert not results.verdict.positive
        assert results.summary.contrasts[0].difference_low <= 0


def test_pretraining_contrast_needs_no_primary_network(dataset):
    results = asd.cross_validate(dataset.load_study(), ["ridge", "mlp", "dae"], **OPTIONS)
    (contrast,) = results.summary.contrasts
    assert (contrast.factor, contrast.model, contrast.baseline) == ("pretraining", "dae", "mlp")
    check_contrast(results, contrast)
    assert results.verdict.answers["What does pretraining add?"].startswith("No evidence of a gain")
    assert list(results.codes) == ["dae"]
    assert "relevant" not in results.edges
    assert not {"removal", "chords"} & set(results.figures)


def test_heinsfeld_section_follows_heinsfeld_model(dataset):
    results = asd.cross_validate(
        dataset.load_study(), ["ridge", "heinsfeld-mlp"], **OPTIONS | {"folds": 2}
    )
    assert "removal" in results.figures
    assert "the edges of heinsfeld-mlp are ranked" in render_report_text(results)
    assert "relevant" not in results.edges  # that table describes ridge


def test_primary_heinsfeld_model_has_relevant_set(tmp_path):
    dataset = create_dataset(tmp_path).add_view(regions=make_regions(centres=True))
    dataset.run_group_level(
        "--models", "heinsfeld-dae", "--schemes", "kfold", "--folds", 2, "--repeats", 1
    )
    is_relevant = dataset.read_table("edges")["relevant"]
    assert is_relevant[:3].any()
    assert is_relevant.mean() < 0.2
    with open_report(dataset.get_analysis_directory() / "report.html") as page:
        assert page.locator("#figure-removal img, #figure-chords img").count() == 2


def test_unused_columns_that_differ_are_listed(dataset, tmp_path):
    rng, is_case = np.random.default_rng(0), dataset.phenotypes["diagnosis"] == "ASD"
    phenotypes = dataset.phenotypes.assign(
        row=is_case.rank(method="first").astype(int),
        subtype=np.where(is_case, rng.choice(["autism", "Asperger"], 120), "none"),
        ados=np.where(is_case, rng.integers(7, 20, 120), np.nan),
        medication=np.where(rng.random(120) < 0.1 + 0.5 * is_case, "Yes", "no"),
        site_mean=dataset.phenotypes["site"].factorize()[0],
        notes=[f"note {index}" for index in range(120)],
        **{f"item{index}": rng.standard_normal(120) for index in range(30)},
    )
    phenotypes.to_csv(path := tmp_path / "table.tsv", sep="\t", index=False)
    results = asd.cross_validate(dataset.load_study(phenotypes=path), "ridge", **OPTIONS)
    variables = {variable.column: variable for variable in results.summary.unused_variables}
    assert variables.keys() == {"IQ", "medication"}
    site_aucs = phenotypes.groupby("site").apply(
        lambda site: roc_auc_score(site["diagnosis"] == "ASD", site["IQ"])
    )
    assert variables["IQ"].effect == pytest.approx(site_aucs.mean())
    assert any(
        "IQ" in caution and "--covariates" in caution for caution in results.verdict.cautions
    )

    study = dataset.load_study(phenotypes=path, covariates=["iq", "medication"])
    assert "Unused phenotype" not in render_report_text(
        asd.cross_validate(study, "ridge", **OPTIONS)
    )


def test_report_omits_empty_sections_and_uses_one_name(tmp_path):
    phenotypes = make_phenotypes()[["participant_id", "diagnosis"]]
    dataset = create_dataset(tmp_path, phenotypes).add_view(mean_fd=None, dof_lost=None)
    results = asd.cross_validate(dataset.load_study(), "ridge", **OPTIONS | {"permutations": 20})
    text = render_report_text(results).partition("Written from what ran")[0]
    for absent in (
        "Confounds",
        "Subgroups",
        "Connectome quality",
        "Repeated scans",
        "ridge regression",
    ):
        assert absent not in text
    figures = [results.figures[name]() for name in ("roc", "models", "permutations")]
    labels = pd.Series(
        [
            item.get_text()
            for figure in figures
            for item in figure.findobj(lambda artist: hasattr(artist, "get_text"))
        ]
    )
    assert labels.str.startswith("ridge").sum() >= 3
    assert not labels.str.contains("ridge regression").any()
