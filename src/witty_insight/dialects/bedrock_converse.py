"""Bedrock's Converse and ConverseStream. Amazon's own models answer InvokeModel in the same format."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.dialects.unknown_events import unknown_events
from witty_insight.model.call import Billing, Reply, Request, Usage, total
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import Citation, Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

NAME = "bedrock-converse"
PATH = re.compile(r"/model/(.+/converse(-stream)?|.*nova-(\d+-)?(micro|lite|pro|premier).*/invoke[\w-]*)$")

_MODEL_IN_PATH = re.compile(r"/model/(.+)/[\w-]+$")
_TEXT_FORMATS = ("txt", "md", "csv", "html")
_REFUSALS = ("guardrail_intervened", "content_filtered", "refusal")
_EVENT_FIELDS = {
    "output",
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "metadata",
    "stopReason",
    "amazon-bedrock-invocationMetrics",
    "amazon-bedrock-guardrailAction",
}


def is_request(fields: Json) -> bool:
    return common.has_messages(fields) or "promptVariables" in fields


def is_event(event: Json) -> bool:
    streams = event.keys() & {"messageStart", "contentBlockStart", "contentBlockDelta"}
    return bool(streams) or isinstance(as_dict(event.get("output")).get("message"), dict)


def read_request(path: str, fields: Json) -> Request:
    in_path = _MODEL_IN_PATH.search(path)
    return Request(
        model=in_path[1] if in_path else "",
        system=common.system_field(_read_blocks("system", fields.get("system")).parts),
        tools=tuple(_read_tools(as_dict(fields.get("toolConfig")).get("tools"))),
        history=common.read_history(fields.get("messages"), _read_message),
        reasoning_effort=_effort(fields),
    )


def _effort(fields: Json) -> str:
    """The reasoning effort, from Converse's own field or from the ones it passes to Anthropic, OpenAI or Nova."""
    extra = as_dict(fields.get("additionalModelRequestFields")) or fields
    return as_str(
        as_dict(fields.get("outputConfig") or extra.get("output_config")).get("effort")
        or extra.get("reasoning_effort")
        or as_dict(extra.get("reasoningConfig")).get("maxReasoningEffort")
    )


def _read_tools(tools: Any) -> Iterator[Json]:
    for tool in as_dicts(tools):
        if spec := as_dict(tool.get("toolSpec") or tool.get("systemTool")):
            schema = as_dict(spec.get("inputSchema")).get("json")
            yield common.function_tool(spec.get("name"), spec.get("description"), schema)


def _read_message(item: Json) -> Message:
    return _read_blocks(common.role_of(item), item.get("content"))


def _read_blocks(role: Role, blocks: Any) -> Message:
    parts: list[Part] = []
    signatures: tuple[str, ...] = ()
    for block in as_dicts(blocks):
        for kind, value in block.items():
            parts += _read_block(kind, value) if value is not None else []
        signatures += common.signature_of(_thought(block.get("reasoningContent")).get("signature"))
    if any(block.get("citationsContent") for block in as_dicts(blocks)):
        # A text is cut into blocks wherever a citation begins or ends.
        cited = [part for part in parts if isinstance(part, Citation)]
        parts = [*common.joined_texts(part for part in parts if not isinstance(part, Citation)), *cited]
    return Message(role, tuple(parts), signatures)


def _thought(reasoning: Any) -> Json:
    return as_dict(as_dict(reasoning).get("reasoningText"))


def _read_block(kind: str, value: Any) -> list[Part]:
    """A block is an object with one member, whose name is its kind."""
    block = as_dict(value)
    match kind:
        case "text":
            # Inside a guarded block, the text is one level deeper.
            return [*common.texts(value, block.get("text"))]
        case "reasoningContent":
            return [Reasoning(part.text) for part in common.texts(_thought(block).get("text"))]
        case "toolUse":
            arguments = common.arguments_of(block.get("input"))
            on_server = block.get("type") == "server_tool_use"
            return [ToolCall(as_str(block.get("toolUseId")), as_str(block.get("name")), arguments, on_server)]
        case "toolResult":
            content = common.contents(_read_blocks("user", block.get("content")).parts)
            return [
                ToolResult(as_str(block.get("toolUseId")), content, is_error=block.get("status") == "error")
            ]
        case "json" | "searchResult":
            return [Text(dumps(value))]
        case "guardContent":
            return [*_read_blocks("user", [block]).parts]
        case "citationsContent":
            cited = map(_read_citation, as_dicts(block.get("citations")))
            return [*_read_blocks("user", block.get("content")).parts, *cited]
        case "image" | "document" | "video" | "audio":
            return _read_media(kind, block)
        case "cachePoint" | "toolAddition" | "toolRemoval":
            return []
        case _:
            return [common.unknown("block", kind, {kind: value})]


def _read_citation(citation: Json) -> Citation:
    web = as_dict(as_dict(citation.get("location")).get("web"))
    return Citation(
        url=as_str(web.get("url") or citation.get("source")),
        title=as_str(citation.get("title") or web.get("domain")),
        quote="".join(as_str(piece.get("text")) for piece in as_dicts(citation.get("sourceContent"))),
    )


def _read_media(kind: str, block: Json) -> list[Part]:
    source, format, name = (
        as_dict(block.get("source")),
        as_str(block.get("format")),
        as_str(block.get("name")),
    )
    if "bytes" in source:
        media_type = "text/plain" if format in _TEXT_FORMATS else f"{kind}/{format}"
        return [common.embedded(media_type, as_str(source["bytes"]), name)]
    if "text" in source or "content" in source:
        return [*common.texts(source.get("text")), *_read_blocks("user", source.get("content")).parts]
    return [common.at_url(kind, as_str(as_dict(source.get("s3Location")).get("uri")), name)]


class _ConverseBlock:
    def __init__(self, kind: str, opening: Json) -> None:
        self._kind = kind
        self._opening = opening
        self.deltas: list[Any] = []

    def whole(self) -> Json:
        """The block as it would be in a response that is not streamed."""
        match self._kind:
            case "text":
                return {"text": "".join(map(as_str, self.deltas))}
            case "citation":
                return {"citationsContent": {"citations": self.deltas}}
            case "reasoningContent":
                thought = {name: "".join(self._fragments(name)) for name in ("text", "signature")}
                return {"reasoningContent": {"reasoningText": thought}}
            case "toolUse" if fragments := self._fragments("input"):
                rest: Json = {"input": common.joined_arguments(fragments)}
            case "toolResult":
                rest = {"content": [block for delta in self.deltas for block in as_dicts(delta)]}
            case "image":
                sources = [as_dict(delta.get("source")) for delta in as_dicts(self.deltas)]
                data = common.joined_base64([as_str(source.get("bytes")) for source in sources])
                rest = {"source": {"bytes": data} if data else (sources or [{}])[-1]}
            case _:
                rest = {"deltas": self.deltas} if self.deltas else {}
        return {self._kind: self._opening | rest}

    def _fragments(self, name: str) -> list[str]:
        values = [delta.get(name) for delta in as_dicts(self.deltas)]
        return [value if isinstance(value, str) else dumps(value) for value in values if value]


def read_reply(events: Events, fields: Json) -> Reply:
    listed: list[Json] = []
    blocks: list[_ConverseBlock] = []
    open_blocks: dict[tuple[int | None, str], _ConverseBlock] = {}
    report: Json = {}
    error = None
    for event in events.items:
        start, delta = as_dict(event.get("contentBlockStart")), as_dict(event.get("contentBlockDelta"))
        for kind, opening in as_dict(start.get("start")).items():
            blocks.append(_ConverseBlock(kind, as_dict(opening)))
            open_blocks[as_count(start.get("contentBlockIndex")), kind] = blocks[-1]
        for kind, value in as_dict(delta.get("delta")).items():
            if value is None:
                continue
            # Text and reasoning have no opening event.
            key = as_count(delta.get("contentBlockIndex")), kind
            if key not in open_blocks:
                blocks.append(open_blocks.setdefault(key, _ConverseBlock(kind, {})))
            open_blocks[key].deltas.append(value)
        listed += as_dicts(as_dict(as_dict(event.get("output")).get("message")).get("content"))
        if not delta:
            # A stream's two closing events hold what a whole response has beside its output.
            common.merge_usage(report, event.get("messageStop") or event.get("metadata") or event)
        if event.get("error"):
            error = common.error_message(event)
    stop_reason, usage = as_str(report.get("stopReason")), as_dict(report.get("usage"))
    trace = as_dict(report.get("trace"))
    message = _read_blocks("assistant", listed + [block.whole() for block in blocks])
    unknown = unknown_events(events.items, lambda event: event.keys() & _EVENT_FIELDS)
    refusal = as_dict(as_dict(report.get("additionalModelResponseFields")).get("stop_details")).get(
        "explanation"
    )
    return Reply(
        model=as_str(as_dict(trace.get("promptRouter")).get("invokedModelId")),
        message=replace(message, parts=(*message.parts, *unknown)),
        finish_reason=stop_reason,
        finish_detail=as_str(refusal or as_dict(trace.get("guardrail")).get("actionReason"))
        if stop_reason in _REFUSALS
        else "",
        refused=stop_reason in _REFUSALS,
        usage=_read_usage(usage),
        billing=Billing(
            service_tier=as_str(as_dict(report.get("serviceTier")).get("type")),
            speed=as_str(as_dict(report.get("performanceConfig")).get("latency")),
        ),
        error=error,
        finished=bool(stop_reason),
        problems=(common.USAGE_CUT_OFF,) if stop_reason and not (usage or error or events.done) else (),
    )


def _read_usage(usage: Json) -> Usage:
    reads = as_count(usage.get("cacheReadInputTokens", usage.get("cacheReadInputTokenCount")))
    writes = as_count(usage.get("cacheWriteInputTokens", usage.get("cacheWriteInputTokenCount")))
    for_an_hour = [detail for detail in as_dicts(usage.get("cacheDetails")) if detail.get("ttl") == "1h"]
    return Usage(
        prompt_tokens=total(as_count(usage.get("inputTokens")), reads, writes),
        completion_tokens=as_count(usage.get("outputTokens")),
        cached_tokens=reads,
        cache_write_tokens=writes,
        cache_write_1h_tokens=total(*(as_count(detail.get("inputTokens")) for detail in for_an_hour)) or None,
    )
