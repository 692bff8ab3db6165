"""Install the last commit outside the checkout, with only its declared dependencies."""

import sys
import zipfile

import pytest

from tests.deployment.utils import REPOSITORY_ROOT, run_command


@pytest.fixture(scope="module")
def venv_bin_directory(public_directory):
    run_command(sys.executable, "-m", "venv", public_directory / "venv")
    return public_directory / "venv" / "bin"


@pytest.fixture(scope="module")
def wheel(public_directory):
    run_command("git", "clone", REPOSITORY_ROOT, public_directory / "clone")
    run_command(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "-w",
        public_directory,
        public_directory / "clone",
    )
    return next(public_directory.glob("asd_bidsapp-*.whl"))


def test_wheel_contains_all_package_files(wheel, public_directory):
    wheel_files = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert wheel_files == set(
        run_command("git", "ls-files", "asd_bidsapp", cwd=public_directory / "clone").split()
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_demo_writes_report(source, venv_bin_directory, wheel, writable_directory):
    pip = venv_bin_directory / "pip"
    run_command(pip, "uninstall", "--yes", "asd-bidsapp")
    requirement = wheel if source == "wheel" else f"git+{REPOSITORY_ROOT.as_uri()}"
    run_command(pip, "install", "-c", REPOSITORY_ROOT / "constraints.txt", requirement)
    output = run_command(venv_bin_directory / "asd-bidsapp-tools", "demo", cwd=writable_directory)
    report_path = writable_directory / "demo" / "out" / "group" / "main" / "report.html"
    assert str(report_path) in output
    assert "</html>" in report_path.read_text()
