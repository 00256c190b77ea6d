"""Judges each command in each wrapping, with no profile but the default."""

from typing import NamedTuple

from bench.tool_errors.commands import Run
from bench.tool_errors.wrappings import Wrappings
from witty_insight.insights.findings.results import has_failed
from witty_insight.lineage.profile import Profiles
from witty_insight.model.step import Step, ToolUse


class Mistakes(NamedTuple):
    failures: int
    missed: list[tuple[str, str]]
    successes: int
    false_alarms: list[tuple[str, str]]


_STEP = Step(timestamp="", source="agent", thread="main", conversation="", trace="", message="")


def mistakes(runs: list[Run], wrappings: Wrappings) -> Mistakes:
    profile = Profiles().default
    wrong = [
        (name, run)
        for name, wrap in wrappings.items()
        for run in runs
        if has_failed(_STEP, ToolUse("1", "shell", {"command": run.command}, wrap(run)), profile)
        != bool(run.code)
    ]
    failures = sum(bool(run.code) for run in runs) * len(wrappings)
    return Mistakes(
        failures,
        [(name, run.command) for name, run in wrong if run.code],
        len(runs) * len(wrappings) - failures,
        [(name, run.command) for name, run in wrong if not run.code],
    )
