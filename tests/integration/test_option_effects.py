"""In each mode of the group level, each option either changes the outputs or is rejected."""

import argparse
import shutil

import numpy as np
import pandas as pd
import pytest

import asd_bidsapp as asd
from asd_bidsapp.cli.parser import add_participant_options
from asd_bidsapp.cli.run import build_parser, main
from asd_bidsapp.config import SUPPORTED_OPTIONS
from asd_bidsapp.errors import UsageError
from tests.support.cohorts import create_dataset, make_phenotypes, simulate_time_series

TRAINING_OPTIONS = "--models ridge confounds --folds 2 --repeats 1 --schemes kfold --permutations 0"
MODE_OPTIONS = {
    "cross-validation": TRAINING_OPTIONS,
    "--reference": f"{TRAINING_OPTIONS} --reference ../reference/out",
    "--apply-model": "--apply-model ../reference/out/group/main/models/ridge",
    "--quality-only": "--quality-only",
}
EXAMPLE_VALUES = {
    "participant_label": " ".join(f"{number:03}" for number in range(1, 37)),
    "session_label": "a",
    "task_id": "movie",
    "bids_filter_file": "filter.json",
    "atlases": "Missing",
    "strategies": "other",
    "nprocs": "2",
    "mem_mb": "50",
    "use_plugin": "missing.yml",
    "dry_run": "",
    "phenotypes": "other.tsv",
    "sheet": "Visit1",
    "id_column": "alias",
    "diagnosis_column": "second_opinion",
    "site_column": "wing",
    "scanner_column": "wing",
    "age_column": "iq",
    "sex_column": "wing",
    "session_column": "missing",
    "group_column": "pair",
    "motion_column": "iq",
    "case_label": "3",
    "control_label": "3",
    "case_name": "autistic",
    "control_name": "typical",
    "where": "age<28",
    "exclude": "exclude.txt",
    "max_mean_fd": "0.27",
    "window_length": "60",
    "target_column": "iq",
    "learning_curve": "",
    "covariates": "iq",
    "regress_out": "iq",
    "correlate": "iq",
    "fold_column": "fold",
    "reference": "../missing",
    "reference_phenotypes": "../reference/other.tsv",
    "models": "confounds",
    "connectivity": "pearson",
    "threshold": "0.2",
    "schedule": "paper",
    "schemes": "site",
    "folds": "3",
    "repeats": "2",
    "permutations": "9",
    "random_seed": "1",
    "device": "cuda",
    "gpu_speedups": "tf32",
    "no_cache": "",
    "analysis_label": "other",
    "quality_only": "",
    "apply_model": "../reference/out/group/main/models/confounds",
    "allow_mismatch": "",
}
CONSOLE_OPTIONS = {"help", "version", "bids_exec_spec", "verbose", "skip_bids_validation"}
DIRECTORY_OPTIONS = {"work_dir", "atlas_dir"}
"""Options that locate optional files, and never change a result."""
SETTINGS_ONLY_OPTIONS = {"nprocs", "allow_mismatch"}
"""Options that change only settings.json on this dataset. Other tests cover their effects."""


def list_group_actions():
    participant_parser = argparse.ArgumentParser(add_help=False)
    add_participant_options(participant_parser)
    ignored_destinations = (
        CONSOLE_OPTIONS | DIRECTORY_OPTIONS | vars(participant_parser.parse_args([])).keys()
    )
    actions = build_parser()._actions
    return [
        action
        for action in actions
        if action.option_strings and action.dest not in ignored_destinations
    ]


def create_option_dataset(directory, seed):
    """Return a dataset with the columns, runs and files that `EXAMPLE_VALUES` refers to."""
    subjects = make_phenotypes(54, ("A", "B"), seed)
    subjects.loc[42:, "diagnosis"] = "3"
    rng = np.random.default_rng(seed)
    subjects = subjects.assign(
        alias=np.roll(subjects["participant_id"], 1),
        second_opinion=rng.permutation(subjects["diagnosis"]),
        wing=rng.choice(["east", "west"], 54),
        iq=rng.integers(80, 130, 54),
        pair=np.arange(54) // 2,
        fold=np.arange(54) // 2 % 2,
    )
    dataset = create_dataset(directory, subjects).add_view(seed=seed, entities={"ses": "a"})
    dataset.add_view(seed=seed + 1, entities={"ses": "a"}, strategy="other")
    dataset.add_view(seed=seed + 2, entities={"ses": "a", "task": "movie"})
    dataset.add_run("sub-001", simulate_time_series(rng, 0), entities={"ses": "b"})
    dataset.add_run(
        "sub-002",
        simulate_time_series(rng, 0, n_volumes=50),
        entities={"ses": "b"},
        strategy="other",
    )
    other_phenotypes = subjects.assign(diagnosis=subjects["second_opinion"])
    other_phenotypes.to_csv(directory / "other.tsv", sep="\t", index=False)
    (directory / "filter.json").write_text('{"session": "a"}')
    (directory / "exclude.txt").write_text("sub-003")
    return dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("options")
    with pytest.MonkeyPatch.context() as patch:  # Plotting would take most of the time.
        patch.setattr("asd_bidsapp.analysis.results.render_figure", lambda *_: {"svg": b""})
        patch.setattr("asd_bidsapp.reports.quality.render_svg", lambda *_: b"")
        create_option_dataset(directory / "reference", seed=10).run_group_level(
            *TRAINING_OPTIONS.split()
        )
        target = create_option_dataset(directory / "target", seed=0)
        patch.chdir(target.directory)
        yield target


def run_and_read_outputs(dataset, arguments):
    """Return the exit code, and the content of each file that the command wrote."""
    for name in ("group", ".cache"):
        shutil.rmtree(dataset.output_directory / name, ignore_errors=True)
    exit_code = main([*map(str, dataset.command), *arguments])
    paths = [
        path for path in dataset.output_directory.glob("group/*/*.*") if path.name != "log.txt"
    ]
    files = {path: path.read_bytes() for path in paths if path.name != "files.json"}
    return exit_code, files | {"has_cache": (dataset.output_directory / ".cache").exists()}


@pytest.fixture(scope="module", params=MODE_OPTIONS)
def baseline(request, dataset):
    exit_code, files = run_and_read_outputs(dataset, MODE_OPTIONS[request.param].split())
    assert exit_code == 0
    return request.param, files


def test_every_option_has_example_value():
    assert {action.dest for action in list_group_actions()} == EXAMPLE_VALUES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("action", list_group_actions(), ids=lambda action: action.dest)
def test_option_is_effective_or_rejected(dataset, baseline, action, capfd):
    mode, expected = baseline
    option = action.option_strings[0]
    if option == mode == "--quality-only":
        return
    exit_code, actual = run_and_read_outputs(
        dataset, [*MODE_OPTIONS[mode].split(), option, *EXAMPLE_VALUES[action.dest].split()]
    )
    if exit_code:
        assert exit_code != 1
        assert "error: " in capfd.readouterr().err
        return
    changed_files = {
        str(name) for name in actual | expected if actual.get(name) != expected.get(name)
    }
    if action.dest not in SETTINGS_ONLY_OPTIONS:
        changed_files = {name for name in changed_files if not name.endswith("settings.json")}
    assert changed_files


def test_every_option_has_supported_mode():
    destinations = {action.dest for action in list_group_actions()} - {"strategies"}
    assert destinations <= set.union(*SUPPORTED_OPTIONS.values())


@pytest.mark.parametrize(
    "options",
    [{"covariates": "iq"}, {"reference": "x"}, {"fold_column": "fold"}, {"group_column": "pair"}],
)
def test_assess_quality_rejects_analysis_options(dataset, options):
    with pytest.raises(UsageError, match="has no effect with --quality-only"):
        asd.assess_quality(dataset.output_directory, bids_dir=dataset.bids_directory, **options)


def test_apply_model_rejects_different_window(dataset):
    model_directory = MODE_OPTIONS["--apply-model"].split()[1]
    with pytest.raises(UsageError, match="trained on windows of 78 volumes"):
        asd.apply_model(model_directory, dataset.output_directory, window_length=60)


def test_cross_validate_keeps_study_exclusions(dataset, tmp_path):
    (tmp_path / "more.txt").write_text("sub-004")
    study = dataset.load_study(where="age<28", exclude="exclude.txt", max_mean_fd=0.29)
    options = {"folds": 2, "repeats": 1, "permutations": 0}
    results = asd.cross_validate(
        study, "ridge", ["kfold"], where="iq>82", exclude=tmp_path / "more.txt", **options
    )
    expected = study.people.drop("004", errors="ignore").index
    iq = pd.Series(dataset.phenotypes["iq"].to_numpy(), dataset.phenotypes["participant_id"])
    assert set(results.predictions["participant_id"]) == {
        f"sub-{subject}" for subject in expected if iq[f"sub-{subject}"] > 82
    }
    with pytest.raises(UsageError, match="could readmit"):
        asd.cross_validate(study, "ridge", max_mean_fd=0.5)
