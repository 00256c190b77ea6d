"""Where a session's prompt tokens went.

The wire gives only each call's total. Each is shared among the things that were in that prompt, by their size.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from witty_insight.insights.steps import (
    ToolUse,
    call_text,
    estimated_tokens,
    is_call,
    shortened,
    text_of,
    tool_uses,
)
from witty_insight.model.gaps import is_uncounted
from witty_insight.model.json_text import Json, dumps
from witty_insight.pricing.cost import cost_of
from witty_insight.pricing.prices import Prices

Category = Literal[
    "system_prompt", "tool_definitions", "user_text", "context", "model_output", "tool_result", "unknown"
]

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
class _Part:
    share: Share
    size: float
    sent: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    """Calls, tokens for each token of size, and dollars for each."""


class _Prompt:
    """What one conversation sends. Running sums keep the work linear in the steps."""

    def __init__(self) -> None:
        self.setup: dict[str, _Part] = {}
        self.dialogue: deque[_Part] = deque()
        self.ever: list[_Part] = []
        self.last_call = 0
        self.size = 0.0
        self.scale: float | None = None
        self._sums = [0.0, 0.0, 0.0]

    def add(self, part: _Part) -> None:
        if part.share.category in ("system_prompt", "tool_definitions"):
            if replaced := self.setup.get(part.share.category):
                self._count(replaced, 1)
            self.setup[part.share.category] = part
        else:
            self.dialogue.append(part)
        self.ever.append(part)
        self._count(part, -1)

    def drop_oldest(self, tokens: int) -> None:
        """Which messages a compaction or a window kept is not in the document; most keep the newest."""
        while self.dialogue and self.dialogue[0].share.step_id <= self.last_call:
            if self.size * (self.scale or 1) <= tokens * _SLACK:
                break
            self._count(self.dialogue.popleft(), 1)

    def send(self, tokens: int, cost: float | None) -> None:
        self.scale = tokens / self.size
        self._sums = [
            a + b for a, b in zip(self._sums, (1, self.scale, (cost or 0) / self.size), strict=True)
        ]

    def end(self) -> None:
        for part in [*self.setup.values(), *self.dialogue]:
            self._count(part, 1)

    def _count(self, part: _Part, sign: int) -> None:
        part.sent = [sent + sign * so_far for sent, so_far in zip(part.sent, self._sums, strict=True)]
        self.size -= sign * part.size


def breakdown(document: Json, prices: Prices) -> Breakdown:
    definitions = {tool["function"]["name"]: tool for tool in document["agent"].get("tool_definitions", [])}
    prompts: dict[str, _Prompt] = defaultdict(_Prompt)
    of_call: dict[str, _Prompt] = {}
    for step in document["steps"]:
        extra = step["extra"]
        prompt = prompts[extra["conversation_id"]]
        if is_call(step):
            if "tools" in extra:
                offered = "".join(dumps(definitions.get(name)) for name in extra["tools"])
                prompt.add(
                    _part(step, "tool_definitions", estimated_tokens(offered), ", ".join(extra["tools"]))
                )
            # A fork, or a call for a summary, has the history of the call that it comes from.
            origin = of_call.get(extra.get("origin_call_id", ""))
            if origin and not prompt.last_call and extra.get("linked_by") in _HOLDS_HISTORY:
                for part in origin.dialogue:
                    prompt.add(part)
            if "prompt_tokens" in step.get("metrics", {}):
                _send(prompt, step, prices)
            of_call[extra.get("call_id", "")], prompt.last_call = prompt, step["step_id"]
        for part in _contents(step):
            prompt.add(part)
    for prompt in prompts.values():
        prompt.end()
    return _rounded(
        document, list(dict.fromkeys(part for prompt in prompts.values() for part in prompt.ever))
    )


def _send(prompt: _Prompt, step: Json, prices: Prices) -> None:
    extra, tokens = step["extra"], step["metrics"]["prompt_tokens"]
    if extra.get("compacted") and extra.get("linked_by") not in _HOLDS_HISTORY:
        prompt.drop_oldest(0)
    elif extra.get("compacted") or extra.get("prompt_change", {}).get("where") == "history":
        prompt.drop_oldest(tokens)
    if prompt.size < 0.1:
        prompt.add(_part(step, "unknown", 1, "a prompt that was not recorded"))
    prompt.send(tokens, cost_of(step, prices, completion_tokens=0, reasoning_tokens=None))


def _part(step: Json, category: Category, size: float, label: str, use: ToolUse | None = None) -> _Part:
    share = Share(
        category=category,
        step_id=step["step_id"],
        label=shortened(label, 80),
        tool=use.name if use else "",
        tool_call_id=use.id if use else "",
        size=round(size),
        times_sent=0,
        tokens=0,
    )
    return _Part(share, size)


def _contents(step: Json) -> Iterator[_Part]:
    """What a step adds to the prompts after it."""
    kind = step["extra"].get("kind")
    if "error" in step["extra"] or kind == "unread_call":
        return
    uses = list(tool_uses(step))
    calls = " ".join(call_text(use) for use in uses if use.name)
    category = "system_prompt" if kind == "system_prompt" else _BY_SOURCE[step["source"]]
    size = estimated_tokens(step["message"]) + estimated_tokens(calls)
    yield _part(step, category, size, text_of(step["message"]) or calls)
    for use in uses:
        if use.content is not None:
            yield _part(step, "tool_result", estimated_tokens(use.content), call_text(use), use)


def _rounded(document: Json, parts: list[_Part]) -> Breakdown:
    """Rounds the running total rather than each part, so that the parts add up exactly."""
    total = document["final_metrics"].get("total_prompt_tokens", 0)
    sent = [part for part in parts if round(part.sent[0]) and part.size]
    exact, given = 0.0, 0
    categories: dict[Category, int] = {}
    for part in sent:
        exact += part.size * part.sent[1]
        share = part.share
        share.tokens = (total if part is sent[-1] else min(total, round(exact))) - given
        share.times_sent = round(part.sent[0])
        share.cost_usd = round(part.size * part.sent[2], 8) or None
        given += share.tokens
        categories[share.category] = categories.get(share.category, 0) + share.tokens
    return Breakdown(
        session_id=document["session_id"],
        prompt_tokens=total,
        uncounted_calls=sum(map(is_uncounted, document["steps"])),
        categories=dict(sorted(categories.items(), key=lambda pair: -pair[1])),
        parts=sorted((part.share for part in sent), key=lambda share: -share.tokens),
    )
