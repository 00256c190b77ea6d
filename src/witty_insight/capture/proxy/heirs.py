"""Finds the processes that inherited the proxy's address, even those that left the command's process tree."""

import os
from collections.abc import Iterator

import psutil


class Heirs:
    def __init__(self, command_pid: int, password: str) -> None:
        self._command = self._latest = psutil.Process(command_pid)
        self._since = self._command.create_time()
        self._password = password

    def __iter__(self) -> Iterator[psutil.Process]:
        """Yields the processes that are known to have the address."""
        return (process for process in psutil.process_iter() if self._has_address(process, in_doubt=False))

    def __contains__(self, pid: int) -> bool:
        try:
            return self._has_address(psutil.Process(pid), in_doubt=False)
        except psutil.NoSuchProcess:
            return False

    def may_remain(self) -> bool:
        for group in ([self._command, self._latest], psutil.process_iter()):
            for process in group:
                if self._has_address(process, in_doubt=True):
                    self._latest = process
                    return True
        return False

    def _has_address(self, process: psutil.Process, *, in_doubt: bool) -> bool:
        """`in_doubt` is the answer for a process that hides its environment or has written its title over it."""
        try:
            if process.create_time() < self._since or process.uids().real != os.getuid():
                return False
            # Zombies and the kernel's threads have no command line.
            if not process.is_running() or not process.cmdline():
                return False
        except psutil.Error:
            return False
        if process == self._command:
            return True
        try:
            values = process.environ().values()
        except psutil.AccessDenied:
            return in_doubt
        except (psutil.Error, OSError):
            return False
        return any(self._password in value for value in values) if values else in_doubt
