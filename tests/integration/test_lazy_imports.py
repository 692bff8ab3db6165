"""Importing the package does not import the libraries that are slow to load."""

import subprocess
import sys


def list_imported_modules(statements):
    code = f"import sys; {statements}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_package_import_skips_numerical_libraries():
    modules = list_imported_modules("import asd_bidsapp")
    assert "asd_bidsapp" in modules
    assert not {"numpy", "torch", "pandas"} & modules


def test_participant_driver_import_skips_nipype():
    modules = list_imported_modules("from asd_bidsapp.workflows.participant import run_participant")
    assert not {"nipype", "niworkflows"} & modules
