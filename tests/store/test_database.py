import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.dialogue import Agent, Wire, documents, export_all
from witty_insight.dialects import openai_chat
from witty_insight.errors import WittyError
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.store import database, derived


def session(name="a"):
    wire = Wire(name)
    Agent(wire).user(f"Query {name}").read("a", "A").reply("Done")
    return wire.exchanges


def exported(path):
    with open_store(path) as store:
        return export_all(store, "session")


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def path(tmp_path):
    with Ingest(tmp_path / "new" / "store.db") as ingest:
        ingest.add(session())
    return tmp_path / "new" / "store.db"


def test_a_store_and_its_wal_are_private(path):
    with Ingest(path) as ingest:
        ingest.add(session("b"))
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm"], 0o600)


def test_reading_makes_no_store(tmp_path):
    assert exported(tmp_path / "none.db") == []
    assert not list(tmp_path.iterdir())


def test_a_later_migration_runs_once_and_keeps_everything(path, monkeypatch):
    before = exported(path)
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ("CREATE TABLE added (x)",)])
    assert exported(path) == exported(path) == before
    assert sql(path, "PRAGMA user_version") == [(len(database.MIGRATIONS),)]


def test_a_migration_that_fails_changes_nothing(path, monkeypatch):
    before = exported(path)
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ("DROP TABLE pieces", "NOT SQL")])
        with pytest.raises(WittyError):
            open_store(path)
    assert exported(path) == before


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 99", "upgrade witty-insight"),
        ("PRAGMA application_id = 5", "another program's"),
    ],
)
def test_a_store_that_is_not_ours_to_read_is_refused_untouched(path, statement, cause):
    sql(path, statement)
    before = path.read_bytes()
    with pytest.raises(WittyError, match=cause):
        Ingest(path)
    assert path.read_bytes() == before


def test_facts_that_a_dead_recorder_left_are_derived_by_the_next_reader(tmp_path):
    with pytest.raises(KeyboardInterrupt), Ingest(tmp_path / "store.db") as ingest:
        ingest.add(session())
        raise KeyboardInterrupt
    assert sql(tmp_path / "store.db", "SELECT count(*) FROM derived_calls") == [(0,)]
    assert exported(tmp_path / "store.db") == documents(session())


def test_a_newer_release_repairs_what_an_older_one_could_not_read(tmp_path, monkeypatch):
    def broken(events, fields):
        raise KeyError

    with monkeypatch.context() as patch:
        patch.setattr(openai_chat, "read_reply", broken)
        patch.setattr(derived, "VERSION", derived.VERSION - 1)
        with Ingest(tmp_path / "store.db") as ingest:
            ingest.add(session())
        old = exported(tmp_path / "store.db")
    assert all("KeyError" in document["notes"] for document in old)
    assert exported(tmp_path / "store.db") == documents(session())


def test_a_recorder_goes_on_storing_when_another_release_takes_the_store(path):
    with Ingest(path) as ingest:
        sql(path, "UPDATE state SET value = 'newer' WHERE name = 'derived_by'")
        ingest.add(session("b"))
    assert sql(path, "SELECT value FROM state WHERE name = 'derived_by'") == [("newer",)]
    assert len(exported(path)) == 2


def test_writers_that_create_one_store_at_once_lose_nothing(tmp_path):
    def record(name):
        with Ingest(tmp_path / "store.db") as ingest:
            for exchange in session(name):
                ingest.add([exchange])
                ingest.derive()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(record, "abcdefgh"))
    assert exported(tmp_path / "store.db") == documents([e for name in "abcdefgh" for e in session(name)])
