"""Follows the cost and findings of a recording while it runs, and acts on them."""

import math
import time
from collections import Counter
from collections.abc import Callable

from witty_insight.errors import StoreLocked, WittyError
from witty_insight.model.finding import Finding
from witty_insight.pipeline.news import News
from witty_insight.recording.hooks import Hook
from witty_insight.recording.limits import Limits
from witty_insight.recording.storing import Storing
from witty_insight.render.terminal import say

_UNPRICED = (
    "a call has no known price, so --max-cost cannot count it; `witty-insight usage` shows how to add one"
)
_PATIENCE_SECONDS = 2


class Lookout:
    def __init__(
        self, storing: Storing, limits: Limits, hook: str | None, stop: Callable[[], None] | None = None
    ) -> None:
        """`stop` ends the command of `run`. While that has the screen, remarks are kept for the end."""
        self._storing, self._limits, self._stop = storing, limits, stop
        self._hook = Hook(hook, self._remark, is_silent=stop is not None) if hook else None
        self.news = News(time.time_ns())
        self.is_needed = bool(hook) or limits != Limits()
        self.kinds: Counter[str] = Counter()
        self.reached = ""
        """The limit that was reached, as its option without the dashes."""
        self.remarks: dict[str, None] = {}
        self._said: set[str] = set()
        self._locked_at: float | None = None
        self._is_due = False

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
            found = self._storing.tell(self.news)
        except WittyError as error:
            self._locked_at = self._locked_at or time.monotonic()
            is_brief = (
                isinstance(error, StoreLocked) and time.monotonic() < self._locked_at + _PATIENCE_SECONDS
            )
            if self.is_needed and not is_brief:
                self._say_once(f"limits and findings cannot be checked for now: {error}")
            return False
        self._is_due, self._locked_at = found is None, None
        if found is not None:
            self._act(found)
        return found is None

    def _act(self, found: list[Finding]) -> None:
        self.kinds.update(finding.kind for finding in found)
        if self._limits.usd is not None and self.news.spend.unpriced_calls:
            self._say_once(_UNPRICED)
        if not self.reached and self._stop and (reached := self._reached(found)):
            self.reached = reached
            self._stop()
        for finding in found:
            if self._hook:
                self._hook.start(finding)

    def _reached(self, found: list[Finding]) -> str:
        limits, spend = self._limits, self.news.spend
        if limits.calls is not None and spend.calls >= limits.calls:
            return f"max-calls {limits.calls}"
        if limits.usd is not None and spend.usd >= limits.usd:
            return f"max-cost {limits.usd:g}"
        return next((f"stop-on {one.kind}" for one in found if {one.kind, "any"} & set(limits.findings)), "")

    def _remark(self, remark: str) -> None:
        if self._stop:
            self.remarks[remark] = None
        else:
            self._say_once(remark)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
