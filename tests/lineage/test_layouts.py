"""Requests that lay out their history in some other way than turn after turn."""

import json

import pytest

from tests.support.dialogue import Agent, Wire, documents, outline, sessions

QUERY, LATER = "Why does the nightly build fail?", "And who broke it in the first place?"
ANSWER, VERDICT = "A header file is missing from the image.", "It was the commit that slimmed the image down."


def play(agent):
    agent.user(QUERY).read("build.log", "no such header").read("Dockerfile", "FROM slim").reply(ANSWER)
    return agent.wait().user(LATER).read("history", "slim it").reply(VERDICT).wire


PLAYED = [
    f"user: {QUERY}",
    "agent: read()=no such header",
    "agent: read()=FROM slim",
    f"agent: {ANSWER}",
    f"user: {LATER}",
    "agent: read()=slim it",
    f"agent: {VERDICT}",
]


def turns(history):
    found = []
    for message in history:
        found.append([message]) if message["role"] != "tool" else found[-1].append(message)
    return found


def newest_first(history):
    return history[::-1]


def newest_turn_first(history):
    return [message for turn in turns(history)[::-1] for message in turn]


def query_last(history):
    at = max(at for at, message in enumerate(history) if message["role"] == "user")
    return [*history[:at], *history[at + 1 :], history[at]]


def queries_first(history):
    return sorted(history, key=lambda message: message["role"] != "user")


@pytest.mark.parametrize("arrange", [newest_first, newest_turn_first, query_last, queries_first])
def test_a_reordered_history_reads_like_one_in_order(arrange):
    class Reordering(Agent):
        def request(self):
            request = super().request()
            return request | {"messages": [request["messages"][0], *arrange(self.history)]}

    assert sessions(play(Reordering(Wire()))) == [PLAYED]


def asked_alone(wire, prompt, reply, system="You solve tasks.", tools=()):
    Agent(wire, system, tools).user(prompt).reply(reply)


def test_a_scratchpad_is_one_conversation_with_its_results():
    wire, pad = Wire(), f"Use Action: and wait for an Observation:\nQuestion: {QUERY}\n"
    for name in ("log", "image"):
        asked_alone(wire, pad, action := f"I should look at the {name} of the build.\nAction: open {name}")
        pad += f"{action}\nObservation: the {name} lacks a header\n"
    asked_alone(wire, pad, f"Final Answer: {ANSWER}")
    ((query, *steps),) = sessions(wire)
    assert QUERY in query
    assert [step.partition(" =")[2] for step in steps] == [
        "Observation: the log lacks a header",
        "Observation: the image lacks a header",
        "",
    ]


def test_a_flattened_chat_has_a_trace_for_each_query():
    wire = Wire()
    asked_alone(wire, chat := f"The chat so far, oldest first.\nUser: {QUERY}", ANSWER)
    Agent(wire).wait()
    asked_alone(wire, f"{chat}\nAssistant: {ANSWER}\nUser: {LATER}", VERDICT)
    _, second = documents(wire.exchanges, kind="trace")
    assert outline(second) == [f"user: User: {LATER}", f"agent: {VERDICT}"]
    assert len(documents(wire.exchanges, kind="conversation")) == 1


def test_a_state_that_is_rendered_anew_is_one_trace_with_a_doubt():
    wire = Wire()
    for page in ("Home", "Builds", "Build 12"):
        state = f"<user_request>{QUERY}</user_request>\n<page>\n{page}\n</page>"
        asked_alone(wire, state, json.dumps({"action": [{"click": len(page)}]}))
    (trace,) = documents(wire.exchanges, kind="trace")
    assert [step["source"] for step in trace["steps"]].count("user") == 1
    assert "doubts" in trace["steps"][-1]["extra"]


def test_the_stages_of_a_pipeline_are_one_trace_with_one_query():
    wire, plan = Wire(), "First read the log of the build, then the image's file."
    asked_alone(wire, QUERY, plan, "You plan.")
    Agent(wire, "You act.").user(f"Task: {QUERY}\nPlan: {plan}").read("log", "no header").reply(ANSWER)
    asked_alone(wire, f"Write this up for the team: {ANSWER}", "Dear team", "You write.")
    (trace,) = documents(wire.exchanges, kind="trace")
    assert [line for line in outline(trace) if line.startswith(("user", "["))] == [f"user: {QUERY}"]


def test_a_summary_that_quotes_a_pending_tool_call_is_no_subagent():
    agent = Agent(wire := Wire()).user(QUERY).read("log", "no header")
    agent.reply(None, ("read", {"path": (task := "Look through all files of the image")}))
    told = f"Summarise this work.\nUser: {QUERY}\nTool call: read\n{task}\nResult: FROM slim"
    asked_alone(wire, told, summary := "The log names a header, and the image is slim.", "You summarise.")
    agent.history = []
    agent.user(f"The work so far: {summary}").reply(ANSWER)
    (session,) = documents(wire.exchanges)
    calls = [step["extra"] for step in session["steps"] if step["source"] == "agent"]
    assert [call["thread"] for call in calls] == ["main", "main", "side", "main"]
    assert len({call["trace_id"] for call in calls}) == 1


@pytest.mark.parametrize(("query", "quoted"), [(QUERY, ANSWER), ("hi", "hi")])
def test_a_title_of_a_reply_or_of_a_very_short_query_is_a_side_call(query, quoted):
    Agent(wire := Wire()).user(query).reply(ANSWER)
    asked_alone(wire, f"Give a title to this:\n{quoted}", "The build", "You name chats.")
    assert [line for line in sessions(wire)[0] if "[side]" in line][-1] == "[side] agent: The build"


def test_a_history_that_is_handed_back_after_a_transfer_is_one_conversation():
    first = Agent(wire := Wire(), "You triage.", ("transfer_to_builds",)).user(QUERY)
    first.reply(None, ("transfer_to_builds", {})).result("Transferred")
    second = first.fork(system="You know builds.", tools=("read", "transfer_back"))
    second.read("log", "no header").reply(None, ("transfer_back", {})).result("Transferred")
    second.fork(system=first.system, tools=first.tools).reply(ANSWER)
    (conversation,) = documents(wire.exchanges, kind="conversation")
    assert outline(conversation)[-2:] == ["agent: transfer_back()=Transferred", f"agent: {ANSWER}"]


@pytest.mark.parametrize("later", ["Is it raining in {} today?", "{} is nice, but is it raining there?"])
def test_a_later_run_that_names_an_earlier_argument_is_no_subagent(later):
    city = "San Francisco, California"
    Agent(wire := Wire(), tools=("weather",)).user("What should I wear?").reply(
        None, ("weather", {"city": city})
    )
    Agent(wire, "You chat.", ()).user(later.format(city)).reply("No")
    assert len(sessions(wire)) == 2


def test_a_prompt_that_asks_for_a_better_answer_is_kept_whole():
    asked_alone(wire := Wire(), QUERY, ANSWER)
    again = f"{QUERY}\nYour last answer failed its check, because it names no file and no commit.\n{ANSWER}"
    asked_alone(wire, again, VERDICT)
    assert sessions(wire) == [
        [f"user: {QUERY}", f"agent: {ANSWER}", f"context: {again}", f"agent: {VERDICT}"]
    ]


def test_a_turn_that_is_folded_into_one_message_keeps_each_result_once():
    agent = Agent(Wire(), "Write Action: and wait for an Observation:", ()).user(QUERY)
    agent.reply("Action: open log").user("Observation: no header").reply(f"Final Answer: {ANSWER}").wait()
    agent.history[1:] = []
    agent.invent(f"Action: open log\nObservation: no header\nFinal Answer: {ANSWER}").user(LATER).reply(
        VERDICT
    )
    assert sessions(agent.wire)[0][1:4] == [
        "agent: Action: open log =Observation: no header",
        f"agent: Final Answer: {ANSWER}",
        f"user: {LATER}",
    ]


@pytest.mark.parametrize("pid", [1, None])
def test_samples_that_one_call_gathers_are_one_trace_with_one_query(pid):
    wire, samples = Wire(), [f"The build fails for reason number {number}." for number in range(3)]
    for sample in samples:
        Agent(wire, tools=(), pid=pid).user(QUERY).reply(sample)
    Agent(wire, "You judge.", (), pid=pid).user("Which is best?\n" + "\n".join(samples)).reply("The second")
    (trace,) = documents(wire.exchanges, kind="trace")
    assert [line for line in outline(trace) if line.startswith("user")] == [f"user: {QUERY}"]


def test_a_request_to_repair_a_reply_is_no_query():
    agent = Agent(Wire(), tools=()).user("Extract the invoice").reply('{"total": "1,200"}')
    agent.user("1 validation error for Invoice: total is no number").reply('{"total": 1200}')
    assert len(documents(agent.wire.exchanges, kind="trace")) == 1


def test_a_chair_whose_history_has_the_teams_words_keeps_one_conversation():
    chair = Agent(wire := Wire(), "You pick a speaker.", ()).user(QUERY)
    for speaker, words in (("You write.", ANSWER), ("You check.", VERDICT)):
        chair.user("Decide who speaks next.").reply(f"Next is the one who says: {speaker}").invent(words)
        Agent(wire, speaker).user(QUERY).reply(words)
    chair.user("Decide who speaks next.").reply("Nobody")
    (trace,) = documents(wire.exchanges, kind="trace")
    assert len({step["extra"]["conversation_id"] for step in trace["steps"]}) == 3
