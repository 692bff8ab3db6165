"""`--target-column`, through the command and Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_absolute_error, r2_score

import asd_bidsapp as asd
from asd_bidsapp.errors import AppError
from asd_bidsapp.estimators import TrainedRegressor, load_model
from tests.support.browser import open_report
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.report_text import render_report_text

OPTIONS = {"schemes": ["kfold"], "folds": 5, "repeats": 1, "permutations": 0}


def create_severity_dataset(directory, seed=0):
    """Return 72 subjects whose connectivity follows `severity`, which 6 of them lack."""
    phenotypes, rng = make_phenotypes(72, seed=seed), np.random.default_rng(seed + 50)
    effects = rng.uniform(0, 1.2, 72)
    phenotypes["severity"] = (50 + 30 * effects + rng.normal(0, 3, 72)).round()
    phenotypes.loc[66:, "severity"] = np.nan
    phenotypes.loc[:5, "diagnosis"] = "ADHD"
    return create_dataset(directory, phenotypes).add_view(effects, seed)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = create_severity_dataset(tmp_path_factory.mktemp("severity"))
    models = "dae", "ridge", "confounds", "ensemble", "combined"
    dataset.run_group_level(
        "--target-column", "severity", "--models", *models, "--folds", 3, "--repeats", 1
    )
    return dataset


@pytest.fixture
def load_with(dataset, tmp_path):
    """Return a function that loads the study with further phenotype columns."""

    def load_study(columns, target="y", drop=(), **options):
        table = dataset.phenotypes.assign(**columns).drop(columns=list(drop))
        table.to_csv(tmp_path / "table.tsv", sep="\t", index=False)
        return dataset.load_study(
            phenotypes=tmp_path / "table.tsv", target_column=target, **options
        )

    return load_study


def test_metrics_match_predictions(dataset):
    predictions, metrics = dataset.read_table("predictions"), dataset.read_table("metrics")
    assert "probability" not in predictions
    assert len(metrics) == 10
    for row in metrics.itertuples():
        table = predictions[
            (predictions["model"] == row.model) & (predictions["scheme"] == row.scheme)
        ]
        values = table[["observed", "predicted"]]
        residuals = values - values.groupby(table["site"]).transform("mean")
        assert table["observed"].tolist() == dataset.phenotypes["severity"][:66].tolist()
        assert row.r_within_site == pytest.approx(residuals.corr().iloc[0, 1], abs=1e-4)
        assert row.r == pytest.approx(values.corr().iloc[0, 1], abs=1e-4)
        assert row.r2 == pytest.approx(r2_score(*values.to_numpy().T), abs=1e-5)
        assert row.mae == pytest.approx(mean_absolute_error(*values.to_numpy().T))
        assert (row.r_within_site_low > 0.3) == (row.model != "confounds")


def test_summary_has_safeguards_and_explanation(dataset):
    summary = dataset.read_summary()
    assert summary["verdict"]["positive"]
    assert summary["verdict"]["headline"].startswith("dae predicts severity within sites")
    assert summary["permutations"]["p"] < 0.002
    assert summary["validation"]["n_unlabelled"] == 6
    assert "diagnosis" in [confound["name"] for confound in summary["evidence"][0]["confounds"]]
    edges = dataset.read_table("edges").head(3)
    assert set(edges["region_1"] + edges["region_2"]) <= {
        "r0r1",
        "r2r5",
        "r3r9",
        "r1r0",
        "r5r2",
        "r9r3",
    }
    assert set(edges["direction"]) == {"higher with higher severity"}
    assert (
        dataset.read_cohort_table()["reason"].dropna().str.startswith("no target value").sum() == 6
    )


def test_report_has_no_classification_terms(dataset):
    with open_report(dataset.get_analysis_directory() / "report.html") as page:
        assert page.inner_text("h1") == "Prediction of severity"
        assert page.locator("#figure-predictions img").is_visible()
        text = page.text_content("main")
    for term in ("AUC", "robabilit", "ccuracy", "classifier", "nan", "None"):
        assert term not in text
    card = (dataset.get_analysis_directory() / "models/dae/README.md").read_text()
    assert "It predicts severity" in card
    assert "robabilit" not in card


@pytest.mark.parametrize("name", ["dae", "combined", "confounds"])
def test_saved_model_predicts_new_cohort(dataset, tmp_path, name):
    new = create_severity_dataset(tmp_path, seed=1)
    model_directory = dataset.get_analysis_directory() / "models" / name
    results = asd.apply_model(model_directory, new.output_directory, bids_dir=new.bids_directory)
    assert results.verdict.positive == (name != "confounds")
    assert (len(results.predictions), results.metrics["n"].item()) == (72, 66)
    assert results.metrics["mae"].item() < (12 if name == "confounds" else 6)
    assert "probabilit" not in results.save(tmp_path / "applied").read_text()

    new.save_phenotypes(new.phenotypes.rename(columns={"severity": "SRS"}))
    unvalidated = asd.apply_model(
        model_directory, new.output_directory, bids_dir=new.bids_directory
    )
    assert "nothing is validated" in render_report_text(unvalidated)
    assert unvalidated.predictions["predicted"].equals(results.predictions["predicted"])
    renamed = asd.apply_model(
        model_directory, new.output_directory, bids_dir=new.bids_directory, target_column="SRS"
    )
    assert renamed.metrics.equals(results.metrics)
    if name == "dae":
        model, study = load_model(model_directory), new.load_study(where="diagnosis!=ADHD")
        assert isinstance(model, TrainedRegressor)
        actual = model.predict(study.read_all_runs(study.views[0]))
        np.testing.assert_allclose(actual, results.predictions["predicted"][6:], atol=1e-3)


@pytest.mark.parametrize("name", ["age", "AGE", "age_months"])
def test_target_is_not_its_own_confound(dataset, load_with, name):
    class RecordColumns:
        def fit(self, features, metadata):
            seen_columns.update(metadata)
            return self

        def transform(self, features, metadata):
            return features

    seen_columns = set()
    study = load_with({"age_months": 12 * dataset.phenotypes["age"]}, name)
    own_model = asd.Model(classifier=LinearRegression(), transforms=[RecordColumns()])
    results = asd.cross_validate(study, {"own": own_model, "confounds": "confounds"}, **OPTIONS)
    assert "sex" in seen_columns
    assert "age" not in seen_columns
    assert (results.metrics["r"] < 0.4).all()
    assert "age" not in [item.name for item in results.summary.confound_associations[0].confounds]
    assert "age" not in set(results.subgroups["factor"])


def test_copy_of_motion_stays_confounded(dataset, load_with):
    motion = dataset.load_study().cohort["mean_fd"].to_numpy()
    assert load_with({"y": motion}).restated_confounds == ()
    assert load_with({}, "mean_fd").restated_confounds == ("mean_fd",)


def test_keyword_inside_word_keeps_confound(dataset, load_with):
    motion = dataset.load_study().cohort["mean_fd"].to_numpy()
    assert load_with({"emotion": motion}, "emotion").restated_confounds == ()
    assert load_with({"language": dataset.phenotypes["age"]}, "language").restated_confounds == ()
    assert load_with({"head_motion": motion}, "head_motion").restated_confounds == ("mean_fd",)


@pytest.mark.parametrize("diagnosis", [None, np.resize([1, 2], 72)])
def test_diagnosis_needs_no_case_label(dataset, load_with, diagnosis):
    study = load_with({"group": diagnosis}, "severity", drop=["diagnosis"])
    results = asd.cross_validate(study, "ridge", **OPTIONS)
    names = [confound.name for confound in results.summary.confound_associations[0].confounds]
    assert results.verdict.positive
    assert ("diagnosis" in names) == (diagnosis is not None)
    assert "ASD" not in " ".join(results.summary.methods)
    assert "Prediction of severity" in render_report_text(results)


def test_target_constant_within_sites_gives_no_verdict(dataset, load_with):
    study = load_with({"y": dataset.phenotypes["site"].map({"A": 1.1, "B": 2.3, "C": 7.7})})
    results = asd.cross_validate(study, ["ridge", "confounds"], learning_curve=True, repeats=1)
    assert not results.verdict.positive
    assert "follows the site or scanner entirely" in render_report_text(results)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["noise", "skewed noise", "site", "diagnosis", "motion", "site by diagnosis"]
)
def test_made_up_target_gives_no_positive_verdict(few_resamples, tmp_path, source):
    """The connectivity follows the site, the diagnosis and the motion."""
    positive_count = 0
    for seed in range(10):
        phenotypes, rng = make_phenotypes(60, seed=seed), np.random.default_rng(seed + 50)
        is_case, site = phenotypes["diagnosis"] == "ASD", phenotypes["site"].factorize()[0]
        motion, noise = rng.uniform(0.05, 0.3, 60), rng.standard_normal(60)
        targets = {
            "noise": noise,
            "skewed noise": np.exp(noise),
            "site": 3 * site + noise,
            "diagnosis": 4 * is_case + noise,
            "motion": 40 * motion + noise,
            "site by diagnosis": 4 * is_case * site + noise,
        }
        phenotypes = phenotypes.assign(y=targets[source], mean_fd=motion)
        effects = 0.3 * is_case * (1 + site) + 0.2 * site + 2 * motion
        dataset = create_dataset(tmp_path / str(seed), phenotypes)
        dataset.add_view(effects.to_numpy(), seed, mean_fd=None)
        results = asd.cross_validate(dataset.load_study(target_column="y"), "ridge", **OPTIONS)
        positive_count += results.verdict.positive
    assert positive_count == 0


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": "high"}, {}, "has categories"),
        ({"y": np.resize([0, 1], 72)}, {}, "at least 3 distinct values"),
        ({"y": None}, {}, "have none"),
        ({"y": [*range(71), "absent"]}, {}, "'absent' in the column y is not a number"),
        ({"y": [*range(71), 999]}, {}, "sub-072: 999 .* missing value"),
        ({"y": [*range(19), *[None] * 53]}, {}, "19 have a value of y"),
        ({}, {"target": "sevrity"}, "Do you mean severity"),
        ({}, {"target": "site"}, "has categories"),
        ({}, {"target": "AGE", "covariates": "age"}, "cannot be its own confound"),
        ({}, {"target": "severity", "regress_out": "Severity"}, "cannot be its own confound"),
        ({}, {"target": "severity", "correlate": "age"}, "--correlate has no effect"),
        ({}, {"target": "severity", "reference": "x"}, "has no effect with --reference"),
    ],
)
def test_invalid_target_is_rejected(load_with, columns, options, message):
    with pytest.raises(AppError, match=message):
        load_with(columns, **options)


def test_plausible_nines_are_values(load_with):
    assert load_with({"y": [*range(60, 131), 99]}).people["phenotype:y"].iloc[-1] == 99
    assert len(load_with({"y": [*range(71), 999]}, where="y!=999").people) == 71


@pytest.mark.parametrize("model", ["heinsfeld-dae", "yin-dnn", LogisticRegression()])
def test_classification_model_is_rejected(dataset, model):
    with pytest.raises(AppError, match="only classifies"):
        asd.plan_analysis(dataset.load_study(target_column="severity"), [model])


def test_test_labels_do_not_reach_models(dataset, load_with):
    split, values = np.resize(["train", "train", "train", "train", "test"], 72), np.arange(72.0)
    models = ["dae", "ridge", "combined"]
    actual, expected = (
        asd.cross_validate(
            load_with({"y": y, "split": split}, fold_column="split"), models, permutations=0
        )
        for y in (values, np.where(split == "test", 30 - values, values))
    )
    pd.testing.assert_series_equal(
        actual.predictions["predicted"], expected.predictions["predicted"]
    )


def test_target_named_like_diagnosis_column_is_no_confound(dataset, load_with):
    study = load_with({"autism": dataset.phenotypes["severity"]}, "Autism", drop=["diagnosis"])
    assert study.people["diagnosis"].isna().all()
