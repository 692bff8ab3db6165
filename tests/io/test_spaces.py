"""Tests of the choice among a run's images in several spaces, resolutions and echoes."""

import pytest

from tests.support.fmriprep import SPACE, add_run, read_output_sidecar
from tests.support.readers import create_image_links, plan_records, run_jobs

FSL_SPACE = "MNI152NLin6Asym"


@pytest.mark.parametrize(
    ("variants", "space", "expected_variant"),
    [
        (["space-T1w", f"space-{SPACE}", f"space-{FSL_SPACE}"], None, f"space-{FSL_SPACE}"),
        ([f"space-{SPACE}", f"space-{FSL_SPACE}"], SPACE, f"space-{SPACE}"),
        ([f"space-{SPACE}_res-{n}" for n in (1, 2, 3)], None, f"space-{SPACE}_res-2"),
        ([f"space-{SPACE}_res-0{n}" for n in (1, 2)], f"{SPACE}:res-1", f"space-{SPACE}_res-01"),
        ([f"space-{SPACE}", f"space-{SPACE}_res-2"], f"{SPACE}:res-native", f"space-{SPACE}"),
        (["space-MNIPediatricAsym_cohort-2", "space-MNI152Lin"], None, "space-MNI152Lin"),
        (["space-MNIPediatricAsym_cohort-2", "space-T1w"], None, "space-MNIPediatricAsym_cohort-2"),
        (["echo-1", "echo-2", f"echo-1_space-{SPACE}", f"space-{SPACE}"], None, f"space-{SPACE}"),
        ([f"echo-1_space-{SPACE}"], None, f"echo-1_space-{SPACE}"),
    ],
)
def test_preferred_image_variant_is_chosen(tmp_path, variants, space, expected_variant):
    create_image_links(tmp_path, variants)
    (record,) = plan_records(tmp_path, space=space)
    assert record.sources[0].endswith(f"task-rest_{expected_variant}_desc-preproc_bold.nii.gz")
    assert record.entities == {"sub": "01", "task": "rest"}


@pytest.mark.parametrize("space", [None, "MNIPediatricAsym+2", "MNIPediatricAsym:cohort-2"])
def test_template_plus_cohort_is_normalised(bids_directory, block_atlas, output_directory, space):
    add_run(bids_directory, space="MNIPediatricAsym+2")
    run_jobs(bids_directory, output_directory, atlases=(str(block_atlas),), space=space)
    assert read_output_sidecar(output_directory)["Space"] == "MNIPediatricAsym:cohort-2"
