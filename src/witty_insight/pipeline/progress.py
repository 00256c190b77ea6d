"""Tells the user how far a long piece of deriving has come, so that it does not look like a hang."""

import time

from witty_insight.render.terminal import say

_SECONDS_BETWEEN = 5


class Progress:
    def __init__(self, doing: str, total: int) -> None:
        self._doing, self._total, self._said_at = doing, total, time.monotonic()
        self._done = 0

    def advance(self, more: int) -> None:
        self._done += more
        self.report(self._done)

    def report(self, done: int) -> None:
        if done < self._total and time.monotonic() >= self._said_at + _SECONDS_BETWEEN:
            self._said_at = time.monotonic()
            say(f"bringing the store up to date: {self._doing}, {100 * done // self._total}% done")
