"""What each fleet has acknowledged of each session. This is the shipper's cursor.

A session's row holds a series of compressed `Held`s, each a change to those before it. So noting one more call does
not mean encoding all keys again.
"""

import secrets
from collections.abc import Iterable

import msgspec
import zstandard
from msgspec import Struct

from witty_insight.store.database import Database

_PARTS_A_CHANGE = 64
_SESSIONS = "derived_sessions AS now CROSS JOIN derived_groups ON id = now.session"


class Held(Struct, omit_defaults=True):
    """The documents of a session that a fleet has, or a change to them."""

    parts: set[str] = set()
    retired: set[str] = set()
    """Parts that were not acknowledged, or that the last shipment no longer needed and a reader still might."""
    summaries: dict[str, str] = {}
    """Each with its digest, or with none if it was sent and not acknowledged."""
    ended: str = ""
    """The session's last activity when all of it was acknowledged."""
    dropped: set[str] = set()
    """In a change: the parts and summaries that are no longer held."""
    room: int = 0
    """How many more changes may be appended to its row before that is written anew."""

    def add(self, change: "Held") -> None:
        for key in change.dropped:
            self.parts.discard(key)
            self.summaries.pop(key, None)
        self.parts |= change.parts
        self.summaries |= change.summaries
        self.retired, self.ended = change.retired, change.ended

    def in_doubt(self) -> "Held":
        """All must be sent again, or deleted if it no longer belongs."""
        return Held(set(), self.parts | self.retired, dict.fromkeys(self.summaries, ""))


def store_identity(database: Database) -> str:
    """From the first time that this is asked, `prune` keeps what is not shipped."""
    with database.writing():
        if not database.state("ships"):
            database.set_state("ships", secrets.token_hex(8))
        return str(database.state("ships"))


def unshipped(database: Database) -> set[str]:
    """The sessions that no fleet has as they are now; none in a store that never shipped. Needs a transaction."""
    query = (
        f"SELECT now.session FROM {_SESSIONS} WHERE touched OR NOT EXISTS"
        " (SELECT 1 FROM shipped WHERE session = now.session AND revision = now.revision)"
    )
    return {session for (session,) in database.execute(query)} if database.state("ships") else set()


def retire_all_parts(database: Database) -> None:
    """The next shipment then deletes at once each part that it no longer needs. Needs a transaction."""
    for row, data in database.execute("SELECT rowid, held FROM shipped").fetchall():
        held = _unpacked(data)
        held.retired |= held.parts
        database.execute("UPDATE shipped SET revision = 0, held = ? WHERE rowid = ?", (_packed(held), row))


def _packed(held: Held) -> bytes:
    return zstandard.compress(msgspec.json.encode(held) + b"\n", 1)


def _unpacked(data: bytes) -> Held:
    held, lines = Held(), zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).readall()
    for line in lines.splitlines():
        held.add(msgspec.json.decode(line, type=Held))
    return held


class Shipped:
    """Every method but `use_prices`, `note` and `forget` runs inside a transaction of the caller's."""

    def __init__(self, database: Database, fleet: str) -> None:
        self._database, self._fleet = database, fleet

    def pending(self) -> list[tuple[str, int]]:
        """Sessions with their revisions, and last, with revision 0, those that have become part of another."""
        changed = (
            f"SELECT now.session, now.revision FROM {_SESSIONS} WHERE revision IS NOT"
            " (SELECT revision FROM shipped WHERE session = now.session AND fleet = ?) ORDER BY 2"
        )
        gone = "SELECT session, 0 FROM shipped WHERE fleet = ? AND session NOT IN (SELECT id FROM derived_groups)"
        return [row for query in (changed, gone) for row in self._database.execute(query, (self._fleet,))]

    def use_prices(self, stamp: str) -> None:
        """A fleet has the shipper's costs, so other prices make every session pending."""
        with self._database.writing():
            if self._database.state(name := f"shipped prices {self._fleet}") != stamp:
                self._database.execute("UPDATE shipped SET revision = 0 WHERE fleet = ?", (self._fleet,))
                self._database.set_state(name, stamp)

    def held(self, session: str) -> Held:
        query = "SELECT held FROM shipped WHERE session = ? AND fleet = ?"
        found = self._database.execute(query, (session, self._fleet)).fetchone()
        return _unpacked(found[0]) if found else Held()

    def is_at(self, session: str, revision: int) -> bool:
        query = "SELECT 1 FROM shipped WHERE session = ? AND fleet = ? AND revision = ? AND revision"
        return bool(self._database.execute(query, (session, self._fleet, revision)).fetchone())

    def note(self, sessions: Iterable[tuple[str, int, Held, Held | None]]) -> None:
        """Adds a change to what each holds. Revision 0 leaves a session pending, and a change of None forgets it."""
        with self._database.writing():
            for session, revision, held, change in sessions:
                if change is None:
                    query = "DELETE FROM shipped WHERE session = ? AND fleet = ?"
                    self._database.execute(query, (session, self._fleet))
                else:
                    held.add(change)
                    self._write(session, revision, held, change)

    def _write(self, session: str, revision: int, held: Held, change: Held) -> None:
        execute, key = self._database.execute, (session, self._fleet)
        append = (
            "UPDATE shipped SET revision = ?, held = CAST(held || ? AS BLOB) WHERE session = ? AND fleet = ?"
        )
        # One that was pruned meanwhile stays forgotten.
        is_known = (
            "SELECT 1 FROM derived_groups WHERE id = ?1"
            " UNION ALL SELECT 1 FROM shipped WHERE session = ?1 AND fleet = ?2"
        )
        if held.room and execute(append, (revision, _packed(change), *key)).rowcount:
            held.room -= 1
        elif execute(is_known, key).fetchone():
            held.room = len(held.parts) // _PARTS_A_CHANGE
            execute("INSERT OR REPLACE INTO shipped VALUES (?, ?, ?, ?)", (*key, revision, _packed(held)))

    def forget(self) -> None:
        with self._database.reading():
            query = "SELECT session FROM shipped WHERE fleet = ?"
            held = {id: self.held(id) for (id,) in self._database.execute(query, (self._fleet,)).fetchall()}
        self.note((id, 0, Held(), one.in_doubt()) for id, one in held.items())
