"""A TLS connection whose end no probe sees is closed with its socket, and only where that is sure."""

import pytest

from witty_insight.capture.ebpf.dropped import Dropped
from witty_insight.capture.ebpf.hang_ups import Ending
from witty_insight.capture.ebpf.unprobed_tls import Socket

WRITE, SEALED, LATER_NS = 500, 517, 10**10


def dropped_after(*sockets, now_ns=LATER_NS):
    """Takes the size of each socket's record, and how it ends."""
    dropped, made = Dropped(), [Socket(None, 0, sizes=[size]) for size, _ in sockets]
    dropped.may_carry(made, "connection", WRITE)
    for socket, (_, ending) in zip(made, sockets, strict=True):
        if ending:
            socket.ending = ending
            dropped.closed(socket)
    return set(dropped.take(now_ns))


def test_it_ends_when_the_client_has_closed_every_socket_that_fits():
    sockets = [(SEALED, Ending("client", closed_ns=5)), (SEALED, Ending(closed_ns=9)), (200, None)]
    assert dropped_after(*sockets) == {("connection", 9)}
    assert dropped_after(*sockets, now_ns=10) == set()


@pytest.mark.parametrize(
    "sockets",
    [
        [(SEALED, Ending("server", closed_ns=5))],
        [(SEALED, Ending("client", closed_ns=5)), (SEALED, None)],
        [(200, Ending("client", closed_ns=5))],
    ],
    ids=["the client may still read its buffer", "another socket may carry it", "the socket is another's"],
)
def test_it_stays_open_in_doubt(sockets):
    assert dropped_after(*sockets) == set()
