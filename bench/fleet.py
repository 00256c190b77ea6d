"""Shipping from many stores at once, against the client's bare bulk helper on the same documents."""

import json
import shlex
import sys
import time
from pathlib import Path

import msgspec

from bench.pairs import check, compared, interleave, measure, row
from bench.scale import CALLS_A_SESSION, ask, run
from tests.support.opensearch import two_nodes
from tests.support.product import WITTY_INSIGHT, bare_environment
from witty_insight.fleet.cluster import Cluster
from witty_insight.fleet.shipment import SendingHost, shipment
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices

STORES = 20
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
            made = shipment(reader, reader.indexed(group.id), SendingHost("host", "store"), lambda _: False)
            for index, sources in made._asdict().items():
                for key, source in sources.items():
                    yield {
                        "_index": index,
                        "_id": f"{group.id}:{key}",
                        "_routing": group.id,
                        "_source": source,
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
