"""Many runs of one prompt, at once or in turn, stay apart, or else say that they could not be told apart."""

import random

import pytest
from msgspec.structs import replace

from tests.support.dialogue import Agent, Wire, documents, sessions

RUNS = 40
MARKS = {
    "metadata": lambda name: {"body": {"metadata": {"rollout": name}}},
    "user": lambda name: {"body": {"user": name}},
    "header": lambda name: {"headers": {"x-acme-conversation-id": name}},
    "thread": lambda name: {"headers": {"thread_id": name}},
    "process": lambda name: {"pid": int(name) + 10},
    "connection": lambda name: {},
}


def rollouts(mark, seed=0):
    """Their histories are the same up to the last result. Each run has a connection of its own."""
    wire, rng = Wire(), random.Random(seed)
    agents = [
        Agent(wire, "Write Action: and wait.", (), **mark(str(n))).user("Fix the bug") for n in range(RUNS)
    ]
    owners = []
    for turn in range(3):
        for number in rng.sample(range(RUNS), RUNS):
            agents[number].reply(f"Action: step {turn}" if turn < 2 else f"Final Answer: {number}")
            agents[number].user("Observation: fine")
            owners.append(number)
    return wire.exchanges, owners


def runs_in(exchanges, owners):
    """For each session, the runs of its calls, and whether it has a doubt."""
    by_time = dict(zip(sorted(one.started_ns for one in exchanges), owners, strict=True))
    found = documents(exchanges)
    steps = [[step for step in one["steps"] if step["source"] == "agent"] for one in found]
    owner = dict(
        zip(sorted(step["timestamp"] for one in steps for step in one), by_time.values(), strict=True)
    )
    return [
        ([owner[step["timestamp"]] for step in one], any("doubts" in step["extra"] for step in one))
        for one in steps
    ]


@pytest.mark.parametrize("mark", MARKS)
def test_any_mark_of_a_run_keeps_equal_histories_apart(mark):
    exchanges, owners = rollouts(MARKS[mark])
    if mark == "connection":
        exchanges = [
            replace(one, connection=str(owner)) for one, owner in zip(exchanges, owners, strict=True)
        ]
    assert sorted(runs for runs, _ in runs_in(exchanges, owners)) == [[n] * 3 for n in range(RUNS)]


def test_runs_that_nothing_tells_apart_keep_their_number_and_say_so():
    found = runs_in(*rollouts(lambda name: {}))
    assert [len(runs) for runs, _ in found] == [3] * RUNS
    assert all(has_doubt for runs, has_doubt in found if len(set(runs)) > 1)


def test_tasks_in_turn_in_one_process_are_told_apart_by_their_metadata():
    wire = Wire()
    for task in range(20):
        agent = Agent(wire, pid=1, body={"metadata": {"task": str(task)}})
        agent.user(f"Solve task number {task}").read("a", "A").reply("Solved")
    assert [one["extra"]["tags"] for one in documents(wire.exchanges)] == [
        {"task": str(n)} for n in range(20)
    ]


def test_metadata_that_changes_along_a_history_parts_nothing():
    agent = Agent(Wire(), pid=1).user("Read both")
    for number in range(3):
        agent.body = {"metadata": {"step": str(number)}}
        agent.read(str(number), "text")
    assert len(documents(agent.wire.exchanges)) == 1


def titled_runs(pid):
    wire = Wire()
    agents = [Agent(wire, pid=pid).user("Why does the build fail?") for _ in range(3)]
    for agent in agents:
        agent.reply(None, ("read", {"path": "log"}))
    for _ in agents:
        Agent(wire, "Name it.", (), pid=pid).user("A title for: Why does the build fail?").reply("Build")
    for agent in agents:
        agent.result("no header").reply("A header file is missing from the image.")
    return wire


@pytest.mark.parametrize("pid", [1, None])
def test_equal_runs_with_equal_answers_each_get_one_title(pid):
    found = sessions(titled_runs(pid))
    assert [[line for line in one if "agent" in line] for one in found] == [
        ["agent: read()=no header", "[side] agent: Build", "agent: A header file is missing from the image."]
    ] * 3


def test_a_judge_that_is_shown_several_runs_does_not_join_them():
    wire, answers = Wire(), [f"The build fails for reason number {number}." for number in range(3)]
    for number, answer in enumerate(answers):
        Agent(wire, body={"metadata": {"run": str(number)}}).user("Why does the build fail?").reply(answer)
    Agent(wire, "You judge.", ()).user("Which is best?\n" + "\n".join(answers)).reply("The second")
    assert len(sessions(wire)) == 4


@pytest.mark.parametrize("seed", range(4))
def test_equal_runs_that_are_told_to_slow_down_are_each_continued_once(seed):
    wire, rng = Wire(), random.Random(seed)
    agents = [
        Agent(wire, "Write Action: and wait for an Observation:", ()).user("Fix it") for _ in range(RUNS)
    ]
    while waiting := [agent for agent in agents if len(agent.history) < 7]:
        agent = rng.choice(waiting)
        if len(agent.history) > 1 and rng.random() < 0.3:
            agent.fail()
        else:
            agent.reply(f"Action: step {len(agent.history)}").user("Observation: fine")
    found = documents(wire.exchanges)
    assert [sum(step["source"] == "agent" for step in one["steps"]) for one in found] == [3] * RUNS
