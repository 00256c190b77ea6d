"""Cohere's v2 chat. Its requests are close to those of OpenAI chat."""

import re
from collections.abc import Iterator
from typing import Any

from witty_insight.dialects import common, openai_chat
from witty_insight.dialects.events import Events
from witty_insight.dialects.tool_deltas import ToolDeltas
from witty_insight.dialects.unknown_events import unknown_events
from witty_insight.model.call import Billing, Reply, Request, Usage
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_list, as_str, dumps
from witty_insight.model.message import Citation, Message, Part, Reasoning, Text

NAME = "cohere"
PATH = re.compile(r"/v2/chat$")

_EVENT = re.compile(r"(message|content|tool-plan|tool-call|citation)-(start|delta|end)")


def is_request(fields: Json) -> bool:
    return common.has_messages(fields)


def is_event(event: Json) -> bool:
    if "message" in event and "type" not in event:
        return isinstance(event["message"], dict) and as_str(event.get("finish_reason")).isupper()
    return bool(_EVENT.fullmatch(as_str(event.get("type")))) and "delta" in event


def _is_known(event: Json) -> bool:
    return bool(_EVENT.fullmatch(as_str(event["type"]))) if "type" in event else "message" in event


def read_request(path: str, fields: Json) -> Request:
    return Request(
        model=as_str(fields.get("model")),
        system=common.system_field(map(_document, as_list(fields.get("documents")))),
        tools=openai_chat.read_tools(fields.get("tools")),
        history=common.read_history(fields.get("messages"), _read_message),
    )


def _document(document: Any) -> Text:
    data = as_dict(document).get("data", document)
    return Text(data if isinstance(data, str) else dumps(data))


def _read_message(item: Json) -> Message:
    if isinstance(content := item.get("content"), list):
        item = item | {"content": list(map(_document_as_text, content))}
    return openai_chat.read_message(item)


def _document_as_text(block: Any) -> Any:
    is_document = as_dict(block).get("type") == "document"
    return {"type": "text", "text": _document(block.get("document")).text} if is_document else block


def _members(value: Any) -> list[Json]:
    """A value as a list, since a whole message has a list where a streamed event has one object."""
    return [value] if isinstance(value, dict) else as_dicts(value)


def read_reply(events: Events, fields: Json) -> Reply:
    blocks: dict[int | None, list[Json]] = {}
    plan: list[str] = []
    tools = ToolDeltas()
    citations: list[Citation] = []
    usage: Json = {}
    id = finish_reason = ""
    error = None
    for event in events.items:
        body = as_dict(event.get("delta")) or event
        if body.get("error"):
            error = common.error_message(body)
        if not _is_known(event):
            continue
        message, index = as_dict(body.get("message")), as_count(event.get("index"))
        id = id or as_str(event.get("id"))
        plan.append(as_str(message.get("tool_plan")))
        for position, block in enumerate(_members(message.get("content"))):
            blocks.setdefault(common.first_known(index, position), []).append(block)
        calls = [call | {"index": index} for call in _members(message.get("tool_calls"))]
        tools.add(calls, whole=event.get("type") != "tool-call-delta")
        citations += _read_citations(message.get("citations"))
        finish_reason = as_str(body.get("finish_reason")) or finish_reason
        common.merge_usage(usage, body.get("usage"))
    if finish_reason in ("ERROR", "TIMEOUT"):
        error = error or f"The provider ended the reply with {finish_reason}."
    parts = (
        *(Reasoning(found.text) for found in common.texts("".join(plan))),
        *(part for pieces in blocks.values() for part in _read_block(pieces)),
        *tools.calls(),
        *citations,
        *unknown_events(events.items, _is_known, "type"),
    )
    return Reply(
        id=id,
        message=Message("assistant", parts),
        finish_reason=finish_reason,
        usage=_read_usage(usage),
        billing=Billing(
            billed_tokens=_read_usage({"tokens": billed}) if (billed := usage.get("billed_units")) else None
        ),
        error=error,
        finished=bool(finish_reason),
    )


def _read_block(pieces: list[Json]) -> list[Part]:
    """Only a block's first piece has its type."""
    kind = pieces[0].get("type") or next(iter(pieces[0]), "text")
    if kind not in ("text", "thinking"):
        return [common.unknown("block", kind, piece) for piece in pieces]
    found = common.texts("".join(as_str(piece.get(kind)) for piece in pieces))
    return [part if kind == "text" else Reasoning(part.text) for part in found]


def _read_citations(citations: Any) -> Iterator[Citation]:
    for citation in _members(citations):
        for source in as_dicts(citation.get("sources")):
            cited = as_dict(source.get("document") or source.get("tool_output"))
            yield Citation(
                url=as_str(cited.get("url")),
                title=as_str(cited.get("title") or source.get("id")),
                quote=as_str(cited.get("snippet") or cited.get("text") or cited.get("content")),
            )


def _read_usage(usage: Json) -> Usage:
    """Prefers `tokens`, since `billed_units` leaves out the preamble and markup that the model also handles."""
    tokens = as_dict(usage.get("tokens") or usage.get("billed_units"))
    return Usage(
        prompt_tokens=as_count(tokens.get("input_tokens")),
        completion_tokens=as_count(tokens.get("output_tokens")),
        cached_tokens=as_count(usage.get("cached_tokens")),
        reasoning_tokens=as_count(tokens.get("reasoning_tokens")),
    )
