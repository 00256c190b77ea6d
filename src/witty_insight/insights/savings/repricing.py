"""Prices a conversation's calls again, as they would have been after some changes."""

from collections.abc import Set
from typing import NamedTuple

from witty_insight.insights.savings.layout import Prompt, SavingKind
from witty_insight.model.call import Usage
from witty_insight.pricing.cache_rules import HOUR_MINUTES, minutes_between
from witty_insight.pricing.cost import cost_of
from witty_insight.pricing.prices import Prices


class Bill(NamedTuple):
    tokens: int
    cached_tokens: int
    usd: float | None
    """Of the calls that have a price."""


def bill(prompts: list[Prompt], changes: Set[SavingKind], prices: Prices) -> Bill:
    tokens, cached, costs = 0, 0, []
    for prompt in prompts:
        size, read, written = _counts(prompt, changes)
        usage = prompt.step.usage
        share = written / usage.cache_write_tokens if usage.cache_write_tokens else 0
        hour = written if _is_lengthened(prompt, changes) else int((usage.cache_write_1h_tokens or 0) * share)
        cost = cost_of(
            prompt.step,
            prices,
            prompt_tokens=size,
            cached_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=hour,
            cache_write_12h_tokens=int((usage.cache_write_12h_tokens or 0) * share),
        )
        tokens, cached = tokens + size, cached + read
        costs += [] if cost is None else [cost]
    return Bill(tokens, cached, sum(costs) if costs else None)


def _counts(prompt: Prompt, changes: Set[SavingKind]) -> tuple[int, int, int]:
    """The tokens of the prompt, those that are read from the cache, and those that are written to it."""
    usage, rules = prompt.step.usage, prompt.rules
    size, read = usage.prompt_tokens or 0, usage.cached_tokens or 0
    stored = read + (usage.cache_write_tokens or 0)
    is_steadied = prompt.is_disturbed and "stable_prefix" in changes
    is_marked = bool(rules and rules.needs_marks and "enable_cache" in changes)
    # Where all was marked already, a miss has another cause.
    is_marked &= not (prompt.previous and is_stored_whole(prompt.previous.usage))
    is_lengthened = _is_lengthened(prompt, changes)
    if rules and (is_steadied or is_marked or is_lengthened):
        alive = _alive(prompt, HOUR_MINUTES if is_lengthened else rules.minutes)
        if rules.needs_marks and not is_marked:
            # Only what the agent marked was in the cache.
            alive = min(alive, stored)
        read = max(read, rules.hit(alive) if is_steadied or not prompt.is_disturbed else 0)
        stored = max(read, stored, rules.hit(size) if is_marked else 0)
    cuts: dict[float, float] = {}
    for cut in prompt.cuts:
        if cut.kind in changes:
            cuts[cut.end] = max(cut.tokens, cuts.get(cut.end, 0))

    def left_of(place: int) -> int:
        gone = sum(min(tokens, max(0, place - end + tokens)) for end, tokens in cuts.items())
        return max(0, round(place - gone))

    def cached_of(place: int) -> int:
        left = left_of(place)
        return 0 if rules and left < rules.shortest <= place else left

    return left_of(size), cached_of(read), cached_of(stored) - cached_of(read)


def is_stored_whole(usage: Usage) -> bool:
    return (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0) > 0.95 * (usage.prompt_tokens or 0)


def _is_lengthened(prompt: Prompt, changes: Set[SavingKind]) -> bool:
    rules = prompt.rules
    return bool("longer_cache" in changes and rules and rules.needs_marks and rules.minutes < HOUR_MINUTES)


def _alive(prompt: Prompt, minutes: int) -> int:
    """How much of the prompt the call before could have left in the cache."""
    step, previous = prompt.step, prompt.previous
    if previous is None or previous.model != step.model:
        return 0
    return previous.usage.prompt_tokens or 0 if minutes_between(previous, step) < minutes else 0
