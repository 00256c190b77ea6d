"""A shard is a database in memory in which one span of a store's exchanges is derived as if there were no others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from witty_insight.store.database import Database
from witty_insight.store.keys import Keys
from witty_insight.store.revisions import Revisions

_REVISIONS = {"derived_steps": ("revision",), "derived_sessions": ("revision", "rewritten")}


def open_shard(store: Path, after: int, last: int) -> Database:
    """Its facts are views of the store's, and its derived tables are its own."""
    shard = Database(Path(os.devnull, "shard"), create=False)
    shard.execute("ATTACH ? AS store", (f"{store.absolute().as_uri()}?mode=ro",))
    shard.execute(
        f"CREATE TEMP VIEW exchanges AS SELECT * FROM store.exchanges WHERE row > {after} AND row <= {last}"
    )
    for table in ("pieces", "links", "annotations"):
        shard.execute(f"CREATE TEMP VIEW {table} AS SELECT * FROM store.{table}")
    return shard


@contextmanager
def attached(database: Database, shard: bytes) -> Iterator[None]:
    """It is entered outside any transaction."""
    database.execute("ATTACH ':memory:' AS shard")
    try:
        database.load(shard, "shard")
        yield
    finally:
        database.execute("DETACH shard")


def merge(database: Database, *, with_index: bool) -> tuple[list[int], set[int]]:
    """Copies in what the attached shard has derived. It runs inside a transaction of the caller's.

    Returns the shard's rows, and the rows on either side that would have found a key of the other side's.
    """
    crossing = Keys(database).seeking_across("main", "shard") | Keys(database).seeking_across("shard", "main")
    base = Revisions(database).latest()
    copied = ("derived_", "index_") if with_index else ("derived_",)
    for (table,) in database.execute("SELECT name FROM shard.sqlite_master WHERE type = 'table'").fetchall():
        if table.startswith(copied) and not table.startswith(("derived_words", "derived_vocabulary")):
            columns = (
                name for _, name, *_ in database.execute(f"PRAGMA shard.table_info({table})").fetchall()
            )
            values = (f"{name} + {base}" if name in _REVISIONS.get(table, ()) else name for name in columns)
            database.execute(
                f"INSERT OR IGNORE INTO main.{table} SELECT {', '.join(values)} FROM shard.{table}"
            )
    (revisions,) = database.execute(
        "SELECT total(value) FROM shard.state WHERE name = 'revisions'"
    ).fetchone()
    database.set_state("revisions", base + int(revisions))
    return [row for (row,) in database.execute("SELECT row FROM shard.derived_calls")], crossing


def has_index(database: Database, pricing: str) -> bool:
    """Whether the attached shard was priced as the store is."""
    found = database.execute("SELECT 1 FROM shard.state WHERE name = ?", (f"indexed {pricing}",))
    return bool(found.fetchone())
