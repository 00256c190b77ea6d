"""DashScope's own API for text and multimodal generation. Its messages are close to those of OpenAI chat."""

import re
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from witty_insight.dialects import common, openai_chat
from witty_insight.dialects.events import Events
from witty_insight.dialects.openai_usage import read_usage
from witty_insight.dialects.unknown_events import unknown_events
from witty_insight.model.call import Billing, Reply, Request
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str
from witty_insight.model.message import Citation, Message, Part, ToolCall, ToolResult

NAME = "dashscope"
PATH = re.compile(r"/aigc/(text|multimodal)-generation/generation$")


def is_request(fields: Json) -> bool:
    return bool(as_dict(fields.get("input")).keys() & {"messages", "prompt"})


def is_event(event: Json) -> bool:
    return bool(as_dict(event.get("output")).keys() & {"choices", "finish_reason"})


def read_request(path: str, fields: Json) -> Request:
    sent = as_dict(fields.get("input"))
    return Request(
        model=as_str(fields.get("model")),
        tools=openai_chat.read_tools(as_dict(fields.get("parameters")).get("tools")),
        history=common.read_history(sent.get("messages") or _prompt_as_messages(sent), _read_message),
        reasoning_effort=as_str(as_dict(fields.get("parameters")).get("reasoning_effort")),
    )


def _prompt_as_messages(sent: Json) -> list[Json]:
    """Converts the older form of a request, which is a prompt with pairs of earlier turns."""
    turns = [*as_dicts(sent.get("history")), {"user": sent.get("prompt")}]
    return [
        {"role": role, "content": turn[speaker]}
        for turn in turns
        for speaker, role in (("user", "user"), ("bot", "assistant"))
        if turn.get(speaker)
    ]


def _read_message(item: Json) -> Message:
    return openai_chat.read_message(_typed(item))


def _typed(message: Json) -> Json:
    """Gives each block of multimodal content the `type` that OpenAI's has. DashScope names the kind by a key."""
    content = message.get("content")
    return message | {"content": list(map(_typed_chunk, content))} if isinstance(content, list) else message


def _typed_chunk(chunk: Any) -> Any:
    if not isinstance(chunk, dict):
        return chunk
    if "image" in chunk:
        return {"type": "image_url", "image_url": chunk["image"]}
    if kind := next((kind for kind in ("audio", "video") if kind in chunk), None):
        return {"type": f"{kind}_url", f"{kind}_url": chunk[kind]}
    return {"type": next(iter(chunk), "text")} | (chunk or {"text": ""})


def read_reply(events: Events, fields: Json) -> Reply:
    streams: dict[int, list[Json]] = {}
    usage: Json = {}
    found: list[Json] = []
    id = finish_reason = ""
    error = None
    for event in events.items:
        id = id or as_str(event.get("request_id"))
        common.merge_usage(usage, event.get("usage"))
        output = as_dict(event.get("output"))
        if event.get("error") or (event.get("code") and not output):
            error = common.error_message(event)
        found += as_dicts(as_dict(output.get("search_info")).get("search_results"))
        as_text = {"message": {"content": output.get("text")}, "finish_reason": output.get("finish_reason")}
        for position, choice in enumerate(as_dicts(output.get("choices")) or [as_text]):
            index = common.first_known(as_count(choice.get("index")), position) or 0
            streams.setdefault(index, []).append(_typed(as_dict(choice.get("message"))))
            if index == 0:
                finish_reason = openai_chat.finish_reason_of(choice) or finish_reason
    incremental = as_dict(fields.get("parameters")).get("incremental_output")
    first, *others = [_assembled(streams[index], incremental) for index in sorted(streams)] or [
        Message("assistant", ())
    ]
    unknown = unknown_events(
        events.items, lambda event: event.keys() & {"output", "usage", "request_id", "code"}
    )
    searches = as_count(as_dict(as_dict(usage.get("plugins")).get("search")).get("count"))
    return Reply(
        id=id,
        message=replace(first, parts=(*first.parts, *_search(found), *unknown)),
        alternatives=tuple(others),
        finish_reason=finish_reason,
        usage=read_usage(usage),
        billing=Billing(web_searches=searches or 0),
        error=error,
        finished=events.done or bool(finish_reason),
    )


def _search(results: list[Json]) -> list[Part]:
    """A search as a tool call with its result. The response has what was found, but not the query."""
    sources = dict.fromkeys(
        Citation(url=as_str(page.get("url")), title=as_str(page.get("title"))) for page in results
    )
    if not sources:
        return []
    listed = common.texts("\n".join(f"{source.title} {source.url}" for source in sources))
    return [
        ToolCall("search", "web_search", {}, on_server=True),
        ToolResult("search", tuple(listed)),
        *sources,
    ]


def _assembled(messages: list[Json], incremental: Any) -> Message:
    # The default is to repeat everything so far, except for newer models, which only send increments.
    if len(messages) > 1 and (incremental is False or (not incremental and _only_grows(messages))):
        messages = [_latest(messages)]
    choice = openai_chat.ChatChoice()
    for message in messages:
        choice.add(message, whole=len(messages) == 1)
    return choice.message()


def _tool_calls(message: Json) -> dict[int | None, Json]:
    calls = as_dicts(message.get("tool_calls"))
    indexes = [as_count(call.get("index")) for call in calls]
    are_usable = None not in indexes and len(set(indexes)) == len(calls)
    return dict(zip(indexes if are_usable else range(len(calls)), calls, strict=True))


def _only_grows(messages: list[Json]) -> bool:
    versions: dict[object, list[str]] = {}
    for message in messages:
        content = message.get("content")
        texts: dict[object, Any] = {
            "content": as_str(content) or "".join(as_str(chunk.get("text")) for chunk in as_dicts(content)),
            "reasoning": message.get("reasoning_content"),
        }
        for index, call in _tool_calls(message).items():
            texts[index] = as_dict(call.get("function")).get("arguments")
        for field, text in texts.items():
            if as_str(text):
                versions.setdefault(field, []).append(text)
    return all(later.startswith(text) for found in versions.values() for text, later in pairwise(found))


def _latest(messages: list[Json]) -> Json:
    """The last value of each field, since an event may leave out or blank what it does not add to."""
    latest: Json = {}
    calls: dict[int | None, Json] = {}
    for message in messages:
        latest |= _filled(message)
        for index, call in _tool_calls(message).items():
            known = calls.get(index, {})
            function = as_dict(known.get("function")) | _filled(call.get("function"))
            calls[index] = known | _filled(call) | {"function": function}
    return latest | {"tool_calls": list(calls.values())}


def _filled(value: Any) -> Json:
    blank = [{"type": "text", "text": ""}]
    return {name: item for name, item in as_dict(value).items() if item and item != blank}
