"""A TLS connection has no known socket, so a side is named only if all that may carry it agree."""

from witty_insight.capture.ebpf import records
from witty_insight.capture.ebpf.decode import Decoder
from witty_insight.capture.ebpf.records import BY_ALERT, BY_SERVER, CLOSED, OPENED, RECEIVED, SENT
from witty_insight.model.stream import HungUp

TLS, SOCKET, RIVAL = 1, 2, 3
ASKED = [(SOCKET, OPENED), (RIVAL, OPENED), (TLS, SENT, b"ask")]


def sides(*moves):
    """Each move is a handle and a kind, and then its bytes or the flags of a sign."""
    batch = b""
    for at_ns, (handle, kind, *more) in enumerate(moves, 1):
        data = more[0] if kind in (SENT, RECEIVED) else b""
        flags = (handle != TLS) * records.SEALED | (more[0] | records.STILL_OPEN if more and not data else 0)
        identity = records.IDENTITY.pack(1, handle, 77, 0)
        batch += records.RECORD.pack(identity, 0, 0, 0, 0, at_ns, kind, flags, len(data)) + data
    return [event.side for event in Decoder(0).decode(batch) if isinstance(event, HungUp)]


def test_sockets_that_disagree_leave_the_side_unknown():
    assert sides(*ASKED, (TLS, CLOSED)) == ["client"]
    assert sides(*ASKED, (SOCKET, CLOSED, BY_SERVER), (TLS, CLOSED)) == []
    assert sides(*ASKED, (SOCKET, CLOSED, BY_SERVER), (RIVAL, CLOSED, BY_SERVER), (TLS, CLOSED)) == ["server"]


def test_a_socket_that_closed_while_the_connection_went_on_does_not_count():
    ended = [(RIVAL, CLOSED, BY_SERVER), (RIVAL, CLOSED)]
    assert sides(*ASKED, *ended, (TLS, RECEIVED, b"more"), (TLS, CLOSED)) == ["client"]


def test_two_bytes_of_data_are_no_alert():
    alerted = [(SOCKET, OPENED), (TLS, SENT, b"ask"), (SOCKET, CLOSED, BY_SERVER | BY_ALERT)]
    assert sides(*alerted, (TLS, RECEIVED, b"what came before it"), (TLS, CLOSED)) == ["server"]
    assert sides(*alerted, (TLS, RECEIVED, b"\r\n"), (TLS, CLOSED)) == ["client"]


def test_without_a_socket_the_side_is_unknown():
    assert sides((TLS, SENT, b"ask"), (TLS, CLOSED)) == []
