"""The cohort in the log, tables, report and saved models of a group analysis."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError
from tests.support.cohorts import (
    QUICK_OPTIONS,
    create_dataset,
    make_phenotypes,
    make_regions,
)
from tests.support.excluded_subjects import EXPECTED_REASONS, create_dataset_with_exclusions
from tests.support.phenotypes import load_with_columns

OPTIONS = "--models", "ridge", *QUICK_OPTIONS, "--permutations", 0


def test_outputs_account_for_each_subject(tmp_path, run_app):
    dataset = create_dataset_with_exclusions(tmp_path)
    exit_code, output = run_app(*dataset.command, *OPTIONS)
    assert exit_code == 0
    cohort = dataset.read_cohort_table()
    assert cohort["reason"].dropna().to_dict() == EXPECTED_REASONS
    assert len(cohort) == 42
    predicted_ids = set(dataset.read_table("predictions")["participant_id"])
    assert predicted_ids == set(cohort.index[cohort["included"]])
    assert "Reading the time series of Toy (simple)" in output
    assert "no time series (1): sub-099" in output
    flow_table = pd.read_html(dataset.get_analysis_directory() / "report.html", index_col=0)[0]
    assert flow_table.loc["Left out: head motion"].tolist() == [1, 0, 0, 1]
    assert flow_table.loc["Analysed", "All"] == 34


def test_atlas_training_subjects_are_not_tested(tmp_path):
    atlas_subjects = tuple(f"{number:03}" for number in range(1, 11))
    regions = replace(make_regions(), training_subjects=atlas_subjects)
    dataset = create_dataset(tmp_path, make_phenotypes(40)).add_view(regions=regions)
    dataset.run_group_level(*OPTIONS)
    predicted_ids = set(dataset.read_table("predictions")["participant_id"])
    assert predicted_ids == set(dataset.phenotypes["participant_id"][10:])
    assert '"001"' not in (dataset.get_analysis_directory() / "models/ridge/model.json").read_text()


@pytest.mark.slow
def test_small_unbalanced_cohort_reduces_fold_count(tmp_path):
    diagnoses = ["ASD"] * 10 + ["TD"] * 40
    phenotypes = make_phenotypes(50).drop(columns="site").assign(diagnosis=diagnoses)
    dataset = create_dataset(tmp_path, phenotypes).add_view(effect=0.9)
    dataset.run_group_level("--folds", 12, "--repeats", 1)
    predictions = dataset.read_table("predictions")
    assert set(predictions["scheme"]) == {"kfold"}
    assert predictions["fold"].max() == 10
    assert "There are 10 folds and not 12" in dataset.read_report()
    for model in ("dae", "ridge"):
        assert dataset.read_metric(model, "sensitivity") >= 0.8
        assert dataset.read_metric(model, "specificity") >= 0.8


def test_saved_model_matches_categories_case_insensitively(tmp_path):
    phenotypes = make_phenotypes(40).drop(columns="site")
    training_dataset = create_dataset(tmp_path / "training", phenotypes).add_view(mean_fd=None)
    handedness = np.array(["left", "right", "right"])
    study = load_with_columns(training_dataset, {"hand": handedness}, regress_out="hand")
    results = asd.cross_validate(study, "ridge", ["kfold"], repeats=1, permutations=0)
    results.save(tmp_path / "analysis")
    dataset = create_dataset(tmp_path / "new", make_phenotypes(6)).add_view(seed=5)

    def score_cohort(values):
        dataset.save_phenotypes(dataset.phenotypes.assign(hand=np.resize(values, 6)))
        model_directory = tmp_path / "analysis/models/ridge"
        return asd.apply_model(
            model_directory, dataset.output_directory, bids_dir=dataset.bids_directory
        ).predictions

    pd.testing.assert_frame_equal(score_cohort(np.char.title(handedness)), score_cohort(handedness))
    with pytest.raises(DataError, match="trained with left, right in the column hand"):
        score_cohort(["L", "R"])
