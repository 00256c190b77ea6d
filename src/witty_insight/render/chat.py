"""A dialogue in the shape of OpenAI's chat, which fine-tuning tools take."""

from collections.abc import Iterable
from itertools import chain, count

from witty_insight.dialects.common import RAW_ARGUMENTS
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.message import (
    Attachment,
    Image,
    Message,
    Part,
    Summary,
    Text,
    ToolCall,
    ToolResult,
)
from witty_insight.trajectory.dialogues import Dialogue


def chat_line(dialogue: Dialogue, *, with_reasoning: bool = False) -> Json:
    writer = _Writer()
    writer.messages += [{"role": "system", "content": dialogue.system}] * bool(dialogue.system)
    for at, turn in enumerate(dialogue.turns):
        message, start = turn.message, len(writer.messages)
        if message.role == "assistant":
            writer.add_reply(message, turn.reasoning * with_reasoning, is_context=at not in dialogue.replies)
        else:
            writer.add_input(message)
        for written in writer.messages[start:] if message.name else ():
            written["name"] = message.name
    return {"messages": writer.messages, "tools": list(dialogue.tools)}


class _Writer:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._waiting: list[tuple[ToolCall, str]] = []
        """The tool calls that have no result yet, each with the id that it was written under."""
        self._ids: set[str] = set()

    def add_input(self, message: Message) -> None:
        rest: list[Part] = []
        for part in message.parts:
            if isinstance(part, ToolResult) and (id := self._id_for(part)):
                self.messages.append({"role": "tool", "tool_call_id": id, "content": _text(part.content)})
                # The shape allows no image in a result.
                rest += (inner for inner in part.content if isinstance(inner, Image))
            else:
                rest += part.content if isinstance(part, ToolResult) else [part]
        has_image = any(isinstance(part, Image) for part in rest)
        if content := [_part(part) for part in rest if _text([part])] if has_image else _text(rest):
            # Chat templates such as Qwen's refuse a system message anywhere but at the start.
            self.messages.append({"role": "user", "content": content})

    def add_reply(self, message: Message, reasoning: str, *, is_context: bool) -> None:
        reply: Json = {"role": "assistant", "content": _text(message.parts)}
        reply |= ({"reasoning_content": reasoning} if reasoning else {}) | (
            {"weight": 0} if is_context else {}
        )
        self.messages.append(reply)
        for call in (call for call in message.tool_calls if not call.on_server):
            choices = chain([call.id], (f"call_{number}" for number in count(len(self._ids) + 1)))
            self._ids.add(id := next(choice for choice in choices if choice and choice not in self._ids))
            self._waiting.append((call, id))
            function = {"name": call.name, "arguments": _as_sent(call.arguments)}
            reply.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})

    def _id_for(self, result: ToolResult) -> str:
        """By id, or where the format has none, by name and position. It is empty if no call waits for it."""
        by_id = (one for one in self._waiting if result.call_id and one[0].id == result.call_id)
        by_name = (
            one
            for one in self._waiting
            if not (one[0].id and result.call_id) and result.name in ("", one[0].name)
        )
        if found := next(by_id, None) or next(by_name, None):
            self._waiting.remove(found)
        return found[1] if found else ""


def _as_sent(arguments: Json) -> str:
    sent = arguments[RAW_ARGUMENTS] if arguments.keys() == {RAW_ARGUMENTS} else arguments
    return sent if isinstance(sent, str) else dumps(sent)


def _text(parts: Iterable[Part]) -> str:
    return "\n".join(filter(None, map(_words, parts)))


def _words(part: Part) -> str:
    match part:
        case Text() | Summary():
            return part.text
        case Image():
            return "[image]"
        case Attachment():
            return f"[{part.kind}: {part.name}]" if part.name else f"[{part.kind}]"
    return ""


def _part(part: Part) -> Json:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.base64}"}}
    return {"type": "text", "text": _words(part)}
