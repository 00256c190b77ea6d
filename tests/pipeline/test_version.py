"""Stores are derived again only when `derived.VERSION` rises, so it must rise when deriving changes."""

import hashlib
from contextlib import closing

import msgspec

from tests.lineage.test_arrival import long_session
from tests.lineage.test_interactive import rewound
from tests.lineage.test_properties import random_session
from tests.lineage.test_rewrites import REWRITES, run
from tests.pipeline.test_growing import eventful_run
from tests.support.dialogue import Wire
from tests.support.machine import Machine
from witty_insight.model.counts import Counts
from witty_insight.model.finding import Finding
from witty_insight.model.fingerprint import Fingerprint, Link
from witty_insight.model.group import Group
from witty_insight.model.placement import Placement
from witty_insight.model.trajectory import CallSteps
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.store import derived
from witty_insight.store.database import Database
from witty_insight.store.facts import Facts
from witty_insight.store.steps import Steps

PINNED = {1: "ff60727fd7946df2"}
PROSE = {"doubts", "notes", "description"}


def recordings():
    machine = Machine()
    machine.shell(call="make")
    machine.do("created", "/work/a.o", by=machine.run("sh", "-c", "make"))
    machine.ask()
    yield from (machine.facts(), eventful_run(0), long_session(Wire(), 7, 2), rewound()[0].wire.exchanges)
    yield from (random_session(seed, "a")[0] for seed in range(4))
    yield from (run(0, [rewrite]) for rewrite in REWRITES)


def without_prose(value):
    """Rewording a message is no reason to derive every store again."""
    if isinstance(value, dict):
        is_ours = value.get("kind") in ("failed_call", "cancelled_call", "unread_call")
        return {
            key: without_prose(item)
            for key, item in value.items()
            if key not in PROSE | {is_ours and "message"}
        }
    return [without_prose(item) for item in value] if isinstance(value, list | tuple) else value


def derived_from(facts, path):
    with Ingest(path) as ingest:
        ingest.add(facts)
    with open_store(path) as store:
        yield [(one.kind, one.session_id, one.step_id) for one in store.findings()]
        sessions = [one.id for one in store.sessions()]
    with closing(Database(path, create=False)) as database, database.reading():
        tables = (
            "SELECT sql FROM sqlite_schema WHERE tbl_name GLOB 'derived_*' AND sql NOT NULL ORDER BY name"
        )
        yield [" ".join(sql.split()) for (sql,) in database.execute(tables)]
        yield database.execute("SELECT * FROM derived_keys").fetchall()
        for id in sessions:
            yield [one.linked for one in derived.Derived(database).members(id)]
            yield derived.Derived(database).groups_of(id)
            yield Steps(database, Facts(database)).read(id)


def test_the_version_rises_when_the_same_facts_are_derived_differently(tmp_path):
    found = [list(derived_from(facts, tmp_path / f"{at}.db")) for at, facts in enumerate(recordings())]
    stored_types = Fingerprint, Link, Placement, CallSteps, Group, Finding, Counts
    fields = [list(one.__annotations__) for one in stored_types]
    digest = hashlib.sha256(msgspec.json.encode([without_prose(msgspec.to_builtins(found)), fields]))
    assert {derived.VERSION: digest.hexdigest()[:16]} == PINNED, (
        "Deriving has changed. If the pinned version has been released, raise derived.VERSION. Then pin the new pair."
    )
