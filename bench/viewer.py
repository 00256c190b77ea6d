"""How soon a long session shows its first screen, against a short one."""

import os
import random

from bench.pairs import Cost, compared, interleave
from tests.support.browser import chromium
from tests.support.dialogue import Agent, Wire, tokens
from tests.support.product import WITTY_INSIGHT, serving, succeed
from witty_insight.pipeline.ingest import Ingest

SIZES = (20, 2000)
PAINTED = "performance.getEntriesByName('first-contentful-paint')[0]?.startTime"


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
    """Seconds until the first screen is painted with its steps, and until the last step is there."""
    page = browser.new_page()
    page.goto(f"{url}/sessions/of-{steps}-steps", wait_until="commit")
    parsed = "performance.getEntriesByType('navigation')[0].domInteractive"
    page.wait_for_function(f"() => {PAINTED} && {parsed} && document.getElementById('step-10')")
    first = page.evaluate(f"Math.max({PAINTED}, {parsed})")
    page.wait_for_selector(f"#step-{steps}", state="attached", timeout=120_000)
    whole = page.evaluate("performance.now()")
    page.close()
    return first / 1000, whole / 1000


def first_screen(folder, count, scaled):
    with chromium() as browser:
        os.environ["XDG_CONFIG_HOME"] = str(folder)
        fill(path := folder / "store.db")
        with serving(path) as url:
            pairs = interleave(*(lambda steps=steps: load(browser, url, steps) for steps in SIZES), 2 * count)
    for at, (name, target) in enumerate((("first screen", {"most": 2}), ("last step", {}))):
        costs = [(Cost(short[at], 0), Cost(long[at], 0)) for short, long in pairs]
        compared(
            f"The viewer's {name} with {SIZES[1]:,} steps, against {SIZES[0]}: wall", costs, "wall", **target
        )
