"""A trajectory's steps as the templates show them."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.insights.search import texts
from witty_insight.model.finding import Finding
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.message import Text
from witty_insight.model.step import Body, Step, images_of, text_of
from witty_insight.model.trajectory import Trajectory
from witty_insight.render.transcript import Depths
from witty_insight.trajectory.content import media_type_of
from witty_insight.viewer.text import prose, verbatim

# Longer than this, a text shows only its start until more is asked for.
_LONGEST: dict[Callable[[str], Markup], tuple[int, int]] = {prose: (12_000, 200), verbatim: (700, 12)}
_DEEPEST = 4


class Tool(NamedTuple):
    name: str
    arguments: Markup
    result: Markup | None
    failed: bool
    on_server: bool


class StepView(NamedTuple):
    step: Step
    depth: int
    has_exchange: bool
    is_folded: bool
    message: Markup
    reasoning: Markup
    tools: list[Tool]
    findings: list[Finding]
    trace_number: int
    """The number of its trace if it is that trace's first step, and otherwise 0."""
    opens_conversation: bool


class StepViews:
    def __init__(self, trajectory: Trajectory, images: Callable[[str], bytes | None] | None = None) -> None:
        """With `images`, everything is in the page; without, images and long texts come from the server."""
        self._trajectory, self._images = trajectory, images
        self._profile, self._depths = profile_of(trajectory), Depths(trajectory)
        self._first: dict[str, Step] = {}
        self._trace_numbers: dict[str, int] = {}
        self.add(trajectory.steps)

    def add(self, steps: list[Step]) -> None:
        self._depths.add(steps)
        for step in steps:
            self._first.setdefault(step.conversation, step)
            self._first.setdefault(step.trace, step)
            self._trace_numbers.setdefault(step.trace, len(self._trace_numbers) + 1)

    def between(self, start: int, end: int, findings: Sequence[Finding]) -> list[StepView]:
        return [self._view(step, findings) for step in self._trajectory.steps[start:end]]

    def _view(self, step: Step, findings: Sequence[Finding]) -> StepView:
        is_folded = not step.is_call and (step.source == "system" or step.thread == "side")
        # The parts are numbered as `texts` lists them, which is how the server finds one again.
        tools = [
            Tool(
                use.name,
                self._arguments(step, 2 + 2 * at, use.arguments),
                None if use.result is None else self._content(step, 3 + 2 * at, use.result, verbatim),
                has_failed(step, use, self._profile),
                use.on_server,
            )
            for at, use in enumerate(step.uses)
        ]
        return StepView(
            step=step,
            depth=min(self._depths.of(step), _DEEPEST),
            has_exchange=not self._trajectory.is_imported,
            is_folded=is_folded,
            message=self._content(step, 0, step.message, verbatim if is_folded else prose),
            reasoning=self._content(step, 1, step.reasoning, prose),
            tools=tools,
            findings=[one for one in findings if one.step_id == step.number],
            trace_number=self._trace_numbers[step.trace] if self._first[step.trace] is step else 0,
            opens_conversation=self._first[step.conversation] is step,
        )

    def _arguments(self, step: Step, part: int, arguments: Json) -> Markup:
        if len(arguments) > 30:
            return self._content(step, part, dumps(arguments), verbatim)
        rows = (
            Markup("<dt>{}</dt><dd>{}</dd>").format(
                name[:200], self._content(step, part, _as_text(value), verbatim)
            )
            for name, value in arguments.items()
        )
        return Markup('<dl class="arguments">{}</dl>').format(Markup().join(rows)) if arguments else Markup()

    def _content(self, step: Step, part: int, body: Body, render: Callable[[str], Markup]) -> Markup:
        text = text_of(
            body if isinstance(body, str) else [one for one in body if isinstance(one, Text) and one.text]
        )
        text, images = text.strip("\n"), Markup().join(map(self._image, images_of(body)))
        characters, lines = _LONGEST[render]
        start = "\n".join(text[:characters].split("\n")[:lines])
        if len(text) <= len(start) + 200:
            return (render(text) if text else Markup()) + images
        label = f"Show all {len(text):,} characters"
        if self._images is None:
            url = f"/sessions/{self._trajectory.id}/steps/{step.number}/{part}"
            rest = Markup('<a class="more" href="{}">{}</a>').format(url, label)
        else:
            rest = Markup('<details class="more"><summary>{}</summary>{}</details>').format(
                label, verbatim(text)
            )
        return Markup('<div class="long">{}{}</div>').format(render(start), rest) + images

    def _image(self, path: str) -> Markup:
        source = f"/api/export/atif/session/{path}"
        if self._images is not None and (data := self._images(path.removeprefix("images/"))):
            source = f"data:{media_type_of(path)};base64,{base64.b64encode(data).decode()}"
        return Markup('<img class="recorded" loading="lazy" alt="A recorded image" src="{}">').format(source)


def whole_text(step: Step, part: int) -> str | None:
    found = [text for _, text in texts(step)]
    return found[part] if part < len(found) else None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) and value else dumps(value)
