"""Tests of denoising, censoring and run exclusion at the participant level."""

import json

import numpy as np
import pytest
from nilearn import signal
from nilearn.maskers import NiftiLabelsMasker
from scipy.interpolate import make_interp_spline

from asd_bidsapp.io.derivatives.paths import to_bids_label
from asd_bidsapp.timeseries.strategies import PRESETS
from tests.support.fmriprep import (
    add_run,
    assert_time_series_close,
    read_output_sidecar,
    read_output_time_series,
    read_tsv,
    write_tsv,
)
from tests.support.nilearn_confounds import (
    NILEARN_STRATEGIES,
    add_run_with_confounds,
    load_nilearn_confounds,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def compute_parcel_means(run, atlas_path):
    masker = NiftiLabelsMasker(atlas_path, mask_img=run.mask, standardize=None)
    return masker.fit_transform(run.bold).astype(float)


def apply_fft_band_pass(time_series, repetition_time):
    """Retain 0.01 to 0.1 Hz of `time_series`, after zero-padding to a power of two."""
    fft_length = int(2 ** np.ceil(np.log2(len(time_series))))
    frequencies = np.abs(np.fft.fftfreq(fft_length, repetition_time))[:, None]
    spectrum = np.fft.fft(time_series - time_series.mean(axis=0), fft_length, axis=0)
    is_in_band = (frequencies >= 0.01) & (frequencies <= 0.1)
    return np.fft.ifft(spectrum * is_in_band, axis=0).real[: len(time_series)]


def regress_out(time_series, confounds):
    return signal.clean(time_series, confounds=confounds, detrend=False, standardize=None)


def test_all_presets_match_nilearn(
    test_data_directory, tmp_path_factory, extract_blocks, block_atlas, output_directory
):
    # nilearn fails in the `bids_directory` fixture, whose name contains "tsv".
    input_directory = tmp_path_factory.mktemp("input")
    confounds_path = next(test_data_directory.glob("samples/confounds/v25*/*0050649/*/func/*.tsv"))
    run = add_run_with_confounds(input_directory, confounds_path)
    extract_blocks("--denoise-strategy", *PRESETS, "--min-time", 0, bids_directory=input_directory)
    parcel_means = compute_parcel_means(run, block_atlas)
    assert set(PRESETS) == {*NILEARN_STRATEGIES, "none"}
    censored_count = 0
    for preset_name in NILEARN_STRATEGIES:
        table, retained_volumes = load_nilearn_confounds(run, preset_name)
        pattern = f"*desc-{to_bids_label(preset_name)}"
        sidecar = read_output_sidecar(output_directory, pattern)
        assert sorted(sidecar["ConfoundRegressors"]) == sorted(table), preset_name
        assert sidecar["KeptVolumes"] == retained_volumes.tolist(), preset_name
        censored_count += sidecar["NumberOfVolumesDiscardedByMotionScrubbing"]
        time_series, confounds = parcel_means[retained_volumes], table.to_numpy()[retained_volumes]
        if preset_name.startswith("cpac"):
            trends = np.vander(np.linspace(0, 1, len(retained_volumes)), 3)[:, :2]
            residuals = regress_out(time_series, np.hstack([confounds, trends]))
            expected = apply_fft_band_pass(residuals, 2.0)
        else:
            expected = regress_out(time_series, confounds)
        assert_time_series_close(read_output_time_series(output_directory, pattern), expected, 2e-3)
    assert censored_count > 0
    expected = parcel_means[read_output_sidecar(output_directory, "*desc-none")["KeptVolumes"]]
    assert_time_series_close(
        read_output_time_series(output_directory, "*desc-none"), expected, 1e-3
    )


def test_fmriprep_1_2_fails_only_acompcor50(
    bids_directory, extract_blocks, output_directory, tmp_path
):
    run, expected_directory = add_run(bids_directory, volumes=130), tmp_path / "expected"
    extract_blocks("--denoise-strategy", "36P", "cpac", output_directory=expected_directory)
    # fMRIPrep 1.2 writes no expansions, no sidecar, and only six CompCor components.
    table = read_tsv(run.confounds).filter(regex=r"^(?!.*(_derivative1|_power2|comp_cor_0[67]))")
    legacy_name = run.confounds.name.replace("timeseries", "regressors")
    write_tsv(run.confounds.with_name(legacy_name), table)
    run.confounds.unlink()
    run.confounds.with_suffix(".json").unlink()
    output = extract_blocks("--denoise-strategy", "36P", "cpac", "acompcor50", code=65)
    assert "no JSON sidecar" in output
    for pattern in ("*36P", "*cpac"):
        assert_time_series_close(
            read_output_time_series(output_directory, pattern),
            read_output_time_series(expected_directory, pattern),
        )
    assert read_output_sidecar(output_directory, "*acompcor50")["Failed"]


def test_band_pass_with_censoring_matches_reference(
    bold_run, extract_blocks, block_atlas, output_directory
):
    table = read_tsv(bold_run.confounds)
    table["framewise_displacement"] = 0.1
    table.loc[[2, 3, 30, 31, 70, 99], "framewise_displacement"] = 2
    write_tsv(bold_run.confounds, table)
    extract_blocks("--band-pass", 0.01, 0.2, "--fd-thresh", 0.5)
    sidecar = read_output_sidecar(output_directory)
    retained_volumes = np.array(sidecar["KeptVolumes"])
    assert set(range(100)) - set(retained_volumes) == {0, 1, 2, 3, 30, 31, 70, 99}
    parcel_means = compute_parcel_means(bold_run, block_atlas)
    stacked = np.hstack([parcel_means, table[sidecar["ConfoundRegressors"]]])
    spline = make_interp_spline(retained_volumes, stacked[retained_volumes])
    interpolated = spline(np.arange(2, 100).clip(4, 98))
    filtered = signal.clean(interpolated, high_pass=0.01, low_pass=0.2, t_r=2.0, standardize=None)
    expected = regress_out(*np.hsplit(filtered[retained_volumes - 2], [6]))
    assert_time_series_close(read_output_time_series(output_directory), expected, 2e-3)
    assert sidecar["DegreesOfFreedomLeft"] == round(92 * 0.19 / 0.25) - 28 - 1
    options = sidecar["Denoising"]["Options"]
    assert options[2:] == ["--band-pass", "0.01", "0.2", "--fd-thresh", "0.5"]


@pytest.mark.parametrize("spike", [1e6, np.nan, np.inf, 0])
def test_censored_values_do_not_affect_output(
    bold_run, extract_blocks, output_directory, tmp_path, spike
):
    table, expected_directory = read_tsv(bold_run.confounds), tmp_path / "expected"
    censored_volumes = [0, 25, 74, 99]  # 25 and 74 are symmetric about the midpoint
    table["framewise_displacement"] = np.where(table.index.isin(censored_volumes), 2, 0.1)
    write_tsv(bold_run.confounds, table)
    bold_run.data[2, 2, 2] = 0  # a spike must not make this constant voxel usable
    bold_run.rewrite(bold_run.data)
    options = "--denoise-strategy", "simple", "cpac", "--fd-thresh", 0.5, "--band-pass", 0.01, 0.2
    extract_blocks(*options, output_directory=expected_directory)
    bold_run.data[..., censored_volumes] = spike
    bold_run.rewrite(bold_run.data)
    # The motion parameters are unchanged, because they are the next volume's lag regressors.
    table.loc[censored_volumes, ["csf", "trans_x_power2", "a_comp_cor_00"]] = spike
    write_tsv(bold_run.confounds, table)
    extract_blocks(*options)
    for pattern in ("*simple", "*cpac"):
        assert (
            read_output_sidecar(output_directory, pattern)["TableSHA256"]
            == read_output_sidecar(expected_directory, pattern)["TableSHA256"]
        )


def test_band_pass_uses_sidecar_repetition_time(bids_directory, extract_blocks, output_directory):
    run = add_run(bids_directory, volumes=400, tr=0.8)  # the header's repetition time is 1 s
    times = 0.8 * np.arange(400)
    in_band, out_of_band = np.sin(2 * np.pi * 0.05 * times), np.sin(2 * np.pi * 0.3 * times)
    run.rewrite((run.data * 0 + 1000 + in_band + out_of_band).astype(np.float32))
    extract_blocks("--denoise-strategy", "none", "--band-pass", 0.01, 0.1, "--dummy-scans", 0)
    assert read_output_sidecar(output_directory)["RepetitionTime"] == 0.8
    actual = read_output_time_series(output_directory).iloc[100:300, 0]
    assert np.corrcoef(actual, in_band[100:300])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("options", "exclusion_reason"),
    [
        (["--min-time", 197], "too short: 196 s (98 of 100 volumes)"),
        (["--fd-thresh", 0.001], "too short: 0 s"),
        (["--dummy-scans", 500], "too short: 0 s"),
        (["--band-pass", 0.01, 0.08], "too few degrees of freedom"),
        (["--band-pass", 0.3, 0], "too few degrees of freedom"),
        (["--min-coverage", 1], "fewer than two regions"),
    ],
)
def test_run_with_insufficient_data_is_excluded(
    bold_run, extract_blocks, output_directory, options, exclusion_reason
):
    assert exclusion_reason in extract_blocks(*options)
    sidecar = read_output_sidecar(output_directory)
    assert exclusion_reason in sidecar["ExclusionReason"]
    assert not sidecar["Failed"]
    # The report may capitalise the first letter.
    assert exclusion_reason[1:] in (output_directory / "sub-01.html").read_text()
    assert not list(output_directory.rglob("*.tsv"))


def test_missing_cosines_add_warning(bold_run, extract_blocks, output_directory):
    write_tsv(bold_run.confounds, read_tsv(bold_run.confounds).filter(regex="^(?!cosine)"))
    extract_blocks()
    sidecar = read_output_sidecar(output_directory)
    assert len(sidecar["ConfoundRegressors"]) == 26
    assert "no cosines" in sidecar["Warnings"][0]


def test_strategy_identity_depends_on_content(bold_run, extract_blocks, output_directory, tmp_path):
    custom_path, alias_path = tmp_path / "custom.json", tmp_path / "b.json"
    strategy = {"motion": "basic", "columns": ["a_comp_cor_0[01]"], "std_dvars_threshold": 1.5}
    custom_path.write_text(json.dumps(strategy))
    alias_path.write_text(json.dumps({"name": "alias", "base": "simple", "low_pass": 0}))
    extract_blocks("--denoise-strategy", custom_path, alias_path)
    assert read_output_sidecar(output_directory, "*alias")["Denoising"]["Identity"] == "simple"
    sidecar = read_output_sidecar(output_directory, "*custom")
    assert sidecar["Denoising"]["Identity"].startswith("custom-")
    assert sidecar["ConfoundRegressors"][5:] == ["rot_z", "a_comp_cor_00", "a_comp_cor_01"]
    dvars = read_tsv(bold_run.confounds)["std_dvars"]
    assert sidecar["KeptVolumes"] == [index for index in range(2, 100) if dvars[index] <= 1.5]


@pytest.mark.parametrize(
    ("content", "exit_code", "message"),
    [
        ('{"name": "simple", "trend": 1}', 64, "Two strategies"),
        ('{"columns": ["pulse"]}', 65, "has no column pulse"),
    ],
)
def test_inapplicable_strategy_exits_with_error(
    bold_run, extract_blocks, tmp_path, content, exit_code, message
):
    (path := tmp_path / "custom.json").write_text(content)
    assert message in extract_blocks("--denoise-strategy", "simple", path, code=exit_code)
