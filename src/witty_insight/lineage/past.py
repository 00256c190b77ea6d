"""The calls that started before one call, as it finds them through the table of keys.

Every call offers keys. All that linking learns of earlier calls, it learns by seeking a key here. So the keys that a
call has sought are all that its link depends on, and a call that arrives late changes only those who sought its keys.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Protocol

from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.timing import SECOND
from witty_insight.model.fingerprint import Fingerprint, Link, Linked, Position, Sought
from witty_insight.model.message import digest

# Calls with one key that are considered: as many runs of one prompt can be told apart at once.
CANDIDATES = 256
# A quotation is looked for in this many calls of the process, and as many of the run.
NEIGHBOURS = 64
NEIGHBOURHOOD_NS = 3600 * SECOND
# An agent may go on a moment before the last byte of a reply is read.
END_SLACK_NS = SECOND // 10


class KeyTable(Protocol):
    def offering(self, key: int, since_ns: int, before: Position, limit: int) -> list[tuple[int, Linked]]:
        """The latest calls that offer a key, each with the time at which it does. A negative limit gives the first."""

    def reading(self, id: str) -> Reading: ...

    def linked(self, id: str) -> Linked: ...


class Past:
    def __init__(self, table: KeyTable, call: Fingerprint) -> None:
        self._table, self._call = table, call
        self.reading = table.reading
        self.sought: list[Sought] = []
        self.seen: dict[str, Linked] = {}

    def offering(self, key: int, limit: int = CANDIDATES, *, is_recent: bool = False) -> list[Linked]:
        """The latest comes first."""
        since_ns = self._call.started_ns - NEIGHBOURHOOD_NS if is_recent else 0
        found = self._table.offering(key, since_ns, self._call.position, limit)
        self.sought.append(Sought(key, is_recent, found[-1][0] if len(found) == limit else since_ns))
        self.seen.update((other.call.id, other) for _, other in found)
        return [other for _, other in found if other.call.replay == self._call.replay]

    def first(self, key: int) -> Linked | None:
        return next(iter(self.offering(key, -1)), None)

    def latest(self, key: int) -> Linked | None:
        return next(iter(self.offering(key, 1)), None)

    def parent_of(self, other: Linked) -> Linked:
        return self.seen.setdefault(other.link.parent, self._table.linked(other.link.parent))

    def children(self, other: Linked) -> list[Linked]:
        return self.offering(child_key(other.call.id))

    def is_waiting(self, other: Linked) -> bool:
        """Whether its tools may still be running."""
        return not any(child.link.extends_parent for child in self.children(other))

    def around(self, what: str) -> list[Linked]:
        """The recent calls of the process, and of the run, that offer something. The latest comes first."""
        keys = (digest(what, circle) for circle in circles(self._call))
        found = {one.call.id: one for key in keys for one in self.offering(key, NEIGHBOURS, is_recent=True)}
        return sorted(found.values(), key=lambda other: other.call.position, reverse=True)

    @cached_property
    def finished(self) -> list[Linked]:
        return self.around("finished")


def child_key(id: str) -> int:
    return digest("child of", id)


def started_key(circle: int) -> int:
    return digest("started", circle)


def circles(call: Fingerprint) -> list[int]:
    """The process, and then the run within it. Calls whose process is not known are all in one."""
    own = call.own_parent_session or call.own_session
    return [call.process, digest(call.process, own, *call.marks)] if own or call.marks else [call.process]


def standing_offers(call: Fingerprint, link: Link) -> Iterator[tuple[int, int]]:
    """The keys that say where a call stands, each with the time from which it can be found."""
    ended_ns = max(call.started_ns, call.ended_ns - END_SLACK_NS)
    for circle in circles(call):
        yield digest("finished", circle), ended_ns
        if call.process:
            yield started_key(circle), call.started_ns
    if call.arguments:
        yield digest("gave arguments"), ended_ns
    if earlier := link.parent or link.attempt:
        yield child_key(earlier), call.started_ns


def same_setup(one: Linked, other: Linked) -> bool:
    """Whether two calls look like the same agent's. A system prompt may hold the time, so tools count too."""
    a, b = one.link, other.link
    return a.tools == b.tools and (a.system == b.system or a.tools != 0)


def same_own_thread(one: Fingerprint, other: Fingerprint) -> bool:
    return (one.own_session, one.own_subagent) == (other.own_session, other.own_subagent)


def may_share_session(one: Fingerprint, other: Fingerprint) -> bool:
    if not one.own_session or not other.own_session or one.own_session == other.own_session:
        return True
    return one.own_parent_session == other.own_session or other.own_parent_session == one.own_session


def agreement(one: Fingerprint, other: Fingerprint) -> int:
    """How many marks of a run two calls share."""
    return len(set(one.marks).intersection(other.marks)) if one.marks else 0


def is_other_run(call: Fingerprint, other: Linked) -> bool:
    """Whether a mark that has stayed the same along the other's dialogue has another value in this call."""
    keys = {mark.partition("=")[0] for mark in set(call.marks).difference(other.link.marks)}
    return any(mark.partition("=")[0] in keys for mark in other.link.marks) if keys else False
