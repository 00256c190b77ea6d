"""A row for each step, for dataframes."""

from collections.abc import Iterator

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.model.step import Metrics, Step
from witty_insight.model.trajectory import Trajectory

_TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
COLUMNS = {
    **dict.fromkeys(("session_id", "trace_id", "conversation_id"), "text"),
    "step_id": "count",
    "timestamp": "time",
    **dict.fromkeys(("source", "thread", "agent", "model_name", "outcome", "finish_reason"), "text"),
    **dict.fromkeys(("llm_call_count", *_TOKENS, "duration_ms", "time_to_first_token_ms"), "count"),
    "cost_usd": "amount",
    **dict.fromkeys(("tools", "failed_tools"), "names"),
    "complete": "flag",
    "tags": "object",
}
"""With the sort of value that each holds."""


def step_rows(session: Trajectory, group: Group) -> Iterator[Json]:
    """Steps have the numbers of their session, as in findings."""
    profile, is_complete = profile_of(session), not session.notes
    for step in (one for one in session.steps if group.id in (session.id, one.trace, one.conversation)):
        call, is_counted = step.call, step.is_call and not step.call.replayed
        metrics = step.metrics if is_counted else Metrics()
        answered = (use for use in step.uses if use.result is not None or use.is_error)
        yield {
            "session_id": session.id,
            "trace_id": step.trace,
            "conversation_id": step.conversation,
            "step_id": step.number,
            "timestamp": step.timestamp,
            "source": step.source,
            "thread": step.thread,
            "agent": session.agent,
            "model_name": step.model_name or None,
            "outcome": _outcome(step),
            "finish_reason": call.finish_reason or None,
            "llm_call_count": call.llm_call_count * is_counted,
            **{name: getattr(metrics.usage, name) for name in _TOKENS},
            "duration_ms": call.duration_ms,
            "time_to_first_token_ms": call.time_to_first_token_ms,
            "cost_usd": metrics.cost_usd,
            "tools": [use.name for use in step.tools],
            "failed_tools": [use.name for use in answered if step.is_call and has_failed(step, use, profile)],
            "complete": is_complete,
            "tags": dict(session.tags),
        }


def _outcome(step: Step) -> str | None:
    applies = {
        "copied": step.is_copied,
        "failed": step.call.error,
        "cancelled": step.call.cancelled,
        "abandoned": step.is_abandoned,
        "replayed": step.call.replayed,
        "ok": step.is_call,
    }
    return next((name for name in applies if applies[name]), None)
