"""OpenAI chat completions, and the many servers that imitate it."""

import re
from typing import Any

from witty_insight.dialects import common
from witty_insight.dialects.framing import Events
from witty_insight.dialects.openai_usage import read_usage
from witty_insight.dialects.tool_deltas import ToolDeltas
from witty_insight.model.call import Reply, Request
from witty_insight.model.json_text import Json, as_count, as_dict, as_dicts, as_str, dumps
from witty_insight.model.message import Attachment, Message, Part, Reasoning, Text, ToolResult

NAME = "openai-chat"
PATH = re.compile(r"/chat/completions$")


def is_request(fields: Json) -> bool:
    return common.has_messages(fields)


def is_event(event: Json) -> bool:
    return any("delta" in choice or "message" in choice for choice in as_dicts(event.get("choices")))


def read_request(path: str, fields: Json) -> Request:
    deployment = re.search(r"/deployments/([^/]+)", path)
    return Request(
        model=as_str(fields.get("model")) or (deployment[1] if deployment else ""),
        tools=read_tools(fields.get("tools")) + read_tools(fields.get("functions")),
        history=common.read_history(fields.get("messages"), read_message),
    )


def read_tools(tools: Any) -> tuple[Json, ...]:
    definitions = []
    for tool in as_dicts(tools):
        spec = as_dict(tool.get("function") or tool.get("custom")) or tool
        name = spec.get("name") or tool.get("type")
        definitions.append(common.function_tool(name, spec.get("description"), spec.get("parameters")))
    return tuple(definitions)


def read_message(item: Json) -> Message:
    parts = read_content(item.get("content"))
    if item.get("role") in ("tool", "function", "ipython"):
        name = as_str(item.get("name") or item.get("tool_name"))
        return Message("user", (ToolResult(as_str(item.get("tool_call_id")), common.contents(parts), name),))
    parts += common.texts(item.get("refusal"))
    tools = ToolDeltas()
    tools.add(_tool_entries(item), whole=True)
    parts += tools.calls()
    return Message(common.role_of(item), tuple(parts))


def _tool_entries(message: Json) -> list[Json]:
    if message.get("function_call"):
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
        case "image_url":
            image = chunk.get("image_url")
            return [common.linked("image", as_str(as_dict(image).get("url") or image))]
        case "file":
            file = as_dict(chunk.get("file"))
            name = as_str(file.get("filename") or file.get("file_id"))
            return [common.linked("file", as_str(file.get("file_data")), name or "unnamed")]
        case _ if "text" in chunk or "refusal" in chunk:
            return [*common.texts(chunk.get("text"), chunk.get("refusal"))]
        case _:
            return [Attachment(kind or "content")]


class Choice:
    """One answer, put together from deltas. A whole message is a single delta."""

    def __init__(self) -> None:
        self.finish_reason = ""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._media: list[Part] = []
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
                self._media.append(part)
        self._text += [as_str(delta.get("refusal")), as_str(as_dict(delta.get("audio")).get("transcript"))]
        # Gateways give the same reasoning under several of these names at once.
        self._reasoning.append(
            as_str(delta.get("reasoning_content"))
            or as_str(delta.get("reasoning"))
            or as_str(delta.get("reasoning_text"))
            or "".join(
                as_str(detail.get("text") or detail.get("summary"))
                for detail in as_dicts(delta.get("reasoning_details"))
            )
        )
        self._tools.add(_tool_entries(delta), whole=whole)

    def message(self) -> Message:
        reasoning = "".join(self._reasoning)
        thought = [Reasoning(reasoning)] if reasoning else []
        return Message(
            "assistant", (*thought, *common.texts("".join(self._text)), *self._media, *self._tools.calls())
        )


def read_reply(events: Events, fields: Json) -> Reply:
    choices: dict[int, Choice] = {}
    usage: Json = {}
    id = model = ""
    error = None
    for event in events.items:
        id = id or as_str(event.get("id"))
        model = model or as_str(event.get("model"))
        if event.get("error") or event.get("object") == "error":
            error = common.error_message(event)
        for entry in as_dicts(event.get("choices")):
            index = as_count(entry.get("index")) or 0
            choice = choices.get(index) or choices.setdefault(index, Choice())
            if isinstance(entry.get("delta"), dict) and (entry["delta"] or "message" not in entry):
                choice.add(entry["delta"])
            elif isinstance(entry.get("message"), dict):
                # After deltas, a whole message repeats them.
                choice = choices[index] = Choice()
                choice.add(entry["message"], whole=True)
            if reason := finish_reason_of(entry):
                choice.finish_reason = reason
            if entry.get("error") or (reason == "error" and not error):
                error = common.error_message(
                    entry.get("error") or "The provider ended the reply with an error."
                )
            if "usage" in entry:
                common.merge_usage(usage, entry["usage"])
        if reported := event.get("usage") or as_dict(event.get("x_groq")).get("usage"):
            common.merge_usage(usage, reported)
    first, *others = [choices[index] for index in sorted(choices)] or [Choice()]
    awaits_usage = as_dict(fields.get("stream_options")).get("include_usage") and not (usage or error)
    return Reply(
        id=id,
        model=model,
        message=first.message(),
        alternatives=tuple(choice.message() for choice in others),
        finish_reason=first.finish_reason,
        usage=read_usage(usage),
        error=error,
        finished=events.done or bool(first.finish_reason),
        problems=(common.USAGE_CUT_OFF,) if awaits_usage and first.finish_reason and not events.done else (),
    )


def finish_reason_of(choice: Json) -> str:
    """DashScope spells out "null" while a reply goes on."""
    reason = as_str(choice.get("finish_reason"))
    return "" if reason == "null" else reason
