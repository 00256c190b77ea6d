"""Whether a run finished its task or died on the way, which would make it look cheap."""

from typing import Literal, NamedTuple

from witty_insight.insights.findings.calls import crashes
from witty_insight.model.trajectory import Caller, Trajectory

Fate = Literal["finished", "died", "unknown"]
_Exit = Literal["clean", "cut", "unknown", "no_process"]
_IN_TEXT = "a tool called in text"


class RunEnding(NamedTuple):
    has_failed: bool
    """It crashed, was stopped at a limit, or its last call failed or was cancelled."""
    awaited_tools: frozenset[str]
    """Those that its last reply called, and whose results it never sent. There are none after an answer."""
    answered_tools: frozenset[str]
    """Those that gave a result anywhere in the run."""
    exit: _Exit
    """How the process that made its last call ended."""


def ending_of(run: Trajectory) -> RunEnding:
    main = [step for step in run.calls if step.thread == "main"]
    last_calls = {step.call.pid: step for step in run.calls if step.call.pid is not None}
    has_failed = "stopped_by" in run.tags or any(crashes(run.callers, last_calls))
    answered = {use.name for step in run.calls for use in step.tools if use.result is not None}
    if not main:
        return RunEnding(has_failed, frozenset(), frozenset(answered), "no_process")
    last = main[-1]
    awaited = {use.name for use in last.tools if use.result is None and not use.on_server}
    # Where tools are called in text, a last reply that calls one looks like an answer.
    if any(step.loose_results for step in main) and not any(step.tools for step in main):
        answered.add(_IN_TEXT)
        awaited.add(_IN_TEXT)
    caller = next((one for one in reversed(run.callers) if one.pid == last.call.pid), None)
    has_failed = has_failed or bool(last.call.error) or last.call.cancelled
    return RunEnding(has_failed, frozenset(awaited), frozenset(answered), _exit_of(caller))


def _exit_of(caller: Caller | None) -> _Exit:
    if caller is None:
        return "no_process"
    return "cut" if caller.signal or caller.exit_status else "clean" if caller.ended else "unknown"


def submit_tools(baseline: list[RunEnding], others: list[RunEnding]) -> frozenset[str]:
    """The tools that hand in the work: they never give a result, and a run that seems sound ends on them."""
    sound = [one for one in baseline if one.exit != "cut"] + [one for one in others if one.exit == "clean"]
    last = frozenset(name for one in sound if not one.has_failed for name in one.awaited_tools)
    return last.difference(*(one.answered_tools for one in baseline + others))


def fate_of(ending: RunEnding, submitting: frozenset[str], *, should_answer: bool) -> Fate:
    """`should_answer` says that the baseline's runs of the same task end with an answer."""
    if ending.has_failed:
        return "died"
    if not ending.awaited_tools or ending.awaited_tools & submitting:
        return "finished"
    if ending.exit == "cut" or (should_answer and _IN_TEXT not in ending.awaited_tools):
        return "died"
    return "unknown" if ending.exit == "unknown" else "finished"
