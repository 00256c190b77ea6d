"""What is known of one call while its session is being read: its new input, and the results of its tools."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from witty_insight.model.call import Call
from witty_insight.model.effect import Effect
from witty_insight.model.json_text import Json
from witty_insight.model.message import Content, History, ToolCall, ToolResult, Unknown
from witty_insight.model.placement import Placement
from witty_insight.model.step import PromptChange

InputKind = Literal["query", "context", "summary", "earlier_query", "earlier_reply", "unpaired_results"]


class NewInput(NamedTuple):
    """Something in a request that no earlier request of its conversation had."""

    kind: InputKind
    parts: list[Content]
    tool_calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()


@dataclass(eq=False, slots=True)
class Entry:
    call: Call
    place: Placement
    number: int = 0
    """Its place in the order in which the session's calls are read."""
    previous: "Entry | None" = None
    """The conversation's call before it."""
    role: str = ""
    system: str = ""
    stable_system: str = ""
    tools: tuple[Json, ...] = ()
    prelude: History | None = None
    """What a warm-up had left with the provider."""
    inputs: list[NewInput] = field(default_factory=list)
    results: dict[int, list[ToolResult]] = field(default_factory=dict)
    """By the position of the tool call in the reply."""
    loose_results: list[ToolResult] = field(default_factory=list)
    """Results of tools that the agent ran from the reply's text."""
    unknown: list[Unknown] = field(default_factory=list)
    """What its request or its reply is the first to hold."""
    effects: dict[int, list[Effect]] = field(default_factory=dict)
    prompt_change: PromptChange | None = None
    notes: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    """Notes on traffic that was missed after this call."""

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.call.reply.message.tool_calls

    def unanswered(self) -> list[int]:
        return [
            at for at, call in enumerate(self.tool_calls) if at not in self.results and not call.on_server
        ]
