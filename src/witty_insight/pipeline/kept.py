"""What a process remembers of the sessions that it derived last, so that their next calls cost little."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Generic, NamedTuple, TypeVar

from witty_insight.model.group import Group
from witty_insight.model.step import Step, text_of

_MOST_SESSIONS = 128
_MOST_CALLS = 10_000
_LONG_TEXT = 64 << 10
_IDLE = timedelta(minutes=10)

T = TypeVar("T")


def bulk_of(steps: Iterable[Step]) -> int:
    """A very long text takes as much memory as one ordinary call for each of its kilobytes."""
    bodies = (body for step in steps for body in (step.message, *(use.result for use in step.uses)))
    return sum(size >> 10 for body in bodies if (size := len(text_of(body))) > _LONG_TEXT)


class _Size(NamedTuple):
    calls: int
    bulk: int
    ended: datetime


class Kept(Generic[T]):
    """The session that was kept last stays, however long it is. Those that were idle during its last call go."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[T, _Size]] = {}

    def take(self, session: str) -> T | None:
        return self._kept.pop(session, (None, None))[0]

    def keep(self, session: Group, state: T, bulk: int) -> None:
        size = _Size(session.calls, bulk, datetime.fromisoformat(session.ended))
        self._kept = {id: one for id, one in self._kept.items() if size.ended - one[1].ended < _IDLE}
        self._kept[session.id] = state, size
        while len(self._kept) > _MOST_SESSIONS or (len(self._kept) > 1 and self._weight() > _MOST_CALLS):
            del self._kept[next(iter(self._kept))]

    def lengths(self) -> list[int]:
        return [size.calls for _, size in self._kept.values()]

    def _weight(self) -> int:
        return sum(size.calls + size.bulk for _, size in self._kept.values())
