"""What a person does at an agent's terminal: stop it, refuse a tool, type meanwhile, and go back."""

import json
import re

import pytest

from tests.support.commands import answer, document, witty
from tests.support.dialogue import Agent, Wire, documents, outline
from tests.support.fleet import record
from tests.support.growing import assert_growing_equals_whole
from witty_insight.paths import default_store
from witty_insight.pipeline.ingest import Ingest


def calls(session):
    return [step["extra"] for step in session["steps"] if "call_id" in step["extra"]]


def trained_on(*options):
    done = witty("export", "last", "--format", "chat", *options)
    lines = [json.loads(line)["messages"] for line in done.stdout.splitlines()]
    return [[message["content"] for message in line[1:]] for line in lines], done.stderr


@pytest.mark.parametrize("begun", ["Once upon", ""])
def test_a_call_that_the_user_stops_is_cancelled_and_no_failure(begun):
    agent = Agent(Wire(), pid=1).user("Hello").reply("Hi").wait().user("Tell a long story").stop(begun)
    record(agent.wait().user("A short one, please").reply("The end").wire.exchanges)
    session = document("session", "last")
    assert [(call.get("cancelled"), call.get("error"), call.get("doubts")) for call in calls(session)] == [
        (None, None, None),
        (True, None, None),
        (None, None, None),
    ]
    assert (session["extra"]["complete"], answer("findings"), len(answer("list", "traces"))) == (True, [], 3)
    assert answer("list")[0]["failed_calls"] == 0
    assert "cancelled)" in witty("show", "last").stdout


def test_a_stopped_last_reply_stays_out_of_training_data():
    record(
        Agent(Wire()).user("Hello").reply("Hi").wait().user("Tell a story").stop("Once upon").wire.exchanges
    )
    lines, said = trained_on()
    assert (lines, "left out 1 cancelled call" in said) == ([["Hello", "Hi"]], True)


@pytest.mark.parametrize(("closed_by", "is_retried"), [("server", False), ("client", True), (None, True)])
def test_a_stream_that_the_server_ends_or_that_the_agent_retries_has_failed(closed_by, is_retried):
    agent = Agent(Wire(), pid=1).user("Tell a story").stop("Once upon", closed_by)
    (agent if is_retried else agent.wait().user("Go on")).reply("The end")
    (session,) = documents(agent.wire.exchanges)
    assert ("error" in calls(session)[0], "cancelled" in calls(session)[0]) == (True, False)


def test_where_nothing_says_who_closed_the_stream_a_stop_is_a_guess():
    agent = Agent(Wire()).user("Hello").reply("Hi").wait().user("Tell a story").stop("Once upon", None)
    (session,) = documents(agent.wait().user("A short one").reply("The end").wire.exchanges)
    assert calls(session)[1]["cancelled"]
    assert "may have failed" in calls(session)[1]["doubts"][0]


@pytest.mark.parametrize(
    "result",
    [
        "Error: the command was aborted by user",
        '{"result":{"type":"error","error":{"name":"tool_denied","message":"No approval"}}}',
        "Error: The user rejected permission to use this tool call.",
        '{"error": "[Operation Cancelled] Reason: User did not allow it"}',
    ],
)
def test_an_interrupted_or_refused_tool_is_no_error_and_the_next_words_are_a_query(result):
    agent = (
        Agent(Wire(), pid=1).user("Clean up").read("a", result).user("Leave that file alone").reply("I will")
    )
    record(agent.wire.exchanges)
    assert (answer("findings"), len(answer("list", "traces"))) == ([], 2)


def test_the_word_skipped_in_a_tools_output_makes_no_query():
    agent = Agent(Wire(), pid=1).user("Run the tests").read("tests", "3 passed, 1 skipped, 1 cancelled")
    agent.user("Check your work before you answer.").reply("They pass")
    assert len(documents(agent.wire.exchanges, kind="trace")) == 1


def test_words_that_an_agent_wraps_into_a_result_are_a_query():
    agent = Agent(Wire(), headers={"user-agent": "QwenCode/0.15.10 (linux; x64)"}).user("Run the tests")
    agent.read("tests", "3 passed").user("[User message received during tool execution]: And the linter")
    _, second = documents(agent.reply("Both pass").wire.exchanges, kind="trace")
    assert outline(second) == ["user: And the linter", "agent: Both pass"]


def rewound():
    agent = Agent(Wire(), pid=1).user("Read a").read("a", "A").reply("It says A")
    kept = agent.fork()
    agent.wait().user("Delete it").reply(None, ("task", {"prompt": "Delete the file called a"}))
    Agent(agent.wire, "Work.", ("rm",), pid=1).user("Delete the file called a").reply("Gone")
    agent.result("Gone").reply("It is gone")
    kept.wait().user("Copy it").reply("It is copied")
    return agent, kept


def test_a_rewound_turn_stays_and_counts_but_is_marked_and_is_no_training_data():
    record(rewound()[0].wire.exchanges)
    session = document("session", "last")
    assert [call.get("abandoned", False) for call in calls(session)] == [False] * 2 + [True] * 3 + [False]
    assert session["final_metrics"]["total_prompt_tokens"] == 600
    assert re.findall(r"abandoned user\s+(.*)", witty("show", "last").stdout) == ["Delete it"]
    lines, said = trained_on()
    assert lines == [["Read a", "", "A", "It says A", "Copy it", "It is copied"]]
    assert "left out 3 abandoned calls" in said
    assert [line[-1] for line in trained_on("--include", "abandoned")[0]] == [
        "It is gone",
        "It is copied",
        "Gone",
    ]


def test_going_on_from_a_rewound_turn_brings_it_back():
    agent, _ = rewound()
    (session,) = documents(agent.wait().user("Thanks").reply("Welcome").wire.exchanges)
    assert not any(call.get("abandoned") for call in calls(session)[:5])


def test_a_day_at_the_terminal_reads_the_same_call_by_call(tmp_path):
    _, agent = rewound()
    agent.wait().user("Tell a story").stop("Once upon").wait().user("No, read b").read("b", "aborted by user")
    agent.user("Never mind").stop().wait().user("Bye").reply("Bye")
    assert_growing_equals_whole(agent.wire.exchanges, tmp_path / "store.db")


def test_an_aside_that_the_agent_asks_at_once_and_goes_on_without_is_a_side_call():
    agent = Agent(Wire(), pid=1).user("Read a").read("a", "A").reply("It says A")
    agent.fork().user("What might the user say next?").reply("Read b")
    (session,) = documents(agent.wait().user("Copy it").reply("Copied").wire.exchanges)
    assert [(call["thread"], "abandoned" in call) for call in calls(session)[2:]] == [
        ("side", False),
        ("main", False),
    ]


def test_a_person_may_type_during_several_tools():
    agent = Agent(Wire(), pid=1).user("Read them all").read("a", "A")
    for words in ("Skip the tests", "And hurry"):
        agent.read("b", "B").wait().user(words)
    assert len(documents(agent.reply("Done").wire.exchanges, kind="trace")) == 3


def test_two_things_that_are_typed_during_one_tool_are_both_kept_as_the_users():
    agent = Agent(Wire(), headers={"user-agent": "opencode/1.19.5"}).user("Read them all").read("a", "A")
    _, second = documents(agent.user("Skip b").user("And hurry").reply("Done").wire.exchanges, kind="trace")
    assert outline(second) == ["user: Skip b\nAnd hurry", "agent: Done"]


def test_a_fork_that_got_its_task_from_a_tool_is_no_rewind():
    agent = Agent(Wire(), pid=1).user("Check it all").reply(None, ("fork", {"task": "Look through the logs"}))
    agent.fork().result("You are the fork.").user("Look through the logs").reply("They are clean")
    (session,) = documents(agent.result("They are clean").reply("All is well").wire.exchanges)
    assert [(call["thread"], "abandoned" in call) for call in calls(session)[1:]] == [
        ("subagent", False),
        ("main", False),
    ]


@pytest.mark.parametrize("is_stopped", [True, False])
def test_the_same_words_after_a_stop_or_a_rewind_are_a_new_query(is_stopped):
    agent = Agent(Wire(), pid=1).user("Hello").reply("Hi").wait().user("Tell a story")
    agent.stop() if is_stopped else agent.reply("A dull one", keep=False)
    _, first, second = documents(agent.wait(8).reply("A good one").wire.exchanges, kind="trace")
    assert (
        calls(first)[0].get("cancelled" if is_stopped else "abandoned"),
        calls(first)[0].get("error"),
    ) == (True, None)
    assert outline(second) == ["user: Tell a story", "agent: A good one"]


def test_a_turn_whose_query_is_still_in_the_history_is_not_abandoned():
    agent = Agent(Wire(), pid=1).user("Hello").reply("Hi").wait().user("Build it")
    agent.reply(None, ("read", {"path": "slow"}), keep=False).wait().user("No, skip that").reply("Skipped")
    assert not any("abandoned" in call for call in calls(documents(agent.wire.exchanges)[0]))


def test_a_rewind_before_a_compaction_is_abandoned_and_the_rest_stays_in_the_training_data():
    agent = Agent(Wire(), pid=1).user("Read a").reply("It says A")
    agent.fork().wait().user("Delete it").reply("It is gone")
    agent.wait().fork().user("Summarise the above.").reply(summary := "The user had the file called a read.")
    agent.history.clear()
    record(agent.user(f"So far: {summary}").wait().user("Copy it").reply("It is copied").wire.exchanges)
    assert [
        "abandoned" in call for call in calls(document("session", "last")) if call["thread"] == "main"
    ] == [False, True, False]
    assert [line[-1] for line in trained_on()[0]] == ["It says A", "It is copied"]


@pytest.mark.parametrize("begun", ["Once upon", ""])
def test_the_summary_and_usage_agree_on_a_stopped_call(begun):
    agent = Agent(Wire(), pid=1).user("Hello").reply("Hi").wait().user("Tell a long story")
    chunk = {"choices": [{"index": 0, "delta": {"content": begun}}], "usage": {"prompt_tokens": 1220}}
    stream = f"data: {json.dumps(chunk)}\n\n".encode()
    headers = (("content-type", "text/event-stream"),)
    agent.wire.send(agent.request(), stream, response_headers=headers, closed_by="client", **agent.options)
    with Ingest(default_store()) as ingest:
        ingest.add(agent.wait().user("A short one, please").reply("The end").wire.exchanges)
        summary = ingest.summary()
    (listed,) = answer("list")
    assert (summary.prompt_tokens, summary.uncounted_calls, summary.failed_calls) == (200, bool(begun), 0)
    assert (listed["prompt_tokens"], listed.get("uncounted_calls", 0)) == (200, bool(begun))
