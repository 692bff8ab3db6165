"""Parsing of `--exclude` lists: a line excludes exactly the named subjects, or is an error."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asd_bidsapp.errors import DataError
from asd_bidsapp.io.derivatives.paths import format_run_name, get_sidecar_path, get_time_series_path
from asd_bidsapp.study.exclusions import read_exclusions

SUBJECTS = [f"{number:02}" for number in range(1, 14)] + ["NDARINV7"]
RUN = "sub-02_task-rest_run-2"


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    for subject in SUBJECTS:
        for run in "12":
            entities = {"sub": subject, "task": "rest", "run": run}
            path = get_sidecar_path(get_time_series_path(directory, entities, "Toy", "simple"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return directory


def read_excluded_names(output_directory, text):
    (path := output_directory / "exclude.txt").write_text(text)
    exclusions = read_exclusions([path], output_directory, SUBJECTS)
    return [format_run_name(exclusion.entities) for exclusion in exclusions]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sub-01 withdrew\nrun\treason\nsub-02_task-rest_run-2\toutlier\n", f"sub-01 {RUN}"),
        ("run\treason\nsub-02_task-rest_run-2\toutlier\nsub-03 withdrew\n", f"{RUN} sub-03"),
        ("run\treason\nsub-01\ta\nparticipant_id,note\n03,b\n", "sub-01 sub-03"),
        ("sub-01, sub-02, sub-03\n", "sub-01 sub-02 sub-03"),
        ("sub-01 sub-02\nsub-03 and sub-04 withdrew\n", "sub-01 sub-02 sub-03 sub-04"),
        ("participant_id\nsub-01, sub-02\n3\n", "sub-01 sub-02 sub-03"),
        ('sub-01\t"asleep\nsub-02\t"\nsub-03\t"\n', "sub-01 sub-02 sub-03"),
        ("sub-01\tasleep\nsub-02\tscan\nsub-03\tmoved\n", "sub-01 sub-02 sub-03"),
        ("sub-01 duplicate of sub-02\n# sub-03 stays\n", "sub-01"),
        ("id,subject,reason\n1,sub-05,moved\n", "sub-05"),
        (",participant_id\n0,sub-05\n1,sub-06\n", "sub-05 sub-06"),
        ("SUB_ID;run;reason\n2;2;see sub-03\n", "sub-02_run-2"),
        ("subject run reason\n02 2 fell asleep\n", "sub-02_run-2"),
        ("Excluded after review\n\nid,why\n7,moved\n", "sub-07"),
        (f"/data/my-study/sub-02/func/{RUN}_space-T1w_desc-preproc_bold.nii.gz\n", RUN),
        ("sub-04/\nsub-05.html\nsub-NDAR_INV7\n", "sub-04 sub-05 sub-NDARINV7"),
        ("", ""),
    ],
)
def test_list_excludes_named_subjects_and_runs(output_directory, text, expected):
    assert read_excluded_names(output_directory, text) == expected.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,sub-05\n2,sub-06\n", "line 1, could exclude 'sub-05' too"),
        ("1. sub-05\n", "could exclude 'sub-05' too"),
        ("01, 02, 03\n", "could exclude '02' too"),
        ("sub-01, 02, 03 withdrew\n", "could exclude '02' too"),
        ("sub-01 withdrew; sub-02 moved\n", "could exclude 'sub-02' too"),
        ("sub-01 withdrew, as did sub-02\n", "could exclude 'sub-02' too"),
        ("sub-02 run-2 ghosting\n", "all of sub-02, or only its run-2"),
        ("1-3\n", "one label or a range"),
        ("sub-01-sub-03\n", "one label or a range"),
        ("id,subject\n1,5\n", "could name 5 or 1"),
        ("participant_id,exclude\nsub-01,yes\nsub-02,no\n", "all of its rows or only some"),
        ("Withdrew: 1, 2\nid,why\n7,moved\n", "line 1"),
        ("id,why\n7,moved\n,asleep\n", "line 3, names no participant"),
        ('id,why\n7,"moved\n8,asleep\n', "line 2, opens a quote"),
        ("sub-01\nsub-99\n", "line 2: there is no sub-99"),
    ],
)
def test_ambiguous_list_is_rejected(output_directory, text, message):
    with pytest.raises(DataError, match=message):
        read_excluded_names(output_directory, text)


ENTRIES = st.tuples(
    st.sampled_from(SUBJECTS),
    st.sampled_from([" ", "\t", ",", "; ", ": ", " # "]),
    st.sampled_from(["", "moved", "scan", "run", "id", '"', '"asleep', "a, b", "subject moved"]),
)
HEADERS = st.sampled_from(["run\treason", "participant_id,reason", "participant_id", "# notes", ""])


@settings(max_examples=200)
@given(st.lists(st.one_of(ENTRIES, HEADERS), max_size=6))
def test_arbitrary_list_excludes_entries_or_raises(output_directory, items):
    lines = [item if isinstance(item, str) else "sub-" + "".join(item) for item in items]
    expected = {f"sub-{item[0]}" for item in items if not isinstance(item, str)}
    try:
        actual = set(read_excluded_names(output_directory, "\n".join(lines)))
    except DataError as error:
        assert "line " in str(error)  # noqa: PT017
    else:
        assert actual == expected


def test_workbook_and_text_lists_combine(output_directory, tmp_path):
    table = pd.DataFrame({"Subject": [1, 2], "Reason": ["two\nlines", 'said "no"']})
    table.to_excel(tmp_path / "first.xlsx", index=False)
    (tmp_path / "second.txt").write_text("sub-03")
    paths = [tmp_path / "first.xlsx", tmp_path / "second.txt"]
    exclusions = read_exclusions(paths, output_directory, [])
    reasons = [exclusion.reason.partition(": ")[2] for exclusion in exclusions]
    assert reasons == ["two lines", 'said "no"', "no reason was given"]
