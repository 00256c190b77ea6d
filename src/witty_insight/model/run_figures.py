"""What a comparison of groups needs of one run. The index keeps it, so that no steps need be read."""

from typing import Literal, NamedTuple

from witty_insight.model.tags import Tags

MEASURES = {"cost": "cost_usd", "tokens": "total_tokens", "calls": "calls", "time": "wall_time_ms"}
"""By the name that a limit uses."""

ExitKind = Literal["clean", "cut", "unknown", "no_process"]


class RunEnding(NamedTuple):
    has_failed: bool
    """It crashed, was stopped at a limit, or its last call failed or was cancelled."""
    awaited_tools: tuple[str, ...]
    """Those that its last reply called, and whose results it never sent. There are none after an answer."""
    answered_tools: tuple[str, ...]
    """Those that gave a result anywhere in the run."""
    exit: ExitKind
    """How the process that made its last call ended."""


class RunFigures(NamedTuple):
    id: str
    tags: Tags
    amounts: tuple[float | None, ...]
    """One for each of the measures."""
    lacks_calls: tuple[int, ...]
    """How many calls are missing from each amount, since their tokens or cost are unknown."""
    is_complete: bool
    ending: RunEnding
