import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import all_documents, answer, refusal, witty
from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.product import stored_bytes
from tests.support.stories import harbor_job, image_part, png, query, reply, trajectory, write
from witty_insight.paths import default_store
from witty_insight.pipeline import searching
from witty_insight.pipeline.ingest import Ingest
from witty_insight.retention import sweeping

DAY = 86_400 * SECOND
EMPTY = 400_000
"""About the bytes of a store with nothing in it, which has a page for each table."""
NAMES = ["ibis", "egret", "crane", "stork"]
pytestmark = pytest.mark.usefixtures("here")


def agent_for(name, day, size=60_000):
    """All start alike, and so share pieces, links and an image."""
    agent = Agent(Wire(name, START_NS + day * DAY), headers={"x-session-id": name}, system="Shared. " * 99)
    agent.user([image_part()]).user(f"zq{name}query")
    for step in range(5):
        agent.read(f"zq{name}path", f"zq{name}result " + random.Random(f"{name}{step}").randbytes(size).hex())
    return agent.reply(f"zq{name}answer")


@pytest.fixture
def before(monkeypatch):
    monkeypatch.setattr(searching, "CALLS_LEFT", 0)
    with Ingest(default_store()) as ingest:
        for day, name in enumerate(NAMES):
            ingest.add(agent_for(name, day).wire.exchanges)
    assert answer("search", "zqibisresult")
    return all_documents("session")


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (("--older-than", "2026-05-30T12:00Z"), [2, 3]),
        (("--session", "ibis", "--session", "crane"), [1, 3]),
        (("--max-size", "1.1M", "--session", "stork"), [1, 2]),
        (("--older-than", "1s"), []),
    ],
)
def test_pruned_text_is_nowhere_and_the_rest_is_whole(before, options, left):
    size = default_store().stat().st_size
    planned = witty("prune", *options, "--dry-run").stdout
    assert all_documents("session") == before
    # An open connection keeps the WAL from being deleted, as a server's does.
    with closing(sqlite3.connect(default_store())) as other:
        other.execute("SELECT 1 FROM state").fetchall()
        assert witty("prune", *options).stdout == planned
        kept = stored_bytes(default_store())
        other.execute("INSERT INTO derived_words (derived_words) VALUES ('integrity-check')")
    assert [at for at, name in enumerate(NAMES) if name.encode() in kept] == left
    assert default_store().stat().st_size < EMPTY + (size - EMPTY) * (len(left) + 0.3) / len(NAMES)
    assert len(answer("search", "shared")) == len(left)
    assert sum(row["calls"] for row in answer("usage")) == 6 * len(left)
    witty("export", "session", "--all", "-o", "out")
    assert [path.read_bytes() for path in Path("out").glob("images/*")] == [png()][: len(left)]
    witty("rebuild")
    assert all_documents("session") == [before[at] for at in left]


def test_a_recorder_that_remembers_pruned_pieces_stores_them_again(before):
    agent = agent_for("heron", 9)
    *earlier, last = agent.wire.exchanges
    with Ingest(default_store()) as ingest:
        ingest.add(earlier)
        witty("prune", "--session", "heron")
        ingest.add([last])
    witty("export", "session", "heron", "--format", "har", "-o", "heron.har")
    assert Path("heron.har").read_text().count("zqheronresult") == 5


def test_a_piece_that_is_sent_again_during_the_sweep_stays(before, monkeypatch):
    keep_new = sweeping.Marks.keep_new

    def then_record(marks):
        keep_new(marks)
        monkeypatch.setattr(sweeping.Marks, "keep_new", keep_new)
        with Ingest(default_store()) as ingest:
            ingest.add(agent_for("ibis", 0).wire.exchanges)

    monkeypatch.setattr(sweeping.Marks, "keep_new", then_record)
    witty("prune", "--session", "ibis")
    assert all_documents("session") == before


def test_an_import_goes_with_its_files_but_for_those_that_another_refers_to(here):
    harbor_job(here / "job")
    sharing = trajectory("other", query("Second"), reply("A"), continued_trajectory_ref="trajectory.sub.json")
    write(here / "job/task__1/agent/z.json", sharing)
    witty("import", "job/task__1/agent/trajectory.json", "job/task__1/agent/z.json")
    witty("prune", "--session", "trial")
    assert [hit["session_id"] for hit in answer("search", "look around")] == ["other"]
    assert not any(text in stored_bytes(default_store()) for text in (b"heron", png()))


def test_one_unknown_id_prunes_nothing(before):
    assert "not found" in refusal("prune", "--session", "ibis", "--session", "nothing")
    for words in ((), ("--max-size", "5"), ("--max-size", "0G"), ("--older-than", "30")):
        witty("prune", *words, status=2)
    assert all_documents("session") == before


@pytest.mark.parametrize("words", [["prune"], ["expire", "http://127.0.0.1:1/agents"]])
def test_a_date_in_the_future_deletes_nothing(before, words):
    assert "in the future" in witty(*words, "--older-than", "2972-01-01", status=2).stderr
    assert all_documents("session") == before


@pytest.mark.parametrize("age", ["6M", "6m", "6 months"])
def test_an_age_that_may_mean_months_deletes_nothing(before, age):
    assert "months" in witty("prune", "--older-than", age, status=2).stderr
    assert "months" in witty("watch", "--pid=1", "--keep-for", age, status=2).stderr
    assert all_documents("session") == before
    assert len(witty("prune", "--older-than", "6min").stdout.splitlines()) == len(NAMES)
