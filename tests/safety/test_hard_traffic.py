import random
import sys
import threading
from itertools import repeat
from pathlib import Path

from tests.support.ebpf import require_ebpf
from tests.support.memory import measured
from tests.support.product import exported, recording, steps
from tests.support.scripted_model import Reply, openai_events
from tests.support.watching import answered, shouting_model
from witty_insight.demo.loopback import LoopbackResponse, serve_https

CLIENT = [sys.executable, "-IS", Path(__file__).with_name("hard_client.py")]
STREAM = [("Content-Type", "text/event-stream")]


def record(db, model, scene, text=""):
    require_ebpf()
    with serve_https(model) as endpoint:
        done = measured(recording(db, [*CLIENT, endpoint.url, scene]), input=text.encode())
    print(f"{scene}: {done.peak_mb} MB")
    assert (done.status, "lost" in done.output, done.peak_mb < 300) == (0, False, True), done
    return done.output


def test_a_request_of_8_mb(db):
    text = random.Random(1).randbytes(4 << 20).hex()
    record(db, lambda _: LoopbackResponse(STREAM, openai_events(Reply("Read"), "m")), "one", text)
    (session,) = exported(db, "session")
    assert [step["message"] for step in session["steps"]] == [text, "Read"]


def test_eight_requests_of_8_mb_at_once(db):
    text = "word " * ((8 << 20) // 5)
    record(db, lambda _: LoopbackResponse(STREAM, openai_events(Reply("Read"), "m")), "burst", text)
    asked = [step["message"] for session in exported(db, "session") for step in steps(session, "user")]
    assert sorted(message.replace(text, "whole") for message in asked) == [f"{n} whole" for n in range(8)]


def test_a_stream_of_100_000_events(db):
    text = "".join(f"{number:05}" for number in range(100_000))
    record(db, shouting_model, "one", text)
    assert answered(db) == [text]


def test_200_streams_that_are_all_open_at_once(db):
    all_open = threading.Barrier(200, timeout=120)

    def halves(events):
        yield from events[:50]
        all_open.wait()
        yield from events[50:]

    record(db, lambda request: LoopbackResponse(STREAM, halves(shouting_model(request).body)), "concurrent")
    assert answered(db) == sorted(f"call {number} " * 60 for number in range(200))


def test_a_download_of_1_gb_beside_the_calls(db):
    def model(request):
        return (
            LoopbackResponse([], repeat(bytes(1 << 20), 1024))
            if request.method == "GET"
            else shouting_model(request)
        )

    assert str(1 << 30) in record(db, model, "download")
    assert answered(db) == sorted(f"call {number}" for number in range(50))


def test_an_abandoned_stream_keeps_what_arrived(db):
    record(
        db, lambda request: LoopbackResponse(STREAM, stalling(shouting_model(request).body[:3])), "abandon"
    )
    (session,) = exported(db, "session")
    (step,) = steps(session, "agent")
    assert (step["message"], session["extra"]["complete"], "metrics" in step) == ("ONE TWO TH", True, False)
    assert step["extra"]["cancelled"]


def stalling(events):
    yield from events
    threading.Event().wait(60)
