"""What a cost counts besides text tokens, and totals that lack some calls."""

import re
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

import witty_insight
from tests.support.commands import answer, document, refusal, witty
from tests.support.dialogue import SECOND, Agent, Wire, stored
from tests.support.fleet import record
from tests.support.stories import recorded_run
from witty_insight.atif.reading import read_step
from witty_insight.atif.totals import final_metrics
from witty_insight.pipeline.ingest import Ingest
from witty_insight.pricing.cost import add_costs
from witty_insight.pricing.prices import Prices
from witty_insight.recording.summary import _totals
from witty_insight.server.metrics import exposition

NOW = datetime(2026, 12, 1, tzinfo=UTC)
ANTHROPIC, OPENAI = "api.anthropic.com", "api.openai.com"
ADVICE = {"prompt_tokens": 40_000, "completion_tokens": 2000}


@pytest.fixture(autouse=True)
def users_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WITTY_INSIGHT_PRICES", str(path := tmp_path / "prices.toml"))
    path.write_text("")
    return path


def priced(model, host, at=NOW, **extra):
    """The cost of a call of 10,000 tokens in and 1,000 out, and what that cost lacks."""
    metrics = {"prompt_tokens": 10_000, "completion_tokens": 1000, "extra": extra}
    place = {"host": host, "thread": "main", "conversation_id": "c", "trace_id": "t"}
    given = {"source": "agent", "timestamp": at.isoformat(), "model_name": model, "message": ""}
    add_costs([step := read_step(given | {"metrics": metrics, "extra": place})], Prices())
    lacks = list(step.metrics.cost_lacks)
    assert final_metrics([step]).get("extra", {}).get("unpriced_calls", 0) == bool(lacks)
    return step.metrics.cost_usd, lacks


@pytest.mark.parametrize(
    ("model", "host", "extra", "usd"),
    [
        # $1.25 in and $10 out; flex is half of that, and priority twice.
        ("gpt-5", OPENAI, {"service_tier": "flex"}, 0.01125),
        ("gpt-5", OPENAI, {"service_tier": "priority"}, 0.045),
        # $10 and $2.50 for a thousand searches, in any tier.
        ("gpt-5", OPENAI, {"service_tier": "flex", "web_searches": 2, "file_searches": 4}, 0.04125),
        # $2 in and $10 out: 0.008 fresh + 0.0025 written + 0.02 written for twelve hours + 0.01 out
        ("gpt-6.2-sol", OPENAI, {"cache_write_tokens": 6000, "cache_write_12h_tokens": 5000}, 0.0405),
        # Text is $4 and $16, and sound $32 and $64: 0.016 + 0.192 + 0.0032 + 0.0512
        ("gpt-realtime", OPENAI, {"input_audio_tokens": 6000, "output_audio_tokens": 800}, 0.2624),
        # $4 and $20, or $8 and $40 when fast. The US costs a tenth more, but not for a search.
        ("claude-opus-5-5", ANTHROPIC, {"speed": "fast"}, 0.12),
        ("claude-opus-5-5", ANTHROPIC, {"region": "us", "web_searches": 1}, 0.076),
        # 0.045 at $3 and $15, and 0.25 at $5 and $25.
        ("claude-sonnet-4-6", ANTHROPIC, {"advisor_passes": [ADVICE | {"model": "claude-opus-4-6"}]}, 0.295),
    ],
)
def test_what_a_cost_counts(model, host, extra, usd):
    assert priced(model, host, **extra) == (usd, [])


@pytest.mark.parametrize(
    ("id", "usd"),
    [
        ("global.anthropic.claude-sonnet-4-6", 0.045),
        ("us.anthropic.claude-sonnet-4-6", 0.0495),
        ("a1", 0.0495),
    ],
)
def test_on_bedrock_the_id_in_the_path_sets_the_price_if_it_has_one(id, usd):
    assert priced("claude-sonnet-4-6", "bedrock-runtime.us-east-1.amazonaws.com", billed_model=id) == (
        usd,
        [],
    )


@pytest.mark.parametrize(
    ("extra", "lack"),
    [
        ({"service_tier": "gold"}, "the rates of the tier gold"),
        ({"file_searches": 1}, "the fee for file searches"),
        ({"advisor_passes": [ADVICE | {"model": "sage"}]}, "the price of the advisor sage"),
    ],
)
def test_a_partial_cost_says_what_it_lacks(extra, lack):
    assert priced("claude-sonnet-4-6", ANTHROPIC, **extra) == (0.045, [lack])


def test_a_tier_has_its_first_known_rates_before_their_date():
    assert priced("gpt-5", OPENAI, datetime(2026, 9, 9, tzinfo=UTC), service_tier="flex") == (0.01125, [])


def test_sound_that_exceeds_the_prompt_has_no_price():
    assert priced("gpt-realtime", OPENAI, input_audio_tokens=10_001) == (None, [])


def test_own_rates_for_tiers_sound_and_searches(users_file):
    users_file.write_text(
        '[[price]]\nmodel = "m"\nservice_tier = "flex"\ninput = 1\noutput = 2\n'
        '[[price]]\nmodel = "m"\ninput = 2\noutput = 4\naudio_input = 20\naudio_output = 40\nweb_search = 5'
    )
    assert priced("m", "", service_tier="flex") == (0.012, [])
    assert priced("m", "", speed="fast") == (0.024, ["the rates of the tier fast"])
    # 0.018 + 0.02 in, 0.002 + 0.02 out, and 0.01 for the searches
    assert priced("m", "", input_audio_tokens=1000, output_audio_tokens=500, web_searches=2) == (0.07, [])


@pytest.mark.parametrize("model", ["new-model[1m]", 'odd"\\\x1b\nname'])
def test_usage_offers_lines_that_price_a_model_once_filled_in(users_file, model):
    agent = Agent(wire := Wire()).user("Hi")
    agent.model = model
    agent.reply("Hello")
    record(wire.exchanges)
    said = witty("usage", "--by", "day").stderr
    assert str(users_file) in said
    users_file.write_text(lines := said[said.index("[[price]]") :])
    assert "cannot use the prices" in refusal("usage")
    users_file.write_text(re.sub(r"(?m)=$", "= 10", lines))
    assert answer("usage")[0]["cost_usd"] == 0.0011
    assert witty("usage").stderr == ""


def test_the_cost_of_a_newer_document_includes_its_subagents_and_counts_once(users_file):
    users_file.write_text('[[price]]\nmodel = "*"\ninput = 1\noutput = 2')
    record(recorded_run(Wire()).exchanges)
    whole = document("session", "last")["final_metrics"]
    newer = document("session", "last", "--atif-version", "1.7")
    assert newer["subagent_trajectories"][0]["final_metrics"]["total_cost_usd"] > 0
    assert newer["final_metrics"]["total_cost_usd"] == whole["total_cost_usd"]
    assert newer["final_metrics"]["total_prompt_tokens"] < whole["total_prompt_tokens"]
    witty("export", "session", "last", "--atif-version", "1.7", "-o", "run.json")
    witty("validate", "run.json")
    witty("import", "run.json", "--db", "other.db")
    assert answer("list", "--db", "other.db")[0]["cost_usd"] == whole["total_cost_usd"]


def partly_counted():
    """Of three calls, one has counts, one has none, and one failed."""
    agent = Agent(wire := Wire(start_ns=int(NOW.timestamp()) * SECOND)).user("Read it")
    agent.model = "gpt-5"
    agent.read("a", "text").fail().reply("Done", usage={"prompt_tokens": None, "completion_tokens": None})
    return wire.exchanges


@pytest.mark.parametrize("route", ["recorded", "imported", "fleet"])
def test_a_total_that_lacks_a_call_says_so_wherever_it_is_shown(route, request, tmp_path, monkeypatch):
    record(partly_counted())
    if route == "imported":
        witty("export", "session", "last", "-o", "run.json")
        monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "other.db"))
        witty("import", "run.json")
    elif route == "fleet":
        witty("ship", url := request.getfixturevalue("cluster").new_fleet())
        monkeypatch.setenv("WITTY_INSIGHT_DB", url)
    assert document("session", "last")["final_metrics"]["extra"] == {
        "uncounted_calls": 1,
        "unpriced_calls": 1,
    }
    for words in (["list"], ["usage"], ["compare", "last", "last"]):
        shown = witty(*words)
        assert " 100+ " in shown.stdout and " 10+" in shown.stdout and "lack" in shown.stderr
    assert "1 without token counts" in witty("show", "last").stdout
    assert "more in 1 call that gave no counts" in witty("usage", "last").stdout
    with witty_insight.open_store() as store:
        assert [session.uncounted_calls for session in store.sessions()] == [1]


def test_prometheus_and_the_import_count_the_calls_without_tokens():
    with stored(partly_counted()) as store:
        assert re.search(rb"(?m)^witty_insight_uncounted_calls_total\{.*\} 1.0$", exposition(store.totals()))
    record(partly_counted())
    witty("export", "session", "last", "--format", "har", "-o", "run.har")
    assert "1 without token counts" in witty("import", "run.har", "--db", "other.db").stderr


def test_shipping_adds_the_new_count_to_a_fleet_of_an_earlier_release(cluster, monkeypatch):
    from witty_insight.fleet import mappings
    from witty_insight.fleet.cluster import Cluster

    with monkeypatch.context() as earlier:
        earlier.delitem(mappings._COUNTS, "uncounted_calls")
        Cluster(url := cluster.new_fleet()).create(1)
    record(partly_counted())
    witty("ship", url)
    assert answer("usage", "--db", url)[0]["uncounted_calls"] == 1


def test_a_stated_cost_comes_before_the_list_price_and_the_rest_are_still_priced():
    agent = Agent(wire := Wire()).user("Read it")
    agent.model = "gpt-5"
    agent.read("a", "text", usage={"cost": 0.5}).reply("Done")
    with stored(wire.exchanges) as store:
        found = store.export("session", "last")
    stated, listed = (step["metrics"] for step in found["steps"] if "metrics" in step)
    assert (stated["cost_usd"], stated["extra"], listed["cost_usd"]) == (
        0.5,
        {"cost_is_stated": True},
        0.000225,
    )
    assert found["final_metrics"]["total_cost_usd"] == 0.500225 and "extra" not in found["final_metrics"]


def test_a_bedrock_call_is_priced_by_its_path():
    reply = {
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-6",
        "content": [{"type": "text", "text": "Hello"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 10_000, "output_tokens": 1000},
    }
    request = {"anthropic_version": "bedrock-2023-05-31", "messages": [{"role": "user", "content": "Hi"}]}
    url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/global.anthropic.claude-sonnet-4-6/invoke"
    with stored([replace(Wire().send(request, reply), url=url)]) as store:
        assert store.sessions()[0].cost_usd == 0.045


def test_the_summary_of_a_run_names_the_calls_that_its_tokens_lack(tmp_path):
    with Ingest(tmp_path / "run.db") as ingest:
        ingest.add(partly_counted())
        line = _totals(ingest.summary())
    assert line.endswith("100 prompt and 10 completion tokens (without 1 call that gave no counts)")
