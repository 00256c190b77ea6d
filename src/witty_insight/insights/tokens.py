"""Where a session's prompt tokens went.

The wire gives only each call's total. Each is shared among the things that were in that prompt, by their size.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from witty_insight.model.json_text import Json, dumps
from witty_insight.model.printable import shortened
from witty_insight.model.step import Body, Step, ToolUse, images_of, text_of
from witty_insight.model.trajectory import OutOfOrder, Trajectory
from witty_insight.pricing.cost import cost_of
from witty_insight.pricing.prices import Prices

Category = Literal[
    "system_prompt", "tool_definitions", "user_text", "context", "model_output", "tool_result", "unknown"
]

BYTES_A_TOKEN = 4
IMAGE_TOKENS = 1000
OVERSIZED_TOKENS = 10_000

_SERVER = re.compile(r"(?:mcp__)?(.+?)__|mcp_([^_]+)_")
_SETUP = ("system_prompt", "tool_definitions")
_BY_SOURCE: dict[str, Category] = {"agent": "model_output", "user": "user_text", "system": "context"}
_HOLDS_HISTORY = ("response_id", "tool_call_id", "signature", "history", "echo", "prefix")
# A prompt may be this much smaller than its estimate before anything is taken to have been dropped from it.
_SLACK = 1.05


class Share(Struct, kw_only=True, omit_defaults=True):
    """One thing that was sent, over all the calls that sent it."""

    category: Category
    step_id: int
    label: str
    tool: str = ""
    tool_call_id: str = ""
    size: int
    """Its tokens in one prompt, from its length alone."""
    times_sent: int
    tokens: int
    cost_usd: float | None = None


class Breakdown(Struct, kw_only=True):
    session_id: str
    estimated: bool = True
    prompt_tokens: int
    """The wire's total, which the categories and the parts each add up to."""
    uncounted_calls: int = 0
    """The calls that it lacks."""
    categories: dict[Category, int]
    parts: list[Share]
    """Largest first."""


@dataclass(eq=False, slots=True)
class PromptPart:
    step: Step
    category: Category
    size: float
    use: ToolUse | None = None
    label: str = ""
    """Only for what is neither a message nor a result."""
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    """Calls, tokens for each token of size, and dollars for each. The sums of its holders are still to be added."""
    holders: list["_RunningPrompt"] = field(default_factory=list)

    def sent(self) -> tuple[int, float, float]:
        """How many calls have sent it so far, and the tokens and dollars that this took."""
        calls, scale, price = map(sum, zip(self.sums, *(prompt.sums for prompt in self.holders), strict=True))
        return round(calls), self.size * scale, self.size * price

    def share(self) -> Share:
        calls, tokens, cost = self.sent()
        said = self.use.call_text if self.use else text_of(self.step.message) or _calls_of(self.step)
        return Share(
            category=self.category,
            step_id=self.step.number,
            label=shortened(self.label or said, 80),
            tool=self.use.name if self.use else "",
            tool_call_id=self.use.id if self.use else "",
            size=round(self.size),
            times_sent=calls,
            tokens=round(tokens),
            cost_usd=round(cost, 8) or None,
        )


class SentPrompt(NamedTuple):
    """What one call's prompt held."""

    results: dict[str, tuple[float, float | None]]
    """For each tool, the tokens and dollars that its results took."""
    first_sent: list[str]
    """The tool of each result that no call had sent before."""
    oversized: list[PromptPart]


class _RunningPrompt:
    """What one conversation sends. Running sums make one more call cost the same however long this is."""

    def __init__(self) -> None:
        self.setup: dict[str, PromptPart] = {}
        self.dialogue: deque[PromptPart] = deque()
        self.ever: list[PromptPart] = []
        self.last_call: Step | None = None
        self.last_fork: Step | None = None
        self.open: Step | None = None
        """The latest step. It is read only when something follows it, since it may still gain results."""
        self.size, self.scale, self.sums = 0.0, 1.0, [0.0, 0.0, 0.0]
        self._results: dict[str, float] = defaultdict(float)
        self._unsent: list[str] = []
        self._oversized: dict[PromptPart, None] = {}

    def add(self, part: PromptPart) -> None:
        if part.category in _SETUP:
            if replaced := self.setup.get(part.category):
                self._drop(replaced)
            self.setup[part.category] = part
        else:
            self.dialogue.append(part)
        self.ever.append(part)
        part.holders.append(self)
        if round(part.size) >= OVERSIZED_TOKENS:
            self._oversized[part] = None
        self._count(part, -1)

    def read_open_step(self) -> None:
        for part in parts_of(self.open) if self.open else ():
            self.add(part)
            self._unsent += [part.use.name] if part.use and part.step.is_call and part.size else []
        self.open = None

    def drop_oldest(self, tokens: int) -> None:
        """Steps do not say which messages a compaction or a window kept; most keep the newest."""
        while self.dialogue and self.last_call and self.dialogue[0].step.number <= self.last_call.number:
            if self.size * (self.scale or 1) <= tokens * _SLACK:
                break
            self._drop(self.dialogue.popleft())

    def send(self, tokens: int, cost: float | None) -> SentPrompt:
        self.scale, price = tokens / self.size, (cost or 0) / self.size
        self.sums = [a + b for a, b in zip(self.sums, (1, self.scale, price), strict=True)]
        results = {
            name: (size * self.scale, cost and size * price) for name, size in self._results.items() if size
        }
        first_sent, self._unsent = self._unsent, []
        return SentPrompt(results, first_sent, list(self._oversized))

    def _drop(self, part: PromptPart) -> None:
        part.holders.remove(self)
        self._oversized.pop(part, None)
        self._count(part, 1)

    def _count(self, part: PromptPart, sign: int) -> None:
        part.sums = [sent + sign * so_far for sent, so_far in zip(part.sums, self.sums, strict=True)]
        self.size -= sign * part.size
        if part.use and part.step.is_call:
            self._results[part.use.name] -= sign * part.size


class Prompts:
    """Takes the steps of a trajectory one after another."""

    def __init__(self, trajectory: Trajectory, prices: Prices) -> None:
        self._trajectory, self._prices = trajectory, prices
        self._prompts: dict[str, _RunningPrompt] = defaultdict(_RunningPrompt)
        self._of_call: dict[str, _RunningPrompt] = {}
        self._definitions: dict[str, Json | None] = {}

    def check(self, answered: list[Step]) -> None:
        """Raises OutOfOrder if something has changed that was counted already."""
        if any(self._prompts[step.conversation].open is not step for step in answered) or any(
            self._trajectory.tools.get(name) is not tool for name, tool in self._definitions.items()
        ):
            raise OutOfOrder

    def add(self, step: Step) -> SentPrompt | None:
        prompt, call, sent = self._prompts[step.conversation], step.call, None
        if prompt.last_fork and prompt.last_fork.number > step.number:
            raise OutOfOrder
        prompt.read_open_step()
        if call.tools is not None:
            self._definitions |= {name: self._trajectory.tools.get(name) for name in call.tools}
            offered = "".join(text_of_tool(self._definitions[name]) for name in call.tools)
            prompt.add(PromptPart(step, "tool_definitions", _size(offered), label=", ".join(call.tools)))
        # A fork, or a call for a summary, has the history of the call that it comes from.
        origin = self._of_call.get(call.origin_call_id)
        if origin and not prompt.last_call and call.linked_by in _HOLDS_HISTORY:
            self._fork(origin, prompt, step)
        if step.is_call:
            sent = None if (tokens := step.usage.prompt_tokens) is None else self._send(prompt, step, tokens)
            self._of_call[call.call_id], prompt.last_call = prompt, step
        prompt.open = step
        return sent

    def breakdown(self) -> Breakdown:
        """Rounds the running total rather than each part, so that the parts add up exactly."""
        total, exact, given = self._trajectory.tokens("prompt_tokens") or 0, 0.0, 0
        parts = dict.fromkeys(part for prompt in self._prompts.values() for part in prompt.ever if part.size)
        sent = [(part, share) for part in parts if (share := part.share()).times_sent]
        categories: dict[Category, int] = {}
        for part, share in sent:
            exact += part.sent()[1]
            share.tokens = (total if part is sent[-1][0] else min(total, round(exact))) - given
            given += share.tokens
            categories[share.category] = categories.get(share.category, 0) + share.tokens
        return Breakdown(
            session_id=self._trajectory.id,
            prompt_tokens=total,
            uncounted_calls=sum(step.is_uncounted for step in self._trajectory.steps),
            categories=dict(sorted(categories.items(), key=lambda pair: -pair[1])),
            parts=sorted((share for _, share in sent), key=lambda share: -share.tokens),
        )

    def _fork(self, origin: _RunningPrompt, prompt: _RunningPrompt, step: Step) -> None:
        if origin.last_call and origin.last_call.number > step.number:
            raise OutOfOrder
        origin.read_open_step()
        origin.last_fork = max(origin.last_fork or step, step, key=lambda fork: fork.number)
        for part in list(origin.dialogue):
            prompt.add(part)

    def _send(self, prompt: _RunningPrompt, step: Step, tokens: int) -> SentPrompt:
        call = step.call
        if call.compacted and call.linked_by not in _HOLDS_HISTORY:
            prompt.drop_oldest(0)
        elif call.compacted or (call.prompt_change and call.prompt_change.where == "history"):
            prompt.drop_oldest(tokens)
        if prompt.size < 0.1:
            prompt.add(PromptPart(step, "unknown", 1, label="a prompt that was not recorded"))
        return prompt.send(tokens, cost_of(step, self._prices, completion_tokens=0, reasoning_tokens=None))


def _size(body: Body) -> float:
    if isinstance(body, str):
        return len(body.encode()) / BYTES_A_TOKEN
    return _size(text_of(body)) + len(images_of(body)) * IMAGE_TOKENS


def _calls_of(step: Step) -> str:
    return " ".join([use.call_text for use in step.tools if use.name])


def server_of_tool(name: str) -> str:
    """The MCP server, or nothing for the agent's own tools."""
    found = _SERVER.match(name)
    return found[1] or found[2] if found else ""


def text_of_tool(definition: Json | None) -> str:
    """A deferred tool is not in the prompt."""
    return "" if definition and definition.get("defer_loading") else dumps(definition)


def parts_of(step: Step) -> Iterator[PromptPart]:
    """What a step adds to the prompts after it."""
    if step.call.error or step.kind in ("unread_call", "cancelled_call"):
        return
    category = "system_prompt" if step.kind == "system_prompt" else _BY_SOURCE[step.source]
    yield PromptPart(step, category, _size(step.message) + _size(_calls_of(step)))
    for use in step.uses:
        if use.result is not None:
            yield PromptPart(step, "tool_result", _size(use.result), use)
