"""Tests of `asd-bidsapp-tools` with the analysis levels. Downloads use a loopback server."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest

from asd_bidsapp.atlases import registry
from asd_bidsapp.atlases.regions import load_packaged_table
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES_BY_NAME, find_atlas_entry
from asd_bidsapp.cli.demo import DEMO_SUBJECT_COUNT, prepare_demo
from asd_bidsapp.io.readers.abide import ABIDE_PHENOTYPES_FILE
from tests.support.fmriprep import (
    SHAPE,
    add_1d,
    make_noise,
    read_output_sidecar,
    read_tsv,
    save_image,
)


def add_abide_file(served_directory, file_id, volume_count, atlas="cc200", strategy="filt_global"):
    """Write a `.1D` file at its path on the ABIDE server."""
    labels = load_packaged_table(find_atlas_entry(atlas).name).index
    time_series = make_noise(volume_count, len(labels))
    subdirectory = f"Outputs/cpac/{strategy}/rois_{atlas}"
    add_1d(served_directory, time_series, labels, atlas, subdirectory, file_id)


def test_msdl_archive_provides_image_and_table(
    http_server, bold_run, run_tools, run_participant_level, output_directory, monkeypatch
):
    served_directory, url, _ = http_server
    maps_path = save_image(served_directory / "maps.nii", np.abs(make_noise(*SHAPE, 2)))
    with zipfile.ZipFile(served_directory / "msdl.zip", "w") as archive:
        archive.write(maps_path, "MSDL_rois/msdl_rois.nii")
        table_text = "x,y,z,name,net name\n-5,1,2, L Aud, Aud\n5,1,2, R Aud, Aud\n"
        archive.writestr("MSDL_rois/msdl_rois_labels.csv", table_text)
    entry = ATLAS_ENTRIES_BY_NAME["MSDL"]
    image, table = (replace(download, url=f"{url}/msdl.zip") for download in entry.downloads)
    entry = replace(entry, images={"MNI152NLin6Asym": image}, table=table)
    monkeypatch.setattr(registry, "ATLAS_ENTRIES", [entry])
    assert find_atlas_entry("MSDL") is entry  # otherwise the real URL is requested
    run_tools("fetch-atlas", "MSDL")
    run_participant_level("--atlases", "MSDL")
    regions = read_output_sidecar(output_directory)["Regions"]
    assert (regions["Names"], regions["Systems"]) == (["L Aud", "R Aud"], ["Aud", "Aud"])
    assert regions["Centres"] == [[-5, 1, 2], [5, 1, 2]]


def test_fetch_abide_resumes_interrupted_download(
    http_server, run_tools, run_participant_level, output_directory, tmp_path
):
    served_directory, url, requested_paths = http_server
    (served_directory / ABIDE_PHENOTYPES_FILE).write_text(
        ",SUB_ID,FILE_ID,func_mean_fd\n"
        "0,50002,no_filename,\n"
        "1,50003,Pitt_0050003,0.1\n"
        "2,50004,Pitt_0050004,0.2\n"
    )
    add_abide_file(served_directory, "Pitt_0050003", 50)
    arguments = "fetch-abide", tmp_path / "abide", "--url", url
    assert "same command to continue" in run_tools(*arguments, code=66)

    add_abide_file(served_directory, "Pitt_0050004", 50)
    requested_paths.clear()
    assert "CC BY-NC-SA" in run_tools(*arguments)
    assert ["Pitt_0050004" in path for path in requested_paths] == [True]
    run_participant_level(bids_directory=tmp_path / "abide")
    assert read_output_sidecar(output_directory, "sub-0050004*")["MeanFramewiseDisplacement"] == 0.2


def test_fetch_abide_imports_recommended_views(http_server, run_tools, output_directory, tmp_path):
    served_directory, url, requested_paths = http_server
    table_text = ",SUB_ID,FILE_ID,func_mean_fd\n0,50003,Pitt_0050003,0.1\n"
    (served_directory / ABIDE_PHENOTYPES_FILE).write_text(table_text)
    for strategy in ("filt_global", "filt_noglobal", "nofilt_noglobal"):
        for atlas in ("cc200", "ho"):
            add_abide_file(served_directory, "Pitt_0050003", 90, atlas, strategy)
    arguments = "fetch-abide", tmp_path / "abide", "--url", url, "--out", output_directory
    assert "--reference" in run_tools(*arguments, "--recommended")
    table_paths = output_directory.rglob("*timeseries.tsv")
    assert sorted(path.name.split("_atlas-")[1] for path in table_paths) == [
        "CC200_desc-filtglobal_timeseries.tsv",
        "CC200_desc-filtnoglobal_timeseries.tsv",
        "HarvardOxford_desc-nofiltnoglobal_timeseries.tsv",
    ]
    phenotypes_path = output_directory / "sourcedata" / ABIDE_PHENOTYPES_FILE
    assert phenotypes_path.read_text() == table_text

    requested_paths.clear()
    output = run_tools(*arguments, "--strategy", "filt_global", "nofilt_noglobal")
    assert "3 of 4 runs were done" in output
    assert requested_paths == [
        "/Outputs/cpac/nofilt_noglobal/rois_cc200/Pitt_0050003_rois_cc200.1D"
    ]

    phenotypes_path.write_text("user content")
    assert "was not overwritten" in run_tools(*arguments, code=73)
    assert phenotypes_path.read_text() == "user content"


@pytest.mark.slow
def test_demo_detects_simulated_effect(run_tools, tmp_path):
    output = run_tools("demo", tmp_path / "demo")
    report_path = tmp_path / "demo/out/group/main/report.html"
    assert str(report_path) in output
    assert "These data are simulated" in output
    assert "no real person" in report_path.read_text()
    metrics = read_tsv(report_path.with_name("metrics.tsv")).set_index(["model", "scheme"])
    assert metrics.loc[("dae", "kfold"), "n"] == DEMO_SUBJECT_COUNT
    assert metrics.loc[("dae", "kfold"), "auc"] > 0.7
    modification_time = (tmp_path / "demo/fmriprep/participants.tsv").stat().st_mtime_ns
    input_directory, _ = prepare_demo(tmp_path / "demo")
    assert (input_directory / "participants.tsv").stat().st_mtime_ns == modification_time
