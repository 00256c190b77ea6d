"""Works out the tokens, findings and sums of a trajectory, and keeps them up to date as it grows.

Steps are read once, conversation by conversation. A rule that finds something is noted under a key, and is run
again only when what it covers has changed. Keys depend on the steps alone, so all processes agree on them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from witty_insight.insights.findings import cache, calls, effects, tools
from witty_insight.insights.findings.results import has_failed, profile_of
from witty_insight.insights.quota import plan_call
from witty_insight.insights.run_endings import RunTally
from witty_insight.insights.tokens import PromptPart, Prompts
from witty_insight.insights.usage import Tallies
from witty_insight.lineage.profile import Profile
from witty_insight.model.counts import Counts, Indexed, Listed
from witty_insight.model.finding import Finding, in_order
from witty_insight.model.finding_kinds import EFFECT_KINDS, ERROR_KINDS
from witty_insight.model.group import Group
from witty_insight.model.plans import PlanCall
from witty_insight.model.step import COST_DIGITS, Step, ToolUse
from witty_insight.model.trajectory import Change, OutOfOrder, Trajectory
from witty_insight.pricing.cost import known_cost, needs_price
from witty_insight.pricing.prices import Prices

_Rule = Callable[[], Iterable[Finding]]


@dataclass
class Figures:
    """The sums of a session, trace or conversation."""

    steps: int = 0
    cost_usd: float | None = None
    unpriced_calls: int = 0
    uncounted_calls: int = 0
    plan_calls: int = 0
    findings: int = 0
    errors: int = 0
    has_notes: bool = False
    models: set[str] = field(default_factory=set)


@dataclass
class _Conversation:
    loops: tools.Loops
    """Those of its latest trace."""
    breaks: cache.Breaks
    failed_in_a_row: list[Step] = field(default_factory=list)
    uses: list[ToolUse] = field(default_factory=list)
    """Those of its latest call, as they were when they were last read."""


class Examination:
    def __init__(
        self,
        trajectory: Trajectory,
        prices: Prices,
        profile: Profile | None = None,
        tallies: Tallies | None = None,
    ) -> None:
        self.trajectory, self.profile, self.prices = trajectory, profile or profile_of(trajectory), prices
        self.prompts = Prompts(trajectory, prices)
        self.figures: dict[str, Figures] = defaultdict(Figures)
        self._tallies = tallies or Tallies()
        self._conversations: dict[str, _Conversation] = {}
        self._names: dict[int, str] = {}
        """A name for each step that, unlike its number, never changes."""
        self._run = RunTally()
        self._plan_calls: list[PlanCall] = []
        self._unindexed: list[Step] = []
        self._oversized: dict[str, dict[PromptPart, None]] = defaultdict(dict)
        self._rules: dict[str, _Rule] = {}
        self._due: dict[str, _Rule] = {}
        self._found: dict[str, list[Finding]] = {}
        self._uncleared: set[str] = set()
        """The ids of calls whose tools may have touched a protected path."""
        self._changed_keys: set[str] = set()
        self._changed_groups: set[str] = set()
        self._pod = self._first_pod()
        self.add(Change(trajectory.steps, [], [], []))

    @property
    def findings(self) -> list[Finding]:
        return in_order(self._found)

    def add(self, change: Change) -> list[Finding]:
        """Returns the findings that came or went. After OutOfOrder, this examination is of no more use."""
        self.prompts.check(change.answered)
        # A tool's sums say whether its conversation has calls with no token counts.
        uncounted = {step.conversation for step in change.added if step.is_uncounted}
        if self._pod != self._first_pod() or any(
            id in self._conversations and not self.figures[id].uncounted_calls for id in uncounted
        ):
            raise OutOfOrder
        for step in change.added:
            self._count(step)
        for step in change.noted:
            for figures in self._figures_of(step.trace, step.conversation):
                figures.has_notes = True
        for step in change.answered:
            self._read_uses(step)
        for step in change.added:
            self._read(step)
        for step in change.affected + [step for step in change.added if step.effects]:
            self._note("effects", step, partial(effects.overreach, step))
            self._uncleared.discard(step.call.call_id)
            if effects.cannot_be_cleared(step):
                self._uncleared.add(step.call.call_id)
        if change.added and change.added[0].number + len(change.added) <= len(self.trajectory.steps):
            self._renumber(change.added[0].number)
        self._due["crashes"] = partial(calls.crashes, self.trajectory.callers, self._run.last_calls)
        return self._run_rules()

    def listed(self, group: Group) -> Listed:
        figures = self.figures[group.id]
        whole = replace(
            group,
            steps=figures.steps + self.trajectory.repeated_prompts[group.id],
            complete=group.complete is not False and not figures.has_notes,
            cost_usd=figures.cost_usd and round(figures.cost_usd, COST_DIGITS),
            unpriced_calls=figures.unpriced_calls,
            uncounted_calls=figures.uncounted_calls,
            plan_calls=figures.plan_calls,
            findings=figures.findings,
            unchecked_findings=self._unchecked() if group.kind == "session" else (),
            replay_of=self.trajectory.replay_of or None,
            pod=self._pod[0],
            namespace=self._pod[1],
            tags=self.trajectory.tags,
            agent_session_id=self.trajectory.agent_session_id or None,
            project=self.trajectory.project or None,
            branch=self.trajectory.branch or None,
        )
        return Listed(whole, figures.models, bool(figures.errors))

    def take_changes(self, group_of: Callable[[str], Group | None]) -> Indexed:
        """All that has changed since the last time."""
        ids = [self.trajectory.id, *sorted(self._changed_groups - {self.trajectory.id})]
        findings = {key: self._found.get(key, []) for key in self._changed_keys}
        listed = list(map(self.listed, filter(None, map(group_of, ids))))
        figures = self._run.figures(self.trajectory, is_complete=bool(listed and listed[0].group.complete))
        costs = dict(map(known_cost, self._unindexed))
        indexed = Indexed(listed, self._tallies.changes(), findings, figures, self._plan_calls, costs)
        self._plan_calls, self._unindexed = [], []
        self._changed_keys, self._changed_groups, self._tallies.changed = set(), set(), {}
        return indexed

    def _unchecked(self) -> tuple[str, ...]:
        callers = self.trajectory.callers
        has_effects = callers and all(caller.effects_recorded for caller in callers)
        is_guarded = callers and all(caller.protected_paths for caller in callers) and not self._uncleared
        return (
            *(() if self.trajectory.has_ended else ["agent_crash"]),
            *(() if has_effects else EFFECT_KINDS),
            *(() if is_guarded else ["protected_path"]),
        )

    def _first_pod(self) -> tuple[str | None, str | None]:
        return next(((one.pod, one.namespace) for one in self.trajectory.callers if one.pod), (None, None))

    def _figures_of(self, trace: str, conversation: str) -> list[Figures]:
        self._changed_groups.update(ids := {self.trajectory.id, trace, conversation})
        return [self.figures[id] for id in ids]

    def _count(self, step: Step) -> None:
        for figures in self._figures_of(step.trace, step.conversation):
            figures.steps += 1
            figures.has_notes |= bool(step.notes)
            if step.is_call:
                figures.unpriced_calls += step.is_unpriced
                figures.uncounted_calls += step.is_uncounted
                figures.plan_calls += bool(step.call.quota)
                figures.models.add(step.model)
            if step.metrics.cost_usd is not None:
                figures.cost_usd = (figures.cost_usd or 0.0) + step.metrics.cost_usd
        self._names[id(step)] = f"{step.conversation} {self.figures[step.conversation].steps}"

    def _read(self, step: Step) -> None:
        sent, call = self.prompts.add(step), step.call
        if not step.is_call:
            return
        if step.conversation not in self._conversations:
            self._conversations[step.conversation] = _Conversation(
                tools.Loops(self.profile), cache.Breaks(self.prices)
            )
        conversation = self._conversations[step.conversation]
        if conversation.loops.calls and conversation.loops.calls[-1].trace != step.trace:
            conversation.loops = tools.Loops(self.profile)
        self._tallies.add_call(step, next(reversed(conversation.loops.calls), None), sent)
        conversation.loops.calls.append(step)
        conversation.uses = []
        self._read_uses(step)
        self._note("ending", step, partial(calls.endings, step))
        if not call.error:
            conversation.failed_in_a_row = []
        elif not call.error.history_lapsed:
            (failed := conversation.failed_in_a_row).append(step)
            self._note("storm", failed[0], partial(calls.storm, failed))
        if run := conversation.breaks.add(step):
            self._note("cache", run.step, run.findings)
        if needs_price(step):
            self._unindexed.append(step)
        if call.quota:
            self._plan_calls.append(plan_call(step, self.trajectory.id, conversation.breaks.latest))
        for part in sent.oversized if sent else ():
            (parts := self._oversized[self._names[id(part.step)]])[part] = None
            self._note("oversized", part.step, partial(tools.oversized, parts))
        self._run.add(step)

    def _read_uses(self, step: Step) -> None:
        """Takes the latest call of a conversation: when it is new, and whenever it has gained results."""
        conversation, uses = self._conversations[step.conversation], step.uses
        self._run.add_results(step)
        lacks_counts = int(bool(self.figures[step.conversation].uncounted_calls))
        for at, use in enumerate(uses):
            if at >= len(conversation.uses):
                self._tallies.add_use(step, use, Counts(calls=1, uncounted_calls=lacks_counts))
            elif conversation.uses[at] == use:
                continue
            elif conversation.uses[at].result is not None:
                raise OutOfOrder
            if (use.result is not None or use.is_error) and has_failed(step, use, self.profile):
                self._tallies.add_use(step, use, Counts(failed_calls=1))
                self._note(f"error {at:06}", step, partial(tools.error, step, use, self.profile))
            if conversation.loops.add(at, use):
                self._note("loops", conversation.loops.calls[0], conversation.loops.findings)
        conversation.uses = uses

    def _note(self, name: str, step: Step, rule: _Rule) -> None:
        self._due[f"{self._names[id(step)]} {name}"] = rule

    def _renumber(self, first: int) -> None:
        """Steps were put before others. A loop names several steps of its trace."""
        traces = {step.trace for step in self.trajectory.steps[first - 1 :]}
        for key, found in self._found.items():
            if any(one.step_id >= first or (one.kind == "loop" and one.trace_id in traces) for one in found):
                self._due.setdefault(key, self._rules[key])

    def _run_rules(self) -> list[Finding]:
        changed = []
        for key, rule in self._due.items():
            old, new = (
                self._found.pop(key, []),
                [replace(one, session_id=self.trajectory.id) for one in rule()],
            )
            if new:
                self._found[key], self._rules[key] = new, rule
            if old or new or key.endswith("loops"):
                self._changed_keys.add(key)
            for sign, one in [(-1, one) for one in old] + [(1, one) for one in new] if old != new else ():
                changed.append(one)
                for figures in self._figures_of(one.trace_id, one.conversation_id):
                    figures.findings += sign
                    figures.errors += sign * (one.kind in ERROR_KINDS)
        self._due = {}
        return changed
