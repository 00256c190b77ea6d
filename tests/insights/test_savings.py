from tests.support.commands import answer, witty
from tests.support.dialogue import SECOND, Agent, Wire, tokens
from tests.support.fleet import record

TOOLS = ("read", "write", "mcp__docs__find", "mcp__docs__get", "mcp__mail__send", "mcp__mail__list")


def kinds(*words):
    return {saving["kind"]: saving for saving in answer("savings", *words)}


def talk(wire, model, calls=4, pause=0, prompt=5000):
    agent = Agent(wire, "word " * 4000, tools=())
    agent.model = model
    for number in range(calls):
        agent.user(wire.new_id("Q")).reply("A", usage=tokens(prompt + 10 * number))
        wire.now_ns += pause * SECOND
    return wire.exchanges


def test_over_many_sessions_a_tool_is_unused_only_if_none_called_it():
    wire = Wire()
    for name in ("read", "mcp__docs__find"):
        agent = Agent(wire, name, TOOLS).user(f"Use {name}")
        agent.model = "gpt-4.1"
        for number in range(30):
            agent.reply(None, (name, {"n": number}), usage=tokens(120 + 10 * number)).result("ok")
    record(wire.exchanges)
    saving = kinds()["unused_tools"]
    assert {tool["name"] for tool in saving["tools"]} == set(TOOLS) - {"read", "mcp__docs__find"}
    assert [server["name"] for server in saving["servers"]] == ["mail"]
    assert round(sum(tool["usd"] for tool in saving["tools"]), 6) == round(saving["usd"], 6) > 0
    assert "read" in {tool["name"] for tool in kinds("last")["unused_tools"]["tools"]}
    assert kinds("--limit", "1") == kinds("last")
    witty("findings", "--fail-on", "any")


def test_a_cache_is_advised_only_where_its_rules_would_let_it_pay(tmp_path):
    cases = {
        "pays": ("claude-sonnet-4-5", {}),
        "one call": ("claude-sonnet-4-5", {"calls": 1}),
        "expires": ("claude-sonnet-4-5", {"pause": 3601}),
        "too short": ("claude-haiku-4-5", {"prompt": 4000}),
        "needs no marks": ("gpt-4.1", {}),
        "unknown": ("own", {}),
    }
    for name, (model, options) in cases.items():
        record(talk(Wire(), model, **options), db := tmp_path / f"{name}.db")
        assert list(kinds("--db", db)) == ["enable_cache"] * (name == "pays")


def test_a_model_with_no_price_saves_tokens_and_no_dollars():
    agent = Agent(Wire()).user("Q")
    for number in range(3):
        agent.read("a", "text " * 1000, usage=tokens(100 + 1250 * number))
    record(agent.reply("Done", usage=tokens(3850)).wire.exchanges)
    saving = kinds()["repeated_result"]
    assert "usd" not in saving and saving["unpriced_calls"] == 4 and 3500 < saving["tokens"] < 3750
    assert "no known price" in witty("savings").stderr


def test_a_result_that_was_dropped_from_the_context_is_no_repeat():
    agent = Agent(Wire(), headers={"x-session-id": "one"}).user("Q")
    agent.read("a", "text " * 2000, usage=tokens(100)).read("b", "short", usage=tokens(2600))
    agent.history[:3] = [{"role": "user", "content": "Summary: a was read."}]
    record(
        agent.read("a", "text " * 2000, usage=tokens(150)).reply("Done", usage=tokens(2650)).wire.exchanges
    )
    assert kinds() == {}
