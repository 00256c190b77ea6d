"""A trajectory's steps as the templates show them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.model.anchors import anchors_of
from witty_insight.model.finding import Finding
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.transcript import Depths
from witty_insight.viewer.blocks import Blocks, Images
from witty_insight.viewer.openings import Opening, Openings

_DEEPEST = 4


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
    is_awaited: bool
    """Results of its tools may yet come."""


class StepViews:
    def __init__(self, trajectory: Trajectory, images: Images | None = None) -> None:
        self._trajectory, self._images = trajectory, images
        self._profile, self._depths = profile_of(trajectory), Depths(trajectory)
        self._first: dict[str, Step] = {}
        self._last_calls: dict[str, Step] = {}
        self.openings = Openings(self._profile)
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
            self.openings.add(step)
            if step.is_call:
                self._last_calls[step.conversation] = step

    def awaited(self) -> list[Step]:
        """A result is recorded with the call that follows it, so the tools of these steps may still be running."""
        last = () if self._trajectory.has_ended else self._last_calls.values()
        return [step for step in last if any(use.result is None for use in step.tools)]

    def link(self, number: int) -> str:
        return f"#{self._anchors[id(self._trajectory.steps[number - 1])]}"

    def number_of(self, name: str) -> int:
        """Takes an anchor or `step-N`, and gives the last step's number for any other name."""
        step, numbered = self.by_anchor.get(name), re.fullmatch("step-([1-9][0-9]{0,8})", name)
        last = len(self._trajectory.steps)
        return min(last, step.number if step else int(numbered[1]) if numbered else last)

    def between(self, start: int, end: int, findings: Sequence[Finding]) -> list[StepView]:
        awaited = {step.number for step in self.awaited()}
        return [
            self._view(step, findings, step.number in awaited) for step in self._trajectory.steps[start:end]
        ]

    def _view(self, step: Step, findings: Sequence[Finding], is_awaited: bool) -> StepView:
        anchor = self._anchors[id(step)]
        return StepView(
            step=step,
            anchor=anchor,
            blocks=Blocks(self._trajectory.id, anchor, self._images),
            depth=min(self._depths.of(step), _DEEPEST),
            failed=[has_failed(step, use, self._profile) for use in step.uses],
            findings=[one for one in findings if one.step_id == step.number],
            trace_number=self._trace_numbers[step.trace] if self._first[step.trace] is step else 0,
            opening=self.openings.of(step.conversation) if self._first[step.conversation] is step else None,
            is_awaited=is_awaited,
        )
