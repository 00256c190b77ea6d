"""The page of one session, whole or in parts."""

import base64
import hashlib
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

from markupsafe import Markup

from witty_insight.insights.examination import Examination
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.model.json_text import dumps
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Change, Trajectory
from witty_insight.viewer import charts
from witty_insight.viewer.rendering import STATIC, render
from witty_insight.viewer.steps import StepViews

PAGE_STEPS = 40
_PREVIEW_STEPS = 12
# The overview takes as long to draw as the session is, so it waits until the session has grown by this share of
# its steps, or has been still for this long.
_REDRAWN_AT_GROWTH = 1 / 50
_REDRAWN_AFTER_SECONDS = 30

Images = Callable[[str], bytes | None]


@dataclass
class TraceLine:
    query: Step
    """The trace's first step, if it has no query."""
    calls: int = 0
    tokens: int = 0


class SessionPage:
    def __init__(
        self, group: Group, examination: Examination, revision: int = 0, images: Images | None = None
    ) -> None:
        """With `images`, the page is for use offline."""
        self.trajectory, self._examination = examination.trajectory, examination
        self._views, self._is_offline = StepViews(self.trajectory, images), images is not None
        self._traces: dict[str, TraceLine] = {}
        self.page_marks: list[str] = []
        """A page's mark changes when anything on it does."""
        self.overview: dict[str, Markup] = {}
        self._drawn_steps = self.drawn_revision = 0
        self._note(group, revision, Change(self.trajectory.steps, [], [], []), [])
        self.redraw()

    @property
    def mark(self) -> str:
        return f"{self.revision}.{self.drawn_revision}"

    def add(self, group: Group, revision: int, change: Change) -> None:
        findings = self._examination.add(change)
        self._views.add(change.added)
        self._note(group, revision, change, findings)

    def redraw(self, *, now: bool = False) -> None:
        """Draws the charts, the outline and the long list of findings, if it is time to."""
        steps, findings = self.trajectory.steps, self._findings
        is_due = len(steps) - self._drawn_steps >= int(self._drawn_steps * _REDRAWN_AT_GROWTH)
        is_still = time.monotonic() > self._changed_at + _REDRAWN_AFTER_SECONDS or self.trajectory.has_ended
        if self.overview and (self.drawn_revision == self.revision or not (now or is_due or is_still)):
            return
        values = {
            "bars": charts.prompt_bars(
                self.trajectory, {one.step_id for one in findings if one.kind == "cache_break"}
            ),
            "timeline": charts.timeline(self.trajectory),
            "tokens": self._examination.prompts.breakdown(),
            "traces": self._traces,
            "figures": self._examination.figures,
            "notes": self.trajectory.notes,
        }
        self.overview = {name: self._part(name, **values) for name in ("findings", "charts", "outline")}
        self._drawn_steps, self.drawn_revision = len(steps), self.revision

    def summary(self) -> Markup:
        return self._part("summary")

    def whole(self, **more: object) -> str:
        pages = [(mark, Markup(self.steps(number))) for number, mark in enumerate(self.page_marks)]
        return self._part("session", summary=self.summary(), overview=self.overview, pages=pages, **more)

    def steps(self, page: int) -> str:
        views = self._views.between(page * PAGE_STEPS, (page + 1) * PAGE_STEPS, self._findings_on(page))
        return self._part("steps", views=views)

    def _part(self, name: str, **values: object) -> Markup:
        return Markup(
            render(
                f"{name}.html", group=self._group, findings=self._findings, offline=self._is_offline, **values
            )
        )

    def _findings_on(self, page: int) -> list[Finding]:
        start, end = (
            bisect_right(self._findings, at * PAGE_STEPS, key=lambda one: one.step_id)
            for at in (page, page + 1)
        )
        return self._findings[start:end]

    def _note(self, group: Group, revision: int, change: Change, findings: list[Finding]) -> None:
        self._group, self.revision = self._examination.listed(group).group, revision
        self._changed_at, steps = time.monotonic(), self.trajectory.steps
        if findings or not self.page_marks:
            self._findings = self._examination.findings
        for step in change.added:
            line = self._traces.setdefault(step.trace, TraceLine(step))
            line.query = step if step.source == "user" and line.query.source != "user" else line.query
            line.calls, line.tokens = line.calls + step.is_call, line.tokens + (step.usage.prompt_tokens or 0)
        shifted = range(change.added[0].number, len(steps) + 1) if change.added else ()
        numbers = chain(
            shifted,
            (one.number for one in change.answered + change.noted + change.affected),
            (one.step_id for one in findings),
        )
        for page in sorted({(number - 1) // PAGE_STEPS for number in numbers}):
            shown = steps[page * PAGE_STEPS : (page + 1) * PAGE_STEPS], self._findings_on(page)
            self.page_marks[page : page + 1] = [mark_of(shown)]


def mark_of(value: object) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:12]


def first_screen(group: Group, start: Trajectory, findings: list[Finding]) -> str:
    """Costs the same for a session of any length. The page then asks for the rest, and for these steps again."""
    common = {"group": group, "findings": findings, "offline": False}
    steps = render("steps.html", **common, views=StepViews(start).between(0, _PREVIEW_STEPS, []))
    summary, found = (
        Markup(render(f"{name}.html", **common, is_preview=True)) for name in ("summary", "findings")
    )
    return render(
        "session.html", **common, summary=summary, overview={"findings": found}, pages=[("", Markup(steps))]
    )


def offline_page(group: Group, examination: Examination, images: Images) -> str:
    """One file, which its own policy keeps from loading anything."""
    style = (STATIC / "viewer.css").read_text("utf-8")
    script = "\n".join((STATIC / name).read_text("utf-8") for name in ("theme.js", "replay.js"))
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)]
    policy = (
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'"
    )
    inline = {"style": Markup(style), "script": Markup(script), "policy": policy.format(*hashes)}
    return SessionPage(group, examination, images=images).whole(inline=inline)
