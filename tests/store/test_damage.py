"""Damaged rows, and disks that cannot be written."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.support.commands import all_documents, answer, refusal, witty
from tests.support.dialogue import SECOND, Agent, Wire, outline
from tests.support.parts import require, require_programs
from witty_insight.pipeline.ingest import Ingest
from witty_insight.store.blobs import Blobs, Damaged, packed_with


def two_sessions(db):
    wire = Wire()
    for name in ("first", "second"):
        wire.now_ns += 7200 * SECOND
        Agent(wire).user(f"The {name} query").read("a", f"The {name} result").reply(f"The {name} answer")
    with Ingest(db) as ingest:
        ingest.add(wire.exchanges)
    return wire


def flip_a_bit(db, table, column, at):
    with closing(sqlite3.connect(db)) as connection, connection:
        row, data = connection.execute(f"SELECT rowid, {column} FROM {table} ORDER BY 1 DESC").fetchone()
        damaged = bytearray(data)
        damaged[at] ^= 1
        connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (damaged, row))


@pytest.mark.parametrize("at", [0, -6])
@pytest.mark.parametrize("place", [("pieces", "data"), ("exchanges", "head"), ("exchanges", "response")])
def test_a_damaged_fact_costs_its_call_alone(tmp_path, place, at):
    two_sessions(db := tmp_path / "store.db")
    first, second = all_documents("session", "--db", db)
    flip_a_bit(db, *place, at)
    witty("rebuild", "--db", db)
    sound, *rest = all_documents("session", "--db", db)
    steps = [step for document in rest for step in document["steps"] if "call_id" in step["extra"]]
    assert sound == first
    assert [any("damaged" in note for note in step["extra"].get("notes", ())) for step in steps] == [
        False,
        True,
    ]
    assert steps[0]["tool_calls"] == second["steps"][2]["tool_calls"]
    witty("prune", "--session", first["session_id"], "--db", db)
    assert len(answer("list", "--db", db)) == len(rest)


@pytest.mark.parametrize("change", ["DELETE FROM links", "UPDATE links SET previous = row"])
def test_a_broken_chain_is_noted(tmp_path, change):
    two_sessions(db := tmp_path / "store.db")
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(f"{change} WHERE row = (SELECT max(row) - 1 FROM links)")
    witty("rebuild", "--db", db)
    first, *rest = all_documents("session", "--db", db)
    assert (first["extra"]["complete"], "damaged" in rest[-1]["notes"]) == (True, True)
    witty("prune", "--session", first["session_id"], "--db", db)


def test_a_later_call_that_sends_a_damaged_piece_again_mends_it(tmp_path):
    two_sessions(db := tmp_path / "store.db")
    flip_a_bit(db, "pieces", "data", 0)
    wire = Wire("b")
    Agent(wire).user("Other").reply(None, ("read", {}), ids=[f"call_a{4:020}"]).result(
        "The second result"
    ).reply("A")
    with Ingest(db) as ingest:
        ingest.add(wire.exchanges)
    witty("rebuild", "--db", db)
    assert all(document["extra"]["complete"] for document in all_documents("session", "--db", db))


def test_a_damaged_derived_row_names_its_remedy(tmp_path):
    two_sessions(db := tmp_path / "store.db")
    before = all_documents("session", "--db", db)
    flip_a_bit(db, "derived_calls", "data", 0)
    assert "rebuild" in refusal("doctor", "--session", "last", "--db", db)
    witty("rebuild", "--db", db)
    assert all_documents("session", "--db", db) == before


def test_a_damaged_imported_file_costs_that_file_alone_until_it_is_imported_again(tmp_path):
    two_sessions(db := tmp_path / "store.db")
    steps = [{"step_id": 1, "source": "user", "message": "Q"}]
    file = {"schema_version": "ATIF-v1.6", "session_id": "x", "agent": {"name": "a", "version": "1"}}
    witty("import", "-", "--db", db, stdin=json.dumps(file | {"steps": steps}))
    flip_a_bit(db, "documents", "data", 0)
    witty("rebuild", "--db", db)
    assert [session["complete"] for session in answer("list", "--db", db)] == [True, True, False]
    witty("import", "-", "--db", db, stdin=json.dumps(file | {"steps": steps}))
    assert [session["complete"] for session in answer("list", "--db", db)] == [True, True, True]


@pytest.fixture
def small_disk(tmp_path):
    require_programs("mount", "umount")
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], capture_output=True)
    require(mounted.returncode == 0, "the right to mount a file system")
    yield disk
    subprocess.run(["umount", disk], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    assert os.statvfs(disk).f_bavail == 0


@pytest.mark.parametrize("trouble", ["read-only", "full"])
def test_a_store_that_cannot_be_written_is_listed_and_exported(small_disk, trouble):
    two_sessions(db := small_disk / "store.db")
    if trouble == "full":
        fill(small_disk)
    else:
        subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert len(answer("list", "--db", db)) == 2
    assert outline(all_documents("session", "--db", db)[1])[-1] == "agent: The second answer"


def test_a_store_on_a_full_disk_is_pruned(small_disk):
    wire = Wire("b")
    Agent(wire).user(os.urandom(200_000).hex()).reply("A")
    with Ingest(db := small_disk / "store.db") as ingest:
        ingest.add(wire.exchanges)
    two_sessions(db)
    large, *others = all_documents("session", "--db", db)
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    fill(small_disk)
    assert witty("prune", "--session", large["session_id"], "--db", db).stdout.split() == [
        large["session_id"]
    ]
    assert os.statvfs(small_disk).f_bavail > 0
    assert all_documents("session", "--db", db) == others


def test_any_flipped_bit_of_a_value_with_a_dictionary_is_noticed_or_harmless():
    blobs, dictionary = Blobs(), bytes(range(256)) * 2
    stored, noticed = packed_with(dictionary, value := b"start" + dictionary[100:]), 0
    for bit in range(8 * len(stored)):
        try:
            damaged = (int.from_bytes(stored) ^ 1 << bit).to_bytes(len(stored))
            assert blobs.unpack(damaged, dictionary) == value
        except Damaged:
            noticed += 1
        assert blobs.unpack(stored, dictionary) == blobs.unpack(blobs.pack(value)) == value
    assert noticed > 7 * len(stored)
    with pytest.raises(Damaged):
        blobs.unpack(stored[:4] + b"\xe4" + b"\x70" * 16, dictionary)
