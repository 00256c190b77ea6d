"""Two runs, aligned step by step."""

from collections import Counter
from collections.abc import Mapping
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from operator import eq
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from witty_insight.insights.findings.results import profile_of, without_noise
from witty_insight.model.anchors import anchors_of
from witty_insight.model.call import total
from witty_insight.model.json_text import dumps
from witty_insight.model.printable import around_first_difference, shortened
from witty_insight.model.step import Step, images_of, text_of, total_cost
from witty_insight.model.trajectory import Trajectory

Difference = Literal["message", "tools", "arguments", "results", "only_a", "only_b"]
_Name = TypeVar("_Name", bound=str)


class Side(Struct, frozen=True):
    step_id: int
    source: str
    thread: str
    summary: str
    prompt_tokens: int | None
    anchor: str
    """Names the step in a link to the viewer."""


class Pair(Struct, frozen=True):
    a: Side | None
    b: Side | None
    differences: list[Difference]
    excerpts: dict[str, tuple[str, str]] = {}
    """For each aspect that differs, the texts of A and B around the first difference."""


class Figure(Struct, frozen=True):
    a: float | None
    b: float | None
    change: float | None
    """None unless both are known in full."""
    a_lacks_calls: int = 0
    """How many calls are missing from `a`, since their tokens or cost are unknown."""
    b_lacks_calls: int = 0


class Comparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    setup_differences: list[str]
    """Of model, system_prompt, tool_definitions and sampling."""
    setup_excerpts: dict[str, tuple[str, str]]
    first_divergence: Pair | None
    """The first pair at which the runs did something different; the model's wording alone counts last."""
    totals: dict[str, Figure]
    tools: dict[str, Figure]
    steps: list[Pair]


class Amount(NamedTuple):
    value: float | None
    lacks_calls: int = 0


class _Move(NamedTuple):
    step: Step
    anchor: str
    aspects: dict[Difference, str]


def compare(a: Trajectory, b: Trajectory) -> Comparison:
    pairs = _align(_actions(a), _actions(b))
    differing = [pair for pair in pairs if pair.differences]
    deeds = (
        pair for pair in differing if pair.differences != ["message"] or (pair.a and pair.a.source == "user")
    )
    totals, tools, setup = (
        (totals_of(a), totals_of(b)),
        (_tools(a), _tools(b)),
        _excerpts(_setup(a), _setup(b)),
    )
    return Comparison(
        a=a.id,
        b=b.id,
        setup_differences=list(setup),
        setup_excerpts=setup,
        first_divergence=next(deeds, differing[0] if differing else None),
        totals={name: figure(totals[0][name], totals[1][name]) for name in totals[0]},
        tools={
            name: figure(Amount(tools[0][name]), Amount(tools[1][name]))
            for name in sorted(tools[0] | tools[1])
        },
        steps=pairs,
    )


def _actions(run: Trajectory) -> list[_Move]:
    """Side calls come and go between runs, and say nothing of what the agent did."""
    steps, profile = [step for step in run.steps if step.source == "user" or step.is_call], profile_of(run)

    def aspects(step: Step) -> dict[Difference, str]:
        return {
            "tools": f"{step.source} {dumps([use.name for use in step.uses])}",
            "arguments": msgspec.json.encode([use.arguments for use in step.uses], order="sorted").decode(),
            "results": "\n\n".join(without_noise(use, profile) for use in step.uses),
            "message": " ".join([text_of(step.message), *images_of(step.message)]),
        }

    anchors, deeds = anchors_of(run.steps), [step for step in steps if step.thread != "side"] or steps
    return [_Move(step, anchors[step.number - 1], aspects(step)) for step in deeds]


def _align(a: list[_Move], b: list[_Move], depth: int = 2) -> list[Pair]:
    """First by tools with their arguments; then, within what is left over, by tools alone; then by position."""
    if depth == 0:
        return [_pair(*steps) for steps in zip_longest(a, b)]
    one, other = ([tuple(step.aspects.values())[:depth] for step in steps] for steps in (a, b))
    # The matcher starts from the longest run in common, which a repeated command can shift from a common start.
    if same := sum(1 for _ in takewhile(bool, map(eq, one, other))):
        return _align(a[:same], b[:same], 0) + _align(a[same:], b[same:], depth)
    pairs = []
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(
        None, one, other, autojunk=False
    ).get_opcodes():
        pairs += _align(a[a_start:a_end], b[b_start:b_end], depth - 1 if tag == "replace" else 0)
    return pairs


def _pair(a: _Move | None, b: _Move | None) -> Pair:
    if a is None or b is None:
        return Pair(_side(a), _side(b), ["only_b" if a is None else "only_a"])
    excerpts = _excerpts(a.aspects, b.aspects)
    if "tools" in excerpts:
        return Pair(_side(a), _side(b), ["tools"])
    return Pair(_side(a), _side(b), [name for name in a.aspects if name in excerpts], excerpts)


def _excerpts(a: Mapping[_Name, str], b: Mapping[_Name, str]) -> dict[str, tuple[str, str]]:
    return {name: around_first_difference(a[name], b[name]) for name in a if a[name] != b[name]}


def _side(action: _Move | None) -> Side | None:
    if action is None:
        return None
    step = action.step
    summary = " ".join(use.call_text for use in step.tools if use.name) or text_of(step.message)
    return Side(
        step.number,
        step.source,
        step.thread,
        shortened(summary, 200),
        step.usage.prompt_tokens,
        action.anchor,
    )


def _setup(run: Trajectory) -> dict[str, str]:
    return {
        "model": ", ".join(sorted({step.model for step in run.calls})),
        "system_prompt": next(
            (text_of(step.message) for step in run.steps if step.kind == "system_prompt"), ""
        ),
        "tool_definitions": msgspec.json.encode(list(run.tools.values()), order="sorted").decode(),
        "sampling": next((dumps(step.call.sampling) for step in run.calls if step.thread == "main"), "{}"),
    }


def _tools(run: Trajectory) -> Counter[str]:
    return Counter(use.name for step in run.steps for use in step.tools if use.name)


def totals_of(run: Trajectory) -> dict[str, Amount]:
    calls = sorted(run.calls, key=lambda step: step.timestamp)
    ends = [
        (step.time - calls[0].time).total_seconds() * 1000 + (step.call.duration_ms or 0) for step in calls
    ]
    values = {
        "calls": len(calls),
        "failed_calls": sum(bool(step.call.error) for step in calls),
        "tool_calls": _tools(run).total(),
        **{name: run.tokens(name) for name in ("prompt_tokens", "cached_tokens", "completion_tokens")},
        "cost_usd": total_cost(calls),
        "model_time_ms": total(*(step.call.duration_ms for step in calls)),
        "wall_time_ms": round(max(ends)) if any(ends) else None,
    }
    return {name: Amount(value, _lacks(run, name, value)) for name, value in values.items()}


def _lacks(run: Trajectory, name: str, value: float | None) -> int:
    if value is None or not name.endswith(("_tokens", "_usd")):
        return 0
    # That a replayed call was free says nothing of what the run costs.
    lacking = (s.is_unpriced or s.call.replayed if name == "cost_usd" else s.is_uncounted for s in run.steps)
    return sum(lacking)


def figure(a: Amount, b: Amount) -> Figure:
    is_partial = a.lacks_calls or b.lacks_calls
    change = None if a.value is None or b.value is None or is_partial else round(b.value - a.value, 10)
    return Figure(a.value, b.value, change, a.lacks_calls, b.lacks_calls)
