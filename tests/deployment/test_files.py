"""Static checks of the container recipes, the CI configuration and the package metadata."""

import ast
import configparser
import json
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from asd_bidsapp import __version__
from asd_bidsapp.atlases.registry import ATLAS_ENTRIES_BY_NAME
from asd_bidsapp.io.derivatives.dataset_description import write_dataset_description
from tests.deployment.utils import REPOSITORY_ROOT, run_command

CIRCLECI_PATH = REPOSITORY_ROOT / ".circleci" / "config.yml"
DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text()
SINGULARITY_DEFINITION = (REPOSITORY_ROOT / "Singularity.def").read_text()
DOCKER_DEFAULTS = dict(re.findall(r'^ARG (\w+)="?([^"\n]*)', DOCKERFILE, re.M))


@pytest.mark.parametrize(
    ("schema", "path"),
    [("circle-ci", CIRCLECI_PATH), ("citation-file-format", REPOSITORY_ROOT / "CITATION.cff")],
)
def test_file_validates_against_schema(schema, path):
    validator = Path(sys.executable).with_name("check-jsonschema")
    assert "ok" in run_command(validator, "--builtin-schema", f"vendor.{schema}", path)


def test_circleci_jobs_and_targets_exist():
    config = yaml.safe_load(CIRCLECI_PATH.read_text())
    (workflow,) = config["workflows"].values()
    jobs = {name: options for job in workflow["jobs"] for name, options in job.items()}
    assert jobs.keys() == config["jobs"].keys()
    for name, options in jobs.items():
        assert set(options.get("requires", [])) <= jobs.keys()
        assert config["jobs"][name]["executor"] in config["executors"]
        assert re.fullmatch(options["filters"]["tags"]["only"].strip("/"), f"v{__version__}")

    called_targets = set(re.findall(r"\bmake ([\w-]+)", CIRCLECI_PATH.read_text()))
    defined_targets = set(
        re.findall(r"^([\w-]+):(?!=)", (REPOSITORY_ROOT / "Makefile").read_text(), re.M)
    )
    assert (
        {"lint", "test-all", "image", "test-image", "publish"} <= called_targets <= defined_targets
    )


def test_circleci_checks_out_full_history():
    config = yaml.safe_load(CIRCLECI_PATH.read_text())
    assert config["commands"]["install"]["steps"][0] == {"checkout": {"method": "full"}}
    assert all(job["steps"][0] == "install" for job in config["jobs"].values())


def test_dockerfile_needs_no_buildkit():
    flags = set(re.findall(r"^[A-Z]+ (--\w+)", DOCKERFILE, re.M))
    assert flags <= {"--from"}
    assert "<<" not in DOCKERFILE
    assert "--build-context" not in run_command(
        "make", "--dry-run", "image", "LOCAL=files", cwd=REPOSITORY_ROOT
    )


def test_publish_requires_matching_version_tag():
    publish_command = (
        "make",
        "--silent",
        "--no-print-directory",
        "publish",
        "ENGINE=echo",
        "NAME=lab/app",
    )
    tag = f"TAG=v{__version__}"
    output_by_torch = {
        torch: run_command(*publish_command, tag, f"TORCH={torch}", cwd=REPOSITORY_ROOT)
        for torch in ("cpu", "cu126")
    }
    assert output_by_torch["cpu"] == f"push lab/app:{__version__}-cpu\n"
    assert (
        output_by_torch[DOCKER_DEFAULTS["TORCH"]]
        == f"push lab/app:{__version__}\npush lab/app:latest\n"
    )
    assert "push" not in run_command(*publish_command, "TAG=v0", cwd=REPOSITORY_ROOT, code=2)


def test_metadata_versions_match_package():
    assert yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_text())["version"] == __version__
    assert DOCKER_DEFAULTS["VERSION"] == __version__


def test_recipes_share_defaults_and_labels():
    arguments, labels = (
        re.search(rf"%{name}\n(.*?)\n\n", SINGULARITY_DEFINITION, re.S)[1]
        for name in ("arguments", "labels")
    )
    singularity_defaults = dict(re.findall(r'(\w+)="?([^"\n]*)', arguments))
    assert singularity_defaults | {"LOCAL_IMAGE": "none"} == DOCKER_DEFAULTS | {
        "BOOTSTRAP": "docker"
    }
    docker_labels = dict(re.findall(r'([\w.-]+)="(.*)"', DOCKERFILE.partition("LABEL")[2]))
    assert dict(re.findall(r"(\S+) (.*)", re.sub(r"{{ (\w+) }}", r"$\1", labels))) == docker_labels
    for name in DOCKER_DEFAULTS["ATLASES"].split():
        assert (
            f"{name}: {ATLAS_ENTRIES_BY_NAME[name].licence}"
            in docker_labels["asd-bidsapp.atlas-licences"]
        )


@pytest.mark.parametrize(
    ("variables", "container_type"),
    [
        ({}, None),
        ({"ASD_BIDSAPP_IMAGE": "app:1"}, "docker"),
        ({"ASD_BIDSAPP_IMAGE": "app:1", "SINGULARITY_CONTAINER": "app.sif"}, "singularity"),
    ],
)
def test_generated_by_records_container_image(monkeypatch, tmp_path, variables, container_type):
    monkeypatch.setattr("os.environ", variables)
    write_dataset_description(tmp_path)
    monkeypatch.undo()
    (generator,) = json.loads((tmp_path / "dataset_description.json").read_text())["GeneratedBy"]
    assert generator.get("Container") == (
        container_type and {"Type": container_type, "Tag": "app:1"}
    )


def iterate_imported_modules(directory):
    for path in (REPOSITORY_ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_imported_dependencies_are_declared_and_pinned():
    def parse_requirement_names(lines):
        lines = [line for line in lines.splitlines() if line and not line.startswith("#")]
        return {canonicalize_name(Requirement(line).name) for line in lines}

    setup = configparser.ConfigParser()
    setup.read(REPOSITORY_ROOT / "setup.cfg")
    runtime_requirements = parse_requirement_names(setup["options"]["install_requires"])
    dev_requirements = runtime_requirements | parse_requirement_names(
        setup["options.extras_require"]["dev"]
    )
    assert dev_requirements <= parse_requirement_names(
        (REPOSITORY_ROOT / "constraints.txt").read_text()
    )

    providers = metadata.packages_distributions()
    local_and_stdlib_modules = {
        *sys.stdlib_module_names,
        "asd_bidsapp",
        "benchmarks",
        "scripts",
        "tests",
    }
    for directory in ("asd_bidsapp", "benchmarks", "scripts", "tests"):
        declared_requirements = (
            runtime_requirements if directory == "asd_bidsapp" else dev_requirements
        )
        for module in set(iterate_imported_modules(directory)) - local_and_stdlib_modules:
            assert declared_requirements & set(map(canonicalize_name, providers[module])), (
                directory,
                module,
            )
