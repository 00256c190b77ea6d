"""Makes Linux namespaces, with privilege or without."""

import ctypes
import os
from pathlib import Path

MOUNTS, NETWORK, _USERS = 0x20000, 0x40000000, 0x10000000
_PR_SET_DUMPABLE = 4


def unshare(kind: int) -> bool:
    """Moves this process into a new namespace. Returns whether that took one for users too. Raises OSError."""
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()
    if libc.unshare(kind) == 0:
        return False
    checked(libc.unshare(_USERS | kind))
    # A process that has given up root may not write its own files in /proc.
    libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(1))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    return True


def checked(result: int) -> int:
    """Raises OSError if a system call has failed."""
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
