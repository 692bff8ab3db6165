"""Tests of reading confounds tables and resolving denoising strategies."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import DataError, UsageError
from asd_bidsapp.io.confounds import FD_COLUMN, ConfoundsTable
from asd_bidsapp.io.strategies import _StrategyFile, resolve_strategy
from asd_bidsapp.timeseries.strategies import PRESETS, Strategy
from tests.support.fmriprep import (
    assert_time_series_close,
    read_output_sidecar,
    read_tsv,
    write_tsv,
)
from tests.support.fuzzing import FUZZ_SETTINGS, JSON_VALUES, generate_tsv, try_read
from tests.support.nilearn_confounds import add_run_with_confounds, load_nilearn_confounds
from tests.support.readers import run_jobs, write_json


def stack_regressors(confounds_path, strategy):
    """Return the regressors of `strategy`, with no volume censored."""
    table = ConfoundsTable(confounds_path)
    return table.stack_columns(table.select_regressors(strategy), np.ones(len(table), bool))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("version", ["v1.4-20.1", "v21", "v23.2", "v24.1", "v25.2-abide"])
def test_regressors_match_nilearn_across_versions(test_data_directory, tmp_path, version):
    paths = list((test_data_directory / "samples/confounds" / version).rglob("*confounds*.tsv"))
    assert paths
    for path in paths:
        run = add_run_with_confounds(tmp_path, path)
        table = ConfoundsTable(path, path.with_suffix(".json"))
        for preset_name in ("simple", "36P", "acompcor50", "cpac+gsr"):
            expected, retained_volumes = load_nilearn_confounds(run, preset_name)
            assert sorted(table.select_regressors(PRESETS[preset_name])) == sorted(expected)
            assert table.n_dummy == retained_volumes[0]
            actual = table.stack_columns(list(expected), np.arange(len(table)) >= table.n_dummy)
            assert_time_series_close(
                actual[retained_volumes], expected.to_numpy()[retained_volumes], 1e-6
            )


def test_fmriprep_1_1_confounds_raise_error(test_data_directory):
    with pytest.raises(DataError, match=r"1\.1 or earlier"):
        ConfoundsTable(next(test_data_directory.glob("samples/confounds/v1.1/*.tsv")))


def test_missing_confound_value_raises_error(bold_run):
    table = read_tsv(bold_run.confounds)
    table.loc[40, "csf"] = np.nan
    with pytest.raises(DataError, match="line 42, has no value for csf"):
        stack_regressors(write_tsv(bold_run.confounds, table), PRESETS["simple"])


@pytest.mark.parametrize(
    ("content", "error_type", "message"),
    [
        ('{"moton": "full"}', UsageError, "unknown field `moton`"),
        ('{"motion": 24}', UsageError, "got `int` - at `$.motion`"),
        ('{"fd_threshold": NaN}', UsageError, "fd_threshold`"),
        ('{"base": "fancy"}', UsageError, "Use one of simple"),
        ('{"high_pass": 0.1, "low_pass": 0.01}', UsageError, "is empty"),
        ("{motion}", DataError, "not a readable JSON file"),
    ],
)
def test_invalid_strategy_file_raises_error(tmp_path, content, error_type, message):
    (path := tmp_path / "custom.json").write_text(content)
    with pytest.raises(error_type, match=re.escape(message)):
        resolve_strategy(str(path))


@pytest.mark.filterwarnings("error")
@FUZZ_SETTINGS
@given(
    generate_tsv(
        ["csf", "white_matter"], [FD_COLUMN, "cosine00", "non_steady_state_outlier00", "csf"]
    )
)
def test_fuzzed_confounds_load_or_raise(tmp_path, table_text):
    def check_confounds():
        table = ConfoundsTable(path)
        names = table.select_regressors(Strategy(wm_csf="full", cosines=True))
        assert 0 <= table.n_dummy <= len(table)
        assert np.isfinite(table.compute_mean(FD_COLUMN) or 0)
        assert np.isfinite(table.stack_columns(names, np.ones(len(table), bool))).all()

    (path := tmp_path / "fuzzed.tsv").write_text(table_text)
    try_read(check_confounds, path)


@FUZZ_SETTINGS
@given(st.dictionaries(st.sampled_from(_StrategyFile.__struct_fields__), JSON_VALUES, max_size=2))
def test_fuzzed_strategy_file_loads_or_raises(tmp_path, content):
    (path := tmp_path / "fuzzed.json").write_text(json.dumps(content))
    if denoising := try_read(lambda: resolve_strategy(str(path))[0], path):
        assert denoising.identity in PRESETS or denoising.identity.startswith("custom-")


@pytest.fixture
def extract_with_strategy(bids_directory, output_directory, block_atlas):
    return lambda strategy: run_jobs(
        bids_directory, output_directory, atlases=(str(block_atlas),), strategies=(str(strategy),)
    )


def test_acompcor50_stops_at_half_variance(bold_run, extract_with_strategy, output_directory):
    sidecar = bold_run.confounds.with_suffix(".json")
    components = json.loads(sidecar.read_text())
    for name, variance in zip(components, [0.2, 0.4, 0.52, 0.6, 0.7, 0.8, 0.9, 1], strict=True):
        components[name]["CumulativeVarianceExplained"] = variance
    write_json(sidecar, components)
    extract_with_strategy("acompcor50")
    regressors = read_output_sidecar(output_directory)["ConfoundRegressors"]
    assert [name for name in regressors if name in components] == [*components][:3]


def test_empty_tissue_column_suggests_working_strategy(bold_run, extract_with_strategy):
    write_tsv(bold_run.confounds, read_tsv(bold_run.confounds).assign(csf=np.nan))
    with pytest.raises(DataError, match=r"--denoise-strategy that does not use it\. 24P"):
        extract_with_strategy("simple")
    extract_with_strategy("24P")


def test_absent_optional_column_is_accepted(bold_run, extract_with_strategy, tmp_path):
    extract_with_strategy(write_json(tmp_path / "custom.json", {"columns": ["motion_outlier*"]}))


def test_misspelled_optional_column_is_rejected(bold_run, extract_with_strategy, tmp_path):
    strategy_path = write_json(tmp_path / "custom.json", {"columns": ["moton_outlier*"]})
    with pytest.raises(DataError, match="has no column moton_outlier"):
        extract_with_strategy(strategy_path)
