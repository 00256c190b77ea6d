"""A session, trace or conversation, as lists show it."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from witty_insight.model.call import Kind, Thread
from witty_insight.model.tags import TITLE

_EPOCH = datetime.fromtimestamp(0, UTC)

Sources = dict[str, list[str]]
"""For "wire", "transcript" or "atif", what that source lacked."""


class Group(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    session_id: str | None = None
    """Of a trace or a conversation."""
    thread: Thread | None = None
    """Of a conversation."""
    started: str
    ended: str
    agent: str
    agent_version: str
    model: str
    query: str
    """The start of the first one."""
    calls: int
    failed_calls: int
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    steps: int | None = None
    """This and the rest come from its document, so only a listed group has them."""
    complete: bool | None = None
    cost_usd: float | None = None
    """Of the calls whose price is known."""
    unpriced_calls: int = 0
    """Those whose cost is unknown, or known only in part."""
    uncounted_calls: int = 0
    """Those that did not fail, and whose tokens the totals lack."""
    plan_calls: int = 0
    """Those under a subscription. Their cost is what the API would have charged."""
    findings: int | None = None
    unchecked_findings: tuple[str, ...] = ()
    """The kinds of finding that its recording cannot show, as it has no effects or no processes."""
    replay_of: str | None = None
    pod: str | None = None
    namespace: str | None = None
    host: str | None = None
    """Only in a fleet."""
    tags: dict[str, str] | None = None
    """Those of its session."""
    agent_session_id: str | None = None
    """The id that the agent itself gave the session."""
    project: str | None = None
    """The root of the repository in which its session ran, or else the working folder."""
    branch: str | None = None
    sources: Sources | None = None
    """Only of a session."""

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def kind(self) -> Kind:
        return "conversation" if self.thread else "trace" if self.session_id else "session"


def session_id_of(group: Group) -> str:
    return group.session_id or group.id


def title_of(group: Group) -> str:
    return (group.kind == "session" and (group.tags or {}).get(TITLE)) or group.query


def length_ms(group: Group) -> float:
    return (
        datetime.fromisoformat(group.ended) - datetime.fromisoformat(group.started)
    ).total_seconds() * 1000


def timestamp(time_ns: int) -> str:
    """ISO 8601 in UTC. The width is fixed, so these sort as text."""
    return timestamp_of(_EPOCH + timedelta(milliseconds=time_ns // 10**6))


def timestamp_of(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
