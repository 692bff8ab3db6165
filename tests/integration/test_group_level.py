"""A default group analysis: its files, its report, and its tables against reference libraries."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from tests.support.browser import expand_details, open_report
from tests.support.cohorts import (
    PLANTED_EDGES,
    RIDGE_OPTIONS,
    create_dataset,
    make_phenotypes,
    make_regions,
    simulate_time_series,
)

SITES = ("<script>alert(1)</script>", "=1+1", "$x^$", "D", "E")
OPTIONS = ("--folds", 4, "--repeats", 2)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return an analysed dataset, in which one scan appears under two sites and both diagnoses."""
    directory = tmp_path_factory.mktemp("étude with spaces")
    regions = make_regions(centres=True)
    dataset = create_dataset(directory, make_phenotypes(80, SITES))
    dataset.add_view(effect=0.55, regions=regions)
    duplicate_scan = simulate_time_series(np.random.default_rng(7), 0.3)
    for participant_id in ("sub-001", "sub-004"):
        dataset.add_run(participant_id, duplicate_scan, regions=regions)
    dataset.run_group_level(*OPTIONS)
    return dataset


def compute_expected_metrics(predictions, weights=None):
    """Compute the metrics of a single repeat with scikit-learn."""
    is_case, probability = predictions["diagnosis"] == "ASD", predictions["probability"]
    is_predicted_case = probability >= 0.5
    weights = np.ones(len(predictions)) if weights is None else weights
    site_aucs, pair_counts = [], []
    for site in predictions["site"].unique():
        mask = (predictions["site"] == site).to_numpy()
        if pair_count := weights[mask & is_case].sum() * weights[mask & ~is_case].sum():
            pair_counts.append(pair_count)
            site_aucs.append(
                metrics.roc_auc_score(is_case[mask], probability[mask], sample_weight=weights[mask])
            )
    weighting = {"sample_weight": weights}
    return {
        "accuracy": metrics.accuracy_score(is_case, is_predicted_case, **weighting),
        "balanced_accuracy": metrics.balanced_accuracy_score(
            is_case, is_predicted_case, **weighting
        ),
        "sensitivity": metrics.recall_score(is_case, is_predicted_case, **weighting),
        "specificity": metrics.recall_score(~is_case, ~is_predicted_case, **weighting),
        "f1": metrics.f1_score(is_case, is_predicted_case, **weighting),
        "auc": metrics.roc_auc_score(is_case, probability, **weighting),
        "auc_within_site": np.average(site_aucs, weights=pair_counts),
        "brier": metrics.brier_score_loss(is_case, probability, **weighting),
    }


def compute_mean_metrics(predictions, weights=None):
    """Average `compute_expected_metrics` over the repeats."""
    repeats = predictions.groupby("repeat")
    return pd.DataFrame(compute_expected_metrics(rows, weights) for _, rows in repeats).mean()


def read_figures(analysis_directory):
    return {path.name: path.read_bytes() for path in (analysis_directory / "figures").iterdir()}


def test_analysis_writes_expected_files(dataset):
    tables = ["cohort", "predictions", "metrics", "comparisons", "subgroups", "edges"]
    tables += ["runs", "networks", "regions"]
    figures = "brain calibration flow models permutations qcfc regions roc sites"
    figures += " systems training"
    assert {
        path.relative_to(dataset.output_directory / "group").as_posix()
        for path in dataset.output_directory.glob("group/**/*.*")
    } == {
        "main/report.html",
        "main/settings.json",
        "main/results.json",
        "main/files.json",
        "main/citations.bib",
        "main/log.txt",
        *(f"main/{name}.{extension}" for name in tables for extension in ("tsv", "json")),
        *(f"main/figures/{name}.svg" for name in figures.split()),
        *(
            f"main/models/{model}/{name}"
            for model in ("dae", "ridge", "confounds")
            for name in ("model.json", "weights.safetensors", "README.md")
        ),
    }
    for name in tables:
        sidecar = json.loads((dataset.get_analysis_directory() / f"{name}.json").read_text())
        assert list(sidecar) == list(dataset.read_table(name))


def test_imaging_models_outperform_confounds(dataset):
    assert dataset.read_metric("dae") > 0.8
    assert dataset.read_metric("ridge") > 0.8
    assert dataset.read_metric("dae", scheme="site") > 0.8
    assert dataset.read_metric("confounds") < 0.65
    assert "dae tells ASD from controls within sites, and the images add" in dataset.read_report()


def test_duplicate_scans_are_flagged_and_share_fold(dataset):
    duplicates = dataset.read_cohort_table()["duplicate_of"].dropna()
    assert duplicates.to_dict() == {"sub-001": "sub-004", "sub-004": "sub-001"}
    predictions = dataset.read_table("predictions").query(
        "participant_id in ['sub-001', 'sub-004'] and scheme == 'kfold'"
    )
    assert (predictions.groupby(["model", "repeat"])["fold"].nunique() == 1).all()
    assert "One scan carries two diagnoses" in dataset.read_report()
    assert "sub-001" not in dataset.read_report()


def test_metrics_match_scikit_learn(dataset):
    table = dataset.read_table("metrics").set_index(["model", "scheme"])
    groups = dataset.read_table("predictions").groupby(["model", "scheme"])
    assert len(table) == len(groups) == 6
    for key, predictions in groups:
        expected = compute_mean_metrics(predictions)
        np.testing.assert_allclose(table.loc[key, expected.index], expected, atol=1e-7)
        assert table.loc[key, ["n", "n_cases"]].tolist() == [80, 40]


def test_intervals_match_grouped_bootstrap(dataset, monkeypatch):
    monkeypatch.setattr("asd_bidsapp.stats.metrics.RESAMPLE_COUNT", 40)
    label = "bootstrap"
    dataset.run_group_level(*OPTIONS, "--models", "ridge", "confounds", "--analysis-label", label)
    groups, group_indices = np.unique(
        dataset.read_cohort_table(label)["group"], return_inverse=True
    )
    assert len(groups) == 79
    resample_weights = np.random.default_rng(0).multinomial(79, np.ones(79) / 79, 40)
    table = dataset.read_table("metrics", label).set_index(["model", "scheme"])
    for key, predictions in dataset.read_table("predictions", label).groupby(["model", "scheme"]):
        resampled = pd.DataFrame(
            compute_mean_metrics(predictions, weights[group_indices])
            for weights in resample_weights
        )
        for metric, value in compute_mean_metrics(predictions).items():
            # The effective size gives twice the bootstrap variance. The app caps it at the
            # nominal size, so a larger one only gives a bound on the interval.
            effective_size = value * (1 - value) / resampled[metric].var(ddof=0) / 2
            low, high = proportion_confint(value * effective_size, effective_size, method="wilson")
            actual = table.loc[key, [f"{metric}_low", f"{metric}_high"]].tolist()
            if metric == "brier" or effective_size < 17:
                assert actual == pytest.approx([low, high], abs=1e-5)
            assert actual[0] <= low + 1e-5 < high - 1e-5 <= actual[1]


def test_comparisons_match_scipy(dataset):
    folds = dataset.read_table("predictions").groupby(["model", "scheme", "repeat", "fold"])
    fold_metrics = folds.apply(
        lambda rows: pd.Series({**compute_expected_metrics(rows.assign(site=0)), "n": len(rows)})
    )
    table = dataset.read_table("comparisons")
    assert len(table) == 8
    for row in table.itertuples():
        model_metrics = fold_metrics.loc[row.model, row.scheme]
        differences = (model_metrics - fold_metrics.loc["dae", row.scheme])[row.metric].to_numpy()
        if row.scheme == "kfold":
            mean, degrees_of_freedom = differences.mean(), 7
            standard_error = differences.std(ddof=1) * np.sqrt(1 / 8 + 20 / 60)
        else:
            site_sizes = model_metrics["n"].to_numpy()
            resampled_means = [
                differences[indices] @ site_sizes[indices] / site_sizes[indices].sum()
                for indices in np.random.default_rng(0).integers(5, size=(2000, 5))
            ]
            mean, degrees_of_freedom = differences @ site_sizes / 80, 4
            standard_error = np.std(resampled_means) * np.sqrt(5 / 4)
        if np.any(differences):
            interval = stats.t.interval(0.95, degrees_of_freedom, mean, standard_error)
            p_value = 2 * stats.t.sf(abs(mean) / standard_error, degrees_of_freedom)
        else:  # SciPy returns NaN for a zero standard error.
            interval, p_value = (0, 0), 1
        actual = [row.n_folds, row.difference, row.difference_low, row.difference_high, row.p]
        np.testing.assert_allclose(actual, [len(differences), mean, *interval, p_value], atol=1e-7)
    for _, comparisons in table.groupby(["scheme", "metric"]):
        expected = multipletests(comparisons["p"], method="holm")[1]
        np.testing.assert_allclose(comparisons["p_holm"], expected, atol=1e-7)


def test_subgroup_metrics_use_only_subgroup_rows(dataset):
    table = dataset.read_table("subgroups").query("scheme == 'kfold'")
    subject_counts = table.groupby("factor")["n"].sum().to_dict()
    assert subject_counts == dict.fromkeys(["age", "mean_fd", "sex", "site"], 80)
    female_ids = dataset.phenotypes.loc[dataset.phenotypes["sex"] == "F", "participant_id"]
    predictions = dataset.read_table("predictions").query("model == 'dae' and scheme == 'kfold'")
    expected = compute_mean_metrics(predictions[predictions["participant_id"].isin(female_ids)])
    actual = table.set_index("level").loc["female", expected.index].astype(float)
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_planted_edges_rank_highest(dataset):
    edges = dataset.read_table("edges")
    top_edges = edges.head(3)
    assert set(zip(top_edges["region_1"], top_edges["region_2"], strict=True)) == {
        (f"r{first}", f"r{second}") for first, second in PLANTED_EDGES
    }
    assert (top_edges["direction"] == "higher in ASD").all()
    assert (top_edges[["stability", "sign_agreement", "weight_stability"]] == 1).all(axis=None)
    assert edges.loc[edges["weight_product"].idxmax(), "rank"] <= 3


def test_tables_are_independent_of_nprocs(dataset):
    dataset.run_group_level(*OPTIONS, "--nprocs", 2, "--analysis-label", "parallel")
    serial_directory = dataset.get_analysis_directory()
    parallel_directory = dataset.get_analysis_directory("parallel")
    for name in ("predictions.tsv", "metrics.tsv", "comparisons.tsv"):
        assert (parallel_directory / name).read_bytes() == (serial_directory / name).read_bytes()


def test_figures_are_independent_of_nprocs(tmp_path):
    dataset = create_dataset(tmp_path).add_view()
    dataset.run_group_level(*RIDGE_OPTIONS)
    dataset.run_group_level(*RIDGE_OPTIONS, "--nprocs", 2, "--analysis-label", "parallel")
    expected = read_figures(dataset.get_analysis_directory())
    assert len(expected) > 5
    assert read_figures(dataset.get_analysis_directory("parallel")) == expected


def test_saved_models_contain_no_identifiers(dataset):
    for path in dataset.get_analysis_directory().glob("models/*/*"):
        assert b"sub-" not in path.read_bytes()
    model_card = (dataset.get_analysis_directory() / "models/dae/README.md").read_text()
    assert "For research only" in model_card
    assert "Guard it as you would its training data" in model_card


def test_tables_escape_spreadsheet_formulas(dataset):
    for name in ("cohort", "predictions", "subgroups"):
        text = (dataset.get_analysis_directory() / f"{name}.tsv").read_text()
        assert "\t'=1+1" in text
        assert "\t=1+1" not in text


def test_report_renders_in_browser(dataset):
    with open_report(dataset.get_analysis_directory() / "report.html") as page:
        assert page.locator("figure img").count() == 11
        assert page.locator("script").count() == 0
        assert page.get_by_role("cell", name=SITES[0]).count() == 0
        expand_details(page)
        assert page.get_by_role("cell", name=SITES[0]).count() == 2
        links = page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))")
        assert len(links) > 8
        assert all(page.locator(link).count() == 1 for link in links)
        assert page.locator("main > :nth-child(3)").get_attribute("id") == "verdict"
        has_overflow = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"
        assert not page.eval_on_selector_all("html, .scroll", has_overflow)
