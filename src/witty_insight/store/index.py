"""Tables that answer questions about many sessions at once. They are made from the sessions' documents."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from witty_insight.insights.findings.finding import Finding
from witty_insight.insights.usage import BUCKET_SECONDS, Counts, Dimension, Tally
from witty_insight.model.call import Kind
from witty_insight.model.filters import Filters
from witty_insight.model.group import Group, timestamp_of
from witty_insight.store import words
from witty_insight.store.blobs import checked
from witty_insight.store.database import Database

_COUNTS = ", ".join(Counts._fields)
_SUMS = ", ".join(f"sum({name})" for name in Counts._fields)
_TABLES = {
    "index_groups": """(
        id TEXT PRIMARY KEY, kind TEXT, session TEXT, started TEXT, ended TEXT,
        agent TEXT, models TEXT, has_errors INTEGER, is_complete INTEGER, summary BLOB
    )""",
    "index_usage": f"(session TEXT, bucket INTEGER, agent TEXT, model TEXT, tool TEXT, role TEXT, {_COUNTS})",
    "index_findings": "(session TEXT, kind TEXT, at TEXT, finding BLOB)",
    "index_texts": "(row INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT, hash BLOB)",
    "index_running": "(session TEXT, pid INTEGER, started_ns INTEGER)",
    "index_revisions": "(revision INTEGER PRIMARY KEY, session TEXT)",
}
_INDEXES = (
    *(f"CREATE INDEX {table}_by_session ON {table} (session)" for table in _TABLES),
    "CREATE INDEX index_groups_by_time ON index_groups (kind, started, id)",
    "CREATE INDEX index_findings_by_time ON index_findings (at)",
    *words.SCHEMA,
)
_KEYS: dict[Dimension, str] = {
    "session": "session",
    "agent": "agent",
    "role": "role",
    "model": "model",
    "tool": "tool",
    "host": "this_host()",
    "day": "date(bucket, 'unixepoch', 'localtime')",
}
_MOST_WORDS = 16

_read_group = checked(msgspec.msgpack.Decoder(Group).decode)
_read_finding = checked(msgspec.msgpack.Decoder(Finding).decode)


class Listed(NamedTuple):
    group: Group
    models: set[str]
    has_errors: bool


class Indexed(NamedTuple):
    """All that is kept of one session. The first group is the session's own."""

    groups: list[Listed]
    tallies: list[Tally]
    findings: list[Finding]
    texts: set[str]
    running: set[tuple[int, int]]
    """Its processes that have not been seen to end."""


class Index:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute = database.execute

    def reset(self) -> None:
        self._database.drop_tables("index_*")
        for statement in (
            *(f"CREATE TABLE {name} {columns}" for name, columns in _TABLES.items()),
            *_INDEXES,
        ):
            self._execute(statement)

    def running_sessions(self) -> list[str]:
        return [session for (session,) in self._execute("SELECT DISTINCT session FROM index_running")]

    def ended_sessions(self) -> list[str]:
        """Those with a process that has ended since they were indexed."""
        query = (
            "SELECT DISTINCT session FROM index_running"
            " CROSS JOIN annotations ON kind = 'exits' AND subject = pid || '@' || started_ns"
        )
        return [session for (session,) in self._execute(query)]

    def replace(self, session: str, indexed: Indexed | None) -> None:
        """None removes a session that was pruned, or has become part of another."""
        for table in _TABLES.keys() - {"index_texts"}:
            self._execute(f"DELETE FROM {table} WHERE session = ?", (session,))
        words.Words(self._database).replace(session, indexed.texts if indexed else set())
        if indexed is None:
            return
        # It only ever grows, so that a shipper can tell what it has sent.
        self._database.set_state("revisions", revision := (self._database.state("revisions") or 0) + 1)
        self._insert("index_revisions", [(revision, session)])
        agent = indexed.groups[0].group.agent
        encode = msgspec.msgpack.encode
        self._insert(
            "index_groups",
            [
                (
                    g.id,
                    g.kind,
                    session,
                    g.started,
                    g.ended,
                    g.agent,
                    "\n".join(sorted(models)),
                    has_errors,
                    g.complete,
                    encode(g),
                )
                for g, models, has_errors in indexed.groups
            ],
        )
        self._insert(
            "index_usage",
            [(session, t.bucket, agent, t.model, t.tool, t.role, *t.counts) for t in indexed.tallies],
        )
        self._insert("index_findings", [(session, f.kind, f.timestamp, encode(f)) for f in indexed.findings])
        self._insert("index_running", [(session, *process) for process in indexed.running])

    def read(self, session: str) -> Indexed | None:
        """Without its texts and processes."""
        query = "SELECT summary, models, has_errors FROM index_groups WHERE session = ? ORDER BY kind != 'session'"
        groups = [
            Listed(_read_group(summary), set(filter(None, models.split("\n"))), bool(has_errors))
            for summary, models, has_errors in self._execute(query, (session,))
        ]
        sums = self._execute(
            f"SELECT bucket, model, tool, role, {_COUNTS} FROM index_usage WHERE session = ?", (session,)
        )
        tallies = [
            Tally(bucket, model, tool, role, Counts(*counts)) for bucket, model, tool, role, *counts in sums
        ]
        return (
            Indexed(groups, tallies, self.findings(Filters(session=session)), set(), set())
            if groups
            else None
        )

    def group(self, id: str) -> Group | None:
        found = self._execute("SELECT summary FROM index_groups WHERE id = ?", (id,)).fetchone()
        return _read_group(found[0]) if found else None

    def groups(
        self, kind: Kind, filters: Filters, after: Group | None, limit: int | None, *, newest_first: bool
    ) -> list[Group]:
        where, values = _group_conditions(filters)
        if after:
            where += f" AND (started, id) {'<' if newest_first else '>'} (?, ?)"
            values += [after.started, after.id]
        order = "DESC" if newest_first else ""
        query = (
            f"SELECT summary FROM {_groups_for(filters)} WHERE kind = ? AND {where}"
            f" ORDER BY started {order}, id {order} LIMIT ?"
        )
        return [_read_group(summary) for (summary,) in self._execute(query, (kind, *values, limit or -1))]

    def usage(self, by: Dimension, filters: Filters) -> list[tuple[str, Counts]]:
        """Days and sessions oldest first; the rest by cost, then tokens."""
        where, values = _conditions(
            ("session = ?", filters.session),
            ("bucket > ?", filters.since and filters.since.timestamp() - BUCKET_SECONDS),
            ("bucket < ?", filters.until and filters.until.timestamp()),
            ("instr(lower(agent), lower(?))", filters.agent),
            ("instr(lower(model), lower(?))", filters.model),
            ("instr(lower(this_host()), lower(?))", filters.host),
            (
                "session IN (SELECT id FROM index_groups WHERE kind = 'session' AND has_errors = ?)",
                filters.errors,
            ),
        )
        order = {
            "day": "1",
            "session": "(SELECT started FROM index_groups WHERE id = index_usage.session), 1",
        }
        query = (
            f"SELECT {_KEYS[by]}, {_SUMS} FROM index_usage WHERE tool {'!=' if by == 'tool' else '='} '' AND {where}"
            f" GROUP BY 1 ORDER BY {order.get(by, 'sum(cost_usd) DESC, sum(prompt_tokens) DESC, 1')}"
        )
        return [(key, Counts(*counts)) for key, *counts in self._execute(query, values)]

    def usage_by_agent_and_model(self) -> list[tuple[str, str, Counts]]:
        """In the order in which they were first seen."""
        query = (
            f"SELECT agent, model, {_SUMS} FROM index_usage WHERE tool = ''"
            " GROUP BY 1, 2 ORDER BY min(bucket), 1, 2"
        )
        return [(agent, model, Counts(*counts)) for agent, model, *counts in self._execute(query)]

    def totals(self) -> tuple[int, int, dict[str, int]]:
        """Sessions, those that are incomplete, and findings by kind."""
        query = "SELECT count(*), total(NOT is_complete) FROM index_groups WHERE kind = 'session'"
        sessions, incomplete = self._execute(query).fetchone()
        return (
            sessions,
            int(incomplete),
            dict(self._execute("SELECT kind, count(*) FROM index_findings GROUP BY 1")),
        )

    def findings(self, filters: Filters) -> list[Finding]:
        """Session by session, oldest first."""
        sessions, values = _group_conditions(filters)
        when, times = _conditions(("at >= ?", _time(filters.since)), ("at < ?", _time(filters.until)))
        query = (
            f"SELECT finding FROM (SELECT id, started FROM {_groups_for(filters)} WHERE kind = 'session'"
            f" AND {sessions}) JOIN index_findings ON session = id WHERE {when}"
            " ORDER BY started, id, index_findings.rowid"
        )
        return [_read_finding(found) for (found,) in self._execute(query, (*values, *times))]

    def sessions_with(self, starts: list[str], filters: Filters) -> list[Group]:
        """Those with a text in which a word starts with each of these, newest first."""
        where, values = _group_conditions(filters)
        source = "index_groups"
        if starts:
            source = (
                "(SELECT DISTINCT session AS found FROM index_words CROSS JOIN index_texts ON row = index_words.rowid"
                " WHERE index_words MATCH ?) CROSS JOIN index_groups ON id = found"
            )
            longest = sorted(set(starts), key=len)[-_MOST_WORDS:]
            values.insert(0, " ".join(f'"{word}"*' for word in longest))
        query = (
            f"SELECT summary FROM {source} WHERE kind = 'session' AND {where} ORDER BY started DESC, id DESC"
        )
        return [_read_group(summary) for (summary,) in self._execute(query, values)]

    def _insert(self, table: str, rows: list[tuple[object, ...]]) -> None:
        if rows:
            self._database.executemany(
                f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows
            )


def _groups_for(filters: Filters) -> str:
    """Without the hint, SQLite scans all groups by time even for one session."""
    return f"index_groups INDEXED BY index_groups_by_{'session' if filters.session else 'time'}"


def _time(moment: datetime | None) -> str | None:
    return timestamp_of(moment) if moment else None


def _conditions(*candidates: tuple[str, object]) -> tuple[str, list[object]]:
    """Those whose value is set."""
    used = [(condition, value) for condition, value in candidates if value]
    return " AND ".join(["1", *(condition for condition, _ in used)]), [value for _, value in used]


def _group_conditions(filters: Filters) -> tuple[str, list[object]]:
    return _conditions(
        ("session = ?", filters.session),
        ("ended >= ?", _time(filters.since)),
        ("started < ?", _time(filters.until)),
        ("instr(lower(agent), lower(?))", filters.agent),
        ("instr(lower(models), lower(?))", filters.model),
        ("instr(lower(this_host()), lower(?))", filters.host),
        ("has_errors = ?", filters.errors),
    )
