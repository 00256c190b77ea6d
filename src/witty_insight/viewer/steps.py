"""A document's steps as the templates show them."""

import base64
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from witty_insight.insights.findings.finding import Finding
from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.insights.search import texts
from witty_insight.insights.steps import is_call, text_of, tool_uses
from witty_insight.model.json_text import Json, dumps
from witty_insight.render.transcript import conversation_depths
from witty_insight.trajectory.content import media_type_of
from witty_insight.viewer.text import prose, verbatim

# Longer than this, a text shows only its start until more is asked for.
_LONGEST = {prose: (12_000, 200), verbatim: (700, 12)}
_DEEPEST = 4


class Tool(NamedTuple):
    name: str
    arguments: Markup
    result: Markup | None
    failed: bool
    on_server: bool


class StepView(NamedTuple):
    step: Json
    depth: int
    is_call: bool
    has_exchange: bool
    is_folded: bool
    message: Markup
    reasoning: Markup
    tools: list[Tool]
    findings: list[Finding]
    trace_number: int
    """On the first step of a trace, and otherwise 0."""
    opens_conversation: bool


class StepViews:
    def __init__(
        self, document: Json, findings: Sequence[Finding], images: Callable[[str], bytes | None] | None = None
    ) -> None:
        """With `images`, everything is in the page; without, images and long texts come from the server."""
        self._document = document
        self._images = images
        self._profile = profile_of(document)
        self._depths = conversation_depths(document)
        self._findings: dict[int, list[Finding]] = defaultdict(list)
        for one in findings:
            self._findings[one.step_id].append(one)
        self._first: dict[str, int] = {}
        self._trace_numbers: dict[int, int] = {}
        for step in document["steps"]:
            self._first.setdefault(step["extra"]["conversation_id"], step["step_id"])
            if self._first.setdefault(step["extra"]["trace_id"], step["step_id"]) == step["step_id"]:
                self._trace_numbers[step["step_id"]] = len(self._trace_numbers) + 1

    def between(self, start: int, end: int | None) -> list[StepView]:
        return [self._view(step) for step in self._document["steps"][start:end]]

    def _view(self, step: Json) -> StepView:
        extra, id = step["extra"], step["step_id"]
        is_folded = not is_call(step) and (step["source"] == "system" or extra["thread"] == "side")
        # The parts are numbered as `texts` lists them, which is how the server finds one again.
        tools = [
            Tool(
                use.name,
                self._arguments(step, 2 + 2 * at, use.arguments),
                None if use.content is None else self._content(step, 3 + 2 * at, use.content, verbatim),
                has_failed(use, self._profile),
                use.id in extra.get("server_tool_calls", ()),
            )
            for at, use in enumerate(tool_uses(step))
        ]
        return StepView(
            step=step,
            depth=min(self._depths[extra["conversation_id"]], _DEEPEST),
            is_call=is_call(step),
            has_exchange=not self._document["extra"].get("imported"),
            is_folded=is_folded,
            message=self._content(step, 0, step["message"], verbatim if is_folded else prose),
            reasoning=self._content(step, 1, step.get("reasoning_content", ""), prose),
            tools=tools,
            findings=self._findings.get(id, []),
            trace_number=self._trace_numbers.get(id, 0),
            opens_conversation=self._first[extra["conversation_id"]] == id,
        )

    def _arguments(self, step: Json, part: int, arguments: Json) -> Markup:
        if len(arguments) > 30:
            return self._content(step, part, dumps(arguments), verbatim)
        rows = (
            Markup("<dt>{}</dt><dd>{}</dd>").format(
                name[:200], self._content(step, part, _as_text(value), verbatim)
            )
            for name, value in arguments.items()
        )
        return Markup('<dl class="arguments">{}</dl>').format(Markup().join(rows)) if arguments else Markup()

    def _content(self, step: Json, part: int, content: Any, render: Any) -> Markup:
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        text = text_of([one for one in parts if one["type"] == "text" and one["text"]]).strip("\n")
        images = Markup().join(self._image(one["source"]["path"]) for one in parts if one["type"] == "image")
        characters, lines = _LONGEST[render]
        start = "\n".join(text[:characters].split("\n")[:lines])
        if len(text) <= len(start) + 200:
            return (render(text) if text else Markup()) + images
        label = f"Show all {len(text):,} characters"
        if self._images is None:
            url = f"/sessions/{self._document['session_id']}/steps/{step['step_id']}/{part}"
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


def whole_text(step: Json, part: int) -> str | None:
    found = [text for _, text in texts(step)]
    return found[part] if part < len(found) else None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) and value else dumps(value)
