"""All that a request gives a model, in a form that is equal for two requests which mean the same.

It leaves out what only identifies a run or steers a cache: the ids of tool calls, metadata, `cache_control`, and
the order of tools and of parallel results.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from witty_insight.model.call import Call
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_str
from witty_insight.model.message import (
    Attachment,
    Citation,
    History,
    Image,
    Message,
    Part,
    Reasoning,
    Summary,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
    digest,
)
from witty_insight.model.pieces import Chain

_WRAPPERS = ("request", "response", "input")
_TOOL_LISTS = ("tools", "functions")
_READ_BY_DIALECTS = re.compile(
    r"model|messages|contents|input|items|socket_messages|system|instructions|system_?[iI]nstruction"
)
_ONLY_IDENTIFIES = re.compile(
    r"(?:client_|request)?[mM]etadata|labels|user|safety_identifier|prompt_cache_key|conversation|thread"
    r"|previous_\w+_id|\w*(?:session|request|event|trace|user|prompt|stream)_?[iI]d|generate|cache_control"
)
_STATED = re.compile(
    r"(?i)(?:<cwd>|(?:working (?:in the )?director(?:y|ies)|workspace (?:root folder|director(?:y|ies))|\bcwd)"
    r"(?: is)?[*:\s`-]{1,12})(/[^\n<>`\"]{1,400}?)(?:[.,;] |\.?[ \t]*(?:$|[<`\"\]]))",
    re.MULTILINE,
)
_FILE_DATA = re.compile(rb'(?:;base64,|"(?:data|bytes|file_data)": ?")([\w+/\\=-]{16,})')


class Item(NamedTuple):
    """One part of a message."""

    kind: Literal["message", "reply", "result"]
    label: str
    """What to call it in a sentence."""
    text: str


class Input(NamedTuple):
    model: str
    system: str
    tools: dict[str, str]
    settings: dict[str, str]
    """The request's other fields, such as its output schema. These and the tools are JSON, by their names."""
    turns: "ComparedTurn"


class ComparedTurn:
    """A reply of the model and what follows it, after the turns before. The first turn has no reply."""

    __slots__ = ("items", "number", "previous")

    def __init__(self, previous: "ComparedTurn | None", items: tuple[Item, ...]) -> None:
        self.previous, self.items = previous, items
        self.number: int = previous.number + 1 if previous else 0

    def backwards(self) -> Iterator["ComparedTurn"]:
        turn: ComparedTurn | None = self
        while turn:
            yield turn
            turn = turn.previous


class InputReader:
    """Reads the requests of one run. What they repeat is read once, and is then one object."""

    def __init__(self) -> None:
        self._turns: dict[tuple[ComparedTurn | None, tuple[Item, ...]], ComparedTurn] = {}
        self._before_reply: dict[History, ComparedTurn] = {}
        self._texts: dict[str, str] = {}
        self._tools: dict[bytes, dict[str, str]] = {}

    def turns(self) -> list[ComparedTurn]:
        """All so far, each after the turn before it."""
        return list(self._turns.values())

    def read(
        self,
        call: Call,
        kept: tuple[Input, Message] | None = None,
        volatile: Sequence[str] = (),
    ) -> Input:
        """`kept` is the input and reply of the call that this one refers to, if the provider keeps the history.

        A block of the system prompt is left out if it starts with one of the `volatile` patterns.
        """
        request, fields = call.request, _unwrapped(call.fields)
        prompts = (part for message in request.system + request.history.preamble for part in message.parts)
        system = "\n\n".join(
            text for text in map(_text, prompts) if not any(re.match(one, text) for one in volatile)
        )
        new = Input(
            request.model,
            self._texts.setdefault(system, system),
            self._read_tools(fields, request.history.tools),
            _settings(call, fields),
            self._read_turns(request.history, kept),
        )
        if not kept:
            return new
        earlier = kept[0]
        # OpenAI forgets the instructions and tools of an earlier request, unless that was only a warm-up.
        inherits = "thread" in fields or not kept[1].parts
        return new._replace(
            model=new.model or earlier.model,
            system=new.system or earlier.system * inherits,
            tools=new.tools or (earlier.tools if inherits else {}),
        )

    def _read_tools(self, fields: Json, in_history: Iterable[Json]) -> dict[str, str]:
        listed = [*(tool for name in _TOOL_LISTS for tool in as_dicts(fields.get(name))), *in_history]
        listed += as_dicts(as_dict(fields.get("toolConfig")).get("tools"))
        if (key := msgspec.json.encode(listed)) not in self._tools:
            self._tools[key] = dict(_named_tools(listed))
        return self._tools[key]

    def _read_turns(self, history: History, kept: tuple[Input, Message] | None) -> ComparedTurn:
        turn: ComparedTurn | None = None
        unread: list[tuple[History | None, Message]] = []
        for node, message in history.backwards():
            unread.append((node, message))
            if not kept and (turn := self._before_reply.get(node)):
                break
        unread.reverse()
        items: tuple[Item, ...] = ()
        if kept and kept[1].parts:
            turn, unread = kept[0].turns, [(None, kept[1]), *unread]
        elif kept:
            turn, items = kept[0].turns.previous, kept[0].turns.items
        messages: list[Message] = []
        for start, message in unread:
            if message.role == "assistant" and (messages[-1].role != "assistant" if messages else items):
                turn, items, messages = self._turn(turn, (*items, *_items(messages))), (), []
                if start and not kept:
                    self._before_reply[start] = turn
            messages.append(message)
        return self._turn(turn, (*items, *_items(messages)))

    def _turn(self, previous: ComparedTurn | None, items: tuple[Item, ...]) -> ComparedTurn:
        return self._turns.setdefault((previous, items), ComparedTurn(previous, items))


def stated_folder(sent: Input) -> str:
    """The working folder that an agent tells its model of."""
    *_, first = sent.turns.backwards()
    return next(filter(None, map(_stated_in, (sent.system, *(item.text for item in first.items)))), "")


@lru_cache(maxsize=64)
def _stated_in(text: str) -> str:
    return found[1].rstrip("/") if (found := _STATED.search(text)) else ""


def _items(messages: Sequence[Message]) -> list[Item]:
    """Those of one turn."""
    calls = [call for message in messages for call in message.tool_calls]
    order = {call.id: at for at, call in enumerate(calls) if call.id}
    replies, others = list[Item](), list[Item]()
    results: list[tuple[int, Item]] = []
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolResult):
                at = order.get(part.call_id, len(calls) if order and part.call_id else len(results))
                name = calls[at].name if at < len(calls) else part.name or "an unknown call"
                results.append((at, Item("result", f"the result of {name}", _text(part))))
            elif (text := _text(part)) and message.role == "assistant":
                replies.append(Item("reply", "the model's reply", text))
            elif text:
                others.append(Item("message", f"a message of the {message.role}", text))
        replies += (Item("reply", "the reply's signature", one) for one in message.signatures)
    # The results of parallel tools come in the order in which they end.
    return [*replies, *(item for _, item in sorted(results, key=lambda one: one[0])), *others]


def _text(part: Part) -> str:
    match part:
        case Text() | Reasoning():
            return part.text.strip()
        case Summary():
            return part.text.strip() or part.seal
        case ToolResult():
            return "\n".join(["[error]"] * part.is_error + [_text(one) for one in part.content])
        case ToolCall():
            return f"{part.name}({_json(part.arguments)})"
        case Image():
            return f"[image: {digest(part.base64)}]"
        case Attachment():
            return f"[{part.kind} {part.name}]"
        case Citation():
            return f"[{part.title} {part.url} {part.quote}]"
        case Unknown():
            return part.json


def _unwrapped(fields: Json) -> Json:
    """Some formats put the request, or a part of it, inside one field."""
    inner = [name for name in _WRAPPERS if isinstance(fields.get(name), dict)]
    outer = {name: value for name, value in fields.items() if name not in inner}
    return outer | {name: value for wrapper in inner for name, value in fields[wrapper].items()}


def _named_tools(tools: Iterable[Json]) -> Iterator[tuple[str, str]]:
    for tool in tools:
        if declared := as_dicts(tool.get("functionDeclarations") or tool.get("function_declarations")):
            yield from _named_tools(declared)
            continue
        names = (as_dict(value).get("name") for value in (tool, *tool.values()))
        name = next(
            filter(None, map(as_str, (*names, tool.get("server_label"), tool.get("type"), *tool))), ""
        )
        yield name, _json({key: value for key, value in tool.items() if key != "cache_control"})


def _settings(call: Call, fields: Json) -> dict[str, str]:
    settings = {}
    for name, value in fields.items():
        is_content = _READ_BY_DIALECTS.fullmatch(name) or (name == "prompt" and isinstance(value, str))
        if isinstance(value, Chain) and not call.dialect:
            settings[name] = _json([piece.json() for piece in value.pieces()])
        elif isinstance(value, Chain):
            settings |= {"attached files": files} if (files := _files_in(value)) else {}
        elif name == "toolConfig":
            settings[name] = _json({key: one for key, one in as_dict(value).items() if key != "tools"})
        elif not (
            value is None
            or (is_content and call.dialect)
            or name in _TOOL_LISTS
            or _ONLY_IDENTIFIES.fullmatch(name)
        ):
            settings[name] = _json(value)
    return settings


def _files_in(history: Chain) -> str:
    """A hash of each file other than an image, since a message keeps only the name of such a file."""
    unread = []
    for node in history.backwards():
        if _files_in in node.memo:
            break
        unread.append(node)
    for node in reversed(unread):
        data = node.piece.data
        found = _FILE_DATA.findall(data) if re.search(rb'application/|audio|video|"document"', data) else ()
        before = node.previous.memo[_files_in] if node.previous else ""
        node.memo[_files_in] = before + "".join(f"{digest(one.decode())}\n" for one in found)
    return str(history.memo[_files_in])


def _json(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()
