"""What each recorded prompt held that it could have done without, and where in the prompt that was.

The wire gives only a prompt's total. What a call adds to the one before is shared among the new parts by size.
"""

from collections.abc import Callable, Iterator, Set
from typing import Literal, NamedTuple

from msgspec.structs import replace

from witty_insight.insights.tokens import BYTES_A_TOKEN, OVERSIZED_TOKENS, PromptPart, parts_of, text_of_tool
from witty_insight.model.message import digest
from witty_insight.model.step import Step, ToolUse, images_of, text_of
from witty_insight.model.trajectory import Trajectory
from witty_insight.pricing.cache_rules import CacheRules, paid_minutes

SavingKind = Literal[
    "enable_cache", "stable_prefix", "longer_cache", "unused_tools", "repeated_result", "oversized_result"
]

OF_THE_CACHE = ("enable_cache", "stable_prefix", "longer_cache")
CUT_TO_TOKENS = 2000
_NOTE_TOKENS = 15
"""The note that takes the place of a repeated result."""
_SMALLEST_REPEAT = 100
# No text has more tokens than this for its size, so the rest of such a prompt was not recorded.
_DENSEST = 2.0


class Cut(NamedTuple):
    """Tokens that could go. Cuts with the same end overlap."""

    kind: SavingKind
    name: str
    end: float
    tokens: float


class Prompt(NamedTuple):
    step: Step
    previous: Step | None
    """The call before it, if this one holds all of that one's prompt, or would but for a changed text."""
    is_disturbed: bool
    cuts: tuple[Cut, ...]
    rules: CacheRules | None
    """With the lifetime that the calls before it paid for."""


RulesOf = Callable[[Step], CacheRules | None]


def conversations(trajectory: Trajectory, called: Set[str], rules_of: RulesOf) -> Iterator[list[Prompt]]:
    """The prompts that were paid for. `called` names the tools that are needed."""
    layouts: dict[str, _Layout] = {}
    for step in trajectory.steps:
        if step.conversation not in layouts:
            layouts[step.conversation] = _Layout(trajectory, called, rules_of)
        layouts[step.conversation].add(step)
    return (layout.prompts for layout in layouts.values())


class _Layout:
    def __init__(self, trajectory: Trajectory, called: Set[str], rules_of: RulesOf) -> None:
        self._definitions, self._called, self._rules_of = trajectory.tools, called, rules_of
        self._paid_minutes: int | None = None
        self.prompts: list[Prompt] = []
        self._last: Step | None = None
        self._tools: dict[str, float] = {}
        self._tool_cuts: tuple[Cut, ...] | None = None
        self._setup_scale: float | None = None
        self._unsent: list[PromptPart] = []
        self._results: set[int] = set()
        self._cuts: tuple[Cut, ...] = ()

    def add(self, step: Step) -> None:
        if step.call.tools is not None:
            self._tool_cuts = None
            offered = (name for name in step.call.tools if name in self._definitions)
            self._tools = {
                name: len(text_of_tool(self._definitions[name]).encode()) / BYTES_A_TOKEN for name in offered
            }
        if step.is_call and (tokens := step.usage.prompt_tokens):
            self._send(step, tokens)
        self._unsent += parts_of(step)

    def _send(self, step: Step, tokens: int) -> None:
        last, change = self._last, step.call.prompt_change
        new = [part for part in self._unsent if not (last and part.category == "system_prompt")]
        new_size = sum([part.size for part in new])
        size = new_size + (0 if last else sum(self._tools.values())) or 1
        grown = tokens - (last.usage.prompt_tokens or 0 if last else 0)
        # A prompt that grows by much less than was added has dropped something, and steps do not say what.
        holds_all = not step.call.compacted and grown >= (
            size / 2 if change and change.where == "history" else 0
        )
        scale = min(grown / size, _DENSEST) if holds_all else min(tokens / size, 1)
        if self._setup_scale is None:
            self._setup_scale = scale
        if not holds_all:
            self._results, self._cuts = set(), ()
        end = tokens - new_size * scale
        for part in new:
            end += part.size * scale
            if part.use and not part.use.on_server and part.size >= _SMALLEST_REPEAT:
                self._cuts += tuple(self._in_result(part.use, part.size, end, scale))
        if not step.call.replayed:
            if self._tool_cuts is None:
                self._tool_cuts = tuple(self._in_tools(self._setup_scale))
            cuts = self._tool_cuts + self._cuts
            if (rules := self._rules_of(step)) and self._paid_minutes:
                rules = replace(rules, minutes=self._paid_minutes)
            self.prompts.append(Prompt(step, last if holds_all else None, change is not None, cuts, rules))
        self._paid_minutes = paid_minutes(step, self._paid_minutes)
        self._last, self._unsent = step, []

    def _in_tools(self, scale: float) -> Iterator[Cut]:
        end = 0.0
        for name, size in self._tools.items():
            end += size * scale
            if size and name not in self._called:
                yield Cut("unused_tools", name, end, size * scale)

    def _in_result(self, use: ToolUse, size: float, end: float, scale: float) -> Iterator[Cut]:
        key, name = digest(text_of(use.result), *images_of(use.result)), use.name or "(in text)"
        if key in self._results:
            yield Cut("repeated_result", name, end, max(0, size * scale - _NOTE_TOKENS))
        if size >= OVERSIZED_TOKENS:
            yield Cut("oversized_result", name, end, max(0, size * scale - CUT_TO_TOKENS))
        self._results.add(key)
