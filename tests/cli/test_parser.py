"""Conversion of the command line to settings."""

import pytest

from asd_bidsapp.cli.run import build_parser
from asd_bidsapp.config import GroupSettings, ParticipantSettings
from asd_bidsapp.timeseries.connectivity import CONNECTIVITIES


@pytest.mark.parametrize("level", ["participant", "group"])
@pytest.mark.parametrize(
    ("alias", "option"),
    [
        ("--participant_label 01 02", "--participant-label 01 02"),
        ("--session-id pre", "--session-label pre"),
        ("--session_id pre", "--session-label pre"),
        ("--task_id rest", "--task-id rest"),
        ("--n_cpus 3", "--nprocs 3"),
        ("--nthreads=3", "--nprocs 3"),
        ("--mem_mb 900", "--mem-mb 900"),
        ("--atlas AAL", "--atlases AAL"),
        ("--denoise_strategy=filt_global", "--denoise-strategy filt_global"),
        ("-w my_work", "--work_dir=my_work"),
    ],
)
def test_alias_matches_canonical_option(parse_settings, level, alias, option):
    expected = parse_settings(level, *option.split())
    assert parse_settings(level, *alias.split()) == expected
    assert parse_settings(level) != expected


def test_participant_label_accepts_entity_prefix(parse_settings):
    options = "--participant-label", "sub-01"
    assert parse_settings("participant", *options).selection.filters == {"sub": ("01",)}
    assert parse_settings("group", *options).study.selection.filters == {"sub": ("01",)}


@pytest.mark.parametrize("option", ["--skip_bids_validation", "--skip_bids_validator", "--notrack"])
def test_compatibility_option_is_ignored(parse_settings, option):
    assert parse_settings("participant", option) == parse_settings("participant")


@pytest.mark.parametrize(
    ("level_names", "settings_class"),
    [(["participant", "subject"], ParticipantSettings), (["group", "dataset"], GroupSettings)],
)
def test_each_level_has_two_names(parse_settings, level_names, settings_class):
    for name in level_names:
        assert type(parse_settings(name)) is settings_class


def test_options_of_other_level_are_ignored(parse_settings):
    assert parse_settings("participant", "--folds", 3) == parse_settings("participant")
    assert parse_settings("group", "--fd-thresh", 0.3) == parse_settings("group")


def test_connectivity_choices_match_implemented_measures():
    choices = {action.dest: action.choices for action in build_parser()._actions}
    assert set(choices["connectivity"]) == set(CONNECTIVITIES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: {participant,group}"),
        ("session", "invalid choice: 'session'"),
        ("group --fold 3", "unrecognized arguments: --fold"),
        ("group --folds 1", "--folds: 1 is not from 2 to 10000"),
        ("group --nprocs 0", "0 is not 1 or more"),
        ("group --mem-mb 8G", "'8G' is not an integer"),
        ("participant --fd-thresh nan", "nan is not from 0 to 100"),
        ("participant --dummy-scans some", "'some' is not an integer"),
    ],
)
def test_invalid_arguments_give_one_line_error(run_app, level_mock, tmp_path, arguments, message):
    exit_code, output = run_app(tmp_path, tmp_path / "out", *arguments.split())
    assert (exit_code, output.count("\n")) == (64, 1)
    assert message in output
    level_mock.assert_not_called()
