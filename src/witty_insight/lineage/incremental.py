"""Runs passes over calls, and after one more call runs again only what that call affects.

A task is one pass applied to one call. Tasks are ordered as plain loops would run them: by pass, and then by
the time of the call. They share nothing but the cells below. A cell keeps what each task wrote to it, so a
task always sees the state that it would see in those loops, and the cell notes which tasks read it.

When a task runs again, its earlier writes are taken back first. If it then writes something else, the later
tasks that read the cell run again in turn. So the result never depends on the order in which calls came,
provided that a pass keeps all its state in cells and never changes a value in place.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from heapq import heappop, heappush
from math import inf
from operator import itemgetter
from typing import Any, Generic, TypeVar

Position = tuple[int, str]
"""When a call started, and its id."""
Task = tuple[int, Position]
_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)
_time = itemgetter(0)
_NOTHING = object()


class Schedule:
    def __init__(self) -> None:
        self.task: Task = (0, (0, ""))
        self.reader = (self.task, self.task)
        """How a `Value` notes the running task. All of them share it, to save memory."""
        self.writes: dict[_Cell, Any] = {}
        """What the running task has written."""
        self._written: dict[Task, tuple[_Cell, ...]] = {}

    def run(self, tasks: Iterable[Task], do: Callable[[int, Position], None]) -> None:
        """Runs these tasks, and all that they affect."""
        waiting, last = sorted(tasks), None
        while waiting:
            if (task := heappop(waiting)) == last:
                continue
            self.task, self.reader, self.writes, last = task, (task, task), {}, task
            former = {cell: cell.take() for cell in self._written.pop(task, ())}
            do(*task)
            if self.writes:
                self._written[task] = tuple(self.writes)
            for cell in {*former, *self.writes}:
                if former.get(cell, _NOTHING) != self.writes.get(cell, _NOTHING):
                    for _, reader in cell.take_readers():
                        heappush(waiting, reader)


class _Cell:
    __slots__ = ("_entries", "_reach", "_readers", "_schedule")

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._entries: list[tuple[Any, Any]] = []
        """Each is a time and a value, in order."""
        self._readers: list[tuple[Any, Task]] = []
        """Each is a time and a task that depends on the entries before that time, in order."""
        self._reach = 0
        """No reader looks back past more entries than this."""

    def take(self) -> Any:
        """Takes back what the running task wrote when it last ran."""
        return self._entries.pop(bisect_left(self._entries, self._now(), key=_time))[1]

    def take_readers(self) -> list[tuple[Any, Task]]:
        """Those that depend on what the running task writes. They note themselves again when they run."""
        start = bisect_right(self._readers, self._now(), key=_time)
        beyond = bisect_right(self._entries, self._now(), key=_time) + self._reach
        is_hidden = beyond < len(self._entries)
        end = bisect_right(self._readers, self._entries[beyond][0], key=_time) if is_hidden else None
        taken, self._readers[start:end] = self._readers[start:end], []
        return taken

    def _now(self) -> Any:
        return self._schedule.task

    def _note(self, reader: tuple[Any, Task]) -> None:
        if not self._readers or self._readers[-1] < reader:
            self._readers.append(reader)
        elif self._readers[index := bisect_left(self._readers, reader)] != reader:
            self._readers.insert(index, reader)

    def _write(self, value: Any) -> None:
        index = bisect_left(self._entries, self._now(), key=_time)
        self._entries[index : index + (self in self._schedule.writes)] = [(self._now(), value)]
        self._schedule.writes[self] = value


class Value(_Cell, Generic[_T]):
    """A variable. The time of an entry is the task that wrote it."""

    __slots__ = ("_default", "_reader", "_value")

    def __init__(self, schedule: Schedule, default: _T) -> None:
        super().__init__(schedule)
        self._default = self._value = default
        self._reader: object = None

    def get(self) -> _T:
        if self._reader is not (reader := self._schedule.reader):
            self._note(reader)
            index = bisect_right(self._entries, reader[0], key=_time)
            self._reader, self._value = reader, self._entries[index - 1][1] if index else self._default
        return self._value

    def set(self, value: _T) -> None:
        if value != self.get():
            self._write(value)
            self._value = value


class Log(_Cell, Generic[_T]):
    """At most one value for each call, in time order. One pass adds them, and it may only look back."""

    __slots__ = ()

    def add(self, value: _T) -> None:
        self._write(value)

    def before(self, position: Position, most: int) -> list[_T]:
        """The latest comes first."""
        self._reach = max(self._reach, most)
        self._note((position, self._schedule.task))
        end = bisect_left(self._entries, position, key=_time)
        return [value for _, value in reversed(self._entries[max(0, end - most) : end])]

    def after(self, position: Position, most: int) -> list[_T]:
        self._reach = max(self._reach, most)
        start = bisect_right(self._entries, position, key=_time)
        found = self._entries[start : start + most + 1]
        self._note((found[most][0] if found[most:] else (inf,), self._schedule.task))
        return [value for _, value in found[:most]]

    def _now(self) -> Position:
        return self._schedule.task[1]


class Table(Generic[_K, _T]):
    """A variable for each key."""

    def __init__(self, schedule: Schedule, default: _T) -> None:
        self._cells: dict[_K, Value[_T]] = defaultdict(lambda: Value(schedule, default))

    def __getitem__(self, key: _K) -> _T:
        return self._cells[key].get()

    def __setitem__(self, key: _K, value: _T) -> None:
        self._cells[key].set(value)


def logs(schedule: Schedule) -> dict[Any, Log[Any]]:
    """A log for each key."""
    return defaultdict(lambda: Log(schedule))
