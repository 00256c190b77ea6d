"""What `Queries` needs of the place that holds the sessions: a SQLite file, or a fleet."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from witty_insight.model.call import Kind
from witty_insight.model.counts import ByTag, Counts, Dimension, Totals
from witty_insight.model.exchange import Exchange
from witty_insight.model.filters import Filters
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.model.recording import Recording
from witty_insight.model.trajectory import Change
from witty_insight.trajectory.assembly import Followed

if TYPE_CHECKING:
    from witty_insight.atif.bundle import Bundle


class Reader(Protocol):
    """Filters name a session by its full id. All but the first three methods run inside `reading`."""

    def reading(
        self, *, indexed: bool = False, polling: bool = False, searching: bool = False
    ) -> AbstractContextManager[None]:
        """`indexed` is for the methods from `groups` down. A caller that is `polling` may miss the last moments."""

    def close(self) -> None: ...

    def version(self) -> object:
        """Changes whenever something was written."""

    def exact(self, id: str, kind: Kind) -> Group | None:
        """By one of our ids, past or present and of any kind, or else by an agent's own for that kind."""

    def starting_with(self, prefix: str, kind: Kind, limit: int) -> list[str]: ...

    def last(self, kind: Kind) -> Group | None: ...

    def every(self, kind: Kind) -> list[Group]:
        """Oldest first."""

    def follow(self, group: Group, first_calls: int | None = None) -> Followed:
        """Reads a trajectory, with its costs. `first_calls` allows it to stop there."""

    def advance(self, followed: Followed) -> Change | None:
        """Adds what is new. Gives None if nothing is, and raises OutOfOrder if it must be read anew."""

    def revision(self, group: Group) -> int:
        """Changes whenever its session does."""

    def bundle(self, group: Group) -> "Bundle | None":
        """The files of a session that was imported as ATIF."""

    def file(self, name: str) -> bytes | None: ...

    def exchange(self, call_id: str) -> Exchange | None: ...

    def recording(self, group: Group) -> Recording: ...

    def groups(
        self, kind: Kind, filters: Filters, after: Group | None, limit: int | None, *, newest_first: bool
    ) -> list[Group]: ...

    def listed(self, group: Group) -> Group: ...

    def counts(self, by: Dimension | ByTag, filters: Filters) -> list[tuple[str, Counts]]: ...

    def findings(self, filters: Filters) -> list[Finding]: ...

    def sessions_with(self, words: list[str], filters: Filters) -> Iterator[Group]:
        """At least those with a text in which a word starts with each of these, newest first."""

    def totals(self) -> Totals: ...
