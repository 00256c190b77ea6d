"""A test that uses `page` also fails on a console error, or on a request to another place."""

import re
from contextlib import ExitStack

import pytest

from tests.support.browser import chromium
from tests.support.commands import witty
from tests.support.dialogue import Agent, Wire
from tests.viewer.sites import leave, site_of, story


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    wire = Wire()
    for number in range(54):
        Agent(wire, headers={"user-agent": "filler/1"}).user(f"Filler {number}").reply("A")
    long = Agent(wire, headers={"x-session-id": "long"}).user("A long run")
    for number in range(120):
        long.read(f"file{number}", f"content{number}")
    log = Agent(wire, headers={"x-session-id": "log"}).user("Read the log")
    log.read("log", "line\n" * 200 + "needle\n" + "line\n" * 200).reply("A")
    story(wire)
    with site_of(tmp_path_factory.mktemp("site"), wire.exchanges) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    page = browser.new_page()
    page.troubles = []
    page.on("console", lambda message: message.type == "error" and page.troubles.append(message.text))
    page.on("pageerror", lambda error: page.troubles.append(str(error)))
    page.on("request", lambda request: not is_ours(request.url) and page.troubles.append(request.url))
    yield page
    troubles = list(page.troubles)
    page.close()
    assert troubles == []


def is_ours(url):
    return re.match(r"http://127\.0\.0\.1:\d+/|file:|data:", url) and not url.endswith("/planted")


@pytest.fixture
def serve(page, tmp_path):
    """Serves a new store of these facts and files."""
    with ExitStack() as stack:

        def start(facts=(), files=()):
            site = stack.enter_context(site_of(tmp_path, facts))
            stack.callback(leave, page)
            for file in files:
                witty("import", file, "--db", site.db)
            return site

        yield start
