"""What went wrong in a session, and what it wasted. docs/findings.md gives each rule."""

from msgspec.structs import replace

from witty_insight.insights.findings import cache, calls, tools
from witty_insight.insights.findings.finding import Finding
from witty_insight.insights.findings.results import profile_of
from witty_insight.insights.steps import conversations, is_call
from witty_insight.insights.tokens import Breakdown
from witty_insight.model.json_text import Json
from witty_insight.pricing.prices import Prices


def find(document: Json, tokens: Breakdown, prices: Prices) -> list[Finding]:
    """In the order of their steps."""
    found = [*tools.oversized_inputs(document, tokens), *calls.crashes(document)]
    profile = profile_of(document)
    for steps in conversations(document).values():
        made = [step for step in steps if is_call(step)]
        found += [*tools.errors(made, profile), *tools.loops(made, profile)]
        found += [*calls.failures(made), *calls.truncations(made)]
        found += cache.breaks(made, prices)
    found.sort(key=lambda one: (one.step_id, one.kind))
    return [replace(one, session_id=document["session_id"]) for one in found]
