"""A model that gives prepared replies in order, as OpenAI chat completions or Anthropic Messages.

with serve_https(ScriptedModel(replies)) as endpoint: ...
"""

import gzip
import json
import uuid
from dataclasses import dataclass, field

from witty_insight.demo.loopback import LoopbackResponse


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict


@dataclass(frozen=True)
class Reply:
    """Tokens have ATIF's meaning: the prompt includes the cached ones."""

    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    prompt_tokens: int = 10
    completion_tokens: int = 1
    cached_tokens: int = 0


def pieces(sequence, size=5):
    return [sequence[start : start + size] for start in range(0, len(sequence), size)]


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def openai_whole(reply, model):
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": _json(call.arguments)},
        }
        for call in reply.tool_calls
    ]
    message = {"role": "assistant", "content": reply.text or None} | ({"tool_calls": calls} if calls else {})
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": reply.completion_tokens,
            "total_tokens": reply.prompt_tokens + reply.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        },
    }


def openai_events(reply, model):
    whole = openai_whole(reply, model) | {"object": "chat.completion.chunk"}
    (choice,), usage = whole.pop("choices"), whole.pop("usage")
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(reply.text))]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        parts = [{"function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"])]
        opening = call | {"function": call["function"] | {"arguments": ""}}
        deltas += [{"tool_calls": [{"index": index} | part]} for part in [opening, *parts]]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    events = [*(whole | {"choices": [choice]} for choice in choices), whole | {"choices": [], "usage": usage}]
    return [f"data: {data}\n\n".encode() for data in [*map(_json, events), "[DONE]"]]


def anthropic_whole(reply, model):
    blocks = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.tool_calls
    ]
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.prompt_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.completion_tokens,
        },
    }


def anthropic_events(reply, model):
    whole = anthropic_whole(reply, model)
    start = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
        else:
            empty = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(_json(block["input"]))]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    events.append(
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply.completion_tokens}}
    )
    events.append({"type": "message_stop"})
    return [f"event: {event['type']}\ndata: {_json(event)}\n\n".encode() for event in events]


DIALECTS = {
    "/v1/chat/completions": (openai_whole, openai_events),
    "/v1/messages": (anthropic_whole, anthropic_events),
}


class ScriptedModel:
    """Whole replies are gzipped, and streams are cut with no regard for events or characters."""

    def __init__(self, replies):
        self.replies = iter(replies)
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        whole, events = DIALECTS[request.target.partition("?")[0]]
        asked = json.loads(request.body)
        if asked.get("stream"):
            stream = b"".join(events(next(self.replies), asked["model"]))
            return LoopbackResponse([("Content-Type", "text/event-stream")], pieces(stream, 61))
        body = gzip.compress(_json(whole(next(self.replies), asked["model"])).encode())
        return LoopbackResponse([("Content-Type", "application/json"), ("Content-Encoding", "gzip")], body)
