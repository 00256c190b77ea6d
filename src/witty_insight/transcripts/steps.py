"""Puts the logs of one session together: each call once, and each sub-agent under the call that started it."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.lineage.profile import Profile, Profiles
from witty_insight.model.placement import group_id
from witty_insight.model.step import CallDetails, text_of
from witty_insight.model.trajectory import CallSteps
from witty_insight.model.transcript import Identity, id_for
from witty_insight.trajectory.roles import role_among
from witty_insight.transcripts.log import AgentLog, Event, LoggedCall, LoggedThread
from witty_insight.transcripts.threads import thread_steps

_GUESSED_ORIGIN = "The transcript does not say which tool call started this sub-agent, so its time decided."
_NO_SUBAGENT = (
    "The transcript of the sub-agent that it started is missing, so the totals lack that one's tokens."
)

_TELLING_NAME = 7

_Slot = tuple[CallSteps, int]


class ReadTranscript(NamedTuple):
    identity: Identity
    log: AgentLog


class Gathered(NamedTuple):
    calls: list[CallSteps]
    """In time order."""
    sources: dict[str, ReadTranscript]
    """By conversation, the main ones first."""


def gathered(sources: list[ReadTranscript], profiles: Profiles) -> Gathered:
    threads = [(source, thread) for source in sources for thread in source.log.threads if thread.events]
    whole = {
        name for _, one in threads if not one.is_excerpt for name in (one.name, one.origin_tool_id) if name
    }
    threads = [(source, one) for source, one in threads if not (one.is_excerpt and one.name in whole)]
    threads.sort(key=lambda pair: _rank(*pair))
    copies, laid, by_conversation = _Copies(), [], dict[str, ReadTranscript]()
    for source, thread in threads:
        identity, profile = source.identity, profiles.named(source.identity.agent)
        conversation = group_id("conversation", id_for(identity.id, thread.name))
        calls = thread_steps(
            thread, copies.own_events(thread, conversation), identity.agent, conversation, profile
        )
        by_conversation |= {call.step.conversation: source for call in calls}
        laid.append((thread, calls, profile))
    started = {name: tool for source in sources for name, tool in source.log.subagents.items()}
    origins = _Origins([call for _, calls, _ in laid for call in calls])
    for thread, calls, profile in laid:
        if thread.kind == "subagent":
            origins.place_subagent(
                thread, calls, thread.origin_tool_id or started.get(thread.name, ""), profile
            )
    origins.place_side_calls()
    for name, tool in started.items():
        if name not in whole and tool in origins.by_tool_id and not origins.is_taken(tool):
            origins.by_tool_id[tool][0].step.notes.append(_NO_SUBAGENT)
    return Gathered(origins.calls, by_conversation)


def _rank(source: ReadTranscript, thread: LoggedThread) -> tuple[bool, bool, list[int], str]:
    """An original comes before its fork, whose own events are later."""
    return thread.kind != "main", thread.is_excerpt, [one.at_ns for one in thread.events], source.identity.id


class _Copies:
    """A fork, and some sub-agents, begin with a copy of another thread."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._prompts: dict[str, int | None] = {}
        self._replies: set[tuple[str, int | None, tuple[str, ...]]] = set()

    def own_events(self, thread: LoggedThread, conversation: str) -> list[Event]:
        own: list[Event] = []
        before_copy = False
        for event in reversed(thread.events):
            if isinstance(event, LoggedCall):
                before_copy = self._has(event)
                if event.key in self._keys and not before_copy:
                    event.key += conversation
            if not (before_copy or event.key in self._keys):
                own.append(event)
        self._keys.update(event.key for event in own if event.key)
        for call in (event for event in own if isinstance(event, LoggedCall)):
            self._prompts[call.key] = call.usage.prompt_tokens
            self._replies.add(_reply_of(call))
        return own[::-1]

    def _has(self, call: LoggedCall) -> bool:
        """Some forks give the copies new keys, and two forks may give one key to calls that differ."""
        if call.key in self._prompts:
            return len({self._prompts[call.key], call.usage.prompt_tokens} - {None}) < 2
        return bool(call.response_id) and _reply_of(call) in self._replies


def _reply_of(call: LoggedCall) -> tuple[str, int | None, tuple[str, ...]]:
    return call.response_id, call.usage.prompt_tokens, tuple(tool.id for tool in call.tool_calls)


class _Origins:
    def __init__(self, calls: list[CallSteps]) -> None:
        self.calls = sorted(calls, key=lambda call: (call.started_ns, call.id))
        self._main = [call for call in self.calls if call.step.thread == "main"]
        self._slots = [(call, at) for call in self.calls for at in range(len(call.step.tools))]
        self.by_tool_id = {call.step.tools[at].id: (call, at) for call, at in self._slots}
        self._taken: set[tuple[str, int]] = set()

    def is_taken(self, tool_id: str) -> bool:
        call, at = self.by_tool_id[tool_id]
        return (call.id, at) in self._taken

    @cached_property
    def _by_argument(self) -> dict[str, list[_Slot]]:
        found = defaultdict(list)
        for call, at in self._slots:
            for value in call.step.tools[at].arguments.values():
                if isinstance(value, str):
                    found[value.strip()].append((call, at))
        return found

    def place_subagent(
        self, thread: LoggedThread, calls: list[CallSteps], tool_id: str, profile: Profile
    ) -> None:
        """A sub-agent may be given further tasks, each by a tool call that holds its words."""
        trace, role = "", thread.role
        for call in calls:
            tasks = [text_of(step.message).strip() for step in call.inputs if step.source == "user"]
            slot = self.by_tool_id.get(tool_id) if tool_id and not trace else None
            slot = slot or next(
                filter(None, (self._free(self._by_argument.get(one, []), call) for one in tasks)), None
            )
            doubts = []
            if not (slot or trace):
                named = [
                    one
                    for one in self._slots
                    if len(thread.name) >= _TELLING_NAME and thread.name in _result_of(one)
                ]
                if not (slot := next(iter(named), None)):
                    slot, doubts = self._free(self._by_argument.get(role, []), call), [_GUESSED_ORIGIN]
            if slot:
                self._taken.add((slot[0].id, slot[1]))
                trace, role = (
                    slot[0].step.trace,
                    role or role_among(slot[0].step.tools[slot[1]].arguments, profile),
                )
                call.step.call = replace(call.step.call, origin_call_id=slot[0].id, origin_tool=slot[1])
            elif not trace and (latest := self._main_at(call)):
                trace, call.step.call = latest.step.trace, replace(call.step.call, origin_call_id=latest.id)
            trace = trace or call.step.trace
            call.step.call = (
                replace(call.step.call, role=role, doubts=doubts) if call.step.is_call else CallDetails()
            )
            _move(call, trace)

    def _free(self, slots: list[_Slot], first: CallSteps) -> _Slot | None:
        """The first of the latest reply's tool calls that has started no sub-agent yet."""
        free = [
            (call, at)
            for call, at in slots
            if call.started_ns <= first.started_ns
            and call.step.conversation != first.step.conversation
            and (call.id, at) not in self._taken
        ]
        return next((slot for slot in free if slot[0] is free[-1][0]), None)

    def _main_at(self, call: CallSteps) -> CallSteps | None:
        at = bisect_right(self._main, call.started_ns, key=lambda one: one.started_ns)
        return self._main[max(0, at - 1)] if self._main else None

    def place_side_calls(self) -> None:
        traces = {call.step.trace for call in self._main}
        for call in self.calls:
            if (
                call.step.thread == "side"
                and call.step.trace not in traces
                and (latest := self._main_at(call))
            ):
                _move(call, latest.step.trace)


def _result_of(slot: _Slot) -> str:
    return text_of(slot[0].step.tools[slot[1]].result)


def _move(call: CallSteps, trace: str) -> None:
    for step in (*call.inputs, call.step):
        step.trace = trace
