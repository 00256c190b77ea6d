"""Sub-agents, side calls, hand-offs and compaction, for agents that have no profile."""

import pytest

from tests.support.dialogue import SECOND, Agent, Wire, documents, outline, sessions

QUERY = "What is the release codename?"
TASK_A, TASK_B = "Read the notes and report.", "Read the data and report."
SUMMARY = "The user wants the codename, and the notes gave blue-heron-41."


def worker(wire, **options):
    return Agent(wire, system="You are a worker.", tools=("read", "grep"), **options)


def test_parallel_subagents_are_each_together_after_their_step():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A}), ("task", {"prompt": TASK_B}))
    b = worker(wire).user(f"Your task:\n{TASK_B}\nBe quick.").read("b", "B")
    a = worker(wire).user(TASK_A).read("a", "A")
    b.reply("From B")
    a.reply("From A")
    main.result("From A", "From B").reply("Done")
    assert sessions(wire) == [
        [
            f"user: {QUERY}",
            "agent: task()=From A task()=From B",
            f"[subagent] user: Your task:\n{TASK_B}\nBe quick.",
            "[subagent] agent: read()=B",
            "[subagent] agent: From B",
            f"[subagent] user: {TASK_A}",
            "[subagent] agent: read()=A",
            "[subagent] agent: From A",
            "agent: Done",
        ]
    ]
    parent, second, first = documents(wire.exchanges, kind="conversation")
    references = [
        result["subagent_trajectory_ref"] for result in parent["steps"][2]["observation"]["results"]
    ]
    assert references == [
        [{"session_id": child["session_id"], "trajectory_path": f"{child['session_id']}.json"}]
        for child in (first, second)
    ]


def test_a_background_subagent_stays_in_the_trace_that_started_it():
    wire = Wire()
    main = (
        Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A})).result("Started").reply("Running")
    )
    main.user("Q2").reply("Two")
    worker(wire).user(TASK_A).reply("From A")
    main.user("<task-notification>From A</task-notification>").reply("It is done")
    first, second = map(outline, documents(wire.exchanges, kind="trace"))
    assert first[2:] == [f"[subagent] user: {TASK_A}", "[subagent] agent: From A", "agent: Running"]
    assert second == [
        "user: Q2",
        "agent: Two",
        "context: <task-notification>From A</task-notification>",
        "agent: It is done",
    ]


def test_a_fork_neither_repeats_the_history_nor_answers_for_its_parent():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A}))
    main.fork().result("aborted").user(TASK_A).reply("From A")
    main.result("From A").reply("Done")
    assert sessions(wire) == [
        [
            f"user: {QUERY}",
            "agent: task()=From A",
            f"[subagent] user: {TASK_A}",
            "[subagent] agent: From A",
            "agent: Done",
        ]
    ]


def test_subagents_nest():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A}))
    middle = worker(wire).user(TASK_A).reply(None, ("task", {"prompt": TASK_B}))
    worker(wire).user(TASK_B).reply("Inner")
    middle.result("Inner").reply("Middle")
    main.result("Middle").reply("Outer")
    (lines,) = sessions(wire)
    assert lines[-3:] == ["[subagent] agent: Inner", "[subagent] agent: Middle", "agent: Outer"]
    assert len(documents(wire.exchanges, kind="conversation")) == 3


def test_an_agent_that_runs_wholly_inside_a_tool_of_its_process_is_a_subagent():
    wire = Wire()
    main = Agent(wire, pid=3).user(QUERY).reply(None, ("research", {}))
    worker(wire, pid=3).user("Look around").reply("Found")
    main.result("Found").reply("Done")
    assert sessions(wire)[0][2:4] == ["[subagent] user: Look around", "[subagent] agent: Found"]


def test_a_second_run_is_no_subagent_of_a_tool_that_was_given_the_query():
    wire = Wire()
    runs = [Agent(wire).user(QUERY).reply(None, ("read", {"search": QUERY})) for _ in range(2)]
    for run in runs:
        run.result("R").reply("A")
    assert sessions(wire) == [[f"user: {QUERY}", "agent: read()=R", "agent: A"]] * 2


def test_a_hand_off_stays_on_the_main_thread():
    wire = Wire()
    triage = (
        Agent(wire, system="Route.", tools=("transfer",))
        .user(QUERY)
        .reply(None, ("transfer", {}))
        .result("ok")
    )
    triage.fork(system="Answer.", tools=()).reply("Done")
    assert sessions(wire) == [[f"user: {QUERY}", "agent: transfer()=ok", "agent: Done"]]


def test_agents_that_pass_on_each_others_words_are_one_trace():
    wire = Wire()
    draft, review = "Here is a first draft of the announcement.", "Make the announcement a good deal shorter."
    writer = Agent(wire, system="Write.", tools=()).user(QUERY).reply(draft)
    Agent(wire, system="Review.", tools=()).user(QUERY).user(draft).reply(review)
    writer.user(review).reply("Short.")
    (trace,) = documents(wire.exchanges, kind="trace")
    assert [line for line in outline(trace) if not line.startswith("context")] == [
        f"user: {QUERY}",
        f"agent: {draft}",
        f"agent: {review}",
        "agent: Short.",
    ]


def test_a_title_call_that_comes_first_does_not_come_before_the_query():
    wire = Wire()
    Agent(wire, system="Name it.", tools=()).user(f"Give a title for: {QUERY}").reply("Codename")
    Agent(wire).user(QUERY).reply("Done")
    assert sessions(wire) == [
        [f"user: {QUERY}", f"[side] user: Give a title for: {QUERY}", "[side] agent: Codename", "agent: Done"]
    ]


def test_a_routing_call_belongs_to_the_query_that_it_routes():
    wire = Wire()
    main = Agent(wire).user("First query").reply("One").user("Second query")
    main.fork(system="Pick a model.", tools=()).reply("small")
    main.reply("Two")
    first, second = map(outline, documents(wire.exchanges, kind="trace"))
    assert first == ["user: First query", "agent: One"]
    assert second == ["user: Second query", "[side] user: Second query", "[side] agent: small", "agent: Two"]


def test_one_question_to_two_system_prompts_is_two_sessions():
    wire = Wire()
    for system in ("Be brief.", "Be thorough."):
        Agent(wire, system=system, tools=()).user(QUERY).reply("A")
    assert sessions(wire) == [[f"user: {QUERY}", "agent: A"]] * 2


def test_a_compaction_that_shares_no_message_continues_the_conversation():
    wire = Wire()
    main = Agent(wire).user(QUERY).read("a", "A").reply("One")
    main.fork().user("Summarise the above.").reply(SUMMARY)
    main.history = []
    main.user(f"Earlier: {SUMMARY}").user("Q2").reply("Two")
    assert sessions(wire)[0][3:] == [
        "[side] user: Summarise the above.",
        f"[side] agent: {SUMMARY}",
        f"context: Earlier: {SUMMARY}",
        "user: Q2",
        "agent: Two",
    ]
    conversation, _ = documents(wire.exchanges, kind="conversation")
    assert conversation["steps"][-1]["extra"]["compacted"] is True


def test_a_compaction_in_mid_turn_keeps_the_last_result_and_adds_no_query():
    wire = Wire()
    main = Agent(wire).user(QUERY).read("a", "A")
    main.fork(system="Compress.", tools=()).user("Now.").reply(SUMMARY)
    main.history = []
    main.user(QUERY).user(SUMMARY).user("Carry on.").reply("Done")
    (trace,) = map(outline, documents(wire.exchanges, kind="trace"))
    assert trace[:2] == [f"user: {QUERY}", "agent: read()=A"]
    assert trace[-2:] == [f"context: {SUMMARY}\nCarry on.", "agent: Done"]


def test_a_subagent_can_be_compacted():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A}))
    child = worker(wire).user(TASK_A).read("a", "A")
    child.fork().user("Summarise the above.").reply(SUMMARY)
    child.history = []
    child.user(f"So far: {SUMMARY}").reply("From A")
    main.result("From A").reply("Done")
    threads = [
        document["steps"][0]["extra"]["thread"] for document in documents(wire.exchanges, kind="conversation")
    ]
    assert threads == ["main", "subagent", "side"]
    assert sessions(wire)[0][-2:] == ["[subagent] agent: From A", "agent: Done"]


def test_a_user_who_asks_for_a_summary_is_not_housekeeping():
    wire = Wire()
    Agent(wire).user(QUERY).reply("One").user("Summarise the above.").reply(SUMMARY).user("Thanks").reply(
        "Bye"
    )
    assert len(documents(wire.exchanges, kind="trace")) == 3
    assert len(documents(wire.exchanges, kind="conversation")) == 1


def test_a_plan_that_the_agent_retells_is_a_side_call_and_its_nudge_no_query():
    wire = Wire()
    plan = "First read the notes, and then answer."
    Agent(wire, system="", tools=()).user(f"Make a plan for: {QUERY}").reply(plan)
    Agent(wire).user(QUERY).invent(f"My plan: {plan}").user("Go on.").read("a", "A").reply("Done")
    assert sessions(wire) == [
        [
            f"user: {QUERY}",
            f"context: My plan: {plan}",
            "context: Go on.",
            f"[side] user: Make a plan for: {QUERY}",
            f"[side] agent: {plan}",
            "agent: read()=A",
            "agent: Done",
        ]
    ]


def test_a_subagent_started_from_code_is_found_also_call_by_call():
    wire = Wire()
    main = Agent(wire, tools=()).user(QUERY).reply(f"<code>print(clerk('{TASK_A}'))</code>")
    worker(wire).user(f"Task: {TASK_A}").reply("From A")
    main.user("Observation: From A").reply("Done")
    (session,) = documents(*([exchange] for exchange in wire.exchanges))
    assert outline(session)[2:] == [
        f"[subagent] user: Task: {TASK_A}",
        "[subagent] agent: From A",
        "agent: Done",
    ]


def test_a_prompt_that_the_model_suggested_is_the_users_when_they_try_it():
    wire = Wire()
    Agent(wire, tools=()).user(QUERY).reply(f'Try:\n```\nask("{TASK_A}")\n```')
    worker(wire).user(TASK_A).reply("From A")
    assert sessions(wire)[1] == [f"user: {TASK_A}", "agent: From A"]


def test_a_short_task_starts_a_subagent_only_while_its_tool_runs():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("translate", {"input": "tea"}))
    worker(wire).user("tea").reply("cha")
    main.result("cha").reply("Done")
    worker(wire).user("tea").reply("Later")
    first, second = sessions(wire)
    assert (first[2:4], second) == (
        ["[subagent] user: tea", "[subagent] agent: cha"],
        ["user: tea", "agent: Later"],
    )


def test_a_commit_message_is_a_side_call_and_no_summary():
    wire = Wire()
    edit, message = "I have changed the codename in the notes.", "docs: change the codename in the notes"
    main = Agent(wire, tools=()).user(QUERY).reply(edit)
    Agent(wire, system="Write a commit message.", tools=()).user(f"{QUERY}\n{edit}\n+x").reply(message)
    main.history[:0] = [{"role": "user", "content": "Files"}, {"role": "assistant", "content": "Ok."}]
    wire.now_ns += 20 * SECOND
    main.user(f"Committed as: {message}").invent("Ok.").user("Q2").reply("Two")
    (session,) = documents(wire.exchanges)
    calls = [step["extra"] for step in session["steps"] if step["source"] == "agent"]
    assert [(call["thread"], "compacted" in call) for call in calls] == [
        ("main", False),
        ("side", False),
        ("main", False),
    ]


@pytest.mark.parametrize("has_history", [True, False])
def test_a_keeper_of_notes_that_has_tools_is_a_side_call_in_any_wording(has_history):
    wire = Wire()
    main = Agent(wire)
    for query, answer in ((QUERY, SUMMARY), ("And when does it ship?", "It ships on Monday.")):
        main.user(query).reply(answer)
        setup = {"system": "Keep the diary.", "tools": ("note",)}
        keeper = (
            main.fork(**setup).user("Go.") if has_history else Agent(wire, **setup).user(f"{query} {answer}")
        )
        keeper.reply(None, ("note", {"text": "x"})).result("Saved").reply("Noted")
        wire.now_ns += 20 * SECOND
    for batches in ([wire.exchanges], [[exchange] for exchange in wire.exchanges]):
        traces = documents(*batches, kind="trace")
        threads = [
            [step["extra"]["thread"] for step in one["steps"] if step["source"] == "agent"] for one in traces
        ]
        assert threads == [["main", "side", "side"]] * 2


def test_a_text_agents_colleague_is_a_subagent():
    wire = Wire()
    action = f'Action: delegate\nAction Input: {{"task": "{TASK_A}"}}'
    main = Agent(wire, tools=()).user(QUERY).reply(action)
    Agent(wire, system="You help.", tools=()).user(f"Job: {TASK_A}\nFor: {QUERY}").reply("From A")
    main.history[-1]["content"] += "\nObservation: From A"
    main.reply("Final Answer: Done")
    assert sessions(wire)[0][-2:] == ["[subagent] agent: From A", "agent: Final Answer: Done"]


def threads(wire):
    """Of each call of the one session, however the calls were stored."""
    (session,) = documents(wire.exchanges)
    assert [session] == documents(*([exchange] for exchange in wire.exchanges))
    return [step["extra"]["thread"] for step in session["steps"] if step["source"] == "agent"]


def test_a_subagent_may_have_its_parents_tools_and_a_wrapped_task():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A}))
    Agent(wire, system="You help.").user(f"It is noon.\n{TASK_A}").reply("From A")
    main.result("From A").reply("Done")
    assert threads(wire) == ["main", "subagent", "main"]


def test_a_title_for_a_subagents_task_is_a_side_call():
    wire = Wire()
    main = Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A}))
    Agent(wire, system="Name it.", tools=()).user(f"A title for: {TASK_A}").reply("Notes")
    worker(wire).user(TASK_A).reply("From A")
    main.result("From A").reply("Done")
    assert sorted(threads(wire)) == ["main", "main", "side", "subagent"]


def test_a_background_subagents_report_in_any_wording_is_no_query():
    wire = Wire()
    main = (
        Agent(wire).user(QUERY).reply(None, ("task", {"prompt": TASK_A})).result("Started").reply("Running")
    )
    worker(wire).user(TASK_A).reply(SUMMARY)
    main.user(f"Just in: {SUMMARY} Pass it on.").reply("Done")
    assert len(documents(wire.exchanges, kind="trace")) == 1


def test_a_memory_keeper_is_a_side_call_and_so_is_a_summary_that_the_agent_goes_on_without():
    wire = Wire()
    keeper = Agent(wire, system="You manage memories.", tools=("add",)).user(QUERY).reply(None, ("add", {}))
    agent = Agent(wire).user(QUERY).reply("One")
    keeper.result("Saved").reply("Noted")
    Agent(wire, system=f"Summarise this.\nUser: {QUERY}\nAssistant: One", tools=()).user("Go.").reply("Short")
    assert threads(wire) == ["side", "main", "side", "main"]
    assert "a stage of the work" in documents(wire.exchanges)[0]["steps"][-1]["extra"]["doubts"][0]
    agent.user("And then?").reply("Two")
    assert threads(wire) == ["side", "main", "side", "side", "main"]


def test_a_system_message_that_alone_answers_a_piece_of_code_is_its_result():
    wire = Wire()
    agent = Agent(wire).user(QUERY).reply("```shell\nls\n```")
    agent.history.append({"role": "system", "content": "notes.txt"})
    agent.reply("Done")
    assert sessions(wire)[0][1] == "agent: ```shell\nls\n``` =notes.txt"


def test_more_work_for_a_subagent_is_in_the_trace_that_asked_for_it():
    wire = Wire()
    lead, worker = Agent(wire, tools=("ask",)), Agent(wire, "Work.", ("grep",))
    for query, task in (
        (QUERY, "Search the notes for the codename"),
        ("And the date?", "Now search for the date"),
    ):
        lead.wait().user(query).reply(None, ("ask", {"prompt": task}))
        worker.user(task).reply("Found")
        lead.result("Found").reply("Here it is")
    _, second = documents(wire.exchanges, kind="trace")
    assert outline(second)[2:4] == ["[subagent] user: Now search for the date", "[subagent] agent: Found"]


def test_a_summary_whose_call_was_missed_still_continues_its_conversation():
    agent = Agent(Wire(), headers={"user-agent": "claude-cli/2.1.0", "x-claude-code-session-id": "one"})
    agent.user(QUERY).read("a", "A").reply("One").wait().history.clear()
    agent.user("This session is being continued from a previous one.").user("Go on").reply("Two")
    (conversation,) = documents(agent.wire.exchanges, kind="conversation")
    assert conversation["steps"][-1]["extra"]["compacted"]
    assert not any("abandoned" in step["extra"] for step in conversation["steps"])


def test_a_subagent_may_have_a_session_id_that_does_not_name_its_parent():
    lead = Agent(wire := Wire(), headers={"x-thread-id": "one"}).user(QUERY)
    lead.reply(None, ("ask", {"prompt": "Search the notes for the codename"}))
    Agent(wire, "Work.", headers={"x-thread-id": "two"}).user("Search the notes for the codename").reply(
        "Found"
    )
    lead.result("Found").reply("Here it is")
    assert threads(wire) == ["main", "subagent", "main"]


def test_a_title_stays_with_its_query_when_a_compaction_restates_that():
    headers = {"originator": "codex_exec", "session-id": "one"}
    agent = (
        Agent(wire := Wire(), headers=headers).user(query := "Why does the build fail?").reply("A header.")
    )
    title = headers | {"x-codex-turn-metadata": '{"thread_source": "thread_title"}'}
    Agent(wire, "You name tasks.", (), title).user(f"Make a title for this:\n{query}").reply("Build")
    agent.user("Which one?").reply("The first.").history.clear()
    agent.system += " The history was compacted."
    agent.user(query).user("Another language model started to solve this problem. It found a header.")
    agent.user("Mend it.").reply("Done.")
    assert [line for line in sessions(wire)[0] if "agent:" in line] == [
        "agent: A header.",
        "[side] agent: Build",
        "agent: The first.",
        "agent: Done.",
    ]
