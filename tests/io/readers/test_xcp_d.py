"""Tests of the XCP-D reader, for several versions and modes of XCP-D."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from asd_bidsapp.errors import DatasetError
from asd_bidsapp.io.derivatives.paths import format_run_name
from tests.support.fmriprep import (
    make_label_volume,
    make_noise,
    read_output_sidecar,
    read_output_time_series,
    save_image,
    write_tsv,
)
from tests.support.readers import (
    BASIC_REGRESSORS,
    SCANNER_DESCRIPTION,
    add_xcpd_run,
    add_xcpd_subject,
    create_links_from_listing,
    group_subjects_by_denoising,
    plan_records,
    run_jobs,
    write_json,
)


def test_listing_without_time_series_is_rejected(test_data_directory, tmp_path):
    create_links_from_listing(test_data_directory, "xcpd-v26_nifti", tmp_path)
    with pytest.raises(DatasetError, match="Run XCP-D with --atlases"):
        plan_records(tmp_path)


@pytest.mark.parametrize("is_interpolated", [True, False])
def test_outlier_volumes_are_censored(bids_directory, output_directory, is_interpolated):
    values, is_outlier = make_noise(80, 3), np.isin(np.arange(80), [4, 50])
    stem = bids_directory / "sub-01/func/sub-01_task-rest"
    write_tsv(Path(f"{stem}_outliers.tsv"), {"framewise_displacement": is_outlier * 1})
    write_tsv(Path(f"{stem}_motion.tsv"), {"framewise_displacement": 0.1 + is_outlier})
    table = pd.DataFrame(values if is_interpolated else values[~is_outlier], columns=list("abc"))
    for space in ("MNI152NLin6Asym", "fsLR"):
        table_path = write_tsv(Path(f"{stem}_space-{space}_seg-4S_stat-mean_timeseries.tsv"), table)
        write_json(table_path.with_suffix(".json"), {"Sources": []})
        write_json(
            Path(f"{stem}_space-{space}_res-2_desc-denoised_bold.json"),
            {"RepetitionTime": 2, "NuisanceParameters": "36P"},
        )
        write_tsv(
            Path(f"{stem}_space-{space}_seg-4S_stat-coverage_bold.tsv"),
            {"Node": list("abc"), "coverage": [1, 0.8, 0.2]},
        )
    labels = {"index": [3, 4, 7], "label": list("abc"), "network_label": ["Vis", "Vis", None]}
    atlas_directory = bids_directory / "atlases/atlas-4S"
    write_tsv(atlas_directory / "atlas-4S_dseg.tsv", labels)
    save_image(atlas_directory / "space-MNI152NLin6Asym_atlas-4S_dseg.nii.gz", make_label_volume())

    run_jobs(bids_directory, output_directory)
    actual = read_output_time_series(output_directory).dropna(axis=1)
    np.testing.assert_allclose(actual, values[~is_outlier, :2])
    sidecar = read_output_sidecar(output_directory, "sub-01_task-rest_atlas-4S_desc-36P")
    assert sidecar["KeptVolumes"] == np.flatnonzero(~is_outlier).tolist()
    assert sidecar["MeanFramewiseDisplacement"] == pytest.approx(0.125)
    assert sidecar["Regions"]["Systems"][:2] == ["Vis", "Vis"]
    assert sidecar["Regions"]["Centres"][0] == [-16, -14, 0]

    run_jobs(bids_directory, output_directory, min_time=200)
    assert "too short: 156 s" in read_output_sidecar(output_directory)["ExclusionReason"]


def test_denoising_column_determines_censoring(bids_directory, output_directory):
    values, is_censored = make_noise(80, 3), np.isin(range(80), range(50, 55))
    stem = add_xcpd_run(bids_directory, "sub-a_task-rest", values)
    outliers = {"framewise_displacement": np.isin(range(80), [50, 54]), "denoising": is_censored}
    write_tsv(Path(f"{stem}_outliers.tsv"), pd.DataFrame(outliers).astype(int))
    run_jobs(bids_directory, output_directory)
    actual = read_output_time_series(output_directory)
    np.testing.assert_allclose(actual, values[~is_censored], atol=1e-6)


def test_only_concatenated_runs_are_skipped(bids_directory):
    first_run, second_run, independent_run = np.split(make_noise(180, 3), 3)
    add_xcpd_run(bids_directory, "sub-a_task-x_run-1", first_run)
    add_xcpd_run(bids_directory, "sub-a_task-x_run-2", second_run)
    add_xcpd_run(bids_directory, "sub-a_task-x", np.r_[first_run, second_run])
    add_xcpd_run(bids_directory, "sub-a_task-y_dir-PA", first_run)
    add_xcpd_run(bids_directory, "sub-a_task-y", independent_run)
    actual = sorted(format_run_name(record.entities) for record in plan_records(bids_directory))
    assert actual == [f"sub-a_task-{run}" for run in ("x_run-1", "x_run-2", "y", "y_dir-PA")]


def test_multiverse_hashes_become_strategies(bids_directory, output_directory):
    for settings_hash, mean_fd in {"0a1b": 0.1, "77ff+2c3d": 0.3}.items():
        suffix = f"_hash-{settings_hash}"
        stem = add_xcpd_run(
            bids_directory, f"sub-a{suffix}_task-rest", make_noise(60, 3), column_suffix=suffix
        )
        write_tsv(Path(f"{stem}_motion.tsv"), {f"framewise_displacement{suffix}": [mean_fd] * 60})
    run_jobs(bids_directory, output_directory)
    sidecar = read_output_sidecar(output_directory, "sub-a_task-rest_atlas-Toy_desc-xcpd77ff2c3d")
    assert sidecar["MeanFramewiseDisplacement"] == pytest.approx(0.3)
    table = read_output_time_series(output_directory, "sub-a_task-rest_atlas-Toy_desc-xcpd0a1b")
    assert list(table) == ["R0", "R1", "R2"]


def test_version_0_5_metadata_is_read(bids_directory, output_directory):
    stem = add_xcpd_run(
        bids_directory / "xcp_d", "sub-a_task-rest", make_noise(80, 3), "atlas-Toy_den-91k"
    )
    coverage = {"Node": ["R0", "R1", "R2"], "coverage": [1, 0.3, 0.8]}
    write_tsv(Path(f"{stem}_space-fsLR_atlas-Toy_den-91k_coverage.tsv"), coverage)
    Path(f"{stem}_space-fsLR_den-91k_desc-interpolated_bold.dtseries.nii").touch()
    identities = set()
    for pass_band in ([0.01, 0.08], [0.01, 0.1]):
        metadata = {"RepetitionTime": 2, "nuisance parameters": "36P", "Freq Band": pass_band}
        write_json(Path(f"{stem}_space-fsLR_den-91k_desc-denoised_bold.json"), metadata)
        run_jobs(bids_directory, output_directory)
        sidecar = read_output_sidecar(output_directory, "*desc-36P")
        assert (sidecar["Coverage"], sidecar["RepetitionTime"]) == ([1, 0.3, 0.8], 2)
        identities.add(sidecar["Denoising"]["Identity"])
    assert len(identities) == 2


def test_denoising_identity_depends_on_design_and_censoring(bids_directory, output_directory):
    regressors = [*BASIC_REGRESSORS, "c_comp_cor_00"]
    equivalent_regressors = [
        *("c_comp_cor_00", "c_comp_cor_01", "cosine00", "cosine01", "motion_outlier00"),
        *BASIC_REGRESSORS,
    ]
    add_xcpd_subject(bids_directory, "a", [*regressors, "cosine00"])
    add_xcpd_subject(
        bids_directory, "b", equivalent_regressors, design_suffix="desc-preproc_design"
    )
    add_xcpd_subject(bids_directory, "c", [*regressors, "global_signal"])
    add_xcpd_subject(bids_directory, "d", regressors, fd_threshold=0.5)
    add_xcpd_subject(bids_directory, "e", regressors, fd_threshold=0)
    add_xcpd_subject(bids_directory, "f", regressors, motion_suffix="_filtered")
    run_jobs(bids_directory, output_directory)
    assert group_subjects_by_denoising(output_directory) == ["ab", "c", "d", "e", "f"]
    sidecar = read_output_sidecar(output_directory, "sub-b*")
    assert sidecar["ConfoundRegressors"] == equivalent_regressors
    assert sidecar["Acquisition"]["scanner"] == SCANNER_DESCRIPTION
