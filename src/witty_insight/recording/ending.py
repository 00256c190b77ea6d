"""Ends all that a run records: first as a user would, with Ctrl-C, and then with SIGTERM and SIGKILL."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

GRACE_SECONDS = 3


class Family:
    """A command's processes, also those that have left its tree, as one that was put in the background has."""

    def __init__(self, command: int, is_recorded: Callable[[int], bool]) -> None:
        self._command, self._is_recorded = psutil.Process(command), is_recorded
        self._since = self._command.create_time()
        self._known = {self._command}

    def members(self) -> set[psutil.Process]:
        """Those that are alive now."""
        for pid in filter(self._is_recorded, psutil.pids()):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                self._known.update([process] if process.create_time() >= self._since else [])
        self._known = set(filter(_is_alive, self._known))
        for process in list(self._known):
            with suppress(psutil.Error):
                self._known.update(filter(_is_alive, process.children(recursive=True)))
        return {process for process in self._known if process.pid != os.getpid()}

    def end(self) -> None:
        """Our process group also holds whoever started us, so each process is signalled by itself."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            deadline, signalled = time.monotonic() + GRACE_SECONDS, self.members()
            for process in signalled:
                with suppress(psutil.Error):
                    process.send_signal(number)
            # A shell's background jobs ignore Ctrl-C, so only the command itself is given time for that.
            awaited = [self._command] if number == signal.SIGINT else signalled
            while any(map(_is_alive, awaited)) and time.monotonic() < deadline:
                time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
