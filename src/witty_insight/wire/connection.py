"""Chooses the reader for a connection from its first bytes, and again after an upgrade or in a tunnel."""

import re

from witty_insight.model.exchange import header
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.context import Desk, Reader
from witty_insight.wire.http1 import Http1, Switch
from witty_insight.wire.http1_framing import METHODS, REQUEST_LINE
from witty_insight.wire.http2 import Http2, Http2Serving
from witty_insight.wire.http2_frames import PREFACE, are_frames
from witty_insight.wire.pending_exchange import Draft
from witty_insight.wire.server_side import Serving
from witty_insight.wire.websocket import WebSocket
from witty_insight.wire.websocket_frames import is_text_frame

_OPENING_BYTES = 8
_REQUEST_OPENINGS = tuple(method + b" " for method in METHODS)
_HTTP2_OPENING = PREFACE[:_OPENING_BYTES]
_TLS_OPENING = b"\x16\x03"
_DEEPEST_TUNNEL = 4
_SIGN_OF_CALL = re.compile(rb'data: ?\{|"(?:model|messages|choices|candidates|delta|usage)" ?:')
# Less than this before the first request is a greeting, such as that of SOCKS.
_SHORTEST_EXCHANGE = 300


class Connection:
    def __init__(self, desk: Desk, opened: Opened, depth: int = 0) -> None:
        self._desk = desk
        self.opened = opened
        self._depth = depth
        self._opening: list[Chunk] | None = []
        """None once the choice is made."""
        self._reader: Reader | None = None

    def feed(self, chunk: Chunk) -> None:
        if self._reader:
            self._reader.feed(chunk)
        elif self._opening is not None and chunk.data:
            self._opening.append(chunk)
            if sum(len(held.data) for held in self._opening if held.sent == chunk.sent) >= _OPENING_BYTES:
                self._choose()

    def skip(self, gap: Gap) -> None:
        self._choose()
        if self._reader:
            self._reader.skip(gap)

    def close(self, at_ns: int, fault: str | None = None) -> None:
        if self._reader:
            self._reader.close(at_ns, fault)

    def _choose(self) -> None:
        if self._opening is None:
            return
        chunks, self._opening = self._opening, None
        sent = b"".join(chunk.data[:_OPENING_BYTES] for chunk in chunks if chunk.sent)
        received = b"".join(chunk.data[:_OPENING_BYTES] for chunk in chunks if not chunk.sent)
        desk, opened = self._desk, self.opened
        if sent.startswith(_TLS_OPENING) or received.startswith(_TLS_OPENING):
            return  # Its plaintext comes as a connection of its own.
        if sent.startswith(_REQUEST_OPENINGS):
            self._reader = Http1(desk, opened, self._switch)
        elif sent.startswith(_HTTP2_OPENING):
            self._reader = Http2(desk, opened)
        elif received.startswith(_HTTP2_OPENING):
            self._reader = Http2Serving(desk, opened)
        elif received.startswith(_REQUEST_OPENINGS) or sent.startswith(b"HTTP/1."):
            self._reader = Serving(desk, opened)
        else:
            self._reader = _Undecided(desk, opened, self._switch)
        for chunk in chunks:
            self._reader.feed(chunk)

    def _switch(self, draft: Draft, at_ns: int) -> Reader | None:
        desk, opened = self._desk, self.opened
        if draft.method == "CONNECT" and self._depth < _DEEPEST_TUNNEL:
            inner = Opened(opened.connection, opened.process, tls=draft.url.endswith(":443"))
            return Connection(desk, inner, self._depth + 1)
        protocol = header(draft.response.headers, "upgrade").lower()
        if protocol == "h2c":
            return Http2(desk, opened, upgraded=draft)
        if not draft.wanted:
            return None
        handshake = draft.take(at_ns)
        if protocol == "websocket":
            return WebSocket(desk, opened, handshake)
        host = header(draft.request_headers, "host")
        what = f"A connection to {host} went on in the protocol {protocol[:40]!r}, which is not read"
        desk.miss(opened, at_ns, what, "have the agent use HTTP or WebSocket")
        return None


class _Undecided:
    """A connection that was joined midway, or whose opening was lost, or that is no HTTP at all.

    Only signs of HTTP or of a call make a miss, since a database's connection is none.
    """

    def __init__(self, desk: Desk, opened: Opened, switch: Switch) -> None:
        self._desk = desk
        self._opened = opened
        self._http1 = Http1(desk, opened, switch)
        self._reader: Reader = self._http1
        self._decided = False
        self._reported = False
        self._unread = 0

    def feed(self, chunk: Chunk) -> None:
        if self._decided:
            self._reader.feed(chunk)
            return
        misses = len(self._desk.misses)
        suspect = False
        if are_frames(chunk.data):
            self._reader, self._decided = Http2(self._desk, self._opened, midway=True), True
            suspect = bool(self._unread)
        elif not chunk.sent and REQUEST_LINE.match(chunk.data):
            self._reader, self._decided = Serving(self._desk, self._opened), True
        self._reader.feed(chunk)
        if self._reported and not (self._decided or self._http1.has_request):
            # The response to the request that was reported.
            del self._desk.misses[misses:]
        if self._http1.has_request:
            self._decided, suspect = True, self._unread >= _SHORTEST_EXCHANGE
        elif not self._decided and (not chunk.sent or not self._http1.requests.in_head):
            self._unread += len(chunk.data)
            suspect = not self._reported and (
                bool(_SIGN_OF_CALL.search(chunk.data)) or is_text_frame(chunk.data, masked=chunk.sent)
            )
        if suspect and not self._reported and len(self._desk.misses) == misses:
            what = "A connection was read from its middle, and what was under way on it could not be followed"
            self._desk.miss(self._opened, chunk.at_ns, what, "start recording before the agent starts")
        self._reported = self._reported or len(self._desk.misses) > misses

    def skip(self, gap: Gap) -> None:
        misses = len(self._desk.misses)
        self._reader.skip(gap)
        self._reported = self._reported or len(self._desk.misses) > misses

    def close(self, at_ns: int, fault: str | None = None) -> None:
        self._reader.close(at_ns, fault)
