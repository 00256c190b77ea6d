"""Forbids a process and its descendants to connect to some TCP ports. Linux can do so from version 6.7."""

import ctypes
import os
import struct
import sys
from collections.abc import Collection

from witty_insight.replay.namespaces import checked

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _FIRST_VERSION_WITH_PORTS = 1, 4
_PORT_RULE, _CONNECT = 2, 1 << 1
_PR_SET_NO_NEW_PRIVS = 38


def is_usable() -> bool:
    if sys.platform != "linux":
        return False
    return bool(
        ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) >= _FIRST_VERSION_WITH_PORTS
    )


def forbid_ports(ports: Collection[int]) -> None:
    """Raises OSError. Landlock has only rules that allow, so each other port gets one."""
    libc = ctypes.CDLL(None, use_errno=True)
    handled, rule = struct.pack("QQ", 0, _CONNECT), struct.Struct("QQ").pack
    ruleset = checked(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    for port in range(1 << 16):
        if port not in ports:
            checked(libc.syscall(_ADD_RULE, ruleset, _PORT_RULE, rule(_CONNECT, port), 0))
    if libc.syscall(_RESTRICT_SELF, ruleset, 0):
        # Anybody but root must first give up the use of programs such as sudo.
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
