"""The system's Chromium, driven by Playwright, and its Firefox."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count

from websockets.sync.client import connect

from tests.support.parts import require
from tests.support.product import bare_environment, eventually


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


class Firefox:
    """Playwright drives only its own build of Firefox, so this speaks WebDriver BiDi, for two of its methods."""

    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self._ask("session.new", capabilities={})
        self._context = self._ask("browsingContext.getTree")["contexts"][0]["context"]

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        code = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        done = self._ask(
            "script.evaluate", expression=code, target={"context": self._context}, awaitPromise=True
        )
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])

    def _ask(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        answer = json.loads(self._socket.recv(timeout=120))
        assert answer["type"] == "success", answer
        return answer["result"]


@contextmanager
def firefox(folder):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    require(path, "Firefox is not installed")
    (profile := folder / "firefox").mkdir()
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=bare_environment(folder), **quiet) as process:
        try:
            announced = profile / "WebDriverBiDiServer.json"
            eventually(lambda: announced.exists() and announced.read_text())
            port = json.loads(announced.read_text())["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=120) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
