"""A small answer reads little. These count the work, and the benchmarks `commands` and `viewer` time it."""

import json
import re
import sys

import pytest
import zstandard
from starlette.testclient import TestClient

from tests.support.commands import answer, witty
from tests.support.dialogue import Agent, Wire, tokens
from tests.support.fleet import record
from tests.support.product import succeed
from witty_insight import dialects
from witty_insight.insights.examination import Examination
from witty_insight.paths import default_place
from witty_insight.pricing.price_list import context_window
from witty_insight.server.access import Gate
from witty_insight.server.routes import make_app
from witty_insight.store.facts import Facts
from witty_insight.store.steps import Steps
from witty_insight.trajectory.assembly import Assembly
from witty_insight.trajectory.dialogues import Dialogues

CALLS = 60


@pytest.fixture(autouse=True)
def long_session():
    agent = Agent(Wire(), headers={"x-session-id": "long"}).user("Read them all.")
    agent.model = "gpt-4.1"
    for number in range(1, CALLS - 1):
        agent.read(f"file{number}", f"content{number}", usage=tokens(100 * number))
    record(agent.fail(500).reply("Done.", usage=tokens(100 * CALLS)).wire.exchanges)


@pytest.fixture
def counting(monkeypatch):
    def start(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or original(*args, **more))
        return calls

    return start


def test_effects_read_no_session_that_has_none(counting):
    reads = counting(Steps, "read")
    assert answer("effects") == []
    assert reads == []


def test_the_last_steps_come_before_the_session_is_examined_and_it_is_read_once(counting):
    reads, examinations = counting(Steps, "read"), counting(Examination, "__init__")
    app = make_app(default_place(), Gate("token", None))
    client = TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer token"})
    early = client.get("/sessions/long/steps?at=end").text
    assert "llm error" in early
    assert examinations == []
    client.get("/sessions/long/parts")
    late = client.get("/sessions/long/steps?at=end").text
    assert re.sub(r'data-mark="\w+"', 'data-mark="early"', late) == early != late
    assert len(reads) == len(examinations) == 1


def test_a_context_reads_only_its_request_and_the_one_before(counting):
    reads = counting(dialects, "read_call")
    assert answer("context", "long", "--step", CALLS // 2)["from_request"]
    assert len(reads) == 2


def test_a_context_has_its_window_without_the_price_library():
    words = "-X", "importtime", "-m", "witty_insight", "context", "--json"
    result = succeed([sys.executable, *words])
    assert json.loads(result.stdout)["window_tokens"] == context_window("gpt-4.1", "api.openai.com") > 0
    assert "witty_insight.query" in result.stderr
    assert "genai_prices" not in result.stderr


def test_a_chat_goes_through_what_is_new_in_each_request(counting):
    turns = counting(Dialogues, "_turn")
    assert "content50" in witty("export", "session", "long", "--format", "chat").stdout
    assert CALLS < len(turns) < 6 * CALLS


def test_rows_of_steps_share_a_decompressor(counting):
    made = counting(zstandard, "ZstdDecompressor")
    answer("savings")
    assert 0 < len(made) < 5


@pytest.mark.parametrize("form", ["chat", "table"])
def test_the_traces_of_a_session_share_one_reading_of_it(counting, tmp_path, form):
    agent = Agent(Wire("b"), headers={"x-session-id": "chatty"})
    for number in range(20):
        agent.user(f"Query {number}").reply(f"Answer {number}")
    record(agent.wire.exchanges)
    witty("list")
    requests, additions = counting(dialects, "read_call"), counting(Assembly, "add")
    witty("export", "trace", "--session", "chatty", "--format", form, "-o", file := tmp_path / "traces.jsonl")
    assert len(file.read_text().splitlines()) >= 20
    assert len(requests) <= 20
    assert sum(assembly.trajectory.kind == "session" for assembly, _ in additions) == 1


def test_rows_of_steps_get_their_pieces_together(counting):
    singly, together = counting(Facts, "piece"), counting(Facts, "piece_data")
    answer("savings")
    assert (len(singly), len(together)) == (0, 1)
