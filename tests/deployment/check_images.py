"""Run both images as an unprivileged user, offline, with only the output directory writable."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from asd_bidsapp import __version__
from asd_bidsapp.simulation import simulate_study
from tests.deployment.utils import (
    APP,
    FIT_FILE_PATTERN,
    GROUP_OPTIONS,
    IS_ROOT,
    NOBODY_UID,
    UNPRIVILEGED_PREFIX,
    assert_results_equal,
    assert_tables_equal,
    find_temporary_files,
    run_command,
    wait_until,
)

ATLAS_DIRECTORY = "/opt/asd-bidsapp/atlases"
PARTICIPANT_ARGUMENTS = "/bids", "/out", "participant", "--atlases", "Power264"


@dataclass
class Docker:
    engine: str
    image: str
    mounts: list[str]

    type = "docker"
    user = 1234 if IS_ROOT else os.geteuid()  # 1234 has no name in the image

    def build_command(self, *arguments, program=None, flags=()):
        # podman would make /tmp writable, which Docker does not.
        podman_flags = ["--read-only-tmpfs=false", "--http-proxy=false"] * ("podman" in self.engine)
        return [
            *(self.engine, "run", "--rm", "--read-only", "--network=none", "--cap-drop=all"),
            *(f"--user={self.user}:{self.user}", *podman_flags, *flags),
            *(f"--volume={mount}" for mount in self.mounts),
            *([f"--entrypoint={program}"] if program else []),
            *(self.image, *arguments),
        ]

    def read_labels(self):
        return json.loads(run_command(self.engine, "image", "inspect", self.image))[0]["Config"][
            "Labels"
        ]


@dataclass
class Singularity:
    engine: str
    image: str
    mounts: list[str]

    type = "singularity"
    user = NOBODY_UID if IS_ROOT else os.geteuid()

    def build_command(self, *arguments, program=None, flags=()):
        return [
            *(*UNPRIVILEGED_PREFIX, self.engine, "--silent", "exec" if program else "run"),
            *("--net", "--network=none", "--no-home", "--no-mount=tmp,cwd", "--pwd=/", *flags),
            *(f"--bind={mount}" for mount in self.mounts),
            *(self.image, *filter(None, [program]), *arguments),
        ]

    def read_labels(self):
        inspect_output = run_command(self.engine, "--silent", "inspect", "--json", self.image)
        return json.loads(inspect_output)["data"]["attributes"]["labels"]


@pytest.fixture(
    params=[(Docker, "engine", "image"), (Singularity, "singularity", "sif")],
    ids=["docker", "singularity"],
)
def container(request, bids_directory, writable_directory):
    container_class, *options = request.param
    engine, image = map(request.config.getoption, options)
    if not image:
        pytest.skip(f"--{options[1]} was not given")
    return container_class(
        engine, image, [f"{bids_directory}:/bids:ro", f"{writable_directory}:/out"]
    )


def terminate_when(command, condition):
    """Send SIGTERM to the runtime once `condition` is true, and return the last output line."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until(lambda: condition() or process.poll() is not None)
    process.terminate()
    output = process.communicate()[0]
    assert process.returncode == 143, output
    assert "Traceback" not in output
    return output.splitlines()[-1]


def test_resumed_levels_match_native_results(
    container, writable_directory, native_output_directory, pytestconfig
):
    expected_message = "Terminated. Run the same command to continue."
    participant_command = container.build_command(*PARTICIPANT_ARGUMENTS)
    assert (
        terminate_when(participant_command, lambda: any(writable_directory.glob("sub-*.html")))
        == expected_message
    )
    assert find_temporary_files(writable_directory) == []
    output = run_command(*participant_command)
    assert "runs were done already" in output

    group_command = container.build_command("/bids", "/out", "group", *GROUP_OPTIONS)
    assert (
        terminate_when(group_command, lambda: any(writable_directory.glob(FIT_FILE_PATTERN)))
        == expected_message
    )
    # Only the finished fits remain.
    assert {path.suffix for path in writable_directory.glob("group/*/*")} == {".safetensors"}
    output += run_command(*group_command)
    if report_directory := pytestconfig.getoption("reports"):
        shutil.copytree(writable_directory, report_directory / container.type, dirs_exist_ok=True)

    assert "warning" not in output.lower()
    assert_results_equal(writable_directory, native_output_directory)
    assert find_temporary_files(writable_directory) == []
    assert {path.stat().st_uid for path in writable_directory.rglob("*")} == {container.user}
    (generator,) = json.loads((writable_directory / "dataset_description.json").read_text())[
        "GeneratedBy"
    ]
    version = container.read_labels()["org.opencontainers.image.version"]
    assert version.startswith(__version__)
    assert generator["Container"]["Type"] == container.type
    assert generator["Container"]["Tag"].endswith(f":{version}")


@pytest.fixture(scope="module")
def reference_analysis(bids_directory, native_output_directory, public_directory):
    """Return the output directories of a reference study and of a native analysis using it."""
    reference_input, reference_directory, expected_directory = (
        public_directory / "other",
        public_directory / "reference",
        public_directory / "with-reference",
    )
    simulate_study(reference_input, 30, seed=1)
    run_command(APP, reference_input, reference_directory, "participant", "--atlases", "Power264")
    run_command(APP, reference_input, reference_directory, "group", *GROUP_OPTIONS)
    shutil.copytree(
        native_output_directory, expected_directory, ignore=shutil.ignore_patterns("group")
    )
    run_command(
        APP,
        bids_directory,
        expected_directory,
        "group",
        *GROUP_OPTIONS,
        "--reference",
        reference_directory,
    )
    return reference_directory, expected_directory


def test_read_only_reference_matches_native_results(
    container, writable_directory, native_output_directory, reference_analysis
):
    reference_directory, expected_directory = reference_analysis
    shutil.copytree(
        native_output_directory,
        writable_directory,
        ignore=shutil.ignore_patterns("group"),
        dirs_exist_ok=True,
    )
    run_command("chmod", "-R", "a+w", writable_directory)
    container.mounts.append(f"{reference_directory}:/reference:ro")
    run_command(
        *container.build_command(
            "/bids", "/out", "group", *GROUP_OPTIONS, "--reference", "/reference"
        )
    )
    assert_tables_equal(writable_directory, expected_directory, "group/main/predictions.tsv")
    with pytest.raises(AssertionError):  # the reference changed the predictions
        assert_tables_equal(
            writable_directory, native_output_directory, "group/main/predictions.tsv"
        )


def test_bundled_atlases_extract_and_have_licences(container, writable_directory):
    atlases = container.read_labels()["asd-bidsapp.atlases"].split()
    if atlases == ["none"]:
        pytest.skip("the image was built without atlases")
    run_command(
        *container.build_command(*PARTICIPANT_ARGUMENTS, *atlases, "--participant-label", "01")
    )
    licence_text = run_command(
        *container.build_command(f"{ATLAS_DIRECTORY}/LICENCES.txt", program="cat")
    )
    assert licence_text.count("Licence: ") == len(atlases)
    for atlas in atlases:
        assert any(writable_directory.glob(f"sub-01/func/*_atlas-{atlas}_*_timeseries.tsv"))


def test_host_python_packages_are_ignored(container, writable_directory):
    site_packages = f".local/lib/python3.{sys.version_info.minor}/site-packages"
    (writable_directory / site_packages).mkdir(parents=True)
    for module in ("usercustomize", "argparse"):
        (writable_directory / site_packages / f"{module}.py").write_text(
            "raise SystemExit('from the host')"
        )
    variables = "PYTHONUSERBASE=/out/.local", f"PYTHONPATH=/out/{site_packages}", "PYTHONHOME=/out"
    output = run_command(
        *container.build_command(*variables, "asd-bidsapp", "--version", program="env")
    )
    assert output == f"asd-bidsapp {__version__}\n"


def test_cuda_without_gpu_flag_fails(container):
    output = run_command(
        *container.build_command("/bids", "/out", "group", "--device", "cuda"), code=64
    )
    assert "--gpus all (Docker) or --nv (Singularity)" in output


def test_image_contains_no_build_artefacts(container):
    script = "command -v cc gcc g++ clang; ls -d /src /root/.cache /mnt/* 2>/dev/null; true"
    assert run_command(*container.build_command("-c", script, program="sh")) == ""


def test_docker_cgroup_limits_are_detected(container):
    if container.type != "docker":
        pytest.skip("only Docker creates a cgroup for an unprivileged user")
    code = (
        "from asd_bidsapp.utils.resources import get_cpu_limit, get_memory_limit_mb\n"
        "print(get_cpu_limit(), get_memory_limit_mb())"
    )
    limit_flags = "--cpus=1", "--memory=900m"
    output = run_command(*container.build_command("-c", code, program="python", flags=limit_flags))
    assert output.splitlines()[-1] == "1 900"
