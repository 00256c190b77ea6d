"""Ends all that a run records: first as a user would, with Ctrl-C, and then with SIGTERM and SIGKILL."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

GRACE_SECONDS = 3
_UNDER_WAY_NS = 100_000_000
"""A call that is seen to begin this soon after a signal may have been sent before it."""


class Family:
    """A command's processes, also those that have left its tree, as one that was put in the background has."""

    def __init__(self, command: int, is_recorded: Callable[[int], bool]) -> None:
        self._command, self._is_recorded = psutil.Process(command), is_recorded
        self._since = self._command.create_time()
        self._known = {self._command}

    def members(self) -> list[psutil.Process]:
        """Those that are alive now, parents first. It takes one pass, as calls go on while it lists."""
        young = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).create_time() >= self._since and pid != os.getpid():
                    young.append(process)
        found: dict[int, psutil.Process] = {}
        for process in sorted(young, key=psutil.Process.create_time):
            with suppress(psutil.Error):
                is_ours = process in self._known or self._is_recorded(process.pid) or process.ppid() in found
                if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                    found[process.pid] = process
        self._known = set(found.values())
        return list(found.values())

    def end(self, last_call_ns: Callable[[], int]) -> None:
        """The time after a signal is for cleaning up, so it is over once a call begins in it."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signalled = self._signal(number)
            deadline, late_ns = time.monotonic() + GRACE_SECONDS, time.time_ns() + _UNDER_WAY_NS
            # A shell's background jobs ignore Ctrl-C, so only the command itself is given time for that.
            awaited = [self._command] if number == signal.SIGINT else signalled
            while any(map(_is_alive, awaited)) and time.monotonic() < deadline and last_call_ns() < late_ns:
                time.sleep(0.02)
        # One of them may start another between the listing and its signal.
        deadline = time.monotonic() + GRACE_SECONDS
        while self._signal(signal.SIGKILL) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _signal(self, number: int) -> list[psutil.Process]:
        """Our process group also holds whoever started us, so each process is signalled by itself."""
        for process in (members := self.members()):
            with suppress(psutil.Error):
                process.send_signal(number)
        return members


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
