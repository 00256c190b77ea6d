"""What a run took, and whether it finished its task or died on the way, which would make it look cheap."""

from collections.abc import Collection, Iterable
from typing import Literal

from witty_insight.insights.findings.calls import crashes
from witty_insight.model.call import total
from witty_insight.model.run_figures import ExitKind, RunEnding, RunFigures
from witty_insight.model.step import COST_DIGITS, Step
from witty_insight.model.trajectory import Caller, Trajectory

Fate = Literal["finished", "died", "unknown"]
_IN_TEXT = "a tool called in text"


class RunTally:
    """Takes the calls of a run as they come."""

    def __init__(self, calls: Iterable[Step] = ()) -> None:
        self.last_calls: dict[int, Step] = {}
        """By the pid of each process."""
        self._last_main: Step | None = None
        self._answered: set[str] = set()
        self._has_tools = self._has_loose_results = False
        self._calls = self._unpriced = self._uncounted = 0
        self._cost: float | None = None
        self._tokens: int | None = None
        self._start, self._end = float("inf"), 0.0
        for step in calls:
            self.add(step)
            self.add_results(step)

    def add(self, step: Step) -> None:
        call, start = step.call, step.time.timestamp() * 1000
        self._calls += 1
        # That a replayed call was free says nothing of what the run costs.
        self._unpriced += step.is_unpriced or call.replayed
        self._uncounted += step.is_uncounted
        if step.metrics.cost_usd is not None:
            self._cost = (self._cost or 0) + step.metrics.cost_usd
        self._tokens = total(self._tokens, step.usage.prompt_tokens, step.usage.completion_tokens)
        self._start, self._end = min(self._start, start), max(self._end, start + (call.duration_ms or 0))
        if step.thread == "main" and (self._last_main or step).number <= step.number:
            self._last_main = step
        if call.pid is not None and self.last_calls.get(call.pid, step).number <= step.number:
            self.last_calls[call.pid] = step

    def add_results(self, step: Step) -> None:
        self._answered.update(use.name for use in step.tools if use.result is not None)
        if step.thread == "main":
            self._has_tools |= bool(step.tools)
            self._has_loose_results |= bool(step.loose_results)

    def figures(self, run: Trajectory, *, is_complete: bool) -> RunFigures:
        time_ms = round(self._end - self._start) if self._end > self._start else None
        amounts = self._cost and round(self._cost, COST_DIGITS), self._tokens, self._calls, time_ms
        lacks = self._unpriced * (self._cost is not None), self._uncounted * (self._tokens is not None), 0, 0
        return RunFigures(run.id, run.tags, amounts, lacks, is_complete, self._ending(run))

    def _ending(self, run: Trajectory) -> RunEnding:
        has_failed = "stopped_by" in run.tags or any(crashes(run.callers, self.last_calls))
        # Where tools are called in text, a last reply that calls one looks like an answer.
        in_text = [_IN_TEXT] * (self._has_loose_results and not self._has_tools)
        answered = (*sorted(self._answered), *in_text)
        if not (last := self._last_main):
            return RunEnding(has_failed, (), answered, "no_process")
        awaited = (*(use.name for use in last.tools if use.result is None and not use.on_server), *in_text)
        caller = next((one for one in reversed(run.callers) if one.pid == last.call.pid), None)
        has_failed = has_failed or bool(last.call.error) or last.call.cancelled
        return RunEnding(has_failed, awaited, answered, _exit_of(caller))


def figures_of(run: Trajectory) -> RunFigures:
    return RunTally(run.calls).figures(run, is_complete=not run.notes)


def _exit_of(caller: Caller | None) -> ExitKind:
    if caller is None:
        return "no_process"
    return "cut" if caller.signal or caller.exit_status else "clean" if caller.ended else "unknown"


def submit_tools(baseline: Collection[RunEnding], others: Collection[RunEnding]) -> frozenset[str]:
    """The tools that hand in the work: they never give a result, and a run that seems sound ends on them."""
    sound = [one for one in baseline if one.exit != "cut"] + [one for one in others if one.exit == "clean"]
    last = frozenset(name for one in sound if not one.has_failed for name in one.awaited_tools)
    return last.difference(*(one.answered_tools for one in (*baseline, *others)))


def fate_of(ending: RunEnding, submitting: frozenset[str], *, should_answer: bool) -> Fate:
    """`should_answer` says that the baseline's runs of the same task end with an answer."""
    if ending.has_failed:
        return "died"
    if not ending.awaited_tools or not submitting.isdisjoint(ending.awaited_tools):
        return "finished"
    if ending.exit == "cut" or (should_answer and _IN_TEXT not in ending.awaited_tools):
        return "died"
    return "unknown" if ending.exit == "unknown" else "finished"
