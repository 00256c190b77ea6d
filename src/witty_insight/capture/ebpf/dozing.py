"""Lets the loader's threads sleep long while nothing in the scope happens."""

import struct
import time

from witty_insight.capture.ebpf.libbpf import BpfObject
from witty_insight.capture.ebpf.ring import Ring

TICK_SECONDS = 0.1
"""How often a busy ring is read. A wake-up for each record would cost the agent more than the probe does."""
_QUIET_SECONDS = 2
_DOZE_SECONDS = 3
_WORD = struct.Struct("=I")
_READERS = ("ring", "questions")
"""In the order of `enum reader` in bpf/output.h."""
_FORCE_WAKEUP = 2


class Dozing:
    """The pace of one ring's reader. After a quiet while, the kernel is told to wake it at the next record."""

    def __init__(self, bpf: BpfObject, name: str, ring: Ring) -> None:
        self._wakeups, self._key, self._ring = bpf.map("wakeups"), _WORD.pack(_READERS.index(name)), ring
        self._produced, self._busy_at = ring.produced, time.monotonic()
        self.is_dozing = False

    def seconds(self, *, is_busy: bool) -> float:
        """How long the reader may wait now."""
        now, produced = time.monotonic(), self._ring.produced
        if is_busy or produced != self._produced:
            self._produced, self._busy_at = produced, now
        if self.is_dozing == (now > self._busy_at + _QUIET_SECONDS):
            return _DOZE_SECONDS if self.is_dozing else TICK_SECONDS
        self.is_dozing = not self.is_dozing
        self._wakeups.set(self._key, _WORD.pack(_FORCE_WAKEUP * self.is_dozing))
        # A record that is on its way has not seen the change, and one more tick finds it.
        return TICK_SECONDS
