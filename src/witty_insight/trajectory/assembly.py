"""Puts the steps of calls together as one trajectory, which can then grow by a call at a time.

A new call's steps are inserted, and an earlier call may gain results and effects. Whatever else would change an
earlier step raises OutOfOrder. Calls that are all added at once never raise it.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from witty_insight.model.exchange import Process
from witty_insight.model.group import Group, session_id_of, timestamp
from witty_insight.model.json_text import Json
from witty_insight.model.step import Step, ToolUse
from witty_insight.model.trajectory import CallSteps, Change, OutOfOrder, Trajectory
from witty_insight.trajectory.order import Key, ReadingOrder, Time
from witty_insight.trajectory.processes import ProcessFacts, caller_of

_SETUP = ("system_prompt", "tools", "process")


class _Laid(NamedTuple):
    key: Key
    call: CallSteps
    step: Step
    has_opened: bool
    """Whether it or a call before it in its trace is on the main thread."""


class Setups:
    """Fills in what a stored call leaves to the one before it."""

    def __init__(self) -> None:
        self._latest: dict[str, CallSteps] = {}

    def filled(self, calls: Iterable[CallSteps]) -> list[CallSteps]:
        """Returns them in time order."""
        found = []
        for call in sorted(calls, key=lambda call: call.number):
            before = self._latest.get(call.step.conversation, call)
            unsaid = {name: getattr(before, name) for name in _SETUP if getattr(call, name) is None}
            found.append(replace(call, **unsaid))
            if call.number >= before.number:
                self._latest[call.step.conversation] = found[-1]
        return sorted(found, key=lambda call: (call.started_ns, call.id))


class Assembly:
    def __init__(self, group: Group) -> None:
        self.trajectory = Trajectory(
            id=group.id,
            kind=group.kind,
            session_id=session_id_of(group),
            agent=group.agent,
            agent_version=group.agent_version,
            model=group.model,
        )
        self._order = ReadingOrder()
        self._laid: list[_Laid] = []
        self._by_id: dict[str, _Laid] = {}
        self._last: dict[str, _Laid] = {}
        self._prompts: dict[str, tuple[int, str]] = {}
        self._tool_ids: dict[str, tuple[bool, Key, int]] = {}
        self._tools: dict[bool, dict[str, Json]] = {True: {}, False: {}}
        self._processes: dict[tuple[int, int, tuple[str, ...]], Process] = {}
        self._subagents: dict[str, dict[Time, tuple[str, int | None]]] = {}
        self._facts_version: object = None

    def add(self, calls: list[CallSteps]) -> Change:
        """Takes the session's new and changed calls in time order, filled in by `Setups`."""
        subagents = [call for call in calls if call.step.thread == "subagent"]
        if self.trajectory.kind != "session":
            calls = [
                call for call in calls if self.trajectory.id in (call.step.trace, call.step.conversation)
            ]
        change = Change([], [], [], [])
        for call in (call for call in calls if call.id in self._by_id):
            self._update(self._by_id[call.id], call, change)
        new = [call for call in calls if call.id not in self._by_id]
        self._order.add(new)
        keys = self._order.keys
        new.sort(key=lambda call: keys[call.id])
        self._claim_tool_ids(new)
        inside = bisect_left(new, self._laid[-1].key, key=lambda call: keys[call.id]) if self._laid else 0
        for call in new[:inside]:
            change.added.extend(self._insert([call]))
        for _, run in groupby(new[inside:], key=lambda call: call.step.trace):
            change.added.extend(self._insert(list(run)))
        for call in subagents if self.trajectory.kind == "conversation" else ():
            if origin := self._by_id.get(call.step.call.origin_call_id):
                started = self._subagents.setdefault(origin.call.id, {})
                started[call.started_ns, call.id] = call.step.conversation, call.step.call.origin_tool
                origin.step.subagents = [started[time] for time in sorted(started)]
                change.affected.append(origin.step)
        return change

    def is_named_like(self, group: Group) -> bool:
        known = self.trajectory
        return (group.agent, group.agent_version, group.model) == (
            known.agent,
            known.agent_version,
            known.model,
        )

    def add_callers(self, facts: ProcessFacts) -> None:
        callers, processes = self.trajectory.callers, list(self._processes.values())
        if self._facts_version != (version := facts.version()):
            callers.clear()
        callers += (caller_of(process, facts) for process in processes[len(callers) :])
        self._facts_version = version

    def _update(self, laid: _Laid, call: CallSteps, change: Change) -> None:
        old, new, step = laid.call.step, call.step, laid.step
        if (laid.call.inputs, _unanswered(old)) != (call.inputs, _unanswered(new)) or (
            step.notes and not new.notes
        ):
            raise OutOfOrder
        if old.effects != new.effects:
            # A tool's time and outcome are counted once, when its result comes.
            is_counted = self._last[step.conversation] is not laid or any(
                use.result is not None for use in old.tools
            )
            if is_counted and list(map(old.process_of, old.tools)) != list(map(new.process_of, old.tools)):
                raise OutOfOrder
            step.effects = new.effects
            change.affected.append(step)
        if (old.tools, old.loose_results) != (new.tools, new.loose_results):
            step.tools = [replace(use, id=shown.id) for use, shown in zip(new.tools, step.tools, strict=True)]
            step.loose_results = new.loose_results
            change.answered.append(step)
        if step.notes != new.notes:
            step.notes = new.notes
            change.noted.append(step)
        laid.call.step = new

    def _claim_tool_ids(self, calls: list[CallSteps]) -> None:
        """An id on the wire goes to the first call that has it, and to a failed call only if no other has it."""
        for call in sorted(calls, key=lambda call: bool(call.step.call.error)):
            for at, use in enumerate(call.step.tools):
                claim = self._claim(call, at)
                if use.id and self._tool_ids.setdefault(use.id, claim) > claim:
                    raise OutOfOrder

    def _claim(self, call: CallSteps, at: int) -> tuple[bool, Key, int]:
        return bool(call.step.call.error), self._order.keys[call.id], at

    def _insert(self, run: list[CallSteps]) -> list[Step]:
        """Takes calls of one trace that follow each other."""
        keys, steps = self._order.keys, self.trajectory.steps
        at = bisect_left(self._laid, keys[run[0].id], key=lambda laid: laid.key)
        before = self._laid[at - 1] if at else None
        is_within = before is not None and before.step.trace == run[0].step.trace
        has_opened = before is not None and is_within and before.has_opened
        opening = None if has_opened else next((call for call in run if call.step.thread == "main"), None)
        if opening if is_within else at < len(self._laid):
            raise OutOfOrder
        # A title or routing call can start before the call that shows the query, which must still be first.
        new = self._inputs(opening, min(run[0].started_ns, opening.started_ns)) if opening else []
        for position, call in enumerate(run, at):
            new += [] if call is opening else self._inputs(call, call.started_ns)
            new.append(self._call_step(call))
            has_opened |= call is opening
            laid = _Laid(keys[call.id], call, new[-1], has_opened)
            self._laid.insert(position, laid)
            self._by_id[call.id] = self._last[call.step.conversation] = laid
        start = before.step.number if before else 0
        steps[start:start] = new
        for number, step in enumerate(steps[start:], start + 1):
            step.number = number
        return new

    def _inputs(self, call: CallSteps, time_ns: int) -> list[Step]:
        step, inputs = call.step, [replace(one, timestamp=timestamp(time_ns)) for one in call.inputs]
        if call.prompt_key:
            shown, trace = self._prompts.get(step.conversation, (0, ""))
            self._prompts[step.conversation] = call.prompt_key, step.trace
            if shown != call.prompt_key:
                prompt = Step(
                    timestamp=timestamp(time_ns),
                    source="system",
                    thread=step.thread,
                    conversation=step.conversation,
                    trace=step.trace,
                    kind="system_prompt",
                    message=call.system_prompt or "",
                )
                return [prompt, *inputs]
            self.trajectory.repeated_prompts[step.trace] += trace != step.trace
        return inputs

    def _call_step(self, call: CallSteps) -> Step:
        last = self._last.get(call.step.conversation)
        if last and last.key > self._order.keys[call.id]:
            raise OutOfOrder
        step = replace(call.step, tools=[self._with_own_id(call, at) for at in range(len(call.step.tools))])
        if last is None or last.call.tools is not call.tools:
            offered = _by_name(call.tools)
            if [name for name, _ in offered] != [
                name for name, _ in _by_name(last.call.tools if last else ())
            ]:
                step.call = replace(step.call, tools=[name for name, _ in offered])
            for name, tool in offered:
                self._tools[step.thread == "main"].setdefault(name, tool)
            self.trajectory.tools = self._tools[True] | self._tools[False] | self._tools[True]
        if (process := call.process) and step.call.pid is not None:
            self._processes.setdefault((process.pid, process.started_ns, process.command), process)
        return step

    def _with_own_id(self, call: CallSteps, at: int) -> ToolUse:
        use = call.step.tools[at]
        is_its_own = self._tool_ids.get(use.id) == self._claim(call, at)
        return use if is_its_own else replace(use, id=f"{use.id or 'call'}-{call.id[:12]}-{at + 1}")


def assemble(group: Group, session: list[CallSteps]) -> Assembly:
    """Takes all calls of the group's session in time order, filled in by `Setups`."""
    assembly = Assembly(group)
    assembly.add(session)
    return assembly


@dataclass
class Followed:
    """A trajectory, with what a reader needs to add later calls to it."""

    trajectory: Trajectory
    revision: int
    pricing: str
    assembly: Assembly | None = None
    setups: Setups | None = None
    last_read: list[CallSteps] = field(default_factory=list)
    """The session's calls that the last change came from, in time order."""


def _by_name(tools: tuple[Json, ...] | None) -> list[tuple[str, Json]]:
    return [(tool["function"]["name"], tool) for tool in tools or ()]


def _unanswered(step: Step) -> Step:
    tools = [replace(use, result=None, is_error=False) for use in step.tools]
    return replace(step, tools=tools, loose_results=[], notes=[], effects={})
