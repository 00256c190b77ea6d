"""Follows the findings of a recording while it runs, and hands them on."""

import math
import time
from collections import Counter
from typing import TYPE_CHECKING

from witty_insight.errors import StoreLocked, WittyError
from witty_insight.model.finding import Finding
from witty_insight.pipeline.news import News
from witty_insight.recording.hooks import Hook
from witty_insight.recording.storing import Storing
from witty_insight.render.terminal import say

if TYPE_CHECKING:
    from witty_insight.recording.guard import Guard

_PATIENCE_SECONDS = 2


class Lookout:
    def __init__(
        self, storing: Storing, hook: str | None, guard: "Guard | None" = None, *, is_quiet: bool = False
    ) -> None:
        """A quiet one keeps its remarks for the end, since a command has the screen."""
        self._storing, self._guard, self._is_quiet = storing, guard, is_quiet
        self._hook = Hook(hook, self._remark, is_silent=is_quiet) if hook else None
        self._news = News(time.time_ns())
        self.is_needed = bool(hook or guard)
        self.kinds: Counter[str] = Counter()
        self.remarks: dict[str, None] = {}
        self._blind_since: float | None = None
        self._is_due = False

    @property
    def is_behind(self) -> bool:
        """Whether there may be findings that it has not seen."""
        return self._is_due

    def look(self, has_news: bool) -> None:
        """It does only a slice of work, since nothing is captured meanwhile."""
        if self._hook:
            self._hook.collect()
        self._is_due |= has_news
        if self._is_due:
            self._read_some()

    def catch_up(self) -> None:
        """After an upgrade a large store takes minutes, and the summary alone is not worth those."""
        deadline = math.inf if self.is_needed else time.monotonic() + _PATIENCE_SECONDS
        while self._read_some() and time.monotonic() < deadline:
            pass

    def _read_some(self) -> bool:
        """Returns whether there is more to derive."""
        try:
            found = self._storing.tell(self._news)
        except WittyError as error:
            self._blind_since = self._blind_since or time.monotonic()
            seconds = time.monotonic() - self._blind_since
            if self._guard and self._is_due:
                self._guard.is_blind(seconds, error)
            if self._hook and not (isinstance(error, StoreLocked) and seconds < _PATIENCE_SECONDS):
                self._remark(f"--on-finding had to wait for its findings: {error}")
            return False
        self._is_due, self._blind_since = found is None, None
        if found is not None:
            self._act(found)
        return found is None

    def _act(self, found: list[Finding]) -> None:
        self.kinds.update(finding.kind for finding in found)
        if self._guard:
            self._guard.judge(found)
        for finding in found:
            if self._hook:
                self._hook.start(finding)

    def _remark(self, remark: str) -> None:
        if not self._is_quiet and remark not in self.remarks:
            say(remark)
        self.remarks[remark] = None
