"""Run the commands and Python examples of each page, verbatim, on simulated subjects.

The tutorials, containers and clusters are checked separately. Downloads come from the test data, or
from a server on the loopback.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from asd_bidsapp.atlases.regions import load_packaged_table
from asd_bidsapp.atlases.registry import find_atlas_entry
from asd_bidsapp.io.readers.abide import ABIDE_PHENOTYPES_FILE, RECOMMENDED_DERIVATIVES
from asd_bidsapp.simulation import simulate_study
from tests.docs.manual import PAGES, iterate_commands
from tests.support.fmriprep import add_1d

SUBJECT_COUNT = 30
STRATEGIES = "simple", "simple+gsr", "cpac+gsr"
LOCAL_PATHS = {"/data/fmriprep": "bids", "/data/out": "out", "/data/": "", "/data": "tables"}
CLUSTER_OPTION = "--use-plugin"
PREAMBLE = """
import shutil
import numpy as np
is_case = np.arange(30) % 2
subjects = list(np.random.default_rng(0).standard_normal((30, 90, 200)))
shutil.copy("new/participants.tsv", "new_participants.tsv")
"""


def run_command(*command, cwd, shared_atlas_directory, code=0):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "ASD_BIDSAPP_ATLAS_DIR": str(shared_atlas_directory)}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == code, f"{command}\n{process.stdout}{process.stderr}"


@pytest.fixture(scope="module")
def shared_atlas_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("atlases")


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, test_data_directory, shared_atlas_directory):
    """Create what the pages assume: two studies, their time series, a model and some tables."""
    directory, rng = tmp_path_factory.mktemp("lab"), np.random.default_rng(0)
    simulate_study(directory / "bids", SUBJECT_COUNT)
    simulate_study(directory / "new", 4, seed=1)
    table = pd.read_csv(directory / "bids/participants.tsv", sep="\t")
    table["age"], table["sex"] = (
        rng.uniform(8, 18.5, SUBJECT_COUNT),
        ["F"] * 2 + ["M"] * (SUBJECT_COUNT - 2),
    )
    table["FIQ"], table["ADOS_TOTAL"] = (
        rng.normal(100, 15, SUBJECT_COUNT),
        rng.integers(20, size=SUBJECT_COUNT),
    )
    table["SRS"] = rng.integers(40, 90, SUBJECT_COUNT)
    for name in ("bids/participants.tsv", "participants.tsv"):
        table.to_csv(directory / name, sep="\t", index=False)
    (directory / "exclude.tsv").write_text("sub-07 fell asleep\n")
    (directory / "tables/sub-01").mkdir(parents=True)
    np.savetxt(
        directory / "tables/sub-01/timeseries_cc200.csv", rng.random((90, 200)), delimiter=","
    )

    command_prefix, model_options = (
        "asd-bidsapp bids out",
        "--denoise-strategy cpac+gsr --repeats 1 --schemes kfold",
    )
    for command in (
        f"asd-bidsapp-tools fetch-atlas CC200 AAL --from {test_data_directory / 'atlases'}",
        f"{command_prefix} participant --atlases CC200 Power264 AAL "
        f"--denoise-strategy {' '.join(STRATEGIES)}",
        f"{command_prefix} group --models dae {model_options}",
        "asd-bidsapp new out2 participant --atlases CC200 --denoise-strategy cpac+gsr",
    ):
        run_command(*command.split(), cwd=directory, shared_atlas_directory=shared_atlas_directory)
    return directory


def write_abide_files(directory):
    rng, numbers = np.random.default_rng(0), range(50_001, 50_001 + SUBJECT_COUNT)
    file_ids = [f"Pitt_00{number}" for number in numbers]
    table = pd.DataFrame({"SUB_ID": numbers, "FILE_ID": file_ids, "SITE_ID": "PITT"})
    table.assign(DX_GROUP=1 + table.index % 2, func_mean_fd=0.1).to_csv(
        directory / ABIDE_PHENOTYPES_FILE
    )
    for strategy, (kind,) in RECOMMENDED_DERIVATIVES.items():
        atlas = kind.removeprefix("rois_")
        labels = load_packaged_table(find_atlas_entry(atlas).name).index
        for file_id in file_ids:
            time_series = rng.standard_normal((100, len(labels)))
            add_1d(
                directory, time_series, labels, atlas, f"Outputs/cpac/{strategy}/{kind}", file_id
            )


def create_subject_space_dataset(directory):
    """Copy `bids` to `native` in T1w space, and return the subject-specific atlas paths."""
    shutil.copytree(directory / "bids", directory / "native")
    (directory / "rois").mkdir()
    for path in list(directory.glob("native/sub-*/func/*space-*")):
        path = path.rename(re.sub("space-[^_]+", "space-T1w", str(path)))
        if path.name.endswith("mask.nii.gz"):
            mask = nib.load(path)
            slabs = np.asanyarray(mask.dataobj) * (1 + np.arange(mask.shape[2], dtype="u1") % 4)
            name = f"{path.parts[-3]}_space-T1w_seg-aparc_dseg.nii.gz"
            nib.save(nib.Nifti1Image(slabs, mask.affine), directory / "rois" / name)
    return sorted(directory.glob("rois/*"))


def to_local_path(argument):
    for path, directory in LOCAL_PATHS.items():
        argument = re.sub(f"^{path}", directory, argument)
    return argument.removeprefix("/")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.parent.name != "tutorials"], ids=lambda page: page.stem
)
def test_page_commands_succeed(
    page, example_directory, shared_atlas_directory, test_data_directory, http_server, tmp_path
):
    page_commands = [command for command in iterate_commands(page) if CLUSTER_OPTION not in command]
    examples = "".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
    if not (page_commands or examples):
        pytest.skip("the page has no commands or examples")
    directory, (served_directory, url, _) = (
        shutil.copytree(example_directory, tmp_path / "lab"),
        http_server,
    )
    for program, *arguments in page_commands:
        command = list(map(to_local_path, arguments))
        if command[0] == "fetch-atlas":
            command += ["--from", str(test_data_directory / "atlases")]
        if command[0] == "fetch-abide":
            write_abide_files(served_directory)
            command += ["--url", url]
        if "sub-*" in command[-1]:  # as the shell would expand it
            command = [
                "native",
                "native-out",
                *command[2:-1],
                *create_subject_space_dataset(directory),
            ]
        if command[0] == "tables":  # another study
            command[1] = "tables-out"
        code = 64 if "cuda" in command and not torch.cuda.is_available() else 0
        run_command(
            program,
            *command,
            cwd=directory,
            shared_atlas_directory=shared_atlas_directory,
            code=code,
        )
    if "neuroHarmonize" in examples and not find_spec("neuroHarmonize"):
        pytest.skip("the commands passed; the Python example requires neuroHarmonize")
    if examples:
        run_command(
            sys.executable,
            "-c",
            PREAMBLE + examples,
            cwd=directory,
            shared_atlas_directory=shared_atlas_directory,
        )
