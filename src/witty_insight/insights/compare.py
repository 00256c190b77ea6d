"""Two runs, aligned step by step."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal

import msgspec
from msgspec import Struct

from witty_insight.insights.findings.results import profile_of, without_noise
from witty_insight.insights.steps import call_text, is_call, model_of, pause_ms, shortened, text_of, tool_uses
from witty_insight.model.json_text import Json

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


def compare(a: Json, b: Json) -> Comparison:
    pairs = _align(_actions(a), _actions(b))
    differing = [pair for pair in pairs if pair.differences]
    deeds = (
        pair for pair in differing if pair.differences != ["message"] or (pair.a and pair.a.source == "user")
    )
    totals, tools, setups = (_totals(a), _totals(b)), (_tools(a), _tools(b)), (_setup(a), _setup(b))
    return Comparison(
        a=a["session_id"],
        b=b["session_id"],
        setup_differences=[name for name in setups[0] if setups[0][name] != setups[1][name]],
        first_divergence=next(deeds, differing[0] if differing else None),
        totals={
            name: _figure(totals[0][name], totals[1][name], _lacks(a, name), _lacks(b, name))
            for name in totals[0]
        },
        tools={name: _figure(tools[0][name], tools[1][name]) for name in sorted(tools[0] | tools[1])},
        steps=pairs,
    )


def _actions(document: Json) -> list[Json]:
    """Side calls come and go between runs, and say nothing of what the agent did."""
    steps = [step for step in document["steps"] if step["source"] == "user" or is_call(step)]
    profile = profile_of(document)
    return [
        step | {"bare_results": [without_noise(use, profile) for use in tool_uses(step)]}
        for step in [step for step in steps if step["extra"]["thread"] != "side"] or steps
    ]


def _aspects(step: Json) -> dict[Difference, object]:
    uses = list(tool_uses(step))
    return {
        "tools": (step["source"], *(use.name for use in uses)),
        "arguments": msgspec.json.encode([use.arguments for use in uses], order="sorted"),
        "results": step["bare_results"],
        "message": step["message"],
    }


def _align(a: list[Json], b: list[Json], depth: int = 2) -> list[Pair]:
    """First by tools with their arguments; then, within what is left over, by tools alone; then by position."""
    if depth == 0:
        return [_pair(*steps) for steps in zip_longest(a, b)]
    one, other = ([tuple(_aspects(step).values())[:depth] for step in steps] for steps in (a, b))
    pairs = []
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(
        None, one, other, autojunk=False
    ).get_opcodes():
        pairs += _align(a[a_start:a_end], b[b_start:b_end], depth - 1 if tag == "replace" else 0)
    return pairs


def _pair(a: Json | None, b: Json | None) -> Pair:
    if a is None or b is None:
        return Pair(_side(a), _side(b), ["only_b" if a is None else "only_a"])
    one, other = _aspects(a), _aspects(b)
    differences = [name for name in one if one[name] != other[name]]
    return Pair(_side(a), _side(b), ["tools"] if "tools" in differences else differences)


def _side(step: Json | None) -> Side | None:
    if step is None:
        return None
    summary = " ".join(call_text(use) for use in tool_uses(step) if use.name) or text_of(step["message"])
    tokens = step.get("metrics", {}).get("prompt_tokens")
    return Side(step["step_id"], step["source"], step["extra"]["thread"], shortened(summary, 200), tokens)


def _setup(document: Json) -> dict[str, object]:
    steps = document["steps"]
    return {
        "model": {model_of(step) for step in steps if is_call(step)},
        "system_prompt": next(
            (step["message"] for step in steps if step["extra"].get("kind") == "system_prompt"), ""
        ),
        "tool_definitions": document["agent"].get("tool_definitions"),
    }


def _tools(document: Json) -> Counter[str]:
    return Counter(use.name for step in document["steps"] for use in tool_uses(step) if use.name)


def _totals(document: Json) -> dict[str, float | None]:
    calls = sorted((step for step in document["steps"] if is_call(step)), key=lambda step: step["timestamp"])
    durations = [step["extra"]["duration_ms"] for step in calls if "duration_ms" in step["extra"]]
    start = {"timestamp": (calls or document["steps"])[0]["timestamp"], "extra": {}}
    ends = [pause_ms(start, step) + step["extra"].get("duration_ms", 0) for step in calls]
    final = document["final_metrics"]
    return {
        "calls": len(calls),
        "failed_calls": sum("error" in step["extra"] for step in calls),
        "tool_calls": _tools(document).total(),
        **{
            name: final.get(f"total_{name}")
            for name in ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_usd")
        },
        "model_time_ms": sum(durations) if durations else None,
        "wall_time_ms": round(max(ends)) if any(ends) else None,
    }


def _lacks(document: Json, total: str) -> int:
    gap = "unpriced_calls" if total == "cost_usd" else "uncounted_calls"
    final = document["final_metrics"]
    return int(final.get("extra", {}).get(gap, 0)) if f"total_{total}" in final else 0


def _figure(a: float | None, b: float | None, a_lacks: int = 0, b_lacks: int = 0) -> Figure:
    return Figure(a, b, None if a is None or b is None else round(b - a, 10), a_lacks, b_lacks)
