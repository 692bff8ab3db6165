"""Check that the manual's commands parse, and that its tutorials give the documented results."""

import json
import re

import pandas as pd
import pytest

from asd_bidsapp.cli import tools
from asd_bidsapp.cli.run import build_parser
from tests.docs.manual import PAGES, TUTORIALS, iterate_commands, run_tutorial

PARSERS = {"asd-bidsapp": build_parser, "asd-bidsapp-tools": tools.build_parser}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_commands_parse(page):
    for program, *arguments in iterate_commands(page):
        PARSERS[program]().parse_args(arguments)


def test_all_options_are_documented():
    manual_text = " ".join(page.read_text() for page in PAGES)
    options = set(re.findall(r"^  (--[a-z-]+)", build_parser().format_help(), re.MULTILINE))
    column_options = {option for option in options if option.endswith("-column")}
    assert {option for option in options - column_options if option not in manual_text} <= {
        "--version"
    }


@pytest.mark.slow
def test_tutorials_give_documented_results(tmp_path):
    for tutorial in TUTORIALS:
        run_tutorial(tutorial, tmp_path)

    def read_model_names(analysis_path):
        return set(
            pd.read_csv(tmp_path / "demo" / analysis_path / "metrics.tsv", sep="\t")["model"]
        )

    group_directory = tmp_path / "demo/out/group"
    assert json.loads((group_directory / "main/results.json").read_text())["verdict"]["positive"]
    strongest_pair = pd.read_csv(group_directory / "main/networks.tsv", sep="\t").iloc[0]
    assert strongest_pair["network_1"] == strongest_pair["network_2"] == "Default mode"
    assert strongest_pair["r"] < 0
    assert strongest_pair["p_corrected"] < 0.05
    assert (group_directory / "quality/report.html").exists()
    assert read_model_names("out/group/males") == {"ridge", "confounds"}
    assert read_model_names("lab-out/group/main") >= {"dae", "dae_lab-alone", "dae_reference-alone"}
    assert read_model_names("out/group/mine") == {"mine", "ridge", "confounds", "centred"}
    small_study_results = json.loads(
        (tmp_path / "demo/lab-out/group/main/results.json").read_text()
    )
    aucs = {row["model"]: row["auc_within_site"] for row in small_study_results["metrics"]}
    assert aucs["dae"] > aucs["dae_lab-alone"] + 0.1
    assert not small_study_results["verdict"]["positive"]
