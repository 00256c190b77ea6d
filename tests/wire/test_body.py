import gzip
import json
import random

import pytest

from tests.wire.script import IN, OUT, chunks, message, ok, outline, play, post, record, split
from witty_insight.dialects.events import read_events
from witty_insight.model.exchange import HOLE

NEXT = [(OUT, post(b"/next")), (IN, ok(b"next"))]


def head(kind):
    return message(b"HTTP/1.1 200 OK", b"", b"Content-Type: " + kind, b"Transfer-Encoding: chunked")


def test_the_halves_of_two_numbers_are_not_joined():
    before, after = chunks(b'data: {"tokens":12'), chunks(b'34}\n\ndata: {"usage":5}\n\n', b"")
    first, second = play(
        (OUT, post()), (IN, head(b"text/event-stream") + before), (IN, 40), (IN, after), *NEXT
    )
    assert read_events(first.response_body).items == [{"usage": 5}]
    assert (first.losses, second.losses) == (("The response lacks a part that the capture lost.",), ())


@pytest.mark.parametrize(
    ("kind", "form"), [(b"text/event-stream", "data: %s\n\n"), (b"application/x-ndjson", "%s\n")]
)
def test_a_hole_invents_no_event_and_the_last_survives_it(kind, form):
    rng = random.Random(0)
    sent = [{"n": n * 1111, "inner": {"text": 'data: {"好":0}\r\n0\r\n\r\n'}} for n in range(8)] + [
        {"usage": 5}
    ]
    lines = [(form % json.dumps(event, ensure_ascii=False)).encode() for event in sent]
    for _ in range(400):
        early = chunks(*filter(None, split(rng, b"".join(lines[1:-2]))))
        start = rng.randrange(len(early))
        end = rng.randint(start + 1, len(early))
        script = [
            (OUT, post()),
            (IN, head(kind) + chunks(lines[0]) + early[:start]),
            (IN, end - start),
            (IN, early[end:] + chunks(*lines[-2:], b"")),
            *NEXT,
        ]
        (first, second), misses = record(script, rng)
        items = read_events(first.response_body).items
        assert [event for event in sent if event in items] == items
        assert items[-1] == {"usage": 5}
        assert (bool(first.losses), second.losses, misses) == (True, (), [])


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"a":\n{"b":1}\n,"c":\n{"d":2}\n}', []),
        (gzip.compress(b"data: {}\n\n" * 9), [b"Content-Type: text/event-stream", b"Content-Encoding: gzip"]),
    ],
    ids=["document", "compressed"],
)
def test_other_bodies_end_at_the_hole(body, headers):
    response = ok(body, *headers)
    (exchange,) = play((OUT, post()), (IN, response[:-15]), (IN, 2), (IN, response[-13:]))
    assert exchange.losses
    assert HOLE not in exchange.response_body
    assert (gzip.decompress(body) if headers else body).startswith(exchange.response_body)


def test_the_response_to_a_lost_request_is_not_joined_to_the_one_before():
    stream = head(b"text/event-stream") + chunks(b"data: {}\n\n")
    other = chunks(b'data: {"other":1}\n\n', b"")
    exchanges, misses = record([(OUT, post()), (IN, stream), (OUT, 90), (IN, 200), (IN, other), *NEXT])
    assert outline(exchanges) == [("/a", b"data: {}\n\n", True), ("/next", b"next", False)]
    assert len(misses) == 1
