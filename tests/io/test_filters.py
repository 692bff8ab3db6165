"""Tests of run selection by labels and by `--bids-filter-file`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.errors import UsageError
from asd_bidsapp.io.derivatives.paths import format_run_name
from asd_bidsapp.io.filters import Selection, read_filter_file
from tests.support.fmriprep import SPACE, add_run
from tests.support.fuzzing import FUZZ_SETTINGS, JSON_VALUES, try_read
from tests.support.readers import plan_records, write_json

RUN_NAMES = [
    "sub-01_ses-a_task-rest_run-01",
    "sub-01_ses-a_task-rest_run-1",
    "sub-01_ses-a_task-rest_acq-fast_dir-AP_run-2",
    "sub-01_ses-b_task-nback",
    "sub-010_task-rest",
]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fmriprep")
    for run_name in RUN_NAMES:
        add_run(directory, run_name)
    return directory


def resolve_labels(requested_labels, available_labels):
    return Selection({"sub": requested_labels}).resolve_subjects(available_labels).filters["sub"]


@pytest.mark.parametrize(
    ("labels", "filters", "expected_indices"),
    [
        ({}, None, [0, 1, 2, 3, 4]),
        ({"subjects": ("sub-01",), "tasks": ("rest",)}, None, [0, 1, 2]),
        ({"sessions": ("ses-b",)}, None, [3]),
        ({}, {"t1w": {"run": 9}, "bold": {"run": 1, "suffix": "bold"}}, [0, 1]),
        ({}, {"acquisition": None, "session": "*", "space": SPACE}, [0, 1, 3]),
        ({"tasks": ("rest",)}, {"bold": {"direction": ["AP", "PA"], "task": "nback"}}, [2]),
    ],
)
def test_filters_select_runs_with_matching_files(
    input_directory, tmp_path, labels, filters, expected_indices
):
    selection = Selection.from_options(
        **{"subjects": (), "sessions": (), "tasks": ()} | labels,
        filter_file=write_json(tmp_path / "filters.json", filters) if filters else None,
    )
    records = plan_records(input_directory, selection=selection, atlases=("Power264",))
    run_names = [format_run_name(record.entities) for record in records]
    assert sorted(run_names) == sorted(RUN_NAMES[index] for index in expected_indices)
    for run_name, record in zip(run_names, records, strict=True):
        assert len(record.sources) == 5
        assert all(f"/{run_name}_" in source for source in record.sources)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"bold": {"sesion": "a"}}, "'sesion' is not an entity"),
        ({"run": [[1]]}, "'run' must be a label"),
        ({"bold": 1, "t1w": {}}, '"bold" must map entities'),
        ({"func": {"session": "1"}}, 'under "bold"'),
    ],
)
def test_invalid_filter_file_is_rejected(tmp_path, content, message):
    with pytest.raises(UsageError, match=rf"filters\.json.*{message}"):
        read_filter_file(write_json(tmp_path / "filters.json", content))


def test_filter_file_keys_ignore_case(tmp_path):
    path = write_json(tmp_path / "filters.json", {"BOLD": {"Session": "1"}, "T1w": {"run": 2}})
    assert read_filter_file(path) == {"ses": ("1",)}


def test_run_matching_ignores_variant_filters(tmp_path):
    path = write_json(tmp_path / "filters.json", {"space": "T1w", "task": "rest"})
    assert Selection.from_options((), (), (), path).matches({"sub": "01", "task": "rest"})


def test_subject_labels_ignore_leading_zeros():
    assert resolve_labels(("7", "012", "x", "*"), ["007", "12", "70"]) == ("007", "12", "x", "*")


def test_exact_subject_label_takes_precedence():
    assert resolve_labels(("01",), ["1", "01"]) == ("01",)


def test_ambiguous_subject_label_is_rejected():
    with pytest.raises(UsageError, match="sub-001 or sub-01"):
        resolve_labels(("1",), ["01", "001"])


@FUZZ_SETTINGS
@given(st.dictionaries(st.sampled_from(["bold", "run", "session", "space", "x"]), JSON_VALUES))
def test_fuzzed_filter_file_loads_or_raises(tmp_path, content):
    (path := tmp_path / "fuzzed.json").write_text(json.dumps(content))
    filters = try_read(lambda: read_filter_file(path), path) or {}
    for allowed_values in filters.values():
        assert all(value is None or isinstance(value, str) for value in allowed_values)
