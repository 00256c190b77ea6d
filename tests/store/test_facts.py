import base64
import json
import os
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.dialogue import Agent, Wire
from witty_insight.model.pieces import Chain
from witty_insight.pipeline.ingest import Ingest
from witty_insight.store import facts, split
from witty_insight.store.database import Database
from witty_insight.store.facts import Facts
from witty_insight.store.split import Splitter

KEYS = st.sampled_from(["messages", "input", "request", "tools", 'a"b', "é"])
LEAVES = (
    st.none() | st.integers() | st.text(max_size=5) | st.sampled_from(["x" * split.SMALL_VALUE, "\ud83d"])
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
STYLES = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 2}, {"separators": (" ,\r\n", " : ")}])


def unchained(value):
    if isinstance(value, Chain):
        return [piece.json() for piece in value.pieces()]
    return {key: unchained(item) for key, item in value.items()} if isinstance(value, dict) else value


@given(st.dictionaries(KEYS, VALUES), STYLES)
def test_a_split_body_has_the_same_bytes_and_the_same_json(value, style):
    body = json.dumps(value, **style).encode()
    pieces = split.Splitter().split(body)
    assert pieces.join() == body
    fields, whole = pieces.fields()
    assert whole
    assert unchained(fields) == json.loads(body.replace(b'\\ud83d"', b'\\ufffd"'))


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[1]",
        b"\xff\x00",
        b'{"messages":[{"a":1},{"a',
        b'{"messages":[1],"messages":[2]}',
        b'{"messages":[1],"b":2,"messages":[1]}',
        b'{"messages":[1, 2,3]}',
        b'\xef\xbb\xbf{"messages":[1]}',
        b'{"messages":["\xff"]}',
        b'{"messages":' + b"[" * 5000 + b"]" * 5000 + b"}",
    ],
    ids=range(10),
)
def test_any_body_comes_back_from_the_store_byte_for_byte(body, tmp_path):
    exchange = Wire().send(body, body)
    with closing(Database(tmp_path / "store.db", create=True)) as database, database.writing():
        writer, reader = Facts(database), Facts(database)
        row = writer.add("id", exchange, writer.split(body))
        fact = reader.fact(row)
        assert (
            replace(fact.exchange, request_body=fact.request.join(), response_body=reader.response_body(row))
            == exchange
        )


def test_small_dialogues_are_forgotten_after_a_number_of_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(facts, "CACHE_CALLS", 1)  # Their history of one message allows two more.
    body, chains = b'{"messages":[1]}', []
    with closing(Database(tmp_path / "store.db", create=True)) as database, database.writing():
        writer, reader = Facts(database), Facts(database)
        for number in range(6):
            writer.trim()
            writer.add(str(number), Wire().send(body, b""), request := writer.split(body))
            chains.append(request.holes[0].content)
        for _ in range(6):
            reader.trim()
            chains.append(reader.fact(1).request.holes[0].content)
    assert [chains.index(chain) for chain in chains] == [0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9]


@pytest.mark.parametrize(
    "limit", [("CACHE_BYTES", facts.CACHE_BYTES), ("CACHE_BYTES", 0), ("CACHE_CALLS", 7)]
)
def test_each_message_is_stored_once(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(facts, *limit)
    wire, rng = Wire(), random.Random(1)
    agent = Agent(wire).user("Q")
    for number in range(60):
        agent.read(str(number), rng.randbytes(4000).hex())
    path = tmp_path / "store.db"
    for half in (wire.exchanges[:30], wire.exchanges[30:]):
        with Ingest(path) as ingest:
            for exchange in half:
                ingest.add([exchange])
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM pieces").fetchone() == (2 + 2 * 59,)
    # The text once, its words in the search index, and the steps, which refer to the text.
    assert path.stat().st_size < 2 * len(wire.exchanges[-1].request_body)


def test_a_long_dialogue_is_not_read_again_while_it_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(facts, "CACHE_CALLS", 5)
    agent, splitters = Agent(Wire()).user("Q"), []
    for number in range(30):
        agent.read(str(number), "Result")
    with closing(Database(tmp_path / "store.db", create=True)) as database, database.writing():
        stored = facts.Facts(database, lambda: splitters.append(Splitter()) or splitters[-1])
        for number, exchange in enumerate(agent.wire.exchanges):
            stored.trim()
            stored.fact(stored.add(str(number), exchange, stored.split(exchange.request_body)))
    assert len(splitters) == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_a_history_is_not_linked_again_after_it_was_forgotten(tmp_path, restarts):
    wire, path = Wire(), tmp_path / "store.db"
    agent = Agent(wire).user("Q")
    for number in range(20):
        agent.read(str(number), f"Result {number}")
    for batch in [[one] for one in wire.exchanges] if restarts else [wire.exchanges]:
        with Ingest(path) as ingest:
            for exchange in batch:
                ingest.add([exchange])
                ingest.release_memory()
    with closing(Database(path, create=False)) as database:
        assert database.execute("SELECT count(*) FROM links").fetchone() == (2 + 2 * 19,)
        bodies = [Facts(database).fact(row).request.join() for row in range(1, 21)]
    assert bodies == [exchange.request_body for exchange in wire.exchanges]


def test_each_image_is_decoded_once_and_is_not_held(tmp_path, monkeypatch):
    wire, decoded, decode = Wire(), [], base64.urlsafe_b64decode
    agent = Agent(wire)
    for _ in range(40):
        url = "data:image/png;base64," + base64.b64encode(b"\x89PNG" + os.urandom(3000)).decode()
        agent.user([{"type": "image_url", "image_url": {"url": url}}]).reply("Seen")
    monkeypatch.setattr(base64, "urlsafe_b64decode", lambda text: decoded.append(decode(text)) or decoded[-1])
    with Ingest(tmp_path / "store.db") as ingest:
        for exchange in wire.exchanges:
            ingest.add([exchange])
            ingest.derive()
            ingest.release_memory()
    assert len(decoded) == 40
    decoded.append(os.urandom(3000))
    # The last was never seen by the product, so it has only the references that this test holds.
    assert len(set(map(sys.getrefcount, decoded))) == 1


def outline_of(split_body):
    return split_body.skeleton, [
        (hole.offset, hole.keys, hole.separator, isinstance(hole.content, Chain)) for hole in split_body.holes
    ]


@given(st.randoms(use_true_random=False), STYLES)
def test_skipping_a_known_history_gives_what_reading_it_gives(rng, style):
    remembering, histories = split.Splitter(), [[{"text": "x" * 5000}], ["y" * 5000, 1]]
    for _ in range(12):
        history = rng.choice(histories)
        del history[len(history) - rng.choice([0, 0, 1, 2]) + 1 :]
        history += rng.choices([1, 12, "]", {"messages": [1]}, "\ud83d"], k=rng.randrange(3))
        request = rng.choice([{}, {"system": "s" * rng.randrange(400)}, {"tools": [{"messages": history}]}])
        request |= rng.choice([{"messages": history}, {"request": {"contents": history}}])
        body = json.dumps(request, **rng.choice([style, style, {}])).encode()[: rng.choice([None] * 5 + [-2])]
        skipping = remembering.split(body)
        assert skipping.join() == body
        assert outline_of(skipping) == outline_of(split.Splitter().split(body))
