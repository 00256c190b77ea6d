"""Calls that paid in full for a prompt which the call before had already sent."""

from dataclasses import dataclass

from witty_insight.model.finding import Finding, finding
from witty_insight.model.json_text import dumps
from witty_insight.model.step import Step
from witty_insight.pricing.cost import cost_of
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


@dataclass(eq=False)
class Break:
    """A run of calls that missed the cache for one cause. It is one finding."""

    step: Step
    cause: str
    evidence: str
    tokens: int
    cost: float
    later_calls: int = 0

    def findings(self) -> list[Finding]:
        why, advice = _CAUSES[self.cause]
        more = f", here and in the next {self.later_calls} call(s)" if self.later_calls else ""
        summary = f"The cache missed: {why}{more}"
        return [finding("cache_break", self.step, summary, self.evidence, advice, self.tokens, self.cost)]


class Breaks:
    """Takes one conversation's calls."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._previous: Step | None = None
        self._run: Break | None = None

    def add(self, step: Step) -> Break | None:
        """Returns the run that the call begins or continues."""
        if step.usage.prompt_tokens is None:
            return None
        new, run = _break(self._previous, step, self._prices) if self._previous else None, self._run
        if new and run and new.cause == run.cause:
            run.tokens, run.cost, run.later_calls = (
                run.tokens + new.tokens,
                run.cost + new.cost,
                run.later_calls + 1,
            )
        else:
            self._run = new
        self._previous = step
        return self._run


def _break(previous: Step, step: Step, prices: Prices) -> Break | None:
    before, now, change = previous.usage, step.usage, step.call.prompt_change
    was_in_use = bool(before.cached_tokens or before.cache_write_tokens)
    # Some providers leave out a count of 0, but one that never gave a count may have no cache.
    if step.call.compacted or not (was_in_use or (change and now.cached_tokens is not None)):
        return None
    cacheable = min(before.prompt_tokens or 0, now.prompt_tokens or 0)
    if before.cache_write_tokens is not None and was_in_use:
        # Where the agent marks what to cache, what it did not mark was not lost.
        cacheable = min(cacheable, (before.cached_tokens or 0) + before.cache_write_tokens)
    lost = cacheable - (now.cached_tokens or 0)
    if lost < max(SMALLEST_LOSS, min(cacheable / 2, LARGE_LOSS) if change else cacheable / 2):
        return None
    counts = f"{now.cached_tokens or 0:,} of {now.prompt_tokens:,} tokens were cached"
    if previous.model != step.model:
        cause, evidence = "model", f"{previous.model} became {step.model}; {counts}"
    elif change:
        cause, evidence = change.where, f"{dumps(change.before)} became {dumps(change.after)}; {counts}"
    else:
        pause = previous.pause_ms(step)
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
    return Break(step, cause, evidence, lost, max(0.0, paid - ideal) if paid and ideal is not None else 0.0)
