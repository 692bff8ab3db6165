"""Tests of the reader of ABIDE's preprocessed time series."""

import shutil

import numpy as np
import pandas as pd
import pytest

from asd_bidsapp.atlases.regions import load_packaged_table
from asd_bidsapp.errors import NoMatchError, UsageError
from asd_bidsapp.io.readers.abide import ABIDE_PHENOTYPES_FILE, find_abide_phenotypes
from tests.support.fmriprep import add_1d, make_noise, read_output_sidecar, read_output_time_series
from tests.support.readers import plan_records, run_jobs

DOSENBACH_VALUES = make_noise(90, 161)


@pytest.fixture
def multi_atlas_directory(bids_directory):
    add_1d(bids_directory, DOSENBACH_VALUES, [*range(160, 0, -1), 260], "dosenbach160")
    add_1d(bids_directory, make_noise(90, 3), [2, 5, 9], "tt", "dparsf/nofilt_global")
    cc400_labels = load_packaged_table("CC400").index
    add_1d(bids_directory, make_noise(90, 392), cc400_labels, "cc400", "cpac/filt_noglobal")
    return bids_directory


@pytest.mark.parametrize(
    ("archive_name", "atlas"),
    [
        ("filt_global-cc200", "CC200"),
        ("filt_noglobal-ho", "HarvardOxford"),
        ("filt_noglobal-aal", "AAL"),
    ],
)
def test_real_run_keeps_values_and_empty_regions(
    test_data_directory, bids_directory, output_directory, archive_name, atlas
):
    archive = np.load(test_data_directory / f"abide/{archive_name}.npz")
    runs = np.split(archive["samples"], np.cumsum(archive["lengths"])[:-1])
    index = next(i for i, run in enumerate(runs) if not np.ptp(run, axis=0).all())
    values, file_id = runs[index] * archive["scales"][index], archive["file_ids"][index]
    strategy, atlas_abbreviation = archive_name.split("-")
    add_1d(
        bids_directory, values, archive["labels"], atlas_abbreviation, f"cpac/{strategy}", file_id
    )
    shutil.copy(test_data_directory / "abide" / ABIDE_PHENOTYPES_FILE, bids_directory)
    run_jobs(bids_directory, output_directory)

    output_name = f"sub-{file_id[-7:]}_task-rest_atlas-{atlas}_desc-{strategy.replace('_', '')}"
    actual = read_output_time_series(output_directory, output_name)
    is_empty = np.ptp(values, axis=0) == 0
    assert actual.isna().all().tolist() == is_empty.tolist()
    np.testing.assert_allclose(actual.to_numpy()[:, ~is_empty], values[:, ~is_empty], 1e-5, 1e-6)
    sidecar = read_output_sidecar(output_directory)
    assert sidecar["Coverage"] == (~is_empty).tolist()
    phenotypes = pd.read_csv(bids_directory / ABIDE_PHENOTYPES_FILE, index_col="FILE_ID")
    expected_fd = phenotypes["func_mean_fd"][file_id]
    assert sidecar["MeanFramewiseDisplacement"] == pytest.approx(expected_fd)


@pytest.mark.parametrize(
    "subdirectory", ["", "ABIDE_pcp", "ABIDE_pcp/cpac", "ABIDE_pcp/cpac/filt_global"]
)
def test_dataset_is_detected_at_any_level(bids_directory, output_directory, subdirectory):
    add_1d(bids_directory / "ABIDE_pcp", make_noise(90, 200), range(1, 201))
    phenotypes_path = bids_directory / "ABIDE_pcp" / ABIDE_PHENOTYPES_FILE
    phenotypes_path.write_text("SUB_ID,func_mean_fd\n50272,0.25\n50273,\n")
    run_jobs(bids_directory / subdirectory, output_directory)
    assert find_abide_phenotypes(bids_directory / subdirectory) == phenotypes_path
    assert read_output_sidecar(output_directory)["MeanFramewiseDisplacement"] == 0.25


def test_columns_follow_header_labels(multi_atlas_directory, output_directory):
    run_jobs(multi_atlas_directory, output_directory)
    np.testing.assert_allclose(
        read_output_time_series(output_directory, "*Dosenbach160*"), DOSENBACH_VALUES[:, 159::-1]
    )
    talairach_table = read_output_time_series(output_directory, "*TT_desc-dparsfnofiltglobal")
    assert list(talairach_table) == ["2", "5", "9"]


def test_strategy_option_selects_files(multi_atlas_directory):
    (record,) = plan_records(multi_atlas_directory, strategies=("filt_noglobal",))
    assert record.regions.atlas == "CC400"


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"atlases": ("CC200",)}, NoMatchError, "Choose from CC400, Dosenbach160, TT"),
        ({"strategies": ("simple",)}, NoMatchError, "Choose from .*, filt_global"),
        ({"fd_thresh": 0.2}, UsageError, "denoised already"),
    ],
)
def test_inapplicable_option_is_rejected(multi_atlas_directory, options, error_type, message):
    with pytest.raises(error_type, match=message):
        plan_records(multi_atlas_directory, **options)
