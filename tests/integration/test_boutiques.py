"""The output of `--bids-exec-spec`, as Boutiques' `bosh` command reads it."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from asd_bidsapp.cli.run import build_parser

SCRIPTS_DIRECTORY = Path(sys.executable).parent


@pytest.fixture(scope="module")
def descriptor_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("boutiques") / "descriptor.json"
    with path.open("w") as file:
        command = [SCRIPTS_DIRECTORY / "asd-bidsapp", "--bids-exec-spec"]
        subprocess.run(command, stdout=file, check=True)
    return path


def run_bosh(directory, *arguments):
    command = [SCRIPTS_DIRECTORY / "bosh", *arguments]
    return subprocess.check_output(command, cwd=directory, env={"HOME": str(directory)}, text=True)


def make_example_value(entry):
    """Return a valid value for an entry of the descriptor's inputs."""
    if entry["type"] == "Flag":
        return True
    value = entry.get("value-choices", [entry.get("minimum", "7")])[0]
    return [value] * entry["min-list-entries"] if entry.get("list") else value


def test_descriptor_passes_bosh_validation(descriptor_path, tmp_path):
    assert run_bosh(tmp_path, "validate", descriptor_path).strip() == "OK"


def test_parser_accepts_invocation_with_every_input(descriptor_path, tmp_path):
    inputs = json.loads(descriptor_path.read_text())["inputs"]
    invocation = {entry["id"]: make_example_value(entry) for entry in inputs}
    del invocation["Help"], invocation["ToolVersion"]
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    output = run_bosh(tmp_path, "exec", "simulate", descriptor_path, "-i", "invocation.json")
    program, *arguments = shlex.split(output.strip().splitlines()[-1])

    options = vars(build_parser().parse_args(arguments))
    assert program == "asd-bidsapp"
    assert (options["analysis_level"], options["band_pass"]) == ("subject", [0, 0])
    unset_names = {name for name, value in options.items() if value is None or value is False}
    assert unset_names == {"bids_exec_spec", "skip_bids_validation"}
