"""Reads what a TLS client's first bytes show without any key: the server's name and the sizes of records."""

from collections.abc import Iterator

_HANDSHAKE, _ENCRYPTED = 22, 23
_SERVER_NAME = 0
_RANDOM = slice(6, 38)


def _records(stream: bytes, kind: int) -> Iterator[tuple[int, bytes]]:
    """Yields the stated length of each record of a kind, with as much of its content as was captured."""
    at = 0
    while at + 5 <= len(stream):
        size = int.from_bytes(stream[at + 3 : at + 5])
        if stream[at] == kind:
            yield size, stream[at + 5 : at + 5 + size]
        at += 5 + size


def _hello(stream: bytes) -> bytes:
    return b"".join(part for _, part in _records(stream, _HANDSHAKE))


def _field(data: bytes, width: int) -> tuple[bytes, bytes]:
    """Splits off a field that starts with its length in `width` bytes. Returns the field and the rest."""
    end = width + int.from_bytes(data[:width])
    return data[width:end], data[end:]


def is_whole_hello(stream: bytes) -> bool:
    hello = _hello(stream) if stream[0] == _HANDSHAKE else b""
    return len(hello) >= 4 + int.from_bytes(hello[1:4])


def client_random(stream: bytes) -> bytes:
    return _hello(stream)[_RANDOM]


def server_name(stream: bytes) -> str:
    """The server's name in the ClientHello, or an empty string if it has none."""
    rest = _hello(stream)[_RANDOM.stop :]
    for width in (1, 2, 1):  # The session id, the cipher suites and the compression methods.
        _, rest = _field(rest, width)
    extensions, _ = _field(rest, 2)
    while extensions:
        kind = int.from_bytes(extensions[:2])
        value, extensions = _field(extensions[2:], 2)
        if kind == _SERVER_NAME:
            return _field(value[3:], 2)[0][:255].decode(errors="replace")
    return ""


def encrypted_sizes(stream: bytes) -> list[int]:
    """The sizes of the encrypted records. In TLS 1.3, the end of the handshake and alerts are among them."""
    return [size for size, _ in _records(stream, _ENCRYPTED)]
