"""Comparing a fleet with a store, and a gateway before the cluster through which a test can watch and interfere."""

import json
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from tests.support.commands import answer, witty
from witty_insight.demo.loopback import LoopbackResponse, serve_https
from witty_insight.paths import default_store
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.prices import Prices
from witty_insight.store.shipped import unshipped

KINDS = ("session", "trace", "conversation")


def record(exchanges, db=None):
    with Ingest(db or default_store()) as ingest:
        ingest.add(exchanges)


def wait_until_shipped(db=None):
    """Asks the store what was acknowledged, as a search tells only of the copies of the shards that answer it."""
    deadline = time.monotonic() + 120
    with closing(LocalReader(db or default_store(), Prices())) as reader:
        while True:
            with reader.reading():
                if (
                    reader.database.state("ships")
                    and reader.last("session")
                    and not unshipped(reader.database)
                ):
                    return
            assert time.monotonic() < deadline, "a session was not shipped"
            time.sleep(0.1)


def assert_same(fleet, db=None, kinds=KINDS, versions=("1.6",)):
    places = [("--db", place) for place in (db or default_store(), fleet)]
    for kind in kinds:
        for version in versions:
            ours, theirs = (
                witty("export", kind, "--all", "--atif-version", version, *at).stdout_bytes for at in places
            )
            assert ours and (theirs == ours) is True, (kind, version)
        ours, theirs = ([one | {"host": None} for one in answer("list", f"{kind}s", *at)] for at in places)
        assert theirs == ours
    for words in (
        ["findings"],
        *(["usage", "--by", by] for by in ("session", "model", "agent", "role", "tool", "day", "project")),
    ):
        assert answer(*words, *places[1]) == answer(*words, *places[0])


def documents_in(cluster, fleet):
    """How many there are, and how many writes there have been."""
    pattern = f"/{fleet.rpartition('/')[2]}-*"
    cluster.ask("POST", f"{pattern}/_refresh")
    writes = cluster.ask("GET", f"{pattern}/_stats/indexing")["_all"]["primaries"]["indexing"]
    return cluster.ask("GET", f"{pattern}/_count")["count"], writes["index_total"] + writes["delete_total"]


class Gateway:
    """Speaks TLS. `interfere` gets each request, and the function that passes one on."""

    def __init__(self, cluster):
        self._address, self.bulks = cluster.url.removeprefix("http://"), []
        self.interfere = lambda request, forward: forward(request)

    def __call__(self, request):
        status, body = self.interfere(request, self._forward)
        return LoopbackResponse([("Content-Type", "application/json")], json.dumps(body).encode(), status)

    def _forward(self, request):
        self.bulks += [request.body] if request.target.startswith("/_bulk") else []
        connection = HTTPConnection(self._address, timeout=120)
        try:
            connection.request(
                request.method, request.target, request.body, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()


@contextmanager
def gateway_to(cluster, fleet, monkeypatch):
    with serve_https(gateway := Gateway(cluster)) as endpoint:
        monkeypatch.setenv("WITTY_INSIGHT_FLEET_CA", str(endpoint.authority_file))
        gateway.url = fleet.replace(cluster.url, endpoint.url)
        yield gateway
