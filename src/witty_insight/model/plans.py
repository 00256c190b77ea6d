"""What a provider says of a subscription's limits."""

from typing import NamedTuple

from msgspec import Struct


class QuotaReading(Struct, frozen=True, omit_defaults=True):
    """How full one window of a plan was, as of one call."""

    plan: str
    window: str
    """Its length, such as 5h or 7d, and what it is limited to, as in 7d_opus."""
    used_percent: float
    resets_at: int | None = None
    """In Unix seconds."""
    account: str = ""
    """A short hash, where the provider names the account."""


class PlanCall(NamedTuple):
    """A call that was made under a plan."""

    id: str
    time: float
    session: str
    subagent: str
    """The role of the sub-agent that made it, if one did."""
    cost_usd: float | None
    tokens: int
    break_share: float
    """The part of it that a cache break caused."""
    readings: list[QuotaReading]
