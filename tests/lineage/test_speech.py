"""What counts as the user's words."""

import pytest
from msgspec.structs import replace

from tests.support.dialogue import SECOND, Agent, Wire, documents, sessions
from witty_insight.model.exchange import Process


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
    Agent(wire).user("Q1").read("a", "Stopped by the user").user("No, the other file").reply("Done")
    assert sessions(wire) == [
        ["user: Q1", "agent: read()=Stopped by the user", "user: No, the other file", "agent: Done"]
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


def queries(wire):
    return [line for lines in sessions(wire) for line in lines if line.startswith("user")]


def doubts(wire):
    steps = [step for document in documents(wire.exchanges) for step in document["steps"]]
    return [doubt for step in steps for doubt in step["extra"].get("doubts", [])]


def started_with(wire, *arguments):
    process = Process(pid=1, started_ns=0, command=("agent", *arguments))
    wire.exchanges = [replace(exchange, process=process) for exchange in wire.exchanges]


@pytest.mark.parametrize("arguments", [("-p", "Fix the build"), ("run", "Fix", "the", "build")])
def test_a_query_on_the_command_line_is_told_from_the_words_after_it(arguments):
    wire = Wire()
    Agent(wire).user("Fix the build").user("Work until it is done.").reply("A")
    assert (queries(wire), len(doubts(wire))) == (["user: Work until it is done."], 1)
    started_with(wire, *arguments)
    assert (queries(wire), doubts(wire)) == (["user: Fix the build"], [])


@pytest.mark.parametrize(("pause", "expected"), [(0, 1), (20, 2)])
def test_words_too_soon_for_a_person_are_no_query_after_one_from_the_command_line(pause, expected):
    wire = Wire()
    agent = Agent(wire).user("Fix the build").reply("A")
    wire.now_ns += pause * SECOND
    agent.user("Are you sure?").reply("B")
    started_with(wire, "Fix the build")
    assert len(queries(wire)) == expected


def test_words_that_recur_and_always_come_at_once_are_no_query():
    wire = Wire()
    Agent(wire).user("Q").reply("A").user("Keep going.").reply("B").user("Keep going.").reply("C")
    assert queries(wire) == ["user: Q"]


def test_a_labelled_message_after_the_query_is_context():
    wire = Wire()
    Agent(wire).user("Q").user("[System note] Be brief.").reply("A")
    assert queries(wire) == ["user: Q"]


@pytest.mark.parametrize(("pause", "expected"), [(0, "agent: Edited ={}"), (30, "user: {}")])
def test_a_traceback_is_a_result_unless_a_person_had_time_to_paste_it(pause, expected):
    wire = Wire()
    agent = Agent(wire, tools=()).user("Q").reply("Edited")
    wire.now_ns += pause * SECOND
    agent.user(output := "It says\nTraceback (most recent call last):\nKeyError").reply("Again")
    assert expected.format(output) in sessions(wire)[0]


def test_words_that_a_person_had_time_to_type_during_a_tool_are_a_query_with_a_doubt():
    wire = Wire()
    agent = Agent(wire).user("Q").read("a", "A")
    wire.now_ns += 30 * SECOND
    agent.user("Also look at b").reply("Done")
    assert (queries(wire), len(doubts(wire))) == (["user: Q", "user: Also look at b"], 1)


def written(name):
    return f'<tool_call>\n{{"name": "read", "arguments": {{"path": "{name}"}}}}\n</tool_call>'


def tagged(result):
    return f"<tool_response>\n{result}\n</tool_response>"


@pytest.mark.parametrize(
    "results",
    [
        [("user", f"{tagged('A')}\n{tagged('B')}")],
        [("user", tagged("A")), ("user", tagged("B"))],
        [("system", tagged("A")), ("system", tagged("B"))],
        [("tool", "A"), ("tool", "B")],
    ],
)
def test_tool_calls_that_are_written_as_text_are_paired_with_their_results(results):
    wire = Wire()
    agent = Agent(wire, tools=()).user("Q").reply(f"Looking.\n{written('a')}\n{written('b')}")
    agent.history += [{"role": role, "content": content} for role, content in results]
    agent.reply("Done")
    assert sessions(wire) == [["user: Q", "agent: Looking. read()=A read()=B", "agent: Done"]]


@pytest.mark.parametrize("role", ["user", "system", "appended"])
def test_a_written_call_has_its_result_in_any_wording(role):
    wire = Wire()
    call = "<tool_call>\n<function=read>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>"
    agent = Agent(wire, tools=()).user("Q").reply(call)
    if role == "appended":
        agent.history[-1]["content"] += "\nany words"
    else:
        agent.history.append({"role": role, "content": "any words"})
    agent.reply("Done")
    assert sessions(wire) == [["user: Q", "agent: read()=any words", "agent: Done"]]
    assert documents(wire.exchanges)[0]["steps"][2]["tool_calls"][0]["arguments"] == {"path": "a"}


@pytest.mark.parametrize("text", [f"Write:\n```\n{written('a')}\n```", "<tool_call>{broken</tool_call>"])
def test_a_call_that_is_only_shown_or_cannot_be_read_stays_text(text):
    wire = Wire()
    Agent(wire, tools=()).user("Q").reply(text)
    assert sessions(wire) == [["user: Q", f"agent: {text}"]]


def test_other_words_that_the_agent_appends_to_a_reply_are_kept():
    wire = Wire()
    agent = Agent(wire).user("Q1").reply("One")
    agent.history[-1]["content"] += "\n(checked by the agent)"
    agent.user("Q2").reply("Two")
    assert "context: (checked by the agent)" in sessions(wire)[0]


def test_words_about_the_tools_result_are_the_agents_however_long_the_tool_took():
    agent = Agent(Wire()).user("Count").read("a", "A").wait().user("Check the tool result, then answer.")
    assert len(documents(agent.reply("One").wire.exchanges, kind="trace")) == 1


def test_a_task_that_is_said_again_after_an_action_is_no_new_query():
    agent = (
        Agent(Wire(), tools=()).user("Count").reply("Action: count\nAction Input: tins", keep=False).wait()
    )
    agent.invent("Action: count\nAction Input: tins\nObservation: 3").user("Count").reply("Final Answer: 3")
    assert len(documents(agent.wire.exchanges, kind="trace")) == 1


def test_the_first_words_of_a_reply_are_no_call_that_was_missed():
    wire = Wire()
    Agent(wire, headers={"user-agent": "claude-cli/2.0.65"}).user("Is this a new topic?").invent("{").reply(
        "}"
    )
    (session,) = documents(wire.exchanges)
    assert session["extra"]["complete"] and [step["message"] for step in session["steps"][2:]] == ["{", "}"]
