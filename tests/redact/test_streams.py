"""The shortcuts that redaction takes through a long stream lose no secret."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from witty_insight.redact import Redactor, streams

# It is as short as such a key can be, and a stream of its letters repeats one event.
KEY = "AKIAQ7Q2Q9Q4Q1Q8"


def stream(texts):
    events = [{"id": "one", "content": text, "stop": False, "tokens": []} for text in texts]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def text_of(body):
    return "".join(json.loads(line[5:]).get("content", "") for line in body.splitlines() if line)


@pytest.mark.parametrize("padding", range(8))
def test_a_key_sent_letter_by_letter_in_the_fields_that_begin_each_event(padding):
    hidden = Redactor().response(stream([*" " * padding, *KEY]))
    assert text_of(hidden) == " " * padding + "[REDACTED]"


@pytest.mark.parametrize("before", ["", "\n", "\x1b[1;32m", "%20"])
def test_a_key_that_is_the_first_suspect_of_a_text(before):
    lines = "plain\n" * 50 + before
    assert Redactor().body(f"{lines}{KEY} done".encode()) == f"{lines}[REDACTED] done".encode()


def varying_fields(body):
    fields = {}
    for name, content in streams._FIELD.findall(body):
        fields.setdefault(name, []).append(content)
    return {name: contents for name, contents in fields.items() if len(set(contents)) > 1}


VALUES = st.sampled_from(["a", "a", "a", "b", '"', "\n", 1, None, {"id": "c"}, {"text": "a"}])


@given(
    st.lists(st.dictionaries(st.sampled_from(["id", "model", "text"]), VALUES), max_size=8), st.integers(1, 3)
)
def test_without_its_envelope_a_stream_has_the_same_varying_fields(events, times):
    body = "".join(f"data: {json.dumps(event)}\n\n" * times for event in events).encode()
    assert varying_fields(streams._without_envelope(body)) == varying_fields(body)
