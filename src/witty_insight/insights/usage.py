"""Counts that add up over sessions: by call, and by tool."""

from collections.abc import Callable
from functools import reduce

from msgspec import Struct

from witty_insight.insights.tokens import SentPrompt
from witty_insight.model.counts import BUCKET_SECONDS, Counts, Tally
from witty_insight.model.step import COST_DIGITS, Step, ToolUse

_Key = tuple[int, str, str, str]
_UNNAMED = "(in text)"


class UsageRow(Struct, frozen=True, kw_only=True):
    key: str
    calls: int
    failed_calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    cache_hit_rate: float | None
    cost_usd: float | None
    unpriced_calls: int
    mean_duration_ms: int | None
    mean_time_to_first_token_ms: int | None
    estimated: bool
    """True for a tool: its tokens and cost are its results' share of the prompts that sent them."""
    uncounted_calls: int
    """Those whose tokens the totals lack. For a tool, those in a conversation that has such calls."""


def usage_row(key: str, counts: Counts, *, estimated: bool = False) -> UsageRow:
    cached, prompt = counts.cached_tokens, counts.prompt_tokens
    return UsageRow(
        key=key,
        calls=counts.calls,
        failed_calls=counts.failed_calls,
        prompt_tokens=prompt,
        completion_tokens=counts.completion_tokens,
        cached_tokens=cached,
        cache_write_tokens=counts.cache_write_tokens,
        cache_hit_rate=round(cached / prompt, 4) if cached is not None and prompt else None,
        cost_usd=None if counts.cost_usd is None else round(counts.cost_usd, COST_DIGITS),
        unpriced_calls=counts.unpriced_calls,
        mean_duration_ms=_mean(counts.duration_ms, counts.timed_calls),
        mean_time_to_first_token_ms=_mean(counts.first_token_ms, counts.streamed_calls),
        estimated=estimated,
        uncounted_calls=counts.uncounted_calls,
    )


def _mean(sum_ms: float | None, count: int) -> int | None:
    return round(sum_ms / count) if sum_ms is not None and count else None


def added(counts: list[Counts]) -> Counts:
    return reduce(lambda a, b: Counts._make(map(_sum, a, b)), counts)


def dearest_first(row: tuple[str, Counts]) -> tuple[object, ...]:
    key, sums = row
    cost, tokens = sums.cost_usd, sums.prompt_tokens
    return cost is None, -(cost or 0), tokens is None, -(tokens or 0), key


class Tallies:
    """A tool's call is counted where it was made, and the tokens of its result wherever they were sent."""

    def __init__(self, is_counted: Callable[[Step], bool] = lambda step: True) -> None:
        self._is_counted = is_counted
        self._counts: dict[_Key, Counts] = {}
        self._result_tokens: dict[_Key, float] = {}
        self.changed: dict[_Key, None] = {}

    def changes(self) -> list[Tally]:
        tallies = []
        for key in self.changed:
            counts, tokens = self._counts[key], self._result_tokens.get(key)
            tallies.append(
                Tally(*key, counts if tokens is None else counts._replace(prompt_tokens=round(tokens)))
            )
        return tallies

    def add_call(self, step: Step, previous: Step | None, sent: SentPrompt | None) -> None:
        """`previous` is the call before it in its conversation and trace, whose tools ran in between."""
        call, usage = step.call, step.usage
        if call.replayed:
            return
        own = Counts(
            calls=call.llm_call_count,
            failed_calls=int(bool(call.error)),
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
            cached_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cost_usd=step.metrics.cost_usd,
            unpriced_calls=int(step.is_unpriced),
            duration_ms=call.duration_ms,
            timed_calls=int(call.duration_ms is not None),
            first_token_ms=call.time_to_first_token_ms,
            streamed_calls=int(call.time_to_first_token_ms is not None),
            uncounted_calls=int(step.is_uncounted),
        )
        self._add(step, "", own)
        if previous and previous.call.duration_ms is not None:
            for use in previous.uses:
                if (took_ms := previous.tool_ms(use, step)) is not None:
                    self.add_use(previous, use, Counts(duration_ms=took_ms, timed_calls=1))
        for name, (tokens, cost) in sent.results.items() if sent else ():
            unpriced = sent.first_sent.count(name) if sent and cost is None else 0
            if key := self._add(step, name or _UNNAMED, Counts(cost_usd=cost, unpriced_calls=unpriced)):
                self._result_tokens[key] = self._result_tokens.get(key, 0) + tokens

    def add_use(self, step: Step, use: ToolUse, counts: Counts) -> None:
        if not step.call.replayed:
            self._add(step, use.name or _UNNAMED, counts)

    def _add(self, step: Step, tool: str, counts: Counts) -> _Key | None:
        if not self._is_counted(step):
            return None
        bucket = int(step.time.timestamp()) // BUCKET_SECONDS * BUCKET_SECONDS
        key = bucket, step.model, tool, step.call.role or f"({step.thread})"
        known = self._counts.get(key)
        self._counts[key] = Counts._make(map(_sum, known, counts)) if known else counts
        self.changed[key] = None
        return key


def _sum(a: float | None, b: float | None) -> float | None:
    return b if a is None else a if b is None else a + b
