"""`--quality-only`: the output files, and the interactive report in Chromium and Firefox."""

import json
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pandas as pd
import pytest

import asd_bidsapp as asd
from tests.support.browser import open_chromium, open_firefox, open_report
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.quality_cohort import (
    HIGH_MOTION_RUN,
    LOW_COVERAGE_RUN,
    MARKUP_SITE,
    SHORT_RUN,
    assess_dataset,
    create_quality_dataset,
    select_strategy,
)

CHECKED_RUNS_SCRIPT = """[...document.querySelectorAll("#table td:first-child")]
    .filter(cell => cell.querySelector("input").checked).map(cell => cell.textContent).sort()"""
VISIBLE_SITES_SCRIPT = """[...new Set([...document.querySelectorAll("#table td:nth-child(2)")]
    .map(cell => cell.textContent))]"""
INITIAL_EXCLUSIONS = [["sub-001", "withdrew consent"], ["sub-030", "moved"]]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return a dataset after `--quality-only`, in which only sub-001 has a subject report."""
    dataset, _ = create_quality_dataset(tmp_path_factory.mktemp("quality"))
    (dataset.output_directory / "sub-001.html").write_text("")
    dataset.run_group_level("--quality-only")
    return dataset


def test_quality_only_writes_described_tables(dataset):
    analysis_directory = dataset.get_analysis_directory("quality")
    assert {path.name for path in analysis_directory.iterdir()} == {
        *("report.html", "results.json", "settings.json", "files.json"),
        *("runs.tsv", "runs.json", "qcfc.tsv", "qcfc.json"),
    }
    for name in ("runs", "qcfc"):
        column_descriptions = json.loads((analysis_directory / f"{name}.json").read_text())
        assert list(column_descriptions) == list(dataset.read_table(name, "quality"))


def test_dry_run_creates_no_files(dataset):
    expected_paths = set(dataset.directory.rglob("*"))
    dataset.run_group_level("--quality-only", "--dry-run", "--analysis-label", "dry")
    assert set(dataset.directory.rglob("*")) == expected_paths


def list_visible_runs(page):
    return page.locator("#table td:first-child").all_inner_texts()


def test_report_sorts_filters_and_exports_runs(dataset, tmp_path):
    runs = select_strategy(dataset.read_table("runs", "quality"), "scrubbing")
    outliers = runs[runs["outcome"] == "included"].dropna(subset="outlier_in")
    with open_report(dataset.get_analysis_directory("quality") / "report.html") as page:
        page.select_option("#view", "Toy (scrubbing)")
        page.click("#table th[data-name=mean_fd]")
        assert list_visible_runs(page) == list(runs.sort_values("mean_fd", ascending=False).index)
        page.click("#table th[data-name=likeness]")
        assert list_visible_runs(page) == list(runs.sort_values("likeness", kind="stable").index)
        (link,) = page.locator("#table a").all()
        url = urlparse(link.evaluate("link => link.href"))
        assert Path(url2pathname(url.path)) == dataset.output_directory / "sub-001.html"

        page.fill("#find", "</SCRIPT>")
        assert set(list_visible_runs(page)) == set(runs.index[runs["site"] == MARKUP_SITE])
        assert page.locator("#table td:nth-child(2)").first.inner_text() == MARKUP_SITE
        page.fill("#find", "")
        page.select_option("#show", "outliers")
        assert set(list_visible_runs(page)) == set(outliers.index)
        flag_count = outliers["outlier_in"].str.split().map(len).sum()
        assert page.locator("td.outlier").count() == flag_count

        page.click("#tick")
        page.get_by_label(f"Exclude {LOW_COVERAGE_RUN}").uncheck()
        page.get_by_label(f"Reason for excluding {SHORT_RUN}").fill('=woke,\t"early" <b>é')
        page.select_option("#view", "Toy (simple)")  # the selection applies to all views
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(exclusion_path := tmp_path / download.value.suggested_filename)
        assert exclusion_path.read_text() == page.input_value("#list")
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    exclusion_reasons = pd.read_csv(exclusion_path, sep="\t", index_col="run")["reason"]
    assert set(exclusion_reasons.index) == set(outliers.index) - {LOW_COVERAGE_RUN}
    assert exclusion_reasons[HIGH_MOTION_RUN].startswith("outlier in motion")
    assert exclusion_reasons[SHORT_RUN] == """'=woke, "early" <b>é"""
    quality = asd.assess_quality(dataset.output_directory, exclude=exclusion_path, nprocs=1)
    assert quality.summary.excluded == exclusion_reasons.to_dict()
    with open_report(quality.save(tmp_path / "reassessed")) as page:
        assert page.input_value("#list") == exclusion_path.read_text()


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    """Return a report with `INITIAL_EXCLUSIONS`, of which sub-001 is not a selected participant."""
    directory = tmp_path_factory.mktemp("navigation")
    dataset = create_dataset(directory, make_phenotypes(60, ("Site 1", "Site 10", "Site 2")))
    (exclusion_path := directory / "exclude.txt").write_text(
        "sub-001 withdrew consent\nsub-030 moved\n"
    )
    quality = assess_dataset(
        dataset.add_view(), exclude=exclusion_path, participant_label=range(11, 61)
    )
    (directory / "other.html").write_text("Another page")
    return quality.save(directory / "quality")


@pytest.fixture(params=[open_chromium, open_firefox], ids=["chromium", "firefox"])
def tab(request, report_path):
    with request.param() as browser_tab:
        browser_tab.open(report_path.as_uri())
        yield browser_tab


def click_element(tab, selector):
    tab.evaluate(f"document.querySelector({selector!r}).click()")


def set_value(tab, element_id, value, event):
    element = f"Object.assign(document.getElementById('{element_id}'), {{value: '{value}'}})"
    tab.evaluate(f"{element}.dispatchEvent(new Event('{event}'))")


def read_exclusion_list(tab):
    rows = tab.evaluate("decodeURIComponent(document.getElementById('download').href)").split("\n")
    return [row.split("\t") for row in rows[1:-1]]


def test_exclusions_persist_after_back_and_reload(tab, report_path):
    assert read_exclusion_list(tab) == INITIAL_EXCLUSIONS
    click_element(tab, "#table th[data-name=mean_fd]")
    click_element(tab, '[aria-label="Exclude sub-044_task-rest"]')
    expected = read_exclusion_list(tab)
    assert [name for name, _ in expected] == ["sub-001", "sub-030", "sub-044_task-rest"]

    tab.open((report_path.parents[1] / "other.html").as_uri())
    for navigate in (tab.go_back, tab.reload):
        navigate()
        assert tab.evaluate(CHECKED_RUNS_SCRIPT) == ["sub-030_task-rest", "sub-044_task-rest"]
        assert read_exclusion_list(tab) == expected

    click_element(tab, "#untick")
    tab.reload()
    assert read_exclusion_list(tab) == INITIAL_EXCLUSIONS[:1]


def test_sorting_resets_scroll_and_site_filters_match_exactly(tab):
    container = "document.getElementById('table').parentElement"
    assert tab.evaluate(f"({container}.scrollTop = 300, {container}.scrollTop)") > 0
    click_element(tab, "#table th[data-name=mean_fd]")
    assert tab.evaluate(f"{container}.scrollTop") == 0

    set_value(tab, "find", "site 1", "input")
    assert tab.evaluate(VISIBLE_SITES_SCRIPT) == ["Site 1"]
    set_value(tab, "find", "", "input")
    set_value(tab, "site", "Site 10", "change")
    assert tab.evaluate(VISIBLE_SITES_SCRIPT) == ["Site 10"]
