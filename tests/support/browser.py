"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager
from importlib.util import find_spec

from tests.support.parts import require


def expect(actual):
    """Playwright's own, imported late because the quick tier collects the browser's tests without it."""
    from playwright import sync_api

    sync_api.expect.set_options(timeout=30_000)
    return sync_api.expect(actual)


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "Chromium is not installed")
    require(find_spec("playwright"), "Playwright is not installed: run scripts/setup --all")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield browser
        browser.close()
