"""Makes folders read-only for a process and its descendants. Linux can do so from version 5.12.

It takes a mount namespace. Landlock could only forbid a folder together with new files in each one above it,
such as the home and /tmp, which agents need.
"""

import ctypes
import os
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from witty_insight.replay.namespaces import MOUNTS, checked, unshare

_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_SET_ATTRIBUTES, _FROM_WORKING_FOLDER, _WITH_INNER_MOUNTS, _READ_ONLY = 442, -100, 0x8000, 1
_TRIAL = f"import sys; from {__name__} import protect; protect(sys.argv[1:])"


def can_protect(folders: Sequence[str]) -> bool:
    trial = [sys.executable, "-P", "-c", _TRIAL, *folders]
    return sys.platform == "linux" and subprocess.run(trial, input=b"", capture_output=True).returncode == 0


def protect(folders: Sequence[str]) -> None:
    """The working folder stays writable, even if it is inside one of them. Raises OSError."""
    here = Path.cwd()
    unshare(MOUNTS)
    # Otherwise our mounts would spread to the rest of the machine.
    _mount(b"/", _SLAVE)
    for folder in map(os.fsencode, folders):
        _mount(folder, _BIND)
        _change(folder, _WITH_INNER_MOUNTS, add=_READ_ONLY)
    if any(map(here.is_relative_to, folders)):
        _mount(bytes(here), _BIND)
        _change(bytes(here), 0, remove=_READ_ONLY)
        os.chdir(here)


def _mount(folder: bytes, how: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    checked(libc.mount(folder, folder, None, ctypes.c_ulong(how | _RECURSIVE), None))


def _change(mount: bytes, flags: int, add: int = 0, remove: int = 0) -> None:
    libc, change = ctypes.CDLL(None, use_errno=True), struct.pack("QQ16x", add, remove)
    size = ctypes.c_size_t(len(change))
    checked(libc.syscall(_SET_ATTRIBUTES, _FROM_WORKING_FOLDER, mount, flags, change, size))
