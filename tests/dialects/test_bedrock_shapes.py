"""Each block, event and count that the pinned botocore has for Converse is read, or ignored for a reason."""

import botocore.session
import pytest

from tests.dialects.servers import CONVERSE
from tests.dialects.wire import aws_events, aws_frame
from witty_insight.model.message import Unknown

SERVICE = botocore.session.get_session().get_service_model("bedrock-runtime")
MEDIA = {"format": "png", "source": {"bytes": "eA=="}}
BLOCKS = {
    **dict.fromkeys(("image", "document", "video", "audio"), MEDIA),
    "text": "x",
    "json": {"a": 1},
    "toolUse": {"name": "clock"},
    "toolResult": {"toolUseId": "t1"},
    "guardContent": {"text": {"text": "x"}},
    "reasoningContent": {"reasoningText": {"text": "x"}},
    "citationsContent": {"citations": [{"title": "x"}]},
    "searchResult": {"title": "x"},
}
IGNORED_BLOCKS = {
    "cachePoint": "It only marks how much of the prompt to cache.",
    **dict.fromkeys(
        ("toolAddition", "toolRemoval"), "It only names a tool that the request defines elsewhere."
    ),
}
DELTAS = {
    "text": "x",
    "toolUse": {"input": "{}"},
    "toolResult": [{"text": "x"}],
    "reasoningContent": {"text": "x"},
    "citation": {"title": "x"},
    "image": {"source": {"bytes": "eA=="}},
}
EVENTS = {
    "contentBlockStart": {"start": {"toolUse": {"name": "clock"}}},
    "contentBlockDelta": {"delta": {"text": "x"}},
    "messageStop": {"stopReason": "end_turn"},
    "metadata": {"usage": {"inputTokens": 7}},
}
IGNORED_EVENTS = {
    "messageStart": "The role is always the assistant's.",
    "contentBlockStop": "It holds nothing.",
}
METADATA = {
    "usage": {"inputTokens": 7},
    "trace": {"promptRouter": {"invokedModelId": "m"}},
    "performanceConfig": {"latency": "optimized"},
    "serviceTier": {"type": "flex"},
}
USAGE = {
    **{f"{name}Tokens": 7 for name in ("input", "output", "cacheReadInput", "cacheWriteInput")},
    "cacheDetails": [{"ttl": "1h", "inputTokens": 7}],
}


def streamed(*events):
    return CONVERSE.reply([{"messageStart": {}}, {"messageStart": {}}, *events])


def with_block(block):
    return CONVERSE.reply({"output": {"message": {"content": [block]}}})


@pytest.mark.parametrize(
    ("shape", "read", "ignored", "reply_with"),
    [
        ("ContentBlock", BLOCKS, IGNORED_BLOCKS, with_block),
        ("SystemContentBlock", BLOCKS, IGNORED_BLOCKS, with_block),
        ("ToolResultContentBlock", BLOCKS, {}, lambda more: with_block({"toolResult": {"content": [more]}})),
        ("ContentBlockStart", BLOCKS, {}, lambda more: streamed({"contentBlockStart": {"start": more}})),
        ("ContentBlockDelta", DELTAS, {}, lambda more: streamed({"contentBlockDelta": {"delta": more}})),
        ("ConverseStreamOutput", EVENTS, IGNORED_EVENTS, streamed),
        (
            "ConverseStreamMetadataEvent",
            METADATA,
            {"metrics": "The recording has its own times."},
            lambda more: streamed({"metadata": more}),
        ),
        (
            "TokenUsage",
            USAGE,
            {"totalTokens": "It is the sum of the others."},
            lambda more: streamed({"metadata": {"usage": more}}),
        ),
    ],
)
def test_each_member_changes_the_reply_or_is_ignored(shape, read, ignored, reply_with):
    for name in SERVICE.shape_for(shape).members:
        if name in ignored:
            assert reply_with({name: {"a": 1}}) == reply_with({}), name
        elif not name.endswith("Exception"):
            reply = reply_with({name: read[name]})
            assert reply != reply_with({}), name
            assert not any(isinstance(part, Unknown) for part in reply.message.parts), name


def test_each_exception_in_a_stream_is_the_calls_error():
    names = [name for name in SERVICE.shape_for("ConverseStreamOutput").members if name.endswith("Exception")]
    assert names
    for name in names:
        frame = aws_frame({":message-type": "exception", ":exception-type": name}, {"message": "No."})
        assert CONVERSE.reply(aws_events([{"messageStart": {}}]) + frame).error == f"{name}: No."
