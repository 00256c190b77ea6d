"""OpenAI chat completions, and the many servers that imitate it."""

import re
from typing import Any

from witty_insight.dialects import common
from witty_insight.dialects.events import Events
from witty_insight.dialects.openai_usage import read_billing, read_usage, usage_in
from witty_insight.dialects.tool_deltas import ToolDeltas
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_list, as_str, dumps
from witty_insight.model.message import (
    Attachment,
    Citation,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

NAME = "openai-chat"
PATH = re.compile(r"/chat/completions$")

_ENVELOPE = {
    *("id", "object", "created", "model", "choices", "usage"),
    *("service_tier", "system_fingerprint", "obfuscation"),
}
_PLAIN_CHOICE = {"index", "delta", "finish_reason", "logprobs"}


def is_request(fields: Json) -> bool:
    return common.has_messages(fields)


def is_event(event: Json) -> bool:
    return any("delta" in choice or "message" in choice for choice in as_dicts(event.get("choices")))


def read_request(path: str, fields: Json) -> Request:
    in_path = re.search(r"/deployments/([^/]+)|/model/(.+)/invoke", path)
    return Request(
        model=as_str(fields.get("model")) or ((in_path[1] or in_path[2]) if in_path else ""),
        tools=read_tools(fields.get("tools")) + read_tools(fields.get("functions")),
        history=common.read_history(fields.get("messages"), read_message),
        reasoning_effort=as_str(
            fields.get("reasoning_effort") or as_dict(fields.get("reasoning")).get("effort")
        ),
    )


def read_tools(tools: Any) -> tuple[Json, ...]:
    definitions = []
    for tool in as_dicts(tools):
        spec = as_dict(tool.get("function") or tool.get("custom")) or tool
        name = spec.get("name") or tool.get("type")
        definitions.append(common.function_tool(name, spec.get("description"), spec.get("parameters")))
    return tuple(definitions)


def _reasoning_in(item: Json) -> str:
    """Gateways give the same reasoning under several of these names at once."""
    return (
        as_str(item.get("reasoning_content"))
        or as_str(item.get("reasoning"))
        or as_str(item.get("reasoning_text"))
        or "".join(
            as_str(detail.get("text") or detail.get("summary"))
            for detail in as_dicts(item.get("reasoning_details"))
        )
    )


def read_message(item: Json) -> Message:
    parts = read_content(item.get("content"))
    if item.get("role") in ("tool", "function", "ipython"):
        name = as_str(item.get("name") or item.get("tool_name"))
        result = ToolResult(as_str(item.get("tool_call_id")), common.contents(parts), name)
        return Message("user", (result,), name=name)
    if thought := _reasoning_in(item) or as_str(item.get("thinking")):
        parts.insert(0, Reasoning(thought))
    parts += common.texts(item.get("refusal"))
    tools = ToolDeltas()
    tools.add(_tool_entries(item), whole=True)
    parts += tools.calls()
    is_prefix = bool(item.get("prefix") or item.get("partial"))
    return Message(common.role_of(item), tuple(parts), name=as_str(item.get("name")), is_prefix=is_prefix)


def _tool_entries(message: Json) -> list[Json]:
    """A message's tool calls, in the old form or the new. Some servers fill the unused form with empty values."""
    if any(as_dict(message.get("function_call")).values()):
        return [{"function": message["function_call"]}]
    return as_dicts(message.get("tool_calls"))


def read_content(content: Any) -> list[Part]:
    if isinstance(content, dict):
        return [Text(dumps(content))]
    if not isinstance(content, list):
        return [*common.texts(content)]
    parts: list[Part] = []
    for chunk in content:
        parts += _read_chunk(chunk) if isinstance(chunk, dict) else common.texts(chunk)
    return parts


def _read_chunk(chunk: Json) -> list[Part]:
    match kind := as_str(chunk.get("type")):
        case "thinking" | "reasoning":
            thought = read_content(chunk.get("thinking") or chunk.get("text"))
            return [Reasoning(part.text) for part in thought if isinstance(part, Text)]
        case "image_url" | "video_url" | "audio_url" | "document_url":
            url = as_dict(chunk.get(kind)).get("url") or chunk.get(kind)
            return [common.at_url(kind.removesuffix("_url"), as_str(url))]
        case "input_audio" | "audio" | "video":
            return [Attachment(kind)]
        case "file":
            file = as_dict(chunk.get("file"))
            name = as_str(file.get("filename") or file.get("file_id"))
            return [common.at_url("file", as_str(file.get("file_data")), name or "unnamed")]
        case "text" | "input_text" | "output_text" | "refusal":
            return [*common.texts(chunk.get("text"), chunk.get("refusal"))]
        case "" if "text" in chunk:
            return [*common.texts(chunk["text"])]
        case _:
            return [common.unknown("content part", kind, chunk)]


def _read_annotation(annotation: Json) -> Part:
    match kind := annotation.get("type"):
        case "url_citation":
            return _citation(as_dict(annotation.get("url_citation")) or annotation)
        case "file":
            return Citation(title=as_str(as_dict(annotation.get("file")).get("name")))
        case _:
            return common.unknown("annotation", kind, annotation)


def _citation(source: Json) -> Citation:
    quote = source.get("content") or source.get("snippet")
    return Citation(url=as_str(source.get("url")), title=as_str(source.get("title")), quote=as_str(quote))


def _sources_beside_choices(event: Json) -> list[Citation]:
    """The sources that Perplexity and xAI list beside the choices, and repeat in each event of a stream."""
    described = [_citation(source) for source in as_dicts(event.get("search_results"))]
    urls = map(as_str, as_list(event.get("citations")))
    return described + [Citation(url=url) for url in urls if url and all(url != one.url for one in described)]


def _read_executed_tool(tool: Json) -> list[Part]:
    """A tool that Groq ran itself."""
    name = as_str(tool.get("name") or tool.get("type"))
    id = f"{name}_{as_count(tool.get('index')) or 0}"
    call = ToolCall(id, name, common.arguments_of(tool.get("arguments")), on_server=True)
    sources = map(_citation, as_dicts(as_dict(tool.get("search_results")).get("results")))
    result = [ToolResult(id, tuple(common.texts(tool["output"])))] if "output" in tool else []
    return [call, *result, *(Citation(url=source.url, title=source.title) for source in sources)]


class ChatChoice:
    """One answer, put together from deltas. A whole message is a single delta."""

    def __init__(self) -> None:
        self.finish_reason = ""
        self.has_refusal = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._other: list[Part] = []
        self._executed: dict[int | None, Json] = {}
        self._tools = ToolDeltas()

    def add(self, delta: Json, *, whole: bool = False) -> None:
        content = delta.get("content")
        if isinstance(content, str):
            self._text.append(content)
            if len(delta) == 1:
                return
            content = None
        for part in read_content(content) + read_content(as_dicts(delta.get("images"))):
            if isinstance(part, Text):
                self._text.append(part.text)
            elif isinstance(part, Reasoning):
                self._reasoning.append(part.text)
            else:
                self._other.append(part)
        self._other += map(_read_annotation, as_dicts(delta.get("annotations")))
        for tool in as_dicts(delta.get("executed_tools")):
            self._executed.setdefault(as_count(tool.get("index")), {}).update(tool)
        self.has_refusal |= bool(delta.get("refusal"))
        self._text += [as_str(delta.get("refusal")), as_str(as_dict(delta.get("audio")).get("transcript"))]
        self._reasoning.append(_reasoning_in(delta))
        self._tools.add(_tool_entries(delta), whole=whole)

    def message(self) -> Message:
        reasoning = "".join(self._reasoning)
        thought = [Reasoning(reasoning)] if reasoning else []
        executed = [part for tool in self._executed.values() for part in _read_executed_tool(tool)]
        text = common.texts("".join(self._text))
        return Message("assistant", (*thought, *executed, *text, *self._other, *self._tools.calls()))


def read_reply(events: Events, fields: Json) -> Reply:
    choices: dict[int, ChatChoice] = {}
    usage: Json = {}
    id = model = service_tier = filtered = ""
    sources: list[Citation] = []
    unknown: list[Part] = []
    error = None
    for event in events.items:
        service_tier = as_str(event.get("service_tier")) or service_tier
        if id and model and 0 in choices and (delta := _mere_delta(event)):
            choices[0].add(delta)
            continue
        if "citations" in event or "search_results" in event:
            sources = _sources_beside_choices(event) or sources
        if event.get("type") not in (None, "ping") and event.keys().isdisjoint(("choices", "usage", "error")):
            unknown.append(common.unknown("event", event["type"], event))
        id = id or as_str(event.get("id"))
        model = model or as_str(event.get("model"))
        if event.get("error") or event.get("object") == "error":
            error = common.error_message(event)
        for entry in as_dicts(event.get("choices")):
            index = as_count(entry.get("index")) or 0
            choice = choices.get(index) or choices.setdefault(index, ChatChoice())
            if isinstance(entry.get("delta"), dict) and (entry["delta"] or "message" not in entry):
                choice.add(entry["delta"])
            elif isinstance(entry.get("message"), dict):
                # After deltas, a whole message repeats them.
                choice = choices[index] = ChatChoice()
                choice.add(entry["message"], whole=True)
            if reason := finish_reason_of(entry):
                choice.finish_reason = reason
                filtered = filtered or ("" if index else _filtered_categories(entry))
            if entry.get("error") or (reason == "error" and not error):
                error = common.error_message(
                    entry.get("error") or "The provider ended the reply with an error."
                )
            if "usage" in entry:
                common.merge_usage(usage, entry["usage"])
        if reported := usage_in(event):
            common.merge_usage(usage, reported)
    first, *others = [choices[index] for index in sorted(choices)] or [ChatChoice()]
    awaits_usage = as_dict(fields.get("stream_options")).get("include_usage") and not (usage or error)
    return Reply(
        id=id,
        model=model,
        message=Message("assistant", (*first.message().parts, *sources, *unknown)),
        alternatives=tuple(choice.message() for choice in others),
        finish_reason=first.finish_reason,
        finish_detail=filtered,
        refused=first.has_refusal or first.finish_reason == "content_filter",
        usage=read_usage(usage),
        billing=read_billing(usage, service_tier),
        error=error,
        finished=events.done or bool(first.finish_reason),
        problems=(common.USAGE_CUT_OFF,) if awaits_usage and first.finish_reason and not events.done else (),
    )


def _mere_delta(event: Json) -> Json | None:
    """The first choice's delta, if the event says nothing else. Nearly all events of a stream are such."""
    entries = event.get("choices")
    if not (_ENVELOPE.issuperset(event) and isinstance(entries, list) and len(entries) == 1):
        return None
    if not (isinstance(entry := entries[0], dict) and _PLAIN_CHOICE.issuperset(entry)):
        return None
    says_more = (
        event.get("usage")
        or entry.get("index")
        or entry.get("finish_reason")
        or event.get("object") == "error"
    )
    return None if says_more or not isinstance(delta := entry.get("delta"), dict) else delta


def _filtered_categories(choice: Json) -> str:
    """Azure says which of its filters stopped a reply."""
    verdicts = as_dict(choice.get("content_filter_results"))
    return ", ".join(name for name, verdict in verdicts.items() if as_dict(verdict).get("filtered"))


def finish_reason_of(choice: Json) -> str:
    """A choice's finish reason. DashScope writes the string "null" while a reply goes on."""
    reason = as_str(choice.get("finish_reason"))
    return "" if reason == "null" else reason
