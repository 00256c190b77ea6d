"""The agreement between `run` and a shell function from `init`, by which the agent runs exactly once.

The function makes an empty file, the ticket, and whoever deletes it starts the agent. So the function can start
the agent itself, however `run` failed. It hides our stderr, and hands us the real one under another number.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from witty_insight.errors import WittyError
from witty_insight.model.printable import printable

STDERR = 7
DECLINED = 75
"""The exit status with which `run` leaves the ticket, having said all that there is to say."""


class Ticket:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def taking(self) -> Iterator[None]:
        """Around the agent's start. If that raises WittyError, the ticket is put back."""
        try:
            self._path.unlink()
        except OSError as error:
            raise WittyError(f"cannot delete {self._path} ({error.strerror})") from None
        try:
            yield
        except WittyError:
            self._path.touch(0o600, exist_ok=False)
            raise

    def say(self, message: str) -> None:
        with suppress(OSError):
            os.write(STDERR, f"witty-insight: {printable(message)}\n".encode(errors="replace"))


def restore_stderr() -> None:
    """For the command's process."""
    os.dup2(STDERR, 2)
    os.close(STDERR)
