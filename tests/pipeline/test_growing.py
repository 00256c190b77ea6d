"""A session that grows call by call gives the same answers as one that is derived whole, at a constant cost."""

import random
from collections import Counter
from contextlib import closing

import pytest

from tests.support.dialogue import SECOND, START_NS, Agent, Wire, tokens
from tests.support.growing import Onlooker, assert_growing_equals_whole, record
from witty_insight.insights.tokens import Prompts
from witty_insight.model.exchange import Exit, Miss
from witty_insight.model.finding_kinds import KINDS
from witty_insight.pipeline import session
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.store import steps
from witty_insight.store.database import Database

ACTS = ("read", "same", "error", "large", "fail", "cut", "tasks", "fork", "uncounted", "query", "new prompt")


def act(agent, name, rng):
    wire, usage = agent.wire, tokens(rng.randrange(5000, 9000), rng.choice([0, 4000]))
    if name == "same":
        for _ in range(rng.randint(2, 5)):
            agent.read("same", "as before", usage=usage)
    elif name == "fail":
        for _ in range(rng.randint(1, 4)):
            agent.fail(*rng.choice([(429, "Slow down"), (400, "The prompt is too long")]))
    elif name == "tasks":
        tasks = [f"Look into the {wire.new_id('task')}" for _ in range(2)]
        agent.reply(None, *(("task", {"prompt": task}) for task in tasks), usage=usage)
        workers = [Agent(wire, "Work.", ("grep",), pid=1).user(task) for task in tasks]
        for worker in rng.choices(workers, k=6):
            worker.read("b", rng.choice(["B", "Error: no b"]))
        for worker in workers:
            worker.reply("Found")
        agent.result("Found", "Found")
    elif name == "fork":
        agent.reply(wire.new_id("answer"), usage=usage).fork().user("Suggest what comes next.").reply("More")
        agent.user(wire.new_id("query"))
    elif name in ("query", "cut"):
        agent.reply(wire.new_id("answer"), usage=usage, finish="length" if name == "cut" else None)
        agent.user(wire.new_id("query"))
    else:
        agent.system = wire.new_id("You read the files") if name == "new prompt" else agent.system
        result = {"error": "Error: no such file", "large": "word " * 9000}.get(name, wire.new_id("text"))
        agent.read(
            wire.new_id("file"), result, usage={"prompt_tokens": None} if name == "uncounted" else usage
        )


def eventful_run(seed):
    rng, agent = random.Random(seed), Agent(Wire(), pid=1).user("Read the files")
    agent.model = "gpt-4.1"
    for name in rng.sample(ACTS, len(ACTS)):
        act(agent, name, rng)
    facts = list(agent.reply("Done").wire.exchanges)
    process = facts[0].process
    for at in rng.sample(range(1, len(facts)), 2):
        facts.insert(
            at, Miss(at_ns=START_NS + at * SECOND, process=rng.choice([process, None]), note=f"Lost {at}.")
        )
    # Calls are stored as they end, which is not always the order in which they began.
    at = rng.randrange(1, len(facts) - 1)
    facts[at : at + 2] = facts[at + 1], facts[at]
    return [*facts, Exit(pid=1, started_ns=START_NS, at_ns=agent.wire.now_ns + SECOND, status=3)]


@pytest.mark.parametrize("seed", range(8))
def test_every_answer_is_the_same_as_for_the_whole(seed, tmp_path):
    whole = assert_growing_equals_whole(eventful_run(seed), tmp_path / "store.db")
    assert len({one.kind for one in whole["findings"]}) > len(KINDS) / 2
    assert not whole["groups"][0][0].complete


def test_the_work_for_one_more_call_does_not_grow_with_its_session(tmp_path, monkeypatch):
    work = Counter()

    def count(owner, name):
        sound = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (work.update([name]), sound(*given))[1])

    for place in ((session, "call_steps"), (steps, "_dictionary"), (Prompts, "add")):
        count(*place)
    agent, costs = Agent(Wire(), pid=1).user("Read the files"), []
    with closing(Ingest(tmp_path / "store.db")) as ingest, open_store(tmp_path / "store.db") as store:
        record(ingest, *agent.read("first", "text").wire.exchanges)
        onlooker = Onlooker(store, store.sessions()[0].id)
        for number in range(20):
            work.clear()
            rows, first = ingest._database._connection.total_changes, len(agent.wire.exchanges)
            for name in ("read", "error", "query", "same", "tasks", "query"):
                act(agent, name, random.Random(1))
            for exchange in agent.wire.exchanges[first:]:
                record(ingest, exchange)
                onlooker.look()
                assert store.sessions()[0].calls > number
            costs.append(work + Counter(rows=ingest._database._connection.total_changes - rows))
    assert costs[1].keys() == {"call_steps", "_dictionary", "add", "rows"}
    assert costs[-1] == pytest.approx(costs[1], rel=0.1)
    assert onlooker.starts == 1


def test_steps_refer_to_their_text_and_do_not_hold_it_again(tmp_path):
    rng, agent = random.Random(0), Agent(Wire(), system=random.Random(1).randbytes(20_000).hex(" ", 2))
    for number in range(20):
        agent.user(rng.randbytes(2000).hex(" ", 2)).read(str(number), rng.randbytes(10_000).hex(" ", 2))
        agent.reply(rng.randbytes(2000).hex(" ", 2))
    with Ingest(tmp_path / "store.db") as ingest:
        ingest.add(agent.wire.exchanges)
    with closing(Database(tmp_path / "store.db", create=False)) as database:
        query = "SELECT sum(length(data)) FROM {}"
        sizes = [database.execute(query.format(name)).fetchone()[0] for name in ("derived_steps", "pieces")]
    assert sizes[0] < sizes[1] / 10
