"""One session, trace or conversation as an ATIF v1.6 document."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from witty_insight.atif.totals import final_metrics
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json
from witty_insight.trajectory.entry import Entry
from witty_insight.trajectory.order import in_reading_order
from witty_insight.trajectory.processes import describe_processes
from witty_insight.trajectory.steps import Steps

_STEPS_NAMED = 10


class Session:
    """Takes the entries in time order."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._members: dict[str, list[Entry]] = defaultdict(list)
        self._subagents: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            place = entry.place
            for id in (place.session, place.trace, place.conversation):
                self._members[id].append(entry)
            if place.thread == "subagent" and place.origin:
                self._subagents[place.origin].append(entry)

    def convert(self, group: Group) -> Json:
        subagents = self._subagents if group.kind == "conversation" else {}
        return _convert(in_reading_order(self._members[group.id]), group, subagents)


def _convert(entries: list[Entry], group: Group, subagents: dict[str, list[Entry]]) -> Json:
    steps = Steps(entries, subagents)
    for _, run in groupby(entries, key=lambda entry: entry.place.trace):
        trace = list(run)
        # A title or routing call can start before the call that shows the query, which must still be first.
        opening = next((entry for entry in trace if entry.place.thread == "main"), trace[0])
        steps.add_inputs(opening, min(trace[0].call.exchange.started_ns, opening.call.exchange.started_ns))
        for entry in trace:
            if entry is not opening:
                steps.add_inputs(entry, entry.call.exchange.started_ns)
            steps.add_call(entry)
    document: Json = {
        "schema_version": "ATIF-v1.6",
        "session_id": group.id,
        "agent": _agent(group, entries),
        "steps": steps.items,
        "final_metrics": final_metrics(steps.items),
        "extra": {
            "kind": group.kind,
            "session_id": group.session_id or group.id,
            "complete": not steps.notes,
        },
    }
    if processes := describe_processes(entries):
        document["extra"]["processes"] = processes
    if steps.notes:
        document["notes"] = "\n".join(f"{_name_steps(ids)}: {note}" for note, ids in steps.notes.items())
    return document


def _agent(group: Group, entries: Sequence[Entry]) -> Json:
    tools: dict[str, Json] = {}
    for entry in sorted(entries, key=lambda entry: entry.place.thread != "main"):
        for tool in entry.tools:
            tools.setdefault(tool["function"]["name"], tool)
    agent: Json = {"name": group.agent, "version": group.agent_version}
    if group.model:
        agent["model_name"] = group.model
    if tools:
        agent["tool_definitions"] = list(tools.values())
    return agent


def _name_steps(ids: list[int]) -> str:
    more = f" and {len(ids) - _STEPS_NAMED} more" if len(ids) > _STEPS_NAMED else ""
    return f"Step{'s' if len(ids) > 1 else ''} {', '.join(map(str, ids[:_STEPS_NAMED]))}{more}"
