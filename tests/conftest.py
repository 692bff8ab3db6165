"""Fixtures that all tests share."""

import os
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings
from jinja2 import UndefinedError

from asd_bidsapp.cli import tools
from asd_bidsapp.cli.run import main
from asd_bidsapp.reports.core import render_template
from tests.support.fmriprep import add_run, make_label_volume, save_image

os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def svg_only():
    """Disable PDF and PNG figures, which take most of the time of a small analysis."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asd_bidsapp.analysis.results.FIGURE_FORMATS", ("svg",))
        yield


@pytest.fixture(scope="session")
def test_data_directory():
    """Return the directory of real data, or skip the test if it is not configured."""
    if not (directory := os.environ.get("ASD_BIDSAPP_TEST_DATA")):
        pytest.skip("ASD_BIDSAPP_TEST_DATA is not set")
    return Path(directory).absolute()


@pytest.fixture
def few_resamples(monkeypatch):
    """Shorten the bootstrap, for a test that simulates many analyses."""
    monkeypatch.setattr("asd_bidsapp.stats.metrics.RESAMPLE_COUNT", 250)


@pytest.fixture
def run_app(capfd):
    """Return a function that runs `asd-bidsapp` in this process, for its exit code and output."""

    def run_command(*arguments):
        exit_code = main([str(argument) for argument in arguments])
        return exit_code, "".join(capfd.readouterr())

    return run_command


@pytest.fixture
def http_server(tmp_path, monkeypatch):
    """Serve a directory on loopback, and yield it, its URL and the list of requested paths."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (directory := tmp_path / "served").mkdir()
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}", requested_paths
        server.shutdown()


@pytest.fixture(autouse=True)
def atlas_directory(tmp_path, monkeypatch):
    """Point `ASD_BIDSAPP_ATLAS_DIR` to an empty directory, to hide any installed atlases."""
    monkeypatch.setenv("ASD_BIDSAPP_ATLAS_DIR", str(tmp_path / "installed"))
    return tmp_path / "installed"


@pytest.fixture(autouse=True)
def coarse_figures(monkeypatch):
    """Lower the figure resolution and precompile the templates, which forked workers inherit."""
    monkeypatch.setattr("asd_bidsapp.reports.subject_figures.PIXEL_MM", 4.0)
    for name in ("overlay", "carpet", "connectome", "parts"):
        with suppress(UndefinedError, TypeError):
            render_template(f"participant/{name}.svg")  # Fails after caching the template.


@pytest.fixture
def bids_directory(tmp_path):
    return tmp_path / "données fMRIPrep tsv"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "mes résultats"


@pytest.fixture
def bold_run(bids_directory):
    return add_run(bids_directory)


@pytest.fixture
def block_atlas(tmp_path):
    return save_image(tmp_path / "blocks.nii.gz", make_label_volume())


@pytest.fixture
def run_participant_level(run_app, bids_directory, output_directory):
    """Run the participant level, check its exit code, and return its console output."""

    def run_command(
        *options, code=0, bids_directory=bids_directory, output_directory=output_directory
    ):
        exit_code, output = run_app(bids_directory, output_directory, "participant", *options)
        assert exit_code == code, output
        assert "Traceback" not in output
        assert "unexpected" not in output
        return output

    return run_command


@pytest.fixture
def extract_blocks(run_participant_level, block_atlas):
    """Run the participant level with the six-block atlas."""
    return lambda *options, **keywords: run_participant_level(
        *options, "--atlases", block_atlas, **keywords
    )


@pytest.fixture
def run_tools(capfd):
    """Run `asd-bidsapp-tools`, check its exit code, and return its console output."""

    def run_command(*arguments, code=0):
        exit_code = tools.main(list(map(str, arguments)))
        output = "".join(capfd.readouterr())
        assert exit_code == code, output
        return output

    return run_command
