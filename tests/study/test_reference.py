"""Matching of a reference study's diagnoses to the classes of the target study."""

import json
import shutil

import numpy as np
import pytest

from asd_bidsapp.errors import DataError
from tests.support.cohorts import create_dataset, make_phenotypes
from tests.support.fmriprep import write_tsv
from tests.support.phenotypes import load_with_columns

DIAGNOSES = np.resize(["ASD", "control", "ADHD"], 48)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return a dataset with `cohort.tsv` and `settings.json` files that exclude sub-003."""
    directory = tmp_path_factory.mktemp("reference")
    phenotypes = make_phenotypes(48).assign(diagnosis=DIAGNOSES)
    dataset = create_dataset(directory, phenotypes).add_view(seed=7)
    (directory / "exclude.txt").write_text("sub-003\n")
    study = dataset.load_study(exclude=directory / "exclude.txt")
    analysis_directory = dataset.get_analysis_directory()
    write_tsv(analysis_directory / "cohort.tsv", study.to_cohort_table())
    (analysis_directory / "settings.json").write_text(json.dumps(study.to_settings(), default=str))
    return dataset


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("target"), make_phenotypes(24)).add_view(seed=8)


def load_reference(target, reference, diagnoses=("ASD", "control"), **options):
    """Return `reference` as it is loaded for a `target` study that has `diagnoses`."""
    study = load_with_columns(
        target, {"diagnosis": diagnoses}, reference=reference.output_directory, **options
    )
    return study.reference.study


@pytest.mark.parametrize(
    ("diagnoses", "options", "expected"),
    [
        (("HFA", "TD"), {"case_label": "HFA"}, ("ASD", "control")),
        (("1", "0"), {"case_label": "1", "case_name": "ADHD"}, ("ADHD", "control")),
        (("ASD", "adhd"), {"control_label": "adhd"}, ("ASD", "ADHD")),
        (("autism", "HC"), {"case_name": "patients"}, ("ASD", "control")),
    ],
)
def test_classes_are_matched_by_meaning(target, reference, diagnoses, options, expected):
    subject_table = load_reference(target, reference, diagnoses, **options).people
    reference_diagnoses = DIAGNOSES[subject_table.index.astype(int) - 1]
    actual = set(zip(subject_table["label"], reference_diagnoses, strict=True))
    assert actual == {(1, expected[0]), (0, expected[1])}
    assert "003" not in subject_table.index


@pytest.mark.parametrize(
    ("diagnoses", "options"),
    [
        (("1", "0"), {"case_label": "1", "case_name": "ADHD"}),
        (("ASD", "ADHD"), {"control_label": "ADHD"}),
        (("ASD", "ADHD", "TD", "TD"), {"case_label": ["ASD", "ADHD"]}),
    ],
)
def test_abide_codes_match_no_other_diagnosis(target, reference, diagnoses, options, tmp_path):
    columns = {"SUB_ID": range(1, 49), "SITE_ID": "A", "DX_GROUP": [1, 2] * 24, "AGE_AT_SCAN": 9}
    table_path = tmp_path / "abide.csv"
    make_phenotypes(48).assign(**columns)[list(columns)].to_csv(table_path, index=False)
    with pytest.raises(DataError, match=r"no class that means \S*ADHD"):
        load_reference(target, reference, diagnoses, reference_phenotypes=table_path, **options)


def test_legacy_clinical_controls_are_rejected(target, reference, tmp_path):
    legacy_reference = create_dataset(tmp_path)
    shutil.copytree(reference.output_directory, legacy_reference.output_directory)
    settings_path = legacy_reference.get_analysis_directory() / "settings.json"
    settings = json.loads(settings_path.read_text())
    del settings["control_name"]
    settings_path.write_text(json.dumps(settings | {"control_label": ["ADHD"]}))
    with pytest.raises(DataError, match="`control` stands for ADHD"):
        load_reference(target, legacy_reference)
