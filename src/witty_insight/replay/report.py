"""The account of a replay, which the proxy's process hands to the recorder at the end."""

from dataclasses import dataclass, field
from typing import NamedTuple

from witty_insight.comparing.differences import Difference


class Differing(NamedTuple):
    step: int
    is_side: bool
    differences: list[Difference]
    """Those that no earlier request had."""


class Unanswered(NamedTuple):
    is_side: bool
    nearest_step: int
    why: str
    differences: list[Difference]


@dataclass
class Report:
    replayed: int = 0
    live: int = 0
    differing: list[Differing] = field(default_factory=list)
    unanswered: list[Unanswered] = field(default_factory=list)
    never_asked: list[tuple[int, bool]] = field(default_factory=list)
    """Steps, each with whether it is a side call."""
    not_found: dict[str, bool] = field(default_factory=dict)
    """The other requests that got 404, each with whether it asks for a model's work, as an embedding does."""
    moved: dict[str, str] = field(default_factory=dict)
    """The recorded folders that replies named, with those that took their places."""
    faults: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """Whether no call was answered, which is all that we see of a client that ignores the proxy."""
        return not (self.replayed or self.live)

    def has_failed(self, *, is_strict: bool) -> bool:
        """Side calls come and go with an agent's timing. But if one came and another went, it may have changed."""
        if self.faults or any(not one.is_side for one in self.unanswered):
            return True
        return is_strict and bool(
            self.differing
            or any(self.not_found.values())
            or any(self.unanswered or not is_side for _, is_side in self.never_asked)
        )
