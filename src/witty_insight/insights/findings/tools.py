"""Tools that failed, were called in circles, or returned too much."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from witty_insight.insights.findings.causes import cause_of
from witty_insight.insights.findings.results import without_noise
from witty_insight.insights.tokens import PromptPart
from witty_insight.lineage.profile import Profile
from witty_insight.model.finding import Finding, finding
from witty_insight.model.message import digest
from witty_insight.model.printable import shortened
from witty_insight.model.step import Step, ToolUse, text_of

LOOP_REPEATS = 3
# Further apart than this, a repeated call is a check on work done in between.
LOOP_SPAN = 3

_WAITS = re.compile(r"(?i)wait|sleep|poll")
_OVERSIZED = {"tool_result": "A tool's result", "user_text": "A query", "context": "Injected context"}


def error(step: Step, use: ToolUse, profile: Profile) -> Iterator[Finding]:
    result = without_noise(use, profile)
    found = finding(
        "tool_error",
        step,
        f"{shortened(use.call_text, 100)} failed",
        shortened(result, 300),
        "If the model could have known better, say so in the tool's description or the prompt; else mend the tool.",
    )
    yield replace(found, tool=use.name, cause=cause_of(result))


@dataclass(eq=False)
class _Repetition:
    """One tool call that came back again and again with one result. Positions count model calls."""

    use: ToolUse
    start: tuple[int, int]
    positions: list[int]
    summed_to: int
    """The sums below cover the calls before this position. A later call may still gain results."""
    uses: int = 0
    distinct_uses: set[str] = field(default_factory=set)
    tokens: int = 0
    cost: float = 0


class Loops:
    """Takes the results of the tool calls that one conversation makes in one trace."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.calls: list[Step] = []
        self._latest: dict[int, _Repetition] = {}
        self._long: list[_Repetition] = []

    def add(self, at: int, use: ToolUse) -> bool:
        """Takes a result of the latest call, and returns whether the findings may have changed."""
        step, position = self.calls[-1], len(self.calls) - 1
        if use.result is not None and not _WAITS.search(use.name):
            asked = msgspec.json.encode(
                [use.name, use.arguments] if use.name else step.message, order="sorted"
            )
            key = digest(asked.decode(), without_noise(use, self._profile))
            run = self._latest.get(key)
            if run is None or position - run.positions[-1] > LOOP_SPAN:
                self._latest[key] = _Repetition(use, (position, at), [position], position)
            elif position > run.positions[-1]:
                run.positions.append(position)
                self._long += [run] * (len(run.positions) == LOOP_REPEATS)
        return any(run.positions[-1] == position for run in self._long)

    def findings(self) -> Iterator[Finding]:
        reported_to = -1
        for run in sorted(self._long, key=lambda run: run.start):
            # The calls of one cycle are one loop.
            if run.positions[0] > reported_to and (found := self._finding(run)):
                reported_to = run.positions[-1]
                yield found

    def _finding(self, run: _Repetition) -> Finding | None:
        last = self.calls[run.positions[-1]]
        for position, step in enumerate(self.calls[run.summed_to : run.positions[-1]], run.summed_to):
            run.uses += len(step.uses)
            run.distinct_uses.update(use.call_text for use in step.uses)
            if position >= run.positions[1]:
                run.tokens, run.cost = run.tokens + step.tokens, run.cost + (step.metrics.cost_usd or 0)
        run.summed_to = run.positions[-1]
        # Running the tests after each of several different edits is progress, whatever they say.
        distinct = len(run.distinct_uses) + len({use.call_text for use in last.uses} - run.distinct_uses)
        if run.uses + len(last.uses) < 2 * distinct:
            return None
        numbers = ", ".join(str(self.calls[position].number) for position in run.positions[:30])
        return finding(
            "loop",
            self.calls[run.positions[LOOP_REPEATS - 1]],
            f"{shortened(run.use.call_text, 100)} was called {len(run.positions)} times with the same result",
            f"Steps {shortened(numbers, 60)}: {shortened(text_of(run.use.result), 200)}",
            "Make the result say what to do instead, or stop the agent after a repeated call.",
            run.tokens + last.tokens,
            run.cost + (last.metrics.cost_usd or 0),
        )


def oversized(parts: Iterable[PromptPart]) -> Iterator[Finding]:
    for part in sorted(parts, key=lambda part: -part.sent()[1]):
        # A side call's prompt is the dialogue that it summarises.
        if part.category in _OVERSIZED and part.step.thread != "side":
            share = part.share()
            yield finding(
                "oversized_input",
                part.step,
                f"{_OVERSIZED[part.category]} of about {share.size:,} tokens was sent in {share.times_sent} call(s)",
                share.label,
                "Return less (a range, a filter, the first lines), or drop it from the history once it is used.",
                share.tokens,
                share.cost_usd,
            )
