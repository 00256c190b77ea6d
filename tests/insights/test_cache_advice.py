"""What is said of a prompt cache follows its real rules, and what the agent's user can change."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.claude_calls import Talk
from tests.support.commands import answer, document, refusal, witty
from tests.support.dialogue import SECOND, Agent, Wire, tokens
from tests.support.fleet import record

CLAUDE_CODE = {"user-agent": "claude-cli/2.1.0"}


def savings(wire):
    record(wire.exchanges)
    return {(one["kind"], one["agent"]): one for one in answer("savings")}


def slow_talk(wire, hour=False, **options):
    talk = Talk(wire, **options)
    for at in range(6):
        read = (50_000 + 30 * at - 30) * (hour and at > 0)
        talk.turn(0, read, 50_000 + 30 * at - read, hour=hour, pause=600)
    return wire


def test_a_longer_lifetime_saves_what_the_same_calls_cost_less_with_it(tmp_path):
    (saving,) = savings(slow_talk(Wire())).values()
    record(slow_talk(Wire(), hour=True).exchanges, changed := tmp_path / "changed.db")
    (before,), (after,) = answer("list"), answer("list", "--db", changed)
    assert (saving["kind"], saving["example_session"]) == ("longer_cache", before["id"])
    assert saving["usd"] == pytest.approx(before["cost_usd"] - after["cost_usd"])
    assert answer("savings", "--db", changed) == []


def test_a_ready_made_agent_is_given_only_its_own_settings():
    wire = Wire()
    for headers in (CLAUDE_CODE, {"user-agent": "mine/1"}):
        talk = Talk(slow_talk(wire, headers=headers), headers=headers)
        for at in range(6):
            # Only the system prompt is marked.
            talk.turn(20_000 + 30 * at, 3000 * (at > 0), 3000 * (at == 0))
    found = savings(wire)
    assert set(found) == {("longer_cache", "claude-code"), ("longer_cache", "mine"), ("enable_cache", "mine")}
    assert "ENABLE_PROMPT_CACHING_1H" in found["longer_cache", "claude-code"]["change"]


def test_deferred_tools_cost_nothing():
    tools = [
        {"name": name, "description": "word " * 2000, "defer_loading": name == "far"}
        for name in ("far", "near")
    ]
    talk = Talk(Wire(), tools=tools).turn(0, 0, 5000).turn(0, 5000, 20)
    (saving,) = savings(talk.wire).values()
    assert [tool["name"] for tool in saving["tools"]] == ["near"] and 4800 < saving["tokens"] < 5200


def test_an_endpoint_that_ignores_marks_must_be_left_first():
    agent = Agent(Wire(), "word " * 4000, tools=())
    agent.model = "claude-sonnet-4-5"
    for at in range(4):
        agent.user(f"Q{at}").reply("A", usage=tokens(5000 + 10 * at))
    url = "https://api.anthropic.com/v1/chat/completions"
    agent.wire.exchanges[:] = [replace(one, url=url) for one in agent.wire.exchanges]
    (saving,) = savings(agent.wire).values()
    assert saving["change"].startswith("Use the provider's own Messages API")


@pytest.mark.parametrize("known_from", ["nothing", "the calls", "the user's file"])
def test_a_minimum_that_the_table_lacks(known_from, monkeypatch, tmp_path):
    talk = Talk(wire := Wire(), "claude-next")
    for at in range(6):
        talk.turn(800 + 20 * at)
    if known_from == "the calls":
        Talk(wire, "claude-next").turn(0, 0, 600)
    if known_from == "the user's file":
        monkeypatch.setenv("WITTY_INSIGHT_PRICES", str(tmp_path / "prices.toml"))
        Path(os.environ["WITTY_INSIGHT_PRICES"]).write_text(
            '[[cache]]\nmodel="*-next"\nsmallest=512\nneeds_marks=true'
        )
    assert [kind for kind, _ in savings(wire)] == ["enable_cache"] * (known_from != "nothing")


def test_a_misspelt_cache_rule_is_refused(monkeypatch, tmp_path):
    record(Talk(Wire()).turn().wire.exchanges)
    (prices := tmp_path / "prices.toml").write_text('[[cache]]\nmodel = "m"\nminimum = 5')
    monkeypatch.setenv("WITTY_INSIGHT_PRICES", str(prices))
    assert "minimum" in refusal("savings")


@pytest.mark.parametrize(
    ("hour", "pause", "edit", "stated", "cause"),
    [
        (False, 600, "", "", "the cache had expired"),
        (True, 600, "", "", "the prompt only grew"),
        (True, 4000, "", "", "the cache had expired"),
        (False, 2400, "It is a holiday. ", "", "the cache had expired"),
        (False, 60, "It is a holiday. ", "", "the system prompt changed"),
        (False, 60, "", "tools_changed", "the tool definitions changed"),
    ],
)
def test_the_cause_of_a_break(hour, pause, edit, stated, cause):
    # The second call writes nothing, and so does not say which lifetime holds.
    talk = Talk(Wire()).turn(0, 0, 20_000, hour=hour).turn(20, 20_000)
    talk.body["system"] = edit + talk.body["system"]
    talk.turn(0, 0, 20_040, hour=hour, pause=pause, diagnostics={"cache_miss_reason": {"type": stated}})
    record(talk.wire.exchanges)
    assert [one["summary"] for one in answer("findings")] == [f"The cache missed: {cause}"]


@pytest.mark.parametrize(
    ("model", "cause"), [("gpt-5.6", "only grew"), ("gpt-5", "had expired"), ("own", "may have")]
)
def test_a_pause_is_judged_by_the_models_lifetime(model, cause):
    agent = Agent(Wire(), headers={"x-session-id": "one"})
    agent.model = model
    agent.user("Q").reply("A", usage=tokens(20_000, 19_000)).wire.now_ns += 600 * SECOND
    record(agent.user("More").reply("B", usage=tokens(20_040, 0)).wire.exchanges)
    assert cause in witty("findings").stdout


def test_a_provider_is_known_by_its_path_and_an_account_stays_out_of_the_export():
    agent, account = Agent(Wire()), "0f" * 16
    agent.model = "@cf/openai/gpt-oss-120b"
    (exchange,) = (
        agent.user("Q").reply("A", usage={"prompt_tokens": 12_000, "completion_tokens": 20}).wire.exchanges
    )
    record(
        [
            replace(
                exchange,
                url=f"https://api.cloudflare.com/client/v4/accounts/{account}/ai/v1/chat/completions",
            )
        ]
    )
    step = document("session", "last")["steps"][-1]
    assert step["metrics"]["cost_usd"] == pytest.approx((12_000 * 0.35 + 20 * 0.75) / 10**6)
    assert step["extra"]["path"] == "/client/v4/accounts/-/ai/v1/chat/completions"


def test_a_miss_where_all_is_marked_is_no_reason_to_add_marks_and_names_the_setting():
    talk = Talk(Wire()).turn(3, 0, 20_000).turn(3, 20_000, 10)
    talk.body["output_config"] = {"effort": "high"}
    assert savings(talk.turn(3, 0, 20_020).wire) == {}
    assert '{} became {"reasoning":"high"}' in answer("findings")[0]["evidence"]


def test_a_longer_lifetime_needs_marks_first():
    talk = Talk(Wire())
    for at in range(6):
        talk.turn(20_000 + 10 * at, pause=900)
    (saving,) = savings(talk.wire).values()
    assert saving["change"].startswith('Add "cache_control"') and '"ttl"' in saving["change"]


@pytest.mark.parametrize(
    ("client", "kept"), [("claude-cli/2.1.0", "ToolSearch"), ("codex_exec/1.0", "apply_patch")]
)
def test_a_tool_that_cannot_go_is_not_advised_away(client, kept):
    tools = [{"name": name, "description": "word " * 2000} for name in (kept, "mcp__mail__send")]
    talk = Talk(Wire(), headers={"user-agent": client}, tools=tools).turn(0, 0, 7000).turn(0, 7000, 20)
    (saving,) = savings(talk.wire).values()
    assert [tool["name"] for tool in saving["tools"]] == ["mcp__mail__send"]
