import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.commands import answer, witty
from tests.upgrades.make_store import STORES, contents, unpack
from witty_insight.model.exchange import Exit, Miss, Process
from witty_insight.store import copies
from witty_insight.store.database import Database
from witty_insight.store.migrations import MIGRATIONS
from witty_insight.store.processes import Processes


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_store_of_each_format_opens_whole(tmp_path, version):
    expected = unpack(version, db := tmp_path / "store.db")
    assert contents(db) == expected
    assert sum(row["prompt_tokens"] for row in answer("usage", "--db", db)) == 16_200 + 1111 + 1800 * (
        version >= 3
    )
    witty("rebuild", "--db", db)
    assert contents(db) == expected
    if version >= 3:
        (hit,) = answer("search", "oolong: 9", "--db", db)
        assert witty("diff", hit["session_id"], "--db", db).stdout.endswith("-oolong: 7\n+oolong: 9\n")


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_the_har_export_of_each_format_is_read_whole(tmp_path, version):
    expected = json.loads((STORES / f"{version}.json").read_text())
    archive = {"log": {"entries": expected["entries"], "_witty": expected["processes"]}}
    witty("import", "-", "--db", db := tmp_path / "store.db", stdin=json.dumps(archive))
    found = contents(db)
    assert (found["entries"], found["processes"]) == (expected["entries"], expected["processes"])


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS)))
@pytest.mark.parametrize("setting", ["query_only = ON", "max_page_count = 1"], ids=["read-only", "full"])
def test_an_older_store_that_cannot_be_written_is_read_through_a_copy(
    tmp_path, monkeypatch, version, setting
):
    expected, connect = unpack(version, db := tmp_path / "store.db"), sqlite3.connect
    before = db.read_bytes()

    # Root can write to any file, so SQLite itself is told to refuse.
    def refusing(path, **options):
        connection = connect(path, **options)
        if path == db:
            connection.execute(f"PRAGMA {setting}")
        return connection

    monkeypatch.setattr(sqlite3, "connect", refusing)
    # Another process may be writing a store that we can open, so only SQLite's backup is sure to be whole.
    monkeypatch.delattr(copies, "_copy_files")
    assert contents(db) == expected
    assert db.read_bytes() == before


def test_the_exits_and_misses_of_format_1_are_kept_and_known_again(tmp_path):
    unpack(1, db := tmp_path / "store.db")
    note = 'A "quoted" \\ / é 🙂 \n\t\x01\x7f note.'
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.executescript("DELETE FROM exits; DELETE FROM misses")
        connection.execute("INSERT INTO exits VALUES (1, 2, 3, 0, NULL)")
        connection.executemany("INSERT INTO misses VALUES (?, ?, ?, ?)", [(1, 2, 4, note), (0, 0, 5, note)])
    facts = [
        Exit(pid=1, started_ns=2, at_ns=3, status=0),
        Miss(at_ns=4, process=Process(pid=1, started_ns=2), note=note),
        Miss(at_ns=5, note=note),
    ]
    with closing(Database(db, create=False)) as database:
        table = Processes(database)
        assert list(table.after(0)) == facts
        for fact in facts:
            table.add(fact)
        assert list(table.after(0)) == facts
