"""Keeps the effects of a session's tool calls up to date as calls and activities arrive."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from witty_insight.effects.attribution import AgentProcess, Attribution, OpenToolCall
from witty_insight.effects.describing import effects_of
from witty_insight.effects.requests import ToolRequest
from witty_insight.model.effect import IN_TEXT, Effect
from witty_insight.model.exchange import ALL_TIME, NEAR_NS, Action, Activity, Process, mark_of, subject_of
from witty_insight.model.json_text import loads_start
from witty_insight.trajectory.entry import Entry
from witty_insight.trajectory.processes import ProcessFacts
from witty_insight.trajectory.steps import server_of

_NEVER = ALL_TIME[1]


def topics_of(activity: Activity) -> list[str]:
    """A session that has subscribed to one of these may gain an effect by the activity."""
    return [_topic(name) for name in (activity.subject, *activity.ancestry)]


def owners_of(process: Process) -> set[str]:
    """The subjects under which the activities of an agent and its tools are stored."""
    return {subject_of(process), *(f"{pid}@{started_ns}" for pid, started_ns in process.ancestors[-1:])}


def owners_in(topics: Iterable[str]) -> dict[str, str]:
    """By topic, the owners among what a session has subscribed to."""
    return {
        topic: topic.removeprefix(_topic(""))
        for topic in topics
        if topic.startswith(_topic("")) and "@" in topic
    }


def _topic(name: object) -> str:
    return f"activity of {name}"


class SessionEffects:
    def __init__(self) -> None:
        self._entries: list[tuple[Entry, str]] = []
        """The calls that a known process made, each with its agent's name."""
        self._unrecorded: dict[str, Process] = {}
        self._version: int | None = None
        self._begin()

    def _begin(self) -> None:
        self._attribution = Attribution()
        self._read = 0
        self._owners: set[str] = set()
        self._calls: dict[OpenToolCall, tuple[Entry, int]] = {}
        self._by_entry: dict[str, dict[int, OpenToolCall]] = defaultdict(dict)
        self._latest: dict[str, str] = {}
        self._first_ns, self._closed_ns = _NEVER, 0
        self._topics: dict[str, int] = {}

    def add(self, entry: Entry, agent: str) -> None:
        if entry.call.exchange.process:
            self._entries.append((entry, agent))

    def take_topics(self) -> dict[str, int]:
        """What the session must hear of from now on, each up to a time."""
        topics, self._topics = self._topics, {}
        return topics

    def update(self, facts: ProcessFacts) -> set[Entry]:
        """Returns the entries whose effects have changed."""
        since_ns, changed = _NEVER, set[OpenToolCall]()
        if self._version is not None and self._version != facts.version():
            if any(map(facts.workspace_of, self._unrecorded.values())):
                self._unrecorded = {}
                self._begin()
            elif self._owners:
                earliest = facts.earliest_activities(self._version)
                since_ns = min(earliest.get(owner, _NEVER) for owner in self._owners)
        self._version = facts.version()
        for entry, agent in self._entries[self._read :]:
            since_ns = min(since_ns, self._add(entry, agent, facts, changed))
        self._read = len(self._entries)
        if since_ns < _NEVER:
            self._topics |= dict.fromkeys(map(_topic, self._owners), self._closed_ns)
        if self._calls and since_ns < _NEVER:
            changed |= self._decide(facts, since_ns, self._closed_ns)
        return {self._calls[call][0] for call in changed if self._show(call)}

    def housekeeping(self, facts: ProcessFacts, is_going_on: Callable[[int], bool]) -> list[Effect]:
        """The effects that no tool call has, at the times when this session was the one going on."""
        if not self._owners:
            return []
        self._decide(facts, 0, _NEVER - 1)
        decisions = self._attribution.decisions
        own = (
            one
            for one in decisions
            if one.call is None
            and is_going_on(one.activity.at_ns)
            and not (
                one.activity.action == Action.CONNECTED and one.agent and one.agent.calls_model(one.activity)
            )
        )
        return effects_of(
            own, self._attribution.ends, {one.activity.old_path for one in decisions if one.replaces}
        )

    def _decide(self, facts: ProcessFacts, since_ns: int, until_ns: int) -> set[OpenToolCall]:
        attribution, since_ns = self._attribution, max(since_ns, self._first_ns - NEAR_NS)
        changed = attribution.take_back(since_ns)
        calls = [call for call in self._calls if call.closed_ns > since_ns]
        known = len(attribution.decisions)
        changed |= attribution.decide(facts.activities_of(self._owners, since_ns, until_ns), calls)
        # After the last call has closed, only what descends from a tool's process can still be an effect.
        if attribution.claims:
            later = facts.activities_of(self._owners, max(since_ns, until_ns + 1), _NEVER)
            changed |= attribution.decide(later, [])
        marks = (one.activity.ancestry[0] for one in attribution.decisions[known:])
        self._topics |= {_topic(mark): _NEVER for mark in marks if mark in attribution.claims}
        return changed

    def _add(self, entry: Entry, name: str, facts: ProcessFacts, changed: set[OpenToolCall]) -> int:
        """Returns the time from which the call may change decisions."""
        exchange, place, agents = entry.call.exchange, entry.place, self._attribution.agents
        # What came after the last tool call closed may not have been read.
        process, since_ns = exchange.process, min(exchange.started_ns, self._closed_ns)
        assert process
        if (mark := mark_of(process.pid, process.started_ns)) not in agents:
            if subject_of(process) in self._unrecorded or not (workspace := facts.workspace_of(process)):
                self._unrecorded[subject_of(process)] = process
                return _NEVER
            # A daemon serves each session in that session's folder.
            if process.cwd not in ("", workspace.folder):
                git_folder = process.project and f"{process.project}/.git"
                workspace = replace(workspace, folder=process.cwd, git_folder=git_folder)
            agents[mark] = AgentProcess(
                name, workspace, frozenset(mark_of(*key) for key in process.ancestors)
            )
            is_in_known_run = owners_of(process) - {subject_of(process)} <= self._owners
            since_ns = min(since_ns, process.started_ns) if is_in_known_run else 0
            self._owners |= owners_of(process)
        agent = agents[mark]
        if (server := server_of(exchange)) not in agent.servers:
            agent.servers.add(server)
            since_ns = min(since_ns, process.started_ns)
        for call in self._by_entry[self._latest.get(place.conversation, "")].values():
            since_ns, call.answered_ns = min(since_ns, call.closed_ns), exchange.started_ns
            # That a call was answered makes it a suspect for what was protected.
            since_ns = min(since_ns, call.replied_ns) if agent.workspace.protected else since_ns
            changed.add(call)
        self._latest[place.conversation] = entry.call.id
        if place.thread == "subagent" and (
            starter := self._by_entry[place.origin].get(place.origin_tool or 0)
        ):
            starter.delegated_ns = min(starter.delegated_ns, exchange.started_ns)
        replied_ns = exchange.ended_ns or exchange.started_ns
        since_ns = since_ns if self._calls else 0
        for at, request in _requests(entry, agent).items():
            call = self._by_entry[entry.call.id][at] = OpenToolCall(
                agent, request, exchange.started_ns, replied_ns
            )
            self._calls[call], self._closed_ns = (entry, at), max(self._closed_ns, call.closed_ns)
        self._first_ns = min(self._first_ns, exchange.started_ns)
        self._closed_ns = max(self._closed_ns, exchange.started_ns)
        return since_ns

    def _show(self, call: OpenToolCall) -> bool:
        """Puts a call's effects on its entry, and returns whether they differ from those before."""
        entry, at = self._calls[call]
        drafts = {one.activity.old_path for one in call.decisions if one.replaces}
        effects = effects_of(call.decisions, self._attribution.ends, drafts)
        # One process may run the text through several programs, and the first of them lasts longest.
        first = next((one for one in effects if one.is_tool), None)
        effects = [
            replace(one, is_tool=False) if one.is_tool and one is not first else one for one in effects
        ]
        if effects == entry.effects.get(at, []):
            return False
        entry.effects = {
            key: found for key, found in sorted((entry.effects | {at: effects}).items()) if found
        }
        return True


def _requests(entry: Entry, agent: AgentProcess) -> dict[int, ToolRequest]:
    text = entry.call.reply.message.text
    is_prose = "```" not in text and "</" not in text
    if entry.tools and not entry.tool_calls and agent.workspace.protected and not is_prose:
        return {IN_TEXT: ToolRequest("", text, agent.workspace, only_suspected=True)}
    if entry.tool_calls or entry.tools or entry.place.thread == "side":
        asked = enumerate(entry.tool_calls)
        return {
            at: ToolRequest(one.name, one.arguments, agent.workspace)
            for at, one in asked
            if not one.on_server
        }
    # An agent that offers no tools may run what the model writes as JSON, or between fences or tags.
    in_json = (
        ToolRequest("", loads_start(text[text.index("{") :].encode()), agent.workspace)
        if "{" in text
        else None
    )
    if in_json and not in_json.is_text and in_json.commands:
        return {IN_TEXT: in_json}
    request = ToolRequest("", text, agent.workspace, only_suspected=is_prose)
    return {IN_TEXT: request} if agent.workspace.protected or not is_prose else {}
