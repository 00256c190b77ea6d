"""Set KILLS for more than a few of each kind."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import all_documents, answer, witty
from tests.support.dialogue import SECOND, START_NS, Wire, har
from tests.support.product import WITTY_INSIGHT, exported, fetch, recording, serving
from tests.support.stories import recorded_run, write
from tests.support.watching import ASKER, Agent, answered
from witty_insight.store import database

KILLS = int(os.environ.get("KILLS", 6))
DYING = [sys.executable, Path(__file__).with_name("dying.py")]


def three_runs():
    wires = (Wire(name, START_NS + hour * 7200 * SECOND) for hour, name in enumerate("abc"))
    return har([exchange for wire in wires for exchange in recorded_run(wire).exchanges])


def sql(db, query):
    with closing(sqlite3.connect(db)) as connection:
        return [value for (value,) in connection.execute(query)]


@pytest.mark.slow
@pytest.mark.parametrize("doing", ["import", "rebuild", "migration", "prune"])
def test_killed_at_any_statement_it_loses_nothing_and_the_next_start_finishes(tmp_path, monkeypatch, doing):
    traffic, start = write(tmp_path / "a.har", three_runs()), tmp_path / "start.db"
    witty("import", traffic, "--db", start)
    expected = all_documents("session", "--db", start)
    pruning = ["prune", "--older-than", "2026-05-28T21:00Z"]
    words = {
        "import": ["import", traffic],
        "rebuild": ["rebuild"],
        "migration": ["export", "session", "last"],
    }
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ()])

    def killed_at(statement):
        db = tmp_path / f"{statement}.db"
        if doing != "import":
            shutil.copy(start, db)
        command = [*DYING, str(statement), *words.get(doing, pruning), "--db", db]
        return db, subprocess.run(command, capture_output=True, text=True, check=False)

    statements = 24 if doing == "migration" else int(killed_at(0)[1].stdout.split()[-1])
    for statement in random.Random(1).sample(range(1, statements), min(KILLS, statements - 1)):
        db, done = killed_at(statement)
        assert (done.returncode, sql(db, "PRAGMA integrity_check")) == (-signal.SIGKILL, ["ok"])
        listed = sum(session["calls"] for session in answer("list", "--db", db))
        assert listed == len(sql(db, "SELECT id FROM exchanges"))
        if doing in ("import", "prune"):
            witty(*words.get(doing, pruning), "--db", db)
        assert all_documents("session", "--db", db) == expected[doing == "prune" :]


@pytest.mark.parametrize("command", ["run", "watch"])
def test_a_killed_recorder_keeps_what_it_committed_and_the_agent_goes_on(url, db, command):
    rng, known = random.Random(1), set()
    witty("import", write(db.with_name("empty.har"), har([])), "--db", db)

    def kill_amid_calls(agent, recorder_pid, round):
        wanted, number = len(known) + rng.randrange(1, 30), 0
        while len(committed := set(sql(db, "SELECT id FROM exchanges"))) < wanted:
            agent.do(f"ask {round} q{(number := number + 1)}")
        agent.do(*(f"ask {round} more{more}" for more in range(rng.randrange(20))))
        os.kill(recorder_pid, signal.SIGKILL)
        agent.do("ask afterwards", "child of its own")
        assert sql(db, "PRAGMA integrity_check") == ["ok"]
        known.update(sql(db, "SELECT id FROM exchanges"))
        assert known >= committed
        assert len(queries := answered(db)) == len(set(queries)) == len(known)

    for round in range(max(2, KILLS // 3)):
        if command == "run":
            with Agent(url, under=recording(db, [])) as agent:
                kill_amid_calls(agent, agent.pid, round)
            continue
        with Agent(url) as agent:
            watch = [*WITTY_INSIGHT, "watch", "--db", db, "--pid", str(agent.pid)]
            with subprocess.Popen(watch, stderr=subprocess.PIPE) as watcher:
                try:
                    assert watcher.stderr.readline() == b"ready\n"
                    kill_amid_calls(agent, watcher.pid, round)
                finally:
                    watcher.kill()


def test_recorders_an_import_a_rebuild_and_the_server_share_a_store(url, db, tmp_path):
    traffic = write(tmp_path / "a.har", three_runs())
    asked = [[f"{name} q{number}" for number in range(60)] for name in "xyz"]
    commands = [recording(db, [*ASKER, url, *queries]) for queries in asked]
    commands += [[*WITTY_INSIGHT, *words, "--db", db] for words in (["import", traffic], ["rebuild"])]
    witty("import", write(tmp_path / "empty.har", har([])), "--db", db)
    with serving(db) as server:
        running = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
        while any(process.poll() is None for process in running):
            fetch(f"{server}/api/usage")
        said = "".join(process.communicate()[1] for process in running)
        assert ([process.returncode for process in running], "cannot" in said) == ([0] * 5, False), said
        assert sum(row["calls"] for row in fetch(f"{server}/api/usage")) == 180 + 24
    before = exported(db, "session")
    witty("rebuild", "--db", db)
    assert exported(db, "session") == before
