"""How soon a long session shows its first screen, against a short one, and how soon its last step."""

import os
import random

from bench.pairs import Cost, compared, interleave
from tests.support.browser import chromium
from tests.support.dialogue import Agent, Wire, tokens
from tests.support.product import WITTY_INSIGHT, serving, succeed
from witty_insight.pipeline.ingest import Ingest

SIZES = (20, 2000)
PAINTED = "performance.getEntriesByName('first-contentful-paint')[0]?.startTime"
TO_THE_END = """addEventListener("DOMContentLoaded", function look() {
    scrollTo(0, document.body.scrollHeight);
    const isThere = document.getElementById("LAST")?.getBoundingClientRect().top < innerHeight;
    requestAnimationFrame(isThere ? () => (window.reached = performance.now()) : look);
})"""


def fill(path):
    rng = random.Random(1)
    with Ingest(path) as ingest:
        for steps in SIZES:
            agent = Agent(Wire(str(steps)), headers={"x-session-id": f"of-{steps}-steps"})
            agent.model = "gpt-4.1"
            for number in range(steps - 1):
                if number % 50 == 0:
                    agent.user(f"Query {number}")
                else:
                    agent.read(
                        f"file{number}", rng.randbytes(100).hex(" "), usage=tokens(100 * number, 99 * number)
                    )
                    ingest.add([agent.wire.exchanges.pop()])
    succeed([*WITTY_INSIGHT, "list", "--db", path])


def load(browser, url, steps):
    """Seconds until the first screen is painted with its steps, and until End has brought the last step into view."""
    page = browser.new_page()
    page.add_init_script(TO_THE_END.replace("LAST", f"step-{steps}"))
    page.goto(f"{url}/sessions/of-{steps}-steps", wait_until="commit")
    page.wait_for_function(f"() => window.reached && {PAINTED}", timeout=120_000)
    parsed = "performance.getEntriesByType('navigation')[0].domInteractive"
    times = page.evaluate(f"[Math.max({PAINTED}, {parsed}), window.reached]")
    page.close()
    return [Cost(milliseconds / 1000, 0) for milliseconds in times]


def first_visit(browser, path):
    """The server has shown another session, and has yet to read this one."""
    with serving(path) as url:
        load(browser, url, SIZES[0])
        return load(browser, url, SIZES[1])


def first_screen(folder, count, scaled):
    with chromium() as browser:
        os.environ["XDG_CONFIG_HOME"] = str(folder)
        fill(path := folder / "store.db")
        with serving(path) as url:
            pairs = interleave(*(lambda steps=steps: load(browser, url, steps) for steps in SIZES), 2 * count)
        first_visits = [first_visit(browser, path) for _ in range(count)]
    screens = [(short[0], long[0]) for short, long in pairs]
    compared(
        f"The viewer's first screen with {SIZES[1]:,} steps, against {SIZES[0]}: wall",
        screens,
        "wall",
        most=2,
    )
    for visit, costs in (("a later", [long for _, long in pairs]), ("the first", first_visits)):
        compared(f"Its last step against its first screen, on {visit} visit: wall", costs, "wall", most=2)
