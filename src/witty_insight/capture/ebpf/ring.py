"""Reads a BPF ring buffer through its memory mapping, which is far cheaper than a libbpf callback per record."""

import mmap
import os
import struct
import sys
from collections.abc import Iterator

from witty_insight.capture.ebpf.records import RECORD

_SLOT = struct.Struct("=I4x")
_BUSY = 1 << 31
_DISCARDED = 1 << 30
_KIND_AND_SIZE = struct.Struct(f"={RECORD.size - 8}xH2xI")


class Ring:
    def __init__(self, fd: int, size: int) -> None:
        self._size = size
        page = mmap.PAGESIZE
        # The kernel maps the data twice in a row, so that a record which wraps reads as one piece.
        self._data = mmap.mmap(fd, page + 2 * size, prot=mmap.PROT_READ, offset=page)
        # Typed views, because each position must be read and written in one access.
        self._consumed = memoryview(mmap.mmap(fd, page)).cast("Q")
        self._produced = memoryview(self._data).cast("Q")

    def drain(self, room: int = sys.maxsize) -> Iterator[tuple[int, memoryview]]:
        """Yields the kind and bytes of each waiting record, without its padding, until `room` is used up.

        The kernel may overwrite a record once the next is asked for.
        """
        data, position = memoryview(self._data), self._consumed[0]
        end = min(self._produced[0], position + room)
        while position < end:
            at = mmap.PAGESIZE + position % self._size
            (slot,) = _SLOT.unpack_from(data, at)
            if slot & _BUSY:
                os.sched_yield()  # A probe is filling it in, and may be waiting for this CPU.
                continue
            at += _SLOT.size
            if not slot & _DISCARDED:
                kind, size = _KIND_AND_SIZE.unpack_from(data, at)
                yield kind, data[at : at + RECORD.size + size]
            position += _SLOT.size + ((slot & ~_DISCARDED) + 7 & ~7)
            self._consumed[0] = position
