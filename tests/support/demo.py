"""What a recording of the demo must hold."""

import json
import shlex

from tests.support.harbor import assert_valid_atif
from tests.support.product import results, steps, succeed
from witty_insight.demo.story import FILES, QUERIES, SUBAGENT_TURNS, TASK, TURNS


def suggested_export(stderr, **options):
    """Runs the command with which the demo ends."""
    command = shlex.split(stderr.splitlines()[-2].partition("see the demo: ")[2])
    return json.loads(succeed(command, **options).stdout)


def assert_demo_story(document):
    assert_valid_atif(document)
    assert document["extra"]["complete"], document.get("notes")
    assert [step["message"] for step in steps(document, "user")] == [QUERIES[0], TASK, QUERIES[1]]
    told = steps(document, "agent")
    script = [
        *((t, "main") for t in TURNS[:3]),
        *((t, "subagent") for t in SUBAGENT_TURNS),
        *((t, "main") for t in TURNS[3:]),
    ]
    assert [(s["message"], s.get("reasoning_content", ""), s["extra"]["thread"]) for s in told] == [
        (turn.text, turn.reasoning, thread) for turn, thread in script
    ]
    failure, sales, listing, prices, report, refunds, written = (content for _, content in results(document))
    assert [sales, prices, refunds] == [FILES[f"{name}.csv"] for name in ("sales", "prices", "refunds")]
    assert (failure[:6], listing.split(), report) == ("Error:", sorted(FILES), SUBAGENT_TURNS[-1].text)
    assert written.endswith("to report.md.")
    if document["extra"]["processes"][0].get("effects_recorded"):
        (effect,) = (
            one for step in told for some in step["extra"].get("effects", {}).values() for one in some
        )
        assert (effect["action"], effect["path"].rpartition("/")[2]) == ("created", "report.md")
    # The cache is cold at first, for the sub-agent, and when the clock in the system prompt moves.
    assert [bool(step["metrics"]["cached_tokens"]) for step in told] == [
        False,
        True,
        True,
        False,
        True,
        True,
        False,
        True,
    ]
