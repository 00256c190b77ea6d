"""What a process remembers of the sessions that it derived last, so that their next calls cost little."""

from typing import Generic, TypeVar

_MOST_SESSIONS = 128
_MOST_CALLS = 10_000

T = TypeVar("T")


class Kept(Generic[T]):
    """The session that was kept last stays, however long it is."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[T, int]] = {}

    def take(self, session: str) -> T | None:
        return self._kept.pop(session, (None, 0))[0]

    def keep(self, session: str, state: T, calls: int) -> None:
        self._kept[session] = state, calls
        while len(self._kept) > _MOST_SESSIONS or (len(self._kept) > 1 and sum(self.lengths()) > _MOST_CALLS):
            del self._kept[next(iter(self._kept))]

    def lengths(self) -> list[int]:
        return [calls for _, calls in self._kept.values()]
