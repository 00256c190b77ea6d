"""Counts that add up over sessions: by call, and by tool."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.insights.steps import conversations, is_call, model_of, pause_ms, time_of, tool_uses
from witty_insight.insights.tokens import Breakdown
from witty_insight.model.gaps import is_uncounted, is_unpriced
from witty_insight.model.json_text import Json
from witty_insight.pricing.charge import DIGITS

Dimension = Literal["session", "agent", "role", "model", "tool", "day", "host"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
# Every time zone's midnight is on one of these.
BUCKET_SECONDS = 900


class Counts(NamedTuple):
    """None is "not known", and adds as nothing."""

    calls: int
    failed_calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    duration_ms: float | None
    timed_calls: int
    first_token_ms: float | None
    streamed_calls: int
    uncounted_calls: int = 0


class Tally(NamedTuple):
    bucket: int
    """The start of its quarter of an hour, in Unix seconds."""
    model: str
    tool: str
    """Empty for the counts of model calls."""
    role: str
    counts: Counts


class Totals(NamedTuple):
    usage: list[tuple[str, str, Counts]]
    """By agent and model, in the order in which they were first seen."""
    sessions: int
    incomplete_sessions: int
    findings: dict[str, int]
    misses: int | None
    """A fleet does not know."""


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
        cost_usd=None if counts.cost_usd is None else round(counts.cost_usd, DIGITS),
        unpriced_calls=counts.unpriced_calls,
        mean_duration_ms=_mean(counts.duration_ms, counts.timed_calls),
        mean_time_to_first_token_ms=_mean(counts.first_token_ms, counts.streamed_calls),
        estimated=estimated,
        uncounted_calls=counts.uncounted_calls,
    )


def _mean(sum_ms: float | None, count: int) -> int | None:
    return round(sum_ms / count) if sum_ms is not None and count else None


def added(counts: list[Counts]) -> Counts:
    columns = ([value for value in column if value is not None] for column in zip(*counts, strict=True))
    return Counts._make(sum(known) if known else None for known in columns)


def tallies(document: Json, tokens: Breakdown) -> list[Tally]:
    found: dict[tuple[int, str, str, str], list[Counts]] = defaultdict(list)
    for step, tool, counts in _counts(document, tokens):
        bucket = int(time_of(step).timestamp()) // BUCKET_SECONDS * BUCKET_SECONDS
        role = step["extra"].get("role") or f"({step['extra']['thread']})"
        found[bucket, model_of(step), tool, role].append(counts)
    return [Tally(*key, added(counts)) for key, counts in found.items()]


def _counts(document: Json, tokens: Breakdown) -> Iterator[tuple[Json, str, Counts]]:
    profile = profile_of(document)
    shares = {
        (part.step_id, part.tool_call_id): part for part in tokens.parts if part.category == "tool_result"
    }
    for steps in conversations(document).values():
        calls = [step for step in steps if is_call(step)]
        lacks_counts = int(any(map(is_uncounted, calls)))
        for step, following in zip(calls, [*calls[1:], None], strict=False):
            yield step, "", _of_call(step)
            same_trace = following is not None and following["extra"]["trace_id"] == step["extra"]["trace_id"]
            ran_ms = (
                pause_ms(step, following)
                if following and same_trace and "duration_ms" in step["extra"]
                else None
            )
            for use in tool_uses(step):
                share = shares.pop((step["step_id"], use.id), None)
                sent, cost = (share.tokens, share.cost_usd) if share else (None, None)
                unpriced, timed = int(bool(sent) and cost is None), int(ran_ms is not None)
                failed = int(has_failed(use, profile))
                counts = Counts(1, failed, sent, None, None, None, cost, unpriced, ran_ms, timed, None, 0)
                yield step, use.name or "(in text)", counts._replace(uncounted_calls=lacks_counts)


def _of_call(step: Json) -> Counts:
    metrics, extra = step.get("metrics", {}), step["extra"]
    return Counts(
        calls=extra.get("llm_call_count", 1),
        failed_calls=int("error" in extra),
        prompt_tokens=metrics.get("prompt_tokens"),
        completion_tokens=metrics.get("completion_tokens"),
        cached_tokens=metrics.get("cached_tokens"),
        cache_write_tokens=metrics.get("extra", {}).get("cache_write_tokens"),
        cost_usd=metrics.get("cost_usd"),
        unpriced_calls=int(is_unpriced(step)),
        duration_ms=extra.get("duration_ms"),
        timed_calls=int("duration_ms" in extra),
        first_token_ms=extra.get("time_to_first_token_ms"),
        streamed_calls=int("time_to_first_token_ms" in extra),
        uncounted_calls=int(is_uncounted(step)),
    )
