"""The one way that all small facts take, tried with the real kinds and with a made-up one."""

import json
from contextlib import closing
from typing import ClassVar

import pytest
from msgspec import Struct
from msgspec.structs import replace

from tests.support.commands import answer, witty
from tests.support.dialogue import SECOND, Agent, Wire
from witty_insight.model.exchange import KINDS, Exit, Miss, Process
from witty_insight.model.exchange_id import exchange_id
from witty_insight.pipeline.ingest import Ingest
from witty_insight.redact import Redactor
from witty_insight.store.database import Database
from witty_insight.store.processes import Processes

SECRET = "hunter2hunter2hunter2"
END = Exit(pid=1, started_ns=2, at_ns=3, status=0)
MISS = Miss(at_ns=4, process=Process(pid=1, started_ns=2), note="Missed.")


class Remark(Struct, frozen=True, kw_only=True):
    kind: ClassVar[str] = "remarks"
    is_final: ClassVar[bool] = False
    at_ns: int
    subject: str
    text: str
    argv: tuple[str, ...] = ()


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "store.db", create=True)) as database:
        yield database


def test_the_version_grows_with_each_new_fact_and_with_nothing_else(database):
    table = Processes(database)
    assert table.version() == 0
    for fact in (END, MISS, MISS, replace(END, at_ns=9)):
        table.add(fact)
    assert (table.version(), list(table.after(0)), list(table.after(1))) == (2, [END, MISS], [MISS])
    table.prune(before_ns=100)
    assert (table.version(), list(table.after(0))) == (2, [])
    table.add(MISS)
    assert list(table.after(2)) == [MISS]


def test_a_damaged_fact_is_noted_and_a_kind_from_a_later_release_is_passed_over(database):
    table = Processes(database)
    table.add(MISS)
    database.execute("UPDATE annotations SET data = x'ff'")
    table.add(Remark(at_ns=1, subject="", text="Later"))
    (found,) = list(table.after(0))
    assert "damaged" in found.note


def test_a_field_that_no_rule_covers_is_refused():
    with pytest.raises(TypeError, match="no rule redacts"):
        Redactor().annotation(Remark(at_ns=1, subject="", text={"key": SECRET}))


def test_a_new_kind_is_redacted_kept_aside_exported_and_pruned_with_no_code_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, Remark.kind, Remark)
    wire = Wire()
    for name in ("first", "second"):
        wire.now_ns += 7200 * SECOND
        Agent(wire).user(f"The {name} query").reply("Done")
    remarks = [
        Remark(
            at_ns=call.started_ns, subject=exchange_id(call), text=f"Is {SECRET}", argv=("--token", SECRET)
        )
        for call in wire.exchanges
    ]
    db, other = tmp_path / "store.db", tmp_path / "other.db"
    with Ingest(tmp_path / "aside.db", redactor=Redactor({"API_KEY": SECRET})) as aside, Ingest(db) as store:
        aside.add([*wire.exchanges, *remarks])
        for facts in aside.read_back():
            store.restore(facts)
        assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("*.db*"))

    archive = witty("export", "session", "--all", "--format", "har", "--db", db).stdout
    for _ in range(2):
        witty("import", "-", "--db", other, stdin=archive)
    assert subjects_in(other) == [remark.subject for remark in remarks]

    last = max(answer("list", "--db", other), key=lambda session: session["started"])
    witty("prune", "--session", last["id"], "--db", other)
    assert subjects_in(other) == [remarks[0].subject]


def subjects_in(db):
    with closing(Database(db, create=False)) as database:
        return [fact.subject for fact in list(Processes(database).after(0))]


def test_facts_that_a_har_file_garbles_are_reported(tmp_path):
    archive = {"log": {"entries": [], "_witty": {"exits": [{"pid": "one"}]}}}
    (file := tmp_path / "run.har").write_text(json.dumps(archive))
    assert "_witty.exits" in witty("import", file, "--db", tmp_path / "store.db", status=1).stderr
