"""Tests of `--input-type tables`, with the formats that common tools and scripts write."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import io

from asd_bidsapp.atlases.regions import get_packaged_regions, load_packaged_table
from asd_bidsapp.errors import DataError
from asd_bidsapp.io.filters import Selection
from asd_bidsapp.io.readers.tables import find_files
from tests.support.fmriprep import (
    LABELS,
    add_1d,
    add_run,
    make_noise,
    read_output_sidecar,
    read_output_time_series,
)
from tests.support.readers import run_jobs

VALUES = make_noise(70, 116)
AAL_NAMES = list(get_packaged_regions("AAL").names)
AAL_LABELS = load_packaged_table("AAL").index.tolist()
TABLE = pd.DataFrame(VALUES, columns=AAL_NAMES)
PERMUTATION = np.random.default_rng(0).permutation(116)


def write_3droistats(path, table=TABLE, labels=AAL_LABELS):
    table = table.set_axis([f"Mean_{label}" for label in labels], axis=1)
    index = [("bold.nii.gz", f"{volume}[?]") for volume in range(len(table))]
    table.index = pd.MultiIndex.from_tuples(index, names=["File", "Sub-brick"])
    table.to_csv(path, sep="\t")


def write_conn_file(path):
    names = ["Grey Matter", "White Matter", "networks.A", *(f"atlas.R {n}x" for n in range(116))]
    signals = [make_noise(70, 1), make_noise(70, 16), make_noise(70, 1), *VALUES.T[..., None]]
    cells = np.empty((2, len(names)), object)
    for index, signal in enumerate(signals):
        cells[0, index], cells[1, index] = names[index], signal
    io.savemat(path, {"names": cells[:1], "data": cells[1:]})


def make_edited_writer(old_text, new_text):
    return lambda path: path.write_text(TABLE.to_csv(index=False).replace(old_text, new_text, 1))


def write_oversized_array(path):
    np.lib.format.open_memmap(path, "w+", "f8", (200_000, 116))  # a sparse file


WRITERS = {
    "savetxt.txt": lambda path: np.savetxt(path, VALUES),
    "dparsf.txt": lambda path: np.savetxt(path, VALUES, "%16.7e", "", "\t\r\n"),
    "commented.csv": lambda path: np.savetxt(
        path, VALUES, delimiter=",", header=",".join(AAL_NAMES)
    ),
    "rows.tsv": lambda path: np.savetxt(path, VALUES.T, delimiter="\t"),
    "netcorr.netts": lambda path: np.savetxt(path, np.c_[AAL_LABELS, VALUES.T][PERMUTATION], "%g"),
    "pandas.csv": lambda path: pd.DataFrame(VALUES).to_csv(path),
    "pandas_rows.csv": lambda path: pd.DataFrame(VALUES.T).to_csv(path),
    "numbered.csv": lambda path: pd.DataFrame(VALUES).to_csv(path, index=False),
    "named.tsv": lambda path: TABLE.iloc[:, PERMUTATION].to_csv(path, sep="\t", index=False),
    "named_rows.csv": lambda path: TABLE.T.iloc[PERMUTATION].to_csv(path),
    "extra.csv": lambda path: TABLE.assign(global_signal=0.5).to_csv(path, index=False),
    "timed.csv": lambda path: TABLE.set_axis(0.72 * np.arange(70)).to_csv(path, index_label="s"),
    "sorted.csv": lambda path: (
        TABLE.set_axis([f"ROI_{n}" for n in range(1, 117)], axis=1).sort_index(axis=1).to_csv(path)
    ),
    "excel.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "unicode.txt": lambda path: TABLE.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "r.txt": lambda path: TABLE.to_csv(path, sep=" ", index_label=False, quoting=2),
    "cpac.1D": lambda path: TABLE.to_csv(
        path, header=[f"#Mean_{n}" for n in AAL_LABELS], index=False
    ),
    "afni.1D": write_3droistats,
    "array.npy": lambda path: np.save(path, VALUES),
    "rows.npy": lambda path: np.save(path, VALUES.T[None].astype(">f4")),
    "dparsf.mat": lambda path: io.savemat(path, {"ROISignals": VALUES}),
    "several.mat": lambda path: io.savemat(
        path, {"fc": TABLE.corr().to_numpy(), "motion": make_noise(70, 6), "run": {"ts": VALUES.T}}
    ),
    "conn.mat": write_conn_file,
    "labelled_rows.txt": lambda path: np.savetxt(path, np.c_[AAL_LABELS, VALUES.T][PERMUTATION]),
    "units.csv": lambda path: path.write_text(
        TABLE.to_csv(index=False).replace("\n", "\n" + ",".join(["a.u."] * 116) + "\n", 1)
    ),
}
UNNAMED_ROW_FORMATS = {"rows.tsv", "pandas_rows.csv", "rows.npy", "several.mat"}
INVALID_TABLES = {
    "typo.csv": (make_edited_writer(f"{VALUES[0, 1]},", "0.1x,"), "line 2 has '0.1x'"),
    "units.csv": (lambda path: TABLE.map("{} au".format).to_csv(path), "line 2 has '0.1257 au'"),
    "cut.csv": (lambda path: path.write_text(TABLE.to_csv()[:-300]), "line 71 has"),
    "empty.csv": (lambda path: path.touch(), "it is empty"),
    "dropped.csv": (lambda path: pd.DataFrame(VALUES[:, 1:]).to_csv(path), "AAL has 116 regions"),
    "trailing.tsv": (lambda path: np.savetxt(path, VALUES[:, 1:], "%g", "\t", "\t\n"), "115 col"),
    "volumes.npy": (
        lambda path: np.save(path, make_noise(116, 90)),
        "116 volumes of another atlas",
    ),
    "renamed.csv": (
        lambda path: TABLE.iloc[:, ::-1].rename(columns={AAL_NAMES[3]: "x"}).to_csv(path),
        "'x' is unknown",
    ),
    "connectome.csv": (lambda path: TABLE.corr().to_csv(path), "connectivity matrix"),
    "objects.npy": (lambda path: np.save(path, np.array([{}, {}])), "numpy.save"),
    "huge.npy": (write_oversized_array, "exceed the limits"),
    "two.mat": (lambda path: io.savemat(path, {"a": VALUES, "b": VALUES}), "could be a or b"),
    "hdf.mat": (lambda path: path.write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM"), "version 7.3"),
    "a.pkl": (lambda path: TABLE.to_pickle(path), "is a pickle"),
}


@pytest.fixture
def subject_directory(import_tables, bids_directory):
    (bids_directory / "sub-01").mkdir()
    return bids_directory / "sub-01"


@pytest.mark.parametrize("name", WRITERS)
def test_all_formats_give_equal_time_series(
    import_tables, subject_directory, output_directory, name
):
    WRITERS[name](subject_directory / name)
    file_pattern, regions_in = f"sub-{{subject}}/{name}", None
    if name in UNNAMED_ROW_FORMATS:
        with pytest.raises(DataError, match="--regions-in rows"):
            import_tables(file_pattern)
        regions_in = "rows"
    import_tables(file_pattern, regions_in=regions_in)
    actual = read_output_time_series(output_directory, "sub-01_task-rest_atlas-AAL_desc-unknown")
    assert list(actual) == AAL_NAMES
    np.testing.assert_allclose(actual, VALUES, atol=1e-6)


@pytest.mark.parametrize("name", INVALID_TABLES)
def test_invalid_table_error_names_cause(import_tables, subject_directory, output_directory, name):
    write_table, message = INVALID_TABLES[name]
    write_table(subject_directory / name)
    with pytest.raises(DataError, match=re.escape(message)) as error:
        import_tables(f"sub-{{subject}}/{name}")
    assert name in str(error.value)
    assert not list(output_directory.rglob("*.tsv"))


def test_declared_atlas_and_strategy_match_abide(
    import_tables, bids_directory, output_directory, tmp_path
):
    np.save(bids_directory / "01.npy", make_noise(70, 200))
    import_tables("{subject}.npy", "cc200", strategies=("filt_global",), repetition_time=2)
    add_1d(tmp_path / "pcp", make_noise(50, 200), range(1, 201))
    run_jobs(tmp_path / "pcp", tmp_path / "abide")
    actual, expected = map(read_output_sidecar, (output_directory, tmp_path / "abide"))
    assert actual["Regions"] == expected["Regions"]
    assert actual["Denoising"] == expected["Denoising"]
    assert actual["RepetitionTime"] == 2


def test_atlas_file_regions_match_image_extraction(
    import_tables, bids_directory, block_atlas, output_directory, tmp_path
):
    add_run(tmp_path / "fmriprep")
    run_jobs(tmp_path / "fmriprep", tmp_path / "extracted", atlases=(str(block_atlas),))
    expected_regions = read_output_sidecar(tmp_path / "extracted")["Regions"]
    table = TABLE.iloc[:, :5]
    write_3droistats(bids_directory / "01.1D", table, [3, 4, 20, 21, 50])
    import_tables("{subject}.1D", block_atlas)
    assert read_output_sidecar(output_directory)["Regions"] == expected_regions
    actual = read_output_time_series(output_directory)
    assert actual.isna().all().tolist() == [label == 7 for label in LABELS]
    np.testing.assert_allclose(actual.dropna(axis=1), table)


def test_region_count_uses_first_table_names(import_tables, bids_directory, output_directory):
    expected = pd.DataFrame(make_noise(70, 4), columns=["insula", "cuneus", "pons", "uncus"])
    expected.to_csv(bids_directory / "p_01.csv", index=False)
    expected.iloc[:, ::-1].to_csv(bids_directory / "p_02.csv", index=False)
    for subject in ("2", "1"):
        selection = Selection({"sub": (subject,)})
        import_tables("p_{subject}.csv", 4, strategies=("my way",), selection=selection)
        actual = read_output_time_series(output_directory, f"sub-0{subject}*4regions_desc-myway")
        pd.testing.assert_frame_equal(actual, expected)


def test_blank_volumes_and_regions_are_masked(import_tables, bids_directory, output_directory):
    values = VALUES.copy()
    values[3], values[9], values[:, 5] = np.nan, 0, np.nan
    pd.DataFrame(values, columns=AAL_NAMES).to_csv(bids_directory / "01.csv")
    import_tables("{subject}.csv")
    assert set(range(70)) - set(read_output_sidecar(output_directory)["KeptVolumes"]) == {3, 9}
    actual = read_output_time_series(output_directory)
    assert actual.columns[actual.isna().any()].tolist() == [AAL_NAMES[5]]


@pytest.mark.parametrize(
    ("pattern", "name", "entities"),
    [
        ("ROISignals_{subject}.mat", "ROISignals_Sub_001.mat", {"sub": "Sub001"}),
        ("{subject}/{subject}_*.1D", "sub-7/sub-7_a_b.1D", {"sub": "7"}),
        ("{subject}/{subject}_*.1D", "7/8_a.1D", None),
        ("*_{subject}_rois.1D", "UM_1_0050272_rois.1D", {"sub": "0050272"}),
        ("**/{subject}*.csv", "a/b/sub-012_ts.csv", {"sub": "012"}),
        ("{subject}.csv", "._01.csv", None),
        ("[x] {subject}.csv", "[x] 1.csv", {"sub": "1"}),
        (
            "./{run}/{task}_{subject}_{session}.txt",
            "run-2/movie_a_ses-b.txt",
            {"sub": "a", "ses": "b", "task": "movie", "run": "2"},
        ),
    ],
)
def test_file_pattern_extracts_entities(tmp_path, pattern, name, entities):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).touch()
    expected = {tmp_path / name: {"task": "rest"} | entities} if entities else {}
    assert find_files(tmp_path, pattern) == expected
