"""Decoding of diagnosis values into cases and controls."""

import json

import pytest

from asd_bidsapp.errors import DataError, UsageError
from tests.support.phenotypes import get_labels, parse_phenotypes


@pytest.mark.parametrize(
    ("column_name", "case_value", "control_value"),
    [
        ("group", "Autism", "TD"),
        ("Group", "asd", "NT"),
        ("dx", "Autism Spectrum Disorder (ASD)", "Typically developing"),
        ("diagnosis", "Asperger's", "Healthy Controls"),
        ("DX_GROUP", "1", "2"),
        ("DX_GROUP", "1.0", "2.0"),
        ("ASD", "Yes", "No"),
    ],
)
def test_default_terms_are_decoded(tmp_path, column_name, case_value, control_value):
    table = f"id,{column_name}\n01,{case_value}\n02,{control_value}\n"
    assert get_labels(parse_phenotypes(tmp_path, table)) == {"01": 1, "02": 0}


@pytest.mark.parametrize(
    "table", ["id,group\n01,1\n02,2\n", "id,dx\n01,1\n02,0\n", "id,DX_GROUP\n01,1\n02,0\n"]
)
def test_numeric_codes_require_case_label(tmp_path, table):
    with pytest.raises(DataError, match=r"cannot identify the case and control.*--case-label"):
        parse_phenotypes(tmp_path, table)
    phenotypes = parse_phenotypes(tmp_path, table, case_label=("1",))
    assert (get_labels(phenotypes), phenotypes.case_name) == ({"01": 1, "02": 0}, "ASD")


def test_numeric_codes_preserve_sign(tmp_path):
    phenotypes = parse_phenotypes(tmp_path, "id,dx\n01,-1\n02,1\n", case_label=("1",))
    assert get_labels(phenotypes) == {"01": 0, "02": 1}


def test_sidecar_levels_override_abide_codes(tmp_path):
    levels = {"1": "control", "2": {"Description": "autism"}}
    (tmp_path / "participants.json").write_text(json.dumps({"DX_GROUP": {"Levels": levels}}))
    assert get_labels(parse_phenotypes(tmp_path, "id,DX_GROUP\n01,1\n02,2\n")) == {"01": 0, "02": 1}


def test_label_options_reverse_abide_codes(tmp_path):
    phenotypes = parse_phenotypes(
        tmp_path, "id,DX_GROUP\n01,1\n02,2\n", case_label=("2",), control_label=("1",)
    )
    assert (get_labels(phenotypes), phenotypes.case_name) == ({"01": 0, "02": 1}, "ASD")


@pytest.mark.parametrize("case_label", [(), ("ASD",)])
@pytest.mark.parametrize("diagnosis", ["ADHD", "non-ASD", "ASD sibling", "ASD (suspected)", "3"])
def test_third_diagnosis_is_unlabelled(tmp_path, diagnosis, case_label):
    table = f"id,dx\n01,ASD\n02,TD\n03,{diagnosis}\n"
    phenotypes = parse_phenotypes(tmp_path, table, case_label=case_label)
    assert get_labels(phenotypes) == {"01": 1, "02": 0, "03": -1}


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, -1), ({"case_label": ("ASD",)}, -1), ({"control_label": ("adhd",)}, 0)],
)
def test_clinical_controls_require_control_label(tmp_path, options, expected):
    phenotypes = parse_phenotypes(tmp_path, "id,dx\n01,ASD\n02,ADHD\n", **options)
    assert get_labels(phenotypes) == {"01": 1, "02": expected}


def test_label_options_select_any_two_classes(tmp_path):
    phenotypes = parse_phenotypes(
        tmp_path, "id,dx\n01,ADHD\n02,ASD\n03,TD\n", case_label=("adhd",), control_label=("ASD",)
    )
    assert (get_labels(phenotypes), phenotypes.case_name) == ({"01": 1, "02": 0, "03": -1}, "ADHD")


def test_conflicting_diagnosis_columns_are_rejected(tmp_path):
    with pytest.raises(DataError, match="disagree"):
        parse_phenotypes(tmp_path, "id,dx,group\n01,ASD,TD\n02,TD,ASD\n", subjects=["01"])


@pytest.mark.parametrize(
    ("value", "description", "expected"),
    [
        ("TD", "Tourette's disorder", -1),
        ("TD", "Tic disorder, with normal IQ", -1),
        ("NC", "Narcolepsy with cataplexy", -1),
        ("ASD", "Acute stress disorder", -1),
        ("ASC", "Children without an autism diagnosis", -1),
        ("NC", "Autism", 1),
        ("ASD", "Non-verbal and verbal children diagnosed with autism (DSM-5)", 1),
        ("ASD", "Patients", 1),
        ("TD", "Typically developing children, with no history of autism", 0),
        ("HC", "Volunteers without any psychiatric disorder", 0),
        ("TD", "TD group", 0),
        ("controls", "Recruited from local schools", 0),
    ],
)
def test_levels_override_abbreviation_without_renaming_class(
    tmp_path, value, description, expected
):
    levels = {value: description, "autistic": "Diagnosed by a clinician"}
    (tmp_path / "participants.json").write_text(json.dumps({"dx": {"Levels": levels}}))
    table = f"id,dx\n01,autistic\n02,control\n03,{value}\n"
    phenotypes = parse_phenotypes(tmp_path, table)
    assert get_labels(phenotypes) == {"01": 1, "02": 0, "03": expected}
    assert phenotypes.case_name == "ASD"
    assert parse_phenotypes(tmp_path, table, case_label=("autistic",)).case_name == "ASD"


@pytest.mark.parametrize(
    "options",
    [
        {"case_label": ("TD",), "control_label": ("ASD",)},
        {"case_label": ("TD",)},
        {"case_name": "Control"},
    ],
)
def test_controls_as_cases_are_rejected(tmp_path, options):
    with pytest.raises(UsageError, match=r"swap the values|one name"):
        parse_phenotypes(tmp_path, "id,dx\n01,ASD\n02,TD\n", **options)
