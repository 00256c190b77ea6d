"""A reply that the user wrote, in the form in which each dialect sends one."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from witty_insight.dialects import anthropic, gemini, openai_chat, openai_responses
from witty_insight.errors import WittyError
from witty_insight.model.json_text import Json, dumps


class OwnCall(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: Json = {}


class OwnReply(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    tool_calls: list[OwnCall] = []


class Written(NamedTuple):
    whole: Json
    events: list[Json]


def read_own_reply(file: Path) -> OwnReply:
    """A file named *.json describes a reply, and any other is its text."""
    try:
        text = file.read_text("utf-8-sig")
        reply = (
            msgspec.json.decode(text, type=OwnReply)
            if file.suffix.lower() == ".json"
            else OwnReply(text.strip())
        )
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text in UTF-8"
        raise WittyError(f"cannot read the reply in {file}: {cause}") from None
    except msgspec.DecodeError as error:
        shape = '{"text": "…", "tool_calls": [{"name": "…", "arguments": {}}]}'
        raise WittyError(f"{file} is no reply ({error}); write it as {shape}") from None
    if not (reply.text or reply.tool_calls):
        raise WittyError(f"{file} has neither text nor a tool call")
    return reply


def body_of(reply: OwnReply, form: tuple[str, bool, bool], model: str, id: str, url: str) -> bytes:
    dialect, is_socket, is_streamed = form
    whole, events = WRITERS[dialect](reply, model, id)
    if is_socket:
        return "".join(f"{dumps(event)}\n" for event in events).encode()
    if not is_streamed or (dialect == gemini.NAME and not re.search(r"[?&]\$?alt=sse", url)):
        return dumps(events if is_streamed else whole).encode()
    named = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {dumps(event)}\n\n"
        for event in events
    )
    return ("".join(named) + "data: [DONE]\n\n" * (dialect == openai_chat.NAME)).encode()


def _chat(reply: OwnReply, model: str, id: str) -> Written:
    calls = [
        {"index": at, "id": f"call_{id}_{at}", "type": "function", "function": _function(one)}
        for at, one in enumerate(reply.tool_calls)
    ]
    message = {"role": "assistant", "content": reply.text or None} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    head = {"id": f"chatcmpl-{id}", "created": 0, "model": model, "usage": usage}
    chunks = [{"index": 0, "delta": message, "finish_reason": None}, choice | {"delta": {}}]
    return Written(
        head | {"object": "chat.completion", "choices": [choice | {"message": message}]},
        [head | {"object": "chat.completion.chunk", "choices": [chunk]} for chunk in chunks],
    )


def _function(call: OwnCall) -> Json:
    return {"name": call.name, "arguments": dumps(call.arguments)}


def _anthropic(reply: OwnReply, model: str, id: str) -> Written:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] * bool(reply.text)
    blocks += (
        {"type": "tool_use", "id": f"toolu_{id}_{at}", "name": one.name, "input": one.arguments}
        for at, one in enumerate(reply.tool_calls)
    )
    stop = {"stop_reason": "tool_use" if reply.tool_calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 0, "output_tokens": 0}
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": model, "usage": usage}
    events: list[Json] = [{"type": "message_start", "message": head | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(blocks):
        empty: Json = {"text": ""} if "text" in block else {"input": {}}
        delta = (
            {"type": "text_delta", "text": reply.text}
            if "text" in block
            else {"type": "input_json_delta", "partial_json": dumps(block["input"])}
        )
        events += (
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        )
    events += {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}
    return Written(head | {"content": blocks} | stop, events)


def _responses(reply: OwnReply, model: str, id: str) -> Written:
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    items: list[Json] = [
        {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [part]}
    ] * bool(reply.text)
    items += (
        {"type": "function_call", "id": f"fc_{id}_{at}", "call_id": f"call_{id}_{at}", **_function(one)}
        for at, one in enumerate(reply.tool_calls)
    )
    items = [item | {"status": "completed"} for item in items]
    head = {"id": f"resp_{id}", "object": "response", "created_at": 0, "model": model}
    usage: Json = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    events: list[Json] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    ]
    for index, item in enumerate(items):
        place, is_text = {"output_index": index, "item_id": item["id"]}, item["type"] == "message"
        empty: Json = {"content": []} if is_text else {"arguments": ""}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        if is_text:
            place["content_index"] = 0
            events.append({"type": "response.content_part.added", "part": part | {"text": ""}} | place)
        kind, text = (
            ("output_text", reply.text) if is_text else ("function_call_arguments", item["arguments"])
        )
        events.append({"type": f"response.{kind}.delta", "delta": text} | place)
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return Written(whole, [event | {"sequence_number": at} for at, event in enumerate(events)])


def _gemini(reply: OwnReply, model: str, id: str) -> Written:
    parts: list[Any] = [{"text": reply.text}] * bool(reply.text)
    parts += ({"functionCall": {"name": one.name, "args": one.arguments}} for one in reply.tool_calls)
    whole = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
        "modelVersion": model,
        "responseId": id,
    }
    return Written(whole, [whole])


WRITERS: dict[str, Callable[[OwnReply, str, str], Written]] = {
    openai_chat.NAME: _chat,
    anthropic.NAME: _anthropic,
    openai_responses.NAME: _responses,
    gemini.NAME: _gemini,
}
