"""Linking calls as they arrive gives what linking them all at once gives, at a cost that does not grow."""

import gc
import random
from contextlib import closing
from itertools import chain

import pytest
from msgspec.structs import replace

from tests.lineage.test_properties import random_session
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, documents, export_all
from witty_insight.errors import StoreError
from witty_insight.lineage.past import NEIGHBOURS
from witty_insight.pipeline import stepping
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.linking import Linker
from witty_insight.query import open_store
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.trajectory.entry import Entry


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def record(exchanges, *recorders):
    for number, exchange in enumerate(exchanges):
        recorder = recorders[number % len(recorders)]
        recorder.add([exchange])
        recorder.derive()


def checked_sessions(path, exchanges):
    """Asserts that the store exports what one that got all calls at once does, and counts its sessions."""
    with open_store(path) as store:
        found = export_all(store, "session")
    assert found == documents(sorted(exchanges, key=lambda one: one.started_ns))
    return len(found)


def strangers(wire, count):
    for _ in range(count):
        Agent(wire, wire.new_id("system"), pid=1000 + len(wire.exchanges)).user(wire.new_id("ask")).reply(
            "No"
        )


def long_session(wire, pid, queries):
    """Each query has a title call, a loop of tools with a reminder, a retry and a sub-agent."""
    agent = Agent(wire, pid=pid)
    for _ in range(queries):
        wire.now_ns += 10 * SECOND
        query, task = f"Query {wire.new_id('of')}", f"Look into {wire.new_id('task')}"
        Agent(wire, "Name it.", (), pid=pid).user(f"A title for: {query}").reply("Title")
        agent.user(query).read("a", "A").user("Keep your list of tasks up to date.").fail().read("a", "A")
        agent.reply(None, ("task", {"prompt": task}))
        Agent(wire, "Work.", ("grep",), pid=pid).user(task).read("b", "B").reply("Found")
        agent.result("Found").read("c", "C").reply(f"Answer {wire.new_id('to')}")
    return wire.exchanges


@pytest.mark.parametrize("pid", [7, None])
def test_the_calls_of_other_processes_do_not_part_a_title_from_its_query(path, pid):
    wire = Wire()
    Agent(wire, pid=pid).user("Why does the build fail?").reply("A header is missing.")
    strangers(wire, NEIGHBOURS + 1)
    Agent(wire, "Name it.", (), pid=pid).user("A title for: Why does the build fail?").reply("Build")
    with Ingest(path) as ingest:
        record(wire.exchanges[::-1], ingest)
    assert checked_sessions(path, wire.exchanges) == NEIGHBOURS + 2


@pytest.mark.parametrize("seed", range(4))
def test_call_by_call_in_a_crowded_store_equals_all_at_once(path, seed):
    rng = random.Random(seed)
    exchanges = list(chain.from_iterable(random_session(seed, name)[0] for name in "abcd"))
    for name in "xy":
        # Each burst has more calls than there are neighbours, and falls between two calls of every session.
        crowd, at_ns = Wire(name), START_NS + rng.randrange(20 * SECOND)
        strangers(crowd, NEIGHBOURS + 2)
        exchanges += [
            replace(one, started_ns=at_ns + n, ended_ns=at_ns + n, process=None)
            for n, one in enumerate(crowd.exchanges)
        ]
    exchanges.sort(key=lambda one: one.started_ns + (rng.random() < 0.1) * rng.randrange(10 * SECOND))
    with Ingest(path) as one, Ingest(path) as other:
        record(exchanges, one, one, other)
    checked_sessions(path, exchanges)


def test_one_more_call_takes_as_much_linking_in_a_long_session_as_in_a_short_one(path, monkeypatch):
    runs = [long_session(Wire(name, START_NS + pid), pid, 100) for pid, name in enumerate("ab", 1)]
    exchanges = sorted(chain(*runs), key=lambda exchange: exchange.started_ns)
    work = []
    for owner, name in ((Linker, "offering"), (Derived, "member")):
        read = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, read=read: work.append(1) or read(*args))
    costs, turn = [], len(exchanges) // 100
    with Ingest(path) as recorder:
        for start, end in ((0, 66 * turn), (67 * turn, 99 * turn)):
            recorder.add(exchanges[start:end])
            recorder.derive()
            work.clear()
            record(exchanges[end : end + turn], recorder)
            costs.append(len(work))
    assert costs[1] < 1.1 * costs[0]
    assert checked_sessions(path, exchanges) == 2


def test_sessions_that_are_over_do_not_stay_in_memory(path, monkeypatch):
    def in_memory():
        gc.collect()
        return sum(isinstance(one, Entry) for one in gc.get_objects())

    monkeypatch.setattr(stepping, "KEPT_CALLS", 100)
    wire, before = Wire(), in_memory()
    strangers(wire, 300)
    with Ingest(path) as ingest:
        ingest.add(wire.exchanges)
        while ingest.derive_some(50):
            pass
        assert 0 < in_memory() - before <= 100
        ingest.release_memory()
        assert in_memory() <= before


def test_calls_whose_transaction_was_rolled_back_are_linked_again(path, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    *earlier, last = long_session(Wire(), 7, 1)
    with Ingest(path) as ingest:
        record(earlier, ingest)
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(Database, "set_state", fail)
            record([last], ingest)
        ingest.derive()
    assert checked_sessions(path, [*earlier, last]) == 1


def test_no_call_is_linked_to_one_that_another_process_pruned(path):
    wire = Wire()
    Agent(wire).user("Read a.").read("a", "A").reply("Done.")
    with Ingest(path) as ingest, closing(Database(path, create=False)) as database:
        record(wire.exchanges[:1], ingest)
        with database.writing():
            database.execute("DELETE FROM exchanges")
            Derived(database).delete([Derived(database).member(1).session])
        record(wire.exchanges[1:], ingest)
    assert checked_sessions(path, wire.exchanges[1:]) == 1
