"""The page of one session, whole or in parts."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from witty_insight.insights.findings.finding import Finding
from witty_insight.insights.steps import is_call, shortened, text_of
from witty_insight.model.gaps import is_uncounted
from witty_insight.model.group import Group
from witty_insight.model.json_text import Json, dumps
from witty_insight.query import Examined
from witty_insight.viewer import charts
from witty_insight.viewer.rendering import STATIC, render
from witty_insight.viewer.steps import StepViews

PAGE_STEPS = 40
_PREVIEW_STEPS = 12

Images = Callable[[str], bytes | None]


class TraceLine(NamedTuple):
    step_id: int
    query: str
    calls: int
    tokens: int
    uncounted_calls: int
    findings: int


class SessionPage:
    def __init__(self, group: Group, examined: Examined, images: Images | None = None) -> None:
        """With `images`, the page is for use offline."""
        self.document = examined.document
        self._examined = examined
        self._steps = StepViews(self.document, examined.findings, images)
        self._common = {"group": group, "findings": examined.findings, "offline": images is not None}

    def whole(self, **more: object) -> str:
        pages = [(mark, Markup(self.steps(number))) for number, mark in enumerate(self.page_marks)]
        return render("session.html", **self._common, **self.parts, pages=pages, **more)

    def steps(self, page: int) -> str:
        views = self._steps.between(page * PAGE_STEPS, (page + 1) * PAGE_STEPS)
        return render("steps.html", **self._common, views=views)

    @cached_property
    def parts(self) -> dict[str, Markup]:
        """What changes as a session grows, besides its steps."""
        breaks = {one.step_id for one in self._examined.findings if one.kind == "cache_break"}
        values = {
            "document": self.document,
            "bars": charts.prompt_bars(self.document, breaks),
            "timeline": charts.timeline(self.document),
            "tokens": self._examined.tokens,
            "traces": _trace_lines(self.document, self._examined.findings),
        }
        return {
            name: Markup(render(f"{name}.html", **self._common, **values))
            for name in ("summary", "charts", "outline")
        }

    @cached_property
    def page_marks(self) -> list[str]:
        """A page's mark changes when anything on it does."""
        steps, findings = self.document["steps"], self._examined.findings
        return [
            mark_of(
                [
                    steps[at : at + PAGE_STEPS],
                    [one for one in findings if at < one.step_id <= at + PAGE_STEPS],
                ]
            )
            for at in range(0, len(steps), PAGE_STEPS)
        ]


def mark_of(value: object) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:12]


def first_screen(group: Group, start: Json, findings: list[Finding]) -> str:
    """Costs the same for a session of any length. The page then asks for the rest, and for these steps again."""
    common = {"group": group, "findings": findings, "offline": False}
    steps = render("steps.html", **common, views=StepViews(start, []).between(0, _PREVIEW_STEPS))
    summary = Markup(render("summary.html", **common, document=None))
    return render("session.html", **common, summary=summary, pages=[("", Markup(steps))], mark="")


def offline_page(group: Group, examined: Examined, images: Images) -> str:
    """One file, which its own policy keeps from loading anything."""
    style = (STATIC / "viewer.css").read_text("utf-8")
    script = "\n".join((STATIC / name).read_text("utf-8") for name in ("theme.js", "replay.js"))
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)]
    policy = (
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'"
    )
    inline = {"style": Markup(style), "script": Markup(script), "policy": policy.format(*hashes)}
    return SessionPage(group, examined, images).whole(inline=inline)


def _trace_lines(document: Json, findings: list[Finding]) -> list[TraceLine]:
    traces: dict[str, list[Json]] = {}
    for step in document["steps"]:
        traces.setdefault(step["extra"]["trace_id"], []).append(step)
    counts = Counter(one.trace_id for one in findings)
    lines = []
    for id, steps in traces.items():
        query = next((step for step in steps if step["source"] == "user"), steps[0])
        tokens = sum(step.get("metrics", {}).get("prompt_tokens", 0) for step in steps)
        text = shortened(text_of(query["message"]), 90) if query["source"] == "user" else "(no query)"
        calls, uncounted = sum(map(is_call, steps)), sum(map(is_uncounted, steps))
        lines.append(TraceLine(query["step_id"], text, calls, tokens, uncounted, counts[id]))
    return lines
