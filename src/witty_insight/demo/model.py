"""The demo's scripted model, which streams the story's turns as OpenAI chat completions."""

import json
import re
import time
import uuid
from collections import deque
from collections.abc import Iterator
from typing import Any

from witty_insight.demo.loopback import LoopbackRequest, LoopbackResponse
from witty_insight.demo.story import SUBAGENT_TURNS, TASK, TURNS, ScriptedTurn

Json = dict[str, Any]

_SECONDS_PER_EVENT = 0.004
_CHARACTERS_PER_TOKEN = 4
_cache: deque[list[Any]] = deque(maxlen=4)


def _tokens(*values: object) -> int:
    return len(json.dumps(values, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN


def _read_from_cache(prompt: list[Any]) -> int:
    """Counts the cached tokens as a provider would: those of an earlier prompt that this one starts with."""
    hits = [_tokens(*earlier) for earlier in _cache if prompt[: len(earlier)] == earlier]
    _cache.append(prompt)
    return max(hits, default=0)


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


def _deltas(turn: ScriptedTurn) -> Iterator[Json]:
    yield {"role": "assistant"}
    yield from ({"reasoning_content": word} for word in _words(turn.reasoning))
    yield from ({"content": word} for word in _words(turn.text))
    for index, (name, arguments) in enumerate(turn.tool_calls):
        call = {"index": index, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function"}
        yield {"tool_calls": [call | {"function": {"name": name, "arguments": ""}}]}
        for word in _words(json.dumps(arguments, ensure_ascii=False)):
            yield {"tool_calls": [{"index": index, "function": {"arguments": word}}]}


def _events(request: Json) -> Iterator[bytes]:
    messages, tools = request["messages"], request["tools"]
    turns = SUBAGENT_TURNS if messages[1]["content"] == TASK else TURNS
    turn = turns[sum(message["role"] == "assistant" for message in messages)]
    common = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": request["model"],
    }

    def event(**fields: object) -> bytes:
        time.sleep(_SECONDS_PER_EVENT)
        return f"data: {json.dumps(common | fields, ensure_ascii=False)}\n\n".encode()

    for delta in _deltas(turn):
        yield event(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
    yield event(
        choices=[{"index": 0, "delta": {}, "finish_reason": "tool_calls" if turn.tool_calls else "stop"}]
    )
    prompt, completion = _tokens(tools, *messages), _tokens(turn.reasoning, turn.text, turn.tool_calls)
    cached = _read_from_cache([tools, *messages])
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    yield event(choices=[], usage=usage)
    yield b"data: [DONE]\n\n"


def answer(request: LoopbackRequest) -> LoopbackResponse:
    return LoopbackResponse([("Content-Type", "text/event-stream")], _events(json.loads(request.body)))
