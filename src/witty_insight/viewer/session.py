"""The page of one session, whole or in parts."""

import base64
import hashlib
import re
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

from markupsafe import Markup

from witty_insight.insights.examination import Examination
from witty_insight.insights.net_effects import net_result
from witty_insight.insights.savings import savings
from witty_insight.model.finding import Finding
from witty_insight.model.group import Group
from witty_insight.model.json_text import dumps
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Change, Trajectory
from witty_insight.viewer import charts
from witty_insight.viewer.blocks import Images, LongText
from witty_insight.viewer.rendering import STATIC, render
from witty_insight.viewer.steps import StepViews
from witty_insight.viewer.text import matches_in

PAGE_STEPS = 40
_PREVIEW_STEPS = 12
# The overview takes as long to draw as the session is, so it waits until the session has grown by this share of
# its steps, or has been still for this long.
_REDRAWN_AT_GROWTH = 1 / 50
_REDRAWN_AFTER_SECONDS = 30
_OVERVIEW = ("findings", "charts", "results", "outline")
_OFFLINE_SCRIPTS = ("theme", "status", "folds", "matches", "place", "keys")
_IMPORT_OR_EXPORT = re.compile(r"^import .*\n|^export ", re.MULTILINE)
# What cannot be taken back comes first, then what cost the most, and then what stops an agent.
_GRAVE = ("agent_crash", "credential_access", "write_outside_workspace", "protected_path")
_ROUTINE = ("llm_error", "tool_error")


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
        self._awaited: list[Step] = []
        self._long_texts: dict[int, dict[str, LongText]] = {}
        """Of the pages that were rendered since they last changed."""
        self._note(group, revision, Change(self.trajectory.steps, [], [], []), [])

    @property
    def mark(self) -> str:
        return f"{self.revision}.{self.drawn_revision}"

    def add(self, group: Group, revision: int, change: Change) -> None:
        findings = self._examination.add(change)
        self._views.add(change.added)
        self._note(group, revision, change, findings)

    def redraw(self, add_changes: Callable[[Trajectory], None] | None = None, *, now: bool = False) -> None:
        """Draws all that is about the whole session, if it is time to. The steps then get their diffs too."""
        steps, findings = self.trajectory.steps, self._findings
        is_due = len(steps) - self._drawn_steps >= int(self._drawn_steps * _REDRAWN_AT_GROWTH)
        is_still = time.monotonic() > self._changed_at + _REDRAWN_AFTER_SECONDS or self.trajectory.has_ended
        is_drawn = self.overview and (self.drawn_revision == self.revision or not (now or is_due or is_still))
        # A change to a file can be stored with no new revision.
        if add_changes and (now or not is_drawn):
            before = [step.changes for step in steps]
            add_changes(self.trajectory)
            self._mark(one.number for one, old in zip(steps, before, strict=True) if one.changes != old)
        if is_drawn:
            return
        breaks = {one.step_id for one in findings if one.kind == "cache_break"}
        effects = (one for step in steps for some in step.effects_in("").values() for one in some)
        values = {
            "prompts": charts.prompt_chart(self.trajectory, breaks, self._views.link),
            "findings": _weightiest_first(findings),
            "savings": savings(lambda: [self.trajectory], self._examination.prices),
            "net": net_result(sorted(effects, key=lambda one: one.time)),
            "timeline": charts.timeline(self.trajectory, self._views.openings),
            "tokens": self._examination.prompts.breakdown(),
            "traces": self._traces,
            "figures": self._examination.figures,
            "notes": self.trajectory.notes,
        }
        self.overview = {name: self._part(name, **values) for name in _OVERVIEW}
        self._drawn_steps, self.drawn_revision = len(steps), self.revision

    def summary(self, **more: object) -> Markup:
        return self._part("summary", **more)

    def whole(self, **more: object) -> str:
        pages = [self.steps(number) for number in range(len(self.page_marks))]
        return self._part(
            "session",
            summary=self.summary(**more),
            overview=self.overview,
            pages=pages,
            mark=self.mark,
            **more,
        )

    def steps(self, page: int) -> Markup:
        views = self._views.between(page * PAGE_STEPS, (page + 1) * PAGE_STEPS, self._findings_on(page))
        html = self._part("steps", views=views, number=page, mark="".join(self.page_marks[page : page + 1]))
        if views:
            self._long_texts[page] = {id: one for view in views for id, one in view.blocks.long_texts.items()}
        return html

    def page_with(self, name: str) -> int:
        return (self._views.number_of(name) - 1) // PAGE_STEPS

    def whole_text(self, id: str) -> Markup | None:
        if (step := self._views.by_anchor.get(id.partition(".")[0])) is None:
            return None
        found = self._long_texts_on((step.number - 1) // PAGE_STEPS).get(id)
        return found.html() if found else None

    def long_matches(self, sought: str) -> dict[str, tuple[int, str]]:
        """A browser searches what it shows. This searches the texts of which it has only the start and the end."""
        texts = (one for page in range(len(self.page_marks)) for one in self._long_texts_on(page).items())
        return {id: found for id, one in texts if (found := matches_in(one.text, sought))[0]}

    def _long_texts_on(self, page: int) -> dict[str, LongText]:
        if page not in self._long_texts:
            self.steps(page)
        return self._long_texts[page]

    def _part(self, name: str, **values: object) -> Markup:
        common = {"group": self._group, "trajectory": self.trajectory, "link": self._views.link}
        return Markup(render(f"{name}.html", **common, offline=self._is_offline, **values))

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
        were_awaited, self._awaited = self._awaited, self._views.awaited()
        numbers = chain(
            shifted,
            (one.number for one in change.answered + change.noted + change.affected),
            (one.step_id for one in findings),
            {one.number for one in self._awaited} ^ {one.number for one in were_awaited},
        )
        self._mark(numbers)

    def _mark(self, numbers: Iterable[int]) -> None:
        steps, awaited = self.trajectory.steps, {one.number for one in self._awaited}
        for page in sorted({(number - 1) // PAGE_STEPS for number in numbers}):
            own = steps[page * PAGE_STEPS : (page + 1) * PAGE_STEPS]
            shown = own, self._findings_on(page), [one.number in awaited for one in own]
            self.page_marks[page : page + 1] = [mark_of(shown)]
            self._long_texts.pop(page, None)


def mark_of(value: object) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:12]


def _weightiest_first(findings: list[Finding]) -> list[Finding]:
    def weight(one: Finding) -> tuple[object, ...]:
        return one.kind in _GRAVE, one.lost_cost_usd or 0, one.lost_tokens or 0, one.kind not in _ROUTINE

    return sorted(findings, key=weight, reverse=True)


def first_screen(group: Group, start: Trajectory, findings: list[Finding], **more: object) -> str:
    """Costs nearly the same for a session of any length. The page then asks for the rest, and for these steps again."""
    views, last = StepViews(start), group.steps or 0
    common = {"group": group, "trajectory": start, "offline": False, "is_preview": True}
    steps = render(
        "steps.html", **common, link=views.link, views=views.between(0, _PREVIEW_STEPS, []), number=0
    )
    found = render("findings.html", **common, link="#step-{}".format, findings=_weightiest_first(findings))
    shown = min(_PREVIEW_STEPS, len(start.steps))
    waiting = [(max(at, shown) + 1, min(at + PAGE_STEPS, last)) for at in range(0, last, PAGE_STEPS)]
    parts = {
        "summary": Markup(render("summary.html", **common, **more)),
        "overview": {"findings": Markup(found)},
    }
    return render(
        "session.html",
        **common,
        **parts,
        **more,
        pages=[Markup(steps)],
        waiting=waiting,
        page_steps=PAGE_STEPS,
    )


def early_steps(group: Group, trajectory: Trajectory, findings: list[Finding], name: str) -> str:
    """The page that has a step, before the session is examined. Its mark makes the browser ask for it again."""
    views = StepViews(trajectory)
    page = (views.number_of(name) - 1) // PAGE_STEPS
    shown = views.between(page * PAGE_STEPS, (page + 1) * PAGE_STEPS, findings)
    common = {"group": group, "trajectory": trajectory, "link": views.link, "offline": False}
    return render("steps.html", **common, views=shown, number=page, mark="early")


def offline_page(group: Group, examination: Examination, images: Images) -> str:
    """One file, which its own policy keeps from loading anything."""
    style = (STATIC / "viewer.css").read_text("utf-8")
    modules = ((STATIC / f"{name}.js").read_text("utf-8") for name in _OFFLINE_SCRIPTS)
    script = _IMPORT_OR_EXPORT.sub("", "\n".join(modules)) + "arrive();"
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)]
    policy = (
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'"
    )
    inline = {"style": Markup(style), "script": Markup(script), "policy": policy.format(*hashes)}
    page = SessionPage(group, examination, images=images)
    page.redraw()  # The file is for sharing, so it has no diffs.
    return page.whole(inline=inline)
