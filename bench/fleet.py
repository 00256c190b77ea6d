"""Shipping from many stores at once, and following one session as it grows."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from bench.next_call import cpu_of
from bench.pairs import Cost, check, compared, interleave, measure, row
from bench.scale import CALLS_A_SESSION, ask, run
from tests.support.dialogue import SECOND, Wire
from tests.support.fleet import wait_until_shipped
from tests.support.growing import record
from tests.support.opensearch import two_nodes
from tests.support.product import WITTY_INSIGHT, bare_environment
from witty_insight.fleet.cluster import Cluster
from witty_insight.fleet.parts import STEPS_A_PAGE
from witty_insight.fleet.shipment import SendingHost, Shipment
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices

STORES = 20
CALLS_A_ROUND = 3
SIZE_CACHED_SECONDS = 11
BARE = """import json, sys
from opensearchpy import OpenSearch, helpers
url, prefix = sys.argv[1].rsplit("/", 1)
actions = (action | {"_index": f"{prefix}-{action['_index']}"} for action in map(json.loads, open(sys.argv[2])))
helpers.bulk(client := OpenSearch(url, timeout=600), actions, max_retries=9)
client.indices.refresh(index=f"{prefix}-*")"""


def documents_of(db):
    reader = LocalReader(db, Prices())
    with reader.reading(indexed=True):
        for group in reader.every("session"):
            made = Shipment(reader, group.id, SendingHost("host", "store")).take_news(())
            for index, sources in (("parts", made.parts), ("summaries", made.summaries)):
                for key, source in sources.items():
                    yield {
                        "_index": index,
                        "_id": f"{group.id}:{key}",
                        "_routing": group.id,
                        "_source": msgspec.Raw(source),
                    }


def fleet(folder, count, scaled):
    sessions, stores, documents = scaled(100), [folder / f"{number}.db" for number in range(STORES)], 0
    for at, db in enumerate(stores):
        with Ingest(db) as ingest:
            for number in range(at * sessions, (at + 1) * sessions):
                ingest.add(run(number))
        ask(db, "list")
        lines = [msgspec.json.encode(action) + b"\n" for action in documents_of(db)]
        Path(f"{db}.jsonl").write_bytes(b"".join(lines))
        documents += len(lines)
    calls, sizes = STORES * sessions * CALLS_A_SESSION, []
    with two_nodes(folder / "cluster") as cluster:

        def at_once(command_for):
            Cluster(url := cluster.new_fleet()).create(4)
            cluster.wait_until_green()
            script = "".join(f"{shlex.join(map(str, command_for(url, db)))} &\n" for db in stores) + "wait"
            cost = measure(["sh", "-c", script], bare_environment(folder), alone=False)
            indexes = f"/{url.rpartition('/')[2]}-*"
            usage = measure(
                [*WITTY_INSIGHT, "usage", "--json", "--db", url], bare_environment(folder), alone=False
            )
            there = (
                cluster.ask("GET", f"{indexes}/_count")["count"],
                sum(one["calls"] for one in json.loads(usage.stdout)),
            )
            check(there == (documents, calls), "documents")
            cluster.ask("POST", f"{indexes}/_flush")
            time.sleep(SIZE_CACHED_SECONDS)
            sizes.append(
                cluster.ask("GET", f"{indexes}/_stats/store")["_all"]["primaries"]["store"]["size_in_bytes"]
            )
            check(sizes[-1] > calls, "the cluster's size")
            cluster.ask("DELETE", indexes)
            return cost

        pairs = interleave(
            lambda: at_once(lambda url, db: [sys.executable, "-c", BARE, url, f"{db}.jsonl"]),
            lambda: at_once(lambda url, db: [*WITTY_INSIGHT, "ship", url, "--db", db]),
            count,
        )
    title = (
        f"`ship` of {calls:,} calls in {documents:,} documents from {STORES} stores, against the bulk helper"
    )
    compared(f"{title}: wall", pairs, "wall", most=2)
    compared("The same: CPU of the senders", pairs, "cpu")
    row(
        "Their size in the cluster, without replicas, in bytes a call",
        "",
        f"{sizes[-1] / calls:,.0f}",
        "",
        "",
    )


class Session:
    """An agent that leaves its history with the server, so that a long session is quick to make."""

    def __init__(self, ingest, calls):
        self._ingest, self.calls = ingest, 0
        self._wire = Wire(start_ns=time.time_ns() - (calls + 2) * SECOND)
        record(ingest, *(self._exchange() for _ in range(calls)))

    def call(self):
        # A follower leaves only a recent call to its recorder.
        self._wire.now_ns = time.time_ns() - 2 * SECOND
        record(self._ingest, self._exchange())

    def _exchange(self):
        last, self.calls = self.calls, self.calls + 1
        result = {
            "type": "function_call_output",
            "call_id": f"c{last}",
            "output": f"Line {last} is as it should be.",
        }
        request = (
            {"input": [result], "previous_response_id": f"r{last}"} if last else {"input": "Find the bug."}
        )
        call = {
            "type": "function_call",
            "call_id": f"c{self.calls}",
            "name": "read",
            "arguments": f'{{"line":{last}}}',
        }
        usage = {"input_tokens": 40 * self.calls, "output_tokens": 9}
        response = {
            "id": f"r{self.calls}",
            "object": "response",
            "status": "completed",
            "output": [call],
            "usage": usage,
        }
        return self._wire.send(request | {"model": "gpt-4.1"}, response, path="/v1/responses", pid=1)


@contextmanager
def followed(db, calls, url):
    """Gives a function that makes a few calls, and returns the CPU time of `ship --follow` for one."""

    def cost_of_a_call():
        before = cpu_of(shipper.pid)
        for _ in range(CALLS_A_ROUND):
            session.call()
            wait_until_shipped(db)
        return Cost(0, (cpu_of(shipper.pid) - before) / CALLS_A_ROUND)

    command, environment = [*WITTY_INSIGHT, "ship", url, "--follow", "--db", db], bare_environment(db.parent)
    with closing(Ingest(db)) as ingest:
        session = Session(ingest, calls)
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as shipper:
            try:
                wait_until_shipped(db)
                session.call()
                wait_until_shipped(db)
                yield cost_of_a_call
            finally:
                shipper.terminate()
    listed = json.loads(
        measure([*WITTY_INSIGHT, "list", "--json", "--db", url], environment, alone=False).stdout
    )
    check([one["calls"] for one in listed] == [session.calls], "calls")


def follow(folder, count, scaled):
    # The last page of steps is sent again with each call, so it is equally full in both.
    short = scaled(100)
    sizes = short, scaled(2000) + (short - scaled(2000)) % STEPS_A_PAGE
    with two_nodes(folder / "cluster") as cluster, ExitStack() as stack:
        sides = [
            stack.enter_context(followed(folder / f"{at}.db", calls, cluster.new_fleet()))
            for at, calls in enumerate(sizes)
        ]
        sides[0]()
        pairs = interleave(*sides, count)
    title = f"`ship --follow` of one more call at call {sizes[1]:,}, against call {sizes[0]:,}: CPU"
    compared(title, pairs, "cpu", most=1.3)
