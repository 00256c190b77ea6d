import json

import pytest

from tests.support.commands import answer, witty
from tests.support.dialogue import START_NS, Agent, Wire, tokens
from tests.support.fleet import record
from witty_insight.insights.run_endings import figures_of
from witty_insight.model.exchange import Exit
from witty_insight.model.filters import Filters
from witty_insight.paths import default_place
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store

GATE = ("compare", "side=base", "side=new", "--by", "task")


def run(wire, side, task, prompt=1000, model="gpt-4.1", **more):
    agent = Agent(wire, wire.new_id("system"), body={"metadata": {"side": side, "task": task, **more}})
    agent.model = model
    return agent.user(wire.new_id("query")).reply("Done", usage=tokens(prompt) | {"completion_tokens": 0})


def test_pairs_have_means_and_the_totals_leave_out_what_has_no_partner():
    wire = Wire()
    for side, task, prompt, score in (
        *(("base", "t10", prompt, 1) for prompt in (400, 600, 2000)),
        ("new", "t10", 1500, 1),
        ("base", "t2", 2000, 1),
        ("new", "t2", 1800, 0),
        ("base", "old", 50_000, 1),
        ("new", "fresh", 70_000, 1),
    ):
        run(wire, side, task, prompt, score=score)
    run(wire, "new", None)
    record(wire.exchanges)
    found = answer(*GATE)
    assert [(pair["key"], pair["worse"]) for pair in found["pairs"]] == [
        ("t2", ["score"]),
        ("t10", ["cost", "tokens"]),
    ]
    assert [found["totals"]["total_tokens"][side] for side in "ab"] == [3000, 3300]
    assert (found["only_a"], found["only_b"], len(found["untagged"])) == (["old"], ["fresh"], 1)
    assert found["scores"]["score"]["change"] == -0.5
    assert "Got worse: t2, t10\nOnly in A: old\nOnly in B: fresh" in witty(*GATE).stdout
    assert "B has none with task=old" in witty(*GATE, "--max-increase", "cost=10", status=1).stderr
    witty("tag", answer("list", "--tag", "task=old")[0]["id"], "--remove", "side")
    assert "runs without the tag task: 1 of B's" in witty(*GATE, "--max-increase", "cost=10", status=1).stderr
    witty("tag", *found["untagged_b"], "side=base")
    witty(*GATE, "--max-increase", "cost=10", "--max-increase", "CALLS=0%")
    failed = witty(*GATE, "--max-increase", "tokens=9.9", "--json", status=1)
    assert "tokens: up 10.0%, past the limit of 9.9%" in failed.stderr and json.loads(failed.stdout)


@pytest.mark.parametrize("unknown", ["base", "new"])
@pytest.mark.parametrize("is_partial", [True, False])
def test_a_cost_that_is_not_wholly_known_is_not_cheaper_and_passes_no_gate(unknown, is_partial):
    wire = Wire()
    for side in ("base", "new"):
        agent = run(
            wire,
            side,
            "t",
            1 if side == unknown else 9000,
            "gpt-4.1" if is_partial or side != unknown else "own",
        )
        agent.model = "own" if side == unknown else agent.model
        agent.user("More").reply("Done again")
    record(wire.exchanges)
    for words in (GATE, ("compare", *(session["id"] for session in answer("list")))):
        failed = witty(*words, "--max-increase", "cost=1000000", status=1)
        assert "cost: not known for every call" in failed.stderr
        assert [line.split()[-1] for line in failed.stdout.splitlines() if line.startswith("cost")] == [
            "unknown"
        ]
        witty(*words, "--max-increase", "calls=0")


def test_a_few_costly_or_failed_tries_show_in_the_means():
    wire = Wire()
    for side, prompts, rewards in (("base", [1000] * 3, "111"), ("new", [1000, 1000, 7000], "110")):
        for prompt, reward in zip(prompts, rewards, strict=True):
            run(wire, side, "t", prompt, reward=reward)
    record(wire.exchanges)
    assert answer(*GATE)["scores"]["reward"]["b"] == pytest.approx(2 / 3)
    assert "cost: up 200.0%" in witty(*GATE, "--max-increase", "cost=10", status=1).stderr
    witty(*GATE, "--max-increase", "cost=10", "--max-increase", "cost=1000", status=1)
    assert "MEAN OF A RUN" in witty("compare", "side=base", "side=new").stdout


def test_a_run_that_dies_is_worse_and_not_cheaper():
    wire = Wire()
    run(wire, "base", "t", reward=1).user("More").reply("Done again")
    run(wire, "new", "t").user("More").fail(500)
    record(wire.exchanges)
    assert answer(*GATE)["pairs"][0]["worse"] == ["reward", "died"]
    assert "runs that died: 100.0%" in witty(*GATE, "--max-increase", "cost=10", status=1).stderr


LAST_CALLS = {
    "answer": lambda agent: agent.reply("Done"),
    "tool": lambda agent: agent.reply(None, ("read", {"path": "b"})),
    "new tool": lambda agent: agent.reply(None, ("build", {})),
    "submit": lambda agent: agent.reply(None, ("submit", {})),
    "cancelled": lambda agent: agent.stop("Let me"),
}
CLEAN, TERMINATED, UNKNOWN = {"status": 0}, {"signal": 15}, None


@pytest.mark.parametrize(
    ("base", "new", "end", "complaint"),
    [
        ("answer", "tool", TERMINATED, "runs that died"),
        ("answer", "tool", CLEAN, "runs that died"),
        ("answer", "tool", UNKNOWN, "runs that died"),
        ("answer", "new tool", TERMINATED, "runs that died"),
        ("answer", "cancelled", CLEAN, "runs that died"),
        ("submit", "tool", {"status": 143}, "runs that died"),
        ("tool", "tool", TERMINATED, "runs that died"),
        ("tool", "tool", UNKNOWN, "runs that may have died"),
        ("submit", "new tool", UNKNOWN, "runs that may have died"),
        ("answer", "answer", TERMINATED, ""),
        ("answer", "answer", UNKNOWN, ""),
        ("answer", "submit", CLEAN, ""),
        ("submit", "submit", TERMINATED, ""),
        ("submit", "submit", UNKNOWN, ""),
        ("tool", "tool", CLEAN, ""),
    ],
    ids=str,
)
def test_a_run_that_is_cut_off_before_it_has_finished_passes_no_gate(base, new, end, complaint):
    wire, exits = Wire(), []
    for pid, side, last, how in ((1, "base", base, CLEAN), (2, "new", new, end)):
        agent = Agent(wire, wire.new_id("system"), pid=pid, body={"metadata": {"side": side, "task": "t"}})
        LAST_CALLS[last](agent.user(wire.new_id("query")).read("a", "A"))
        exits += [Exit(pid=pid, started_ns=START_NS, at_ns=agent.wait().wire.now_ns, **how)] if how else []
    record([*wire.exchanges, *exits])
    assert complaint in witty(*GATE, "--max-increase", "calls=0", status=int(bool(complaint))).stderr


def test_a_cost_whose_known_part_is_past_the_limit_is_worse():
    wire = Wire()
    run(wire, "base", "t")
    agent = run(wire, "new", "t", 2000)
    agent.model = "own"
    agent.user("More").reply("Done again")
    record(wire.exchanges)
    assert "cost" in answer(*GATE)["pairs"][0]["worse"]
    assert "cost: up at least 100.0%" in witty(*GATE, "--max-increase", "cost=10", status=1).stderr


def test_a_gate_that_compares_nothing_fails():
    wire = Wire()
    run(wire, "base", "a")
    record(wire.exchanges)
    assert "no session has the tag side=new" in witty(*GATE, status=1).stderr
    run(wire, "new", "b")
    record(wire.exchanges)
    assert "no value of the tag task is in both" in witty(*GATE, "--max-increase", "cost=5", status=1).stderr
    witty("compare", "side=base", "side=new", "--max-increase", "cost=0")
    witty(*GATE, "--max-increase", "money=5", status=2)


def test_a_repeated_command_does_not_move_the_first_divergence():
    wire = Wire()
    for commands in (["test", "right", "test"], ["test", "wrong", "test", "right", "test"]):
        agent = Agent(wire, headers={"x-session-id": wire.new_id("run")}).user("Fix it")
        for command in commands:
            agent.read(command, "output")
    record(wire.exchanges)
    first = answer("compare", *(session["id"] for session in answer("list")))["first_divergence"]
    assert (first["b"]["step_id"], first["differences"]) == (4, ["only_b"])


def test_it_shows_how_prompts_and_results_differ():
    wire = Wire()
    for word in ("brief", "thorough"):
        Agent(wire, "x" * 500 + f" Be {word}.").user("Q").read("a", "y" * 500 + f" {len(word)} passed").reply(
            "Done"
        )
    record(wire.exchanges)
    lines = witty("compare", *(session["id"] for session in answer("list"))).stdout.splitlines()
    for start, end in (
        ("A system prompt", "Be brief."),
        ("B system prompt", "Be thorough."),
        ("B results", "8 passed"),
    ):
        assert any(line.strip().startswith(start) and line.endswith(end) for line in lines)


def scored(base, new):
    """Takes the rewards of each task's tries, such as "110"."""
    wire = Wire()
    for side, tasks in (("base", base), ("new", new)):
        for task, rewards in enumerate(tasks):
            for reward in rewards:
                run(wire, side, f"t{task}", **({"Reward": reward} if reward != "?" else {}))
    record(wire.exchanges)


@pytest.mark.parametrize(
    ("base", "new", "most", "complaint", "verdict"),
    [
        (["11"] * 12, ["00"] * 12, 0.1, "reward: down 1, and at least", "B is lower by more than chance."),
        (["11"] * 12, ["00"] * 12, 0.9, "over half of its scale", "B is lower by more than chance."),
        (["1"] * 30, ["0"] * 9 + ["1"] * 21, 0.2, "", "B is lower by more than chance."),
        *(
            (["1"] * tasks, ["0"] * 6 + ["1"] * (tasks - 6), 0.02, "beyond chance, past", "B is lower by")
            for tasks in (6, 8, 10)
        ),
        (["1"] * 8, ["0"] * 3 + ["1"] * 5, 0.02, "too few tasks to check the limit", "too few tasks"),
        (["00"] * 12, ["11"] * 12, 0, "", "B is higher by more than chance."),
        (["11"] * 12, ["11"] * 11 + ["00"], 0, "", "The difference is within chance. These 12 tasks"),
        (["1" * 9] * 3, ["0" * 9] * 3, 0.1, "too few tasks to check the limit", "too few tasks"),
        (["1"] * 3, ["1"] * 3, 0, "", "too few tasks"),
        (["11"] * 8, ["11"] * 7 + ["1?"], 0.5, "runs without a number for reward: 1", "leaves out 1 run"),
        (["1"] * 8, ["?"] * 8, 0.5, "reward: no pair has it", ""),
        (["1"] * 8, ["1"] * 7, 0.5, "B has none with task=t7", "too few tasks"),
    ],
)
def test_a_drop_fails_if_it_is_beyond_chance_or_cannot_be_judged(base, new, most, complaint, verdict):
    scored(base, new)
    done = witty(*GATE, "--max-drop", f"REWARD={most}", status=int(bool(complaint)))
    assert complaint in done.stderr and verdict in done.stdout
    witty(*GATE, "--max-drop", "reward=5%", status=2)


def test_a_task_counts_once_however_often_it_was_tried():
    scored(["1" * 8, "0", "01"], ["1", "1", "11"])
    found = answer(*GATE)["statistics"]["reward"]
    assert (found["unit"], found["units"], found["a"]["mean"], found["change"]["mean"]) == (
        "task",
        3,
        0.5,
        0.5,
    )
    assert "name its tag with --by" in witty(*GATE[:3]).stderr


def test_the_index_gives_what_the_steps_give():
    wire = Wire()
    Agent(wire, "A.", pid=1).user("One").read("a", "A").reply(None, ("submit", {}))
    Agent(wire, "B.", pid=2).user("Two").read("b", "B").fail(500)
    with Ingest(default_place()) as ingest:
        for fact in [*wire.exchanges, Exit(pid=1, started_ns=START_NS, at_ns=wire.now_ns, signal=9)]:
            ingest.add([fact])
            ingest.derive()
    with open_store(default_place()) as store:
        expected = [figures_of(store.trajectory("session", one.id)) for one in store.sessions()]
        assert store._figures(Filters()) == expected
    assert [(one.ending.has_failed, one.ending.awaited_tools) for one in expected] == [
        (True, ("submit",)),
        (True, ()),
    ]
