import pytest

from witty_insight.dialects.events import read_events


@pytest.mark.parametrize(
    "body",
    [
        b'data: {"a":1}\n\ndata: {"b":2}\n\n',
        b'\xef\xbb\xbfdata:{"a":1}\r\n\r\ndata:{"b":2}',
        b'data: {"a":1}\r\rdata: {"b":2}\r\r',
        b'data: {"a":1}\ndata: {"b":2}\n',
        b'data: {"a":1}\n\n{"b":2}\n\n',
        b'data: {"a":\ndata: 1}\n\ndata: {"b":2}\n\n',
        b': waiting\n\nid:1\nevent:result\nstatus:200\ndata:{"a":1}\n\nretry: 5\ndata:\n\ndata:{"b":2}\n\n',
        b'{"a":1}\n{"b":2}\n',
        b'x-trace: 7\ndata: {"a":\nshard: {"c":3}\ndata: 1}\n\nkeepalive\n\ndata: {"b":2}\n\n',
        b'[{\n"a": 1\n}\n,\r\n{\n"b": 2\n}\n]',
    ],
)
def test_every_framing_gives_the_same_events(body):
    events = read_events(body)
    assert (events.items, events.unreadable) == ([{"a": 1}, {"b": 2}], 0)


def test_a_broken_event_is_counted_and_the_rest_are_read():
    events = read_events(b'data: {"a":1}\n\ndata: {"x":"br\n\ndata: {"b":2}\n\ndata: [DONE]\n\n')
    assert (events.items, events.unreadable, events.done) == ([{"a": 1}, {"b": 2}], 1, True)


def test_a_count_that_may_lack_digits_is_left_out():
    assert read_events(b'{"prompt_tokens": 120, "completion_tokens": 3').items == [{"prompt_tokens": 120}]


def test_an_error_event_need_not_be_json():
    assert read_events(b"event: error\ndata: Overloaded\n\n").items == [{"error": "Overloaded"}]
