"""Headless browsers for the tests of HTML reports."""

import shutil
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest
from marionette_driver.marionette import Marionette
from playwright.sync_api import sync_playwright


@contextmanager
def open_report(report):
    """Yield the page, then assert no external requests, console messages or broken images."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        console_messages, requests = [], []
        page.on("console", lambda message: console_messages.append(message.text))
        page.on("pageerror", console_messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        yield page
        assert console_messages == []
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def expand_details(page):
    page.eval_on_selector_all(
        "details", "elements => elements.forEach(element => element.open = true)"
    )


class Tab(NamedTuple):
    """The navigation commands that both browsers provide."""

    open: Callable[[str], object]
    evaluate: Callable[[str], object]
    go_back: Callable[[], object]
    reload: Callable[[], object]


@contextmanager
def open_chromium():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        yield Tab(page.goto, page.evaluate, page.go_back, page.reload)


@contextmanager
def open_firefox():
    """Open Firefox through Marionette, because Playwright needs its own build of Firefox."""
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as log_directory, ExitStack() as stack:
        # Marionette deletes an existing log file, so as root it would delete `os.devnull`.
        client = Marionette(bin=firefox, port=port, headless=True, gecko_log=log_directory)
        stack.callback(client.cleanup)
        client.start_session()

        def evaluate(expression):
            return client.execute_script(f"return {expression}", sandbox=None)

        yield Tab(client.navigate, evaluate, client.go_back, client.refresh)
