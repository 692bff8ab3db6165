"""`participants.html` and `control_percentile`, for a saved model on a few new subjects."""

import numpy as np
import pytest
from scipy import stats

from tests.support.browser import open_report
from tests.support.cohorts import RIDGE_OPTIONS, create_dataset, make_phenotypes

MARKUP = "<i>Autism</i>"


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    dataset = create_dataset(tmp_path_factory.mktemp("training"), make_phenotypes(90)).add_view(0.5)
    dataset.run_group_level(*RIDGE_OPTIONS, "--case-name", MARKUP)
    return dataset


def apply_to_new_subjects(training, directory, phenotypes):
    dataset = create_dataset(directory, phenotypes)
    dataset.add_view(np.linspace(0, 0.7, len(phenotypes)), seed=1)
    dataset.run_group_level("--apply-model", training.get_analysis_directory() / "models/ridge")
    return dataset, dataset.get_analysis_directory("applied")


def test_page_places_scores_among_training_scores(training, tmp_path):
    phenotypes = make_phenotypes(3)[["participant_id", "age"]].assign(age=[20, 20, 70])
    dataset, directory = apply_to_new_subjects(training, tmp_path, phenotypes)
    predictions = dataset.read_table("predictions", "applied")
    controls = training.read_table("predictions").query(
        "scheme == 'kfold' and diagnosis == 'control'"
    )
    expected = stats.percentileofscore(controls["probability"], predictions["probability"], "mean")
    np.testing.assert_allclose(predictions["control_percentile"], expected, rtol=1e-6)

    with open_report(directory / "participants.html") as page:
        assert "These scores are not diagnoses" in page.inner_text(".lead")
        assert page.locator("i").count() == 0
        for row in predictions.itertuples():
            text = page.inner_text(f"#{row.participant_id}")
            assert f"The score is {row.probability:.2f}" in text
            assert f"higher than {row.control_percentile:.0f}% of the controls" in text
            assert "of the time (95% interval)" in text
            assert ("unlike the training cohort in age" in text) == (
                row.participant_id == "sub-003"
            )
        assert "robability" not in page.inner_text("main")

    report = dataset.read_report("applied")
    assert 'href="participants.html"' in report
    assert "sub-0" not in report
    assert not (directory / "figures").exists()  # a histogram would show three subjects' scores


def test_page_is_removed_once_diagnoses_are_known(training, tmp_path):
    phenotypes = make_phenotypes(4)
    dataset, directory = apply_to_new_subjects(training, tmp_path, phenotypes[["participant_id"]])
    assert (directory / "participants.html").exists()
    apply_to_new_subjects(training, tmp_path, phenotypes)
    assert not (directory / "participants.html").exists()
    summary = dataset.read_summary("applied")
    assert summary["metrics"] == []
    assert "Fewer than five" in summary["verdict"]["headline"]
