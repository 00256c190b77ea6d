"""`otlp`, against a collector that keeps what it is sent."""

import json
import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from tests.support.parts import require
from tests.support.phoenix import PYTHON
from tests.support.product import WITTY_INSIGHT, bare_environment, eventually, succeed
from tests.support.stories import recorded_run
from witty_insight.paths import default_store
from witty_insight.pipeline.ingest import Ingest

SPANS_OF_A_RUN = 3 + 8 + 4


class Collecting(BaseHTTPRequestHandler):
    def do_POST(self):
        collector, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        collector.accepts -= 1
        if collector.accepts >= 0:
            collector.bodies.append(body)
            collector.headers = self.headers
        self.send_response(200 if collector.accepts >= 0 else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Collecting)
        self.bodies, self.accepts = [], 10**6
        self.environment = os.environ | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=herons",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "2",
            "NO_PROXY": "127.0.0.1",
        }

    def spans(self):
        requests = map(ExportTraceServiceRequest.FromString, self.bodies)
        return [span for sent in requests for span in sent.resource_spans[0].scope_spans[0].spans]

    def receive(self, *options, status=0):
        command = [*WITTY_INSIGHT, "otlp", *options]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr


def record(name, start_ns=START_NS):
    with Ingest(default_store()) as ingest:
        ingest.add(recorded_run(Wire(name, start_ns)).exchanges)


@pytest.fixture
def collector():
    record("a")
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        yield collector
        collector.shutdown()


def test_spans_have_the_recorded_tree_times_and_tokens_and_no_content(collector):
    collector.receive()
    spans = {span.span_id: span for span in collector.spans()}
    assert len(spans) == SPANS_OF_A_RUN
    chats = [span for span in spans.values() if span.name.startswith("chat")]
    assert [span.start_time_unix_nano for span in chats] == [START_NS + n * SECOND for n in range(1, 9)]
    counts = [
        a.value.int_value
        for s in spans.values()
        for a in s.attributes
        if a.key == "gen_ai.usage.input_tokens"
    ]
    assert sum(counts) == 16_200
    subagent = spans[chats[2].parent_span_id]
    assert (subagent.name, spans[subagent.parent_span_id].name) == (
        "invoke_agent teller",
        "execute_tool task",
    )
    assert collector.headers["x-team"] == "herons"
    assert not any(text in b"".join(collector.bodies) for text in (b"heron", b"Slow down", b"Thanks"))


def test_every_span_has_the_tags_of_its_session(collector):
    succeed([*WITTY_INSIGHT, "tag", "last", "side=new"])
    collector.receive()
    tags = [{a.key: a.value.string_value for a in span.attributes} for span in collector.spans()]
    assert [of_span.get("witty_insight.tag.side") for of_span in tags] == ["new"] * SPANS_OF_A_RUN


def test_each_span_goes_once_and_keeps_its_id_when_sent_again_with_content(collector):
    collector.receive()
    assert "sent 0 spans" in collector.receive()
    collector.receive("--again", "--content")
    ids = [(span.trace_id, span.span_id) for span in collector.spans()]
    assert ids[:SPANS_OF_A_RUN] == ids[SPANS_OF_A_RUN:]
    assert b"The codename is heron." in collector.bodies[-1]


def test_a_collector_that_goes_down_is_reported_and_gets_the_rest_later(collector):
    record("b", START_NS + 3600 * SECOND)
    collector.accepts = 1
    assert "a later run sends the rest" in collector.receive(status=1)
    collector.accepts = 10
    collector.receive()
    assert len({span.span_id for span in collector.spans()}) == len(collector.spans()) == 2 * SPANS_OF_A_RUN


def test_follow_sends_what_is_stored_later(collector):
    def wait_for(count):
        eventually(lambda: len(collector.spans()) >= count, patience=60)

    with subprocess.Popen([*WITTY_INSIGHT, "otlp", "--follow"], env=collector.environment) as follower:
        try:
            wait_for(SPANS_OF_A_RUN)
            record("b", START_NS + 3600 * SECOND)
            wait_for(2 * SPANS_OF_A_RUN)
        finally:
            follower.send_signal(signal.SIGTERM)
    assert (follower.returncode, len(collector.spans())) == (0, 2 * SPANS_OF_A_RUN)


def test_phoenix_gives_every_span_its_input_and_output(collector, tmp_path):
    require(PYTHON.exists(), "Phoenix is not installed: run scripts/setup --all")
    collector.receive("--content")
    command = [PYTHON, Path(__file__).parents[1] / "phoenix" / "convert.py"]
    converted = subprocess.check_output(
        command, input=b"".join(collector.bodies), env=bare_environment(tmp_path)
    )
    shown = [
        (span["openinference"]["span"]["kind"], span["input"]["value"], span["output"]["value"])
        for span in json.loads(converted)
    ]
    assert len(shown) == SPANS_OF_A_RUN
    assert ("AGENT", "Thanks", "Bye") in shown
    assert any(
        kind == "TOOL" and "notes" in given and made == "The codename is heron."
        for kind, given, made in shown
    )
    assert any(
        kind == "LLM" and "The codename is heron." in given and made == "Found heron"
        for kind, given, made in shown
    )


def test_a_chat_span_has_its_port_response_id_and_cache_writes(collector):
    (asked,) = Agent(Wire("b", START_NS + 3600 * SECOND)).user("Q").reply("A").wire.exchanges
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 30}
    reply = {"type": "message", "id": "msg_7", "content": [{"type": "text", "text": "A"}], "usage": usage}
    with Ingest(default_store()) as ingest:
        ingest.add(
            [replace(asked, url="http://llm.test:8080/v1/messages", response_body=json.dumps(reply).encode())]
        )
    collector.receive()
    chats = [
        {a.key: a.value for a in span.attributes}
        for span in collector.spans()
        if span.name.startswith("chat")
    ]
    *others, ours = sorted(chats, key=lambda chat: chat["server.port"].int_value)
    assert [chat["server.port"].int_value for chat in (*others, ours)] == [443] * 8 + [8080]
    assert ours["gen_ai.response.id"].string_value == "msg_7"
    assert [ours[f"gen_ai.usage.cache_{name}.input_tokens"].int_value for name in ("write", "creation")] == [
        30,
        30,
    ]
