"""A store that is locked, full or gone costs no call in silence, and makes no command wait."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

import witty_insight
from tests.support.dialogue import START_NS
from tests.support.parts import require, require_programs, require_root
from tests.support.product import (
    PLANTED_KEY,
    WITTY_INSIGHT,
    eventually,
    exported,
    recording,
    steps,
    stored_bytes,
    succeed,
)
from tests.support.stories import recorded_run
from tests.support.watching import Agent, answered, watching
from witty_insight.model.exchange import Exit, Miss
from witty_insight.paths import asides_of
from witty_insight.pipeline.deriving import Deriver
from witty_insight.pipeline.ingest import Ingest
from witty_insight.recording import aside
from witty_insight.recording import storing as storing_module
from witty_insight.recording.storing import Storing


@contextmanager
def locked(db):
    with closing(sqlite3.connect(db, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def wait_until_stored(db, calls):
    with closing(sqlite3.connect(db)) as store:
        eventually(lambda: store.execute("SELECT count(*) FROM exchanges").fetchone() == (calls,))


def recorded(url, db, inside=(), **options):
    return Agent(url, under=[*inside, *recording(db, [])], stderr=subprocess.PIPE, **options)


def test_a_command_starts_on_a_locked_store_and_its_calls_are_stored_once_the_lock_goes(url, db):
    Ingest(db).close()
    with locked(db):
        agent = recorded(url, db)
        agent.do("ask first")
        assert "kept aside meanwhile" in agent.stderr.readline()
    with agent:
        agent.do("ask second")
        wait_until_stored(db, 2)
        assert "recorded 2 calls" in agent.communicate("")[1]
    assert (agent.returncode, asides_of(db), answered(db)) == (0, [], ["first", "second"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_wait_for_a_lock_and_the_next_command_stores_the_calls(url, db, number):
    secret = random.Random(1).randbytes(16).hex()
    with recorded(url, db, env=os.environ | {"A_TOKEN": secret}) as agent, locked(db):
        agent.do(f"ask {PLANTED_KEY} and {secret}")
        agent.stdin.close()
        assert any("Ctrl-C ends the wait" in line for line in agent.stderr)
        agent.send_signal(number)
        assert (agent.wait(storing_module.LOCK_SECONDS / 2), "kept 1 call aside" in agent.stderr.read()) == (
            1,
            True,
        )
    (folder,) = asides_of(db)
    waiting = stored_bytes(folder / "facts.db")
    assert (b"REDACTED" in waiting, PLANTED_KEY.encode() in waiting, secret.encode() in waiting) == (
        True,
        False,
        False,
    )
    assert folder.stat().st_mode & 0o077 == 0
    (session,) = exported(db, "session")
    assert (len(steps(session, "agent")), session["extra"]["complete"], asides_of(db)) == (1, True, [])


@pytest.mark.parametrize("tidying", ["git stash -u && git stash pop", "git stash -u", "git clean -fd"])
def test_a_store_that_the_agent_tidies_away_gets_every_call(url, db, tidying):
    require(shutil.which("git"), "git")
    identity = {f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    in_tree = {"cwd": db.parent, "env": os.environ | identity}
    succeed(["sh", "-c", "git init && git commit --allow-empty -m start"], **in_tree)
    with recorded(url, db) as agent:
        agent.do("ask first")
        eventually(lambda: answered(db))
        succeed(["sh", "-c", tidying], **in_tree)
        agent.do("ask second")
        said = agent.communicate("")[1]
    assert ("moved, replaced or deleted" in said, "recorded 2 calls" in said) == (True, True), said
    assert (agent.returncode, asides_of(db), answered(db)) == (0, [], ["first", "second"])


def test_watch_outlasts_a_lock_and_the_deletion_of_its_store(url, db):
    with Agent(url) as agent, watching(db, "--pid", agent.pid) as watcher:
        with locked(db):
            agent.do("ask first")
            assert "kept aside meanwhile" in watcher.stderr.readline()
        wait_until_stored(db, 1)
        for file in db.parent.glob(f"{db.name}*"):
            file.unlink()
        agent.do("ask second")
    assert ("recorded 2 calls" in watcher.said, answered(db)) == (True, ["first", "second"])


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a disk of 2 MB, which is mounted only in the namespace of one process."""
    require_root("to mount a small disk", "SYS_ADMIN")
    require_programs("unshare", "nsenter", "mount")
    script = f"mount -t tmpfs -o size=2m none {tmp_path} && echo && read _"
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"], Path(f"/proc/{holder.pid}/root{tmp_path}")


def test_on_a_full_disk_the_status_is_1_and_the_calls_are_stored_once_there_is_room(url, db, small_disk):
    inside, disk = small_disk
    with recorded(url, db, inside) as agent:
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(3 << 20))
        agent.do(*(f"ask {random.Random(number).randbytes(20_000).hex()}" for number in range(30)))
        said = agent.communicate("")[1]
    assert (agent.returncode, "kept 30 calls aside" in said) == (1, True), said
    succeed([*inside, "mount", "-o", "remount,size=64m", db.parent])
    session = json.loads(succeed([*inside, *WITTY_INSIGHT, "export", "session", "last", "--db", db]).stdout)
    assert (len(steps(session, "agent")), session["extra"]["complete"]) == (30, True)


def test_every_kind_of_fact_comes_through_as_if_it_had_never_waited(db):
    calls = recorded_run().exchanges
    process = calls[0].process
    end = Exit(pid=process.pid, started_ns=process.started_ns, at_ns=calls[-1].started_ns + 1, signal=11)
    facts = [*calls, end, Miss(at_ns=START_NS + 1, process=process, note="Something was missed.")]
    with Ingest(direct := db.with_name("direct.db")) as ingest:
        ingest.add(facts)
    with closing(Storing(db, summarise=False)) as storing, locked(db):
        for fact in facts:
            storing.add([fact])
    assert (storing.stored, storing.is_whole) == (0, False)
    assert exported(db, "session") == exported(direct, "session")
    with closing(sqlite3.connect(db)) as store:
        assert store.execute(
            "SELECT max(json_extract(data, '$.signal')), max(json_extract(data, '$.note')) FROM annotations"
        ).fetchall() == [(11, "Something was missed.")]


def test_deriving_what_an_earlier_recorder_left_does_not_come_before_the_command(db, monkeypatch):
    with closing(Ingest(db)) as ingest:
        ingest.add(recorded_run().exchanges)
    monkeypatch.setattr(Deriver, "catch_up", lambda _: pytest.fail("it derived"))
    monkeypatch.setattr(Deriver, "derive_some", lambda *_: pytest.fail("it derived"))
    Storing(db, summarise=True).close()


def test_a_store_that_python_has_open_takes_in_what_was_left_aside(db):
    first, second, *_ = recorded_run().exchanges
    with witty_insight.open_store(db) as store:
        with closing(Storing(db, summarise=True)) as storing:
            storing.add([first])
            with locked(db):
                storing.add([second])
                storing.finish(lambda: True)
        assert asides_of(db)
        assert (sum(one.calls for one in store.sessions()), asides_of(db)) == (2, [])


def test_with_no_room_aside_the_loss_is_counted_and_marks_the_session(db, monkeypatch):
    monkeypatch.setattr(aside, "MOST_BYTES", 0)
    first, lost, *rest = recorded_run().exchanges
    with closing(Storing(db, summarise=True)) as storing:
        storing.add([first])
        with locked(db):
            storing.add([lost])
        eventually(storing.catch_up)
        storing.add(rest)
        storing.finish(lambda: False)
    assert list(storing.shortfall()) == ["lost 1 call that could be neither stored nor kept aside"]
    assert not storing.is_whole
    assert "while the store could not be written" in exported(db, "session")[0]["notes"]
