"""Finds the TLS connections that a client has dropped, though no probe said so.

In a stripped library, a connection's end shows only when its address is used again or its process ends. A daemon may
do neither for days, and a response that it did not read to the last byte would wait that long to be stored.
"""

from collections import deque
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from witty_insight.capture.ebpf.unprobed_tls import Socket

_WAIT_NS = 500_000_000
"""For another thread's report of the last bytes."""

_Connection = TypeVar("_Connection")


class _Carriers(NamedTuple):
    sockets: list[Socket]
    """Those that may carry the connection."""
    first_write: int
    """Its size."""


class Dropped(Generic[_Connection]):
    def __init__(self) -> None:
        self._carried: dict[Socket, list[tuple[_Connection, _Carriers]]] = {}
        self._closed: deque[Socket] = deque()

    def may_carry(self, sockets: list[Socket], connection: _Connection, first_write: int) -> None:
        for socket in sockets:
            if not socket.ending.is_closed:
                self._carried.setdefault(socket, []).append((connection, _Carriers(sockets, first_write)))

    def closed(self, socket: Socket) -> None:
        if socket in self._carried:
            self._closed.append(socket)

    def take(self, now_ns: float) -> Iterator[tuple[_Connection, int]]:
        """Each connection whose possible sockets were all closed by the client, with the time of that.

        After a server's close, a client may still read what it has buffered.
        """
        while self._closed and self._closed[0].ending.closed_ns + _WAIT_NS < now_ns:
            for connection, (sockets, first_write) in self._carried.pop(self._closed.popleft()):
                endings = [socket.ending for socket in sockets if socket.may_have_sealed(first_write)]
                if endings and all(ending.is_closed and ending.side != "server" for ending in endings):
                    yield connection, int(max(ending.closed_ns for ending in endings))
