"""Two runs, aligned step by step."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from witty_insight.insights.findings.results import profile_of, without_noise
from witty_insight.model.call import total
from witty_insight.model.printable import shortened
from witty_insight.model.step import Step, text_of, total_cost
from witty_insight.model.trajectory import Trajectory

Difference = Literal["message", "tools", "arguments", "results", "only_a", "only_b"]


class Side(Struct, frozen=True):
    step_id: int
    source: str
    thread: str
    summary: str
    prompt_tokens: int | None


class Pair(Struct, frozen=True):
    a: Side | None
    b: Side | None
    differences: list[Difference]


class Figure(Struct, frozen=True):
    a: float | None
    b: float | None
    change: float | None
    a_lacks_calls: int = 0
    """How many calls are missing from `a`, since their tokens or cost are unknown."""
    b_lacks_calls: int = 0


class Comparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    setup_differences: list[str]
    """Of model, system_prompt and tool_definitions."""
    first_divergence: Pair | None
    """The first pair at which the runs did something different; the model's wording alone counts last."""
    totals: dict[str, Figure]
    tools: dict[str, Figure]
    steps: list[Pair]


class _Action(NamedTuple):
    step: Step
    aspects: dict[Difference, object]


def compare(a: Trajectory, b: Trajectory) -> Comparison:
    pairs = _align(_actions(a), _actions(b))
    differing = [pair for pair in pairs if pair.differences]
    deeds = (
        pair for pair in differing if pair.differences != ["message"] or (pair.a and pair.a.source == "user")
    )
    totals, tools, setups = (_totals(a), _totals(b)), (_tools(a), _tools(b)), (_setup(a), _setup(b))
    return Comparison(
        a=a.id,
        b=b.id,
        setup_differences=[name for name in setups[0] if setups[0][name] != setups[1][name]],
        first_divergence=next(deeds, differing[0] if differing else None),
        totals={
            name: _figure(ours, theirs, _lacks(a, name, ours), _lacks(b, name, theirs))
            for (name, ours), theirs in zip(totals[0].items(), totals[1].values(), strict=True)
        },
        tools={name: _figure(tools[0][name], tools[1][name]) for name in sorted(tools[0] | tools[1])},
        steps=pairs,
    )


def _actions(run: Trajectory) -> list[_Action]:
    """Side calls come and go between runs, and say nothing of what the agent did."""
    steps, profile = [step for step in run.steps if step.source == "user" or step.is_call], profile_of(run)

    def aspects(step: Step) -> dict[Difference, object]:
        return {
            "tools": (step.source, *(use.name for use in step.uses)),
            "arguments": msgspec.json.encode([use.arguments for use in step.uses], order="sorted"),
            "results": [without_noise(use, profile) for use in step.uses],
            "message": step.message,
        }

    return [
        _Action(step, aspects(step)) for step in [step for step in steps if step.thread != "side"] or steps
    ]


def _align(a: list[_Action], b: list[_Action], depth: int = 2) -> list[Pair]:
    """First by tools with their arguments; then, within what is left over, by tools alone; then by position."""
    if depth == 0:
        return [_pair(*steps) for steps in zip_longest(a, b)]
    one, other = ([tuple(step.aspects.values())[:depth] for step in steps] for steps in (a, b))
    pairs = []
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(
        None, one, other, autojunk=False
    ).get_opcodes():
        pairs += _align(a[a_start:a_end], b[b_start:b_end], depth - 1 if tag == "replace" else 0)
    return pairs


def _pair(a: _Action | None, b: _Action | None) -> Pair:
    if a is None or b is None:
        return Pair(_side(a), _side(b), ["only_b" if a is None else "only_a"])
    one, other = a.aspects, b.aspects
    differences = [name for name in one if one[name] != other[name]]
    return Pair(_side(a), _side(b), ["tools"] if "tools" in differences else differences)


def _side(action: _Action | None) -> Side | None:
    if action is None:
        return None
    step = action.step
    summary = " ".join(use.call_text for use in step.tools if use.name) or text_of(step.message)
    return Side(step.number, step.source, step.thread, shortened(summary, 200), step.usage.prompt_tokens)


def _setup(run: Trajectory) -> dict[str, object]:
    return {
        "model": {step.model for step in run.calls},
        "system_prompt": next((step.message for step in run.steps if step.kind == "system_prompt"), ""),
        "tool_definitions": list(run.tools.values()),
    }


def _tools(run: Trajectory) -> Counter[str]:
    return Counter(use.name for step in run.steps for use in step.tools if use.name)


def _totals(run: Trajectory) -> dict[str, float | None]:
    calls = sorted(run.calls, key=lambda step: step.timestamp)
    ends = [
        (step.time - calls[0].time).total_seconds() * 1000 + (step.call.duration_ms or 0) for step in calls
    ]
    return {
        "calls": len(calls),
        "failed_calls": sum(bool(step.call.error) for step in calls),
        "tool_calls": _tools(run).total(),
        **{name: run.tokens(name) for name in ("prompt_tokens", "cached_tokens", "completion_tokens")},
        "cost_usd": total_cost(calls),
        "model_time_ms": total(*(step.call.duration_ms for step in calls)),
        "wall_time_ms": round(max(ends)) if any(ends) else None,
    }


def _lacks(run: Trajectory, name: str, value: float | None) -> int:
    if value is None or not name.endswith(("_tokens", "_usd")):
        return 0
    return sum(step.is_unpriced if name == "cost_usd" else step.is_uncounted for step in run.steps)


def _figure(a: float | None, b: float | None, a_lacks: int = 0, b_lacks: int = 0) -> Figure:
    return Figure(a, b, None if a is None or b is None else round(b - a, 10), a_lacks, b_lacks)
