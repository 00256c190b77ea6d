import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.dialects.samples import REQUESTS
from tests.dialects.servers import Answer
from tests.dialects.wire import encode, is_kept, read
from witty_insight.model.call import Usage

TEXT = st.text(st.sampled_from('ab {}"\\\n\r\u2028\x85中🙂'), max_size=12)
ARGUMENTS = st.dictionaries(TEXT, TEXT | st.integers(0, 9) | st.lists(st.just({}), max_size=2), max_size=2)
CALLS = st.lists(st.tuples(st.sampled_from(["read", "read_all"]), ARGUMENTS), max_size=3).map(
    lambda calls: tuple((f"t{number}", *call) for number, call in enumerate(calls))
)
ANSWERS = st.builds(Answer, TEXT, TEXT, CALLS, st.integers(100, 999), st.integers(0, 100), st.integers(0, 99))
ODD_VALUES = [
    None,
    True,
    False,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    [],
    [None],
    [[]],
    ["x"],
    [{}],
    {},
    {"type": []},
    {"text": {}},
]


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(answer=ANSWERS, size=st.integers(1, 9))
def test_a_stream_gives_the_same_reply_as_the_whole_response(server, answer, size):
    whole, streamed = server.reply(server.whole(answer)), server.reply(server.stream(answer, size))
    assert replace(streamed, streamed=False) == whole
    assert whole.message.parts == answer.parts()
    assert whole.usage == Usage(
        prompt_tokens=answer.prompt, completion_tokens=answer.completion, cached_tokens=answer.cached
    )
    assert (whole.finished, whole.error, whole.problems) == (True, None, ())


def mangled(value):
    """Every copy of a value that has one of its members, at any depth, replaced by an odd one."""
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        for other in (*ODD_VALUES, *mangled(member)):
            copy = value.copy()
            copy[key] = other
            yield copy


def test_no_value_in_a_response_makes_a_reader_raise(server):
    answer = Answer(calls=Answer().calls[1:])
    events = server.stream(answer, 99)
    streams = [
        [*events[:at], odd, *events[at + 1 :]] for at, event in enumerate(events) for odd in mangled(event)
    ]
    for body in [*mangled(server.whole(answer)), *random.Random(1).sample(streams, 400)]:
        server.reply(body)


@pytest.mark.parametrize("path", REQUESTS)
def test_no_value_in_a_request_makes_a_reader_raise(path):
    for request in mangled(REQUESTS[path]):
        is_kept(path, request)
        assert read(path, request).dialect


def test_a_response_cut_anywhere_gives_a_beginning_and_never_passes_for_whole(server):
    answer = Answer()
    for body in (encode(server.whole(answer)), server.frame(server.stream(answer, 9))):
        full = server.reply(body)
        for end in range(0, len(body), 7):
            reply = server.reply(body[:end])
            text = reply.message.text.rstrip("\ufffd")
            # Gemini marks a thought after its text, so one that is cut before the mark reads as the answer.
            may_be_thought = server.dialect == "gemini" and reply.problems
            assert answer.text.startswith(text) or (may_be_thought and text in answer.reasoning)
            assert reply.usage.completion_tokens in (None, 1, answer.completion)
            if reply.finished and not reply.problems:
                assert reply.message == full.message


def test_a_whole_response_that_lacks_its_last_byte_is_still_read(server):
    reply = server.reply(encode(server.whole(Answer()))[:-1])
    assert reply.message.parts == Answer().parts()
    assert "cut off or malformed" in reply.problems[0]


@pytest.mark.parametrize("path", REQUESTS)
def test_a_request_cut_anywhere_is_kept_and_says_so(path):
    body = encode(REQUESTS[path])
    for end in range(len(body) // 3, len(body), 5):
        assert is_kept(path, body[:end])
        assert "Its request is missing, cut off" in read(path, body[:end]).reply.problems[0]


def test_no_damage_to_the_bytes_makes_a_reader_raise(server):
    chance = random.Random(1)
    junk = [b"", b"\xff", b"\0", b"\n", b'"', b"\\ud83d", b"1e999", b"NaN", b"9" * 5000, b"[" * 5000]

    def damaged(body):
        at = chance.randrange(len(body))
        return body[:at] + chance.choice(junk) + body[at + chance.randrange(3) :]

    responses = encode(server.whole(Answer())), server.frame(server.stream(Answer(), 99))
    for _ in range(200):
        request, response = damaged(encode(server.request)), damaged(chance.choice(responses))
        is_kept("/ask", request, response)
        assert read(server.path, request, response).dialect == server.dialect
