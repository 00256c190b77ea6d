"""`rebuild --redact`, on a store that was written before a pattern was added."""

import json
import random
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.dialects.servers import SERVERS, Answer
from tests.safety.test_crashes import DYING, KILLS, sql
from tests.support.commands import all_documents, answer, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.fleet import assert_same
from tests.support.product import stored_bytes
from tests.support.stories import picture, png, query, reply, trajectory, write
from witty_insight.model.exchange import Miss, Process
from witty_insight.paths import default_store
from witty_insight.pipeline.ingest import Ingest
from witty_insight.store import database

SECRET, OTHER = "zebrafinch4711", "zebrafinch4712"


def traffic():
    wire, server = Wire(), SERVERS["openai-chat"]
    agent = Agent(wire, system=f"Use {SECRET}", body={"user": SECRET}).user(f"Is it {SECRET}?")
    agent.reply("Looking", ("read", {"path": SECRET})).result(f"pin {SECRET}").reply(f"It is {SECRET}")
    process = Process(pid=7, started_ns=1, command=("agent", SECRET), cwd=f"/{SECRET}")
    first = [replace(one, process=process, url=f"{one.url}?q={SECRET}") for one in wire.exchanges]
    later = Wire("b", START_NS + 7200 * SECOND)
    Agent(later).user(f"Is it {OTHER}?").reply("No")
    streamed = server.frame(server.stream(Answer("Hm", f"Not {SECRET}", ()), 2))
    return [*first, replace(later.exchanges[0], response_body=streamed)]


def fill(db, folder):
    with Ingest(db) as ingest:
        ingest.add(calls := traffic())
        ingest.add([Miss(at_ns=calls[0].started_ns, process=calls[0].process, note=f"Missed {SECRET}.")])
    write(folder / f"{SECRET}.png", png())
    steps = query(f"Try {SECRET}"), reply("Tried"), query([picture(f"{SECRET}.png")])
    witty("import", write(folder / "t.json", trajectory("t", *steps)), "--db", db)
    answer("list", "--db", db)


@pytest.fixture
def add_pattern(tmp_path, monkeypatch):
    def add(pattern=rb"zebrafinch\d+"):
        monkeypatch.setenv("WITTY_INSIGHT_SECRETS", str(write(tmp_path / "secrets.txt", pattern)))

    return add


@pytest.fixture
def db(tmp_path):
    fill(db := default_store(), tmp_path)
    assert SECRET.encode() in stored_bytes(db) and answer("search", SECRET)
    return db


def ids(db):
    return [[one["id"] for one in answer("list", kind, "--db", db)] for kind in ("sessions", "traces")]


def test_it_gives_what_todays_rules_would_have_stored_and_leaves_no_old_copy(db, tmp_path, add_pattern):
    values = "SELECT response FROM exchanges UNION SELECT head FROM exchanges UNION SELECT data FROM pieces"
    before, old_values = ids(db), set(sql(db, values))
    add_pattern()
    # An idle connection keeps the WAL from being removed.
    with closing(sqlite3.connect(db)) as idle:
        idle.execute("SELECT count(*) FROM exchanges").fetchall()
        said = witty("rebuild", "--redact").stderr
        kept = stored_bytes(db)
    replaced = old_values - set(sql(db, values))
    assert b"zebrafinch" not in kept and replaced and not any(value in kept for value in replaced)
    assert "2 request heads, 3 responses, 1 imported document, 1 imported path, 1 note" in said
    assert "backups stay as they are" in said
    assert ids(db) == before and answer("search", SECRET) == [] and answer("search", "Looking")
    fill(fresh := tmp_path / "fresh.db", tmp_path)
    for options in (("--format", "har"), ()):
        ours, theirs = (witty("export", "session", before[0][0], *options, "--db", at) for at in (db, fresh))
        assert ours.stdout == theirs.stdout
    (out := tmp_path / "out").mkdir()
    witty("export", "session", "t", "-o", out / "t.json")
    assert [file.read_bytes() for file in out.rglob("*.png")] == [png()]
    assert "nothing more to redact" in witty("rebuild", "--redact").stderr


def test_what_it_redacted_is_still_known_when_imported_again(db, tmp_path, add_pattern):
    add_pattern()
    witty("rebuild", "--redact")
    before = all_documents("session")
    fill(db, tmp_path)
    assert all_documents("session") == before


def test_a_recorder_that_is_running_goes_on(db, add_pattern):
    wire = Wire("c", START_NS + 20_000 * SECOND)
    Agent(wire).user(f"Keep {SECRET}").reply("Kept").user("Sure?").reply("Yes")
    with Ingest(db) as recorder:
        recorder.add(wire.exchanges[:1])
        add_pattern()
        witty("rebuild", "--redact")
        recorder.add(wire.exchanges[1:])
    assert sum(session["calls"] for session in answer("list")) == 6
    witty("rebuild", "--redact")
    assert b"zebrafinch" not in stored_bytes(db)


@pytest.mark.slow
def test_killed_at_any_statement_it_loses_no_call_and_a_second_run_finishes(db, add_pattern, monkeypatch):
    def killed_at(statement):
        copy = shutil.copy(db, db.with_name(f"{statement}.db"))
        command = [*DYING, str(statement), "rebuild", "--redact", "--db", copy]
        return copy, subprocess.run(command, capture_output=True, text=True, check=False)

    before = ids(db)
    add_pattern()
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ()])
    whole, done = killed_at(0)
    for statement in random.Random(1).sample(range(1, int(done.stdout.split()[-1])), KILLS):
        copy, done = killed_at(statement)
        assert (done.returncode, sql(copy, "PRAGMA integrity_check")) == (-signal.SIGKILL, ["ok"])
        assert ids(copy)[0] == before[0] and len(all_documents("session", "--db", copy)) == 3
        witty("rebuild", "--redact", "--db", copy)
        assert b"zebrafinch" not in stored_bytes(copy)
        assert all_documents("session", "--db", copy) == all_documents("session", "--db", whole)


def test_it_fails_while_a_reader_keeps_old_pages(db, add_pattern, monkeypatch):
    add_pattern()
    monkeypatch.setattr(database, "_CHECKPOINT_SECONDS", 0)
    with closing(sqlite3.connect(db)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM exchanges").fetchall()
        assert "another process is reading" in witty("rebuild", "--redact", status=1).stderr


def test_it_fails_for_a_row_that_it_cannot_redact_and_does_the_rest(db, add_pattern):
    with closing(sqlite3.connect(db)) as store, store:
        store.execute("UPDATE exchanges SET response = x'00' WHERE row = 1")
    add_pattern(rb"zebrafinch\d+|ATIF-v1")
    said = witty("rebuild", "--redact", status=1).stderr
    assert "1 damaged row" in said and "1 imported document that" in said
    assert [SECRET in json.dumps(one) for one in all_documents("session")] == [False, False, True]


def test_the_next_ship_leaves_no_old_copy_in_the_fleet(db, cluster, add_pattern):
    def parts():
        cluster.ask("POST", f"{indexes}/_refresh")
        return {hit["_id"] for hit in cluster.ask("GET", f"{indexes}/_search?size=1000")["hits"]["hits"]}

    fleet = cluster.new_fleet()
    indexes = f"/{fleet.rpartition('/')[2]}-*"
    witty("ship", fleet)
    assert answer("search", SECRET, "--db", fleet)
    add_pattern()
    assert "until the next `ship`" in witty("rebuild", "--redact").stderr
    witty("ship", fleet)
    assert_same(fleet)
    after = parts()
    cluster.ask("DELETE", indexes)
    witty("ship", fleet)
    assert after == parts()
    cluster.ask("DELETE", indexes)
