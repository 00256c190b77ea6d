"""What a trajectory says of the processes that made its calls: how they ended, and what was missed of them."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

from witty_insight.model.exchange import NEAR_NS, Activity, Exit, Miss, Process, Workspace
from witty_insight.model.group import timestamp
from witty_insight.model.trajectory import Caller
from witty_insight.trajectory.entry import Entry

ANYONES_NEAR_NS = 10 * 10**9

_Key = tuple[int, int] | int
"""A process, or a recorder for the misses that could be those of any of its processes."""


class ProcessFacts(Protocol):
    def version(self) -> int:
        """Grows whenever a fact is added."""

    def exit_of(self, process: Process) -> Exit | None: ...

    def workspace_of(self, process: Process) -> Workspace | None: ...

    def activities_of(self, owners: Iterable[str], start_ns: int, end_ns: int) -> list[Activity]: ...

    def earliest_activities(self, after: int) -> dict[str, int]: ...

    def misses_of(self, process: Process | None, start_ns: int, end_ns: int) -> list[Miss]: ...


class Misses:
    """Notes each miss on the call before it."""

    def __init__(self) -> None:
        self._calls: dict[_Key, list[Entry]] = defaultdict(list)
        self._ends: dict[_Key, int] = defaultdict(int)
        self._notes: dict[_Key, dict[Entry, list[str]]] = defaultdict(dict)
        self._grown: set[_Key] = set()
        self._version: object = None

    def add(self, entry: Entry) -> None:
        exchange = entry.call.exchange
        for key in _keys(entry):
            insort(self._calls[key], entry, key=_start)
            self._ends[key] = max(self._ends[key], exchange.ended_ns or exchange.started_ns)
            self._grown.add(key)

    def update(self, facts: ProcessFacts) -> set[Entry]:
        """Returns the entries whose notes may have changed."""
        changed: set[Entry] = set()
        for key in self._grown if self._version == facts.version() else self._calls:
            calls, notes = self._calls[key], defaultdict(list)
            for miss in self._misses_of(key, facts):
                notes[calls[max(bisect_right(calls, miss.at_ns, key=_start) - 1, 0)]].append(miss.note)
            old, self._notes[key] = self._notes[key], notes
            changed.update(entry for entry in (*old, *notes) if old.get(entry) != notes.get(entry))
        for entry in changed:
            entry.missed = [note for key in _keys(entry) for note in self._notes[key].get(entry, ())]
        self._grown, self._version = set(), facts.version()
        return changed

    def _misses_of(self, key: _Key, facts: ProcessFacts) -> list[Miss]:
        calls, end_ns = self._calls[key], self._ends[key]
        process = calls[-1].call.exchange.process
        if not isinstance(key, int):
            return facts.misses_of(process, _start(calls[0]) - NEAR_NS, end_ns + NEAR_NS)
        found = facts.misses_of(None, _start(calls[0]) - ANYONES_NEAR_NS, end_ns + NEAR_NS)
        ending = facts.exit_of(process) if found and process else None
        # A process that was still running may have called again, and only its own recorder would have seen that.
        running_ns = ending.at_ns if ending else end_ns + NEAR_NS
        return [
            miss
            for miss in found
            if miss.recorder in (0, key)
            and miss.at_ns <= max(end_ns + ANYONES_NEAR_NS, running_ns if miss.recorder else 0)
        ]


def _keys(entry: Entry) -> list[_Key]:
    process = entry.call.exchange.process
    return [(process.pid, process.started_ns), entry.call.exchange.recorder] if process else []


def _start(entry: Entry) -> int:
    return entry.call.exchange.started_ns


def caller_of(process: Process, facts: ProcessFacts) -> Caller:
    container, end, workspace = process.container, facts.exit_of(process), facts.workspace_of(process)
    return Caller(
        pid=process.pid,
        command=list(process.command),
        cwd=process.cwd,
        container_id=container.id if container else None,
        pod=container.pod or None if container else None,
        namespace=container.namespace or None if container else None,
        started=timestamp(process.started_ns),
        ended=timestamp(end.at_ns) if end else "",
        exit_status=end.status if end else None,
        signal=end.signal if end else None,
        effects_recorded=workspace is not None,
        protected_paths=list(workspace.protected) if workspace else [],
    )
