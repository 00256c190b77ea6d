"""Lists, sums and search over many sessions, from SQLite and from a fleet."""

import time
from datetime import UTC, datetime
from itertools import chain

import pytest

from tests.lineage.test_properties import random_session
from tests.support.commands import witty
from tests.support.dialogue import SECOND, Agent, Wire, stored, tokens
from tests.support.harbor import assert_valid_atif
from witty_insight.model.counts import DIMENSIONS
from witty_insight.model.filters import Filters
from witty_insight.paths import this_host
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.query.ids import Ambiguous

DAY = 86_400 * SECOND


@pytest.fixture(scope="module")
def exchanges():
    wire = Wire()
    first = Agent(wire, headers={"user-agent": "Alpha/1.0", "x-session-id": "own-one"}).user(
        "请检查缓存命中率"
    )
    first.model = "gpt-4.1"
    first.read("src/loadConfig.py", 'x = a["b"] OR c* -- 100%', usage=tokens(1000, 0)).reply(
        "Done", usage=tokens(3000, 1000)
    )
    wire.now_ns += 2 * DAY
    second = Agent(wire, headers={"user-agent": "beta/2.0", "x-session-id": "own-two"}).user(
        "Line one\n  line two"
    )
    second.fail().read("b", "Error: gone").reply("Voilà, 存款")
    return wire.exchanges


@pytest.fixture(scope="module", params=["sqlite", "fleet"])
def place(request, exchanges, tmp_path_factory):
    db = tmp_path_factory.mktemp("index") / "store.db"
    with Ingest(db) as ingest:
        ingest.add(exchanges)
    if request.param == "sqlite":
        return db
    witty("ship", url := request.getfixturevalue("cluster").new_fleet(), "--db", db)
    return url


@pytest.fixture
def store(place):
    with open_store(place) as opened:
        yield opened


@pytest.mark.parametrize(
    ("filters", "agents"),
    [
        (Filters(), ["Alpha", "beta"]),
        (Filters(agent="alp"), ["Alpha"]),
        (Filters(agent="%"), []),
        (Filters(model="M-1"), ["beta"]),
        (Filters(host=this_host()[1:].upper()), ["Alpha", "beta"]),
        (Filters(host="*"), []),
        (Filters(errors=True), ["beta"]),
        (Filters(since=datetime(2026, 5, 29, tzinfo=UTC)), ["beta"]),
        (Filters(until=datetime(2026, 5, 29, tzinfo=UTC)), ["Alpha"]),
        (Filters(session="own-t"), ["beta"]),
    ],
)
def test_filters_mean_the_same_everywhere(store, filters, agents):
    for kind in ("session", "trace", "conversation"):
        assert [group.agent for group in store.groups(kind, filters)] == agents
    assert [row.key for row in store.usage("agent", filters)] == agents
    assert sorted({hit.agent for hit in store.search("read", filters)}) == agents
    assert bool(store.findings(None, filters)) == ("beta" in agents)


def test_a_known_cost_is_in_the_document_the_list_and_the_sums_and_an_unknown_one_nowhere(store):
    priced, unpriced = store.sessions()
    # gpt-4.1, a million tokens: $2 in, $0.50 from the cache, $8 out.
    costs = [(1000 * 2 + 80) / 1e6, (2000 * 2 + 1000 * 0.5 + 80) / 1e6]
    document = store.export("session", priced.id)
    assert_valid_atif(document)
    assert [step["metrics"]["cost_usd"] for step in document["steps"][2:]] == pytest.approx(costs)
    known, unknown = store.usage("model")
    assert (
        document["final_metrics"]["total_cost_usd"]
        == priced.cost_usd
        == known.cost_usd
        == pytest.approx(sum(costs))
    )
    assert "total_cost_usd" not in store.export("session", unpriced.id)["final_metrics"]
    assert (unpriced.cost_usd, unknown.cost_usd, unknown.unpriced_calls) == (None, None, 2)
    assert (known.cache_hit_rate, unknown.cache_hit_rate, known.mean_duration_ms) == (0.25, None, 500)
    assert (unknown.calls, unknown.failed_calls, unpriced.steps, unpriced.findings) == (3, 1, 5, 2)


def test_new_rates_apply_to_what_is_stored(exchanges, tmp_path, monkeypatch):
    with Ingest(tmp_path / "store.db") as ingest:
        ingest.add(exchanges)
    with open_store(tmp_path / "store.db") as store:
        assert store.sessions()[1].cost_usd is None
    (tmp_path / "prices.toml").write_text('[[price]]\nmodel = "m-*"\ninput = 10\noutput = 100\n')
    monkeypatch.setenv("WITTY_INSIGHT_PRICES", str(tmp_path / "prices.toml"))
    with open_store(tmp_path / "store.db") as store:
        assert store.sessions()[1].cost_usd == pytest.approx(0.004)


def test_usage_by_tool(store):
    (row,) = store.usage("tool")
    assert (row.key, row.calls, row.failed_calls, row.mean_duration_ms, row.estimated) == (
        "read",
        2,
        1,
        500,
        True,
    )


@pytest.mark.parametrize(
    ("zone", "days"), [("UTC0", ["2026-05-28", "2026-05-30"]), ("NPT-5:45", ["2026-05-29", "2026-05-31"])]
)
def test_days_are_local(store, monkeypatch, zone, days):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        rows = store.usage("day")
    time.tzset()
    assert [row.key for row in rows] == days


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("缓存", [("Alpha", 2, "message")]),
        ("存命", [("Alpha", 2, "message")]),
        ("命缓", []),
        ("VOILÀ", [("beta", 5, "message")]),
        ("one line tw", [("beta", 2, "message")]),
        ("config.py", [("Alpha", 3, "arguments")]),
        ('a["b"] OR c*', [("Alpha", 3, "result")]),
        ("--", [("Alpha", 3, "result")]),
        ("100%", [("Alpha", 3, "result")]),
        ("Done OR Voilà", []),
        ("Do*", []),
        ("'; DROP TABLE exchanges; --", []),
    ],
)
def test_search(store, text, found):
    hits = store.search(text)
    assert [(hit.agent, hit.step_id, hit.field) for hit in hits] == found
    assert all(text.lower() in hit.snippet.lower() for hit in hits)


def test_a_unique_start_of_an_id_is_enough_and_any_other_lists_its_matches(store):
    first, second = store.sessions()
    assert {store.listed(start).id for start in (first.id[:8], first.id[2:8], "own-o")} == {first.id}
    assert store.listed(first.id[2:8], "trace").id == "t" + first.id[1:]
    for start in ("s-", "own-"):
        with pytest.raises(Ambiguous) as refusal:
            store.listed(start)
        assert refusal.value.matches == sorted([first.id, second.id])


@pytest.mark.parametrize("seed", range(5))
def test_an_index_kept_up_call_by_call_equals_one_made_at_once(seed, tmp_path):
    def answers(store):
        lists = [store.groups(kind) for kind in ("session", "trace", "conversation")]
        return lists, [store.usage(by) for by in DIMENSIONS], store.findings(), store.search("query of")

    exchanges = list(chain(random_session(seed, "a")[0], random_session(seed, "b")[0]))
    with Ingest(tmp_path / "store.db") as ingest, open_store(tmp_path / "store.db") as store:
        for exchange in reversed(exchanges):
            ingest.add([exchange])
            store.sessions()
        with stored(exchanges) as at_once:
            assert answers(store) == answers(at_once)
            witty("rebuild", "--db", tmp_path / "store.db")
            assert answers(store) == answers(at_once)
