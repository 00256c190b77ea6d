"""Everything that the pinned openai SDK defines for Responses and Realtime is read, or ignored with a reason."""

import fnmatch
import json
from typing import get_args

import pytest
from openai.types import beta, realtime, responses

from tests.dialects.sdk_types import fields, kinds, members
from tests.dialects.test_openai_sockets import on_socket
from tests.dialects.wire import history, read, sse
from witty_insight.model.message import Citation, Text, ToolResult, Unknown

MARK = "marked words"
ITEMS = {
    kind: shape
    for union in (
        *(responses.ResponseInputItem, responses.ResponseOutputItem, realtime.ConversationItem),
        *(beta.BetaResponseInputItem, beta.BetaResponseOutputItem),
    )
    for kind, shape in kinds(union).items()
}
IGNORED_ITEMS = {"compaction_trigger": "It has no content, and only marks its request as a compaction."}
IGNORED_EVENTS = {
    "*.done": "The finished item repeats it.",
    "*_part.added": "Deltas and the finished item give the part.",
    "response.shell_call_*": "The finished item repeats it.",
    "*_call.*": "It tells of a tool's progress, and the finished item has the outcome.",
    "*mcp_list_tools.*": "It tells of a tool's progress, and the finished item has the outcome.",
    "response.compaction.compacting": "It tells of progress.",
    "response.steer.*": "The successor's first event shows that steering input was used.",
    "response.output_audio.delta": "Sound is not kept.",
    "*_audio_buffer.*": "Sound is not kept.",
    "conversation.created": "It holds only an id.",
    "conversation.item.*": "It echoes, edits or transcribes bit by bit an item that is already recorded.",
    "rate_limits.updated": "It is about the account, not the call.",
    "response.cancel": "The response's status shows it.",
}
NAMED_AS_UNKNOWN = {
    "response.inject.*": "Input that joins a running response is in beta.",
    "input_audio_buffer.dtmf_event_received": "A telephone's keys are no words.",
}
BEGUN = {"type": "response.created", "response": {"id": "r1", "object": "realtime.response"}}
ASKED = {"type": "response.create"}


def parts_of(*events):
    return read("/v1/responses", {"input": "Hi"}, sse(events)).reply.message.parts


def item_parts(item):
    return parts_of({"type": "response.completed", "response": {"output": [item]}})


def listed(kind, reasons):
    return any(fnmatch.fnmatch(kind, pattern) for pattern in reasons)


@pytest.mark.parametrize("kind", ITEMS)
def test_each_item_is_read(kind):
    texts = ("id", "call_id", "name", "arguments", "content", "encrypted_content", "approval_request_id")
    item = dict.fromkeys(texts, MARK) | {
        "type": kind,
        "summary": [{"text": MARK}],
        "tools": [{"name": MARK}],
        "reasoning": {"effort": MARK},
    }
    message = read("/v1/responses", {"input": [item]}).request.history.message
    assert not any(isinstance(part, Unknown) for part in message.parts)
    assert (MARK in repr(message)) != (kind in IGNORED_ITEMS)


def content_kinds():
    messages = (
        *(responses.ResponseOutputMessage, responses.ResponseInputMessageItem),
        *(realtime.RealtimeConversationItemUserMessage, realtime.RealtimeConversationItemAssistantMessage),
    )
    lists = (member for message in messages for member in members(fields(message)["content"]))
    return sorted({kind for held in lists for kind in kinds(get_args(held)[0])})


@pytest.mark.parametrize("kind", content_kinds())
def test_each_content_part_is_read(kind):
    (part,) = item_parts(
        {"type": "message", "content": [{"type": kind, "text": MARK, "transcript": MARK, "file_id": MARK}]}
    )
    assert not isinstance(part, Unknown) and MARK in repr(part)


@pytest.mark.parametrize("kind", kinds(responses.response_output_text.Annotation))
def test_each_annotation_is_a_citation(kind):
    note = {"type": kind, "title": MARK, "file_id": MARK}
    content = [{"type": "output_text", "text": "So.", "annotations": [note]}]
    assert item_parts({"type": "message", "content": content}) == (Text("So."), Citation(title=MARK))


def marked(kind):
    event = {"type": kind, "delta": MARK, "transcript": MARK, "item_id": "i1"}
    if kind == "error":
        return event | {"error": {"message": MARK}}
    if kind.count(".") == 1 and kind.startswith("response."):
        return event | {"response": {"id": "r1", "model": MARK}}
    return event | {
        "item": {"type": "message", "role": "user", "content": MARK},
        "session": {"model": MARK},
        "annotation": {"type": "url_citation", "url": MARK},
    }


@pytest.mark.parametrize("kind", kinds(responses.ResponsesServerEvent) | kinds(beta.BetaResponsesServerEvent))
def test_each_responses_event_is_read_or_listed(kind):
    opening = [
        {"type": "response.created", "response": {"id": "r1"}},
        {"type": "response.output_text.delta", "delta": "So"},
    ]
    replies = (
        read("/v1/responses", {"input": "Hi"}, sse(opening + more)).reply for more in ([], [marked(kind)])
    )
    before, after = map(repr, replies)
    # No item holds a Responses call's speech.
    assert ("Unknown(" in after) == (listed(kind, NAMED_AS_UNKNOWN) or kind.startswith("response.audio."))
    assert after != before or listed(kind, IGNORED_EVENTS)


@pytest.mark.parametrize(
    ("sent", "kind"),
    [(False, kind) for kind in kinds(realtime.RealtimeServerEvent)]
    + [(True, kind) for kind in kinds(realtime.RealtimeClientEvent)],
)
def test_each_realtime_event_is_read_or_listed(sent, kind):
    def shown(*more):
        script = [(True, ASKED), (False, BEGUN)]
        script = (
            [*script, *more]
            if kind.startswith("response.")
            else [script[0], *more]
            if kind == "error"
            else [*more, *script]
        )
        calls = on_socket("/v1/realtime", script)
        return repr(
            [(call.request.model, history(call), call.request.history.preamble, call.reply) for call in calls]
        )

    before, after = shown(), shown((sent, marked(kind)))
    assert ("Unknown(" in after) == listed(kind, NAMED_AS_UNKNOWN)
    assert after != before or listed(kind, IGNORED_EVENTS)


def test_what_is_unknown_is_kept_and_is_no_call_or_query():
    item = {"type": "weather_call", "call_id": "c1", "name": "rain", "role": "user", "content": "Hi"}
    (part,) = item_parts(item)
    assert (part.kind, json.loads(part.json)) == ("item `weather_call`", item)
    call = read("/v1/responses", {"input": [{"role": "user", "content": "Time?"}, item]})
    assert history(call) == [("user", Text("Time?"))] and call.request.history.unknown == (part,)
    (part,) = item_parts({"type": "message", "content": [{"type": "output_song", "text": "La"}]})
    assert part.kind == "content part `output_song`"
    events = [{"type": "response.song.delta", "delta": note} for note in "ab"]
    assert [part.kind for part in parts_of(*events)] == ["event `response.song.delta`"]


def test_refusals_failed_tools_and_lapsed_histories_are_marked():
    output = [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]
    assert read("/v1/responses", {"input": "Hi"}, {"object": "response", "output": output}).reply.refused
    failed = item_parts({"type": "web_search_call", "id": "w1", "status": "failed"})
    assert failed[1] == ToolResult("w1", (), is_error=True)
    error = {"error": {"code": "previous_response_not_found", "message": "Gone."}}
    assert read("/v1/responses", {"input": "Hi"}, error, 400).reply.history_lapsed
    assert read("/v1/responses", {"input": "Hi"}, sse([{"type": "error"} | error])).reply.history_lapsed


def test_a_setting_in_the_history_outranks_the_request_s_own():
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    call = read(
        "/v1/responses",
        {"input": [{"role": "user", "content": "Hi"}, update], "reasoning": {"effort": "low"}},
    )
    assert (call.request.reasoning_effort, history(call)) == ("high", [("user", Text("Hi"))])
