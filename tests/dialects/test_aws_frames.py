import json

import botocore.session
import pytest
from botocore.eventstream import ChecksumMismatch, EventStream, EventStreamBuffer
from botocore.exceptions import EventStreamError
from botocore.parsers import EventStreamJSONParser

from tests.dialects.servers import ANTHROPIC, CONVERSE, Answer, bedrock_chunks
from tests.dialects.wire import aws_events, aws_frame
from witty_insight.dialects.aws_frames import read_frames
from witty_insight.dialects.events import read_events

EVENTS = CONVERSE.stream(Answer(), 5)


def botocore_frames(body):
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return list(buffer)


def botocore_events(operation, member, body):
    class Raw:
        def stream(self):
            yield body

    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    shape = service.operation_model(operation).output_shape.members[member]
    return list(EventStream(Raw(), shape, EventStreamJSONParser(), operation))


def test_converse_events_are_those_of_botocore():
    body = aws_events(EVENTS)
    assert read_events(body).items == botocore_events("ConverseStream", "stream", body) == EVENTS


def test_events_inside_chunks_are_those_of_botocore():
    body = bedrock_chunks(ANTHROPIC.stream(Answer(), 5))
    chunks = botocore_events("InvokeModelWithResponseStream", "body", body)
    assert read_events(body).items == [json.loads(chunk["chunk"]["bytes"]) for chunk in chunks] != []


def test_headers_of_every_type_are_passed_over():
    values = [b"", b"", b"1", b"12", b"1234", b"12345678", b"\0\2ab", b"\0\2ab", b"12345678", bytes(16)]
    others = b"".join(b"\1%d%c%b" % (kind, kind, value) for kind, value in enumerate(values))
    body = aws_frame({":event-type": "last"}, b"payload", others)
    (theirs,), (ours,) = botocore_frames(body), read_frames(body)
    assert len(theirs.headers) == 11
    assert ours.headers == {name: value for name, value in theirs.headers.items() if isinstance(value, str)}
    assert ours.payload == theirs.payload


def test_a_flipped_bit_loses_its_frame_and_no_other():
    first, second, third = (aws_events([event]) for event in EVENTS[:3])
    for at in range(len(second)):
        damaged = bytearray(second)
        damaged[at] ^= 1
        events = read_events(first + damaged + third)
        assert (events.items, events.unreadable) == ([EVENTS[0], EVENTS[2]], 1)
    with pytest.raises(ChecksumMismatch):
        botocore_frames(first + damaged)


def test_a_cut_stream_gives_the_frames_that_botocore_gives():
    frames = [aws_events([event]) for event in EVENTS[:2]]
    for end in range(1, len(frames[1])):
        body = frames[0] + frames[1][:end]
        events = read_events(body)
        assert (len(events.items), events.unreadable) == (len(botocore_frames(body)), 1)


@pytest.mark.parametrize(
    "frame",
    [
        aws_frame(
            {":message-type": "exception", ":exception-type": "throttlingException"}, {"message": "Slow down"}
        ),
        aws_frame(
            {":message-type": "error", ":error-code": "throttlingException", ":error-message": "Slow down"}
        ),
    ],
    ids=["exception", "error"],
)
def test_a_failure_frame_is_the_calls_error(frame):
    body = aws_events(EVENTS[:2]) + frame
    with pytest.raises(EventStreamError, match="Slow down"):
        botocore_events("ConverseStream", "stream", body)
    assert CONVERSE.reply(body).error == "throttlingException: Slow down"
    assert ANTHROPIC.reply(bedrock_chunks(ANTHROPIC.stream(Answer(), 5)[:4]) + frame).error.endswith(
        "Slow down"
    )
