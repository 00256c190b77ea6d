"""Starts the user's command for each finding, and never waits for it."""

import os
import signal
import tempfile
from collections.abc import Callable

import msgspec

from witty_insight.model.finding import Finding

MOST_AT_ONCE = 64


class Hook:
    def __init__(self, command: str, report: Callable[[str], None], *, is_silent: bool) -> None:
        """The output of a silent one is thrown away, and that of any other goes to our stderr."""
        self._command, self._report = command, report
        quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)] * is_silent
        self._outputs = [*quiet, (os.POSIX_SPAWN_DUP2, 2, 1)]
        self._running: set[int] = set()

    def start(self, finding: Finding) -> None:
        if len(self._running) >= MOST_AT_ONCE:
            self._report(
                f"--on-finding passed over findings while {MOST_AT_ONCE} of its commands were running"
            )
            return
        try:
            # Unlike a pipe, a file takes the whole finding whether or not the command reads it.
            with tempfile.TemporaryFile() as given:
                given.write(msgspec.json.encode(finding) + b"\n")
                given.seek(0)
                pid = os.posix_spawn(
                    "/bin/sh",
                    ["sh", "-c", self._command],
                    os.environ,
                    file_actions=[(os.POSIX_SPAWN_DUP2, given.fileno(), 0), *self._outputs],
                    setsid=True,
                    setsigmask=(),
                    setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
                )
        except OSError as error:
            self._report(f"--on-finding could not start its command: {error.strerror}")
        else:
            self._running.add(pid)

    def collect(self) -> None:
        """Notes those that have ended."""
        for pid in list(self._running):
            try:
                ended, status = os.waitpid(pid, os.WNOHANG)
            except ChildProcessError:  # SIGCHLD came to us ignored, so the kernel keeps no status.
                ended, status = pid, 0
            self._running.discard(ended)
            if status:
                self._report(
                    f"the command of --on-finding ended with status {os.waitstatus_to_exitcode(status)}"
                )
