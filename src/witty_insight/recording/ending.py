"""Ends a command as a user would: with Ctrl-C, and then with SIGTERM."""

import os
import signal
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 3


def end_command(pid: int) -> None:
    """Our process group also holds whoever started us, so each of the command's processes is signalled by itself."""
    try:
        command = psutil.Process(pid)
        family, group = [command, *command.children(recursive=True)], os.getpgid(pid)
    except (psutil.NoSuchProcess, ProcessLookupError):
        return
    for process in family:
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == group:
                process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + GRACE_SECONDS
    while (family := list(filter(_is_alive, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    left = set(family)
    for process in family:
        with suppress(psutil.Error):
            left.update(process.children(recursive=True))
    for process in left:
        with suppress(psutil.Error):
            process.terminate()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
