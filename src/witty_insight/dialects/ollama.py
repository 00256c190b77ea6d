"""Ollama's own API: /api/chat and /api/generate."""

import re
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common, openai_chat
from witty_insight.dialects.events import Events
from witty_insight.dialects.unknown_events import unknown_events
from witty_insight.model.call import Reply, Request, Usage
from witty_insight.model.json_text import Json, as_count, as_dict, as_list, as_str
from witty_insight.model.message import History, Image, Message, ToolResult

NAME = "ollama"
PATH = re.compile(r"/api/(chat|generate)$")


def is_request(fields: Json) -> bool:
    """A request must name a model, since chat apps use these paths too."""
    return "model" in fields and (common.has_messages(fields) or bool(fields.get("prompt")))


def is_event(event: Json) -> bool:
    return isinstance(event.get("done"), bool) and "model" in event


def read_request(path: str, fields: Json) -> Request:
    if "messages" in fields:
        history = common.read_history(fields["messages"], _read_message)
    else:
        words = tuple(common.texts(fields.get("prompt"), fields.get("suffix")))
        prompt = words + _images(fields.get("images"))
        history = History(History(), Message("user", prompt)) if prompt else History()
    return Request(
        model=as_str(fields.get("model")),
        system=common.system_field(common.texts(fields.get("system"))),
        tools=openai_chat.read_tools(fields.get("tools")),
        history=history,
        reasoning_effort=as_str(fields.get("think")),
    )


def _images(values: Any) -> tuple[Image, ...]:
    return tuple(Image("", data) for data in map(as_str, as_list(values)) if data)


def _read_message(item: Json) -> Message:
    message, images = openai_chat.read_message(item), _images(item.get("images"))
    match message.parts:
        case (ToolResult() as result,):
            return replace(message, parts=(replace(result, content=result.content + images),))
        case parts:
            return replace(message, parts=parts + images)


def read_reply(events: Events, fields: Json) -> Reply:
    choice = openai_chat.ChatChoice()
    images: tuple[Image, ...] = ()
    last: Json = {}
    model = ""
    error = None
    for event in events.items:
        message = as_dict(event.get("message")) or event
        delta = {
            "content": message.get("content", message.get("response")),
            "reasoning": message.get("thinking"),
            "tool_calls": message.get("tool_calls"),
        }
        # Text comes in fragments, but each tool call comes whole.
        choice.add(delta, whole=True)
        images += _images(message.get("images") or [event.get("image")])
        model = model or as_str(event.get("model"))
        if event.get("error"):
            error = common.error_message(event)
        if event.get("done") is True:
            common.merge_usage(last, event)
    unknown = unknown_events(events.items, lambda event: event.keys() & {"done", "message", "response"})
    return Reply(
        model=model,
        message=Message("assistant", (*choice.message().parts, *images, *unknown)),
        finish_reason=as_str(last.get("done_reason")),
        usage=Usage(
            prompt_tokens=as_count(last.get("prompt_eval_count")),
            completion_tokens=as_count(last.get("eval_count")),
            cached_tokens=as_count(last.get("prompt_eval_cached_count")),
        ),
        error=error,
        finished=bool(last),
    )
