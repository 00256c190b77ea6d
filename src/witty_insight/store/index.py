"""Tables that answer questions about many sessions at once.

They hold costs, so each set of prices has tables of its own. Readers with different price files then never undo
each other's work.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from witty_insight.model.call import Kind
from witty_insight.model.counts import (
    BUCKET_SECONDS,
    UNKNOWN_PROJECT,
    UNTAGGED,
    ByTag,
    Counts,
    Dimension,
    Indexed,
    KnownCosts,
)
from witty_insight.model.filters import Filters, whole_name
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group, timestamp_of
from witty_insight.model.json_text import dumps
from witty_insight.model.plans import PlanCall
from witty_insight.model.run_figures import RunFigures
from witty_insight.model.tags import TagFilter, number_in
from witty_insight.store.blobs import checked
from witty_insight.store.database import Database

_COUNTS = ", ".join(Counts._fields)
_SUMS = ", ".join(f"sum({name})" for name in Counts._fields)
_TABLES = {
    "index_groups": """(
        id TEXT PRIMARY KEY, kind TEXT, session TEXT, started TEXT, ended TEXT,
        agent TEXT, project TEXT, models TEXT, has_errors INTEGER, is_complete INTEGER, summary BLOB, figures BLOB
    )""",
    "index_usage": f"""(
        session TEXT, bucket INTEGER, agent TEXT, project TEXT, model TEXT, tool TEXT, role TEXT, {_COUNTS}
    )""",
    "index_findings": "(session TEXT, key TEXT, step INTEGER, kind TEXT, at TEXT, finding BLOB)",
    "index_plan_calls": "(session TEXT, id TEXT, time REAL, plan TEXT, call BLOB, PRIMARY KEY (session, id))",
    "index_costs": "(session TEXT, costs BLOB)",
    "index_tags": """(
        session TEXT, key TEXT, value TEXT, folded TEXT, number REAL, PRIMARY KEY (key, session)
    ) WITHOUT ROWID""",
}
_INDEXES = (
    "CREATE INDEX index_groups_by_session ON index_groups (session)",
    "CREATE INDEX index_groups_by_time ON index_groups (kind, started, id)",
    "CREATE UNIQUE INDEX index_usage_by_session ON index_usage (session, bucket, model, tool, role)",
    "CREATE INDEX index_findings_by_session ON index_findings (session, key)",
    "CREATE INDEX index_findings_by_time ON index_findings (at)",
    "CREATE INDEX index_costs_by_session ON index_costs (session)",
    "CREATE INDEX index_plan_calls_by_time ON index_plan_calls (plan, time)",
    "CREATE INDEX index_tags_by_session ON index_tags (session)",
)
_PRICINGS_KEPT = 3
_KEYS: dict[Dimension, str] = {
    "session": "session",
    "agent": "agent",
    "role": "role",
    "model": "model",
    "tool": "tool",
    "host": "this_host()",
    "project": "project",
    "day": "date(bucket, 'unixepoch', 'localtime')",
}
_TAG_VALUE = "coalesce((SELECT value FROM index_tags WHERE key = ? AND session = index_usage.session), ?)"
_TAG_TESTS = {"": "folded != ?", "=": "folded = ?", "holds": "instr(folded, ?)"}
_MOST_WORDS = 16

_read_group = checked(msgspec.msgpack.Decoder(Group).decode)
_read_figures = checked(msgspec.msgpack.Decoder(RunFigures | None).decode)
_read_plan_call = checked(msgspec.msgpack.Decoder(PlanCall).decode)
_read_costs = checked(msgspec.msgpack.Decoder(KnownCosts).decode)
_read_finding = checked(msgspec.msgpack.Decoder(Finding).decode)


def all_indexes(database: Database) -> list["Index"]:
    """The one that is furthest ahead comes first."""
    query = "SELECT substr(name, 9) FROM state WHERE name GLOB 'indexed *' ORDER BY value DESC"
    return [Index(database, pricing) for (pricing,) in database.execute(query).fetchall()]


class Index:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database, pricing: str) -> None:
        self._database, self._prefix, self._cursor = database, f"index_{pricing}_", f"indexed {pricing}"

    def cursor(self) -> int | None:
        """The revision that it has reached. None if it has not been made."""
        cursor: int | None = self._database.state(self._cursor)
        return cursor

    def if_current(self, revision: int) -> "Index | None":
        """Gives this index if it has all up to that revision. It is made if no session has been derived yet."""
        if self.cursor() is None and revision == self._database.state("derived_from_revision"):
            self.create()
            self.advance(revision)
        return self if self.cursor() == revision else None

    def advance(self, revision: int) -> None:
        self._database.set_state(self._cursor, revision)

    def create(self) -> None:
        for stale in all_indexes(self._database)[_PRICINGS_KEPT - 1 :]:
            self._database.drop_tables(f"{stale._prefix}*")
            self._database.execute("DELETE FROM state WHERE name = ?", (stale._cursor,))
        for statement in (
            *(f"CREATE TABLE {name} {columns}" for name, columns in _TABLES.items()),
            *_INDEXES,
        ):
            self._execute(statement)
        self.advance(0)

    def remove(self, session: str) -> None:
        for table in _TABLES:
            self._execute(f"DELETE FROM {table} WHERE session = ?", (session,))

    def update(self, indexed: Indexed) -> None:
        whole, encode = indexed.groups[0].group, msgspec.msgpack.encode
        session, project = whole.id, whole.project or ""
        for g, models, has_errors in indexed.groups:
            filtered_by = (
                g.started,
                g.ended,
                g.agent,
                project,
                "\n".join(sorted(models)),
                has_errors,
                g.complete,
            )
            figures = encode(indexed.figures if g is whole else None)
            self._insert("index_groups", g.id, g.kind, session, *filtered_by, encode(g), figures)
        for key, value in (whole.tags or {}).items():
            self._insert("index_tags", session, key.casefold(), value, value.casefold(), number_in(value))
        for t in indexed.tallies:
            self._insert(
                "index_usage", session, t.bucket, whole.agent, project, t.model, t.tool, t.role, *t.counts
            )
        if indexed.costs:
            self._insert("index_costs", session, encode(indexed.costs))
        for call in indexed.plan_calls:
            self._insert("index_plan_calls", session, call.id, call.time, call.readings[0].plan, encode(call))
        for key, found in indexed.findings.items():
            self._execute("DELETE FROM index_findings WHERE session = ? AND key = ?", (session, key))
            for one in found:
                self._insert(
                    "index_findings", session, key, one.step_id, one.kind, one.timestamp, encode(one)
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

    def figures(self, filters: Filters) -> list[RunFigures | Group]:
        """Of the sessions, oldest first. One that could not be examined gives its group instead."""
        where, values = _group_conditions(filters)
        query = f"SELECT figures, summary FROM index_groups WHERE kind = 'session' AND {where} ORDER BY started, id"
        return [
            _read_figures(figures) or _read_group(group) for figures, group in self._execute(query, values)
        ]

    def costs(self, session: str) -> KnownCosts:
        """Those that it has so far."""
        query = "SELECT costs FROM index_costs WHERE session = ?"
        rows = () if self.cursor() is None else self._execute(query, (session,))
        return {key: cost for (costs,) in rows for key, cost in _read_costs(costs).items()}

    def plan_calls(self, seconds: int) -> list[PlanCall]:
        """Those of each plan within so many seconds of its last, oldest first."""
        query = (
            "SELECT call FROM (SELECT plan AS name, max(time) AS last FROM index_plan_calls GROUP BY 1)"
            " JOIN index_plan_calls ON plan = name AND time >= last - ? ORDER BY time, id"
        )
        return [_read_plan_call(call) for (call,) in self._execute(query, (seconds,))]

    def has_plan_calls(self, filters: Filters) -> bool:
        where, values = _group_conditions(filters)
        query = f"SELECT 1 FROM index_groups WHERE id IN (SELECT session FROM index_plan_calls) AND {where}"
        return self._execute(query, values).fetchone() is not None

    def usage(self, by: Dimension | ByTag, filters: Filters) -> list[tuple[str, Counts]]:
        """Days and sessions oldest first; the rest by cost, then tokens."""
        where, values = _conditions(
            filters.tags,
            ("session = ?", filters.session),
            ("bucket > ?", filters.since and filters.since.timestamp() - BUCKET_SECONDS),
            ("bucket < ?", filters.until and filters.until.timestamp()),
            ("session NOT IN (SELECT value FROM json_each(?))", filters.without and dumps(filters.without)),
            *_name_conditions(filters, "model"),
            (
                "session IN (SELECT id FROM index_groups WHERE kind = 'session' AND has_errors = ?)",
                filters.errors,
            ),
        )
        if isinstance(by, ByTag):
            values[:0] = by.key.casefold(), UNTAGGED
        order: dict[Dimension | ByTag, str] = {
            "day": "1",
            "session": "(SELECT started FROM index_groups WHERE id = index_usage.session), 1",
        }
        query = (
            f"SELECT {_TAG_VALUE if isinstance(by, ByTag) else _KEYS[by]}, {_SUMS} FROM index_usage"
            f" WHERE tool {'!=' if by == 'tool' else '='} '' AND {where}"
            f" GROUP BY 1 ORDER BY {order.get(by, 'sum(cost_usd) DESC, sum(prompt_tokens) DESC, 1')}"
        )
        return [
            (key or UNKNOWN_PROJECT if by == "project" else key, Counts(*counts))
            for key, *counts in self._execute(query, values)
        ]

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
        when, times = _conditions((), ("at >= ?", _time(filters.since)), ("at < ?", _time(filters.until)))
        query = (
            f"SELECT finding FROM (SELECT id, started FROM {_groups_for(filters)} WHERE kind = 'session'"
            f" AND {sessions}) JOIN index_findings ON session = id WHERE {when}"
            " ORDER BY started, id, step, kind, key, index_findings.rowid"
        )
        return [_read_finding(found) for (found,) in self._execute(query, (*values, *times))]

    def sessions_with(self, starts: list[str], filters: Filters) -> list[Group]:
        """Those with a text in which a word starts with each of these, and those whose words are not indexed.

        The newest comes first.
        """
        where, values = _group_conditions(filters)
        source = "index_groups"
        if starts:
            source = (
                "(SELECT DISTINCT session AS found FROM derived_words"
                " CROSS JOIN derived_texts ON row = derived_words.rowid"
                " WHERE derived_words MATCH ? UNION SELECT session FROM derived_sessions"
                " WHERE revision > (SELECT value FROM state WHERE name = 'derived_words_to')"
                ") CROSS JOIN index_groups ON id = found"
            )
            longest = sorted(set(starts), key=len)[-_MOST_WORDS:]
            values.insert(0, " ".join(f'"{word}"*' for word in longest))
        query = (
            f"SELECT summary FROM {source} WHERE kind = 'session' AND {where} ORDER BY started DESC, id DESC"
        )
        return [_read_group(summary) for (summary,) in self._execute(query, values)]

    def sessions_in(self, projects: list[str]) -> list[Group]:
        names = [one.encode(errors="replace").decode() for one in projects]
        marks = ", ".join("?" * len(names))
        query = f"SELECT summary FROM index_groups WHERE kind = 'session' AND project IN ({marks})"
        return [_read_group(summary) for (summary,) in self._execute(query, names)]

    def _insert(self, table: str, *values: object) -> None:
        self._execute(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(values))})", values)

    def _execute(self, query: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        return self._database.execute(query.replace("index_", self._prefix), values)


def _groups_for(filters: Filters) -> str:
    """Without the hint, SQLite scans all groups by time even for one session."""
    return f"index_groups INDEXED BY index_groups_by_{'session' if filters.session else 'time'}"


def _time(moment: datetime | None) -> str | None:
    return timestamp_of(moment) if moment else None


def _conditions(tags: Sequence[TagFilter], *candidates: tuple[str, object]) -> tuple[str, list[object]]:
    """Those for the tags, and the candidates whose value is set."""
    conditions = [condition for condition, value in candidates if value]
    values = [value for _, value in candidates if value]
    for key, relation, value in tags:
        test = _TAG_TESTS[relation] if isinstance(value, str) else f"number {relation} ?"
        conditions.append(f"session IN (SELECT session FROM index_tags WHERE key = ? AND {test})")
        values += key, value
    return " AND ".join(["1", *conditions]), values


def _name_conditions(filters: Filters, models: str) -> Iterator[tuple[str, object]]:
    """The column of models may hold several, a line each."""
    columns = {
        "agent": filters.agent,
        models: filters.model,
        "this_host()": filters.host,
        "project": filters.project,
    }
    for column, asked in columns.items():
        if whole := whole_name(asked):
            yield f"instr(char(10) || {column} || char(10), ?)", f"\n{whole}\n"
        else:
            # SQLite's own function is quicker, and knows only ASCII.
            is_ascii = f"length({column}) = length(CAST({column} AS BLOB))"
            yield f"instr(iif({is_ascii}, lower({column}), casefold({column})), ?)", asked.casefold()


def _group_conditions(filters: Filters) -> tuple[str, list[object]]:
    return _conditions(
        filters.tags,
        ("session = ?", filters.session),
        ("ended >= ?", _time(filters.since)),
        ("started < ?", _time(filters.until)),
        *_name_conditions(filters, "models"),
        ("has_errors = ?", filters.errors),
    )
