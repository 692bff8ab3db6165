"""The presets that replicate Heinsfeld (2017) and Yin et al. (2021), through the command."""

import numpy as np
import pytest

from asd_bidsapp.models import heinsfeld
from asd_bidsapp.models.neural.classifier import NetworkClassifier
from asd_bidsapp.timeseries import THRESHOLDS
from tests.support.browser import expand_details, open_report
from tests.support.classifiers import shrink_network
from tests.support.cohorts import create_dataset, make_phenotypes, make_regions

KFOLD_OPTIONS = ("--schemes", "kfold", "--folds", 3, "--repeats", 1)


@pytest.mark.slow
def test_yin_preset_classifies_graphs_and_writes_tables(tmp_path, run_app):
    # Cases have 4 large modules and controls have 12 small modules, of randomly assigned regions.
    dataset, rng = create_dataset(tmp_path, make_phenotypes(48)), np.random.default_rng(0)
    dataset.add_view(effect=0, regions=make_regions(atlas="CC200"))
    for participant_id, diagnosis in dataset.phenotypes[["participant_id", "diagnosis"]].to_numpy():
        modules = rng.integers(4 if diagnosis == "ASD" else 12, size=264)
        values = rng.standard_normal((60, 264)) + rng.standard_normal((60, 12))[:, modules]
        dataset.add_run(participant_id, values, regions=make_regions(264, "Power264"))

    exit_code, output = run_app(*dataset.command, *KFOLD_OPTIONS, "--repeats", 2, "--models", "yin")

    assert exit_code == 0, output
    assert "Power264 (simple)" in output
    assert len(dataset.read_table("metrics")) == 16 * 10
    for name in ("yin-dnn", "yin-tuned-cosine-knn"):
        assert dataset.read_metric(f"{name}_threshold-0.3") > 0.9
        assert dataset.read_metric(name) > 0.7  # only 4 validation subjects select the threshold
    analysis_directory = dataset.get_analysis_directory()
    assert {path.name for path in analysis_directory.glob("models/*")} == {"yin-dnn", "yin-mlp"}
    for table_number, classifier_count in {1: 7, 2: 2, 3: 7}.items():
        table = dataset.read_table(f"yin_table{table_number}")
        assert table["condition"].tolist() == [*THRESHOLDS, "chosen"]
        assert table.shape[1] == 2 + 4 * classifier_count
    table = dataset.read_table("yin_table1").set_index("condition")
    expected = dataset.read_metric("yin-ae-medium-svm_threshold-0.4", "accuracy")
    assert table.loc["0.4", "medium-svm_accuracy"] == pytest.approx(expected)

    # In each fold, the selected model equals the candidate of one threshold.
    probabilities = dataset.read_table("predictions").pivot(
        index=["repeat", "fold", "participant_id"], columns="model", values="probability"
    )
    candidates = [f"yin-dnn_threshold-{threshold}" for threshold in THRESHOLDS]
    for _, fold in probabilities.groupby(["repeat", "fold"]):
        assert any(fold["yin-dnn"].equals(fold[candidate]) for candidate in candidates)
    with open_report(analysis_directory / "report.html") as page:
        expand_details(page)
        assert page.get_by_role("cell", name="chosen").count() == 3


@pytest.mark.slow
def test_heinsfeld_preset_trains_models_and_plots_biomarkers(tmp_path):
    dataset = create_dataset(tmp_path).add_view()
    dataset.run_group_level(*KFOLD_OPTIONS, "--models", "heinsfeld")
    metrics = dataset.read_table("metrics")
    assert metrics["model"].tolist() == ["heinsfeld-dae", "heinsfeld-mlp", "heinsfeld-svm"]
    assert metrics["auc"].min() > 0.9
    figure_names = {path.name for path in dataset.get_analysis_directory().glob("figures/*")}
    assert {"removal.svg", "chords.svg"} <= figure_names


def test_paper_schedule_logs_expected_duration(tmp_path, run_app, monkeypatch):
    dataset = create_dataset(tmp_path).add_view()
    small_network = shrink_network(NetworkClassifier(heinsfeld.HEINSFELD_PAPER_NETWORK)).network
    monkeypatch.setattr(heinsfeld, "HEINSFELD_PAPER_NETWORK", small_network)
    exit_code, output = run_app(
        *dataset.command, *KFOLD_OPTIONS, "--models", "heinsfeld-dae", "--schedule", "paper"
    )
    assert exit_code == 0, output
    assert "4 fits, expected to take about 1 min" in output
    assert "30 epochs of SGD (rate 0.0001, batch 100, keeping the best" in dataset.read_report()
