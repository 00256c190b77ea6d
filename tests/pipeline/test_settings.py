"""What is derived depends on a version, the prices and the profiles, and changes only when one of them does."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.dialogue import SECOND, Agent, Wire, export_all, outline
from tests.support.growing import record
from witty_insight.insights.tokens import Prompts
from witty_insight.pipeline import deriving, progress
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.store import derived
from witty_insight.store.database import Database
from witty_insight.store.shipped import Shipped

PROFILE = """
name = "desk"
recognise = [{ from = "header.x-desk" }]
injected = ["Reminder:"]
"""


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_PROFILES", str(tmp_path))
    return tmp_path / "store.db"


def set_price(monkeypatch, db, rate):
    (file := db.with_name("prices")).write_text(f'[[price]]\nmodel = "m-1"\ninput = {rate}\noutput = 0')
    monkeypatch.setenv("WITTY_INSIGHT_PRICES", str(file))


def desk_call(wire):
    wire.now_ns += 7200 * SECOND
    texts = [{"type": "text", "text": text} for text in ("Reminder: be brief", wire.new_id("query"))]
    return Agent(wire, headers={"x-desk": "1"}).user(texts).reply("Yes").wire.exchanges[-1]


def test_readers_with_other_prices_each_index_once_and_leave_nothing_to_ship(db, monkeypatch):
    def cost(rate):
        set_price(monkeypatch, db, rate)
        with open_store(db) as store:
            return store.sessions()[0].cost_usd

    with Ingest(db) as ingest:
        ingest.add([desk_call(Wire())])
    with closing(Database(db, create=False)) as database:
        shipped = Shipped(database, "fleet")
        before = shipped.pending()
        assert [cost(1), cost(2)] == [0.0001, 0.0002]
        monkeypatch.setattr(Prompts, "add", lambda *_: pytest.fail("it indexed again"))
        assert [cost(1), cost(2)] == [0.0001, 0.0002]
        assert shipped.pending() == before != []


def test_a_question_after_recording_writes_nothing(db):
    with closing(Ingest(db)) as ingest, closing(sqlite3.connect(db)) as holder:
        record(ingest, desk_call(Wire()))
        holder.execute("BEGIN IMMEDIATE")
        with open_store(db) as store:
            assert (len(store.sessions()), len(store.search("query")), store.findings()) == (1, 1, [])


def test_a_recorder_takes_up_a_new_profile_outlasts_a_broken_one_and_readers_need_neither(db, capsys):
    wire, profile = Wire(), db.with_name("desk.toml")
    with closing(Ingest(db)) as ingest:
        for text in ("", PROFILE, "name = ["):
            if text:
                profile.write_text(text)
            record(ingest, desk_call(wire))
    assert capsys.readouterr().err.count("the profiles from before stay in use") == 1
    profile.unlink()
    with open_store(db) as store:
        found = export_all(store, "session")
    assert ["context: Reminder: be brief" in outline(document) for document in found] == [False, True, True]


def test_a_broken_price_file_does_not_end_a_recording(db, monkeypatch):
    set_price(monkeypatch, db, "oops")
    with closing(Ingest(db)) as ingest:
        record(ingest, desk_call(Wire()))
    set_price(monkeypatch, db, 1)
    with open_store(db) as store:
        assert store.sessions()[0].cost_usd == 0.0001


def test_deriving_after_an_upgrade_shows_its_progress(db, monkeypatch, capsys):
    wire = Wire()
    with Ingest(db) as ingest:
        ingest.add([desk_call(wire) for _ in range(4)])
    monkeypatch.setattr(derived, "VERSION", derived.VERSION + 1)
    monkeypatch.setattr(deriving, "BATCH", 2)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN", 0)
    with open_store(db) as store:
        assert len(store.sessions()) == 4
    assert "reading calls, 50% done" in capsys.readouterr().err
