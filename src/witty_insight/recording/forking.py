"""A fork that outlives its terminal."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def fork_into_background(prepare: Callable[[], None]) -> int:
    """Like `os.fork`, but it returns only once the fork holds no terminal or inherited file, and has prepared."""
    ready, tell_ready = os.pipe()
    if pid := os.fork():
        os.close(tell_ready)
        os.read(ready, 1)
        os.close(ready)
        return pid
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
        with suppress(OSError):  # That of the listing is closed by now.
            if os.get_inheritable(number):  # Those that Python opens are not.
                os.dup2(nowhere, number)
    prepare()
    for number in (nowhere, ready, tell_ready):
        os.close(number)
    return 0
