"""Which calls are one conversation, and which runs are two sessions."""

import pytest
from msgspec.structs import replace

from tests.support.dialogue import SECOND, Agent, Wire, documents, outline, sessions

LONG_ANSWER = "The release codename is blue-heron-41."


def evidence(document):
    return [step["extra"]["linked_by"] for step in document["steps"] if "linked_by" in step["extra"]]


def test_each_query_is_a_trace_of_one_conversation():
    wire = Wire()
    Agent(wire).user("Q1").read("a", "A").reply("One").user("Q2").reply("Two")
    assert [outline(trace) for trace in documents(wire.exchanges, kind="trace")] == [
        ["user: Q1", "agent: read()=A", "agent: One"],
        ["user: Q2", "agent: Two"],
    ]
    (conversation,) = documents(wire.exchanges, kind="conversation")
    assert evidence(conversation) == ["first", "tool_call_id", "history"]


def test_the_same_words_twice_are_two_queries():
    wire = Wire()
    Agent(wire).user("go on").reply("ok").user("go on").reply("ok").user("go on").reply("ok")
    assert len(documents(wire.exchanges, kind="trace")) == 3


def test_a_session_resumes_days_later_in_another_process():
    wire = Wire()
    agent = Agent(wire, pid=1).user("Q1").reply("One")
    wire.now_ns += 300_000 * SECOND
    agent.fork(pid=2).user("Q2").reply("Two")
    assert sessions(wire) == [["user: Q1", "agent: One", "user: Q2", "agent: Two"]]


def test_concurrent_runs_of_one_prompt_stay_apart():
    wire = Wire()
    runs = [Agent(wire, pid=7).user("Q") for _ in range(3)]
    for run in runs:
        run.reply(None, ("read", {"path": "a"}))
    for number in (1, 0, 2):
        runs[number].result(f"R{number}").reply(f"A{number}")
    assert sessions(wire) == [["user: Q", f"agent: read()=R{n}", f"agent: A{n}"] for n in range(3)]


def test_concurrent_runs_that_nothing_tells_apart_are_each_continued_once():
    wire = Wire()
    runs = [Agent(wire).user("Q") for _ in range(40)]
    for run in runs:
        run.reply(None, ("read", {"path": "a"}), ids=["call_0"])
    for run in runs:
        run.result("R").reply("A")
    assert sessions(wire) == [["user: Q", "agent: read()=R", "agent: A"]] * 40


def test_a_run_whose_first_call_was_missed_does_not_join_another_run():
    wire = Wire()
    first, second = (Agent(wire).user("Q").reply(None, ("read", {"path": "a"})) for _ in range(2))
    del wire.exchanges[1]
    second.result("R2").reply("A2")
    first.result("R1").reply("A1")
    whole, partial = documents(wire.exchanges)
    assert outline(whole) == ["user: Q", "agent: read()=R1", "agent: A1"]
    assert outline(partial) == ["user: Q", "earlier_reply: =R2", "agent: A2"]
    assert (whole["extra"]["complete"], partial["extra"]["complete"]) == (True, False)


@pytest.mark.parametrize(
    ("starts_later", "missed", "expected"),
    [(False, 1, 2), (True, 2, 2), (True, 1, 1)],
    ids=["it ran at the same time", "it is further on", "it may have resumed and reworded the reply"],
)
def test_another_process_with_another_reply_to_the_same_prompt(starts_later, missed, expected):
    wire = Wire()
    Agent(wire, pid=1).user("Q").reply("One")
    other = Agent(wire, pid=2).user("Q")
    for number in range(missed):
        other.invent(f"Another {number}").user(f"Go on {number}")
    other.reply("Two")
    first, second = wire.exchanges
    if starts_later:
        second = replace(second, process=replace(second.process, started_ns=first.ended_ns + 1))
    assert len(documents([first, second])) == expected


def test_a_missed_call_leaves_one_conversation_and_a_note():
    wire = Wire()
    Agent(wire).user("Q").read("a", "A").read("b", "B").reply("Done")
    del wire.exchanges[1]
    (session,) = documents(wire.exchanges)
    assert outline(session) == ["user: Q", "agent: read()=A", "earlier_reply: =B", "agent: Done"]
    assert session["extra"]["complete"] is False
    assert "not recorded" in session["notes"]


def test_retries_stay_in_their_trace():
    wire = Wire()
    Agent(wire).user("Q1").fail().fail(500).reply("One").user("Q2").fail().reply("Two")
    failure = "failed_call: The call failed: Slow down"
    assert [outline(trace) for trace in documents(wire.exchanges, kind="trace")] == [
        ["user: Q1", failure, failure, "agent: One"],
        ["user: Q2", failure, "agent: Two"],
    ]


def test_a_query_added_after_a_failure_is_the_only_new_one():
    wire = Wire()
    Agent(wire).user("Q1").fail().user("Q2").reply("Two")
    assert sessions(wire) == [
        ["user: Q1", "failed_call: The call failed: Slow down", "user: Q2", "agent: Two"]
    ]


def test_a_sliding_window_is_one_conversation():
    wire = Wire()
    agent = Agent(wire)
    for number in range(5):
        agent.history = agent.history[-2:]
        agent.user(f"Q{number}").reply(f"A{number}")
    assert sessions(wire) == [[line for n in range(5) for line in (f"user: Q{n}", f"agent: A{n}")]]


def test_a_changing_system_prompt_is_a_new_step_of_the_same_conversation():
    wire = Wire()
    agent = Agent(wire, system="It is 10:00.").user("Q").read("a", "A")
    agent.system = "It is 10:01."
    agent.read("b", "B").reply("Done")
    (session,) = documents(wire.exchanges)
    assert [step["message"] for step in session["steps"]] == [
        "It is 10:00.",
        "Q",
        "",
        "It is 10:01.",
        "",
        "Done",
    ]


def test_old_results_that_the_agent_clears_keep_their_first_content():
    wire = Wire()
    agent = Agent(wire).user("Q").read("a", "A").read("b", "B")
    agent.history[2]["content"] = "[cleared]"
    agent.reply("Done")
    assert sessions(wire) == [["user: Q", "agent: read()=A", "agent: read()=B", "agent: Done"]]


def test_a_rewound_dialogue_keeps_both_branches():
    wire = Wire()
    agent = Agent(wire).user("Q1").reply("One")
    agent.fork().user("Q2").reply("Two")
    agent.user("Q2, better put").reply("Three")
    assert sessions(wire) == [
        ["user: Q1", "agent: One", "user: Q2", "agent: Two", "user: Q2, better put", "agent: Three"]
    ]


def test_the_agents_own_session_id_joins_and_separates():
    wire = Wire()
    Agent(wire, headers={"x-session-id": "one"}).user("Q").reply("A")
    Agent(wire, headers={"x-session-id": "two"}, pid=5).user("Q").reply("A")
    Agent(wire, headers={"x-session-id": "one"}, pid=5).user("Other").reply("B")
    assert sessions(wire) == [["user: Q", "agent: A", "user: Other", "agent: B"], ["user: Q", "agent: A"]]


def test_a_session_resumed_under_a_new_id_is_one_session():
    wire = Wire()
    agent = Agent(wire, headers={"x-session-id": "one"}).user("Q1").reply("One")
    agent.fork(headers={"x-session-id": "two"}).user("Q2").reply("Two")
    assert sessions(wire) == [["user: Q1", "agent: One", "user: Q2", "agent: Two"]]


def test_one_process_is_one_session_but_for_a_repeated_prompt():
    wire = Wire()
    for pid, query in ((1, "Q1"), (1, "Q2"), (2, "Q3"), (1, "Q1")):
        Agent(wire, pid=pid).user(query).reply("A")
    assert [len(lines) // 2 for lines in sessions(wire)] == [2, 1, 1]


def test_a_prompt_that_quotes_a_final_answer_goes_on_in_its_session():
    wire = Wire()
    Agent(wire).user("Find the codename.").read("a", "A").reply(LONG_ANSWER)
    Agent(wire, system="You write.", tools=("write",)).user(f"Announce this: {LONG_ANSWER}").reply("Done")
    Agent(wire).user("Something else").reply("Fine")
    assert [len(lines) for lines in sessions(wire)] == [5, 2]


def test_answers_copied_from_a_shared_document_link_nothing():
    wire = Wire()
    for question in ("Codename?", "Name of the release?"):
        Agent(wire, tools=()).user(f"Notes: {LONG_ANSWER}\n{question}").reply(LONG_ANSWER)
    assert len(sessions(wire)) == 2


def responses_call(wire, items, text, id, **fields):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    response = {"object": "response", "id": id, "status": "completed", "output": output}
    wire.send({"model": "m", "input": items, **fields}, response, path="/v1/responses")


def test_a_response_reference_links_requests_that_share_nothing():
    wire = Wire()
    responses_call(wire, "Q1", "One", "resp_1")
    responses_call(wire, "Q1", "One", "resp_2")
    responses_call(wire, "Q2", "Two", "resp_3", previous_response_id="resp_1")
    linked, alone = documents(wire.exchanges)
    assert outline(linked) == ["user: Q1", "agent: One", "user: Q2", "agent: Two"]
    assert evidence(linked) == ["first", "response_id"]
    assert len(alone["steps"]) == 2


def test_a_history_that_the_server_keeps_is_one_conversation():
    wire = Wire()
    for number in range(3):
        responses_call(wire, f"Q{number}", "A", f"resp_{number}", conversation="conv_1")
    assert len(documents(wire.exchanges, kind="conversation")) == 1
    assert len(documents(wire.exchanges, kind="trace")) == 3


def test_a_reference_to_an_unrecorded_response_is_noted():
    wire = Wire()
    responses_call(wire, "Q2", "Two", "resp_3", previous_response_id="resp_1")
    (session,) = documents(wire.exchanges)
    assert "not recorded" in session["notes"]


def test_a_warm_up_is_no_call_but_gives_the_system_prompt():
    wire = Wire()
    responses_call(wire, [{"role": "developer", "content": "Be brief."}], "", "resp_1", generate=False)
    responses_call(wire, "Q", "A", "resp_2", previous_response_id="resp_1")
    (session,) = documents(wire.exchanges)
    assert [(step["source"], step["message"]) for step in session["steps"]] == [
        ("system", "Be brief."),
        ("user", "Q"),
        ("agent", "A"),
    ]
    assert session["extra"]["complete"] is True


def test_an_agent_may_send_back_only_the_first_of_several_tool_calls():
    agent = Agent(Wire()).user("Read both").reply(None, ("read", {"path": "a"}), ("read", {"path": "b"}))
    agent.history[-1]["tool_calls"].pop()
    assert sessions(agent.result("A").reply("Done").wire) == [
        ["user: Read both", "agent: read()=A read()", "agent: Done"]
    ]
