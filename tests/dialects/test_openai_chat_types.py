"""Every usage field and chat part that the pinned openai SDK names is read, or ignored here for a reason."""

import pytest
from openai.types import CompletionUsage, chat
from openai.types.chat.chat_completion_assistant_message_param import ContentArrayOfContentPart
from openai.types.chat.chat_completion_chunk import ChoiceDelta
from openai.types.chat.chat_completion_message import Annotation
from openai.types.realtime import RealtimeResponseUsage
from openai.types.responses import ResponseUsage

from tests.dialects.sdk_types import fields, kinds, paths, with_value
from tests.dialects.wire import history, read
from witty_insight.dialects.openai_usage import read_usage
from witty_insight.model.message import Citation, ToolCall, Unknown

PATH = "/v1/chat/completions"
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Q"}]}

IGNORED_USAGE = {
    "accepted_prediction_tokens": "They are in the completion, and priced as the rest of it.",
    "rejected_prediction_tokens": "They are in the completion, and priced as the rest of it.",
    "text_tokens": "They are what the other details leave.",
    "image_tokens": "They are in the prompt, and priced as its text.",
    "ttl_30m_tokens": "They are the writes that are not kept for twelve hours.",
}
MESSAGE_FIELDS = {
    "content": "A",
    "refusal": "No",
    "annotations": [{"type": "url_citation", "url_citation": {"url": "U"}}],
    "audio": {"transcript": "A"},
    "function_call": {"name": "f", "arguments": "{}"},
    "tool_calls": [{"function": {"name": "f"}}],
}
IGNORED_MESSAGE_FIELDS = {"role": "A reply is always the assistant's."}


def parts(message):
    return read(PATH, REQUEST, {"choices": [{"message": message}]}).reply.message.parts


@pytest.mark.parametrize(
    ("shape", "path"),
    [
        (shape, path)
        for shape in (CompletionUsage, ResponseUsage, RealtimeResponseUsage)
        for path in paths(shape)
    ],
)
def test_a_usage_field_is_read_or_ignored(shape, path):
    sides = ("prompt", "completion") if shape is CompletionUsage else ("input", "output")
    usage = {f"{side}_tokens": 100 for side in sides}
    changed = read_usage(with_value(usage, path, 300 if path == "total_tokens" else 7))
    assert (changed == read_usage(usage)) == (path.rpartition(".")[2] in IGNORED_USAGE)


@pytest.mark.parametrize("name", fields(chat.ChatCompletionMessage) | fields(ChoiceDelta))
def test_a_field_of_a_reply_is_read_or_ignored(name):
    assert name in IGNORED_MESSAGE_FIELDS or parts({name: MESSAGE_FIELDS[name]})


@pytest.mark.parametrize(
    "kind", kinds(chat.ChatCompletionContentPartParam) | kinds(ContentArrayOfContentPart)
)
def test_a_content_part_is_read(kind):
    request = {"messages": [{"role": "user", "content": [{"type": kind, kind: "T"}]}]}
    ((_, part),) = history(read(PATH, request))
    assert not isinstance(part, Unknown)


@pytest.mark.parametrize("kind", kinds(chat.ChatCompletionMessageToolCallUnion))
def test_a_tool_call_is_read(kind):
    (call,) = parts({"tool_calls": [{"id": "1", "type": kind, kind: {"name": "f"}}]})
    assert (type(call), call.name) == (ToolCall, "f")


@pytest.mark.parametrize("kind", kinds(Annotation))
def test_an_annotation_is_a_citation(kind):
    assert parts({"annotations": [{"type": kind, kind: {"url": "U"}}]}) == (Citation(url="U"),)


def test_what_the_sdk_does_not_name_is_unknown():
    found = parts({"content": [{"type": "tide", "text": "no"}], "annotations": [{"type": "ebb"}]})
    assert [part.kind for part in found] == ["content part `tide`", "annotation `ebb`"]
