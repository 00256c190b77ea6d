"""Where the marks of each chart go, as percentages. The templates draw them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.effects import line_of
from witty_insight.render.figures import duration

_WIDEST_BAR = 20.0
# A span is drawn wide enough to click, unless that would add more than this to its lane and so falsify it.
_THINNEST_SPAN, _MOST_WIDENING = 0.3, 5
# Waiting for the user would leave no room for the work, so a pause is drawn no longer than this share of it.
_LONGEST_PAUSE = 0.04


class Bar(NamedTuple):
    href: str
    title: str
    x: float
    width: float
    height: float
    cached: float
    mark: str
    """compaction, cache-break, failure or nothing."""
    thread: str


class Bars(NamedTuple):
    bars: list[Bar]
    largest: float


class Column(NamedTuple):
    href: str
    title: str
    amount: float
    cached: float = 0
    mark: str = ""
    thread: str = "main"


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
            c.href,
            c.title,
            round(at * width, 3),
            round(width, 3),
            height(c.amount),
            height(min(c.cached, c.amount)),
            c.mark,
            c.thread,
        )
        for at, c in enumerate(columns)
    ]
    return Bars(placed, largest)


def prompt_bars(trajectory: Trajectory, cache_breaks: Collection[int], link: Callable[[int], str]) -> Bars:
    columns = []
    for step in trajectory.calls:
        tokens, cached, id = step.usage.prompt_tokens, step.usage.cached_tokens or 0, step.number
        marks = {
            "failure": step.call.error,
            "compaction": step.call.compacted,
            "cache-break": id in cache_breaks,
        }
        mark = next((name for name, applies in marks.items() if applies), "")
        counts = "no token count" if tokens is None else f"{tokens:,} prompt tokens, {cached:,} cached"
        title = ", ".join(filter(None, [f"Step {id} ({step.thread}): {counts}", mark.replace("-", " ")]))
        columns.append(Column(link(id), title, tokens or 0, cached, mark, step.thread))
    return bars(columns)


def timeline(trajectory: Trajectory) -> Timeline:
    """Sub-agents that never ran at the same time share a lane."""
    lanes: dict[str, list[ChartRow]] = {"main": [], "subagent": [], "side": []}
    names = {"main": "Main", "subagent": "Sub-agent", "side": "Side calls"}
    ends: dict[int, float] = {}
    for calls in filter(None, trajectory.conversations().values()):
        spans, thread = _spans(calls), calls[0].thread
        lane = next((lane for lane in lanes[thread] if ends[id(lane)] <= spans[0].start), None)
        if lane is None:
            lanes[thread].append(lane := ChartRow(names[thread]))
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


def _spans(calls: list[Step]) -> list[ChartBar]:
    spans = []
    for step, following in zip(calls, [*calls[1:], None], strict=True):
        id, start, took = step.number, step.time.timestamp() * 1000, step.call.duration_ms or 0
        kind = "failure" if step.call.error else "model"
        spans.append(ChartBar(id, f"Step {id}: {step.model}, {duration(took)}", kind, start, took))
        tools = ", ".join(dict.fromkeys(use.name or "a tool" for use in step.uses))
        if tools and following and following.trace == step.trace:
            ran = step.pause_ms(following)
            spans.append(ChartBar(id, f"Step {id}: {tools}, {duration(ran)}", "tool", start + took, ran))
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
