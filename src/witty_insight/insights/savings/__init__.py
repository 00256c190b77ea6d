"""What to change in an agent, and what each change would have saved in the recorded calls."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from typing import get_args

from msgspec import Struct

from witty_insight.insights.savings.advice import advice
from witty_insight.insights.savings.layout import Prompt, SavingKind, conversations
from witty_insight.insights.savings.repricing import Bill, bill
from witty_insight.model.trajectory import Trajectory
from witty_insight.pricing.prices import Prices

KINDS: tuple[SavingKind, ...] = get_args(SavingKind)
SMALLEST_TOKENS = 1000
_OF_THE_CACHE = ("enable_cache", "stable_prefix")
_SERVER = re.compile(r"(?:mcp__)?(.+?)__|mcp_([^_]+)_")


class ToolSaving(Struct, kw_only=True, omit_defaults=True):
    """The part of a saving that is due to one tool, or to one MCP server."""

    name: str
    tokens: int
    usd: float | None = None


class Saving(Struct, kw_only=True, omit_defaults=True):
    kind: SavingKind
    tokens: int
    """The prompt tokens that would not be sent or, for the cache, would be read from it."""
    usd: float | None = None
    """What this change saves by itself."""
    usd_in_total: float | None = None
    """What it saves together with the others. These add up with no overlap."""
    change: str
    example: str = ""
    sessions: int
    unpriced_calls: int = 0
    """The calls that the dollars lack."""
    tools: list[ToolSaving] = []
    servers: list[ToolSaving] = []
    """The MCP servers of which no tool was called."""


class _Sum:
    def __init__(self) -> None:
        self.tokens = 0.0
        self.usd: float | None = None

    def add(self, tokens: float, usd: float | None) -> None:
        self.tokens += tokens
        self.usd = self.usd if usd is None else (self.usd or 0) + usd

    @property
    def rounded_usd(self) -> float | None:
        return None if self.usd is None else round(self.usd, 8)


class _SavingSums:
    def __init__(self) -> None:
        self.alone, self.together = _Sum(), _Sum()
        self.sessions: set[str] = set()
        self.unpriced_calls = 0
        self.advice: dict[str, str] = {}
        self.tools: dict[str, _Sum] = defaultdict(_Sum)
        self.servers: dict[str, _Sum] = defaultdict(_Sum)


def savings(sessions: Callable[[], Iterable[Trajectory]], prices: Prices) -> list[Saving]:
    """Largest first. It reads the sessions twice: a tool is unused only if its agent called it in none of them."""
    called: dict[str, set[str]] = defaultdict(set)
    for session in sessions():
        for step in session.steps:
            called[session.agent].update(use.name for use in step.tools)
            called[session.agent].update(one.function_name for one in step.copied_calls)
    tallies = {kind: _SavingSums() for kind in KINDS}
    for session in sessions():
        needed_servers = {"", *map(_server_of, called[session.agent])}
        for prompts in conversations(session, called[session.agent]):
            for kind, tokens, alone, together in _gains(prompts, prices):
                tally = tallies[kind]
                tally.alone.add(tokens, alone)
                tally.together.add(tokens, together)
                tally.sessions.add(session.id)
                tally.unpriced_calls += sum(prompt.step.is_unpriced for prompt in prompts)
                tally.advice.setdefault(*advice(kind, prompts))
                for name, share in _shares(prompts, kind).items():
                    tally.tools[name].add(tokens * share, alone and alone * share)
                    if kind == "unused_tools" and (server := _server_of(name)) not in needed_servers:
                        tally.servers[server].add(tokens * share, alone and alone * share)
    found = (_saving(kind, tally) for kind, tally in tallies.items() if tally.alone.tokens >= SMALLEST_TOKENS)
    return sorted(found, key=_largest_first)


def _gains(
    prompts: list[Prompt], prices: Prices
) -> Iterator[tuple[SavingKind, int, float | None, float | None]]:
    """Each change that pays, with its tokens, its dollars alone, and its dollars after the changes before it."""
    made: Set[SavingKind] = frozenset()
    paid = so_far = bill(prompts, made, prices)
    has_cuts = {cut.kind for prompt in prompts for cut in prompt.cuts}
    for kind in KINDS:
        if kind in _OF_THE_CACHE:
            # A steady prefix is worth something only with the cache on, so it is measured from there.
            changes: Set[SavingKind] = made | {kind, "enable_cache"}
            before, alone = so_far, bill(prompts, changes, prices)
            tokens, together = alone.cached_tokens - before.cached_tokens, alone
        elif kind in has_cuts:
            changes = made | {kind}
            before, alone = paid, bill(prompts, {kind}, prices)
            tokens, together = before.tokens - alone.tokens, bill(prompts, changes, prices) if made else alone
        else:
            continue
        if tokens > 0 and ((usd := _saved(before, alone)) is None or usd > 0):
            yield kind, tokens, usd, _saved(so_far, together)
            made, so_far = changes, together


def _saved(before: Bill, after: Bill) -> float | None:
    return None if before.usd is None or after.usd is None else before.usd - after.usd


def _shares(prompts: list[Prompt], kind: SavingKind) -> dict[str, float]:
    tokens: dict[str, float] = defaultdict(float)
    for cut in (cut for prompt in prompts for cut in prompt.cuts if cut.kind == kind):
        tokens[cut.name] += cut.tokens
    whole = sum(tokens.values())
    return {name: part / whole for name, part in tokens.items() if part}


def _server_of(tool: str) -> str:
    found = _SERVER.match(tool)
    return found[1] or found[2] if found else ""


def _saving(kind: SavingKind, tally: _SavingSums) -> Saving:
    def listed(sums: dict[str, _Sum]) -> list[ToolSaving]:
        parts = (ToolSaving(name=name, tokens=round(s.tokens), usd=s.rounded_usd) for name, s in sums.items())
        return sorted(parts, key=_largest_first)

    return Saving(
        kind=kind,
        tokens=round(tally.alone.tokens),
        usd=tally.alone.rounded_usd,
        usd_in_total=tally.together.rounded_usd,
        change=" ".join(tally.advice),
        example=next(iter(tally.advice.values())),
        sessions=len(tally.sessions),
        unpriced_calls=tally.unpriced_calls,
        tools=listed(tally.tools),
        servers=listed(tally.servers),
    )


def _largest_first(saving: Saving | ToolSaving) -> tuple[float, int]:
    return -(saving.usd or 0), -saving.tokens
