"""Decides which activities are stored: those of agents and their descendants, up to a bound.

The bound holds for each child of an agent with its descendants, from one model call to the next. That is as near
to a tool call as can be told while recording.
"""

import os
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from witty_insight.model.exchange import (
    Action,
    Activity,
    Annotation,
    Exchange,
    Process,
    Workspace,
    mark_of,
)
from witty_insight.model.places import below, place_of
from witty_insight.projects import project_of

BOUNDS = {
    "commands": 500,
    "connections": 200,
    "workspace": 1000,
    "scratch": 1000,
    "outside": 10_000,
    "reads": 100,
    "protected": 1000,
}
_BOUNDS_PER_AGENT = 10
"""All the children of one agent share this many times the bound."""
_MOST_SUMMARIES = 100
_SUMMARY_NS = 2 * 10**9
_HELD, _AGENTS_KEPT, _COMMANDS_KEPT = 10_000, 4096, 32768


@dataclass(eq=False)
class _Owner:
    key: tuple[int, int]
    workspace: Workspace
    has_called: bool = False
    counts: Counter[tuple[int | None, str]] = field(default_factory=Counter)
    """By the mark of the child, and under None for all together."""
    reads: set[tuple[int, str]] = field(default_factory=set)
    summarised: set[str] = field(default_factory=set)

    def has_room(self, child: int, sort: str) -> bool:
        if (
            self.counts[child, sort] >= BOUNDS[sort]
            or self.counts[None, sort] >= _BOUNDS_PER_AGENT * BOUNDS[sort]
        ):
            return False
        self.counts.update([(child, sort), (None, sort)])
        return True

    def begin_again(self) -> None:
        self.counts, self.reads, self.summarised = Counter(), set(), set()


class EffectKeeper:
    def __init__(self, *, is_one_command: bool, protected: tuple[str, ...] = ()) -> None:
        """With `is_one_command`, the rest of that command counts too, since a script may run the agent's tools."""
        self._is_one_command, self._protected = is_one_command, protected
        self._owners: OrderedDict[int, _Owner] = OrderedDict()
        self._held: deque[Activity] = deque(maxlen=_HELD)
        """Those of processes that have made no model call so far."""
        self._running: dict[int, _Owner] = {}
        """The commands whose start was kept."""
        self._summaries: dict[Activity, Activity] = {}

    def sift(self, calls: list[Exchange], facts: list[Annotation], now_ns: int | None) -> list[Annotation]:
        """Takes the model calls that have just ended. With no time, nothing is left waiting in a summary."""
        kept: list[Annotation] = []
        for fact in sorted([*calls, *facts], key=_time_of):
            if isinstance(fact, Exchange):
                kept += self._called(fact.process) if fact.process else ()
            else:
                kept += self._keep(fact) if isinstance(fact, Activity) else [fact]
        due = [
            key for key, one in self._summaries.items() if now_ns is None or one.at_ns + _SUMMARY_NS < now_ns
        ]
        return kept + [self._summaries.pop(key) for key in due]

    def _called(self, process: Process) -> Iterator[Annotation]:
        # A later tool call must not be added to this one's summaries.
        yield from self._summaries.values()
        self._summaries = {}
        key = process.pid, process.started_ns
        known = self._owners.get(mark_of(*key))
        is_first = not (known and known.has_called)
        workspace = known.workspace if known and not is_first else _workspace(process, self._is_one_command)
        for own in [*process.ancestors[-1:] * self._is_one_command, key]:
            owner = self._owners.setdefault(mark_of(*own), _Owner(own, workspace))
            self._owners.move_to_end(mark_of(*own))
            if own == key or not owner.has_called:
                owner.begin_again()
        owner.workspace, owner.has_called = workspace, True
        while len(self._owners) > _AGENTS_KEPT:
            self._owners.popitem(last=False)
        if is_first:
            yield replace(workspace, protected=self._protected)
            held, self._held = self._held, deque(maxlen=_HELD)
            for activity in held:
                yield from self._keep(activity)

    def _keep(self, activity: Activity) -> list[Activity]:
        ancestry = activity.ancestry
        if activity.action == Action.ENDED and (starter := self._running.pop(ancestry[0], None)):
            return [replace(activity, owner=starter.key)]
        depth = next((at for at, mark in enumerate(ancestry) if mark in self._owners), None)
        if depth is None:
            self._held.append(activity)
            return []
        owner, child = self._owners[ancestry[depth]], ancestry[max(depth - 1, 0)]
        activity = replace(activity, owner=owner.key, ancestry=ancestry[: depth + 1])
        if activity.action == Action.ENDED:
            return []
        if activity.action == Action.READ and not activity.is_plain_read:
            is_first = (child, activity.path) not in owner.reads
            owner.reads.add((child, activity.path))
            return [activity] * (is_first or owner.has_room(child, "reads"))
        if "/.git/" in activity.path and activity.action != Action.STARTED:
            child = ancestry[0]  # So that a large `git add` leaves room for the commit.
        if not owner.has_room(child, _sort(activity, owner.workspace)):
            self._summarise(activity, owner)
            return []
        if activity.action == Action.STARTED and len(self._running) < _COMMANDS_KEPT:
            self._running[ancestry[0]] = owner
        return [activity]

    def _summarise(self, activity: Activity, owner: _Owner) -> None:
        has_room = len(owner.summarised) < _MOST_SUMMARIES
        key = Activity(
            at_ns=0, action=activity.action, pid=0, ancestry=activity.ancestry[-2:], owner=owner.key
        )
        if activity.action == Action.STARTED:
            name = activity.argv[0].rpartition("/")[2]
            key = replace(key, argv=(name if has_room or name in owner.summarised else "other programs",))
        elif activity.action == Action.CONNECTED:
            name = activity.host or activity.address
            named = replace(key, address=activity.address, port=activity.port, host=activity.host)
            key = (
                named if has_room or name in owner.summarised else replace(key, host="other servers", port=0)
            )
        else:
            place, start = place_of(activity.path, owner.workspace)
            folder = activity.path.rpartition("/")[0] or "/"
            name = (
                start if place == "scratch" else below(start, folder, 1) if place == "workspace" else folder
            )
            key = replace(key, path=name if has_room or name in owner.summarised else start)
            key = replace(key, is_protected=activity.is_protected, is_plain_read=activity.is_plain_read)
        if has_room:
            owner.summarised.add(name)
        summary = self._summaries.get(key) or replace(key, at_ns=activity.at_ns, pid=activity.pid)
        self._summaries[key] = replace(summary, count=(summary.count or 0) + 1)


def _time_of(fact: Exchange | Annotation) -> int:
    return fact.started_ns if isinstance(fact, Exchange) else fact.at_ns


def _sort(activity: Activity, workspace: Workspace) -> str:
    if activity.action in (Action.STARTED, Action.CONNECTED):
        return "commands" if activity.action == Action.STARTED else "connections"
    if activity.is_protected:
        return "protected"
    places = {place_of(path, workspace)[0] for path in (activity.path, activity.old_path) if path}
    return next((place for place in ("outside", "workspace") if place in places), "scratch")


def _workspace(process: Process, is_our_child: bool) -> Workspace:
    """Of the process's environment, only these two folders are kept."""
    variables = dict(os.environb) if is_our_child else {}
    with suppress(OSError):  # It has ended, or is another user's.
        if listed := Path(f"/proc/{process.pid}/environ").read_bytes():
            variables = dict(line.partition(b"=")[::2] for line in listed.split(b"\0"))
    home, temporary = (variables.get(name, b"").decode(errors="replace") for name in (b"HOME", b"TMPDIR"))
    return Workspace(
        pid=process.pid,
        started_ns=process.started_ns,
        at_ns=time.time_ns(),
        folder=process.cwd,
        home=home and os.path.normpath(home),
        temporary=temporary and os.path.normpath(temporary),
        git_folder="" if process.container else project_of(process.cwd).git_folder,
    )
