"""The work that deriving does for one call is counted, so that it cannot creep up."""

import sys
from collections import Counter

import pytest

from tests.support.dialogue import Agent, Wire
from tests.support.growing import record
from witty_insight.pipeline.ingest import Ingest

CALLS = 200
COUNTED = {"read_call": "dialects", "call_steps": "trajectory", "priced": "pricing"}


def work_for_a_call(derive):
    work = Counter()

    def count(frame, event, function):
        if event == "call" and "/witty_insight/" in (code := frame.f_code).co_filename:
            is_counted = code.co_name in COUNTED and f"/{COUNTED[code.co_name]}/" in code.co_filename
            work.update(["python", *[code.co_name] * is_counted])
        elif event == "c_call" and function.__name__ in ("execute", "executemany"):
            work["statements"] += 1

    sys.setprofile(count)
    try:
        derive()
    finally:
        sys.setprofile(None)
    return {name: total / CALLS for name, total in work.items()}


@pytest.fixture
def exchanges():
    agent = Agent(Wire(), pid=1)
    agent.model = "gpt-4.1"
    for query in range(CALLS // 5 + 1):
        agent.wait().user(f"Question number {query}")
        for file in range(4):
            agent.read(f"file {query}.{file}", f"The text of file {query}.{file}")
        agent.reply(f"The answer to question number {query}")
    return agent.wire.exchanges


def test_a_rebuild_reads_makes_and_prices_each_call_once(exchanges, tmp_path):
    with Ingest(tmp_path / "store.db") as ingest:
        record(ingest, *exchanges[:5])
        ingest.add(exchanges[5:])
        work = work_for_a_call(ingest.derive)
    assert (work["read_call"], work["call_steps"], work["priced"]) == (1, 1, 1)
    assert work["statements"] < 15
    assert work["python"] < 1650


def test_a_recorder_reads_and_prices_each_call_once(exchanges, tmp_path):
    """This also counts storing the call, and the transactions."""
    with Ingest(tmp_path / "store.db") as ingest:
        record(ingest, *exchanges[:5])
        work = work_for_a_call(lambda: [record(ingest, one) for one in exchanges[5:]])
    assert (work["read_call"], work["priced"]) == (1, 1)
    assert work["call_steps"] < 2
    assert work["statements"] < 108
    assert work["python"] < 2450
