"""Anthropic Messages, also as Vertex and Bedrock carry it."""

import re
from typing import Any

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.model.call import AdvisorPass, Billing, Reply, Request, Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import (
    Attachment,
    Citation,
    Content,
    Message,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
)

NAME = "anthropic"
PATH = re.compile(
    r"/v1/messages$|/anthropic/models/[^/]+:(streamR|r)awPredict$|anthropic\..*/invoke(-with-response-stream)?$"
)

_MODEL_IN_PATH = re.compile(r"/models/([^/:]+)|/model/(.+)/invoke")
_TEXT_DELTAS = {
    "text_delta": ("text",),
    "input_json_delta": ("partial_json",),
    "thinking_delta": ("thinking",),
    "signature_delta": ("signature",),
    "compaction_delta": ("content", "encrypted_content"),
}
_SERVER_TOOLS = (
    "advisor",
    "bash_code_execution",
    "code_execution",
    "mcp",
    "text_editor_code_execution",
    "tool_search",
    "web_fetch",
    "web_search",
)
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_RESULT_BLOCKS = {"tool_result", *(f"{tool}_tool_result" for tool in _SERVER_TOOLS)}


def is_request(fields: Json) -> bool:
    return common.has_messages(fields)


def is_event(event: Json) -> bool:
    kind = event.get("type")
    return kind in ("message_start", "content_block_start", "content_block_delta") or (
        kind == "message" and "content" in event
    )


def read_request(path: str, fields: Json) -> Request:
    in_path = _MODEL_IN_PATH.search(path)
    return Request(
        model=as_str(fields.get("model")) or ((in_path[1] or in_path[2]) if in_path else ""),
        system=common.system_field(read_blocks("system", fields.get("system")).parts),
        tools=tuple(
            common.function_tool(
                tool.get("name") or tool.get("type"), tool.get("description"), tool.get("input_schema"), tool
            )
            for tool in as_dicts(fields.get("tools"))
        ),
        history=common.read_history(fields.get("messages"), _read_message),
        previous_response_id=as_str(as_dict(fields.get("thread")).get("previous_message_id")),
        compacts=bool(fields.get("compaction")),
        fills_cache=fields.get("max_tokens") == 0,
        reasoning_effort=as_str(as_dict(fields.get("output_config")).get("effort")),
    )


def _read_message(item: Json) -> Message:
    return read_blocks(common.role_of(item), item.get("content"))


def read_blocks(role: Role, content: Any) -> Message:
    parts: list[Part] = [*common.texts(content)]
    signatures: tuple[str, ...] = ()
    citations: list[Part] = []
    follows_citation = False
    for block in as_dicts(content):
        cited = as_dicts(block.get("citations")) if block.get("type") == "text" else []
        if cited or follows_citation:
            # One text is cut into blocks wherever a citation starts or ends.
            parts[-1:] = common.joined_texts([*parts[-1:], *_read_block(block)])
        else:
            parts += _read_block(block)
        follows_citation = bool(cited)
        citations += map(_read_citation, cited)
        signatures += common.signature_of(block.get("signature"))
    return Message(role, (*parts, *citations), signatures)


def _read_citation(citation: Json) -> Citation:
    return Citation(
        url=as_str(citation.get("url") or citation.get("source")),
        title=as_str(citation.get("title") or citation.get("document_title")),
        quote=as_str(citation.get("cited_text")),
    )


def _read_block(block: Json) -> list[Part]:
    match kind := as_str(block.get("type")):
        case "text":
            return [*common.texts(block.get("text"))]
        case "thinking":
            return [Reasoning(part.text) for part in common.texts(block.get("thinking"))]
        case "redacted_thinking" | "fallback" | "mcp_tool_listing" | "tool_addition" | "tool_removal":
            return []
        case "compaction":
            summary = common.summary(block.get("content"), block.get("encrypted_content"))
            # A compaction that failed has no content, and replaces nothing.
            return [summary] if summary.text or summary.seal else []
        case "container_upload":
            return [Attachment("file", as_str(block.get("file_id")), is_opaque=True)]
        case "image" | "document":
            return [*_read_source(kind, as_dict(block.get("source")), as_str(block.get("title")))]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            arguments = common.arguments_of(block.get("input"))
            return [
                ToolCall(as_str(block.get("id")), as_str(block.get("name")), arguments, kind != "tool_use")
            ]
        case _ if kind in _RESULT_BLOCKS:
            content = block.get("content")
            failed = block.get("is_error") is True or block.get("status") == "failed"
            failed = failed or as_str(as_dict(content).get("type")).endswith("_error")
            return [ToolResult(as_str(block.get("tool_use_id")), _read_result(content), is_error=failed)]
        case "search_result" | "tool_reference":
            return [_as_json(block)]
        case _:
            return [common.unknown("block", kind, block)]


def _read_source(kind: str, source: Json, title: str) -> list[Content]:
    match source.get("type"):
        case "base64":
            return [common.embedded(as_str(source.get("media_type")), as_str(source.get("data")), title)]
        case "text":
            return [*common.texts(source.get("data"))]
        case "content":
            return [*_read_result(source.get("content"))]
        case _:
            return [common.at_url(kind, as_str(source.get("url") or source.get("file_id")), title)]


def _read_result(content: Any) -> tuple[Content, ...]:
    """Reads a tool's result. Those of server tools have shapes of their own, which are kept as JSON."""
    parts: list[Part] = [*common.texts(content)]
    for block in [content] if isinstance(content, dict) else as_dicts(content):
        parts += (
            _read_block(block) if block.get("type") in ("text", "image", "document") else [_as_json(block)]
        )
    return common.contents(parts)


def _as_json(block: Json) -> Text:
    return Text(
        dumps(
            {key: value for key, value in block.items() if key not in ("encrypted_content", "cache_control")}
        )
    )


class _AnthropicBlock:
    def __init__(self, opening: Json) -> None:
        self._opening = opening
        self._fragments: dict[str, list[str]] = {}
        self._citations = as_dicts(opening.get("citations"))
        self.unknown: list[Part] = []

    def add(self, delta: Json) -> None:
        kind = as_str(delta.get("type"))
        if kind in _TEXT_DELTAS:
            for field in _TEXT_DELTAS[kind]:
                if fragment := as_str(delta.get(field)):
                    self._fragments.setdefault(field, []).append(fragment)
        elif kind == "citations_delta":
            self._citations.append(as_dict(delta.get("citation")))
        else:
            self.unknown.append(common.unknown("delta", kind, delta))

    @property
    def is_something(self) -> bool:
        """False if the block never opened, and has had only deltas of unknown kinds."""
        return bool(self._opening or self._fragments)

    def whole(self) -> Json:
        block = self._opening | ({"citations": self._citations} if self._citations else {})
        for field, fragments in self._fragments.items():
            if field == "partial_json":
                block["input"] = common.joined_arguments(fragments)
            else:
                block.setdefault("type", "text" if field == "text" else "thinking")
                block[field] = as_str(block.get(field)) + "".join(fragments)
        return block


def read_reply(events: Events, fields: Json) -> Reply:
    head: Json = {}
    usage: Json = {}
    blocks: list[_AnthropicBlock] = []
    open_blocks: dict[int | None, _AnthropicBlock] = {}
    error = None
    finished = False
    stop: Json = {}
    unknown: list[Part] = []
    for event in events.items:
        match event.get("type"):
            case "content_block_delta":
                index = as_count(event.get("index"))
                if index is None and blocks:
                    open_blocks[index] = blocks[-1]
                elif index not in open_blocks:
                    blocks.append(open_blocks.setdefault(index, _AnthropicBlock({})))
                open_blocks[index].add(as_dict(event.get("delta")))
            case "content_block_start":
                blocks.append(_AnthropicBlock(as_dict(event.get("content_block"))))
                open_blocks[as_count(event.get("index"))] = blocks[-1]
            case "message_delta":
                stop |= _stop_in(as_dict(event.get("delta")))
                common.merge_usage(usage, event.get("usage"))
            case "message_stop":
                finished = True
            case _ if event.get("error"):
                error = common.error_message(event)
            case "message_start" | "message" | None:
                message = as_dict(event.get("message")) or event
                head = head or message
                blocks += map(_AnthropicBlock, as_dicts(message.get("content")))
                stop |= _stop_in(message)
                common.merge_usage(usage, message.get("usage"))
                finished = finished or (events.done and "content" in event)
            case "content_block_stop" | "ping":
                pass
            case kind:
                unknown.append(common.unknown("event", kind, event))
    content = [block.whole() for block in blocks if block.is_something]
    whole = read_blocks("assistant", content)
    unknown += (part for block in blocks for part in block.unknown)
    stop_reason, details = as_str(stop.get("stop_reason")), as_dict(stop.get("stop_details"))
    # A stream opens with the model that was asked, even if another one took over.
    answerers = [head, *(as_dict(block.get("to")) for block in content if block.get("type") == "fallback")]
    return Reply(
        id=as_str(head.get("id")),
        model=as_str(answerers[-1].get("model")),
        message=Message("assistant", (*whole.parts, *unknown), whole.signatures),
        finish_reason=stop_reason,
        finish_detail=": ".join(
            filter(None, (as_str(details.get(name)) for name in ("category", "explanation")))
        ),
        refused=stop_reason == "refusal",
        usage=read_usage(usage),
        billing=read_billing(usage),
        cache_miss=as_str(as_dict(as_dict(stop.get("diagnostics")).get("cache_miss_reason")).get("type")),
        error=error,
        finished=finished or bool(stop_reason),
    )


def _stop_in(message: Json) -> Json:
    return {
        name: message[name] for name in ("stop_reason", "stop_details", "diagnostics") if message.get(name)
    }


def _passes(usage: Json, kind: str) -> list[Json]:
    return [one for one in as_dicts(usage.get("iterations")) if one.get("type") == kind]


def read_billing(usage: Json) -> Billing:
    return Billing(
        service_tier=as_str(usage.get("service_tier")),
        speed=as_str(usage.get("speed")),
        region=as_str(usage.get("inference_geo")),
        web_searches=as_count(as_dict(usage.get("server_tool_use")).get("web_search_requests")) or 0,
        advisor_passes=tuple(
            AdvisorPass(as_str(one.get("model")), read_usage(one))
            for one in _passes(usage, "advisor_message")
        ),
    )


def read_usage(usage: Json) -> Usage:
    own = _counts_of(usage)
    # The summary for a compaction is billed with the call, but left out of its counts.
    for one in _passes(usage, "compaction"):
        own = list(map(total, own, _counts_of(one)))
    fresh, reads, writes, output, hour_writes, thinking = own
    return Usage(
        prompt_tokens=total(fresh, reads, writes),
        completion_tokens=output,
        cached_tokens=reads,
        cache_write_tokens=writes,
        cache_write_1h_tokens=hour_writes or None,
        reasoning_tokens=thinking,
    )


def _counts_of(usage: Json) -> list[int | None]:
    hour_writes = as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")
    thinking = as_dict(usage.get("output_tokens_details")).get("thinking_tokens")
    return list(map(as_count, (*map(usage.get, _COUNTS), hour_writes, thinking)))
