"""The model that the CLIs talk to. It keeps what it served, and the tool results that came back."""

import json
import re

from tests.support.provider import Answer, inside_character
from tests.support.scripted_model import Reply, anthropic_events, openai_events, pieces
from tests.support.scripted_streams import as_messages, as_sse, gemini_events, responses_events

STREAMS = {
    "/messages": lambda reply, model: b"".join(anthropic_events(reply, model)),
    "/chat/completions": lambda reply, model: b"".join(openai_events(reply, model)),
    "/responses": lambda reply, model: as_sse(responses_events(reply, model)),
    ":streamGenerateContent": lambda reply, model: as_sse(gemini_events(reply, model)),
}


class CliModel:
    """A request with tools gets the next turn. Any other, or one after the last turn, is a side call."""

    def __init__(self, turns):
        self.turns = iter(turns)
        self.side_replies = []
        self.results = {}

    def __call__(self, asked):
        path = asked.target.partition("?")[0]
        stream = next((stream for ending, stream in STREAMS.items() if path.endswith(ending)), None)
        if not stream or not asked.body:
            return Answer(headers=(), status=404)
        body = json.loads(asked.body)
        model = body.get("model") or re.search(r"models/(.+):", path)[1]
        reply = self.reply_to(body)
        if asked.transport.startswith("websocket"):
            return Answer(as_messages(responses_events(reply, model)))
        data = stream(reply, model)
        cut = inside_character(data)
        return Answer([data[:cut], *pieces(data[cut:], 509)])

    def reply_to(self, body):
        if body.get("generate") is False:  # Codex warms its WebSocket up, which is no call.
            return Reply(prompt_tokens=0, completion_tokens=0)
        for call_id, text in _results(body):
            self.results.setdefault(call_id, text)
        continues = body.get("previous_response_id") or body.get("thread")
        # Codex offers its newer models their tools in an input item.
        tools = body.get("tools") or any(
            item.get("type") == "additional_tools" for item in body.get("input", [])
        )
        if (tools or continues) and (turn := next(self.turns, None)):
            return turn
        count = len(self.side_replies)
        self.side_replies.append(Reply(f"Aside {count}", [], 70 + count, 3 + count))
        return self.side_replies[-1]


def _results(value):
    """The id and text of each tool result in a request, in any of the four dialects."""
    match value:
        case {"type": "tool_result", "tool_use_id": call_id, "content": content}:
            yield call_id, _text(content)
        case {"role": "tool", "tool_call_id": call_id, "content": content}:
            yield call_id, _text(content)
        case {"type": "function_call_output", "call_id": call_id, "output": content}:
            yield call_id, _text(content)
        case {"functionResponse": {"id": call_id, "response": {"output": content}}}:
            yield call_id, content
        case dict():
            yield from _results(list(value.values()))
        case list():
            for item in value:
                yield from _results(item)


def _text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)
