"""How a store slows down as it grows."""

import json
import random
from contextlib import closing
from functools import partial
from itertools import count as numbers

from bench.pairs import check, compared, interleave, measure, row, timed
from tests.support.dialogue import SECOND, START_NS, Agent, Wire, tokens
from tests.support.product import WITTY_INSIGHT, bare_environment
from witty_insight.pipeline.ingest import Ingest

CALLS_A_SESSION = 20
WORDS = [f"word{number}" for number in range(20_000)]


def run(number):
    rng, wire = random.Random(number), Wire(str(number), START_NS + number * 600 * SECOND)
    agent = Agent(wire, headers={"user-agent": f"agent{number % 5}/1"}).user(f"Query {number}")
    agent.model = ("gpt-4.1", "gpt-4.1-mini", "in-house")[number % 3]
    for step in range(CALLS_A_SESSION - 1):
        agent.read(f"file{step}", " ".join(rng.choices(WORDS, k=40)), usage=tokens(2000, 1500))
    return agent.reply(f"needle{number} found").wire.exchanges


def ask(db, *words):
    cost = measure([*WITTY_INSIGHT, *words, "--db", db], bare_environment(db.parent))
    check(len(cost.stdout.splitlines()) > 1, f"{words} found nothing")
    return cost


def calls_in(db):
    cost = measure([*WITTY_INSIGHT, "usage", "--json", "--db", db], bare_environment(db.parent))
    return sum(found["calls"] for found in json.loads(cost.stdout))


def filled(folder, sizes):
    stores = {size // CALLS_A_SESSION + 1: folder / f"{size}.db" for size in (size - 1 for size in sizes)}
    committing, answering = [], []
    for sessions, db in stores.items():
        with closing(Ingest(db, summarise=False)) as ingest:
            costs = [timed(partial(ingest.add, run(number))) for number in range(sessions)]
        committing.append(f"{sum(cost.wall for cost in costs):.3g} s")
        answering.append(f"{ask(db, 'usage').wall:.3g} s")
        check(calls_in(db) == sessions * CALLS_A_SESSION, "calls")
    row(f"Committing {sizes[0]:,} and {sizes[1]:,} calls: wall", *committing, "", "")
    row("The first `usage`, which derives them all: wall", *answering, "", "")
    return stores


def asked(stores, words, count):
    return interleave(*(lambda db=db: ask(db, *words) for db in stores.values()), count)


def million(folder, count, scaled):
    stores = filled(folder, sizes := (scaled(10_000), scaled(1_000_000)))
    for words in (["list"], ["export", "session", "last"]):
        compared(
            f"`{words[0]}` with {sizes[1]:,} calls stored, against {sizes[0]:,}: wall",
            asked(stores, words, count),
            "wall",
            most=2,
        )
    following = {db: numbers(sessions) for sessions, db in stores.items()}

    def record(db):
        exchanges = [exchange for _ in range(5) for exchange in run(next(following[db]))]
        with Ingest(db) as ingest:
            cost = timed(lambda: [(ingest.add([exchange]), ingest.derive()) for exchange in exchanges])
            check(ingest.summary().calls == len(exchanges), "calls")
        return cost

    pairs = interleave(*(lambda db=db: record(db) for db in stores.values()), count)
    compared("Recording 100 more, each derived at once: wall", pairs, "wall", most=2)


def questions(folder, count, scaled):
    stores = filled(folder, sizes := (scaled(1000), scaled(100_000)))
    for words in (["list"], ["usage"], ["search", "needle0 found"]):
        compared(
            f"`{words[0]}` with {sizes[1]:,} calls stored, against {sizes[0]:,}: wall",
            asked(stores, words, count),
            "wall",
            most=3,
        )


def commands(folder, count, scaled):
    with Ingest(db := folder / "commands.db") as ingest:
        for number in range(sessions := scaled(200)):
            ingest.add(run(number))
    ask(db, "list")
    asked = {
        "--help": 1,
        "show": 2,
        "context": 2,
        "search needle1": 2,
        "effects": 2,
        "savings": 2,
        "quota": 2,
    }
    for words, most in asked.items():
        command, environment = [*WITTY_INSIGHT, *words.split()], bare_environment(folder, WITTY_INSIGHT_DB=db)
        pairs = interleave(partial(ask, db, "list"), partial(measure, command, environment), count)
        compared(
            f"`{words}` on {sessions * CALLS_A_SESSION:,} calls, against `list`: wall",
            pairs,
            "wall",
            most=most,
        )


def tags(folder, count, scaled):
    db, sessions = folder / "tags.db", scaled(100_000)
    with Ingest(db, summarise=False) as ingest:
        for first in range(0, sessions, 1000):
            ingest.add(map(_tagged_call, range(first, min(first + 1000, sessions))))
    for title, test in (("one of them", "task=0"), ("half of them", "side=new"), ("a score", "score>=0")):
        pairs = interleave(lambda: ask(db, "list"), lambda test=test: ask(db, "list", "--tag", test), count)
        compared(
            f"`list --tag` on {sessions:,} sessions, for {title}, against `list`: wall", pairs, "wall", most=2
        )


def groups(folder, count, scaled):
    db, sessions = folder / "groups.db", 2 * scaled(5000)
    with Ingest(db, summarise=False) as ingest:
        ingest.add(
            _tagged_call(number, task=number // 2, score=number % 7 // 4) for number in range(sessions)
        )
    words = "compare", "side=base", "side=new", "--by", "task"
    pairs = interleave(lambda: ask(db, "list"), lambda: ask(db, *words), count)
    compared(
        f"`compare` of two groups of {sessions // 2:,} sessions, against `list`: wall", pairs, "wall", most=3
    )


def _tagged_call(number, **tags):
    metadata = {
        "task": number,
        "side": ("base", "new")[number % 2],
        "score": number % 10 - 8 * (number > 0),
    } | tags
    agent = Agent(Wire(str(number), START_NS + number * 7200 * SECOND), body={"metadata": metadata})
    return agent.user(f"Query {number}").reply(f"Answer {number}").wire.exchanges[0]
