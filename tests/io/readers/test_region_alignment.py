"""Tests of table orientation, and of tables whose shape matches the wrong atlas."""

import numpy as np
import pandas as pd
import pytest

from asd_bidsapp.atlases.regions import get_packaged_regions, load_packaged_table
from asd_bidsapp.errors import DataError
from tests.support.fmriprep import make_noise, read_output_time_series, write_tsv

AAL_LABELS = load_packaged_table("AAL").index.to_numpy()
ADHD200_LABELS = np.setdiff1d(np.arange(1, 201), np.arange(2, 200, 20))
SQUARE_VALUES = make_noise(116, 116)


def write_labelled_table(path, labels):
    column_names = [f"Mean_{label}" for label in labels]
    write_tsv(path, pd.DataFrame(make_noise(60, len(labels)), columns=column_names))


def test_adhd200_parcellation_is_not_cc200(import_tables, bids_directory, output_directory):
    write_labelled_table(bids_directory / "01.1D", ADHD200_LABELS)
    with pytest.raises(DataError, match="ADHD-200"):
        import_tables("{subject}.1D", "CC200")
    import_tables("{subject}.1D", 190)
    assert read_output_time_series(output_directory, "*190regions*").shape == (60, 190)


def test_labels_of_different_atlas_are_rejected(import_tables, bids_directory):
    write_labelled_table(bids_directory / "01.1D", AAL_LABELS + 5000)
    with pytest.raises(DataError, match="are not those of AAL"):
        import_tables("{subject}.1D", "AAL")


@pytest.mark.parametrize(
    ("name", "atlas", "message"),
    [
        ("atlas-Schaefer2018p200n17", "Schaefer200", "17-network"),
        ("200Parcels_17Networks", "Schaefer200", "17-network"),
        ("atlas-CC200", "Schaefer200", "indicates CC200, but --atlases is Schaefer200"),
        ("atlas-Schaefer2018p200n7", "CC200", "indicates Schaefer, but --atlases is CC200"),
    ],
)
def test_file_name_contradicting_atlas_is_rejected(
    import_tables, bids_directory, name, atlas, message
):
    np.savetxt(bids_directory / f"01_{name}.1D", make_noise(60, 200))
    with pytest.raises(DataError, match=message):
        import_tables("{subject}_*.1D", atlas)


@pytest.mark.parametrize("extension", ["netcc", "txt"])
def test_stacked_connectivity_matrices_are_rejected(import_tables, bids_directory, extension):
    correlations = np.corrcoef(make_noise(60, 116).T)
    rows = np.vstack([AAL_LABELS, correlations, np.arctanh(correlations * 0.99)])
    np.savetxt(bids_directory / f"01.{extension}", rows, "%.4f", header="116")
    with pytest.raises(DataError, match="connectivity matri"):
        import_tables(f"{{subject}}.{extension}")


def test_netts_label_column_is_not_data(import_tables, bids_directory, output_directory):
    expected = (100 * make_noise(60, 116) + 5000).round()
    cell_formats = ["%d"] + ["%.3e"] * 60
    np.savetxt(bids_directory / "01.netts", np.c_[AAL_LABELS, expected.T], cell_formats, "\t")
    import_tables("{subject}.netts")
    np.testing.assert_array_equal(read_output_time_series(output_directory), expected)


def test_unnamed_square_table_needs_orientation(import_tables, bids_directory, output_directory):
    np.save(bids_directory / "01.npy", SQUARE_VALUES)
    with pytest.raises(DataError, match="Specify --regions-in"):
        import_tables("{subject}.npy")
    for axis, expected in {"columns": SQUARE_VALUES, "rows": SQUARE_VALUES.T}.items():
        import_tables("{subject}.npy", regions_in=axis)
        np.testing.assert_allclose(read_output_time_series(output_directory), expected)


def test_header_orients_square_table(import_tables, bids_directory, output_directory):
    table = pd.DataFrame(SQUARE_VALUES, columns=get_packaged_regions("AAL").names)
    table.to_csv(bids_directory / "01.csv")
    import_tables("{subject}.csv")
    np.testing.assert_allclose(read_output_time_series(output_directory), SQUARE_VALUES)
