"""The clock that stamps the kernel's records."""

import time
from functools import cache
from pathlib import Path


def since_boot_ns() -> int:
    """The time since boot as a BPF program sees it, without the shift of our time namespace."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) - _shift_ns()


@cache
def _shift_ns() -> int:
    try:
        words = Path("/proc/self/timens_offsets").read_text().split()
    except FileNotFoundError:  # The kernel has no time namespaces.
        return 0
    at = words.index("boottime")
    return int(words[at + 1]) * 10**9 + int(words[at + 2])
