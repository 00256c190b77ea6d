"""The tables that are made from the facts. Any release may drop them and make them its own way."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from witty_insight.model.call import Kind, Reply
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.group import Group
from witty_insight.model.placement import Placement
from witty_insight.store import revisions, steps, words
from witty_insight.store.blobs import Blobs, checked
from witty_insight.store.database import Database
from witty_insight.store.processes import Processes

_SCHEMA = (
    """CREATE TABLE derived_calls (
        row INTEGER PRIMARY KEY,
        session TEXT NOT NULL,
        started_ns INTEGER NOT NULL,
        fingerprint BLOB NOT NULL,
        placement BLOB
    )""",
    "CREATE INDEX derived_calls_by_session ON derived_calls (session, started_ns)",
    "CREATE INDEX derived_calls_by_time ON derived_calls (started_ns)",
    "CREATE TABLE derived_replies (row INTEGER PRIMARY KEY, dialect TEXT NOT NULL, reply BLOB NOT NULL)",
    """CREATE TABLE derived_keys (
        key INTEGER, role INTEGER, started_ns INTEGER, row INTEGER,
        PRIMARY KEY (key, role, started_ns, row)
    ) WITHOUT ROWID""",
    "CREATE TABLE derived_images (name TEXT, session TEXT, row INTEGER, PRIMARY KEY (name, session)) WITHOUT ROWID",
    "CREATE TABLE derived_names (name TEXT PRIMARY KEY, row INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE INDEX derived_names_by_row ON derived_names (row)",
    "CREATE TABLE derived_documents (id TEXT PRIMARY KEY, session TEXT, position INTEGER) WITHOUT ROWID",
    "CREATE INDEX derived_documents_by_session ON derived_documents (session)",
    """CREATE TABLE derived_aliases (
        kind TEXT, name TEXT, session TEXT, target TEXT, PRIMARY KEY (kind, name, session)
    ) WITHOUT ROWID""",
    "CREATE INDEX derived_aliases_by_session ON derived_aliases (session)",
    """CREATE TABLE derived_groups (
        id TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        session TEXT NOT NULL,
        started TEXT NOT NULL,
        ended TEXT NOT NULL,
        summary BLOB NOT NULL
    )""",
    "CREATE INDEX derived_groups_by_time ON derived_groups (kind, started, id)",
    "CREATE INDEX derived_groups_by_session ON derived_groups (session, kind, started, id)",
    "CREATE INDEX derived_sessions_by_end ON derived_groups (ended, id) WHERE kind = 'session'",
    *revisions.SCHEMA,
    *steps.SCHEMA,
    *words.SCHEMA,
)

_encode = msgspec.msgpack.encode
_read_fingerprint = checked(msgspec.msgpack.Decoder(Fingerprint).decode)
_read_placement = checked(msgspec.msgpack.Decoder(Placement).decode)
_read_group = checked(msgspec.msgpack.Decoder(Group).decode)
# Not MessagePack, which cannot hold every integer that a tool's arguments can.
_read_reply = checked(msgspec.json.Decoder(Reply).decode)


class Member(NamedTuple):
    row: int
    session: str
    call: Fingerprint
    placement: Placement | None
    """None for a warm-up."""


class Derived:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute = database.execute
        self._revisions = revisions.Revisions(database)
        blobs = Blobs()
        self._compress, self._decompress = blobs.pack, blobs.unpack

    def stamp(self) -> str | None:
        """Names the code that made the tables."""
        stamp: str | None = self._database.state("derived_by")
        return stamp

    def cursor(self) -> int:
        """The row of the last exchange that has been derived."""
        return self._database.state("derived_to") or 0

    def advance(self, row: int) -> None:
        self._database.set_state("derived_to", row)

    def reset(self, stamp: str) -> None:
        self._database.drop_tables("derived_*")
        self._database.drop_tables("index_*")
        self._execute("DELETE FROM state WHERE name GLOB 'indexed*'")
        self._database.set_state("derived_annotations_to", Processes(self._database).version())
        for statement in _SCHEMA:
            self._execute(statement)
        self._database.set_state("derived_by", stamp)
        for cursor in ("derived_to", "derived_documents_to", "derived_links_to"):
            self._database.set_state(cursor, 0)

    def packed(self, reply: Reply) -> bytes:
        return self._compress(msgspec.json.encode(reply))

    def add_reply(self, row: int, dialect: str, packed: bytes) -> None:
        self._execute("INSERT INTO derived_replies VALUES (?, ?, ?)", (row, dialect, packed))

    def reply(self, row: int) -> tuple[str, Reply]:
        dialect, stored = self._execute(
            "SELECT dialect, reply FROM derived_replies WHERE row = ?", (row,)
        ).fetchone()
        return dialect, _read_reply(self._decompress(stored))

    def row_with_image(self, name: str) -> int | None:
        found = self._execute("SELECT row FROM derived_images WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def add_images(self, row: int, names: Iterable[str]) -> None:
        """Notes them once for each session, since any other session may be pruned."""
        self._database.executemany(
            "INSERT OR IGNORE INTO derived_images SELECT ?, session, row FROM derived_calls WHERE row = ?",
            ((name, row) for name in names),
        )

    def add_member(self, member: Member) -> None:
        self._revisions.touch([member.session])
        placement = member.placement and _encode(member.placement)
        if placement and member.call.own_session:
            self._execute(
                "INSERT OR IGNORE INTO derived_names VALUES (?, ?)", (member.call.own_session, member.row)
            )
        self._execute(
            "INSERT INTO derived_calls VALUES (?, ?, ?, ?, ?)",
            (
                member.row,
                member.session,
                member.call.started_ns,
                self._compress(_encode(member.call)),
                placement,
            ),
        )

    def move_member(self, member: Member) -> None:
        (former,) = self._execute("SELECT session FROM derived_calls WHERE row = ?", (member.row,)).fetchone()
        self._revisions.touch({former, member.session}, is_rearranged=True)
        self._execute(
            "UPDATE derived_calls SET session = ?, placement = ? WHERE row = ?",
            (member.session, member.placement and _encode(member.placement), member.row),
        )

    def member(self, row: int) -> Member | None:
        return next(self._members("row = ?", row), None)

    def members(self, session: str, after: int = 0) -> list[Member]:
        """Gives them in time order. With `after`, it gives only those whose rows are later."""
        # The plus makes SQLite look at the few later rows, and not at the whole session.
        found = self._members(f"{'+' * bool(after)}session = ? AND row > ?", session, after)
        return sorted(found, key=lambda member: (member.call.started_ns, member.call.id))

    def delete(self, sessions: list[str]) -> None:
        self._execute("CREATE TEMP TABLE pruned (row INTEGER PRIMARY KEY)")
        for session in sessions:
            self._execute("INSERT INTO pruned SELECT row FROM derived_calls WHERE session = ?", (session,))
            for table in ("groups", "documents", "aliases", "sessions", "subjects", "steps"):
                self._execute(f"DELETE FROM derived_{table} WHERE session = ?", (session,))
        for table in ("calls", "replies", "keys", "images", "names"):
            self._execute(f"DELETE FROM derived_{table} WHERE row IN pruned")
        self._execute("DROP TABLE pruned")
        self._database.set_state("prunes", (self._database.state("prunes") or 0) + 1)
        # An imported session may have had files or calls in common with these.
        if self._execute("SELECT 1 FROM document_calls UNION ALL SELECT 1 FROM document_links").fetchone():
            self._database.set_state("derived_documents_to", 0)

    def replace_groups(self, sessions: Iterable[str], groups: Iterable[Group]) -> None:
        """Deletes all groups of these sessions, and then writes the given ones."""
        self._database.executemany("DELETE FROM derived_groups WHERE session = ?", ((id,) for id in sessions))
        self._database.executemany(
            "INSERT OR REPLACE INTO derived_groups VALUES (?, ?, ?, ?, ?, ?)",
            ((g.id, g.kind, g.session_id or g.id, g.started, g.ended, _encode(g)) for g in groups),
        )

    def sessions_during(self, start: str, end: str) -> list[str]:
        query = (
            "SELECT id FROM derived_groups INDEXED BY derived_sessions_by_end"
            " WHERE kind = 'session' AND ended >= ? AND started <= ?"
        )
        return [id for (id,) in self._execute(query, (start, end))]

    def groups(self, kind: Kind) -> list[Group]:
        """Oldest first."""
        rows = self._execute(
            "SELECT summary FROM derived_groups WHERE kind = ? ORDER BY started, id", (kind,)
        )
        return [_read_group(summary) for (summary,) in rows]

    def groups_of(self, session: str) -> list[Group]:
        """The session's own comes first."""
        query = "SELECT summary FROM derived_groups WHERE session = ? ORDER BY kind != 'session'"
        return [_read_group(summary) for (summary,) in self._execute(query, (session,))]

    def group_in(self, session: str, id: str) -> Group | None:
        group = self.group(id)
        return group if group and (group.session_id or group.id) == session else None

    def ids_between(self, first: str, last: str, limit: int) -> list[str]:
        query = "SELECT id FROM derived_groups WHERE id BETWEEN ? AND ? LIMIT ?"
        return [id for (id,) in self._execute(query, (first, last, limit))]

    def sessions_named(self, first: str, last: str, limit: int) -> list[str]:
        """By the agents' own ids."""
        query = (
            "SELECT DISTINCT session FROM derived_names JOIN derived_calls USING (row)"
            " WHERE name BETWEEN ? AND ? LIMIT ?"
        )
        return [session for (session,) in self._execute(query, (first, last, limit))]

    def replace_aliases(
        self, former: Iterable[str], session: str, aliases: dict[tuple[str, Kind], str]
    ) -> None:
        self._database.executemany("DELETE FROM derived_aliases WHERE session = ?", ((id,) for id in former))
        self._database.executemany(
            "INSERT OR REPLACE INTO derived_aliases VALUES (?, ?, ?, ?)",
            ((kind, name, session, target) for (name, kind), target in aliases.items()),
        )

    def aliased(self, first: str, last: str, kind: Kind, limit: int) -> list[str]:
        """Imported groups by their other names. One that has the name as its id comes first."""
        query = (
            "SELECT DISTINCT target FROM derived_aliases WHERE kind = ? AND name BETWEEN ? AND ?"
            " ORDER BY target != name LIMIT ?"
        )
        return [id for (id,) in self._execute(query, (kind, first, last, limit))]

    def names_in(self, session: str) -> dict[str, list[str]]:
        """For each of its groups, the other names that it has."""
        query = (
            "SELECT session, name FROM derived_calls JOIN derived_names USING (row) WHERE session = ?1"
            " UNION SELECT target, name FROM derived_aliases WHERE session = ?1"
        )
        names: dict[str, list[str]] = {}
        for id, name in self._execute(query, (session,)):
            names.setdefault(id, []).append(name)
        return names

    def group(self, id: str) -> Group | None:
        found = self._execute("SELECT summary FROM derived_groups WHERE id = ?", (id,)).fetchone()
        return _read_group(found[0]) if found else None

    def last(self, kind: Kind) -> Group | None:
        """The session that was active last, since one can be resumed; the trace or conversation begun last."""
        if kind == "session":
            query = "INDEXED BY derived_sessions_by_end WHERE kind = 'session' ORDER BY ended DESC, id DESC"
        else:
            query = f"WHERE kind = '{kind}' ORDER BY started DESC, id DESC"
        found = self._execute(f"SELECT summary FROM derived_groups {query} LIMIT 1").fetchone()
        return _read_group(found[0]) if found else None

    def _members(self, condition: str, *values: int | str) -> Iterator[Member]:
        query = f"SELECT row, session, fingerprint, placement FROM derived_calls WHERE {condition}"
        for row, session, call, placement in self._execute(query, values).fetchall():
            yield Member(
                row,
                session,
                _read_fingerprint(self._decompress(call)),
                placement and _read_placement(placement),
            )
