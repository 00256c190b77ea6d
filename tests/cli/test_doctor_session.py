import json
import tomllib

import pytest

from tests.support.commands import answer, document, refusal, witty
from tests.support.dialogue import Agent, Wire, har, outline
from tests.support.stories import doubtful_export
from witty_insight.lineage.profile import Profiles

ODD = "it's \"(a+[\\\x1b[2J\u202e\x7f\x85\t''' 天"


def record(wire, folder):
    (folder / "run.har").write_text(json.dumps(har(wire.exchanges)))
    witty("import", folder / "run.har")


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    (folder := tmp_path / "profiles").mkdir()
    monkeypatch.setenv("WITTY_INSIGHT_PROFILES", str(folder))
    return folder


def test_it_says_why_each_call_is_where_it_is(tmp_path):
    wire = Wire()
    lead = Agent(wire).user("<system-reminder>Be calm.</system-reminder>").user("How many?")
    lead.reply(None, ("counter", {"task": "Count the bolts in the shed."}))
    Agent(wire, "Count.").user("Count the bolts in the shed.").reply("Seven")
    lead.result("Seven").reply("Seven bolts")
    record(wire, tmp_path)
    first, helper, last = answer("doctor", "--session", "last")["calls"]
    assert 'This was taken for the query: "How many?"' in first["reasons"]
    assert any('own context: "<system-reminder>' in reason for reason in first["reasons"])
    assert helper["reasons"][0] == 'It is a sub-agent\'s call, made by "counter".'
    assert f"It was started by step {first['step_id']}." in helper["reasons"]
    assert f"It continues step {first['step_id']}." in last["reasons"]
    printed = witty("doctor", "--session", answer("list", "traces")[0]["id"]).stdout
    assert all(f"#   {reason}\n" in printed for reason in last["reasons"])


def test_the_printed_profile_is_put_to_use_whatever_the_recorded_text(tmp_path, profiles):
    def desk(wire, ticket):
        return Agent(wire, f"Serve {ODD}", body={"metadata": {"ticket_id": ticket}})

    wire = Wire()
    agent = desk(wire, "T-1").user("Where is my parcel?")
    for day in (1, 2):
        agent.read(f"log{day}", "on its way").user(f"Day {day} {ODD}")
    agent.reply("It is on its way to you.")
    Agent(wire, "Write a title.", ()).user("Where is my parcel?").reply("Parcel")
    record(wire, tmp_path)
    printed = witty("doctor", "--session", "last").stdout
    assert all(line.isprintable() for line in printed.split("\n"))
    assert tomllib.loads(printed).keys() == {"name", "recognise", "session", "side", "injected"}
    (profiles / "mine.toml").write_text(printed)

    later = Wire("b", wire.now_ns + 10**14)
    desk(later, "T-2").user("A refund, please.").user(f"Day 31 {ODD}").reply("Done")
    desk(later, "T-2").user("And a new one.").reply("Sent")
    Agent(later, "Another program.").user("Hello").reply("Hi")
    record(later, tmp_path)
    witty("rebuild")
    assert [one["agent"] for one in answer("list")] == ["my-agent", "my-agent", "unknown"]
    steps = outline(document("session", "T-2"))
    assert [line for line in steps if line.startswith("user")] == [
        "user: A refund, please.",
        "user: And a new one.",
    ]


@pytest.mark.parametrize("user_agent", ["claude-cli/2.1", "codex_exec/1.0", "opencode/1.2"])
def test_the_draft_for_a_known_agent_loses_none_of_its_rules(tmp_path, profiles, user_agent):
    record(Agent(Wire(), headers={"user-agent": user_agent}).user("Q").reply("A").wire, tmp_path)
    (profiles / "mine.toml").write_text(printed := witty("doctor", "--session", "last").stdout)
    name = tomllib.loads(printed)["name"]
    assert Profiles(profiles).named(name) == Profiles().named(name) != Profiles().default


def test_show_has_the_doubts_and_an_imported_trajectory_is_not_explained(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(doubtful_export("clerk", "It may be\x1b a side call.")))
    witty("import", tmp_path / "run.json")
    assert "? doubt It may be\\x1b a side call." in witty("show", "last").stdout
    assert "a side call." in witty("show", "last", "--format", "markdown").stdout
    assert "imported as ATIF" in refusal("doctor", "--session", "last")
    assert "not found" in refusal("doctor", "--session", "nothing")
    witty("doctor", "--session", "last", "curl", status=2)
