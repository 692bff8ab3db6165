"""Reading of phenotype tables: file dialects, sessions, sites, families and invalid input."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asd_bidsapp.config import PhenotypeOptions
from asd_bidsapp.errors import AppError, DataError, UsageError
from asd_bidsapp.study.phenotypes import read_phenotypes
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.phenotypes import format_table_with_column, get_labels, parse_phenotypes

CANONICAL_TABLE = (
    "participant_id\tdiagnosis\tsite\tage\tsex\n"
    "sub-01\tASD\tZürich\t9.5\tM\nsub-02\tcontrol\tBern\t12\tF\n"
)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_TABLE.replace("\t", ","),
        CANONICAL_TABLE.replace("\t", ", "),
        CANONICAL_TABLE.replace("\t", ";").replace("9.5", "9,5"),
        CANONICAL_TABLE.replace("\n", "\r\n"),
        CANONICAL_TABLE.replace("\n", "\r"),
        CANONICAL_TABLE.replace("\n", "\n\t\t\t\t\n\n"),
        "Participants\n\nExported, for study 7\n" + CANONICAL_TABLE,
        CANONICAL_TABLE.replace("participant_id", "Subject ID").replace("diagnosis", " DX "),
        CANONICAL_TABLE.replace("sub-0", ""),
        CANONICAL_TABLE.replace("sub-", "SUB-00"),
        CANONICAL_TABLE.replace("sub-01", "1.0"),
        CANONICAL_TABLE.replace("\tM", "\tmale").replace("12", "12 years"),
        CANONICAL_TABLE.encode("utf-8-sig"),
        CANONICAL_TABLE.encode("utf-16"),
        CANONICAL_TABLE.encode("cp1252"),
    ],
)
def test_table_dialects_parse_identically(tmp_path, content):
    subject_table = parse_phenotypes(tmp_path, content).subject_table
    assert subject_table[["label", "site", "age", "sex"]].T.to_dict("list") == {
        "01": [1, "Zürich", 9.5, "male"],
        "02": [0, "Bern", 12, "female"],
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "id,dx\n01,ASD\n01,TD\n",
            r"conflicting diagnoses for sub-01: ASD \(line 2\) and TD \(line 3\)",
        ),
        ("id,dx\n01,ASD\n01,ADHD\n", "conflicting diagnoses"),
        ("id,age\n01,9\n", "no diagnosis column.*--diagnosis-column"),
        ("name,dx\n01,ASD\n", "no header row"),
        ("id,dx\n,ASD\n01,TD\n", "line 2, has no identifier"),
        ("id,dx\n", "no values in the identifier column id"),
        ("id,dx,age\n01,ASD,old\n", "line 2: 'old' in the column age"),
        ("id,dx\n01,ASD,extra\n", "more cells than the header"),
        ("", "no header row"),
    ],
)
def test_invalid_table_raises_specific_error(tmp_path, table, message):
    with pytest.raises(DataError, match=message):
        parse_phenotypes(tmp_path, table, subjects=["01"])


def test_session_rows_prefer_scanned_session(tmp_path):
    table = "id,session,dx,age\n01,ses-1,ASD,9\n01,ses-2,autism,11\n02,1,TD,10\n02,2,,12\n"
    phenotypes = parse_phenotypes(tmp_path, table, sessions={"01": ["02"], "02": ["1", "2"]})
    assert get_labels(phenotypes) == {"01": 1, "02": 0}
    assert phenotypes.subject_table["age"].tolist() == [11, 10]


def test_sessions_files_extend_main_table(tmp_path):
    for subject, diagnosis in {"01": "ASD", "02": "TD"}.items():
        (subject_directory := tmp_path / f"sub-{subject}").mkdir()
        rows = f"session_id\tdiagnosis\tAge\nses-a\t{diagnosis}\t7\nses-b\t{diagnosis}\t8\n"
        (subject_directory / f"sub-{subject}_sessions.tsv").write_text(rows)
    phenotypes = parse_phenotypes(
        tmp_path, "participant_id\tage\n1\t5\n2\t5\n", sessions={"01": ["b"], "02": ["a"]}
    )
    assert get_labels(phenotypes) == {"01": 1, "02": 0}
    assert phenotypes.subject_table["age"].tolist() == [8, 7]
    with pytest.raises(DataError, match=r"line 2 of sub-01_sessions\.tsv"):
        parse_phenotypes(tmp_path, "participant_id\tdiagnosis\n1\tTD\n")


def test_phenotype_directory_adds_sites_and_covariates(tmp_path):
    expected = make_phenotypes(24).assign(iq=np.arange(24) + 80, hospital_visits=[0, 1] * 12)
    dataset = create_dataset(tmp_path, expected).add_view()
    dataset.save_phenotypes(expected[["participant_id", "diagnosis"]])
    (dataset.bids_directory / "phenotype").mkdir()
    for name, columns in {"demographics": ["site", "age"], "iq": ["iq", "hospital_visits"]}.items():
        table = expected[["participant_id", *columns]].iloc[::-1]
        table.to_csv(dataset.bids_directory / f"phenotype/{name}.tsv", sep="\t", index=False)
    actual = dataset.load_study(covariates="iq").people[["site", "age", "phenotype:iq"]]
    assert actual.to_numpy().tolist() == expected[["site", "age", "iq"]].to_numpy().tolist()


def test_scanner_column_subdivides_sites(tmp_path):
    rows = "01,ASD,North,x\n02,TD,north ,y\n03,TD,North,x\n04,TD,South,x\n"
    sites = parse_phenotypes(tmp_path, f"id,dx,site,scanner\n{rows}").subject_table["site"]
    assert sites.tolist() == ["North x", "North y", "North x", "South"]


def test_multiple_site_and_family_columns_combine(tmp_path):
    rows = "1,ASD,A,x,f,\n2,TD,A,y,f,h\n3,TD,B,x,g,h\n4,TD,B,x,i,\n5,TD,B,x,,\n"
    table = f"id,dx,site,scan_location,family_id,household\n{rows}"
    subject_table = parse_phenotypes(tmp_path, table, subjects=()).subject_table
    assert subject_table["site"].tolist() == ["A x", "A y", "B", "B", "B"]
    assert pd.factorize(subject_table["family"])[0].tolist() == [0, 0, 0, 1, -1]


@pytest.mark.parametrize("placeholder", ["0", "none", "-"])
def test_family_placeholder_becomes_missing(tmp_path, placeholder):
    table = format_table_with_column("family", ["a", "a", *[placeholder] * 3])
    families = parse_phenotypes(tmp_path, table).subject_table["family"]
    assert families.notna().tolist() == [True, True, False, False, False]


def test_multiple_worksheets_require_sheet_option(tmp_path):
    path, sessions_by_subject = tmp_path / "phenotypes.xlsx", dict.fromkeys(["01", "02"], ())
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Notes": ["none"]}).to_excel(writer, sheet_name="Read me")
        for sheet, step in {"Now": 1, "Old": -1}.items():
            table = pd.DataFrame({"ID": [1, 2], "Group": ["ASD", "TD"][::step]})
            table.to_excel(writer, sheet_name=sheet, startrow=2, startcol=1, index=False)
    with pytest.raises(UsageError, match=r"Now, Old.*--sheet"):
        read_phenotypes(path, PhenotypeOptions(), sessions_by_subject)
    phenotypes = read_phenotypes(path, PhenotypeOptions(sheet="now"), sessions_by_subject)
    assert get_labels(phenotypes) == {"01": 1, "02": 0}


def test_totals_row_is_skipped(tmp_path):
    phenotypes = parse_phenotypes(tmp_path, "id,dx,age\n01,ASD,9\n02,TD,11\nTotal:,2,20\n")
    assert get_labels(phenotypes) == {"01": 1, "02": 0}


def test_full_width_characters_are_parsed(tmp_path):
    cells = "ASD,9.5".translate({code: code + 0xFEE0 for code in map(ord, "ASD9.5")})
    row = parse_phenotypes(tmp_path, f"id,dx,age\n01,{cells}\n02,TD,8\n").subject_table.loc["01"]
    assert (row["label"], row["age"]) == (1, 9.5)


CELLS = st.sampled_from(
    ["", "01", "1", "ASD", "TD", "n/a", '"', "9,5", "-", "é", "\0", "1e999", " "]
)
COLUMN_NAMES = st.sampled_from(
    ["id", "dx", "group", "age", "site", "scanner", "sex", "session", ""]
)


@given(
    st.lists(COLUMN_NAMES, max_size=6),
    st.lists(st.lists(CELLS, max_size=8), max_size=5),
    st.binary(max_size=3),
)
def test_arbitrary_table_parses_or_raises_app_error(tmp_path_factory, header, rows, trailing_bytes):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    lines = [["id", "dx", *header], *(row[: len(header) + 2] for row in rows)]
    path.write_bytes("\n".join(map("\t".join, lines)).encode() + trailing_bytes)
    try:
        subject_table = read_phenotypes(path, PhenotypeOptions(), {"01": ()}).subject_table
    except AppError as error:
        assert path.name in str(error)  # noqa: PT017
    else:
        assert subject_table.index.is_unique
        assert set(subject_table["label"].dropna()) <= {0, 1}


@pytest.mark.parametrize(
    ("name", "options", "case_count", "control_count", "site_count", "case_name"),
    [
        ("samples/participants/ds000212/participants.tsv", {}, 14, 25, 0, "ASD"),
        ("samples/participants/ds002522/participants.tsv", {}, 24, 24, 0, "ASD"),
        ("samples/participants/ds000030/participants.tsv", {}, 0, 130, 2, "ASD"),
        (
            "samples/participants/ds000030/participants.tsv",
            {"case_label": ["SCHZ"]},
            50,
            130,
            2,
            "SCHZ",
        ),
        (
            "samples/participants/ds003500/participants.tsv",
            {"diagnosis_column": "adhd", "case_label": ["1"]},
            12,
            26,
            0,
            "adhd",
        ),
        ("samples/participants/abide2/ABIDEII_Composite_Phenotypic.csv", {}, 521, 593, 18, "ASD"),
        ("abide/Phenotypic_V1_0b_preprocessed1.csv", {}, 539, 573, 17, "ASD"),
    ],
)
def test_real_tables_have_expected_counts(
    test_data_directory, name, options, case_count, control_count, site_count, case_name
):
    phenotypes = read_phenotypes(test_data_directory / name, PhenotypeOptions(**options), {})
    subject_table = phenotypes.subject_table
    class_counts = [(subject_table["label"] == label).sum() for label in (1, 0)]
    assert class_counts == [case_count, control_count]
    assert (subject_table["site"].nunique(), phenotypes.case_name) == (site_count, case_name)
    assert set(subject_table["sex"].dropna()) == {"male", "female"}


def test_real_adhd_table_requires_diagnosis_column(test_data_directory):
    path = test_data_directory / "samples/participants/ds003500/participants.tsv"
    with pytest.raises(DataError, match="no diagnosis column"):
        read_phenotypes(path, PhenotypeOptions(), {})
