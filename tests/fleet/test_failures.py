import base64
import dataclasses
import signal
import socket
import subprocess
import threading

import pytest

from tests.support.commands import answer, refusal, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.fleet import assert_same, documents_in, gateway_to, record
from tests.support.product import WITTY_INSIGHT
from tests.support.stories import recorded_run
from witty_insight.errors import WittyError
from witty_insight.fleet import address, bulk

PASSWORD = "pässword:PLANTED"


def runs(count):
    return [
        one
        for n in range(count)
        for one in recorded_run(Wire(f"n{n}", START_NS + n * 7200 * SECOND)).exchanges
    ]


@pytest.fixture
def gateway(cluster, fleet, monkeypatch):
    with gateway_to(cluster, fleet, monkeypatch) as gateway:
        yield gateway


def count_after_a_clean_shipment(cluster):
    witty("ship", other := cluster.new_fleet())
    return documents_in(cluster, other)[0]


@pytest.mark.parametrize(("request_number", "arrives"), [(1, True), (2, False), (2, True)])
def test_a_killed_shipper_loses_and_duplicates_nothing(cluster, fleet, gateway, request_number, arrives):
    def kill(request, forward):
        is_last = request.target.startswith("/_bulk") and len(gateway.bulks) + 1 == request_number
        result = forward(request) if arrives or not is_last else (503, {})
        if is_last:
            shipper.kill()
        return result

    agent = Agent(Wire("x", START_NS - 86_400 * SECOND)).user("Q")
    for number in range(12):
        agent.read(str(number), "Error: gone", ids=[f"id{number}"])
    record(runs(5) + agent.wire.exchanges[::11])
    gateway.interfere = kill
    with subprocess.Popen([*WITTY_INSIGHT, "ship", gateway.url]) as shipper:
        assert shipper.wait() == -signal.SIGKILL
    # Two sessions that it may have sent become one before it runs again.
    record(agent.wire.exchanges)
    witty("ship", fleet)
    assert_same(fleet)
    witty("expire", fleet, "--older-than", "1s")
    assert documents_in(cluster, fleet)[0] == 0


def test_a_data_node_killed_in_mid_shipment_loses_and_duplicates_nothing(
    cluster, fleet, gateway, monkeypatch
):
    def kill(request, forward):
        if request.target.startswith("/_bulk") and len(gateway.bulks) == 2 and not killed:
            cluster.wait_until_green()
            killed.append(threading.Timer(0.02, cluster.kill, ["second"]))
            killed[0].start()
        return forward(request)

    killed, gateway.interfere = [], kill
    monkeypatch.setattr(bulk, "_REQUEST_ITEMS", 200)
    record(runs(40))
    try:
        witty("ship", gateway.url)
        assert len(gateway.bulks) > 5
        killed[0].join()
        cluster.wait_until_green()
        assert_same(fleet)
    finally:
        killed[0].join()
        cluster.start("second")
        cluster.wait_until_green()
    assert_same(fleet)
    assert documents_in(cluster, fleet)[0] == count_after_a_clean_shipment(cluster)


def test_it_backs_off_and_sends_again_only_the_items_that_got_429(cluster, fleet, gateway):
    def throttle(request, forward):
        if not request.target.startswith("/_bulk") or len(refusals) > 3:
            return forward(request)
        refusals.append(request)
        if len(refusals) == 1:
            return 429, {}
        lines = request.body.splitlines(keepends=True)
        status, body = forward(dataclasses.replace(request, body=b"".join(lines[:4])))
        busy = {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}
        return status, {"items": body["items"] + [busy] * (len(lines) // 2 - 2)}

    refusals, gateway.interfere = [], throttle
    record(runs(2))
    assert "trying again" in witty("ship", gateway.url).stderr
    assert_same(fleet)
    count, writes = documents_in(cluster, fleet)
    assert count == writes


def test_one_rejected_document_is_reported_blocks_no_other_and_goes_later(cluster, fleet):
    prefix, wire = fleet.rpartition("/")[2], Wire("x", START_NS - 86_400 * SECOND)
    record([])
    witty("ship", fleet)
    rule = {"fail": {"if": "ctx.data != null && ctx.data.contains('POISON')", "message": "not here"}}
    cluster.ask("PUT", f"/_ingest/pipeline/{prefix}", {"processors": [rule]})
    cluster.ask("PUT", f"/{prefix}-parts/_settings", {"default_pipeline": prefix})
    record(Agent(wire).user("Q").reply("POISON").wire.exchanges + runs(3))
    poisoned, *others = (session["id"] for session in answer("list"))
    said = witty("ship", fleet, status=1).stderr
    assert f"session {poisoned} is not shipped" in said and "not here" in said
    assert [session["id"] for session in answer("list", "--db", fleet)] == others
    assert witty("prune", "--older-than", "1s", "--dry-run").stdout.split() == others
    cluster.ask("PUT", f"/{prefix}-parts/_settings", {"default_pipeline": "_none"})
    witty("ship", fleet)
    assert_same(fleet)


def test_a_missing_part_is_an_error_and_shipping_again_mends_it(cluster, fleet):
    record(runs(1))
    witty("ship", fleet)
    path = f"/{fleet.rpartition('/')[2]}-parts/_delete_by_query?refresh=true"
    assert cluster.ask("POST", path, {"query": {"term": {"words": "thanks"}}})["deleted"] == 1
    assert "lacks a part" in refusal("export", "session", "last", "--db", fleet)
    witty("ship", fleet, "--again")
    assert_same(fleet)


def test_a_shard_that_is_not_there_is_an_error(cluster, fleet):
    record(runs(12))
    witty("ship", fleet)
    cluster.wait_until_green()
    index = f"/{fleet.rpartition('/')[2]}-summaries"
    cluster.ask("PUT", f"{index}/_settings", {"auto_expand_replicas": "false", "number_of_replicas": 0})
    # Opened again while no shard may start.
    cluster.ask("POST", f"{index}/_close")
    cluster.ask(
        "PUT",
        "/_cluster/settings",
        {"transient": {"cluster.routing.allocation.node_initial_primaries_recoveries": 0}},
    )
    try:
        cluster.ask("POST", f"{index}/_open?wait_for_active_shards=0")
        for words in (["list"], ["usage"], ["export", "session", "--all"]):
            assert "check its health" in refusal(*words, "--db", fleet)
    finally:
        cluster.ask(
            "PUT",
            "/_cluster/settings",
            {"transient": {"cluster.routing.allocation.node_initial_primaries_recoveries": None}},
        )


@pytest.mark.parametrize(
    "change", [{"timed_out": True}, {"_shards": {"total": 4, "successful": 3, "failed": 1}}]
)
def test_an_answer_from_only_some_shards_is_an_error(fleet, gateway, change):
    def in_part(request, forward):
        status, body = forward(request)
        return status, body | change if "_search" in request.target else body

    record(runs(1))
    witty("ship", fleet)
    gateway.interfere = in_part
    assert "only in part" in refusal("list", "--db", gateway.url)


def test_tls_is_verified_and_credentials_are_never_printed(fleet, gateway, tmp_path, monkeypatch):
    def guard(request, forward):
        offered = request.headers.get("authorization", "")
        right = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        return forward(request) if offered == right else (401, {"error": f"{offered} is wrong"})

    gateway.interfere = guard
    record(runs(1))
    with monkeypatch.context() as patch:
        patch.setenv("WITTY_INSIGHT_FLEET_USER", "bob")
        patch.setenv("WITTY_INSIGHT_FLEET_PASSWORD", PASSWORD)
        said = [
            refusal("ship", gateway.url),
            refusal("list", "--db", gateway.url.replace("//", f"//ann:{PASSWORD}@")),
        ]
        patch.setenv("WITTY_INSIGHT_FLEET_USER", "ann")
        witty("ship", gateway.url)
        patch.delenv("WITTY_INSIGHT_FLEET_CA")
        said.append(refusal("list", "--db", gateway.url))
    causes = ("refused the credentials", "may not hold credentials", "TLS with")
    assert all(
        cause in line and "PLANTED" not in line and "Basic" not in line
        for cause, line in zip(causes, said, strict=True)
    )
    (tmp_path / "credentials").write_bytes(f"\ufeffann:{PASSWORD}\r\n".encode())
    monkeypatch.setenv("WITTY_INSIGHT_FLEET_CREDENTIALS", str(tmp_path / "credentials"))
    assert_same(gateway.url)


def test_credentials_never_go_to_another_host_unencrypted(monkeypatch):
    monkeypatch.setenv("WITTY_INSIGHT_FLEET_USER", "ann")
    with pytest.raises(WittyError, match="unencrypted"):
        address.credentials(address.parse("http://search.test:9200/agents"))


def test_a_wrong_url_or_a_cluster_that_is_down_gets_one_line(cluster, fleet, gateway):
    record(runs(1))
    gateway.interfere = lambda *_: (200, ["a web server"])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        causes = {
            f"http://127.0.0.1:{closed.getsockname()[1]}/a": "cannot reach",
            gateway.url: "does not answer as",
        }
        for url, cause in (causes | {cluster.url: "PREFIX", f"{cluster.url}/Up,*": "PREFIX"}).items():
            assert cause in refusal("ship", url) and cause in refusal("list", "--db", url)
    assert "nothing has been shipped" in refusal("list", "--db", fleet)
    witty("ship", fleet)
    cluster.ask("PUT", f"/{fleet.rpartition('/')[2]}-parts/_mapping", {"_meta": {"witty_insight": 99}})
    assert "upgrade witty-insight" in refusal("ship", fleet)


def test_a_request_that_is_too_large_is_split_and_only_what_cannot_fit_stays_back(fleet, gateway):
    def limit(request, forward):
        return (413, {}) if len(request.body or b"") > 20_000 else forward(request)

    record(runs(3))
    record(Agent(Wire("x", START_NS - 86_400 * SECOND)).user("long " * 6000).reply("A").wire.exchanges)
    large, *small = sorted(answer("list"), key=lambda session: session["started"])
    gateway.interfere = limit
    said = witty("ship", gateway.url, status=1).stderr
    assert f"session {large['id']} is not shipped" in said
    assert "too large even alone; raise its http.max_content_length" in said
    assert {one["id"] for one in answer("list", "--db", fleet)} == {one["id"] for one in small}
    witty("ship", fleet)
    assert_same(fleet)
