"""The interface of a parser, and the state that the parsers of all connections share."""

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from witty_insight.model.exchange import Exchange, Miss, Process, Side
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.limits import ParserLimits

Wanted = Callable[[str, str], bool]
"""Says from a request's method and URL whether to keep its exchange."""

RECORD_AGAIN = "record again, from the agent's start and with less load on the machine"


class Parser(Protocol):
    """Parses one protocol on one connection, and adds its exchanges to `Context.finished`."""

    def feed(self, chunk: Chunk) -> None: ...

    def skip(self, gap: Gap) -> None: ...

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        """`fault` is given when the capture, not a peer, ends the connection. `closed_by` hung up first."""


class Context:
    """Holds which exchanges to keep, the buffer space left, which processes serve calls, and the results."""

    def __init__(self, wanted: Wanted, limits: ParserLimits) -> None:
        self.wanted = wanted
        self.limits = limits
        self.room = limits.buffered_bytes
        self.finished: list[Exchange] = []
        self.misses: list[Miss] = []
        self.asking: set[Process | None] = set()
        """The processes that have begun what may be a model call."""
        self._serving: Counter[int] = Counter()

    def miss(self, opened: Opened, at_ns: int, what: str, remedy: str = RECORD_AGAIN) -> None:
        note = f"{what}, so a model call may be missing; {remedy}."
        self.misses.append(Miss(at_ns=at_ns, process=opened.process, note=note))

    def miss_request(self, opened: Opened, at_ns: int, hostname: str) -> None:
        self.miss(opened, at_ns, f"The head of a request to {hostname or 'an unknown host'} was not captured")

    def count_serving(self, process: Process | None, change: int) -> None:
        """Counts the possible calls that a process has received as a server and has not begun to answer."""
        if process:
            self._serving[process.pid] += change
            if not self._serving[process.pid]:
                del self._serving[process.pid]

    def is_serving(self, process: Process | None) -> bool:
        return process is not None and process.pid in self._serving
