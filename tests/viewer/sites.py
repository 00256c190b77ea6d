"""Stores with a server before them, and what several tests of the viewer do."""

from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from tests.support.dialogue import Agent, tokens
from tests.support.product import WITTY_INSIGHT, serving, succeed
from tests.support.stories import image_part
from witty_insight.pipeline.ingest import Ingest

CASES = Path(__file__).with_name("cases")
TASK = "Read the notes and report."
ANSWER = "The codename is **heron**.\n\n| a | b |\n| - | -: |\n| 1 | 2 |\n\n```python\nprint('x')\n```"
MARKUP = (
    '"\'></title></svg></pre><script>planted()</script><img src=/planted onerror=planted()><b id="planted">'
    '\n\n![x](/planted) [x](javascript:planted()) <http://127.0.0.1/planted>\n\n```x"><planted>\n```'
)


def story(wire):
    main = Agent(wire, headers={"x-session-id": "story", "user-agent": "teller/1"})
    main.model = "gpt-4.1"
    main.user([{"type": "text", "text": "发布代号是什么？"}, image_part()]).read(
        "gone", "Error: gone", usage=tokens(3000, 0)
    )
    main.reply(None, ("task", {"prompt": TASK}), usage=tokens(3100, 2900))
    Agent(wire, "Work.").user(TASK).read("big", "line\n" * 600_000 + "THE END").reply("Found")
    main.result("Found").fail().system = "Changed."
    main.reply(ANSWER, usage=tokens(3200, 0)).user("Thanks").reply("Bye", usage=tokens(3300, 3100))
    wire.exchanges[-1] = replace(wire.exchanges[-1], losses=("9 bytes were lost.",))


class Site(NamedTuple):
    db: Path
    url: str


@contextmanager
def site_of(folder, exchanges):
    with Ingest(folder / "store.db") as ingest:
        ingest.add(exchanges)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        with serving(folder / "store.db") as url:
            yield Site(folder / "store.db", url)


def leave(page):
    """Before the server goes, or the page's polling would be an error."""
    page.goto("about:blank")


def assert_accessible(page):
    from axe_playwright_python.sync_playwright import Axe

    violations = Axe().run(page).response["violations"]
    serious = [found for found in violations if found["impact"] in ("serious", "critical")]
    assert [(found["id"], found["nodes"][0]["html"]) for found in serious] == []


def offline_file(db, id, folder):
    succeed(
        [*WITTY_INSIGHT, "export", "session", id, "--format", "html", "-o", folder / "run.html", "--db", db]
    )
    return (folder / "run.html").as_uri()


def top_of(locator):
    return locator.evaluate("(element) => Math.round(element.getBoundingClientRect().top)")
