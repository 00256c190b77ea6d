"""The design's properties, over random sessions with retries, sub-agents, side calls and compactions."""

import random
from itertools import chain

import pytest
from msgspec.structs import replace

from tests.support.commands import witty
from tests.support.dialogue import START_NS, Agent, Wire, documents, export_all
from tests.support.harbor import assert_valid_atif
from witty_insight.pipeline import deriving
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store

SEEDS = range(15)


def random_session(seed, name):
    """Returns the exchanges and the queries."""
    rng = random.Random(f"{seed}{name}")
    wire = Wire(name, START_NS + rng.randrange(10**10))
    headers = {"x-session-id": name} if rng.random() < 0.3 else None
    pid = ord(name) if rng.random() < 0.5 else None
    agent = Agent(wire, headers=headers, pid=pid)
    queries = [f"Query {wire.new_id('of')}" for _ in range(rng.randint(1, 3))]
    for query in queries:
        if rng.random() < 0.3:
            agent.fork(system="Name it.", tools=()).user(f"A title for: {query}").reply("Title")
        agent.user(query)
        for step in rng.choices(["read", "fail", "task", "compact"], [4, 1, 1, 1], k=rng.randint(0, 5)):
            if step == "fail":
                agent.fail()
            elif step == "task":
                task = f"Look into {wire.new_id('task')}"
                agent.reply(None, ("task", {"prompt": task}))
                Agent(wire, "Work.", ("grep",), headers, pid).user(task).read("b", "B").reply("Found")
                agent.result("Found")
            else:
                agent.read("a", "A")
            if step == "compact":
                summary = f"What happened so far is {wire.new_id('summary')}"
                agent.fork().user("Summarise.").reply(summary)
                agent.history = []
                agent.user(f"Earlier: {summary}").read("c", "C")
        agent.reply(f"Answer {wire.new_id('to')}")
    return wire.exchanges, queries


def by_id(found):
    return {document["session_id"]: document for document in found}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_call_and_query_is_exported_once_each_way(seed):
    exchanges, queries = random_session(seed, "a")
    for kind, expected in (("session", 1), ("trace", len(queries)), ("conversation", None)):
        found = documents(exchanges, kind=kind)
        steps = [step for document in found for step in document["steps"]]
        assert len(found) == (expected or len(found))
        assert len({s["extra"]["call_id"] for s in steps if "call_id" in s["extra"]}) == len(exchanges)
        assert sum("call_id" in step["extra"] for step in steps) == len(exchanges)
        assert [
            s["message"] for s in steps if (s["source"], s["extra"]["thread"]) == ("user", "main")
        ] == queries
        assert not any("unanswered_tool_calls" in step["extra"] for step in steps)
        for document in found:
            assert document["extra"]["complete"], document["notes"]
            assert_valid_atif(document)


@pytest.mark.parametrize("seed", SEEDS)
def test_interleaving_sessions_in_any_order_changes_none(seed):
    runs = [random_session(seed, name)[0] for name in "abc"]
    apart = by_id(chain.from_iterable(documents(run) for run in runs))
    mixed = sorted(chain(*runs), key=lambda exchange: exchange.started_ns)
    assert by_id(documents(mixed)) == apart
    assert by_id(documents(*([exchange] for exchange in mixed))) == apart
    random.Random(seed).shuffle(mixed)
    assert by_id(documents(*([exchange] for exchange in mixed))) == apart


@pytest.mark.parametrize("seed", SEEDS)
def test_call_by_call_equals_a_second_import_and_a_rebuild_and_no_id_is_lost(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(deriving, "BATCH", 4)
    exchanges = [*random_session(seed, "a")[0], *random_session(seed, "b")[0]]
    random.Random(seed).shuffle(exchanges)
    kinds = ("session", "trace", "conversation")
    listed = set()
    with Ingest(tmp_path / "store.db") as ingest, open_store(tmp_path / "store.db") as store:

        def everything():
            return [(store.groups(kind), export_all(store, kind)) for kind in kinds]

        for exchange in exchanges:
            ingest.add([exchange])
            listed |= {(kind, group.id) for kind in kinds for group in store.groups(kind)}
        call_by_call = everything()
        ingest.add(exchanges)
        assert everything() == call_by_call
        witty("rebuild", "--db", tmp_path / "store.db")
        assert everything() == call_by_call
        for kind, id in listed:
            assert id[2:] in [step["extra"].get("call_id") for step in store.export(kind, id)["steps"]]


@pytest.mark.parametrize("seed", range(40))
def test_however_damaged_a_recording_is_each_call_is_exported_once(seed):
    rng = random.Random(seed)
    exchanges = []
    for exchange in [*random_session(seed, "a")[0], *random_session(seed, "b")[0]]:
        moved = replace(exchange, started_ns=START_NS + rng.randrange(20 * 10**9))
        cut = replace(
            exchange, request_body=exchange.request_body[: rng.randrange(len(exchange.request_body))]
        )
        failed = replace(exchange, status=500)
        exchanges += rng.choices(
            [[exchange], [], [moved], [exchange, moved], [cut], [failed]], [8, 1, 2, 1, 1, 1]
        )[0]
    for kind in ("session", "trace", "conversation"):
        found = documents(exchanges, kind=kind)
        assert sum("call_id" in step["extra"] for document in found for step in document["steps"]) == len(
            exchanges
        )
        for document in found:
            assert_valid_atif(document)
