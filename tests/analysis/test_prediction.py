"""`apply_model`: single subjects, out-of-distribution cohorts and invalid model files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import AppError, DataError, MissingInputError
from asd_bidsapp.estimators import load_model
from asd_bidsapp.io.derivatives.model_format import read_model
from tests.support.acquisitions import corrupt_two_runs, permute_regions, write_dataset
from tests.support.cohorts import simulate_time_series


def add_single_subject(dataset, phenotype_text):
    """Add a case, replace the phenotypes with `phenotype_text`, and return the time series."""
    values = simulate_time_series(np.random.default_rng(1), 0.8)
    dataset.add_run("sub-x", values)
    (phenotype_path := dataset.bids_directory / "participants.tsv").unlink()
    if phenotype_text:
        phenotype_path.write_text(phenotype_text)
    return values


@pytest.mark.parametrize(
    "phenotype_text",
    [None, "participant_id\tage\nsub-x\t9\n", "id\tdx\nx\tASD\n"],
    ids=["no-table", "no-diagnosis", "diagnosis"],
)
def test_single_subject_probability_matches_estimator(
    ridge_directory, new_dataset, apply_model, phenotype_text
):
    values = add_single_subject(new_dataset, phenotype_text)
    results = apply_model(ridge_directory, new_dataset)
    assert "ridge scored 1 person" in results.in_brief()
    (actual,) = results.predictions["probability"]
    assert actual > 0.5
    expected = load_model(ridge_directory).predict_proba([values])[0, 1]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_unknown_diagnosis_code_requires_case_label(ridge_directory, new_dataset, apply_model):
    add_single_subject(new_dataset, "id\tdx\nx\t7\n")
    with pytest.raises(DataError, match="--case-label"):
        apply_model(ridge_directory, new_dataset)


def test_shifted_cohort_is_flagged(ridge_directory, new_dataset, apply_model):
    rng = np.random.default_rng(1)  # seed 0 would repeat the draws of the training subjects
    for participant_id in new_dataset.phenotypes["participant_id"]:
        values = simulate_time_series(rng, 0)
        values += 2 * np.repeat(rng.standard_normal((80, 4)), 6, axis=1)
        new_dataset.add_run(participant_id, values)
    results = apply_model(ridge_directory, new_dataset)
    assert "unlike the training data in" in results.in_brief()
    assert results.cohort["unusual"].str.contains("spread").all()


def test_out_of_distribution_subjects_get_no_probability(
    model_directory, runs, apply_model, tmp_path
):
    runs = corrupt_two_runs(runs)
    results = apply_model(model_directory, write_dataset(tmp_path, runs))
    assert results.predictions["probability"].isna().tolist() == [True, True] + [False] * 28
    assert results.predictions["reason"][:2].str.startswith("out of distribution").all()
    assert results.metrics["n"][0] == 28
    with pytest.raises(ValueError, match=r"X\[0\] is far outside"):
        load_model(model_directory).predict(runs)


def test_permuted_region_order_gives_no_probabilities(model_directory, runs, apply_model, tmp_path):
    results = apply_model(model_directory, write_dataset(tmp_path, permute_regions(runs)))
    assert results.predictions["probability"].isna().all()
    assert "scored nobody" in results.save(tmp_path / "applied").read_text()


def edit_description(path, mutate):
    content = json.loads(path.read_text())
    mutate(content)
    path.write_text(json.dumps(content))


def set_future_format_version(path):
    edit_description(path, lambda content: content.update(FormatVersion=99))


def remove_region_name(path):
    edit_description(path, lambda content: content["Members"][0]["Regions"]["Names"].pop())


@pytest.mark.parametrize(
    ("file_name", "corrupt", "error_type", "message"),
    [
        (".", shutil.rmtree, MissingInputError, "model.json does not exist"),
        ("weights.safetensors", Path.unlink, MissingInputError, "weights.safetensors"),
        ("weights.safetensors", lambda path: path.write_bytes(b"\x80\x04."), DataError, "checksum"),
        (
            "weights.safetensors",
            lambda path: safetensors.numpy.save_file({}, path),
            DataError,
            "checksum",
        ),
        ("model.json", lambda path: path.write_text("{"), DataError, "not a readable"),
        ("model.json", lambda path: path.write_text('{"layers": 3}'), DataError, "another program"),
        ("model.json", set_future_format_version, DataError, "Upgrade"),
        ("model.json", remove_region_name, DataError, "mean_connectome has shape"),
    ],
)
def test_invalid_model_raises_single_line_error(
    ridge_directory,
    clinical_dataset,
    apply_model,
    tmp_path,
    file_name,
    corrupt,
    error_type,
    message,
):
    model_directory = shutil.copytree(ridge_directory, tmp_path / "copy")
    corrupt(model_directory / file_name)
    with pytest.raises(error_type, match=message) as error:
        apply_model(model_directory, clinical_dataset)
    assert len(str(error.value).splitlines()) == 1


@given(st.data())
def test_mutated_description_loads_or_raises_app_error(ridge_directory, tmp_path_factory, data):
    model_directory = tmp_path_factory.getbasetemp() / "edited"
    shutil.copytree(ridge_directory, model_directory, dirs_exist_ok=True)

    def mutate_node(node):
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 3)):
            mutate_node(node[key])
        else:
            node[key] = data.draw(st.sampled_from([None, -1, 1e400, "x", [], {}, [[1]]]))

    edit_description(model_directory / "model.json", mutate_node)
    try:
        model = read_model(model_directory)
    except AppError as error:
        assert model_directory.name in str(error)  # noqa: PT017
    else:
        values = simulate_time_series(np.random.default_rng(0), 0)
        logit, exclusion_reason = model.score_subject([[values]], None)
        assert np.isfinite(logit) or "out of distribution" in exclusion_reason
