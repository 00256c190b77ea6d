"""The events of a connection as eBPF or the proxy saw them, before any protocol is parsed."""

from typing import Literal

from msgspec import Struct

from witty_insight.model.exchange import Process, Side


class Opened(Struct, frozen=True, gc=False):
    """The start of a connection. It comes before any other event of that connection."""

    connection: int
    process: Process | None
    tls: bool
    recorded_through: Literal["proxy"] | None = None


class Chunk(Struct, frozen=True, gc=False):
    """The next bytes of one direction. `sent` is true for what the recorded process wrote."""

    connection: int
    sent: bool
    data: bytes
    at_ns: int


class Gap(Struct, frozen=True, gc=False):
    """Bytes of one direction that went by unseen."""

    connection: int
    sent: bool
    size: int
    at_ns: int
    skipped: bool = False
    """True if the bytes were left out on purpose, since their exchange is no model call. They are then no loss."""


class HungUp(Struct, frozen=True, gc=False):
    """One side began to end the connection, and only the first to do so counts. Bytes may still follow."""

    connection: int
    side: Side
    at_ns: int


class Closed(Struct, frozen=True, gc=False):
    connection: int
    at_ns: int


Event = Opened | Chunk | Gap | HungUp | Closed
