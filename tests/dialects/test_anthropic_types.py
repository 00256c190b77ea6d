"""Everything that the pinned anthropic SDK names is read, or ignored here for a reason."""

import pytest
from anthropic import types
from anthropic.types import beta

from tests.dialects.sdk_types import kinds, members, paths, with_value
from tests.dialects.wire import history, read, sse
from witty_insight.model.message import Citation, Unknown

PATH = "/v1/messages"
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Q"}]}
UNIONS = (types.ContentBlock, types.ContentBlockParam, beta.BetaContentBlock, beta.BetaContentBlockParam)
BLOCKS = sorted({kind for union in UNIONS for kind in kinds(union)})
# Enough of every block's fields for it to hold something.
FILLING = {"text": "T", "thinking": "T", "content": "T", "name": "N", "source": {"type": "text", "data": "T"}}

IGNORED_BLOCKS = {
    "redacted_thinking": "It is encrypted, and only the provider can read it.",
    "fallback": "It only names the model that took over, which becomes the step's model.",
    "mcp_tool_listing": "It lists tools that the provider fetched; their calls have blocks of their own.",
    "tool_addition": "It switches on a tool that the request already defines.",
    "tool_removal": "It switches off a tool that the request already defines.",
}
IGNORED_EVENTS = {"content_block_stop": "A block is whole when the reply ends."}
IGNORED_USAGE = {
    "cache_creation.ephemeral_5m_input_tokens": "It is the writes that are not kept for an hour.",
    "server_tool_use.web_fetch_requests": "A fetch costs only its tokens.",
    "fallback_credit.status.type": "A credit shows in the counts themselves.",
    "fallback_credit.status.reason": "It explains a credit that was not given.",
    "fallback_credit.status.remove_to_redeem": "It is advice on how to get a credit.",
}
IGNORED_PASSES = {
    "message": "The top-level counts are the sums of these.",
    "fallback_message": "The top-level counts include it.",
}
USAGE = {"input_tokens": 5, "output_tokens": 3}


def reply(*events, content=(), usage=USAGE):
    opening = {"type": "message_start", "message": {"content": list(content), "usage": usage}}
    return read(PATH, REQUEST, sse([opening, *events])).reply


def is_known(parts):
    return not any(isinstance(part, Unknown) for part in parts)


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_block_is_read_or_ignored(kind):
    parts = reply(content=[FILLING | {"type": kind}]).message.parts
    assert is_known(parts)
    assert bool(parts) != (kind in IGNORED_BLOCKS)


@pytest.mark.parametrize("kind", kinds(beta.BetaRawMessageStreamEvent) | kinds(types.RawMessageStreamEvent))
def test_an_event_is_read_or_ignored(kind):
    event = {
        "type": kind,
        "message": {"content": [FILLING | {"type": "text"}]},
        "content_block": FILLING | {"type": "text"},
        "delta": {"type": "text_delta", "text": "T", "stop_reason": "end_turn"},
    }
    plain = {"type": "ping"}
    assert is_known(reply(event).message.parts)
    assert (reply(event) == reply(plain)) == (kind in IGNORED_EVENTS)


@pytest.mark.parametrize("kind", kinds(beta.BetaRawContentBlockDelta) | kinds(types.RawContentBlockDelta))
def test_a_delta_adds_to_its_block(kind):
    block = {"input_json": "tool_use", "signature": "thinking", "citations": "text"}
    opening = {"type": block.get(kind.removesuffix("_delta"), kind.removesuffix("_delta"))}
    start = {"type": "content_block_start", "index": 0, "content_block": opening}
    delta = FILLING | {"type": kind, "partial_json": '{"a":1}', "signature": "S", "citation": {"url": "U"}}
    message = reply(start, {"type": "content_block_delta", "index": 0, "delta": delta}).message
    assert is_known(message.parts)
    assert message != reply(start).message


@pytest.mark.parametrize("kind", kinds(beta.BetaTextCitation))
def test_every_citation_keeps_its_passage(kind):
    assert "cited_text" in kinds(beta.BetaTextCitation)[kind].model_fields
    block = {"type": "text", "text": "A", "citations": [{"type": kind, "cited_text": "P"}]}
    assert Citation(quote="P") in reply(content=[block]).message.parts


@pytest.mark.parametrize("path", sorted((paths(beta.BetaUsage) | paths(types.Usage)).keys() - {"iterations"}))
def test_a_usage_field_is_read_or_ignored(path):
    held = (paths(beta.BetaUsage) | paths(types.Usage))[path]
    changed = reply(usage=with_value(USAGE, path, 70 if int in held else "other"))
    assert (changed == reply()) == (path in IGNORED_USAGE)


@pytest.mark.parametrize("kind", kinds(members(beta.BetaIterationsUsage)[0].__args__[0]))
def test_a_pass_is_counted_or_ignored(kind):
    changed = reply(usage=USAGE | {"iterations": [USAGE | {"type": kind, "model": "other"}]})
    assert (changed == reply()) == (kind in IGNORED_PASSES)


def test_what_the_sdk_does_not_name_is_unknown():
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "tide_delta", "text": "no"}}
    parts = reply(
        delta, {"type": "tide"}, content=[{"type": "tide_tool_result", "content": "no"}]
    ).message.parts
    assert [part.kind for part in parts] == ["block `tide_tool_result`", "event `tide`", "delta `tide_delta`"]
    request = {"messages": [{"role": "user", "content": [{"type": "tide", "text": "no"}]}]}
    assert read(PATH, request).request.history.unknown[0].kind == "block `tide`"
    assert history(read(PATH, request)) == []
