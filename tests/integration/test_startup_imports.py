"""The modules that the commands import before they parse their arguments."""

import subprocess
import sys

import pytest

from asd_bidsapp import __version__


@pytest.mark.parametrize(
    ("module", "option", "expected"),
    [
        ("run", "--help", "does not diagnose"),
        ("run", "--version", __version__),
        ("run", "--bids-exec-spec", "InputDataset"),
        ("tools", "--help", "fetch-atlas"),
    ],
)
def test_help_imports_only_standard_library(module, option, expected):
    script = f"""
import atexit, sys
allowed_packages = {{*sys.modules, *sys.stdlib_module_names, "asd_bidsapp", "lazy_loader"}}
list_packages = lambda: {{name.partition(".")[0] for name in sys.modules}}
atexit.register(lambda: print(sorted(list_packages() - allowed_packages), file=sys.stderr))
from asd_bidsapp.cli.{module} import main
main(["{option}"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "[]\n")
    assert expected in result.stdout
