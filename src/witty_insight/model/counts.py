"""What the index keeps of a session: sums that add up over sessions, and the figures that lists show."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.model.plans import PlanCall
from witty_insight.model.run_figures import RunFigures
from witty_insight.model.tags import parse_key

Dimension = Literal["session", "agent", "role", "model", "tool", "day", "host", "project"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
UNTAGGED, UNKNOWN_PROJECT = "(none)", "(unknown)"
# Every time zone's midnight is on one of these.
BUCKET_SECONDS = 900


class ByTag(NamedTuple):
    """Sums by the values of a tag."""

    key: str

    def __str__(self) -> str:
        return f"tag:{self.key}"


def parse_dimension(text: str) -> Dimension | ByTag:
    """Raises ValueError."""
    name, colon, key = text.strip().partition(":")
    if colon and name.lower() == "tag":
        return ByTag(parse_key(key))
    for dimension in DIMENSIONS:
        if dimension == text.strip().lower():
            return dimension
    raise ValueError(f"must be {', '.join(DIMENSIONS)} or tag:KEY")


class Counts(NamedTuple):
    """A count of None is not known, and adds nothing to a sum."""

    calls: int = 0
    failed_calls: int = 0
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    unpriced_calls: int = 0
    duration_ms: float | None = None
    timed_calls: int = 0
    first_token_ms: float | None = None
    streamed_calls: int = 0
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


class Listed(NamedTuple):
    group: Group
    models: set[str]
    has_errors: bool


KnownCosts = dict[int, tuple[float | None, tuple[str, ...], int | None]]
"""Each call's cost, what that lacks, and its model's context window, by a hash of what decides it."""


class Indexed(NamedTuple):
    """All that the index has of a session, or all that changed of it. The session's own group comes first."""

    groups: list[Listed]
    tallies: list[Tally]
    findings: dict[str, list[Finding]]
    """Findings under one key are replaced together."""
    figures: RunFigures | None = None
    plan_calls: Sequence[PlanCall] = ()
    costs: KnownCosts | None = None
