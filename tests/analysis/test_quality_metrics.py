"""Run measures, outlier flags, quartiles and QC-FC, against independent computations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from asd_bidsapp.analysis.quality_metrics import flag_outlier_runs
from asd_bidsapp.reports.quality import QUALITY_MEASURES
from tests.support.quality_cohort import (
    DISSIMILAR_RUN,
    HIGH_MOTION_RUN,
    LONG_SECOND_RUN,
    LOW_COVERAGE_RUN,
    MARKUP_SITE,
    MEASURES,
    MOTION_EXCLUDED_RUN,
    REGIONS,
    SCRUBBING_EXCLUDED_RUN,
    SHORT_RUN,
    extract_main_text,
    select_strategy,
)


@pytest.mark.parametrize("strategy", ["simple", "scrubbing"])
def test_run_measures_match_simulated_values(quality_study, strategy):
    dataset, expected_runs = quality_study
    actual = select_strategy(dataset.read_table("runs", "quality"), strategy)
    expected = select_strategy(expected_runs, strategy)
    assert (actual["outcome"] == "included").equals(expected["included"])
    for column in ("site", "diagnosis"):
        assert actual[column].equals(expected[column])
    for column in ("mean_fd", "kept_minutes", "dof_left", "coverage"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=1e-6)
    edges = pd.DataFrame(expected.loc[expected["included"], "edges"].to_dict())
    similarity = {run: edges[run].corr(edges.drop(columns=run).mean(axis=1)) for run in edges}
    assert actual["likeness"].dropna().to_dict() == pytest.approx(similarity, abs=1e-4)


def test_outliers_exceed_site_tukey_fence(quality_study):
    dataset, _ = quality_study
    runs = select_strategy(dataset.read_table("runs", "quality"), "scrubbing")
    included_runs, outlier_flags = (
        runs.query("outcome == 'included'"),
        runs["outlier_in"].fillna(""),
    )
    for run, row in runs.iterrows():
        is_small_site = row["site"] == MARKUP_SITE
        comparison_runs = included_runs[is_small_site | (included_runs["site"] == row["site"])]
        expected = []
        for name in MEASURES:
            low, median, high = np.percentile(comparison_runs[name], [25, 50, 75])
            min_margin = 0.25 if name in ("kept_minutes", "dof_left") else 0.05
            margin = max(1.5 * (high - low), min_margin * median)
            if row[name] > high + margin if name == "mean_fd" else row[name] < low - margin:
                expected.append(name)
        assert outlier_flags[run] == ", ".join(expected)
    assert "mean_fd" in outlier_flags[HIGH_MOTION_RUN]
    assert "kept_minutes" in outlier_flags[SHORT_RUN]
    assert "coverage" in outlier_flags[LOW_COVERAGE_RUN]
    assert "likeness" in outlier_flags[DISSIMILAR_RUN]
    assert "kept_minutes" not in outlier_flags[LONG_SECOND_RUN]  # the fence is one-sided


@pytest.mark.parametrize("name", ["kept_minutes", "volumes", "dof_left"])
def test_slightly_shorter_protocol_is_no_outlier(name):
    runs = pd.DataFrame({name: [156] * 80 + [128] * 19 + [90], "outcome": "included", "site": "A"})
    measures = [measure for measure in QUALITY_MEASURES if measure.name == name]
    assert flag_outlier_runs(runs, measures).dropna().index.tolist() == [99]


def test_view_counts_and_quartiles_match_runs(quality_study):
    dataset, expected_runs = quality_study
    report_text = extract_main_text(dataset.read_report("quality"))
    for view in dataset.read_summary("quality")["views"]:
        runs = select_strategy(dataset.read_table("runs", "quality"), view["strategy"])
        included_runs = runs[select_strategy(expected_runs, view["strategy"])["included"]]
        included_count = len(included_runs)
        assert (view["n_people"], view["n_runs"], view["n_included"]) == (30, 31, included_count)
        assert view["n_outliers"] == included_runs["outlier_in"].count()
        assert view["left_out"]["head motion"] == 1
        assert sum(view["left_out"].values()) == 31 - included_count
        assert f"{included_count} of 31. Outliers among them: {view['n_outliers']}." in report_text
        levels = [group["level"] for group in view["distributions"]]
        assert levels == ["all", "ASD", "control", MARKUP_SITE, "A", "B"]
        for group in view["distributions"]:
            level = group["level"]
            group_runs = included_runs[included_runs.assign(all="all")[group["factor"]] == level]
            expected = {name: np.percentile(group_runs[name], [25, 50, 75]) for name in MEASURES}
            for name in MEASURES:
                assert group["quartiles"][name] == pytest.approx(expected[name])
            low, median, high = expected["mean_fd"]
            assert f"{level} {len(group_runs)} {median:.3f} {low:.3f} to {high:.3f}" in report_text


def compute_partial_correlations(runs):
    """Return each edge's correlation with motion, given site, age and sex, and its p-value."""
    edges, rows = [], []
    for _, subject_runs in runs.groupby("participant_id"):
        volume_counts = subject_runs["volumes"]
        edges.append(np.average(np.nan_to_num(list(subject_runs["edges"])), 0, volume_counts))
        mean_fd = np.average(subject_runs["mean_fd"], weights=volume_counts)
        rows.append({**subject_runs.iloc[0][["site", "sex", "age"]], "mean_fd": mean_fd})
    subject_table = pd.DataFrame(rows)
    design = pd.get_dummies(subject_table[["site", "age"]]).assign(male=subject_table["sex"] == "M")
    design, variables = design.to_numpy(float), np.column_stack([subject_table["mean_fd"], edges])
    residuals = variables - design @ np.linalg.lstsq(design, variables)[0]
    correlations = np.corrcoef(residuals.T)[0, 1:]
    residual_dof = len(subject_table) - design.shape[1] - 1
    t_statistics = abs(correlations) * np.sqrt(residual_dof / (1 - correlations**2))
    return correlations, 2 * stats.t.sf(t_statistics, residual_dof)


def test_qcfc_is_partial_correlation_over_common_runs(quality_study):
    dataset, expected_runs = quality_study
    actual = dataset.read_table("qcfc", "quality").set_index("strategy")
    report_text = extract_main_text(dataset.read_report("quality"))
    for strategy, runs in expected_runs.groupby("strategy"):
        common_runs = runs[~runs["run"].isin([MOTION_EXCLUDED_RUN, SCRUBBING_EXCLUDED_RUN])]
        correlations, p_values = compute_partial_correlations(common_runs)
        included_runs = runs[runs["included"]]
        expected = {
            "n_included": included_runs["participant_id"].nunique(),
            "dof_lost": included_runs["dof_lost"].mean(),
            "n": 28,
            "median_absolute": np.median(abs(correlations)),
            "significant_share": np.mean(p_values < 0.05),
            "distance_dependence": stats.spearmanr(correlations, pdist(REGIONS.centres)).statistic,
        }
        assert actual.loc[strategy, "n_included":].to_dict() == pytest.approx(expected, abs=1e-4)
        row = "{median_absolute:.3f} {significant_share:.1%} {distance_dependence:.3f} 28"
        assert f"Toy {strategy} {row.format(**expected)} {expected['n_included']}" in report_text
    assert actual.loc["simple", "median_absolute"] > 2 * actual.loc["scrubbing", "median_absolute"]
