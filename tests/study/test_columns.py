"""Matching of phenotype columns to roles, and of identifiers to subject labels."""

import pytest

from asd_bidsapp.errors import DataError, UsageError
from tests.support.phenotypes import format_table_with_column, get_labels, parse_phenotypes


@pytest.mark.parametrize(
    ("table", "subjects", "message"),
    [
        ("id,dx\n1,ASD\n", ("01", "001"), "could be sub-001 or sub-01"),
        ("id,dx\n1,ASD\n01,TD\n", ("01",), "both '1' and '01'"),
        ("id,dx,DX\n01,ASD,TD\n", ("01",), "two different columns"),
    ],
)
def test_ambiguous_identifier_or_column_is_rejected(tmp_path, table, subjects, message):
    with pytest.raises(DataError, match=message):
        parse_phenotypes(tmp_path, table, subjects)


def test_exact_identifier_match_takes_precedence(tmp_path):
    phenotypes = parse_phenotypes(tmp_path, "id,dx\n1,ASD\n01,TD\n", subjects=("1", "01"))
    assert get_labels(phenotypes) == {"1": 1, "01": 0}


def test_column_options_select_each_role(tmp_path):
    roles = "site", "age", "sex", "group"
    options = {f"{role}_column": role[:2].upper() + "?" for role in roles}
    table = "who,what,SI?,AG?,SE?,GR?,age\n01,ASD,x,3,f,f1,old\n"
    phenotypes = parse_phenotypes(
        tmp_path, table, id_column="Who", diagnosis_column="WHAT", **options
    )
    assert phenotypes.subject_table.loc["01"].tolist() == [1, "ASD", "ASD", "x", 3, "female", "f1"]


def test_column_option_requires_existing_column(tmp_path):
    with pytest.raises(UsageError, match="no column 'family' for --group-column"):
        parse_phenotypes(tmp_path, "id,dx\n01,ASD\n02,TD\n", group_column="family")


@pytest.mark.parametrize(
    "column_name",
    [
        *("acquisition_site", "ScanSite", "scansite", "Site of scan", "MRI_Centre", "site_city"),
        *("recruitmentCenterName", "Hospital", "site (1 = north)", "SITECODE", "name_of_site"),
        *("mri_scanner", "ScannerManufacturer", "ManufacturersModelName", "field_strength"),
        *("MagneticFieldStrength", "scanner_software_version", "head_coil"),
        "redcap_data_access_group",
    ],
)
def test_site_column_is_detected_by_name(tmp_path, column_name):
    phenotypes = parse_phenotypes(tmp_path, format_table_with_column(column_name, "xxxyyy"))
    assert phenotypes.subject_table["site"].tolist() == list("xxxyyy")
    assert column_name in phenotypes.column_summary


@pytest.mark.parametrize(
    "column_name",
    ["FamilyID", "family", "famid", "FID", "rel_family_id", "Household No.", "twin_pair"],
)
def test_family_column_is_detected_by_name(tmp_path, column_name):
    phenotypes = parse_phenotypes(tmp_path, format_table_with_column(column_name, "aabcdd"))
    assert phenotypes.subject_table["family"].tolist() == list("aabcdd")
    assert f"family: {column_name}" in phenotypes.column_summary


@pytest.mark.parametrize(
    ("column_name", "values"),
    [
        *((name, "aabbcc") for name in ("visit", "composite", "website", "time_in_scanner")),
        *((name, "aabbcc") for name in ("family_history", "FamilyIncome", "autism_in_family")),
        ("age_at_site", "aabbcc"),
        ("family", ["yes", "no"] * 3),
        ("center_x", "abcdef"),
    ],
)
def test_incidental_keyword_assigns_no_role(tmp_path, column_name, values):
    phenotypes = parse_phenotypes(tmp_path, format_table_with_column(column_name, values))
    assert phenotypes.subject_table[["site", "family"]].isna().all(axis=None)
    assert "site: none; scanner: none; family: none" in phenotypes.column_summary
