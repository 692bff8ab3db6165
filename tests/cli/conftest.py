"""Fixtures that run the command line with mocked analysis levels."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from threadpoolctl import threadpool_limits

from tests.support.resources import mock_host


@pytest.fixture
def level_mock(monkeypatch):
    """Replace the entry points of both analysis levels with one mock, and yield it."""
    run_level = mock.Mock()
    for name in ("participant", "group"):
        module = SimpleNamespace(**{f"run_{name}": run_level})
        monkeypatch.setitem(sys.modules, f"asd_bidsapp.workflows.{name}", module)
    with mock.patch.dict(os.environ), threadpool_limits():  # The command modifies both.
        yield run_level


@pytest.fixture
def parse_settings(run_app, level_mock, monkeypatch, tmp_path):
    """Return a function from an analysis level and its options to the settings on a mock host."""
    mock_host(monkeypatch, tmp_path)

    def parse_arguments(*arguments):
        assert run_app(tmp_path, tmp_path / "out", *arguments) == (0, "")
        return level_mock.call_args.args[0]

    return parse_arguments
