"""Calls that paid in full for a prompt which the call before had already sent."""

from dataclasses import dataclass

from witty_insight.model.finding import Finding, finding
from witty_insight.model.json_text import dumps
from witty_insight.model.step import Step
from witty_insight.pricing.cache_rules import CacheRules, SeenCache, minutes_between, paid_minutes
from witty_insight.pricing.cost import cost_of
from witty_insight.pricing.prices import Prices

# A smaller loss is not worth a finding.
SMALLEST_LOSS = 1024
# Less than half of a prompt is reported only from this size, and with a change to blame.
LARGE_LOSS = 10_000
_STATED_CAUSES = {
    "model_changed": "model",
    "tools_changed": "tools",
    "system_changed": "system",
    "messages_changed": "history",
}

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
    "request": ("the request changed", "Keep the settings and the earlier input the same in every call."),
    "maybe_idle": ("the cache may have expired", "Its lifetime is not known; give it in your price file."),
    "idle": ("the cache had expired", "Call again sooner, or ask the provider to keep the cache longer."),
    "unknown": (
        "the prompt only grew",
        "Check whether a setting such as thinking changed, the cache key, and whether a gateway spreads the calls.",
    ),
    "unseen": ("the transcript does not show why", "Record the agent with `run`, which shows what changed."),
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
        self._seen = SeenCache()
        self._paid_minutes: int | None = None
        self.latest: Break | None = None
        """What the latest call lost by itself."""

    def add(self, step: Step) -> Break | None:
        """Returns the run that the call begins or continues."""
        self.latest, previous, run = None, self._previous, self._run
        if step.usage.prompt_tokens is None:
            return None
        if previous and (cacheable := _cacheable(previous, step)):
            self.latest = _break(step, cacheable, *self._cause(previous, step), self._prices)
        new, self._paid_minutes = self.latest, paid_minutes(step, self._paid_minutes)
        self._seen.add(step, previous)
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

    def _cause(self, previous: Step, step: Step) -> tuple[str, str]:
        """With its evidence. An edit is not to blame where the cache had expired anyway."""
        change, stated, pause = step.call.prompt_change, step.call.cache_miss, minutes_between(previous, step)
        known = self._prices.cache_rules(step.model, step.call.url)
        rules = self._seen.completed(known) or CacheRules(model="*")
        minutes, after = (
            self._paid_minutes or rules.minutes,
            f"It began {pause * 60:,.0f} s after the call before",
        )
        edit = f"{dumps(change.before)} became {dumps(change.after)}" if change else ""
        if previous.model != step.model:
            return "model", f"{previous.model} became {step.model}"
        if pause > minutes and (known or self._paid_minutes) and not (change and _kept_much(previous, step)):
            return "idle", f"{after}, with a lifetime of {minutes:,} min"
        if stated.endswith("_changed"):
            cause = _STATED_CAUSES.get(
                stated, change.where if change and stated == "input_changed" else "request"
            )
            return cause, "; ".join(filter(None, (f"The provider says {stated}", edit)))
        if change:
            return change.where, edit
        if (before := _settings(previous)) != (now := _settings(step)):
            return "request", f"{dumps(before)} became {dumps(now)}"
        if "transcript" in (previous.call.recorded_through, step.call.recorded_through) and pause <= minutes:
            return "unseen", after
        return "maybe_idle" if pause > minutes else "unknown", after


def _settings(step: Step) -> dict[str, str]:
    """Those that have a cache of their own."""
    billing = step.metrics.billing
    named = {"reasoning": step.reasoning_effort, "speed": billing.speed, "service_tier": billing.service_tier}
    return {name: value for name, value in named.items() if value}


def _kept_much(previous: Step, step: Step) -> bool:
    """A cache that still has most of the conversation has outlived the pause."""
    return (step.usage.cached_tokens or 0) > (previous.usage.prompt_tokens or 0) / 2


def _cacheable(previous: Step, step: Step) -> int:
    """The tokens that could have been read from the cache, or 0 if too few of them were missed."""
    before, now, change = previous.usage, step.usage, step.call.prompt_change
    was_in_use = bool(before.cached_tokens or before.cache_write_tokens)
    # Some providers leave out a count of 0, but one that never gave a count may have no cache.
    if step.call.compacted or not (was_in_use or (change and now.cached_tokens is not None)):
        return 0
    cacheable = min(before.prompt_tokens or 0, now.prompt_tokens or 0)
    if before.cache_write_tokens is not None and was_in_use:
        # Where the agent marks what to cache, what it did not mark was not lost.
        cacheable = min(cacheable, (before.cached_tokens or 0) + before.cache_write_tokens)
    lost = cacheable - (now.cached_tokens or 0)
    is_large = lost >= max(SMALLEST_LOSS, min(cacheable / 2, LARGE_LOSS) if change else cacheable / 2)
    return cacheable if is_large else 0


def _break(step: Step, cacheable: int, cause: str, evidence: str, prices: Prices) -> Break:
    now = step.usage
    lost = cacheable - (now.cached_tokens or 0)
    evidence += f"; {now.cached_tokens or 0:,} of {now.prompt_tokens:,} tokens were cached"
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
