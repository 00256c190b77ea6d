"""A trajectory as a flat list of things to show, one after the other."""

import re
from collections.abc import Container, Iterator
from typing import Literal, NamedTuple

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.lineage.profile import Profile
from witty_insight.model.call import Usage
from witty_insight.model.effect import IN_TEXT
from witty_insight.model.group import Sources
from witty_insight.model.json_text import dumps
from witty_insight.model.printable import shortened
from witty_insight.model.step import Step, text_of, total_cost
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.effects import ending_of, highlights
from witty_insight.render.figures import dollars, duration
from witty_insight.render.terminal import counted

_REMINDER = re.compile(r"<system-reminder>((?:(?!<system-reminder>).)*?)</system-reminder>", re.DOTALL)

Style = Literal["user", "agent", "context", "reasoning", "call", "result", "error", "doubt", "effect"]


class Paragraph(NamedTuple):
    key: tuple[object, ...]
    """Stays the same as the session grows, which a step's number may not."""
    step_id: int | None
    """On the first item of a step."""
    depth: int
    """How many sub-agents deep. A side call is one deeper than what it serves."""
    style: Style
    title: str
    text: str


def heading(trajectory: Trajectory) -> str:
    steps, agent, version = trajectory.steps, trajectory.agent, trajectory.agent_version
    usage = Usage(
        **{name: trajectory.tokens(name) for name in ("prompt_tokens", "cached_tokens", "completion_tokens")}
    )
    cost, unpriced = total_cost(steps), sum(step.is_unpriced for step in steps)
    facts = [agent if version == "unknown" else f"{agent} {version}", trajectory.model]
    facts += [counted(len(trajectory.calls), "call"), *_counts(usage, cost, is_partial=bool(unpriced))]
    if usage != Usage() and (uncounted := sum(step.is_uncounted for step in steps)):
        facts.append(f"{uncounted:,} without token counts")
    if cost is not None and unpriced:
        facts.append(f"{unpriced:,} not priced")
    if cost is not None and any(step.call.quota for step in steps):
        facts.append("at API prices, though under a plan")
    if trajectory.recorded_through == "proxy":
        facts.append("recorded through the proxy")
    if trajectory.replay_of:
        facts.append(f"a replay of {trajectory.replay_of}")
    return ", ".join(filter(None, facts))


def sources_line(sources: Sources) -> str:
    names = {"wire": "the wire", "transcript": "the agent's transcript", "atif": "an ATIF file"}
    lacks = (
        f" {names[name].capitalize()} lacks {', and '.join(some)}." for name, some in sources.items() if some
    )
    return f"From {' and '.join(names[name] for name in sources)}.{''.join(lacks)}"


class Depths:
    """How many sub-agents deep each conversation is."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._is_flat = trajectory.kind == "conversation"
        self._depths: dict[str, int] = {}

    def add(self, steps: list[Step]) -> None:
        for step in (step for step in steps if step.is_call):
            is_nested = step.thread != "main" and not self._is_flat
            depth = self._depths.get(step.call.origin_call_id, 0) + 1 if is_nested else 0
            self._depths[step.call.call_id] = self._depths.setdefault(step.conversation, depth)

    def of(self, step: Step) -> int:
        return self._depths.get(step.conversation, 0)


class Transcript:
    def __init__(self, trajectory: Trajectory, *, is_full: bool = True) -> None:
        """Unless it is full, what the agent wrote by itself counts as context, and is folded inside results."""
        self.trajectory, self._is_full = trajectory, is_full
        self._depths, self._profile = Depths(trajectory), profile_of(trajectory)

    def items(self, steps: list[Step], numbers: Container[int] | None = None) -> Iterator[Paragraph]:
        """Takes all steps at first, and later those that are new or have changed."""
        self._depths.add(steps)
        for step in (step for step in steps if numbers is None or step.number in numbers):
            where = step.call.call_id or (
                step.conversation,
                step.source,
                step.timestamp,
                text_of(step.message),
            )
            for number, (part, style, title, text) in enumerate(_parts(step, self._profile)):
                first = None if number else step.number
                item = Paragraph((where, part), first, self._depths.of(step), style, title, text)
                yield item if self._is_full else _folded(item, step)


def _folded(item: Paragraph, step: Step) -> Paragraph:
    if step.thread == "side" and item.style in ("user", "agent"):
        return item._replace(style="context")
    if item.style in ("result", "error"):
        return item._replace(
            text=_REMINDER.sub(lambda found: f"[reminder: {shortened(found[1], 50)}]", item.text)
        )
    return item


def _parts(step: Step, profile: Profile) -> Iterator[tuple[str, Style, str, str]]:
    call, message = step.call, text_of(step.message)
    thread = "abandoned " * step.is_abandoned + ("" if step.thread == "main" else f"{step.thread} ")
    if step.source == "user":
        yield "", "user", f"{thread}{'user' if step.thread == 'main' else 'task'}", message
    elif not step.is_call:
        yield "", "context", thread + (step.kind or "system").replace("_", " "), message
    else:
        facts = _counts(step.usage, step.metrics.cost_usd, is_partial=bool(step.metrics.cost_lacks))
        if call.duration_ms is not None:
            facts.append(duration(call.duration_ms))
        if call.replay_of:
            facts.append("replayed" if call.replayed else "live")
        if call.compacted:
            facts.append("after a compaction")
        if call.cancelled:
            facts.append("cancelled")
        title = (
            f"{thread}{call.role}{': ' * bool(call.role)}{step.model if step.source == 'agent' else 'call'}"
        )
        title += f" ({', '.join(facts)})" if facts else ""
        yield "", "agent", title, "" if step.reasoning or not step.has_message else message
        if step.reasoning:
            yield "reasoning", "reasoning", "reasoning", step.reasoning
            if message:
                yield "message", "agent", "", message
        if call.error:
            yield "error", "error", f"failed, status {call.error.status}", call.error.message
    for doubt in call.doubts:
        yield f"doubt {doubt}", "doubt", "doubt", doubt
    yield from _effects(step, IN_TEXT)
    for number, use in enumerate(step.uses):
        if use.name:
            yield f"call {number}", "call", use.name, dumps(use.arguments)
        yield from _effects(step, number if use.name else None)
        if use.result is not None:
            failed = has_failed(step, use, profile)
            title = f"{use.name} {'error' if failed else 'result'}".strip()
            if process := step.process_of(use):
                title += f" ({ending_of(process)})"
            yield f"result {number}", "error" if failed else "result", title, text_of(use.result)
    if files := [one for one in step.changes if one.patch]:
        lines = f"+{sum(one.added for one in files):,} -{sum(one.removed for one in files):,} lines"
        place = files[0].path if len(files) == 1 else counted(len(files), "file")
        is_shared = any(one.step_ids[1:] or one.doubt for one in files)
        yield "changes", "effect", "diff", f"{lines} in {place}{', not all certainly its own' * is_shared}"


def _effects(step: Step, at: int | None) -> Iterator[tuple[str, Style, str, str]]:
    for line in highlights([] if at is None else step.effects.get(at, [])):
        yield f"effect {at} {line}", "effect", "effect", line


def _counts(usage: Usage, cost: float | None, *, is_partial: bool) -> list[str]:
    counts = {
        "in": usage.prompt_tokens,
        "cached": usage.cached_tokens or None,
        "out": usage.completion_tokens,
    }
    facts = [f"{count:,} {name}" for name, count in counts.items() if count is not None]
    return facts if cost is None else [*facts, dollars(cost) + "+" * is_partial]


def cut(text: str, length: int) -> str:
    """Keeps the start and the end, where a command's verdict usually is, and says how much went."""
    if len(text) <= length + 30:
        return text
    start = length - length // 3
    return f"{text[:start]}[… {len(text) - length:,} characters cut …]{text[len(text) - length // 3 :]}"
