"""What counts as the user's words."""

import pytest

from tests.support.dialogue import Agent, Wire, documents, sessions


def test_tagged_context_is_peeled_from_a_query():
    wire = Wire()
    Agent(wire).user(
        "<system-reminder>a</system-reminder>\n\nFix <b>it</b>\n<ide_selection>c</ide_selection>"
    ).reply("A")
    assert sessions(wire)[0][:3] == [
        "context: <system-reminder>a</system-reminder>",
        "user: Fix <b>it</b>",
        "context: \n<ide_selection>c</ide_selection>",
    ]


@pytest.mark.parametrize(
    "query", ["<document>Mine</document>", "Observation: it is slow. Why?", "  indented\n"]
)
def test_a_first_query_is_the_users_whatever_it_looks_like(query):
    wire = Wire()
    Agent(wire).user(query).reply("A")
    assert sessions(wire) == [[f"user: {query}", "agent: A"]]


def test_an_unknown_tag_beside_plain_words_is_context():
    wire = Wire()
    Agent(wire).user([{"type": "text", "text": "<cwd>/app</cwd>"}, {"type": "text", "text": "Q"}]).reply("A")
    assert sessions(wire) == [["context: <cwd>/app</cwd>", "user: Q", "agent: A"]]


@pytest.mark.parametrize(
    ("action", "result"),
    [
        ("Action: read\nAction Input: a", "any words at all"),
        ("```bash\nls\n```", "<returncode>0</returncode>"),
        ("<code>print(1)</code>", "Observation:\n1"),
    ],
)
def test_a_result_sent_as_a_message_is_an_observation(action, result):
    wire = Wire()
    Agent(wire, tools=()).user("Q").reply(action).user(result).reply("Done")
    assert sessions(wire) == [["user: Q", f"agent: {action} ={result}", "agent: Done"]]


def test_thanks_for_a_piece_of_code_is_a_query():
    wire = Wire()
    Agent(wire, tools=()).user("Q").reply("```bash\nls\n```").user("Thanks, and on Windows?").reply("dir")
    assert len(documents(wire.exchanges, kind="trace")) == 2


def test_a_result_appended_to_the_models_own_message_is_an_observation():
    wire = Wire()
    agent = Agent(wire, tools=()).user("Q")
    for name in "ab":
        agent.reply(f"Action: {name}").history[-1]["content"] += f"\nObservation: {name.upper()}"
    agent.reply("Final Answer: done")
    assert sessions(wire) == [
        [
            "user: Q",
            "agent: Action: a =Observation: A",
            "agent: Action: b =Observation: B",
            "agent: Final Answer: done",
        ]
    ]


def test_a_nudge_on_every_call_is_no_query():
    wire = Wire()
    agent = Agent(wire).user("Q")
    for name in "ab":
        agent.user("Pick the next tool.").read(name, name.upper())
    agent.user("Pick the next tool.").reply("Done")
    assert [line for line in sessions(wire)[0] if line.startswith("user")] == ["user: Q"]


def test_words_that_interrupt_a_tool_are_a_query():
    wire = Wire()
    Agent(wire).user("Q1").read("a", "stopped").user("No, the other file").reply("Done")
    assert sessions(wire) == [
        ["user: Q1", "agent: read()=stopped", "user: No, the other file", "agent: Done"]
    ]


def test_examples_before_the_query_are_copied_context():
    wire = Wire()
    Agent(wire).user("2+2").invent("4").user("3+3").reply("6")
    (session,) = documents(wire.exchanges)
    assert [
        (step["source"], step["message"], step.get("is_copied_context")) for step in session["steps"][1:]
    ] == [
        ("system", "2+2", True),
        ("system", "4", True),
        ("user", "3+3", None),
        ("agent", "6", None),
    ]
    assert session["extra"]["complete"] is True


def test_a_complaint_about_a_reply_that_was_thrown_away_is_no_query():
    wire = Wire()
    Agent(wire).user("Q").reply("Oops", keep=False).user("You must call a tool.").read("a", "A").reply("Done")
    assert sessions(wire) == [
        ["user: Q", "agent: Oops", "context: You must call a tool.", "agent: read()=A", "agent: Done"]
    ]


def test_words_straight_after_a_result_are_the_agents():
    wire = Wire()
    Agent(wire).user("Q").read("a", "A").user("Think it over.").reply("Done")
    assert sessions(wire) == [["user: Q", "agent: read()=A", "context: Think it over.", "agent: Done"]]


@pytest.mark.parametrize(("tool", "result"), [("final_result", "ok"), ("read", "Cancelled by the user.")])
def test_words_after_a_tool_that_ended_the_turn_are_a_query(tool, result):
    wire = Wire()
    Agent(wire).user("Q1").reply(None, (tool, {})).result(result).user("Q2").reply("Done")
    assert sessions(wire) == [["user: Q1", f"agent: {tool}()={result}", "user: Q2", "agent: Done"]]


def test_an_image_in_the_users_role_joins_the_result_that_names_it():
    wire = Wire()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    agent = Agent(wire).user("Q").reply(None, ("read", {"n": 1}), ("read", {"n": 2}))
    agent.result("See shot-17", "Empty").user([{"type": "text", "text": "shot-17:"}, image]).reply("Done")
    (document,) = documents(wire.exchanges)
    first, second = document["steps"][2]["observation"]["results"]
    assert [part.get("text", "image") for part in first["content"]] == ["See shot-17", "shot-17:", "image"]
    assert (second["content"], len(document["steps"])) == ("Empty", 4)


def test_a_result_that_replaces_the_models_guess_is_its_observation():
    wire = Wire()
    action = "Action: count\nAction Input: {}\n"
    agent = (
        Agent(wire, tools=()).user("Q").reply(f"{action}Observation: 1 or so\nFinal Answer: 1", keep=False)
    )
    agent.invent(f"{action}Observation: 14").reply("Final Answer: 14")
    ((_, guessed, _),) = sessions(wire)
    assert guessed.endswith("Final Answer: 1 =Observation: 14")


def test_an_ok_that_the_agent_puts_before_a_tools_file_opens_no_trace():
    wire = Wire()
    file = {"type": "image_url", "image_url": {"url": "https://x.test/a.png"}}
    Agent(wire).user("Q").read("a", "See the file").invent("OK").user([file]).reply("Done")
    (document,) = documents(wire.exchanges, kind="trace")
    assert [step["source"] for step in document["steps"]].count("user") == 1
    assert document["extra"]["complete"]
