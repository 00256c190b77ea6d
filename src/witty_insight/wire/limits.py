"""The bound of every buffer. Past one, a recording is cut and marked, never refused."""

from msgspec import Struct

MIB = 1 << 20


class ParserLimits(Struct, frozen=True, kw_only=True):
    head_bytes: int = 256 << 10
    """The limit for a start line, a block of headers, or a line of chunk framing."""
    body_bytes: int = 128 * MIB
    """The limit for one body, both as it was sent and as it is decompressed."""
    buffered_bytes: int = 512 * MIB
    """The limit for the bodies of all unfinished exchanges together."""
    unanswered_requests: int = 128
    """The most requests that may wait on one HTTP/1 connection or WebSocket."""
    streams: int = 1024
    """The most streams that may be open at once on one HTTP/2 connection."""
    connections: int = 16_384
