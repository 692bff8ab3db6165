"""The group level on invalid input, interruption and a full disk."""

import errno
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from asd_bidsapp.cli.run import main
from asd_bidsapp.models.linear import Ridge
from tests.support.cohorts import (
    RIDGE_OPTIONS,
    create_dataset,
    make_phenotypes,
    simulate_time_series,
)

KILL_COUNT = 50


@pytest.fixture
def dataset(tmp_path):
    return create_dataset(tmp_path, make_phenotypes(24)).add_view()


def find_time_series_file(dataset):
    return next(dataset.output_directory.glob("sub-003/func/*_timeseries.tsv"))


def remove_bids_directory(dataset):
    shutil.rmtree(dataset.bids_directory)


def remove_output_directory(dataset):
    shutil.rmtree(dataset.output_directory)


def remove_phenotype_file(dataset):
    (dataset.bids_directory / "participants.tsv").unlink()


def remove_diagnosis_column(dataset):
    dataset.save_phenotypes(dataset.phenotypes.drop(columns="diagnosis"))


def set_single_class(dataset):
    dataset.save_phenotypes(dataset.phenotypes.assign(diagnosis="ASD"))


def set_single_site(dataset):
    dataset.save_phenotypes(dataset.phenotypes.assign(site="A"))


def truncate_phenotypes(dataset):
    dataset.save_phenotypes(dataset.phenotypes[:19])


def replace_participant_ids(dataset):
    dataset.save_phenotypes(dataset.phenotypes.assign(participant_id=range(500, 524)))


def corrupt_time_series(dataset):
    find_time_series_file(dataset).write_text("r0\n1\n")


def corrupt_sidecar(dataset):
    find_time_series_file(dataset).with_suffix(".json").write_text("[]")


def replace_rest_task(dataset):
    remove_output_directory(dataset)
    for task in ("faces", "interest"):
        dataset.add_view(entities={"task": task})


def block_group_directory(dataset):
    (dataset.output_directory / "group").touch()


@pytest.mark.parametrize(
    ("modify_dataset", "options", "expected_code", "message"),
    [
        (remove_bids_directory, "", 66, "is not a directory"),
        (remove_output_directory, "", 66, "Run the participant level first"),
        (remove_phenotype_file, "", 66, "--phenotypes"),
        (None, "--phenotypes missing.csv", 66, "missing.csv does not exist"),
        (remove_diagnosis_column, "", 65, "no diagnosis column"),
        (set_single_class, "", 65, "only one class"),
        (truncate_phenotypes, "", 65, "10 ASD and 9 controls"),
        (replace_participant_ids, "", 65, "No identifier"),
        (None, "--case-label autims", 65, "(values: ASD, control)"),
        (None, "--group-column diagnosis", 65, "families, not diagnoses"),
        (corrupt_time_series, "", 65, "has changed since"),
        (corrupt_sidecar, "", 65, "is corrupt"),
        (replace_rest_task, "", 64, "faces, interest. Choose with --task-id"),
        (None, "--participant-label 999", 18, "matches the filters"),
        (None, "--participant-label 001 01O", 18, "the participant 01O"),
        (None, "--task-id rest rset", 18, "has the task rset"),
        (None, "--case-label control --control-label ASD", 64, "swap the values"),
        (None, "--device gpu", 64, "cuda:N"),
        (None, "--atlas cc200", 18, "CC200 was not extracted"),
        (None, "--denoise-strategy 36P", 18, "There are time series for: Toy (simple)"),
        (None, "--models svm", 64, "There is no model 'svm'"),
        (None, "--folds 1", 64, "--folds"),
        (None, "--analysis-label ../up", 64, "--analysis-label"),
        (set_single_site, "--schemes site", 64, "two or more"),
        (block_group_directory, "", 73, "Cannot write"),
    ],
)
def test_invalid_input_prints_single_error(
    dataset, run_app, modify_dataset, options, expected_code, message
):
    if modify_dataset:
        modify_dataset(dataset)
    exit_code, output = run_app(*dataset.command, *RIDGE_OPTIONS, *options.split())
    assert (exit_code, output.count("error: ")) == (expected_code, 1)
    assert message in output.splitlines()[-1]
    assert "Traceback" not in output
    assert not list(dataset.output_directory.glob("group/*/*"))


def test_cuda_without_gpu_is_rejected(dataset, run_app, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    exit_code, output = run_app(*dataset.command, "--device", "cuda")
    assert (exit_code, len(output.splitlines())) == (64, 1)
    assert "--nv" in output


def test_subject_limit_is_checked_before_reading(dataset, run_app, monkeypatch):
    monkeypatch.setattr("asd_bidsapp.study.views.MAX_SUBJECTS", 23)
    corrupt_time_series(dataset)
    exit_code, output = run_app(*dataset.command, *RIDGE_OPTIONS)
    assert exit_code == 65
    assert "24 subjects, and the limit is 23" in output


def test_interrupted_analysis_keeps_outputs_and_resumes(dataset, run_app, monkeypatch):
    dataset.run_group_level(*RIDGE_OPTIONS)
    predictions_file = dataset.get_analysis_directory() / "predictions.tsv"
    expected = predictions_file.read_bytes()
    original_fit, training_sets = Ridge._fit, []

    def interrupt_fourth_fit(self, training_set):
        training_sets.append(training_set)
        if len(training_sets) == 4:
            raise KeyboardInterrupt
        return original_fit(self, training_set)

    monkeypatch.setattr(Ridge, "_fit", interrupt_fourth_fit)
    assert run_app(*dataset.command, *RIDGE_OPTIONS)[0] == 130
    assert predictions_file.read_bytes() == expected
    dataset.run_group_level(*RIDGE_OPTIONS)
    assert len(training_sets) == 9 + 1  # Only the interrupted fit is repeated.
    assert predictions_file.read_bytes() == expected
    assert [path.name for path in (dataset.output_directory / "group").iterdir()] == ["main"]


def test_changed_data_invalidates_stored_fits(dataset, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # Preserves the stored fits.
        dataset.run_group_level(*RIDGE_OPTIONS)
    previous = dataset.read_table("predictions")["probability"]
    dataset.add_run("sub-003", simulate_time_series(np.random.default_rng(9), 0))
    dataset.run_group_level(*RIDGE_OPTIONS)
    assert (dataset.read_table("predictions")["probability"] != previous).mean() > 0.5


def test_full_disk_keeps_previous_analysis(dataset, run_app, monkeypatch):
    dataset.run_group_level(*RIDGE_OPTIONS)
    expected, write_bytes = dataset.read_report(), Path.write_bytes

    def fail_on_report(path, content):
        if b"<html" in content:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_report)
    exit_code, output = run_app(*dataset.command, *RIDGE_OPTIONS, "--random-seed", 1)
    assert exit_code == 73
    assert "No space left" in output
    assert dataset.read_report() == expected


def read_analysis_files(directory):
    paths = [path for path in directory.rglob("[!.]*.*") if path.name != "files.json"]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def run_until_killed(arguments, operation_limit):
    """Run the command, and send SIGKILL to this process after `operation_limit` file changes."""
    remaining_operations = iter(range(operation_limit))

    def count_operation(event, event_arguments):
        is_write = event == "open" and event_arguments[2] & os.O_WRONLY
        if (is_write or event.startswith("os.r")) and next(remaining_operations, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_operation)
    os._exit(main(list(map(str, arguments))))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_resume_after_sigkill_matches_clean_analysis(dataset, run_app, monkeypatch):
    # Plotting and resampling take most of the time, and perform no file operation.
    monkeypatch.setattr("asd_bidsapp.analysis.results.render_figure", lambda *_: {"svg": b"svg"})
    monkeypatch.setattr("asd_bidsapp.stats.permutation.NETWORK_PERMUTATION_COUNT", 10)
    monkeypatch.setattr("asd_bidsapp.stats.metrics.RESAMPLE_COUNT", 10)
    monkeypatch.setattr(logging.Logger, "info", lambda *_: None)  # Timestamps would differ.
    arguments = *dataset.command, *RIDGE_OPTIONS, "--schemes", "kfold"
    analysis_directory, user_file = dataset.get_analysis_directory(), Path("figures/notes.txt")
    expected_by_seed = []
    for seed in (0, 1):
        assert run_app(*arguments, "--random-seed", seed)[0] == 0
        (analysis_directory / user_file).write_text("notes")
        expected_by_seed.append(read_analysis_files(analysis_directory))

    rng, kill_count, seed = random.Random(0), 0, 1
    while kill_count < KILL_COUNT:
        seed, exit_code = 1 - seed, None
        while exit_code != 0:
            operation_limit = rng.randint(0, 220) if kill_count < KILL_COUNT else 10**6
            job = multiprocessing.get_context("fork").Process(
                target=run_until_killed, args=((*arguments, "--random-seed", seed), operation_limit)
            )
            job.start()
            job.join()
            exit_code = job.exitcode
            assert exit_code in (0, -signal.SIGKILL)
            kill_count += exit_code != 0
            # The files belong to a single analysis, which is complete if it has a report.
            actual = read_analysis_files(analysis_directory)
            assert actual[user_file] == b"notes"
            assert any(actual.items() <= expected.items() for expected in expected_by_seed)
            assert actual in expected_by_seed or Path("report.html") not in actual
        assert read_analysis_files(analysis_directory) == expected_by_seed[seed]
        assert [path.name for path in analysis_directory.parent.iterdir()] == ["main"]
