"""`load_study`: selection of subjects and runs, head motion, outliers and edges."""

import numpy as np
import pytest

from asd_bidsapp.errors import DataError
from asd_bidsapp.estimators import Connectomes
from asd_bidsapp.io.derivatives.group_tables import describe_columns
from asd_bidsapp.io.derivatives.sidecar import read_record
from asd_bidsapp.models.amplitude import damp_amplitude
from asd_bidsapp.study.runs import build_runs_table
from asd_bidsapp.timeseries.resampling import TimeSeries
from tests.support.acquisitions import (
    corrupt_two_runs,
    simulate_runs,
    to_multiband,
    write_dataset,
)
from tests.support.clinical_cohort import create_clinical_dataset
from tests.support.cohorts import (
    SimulatedDataset,
    create_dataset,
    make_phenotypes,
    simulate_time_series,
)


@pytest.fixture(scope="module")
def clinical_dataset(tmp_path_factory):
    return create_clinical_dataset(tmp_path_factory.mktemp("clinical"))


@pytest.mark.parametrize(
    "text",
    [
        "sub-002\nsub-004\n",
        "\ufeff2,moved\r\n\r\n4\r\n",
        "Left out by us\nSubject;Reason\n002;moved, twice\nSUB-004;\n",
        "run\treason\nsub-002_task-rest\t=1+1\nsub-004_task-rest\tx\n",
        "participant_id,task\nsub-002,rest\nsub-004,\n",
        "# by eye\nout/sub-002/func/sub-002_task-rest_desc-preproc_bold.nii.gz\nsub-004 # moved\n",
    ],
)
def test_exclusion_list_formats_exclude_same_subjects(clinical_dataset, tmp_path, text):
    (tmp_path / "exclude.csv").write_text(text)
    cohort = clinical_dataset.load_study(exclude=tmp_path / "exclude.csv").cohort
    assert cohort["reason"].dropna().index.tolist() == ["002", "004"]


def test_full_run_name_excludes_single_run(clinical_dataset, tmp_path):
    (tmp_path / "exclude.txt").write_text("sub-001_task-rest\n")
    study = clinical_dataset.load_study(exclude=tmp_path / "exclude.txt")
    assert study.people.loc["001", "runs"] == 1


@pytest.mark.parametrize("entry", ["sub-999", "sub-002_task-rest_run-7"])
def test_unmatched_exclusion_entry_reports_line_number(clinical_dataset, tmp_path, entry):
    (tmp_path / "exclude.txt").write_text(f"sub-004\n{entry}\n")
    with pytest.raises(DataError, match="line 2"):
        clinical_dataset.load_study(exclude=tmp_path / "exclude.txt")


def test_participant_labels_match_without_leading_zeros(clinical_dataset):
    assert clinical_dataset.load_study(participant_label=range(1, 31)).people.index[-1] == "030"


def test_missing_run_motion_uses_phenotype_column(tmp_path):
    mean_fd = np.linspace(0.05, 0.4, 36)
    dataset = create_dataset(tmp_path, make_phenotypes(36).assign(MeanFD=mean_fd))
    dataset.add_view(mean_fd=None)
    assert dataset.load_study().people["mean_fd"].tolist() == pytest.approx(mean_fd)
    assert len(dataset.load_study(max_mean_fd=0.305).people) == (mean_fd <= 0.305).sum()


def test_runs_table_lists_included_and_excluded_runs(tmp_path):
    phenotypes = make_phenotypes(24)
    phenotypes.loc[2, "diagnosis"] = "ADHD"
    dataset = create_dataset(tmp_path, phenotypes).add_view()
    values = simulate_time_series(np.random.default_rng(0), 0, n_volumes=90)
    values[:, :3] = np.nan
    dataset.add_run("sub-001", values, entities={"run": "2"}, n_censored=7, residual_dof=41)
    dataset.add_run("sub-002", values, entities={"run": "2"}, mean_fd=0.9, repetition_time=None)

    study = dataset.load_study()
    table = build_runs_table(study.runs_by_view, study.cohort)

    runs = table.set_index("run")
    assert len(runs) == 26
    excluded_runs = set(runs.index[runs["outcome"] == "left out"])
    assert excluded_runs == {"sub-002_task-rest_run-2", "sub-003_task-rest"}
    assert runs.loc["sub-002_task-rest_run-2", "reason"].startswith("head motion")
    assert runs.loc["sub-003_task-rest", "reason"] == "another diagnosis: ADHD"
    assert runs.loc["sub-002_task-rest_run-2", ["kept_minutes", "dof_left"]].isna().all()
    assert runs.loc["sub-001_task-rest_run-2", "mean_fd":].tolist() == pytest.approx(
        [0.1, 90, 7, 2.0, 3.0, 30, 41, 3]
    )
    assert list(describe_columns(table)) == list(table)


def test_out_of_distribution_subjects_are_excluded(tmp_path):
    study = write_dataset(tmp_path, corrupt_two_runs(simulate_runs())).load_study()
    exclusion_reasons = study.cohort["reason"].dropna()
    assert exclusion_reasons.index.tolist() == ["001", "002"]
    assert exclusion_reasons.str.startswith("out of distribution").all()


def test_study_edges_match_connectomes_transformer(tmp_path):
    runs = to_multiband(simulate_runs())
    edges = write_dataset(tmp_path, runs, repetition_time=0.8).load_study().features().to_numpy()
    expected = damp_amplitude(edges, edges.mean(axis=0))
    actual = Connectomes().fit_transform([TimeSeries(run, 0.8) for run in runs])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("file_id", "expected"), [("CMU_b_0050643", 1.5), ("UCLA_1_0051201", 3)])
def test_abide_repetition_time_defaults_to_site_value(tmp_path, file_id, expected):
    dataset = SimulatedDataset(tmp_path, None)
    fields = {"settings": {"input_type": "abide-pcp"}, "sources": (f"a/{file_id}_rois_cc200.1D",)}
    dataset.add_run("sub-001", simulate_runs(1)[0], repetition_time=None, **fields)
    (sidecar,) = dataset.output_directory.rglob("*_timeseries.json")
    assert read_record(sidecar).repetition_time == expected
