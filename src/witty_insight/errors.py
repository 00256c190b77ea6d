"""Failures that the user can act on, and faults of our own."""

import os
import sys

DEBUG_VARIABLE = "WITTY_INSIGHT_DEBUG"


class WittyError(Exception):
    """Shown as one line, with no traceback: the message names the cause and the remedy."""


class StoreError(WittyError):
    """The store cannot be read or written."""


class StoreLocked(StoreError):
    """Another process holds the store's lock, which may pass by itself."""


class Unwritable(StoreError):
    """The store's disk is full or read-only, or the store is somebody else's."""


class DiskFull(Unwritable):
    pass


_switches: set[str] = set()


def start_debugging() -> None:
    """For this process only: `run` must not change its command's environment."""
    _switches.add(DEBUG_VARIABLE)


def is_debugging() -> bool:
    return DEBUG_VARIABLE in _switches or os.environ.get(DEBUG_VARIABLE, "") not in ("", "0")


def fault(error: BaseException) -> str:
    """The name of a fault of our own, for a note. When debugging, this also prints where it arose.

    Its message is left out, since that may quote recorded text that has not been redacted yet.
    """
    if is_debugging():
        import traceback

        frames = "".join(traceback.format_tb(error.__traceback__))
        print(f"Traceback (most recent call last):\n{frames}{type(error).__name__}", file=sys.stderr)
    return type(error).__name__


class Superseded(WittyError):
    """Another release has derived the store since this process opened it."""
