"""What is said to a model and by it, whatever the wire format."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import msgspec
import xxhash
from msgspec import Struct

from witty_insight.model.json_text import Json


class Text(Struct, frozen=True, tag="text"):
    text: str


class Reasoning(Struct, frozen=True, tag="reasoning"):
    text: str


class Image(Struct, frozen=True, tag="image"):
    media_type: str
    base64: str


class Attachment(Struct, frozen=True, tag="attachment", omit_defaults=True):
    """Content that a trajectory can only name: a file, a sound, or an image that is given by its URL."""

    kind: str
    name: str = ""
    is_opaque: bool = False
    """True if the request did not hold the content either, but only a URL, an id or something encrypted."""


class ToolCall(Struct, frozen=True, tag="tool_call", omit_defaults=True):
    id: str
    """Empty where the wire has none."""
    name: str
    arguments: Json
    on_server: bool = False
    """True if the provider ran the tool, so that no later request brings its result."""
    is_written: bool = False
    """True if the model wrote the call into its text, so that its result comes back as a message."""


class ToolResult(Struct, frozen=True, tag="tool_result", omit_defaults=True):
    call_id: str
    content: tuple[Text | Image | Attachment, ...]
    name: str = ""
    is_error: bool = False


class Citation(Struct, frozen=True, tag="citation", kw_only=True, omit_defaults=True):
    """A source that a reply rests on."""

    url: str = ""
    title: str = ""
    quote: str = ""


class Summary(Struct, frozen=True, tag="summary", omit_defaults=True):
    """What the provider wrote to replace the history before it."""

    text: str
    """Empty if it is encrypted."""
    seal: str = ""
    """Enough of the encrypted form to recognise it."""


class Unknown(Struct, frozen=True, tag="unknown"):
    """An item, block or event that no dialect knows. It is kept as it came, and nothing is concluded from it."""

    kind: str
    json: str


Content = Text | Image | Attachment
Aside = Reasoning | Citation | Unknown
"""Clients drop or change these when they send a reply back, so they do not identify a dialogue."""
Part = Content | ToolCall | ToolResult | Summary | Aside
Role = Literal["system", "user", "assistant", "peer"]
"""Tool results are in the user's role. A peer is another agent."""


def digest(*values: str | int) -> int:
    """A hash of the values. It has 63 bits, to fit SQLite's integers."""
    return xxhash.xxh3_64_intdigest("\x1f".join(map(str, values)).encode("utf-8", "replace")) >> 1


def part_digest(part: Part) -> int:
    """A hash of a part that ignores the changes which clients make when they send it again."""
    match part:
        case Text() | Reasoning():
            return digest(part.text.strip())
        case Citation():
            return digest(part.url, part.title, part.quote)
        case Summary():
            return digest("summary", part.text.strip() or part.seal)
        case Unknown():
            return digest(part.json)
        case Image():
            return digest(part.base64)
        case Attachment():
            return digest(part.kind, part.name)
        case ToolCall():
            return digest(part.name, msgspec.json.encode(_plain(part.arguments), order="sorted").decode())
        case ToolResult():
            return digest("result", *map(part_digest, part.content))


def _plain(value: Any) -> Any:
    """Writes 1.0 as 1, since a round trip through JavaScript or protobuf turns one into the other."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Message(Struct, frozen=True, dict=True, omit_defaults=True):
    role: Role
    parts: tuple[Part, ...]
    signatures: tuple[str, ...] = ()
    """Opaque values that the provider issued and the client sends back."""
    tools: tuple[Json, ...] = ()
    """Tool definitions that travel as an item of the history."""
    reasoning_effort: str = ""
    """A setting that travels as an item of the history, and holds from there on."""
    is_reference: bool = False
    """True if it only names an item of an earlier reply, by its one signature."""
    as_written: tuple[Part, ...] = ()
    """Its parts as the model wrote them, if tool calls were taken out of its text."""
    name: str = ""
    """That of its author, which the model sees."""
    is_prefix: bool = False
    """True if it is marked as the start of the reply."""

    @cached_property
    def digests(self) -> tuple[int, ...]:
        """The `part_digest` of each part."""
        return tuple(map(part_digest, self.parts))

    @cached_property
    def call_digests(self) -> tuple[int, ...]:
        """Of the tool calls that the client runs."""
        pairs = zip(self.parts, self.digests, strict=True) if self.tool_calls else ()
        return tuple([one for part, one in pairs if isinstance(part, ToolCall) and not part.on_server])

    @cached_property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @cached_property
    def is_silent(self) -> bool:
        """Whether it is only a setting or something unknown, which neither ends a turn nor starts one."""
        return self.role == "system" and all(isinstance(part, Unknown) for part in self.parts)

    @cached_property
    def summaries(self) -> tuple[Summary, ...]:
        return tuple(part for part in self.parts if isinstance(part, Summary))

    @cached_property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))


class History:
    """The messages of a request, as the last one and the history before it.

    `digest` ignores what differs between two sendings of one dialogue: system messages, asides, ids, and
    where one message ends and the next begins.
    """

    __slots__ = (
        "digest",
        "first_part",
        "has_tool_calls",
        "images",
        "last_part",
        "message",
        "preamble",
        "previous",
        "reasoning_effort",
        "replies",
        "tools",
        "unknown",
    )

    def __init__(self, previous: "History | None" = None, message: Message | None = None) -> None:
        self.previous = previous
        self.message = message
        self.digest: int = previous.digest if previous else 0
        self.first_part: int = previous.first_part if previous else 0
        self.replies: int = previous.replies if previous else 0
        self.has_tool_calls: bool = previous.has_tool_calls if previous else False
        self.last_part: int = previous.last_part if previous else 0
        self.preamble: tuple[Message, ...] = previous.preamble if previous else ()
        """The system messages that come before any other."""
        self.tools: tuple[Json, ...] = previous.tools if previous else ()
        self.images: tuple[Image, ...] = previous.images if previous else ()
        self.unknown: tuple[Unknown, ...] = previous.unknown if previous else ()
        self.reasoning_effort: str = previous.reasoning_effort if previous else ""
        if message is None:
            return
        self.reasoning_effort = message.reasoning_effort or self.reasoning_effort
        self.tools += message.tools
        self.replies += message.role == "assistant"
        self.has_tool_calls |= any(not call.on_server for call in message.tool_calls)
        self.images += tuple(images_in(message.parts))
        self.unknown += tuple(part for part in message.parts if isinstance(part, Unknown))
        if message.role == "system":
            if not self.digest:
                self.preamble += (message,)
            return
        for part, part_hash in zip(message.parts, message.digests, strict=True):
            if not isinstance(part, Aside):
                self.digest = digest(self.digest, message.role, part_hash)
                self.first_part, self.last_part = self.first_part or part_hash, part_hash

    def followed_by(self, later: "History") -> "History":
        if self.message is None:
            return later
        messages, history = [], self
        while later.previous is not None and later.message is not None:
            messages.append(later.message)
            later = later.previous
        for message in reversed(messages):
            history = History(history, message)
        return history

    def backwards(self) -> Iterator[tuple["History", Message]]:
        """Yields the messages from the last back to the preamble, and skips the silent ones."""
        node = self
        while node.previous is not None and node.message is not None and node.digest:
            if not node.message.is_silent:
                yield node, node.message
            node = node.previous


def images_in(parts: tuple[Part, ...]) -> Iterator[Image]:
    for part in parts:
        if isinstance(part, Image):
            yield part
        elif isinstance(part, ToolResult):
            yield from images_in(part.content)
