"""A large store is derived on all cores, and after an upgrade its latest calls come first."""

import random
from contextlib import closing

import pytest

from tests.pipeline.test_growing import ACTS, act
from tests.support.commands import all_documents, answer, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.transcripts import Claude, first_turn
from witty_insight.paths import default_store
from witty_insight.pipeline import deriving, sharding
from witty_insight.pipeline.ingest import Ingest
from witty_insight.store import derived


def crowd(seed):
    """Runs with one prompt that overlap in time, stored in nearly the order of their calls."""
    chance, exchanges = random.Random(seed), []
    for number in range(6):
        agent = Agent(Wire(str(number), START_NS + number * 10 * SECOND), pid=number + 1).user(
            "Read the files"
        )
        agent.model = "gpt-4.1"
        for name in chance.sample(ACTS, 6):
            act(agent, name, chance)
        exchanges += agent.reply(f"Done {number}").wire.exchanges
    return sorted(exchanges, key=lambda one: one.started_ns + chance.randrange(20 * SECOND))


def answers():
    lists = [answer("list", kinds) for kinds in ("sessions", "traces", "conversations")]
    return (
        all_documents("session"),
        lists,
        answer("usage", "--by", "tool"),
        answer("findings"),
        answer("search", "Done"),
    )


@pytest.mark.parametrize("seed", range(5))
def test_shards_give_what_one_process_gives(seed, monkeypatch):
    with Ingest(default_store()) as ingest:
        ingest.add(crowd(seed))
    witty("tag", "last", "score=1")
    before, merged, merge = answers(), [], deriving.merge
    monkeypatch.setattr(deriving, "worker_count", lambda: 3)
    monkeypatch.setattr(deriving, "merge", lambda *given, **named: merged.append(1) or merge(*given, **named))
    monkeypatch.setattr(sharding, "SMALLEST_SHARD", 10)
    monkeypatch.setattr(sharding, "_calls_spanning", lambda *_: 0)
    witty("rebuild")
    assert (answers(), len(merged)) == (before, 3)


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Gives the answers from before the upgrade."""
    with Ingest(default_store()) as ingest:
        for number in range(12):
            wire = Wire(str(number), START_NS + number * 3600 * SECOND)
            ingest.add(
                Agent(wire).user(f"Query {number}").read("a", "A").reply(f"Done {number}").wire.exchanges
            )
    for number in range(5):
        first_turn(Claude(tmp_path, str(number), START_NS - number * 3600 * SECOND)).save()
    witty("import", tmp_path)
    before = answers()
    monkeypatch.setattr(derived, "VERSION", derived.VERSION + 1)
    monkeypatch.setattr(deriving, "FIRST_CALLS", 6)
    monkeypatch.setattr(deriving, "FIRST_TRANSCRIPTS", 1)
    return before


def test_a_glance_after_an_upgrade_says_what_it_lacks_and_a_total_is_whole(upgraded):
    listed, shown = witty("list"), witty("show", "last")
    assert (
        "Query 11" in listed.stdout and "Query 2" not in listed.stdout and len(listed.stdout.splitlines()) < 8
    )
    assert "Done 11" in shown.stdout
    assert all("only the latest calls have been read" in one.stderr for one in (listed, shown))
    assert answers() == upgraded
    assert witty("list").stderr.count("only the latest") == 0


def test_a_recorder_after_an_upgrade_leaves_the_older_calls(upgraded):
    with closing(Ingest(default_store(), busy_seconds=1)) as recorder:
        recorder.add(Agent(Wire("new", START_NS + 86400 * SECOND)).user("New").reply("Yes").wire.exchanges)
        recorder.derive_some(100)
        assert recorder.summary().calls == 1
    assert "only the latest" in witty("list").stderr
    assert all_documents("session")[:-1] == upgraded[0]
