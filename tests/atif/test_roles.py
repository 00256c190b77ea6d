import json

import pytest

from tests.support.commands import answer, witty
from tests.support.dialogue import Agent, Wire, documents, har

TASK = "Count the bolts in the shed."


def roles(wire):
    (session,) = documents(wire.exchanges)
    return [step["extra"].get("role") for step in session["steps"] if step["source"] == "agent"]


def delegation(tool, arguments):
    wire = Wire()
    lead = Agent(wire, "Lead.", (tool,)).user("How many?").reply(None, (tool, {"prompt": TASK} | arguments))
    Agent(wire, "You are Bob, a counter.").user(TASK).read("shed", "7 bolts").reply("Seven")
    lead.result("Seven").reply("There are seven.")
    return wire


@pytest.mark.parametrize(
    ("tool", "arguments", "role"),
    [
        ("Task", {"subagent_type": "explorer"}, "explorer"),
        ("ask", {"coworker": "Stock Keeper"}, "Stock Keeper"),
        ("counter", {}, "counter"),
        ("spawn_agent", {}, None),
        ("task", {"agent": "Someone who\ncounts well"}, None),
        ("task", {"agent": {"name": 1}}, None),
    ],
)
def test_a_subagent_is_named_by_the_call_that_started_it_and_never_by_prose(tool, arguments, role):
    assert roles(delegation(tool, arguments)) == [None, role, role, None]


@pytest.mark.parametrize(
    "call", [("transfer_to_billing", {}), ("transfer_to_agent", {"agent_name": "billing"})]
)
def test_a_handoff_names_the_calls_until_the_first_agent_is_back(call):
    wire = Wire()
    agent = Agent(wire, "Route.", (call[0],)).user("My bill?").reply(None, call).result("ok")
    agent.system, agent.tools = "Bill.", ("read",)
    agent.read("bill", "9 dollars").reply("Nine dollars")
    agent.system, agent.tools = "Route.", (call[0],)
    agent.user("Thanks").reply("Bye")
    assert roles(wire) == [None, "billing", "billing", None]


def test_a_handoff_that_changes_nothing_names_nobody():
    wire = Wire()
    Agent(wire).user("A person, please").reply(None, ("transfer_to_human", {})).result("busy").reply("Sorry")
    assert roles(wire) == [None, None]


@pytest.mark.parametrize(
    "setup",
    [
        {"system": "You are Clerk. Tidy. Calm.\nYour personal goal is: order"},
        {"system": 'File.\n\nYou are an agent. Your internal name is "Clerk".'},
        {"headers": {"x-agent-name": "Clerk"}},
    ],
)
def test_a_stock_sentence_or_a_header_names_the_role(setup):
    wire = Wire()
    Agent(wire, **setup).user("Q").reply("A")
    assert roles(wire) == ["Clerk"]


def test_usage_and_show_tell_the_roles_apart_also_after_an_export_is_imported(tmp_path):
    (tmp_path / "run.har").write_text(json.dumps(har(delegation("counter", {}).exchanges)))
    witty("import", tmp_path / "run.har")
    witty("export", "session", "last", "-o", tmp_path / "run.json")
    witty("import", tmp_path / "run.json", "--db", tmp_path / "copy.db")
    for db in ((), ("--db", tmp_path / "copy.db")):
        rows = answer("usage", "--by", "role", *db)
        assert {row["key"]: row["prompt_tokens"] for row in rows} == {"(main)": 200, "counter": 200}
        assert witty("show", "last", *db).stdout.count("subagent counter: m-1") == 2
