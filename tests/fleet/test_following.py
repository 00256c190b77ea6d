"""A shipper that follows a session leaves what one fresh shipment would, at a cost that does not grow."""

import json
import random
import sys
from contextlib import closing, contextmanager

import msgspec
import pytest
import zstandard

from tests.pipeline.test_attribution import busy_run
from tests.pipeline.test_growing import act, eventful_run
from tests.support.commands import witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.fleet import assert_same
from tests.support.growing import record
from tests.support.stories import recorded_run
from witty_insight.fleet import shipper as shipping
from witty_insight.fleet.bulk import Patience
from witty_insight.fleet.cluster import Cluster
from witty_insight.fleet.parts import Packer
from witty_insight.fleet.shipment import SendingHost
from witty_insight.paths import default_store, this_host
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices
from witty_insight.store.shipped import Shipped, store_identity


class Follower:
    """Does what a recorder and `ship --follow` do, a round at a time."""

    def __init__(self, ingest, reader, url):
        self._ingest, self._reader, self.url, self.said = ingest, reader, url, []
        self._cluster = Cluster(url)
        self._fleet = self._cluster.create(1)
        sender = SendingHost(this_host(), store_identity(reader.database))
        self.shipper = shipping.Shipper(reader, self._cluster, sender, Patience(120, print), self.said.append)

    def record(self, *facts):
        record(self._ingest, *facts)

    def ship(self):
        self.shipper.ship(self._fleet, polling=True)

    def _held(self):
        with self._reader.reading():
            shipped = Shipped(self._reader.database, self._fleet)
            return {session.id: shipped.held(session.id) for session in self._reader.every("session")}

    def noted(self):
        return {f"{id}:{key}" for id, held in self._held().items() for key in (*held.parts, *held.summaries)}

    def documents(self):
        """Without the parts that stay for one more round, for readers who are half way through."""
        self._cluster.refresh()
        retired = {f"{id}:{key}" for id, held in self._held().items() for key in held.retired}
        found = {
            hit["_id"]: hit["_source"]
            for name in ("summaries", "parts")
            for hit in self._cluster.search(name, {"size": 10_000})["hits"]["hits"]
            if hit["_id"] not in retired
        }
        # A sum of floats depends on their order in its last digits.
        return json.loads(json.dumps(found), parse_float=lambda text: f"{float(text):.8g}")


@contextmanager
def following(url):
    with (
        closing(Ingest(default_store())) as ingest,
        closing(LocalReader(default_store(), Prices())) as reader,
    ):
        yield Follower(ingest, reader, url)


def assert_as_if_fresh(cluster, follower):
    with following(url := cluster.new_fleet()) as fresh:
        fresh.ship()
        assert follower.documents() == fresh.documents() != {}
        assert follower.noted() == fresh.noted() == follower.documents().keys()
    cluster.ask("DELETE", f"/{url.rpartition('/')[2]}-*")


def merging_run(rng):
    """One call comes so early that it starts a session of its own."""
    agent = Agent(Wire()).user("Q")
    for number in range(14):
        agent.read(str(number), f"R{number}", ids=[f"id{number}"])
    facts = agent.wire.exchanges
    facts.insert(1, facts.pop(rng.randrange(11, 14)))
    return facts


RUNS = {
    "eventful": lambda rng: eventful_run(rng.random()),
    "effects": busy_run,
    "merging": merging_run,
    "images": lambda _: recorded_run().exchanges,
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("run", RUNS)
def test_following_leaves_what_a_fresh_shipment_would(cluster, fleet, monkeypatch, run, seed):
    monkeypatch.setattr("witty_insight.fleet.parts.STEPS_A_PAGE", 5)
    monkeypatch.setattr("witty_insight.store.shipped._PARTS_A_CHANGE", 4)
    facts = RUNS[run](rng := random.Random(seed))
    tagged, rebuilt = rng.sample(range(len(facts) // 2, len(facts)), 2)
    with following(fleet) as follower:
        for at, fact in enumerate(facts):
            follower.record(fact)
            # These and the last fact may make it start over, which would hide what was wrong until then.
            if at in (tagged, rebuilt, len(facts) - 2):
                follower.ship()
                assert_as_if_fresh(cluster, follower)
            if at in (tagged, rebuilt):
                witty(*(["tag", "last", "score=1"] if at == tagged else ["rebuild"]))
            if rng.random() < 0.7:
                follower.ship()
        follower.ship()
        assert_as_if_fresh(cluster, follower)
    assert not follower.said
    assert_same(fleet)


def test_what_a_round_could_not_send_goes_with_the_next(cluster, fleet):
    agent, prefix = Agent(Wire()).user("Q"), fleet.rpartition("/")[2]
    cluster.ask("PUT", f"/_ingest/pipeline/{prefix}", {"processors": [{"fail": {"message": "not now"}}]})
    with following(fleet) as follower:
        for number, pipeline in enumerate(("_none", prefix, "_none")):
            cluster.ask("PUT", f"/{prefix}-parts/_settings", {"default_pipeline": pipeline})
            follower.record(agent.read(str(number), f"R{number}").wire.exchanges[-1])
            follower.ship()
        assert len(follower.said) == 1
        assert_as_if_fresh(cluster, follower)


def test_what_an_earlier_release_shipped_reads_and_grows(cluster, fleet, monkeypatch):
    """Its heads have totals and notes, and the store has one note of all that it sent."""
    agent, put = Agent(Wire()).user("Q").read("a", "A"), Packer._put

    def with_totals(packer, place, data, *rest, **fields):
        more = ',"final_metrics":{"total_steps":3},"notes":""}'
        return put(packer, place, data[:-1] + more if place[-1] == "head" else data, *rest, **fields)

    def as_one_note(held):
        names = "parts", "retired", "summaries", "ended"
        return zstandard.compress(msgspec.json.encode({name: getattr(held, name) for name in names}))

    with monkeypatch.context() as earlier, following(fleet) as follower:
        earlier.setattr(Packer, "_put", with_totals)
        earlier.setattr("witty_insight.store.shipped._packed", as_one_note)
        follower.record(*agent.wire.exchanges)
        witty("ship", fleet)
    assert_same(fleet)
    with following(fleet) as follower:
        follower.record(agent.reply("Done").wire.exchanges[-1])
        follower.ship()
        assert_as_if_fresh(cluster, follower)


def functions_called(work):
    """Counts the calls of this package's functions. Those of the HTTP client depend on how answers arrive."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += event == "call" and frame.f_globals.get("__name__", "").startswith("witty_insight")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def test_the_work_for_more_calls_does_not_grow_with_their_session(fleet, monkeypatch):
    monkeypatch.setattr("witty_insight.fleet.parts.STEPS_A_PAGE", 2)
    agent, costs = Agent(Wire(), pid=1).user("Read the files"), []
    with following(fleet) as follower:
        for earlier in (10, 400):
            recorded = len(agent.wire.exchanges)
            for _ in range(earlier):
                agent.read(agent.wire.new_id("file"), agent.wire.new_id("text"))
            act(agent, "error", random.Random(1))
            act(agent, "query", random.Random(1))
            follower.record(*agent.wire.exchanges[recorded:])
            follower.ship()
            recorded, cost = len(agent.wire.exchanges), 0
            for name in ("read", "query", "tasks", "error", "query"):
                act(agent, name, random.Random(1))
            for exchange in agent.wire.exchanges[recorded:]:
                follower.record(exchange)
                cost += functions_called(follower.ship)
            costs.append(cost)
    assert costs[1] == pytest.approx(costs[0], rel=0.15)


def test_only_the_latest_sessions_stay_in_memory_and_the_others_still_grow(cluster, fleet, monkeypatch):
    monkeypatch.setattr(shipping, "_FOLLOWED_BYTES", 1_000_000)
    agents = [Agent(Wire(f"n{at}", START_NS + at * 7200 * SECOND)).user(f"{at} " * 50_000) for at in range(6)]
    with following(fleet) as follower:
        for agent in agents * 2:
            follower.record(agent.read("file", "text").wire.exchanges[-1])
            follower.ship()
        assert 1 < len(follower.shipper.followed) < 4
        assert_as_if_fresh(cluster, follower)
