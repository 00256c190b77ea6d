"""What to change in an agent, and what each change would have saved in the recorded calls."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import cache
from typing import get_args

from msgspec import Struct

from witty_insight.insights.savings.advice import advice
from witty_insight.insights.savings.layout import OF_THE_CACHE, Prompt, SavingKind, conversations
from witty_insight.insights.savings.repricing import Bill, bill
from witty_insight.insights.tokens import server_of_tool
from witty_insight.lineage.profile import Profile, compiled, current_profiles
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.pricing.cache_rules import SeenCache, minutes_between
from witty_insight.pricing.prices import Prices

KINDS: tuple[SavingKind, ...] = get_args(SavingKind)
SMALLEST_TOKENS = 1000
_STEPS_KEPT = 20_000


class ToolSaving(Struct, kw_only=True, omit_defaults=True):
    """The part of a saving that is due to one tool, or to one MCP server."""

    name: str
    tokens: int
    usd: float | None = None


class Saving(Struct, kw_only=True, omit_defaults=True):
    kind: SavingKind
    agent: str
    tokens: int
    """The prompt tokens that would not be sent or, for the cache, would be read from it."""
    usd: float | None = None
    """What this change saves by itself."""
    usd_in_total: float | None = None
    """What it saves together with the others. These add up with no overlap."""
    change: str
    example: str = ""
    sessions: int
    example_session: str
    """The one in which it saves the most tokens."""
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
        self.sessions: Counter[str] = Counter()
        self.unpriced_calls = 0
        self.advice: dict[str, str] = {}
        self.tools: dict[str, _Sum] = defaultdict(_Sum)
        self.servers: dict[str, _Sum] = defaultdict(_Sum)


def savings(sessions: Callable[[], Iterable[Trajectory]], prices: Prices) -> list[Saving]:
    """Largest first. It reads the sessions twice: a tool is unused only if its agent called it in none of them."""
    called: dict[str, set[str]] = defaultdict(set)
    seen: dict[str, SeenCache] = defaultdict(SeenCache)
    kept, steps = list[Trajectory](), 0
    for session in sessions():
        kept += [session] * ((steps := steps + len(session.steps)) <= _STEPS_KEPT)
        latest: dict[str, Step] = {}
        called[session.agent].update(use.name for step in session.steps for use in step.tools)
        called[session.agent].update(one.function_name for step in session.steps for one in step.copied_calls)
        for step in session.steps:
            if step.usage.prompt_tokens:
                seen[step.model].add(step, latest.get(step.conversation))
                latest[step.conversation] = step
    rules_at = cache(lambda model, url: seen[model].completed(prices.cache_rules(model, url)))
    tallies: dict[tuple[SavingKind, str], _SavingSums] = defaultdict(_SavingSums)
    profiles = current_profiles()
    for session in kept if steps <= _STEPS_KEPT else sessions():
        profile = profiles.named(session.agent)
        needed = called[session.agent].union(filter(compiled(profile.fixed_tools).fullmatch, session.tools))
        needed_servers, kinds = {"", *map(server_of_tool, needed)}, _open_to_user(session, profile)
        for prompts in conversations(session, needed, lambda step: rules_at(step.model, step.call.url)):
            for kind, tokens, alone, together in _gains(prompts, kinds, prices):
                tally = tallies[kind, session.agent]
                tally.alone.add(tokens, alone)
                tally.together.add(tokens, together)
                tally.sessions[session.id] += tokens
                tally.unpriced_calls += sum(prompt.step.is_unpriced for prompt in prompts)
                tally.advice.setdefault(*advice(kind, prompts, profile))
                for name, share in _shares(prompts, kind).items():
                    tally.tools[name].add(tokens * share, alone and alone * share)
                    if kind == "unused_tools" and (server := server_of_tool(name)) not in needed_servers:
                        tally.servers[server].add(tokens * share, alone and alone * share)
    found = (_saving(*key, tally) for key, tally in tallies.items() if tally.alone.tokens >= SMALLEST_TOKENS)
    return sorted(found, key=_largest_first)


def _open_to_user(session: Trajectory, profile: Profile) -> list[SavingKind]:
    """A ready-made agent has only its settings. If it caches at all, where it puts the marks is not among them."""
    if not profile.advice:
        return list(KINDS)
    caches = any(step.usage.cached_tokens or step.usage.cache_write_tokens for step in session.steps)
    return [kind for kind in KINDS if kind in profile.advice and not (caches and kind == "enable_cache")]


def _gains(
    prompts: list[Prompt], kinds: list[SavingKind], prices: Prices
) -> Iterator[tuple[SavingKind, int, float | None, float | None]]:
    """Each change that pays, with its tokens, its dollars alone, and its dollars after the changes before it."""
    made: Set[SavingKind] = frozenset()
    applies = {cut.kind for prompt in prompts for cut in prompt.cuts} | set(_of_the_cache(prompts))
    if applies.isdisjoint(kinds):
        return
    paid = so_far = bill(prompts, made, prices)
    for kind in (kind for kind in kinds if kind in applies):
        if kind in OF_THE_CACHE:
            # A steady prefix or a long lifetime is worth something only with the cache on.
            changes: Set[SavingKind] = made | {kind, *(one for one in kinds if one == "enable_cache")}
            before, alone = so_far, bill(prompts, changes, prices)
            tokens, together = alone.cached_tokens - before.cached_tokens, alone
        else:
            changes = made | {kind}
            before, alone = paid, bill(prompts, {kind}, prices)
            tokens, together = before.tokens - alone.tokens, bill(prompts, changes, prices) if made else alone
        usd = _saved(before, alone)
        # A longer lifetime has a price, so it is never advised on tokens alone.
        if tokens > 0 and (kind != "longer_cache" if usd is None else usd > 0):
            yield kind, tokens, usd, _saved(so_far, together)
            made, so_far = changes, together


def _of_the_cache(prompts: list[Prompt]) -> Iterator[SavingKind]:
    """The changes that could help at all, so that the others need no pricing."""
    for step, previous, is_disturbed, _, rules in prompts:
        if rules and previous:
            if is_disturbed:
                yield "stable_prefix"
            if rules.needs_marks:
                yield "enable_cache"
                if minutes_between(previous, step) >= rules.minutes:
                    yield "longer_cache"


def _saved(before: Bill, after: Bill) -> float | None:
    return None if before.usd is None or after.usd is None else before.usd - after.usd


def _shares(prompts: list[Prompt], kind: SavingKind) -> dict[str, float]:
    tokens: dict[str, float] = defaultdict(float)
    for cut in (cut for prompt in prompts for cut in prompt.cuts if cut.kind == kind):
        tokens[cut.name] += cut.tokens
    whole = sum(tokens.values())
    return {name: part / whole for name, part in tokens.items() if part}


def _saving(kind: SavingKind, agent: str, tally: _SavingSums) -> Saving:
    def listed(sums: dict[str, _Sum]) -> list[ToolSaving]:
        parts = (ToolSaving(name=name, tokens=round(s.tokens), usd=s.rounded_usd) for name, s in sums.items())
        return sorted(parts, key=_largest_first)

    return Saving(
        kind=kind,
        agent=agent,
        example_session=tally.sessions.most_common(1)[0][0],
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
