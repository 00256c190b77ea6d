"""Linking calls as they arrive gives what linking them all at once gives, at a cost that does not grow."""

import gc
import random
from contextlib import closing
from itertools import chain

import pytest
from msgspec.structs import replace

from tests.lineage.test_properties import random_session
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from witty_insight.errors import StoreError
from witty_insight.lineage.fingerprint import prompt_texts
from witty_insight.lineage.graph import NEIGHBOURS, Node
from witty_insight.lineage.incremental import Value
from witty_insight.lineage.link import link
from witty_insight.pipeline import linking
from witty_insight.pipeline.deriving import Deriver
from witty_insight.pipeline.ingest import Ingest
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.facts import Facts


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def record(exchanges, *recorders):
    for number, exchange in enumerate(exchanges):
        recorder = recorders[number % len(recorders)]
        recorder.add([exchange])
        recorder.derive()


def checked_sessions(path):
    """Asserts that the stored placements are those of the whole `link`, and counts their sessions."""
    with closing(Database(path, create=False)) as database, database.reading():
        facts = Facts(database)
        deriver, derived = Deriver(database, facts), Derived(database)
        members = [derived.member(row) for row in facts.rows_after(0, 10**6)]
        whole = link([one.call for one in members], lambda id: prompt_texts(deriver.call(facts.row_of(id))))
    assert {one.call.id: one.placement for one in members} == whole
    return len({one.session for one in members})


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


@pytest.fixture(params=["kept", "dropped"])
def memory(request, monkeypatch):
    """Without memory, each call is linked as by a process that has just started."""
    if request.param == "dropped":
        monkeypatch.setattr(linking._Memory, "leads_up_to", lambda *_: False)


@pytest.mark.parametrize(("between", "is_apart"), [(NEIGHBOURS - 1, False), (NEIGHBOURS, True)])
def test_a_title_is_sought_among_the_neighbours_in_the_whole_store(path, memory, between, is_apart):
    wire = Wire()
    agent = Agent(wire, pid=7).user("Why does the build fail?").reply("A header is missing.")
    strangers(wire, between)
    Agent(wire, "Name it.", (), pid=7).user("A title for: Why does the build fail?").reply("Build")
    strangers(wire, 3 * NEIGHBOURS)
    agent.user("Add it.").reply("Done.")
    with Ingest(path) as ingest:
        ingest.add(wire.exchanges[:-1])
        ingest.derive()
        record(wire.exchanges[-1:], ingest)
    checked_sessions(path)
    with closing(Database(path, create=False)) as database:
        title = Derived(database).member(between + 2)
    assert title.placement.thread == ("main" if is_apart else "side")


@pytest.mark.parametrize(
    ("memory", "seed"), [("kept", 0), ("kept", 1), ("kept", 2), ("dropped", 3)], indirect=["memory"]
)
def test_call_by_call_in_a_crowded_store_equals_the_whole_link(path, memory, seed):
    rng = random.Random(seed)
    exchanges = list(chain.from_iterable(random_session(seed, name)[0] for name in "abcd"))
    for name in "xyz":
        # Each burst has more calls than there are neighbours, and falls between two calls of every session.
        crowd, at_ns = Wire(name), START_NS + rng.randrange(20 * SECOND)
        strangers(crowd, NEIGHBOURS + 2)
        exchanges += [
            replace(one, started_ns=at_ns + n, ended_ns=at_ns + n) for n, one in enumerate(crowd.exchanges)
        ]
    exchanges.sort(key=lambda one: one.started_ns + (rng.random() < 0.1) * rng.randrange(10 * SECOND))
    with Ingest(path) as one, Ingest(path) as other:
        record(exchanges, one, one, other)
    checked_sessions(path)


def test_one_more_call_takes_as_much_work_in_a_long_session_as_in_a_short_one(path, monkeypatch):
    runs = [long_session(Wire(name, START_NS + pid), pid, 24) for pid, name in enumerate("ab", 1)]
    exchanges = sorted(chain(*runs), key=lambda exchange: exchange.started_ns)
    work = []
    for owner, name in ((Value, "get"), (Derived, "member")):
        read = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, read=read: work.append(1) or read(*args))
    costs, turn = [], len(exchanges) // 24
    with Ingest(path) as recorder, Ingest(path) as reader:
        for start, end in ((0, 6 * turn), (7 * turn, 23 * turn)):
            recorder.add(exchanges[start : end - 2])
            recorder.derive()
            record(exchanges[end - 2 : end], reader, recorder)
            recorder.release_memory()
            work.clear()
            record(exchanges[end : end + turn], recorder)
            costs.append(len(work))
    assert costs[1] < 1.1 * costs[0]
    assert checked_sessions(path) == 2


def test_sessions_that_are_over_do_not_stay_in_memory(path):
    def in_memory():
        gc.collect()
        return sum(isinstance(one, Node) for one in gc.get_objects())

    wire, before = Wire(), in_memory()
    strangers(wire, linking.KEPT_CALLS + 200)
    with Ingest(path) as ingest:
        ingest.add(wire.exchanges)
        while ingest.derive_some(50):
            pass
        assert 0 < in_memory() - before <= linking.KEPT_CALLS
        ingest.release_memory()
        assert in_memory() <= before


def test_a_call_that_another_process_derived_costs_no_reload(path, monkeypatch):
    *earlier, missed, last = long_session(Wire(), 7, 4)
    with Ingest(path) as recorder, Ingest(path) as reader:
        record(earlier, recorder)
        record([missed], reader)
        loaded, add = [], linking.Lineage.add
        monkeypatch.setattr(
            linking.Lineage, "add", lambda self, calls: loaded.extend(calls) or add(self, calls)
        )
        record([last], recorder)
    assert len(loaded) == 2
    assert checked_sessions(path) == 1


def test_calls_whose_transaction_was_rolled_back_are_linked_again(path, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    *earlier, last = long_session(Wire(), 7, 1)
    with Ingest(path) as ingest:
        record(earlier, ingest)
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(Derived, "advance", fail)
            record([last], ingest)
        ingest.derive()
    assert checked_sessions(path) == 1


def test_no_call_is_linked_to_one_that_another_process_pruned(path):
    wire = Wire()
    Agent(wire).user("Read a.").read("a", "A").reply("Done.")
    with Ingest(path) as ingest, closing(Database(path, create=False)) as database:
        record(wire.exchanges[:1], ingest)
        with database.writing():
            database.execute("DELETE FROM exchanges")
            Derived(database).delete([Derived(database).member(1).session])
        record(wire.exchanges[1:], ingest)
    assert checked_sessions(path) == 1


def test_no_call_is_linked_to_what_a_corrected_call_used_to_say(path):
    wire = Wire()
    Agent(wire).user("Read a.").reply("Which one?").user("The first.").reply("Done.")
    with Ingest(path) as ingest, Ingest(path) as other:
        record(wire.exchanges[:1], ingest)
        (stored,) = next(ingest.read_back())
        assert other.correct([replace(stored, response_body=stored.response_body.replace(b"Which", b"That"))])
        other.derive()
        record(wire.exchanges[1:], ingest)
    checked_sessions(path)
