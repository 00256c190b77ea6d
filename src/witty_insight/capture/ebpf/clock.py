"""The clock that stamps the kernel's records."""

import time
from functools import cache
from pathlib import Path


def since_boot_ns() -> int:
    """A time namespace shifts a process's clock, but not that of a BPF program."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) - _shift_ns()


@cache
def _shift_ns() -> int:
    try:
        words = Path("/proc/self/timens_offsets").read_text().split()
    except FileNotFoundError:  # The kernel has no time namespaces.
        return 0
    at = words.index("boottime")
    return int(words[at + 1]) * 10**9 + int(words[at + 2])
