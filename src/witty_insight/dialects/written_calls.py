"""Tool calls that a model writes into its text, as the chat templates of Hermes, Qwen and others teach it."""

import re

from msgspec.structs import replace

from witty_insight.model.json_text import Json, as_dict, as_str, loads
from witty_insight.model.message import Message, Part, Text, ToolCall

_OPENING = "<tool_call>"
# Code and thoughts are matched so that a call which they only show is passed over.
_CALL = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|<think>.*?(?:</think>|\Z)"
    r"|<tool_call>(?P<call>(?:(?!<tool_call>).)*?)(?:</tool_call>|\Z)",
    re.DOTALL,
)
_FUNCTION = re.compile(r"\s*<function=([^>\s]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\s]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)


def with_written_calls(message: Message) -> Message:
    """Turns the calls in a reply's text into tool calls. One that cannot be read stays in the text."""
    if message.role != "assistant" or not any(
        isinstance(p, Text) and _OPENING in p.text for p in message.parts
    ):
        return message
    parts: list[Part] = []
    for part in message.parts:
        parts += _split(part.text) if isinstance(part, Text) else [part]
    return replace(message, parts=tuple(parts), as_written=message.parts)


def _split(text: str) -> list[Part]:
    parts: list[Part] = []
    done = 0
    for found in _CALL.finditer(text):
        if found["call"] and (call := _read_call(found["call"])):
            parts += [*_words(text[done : found.start()]), call]
            done = found.end()
    return parts + _words(text[done:]) if done else [Text(text)]


def _words(text: str) -> list[Part]:
    return [Text(text.strip())] if text.strip() else []


def _read_call(written: str) -> ToolCall | None:
    if function := _FUNCTION.fullmatch(written):
        return ToolCall("", function[1], dict(_PARAMETER.findall(function[2])), is_written=True)
    call = _object(written)
    given = call.get("arguments", call.get("parameters", {}))
    arguments = (_object(given) or given) if isinstance(given, str) else given
    if as_str(call.get("name")) and isinstance(arguments, dict):
        return ToolCall("", call["name"], arguments, is_written=True)
    return None


def _object(text: str) -> Json:
    try:
        return as_dict(loads(text.encode("utf-8", "replace")))
    except ValueError:
        return {}
