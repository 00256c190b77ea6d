"""Reads the calls on a WebSocket, from the end of its handshake."""

from witty_insight.model.exchange import Exchange, Side, header
from witty_insight.model.stream import Chunk, Gap, Opened
from witty_insight.wire.context import Context
from witty_insight.wire.websocket_calls import socket_calls
from witty_insight.wire.websocket_frames import Messages


class WebSocket:
    def __init__(self, context: Context, opened: Opened, handshake: Exchange) -> None:
        self._context = context
        self._opened = opened
        self._hostname = header(handshake.request_headers, "host")
        self._calls = socket_calls(handshake, context.limits)
        self._messages = {
            sent: Messages(masked=sent, limit=context.limits.body_bytes) for sent in (True, False)
        }
        self._closed_by: Side | None = None
        """Who sent the first close frame. The other side may then be the first to close the connection."""

    def feed(self, chunk: Chunk) -> None:
        for message in self._messages[chunk.sent].feed(chunk.data):
            if message is None:
                self._lose(chunk.sent, chunk.at_ns)
            else:
                if chunk.sent:
                    self._context.asking.add(self._opened.process)
                relays = self._context.is_serving(self._opened.process)
                self._context.finished += self._calls.add(
                    message, sent=chunk.sent, at_ns=chunk.at_ns, relays=relays
                )
        if self._messages[chunk.sent].has_closed and not self._closed_by:
            self._closed_by = "client" if chunk.sent else "server"

    def skip(self, gap: Gap) -> None:
        if self._messages[gap.sent].skip(gap.size):
            self._lose(gap.sent, gap.at_ns)

    def close(self, at_ns: int, fault: str | None, closed_by: Side | None) -> None:
        if fault and self._messages[True].in_message:
            self._lose(True, at_ns)
        self._context.finished += self._calls.close(fault, self._closed_by or closed_by)

    def _lose(self, sent: bool, at_ns: int) -> None:
        if not sent:
            self._calls.lose_events()
        elif not self._calls.awaits_unseen_request:
            self._context.miss(
                self._opened, at_ns, f"A message on a WebSocket to {self._hostname} could not be read"
            )
            self._calls.lose_request(at_ns)
