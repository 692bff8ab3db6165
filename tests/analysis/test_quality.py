"""`assess_quality`: selection options, incomplete inputs and invalid phenotypes."""

import numpy as np
import pytest

import asd_bidsapp as asd
from asd_bidsapp.errors import DataError
from tests.support.cohorts import SimulatedDataset, create_dataset, make_phenotypes
from tests.support.quality_cohort import LONG_SECOND_RUN, assess_dataset, extract_main_text


def render_report_text(quality, directory):
    return extract_main_text(quality.save(directory / "report").read_text())


def test_small_view_is_omitted_from_qcfc(tmp_path):
    dataset = create_dataset(tmp_path, make_phenotypes(20)).add_view()
    dataset.add_view(phenotypes=dataset.phenotypes[:3], strategy="trial")
    quality = asd.assess_quality(dataset.output_directory, nprocs=1)
    assert quality.qcfc["n"].fillna(0).tolist() == [20, 0]
    assert "Toy (trial) is not compared" in quality.summary.qcfc_notes[0]


def test_where_and_exclude_restrict_included_runs(quality_study, tmp_path):
    dataset, simulated_runs = quality_study
    exclusion_path = tmp_path / "exclude.tsv"
    exclusion_path.write_text(f"run\treason\n{LONG_SECOND_RUN}\tasleep: snored\n")
    quality = assess_dataset(
        dataset, where="age<25", exclude=exclusion_path, denoise_strategy="simple"
    )

    runs, simulated_runs = (
        quality.runs.set_index("run"),
        simulated_runs.query("strategy == 'simple'"),
    )
    expected = simulated_runs.query(f"included and age < 25 and run != '{LONG_SECOND_RUN}'")
    assert set(runs.index[runs["outcome"] == "included"]) == set(expected["run"])
    assert quality.qcfc["n"].item() == expected["participant_id"].nunique()
    assert quality.summary.excluded == {LONG_SECOND_RUN: "asleep: snored"}
    excluded_run = simulated_runs.query("age >= 25").iloc[-1]
    mean_edges = np.nanmean(list(expected["edges"]), axis=0)
    similarity = np.corrcoef(excluded_run["edges"], mean_edges)[0, 1]
    assert runs.loc[excluded_run["run"], "likeness"] == pytest.approx(similarity, abs=1e-4)
    assert "does not meet age<25" in render_report_text(quality, tmp_path)


def test_missing_run_motion_uses_phenotype_column(tmp_path):
    phenotypes = make_phenotypes(16).assign(mean_fd=np.linspace(0.05, 0.4, 16))
    dataset = create_dataset(tmp_path, phenotypes).add_view(is_denoised_upstream=True, mean_fd=None)
    quality = assess_dataset(dataset)
    np.testing.assert_allclose(quality.runs["mean_fd"], phenotypes["mean_fd"])
    assert quality.qcfc["n"].item() == 16


def test_imported_time_series_report_unknown_measures(tmp_path):
    dataset = SimulatedDataset(tmp_path, make_phenotypes(12))
    dataset.add_view(is_denoised_upstream=True, mean_fd=None, dof_lost=None, repetition_time=None)
    quality = asd.assess_quality(dataset.output_directory, nprocs=1)
    assert quality.runs[["mean_fd", "kept_minutes", "site", "diagnosis"]].isna().all(axis=None)
    assert quality.runs["likeness"].count() == 12
    text = render_report_text(quality, tmp_path)
    assert "Unknown for these series: motion, kept time, degrees of freedom, coverage." in text
    assert "Kept volumes" in text
    assert "no QC-FC, because the head motion of these series is unknown" in text
    assert "nan" not in text.split()


@pytest.mark.parametrize(("mean_fd", "included_count"), [(0.1, 1), (0.9, 0)])
def test_single_run_study_renders_report(tmp_path, mean_fd, included_count):
    dataset = create_dataset(tmp_path, make_phenotypes(1)).add_view(mean_fd=mean_fd)
    report_text = render_report_text(assess_dataset(dataset), tmp_path)
    assert f"Runs included: {included_count} of 1." in report_text


@pytest.fixture
def dataset(tmp_path):
    return create_dataset(tmp_path, make_phenotypes(12)).add_view()


def test_unknown_diagnosis_codes_warn_and_keep_sites(dataset):
    dataset.save_phenotypes(dataset.phenotypes.assign(diagnosis=[0, 1] * 6))
    quality = assess_dataset(dataset)
    assert quality.runs["site"].tolist() == dataset.phenotypes["site"].tolist()
    assert quality.runs["diagnosis"].isna().all()
    assert "--case-label" in quality.summary.warnings[0]


def test_missing_diagnosis_column_gives_no_warning(dataset):
    dataset.save_phenotypes(dataset.phenotypes.drop(columns="diagnosis"))
    assert assess_dataset(dataset).summary.warnings == []


def test_unmatched_identifiers_give_warning(dataset):
    dataset.save_phenotypes(dataset.phenotypes.assign(participant_id="x")[:1])
    assert "--id-column" in assess_dataset(dataset).summary.warnings[0]


def test_invalid_phenotypes_raise_only_if_explicit(dataset):
    dataset.save_phenotypes(dataset.phenotypes.assign(age="old"))
    assert "not a number" in assess_dataset(dataset).summary.warnings[0]
    phenotype_path = dataset.bids_directory / "participants.tsv"
    with pytest.raises(DataError, match="not a number"):
        asd.assess_quality(dataset.output_directory, phenotype_path, nprocs=1)
