import signal
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.commands import all_documents, answer, document, refusal, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.fleet import assert_same, documents_in, gateway_to, record, wait_until_shipped
from tests.support.product import WITTY_INSIGHT
from tests.support.stories import harbor_job, png, query, recorded_run, reply, trajectory, write
from tests.support.transcripts import WRITERS, first_turn
from witty_insight.fleet import mappings, shipment
from witty_insight.model.exchange import Container
from witty_insight.model.filters import Filters
from witty_insight.model.tags import TagFilter
from witty_insight.query import open_store

HOUR = 3600 * SECOND


def run_at(hour):
    return recorded_run(Wire(f"h{hour}", START_NS + hour * HOUR)).exchanges


def test_a_fleet_answers_as_the_store_does_and_shipping_twice_changes_nothing(cluster, fleet, tmp_path):
    record(run_at(0) + run_at(30))
    harbor_job(tmp_path / "job")
    witty("import", "job")
    assert "shipped 3 sessions" in witty("ship", fleet).stderr
    assert_same(fleet, versions=("1.6", "1.7"))
    first, second, _ = (session["id"] for session in answer("list"))
    for words in (
        ["show", "trial"],
        ["search", "heron"],
        ["search", "发布"],
        ["compare", first, second],
        ["usage", first],
    ):
        assert witty(*words, "--db", fleet).stdout == witty(*words).stdout != ""
    assert document("conversation", "child", "--db", fleet) == document("conversation", "child")
    witty("export", "session", "--all", "-o", "out", "--db", fleet)
    assert [path.read_bytes() for path in Path("out").rglob("*.png")] == [png()] * 2
    before = documents_in(cluster, fleet)
    witty("rebuild")
    for _ in range(2):
        assert "shipped 0 sessions in 0 documents" in witty("ship", fleet).stderr
    assert documents_in(cluster, fleet) == before


def test_a_fleet_takes_transcripts(fleet, tmp_path):
    for kind in WRITERS:
        first_turn(kind(tmp_path, kind.name, folder=f"/srv/{kind.name}")).user("Never answered.").save()
    record(run_at(3))
    witty("import", tmp_path)
    witty("ship", fleet)
    assert_same(fleet)
    assert [one["agent"] for one in answer("list", "--project", "srv/codex", "--db", fleet)] == ["codex"]


def test_a_session_that_grows_is_updated_and_each_message_is_sent_once(cluster, fleet, monkeypatch):
    agent = Agent(Wire(), system="SYSTEM 0").user("QUERY 0")
    with gateway_to(cluster, fleet, monkeypatch) as gateway:
        for number in range(5):
            agent.reply(f"REPLY {number}", ("read", {})).result(f"RESULT {number}").reply("Done").user(
                f"QUERY {number + 1}"
            )
            for exchange in agent.wire.exchanges[-2:]:
                record([exchange])
                witty("ship", gateway.url)
                assert_same(fleet, kinds=["session"])
    assert_same(fleet)
    sent = b"".join(gateway.bulks).decode()
    assert [sent.count(text) for text in ("SYSTEM 0", "REPLY 0", "RESULT 0", "REPLY 4", "RESULT 4")] == [
        1
    ] * 5


def test_sessions_that_turn_out_to_be_one_are_one_there_and_their_ids_go_on_working(fleet):
    agent = Agent(Wire()).user("Q")
    for number in range(12):
        agent.read(str(number), f"R{number}", ids=[f"id{number}"])
    exchanges = agent.wire.exchanges
    record([exchanges[0], exchanges[-1]])
    witty("ship", fleet)
    ids = {
        kind: [one["id"] for one in answer("list", f"{kind}s", "--db", fleet)]
        for kind in ("session", "trace")
    }
    record(exchanges)
    witty("ship", fleet)
    assert_same(fleet)
    assert (len(ids["session"]), len(answer("list", "--db", fleet))) == (2, 1)
    for kind, (_, former) in ids.items():
        assert document(kind, former, "--db", fleet) == document(kind, former)


def test_a_part_of_a_name_or_a_title_is_found_in_any_case(fleet):
    for name in ("Überagent (d.1)", "Uberagent (dx1)"):
        agent = Agent(Wire(name)).user(name)
        agent.model = name
        record([replace(one, tags=(f"name={name}*",)) for one in agent.reply("A").wire.exchanges])
    witty("ship", fleet)
    for part in ("über", "ÜBERAGENT", "(D.1"):
        assert [one["model"] for one in answer("list", "--model", part, "--db", fleet)] == ["Überagent (d.1)"]
    with open_store(fleet) as store:
        (titled,) = store.groups("session", Filters(tags=(TagFilter("name", "holds", "d.1)*"),)))
    assert titled.model == "Überagent (d.1)"


def test_hosts_are_a_column_and_a_filter_and_a_recording_on_two_counts_once(fleet, monkeypatch):
    in_pod = [
        replace(one, process=replace(one.process, container=Container("c", "web-0", "shop")))
        for one in run_at(30)
    ]
    for host, exchanges in (
        ("alpha", run_at(0)[:3]),
        ("beta", run_at(0) + in_pod),
        ("gamma", run_at(0) + run_at(60)),
    ):
        monkeypatch.setenv("WITTY_INSIGHT_HOST", host)
        record(exchanges, Path(f"{host}.db"))
        witty("ship", fleet, "--db", f"{host}.db")
    listed = answer("list", "--db", fleet)
    assert [(one["host"], one.get("pod"), one.get("namespace")) for one in listed] == [
        ("beta", None, None),
        ("beta", "web-0", "shop"),
        ("gamma", None, None),
    ]
    assert {row["key"]: row["calls"] for row in answer("usage", "--by", "host", "--db", fleet)} == {
        "beta": 16,
        "gamma": 8,
    }
    assert answer("list", "--host", "GAM", "--db", fleet) == listed[2:]
    assert "HOST" in witty("list", "--db", fleet).stdout


def test_another_hosts_session_with_the_same_id_is_not_overwritten(fleet, tmp_path):
    for name in "ab":
        witty(
            "import",
            write(tmp_path / "t.json", trajectory("run", query(name), reply("A"))),
            "--db",
            f"{name}.db",
        )
    witty("ship", fleet, "--db", "a.db")
    assert "another session with this id" in witty("ship", fleet, "--db", "b.db", status=1).stderr
    assert_same(fleet, "a.db")


def test_recorded_json_makes_no_field_and_large_values_come_back(cluster, fleet):
    agent = Agent(Wire(), headers={"user-agent": "a" * 40_000 + "/1"}).user("好" * 2_500_000)
    agent.model = "m" * 40_000
    agent.reply(None, ("t" * 40_000, {"a.b": {"": 10**30}, "session": [1, "x", {}]})).result("ok").reply(
        "Done"
    )
    record(agent.wire.exchanges)
    witty("ship", fleet)
    assert all_documents("session", "--db", fleet) == all_documents("session")
    indexes = cluster.ask("GET", f"/{fleet.rpartition('/')[2]}-*/_mapping").values()
    assert [(one["mappings"]["dynamic"], one["mappings"]["_routing"]["required"]) for one in indexes] == [
        ("strict", True)
    ] * 2


def test_prune_keeps_what_is_not_shipped_and_leaves_the_fleet_alone(fleet):
    record(run_at(0) + run_at(30)[:3])
    witty("ship", fleet)
    record(run_at(30) + run_at(60))
    everything = all_documents("session")
    assert "kept 2 sessions that `ship` has not sent" in witty("prune", "--older-than", "1s").stderr
    witty("ship", fleet)
    record(run_at(90))
    witty("prune", "--older-than", "1s", "--force")
    witty("ship", fleet)
    assert (answer("list"), all_documents("session", "--db", fleet)) == ([], everything)


def test_expire_deletes_all_of_old_sessions_and_one_that_is_resumed_comes_back_whole(cluster, fleet):
    record(run_at(100))
    witty("ship", fleet)
    (count, _), kept = documents_in(cluster, fleet), all_documents("session")
    record(run_at(0)[:-1])
    witty("ship", fleet)
    planned = witty("expire", fleet, "--older-than", "2026-05-31", "--dry-run").stdout
    assert (
        witty("expire", fleet, "--older-than", "2026-05-31").stdout
        == planned
        == answer("list")[0]["id"] + "\n"
    )
    witty("rebuild")
    witty("ship", fleet)
    assert (documents_in(cluster, fleet)[0], all_documents("session", "--db", fleet)) == (count, kept)
    record(run_at(0))
    witty("ship", fleet)
    assert_same(fleet)


def test_follow_waits_out_an_outage_and_ships_the_backlog(cluster, fleet, monkeypatch):
    with gateway_to(cluster, fleet, monkeypatch) as gateway:
        passing, gateway.interfere = gateway.interfere, lambda *_: (503, {})
        command = [*WITTY_INSIGHT, "ship", gateway.url, "--follow"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as follower:
            try:
                assert "trying again" in follower.stderr.readline()
                for hours in (0, 30):
                    record(run_at(hours))
                    gateway.interfere = passing
                    wait_until_shipped()
            finally:
                follower.send_signal(signal.SIGTERM)
                follower.communicate()
    assert follower.returncode == 0
    assert_same(fleet)


@pytest.mark.parametrize("is_down", [False, True])
def test_a_follower_that_is_stopped_leaves_all_readable_or_says_so(cluster, fleet, monkeypatch, is_down):
    record([])
    witty("ship", fleet)
    # No shard shows anything new by itself.
    cluster.ask("PUT", f"/{fleet.rpartition('/')[2]}-*/_settings", {"refresh_interval": -1})
    record(run_at(0))
    with gateway_to(cluster, fleet, monkeypatch) as gateway:
        command = [*WITTY_INSIGHT, "ship", gateway.url, "--follow"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as follower:
            try:
                wait_until_shipped()
                if is_down:
                    gateway.interfere = lambda *_: (503, {})
            finally:
                follower.send_signal(signal.SIGTERM)
                said = follower.communicate()[1]
    assert (follower.returncode, "may not show yet" in said) == (0, is_down)
    assert len(answer("list", "--db", fleet)) == (0 if is_down else 1)


@pytest.mark.parametrize(
    "words", [["import", "a.har"], ["rebuild"], ["prune", "--older-than", "1d"], ["run", "--capture=proxy"]]
)
def test_a_command_that_writes_refuses_a_fleet(words):
    done = subprocess.run(
        [*WITTY_INSIGHT, *words, "--db", "http://127.0.0.1:1/a", *["true"] * (words[0] == "run")],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "can only be read" in done.stderr) == (1, True)


def test_the_traffic_stays_on_the_host(fleet):
    record(run_at(0))
    witty("ship", fleet)
    assert "stays on the host" in refusal("export", "session", "last", "--format", "har", "--db", fleet)


def test_a_fleet_from_before_roles_keeps_its_sums_and_takes_roles(cluster, fleet, monkeypatch):
    tally = shipment._tally

    def without_role(*given):
        return {name: value for name, value in tally(*given).items() if name != "role"}

    with monkeypatch.context() as earlier:
        earlier.delitem(mappings.SUMMARIES, "role")
        earlier.setattr(shipment, "_tally", without_role)
        record(Agent(Wire()).user("Q").reply("A").wire.exchanges, Path("old.db"))
        witty("ship", fleet, "--db", "old.db")
    assert [row["key"] for row in answer("usage", "--by", "role", "--db", fleet)] == ["(unknown)"]
    record(Agent(Wire("b"), headers={"x-agent-name": "clerk"}).user("R").reply("B").wire.exchanges)
    witty("ship", fleet)
    rows = answer("usage", "--by", "role", "--db", fleet)
    assert {row["key"]: row["calls"] for row in rows} == {"(unknown)": 1, "clerk": 1}
    assert "stay on the host" in refusal("doctor", "--session", "last", "--db", fleet)


def test_tags_reach_the_fleet_and_filter_there_as_in_the_store(fleet, tmp_path):
    record(run_at(0) + run_at(1) + run_at(2) + run_at(3))
    harbor_job(tmp_path / "job")
    witty("import", "job", "--tag", "Side=New", "--tag", "task=a")
    witty("ship", fleet)
    for session, score in zip(answer("list"), ("-2", "-0.5", "0", "1e3"), strict=False):
        witty("tag", session["id"], f"score={score}", "side=base", "task=a")
    witty("ship", fleet)
    assert_same(fleet)
    for test, count in (("side", 5), ("SIDE=new", 1), ("score>=-1", 3), ("score<=-0", 3), ("score>=2", 1)):
        assert len(answer("list", "--tag", test, "--db", fleet)) == count
        for words in (
            ["findings"],
            ["usage", "--by", "tag:side"],
            ["export", "--format", "chat"],
            ["savings"],
        ):
            assert witty(*words, "--tag", test, "--db", fleet).stdout == witty(*words, "--tag", test).stdout
    assert [one["tags"]["score"] for one in answer("list", "--tag", "score=1000", "--db", fleet)] == ["1e3"]
    gate = ["compare", "side=base", "side=new", "--by", "task"]
    assert answer(*gate, "--db", fleet) == answer(*gate)
