"""Calls that paid in full for a prompt which the call before had already sent."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from witty_insight.insights.findings.finding import Finding, finding
from witty_insight.insights.steps import model_of, pause_ms
from witty_insight.model.json_text import Json, dumps
from witty_insight.pricing.cost import cost_of, usage_of
from witty_insight.pricing.prices import Prices

# No provider caches a shorter prompt.
SMALLEST_LOSS = 1024
# Less than half of a prompt is reported only from this size, and with a change to blame.
LARGE_LOSS = 10_000
EXPIRY_MS = 5 * 60_000

_CAUSES = {
    "tools": ("the tool definitions changed", "Offer the same tools, in the same order, in every call."),
    "system": (
        "the system prompt changed",
        "Keep the system prompt fixed, and put what changes in the last message.",
    ),
    "history": (
        "an earlier message changed",
        "Only add to the history; trim it seldom, and by a lot at once.",
    ),
    "model": ("the model changed", "Each model has a cache of its own, so change models seldom."),
    "idle": ("the cache had expired", "Call again sooner, or ask the provider to keep the cache longer."),
    "unknown": (
        "the prompt only grew",
        "Check the cache markers and key, and whether a gateway spreads calls over servers.",
    ),
}


class _Break(NamedTuple):
    step: Json
    cause: str
    evidence: str
    tokens: int
    cost: float


def breaks(calls: list[Json], prices: Prices) -> Iterator[Finding]:
    """Takes one conversation's calls. A run of breaks with one cause is one finding."""
    measured = [step for step in calls if "prompt_tokens" in step.get("metrics", {})]
    found = (_break(previous, step, prices) for previous, step in pairwise(measured))
    for cause, run in groupby(found, key=lambda one: one.cause if one else ""):
        if cause:
            first, *others = same = [one for one in run if one]
            why, advice = _CAUSES[cause]
            summary = f"The cache missed: {why}" + (
                f", here and in the next {len(others)} call(s)" if others else ""
            )
            tokens, cost = sum(one.tokens for one in same), sum(one.cost for one in same)
            yield finding("cache_break", first.step, summary, first.evidence, advice, tokens, cost)


def _break(previous: Json, step: Json, prices: Prices) -> _Break | None:
    before, now = usage_of(previous), usage_of(step)
    change = step["extra"].get("prompt_change")
    was_in_use = bool(before.cached_tokens or before.cache_write_tokens)
    # Some providers leave out a count of 0, but one that never gave a count may have no cache.
    if step["extra"].get("compacted") or not (was_in_use or (change and now.cached_tokens is not None)):
        return None
    cacheable = min(before.prompt_tokens or 0, now.prompt_tokens or 0)
    if before.cache_write_tokens is not None and was_in_use:
        # Where the agent marks what to cache, what it did not mark was not lost.
        cacheable = min(cacheable, (before.cached_tokens or 0) + before.cache_write_tokens)
    lost = cacheable - (now.cached_tokens or 0)
    if lost < max(SMALLEST_LOSS, min(cacheable / 2, LARGE_LOSS) if change else cacheable / 2):
        return None
    counts = f"{now.cached_tokens or 0:,} of {now.prompt_tokens:,} tokens were cached"
    if model_of(previous) != model_of(step):
        cause, evidence = "model", f"{model_of(previous)} became {model_of(step)}; {counts}"
    elif change:
        cause, evidence = (
            change["where"],
            f"{dumps(change['before'])} became {dumps(change['after'])}; {counts}",
        )
    else:
        pause = pause_ms(previous, step)
        cause, evidence = (
            "idle" if pause > EXPIRY_MS else "unknown",
            f"After a pause of {pause / 1000:,.0f} s, {counts}",
        )
    writes = max(0, (now.cache_write_tokens or 0) - lost)
    hour_writes = min(writes, now.cache_write_1h_tokens or 0)
    ideal = cost_of(
        step,
        prices,
        cached_tokens=cacheable,
        cache_write_tokens=writes,
        cache_write_1h_tokens=hour_writes,
        cache_write_12h_tokens=min(writes - hour_writes, now.cache_write_12h_tokens or 0),
    )
    paid = cost_of(step, prices)
    return _Break(step, cause, evidence, lost, max(0.0, paid - ideal) if paid and ideal is not None else 0.0)
