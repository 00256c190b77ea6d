"""The tables that are made from the facts. Any release may drop them and make them its own way."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from witty_insight.model.call import Kind
from witty_insight.model.fingerprint import Fingerprint, Link, Linked
from witty_insight.model.group import Group, session_id_of
from witty_insight.model.placement import Placement
from witty_insight.store import keys, revisions, steps, ties, words
from witty_insight.store.blobs import checked
from witty_insight.store.database import Database
from witty_insight.store.processes import Processes

VERSION = 1
"""Raise it whenever the same facts would be derived differently. Every store is then derived again."""

_SCHEMA = (
    """CREATE TABLE derived_calls (
        row INTEGER PRIMARY KEY,
        session TEXT NOT NULL,
        started_ns INTEGER NOT NULL,
        prompt_tokens INTEGER,
        data BLOB NOT NULL
    )""",
    # Only the calls that are nameless have their tokens here.
    "CREATE INDEX derived_calls_by_tokens ON derived_calls (prompt_tokens, started_ns) WHERE prompt_tokens NOT NULL",
    "CREATE INDEX derived_calls_by_session ON derived_calls (session, started_ns)",
    "CREATE INDEX derived_calls_by_time ON derived_calls (started_ns)",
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
    *keys.SCHEMA,
    *revisions.SCHEMA,
    *steps.SCHEMA,
    *ties.SCHEMA,
    *words.SCHEMA,
)

_encode = msgspec.msgpack.encode
_read_linked = checked(msgspec.msgpack.Decoder(tuple[Fingerprint, Link, tuple[keys.Offer, ...]]).decode)
_read_placement = checked(msgspec.msgpack.Decoder(Placement).decode)
_read_group = checked(msgspec.msgpack.Decoder(Group).decode)


class Member(NamedTuple):
    """One exchange of a session."""

    row: int
    session: str
    linked: Linked
    offered: tuple[keys.Offer, ...]
    placement: Placement | None = None
    """None for a warm-up, a piece of a call and a second record of one."""


class Derived:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute = database.execute
        self._compress, self._decompress = database.blobs.pack, database.blobs.unpack

    def is_current(self) -> bool:
        """Whether this release would have made the tables in the same way."""
        return bool(self._database.state("derived_by") == VERSION)

    def cursor(self) -> int:
        """The row of the last exchange that has been derived. Some before it may have been skipped."""
        return self._database.state("derived_to") or 0

    def skipped(self) -> tuple[int, int]:
        """The rows after the first, up to the second, wait for a question that needs them."""
        return self._database.state("derived_skipped_from") or 0, self._database.state(
            "derived_skipped_to"
        ) or 0

    def reset(self) -> None:
        self._database.drop_tables("derived_*")
        self._database.drop_tables("index_*")
        self._execute("DELETE FROM state WHERE name GLOB 'indexed*'")
        self._database.set_state("derived_from_revision", revisions.Revisions(self._database).latest())
        self._database.set_state("derived_annotations_to", Processes(self._database).version())
        for statement in _SCHEMA:
            self._execute(statement)
        self._database.set_state("derived_by", VERSION)
        self._execute("DELETE FROM state WHERE name GLOB 'derived_skipped_*'")
        for cursor in (
            "derived_to",
            "derived_documents_to",
            "derived_links_to",
            "derived_chunks_to",
            "derived_words_to",
        ):
            self._database.set_state(cursor, 0)

    def row_with_image(self, name: str) -> int | None:
        found = self._execute("SELECT row FROM derived_images WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def add_images(self, row: int, names: Iterable[str]) -> None:
        """Notes them once for each session, since any other session may be pruned."""
        self._database.executemany(
            "INSERT OR IGNORE INTO derived_images SELECT ?, session, row FROM derived_calls WHERE row = ?",
            ((name, row) for name in names),
        )

    def write(self, member: Member) -> None:
        call = member.linked.call
        if call.own_session:
            self._execute("INSERT OR IGNORE INTO derived_names VALUES (?, ?)", (call.own_session, member.row))
        data = self._compress(_encode((*member.linked, member.offered)))
        self._execute(
            "INSERT OR REPLACE INTO derived_calls VALUES (?, ?, ?, ?, ?)",
            (
                member.row,
                member.session,
                call.started_ns,
                call.usage.prompt_tokens if call.is_nameless else None,
                data,
            ),
        )

    def move(self, sessions: Iterable[tuple[int, str]]) -> None:
        """Takes rows, each with its new session."""
        self._database.executemany("UPDATE derived_calls SET session = ?2 WHERE row = ?1", sessions)

    def latest_start(self) -> int:
        (latest,) = self._execute("SELECT max(started_ns) FROM derived_calls").fetchone()
        return -(2**63) if latest is None else int(latest)

    def rows_since(self, started_ns: int) -> list[int]:
        return [
            row
            for (row,) in self._execute("SELECT row FROM derived_calls WHERE started_ns >= ?", (started_ns,))
        ]

    def has_calls(self, session: str) -> bool:
        """Whether any of its calls was recorded."""
        return bool(self._execute("SELECT 1 FROM derived_calls WHERE session = ?", (session,)).fetchone())

    def member(self, row: int) -> Member | None:
        return next(self._members("row = ?", row), None)

    def members(self, session: str, after: int = 0) -> list[Member]:
        """Gives them in time order. With `after`, it gives only those whose rows are later."""
        # The plus makes SQLite look at the few later rows, and not at the whole session.
        found = self._members(f"{'+' * bool(after)}calls.session = ? AND row > ?", session, after)
        return sorted(found, key=lambda member: member.linked.call.position)

    def placements(self, session: str) -> dict[str, Placement]:
        """By the id of each call."""
        query = "SELECT id, placement FROM derived_steps JOIN exchanges USING (row) WHERE session = ?"
        return {id: _read_placement(placement) for id, placement in self._execute(query, (session,))}

    def delete(self, sessions: list[str]) -> None:
        self._execute("CREATE TEMP TABLE pruned (row INTEGER PRIMARY KEY)")
        for session in sessions:
            self._execute("INSERT INTO pruned SELECT row FROM derived_calls WHERE session = ?", (session,))
            for table in ("groups", "documents", "aliases", "sessions", "subjects", "steps"):
                self._execute(f"DELETE FROM derived_{table} WHERE session = ?", (session,))
            ties.Ties(self._database).delete(session)
        for table in ("calls", "keys", "images", "names"):
            self._execute(f"DELETE FROM derived_{table} WHERE row IN pruned")
        self._execute("DROP TABLE pruned")
        # An imported session may have had files or calls in common with these.
        if self._execute("SELECT 1 FROM document_calls UNION ALL SELECT 1 FROM document_links").fetchone():
            self._database.set_state("derived_documents_to", 0)

    def replace_groups(self, sessions: Iterable[str], groups: Iterable[Group]) -> None:
        """Deletes all groups of these sessions, and then writes the given ones."""
        self._database.executemany("DELETE FROM derived_groups WHERE session = ?", ((id,) for id in sessions))
        self._database.executemany(
            "INSERT OR REPLACE INTO derived_groups VALUES (?, ?, ?, ?, ?, ?)",
            ((g.id, g.kind, session_id_of(g), g.started, g.ended, _encode(g)) for g in groups),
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
        return group if group and session_id_of(group) == session else None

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
        """Groups by their other names. One that has the name as its id comes first."""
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
        query = (
            "SELECT row, calls.session, calls.data, placement"
            f" FROM derived_calls AS calls LEFT JOIN derived_steps USING (row) WHERE {condition}"
        )
        for row, session, data, placement in self._execute(query, values).fetchall():
            call, link, offered = _read_linked(self._decompress(data))
            yield Member(row, session, Linked(call, link), offered, placement and _read_placement(placement))
