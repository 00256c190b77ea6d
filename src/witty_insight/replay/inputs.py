"""What is new in a request, and how that differs from a recorded one."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile, zip_longest
from typing import NamedTuple

import msgspec

from witty_insight.lineage.profile import Profile, compiled, current_profiles
from witty_insight.model.call import Call
from witty_insight.model.message import (
    Attachment,
    Image,
    Message,
    Part,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    digest,
)

_DIFF_LINES, _LINE_LENGTH = 24, 200
_VARIES = "‹varies›"


class Item(NamedTuple):
    label: str
    text: str
    is_result: bool = False


class Input(NamedTuple):
    model: str
    system: str
    tools: str
    items: tuple[Item, ...]
    """The messages and results that no earlier request of its dialogue had."""


class Difference(NamedTuple):
    what: str
    recorded: str
    new: str

    def diff(self) -> list[str]:
        old, new = self.recorded.splitlines(), self.new.splitlines()
        lines = list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]
        # A long line is shown from just before the first place where it differs.
        pairs = zip(
            *(next((line[1:] for line in lines if line[0] == sign), "") for sign in "-+"), strict=False
        )
        start = max(0, sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) - _LINE_LENGTH // 2)
        shown = [_excerpt(line, start) for line in lines[:_DIFF_LINES]]
        return shown + [f"… and {len(lines) - _DIFF_LINES:,} more lines"] * (len(lines) > _DIFF_LINES)


def input_of(call: Call, profile: Profile, asked: Sequence[ToolCall] | None, earlier: Input | None) -> Input:
    """`asked` is the tool calls of the reply that it continues, if any. `earlier` is what the provider still has."""
    request = call.request
    system = profile.system_prompt(request.system + request.history.preamble, stable=True)
    tools = msgspec.json.encode(request.tools + request.history.tools).decode()
    messages: Iterable[Message] = (message for _, message in request.history.backwards())
    if asked is not None:
        messages = takewhile(lambda message: message.role != "assistant", messages)
    parts = [(message.role, part) for message in reversed(list(messages)) for part in message.parts]
    # The results of parallel tools come in the order in which they end.
    order = {tool.id: at for at, tool in enumerate(asked or ()) if tool.id}
    results = sorted(
        (part for _, part in parts if isinstance(part, ToolResult)), key=lambda one: order.get(one.call_id, 0)
    )
    names = [tool.name for tool in asked or ()]
    items = [
        Item(
            f"the result of {one.name or ''.join(names[order.get(one.call_id, at) :][:1]) or 'a tool'}",
            _text(one),
            True,
        )
        for at, one in enumerate(results)
    ]
    items += (
        Item(f"a message of the {role}", text)
        for role, part in parts
        if part not in results and (text := _text(part))
    )
    if earlier:
        return Input(
            request.model or earlier.model,
            system or earlier.system,
            earlier.tools if tools == "[]" else tools,
            (*earlier.items, *items),
        )
    return Input(request.model, system, tools, tuple(items))


def _text(part: Part) -> str:
    match part:
        case Text() | Summary():
            return part.text.strip()
        case ToolResult():
            return "\n".join(map(_text, part.content))
        case ToolCall():
            return f"{part.name}({msgspec.json.encode(part.arguments, order='sorted').decode()})"
        case Image():
            return f"[image {digest(part.base64)}]"
        case Attachment():
            return f"[{part.kind} {part.name}]"
    return ""


class Comparer:
    def __init__(self, profile: Profile, ignored: Sequence[str], folders: Iterable[str]) -> None:
        """`folders` are the working folders of the two runs."""
        # Agents also name a folder of their own after the working one.
        spellings = {
            name for folder in folders if len(folder) > 1 for name in (folder, re.sub(r"[\W_]", "-", folder))
        }
        places = map(re.escape, sorted(spellings, key=len, reverse=True))
        self._varying = [
            *dict.fromkeys([*ignored, *places, *profile.varying, *current_profiles().default.varying])
        ]
        self._noise = profile.result_noise
        self.masked = lru_cache(maxsize=256)(self._masked)

    def differences(self, recorded: Input, new: Input) -> Iterator[Difference]:
        for old, item in zip_longest(recorded.items, new.items, fillvalue=Item("", "")):
            yield from self._compared(
                old.label or item.label, old.text, item.text, old.is_result or item.is_result
            )
        yield from self._compared("the system prompt", recorded.system, new.system)
        if recorded.tools != new.tools:
            yield from self._compared("the tools", _listed(recorded.tools), _listed(new.tools))
        yield from self._compared("the model", recorded.model, new.model)

    def likeness(self, recorded: Input, new: Input) -> float:
        """From 0 to 3: the shares of words that the new input and the system prompt keep, with the tools and model."""
        texts = ("\n".join(item.text for item in one.items) for one in (recorded, new))
        setup = (recorded.tools == new.tools) + (recorded.model == new.model)
        return _shared(*texts) + _shared(recorded.system, new.system) + setup / 2

    def _compared(self, what: str, recorded: str, new: str, is_result: bool = False) -> Iterator[Difference]:
        if recorded != new and (old := self.masked(recorded, is_result)) != (
            now := self.masked(new, is_result)
        ):
            yield Difference(what, old, now)

    def _masked(self, text: str, is_result: bool) -> str:
        for pattern in self._noise if is_result else ():
            text = compiled(pattern).sub("", text)
        for pattern in self._varying:
            text = compiled(pattern).sub(_VARIES, text)
        return text.strip()


@lru_cache(maxsize=16)
def _listed(tools: str) -> str:
    """In the order of their names, and with each line of a description on a line of its own."""
    ordered = sorted(msgspec.json.decode(tools), key=lambda tool: tool["function"]["name"])
    return msgspec.json.format(msgspec.json.encode(ordered, order="sorted")).decode().replace("\\n", "\n")


def _shared(one: str, other: str) -> float:
    if one == other:
        return 1
    words, others = set(one.split()), set(other.split())
    return len(words & others) / (len(words | others) + 1)


def _excerpt(line: str, start: int) -> str:
    if len(line) <= _LINE_LENGTH:
        return line
    start = start if start < len(line) - 1 else 0
    return (
        line[0]
        + "…" * bool(start)
        + line[1 + start :][:_LINE_LENGTH]
        + "…" * (len(line) > start + _LINE_LENGTH + 1)
    )
