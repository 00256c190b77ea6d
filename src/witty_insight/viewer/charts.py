"""Where the marks of each chart go, as percentages. The templates draw them."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from math import ceil
from typing import NamedTuple

from witty_insight.model.printable import shortened
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.effects import line_of
from witty_insight.render.figures import duration
from witty_insight.viewer.openings import Openings

# More bars than this are too thin to see or to click.
MOST_BARS = 64
_WIDEST_BAR, _MARK_WIDTH = 20.0, 5.0
_LONGEST_NAME = 60
# A span is drawn wide enough to click, unless that would add more than this to its lane and so falsify it.
_THINNEST_SPAN, _MOST_WIDENING = 0.3, 5
# Waiting for the user would leave no room for the work, so a pause is drawn no longer than this share of it.
_LONGEST_PAUSE = 0.04


class Column(NamedTuple):
    href: str
    title: str
    amount: float
    cached: float = 0
    thread: str = "main"


class Bar(NamedTuple):
    column: Column
    x: float
    width: float
    height: float
    cached: float


class Mark(NamedTuple):
    href: str
    title: str
    x: float


class Bars(NamedTuple):
    bars: list[Bar]
    largest: float


class PromptChart(NamedTuple):
    chart: Bars
    calls_a_bar: int
    marks: dict[str, list[Mark]]
    """For each kind that the session has."""


class ChartBar(NamedTuple):
    step_id: int
    title: str
    kind: str
    """model, tool, command or failure."""
    start: float
    length: float


@dataclass
class ChartRow:
    name: str
    spans: list[ChartBar] = field(default_factory=list)


class Timeline(NamedTuple):
    lanes: list[ChartRow]
    pauses: list[float]
    model_ms: float
    tool_ms: float


def bars(columns: list[Column]) -> Bars:
    largest = max((column.amount for column in columns), default=0)
    width = min(_WIDEST_BAR, 100 / max(1, len(columns)))

    def height(amount: float) -> float:
        return round(100 * amount / (largest or 1), 2)

    placed = [
        Bar(
            one,
            round(at * width, 3),
            round(width, 3),
            height(one.amount),
            height(min(one.cached, one.amount)),
        )
        for at, one in enumerate(columns)
    ]
    return Bars(placed, largest)


def prompt_chart(
    trajectory: Trajectory, cache_breaks: Collection[int], link: Callable[[int], str]
) -> PromptChart:
    """Where calls must share a bar, it shows the largest prompt of the main thread among them."""
    calls, columns = trajectory.calls, []
    each = ceil(len(calls) / MOST_BARS) or 1
    for start in range(0, len(calls), each):
        step = max(
            calls[start : start + each], key=lambda one: (one.thread == "main", one.usage.prompt_tokens or 0)
        )
        tokens, cached = step.usage.prompt_tokens, step.usage.cached_tokens or 0
        counts = "no token count" if tokens is None else f"{tokens:,} prompt tokens, {cached:,} cached"
        title = f"Step {step.number} ({step.thread}): {counts}"
        columns.append(Column(link(step.number), title, tokens or 0, cached, step.thread))
    chart = bars(columns)
    kinds: dict[str, Callable[[Step], object]] = {
        "compaction": lambda step: step.call.compacted,
        "cache-break": lambda step: step.number in cache_breaks,
        "failure": lambda step: step.call.error,
        "cancelled": lambda step: step.call.cancelled,
    }
    placed = [((at + 0.5) * chart.bars[0].width / each, step) for at, step in enumerate(calls)]
    marks = {
        kind: _marks([(x, one.number) for x, one in placed if has(one)], link) for kind, has in kinds.items()
    }
    return PromptChart(chart, each, {kind: some for kind, some in marks.items() if some})


def _marks(places: list[tuple[float, int]], link: Callable[[int], str]) -> list[Mark]:
    """Marks that would cover each other become one, which leads to the first of their steps."""
    heaps: list[tuple[float, list[int]]] = []
    for x, number in places:
        if not heaps or x - heaps[-1][0] >= _MARK_WIDTH:
            heaps.append((x, []))
        heaps[-1][1].append(number)
    return [
        Mark(link(first), f"Step {first}" + f" and {len(more):,} after it" * bool(more), round(x, 3))
        for x, (first, *more) in heaps
    ]


def timeline(trajectory: Trajectory, openings: Openings) -> Timeline:
    """Sub-agents that never ran at the same time share a lane."""
    lanes: dict[str, list[ChartRow]] = {"main": [], "subagent": [], "side": []}
    names = {"main": "Main", "subagent": "Sub-agents", "side": "Side calls"}
    ends: dict[int, float] = {}
    side_starts = sorted(_start_ms(step) for step in trajectory.calls if step.thread == "side")
    for conversation, calls in trajectory.conversations().items():
        if not calls:
            continue
        thread = calls[0].thread
        name = "" if thread == "main" else shortened(openings.of(conversation).name, _LONGEST_NAME)
        spans = _spans(calls, name, side_starts)
        if lane := next((lane for lane in lanes[thread] if ends[id(lane)] <= spans[0].start), None):
            lane.name = names[thread]
        else:
            lanes[thread].append(lane := ChartRow((thread == "subagent" and name) or names[thread]))
        lane.spans += spans
        ends[id(lane)] = max(span.start + span.length for span in spans)
    used = [lane for of_thread in lanes.values() for lane in of_thread]
    everything = [span for lane in used for span in lane.spans]
    # A tool that runs a sub-agent is, for that time, the model.
    model_ms = _covered([span for span in everything if span.kind != "tool"])
    tool_ms = _covered(everything) - model_ms
    if commands := _commands(trajectory, max((span.start + span.length for span in everything), default=0)):
        used.append(ChartRow("Commands", commands))
    longest_ms = max(1.0, (model_ms + tool_ms) * _LONGEST_PAUSE)
    starts, pauses, whole = _without_pauses(everything + commands, longest_ms)
    for lane in used:
        thinnest = min(_THINNEST_SPAN, _MOST_WIDENING / len(lane.spans))
        lane.spans = [
            span._replace(
                start=round(min(100 * starts[span] / whole, 100 - thinnest), 4),
                length=round(max(100 * span.length / whole, thinnest), 4),
            )
            for span in lane.spans
        ]
    return Timeline(used, [round(100 * pause / whole, 3) for pause in pauses], model_ms, tool_ms)


def _start_ms(step: Step) -> float:
    return step.time.timestamp() * 1000


def _spans(calls: list[Step], name: str, side_starts: list[float]) -> list[ChartBar]:
    spans = []
    for step, following in zip(calls, [*calls[1:], None], strict=True):
        id, start, took = step.number, _start_ms(step), step.call.duration_ms or 0
        kind, label = "failure" if step.call.error else "model", f"Step {id}" + f" ({name})" * bool(name)
        spans.append(
            ChartBar(id, f"{label}: {step.model}" + f", {duration(took)}" * bool(took), kind, start, took)
        )
        tools = ", ".join(dict.fromkeys(use.name or "a tool" for use in step.uses))
        if not (tools and following and following.trace == step.trace):
            continue
        ran = step.pause_ms(following)
        if following.call.compacted:
            # The tools had ended when the summary was asked for. Without that call, nothing says when.
            at = bisect_left(side_starts, start + took)
            if at == len(side_starts) or side_starts[at] > _start_ms(following):
                continue
            ran = side_starts[at] - start - took
        tools += "" if step.call.duration_ms is not None else " and a call"
        spans.append(ChartBar(id, f"{label}: {tools}, {duration(ran)}", "tool", start + took, ran))
    return spans


def _commands(trajectory: Trajectory, end_ms: float) -> list[ChartBar]:
    """Those that tool calls started themselves. A daemon is cut off where the session ends."""
    spans = []
    for step in trajectory.steps:
        ran = [one for some in step.effects.values() for one in some if one.duration_ms is not None]
        pids = {one.pid for one in ran}
        for command in (one for one in ran if one.parent_pid not in pids):
            start, took = datetime.fromisoformat(command.time).timestamp() * 1000, command.duration_ms or 0
            length = took if command.is_tool else min(took, max(0, end_ms - start))
            kind = "failure" if command.has_failed else "command"
            spans.append(
                ChartBar(step.number, f"Step {step.number}: {line_of(command)}", kind, start, length)
            )
    return spans


def _covered(spans: list[ChartBar]) -> float:
    """The time during which at least one of them ran."""
    covered = busy_until = 0.0
    for span in sorted(spans, key=lambda span: span.start):
        covered += max(0.0, span.start + span.length - max(span.start, busy_until))
        busy_until = max(busy_until, span.start + span.length)
    return covered


def _without_pauses(
    spans: list[ChartBar], longest_ms: float
) -> tuple[dict[ChartBar, float], list[float], float]:
    """Each span's start, the middle of each shortened pause, and the whole length."""
    starts, pauses = {}, []
    busy_until = removed = min((span.start for span in spans), default=0.0)
    for span in sorted(spans, key=lambda span: span.start):
        if span.start - busy_until > longest_ms:
            pauses.append(busy_until - removed + longest_ms / 2)
            removed += span.start - busy_until - longest_ms
        starts[span] = span.start - removed
        busy_until = max(busy_until, span.start + span.length)
    return starts, pauses, max(1.0, busy_until - removed)
