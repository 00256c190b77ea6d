"""Finds out whether seccomp filters see the system call by which a return probe enters the kernel.

On x86-64 from Linux 6.11, a function with a return probe returns into code that makes the system call `uretprobe`.
A filter that refuses it crashes the process, in our scope or not. Kernel commit cf6cb56ef244 exempts the call.

The test needs no probe and no privilege. A child refuses itself the call, and then makes it. If the call gets
through all the same, the kernel answers with SIGILL, since it did not come from a probe.
"""

import contextlib
import ctypes
import errno
import os
import signal
import struct

CALL = 335
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
_INSTRUCTION = struct.Struct("=HBBI")
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_FAIL, _ALLOW = 0x50000, 0x7FFF0000


def is_filtered() -> bool:
    """Whether a filter can refuse the call. In doubt it says yes, as when an inherited filter kills the child."""
    # The answer comes through a pipe, since an exit status is lost where SIGCHLD is ignored.
    answer, answering = os.pipe()
    if not (child := os.fork()):
        try:
            if _passes_a_filter():
                os.write(answering, b"passes")
        finally:
            os._exit(0)
    os.close(answering)
    with os.fdopen(answer, "rb") as pipe:
        passes = pipe.read()
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    return not passes


def refuse(call: int) -> bool:
    """Gives this thread a filter that fails one system call. Returns False if the kernel has no filters."""
    code = b"".join(
        _INSTRUCTION.pack(*instruction)
        for instruction in (
            (_LOAD, 0, 0, 0),
            (_IF_EQUAL, 0, 1, call),
            (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
            (_RETURN, 0, 0, _ALLOW),
        )
    )
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // _INSTRUCTION.size, ctypes.addressof(buffer))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if not libc.prctl(_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), program):
        return True
    if (error := ctypes.get_errno()) == errno.EINVAL:
        return False
    raise OSError(error, os.strerror(error))


def _passes_a_filter() -> bool:
    if not refuse(CALL):
        return True
    signals: list[int] = []
    signal.signal(signal.SIGILL, lambda number, _: signals.append(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGILL])
    ctypes.CDLL(None).syscall(ctypes.c_long(CALL))
    signal.pthread_sigmask(signal.SIG_BLOCK, [])  # Runs the handlers that are due.
    return bool(signals)
