"""The frames that the recorder has yet to read.

They wait in the loader, so that the ring is drained however long the recorder spends on parsing and storing. A
thread of the recorder could not do that: it would wait for the interpreter's lock during every long parse.
"""

import contextlib
import os
from collections import deque

from witty_insight.capture.ebpf.records import FRAME, FrameKind

BACKLOG_BYTES = 256 << 20
"""Past this, records stay in the ring, and the kernel counts what it then drops."""


class Backlog:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._parts: deque[memoryview] = deque()
        self._size = 0

    @property
    def room(self) -> int:
        return BACKLOG_BYTES - self._size

    def add(self, frame: FrameKind, payload: bytes | bytearray = b"") -> None:
        """Queues a frame, even if the backlog is full. The payload is not copied."""
        self._parts += (memoryview(FRAME.pack(frame, len(payload))), memoryview(payload))
        self._size += FRAME.size + len(payload)

    def write_some(self) -> None:
        """Writes as much as the pipe takes without blocking."""
        with contextlib.suppress(BlockingIOError):
            while self._parts:
                written = os.write(self._fd, self._parts[0])
                self._size -= written
                if rest := self._parts.popleft()[written:]:
                    self._parts.appendleft(rest)
                    return

    def write_all(self) -> None:
        os.set_blocking(self._fd, True)
        while self._parts:
            self.write_some()
