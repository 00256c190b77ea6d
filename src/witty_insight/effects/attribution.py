"""Decides which tool call caused each activity, and by what evidence.

Activities are taken in time order, and each decision rests only on the earlier ones and on the tool calls that were
open at its time. So when a call or an activity arrives late, the decisions from its time on are taken back and
made again, and the result is the same as if all had been there from the start.

The evidence is tried in this order: a command line that holds the call's text, descent from such a process, a value
or a path from the call's arguments, and last the time, if only one call could be meant.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from witty_insight.effects.git_work import only_compares
from witty_insight.effects.requests import CommandLine, ToolRequest
from witty_insight.model.effect import OVERLAP
from witty_insight.model.exchange import ALL_TIME, Action, Activity, Workspace
from witty_insight.model.places import is_agents_state, is_within, place_of

UNANSWERED_NS = 60 * 10**9
"""A tool call that no later model call follows counts as open for this long."""

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


@dataclass(eq=False)
class AgentProcess:
    """A process that makes model calls."""

    name: str
    workspace: Workspace
    ancestors: frozenset[int]
    servers: set[tuple[str, int | None]] = field(default_factory=set)
    """Those of its models. No port means the usual one."""

    def calls_model(self, connected: Activity) -> bool:
        name = connected.host or connected.address
        return any(host.strip("[]") == name and port in (None, connected.port) for host, port in self.servers)

    def keeps_to_itself(self, path: str) -> bool:
        workspace = self.workspace
        return place_of(path, workspace)[0] == "scratch" or is_agents_state(path, workspace, self.name)


@dataclass(eq=False)
class OpenToolCall:
    """A tool call. It is open from the start of its model call, since some agents do not wait for the reply's end."""

    agent: AgentProcess
    request: ToolRequest
    opened_ns: int
    replied_ns: int
    answered_ns: int | None = None
    delegated_ns: int = ALL_TIME[1]
    """When a sub-agent began to work for it."""
    decisions: list["Decision"] = field(default_factory=list)

    @property
    def closed_ns(self) -> int:
        return self.answered_ns or self.replied_ns + UNANSWERED_NS


@dataclass(eq=False, slots=True)
class Decision:
    activity: Activity
    agent: AgentProcess | None = None
    call: OpenToolCall | None = None
    evidence: str = ""
    replaces: bool = False
    """It renames a file that was made only to be renamed."""
    overwrites: bool = False
    """It renames a file onto another. A file that was just made is taken to, unless the kernel saw otherwise."""
    undo: list[Callable[[], object]] = field(default_factory=list)


class _Claim(NamedTuple):
    """A process that a tool call started. With no call, it is a part of the agent's wrapper around one."""

    call: OpenToolCall | None
    wrapper: str = ""
    """Its whole script. What that names and the call does not is the agent's own."""
    may_serve_others: bool = False


_Verdict = tuple[OpenToolCall | None, str]
_NOBODY: _Verdict = None, ""


class Attribution:
    def __init__(self) -> None:
        self.agents: dict[int, AgentProcess] = {}
        """By the marks of their processes, as are the other processes here."""
        self.decisions: list[Decision] = []
        self.claims: dict[int, _Claim] = {}
        self.ends: dict[int, Activity] = {}
        self._commands: dict[int, OpenToolCall] = {}
        self._shells: dict[int, bool] = {}
        self._only_compares: dict[int, bool] = {}
        self._run: dict[OpenToolCall, int] = {}
        """The process that runs a call's text."""
        self._changed: dict[tuple[OpenToolCall, str], bool] = {}
        self._created: dict[str, Decision] = {}
        self._habits: dict[tuple[AgentProcess, str], bool] = {}
        """The programs, paths and servers that an agent has used for itself."""

    def take_back(self, since_ns: int) -> set[OpenToolCall]:
        """Returns the calls that lose a decision."""
        changed = set()
        while self.decisions and self.decisions[-1].activity.at_ns >= since_ns:
            decision = self.decisions.pop()
            for undo in reversed(decision.undo):
                undo()
            if decision.call:
                decision.call.decisions.pop()
                changed.add(decision.call)
        return changed

    def decide(self, activities: Iterable[Activity], calls: list[OpenToolCall]) -> set[OpenToolCall]:
        """Takes later activities than any so far, and the calls that may be open then. Returns those that gain."""
        changed, waiting = set(), sorted(calls, key=lambda call: call.opened_ns)[::-1]
        open_calls: list[OpenToolCall] = []
        for activity in activities:
            while waiting and waiting[-1].opened_ns <= activity.at_ns:
                open_calls.append(waiting.pop())
            open_calls = [call for call in open_calls if activity.at_ns < call.closed_ns]
            self.decisions.append(decision := Decision(activity))
            self._decide(decision, open_calls)
            if decision.call:
                decision.call.decisions.append(decision)
                changed.add(decision.call)
        return changed

    def _note(self, table: dict[_Key, _Value], key: _Key, value: _Value) -> None:
        undo: Callable[[], Any] = (
            partial(table.__setitem__, key, table[key]) if key in table else partial(table.pop, key)
        )
        self.decisions[-1].undo.append(undo)
        table[key] = value

    def _decide(self, decision: Decision, open_calls: list[OpenToolCall]) -> None:
        activity = decision.activity
        process, is_command = activity.ancestry[0], activity.action == Action.STARTED and not activity.count
        if activity.action == Action.ENDED:
            self._note(self.ends, process, activity)
            decision.call = self._commands.get(process)
            return
        # An agent that a tool call starts is that call's command. What it then does is its own.
        depth = next(
            (at for at, mark in enumerate(activity.ancestry) if mark in self.agents and at >= is_command),
            None,
        )
        agent = decision.agent = None if depth is None else self.agents[activity.ancestry[depth]]
        below = activity.ancestry[:depth]
        # A script may make its model calls with one child, and run its tools with others.
        calls = [
            call
            for call in open_calls
            if call.agent is agent or (not agent and call.agent.ancestors & {*below[1:2]})
        ]
        calls = [call for call in calls if activity.at_ns < call.delegated_ns]
        suspected = [call for call in calls if call.request.only_suspected]
        calls = [call for call in calls if not call.request.only_suspected]
        if activity.action == Action.READ and self._only_compares.get(process):
            activity = decision.activity = replace(activity, is_protected=False)
        verdict = self._by_descent(activity, below)
        if is_command:
            if only_compares(activity.argv) or process in self._only_compares:
                self._note(self._only_compares, process, only_compares(activity.argv))
            line = CommandLine(activity)
            if line.reads_commands:
                self._note(self._shells, process, True)
            verdict = verdict or self._by_command(activity, line, below, calls, agent)
        elif agent:
            verdict = verdict or self._by_target(activity, below, calls, agent)
        decision.call, decision.evidence = verdict or _NOBODY
        if activity.is_protected and not decision.call:
            decision.call, decision.evidence = self._suspect(activity, calls + suspected)
        if is_command and decision.call:
            self._note(self._commands, process, decision.call)
        self._follow_file(decision)

    def _suspect(self, activity: Activity, calls: list[OpenToolCall]) -> _Verdict:
        """For a protected path that no call is known to have touched. After the last reply, it may be the grading."""
        found = _NOBODY
        for call in calls:
            if call.replied_ns > activity.at_ns or call in self._run:
                continue
            if (call.answered_ns or not call.request.is_text) and call.request.hints_at(activity.path):
                return call, "time"
            if call.answered_ns and (call.request.commands or call.request.may_reach(activity.path)):
                found = call, OVERLAP
        return found

    def _follow_file(self, decision: Decision) -> None:
        activity = decision.activity
        decision.overwrites = activity.has_replaced or (
            activity.old_path in self._created and not activity.is_new
        )
        if activity.action == Action.CREATED:
            self._note(self._created, activity.path, decision)
        elif activity.action == Action.RENAMED and (made := self._created.get(activity.old_path)):
            is_own_draft = made.call is None and made.activity.ancestry[0] == activity.ancestry[0]
            decision.replaces = is_own_draft or (made.call is not None and made.call is decision.call)

    def _by_descent(self, activity: Activity, below: tuple[int, ...]) -> _Verdict | None:
        mark = next((mark for mark in below if mark in self.claims), None)
        if mark is None:
            return None
        call, wrapper, may_serve_others = self.claims[mark]
        if call is None:
            return _NOBODY
        if may_serve_others and activity.at_ns >= call.closed_ns and mark not in self.ends:
            return None
        if activity.action == Action.STARTED and not activity.count:
            line = CommandLine(activity)
            if mark == below[0] and call.request.is_run_by(line):
                self._claim(activity, line, call, "command")
                return call, "command"
            if any(one in wrapper for one in line.plain) and not call.request.has_statement(
                {one[1:] for one in line.plain}
            ):
                self._note(self.claims, below[0], _Claim(None))
                return _NOBODY
        elif (
            activity.path
            and any(f"{activity.path}{end}" in wrapper for end in "; ")
            and not call.request.names(activity.path)
        ):
            return _NOBODY
        return call, "descent"

    def _by_command(
        self,
        activity: Activity,
        line: CommandLine,
        below: tuple[int, ...],
        calls: list[OpenToolCall],
        agent: AgentProcess | None,
    ) -> _Verdict:
        is_habit = len(below) == 1 and (agent, line.program) in self._habits
        # Of calls with the same text, the first that has no process yet is taken.
        ranked = [(call.request.is_run_by(line), call not in self._run, -at) for at, call in enumerate(calls)]
        if ranked and (best := max(ranked))[0]:
            return self._claim(activity, line, calls[-best[2]], "command")
        candidates = {
            "command_part": [
                call
                for call in calls
                if call not in self._run and not is_habit and call.request.has_statement(line.plain)
            ],
            "argument": [
                call
                for call in calls
                if agent
                and not call.request.commands
                and call.request.gave_argument(line, with_paths=not is_habit)
            ],
            "time": [call for call in self._in_time(activity, below, calls) if agent and not is_habit],
        }
        for evidence, found in candidates.items():
            if found:
                return self._claim(activity, line, found[0], evidence) if len(found) == 1 else _NOBODY
        if agent and len(below) == 1:
            self._note(self._habits, (agent, line.program), True)
        return _NOBODY

    def _claim(self, activity: Activity, line: CommandLine, call: OpenToolCall, evidence: str) -> _Verdict:
        process, wrapper = activity.ancestry[0], ""
        if evidence == "command":
            self._note(self._run, call, self._run.get(call, process))
            wrapper = "" if call.request.is_text else "".join(line.scripts)
        is_lasting = (
            evidence == "time" or line.reads_commands or bool({*line.scripts} & {";bash;", ";sh;", ";zsh;"})
        )
        self._note(self.claims, process, _Claim(call, wrapper, is_lasting))
        return call, evidence

    def _by_target(
        self, activity: Activity, below: tuple[int, ...], calls: list[OpenToolCall], agent: AgentProcess
    ) -> _Verdict:
        """For a file or a connection of the agent itself, or of a child that no call has started."""
        target = activity.path or activity.host or activity.address
        if activity.action == Action.CONNECTED and agent.calls_model(activity):
            return _NOBODY
        calls = [call for call in calls if call not in self._run]
        if not below or all(self._serves(below, call) for call in calls):
            if activity.path and (call := self._by_path(activity, calls)):
                return call, "path"
            named = [call for call in calls if not activity.path and call.request.names_server(target)]
            if len(named) == 1:
                return named[0], "argument"
        # The same process may be working for another rollout, or grading one.
        possible = [
            call for call in calls if below or not activity.is_protected or call.request.may_reach(target)
        ]
        is_private = bool(activity.path) and (
            agent.keeps_to_itself(target) or (not below and _is_hidden(target, agent.workspace))
        )
        if (
            not is_private
            and (agent, target) not in self._habits
            and (found := self._in_time(activity, below, possible))
        ):
            return (found[0], "time") if len(found) == 1 else _NOBODY
        if not below and not calls:
            self._note(self._habits, (agent, target), True)
        return _NOBODY

    def _by_path(self, activity: Activity, calls: list[OpenToolCall]) -> OpenToolCall | None:
        is_read = activity.action == Action.READ
        ranks = {
            call: max(call.request.names(path) for path in (activity.path, activity.old_path) if path)
            for call in calls
            if is_read or not call.request.only_reads
        }
        found = [call for call, rank in ranks.items() if rank and rank == max(ranks.values())]
        if len(found) > 1 and (ranks[found[0]] < 2 or len({call.opened_ns for call in found}) > 1):
            return None
        # An agent makes the changes that one reply asks for in their order.
        call = next(
            (call for call in found if (call, activity.path) not in self._changed),
            found[-1] if found else None,
        )
        if call:
            self._note(self._changed, (call, activity.path), True)
        return call

    def _serves(self, below: tuple[int, ...], call: OpenToolCall) -> bool:
        """Whether the process is under a long-lived child, such as an MCP server or a shell that stays open."""
        return bool(below) and (below[-1] < call.opened_ns or any(mark in self._shells for mark in below))

    def _in_time(
        self, activity: Activity, below: tuple[int, ...], calls: list[OpenToolCall]
    ) -> list[OpenToolCall]:
        """The calls that may have been at work. A single one is given only if it has no better evidence to expect."""
        working = [call for call in calls if call.replied_ns <= activity.at_ns and call not in self._run]
        if len(working) != 1:
            return working
        request = working[0].request
        if request.commands:
            is_fit = any(mark in self._shells for mark in below[activity.action == Action.STARTED :])
        elif self._serves(below, working[0]):
            is_fit = True
        else:
            is_started = activity.action == Action.STARTED
            is_fit = len(below) == is_started and not request.is_text and not (is_started and request.paths)
        return working * is_fit


def _is_hidden(path: str, workspace: Workspace) -> bool:
    """Agents keep their own files in folders whose names start with a dot."""
    return "/." in (path.removeprefix(workspace.folder) if is_within(path, workspace.folder) else path)
