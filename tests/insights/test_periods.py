"""Sums cover exactly the period that was asked for."""

import random
from datetime import UTC, datetime

import pytest

from tests.support.dialogue import SECOND, START_NS, Agent, Wire, stored, tokens
from witty_insight.model.counts import DIMENSIONS, ByTag
from witty_insight.model.filters import Filters


def moment(time_ns):
    return datetime.fromtimestamp(time_ns // SECOND, UTC)


@pytest.mark.parametrize("seed", range(6))
def test_each_table_counts_the_calls_that_began_in_the_period(seed):
    rng, exchanges, calls = random.Random(seed), [], []
    for number in range(8):
        agent = Agent(Wire(str(number), START_NS + rng.randrange(2000) * SECOND)).user(f"Query {number}")
        for step in range(rng.randrange(1, 8)):
            agent.model, prompt = rng.choice(["gpt-4.1", "gpt-4.1-mini"]), rng.randrange(1, 1000)
            agent.read(f"{number} {step}", "text", usage=tokens(prompt))
            calls.append((moment(agent.wire.now_ns), agent.model, prompt))
            agent.wire.now_ns += rng.randrange(400) * SECOND
        exchanges += agent.wire.exchanges
    with stored(exchanges) as store:
        for _ in range(5):
            since, until = sorted(time for time, *_ in rng.sample(calls, 2))
            model = rng.choice(["", "gpt-4.1", "gpt-4.1-mini"])
            filters = Filters(since=since, until=until, model=model and f'"{model}"')
            wanted = [prompt for time, name, prompt in calls if since <= time < until and model in ("", name)]
            for by in (*DIMENSIONS, ByTag("side")):
                rows = store.usage(by, filters)
                assert sum(row.calls for row in rows) == len(wanted), by
                assert by == "tool" or sum(row.prompt_tokens for row in rows) == sum(wanted), by
