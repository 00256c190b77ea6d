"""What a recorder needs of a live capture, whichever kind it is."""

from collections.abc import Generator
from typing import NamedTuple, Protocol

from witty_insight.model.exchange import Annotation
from witty_insight.model.stream import Event


class Batch(NamedTuple):
    events: list[Event]
    annotations: list[Annotation]


class Source(Protocol):
    def batches(self, idle_seconds: float) -> Generator[Batch, None, None]:
        """All from before `stop`, with a batch, if only an empty one, every `idle_seconds`."""

    def stop(self, status: int | None = None) -> None:
        """Takes the wait status of the recorded command. May be called from any thread."""

    def includes(self, pid: int) -> bool:
        """Whether the batches so far show it to be recorded, now or a moment ago. May be called from any thread."""

    def remarks(self) -> list[str]:
        """What may have been missed, a sentence each."""

    def why_no_calls(self) -> str | None:
        """The likeliest reason, unless traffic was read."""
