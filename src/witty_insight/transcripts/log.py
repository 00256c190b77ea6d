"""What a transcript says, in terms that all agents share. A reader fills it in, in the order of the file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import PurePath
from typing import Literal, NamedTuple

from witty_insight.lineage.profile import Profile
from witty_insight.lineage.turns import Turn
from witty_insight.lineage.user_text import read_speech
from witty_insight.model.call import Billing, Thread, Usage
from witty_insight.model.json_text import Json
from witty_insight.model.message import Content, Message, Part, ToolCall, ToolResult
from witty_insight.model.plans import QuotaReading
from witty_insight.model.step import CallError
from witty_insight.model.transcript import id_for

RemarkKind = Literal["query", "command", "context", "summary"]
"""A command is a query only if a call follows it before the user says more."""

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LATEST_MS = 4 * 10**12
_SPEECH: dict[str, RemarkKind] = {"ask": "query", "peer": "query", "summary": "summary"}


class Setup(NamedTuple):
    system: tuple[Message, ...] = ()
    tools: tuple[Json, ...] = ()


@dataclass(slots=True, eq=False)
class Event:
    key: str
    """It is the same in a fork's copy of the event, and differs from all others."""
    at_ns: int
    is_abandoned: bool = field(default=False, kw_only=True)


@dataclass(slots=True, eq=False)
class Remark(Event):
    kind: RemarkKind
    parts: list[Content]


@dataclass(slots=True, eq=False)
class LoggedResult(Event):
    result: ToolResult


@dataclass(slots=True, eq=False)
class Stop(Event):
    """The user stopped the agent, so what follows is a new turn."""


@dataclass(slots=True, eq=False)
class LoggedCall(Event):
    """Its time is when the last of its reply was written."""

    model: str = ""
    response_id: str = ""
    parts: list[Part] = field(default_factory=list)
    usage: Usage = Usage()  # noqa: RUF009 - it is immutable
    billing: Billing = Billing()  # noqa: RUF009
    quota: tuple[QuotaReading, ...] = ()
    finish_reason: str = ""
    reasoning_effort: str = ""
    started_ns: int = 0
    """0 unless the transcript states it."""
    error: CallError | None = None
    is_stopped: bool = False
    is_side: bool = False
    setup: Setup = Setup()  # noqa: RUF009
    notes: tuple[str, ...] = ()

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    def id_in(self, agent: str) -> str:
        return id_for(agent, self.key, "call")


@dataclass(eq=False)
class LoggedThread:
    name: str = ""
    """The agent's own id for a sub-agent."""
    kind: Thread = "main"
    role: str = ""
    origin_tool_id: str = ""
    is_excerpt: bool = False
    """It is a sub-agent's progress, which a file of that sub-agent's own makes needless."""
    events: list[Event] = field(default_factory=list)

    def call(self, key: str, at_ns: int) -> LoggedCall:
        self.events.append(call := LoggedCall(key, at_ns))
        return call

    def say(self, key: str, at_ns: int, kind: RemarkKind, parts: Iterable[Part]) -> None:
        if content := [part for part in parts if isinstance(part, Content)]:
            self.events.append(Remark(key, at_ns, kind, content))

    def answer(self, key: str, at_ns: int, parts: Iterable[Part]) -> None:
        self.events += (LoggedResult(key, at_ns, part) for part in parts if isinstance(part, ToolResult))

    def hear(
        self, key: str, at_ns: int, message: Message, profile: Profile, *, is_typed: bool = True
    ) -> None:
        """Takes a message in the user's role, and tells results, the user's words and the agent's own apart."""
        self.answer(key, at_ns, message.parts)
        if all(isinstance(part, ToolResult) for part in message.parts):
            return
        said: dict[RemarkKind, list[Content]] = {}
        for kind, part, _ in read_speech(Turn([], [], [message]), profile):
            found = _SPEECH.get(kind, "context")
            said.setdefault("context" if found == "query" and not is_typed else found, []).append(part)
        self.events += (Remark(key, at_ns, kind, parts) for kind, parts in said.items())

    def stop(self, key: str, at_ns: int) -> None:
        self.events.append(Stop(key, at_ns))

    def abandon(self, start: int, end: int | None = None) -> None:
        for event in self.events[start:end]:
            event.is_abandoned = True

    def queries(self) -> list[int]:
        """Their positions among the events."""
        return [
            at
            for at, event in enumerate(self.events)
            if isinstance(event, Remark) and event.kind in ("query", "command")
        ]


@dataclass
class AgentLog:
    threads: list[LoggedThread] = field(default_factory=list)
    version: str = ""
    title: str = ""
    folder: str = ""
    branch: str = ""
    other_names: set[str] = field(default_factory=set)
    """The ids of the agent's sessions that it continues or copies."""
    subagents: dict[str, str] = field(default_factory=dict)
    """For each sub-agent that it is known to have started, the id of the tool call that did so."""


class RecordTree:
    """For the agents whose records each name the one before them, so that a rewind shows as a fork."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {"": ""}
        self._last = ""

    def add(self, key: str, parent: str | None) -> None:
        """An empty parent makes a root, and None continues from the last record."""
        # A parent that was not stored is taken to follow the record before its first mention.
        self._parents.setdefault(parent or "", self._last)
        self._parents.setdefault(key, self._last if parent is None else parent)
        self._last = key

    def abandon_branches(self, thread: LoggedThread) -> None:
        """A turn is abandoned if its query does not lead to the last one."""
        starts = [at for at in thread.queries() if thread.events[at].key in self._parents]
        live, key = set(), thread.events[starts[-1]].key if starts else ""
        while key not in live:
            live.add(key)
            key = self._parents[key]
        for start, end in pairwise(starts):
            if thread.events[start].key not in live:
                thread.abandon(start, end)


def time_of(value: object, otherwise: int = 0) -> int:
    """Reads an ISO time or milliseconds since 1970."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
            value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000
        except (ValueError, OverflowError):
            return otherwise
    return round(value) * 10**6 if isinstance(value, int | float) and 1 < value < _LATEST_MS else otherwise


def id_in_name(path: PurePath) -> str:
    """For a file whose header is broken."""
    found = UUID.search(path.name)
    return found[0] if found else ""


def without(record: Json, *names: str) -> Json:
    for name in names:
        record.pop(name, None)
    return record
