"""An exchange while its bytes are still arriving, whichever protocol carries it."""

from typing import Literal

from witty_insight.model.exchange import Exchange, Headers, Side
from witty_insight.model.stream import Opened
from witty_insight.wire.body import Body
from witty_insight.wire.context import Context

PAIRING_IN_DOUBT = "Bytes before the response were lost or unreadable, so it may answer another request."


class PendingExchange:
    """Unwanted exchanges get one too, without their bodies, so that responses pair with the right requests."""

    def __init__(
        self,
        context: Context,
        opened: Opened,
        started_ns: int,
        method: str,
        url: str,
        headers: Headers,
    ) -> None:
        self._context = context
        self._opened = opened
        self._started_ns = started_ns
        self.url = url
        self._relays = context.is_serving(opened.process)
        self.wanted = method not in ("", "CONNECT") and context.wanted(method, url)
        if self.wanted:
            context.asking.add(opened.process)
        self.protocol: Literal["http/1.1", "http/2"] = "http/1.1"
        self._first_byte_ns: int | None = None
        self._last_byte_ns: int | None = None
        self.method = method
        """Empty for a request that went by unseen."""
        self.request_headers = headers
        self.status: int | None = None
        self.losses: list[str] = []
        self.end_may_be_lost = False
        """True if the response may have ended among bytes that the capture lost."""
        self.request = Body(context, "request", self.losses, self.wanted)
        self.request.headers = headers
        self.response = Body(context, "response", self.losses, self.wanted)

    def begin_response(self, status: int | None, headers: Headers, at_ns: int) -> None:
        self.status, self.response.headers, self._last_byte_ns = status, headers, at_ns

    def add_response(self, data: bytes, at_ns: int) -> None:
        if self._first_byte_ns is None:
            self._first_byte_ns = at_ns
        self._last_byte_ns = at_ns
        self.response.add(data)

    def finish(self, at_ns: int, closed_by: Side | None = None) -> None:
        if self.wanted:
            self._context.finished.append(self.take(at_ns, None if self.end_may_be_lost else closed_by))

    def take(self, at_ns: int, closed_by: Side | None = None) -> Exchange:
        """Makes the exchange. It ends at its response's last byte, however long the connection stayed open."""
        request_body, response_body = self.request.take(), self.response.take()
        return Exchange(
            started_ns=self._started_ns,
            first_byte_ns=self._first_byte_ns,
            ended_ns=at_ns if self._last_byte_ns is None else self._last_byte_ns,
            protocol=self.protocol,
            method=self.method,
            url=self.url,
            request_headers=self.request_headers,
            request_body=request_body,
            status=self.status,
            response_headers=self.response.headers,
            response_body=response_body,
            losses=tuple(dict.fromkeys(self.losses)),
            connection=str(self._opened.connection),
            closed_by=closed_by,
            process=self._opened.process,
            recorded_through=self._opened.recorded_through,
            relays=self._relays,
        )
