"""Takes the events of all connections, and returns their exchanges."""

from collections import OrderedDict

from witty_insight import errors
from witty_insight.model.exchange import Exchange, Miss, Process
from witty_insight.model.stream import Chunk, Closed, Event, Gap, HungUp, Opened
from witty_insight.wire.connection import Connection
from witty_insight.wire.context import Context, Wanted
from witty_insight.wire.limits import ParserLimits


class Traffic:
    """Gives the exchanges in which a recorded process is the client, each as soon as its response ends.

    `wanted(method, url)` says whether to keep an exchange; the bodies of others are never buffered.
    """

    def __init__(self, wanted: Wanted, limits: ParserLimits | None = None) -> None:
        self._context = Context(wanted, limits or ParserLimits())
        self._connections: OrderedDict[int, Connection] = OrderedDict()
        """The open connections, with the one that has been idle longest first."""
        self._latest_ns = 0
        self.lost_bytes = 0
        """The size of all gaps, except those that were skipped on purpose."""

    def feed(self, event: Event) -> list[Exchange]:
        try:
            self._apply(event)
        except Exception as error:
            # A fault in a parser costs what was under way on its connection, and nothing else.
            failed = self._connections.pop(event.connection)
            self._miss(failed, error)
            self._close(failed, self._latest_ns, "was not followed to its end, as its parser failed")
            self._open(failed.opened)
        return self._take()

    def _apply(self, event: Event) -> None:
        match event:
            case Chunk():
                self._connection(event).feed(event)
            case Gap() if event.size:
                self.lost_bytes += 0 if event.skipped else event.size
                self._connection(event).skip(event)
            case Opened():
                self._open(event)
            case HungUp():
                if connection := self._connections.get(event.connection):
                    connection.first_to_hang_up = connection.first_to_hang_up or event.side
            case Closed():
                if connection := self._connections.pop(event.connection, None):
                    self._close(connection, event.at_ns)

    def take_misses(self) -> list[Miss]:
        """Takes the misses since the last call. Some come to light only when their connection closes."""
        misses, self._context.misses = self._context.misses, []
        return misses

    def take_asking(self) -> set[Process | None]:
        """Takes the processes that have begun a request since the last call."""
        asking, self._context.asking = self._context.asking, set()
        return asking

    def close(self, at_ns: int, *, cut: bool = False) -> list[Exchange]:
        """Ends every connection. `cut` says that the recording ended while the processes went on."""
        for connection in self._connections.values():
            self._close(
                connection, at_ns, "was not followed to its end, as the recording ended" if cut else None
            )
        self._connections.clear()
        return self._take()

    def _connection(self, event: Chunk | Gap) -> Connection:
        self._latest_ns = event.at_ns
        if event.connection not in self._connections:
            # The connection was dropped at the limit, so it is now joined midway.
            self._open(Opened(event.connection, process=None, tls=True))
        self._connections.move_to_end(event.connection)
        return self._connections[event.connection]

    def _open(self, opened: Opened) -> None:
        if earlier := self._connections.pop(opened.connection, None):
            self._close(earlier, self._latest_ns)
        if len(self._connections) >= self._context.limits.connections:
            _, idlest = self._connections.popitem(last=False)
            self._close(
                idlest, self._latest_ns, "was not followed to its end, as too many connections were open"
            )
        self._connections[opened.connection] = Connection(self._context, opened)

    def _close(self, connection: Connection, at_ns: int, fault: str | None = None) -> None:
        try:
            connection.close(at_ns, fault, connection.first_to_hang_up)
        except Exception as error:
            self._miss(connection, error)

    def _miss(self, connection: Connection, error: Exception) -> None:
        what = f"The parser failed on a connection ({errors.fault(error)})"
        self._context.miss(connection.opened, self._latest_ns, what, "please report this")

    def _take(self) -> list[Exchange]:
        finished, self._context.finished = self._context.finished, []
        return finished
