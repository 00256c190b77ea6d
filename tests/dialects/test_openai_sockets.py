"""Calls whose requests are not one message each, and calls that are kept though no dialect reads them."""

import pytest

from tests.dialects.wire import encode, history, is_kept, read
from witty_insight import dialects
from witty_insight.model.exchange import Exchange
from witty_insight.model.message import Attachment, Text
from witty_insight.store.split import Splitter
from witty_insight.wire.websocket_calls import socket_calls


def on_socket(path, script):
    """The calls that are kept of a list of messages, each with whether the client sent it."""
    socket = socket_calls(Exchange(started_ns=0, method="GET", url=f"wss://gateway.test{path}", status=101))
    made = [
        exchange
        for at, (sent, message) in enumerate(script, 1)
        for exchange in socket.add(encode(message), sent=sent, at_ns=at)
    ]
    split = [(exchange, Splitter().split(exchange.request_body)) for exchange in made + socket.close()]
    return [
        dialects.read_call("id", exchange, request, exchange.response_body)
        for exchange, request in split
        if dialects.is_model_traffic(exchange, request)
    ]


def response(id, last="response.completed", **more):
    return [(False, {"type": kind, "response": {"id": id, **more}}) for kind in ("response.created", last)]


def ask(words, kind="response.create", **more):
    return True, {"type": kind, "input": words, **more}


def test_a_request_waits_behind_a_running_response():
    begun, ended = response("r1")
    calls = on_socket("/v1/responses", [ask("One"), begun, ask("Two"), ended, *response("r2")])
    assert [(history(call), call.reply.id, call.reply.finished) for call in calls] == [
        ([("user", Text("One"))], "r1", True),
        ([("user", Text("Two"))], "r2", True),
    ]


def test_steering_that_waited_comes_before_the_next_request_and_refused_steering_is_left_out():
    begun, ended = response("r1")
    steers = [ask(words, "response.steer", previous_response_id="r1") for words in ("Left", "Up")]
    refusal = {"type": "response.steer.failed", "steer": {"previous_response_id": "r1", "input": "Up"}}
    script = [ask("Go"), begun, *steers, (False, refusal), ended, ask("On", previous_response_id="r1")]
    first, second = on_socket("/v1/responses", script + response("r2", previous_response_id="r1"))
    assert first.reply.error is None
    assert history(second) == [("user", Text("Left")), ("user", Text("On"))]


def test_speech_that_the_server_answers_unasked_is_a_query():
    heard = [(False, {"type": "input_audio_buffer.committed", "item_id": id}) for id in ("i1", "i2")]
    words = {"type": "conversation.item.input_audio_transcription.completed", "item_id": "i1"}
    begun, ended = response("r1", "response.done")
    script = [heard[0], begun, (False, words | {"transcript": "Hello"}), ended, heard[1]]
    first, second = on_socket("/v1/realtime", script + response("r2", "response.done"))
    assert history(first) == [("user", Text("Hello"))]
    assert (history(second), second.request.previous_response_id) == ([("user", Attachment("audio"))], "r1")


def test_each_turn_of_gemini_live_is_kept_and_stated_as_unread():
    turn = [
        (True, {"clientContent": {"turnComplete": True}}),
        (False, {"serverContent": {"turnComplete": True}}),
    ]
    calls = on_socket("/ws/GenerativeService.BidiGenerateContent", turn * 2)
    assert ["not one that this release reads" in call.reply.problems[0] for call in calls] == [True, True]


@pytest.mark.parametrize(
    ("path", "sent", "answer"),
    [
        ("/v1/threads/t1/runs", {"assistant_id": "a1"}, {"object": "thread.run"}),
        ("/v1/threads/t1/runs/r1/submit_tool_outputs", {"tool_outputs": [{}]}, {"object": "thread.run"}),
        ("/endpoints/mine/invocations", {"inputs": "Hi"}, [{"generated_text": "Hello"}]),
        (
            "/v1/predictions",
            {"version": "5c7d", "input": {"prompt": "Hi", "max_tokens": 9}},
            {"status": "starting"},
        ),
        ("/v1/conversations", {"model": "m", "inputs": "Hi"}, {"usage": {"total_tokens": 3}}),
    ],
)
def test_a_rare_api_is_kept_and_stated_as_unread(path, sent, answer):
    assert is_kept(path, sent, answer)
    assert "not one that this release reads" in read(path, sent, answer).reply.problems[0]


def test_other_servers_with_those_paths_are_not_kept():
    assert not is_kept("/threads/t1/runs", {"assistant_id": "a1", "input": {}}, {"run_id": "r1"})
    assert not is_kept("/v1/predictions", {"version": "5c7d", "input": {"prompt": "A cat"}}, {})
    assert not is_kept("/api/conversations", {"items": [{"text": "Hi"}]}, {"id": 7})


def test_each_lane_gets_its_own_events():
    def lane(name):
        return [(sent, event | {"stream_id": name}) for sent, event in (ask(name), *response(name))]

    a, b = lane("a"), lane("b")
    calls = on_socket("/v1/responses", [a[0], b[0], b[1], a[1], b[2], a[2]])
    assert [(history(call), call.reply.id) for call in calls] == [([("user", Text(n))], n) for n in "ba"]
