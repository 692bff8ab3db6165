"""The figures, methods, citations and log of an analysis with inclusion criteria."""

import html

import pytest
from PIL import Image

from asd_bidsapp.io.derivatives.paths import FIGURE_FORMATS
from tests.support.clinical_cohort import (
    CONDITIONS,
    create_clinical_dataset,
    select_included_subjects,
    write_exclusion_list,
)
from tests.support.cohorts import QUICK_OPTIONS


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return a dataset after an analysis that writes every figure format."""
    dataset = create_clinical_dataset(tmp_path_factory.mktemp("publication"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asd_bidsapp.analysis.results.FIGURE_FORMATS", FIGURE_FORMATS)
        dataset.run_group_level(
            *("--models", "ridge", "confounds", *QUICK_OPTIONS, "--permutations", 99),
            *("--where", *CONDITIONS, "--exclude", write_exclusion_list(dataset.directory)),
            *("--covariates", "FIQ", "hand", "--correlate", "ADOS", "age"),
        )
    return dataset


def test_inclusion_criteria_appear_in_outputs(dataset):
    expected_ids = select_included_subjects(dataset.phenotypes).index
    assert dataset.read_cohort_table().query("included").index.tolist() == expected_ids.tolist()
    flow_chart = (dataset.get_analysis_directory() / "figures" / "flow.svg").read_text()
    assert "age<28" in html.unescape(flow_chart)
    assert "age<28 and hand!=both" in " ".join(dataset.read_summary()["methods"])


def test_correlate_option_writes_correlations_table(dataset):
    assert dataset.read_table("correlations")["column"].tolist() == ["ADOS", "age"]


def test_figures_have_editable_text_and_300_dpi(dataset):
    figure_directory = dataset.get_analysis_directory() / "figures"
    assert ">ridge, AUC" in (figure_directory / "roc.svg").read_text()
    assert b"/FontFile2" in (figure_directory / "roc.pdf").read_bytes()
    with Image.open(figure_directory / "roc.png") as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_bibliography_cites_only_used_methods(dataset):
    bibliography = (dataset.get_analysis_directory() / "citations.bib").read_text()
    for key in ("haufe2014", "holm1979", "nichols2002"):
        assert f"{{{key}," in bibliography
    assert "yin2021" not in bibliography


def test_log_records_cohort_and_verdict(dataset):
    log_text = (dataset.get_analysis_directory() / "log.txt").read_text()
    assert "Subjects included" in log_text
    assert dataset.read_summary()["verdict"]["headline"] in log_text


def test_dry_run_logs_cohort_without_writing(dataset, run_app):
    expected_paths = sorted(dataset.directory.rglob("*"))
    exit_code, output = run_app(
        *dataset.command, "--dry-run", "--analysis-label", "dry", "--where", "site=A"
    )
    assert exit_code == 0, output
    assert "Subjects included: 24" in output
    assert sorted(dataset.directory.rglob("*")) == expected_paths
