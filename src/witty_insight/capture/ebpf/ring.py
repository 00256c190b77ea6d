"""Reads a BPF ring buffer through its memory mapping, which is far cheaper than a libbpf callback per record."""

import mmap
import os
import struct
import sys
from collections.abc import Iterator

from witty_insight.capture.ebpf.records import RECORD, Head

_PAGE, _SLOT_SIZE = mmap.PAGESIZE, 8
_SLOT_AND_HEAD = struct.Struct(f"=I4x{RECORD.format[1:]}")
_PAYLOAD_AT = _SLOT_AND_HEAD.size
_BUSY = 1 << 31
_DISCARDED = 1 << 30


class Ring:
    def __init__(self, fd: int, size: int) -> None:
        self._size = size
        # The kernel maps the data twice in a row, so that a record which wraps reads as one piece.
        self._data = mmap.mmap(fd, _PAGE + 2 * size, prot=mmap.PROT_READ, offset=_PAGE)
        # Typed views, because each position must be read and written in one access.
        self._consumed = memoryview(mmap.mmap(fd, _PAGE)).cast("Q")
        self._produced = memoryview(self._data).cast("Q")

    @property
    def produced(self) -> int:
        """It grows with each record."""
        return self._produced[0]

    def drain(self, room: int = sys.maxsize) -> Iterator[tuple[Head, bytes]]:
        """Yields the head and the payload of each waiting record, until `room` is used up."""
        data, consumed, size, read = self._data, self._consumed, self._size, _SLOT_AND_HEAD.unpack_from
        position = consumed[0]
        end = min(self._produced[0], position + room)
        while position < end:
            at = _PAGE + position % size
            fields = read(data, at)
            if (slot := fields[0]) & _BUSY:
                os.sched_yield()  # A probe is filling it in, and may be waiting for this CPU.
                continue
            if not slot & _DISCARDED:
                yield fields[1:], data[at + _PAYLOAD_AT : at + _PAYLOAD_AT + fields[-1]]
            consumed[0] = position = position + _SLOT_SIZE + ((slot & ~_DISCARDED) + 7 & ~7)
