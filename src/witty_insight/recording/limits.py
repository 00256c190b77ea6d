"""The limits that a user sets on a run."""

from typing import NamedTuple

STOPPED = 3
"""The exit status of a run that reached one."""


class Limits(NamedTuple):
    calls: int | None = None
    usd: float | None = None
    findings: tuple[str, ...] = ()
