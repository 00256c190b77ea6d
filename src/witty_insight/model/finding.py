"""Something in a run that is worth a look."""

from collections.abc import Mapping

from msgspec import Struct

from witty_insight.model.finding_kinds import EFFECT_KINDS, FindingKind
from witty_insight.model.step import Step


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: FindingKind
    session_id: str
    step_id: int
    """In the session's document."""
    trace_id: str
    conversation_id: str
    timestamp: str
    summary: str
    evidence: str
    advice: str
    lost_tokens: int | None = None
    """An estimate, as is the cost."""
    lost_cost_usd: float | None = None
    tool: str = ""
    """This and the next are those of a `tool_error`."""
    cause: str = ""
    """The line of the result that names the error, without its numbers and paths."""


def finding(
    kind: FindingKind,
    step: Step,
    summary: str,
    evidence: str,
    advice: str,
    tokens: int | None = None,
    cost: float | None = None,
) -> Finding:
    return Finding(
        kind=kind,
        session_id="",
        step_id=step.number,
        trace_id=step.trace,
        conversation_id=step.conversation,
        timestamp=step.timestamp,
        summary=summary,
        evidence=evidence,
        advice=advice,
        lost_tokens=tokens or None,
        lost_cost_usd=round(cost, 6) if cost else None,
    )


def identity_of(one: Finding) -> tuple[str, ...]:
    """It stays the same as the session grows, which changes step numbers and the counts in a summary."""
    may_share_step = one.kind in ("tool_error", "protected_path", *EFFECT_KINDS)
    return one.kind, one.conversation_id, one.timestamp, one.summary if may_share_step else ""


def in_order(by_key: Mapping[str, list[Finding]]) -> list[Finding]:
    found = (one for key in sorted(by_key) for one in by_key[key])
    return sorted(found, key=lambda one: (one.step_id, one.kind))
