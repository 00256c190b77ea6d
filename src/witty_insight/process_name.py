"""Gives our processes names of their own, so that an agent that stops "all python" does not hit them.

The loader can import nothing but the standard library, so this does without setproctitle.
"""

import ctypes
import os
import sys
from contextlib import suppress

_PR_SET_NAME = 15
_ARGUMENTS = slice(45, 47)
"""Where /proc/PID/stat, counted from after the name, has the addresses of the command line's start and end."""


def set_process_name(name: str) -> None:
    """On Linux, `name` becomes the command line, and its first word the process's name, of up to 15 bytes.

    Call it in the main thread. `sys.argv` and the environment stay as they are, and the command line cannot grow.
    """
    if sys.platform != "linux":
        return
    title = os.fsencode(name)
    ctypes.CDLL(None).prctl(_PR_SET_NAME, title.split()[0], 0, 0, 0)
    with suppress(OSError), open("/proc/self/stat", "rb") as status:  # noqa: PTH123 - pathlib is slow to import
        start, end = map(int, status.read().rpartition(b")")[2].split()[_ARGUMENTS])
        if room := end - start:
            ctypes.memmove(start, title[: room - 1].ljust(room, b"\0"), room)
