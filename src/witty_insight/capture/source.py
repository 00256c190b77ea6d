"""What a recorder needs of a live capture, whichever kind it is."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, Protocol

from witty_insight.model.exchange import Annotation
from witty_insight.model.stream import Event


class Batch(NamedTuple):
    events: list[Event]
    annotations: list[Annotation]
    environments: Sequence[bytes] = ()
    """Of the programs that started, with a NUL after each variable. They show secrets, and are never stored."""
    is_mark: bool = False
    """Whether this answers `Source.mark`."""


class Source(Protocol):
    has_effects: bool
    """Whether its batches hold what processes did to the machine."""

    def batches(self, idle_seconds: Callable[[], float]) -> Generator[Batch, None, None]:
        """Yields all that was captured before `stop`. A batch, if only an empty one, comes every `idle_seconds()`."""

    def stop(self, status: int | None = None) -> None:
        """Ends the capture. `status` is the command's wait status. Any thread may call this."""

    def mark(self, status: int) -> None:
        """The command has ended, but the capture goes on. A batch with `is_mark` follows all that was captured so
        far. Any thread may call this.
        """

    def survivors(self) -> list[int]:
        """The pids of the recorded processes that outlive the command. Any thread may call this."""

    def includes(self, pid: int) -> bool:
        """Whether the process is being recorded, or was a moment ago. Any thread may call this."""

    def remarks(self) -> list[str]:
        """One sentence for each thing that may have been missed."""

    def why_no_calls(self) -> str | None:
        """The likeliest reason why no call was seen, or None if traffic was read."""
