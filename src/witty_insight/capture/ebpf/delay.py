"""The loader's side of bpf/delay.h, which keeps a TLS handshake back until its process has its probes."""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from witty_insight.capture.ebpf.cgroups import cgroup_of, way_to
from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.errors import WittyError

_PULSE_SECONDS = 0.2
_PIDFD_GETFD = 438
_TCP, _CORK = 6, 3


def delay_handshakes(bpf: BpfObject, pids: Sequence[int], cgroups: Sequence[Path]) -> bool:
    """Delays the scope's handshakes until the loader exits. Returns False if that is impossible.

    The program goes on the topmost cgroup above these processes and cgroups, since a process may move and a cgroup
    may be made anew.
    """
    try:
        tops = {way_to(cgroup)[0] for cgroup in (*cgroups, *map(cgroup_of, pids))}
        for top in tops:
            bpf.attach_to_cgroup("on_packet", top)
    except (OSError, WittyError):  # A connection that then comes before its probes is reported.
        return False
    return bool(tops)


class Pulse:
    """Shows the kernel that the loader is alive, so that handshakes go on waiting for it."""

    def __init__(self, bpf: BpfObject) -> None:
        self._silence, self._is_needed = bpf.map("silence"), threading.Event()

    def run(self) -> NoReturn:
        while True:
            self._is_needed.wait()
            self._silence.set(bytes(4), bytes(8))
            time.sleep(_PULSE_SECONDS)

    def beat_while(self, is_needed: bool) -> None:
        if is_needed:
            self._is_needed.set()
        else:
            self._is_needed.clear()
            self._silence.set(bytes(4), bytes(8))


def hasten(pid: int, fd: int) -> None:
    """Makes a process's socket send its delayed packet now, instead of at TCP's next retry.

    Uncorking a socket that is not corked has that effect, and no other.
    """
    libc = ctypes.CDLL(None)
    with contextlib.suppress(OSError):
        process = os.pidfd_open(pid)
        socket = libc.syscall(_PIDFD_GETFD, process, fd, 0)
        os.close(process)
        corked, size = ctypes.c_int(), ctypes.c_int(4)
        failed = libc.getsockopt(socket, _TCP, _CORK, ctypes.byref(corked), ctypes.byref(size))
        if not (failed or corked):
            libc.setsockopt(socket, _TCP, _CORK, ctypes.byref(corked), size)
        os.close(socket)
