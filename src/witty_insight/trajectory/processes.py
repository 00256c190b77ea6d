"""What a trajectory says of the processes that made its calls."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from witty_insight.model.exchange import Exit, Miss, Process
from witty_insight.model.group import timestamp
from witty_insight.model.json_text import Json
from witty_insight.trajectory.entry import Entry

# A process can outlast a session, so a miss counts only this near to the session's calls.
NEAR_NS = 600 * 10**9
_ANYONES_NEAR_NS = 10 * 10**9


class ProcessFacts(Protocol):
    def exit_of(self, process: Process) -> Exit | None: ...

    def misses_of(self, process: Process | None, start_ns: int, end_ns: int) -> list[Miss]: ...


def add_process_facts(session: Sequence[Entry], facts: ProcessFacts) -> None:
    """Gives each call its process's exit, and notes each miss on the call before it."""
    by_process: dict[tuple[int, int] | None, list[Entry]] = defaultdict(list)
    for entry in session:
        if process := entry.call.exchange.process:
            by_process[process.pid, process.started_ns].append(entry)
            by_process[None].append(entry)
    for key, entries in by_process.items():
        process = entries[0].call.exchange.process if key else None
        starts = [entry.call.exchange.started_ns for entry in entries]
        last_ns = max(entry.call.exchange.ended_ns or entry.call.exchange.started_ns for entry in entries)
        near = NEAR_NS if process else _ANYONES_NEAR_NS
        for miss in facts.misses_of(process, starts[0] - near, last_ns + near):
            entries[max(bisect_right(starts, miss.at_ns) - 1, 0)].notes.append(miss.note)
        if process and (end := facts.exit_of(process)):
            for entry in entries:
                entry.exit = end


def describe_processes(entries: Sequence[Entry]) -> list[Json]:
    described: dict[tuple[int, int, tuple[str, ...]], Json] = {}
    for entry in entries:
        if process := entry.call.exchange.process:
            details = {
                "pid": process.pid,
                "command": list(process.command),
                "cwd": process.cwd or None,
                "container_id": process.container and process.container.id,
                "pod": (process.container and process.container.pod) or None,
                "namespace": (process.container and process.container.namespace) or None,
                "started": timestamp(process.started_ns),
                "ended": entry.exit and timestamp(entry.exit.at_ns),
                "exit_status": entry.exit and entry.exit.status,
                "signal": entry.exit and entry.exit.signal,
            }
            known = {name: value for name, value in details.items() if value is not None}
            described.setdefault((process.pid, process.started_ns, process.command), known)
    return list(described.values())
