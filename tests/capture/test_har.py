import base64
import gzip
import json

import pytest

from tests.support.commands import all_documents, answer, witty
from tests.support.dialogue import Agent, Wire, documents, har, outline
from witty_insight.interchange.files import opened
from witty_insight.interchange.har import HarFile
from witty_insight.interchange.har_bodies import read_saved_by, read_standard


@pytest.fixture
def archive():
    wire = Wire()
    Agent(wire).user("什么?").read("a", "A").reply("Voilà")
    return har(wire.exchanges)


def imported(tmp_path, archive, encode=lambda value: json.dumps(value).encode()):
    (tmp_path / "a.har").write_bytes(encode(archive))
    with opened(tmp_path / "a.har") as stream:
        return documents(HarFile(stream).exchanges())


def test_a_file_saved_without_bodies_says_so(tmp_path, archive):
    for entry in archive["log"]["entries"]:
        del entry["request"]["postData"], entry["response"]["content"]["text"]
    found = imported(tmp_path, archive)
    assert sum(len(document["steps"]) for document in found) == 2
    assert all("without the body of its response" in document["notes"] for document in found)


def test_each_request_on_a_websocket_is_a_call(tmp_path):
    def call(number, **fields):
        output = [{"type": "message", "content": [{"type": "output_text", "text": f"A{number}"}]}]
        yield "send", {"type": "response.create", "model": "m", "input": f"Q{number}", **fields}
        yield "receive", {"type": "response.created", "response": {"id": f"r{number}"}}
        yield "receive", {"type": "response.completed", "response": {"id": f"r{number}", "output": output}}

    frames = [*call(1), ("receive", {"type": "rate_limits"}), *call(2, previous_response_id="r1")]
    entry = {
        "startedDateTime": "2026-05-28T20:26:40Z",
        "request": {"method": "GET", "url": "wss://llm.test/v1/responses"},
        "response": {"status": 101},
        "_webSocketMessages": [
            {"type": kind, "time": 1_780_000_000 + at / 4, "opcode": 1, "data": json.dumps(data, indent=1)}
            for at, (kind, data) in enumerate(frames)
        ],
    }
    (session,) = imported(tmp_path, {"log": {"entries": [entry]}})
    assert outline(session) == ["user: Q1", "agent: A1", "user: Q2", "agent: A2"]
    extra = session["steps"][-1]["extra"]
    assert (extra["time_to_first_token_ms"], extra["duration_ms"]) == (250, 500)


FERRY = "Die Fähre — 渡轮"
EVENTS = (
    b'data: {"choices":[{"index":0,"delta":{"content":"%b"},"finish_reason":"stop"}]}\n\n' % FERRY.encode()
)


def streamed_answer(creator, content, *headers):
    question = {"model": "m", "messages": [{"role": "user", "content": "Wie heißt sie?"}]}
    entry = {
        "startedDateTime": "2026-05-28T20:26:40Z",
        "request": {
            "method": "POST",
            "url": "https://llm.test/v1/chat/completions",
            "headers": [{"name": "Content-Type", "value": "application/json"}],
            "postData": {"text": json.dumps(question, ensure_ascii=False)},
        },
        "response": {
            "status": 200,
            "headers": [{"name": "Content-Type", "value": "text/event-stream"}, *headers],
            "content": content,
        },
    }
    return {"log": {"creator": {"name": creator}, "entries": [entry]}}


def in_chunks(encode, **marks):
    packed = gzip.compress(EVENTS, mtime=0)
    content = {"text": json.dumps([encode(packed[:10]), encode(packed[10:])]), **marks}
    return streamed_answer("Polly.JS", content, {"name": "content-encoding", "value": "gzip"})


SAVED = {
    "mitmproxy": streamed_answer("mitmproxy", {"text": EVENTS.decode("latin-1")}),
    "polly-6": in_chunks(lambda chunk: base64.b64encode(chunk).decode(), encoding="base64"),
    "polly-5": in_chunks(bytes.hex, _isBinary=True),
}


@pytest.mark.parametrize("tool", SAVED)
def test_a_body_comes_back_as_it_was_sent(tmp_path, tool):
    (session,) = imported(tmp_path, SAVED[tool])
    assert outline(session) == ["user: Wie heißt sie?", f"agent: {FERRY}"]
    assert session["extra"]["complete"]


@pytest.mark.parametrize(
    ("creator", "media_type", "text", "body"),
    [
        ("mitmproxy", "application/vnd.amazon.eventstream", "\0\x96\xfa", b"\0\x96\xfa"),
        ("mitmproxy", "text/event-stream; charset=utf-8", "Ã¤", "Ã¤".encode()),
        ("mitmproxy", "application/x-ndjson", "ä\udce6", b"\xc3\xa4\xe6"),
        ("Firefox", "text/event-stream", "Ã¤", "Ã¤".encode()),
    ],
)
def test_the_creator_and_the_media_type_decide_and_not_the_text(creator, media_type, text, body):
    assert read_saved_by(creator, {"text": text}, (("content-type", media_type),), "response", []) == body


@pytest.mark.parametrize("text", ['["H4sI', "[1]", '["A"]'])
def test_a_broken_list_of_chunks_is_a_loss(tmp_path, text):
    (session,) = imported(tmp_path, streamed_answer("Polly.JS", {"text": text, "encoding": "base64"}))
    assert "could not be decoded" in session["notes"]


@pytest.mark.parametrize("tool", SAVED)
def test_a_calls_id_does_not_depend_on_how_its_creator_is_read(tmp_path, monkeypatch, tool):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.har").write_text(json.dumps(SAVED[tool]))
    with monkeypatch.context() as standard_only:
        standard_only.setattr(
            "witty_insight.interchange.har.read_saved_by", lambda _, *body: read_standard(*body)
        )
        witty("import", "a.har")
    (before,) = answer("list")
    witty("import", "a.har", "--db", "fresh.db")
    (session,) = all_documents("session", "--db", "fresh.db")
    assert (session["session_id"], session["steps"][-1]["message"]) == (before["id"], FERRY)
