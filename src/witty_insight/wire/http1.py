"""Pairs the requests of an HTTP/1 client with their responses."""

from collections import deque
from collections.abc import Callable

from witty_insight.model.exchange import Headers, Side, header
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.context import Context, Parser
from witty_insight.wire.headers import header_tokens
from witty_insight.wire.http1_framing import (
    PLAIN_STATUS_LINE,
    REQUEST_LINE,
    STATUS_LINE,
    Extent,
    Framer,
    stated_extent,
)
from witty_insight.wire.pending_exchange import PAIRING_IN_DOUBT, PendingExchange

Switch = Callable[[PendingExchange, int], Parser | None]
"""Takes over the exchange that upgraded the connection or opened a tunnel, and returns the parser for the rest."""

_SHORTEST_REQUEST = len(b"GET / HTTP/1.1\n\n")
_SHORTEST_RESPONSE = len(b"HTTP/1.1 204\n\n")
_RESPONSE_LOST = "was lost by the capture"
_RESPONSE_UNREADABLE = "could not be read as HTTP"


class Http1:
    """Parses a client's side. A gap may be reported only after later traffic in the other direction."""

    def __init__(self, context: Context, opened: Opened, switch: Switch) -> None:
        self.switch = switch
        self.context = context
        self.opened = opened
        self.unanswered: deque[PendingExchange] = deque()
        self.sending: PendingExchange | None = None
        self.receiving: PendingExchange | None = None
        self.pipelined = False
        self.forgotten = 0
        """The number of requests that were given up at the limit, and whose responses are still to come."""
        self.adrift: str | None = None
        """Why the start of the next response is unknown, or None if the parser is in step."""
        self.unsure = False
        """True if a waiting request, or the response to one, may have gone by unseen."""
        self.orphaned = False
        """True if the latest response answered an unseen request, which has been reported as a miss."""
        self.hostname = ""
        self.has_request = False
        self.successor: Parser | None = None
        self.switched = False
        """True after an upgrade or the opening of a tunnel, when the rest is no longer HTTP/1."""
        self.requests = Framer(REQUEST_LINE, _Requests(self), context.limits.head_bytes)
        self.responses = Framer(PLAIN_STATUS_LINE, _Responses(self), context.limits.head_bytes, STATUS_LINE)

    def feed(self, chunk: Chunk) -> None:
        if self.switched:
            if self.successor:
                self.successor.feed(chunk)
            return
        if chunk.sent:
            self.requests.feed(chunk.data, chunk.at_ns)
            return
        if len(self.unanswered) > 1 and self.unanswered[-1].method and not self.adrift:
            self.pipelined = True
        self.responses.feed(chunk.data, chunk.at_ns)
        if self.responses.searching and self.unanswered:
            self.adrift = self.adrift or _RESPONSE_UNREADABLE
        if self.switched and (rest := self.responses.take_rest()):
            self.feed(Chunk(chunk.connection, False, rest, chunk.at_ns))

    def skip(self, gap: Gap) -> None:
        if self.switched:
            if self.successor:
                self.successor.skip(gap)
        elif gap.sent:
            self._skip_sent(gap)
        elif gap.skipped and not (self.unanswered and self.unanswered[0].wanted):
            self._pass_over_responses(gap)
        else:
            self._skip_received(gap)

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        if self.successor:
            self.successor.close(at_ns, fault, closed_by)
        if fault and self.requests.in_head:
            self.miss(at_ns)
        if self.unanswered and (self.adrift or self.responses.rejoining):
            self.unanswered[0].end_may_be_lost = True
        if closed_by == "server" and self.responses.ends_with_connection:
            # That is how such a body ends.
            self.give_up(max(len(self.unanswered) - 1, 0), at_ns, fault)
        self.give_up(0, at_ns, fault or self.adrift, closed_by)

    def miss(self, at_ns: int) -> None:
        self.context.miss_request(self.opened, at_ns, self.hostname)

    def give_up(self, keep: int, at_ns: int, fault: str | None, closed_by: Side | None = None) -> None:
        """Finishes all but the newest `keep` exchanges as they stand."""
        while len(self.unanswered) > keep:
            pending = self.unanswered.popleft()
            if fault:
                pending.response.cut(fault)
            pending.finish(at_ns, closed_by)

    def _skip_sent(self, gap: Gap) -> None:
        hides_head = self.requests.in_head or self.requests.overshoot(gap.size) >= _SHORTEST_REQUEST
        if self.requests.skip(gap.size, gap.at_ns):
            return
        self.unsure = self.unsure or not gap.skipped
        orphaned, self.orphaned = self.orphaned, False
        if not hides_head or orphaned:
            return
        has_stand_in = bool(self.unanswered) and not self.unanswered[-1].method
        if not gap.skipped and (self.adrift or not has_stand_in):
            self.miss(gap.at_ns)
        if not has_stand_in:
            # Stands in for the unseen request, so that its response is given to no other.
            self.unanswered.append(PendingExchange(self.context, self.opened, gap.at_ns, "", "", ()))

    def _pass_over_responses(self, gap: Gap) -> None:
        if not self.responses.skip(gap.size, gap.at_ns):
            while self.unanswered and not self.unanswered[0].wanted:
                self.unanswered.popleft()
            self.forgotten = 0
            self.responses.expect()

    def _skip_received(self, gap: Gap) -> None:
        # The gap is taken for the end of an earlier response, if there is one that it can belong to.
        explained = self.receiving is not None or len(self.unanswered) > 1 or gap.size < _SHORTEST_RESPONSE
        alone = len(self.unanswered) == 1 and not self.unsure
        if self.responses.skip(gap.size, gap.at_ns, rejoin=alone and self.receiving is not None):
            return
        self.adrift = _RESPONSE_LOST
        if (
            self.unanswered
            and (last := self.unanswered[-1]).wanted
            and header(last.request_headers, "upgrade")
        ):
            self.context.miss(
                self.opened, gap.at_ns, f"The capture lost the opening of a WebSocket to {self.hostname}"
            )
        if not self.pipelined:
            # This client waits for each response, so the next one can only answer its newest request.
            self.give_up(1, gap.at_ns, _RESPONSE_LOST)
            self.forgotten = 0
        if self.pipelined or not explained:
            self.doubt_pairing()

    def doubt_pairing(self) -> None:
        # In a pipeline, one response that is missed shifts all others for as long as any request waits.
        self.unsure = self.unsure or self.pipelined
        for pending in self.unanswered:
            pending.losses.append(PAIRING_IN_DOUBT)


class _Requests:
    def __init__(self, http: Http1) -> None:
        self._http = http

    def begin(self, start: tuple[bytes, ...], headers: Headers, at_ns: int) -> int | Extent:
        http = self._http
        method, url = (part.decode("latin-1") for part in start)
        http.hostname, http.has_request, http.orphaned = header(headers, "host"), True, False
        if url.startswith("/"):
            url = f"{'https' if http.opened.tls else 'http'}://{http.hostname}{url}"
        if http.responses.rejoining:
            http.responses.abandon()
        if http.adrift and not http.pipelined:
            http.give_up(0, at_ns, http.adrift)
        if not http.unanswered:
            http.responses.expect()
        http.unsure = http.unsure and bool(http.unanswered)
        if not http.pipelined and http.unanswered and not http.unanswered[-1].method:
            # A client that waits has by now had the answer to the unseen request.
            http.unanswered.pop()
        if len(http.unanswered) >= http.context.limits.unanswered_requests:
            http.forgotten += http.unanswered[0].status is None
            http.give_up(len(http.unanswered) - 1, at_ns, "was not awaited, as too many requests followed")
        http.sending = PendingExchange(http.context, http.opened, at_ns, method, url, headers)
        if http.unsure:
            http.sending.losses.append(PAIRING_IN_DOUBT)
        http.unanswered.append(http.sending)
        return stated_extent(headers, default=0)

    def body(self, data: bytes, at_ns: int) -> None:
        if self._http.sending:
            self._http.sending.request.add(data)

    def cut(self, fault: str) -> None:
        if self._http.sending:
            self._http.sending.request.cut(fault)

    def gap(self, size: int) -> None:
        if self._http.sending:
            self._http.sending.request.gap(size)

    def end(self, at_ns: int) -> None:
        self._http.sending = None

    def lose_place(self) -> None:
        """Does nothing: an unseen request is reported later, when its response is left over."""


class _Responses:
    def __init__(self, http: Http1) -> None:
        self._http = http
        self._invited: PendingExchange | None = None
        """The request that was last told to continue."""

    def begin(self, start: tuple[bytes, ...], headers: Headers, at_ns: int) -> int | Extent:
        http = self._http
        status = int(start[0])
        pending = http.unanswered[0] if http.unanswered else None
        http.adrift = None
        if status < 200 and status != 101:
            self._invited = pending
            return 0
        if http.forgotten:
            http.forgotten -= 1
            pending = None
        elif not pending:
            http.miss(at_ns)
            http.orphaned = True
        http.receiving = pending
        method = pending.method if pending else ""
        if pending:
            pending.begin_response(status, headers, at_ns)
        if status == 101 or (method == "CONNECT" and status < 300):
            http.switched = True
            if pending:
                http.successor = http.switch(http.unanswered.popleft(), at_ns)
            return 0
        if method == "HEAD" or status in (204, 304):
            return 0
        # If the request is unknown, searching for the next response is safer than reading until the close.
        return stated_extent(headers, default=Extent.UNTIL_CLOSE if method else 0)

    def body(self, data: bytes, at_ns: int) -> None:
        if self._http.receiving:
            self._http.receiving.add_response(data, at_ns)

    def cut(self, fault: str) -> None:
        if self._http.receiving:
            self._http.receiving.response.cut(fault)

    def gap(self, size: int) -> None:
        if self._http.receiving:
            self._http.receiving.response.gap(size)

    def end(self, at_ns: int) -> None:
        http = self._http
        pending, http.receiving = http.receiving, None
        if http.switched:
            http.responses.stop()
        if not http.unanswered or pending is not http.unanswered[0]:
            return
        if pending is http.sending:
            expecting = "100-continue" in header_tokens(pending.request_headers, "expect")
            if expecting and pending is not self._invited and (pending.status or 0) >= 300:
                # The server refused the request from its head alone, so the body will not be sent.
                http.requests.abandon()
            else:
                pending.request.cut("had not been seen to its end when the response ended")
        http.unanswered.popleft().finish(at_ns)

    def lose_place(self) -> None:
        if self._http.pipelined:
            self._http.doubt_pairing()
