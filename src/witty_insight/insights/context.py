"""What a model was sent in one call, part by part, and how that differs from the call before."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from witty_insight.insights.tokens import BYTES_A_TOKEN, IMAGE_TOKENS, server_of_tool, text_of_tool
from witty_insight.model.json_text import as_dict, as_str, dumps
from witty_insight.model.message import (
    Attachment,
    Image,
    Part,
    Reasoning,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
)
from witty_insight.model.step import Step, text_of
from witty_insight.trajectory.content import Renderer
from witty_insight.trajectory.dialogues import Sent

PartKind = Literal[
    "system", "tool", "query", "context", "summary", "reply", "reasoning", "tool_call", "result", "unknown"
]

_FILE = re.compile(r"(?:Contents of|Context from:|Instructions from:) (\S+\.\w+)|# (AGENTS\.md) instructions")
_FROM_STEPS: dict[str, PartKind] = {"": "query", "earlier_query": "query", "summary": "summary"}


class ContextPart(Struct, kw_only=True, omit_defaults=True):
    kind: PartKind
    name: str = ""
    """Of the tool, or of the files that the agent put in."""
    server: str = ""
    tool_call_id: str = ""
    step_id: int | None = None
    """The step that it came from."""
    tokens: int
    change: Literal["added", "edited"] | None = None
    text: str


class SentContext(Struct, kw_only=True):
    session_id: str
    step_id: int
    model: str
    prompt_tokens: int | None
    """The provider's count, which the parts share by their size. Without it, they have only their size."""
    window_tokens: int | None
    previous_step_id: int | None
    from_request: bool
    """Otherwise it was put together from the steps, and a compaction may have kept some of what is dropped."""
    parts: list[ContextPart]
    dropped: list[ContextPart]
    """What the call before had, and this one lacks."""
    notes: list[str]
    estimated: bool = True


class Stay(Struct, kw_only=True):
    """A run of a conversation's calls that were sent a text."""

    conversation_id: str
    thread: str
    kind: PartKind
    from_step_id: int | None
    first_step_id: int
    last_step_id: int
    gone_at_step_id: int | None = None
    from_request: bool = True
    """Otherwise its end was worked out from the steps, and is a guess."""


class PartSources:
    """Finds the step that a part of a prompt came from."""

    def __init__(self, steps: list[Step], call: Step) -> None:
        # A fork, or a call for a summary, sends another conversation's steps. Its own are tried first.
        earlier = (step for step in steps if step.number < call.number)
        parent = next(
            (one.conversation for one in steps if one.call.call_id == call.call.origin_call_id != ""), ""
        )
        self._steps = sorted(
            earlier,
            key=lambda one: (
                one.conversation == call.conversation,
                one.conversation == parent,
                not one.is_abandoned,
            ),
        )
        self._by_key: dict[tuple[str, str], list[Step]] = defaultdict(list)
        self._taken: Counter[tuple[str, str]] = Counter()
        for step in self._steps:
            said = "reply" if step.is_call or step.kind == "earlier_reply" else "context"
            keys = {(said, text_of(step.message).strip()), ("reasoning", step.reasoning.strip())}
            for use in step.uses:
                keys |= {
                    ("id", use.id),
                    ("tool_call", use.call_text),
                    ("result", text_of(use.result).strip()),
                }
            for key in keys:
                self._by_key[key].append(step)

    def of(self, part: ContextPart) -> Step | None:
        """Takes the parts from the last to the first, so that equal texts find their own steps."""
        kind, text = "context" if part.kind in ("system", "summary") else part.kind, part.text.strip()
        for key in (("id", part.tool_call_id), (kind, text), ("result", text)):
            if key[1] and (steps := self._by_key.get(key)):
                count = key[0] + part.kind, key[1]
                self._taken[count] += 1
                return steps[max(0, len(steps) - self._taken[count])]
        if kind not in ("context", "reply") or not text:
            return None
        # A step may be several parts, or the user's words out of one.
        alike = [
            one
            for one in reversed(self._steps)
            if one.is_call == (kind == "reply") and (one.kind == "system_prompt") == (part.kind == "system")
        ]
        holding = (one for one in alike if text in text_of(one.message))
        held = (
            one for one in alike if one.source == "user" and (said := text_of(one.message)) and said in text
        )
        return next(holding, None) or next(held, None)


def context_parts(sent: Sent, call: Step, steps: list[Step]) -> list[ContextPart]:
    parts, origins = list(_parts(sent)), PartSources(steps, call)
    for part in reversed(parts):
        if part.kind != "tool" and (step := origins.of(part)):
            part.step_id = step.number
            if part.kind == "context":
                part.kind = "result" if step.is_call else _FROM_STEPS.get(step.kind, "context")
        if part.kind in ("system", "context", "query"):
            part.name = ", ".join(dict.fromkeys(a or b for a, b in _FILE.findall(part.text)))
    total, size = call.usage.prompt_tokens, sum(part.tokens for part in parts)
    if total is None:
        return parts
    if (sent.lacks and total > size) or not size:
        return [ContextPart(kind="unknown", tokens=total - size, text=sent.lacks), *parts]
    # The running total is rounded, so that the parts add up exactly.
    ends = pairwise(
        round(end * total / size) for end in accumulate((part.tokens for part in parts), initial=0)
    )
    return [replace(part, tokens=end - start) for part, (start, end) in zip(parts, ends, strict=True)]


def _parts(sent: Sent) -> Iterator[ContextPart]:
    """Each has its size for its tokens."""
    for message in sent.system:
        yield from (_part(one, "system") for one in message.parts)
    for tool in sent.tools:
        name, size = as_str(as_dict(tool.get("function")).get("name")), _size(text_of_tool(tool))
        yield ContextPart(kind="tool", name=name, server=server_of_tool(name), tokens=size, text=dumps(tool))
    names: dict[str, str] = {}
    for message in sent.messages:
        for one in message.as_written or message.parts:
            part = _part(one, "reply" if message.role == "assistant" else "context")
            part.name = names.setdefault(part.tool_call_id, part.name) if part.tool_call_id else part.name
            yield part


def _part(part: Part, usual: PartKind) -> ContextPart:
    def made(kind: PartKind, text: str, images: int = 0, name: str = "", id: str = "") -> ContextPart:
        tokens = _size(text) + images * IMAGE_TOKENS
        return ContextPart(kind=kind, name=name, tool_call_id=id, tokens=tokens, text=text)

    match part:
        case ToolCall():
            return made("tool_call", f"{part.name}({dumps(part.arguments)})", 0, part.name, part.id)
        case ToolResult():
            images = sum(isinstance(one, Image) for one in part.content)
            return made("result", text_of(Renderer().content(part.content)), images, part.name, part.call_id)
        case Reasoning():
            return made("reasoning", part.text)
        case Summary():
            return made("summary", part.text or "[encrypted]")
        case Text() | Image() | Attachment():
            return made(usual, text_of(Renderer().content([part])), isinstance(part, Image))
    return made("unknown", part.json if isinstance(part, Unknown) else dumps(part))


def _size(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_A_TOKEN)


def mark_changes(before: list[ContextPart], now: list[ContextPart]) -> list[ContextPart]:
    """Marks what is new in `now`, and returns what was dropped."""

    def place(part: ContextPart) -> object:
        return (
            part.kind
            if part.kind == "system"
            else (part.kind, part.tool_call_id or part.step_id or part.name)
        )

    gone, new = ([part for part in parts if part.kind != "unknown"] for parts in (before, now))
    keys: list[Callable[[ContextPart], object]] = [
        lambda part: (part.text, part.tool_call_id, part.step_id),
        lambda part: part.text,
        place,
    ]
    for key in keys:
        waiting = defaultdict(list)
        for part in reversed(gone):
            waiting[key(part)].append(part)
        paired = {id(part): waiting[key(part)].pop() for part in new if waiting[key(part)]}
        for part in new:
            part.change = "added" if id(part) not in paired else "edited" if key is place else None
        taken = set(map(id, paired.values()))
        gone, new = (
            [one for one in gone if id(one) not in taken],
            [one for one in new if id(one) not in paired],
        )
    return gone


def stays(calls: Iterable[tuple[Step, Sent]], pattern: re.Pattern[str], steps: list[Step]) -> Iterator[Stay]:
    """Takes the calls of one conversation. What they repeat is searched once."""
    searched: dict[int, tuple[object, bool]] = {}

    def holds(piece: object, alone: Sent) -> bool:
        if id(piece) not in searched:
            searched[id(piece)] = piece, any(pattern.search(part.text) for part in _parts(alone))
        return searched[id(piece)][1]

    stay = None
    for call, sent in calls:
        is_in = any(holds(tool, Sent([], (tool,), [])) for tool in sent.tools) or any(
            searched[id(one)][1] if id(one) in searched else holds(one, Sent([], (), [one]))
            for one in (*sent.system, *sent.messages)
        )
        if stay and is_in:
            stay.last_step_id, stay.from_request = call.number, sent.is_recorded
        elif stay:
            yield replace(stay, gone_at_step_id=call.number, from_request=sent.is_recorded)
            stay = None
        elif is_in:
            part = next(one for one in context_parts(sent, call, steps) if pattern.search(one.text))
            stay = Stay(
                conversation_id=call.conversation,
                thread=call.thread,
                kind=part.kind,
                from_step_id=part.step_id,
                first_step_id=call.number,
                last_step_id=call.number,
                from_request=sent.is_recorded,
            )
    if stay:
        yield stay
