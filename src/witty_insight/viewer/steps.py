"""A trajectory's steps as the templates show them."""

from collections.abc import Sequence
from typing import NamedTuple

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.model.anchors import anchors_of
from witty_insight.model.finding import Finding
from witty_insight.model.step import Step, text_of
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.transcript import Depths
from witty_insight.viewer.blocks import Blocks, Images

_DEEPEST = 4


class Opening(NamedTuple):
    """What the first step of a conversation says about it."""

    name: str
    origin: Step | None


class StepView(NamedTuple):
    step: Step
    anchor: str
    blocks: Blocks
    depth: int
    failed: list[bool]
    """For each of its tool calls."""
    findings: list[Finding]
    trace_number: int
    """The number of its trace if it is that trace's first step, and otherwise 0."""
    opening: Opening | None


class StepViews:
    def __init__(self, trajectory: Trajectory, images: Images | None = None) -> None:
        self._trajectory, self._images = trajectory, images
        self._profile, self._depths = profile_of(trajectory), Depths(trajectory)
        self._first: dict[str, Step] = {}
        self._first_calls: dict[str, Step] = {}
        self._tasks: dict[str, Step] = {}
        self._calls: dict[str, Step] = {}
        self._trace_numbers: dict[str, int] = {}
        self._anchors: dict[int, str] = {}
        self.by_anchor: dict[str, Step] = {}
        self.add(trajectory.steps)

    def add(self, steps: list[Step]) -> None:
        self._depths.add(steps)
        for step, anchor in zip(steps, anchors_of(steps), strict=True):
            self._anchors[id(step)], self.by_anchor[anchor] = anchor, step
            self._first.setdefault(step.conversation, step)
            self._first.setdefault(step.trace, step)
            self._trace_numbers.setdefault(step.trace, len(self._trace_numbers) + 1)
            if step.is_call:
                self._calls[step.call.call_id] = step
                self._first_calls.setdefault(step.conversation, step)
            elif step.source == "user":
                self._tasks.setdefault(step.conversation, step)

    def link(self, number: int) -> str:
        return f"#{self._anchors[id(self._trajectory.steps[number - 1])]}"

    def between(self, start: int, end: int, findings: Sequence[Finding]) -> list[StepView]:
        return [self._view(step, findings) for step in self._trajectory.steps[start:end]]

    def _view(self, step: Step, findings: Sequence[Finding]) -> StepView:
        anchor = self._anchors[id(step)]
        return StepView(
            step=step,
            anchor=anchor,
            blocks=Blocks(self._trajectory.id, anchor, self._images),
            depth=min(self._depths.of(step), _DEEPEST),
            failed=[has_failed(step, use, self._profile) for use in step.uses],
            findings=[one for one in findings if one.step_id == step.number],
            trace_number=self._trace_numbers[step.trace] if self._first[step.trace] is step else 0,
            opening=self._opening(step) if self._first[step.conversation] is step else None,
        )

    def _opening(self, first: Step) -> Opening:
        """A sub-agent with no role is known by its task, and a side call by its instruction."""
        call = self._first_calls.get(first.conversation, first).call
        naming = first if first.thread == "side" else self._tasks.get(first.conversation, first)
        return Opening(call.role or text_of(naming.message), self._calls.get(call.origin_call_id))
