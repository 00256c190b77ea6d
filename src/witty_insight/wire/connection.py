"""Chooses the parser for a connection from its first bytes, and again after an upgrade or in a tunnel."""

import re

from msgspec.structs import replace

from witty_insight.model.exchange import Side, header
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.context import Context, Parser
from witty_insight.wire.http1 import Http1, Switch
from witty_insight.wire.http1_framing import METHODS, REQUEST_LINE
from witty_insight.wire.http2 import Http2, Http2ServerSide
from witty_insight.wire.http2_frames import PREFACE, are_frames
from witty_insight.wire.pending_exchange import PendingExchange
from witty_insight.wire.server_side import Http1ServerSide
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
    def __init__(self, context: Context, opened: Opened, depth: int = 0) -> None:
        self._context = context
        self.opened = opened
        self._depth = depth
        self._opening: list[Chunk] | None = []
        """The first chunks, which are held until a parser is chosen. After that it is None."""
        self._parser: Parser | None = None
        self.first_to_hang_up: Side | None = None

    def feed(self, chunk: Chunk) -> None:
        if self._parser:
            self._parser.feed(chunk)
        elif self._opening is not None and chunk.data:
            self._opening.append(chunk)
            if sum(len(held.data) for held in self._opening if held.sent == chunk.sent) >= _OPENING_BYTES:
                self._choose()

    def skip(self, gap: Gap) -> None:
        self._choose()
        if self._parser:
            self._parser.skip(gap)

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        if self._parser:
            self._parser.close(at_ns, fault, closed_by)

    def _choose(self) -> None:
        if self._opening is None:
            return
        chunks, self._opening = self._opening, None
        sent = b"".join(chunk.data[:_OPENING_BYTES] for chunk in chunks if chunk.sent)
        received = b"".join(chunk.data[:_OPENING_BYTES] for chunk in chunks if not chunk.sent)
        context, opened = self._context, self.opened
        if sent.startswith(_TLS_OPENING) or received.startswith(_TLS_OPENING):
            return  # Its plaintext comes as a connection of its own.
        if sent.startswith(_REQUEST_OPENINGS):
            self._parser = Http1(context, opened, self._switch)
        elif sent.startswith(_HTTP2_OPENING):
            self._parser = Http2(context, opened)
        elif received.startswith(_HTTP2_OPENING):
            self._parser = Http2ServerSide(context, opened)
        elif received.startswith(_REQUEST_OPENINGS) or sent.startswith(b"HTTP/1."):
            self._parser = Http1ServerSide(context, opened)
        else:
            self._parser = _Undecided(context, opened, self._switch)
        for chunk in chunks:
            self._parser.feed(chunk)

    def _switch(self, pending: PendingExchange, at_ns: int) -> Parser | None:
        context, opened = self._context, self.opened
        if pending.method == "CONNECT" and self._depth < _DEEPEST_TUNNEL:
            inner = replace(opened, tls=pending.url.endswith(":443"))
            return Connection(context, inner, self._depth + 1)
        protocol = header(pending.response.headers, "upgrade").lower()
        if protocol == "h2c":
            return Http2(context, opened, upgraded=pending)
        if not pending.wanted:
            return None
        handshake = pending.take(at_ns)
        if protocol == "websocket":
            return WebSocket(context, opened, handshake)
        hostname = header(pending.request_headers, "host")
        what = f"A connection to {hostname} went on in the protocol {protocol[:40]!r}, which is not read"
        context.miss(opened, at_ns, what, "have the agent use HTTP or WebSocket")
        return None


class _Undecided:
    """A connection that was joined midway, or whose opening was lost, or that is not HTTP at all.

    It is reported as a miss only if it shows signs of HTTP or of a call, since it may be a database's.
    """

    def __init__(self, context: Context, opened: Opened, switch: Switch) -> None:
        self._context = context
        self._opened = opened
        self._http1 = Http1(context, opened, switch)
        self._parser: Parser = self._http1
        self._decided = False
        self._reported = False
        self._unread = 0

    def feed(self, chunk: Chunk) -> None:
        if self._decided:
            self._parser.feed(chunk)
            return
        misses = len(self._context.misses)
        suspect = False
        if are_frames(chunk.data):
            self._parser, self._decided = Http2(self._context, self._opened, midway=True), True
            suspect = bool(self._unread)
        elif not chunk.sent and REQUEST_LINE.match(chunk.data):
            self._parser, self._decided = Http1ServerSide(self._context, self._opened), True
        self._parser.feed(chunk)
        if self._reported and not (self._decided or self._http1.has_request):
            # This is the response to the request that was reported already.
            del self._context.misses[misses:]
        if self._http1.has_request:
            self._decided, suspect = True, self._unread >= _SHORTEST_EXCHANGE
        elif not self._decided and (not chunk.sent or not self._http1.requests.in_head):
            self._unread += len(chunk.data)
            suspect = not self._reported and (
                bool(_SIGN_OF_CALL.search(chunk.data)) or is_text_frame(chunk.data, masked=chunk.sent)
            )
        if suspect and not self._reported and len(self._context.misses) == misses:
            what = "A connection was read from its middle, and what was under way on it could not be followed"
            self._context.miss(self._opened, chunk.at_ns, what, "start recording before the agent starts")
        self._reported = self._reported or len(self._context.misses) > misses

    def skip(self, gap: Gap) -> None:
        misses = len(self._context.misses)
        self._parser.skip(gap)
        self._reported = self._reported or len(self._context.misses) > misses

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        self._parser.close(at_ns, fault, closed_by)
