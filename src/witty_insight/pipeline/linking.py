"""Links new calls through the store's table of keys, and links again the later calls that they would have changed."""

import heapq
from collections.abc import Callable, Iterable

from witty_insight.lineage.fingerprint import Reading
from witty_insight.lineage.linking import link
from witty_insight.lineage.past import NEIGHBOURHOOD_NS
from witty_insight.model.fingerprint import Linked, Position
from witty_insight.model.message import images_in
from witty_insight.model.placement import group_id
from witty_insight.pipeline.regrouping import Regrouping, rank
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived, Member
from witty_insight.store.facts import Facts
from witty_insight.store.keys import Keys
from witty_insight.store.revisions import Revisions
from witty_insight.store.ties import Ties
from witty_insight.trajectory.content import image_file


class Linker:
    """It lives for one transaction, so what it remembers cannot go out of date."""

    def __init__(self, database: Database, facts: Facts, read: Callable[[int], Reading]) -> None:
        self._facts, self._read = facts, read
        self._derived, self._keys, self._revisions = Derived(database), Keys(database), Revisions(database)
        self._regrouping, self._has_transcripts = Regrouping(database), not Ties(database).is_empty()
        self._members: dict[int, Member] = {}
        self._rows: dict[str, int] = {}
        self._grown: set[str] = set()
        self._rearranged: set[str] = set()
        """The sessions whose calls may now belong together in another way."""

    def offering(self, key: int, since_ns: int, before: Position, limit: int) -> list[tuple[int, Linked]]:
        found = self._keys.offering(key, since_ns, before, limit)
        return [(at_ns, self._member(row).linked) for at_ns, row in found]

    def reading(self, id: str) -> Reading:
        return self._read(self._row(id))

    def linked(self, id: str) -> Linked:
        return self._member(self._row(id)).linked

    def add(self, rows: list[int]) -> None:
        self._link_all(rows, set(rows))

    def adopt(self, rows: list[int], crossing: Iterable[int]) -> None:
        """Takes rows that were linked in a shard, and those rows that may link across its edge."""
        for member in filter(None, map(self._derived.member, rows if self._has_transcripts else ())):
            self._find_transcripts(member.linked, member.session)
        self._link_all(list(crossing), set())

    def _find_transcripts(self, one: Linked, session: str) -> None:
        if self._has_transcripts and (logging := self._regrouping.sessions_logging(one.call) - {session}):
            self._rearranged |= {session, *logging}

    def _link_all(self, rows: list[int], new: set[int]) -> None:
        """Calls are taken in the order in which they started, so each is linked at most once."""
        waiting = [(self._read(row).fingerprint.position, row) for row in rows]
        heapq.heapify(waiting)
        latest_ns, queued = self._derived.latest_start(), set(rows)
        while waiting:
            position, row = heapq.heappop(waiting)
            changed_offers = self._link(row, None if row in new else self._member(row))
            affected = (
                self._keys.seeking(changed_offers, NEIGHBOURHOOD_NS) if position[0] <= latest_ns else set()
            )
            for later in affected - queued:
                if (later_position := self._member(later).linked.call.position) > position:
                    heapq.heappush(waiting, (later_position, later))
                    queued.add(later)
        if self._rearranged:
            self._regrouping.regroup(self._rearranged)
        self._revisions.touch(self._grown)

    def _link(self, row: int, old: Member | None) -> set[tuple[int, int]]:
        """Returns the offers behind which there is something new."""
        reading = self._read(row)
        new, offered, sought = link(reading, self)
        was_offered = set(old.offered) if old else set()
        self._keys.add(row, new.call.position, offered - was_offered, sought)
        if old and (old.linked, was_offered) == (new, offered):
            return set()
        joined = {self._member(self._row(id)).session for id in new.link.joined()}
        session = old.session if old else min(joined, default=group_id("session", new.call.id))
        self._keep(member := Member(row, session, new, tuple(sorted(offered))))
        self._derived.write(member)
        if old:
            self._keys.withdraw(row, new.call.position, was_offered - offered)
        else:
            self._note_images(row, reading)
        if old or len(joined) > 1 or (joined and rank(new) < rank(self.linked(session[2:]))):
            self._rearranged |= {session, *joined}
        self._find_transcripts(new, session)
        self._grown.add(session)
        return offered | was_offered

    def _note_images(self, row: int, reading: Reading) -> None:
        call = reading.call
        if images := (*call.request.history.images, *images_in(call.reply.message.parts)):
            self._derived.add_images(row, [file.name for file in map(image_file, images) if file])

    def _keep(self, member: Member) -> None:
        self._members[member.row], self._rows[member.linked.call.id] = member, member.row

    def _member(self, row: int) -> Member:
        if row not in self._members:
            member = self._derived.member(row)
            assert member
            self._keep(member)
        return self._members[row]

    def _row(self, id: str) -> int:
        row = self._rows.get(id) or self._facts.row_of(id)
        assert row
        return row
